"""Densities with so vast a parameter that rounding shows in them, against their moments."""

import pytest
from scipy import stats

import knightian as kn


@pytest.mark.parametrize(
    "law", [stats.gamma(1e8), stats.gamma(1e10), stats.beta(1e9, 1e9), stats.lognorm(1e-9)]
)
def test_the_variance_of_a_sharp_density(law):
    mean, spread = law.mean(), law.std() or 1e-9
    problem = kn.Problem(prior={"x": law}, utility=lambda x: ((x - mean) / spread) ** 2)
    found = kn.evaluate(problem)
    assert abs(found.value - 1) <= found.error < 1e-3


@pytest.mark.parametrize("shape", [1e10, 1e12, 1e13])
def test_a_bulk_that_crowds_against_an_end(shape):
    problem = kn.Problem(prior={"s": stats.beta(shape, 10)}, utility=lambda s: shape * (1 - s))
    found = kn.evaluate(problem)
    assert abs(found.value - 10 * shape / (shape + 10)) <= found.error < 1e-2


def test_a_density_that_does_not_add_up_is_refused():
    class Thinned(type(stats.norm)):
        def _logpdf(self, x):
            return super()._logpdf(x) - 1

    with pytest.raises(kn.ConvergenceError, match=r"adds up to 0\.368"):
        kn.evaluate(kn.Problem(prior={"x": Thinned()()}, utility=lambda x: x))
