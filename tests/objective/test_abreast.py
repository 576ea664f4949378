"""Actions that move the points, valued side by side, against sums and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

K = np.arange(400)


def tilted(u, logp, xi):
    return -xi * special.logsumexp(logp - u / xi, axis=-1)


def best(value, low, high):
    grid = np.linspace(low, high, 201)
    top = int(np.argmax([value(x) for x in grid]))
    bounds = grid[max(top - 1, 0)], grid[min(top + 1, 200)]
    found = optimize.minimize_scalar(lambda x: -value(x), bounds=bounds, options={"xatol": 1e-10})
    return max(-found.fun, value(grid[top]))


def test_a_price_and_a_whole_stock_under_poisson_demand():
    def rate(p):
        return 60 * np.exp(-0.15 * p)

    problem = kn.Problem(
        likelihood={"d": lambda p: stats.poisson(rate(p))},
        actions={"p": kn.Interval(0, 40), "q": kn.Interval(0, 100, integer=True)},
        utility=lambda p, q, d: p * np.minimum(d, q) - 3 * q,
    )
    q = np.arange(30)[:, None]
    true = best(
        lambda p: tilted(p * np.minimum(K, q) - 3 * q, stats.poisson.logpmf(K, rate(p)), 50).max(),
        5,
        15,
    )
    assert kn.solve(problem, misspecification=kn.KL(xi=50)).value == approx(true, rel=1e-7)


def test_each_model_keeps_its_own_rows():
    slopes, chances = np.array([0.1, 0.2, 0.5]), np.array([0.2, 0.5, 0.3])
    problem = kn.Problem(
        prior={"b": kn.Finite(slopes, chances)},
        likelihood={"d": lambda p, b: stats.poisson(80 * np.exp(-b * p))},
        actions={"p": kn.Interval(0, 1e9)},
        utility=lambda p, d: (p - 2) * d,
    )

    def value(p):
        risks = -40 * 80 * np.exp(-slopes * p) * np.expm1(-(p - 2) / 40)
        return tilted(risks, np.log(chances), 30)

    found = kn.solve(problem, ambiguity=kn.KL(xi=30), misspecification=kn.KL(xi=40))
    assert found.value == approx(best(value, 0, 40), rel=1e-7)


@pytest.mark.parametrize("high", [10, np.inf])
def test_candidates_that_break_down_do_not_spoil_the_rest(high):
    """The loss has a finite value only while a times the scale is below ξ."""
    problem = kn.Problem(
        likelihood={"x": lambda a: stats.gamma(1 + a, scale=0.25 * a + 0.1)},
        actions={"a": kn.Interval(0, high)},
        utility=lambda a, x: 8 * a - a * x,
    )
    true = best(lambda a: 8 * a + 2 * (1 + a) * np.log1p(-a * (0.25 * a + 0.1) / 2), 0, 2.6)
    assert kn.solve(problem, misspecification=kn.KL(xi=2)).value == approx(true, rel=1e-6)


def test_a_narrow_band_that_moves_with_the_action():
    problem = kn.Problem(
        likelihood={"x": lambda a: stats.gamma(1 + a)},
        actions={"a": kn.Interval(0, 20)},
        utility=lambda a, x: 1e6 * a * (abs(x - 2 * a) < 1e-6),
    )
    true = best(lambda a: 2 * a * stats.gamma.pdf(2 * a, 1 + a), 0, 20)
    assert kn.solve(problem).value == approx(true, rel=1e-6)
