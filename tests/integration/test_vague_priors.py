"""Posteriors that are far narrower than their priors, against conjugate closed forms."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import knightian as kn


@pytest.mark.parametrize("spread", [100, 1000])
def test_a_posterior_under_vague_priors(spread):
    """The precision integrates out in closed form."""
    y = np.array([1.2, -0.7, 0.3, 2.1, -1.5])

    def density(m):
        return stats.norm.pdf(m, 0, spread) * (0.001 + ((y - m) ** 2).sum() / 2) ** -2.501

    def mass(side):
        pieces = itertools.pairwise([0, 1, 10, 100, 1e3, 1e5])
        return sum(integrate.quad(lambda m: density(side * m), *own, epsabs=0)[0] for own in pieces)

    problem = kn.Problem(
        prior={"m": stats.norm(0, spread), "t": stats.gamma(0.001, scale=1000)},
        likelihood={"y": lambda m, t: stats.norm(m * np.ones(5), t**-0.5)},
        utility=lambda m: 1.0 * (m > 0),
    )
    found = kn.evaluate(problem.given(y=y))
    assert abs(found.value - mass(1) / (mass(1) + mass(-1))) <= min(found.error, 1e-9)


def test_a_trend_on_calendar_years():
    x = np.arange(1995, 2025.0)
    y = 3 + 0.4 * (x - 1995) + 0.5 * (-1) ** np.arange(30)
    problem = kn.Problem(
        prior={"a": stats.norm(0, 1e4), "b": stats.norm(0, 1e4)},
        likelihood={"y": lambda a, b: stats.norm(a + b * x, 0.5)},
        utility=lambda b: 1.0 * (b > 0.41),
    )
    inverse = np.linalg.pinv(np.vstack([np.c_[np.ones(30), x] / 0.5, np.eye(2) / 1e4]))[1]
    true = stats.norm.sf(0.41, inverse[:30] @ y / 0.5, np.linalg.norm(inverse))
    found = kn.evaluate(problem.given(y=y))
    assert abs(found.value - true) <= found.error < 1e-6


@pytest.mark.parametrize(
    ("law", "power"),
    [(stats.gamma(0.001, scale=1000), -0.5), (stats.invgamma(0.001, scale=0.001), 0.5)],
)
def test_a_spread_whose_prior_underflows_or_overflows(law, power):
    y, weight = np.random.default_rng(0).normal(52000, 9000, 40), 1e-6
    problem = kn.Problem(
        prior={"v": law, "mu": lambda v: stats.norm(0, v**power / weight**0.5)},
        likelihood={"y": lambda mu, v: stats.norm(mu * np.ones(40), v**power)},
        utility=lambda v: v**power,
    )
    rate = 0.001 + 20 * y.var() + 20 * weight / (weight + 40) * y.mean() ** 2
    found = kn.evaluate(problem.given(y=y))
    assert abs(found.value - rate**0.5 * special.poch(20.001, -0.5)) <= found.error < 1e-2
