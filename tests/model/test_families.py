"""Distributions of SciPy and NumPyro that do not follow their library's usual pattern."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import knightian as kn


def expected(law, utility=lambda x: x):
    return kn.evaluate(kn.Problem(prior={"x": law}, utility=utility))


def test_a_count_of_trials_with_their_own_chances():
    law = stats.poisson_binom([0.1, 0.5, 0.9], loc=1)
    assert expected(law, lambda x: 1.0 * (x == 4)).value == approx(0.1 * 0.5 * 0.9)
    problem = kn.Problem(
        prior={"q": stats.uniform()},
        likelihood={"x": lambda q: stats.poisson_binom([q, q, 0.5])},
        utility=lambda x: 1.0 * (x == 3),
    )
    assert kn.evaluate(problem).value == approx(1 / 6)


@pytest.mark.parametrize(("form", "alpha"), [("S0", 1.5), ("S1", 1.5), ("S1", 1.0)])
def test_a_stable_law_keeps_its_own_form(form, alpha):
    law = stats.levy_stable(alpha, 0.8, scale=3)
    law.parameterization = form
    problem = kn.Problem(
        prior={"stable": kn.Finite([True, False])},
        likelihood={"x": lambda stable: law if stable else stats.norm()},
        utility=lambda stable: 1.0 * stable,
    )
    ours, normal = law.pdf(1.0), stats.norm.pdf(1.0)
    assert kn.evaluate(problem.given(x=1.0)).value == approx(ours / (ours + normal))


@pytest.mark.parametrize(
    ("law", "utility", "mean"),
    [
        (stats.dirichlet_multinomial([1, 3], 8), lambda x: x[0] ** 2, 3.6 + 4),
        (stats.normal_inverse_gamma(2, 1, 6, 10), lambda x: x[0] + 3 * x[1], 2 + 3 * 2),
        (stats.gaussian_kde([0.0, 1, 5]), lambda x: x, 2),
        (stats.gaussian_kde([[0.0, 1, 5], [1, 3, 2]]), lambda x: x[0] - 3 * x[1], -4),
    ],
)
def test_laws_that_are_drawn_from_in_their_own_way(law, utility, mean):
    solution = expected(law, utility)
    assert abs(solution.value - mean) <= 2 * solution.error < 0.25


def test_logits_keep_their_rare_outcomes():
    numpyro, jnp = pytest.importorskip("numpyro.distributions"), pytest.importorskip("jax.numpy")
    rare = special.expit(-20)
    coin = numpyro.Bernoulli(logits=jnp.array(50.0))
    assert expected(coin, lambda x: 1e22 * (1 - x)).value == approx(1e22 * special.expit(-50))
    coins = numpyro.Binomial(3, logits=jnp.array(20.0))
    assert expected(coins, lambda x: 1e9 * (3 - x)).value == approx(3e9 * rare)
    die = numpyro.Categorical(logits=jnp.array([0.0, -200.0]))
    assert expected(die, lambda x: np.exp(200) * x).value == approx(1)
