"""`start=`, `time_limit=` and `solution.method`."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import knightian as kn
from knightian.objective import progress
from knightian.solvers import certificate, damped_newton

DEMAND = np.random.default_rng(0).gamma(5, 20, 200)
DOUBT = {"misspecification": kn.KL(xi=80)}


def shop(utility=lambda q, d: 3 * np.minimum(q, d) - q, **changes):
    arguments = {"likelihood": {"d": kn.Finite(DEMAND)}, "actions": {"q": kn.Interval(0, 1e9)}}
    return kn.Problem(utility=utility, **arguments | changes)


def worth(q):
    return -80 * math.log(np.exp((q - 3 * np.minimum(q, DEMAND)) / 80).mean())


BEST = -optimize.minimize_scalar(lambda q: -worth(q), bounds=(0, 300), options={"xatol": 1e-10}).fun
SIGNAL = {
    "likelihood": {"z": stats.norm(), "d": lambda z: stats.norm(100 + 20 * z, 10)},
    "observed": ["z"],
    "actions": {"q": kn.Interval(0, 300)},
}
PROBLEMS = {
    "concave": shop(),
    "jumps": shop(lambda q, d: 3 * min(q, d) - q - 20 * (q > 70)),
    "whole": shop(actions={"q": kn.Interval(0, np.inf, integer=True)}),
    "quadrature": shop(likelihood={"d": stats.gamma(5, scale=20)}),
    "signal": shop(**SIGNAL),
    "linear": shop(**SIGNAL, rule=kn.Linear()),
    "rule": shop(**SIGNAL, rule=kn.Rule(lambda params, z: params[0] + params[1] * z, [90, 1])),
}


@pytest.fixture
def ticking(monkeypatch):
    """A clock that moves a second each time that it is read."""
    monkeypatch.setattr(progress.time, "monotonic", itertools.count().__next__)


@pytest.mark.parametrize("start", [0, 75, {"q": 1e9}])
def test_any_start_leads_to_the_top(start):
    assert kn.solve(shop(), **DOUBT, start=start).value == approx(BEST, abs=1e-7)


def test_a_solution_is_a_start_also_from_another_problem():
    start = kn.solve(shop(lambda q, d: 5 * min(q, d) - q))
    assert kn.solve(shop(), **DOUBT, start=start).value == approx(BEST, abs=1e-7)


def test_a_start_finds_a_peak_that_no_search_would():
    needle = shop(lambda q, d: d * np.exp(-(((q - 123_456.7) / 0.01) ** 2)) - 1e-6 * q)
    solution = kn.solve(needle, start={"q": 123_456.705})
    assert solution.value == approx(DEMAND.mean() - 0.1234567)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"start": {"q": -1}}, "not feasible"),
        ({"start": {"order": 1}}, "'order'"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": "1"}, "time_limit"),
        ({"time_limit": math.nan}, "time_limit"),
    ],
)
def test_bad_steering_is_named(arguments, words):
    with pytest.raises(kn.InputError, match=words):
        kn.solve(shop(), **arguments)


@pytest.mark.parametrize("seconds", [1, 9])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_stopped_search_gives_a_decision_with_its_true_value(name, seconds, ticking):
    solution = kn.solve(PROBLEMS[name], **DOUBT, time_limit=seconds)
    assert solution.value == approx(kn.evaluate(PROBLEMS[name], solution, **DOUBT).value, rel=1e-9)
    assert solution.gap is None
    assert "stopped at the time limit" in solution.method


def test_a_stopped_search_keeps_its_progress_and_its_start(ticking):
    values = [kn.solve(shop(), **DOUBT, time_limit=seconds).value for seconds in (1, 20, 10_000)]
    assert values[0] < values[1] <= values[2] == approx(BEST, abs=1e-7)
    stopped = kn.solve(shop(), **DOUBT, time_limit=1, start=60)
    assert stopped.value == approx(worth(60))
    assert "stopped at the time limit" in " ".join(str(stopped).split())


def test_with_no_limit_the_clock_plays_no_part(ticking):
    before = progress.Progress().seconds_left, kn.solve(PROBLEMS["whole"], **DOUBT).value
    assert before == (None, approx(max(map(worth, range(300)))))


def test_the_method_names_each_function_and_variable():
    problem = shop(
        prior={"mean": stats.uniform(80, 40)},
        likelihood={"d": lambda mean: stats.poisson(mean), "unused": kn.Draws([1.0, 2.0])},
    )
    solution = kn.solve(problem)
    lines = solution.method.splitlines()
    assert lines[0] == "The utility was traced and ran on many scenarios at once."
    assert "'mean' was integrated by adaptive quadrature." in lines
    assert "'unused' was summed over the draws." in lines
    assert lines[-1].startswith("The optimum is proved")
    assert "optimum" not in str(solution)
    assert "no search" in kn.evaluate(problem, 5).method


def test_the_summary_says_what_looped_and_what_is_not_proved():
    def utility(q, d):
        return optimize.brentq(lambda x: x + x**3 - (d - abs(q - d)), -1e4, 1e4)

    solution = kn.solve(
        shop(utility, likelihood={"d": kn.Finite(DEMAND[:40])}, actions={"q": kn.Interval(0, 200)})
    )
    text = " ".join(str(solution).split())
    assert "The utility ran in a loop, one scenario at a time, because" in text
    assert "The optimum is not proved" in text


def test_a_search_that_stalls_says_so(monkeypatch):
    monkeypatch.setattr(damped_newton, "_MOST_STEPS", 1)
    solution = kn.solve(shop(lambda q, d: d * np.log(q + 1) - q))
    assert "stalled" in solution.method
    assert "stalled" in str(solution)


def test_a_wide_gap_is_no_proof(monkeypatch):
    monkeypatch.setattr(certificate, "bound", lambda surface, stage, value: value + 50)
    solution = kn.solve(shop(), **DOUBT)
    assert solution.gap == approx(50)
    assert "proved" not in solution.method
    assert "stalled" in str(solution)


def test_the_method_is_saved(tmp_path):
    solution = kn.solve(shop(), **DOUBT)
    solution.save(tmp_path / "shop.json")
    assert kn.load(tmp_path / "shop.json").method == solution.method
