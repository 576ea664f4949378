"""Constraints hold on the whole support, also after a recourse or along a curve."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

ANY = kn.Interval(0, np.inf)


def backup(demand, most=20):
    return kn.Problem(
        likelihood={"d": demand},
        actions={"q": ANY, "y": kn.Interval(0, most)},
        observed={"y": ["d"]},
        utility=lambda q, y: -q - 2 * y,
        constraints=kn.Always(lambda q, y, d: q + y - np.sum(d), low=0),
    )


def vendor(spread, left=lambda d, y: d - y):
    return backup(stats.norm(100, spread), np.inf).replace(
        utility=lambda q, y: 5 * y - 3 * q,
        constraints=[kn.Always(lambda q, y: q - y, low=0), kn.Always(left, low=0)],
    )


def certain(demand):
    return kn.Problem(
        likelihood={"d": demand},
        actions={"s": ANY},
        utility=lambda s: -s,
        constraints=kn.Expected(lambda s, d: d <= s, low=1),
    )


@pytest.mark.parametrize(
    "problem",
    [
        backup(stats.poisson(100)),
        backup(stats.gamma(9, scale=10)),
        vendor(10),
        vendor(30),
        certain(stats.norm(100, 20)),
    ],
)
def test_a_support_without_an_end_is_refused(problem):
    with pytest.raises(kn.InputError, match=r"by any amount.*truncnorm"):
        kn.solve(problem)


def test_the_spelling_that_the_error_offers_is_the_newsvendor():
    with pytest.raises(kn.InputError, match=r"np\.maximum\(d, 0\)"):
        kn.solve(vendor(20))
    solution = kn.solve(vendor(20, lambda d, y: np.maximum(d, 0) - y))
    assert solution.decide()["q"] == approx(stats.norm(100, 20).ppf(0.4), abs=0.05)


@pytest.mark.parametrize(
    ("demand", "top"),
    [
        (stats.uniform(50, 100), 150),
        (stats.beta(2, 30, scale=100), 100),
        (stats.binom(200, 0.1), 200),
    ],
)
def test_a_capped_recourse_is_feasible_at_the_end_of_the_support(demand, top):
    solution = kn.solve(backup(demand))
    assert solution.decide(d=top) == approx({"q": top - 20, "y": 20}, abs=1e-5)
    assert solution.gap < 1e-4


def test_a_balance_reaches_the_corner_of_several_supports():
    balance = kn.Always(lambda q, y, d: q + y - d.sum(), low=0, high=0)
    problem = backup(stats.uniform([0, 0], 10)).replace(
        actions={"q": ANY, "y": kn.Interval(-30, 4)}, utility=lambda q: -q, constraints=balance
    )
    assert kn.solve(problem).decide()["q"] == approx(16, abs=1e-4)


@pytest.mark.parametrize("demand", [stats.gamma(9, scale=10), stats.lognorm(0.3, scale=100)])
def test_a_generous_bound_on_a_recourse_counts_as_none(demand):
    assert kn.solve(backup(demand, 1e9)).decide()["q"] == approx(demand.median(), abs=0.05)


def test_a_chance_of_one_is_the_end_of_the_support():
    solution = kn.solve(certain(stats.beta(2, 30, scale=100)))
    assert solution.decide()["s"] == approx(100, abs=1e-6)
    assert solution.constraints.iloc[0, :2].tolist() == approx([1, 1])


def test_a_chance_that_an_adversary_always_spoils_is_refused():
    doubt = kn.TotalVariation(radius=0.1)
    event = kn.Expected(lambda s, d: d <= s, low=0.95, misspecification=doubt)
    with pytest.raises(kn.InputError, match=r"holds any other chance to 0\.9\b"):
        kn.solve(certain(stats.norm(100, 20)).replace(constraints=event))


def test_a_curve_follows_a_limit_that_changes_with_its_signal():
    problem = kn.Problem(
        likelihood={"z": stats.uniform(0, 10), "d": lambda z: stats.uniform(z, 10)},
        observed=["z"],
        actions={"s": ANY},
        utility=lambda s, d: 5 * min(s, d) - s,
        constraints=kn.Always(lambda s, z: s - z**2 / 5, high=2),
    )
    z = np.linspace(0, 10, 10_001)
    stock = kn.solve(problem).decide(z=z)["s"]
    assert (stock <= 2 + z**2 / 5 + 1e-6).all()
    missed = np.abs(stock - np.minimum(z + 8, 2 + z**2 / 5))
    # A corner is rounded over a cell or two.
    assert missed.max() < 0.1
    assert np.median(missed) < 1e-4


@pytest.mark.parametrize(
    ("lows", "level", "doubt", "stock"),
    [
        ([50], 0.9, kn.KL(xi=0), 150),
        ([50], 0.9, kn.TotalVariation(radius=0.2), 150),
        ([30, 40, 50], 0.6, kn.KL(xi=0), 140),
        ([30, 40, 50], 0.88, kn.TotalVariation(radius=0.2), 140),
    ],
)
def test_a_chance_that_jumps_at_the_end_of_a_support(lows, level, doubt, stock):
    layers = {"likelihood": {"d": stats.uniform(50, 100)}}
    if lows[1:]:
        layers = {
            "prior": {"low": kn.Finite(lows)},
            "likelihood": {"d": lambda low: stats.uniform(low, 100)},
        }
    problem = kn.Problem(
        **layers,
        actions={"q": kn.Interval(0, np.inf)},
        utility=lambda q: -q,
        constraints=kn.Expected(lambda q, d: q >= d, low=level, misspecification=doubt),
    )
    assert kn.solve(problem).decide()["q"] == approx(stock, abs=1e-4)
