"""The same answers on a real cluster of processes as on none."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from pytest import approx
from scipy import stats

import knightian as kn

DOUBTS = kn.KL(xi=2), kn.KL(xi=4)
# With θ ~ N(1, 1) and w ~ N(θ, 1), the best action is 1/k and its value 1/(2k).
K = 1 + 1 / 2 + 1 / 4


def start(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=100,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def clients():
    with (
        start(1) as one,
        start(2) as two,
        Client(one, set_as_default=False) as small,
        Client(two, set_as_default=False) as large,
    ):
        yield small, large


def problem(kind, hook=lambda: None):
    """Its functions are local, so that they reach the workers by value."""

    def simulate(theta, rng):
        return rng.normal(theta, 1)

    def utility(a, w):
        hook()
        return a * w - a**2 / 2

    nodes, weights = np.polynomial.hermite_e.hermegauss(300)
    prior, likelihood = {
        "finite": (kn.Finite(1 + nodes, weights), lambda theta: kn.Finite(theta + nodes, weights)),
        "quadrature": (stats.norm(1, 1), lambda theta: stats.norm(theta, 1)),
        "simulator": (stats.norm(1, 1), simulate),
    }[kind]
    return kn.Problem(
        prior={"theta": prior},
        likelihood={"w": likelihood},
        actions={"a": kn.Interval(-3, 3)},
        utility=utility,
    )


def answer(problem, client=None):
    solution = kn.solve(problem, *DOUBTS, seed=1, client=client)
    return solution.value, solution.decide()["a"], solution.error, solution.worst_case.mean("w")


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


KINDS = ["finite", "quadrature", "simulator"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_number_of_workers_does_not_change_the_answer(clients, kind):
    alone = answer(problem(kind))
    assert abs(alone[0] - 1 / (2 * K)) <= 2 * alone[2] + 1e-6
    for client in clients:
        before = tasks_run(client)
        assert answer(problem(kind), client) == approx(alone, rel=1e-12, abs=1e-15)
        assert tasks_run(client) > before


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_dies_in_the_middle(clients, kind, tmp_path):
    client, marker, calls = clients[1], tmp_path / "died", tmp_path / "calls"
    client.wait_for_workers(2, timeout=60)
    workers = set(client.run(os.getpid).values())

    def die_once():
        if os.getpid() not in workers or marker.exists():
            return
        with calls.open("a") as tally:
            tally.write(".")
        if calls.stat().st_size > 5:
            marker.touch()
            os._exit(1)

    assert answer(problem(kind, die_once), client) == approx(answer(problem(kind)), rel=1e-12)
    assert marker.exists()


def test_a_simulators_exception_comes_back_with_its_scenario(clients):
    here = os.getpid()

    def simulate(theta, rng):
        if theta == 7 and os.getpid() != here:
            raise RuntimeError("the reactor melted")
        return rng.normal(theta)

    problem = kn.Problem(
        prior={"theta": kn.Finite(range(10))}, likelihood={"w": simulate}, utility=lambda w: w
    )
    with pytest.raises(kn.InputError, match=r"RuntimeError: the reactor melted.*theta=7"):
        kn.evaluate(problem, max_draws=2000, client=clients[1])


def test_a_solution_outlives_its_client(clients):
    with Client(clients[0].scheduler.address, set_as_default=False) as client:
        solution = kn.solve(problem("quadrature"), *DOUBTS, client=client)
    assert solution.bayes.value == approx(0.5, abs=1e-6)
    assert solution.worst_case.mean("w") == approx(1 / K, abs=1e-5)


def test_the_command_line_uses_a_scheduler(clients, tmp_path):
    (path := tmp_path / "model.py").write_text(
        "import knightian as kn\n"
        "from scipy import stats\n"
        "def utility(a, w): return a * w - a**2 / 2\n"
        "problem = kn.Problem(prior={'theta': stats.norm(1, 1)}, utility=utility,\n"
        "    likelihood={'w': lambda theta: stats.norm(theta)}, actions={'a': kn.Interval(-3, 3)})"
    )
    client = clients[0]
    before = tasks_run(client)
    command = [
        "solve",
        path,
        "--xi1=2",
        "--xi2=4",
        "--json",
        "--scheduler",
        client.scheduler.address,
    ]
    done = subprocess.run([sys.executable, "-m", "knightian", *command], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads(done.stdout)["value"] == approx(1 / (2 * K), abs=1e-6)
    assert tasks_run(client) > before


def test_levels_give_the_same_answer_on_a_cluster(clients):
    own = problem("finite")
    own = own.replace(
        prior={**own.prior, "idle": kn.Finite([0, 1])},
        likelihood={**own.likelihood, "fee": kn.Finite([-1, 1])},
        utility=lambda a, w, fee, idle: a * (w + fee * idle) - a**2 / 2,
    )
    doubts = {"theta": DOUBTS[0]}, {"w": DOUBTS[1]}
    solution = kn.solve(own, *doubts, client=clients[1])
    assert -1e-12 < 1 / (2 * K) - solution.value <= solution.gap + 1e-12 < 1e-6
    a = solution.decide()["a"]
    assert solution.worst_case.expect(lambda w: w).value == approx(1 - 0.75 * a, abs=1e-9)
    assert solution.attribution().share["theta"] == approx(a**2 / 4, abs=1e-9)
