"""Values that rest on a variable's last digits, or on mass that the first nodes cannot see."""

import numpy as np
import pytest
from scipy import special, stats

import knightian as kn


def valued(law, utility, xi=None):
    problem = kn.Problem(prior={"s": law}, utility=utility)
    return kn.evaluate(problem, ambiguity=xi and kn.KL(xi=xi))


@pytest.mark.parametrize(
    ("law", "utility", "true"),
    [
        (stats.beta(1e18, 10), lambda s: 1e18 * (1 - s), 10),
        (stats.pareto(1e25), lambda s: 1e25 * (s - 1), 1),
        (stats.norm(1e20), lambda s: (s - 1e20) ** 2, 1),
        (stats.uniform(1e17), lambda s: s - 1e17, 0.5),
        (stats.norm(1, 1e-20), lambda s: 1.0 * (s >= 1), 0.5),
    ],
)
def test_the_error_covers_a_variable_that_fits_in_one_float(law, utility, true):
    found = valued(law, utility)
    assert abs(found.value - true) <= found.error


@pytest.mark.parametrize("law", [stats.beta(1e18, 10), stats.norm(1, 1e-300)])
def test_such_a_variable_costs_an_ordinary_utility_nothing(law):
    found = valued(law, lambda s: np.log(s) - (s - 1) ** 2)
    assert abs(found.value) <= found.error < 1e-13


@pytest.mark.parametrize("chance", [2.0**-30, 2.0**-37, 2.0**-40])
@pytest.mark.parametrize(("low", "side"), [(0, 1), (1, -1), (1, 1)])
def test_a_loss_within_a_hair_of_an_end(chance, low, side):
    end = low + (side > 0)
    found = valued(stats.uniform(low), lambda s: -100.0 * (side * (end - s) < chance), xi=1)
    assert abs(found.value + np.log1p(chance * np.expm1(100))) <= found.error < 1e-2


@pytest.mark.parametrize("width", [1e-6, 1e-9, 1e-12])
def test_the_error_covers_where_a_bands_edges_fall(width):
    found = valued(stats.norm(), lambda s: (abs(s - 1.3) < width) / width)
    assert abs(found.value - 2 * stats.norm.pdf(1.3)) <= found.error < 1e-15 / width


@pytest.mark.parametrize("a", [1, 20.001])
def test_a_pole_that_holds_nearly_all_the_mass(a):
    found = valued(stats.beta(a, 0.001), lambda s: s, xi=0.5)
    assert abs(found.value + np.log(special.hyp1f1(a, a + 0.001, -2)) / 2) <= found.error < 1e-6


@pytest.mark.parametrize("rate", [1e4, 1e6, 1e7])
def test_the_error_covers_the_terms_past_a_long_sum(rate):
    xi = rate**0.5
    found = valued(stats.poisson(rate), lambda s: s, xi)
    assert abs(found.value + xi * rate * np.expm1(-1 / xi)) <= found.error < 1e-6 * xi


@pytest.mark.parametrize("shape", [4e7, 1.6e9])
def test_a_tilt_under_a_vast_constant(shape):
    cost = 0.1 * shape**2
    found = valued(stats.gamma(shape, scale=3), lambda s: 2 * s - cost, xi=5)
    assert found.value == pytest.approx(5 * shape * np.log(2.2) - cost, rel=1e-14)


def test_the_error_covers_a_variable_that_fits_in_one_float_beside_its_parent():
    problem = kn.Problem(
        prior={"m": stats.norm(1, 0.1)},
        likelihood={"x": lambda m: stats.norm(m, 1e-20)},
        utility=lambda x, m: 1.0 * (x > m),
    )
    found = kn.evaluate(problem)
    assert abs(found.value - 0.5) <= found.error
