"""Losses that have no sum, and continuous states in which no action is allowed."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn
from tests.sequential.test_edges import BETA, assert_covered, log_value, saver


def cake(gamma, top=2.5, **changes):
    return kn.Sequential(
        state={"x": kn.Interval(0, top)},
        actions={"c": kn.Interval(0, top)},
        utility=lambda c: c ** (1 - gamma) / (1 - gamma),
        transition=lambda x, c: x - c,
        discount=0.96,
        start=2.5,
    ).replace(**changes)


def assert_sum(problem, policy, first, growth, doubt=None):
    """The losses are a geometric series."""
    if growth < 1:
        assert_covered(kn.evaluate(problem, policy, None, doubt), first / (1 - growth))
        return
    with pytest.raises(kn.BreakdownError, match="losses have no sum"):
        kn.evaluate(problem, policy, None, doubt)


@pytest.mark.parametrize(
    ("gamma", "share", "top"),
    [
        (5, 0.5, 2.5),
        (5, 0.5, 1e9),
        (5, 0.011, 2.5),
        (5, 0.01, 1e9),
        (2, 0.039, 2.5),
        (2, 0.04, 2.5),
        (1.5, 0.08, 2.5),
    ],
)
def test_eating_a_share_of_a_cake(gamma, share, top):
    first = (2.5 * share) ** (1 - gamma) / (1 - gamma)
    growth = round(0.96 * (1 - share) ** (1 - gamma), 15)
    assert_sum(cake(gamma, top), lambda x: share * x, first, growth)


@pytest.mark.parametrize(("chance", "doubt"), [(0.03, None), (0.05, None), (0.03, kn.KL(xi=1))])
def test_a_cake_that_may_be_halved(chance, doubt):
    """Once losses dwarf ξ, the adversary halves it every time."""
    problem = cake(
        2,
        likelihood={"mice": stats.bernoulli(chance)},
        transition=lambda x, c, mice: (x - c) / (1 + mice),
    )
    growth = 0.96 * (2 if doubt else 1 + chance) / 0.995
    assert_sum(problem, lambda x: 0.005 * x, -1 / 0.0125, growth, doubt)


@pytest.mark.parametrize("feast", [0.06, 0.08])
def test_feasts_and_fasts_count_together(feast):
    problem = cake(
        2,
        state={"x": kn.Interval(0, 2.5), "day": kn.Choice([0, 1])},
        transition=lambda x, c, day: (x - c, 1 - day),
        start={"x": 2.5, "day": 0},
    )
    first = -1 / (2.5 * feast) - 0.96 / (2.5 * (1 - feast) * 0.01)
    growth = 0.96**2 / (1 - feast) / 0.99
    assert_sum(problem, lambda x, day: x * (0.01 if day else feast), first, growth)


def test_only_the_pace_beside_the_pole_counts():
    x, truth = 2.5, 0.0
    for period in range(2000):
        eaten = x * (0.5 if x > 0.1 else 0.005)
        x, truth = x - eaten, truth - 0.96**period / eaten
    found = kn.evaluate(cake(2), lambda x: x * (0.5 if x > 0.1 else 0.005))
    assert found.value == approx(truth, rel=1e-6)


def test_a_pole_that_the_start_never_nears():
    problem = cake(2, transition=lambda x, c: min(1.25 * (x - c), 2.5))
    found = kn.evaluate(problem, lambda x: x * (0.2 if x > 1 else 0.5))
    assert found.value == approx(-2 / 0.04, rel=1e-6)


def test_spending_too_fast_toward_a_natural_limit():
    problem = saver(utility=lambda a, later: -1 / (1.04 * a + 1 - later))
    for kept in (0.96, 0.94):
        first = -1 / (25 * (1.04 - kept))
        assert_sum(problem, lambda a, kept=kept: kept * (a + 25) - 25, first, BETA / kept)


SOLVENT = [kn.Always(lambda a, later: 1.04 * a + 1 - later, low=0)]


@pytest.mark.parametrize(("low", "high"), [(-40, 20), (-1e9, 1e9)])
def test_a_loose_bound_with_a_constraint_on_consumption(low, high, tmp_path):
    solution = kn.solve(saver(low=low, high=high, constraints=SOLVENT))
    assert_covered(solution, log_value(0))
    solution.save(tmp_path / "saver.json")
    for own in (solution, kn.load(tmp_path / "saver.json")):
        assert own.value_at(a=[low, -26]).tolist() == [-math.inf] * 2
        assert own.decide(a=[low, 0])["later"] == approx([math.nan, -0.3], abs=1e-3, nan_ok=True)
    with pytest.raises(kn.BreakdownError):
        solution.decide(a=low)


def test_the_constraint_alone_sets_the_limit():
    """Impatient and linear, the saver spends all that can ever be repaid."""
    problem = saver(constraints=SOLVENT, utility=lambda a, later: 1.04 * a + 1 - later)
    assert kn.solve(problem).value == approx(26, rel=1e-6)
    ending = problem.replace(horizon=5, terminal=lambda a: 0 if a >= 0 else -math.inf)
    assert kn.solve(ending).value == approx((1.04 ** -np.arange(5)).sum(), rel=1e-6)


@pytest.mark.parametrize("horizon", [None, 4])
def test_listed_actions_avoid_states_that_have_none(horizon):
    """A well that refills toward 3 if it is drawn gently. Drawing 2 would leave too little."""
    problem = kn.Sequential(
        state={"level": kn.Interval(-5, 10)},
        actions={"draw": kn.Choice([1, 2])},
        constraints=[kn.Always(lambda level, draw: level - draw, low=0)],
        utility=lambda draw: draw,
        transition=lambda level, draw: (level + 3) / 2 if draw == 1 else level - 2.5,
        discount=0.9,
        horizon=horizon,
        start=2.2,
    )
    truth = 10 if horizon is None else 1 + 0.9 + 0.81 + 2 * 0.729
    assert kn.solve(problem).value == approx(truth, rel=1e-6)
    with pytest.raises(kn.InputError, match=r"No action is allowed at level=0\.5"):
        kn.solve(problem.replace(start=0.5))


def test_a_start_with_no_action_is_refused():
    with pytest.raises(kn.InputError, match="No action is allowed at a=-40"):
        kn.solve(saver(constraints=SOLVENT, start=-40))
    with pytest.raises(kn.BreakdownError, match="a state in which no action is allowed"):
        kn.solve(saver(constraints=SOLVENT, start=-30))
