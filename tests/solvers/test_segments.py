"""Rules whose segments differ in size and weight, against a search in each segment by itself."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

N = np.arange(51)


def top(f, low, high):
    for _ in range(6):
        grid = np.linspace(low, high, 41)
        values = f(grid)
        low, high = grid[np.clip(values.argmax() + np.array([-1, 1]), 0, 40)]
    return values.max()


def cvar(u, p, tail):
    order = np.argsort(u, -1)
    u, p = (np.take_along_axis(own, order, -1) for own in (u, p))
    return (np.diff(np.minimum(p.cumsum(-1), tail), prepend=0) * u).sum(-1) / tail


def sales(a, s):
    a = a[:, None]
    return (a - s / 2) * np.minimum(N, 20), stats.binom.pmf(N, 50, special.expit(8 - 8 * a / s))


@pytest.mark.parametrize("high", [1000, 1e9])
def test_cvar_within_each_segment(high):
    problem = kn.Problem(
        prior={"s": kn.Finite([5, 200], [0.9, 0.1])},
        likelihood={"n": lambda s, p: stats.binom(50, special.expit(8 - 8 * p / s))},
        observed=["s"],
        actions={"p": kn.Interval(0, high)},
        utility=lambda p, n, s: (p - s / 2) * min(n, 20),
    )
    true = top(lambda a: cvar(*sales(a, 1), 0.2), 0.5, 2) * (0.9 * 5 + 0.1 * 200)
    assert kn.solve(problem, misspecification=kn.CVaR(0.2)).value == approx(true, rel=1e-6)


def test_cvar_across_the_segments():
    sizes, weights = [15, 63], [0.55, 0.45]
    problem = kn.Problem(
        likelihood={
            "s": kn.Finite(sizes, weights),
            "x": lambda s, a: stats.bernoulli(0.6 * np.exp(-3 * a / s)),
        },
        observed=["s"],
        actions={"a": kn.Interval(0, 200)},
        utility=lambda a, x, s: -a - 4 * s * x,
    )
    a = np.stack(np.meshgrid(*[np.linspace(0, 80, 401)] * 2), -1)
    chance = 0.6 * np.exp(-3 * a / sizes)
    u = np.concatenate([-a - 4 * np.array(sizes), -a], -1)
    true = cvar(u, np.concatenate([chance * weights, (1 - chance) * weights], -1), 0.3).max()
    assert kn.solve(problem, misspecification=kn.CVaR(0.3)).value == approx(true, rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "weights"), [([10, 400, 2e4], [0.98, 0.019, 0.001]), ([10, 2e5], [0.9999, 0.0001])]
)
def test_a_posted_price_in_segments_of_any_size(sizes, weights):
    problem = kn.Problem(
        likelihood={"s": kn.Finite(sizes, weights), "w": lambda s: stats.lognorm(0.4, scale=s)},
        observed=["s"],
        actions={"p": kn.Interval(0, 1e6)},
        utility=lambda p, w: p * (w >= p),
    )
    true = np.dot(sizes, weights) * top(lambda p: p * stats.lognorm.sf(p, 0.4), 0, 2)
    assert kn.solve(problem).value == approx(true, rel=1e-7)


def test_a_bid_where_one_rule_runs_no_risk_in_a_segment():
    sizes, weights = [100, 5000, 1e6], [0.9, 0.099, 0.001]
    problem = kn.Problem(
        prior={"s": kn.Finite(sizes, weights)},
        likelihood={"r": lambda s: stats.norm(0.7 * s, 0.05 * s)},
        observed=["s"],
        actions={"b": kn.Interval(0, np.inf)},
        utility=lambda b, r, s: (s - b) * (b > r),
    )
    true = np.dot(sizes, weights) * top(lambda b: (1 - b) * stats.norm.cdf(b, 0.7, 0.05), 0, 1)
    assert kn.solve(problem).value == approx(true, rel=1e-6)


def test_a_rare_segments_peak_between_two_rungs():
    sizes = np.array([1, 5000.0])
    problem = kn.Problem(
        prior={"k": kn.Finite([0, 1], [0.99, 0.01]), "t": kn.Finite([0.8, 1.2])},
        likelihood={
            "hit": lambda e, k, t: stats.bernoulli(special.ndtr((t * e / sizes[k] - 50) / 3))
        },
        observed=["k"],
        actions={"e": kn.Interval(0, 1e9)},
        utility=lambda e, hit, k: 90 * sizes[k] * hit - e,
    )
    each = top(lambda e: 45 * special.ndtr((np.outer(e, [0.8, 1.2]) - 50) / 3).sum(-1) - e, 0, 90)
    assert kn.solve(problem).value == approx(each * sizes @ [0.99, 0.01], rel=1e-7)


def test_whole_orders_with_a_discount_under_cvar():
    rng = np.random.default_rng(3)
    k = np.repeat([6, 400, 2e5], [500, 30, 4])
    demand = np.round(k * rng.gamma(4, 0.25, len(k)))

    def utility(q, demand, k):
        return 5 * np.minimum(q, demand) - np.where(q >= 1.5 * k, 2.5, 3.6) * q - 0.3 * k * (q > 0)

    problem = kn.Problem(
        likelihood=pd.DataFrame({"demand": demand, "k": k}),
        observed=["k"],
        actions={"q": kn.Interval(0, 1e9, integer=True)},
        utility=utility,
    )
    # The largest segment is safely among the best tenth of the rows at an order of 50,000.
    orders = np.stack(np.meshgrid(np.arange(14), np.arange(610), 5e4), -1).reshape(-1, 3)
    u = utility(orders.repeat([500, 30, 4], 1), demand, k)
    true = cvar(u, np.full(u.shape, 1 / len(k)), 0.9).max()
    assert kn.solve(problem, None, kn.CVaR(0.9)).value == approx(true, rel=1e-9)


def test_whole_prices_that_move_the_quantile():
    sizes, weights = np.array([12, 90000.0]), np.array([0.995, 0.005])
    problem = kn.Problem(
        likelihood={
            "k": kn.Finite([0, 1], weights),
            "buy": lambda p, k: stats.bernoulli(np.exp(-((p / sizes[k]) ** 3))),
        },
        observed=["k"],
        actions={"p": kn.Interval(0, 1e9, integer=True)},
        utility=lambda p, buy, k: (p - sizes[k] / 4) * buy,
    )
    p = np.stack(np.meshgrid(np.arange(30), np.arange(22000, 30000)), -1)
    buys = np.exp(-((p / sizes) ** 3)) * weights
    u, chances = np.dstack([p - sizes / 4, 0 * p]), np.dstack([buys, weights - buys])
    assert kn.solve(problem, None, kn.CVaR(0.7)).value == approx(cvar(u, chances, 0.7).max())


def test_posted_prices_under_doubt_that_is_strong_for_the_large_segments():
    sizes, weights = np.array([20, 600, 40000.0]), np.array([0.9, 0.09, 0.01])

    def loss(margins):
        buys = stats.lognorm.sf(margins / sizes + 0.3, 0.4) * weights
        u, p = np.r_[margins, 0], np.r_[buys, 1 - buys.sum()]
        level = optimize.brentq(lambda own: p @ np.maximum(1 + (own - u) / 5, 0) - 1, -5, 1e3)
        ratio = np.maximum(1 + (level - u) / 5, 0)
        return -p @ (ratio * u + 2.5 * (ratio - 1) ** 2)

    problem = kn.Problem(
        likelihood={"s": kn.Finite(sizes, weights), "w": lambda s: stats.lognorm(0.4, scale=s)},
        observed=["s"],
        actions={"p": kn.Interval(0, 1e9)},
        utility=lambda p, w, s: (p - 0.3 * s) * (w >= p),
    )
    true = -optimize.minimize(loss, [8, 10, 10], method="Nelder-Mead", tol=1e-10).fun
    assert kn.solve(problem, None, kn.ChiSquare(xi=5)).value == approx(true, rel=1e-5)
