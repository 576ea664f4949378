"""Rules whose segments differ in size and weight, against a search in each segment by itself."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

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
