"""Integrals beyond one variable and beyond KL's penalty, each against a closed form."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, special, stats

import knightian as kn

normal = stats.norm()


def case(prior, utility, doubt, truth=None):
    return kn.Problem(prior=prior, utility=utility), doubt, truth


def tail_mean(law, share):
    return law.expect(lambda x: x, ub=law.ppf(share)) / share


TWO = {"x": normal, "y": normal}
SIX = {"x": stats.norm(np.zeros(6))}
SPIKE = stats.Mixture([stats.Normal(), stats.Normal(mu=300, sigma=0.1)], weights=[0.99, 0.01])
EXACT = {
    "product": case(TWO, lambda x, y: x * y, kn.KL(xi=1.2), 0.6 * np.log(1 - 1 / 1.44)),
    "oblique jump": case(
        TWO,
        lambda x, y: 1.0 * (x + y > 1),
        kn.KL(xi=1),
        -np.log(1 - normal.sf(0.5**0.5) * (1 - np.exp(-1))),
    ),
    "jump 17 deviations out": case(
        {"x": normal}, lambda x: -200.0 * (x > 17), kn.KL(xi=1), -200 - normal.logsf(17)
    ),
    "narrow part of a mixture": case({"x": SPIKE}, lambda x: x, None, 3),
    "dirichlet": case(
        {"p": stats.dirichlet([2, 3, 4])},
        lambda p: p[0],
        kn.KL(xi=0.1),
        -0.1 * np.log(special.hyp1f1(2, 9, -10)),
    ),
    "ten million counts": case(
        {"x": stats.poisson(1e7)}, lambda x: -x, kn.KL(xi=1e3), -1e10 * np.expm1(1e-3)
    ),
    "bounded count, severe doubt": case(
        {"x": stats.binom(40, 0.25)},
        lambda x: -x,
        kn.KL(xi=0.1),
        -4 * np.log(0.75 + 0.25 * np.exp(10)),
    ),
    "a count that depends on a table": case(
        {"rate": kn.Finite([1.0, 2.0]), "x": lambda rate: stats.poisson(rate)},
        lambda x: x,
        None,
        1.5,
    ),
    "radius": case({"x": normal}, lambda x: x, kn.KL(radius=50), -10),
    "radius, exponential": case(
        {"x": stats.expon()},
        lambda x: -x,
        kn.KL(radius=2),
        -optimize.brentq(lambda m: m - 3 - np.log(m), 1, 10, xtol=1e-14),
    ),
    "CVaR": case({"x": stats.t(3)}, lambda x: x, kn.CVaR(0.01), tail_mean(stats.t(3), 0.01)),
    "total variation": case(
        {"x": stats.uniform()}, lambda x: x, kn.TotalVariation(radius=0.2), 0.8**2 / 2
    ),
    "minimum in a tail": case({"x": normal}, lambda x: abs(x - 73), kn.KL(xi=0), 0),
    "minimum at infinity": case({"x": normal}, lambda x: np.tanh(x), kn.KL(xi=0), -1),
    "minimum of two": case(
        {"x": normal, "y": stats.uniform()}, lambda x, y: (x - y - 1) ** 2 + y, kn.KL(xi=0), 0
    ),
}
SAMPLED = {
    "gammas": case(
        {"x": stats.gamma(np.full(6, 3.0))},
        lambda x: -np.sum(x),
        kn.KL(xi=1.3),
        1.3 * 18 * np.log(1 - 1 / 1.3),
    ),
    "a wider spread": case(
        {"x": stats.norm(np.zeros(10))}, lambda x: -x @ x, kn.KL(xi=2.5), 12.5 * np.log(0.2)
    ),
    "dirichlet": case(
        {"p": stats.dirichlet([2.0] * 8)},
        lambda p: p[0],
        kn.KL(xi=0.01),
        -0.01 * np.log(special.hyp1f1(2, 16, -100)),
    ),
    "CVaR": case(SIX, lambda x: np.sum(x) / 6**0.5, kn.CVaR(0.01), tail_mean(normal, 0.01)),
    "minimum": case(
        {"x": stats.uniform(np.zeros(6))},
        lambda x: np.sum((x - 0.3) ** 2) + x[0],
        kn.KL(xi=0),
        0.09,
    ),
    "a table before the samples": case(
        {"m": kn.Finite([1.0, 3.0]), "x": lambda m: stats.norm(m * np.ones(4))},
        lambda x: np.sum(x),
        None,
        8,
    ),
}
BROKEN = {
    "product": case(TWO, lambda x, y: x * y, kn.KL(xi=0.9)),
    "a ridge between the rays": case(
        TWO, lambda x, y: (2 * x - y) ** 2 - (x + 2 * y) ** 2 / 5, kn.KL(xi=1.8)
    ),
    "gammas": case({"x": stats.gamma(np.full(6, 3.0))}, lambda x: -np.sum(x), kn.KL(xi=0.9)),
    "radius": case({"x": stats.lognorm(0.5)}, lambda x: -x, kn.KL(radius=0.1)),
    "no mean": case({"x": stats.cauchy()}, lambda x: x, None),
}


@pytest.mark.parametrize("name", EXACT)
def test_quadrature_is_within_its_error(name):
    problem, doubt, truth = EXACT[name]
    solution = kn.evaluate(problem, {}, doubt)
    assert abs(solution.value - truth) <= solution.error < 1e-4 * max(abs(truth), 1)


@pytest.mark.parametrize("name", SAMPLED)
def test_sobol_points_follow_the_worst_case(name):
    problem, doubt, truth = SAMPLED[name]
    solution = kn.evaluate(problem, {}, doubt)
    # The error is a 95% one, so twice it is what a single seed must meet.
    assert abs(solution.value - truth) <= 2 * solution.error + 1e-12
    assert solution.error < 2e-3 * abs(truth)


@pytest.mark.parametrize("name", BROKEN)
def test_breakdown_is_found(name):
    problem, doubt, _ = BROKEN[name]
    with pytest.raises(kn.BreakdownError, match="'x'"):
        kn.evaluate(problem, {}, doubt)


def test_a_tight_tolerance_takes_three_coordinates_by_quadrature():
    problem = kn.Problem(prior={"x": stats.norm(np.zeros(3))}, utility=lambda x: np.sum(x))
    assert kn.evaluate(problem, {}, kn.KL(xi=2), tolerance=1e-5).value == approx(-0.75, abs=1e-7)


def volatile(prior):
    likelihood = {"x": lambda sd: stats.norm(0, sd)}
    return kn.Problem(prior={"sd": prior}, likelihood=likelihood, utility=lambda x: -x * x)


def test_the_likelihood_must_hold_at_every_theta():
    truth = integrate.quad(lambda sd: 5 * np.log(1 - sd**2 / 5), 0, 1)[0]
    doubt = kn.KL(xi=10)
    assert kn.evaluate(volatile(stats.uniform()), {}, None, doubt).value == approx(truth, abs=1e-8)
    # It breaks down only where sd is 22 of its own deviations out.
    with pytest.raises(kn.BreakdownError, match="likelihood"):
        kn.evaluate(volatile(stats.halfnorm(scale=0.1)), {}, None, doubt)


def test_an_infinite_gain_is_no_number():
    with pytest.raises(kn.ConvergenceError, match="infinite"):
        kn.evaluate(kn.Problem(prior={"x": stats.pareto(0.8)}, utility=lambda x: x))


def test_a_simulator_cannot_follow_a_far_worst_case():
    problem = kn.Problem(prior={"x": lambda rng: rng.normal()}, utility=lambda x: x)
    with pytest.raises(kn.ConvergenceError, match="few draws"):
        kn.evaluate(problem, {}, kn.KL(xi=0.05))
    assert kn.evaluate(problem, {}, kn.KL(xi=0.05), max_draws=4096).error == np.inf


def test_sobol_points_find_a_rare_crash():
    problem = kn.Problem(
        prior={"x": stats.norm(np.full(5, 0.05), 0.1)},
        utility=lambda x: x.mean() - 10 * (x.mean() < -0.17),
    )
    # The mean is normal, and the linear part of the tilt moves it by −variance/ξ.
    variance, xi = 0.002, 0.5
    crash = normal.cdf((-0.17 - 0.05 + variance / xi) / variance**0.5)
    truth = 0.05 - variance / (2 * xi) - xi * np.log1p(crash * np.expm1(10 / xi))
    solution = kn.evaluate(problem, {}, kn.KL(xi=xi))
    assert abs(solution.value - truth) <= 2 * solution.error < 0.01


@pytest.mark.parametrize(
    ("x", "utility", "least"),
    [
        (stats.uniform(np.zeros(10)), lambda x: x.sum(), 0),
        (stats.bernoulli(np.full(25, 0.02)), lambda x: -x.sum(), -25),
        (stats.uniform(np.zeros(6)), lambda x: float(x.sum() > 0.2), 0),
        (stats.dirichlet([5] * 4), lambda x: x @ [1, 2, 3, 4], 1),
    ],
    ids=["uniform", "loans", "plateau", "dirichlet"],
)
def test_max_min_finds_a_corner_in_many_dimensions(x, utility, least):
    solution = kn.evaluate(kn.Problem(prior={"x": x}, utility=utility), {}, kn.KL(xi=0))
    assert solution.value == approx(least, abs=1e-4)


def test_a_lone_count_is_summed_term_by_term():
    jackpot = kn.Problem(prior={"x": stats.randint(0, 10**5)}, utility=lambda x: 1e5 * (x == 77777))
    assert kn.evaluate(jackpot).value == approx(1)


def test_a_circular_distribution():
    problem = kn.Problem(prior={"x": stats.vonmises(2)}, utility=lambda x: np.cos(x))
    assert kn.evaluate(problem).value == approx(special.i1(2) / special.i0(2), abs=1e-7)


def test_a_regression_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4))
    y = x @ [1, 2, 3, 4] + rng.normal(size=50)
    problem = kn.Problem(
        prior={"b": stats.norm(np.zeros(4), 5)},
        likelihood={"y": lambda b: stats.norm(x @ b)},
        utility=lambda b: b.sum(),
    )
    truth = np.linalg.solve(x.T @ x + np.eye(4) / 25, x.T @ y).sum()
    assert kn.evaluate(problem.given(y=y)).value == approx(truth, abs=3e-4)


def test_evidence_that_leaves_one_draw_has_no_error_bar():
    problem = kn.Problem(
        prior={"t": kn.Draws(np.random.default_rng(0).normal(size=2000))},
        likelihood={"z": lambda t: stats.norm(t, 0.1)},
        utility=lambda t: t,
    )
    assert kn.evaluate(problem.given(z=5.0)).error == np.inf
    near = kn.evaluate(problem.given(z=0.5))
    assert abs(near.value - 0.5 / 1.01) <= 2 * near.error < 0.05
