"""Formulas whose terms cancel, where a worst case or an integral could feed on rounding."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import knightian as kn


@pytest.mark.parametrize(
    ("law", "utility", "limit"),
    [
        (stats.expon(), lambda x: -12 * (1 - np.exp(-x)) / x, -12),
        (stats.uniform(0, 0.1), lambda x: -(1 - (1 + x) ** -100) / x, -100),
        (stats.uniform(0, 0.1), lambda x: x / (1 - (1 + x) ** -30), 1 / 30),
        (stats.beta(2, 9), lambda x: -1 / x + 1 / x / math.pow(1 + x, 30), -30),
        (stats.uniform(1, 3), lambda x: -(5 ** (1 - x) - 1) / (1 - x), -np.log(5)),
        (stats.uniform(0, 3), lambda x: -np.log(1 + x) / x, -1),
        (stats.uniform(-3, 3), lambda x: (np.sqrt(4 - x) - 2) / x, -0.25),
        (stats.gamma(2), lambda x: -x / (np.exp(x) - 1), -1),
        (stats.norm(), lambda x: -(1 - np.cos(x)) / x**2, -0.5),
    ],
)
def test_the_worst_point_is_the_limit(law, utility, limit):
    found = kn.evaluate(kn.Problem(prior={"x": law}, utility=utility), {}, kn.KL(xi=0))
    assert found.value == approx(limit, rel=1e-6)


def test_a_density_that_is_piled_on_the_limit():
    law = stats.beta(0.1, 1)
    problem = kn.Problem(prior={"x": law}, utility=lambda x: -12 * (1 - np.exp(-x)) / x)
    mean = integrate.quad(lambda q: np.exp(-12 * np.expm1(-(q**10)) / q**10 - 12), 0, 1)[0]
    assert kn.evaluate(problem, {}, kn.KL(xi=1)).value == approx(-12 - np.log(mean), rel=1e-6)


def test_a_growing_annuity_whose_rates_can_be_equal():
    rates = {"r": stats.uniform(0.02, 0.04), "g": stats.uniform(0.02, 0.04)}
    problem = kn.Problem(
        prior=rates,
        actions={"pay": kn.Interval(0, 50)},
        utility=lambda pay, r, g: (
            60 * np.log1p(pay) - pay * (1 - ((1 + g) / (1 + r)) ** 30) / (r - g)
        ),
    )
    years = np.arange(30)
    cost = integrate.dblquad(
        lambda r, g: ((1 + g) ** years / (1 + r) ** (years + 1)).sum(), 0.02, 0.06, 0.02, 0.06
    )[0]
    assert kn.solve(problem).decide()["pay"] == approx(60 * 0.04**2 / cost - 1, rel=1e-5)


@pytest.mark.parametrize(
    "utility", [lambda x: -1 / (1 - np.exp(-x)), lambda x: -(1 - np.exp(-x)) / x**2]
)
def test_a_true_pole_is_not_smoothed_over(utility):
    with pytest.raises(kn.BreakdownError):
        kn.evaluate(kn.Problem(prior={"x": stats.uniform(0, 3)}, utility=utility))


@pytest.mark.parametrize("shape", [1.5, 4])
def test_a_pole_whose_divisor_rounds_to_zero_is_no_ruin(shape):
    """The mean wait, in periods, at a hazard that has a gamma distribution."""
    problem = kn.Problem(prior={"x": stats.gamma(shape)}, utility=lambda x: -1 / (1 - np.exp(-x)))
    assert kn.evaluate(problem).value == approx(-special.zeta(shape), rel=1e-6)


def test_the_same_for_a_chance_in_each_of_several_tries():
    problem = kn.Problem(prior={"p": stats.beta(3, 1)}, utility=lambda p: -1 / (1 - (1 - p) ** 2))
    assert kn.evaluate(problem).value == approx(3 - 6 * np.log(2), rel=1e-6)


def hedge(size):
    return kn.Problem(
        prior={"p": stats.lognorm(0.3, scale=np.full(size, 50))},
        actions={"h": kn.Interval(np.zeros(size), 2000)},
        utility=lambda p, h: 1000 * p.sum() - h @ (p - 52.3) - size * 52_300,
    )


@pytest.mark.parametrize("size", [1, 4, 5])
def test_a_perfect_hedge_leaves_only_rounding(size):
    found = kn.solve(hedge(size), kn.CVaR(0.1))
    assert found.decide()["h"] == approx(np.full(size, 1000))
    unhedged = 1000 * stats.lognorm(0.3, scale=50).std() * size**0.5
    assert abs(found.value) + found.error < 1e-6 * unhedged
    assert "traced" in found.method


def test_a_fill_rate_whose_top_is_flat_but_for_rounding():
    """Below its tail, CVaR is the mean of 100 q/d − q/2, so E[1/d; d > q] = 1/2000 at the best."""
    problem = kn.Problem(
        prior={"d": stats.gamma(4, scale=5)},
        actions={"q": kn.Interval(0, 200)},
        utility=lambda q, d: 100 * min(q, d) / d - q / 2,
    )
    best = stats.gamma(3, scale=5).isf(15 / 2000)
    assert kn.solve(problem, kn.CVaR(0.1)).decide()["q"] == approx(best, rel=1e-3)


def test_a_radius_is_not_spent_on_rounding():
    problem = kn.Problem(
        prior={"d": stats.gamma(4, scale=5)}, utility=lambda d: 100 * max(20, d) / d - 95
    )
    assert kn.evaluate(problem, {}, kn.KL(radius=3)).value == approx(5, abs=1e-9)


REACHING = [kn.KL(xi=0), kn.KL(radius=0.1), kn.TotalVariation(radius=0.05), kn.Burg(radius=0.02)]
PRICES = [stats.lognorm(0.25, scale=78), stats.norm(80, 15), stats.t(4, 80, 10)]


@pytest.mark.parametrize("doubt", REACHING, ids=repr)
@pytest.mark.parametrize("price", PRICES, ids=lambda law: law.dist.name)
@pytest.mark.parametrize("shares", [kn.Choice([0, 0.5, 1]), kn.Interval(0, 1)])
def test_a_forward_sale_is_safe_however_far_the_adversary_reaches(doubt, price, shares):
    problem = kn.Problem(
        prior={"s": price},
        actions={"h": shares},
        utility=lambda s, h: 1000 * s + h * 1000 * (79 - s),
    )
    assert kn.solve(problem, doubt).value == approx(79_000, rel=1e-9)


@pytest.mark.parametrize("price", PRICES, ids=lambda law: law.dist.name)
def test_a_collar_never_pays_less_than_its_floor(price):
    problem = kn.Problem(
        prior={"s": price}, utility=lambda s: s - max(s - 80, 0) + max(70 - s, 0) + 6
    )
    assert kn.evaluate(problem, {}, kn.KL(xi=0)).value == approx(76)
    mean = 76 + integrate.quad(price.sf, 70, 80)[0]
    found = kn.evaluate(problem, {}, kn.TotalVariation(radius=0.05))
    assert found.value == approx(mean - 0.05 * 10, rel=1e-6)


@pytest.mark.parametrize("years", [10, 30])
@pytest.mark.parametrize("weight", [1, 1e-2, 1e-4, 1e-7, 1e-10])
def test_a_limit_hides_no_logarithm_beside_it(weight, years):
    problem = kn.Problem(
        prior={"r": stats.uniform(0, 0.1)},
        utility=lambda r: (1 - (1 + r) ** -years) / r + weight * np.log(r),
    )
    with pytest.raises(kn.BreakdownError):
        kn.evaluate(problem, {}, kn.KL(xi=0))


LIMITS = {
    "a double zero": (lambda r: 1 / r - 1 / (np.exp(r) - 1) + r, 0.5),
    "an annuity": (lambda r: -(1 - (1 + r) ** -30) / r + 3 * r, -30),
    "beside a root": (lambda r: -(1 - np.exp(-r)) / r + np.sqrt(r), -1),
    "beside a slow power": (lambda r: -(1 - np.exp(-r)) / r + r**0.1, -1),
}


@pytest.mark.parametrize("layer", ["prior", "likelihood"])
@pytest.mark.parametrize("name", LIMITS)
def test_the_error_counts_the_rest_of_the_way_to_a_limit(name, layer):
    utility, limit = LIMITS[name]
    problem = kn.Problem(**{layer: {"r": stats.uniform(0, 0.1)}}, utility=utility)
    doubt = {"ambiguity" if layer == "prior" else "misspecification": kn.KL(xi=0)}
    found = kn.evaluate(problem, {}, **doubt)
    assert abs(found.value - limit) <= found.error < (0.5 if "slow" in name else 1e-3)


def test_a_limit_that_the_worst_case_leaves_alone_adds_little_error():
    problem = kn.Problem(prior={"r": stats.uniform(0, 0.1)}, utility=LIMITS["a double zero"][0])
    mean = np.log(0.1 / -np.expm1(-0.1)) / 0.1 + 0.05
    found = kn.evaluate(problem)
    assert abs(found.value - mean) <= found.error < 1e-5
