"""Whether a value is finite, for losses whose moments are known, by every way of integrating."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn

INF = np.inf


def losses(s):
    """Each law, a loss, the moments that it has, and the ξ that KL must exceed."""
    power = 0.45 / s
    return {
        "exp of normal": (lambda z: stats.norm(z), lambda x: np.exp(s * x), INF, INF),
        "lognormal": (lambda z: stats.lognorm(s + z), lambda x: x, INF, INF),
        "square": (lambda z: stats.norm(z), lambda x: s * x * x, INF, 2 * s),
        "log of beta": (lambda z: stats.beta(3 + z, 1 / s), lambda x: -np.log(1 - x), INF, s),
        "log of Pareto": (lambda z: stats.pareto(1 / s + z), np.log, INF, s),
        "exp of gamma": (lambda z: stats.gamma(2 + z), lambda x: np.exp(x / power), power, INF),
        "inverse gamma": (lambda z: stats.gamma(power + z), lambda x: 1 / x, power, INF),
        "exp of lognormal": (lambda z: stats.lognorm(s + z), lambda x: np.exp(x / 100), 0, INF),
    }


@pytest.mark.parametrize("name", losses(1))
@pytest.mark.parametrize("s", [0.05, 0.13, 0.6])
@pytest.mark.parametrize(("size", "nested"), [(1, True), (3, False), (4, True)])
def test_a_value_is_finite_just_when_the_loss_has_the_moment(name, s, size, nested):
    law, loss, moments, least_xi = losses(s)[name]
    prior = {"x": law(np.zeros(size))}
    problem = (
        kn.Problem(
            prior=prior,
            likelihood={"b": stats.bernoulli(0.3)},
            utility=lambda x, b: b - loss(x).sum(),
        )
        if nested
        else kn.Problem(prior=prior, utility=lambda x: -loss(x).sum())
    )
    for doubt, finite in [
        (kn.CVaR(0.2), moments > 1),
        (kn.ChiSquare(radius=0.05), moments > 2),
        (kn.KL(xi=30 * s), least_xi < 30 * s),
        (kn.KL(xi=0.8 * s), False),
        (kn.KL(radius=0.05), least_xi < INF),
        (kn.Hellinger(radius=0.02), False),
    ]:
        if finite:
            assert kn.evaluate(problem, {}, doubt, max_draws=2**12).value > -INF
        else:
            with pytest.raises(kn.BreakdownError):
                kn.evaluate(problem, {}, doubt, max_draws=2**12)


def test_an_overflow_in_the_likelihood_at_an_impossible_prior_point_is_no_breakdown():
    problem = kn.Problem(
        prior={"x": stats.gamma(2)},
        likelihood={"b": stats.bernoulli(0.3)},
        utility=lambda x, b: b - np.exp(x / 1.5),
    )
    assert kn.evaluate(problem).value == approx(0.3 - 9)


@pytest.mark.parametrize(
    ("simulator", "doubt"),
    [
        (lambda rng: rng.lognormal(0, 0.3), kn.KL(xi=5)),
        (lambda rng: rng.standard_t(5), kn.KL(xi=50)),
        (lambda rng: np.exp(0.1 * rng.normal(size=30)).sum(), kn.KL(xi=50)),
        (lambda rng: rng.pareto(0.95), None),
    ],
)
@pytest.mark.parametrize("layer", ["prior", "likelihood"])
def test_a_traced_simulator_breaks_down_as_its_distribution_does(simulator, doubt, layer):
    problem = kn.Problem(**{layer: {"x": simulator}}, utility=lambda x: -x)
    with pytest.raises(kn.BreakdownError, match="upper tail of 'x' grow"):
        kn.evaluate(problem, **{"ambiguity" if layer == "prior" else "misspecification": doubt})


def _inverse_weibull(c):
    mean = special.gamma(1 - 1 / c)
    return -mean - np.sqrt(0.02 * (special.gamma(1 - 2 / c) - mean**2))


def _log_beta_ball(radius):
    def dual(xi):
        return xi * (radius + special.betaln(2 - 1 / xi, 12) - special.betaln(2, 12))

    return -optimize.minimize_scalar(dual, bounds=(0.5, 9), options={"xatol": 1e-12}).fun


@pytest.mark.parametrize(
    ("law", "utility", "doubt", "value"),
    [
        (stats.beta(2, 1.5), lambda x: -x / (1 - x), None, -4),
        (stats.beta(2, 1.5), lambda x: x / (1 - x), None, 4),
        (stats.beta(2, 0.5), lambda x: np.log(1 - x), None, -8 / 3),
        (stats.beta(12, 2), lambda x: np.log(1 - x), kn.KL(radius=4), _log_beta_ball(4)),
        (stats.weibull_min(1.02), lambda x: -1 / x, None, -special.gamma(1 - 1 / 1.02)),
        (
            stats.weibull_min(2.02),
            lambda x: -1 / x,
            kn.ChiSquare(radius=0.01),
            _inverse_weibull(2.02),
        ),
    ],
)
def test_what_floating_point_cannot_reach_is_in_the_error(law, utility, doubt, value):
    found = kn.evaluate(kn.Problem(prior={"x": law}, utility=utility), {}, doubt)
    assert abs(found.value - value) <= found.error < 1e-3 * abs(value)


@pytest.mark.parametrize(
    ("b", "utility"), [(1.05, lambda p: -p / (1 - p)), (0.05, lambda p: np.log(1 - p))]
)
def test_a_finite_mean_that_lies_mostly_beyond_the_last_digit_is_refused(b, utility):
    with pytest.raises(kn.ConvergenceError, match="nearer to the end of a support"):
        kn.evaluate(kn.Problem(prior={"p": stats.beta(2, b)}, utility=utility))


@pytest.mark.parametrize("law", [stats.beta(2, 1), stats.uniform(0.5, 0.5), stats.uniform(-2, 3)])
def test_a_mean_that_only_just_fails_to_exist_breaks_down(law):
    with pytest.raises(kn.BreakdownError):
        kn.evaluate(kn.Problem(prior={"p": law}, utility=lambda p: -1 / (1 - p)))
