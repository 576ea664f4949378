"""Clusters that go away, clients that are not Dask's, and settings that belong to the process."""

import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster
from scipy import stats
from threadpoolctl import threadpool_info

import knightian as kn
from knightian.objective import cluster


def problem(hook=lambda: None):
    def utility(a, x):
        hook()
        return -((a - x) ** 2)

    return kn.Problem(prior={"x": stats.norm()}, actions={"a": kn.Interval(-1, 1)}, utility=utility)


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setattr(cluster, "_RESTART_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            silence_logs=100,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as own,
        Client(own.scheduler_address, set_as_default=False, timeout=2) as client,
    ):
        yield own, client


@pytest.mark.parametrize("lost", ["last worker", "scheduler"])
def test_a_loss_in_the_middle_ends_in_one_error(local, lost, tmp_path):
    (own, client), begun = local, tmp_path / "begun"

    def dawdle():
        if "Dask" in threading.current_thread().name and not begun.exists():
            begun.touch()
            time.sleep(1)

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(kn.solve, problem(dawdle), client=client)
        while not begun.exists() and not call.done():
            time.sleep(0.01)
        own.sync(own.scheduler.close if lost == "scheduler" else own.workers[0].close)
        with pytest.raises(kn.KnightianError, match=f"cluster has lost its {lost}"):
            call.result(60)


def test_a_closed_client_and_another_kind_are_refused(local):
    local[1].close()
    with ThreadPoolExecutor(1) as pool:
        for client in (pool, local[1]):
            with pytest.raises(kn.InputError, match="client must be"):
                kn.solve(problem(), client=client)


def test_solves_that_overlap_leave_the_process_as_it_was():
    """The first to begin is the first to end, which nested scopes would undo in the wrong order."""
    before = list(warnings.filters), threadpool_info()
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def meeting(arrived, awaited):
        return lambda: (arrived.set(), awaited.wait(10))

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(kn.solve, problem(meeting(first_in, second_in)))
        first_in.wait(10)
        second = pool.submit(kn.solve, problem(meeting(second_in, first_out)))
        first.result()
        first_out.set()
        second.result()
    assert (warnings.filters, threadpool_info()) == before


LATE = """
import knightian as kn
from threadpoolctl import threadpool_info, threadpool_limits

def threads():
    return [own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"]

def with_jax(x):
    import jax.numpy as jnp
    return float(str(jnp.asarray(x) + 1e-10))

def value(utility):
    return kn.evaluate(kn.Problem(prior={"x": kn.Finite([1.0, 1.0])}, utility=utility)).value

value(lambda x: x)
import scipy.linalg
threadpool_limits(2, "blas")
assert value(lambda x: max(threads())) == 1 and set(threads()) == {2}
assert abs(value(with_jax) - 1 - 1e-10) < 1e-14
import jax
assert not jax.config.jax_enable_x64
"""


def test_libraries_that_are_loaded_late():
    subprocess.run([sys.executable, "-c", LATE], check=True)
