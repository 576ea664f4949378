"""A search by values gives the same answer whatever the bounds, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn
from knightian.engine.job import Job
from knightian.engine.loop import best_rule
from knightian.solvers import ridges, search

generous = pytest.mark.parametrize("high", [1e6, 1e9, np.inf])
VALUES = np.random.default_rng(0).lognormal(2, 0.5, (60, 3)) * [1, 100, 0.01]


def best_price(values, cost=0.0):
    return max((price - cost) * (values >= price).mean() for price in values)


@generous
@pytest.mark.parametrize("unit", [4e-3, 4e3])
def test_a_price_that_moves_demand(high, unit):
    problem = kn.Problem(
        likelihood={"n": lambda a: stats.poisson(20 * np.exp(-a / unit))},
        actions={"a": kn.Interval(0, high)},
        utility=lambda a, n: a * n,
    )
    assert kn.solve(problem).value == approx(20 * unit / np.e)


@generous
@pytest.mark.parametrize("goods", [1, 2, 3])
def test_posted_prices_of_unlike_sizes(high, goods):
    weights = np.array([1, 0.01, 100])[:goods]
    problem = kn.Problem(
        prior={"v": kn.Finite(VALUES[:, :goods])},
        actions={"p": kn.Interval(np.zeros(goods), high)},
        utility=lambda p, v: np.sum(weights * p * (v >= p)),
    )
    right = weights @ [best_price(own) for own in VALUES.T[:goods]]
    assert kn.solve(problem).value == approx(right)


@generous
def test_a_price_that_pays_only_in_a_narrow_band(high):
    values = np.linspace(80, 83, 7)
    problem = kn.Problem(
        prior={"v": kn.Finite(values)},
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, v: (p - 79) * (v >= p),
    )
    assert kn.solve(problem).value == approx(best_price(values, 79))


@generous
def test_a_posted_price_for_a_continuous_value(high):
    problem = kn.Problem(
        prior={"v": stats.expon(0, 7)},
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, v: p * (v >= p),
    )
    assert kn.solve(problem).value == approx(7 / np.e)


@generous
@pytest.mark.parametrize("fixed", [20, 99, 101])
def test_a_fixed_cost(high, fixed):
    problem = kn.Problem(
        prior={"r": kn.Finite([10, 30])},
        actions={"a": kn.Interval(0, high)},
        utility=lambda a, r: r * np.sqrt(a) - a - fixed * (a > 0),
    )
    assert kn.solve(problem).value == approx(max(100 - fixed, 0), abs=1e-7)


@generous
def test_a_price_and_a_stock_that_pay_only_together(high):
    problem = kn.Problem(
        prior={"m": kn.Finite([1000.0])},
        actions={"p": kn.Interval(0, high), "q": kn.Interval(0, high)},
        utility=lambda p, q, m: p * np.minimum(q, m * np.exp(-p / 5)) - 3 * q,
    )
    assert kn.solve(problem).value == approx(5000 * np.exp(-8 / 5))


@generous
@pytest.mark.parametrize("goods", [1, 2])
def test_prices_in_whole_numbers(high, goods):
    values = VALUES[:, :goods] * 10
    problem = kn.Problem(
        prior={"v": kn.Finite(values)},
        actions={"p": kn.Interval(np.zeros(goods), high, integer=True)},
        utility=lambda p, v: np.sum(p * (v >= p)),
    )
    assert kn.solve(problem).value == approx(sum(best_price(np.floor(own)) for own in values.T))


@generous
def test_a_peak_on_either_side_of_zero(high):
    problem = kn.Problem(
        prior={"x": kn.Finite([1.0, 3.0])},
        actions={"a": kn.Interval(-high, high)},
        utility=lambda a, x: np.exp(-((a - 1) ** 2)) + x * np.exp(-(((a + 300) / 20) ** 2)),
    )
    assert kn.solve(problem).decide()["a"] == approx(-300, abs=1e-3)


@generous
@pytest.mark.parametrize("seed", [0, 9])
def test_a_price_for_each_signal(high, seed):
    sizes = np.array([1.0, 30, 2000])
    values = np.random.default_rng(seed).lognormal(2, 0.5, (60, 3))[:, 0]
    problem = kn.Problem(
        prior={"z": kn.Finite(sizes, [0.9, 0.0999, 0.0001]), "v": kn.Finite(values)},
        observed=["z"],
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, z, v: p * (z * v >= p),
    )
    right = np.dot(sizes, [0.9, 0.0999, 0.0001]) * best_price(values)
    assert kn.solve(problem).value == approx(right)


@generous
def test_a_price_for_each_signal_that_moves_demand(high):
    problem = kn.Problem(
        prior={"z": kn.Finite([1, 5])},
        likelihood={"n": lambda p, z: stats.poisson(20 * np.exp(-p / z))},
        observed=["z"],
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, n: p * n,
    )
    assert kn.solve(problem).decide(z=[1, 5])["p"] == approx([1, 5], abs=1e-3)


@generous
def test_a_budget_inside_a_generous_box(high):
    budget = optimize.LinearConstraint([[1, 1]], -np.inf, 10)
    problem = kn.Problem(
        prior={"x": kn.Finite([1.0])},
        actions={"a": kn.Interval([0, 0], high, constraints=budget)},
        utility=lambda a, x: x * np.sum(special.expit(a - np.array([7, 8]))),
    )
    assert kn.solve(problem).value == approx(special.expit(3) + special.expit(-8))


def test_a_search_that_runs_out_of_steps_says_so(monkeypatch):
    problem = kn.Problem(
        prior={"v": kn.Finite([1.0])},
        actions={"p": kn.Interval([0, 0], 2)},
        utility=lambda p, v: p.prod() * (p @ p <= v),
    )

    def stalled():
        job = Job.checked(problem, None, None, None, None, 0, None)
        with job.workers.session():
            return best_rule(job).fit.found.stalled

    assert not stalled()
    monkeypatch.setattr(ridges, "_EFFORT", 0)
    for name, steps in (("_STEPS", 4), ("_STEPS_EACH", 0), ("_PATIENCE", 5)):
        monkeypatch.setattr(search, name, steps)
    assert stalled()


S_CURVES = {
    "hill": lambda z, r: 4 * r * z**4 / (1 + z**4) - z,
    "logit": lambda z, r: 4 * r * special.expit(8 * (z - 1.5)) - z,
    "two bells": lambda z, r: r * np.exp(-(z**2)) + 2 * r * np.exp(-4 * (z - 3) ** 2),
}


@pytest.mark.parametrize("unit", [3e6, 5e9, 2e12])
@pytest.mark.parametrize("curve", S_CURVES.values(), ids=S_CURVES)
def test_an_investment_that_pays_only_when_it_is_vast(curve, unit):
    returns = np.array([0.8, 1.0, 1.3])
    problem = kn.Problem(
        prior={"r": kn.Finite(returns)},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, r: unit * curve(a / unit, r),
    )
    best = curve(np.linspace(0, 6, 200_001)[:, None], returns).mean(1).max()
    assert kn.solve(problem).value == approx(unit * best, rel=1e-7)


@generous
@pytest.mark.parametrize("unit", [1, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("fee", [0, 1])
def test_rounding_on_a_plateau_is_no_gain(high, unit, fee):
    """With full salvage, an order that covers all demand earns the margin on all of it."""
    demand = np.random.default_rng(0).gamma(5, unit, 200)
    problem = kn.Problem(
        prior={"d": kn.Finite(demand)},
        actions={"a": kn.Interval(0, high)},
        utility=lambda a, d: 5 * min(a, d) - 3 * a + 3 * max(a - d, 0) - fee * unit * (a > 0),
    )
    assert kn.solve(problem).value / unit == approx(2 * demand.mean() / unit - fee, rel=1e-7)


@pytest.mark.parametrize("unit", [3e6, 5e9])
@pytest.mark.parametrize("way", ["in a loop", "through a chance"])
def test_a_vast_peak_that_no_graph_shows(way, unit):
    def success(a):
        z = float(repr(float(a))) / unit if way == "in a loop" else a / unit
        return z**4 / (1 + z**4)

    if way == "in a loop":
        parts = {"prior": {"won": kn.Finite([0.5, 1.5])}}
        parts["utility"] = lambda a, won: 4 * unit * won * success(a) - a
    else:
        parts = {"likelihood": {"won": lambda a: stats.bernoulli(success(a))}}
        parts["utility"] = lambda a, won: 4 * unit * won - a
    best = S_CURVES["hill"](np.linspace(0, 6, 200_001), 1).max()
    problem = kn.Problem(actions={"a": kn.Interval(0, np.inf)}, **parts)
    assert kn.solve(problem).value == approx(unit * best, rel=1e-7)


def test_a_vast_peak_through_a_density():
    def shape(a):
        return 0.01 + 100 / (1 + (5e9 / np.maximum(a, 1)) ** 4)

    problem = kn.Problem(
        likelihood={"s": lambda a: stats.beta(shape(a), 10)},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, s: 2e10 * s - a,
    )
    grid = np.linspace(0, 2e10, 200_001)
    best = (2e10 * shape(grid) / (shape(grid) + 10) - grid).max()
    assert kn.solve(problem).value == approx(best, rel=1e-6)


@pytest.mark.parametrize("high", [1e3, 1e11, np.inf])
def test_a_near_peak_that_is_higher_than_a_far_plateau(high):
    problem = kn.Problem(
        likelihood={"s": lambda a: stats.beta(1 + a, 10)},
        actions={"a": kn.Interval(0, high)},
        utility=lambda a, s: a * (1 - s) + 20 * np.exp(-((a - 5) ** 2)),
    )
    grid = np.linspace(0, 10, 100_001)
    best = (10 * grid / (11 + grid) + 20 * np.exp(-((grid - 5) ** 2))).max()
    assert kn.solve(problem).value == approx(best, rel=1e-6)


@pytest.mark.parametrize("unit", 10 ** np.random.default_rng(0).uniform(-3, 13, 6))
def test_a_steep_curve_in_a_loop_at_any_size(unit):
    def utility(a, r):
        return r * unit * (4 * special.expit(8 * (float(repr(float(a))) / unit - 1.5)) - a / unit)

    problem = kn.Problem(
        prior={"r": kn.Finite(np.linspace(0.5, 1.5, 200))},
        actions={"a": kn.Interval(0, np.inf)},
        utility=utility,
    )
    grid = np.linspace(0, 4, 200_001)
    best = (4 * special.expit(8 * (grid - 1.5)) - grid).max()
    assert kn.solve(problem).value == approx(unit * best, rel=1e-7)


@pytest.mark.parametrize("high", [1e4, 1e9, np.inf])
def test_the_higher_of_two_peaks_in_a_short_loop(high):
    def utility(x, z):
        x = float(repr(float(x)))
        return 3 * np.exp(-((x - 5 - z) ** 2) / 50) + 5 * np.exp(-((x - 70 - z) ** 2) / 8)

    problem = kn.Problem(
        prior={"z": kn.Finite([-1.0, 0, 1])}, actions={"x": kn.Interval(0, high)}, utility=utility
    )
    assert kn.solve(problem).value == approx(5 * (1 + 2 * np.exp(-1 / 8)) / 3)


@pytest.mark.parametrize("high", [2500, 5000, 1e9])
def test_no_segment_is_priced_out_in_a_loop(high):
    rng = np.random.default_rng(3)
    k = rng.integers(0, 8, 150)
    w = np.round(rng.lognormal(2 + 0.6 * k, 0.7), 2)
    problem = kn.Problem(
        likelihood=pd.DataFrame({"k": k, "w": w}),
        observed=["k"],
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, w: p - 5 if float(repr(float(w))) >= float(repr(float(p))) else 0.0,
    )
    best = sum((k == j).mean() * best_price(w[k == j], 5) for j in range(8))
    assert kn.solve(problem).value == approx(best, rel=1e-8)


@pytest.mark.parametrize("high", [1e9, np.inf])
@pytest.mark.parametrize("far", [300, 3e7])
def test_a_rare_segment_whose_peak_is_far_beyond_the_rest(high, far):
    def utility(x, m):
        return np.exp(-((x - 5) ** 2)) + 2 * np.exp(-8 * (x / m - 1) ** 2) - 0.01 * np.log1p(x)

    sizes = np.array([4, 6, far])
    k = np.repeat([0, 1, 2], [50, 50, 1])
    problem = kn.Problem(
        likelihood=pd.DataFrame({"k": k, "m": sizes[k]}),
        observed=["k"],
        actions={"x": kn.Interval(0, high)},
        utility=utility,
    )
    best = utility(np.linspace(0, 2, 200_001)[:, None] * sizes, sizes).max(0)
    assert kn.solve(problem).value == approx(best[k].mean(), rel=1e-8)


@pytest.mark.parametrize("high", [100, 1e9, np.inf])
def test_effort_that_shapes_a_doubted_gamma(high):
    problem = kn.Problem(
        likelihood={"t": lambda h: stats.gamma(2 + h, scale=3)},
        actions={"h": kn.Interval(0, high)},
        utility=lambda h, t: 2 * t - 0.1 * h**2,
    )
    slope = 5 * np.log(2.2)
    found = kn.solve(problem, misspecification=kn.KL(xi=5))
    assert found.value == approx(2 * slope + slope**2 / 0.4, rel=1e-7)


def test_code_that_fails_far_beyond_the_peak():
    def utility(a, r):
        if float(repr(float(a))) > 1e7:
            raise ValueError("beyond the table")
        return r * a**0.5 - a

    problem = kn.Problem(
        prior={"r": kn.Finite([0.8, 1.2])}, actions={"a": kn.Interval(0, np.inf)}, utility=utility
    )
    assert kn.solve(problem).value == approx(0.25)
