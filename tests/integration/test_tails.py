"""Worst cases far from the baseline, and values that are −∞, with default settings."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

import knightian as kn
from tests import tail_cases

each_layer = pytest.mark.parametrize("layer", ["prior", "likelihood"])


def evaluate(law, utility, doubt, layer="prior"):
    doubts = {"ambiguity" if layer == "prior" else "misspecification": doubt}
    return kn.evaluate(kn.Problem(**{layer: {"x": law}}, utility=utility), {}, **doubts)


def assert_value(solution, truth, scale, rounding=1e-10):
    """`scale` is the utility's standard deviation plus the cost of the doubt."""
    assert solution.value == approx(truth, abs=1e-6 * scale + rounding)
    assert abs(solution.value - truth) <= solution.error + rounding
    assert solution.error <= 1.5e-6 * scale


@each_layer
@pytest.mark.parametrize(("xi", "value"), [(1 / 6, -3), (1 / 20, -10), (1 / 50, -25)])
def test_c1_a_normal_tilted_far(layer, xi, value):
    solution = evaluate(stats.norm(), lambda x: x, kn.KL(xi=xi), layer)
    assert_value(solution, value, 1 - value)
    assert solution.worst_case.mean("x") == approx(-1 / xi, rel=1e-5)


@each_layer
@pytest.mark.parametrize("xi", [2.2, 10])
def test_c2_a_quadratic_loss(layer, xi):
    value = xi / 2 * np.log(1 - 2 / xi)
    solution = evaluate(stats.norm(), lambda x: -(x**2), kn.KL(xi=xi), layer)
    assert_value(solution, value, np.sqrt(2) - 1 - value)


@each_layer
def test_c3_a_gamma_loss(layer):
    solution = evaluate(stats.gamma(3), lambda x: -x, kn.KL(xi=1.2), layer)
    assert_value(solution, -6.4503340892, 5.2)


@each_layer
@pytest.mark.parametrize(
    ("law", "utility", "doubt"),
    [
        pytest.param(stats.norm(), lambda x: -(x**2), lambda: kn.KL(xi=1.9), id="C2"),
        pytest.param(stats.gamma(3), lambda x: -x, lambda: kn.KL(xi=0.9), id="C3"),
        pytest.param(stats.lognorm(1), lambda x: -x, lambda: kn.KL(xi=10), id="C4 lognormal"),
        pytest.param(stats.t(5), lambda x: x, lambda: kn.KL(xi=10), id="C4 t"),
        pytest.param(stats.lognorm(0.2), lambda x: -x, lambda: kn.KL(xi=10), id="C8 lognormal"),
        pytest.param(stats.poisson(3), lambda x: -(x**2), lambda: kn.KL(xi=100), id="C8 Poisson"),
        pytest.param(stats.norm(), lambda x: x, lambda: kn.Burg(xi=10), id="C8 Burg"),
        pytest.param(stats.norm(), lambda x: x, lambda: kn.KL(xi=0), id="max-min"),
    ],
)
def test_breakdown_names_its_layer_and_variable(layer, law, utility, doubt):
    words = "prior|ambiguity" if layer == "prior" else "likelihood|misspecification"
    with pytest.raises(kn.BreakdownError, match=rf"(?si)(?=.*({words}))(?=.*\bx\b)"):
        evaluate(law, utility, doubt(), layer)


@each_layer
def test_c4_chi_square_survives_heavy_tails(layer):
    # The loss is bounded on its good side, so r ≥ 0 is slack and T is mean − variance/(2ξ).
    lognormal = evaluate(stats.lognorm(1), lambda x: -x, kn.ChiSquare(xi=10), layer)
    assert_value(lognormal, -np.sqrt(np.e) - np.e * (np.e - 1) / 20, 2.4)
    assert lognormal.value == approx(-1.88226, abs=1e-5)
    student = evaluate(stats.t(5), lambda x: x, kn.ChiSquare(xi=10), layer)
    assert_value(student, -0.0832575, 1.4, rounding=5e-8)


@each_layer
def test_c5_a_beta_pushed_to_its_edge(layer):
    law = stats.beta(2, 5)
    assert_value(evaluate(law, lambda x: x, kn.KL(xi=0.01), layer), 0.05888722, 0.39, 5e-9)
    assert_value(evaluate(law, lambda x: x, kn.Burg(xi=0.05), layer), 0.1272866, 0.32, 5e-8)


def test_c5_burg_leaves_an_atom_on_the_worst_point():
    tilt = evaluate(stats.beta(2, 5), lambda x: x, kn.Burg(xi=0.05)).worst_case.prior
    assert tilt.weights[np.asarray(tilt.points["x"]) < 1e-3].sum() == approx(0.7, abs=3e-3)


@each_layer
def test_c6_a_poisson_loss(layer):
    solution = evaluate(stats.poisson(3), lambda x: -x, kn.KL(xi=0.5), layer)
    assert_value(solution, -1.5 * (np.e**2 - 1), 8.4)


def test_c7_two_normal_layers():
    problem = kn.Problem(
        prior={"theta": stats.norm()},
        likelihood={"x": lambda theta: stats.norm(theta, 2)},
        utility=lambda x: x,
    )
    solution = kn.evaluate(problem, {}, ambiguity=kn.KL(xi=2), misspecification=kn.KL(xi=0.5))
    assert_value(solution, -4.25, 6.5)
    assert solution.risk(theta=0.3) == approx(-3.7, abs=6e-6)


@each_layer
def test_c9_a_truncated_normal_tilted_far(layer):
    value = -10 + np.log(stats.norm.sf(-1)) / 20
    assert value == approx(-10.0086, abs=5e-5)
    solution = evaluate(stats.truncnorm(-1, np.inf), lambda x: -x, kn.KL(xi=1 / 20), layer)
    assert_value(solution, value, 10.6)


def test_c10_a_narrow_posterior():
    problem = kn.Problem(
        prior={"theta": stats.uniform()},
        likelihood={"successes": lambda theta: stats.binom(44_700, theta)},
        utility=lambda theta: theta,
    )
    solution = kn.evaluate(problem.given(successes=8500), {})
    assert_value(solution, 8501 / 44702, stats.beta(8501, 36201).std())


def test_max_min_searches_a_continuous_support():
    solution = evaluate(stats.beta(2, 5), lambda x: (x - 0.9) ** 2 - 0.1 * x, kn.KL(xi=0))
    assert solution.value == approx(-0.0925, abs=1e-6)


def test_solve_steers_around_decisions_that_break_down():
    # The exposure a costs 3ξ·log(1 − a/ξ), which is −∞ from a = 1.
    problem = kn.Problem(
        prior={"x": stats.gamma(3)},
        actions={"a": kn.Interval(0, 5)},
        utility=lambda a, x: a * (6 - x),
    )
    solution = kn.solve(problem, ambiguity=kn.KL(xi=1))
    assert_value(solution, 3 + 3 * np.log(0.5), 1.5)
    assert solution.decide()["a"] == approx(0.5, abs=5e-4)


@pytest.mark.parametrize("name", tail_cases.FAMILIES)
def test_the_sweeps_densities_are_scipys(name):
    case = tail_cases.Case(name, "jumping", "firm")
    beyond = case.law.sf(case.threshold - 1e-13)
    value = -case.xi * np.log1p(beyond * np.expm1(1 / case.xi))
    assert tail_cases.truth(case) == approx(value, abs=1e-10)


@pytest.mark.parametrize("case", tail_cases.QUICK, ids=str)
def test_sweep(case):
    verdict, details = tail_cases.verdict(case)
    assert verdict in ("right", "right exception"), details


@pytest.mark.parametrize("spread", [0.003, 0.02, 0.03])
def test_an_overflow_of_exponential_utility_is_no_ruin(spread):
    problem = kn.Problem(
        prior={"mu": stats.norm(0.06, spread)},
        likelihood={"r": lambda mu: stats.norm(mu, 0.2)},
        actions={"x": kn.Interval(0, 1)},
        utility=lambda x, r: -np.exp(-2 * x * r),
    )
    assert kn.solve(problem).decide()["x"] == pytest.approx(0.03 / (0.04 + spread**2), rel=1e-5)


@pytest.mark.parametrize("rule", [None, kn.Linear()])
@pytest.mark.parametrize(("noise", "most"), [(5, 1e9), (10, np.inf)])
def test_grossmans_informed_trader(noise, most, rule):
    problem = kn.Problem(
        prior={"v": stats.norm(100, 10)},
        likelihood={"z": lambda v: stats.norm(v, noise)},
        observed=["z"],
        actions={"x": kn.Interval(-most, most)},
        utility=lambda x, v: -np.exp(-0.01 * x * (v - 100)),
        rule=rule,
    )
    solution = kn.solve(problem)
    assert solution.value == pytest.approx(-noise / np.hypot(noise, 10), rel=1e-6)
    assert solution.decide(z=110)["x"] == pytest.approx(1000 / noise**2, rel=1e-3)


@pytest.mark.parametrize("aversion", [1e-3, 3e-3])
def test_coinsurance_where_too_little_cover_breaks_down(aversion):
    problem = kn.Problem(
        likelihood={"loss": stats.gamma(2, scale=3000)},
        actions={"k": kn.Interval(0, 1)},
        utility=lambda k, loss: -np.exp(aversion * (7200 * k + (1 - k) * loss)),
    )
    assert kn.solve(problem).decide()["k"] == pytest.approx(1 - 1 / (18_000 * aversion), rel=1e-6)


def test_a_scale_that_underflows_far_out_is_no_ruin():
    problem = kn.Problem(
        prior={"m": stats.norm(10, 0.3)},
        likelihood={"y": lambda m: stats.lognorm(0.5, scale=np.exp(m))},
        utility=lambda y: np.log(y),
    )
    assert kn.evaluate(problem).value == pytest.approx(10)


def test_a_count_under_a_gamma_rate_is_not_followed_further_than_it_matters():
    problem = kn.Problem(
        prior={"rate": stats.gamma(3)},
        likelihood={"n": lambda rate: stats.poisson(rate)},
        utility=lambda n: -n,
    )
    solution = kn.evaluate(problem, None, kn.KL(xi=20), kn.KL(xi=20))
    assert solution.value == pytest.approx(60 * np.log(1 - np.expm1(0.05)))


def test_a_rule_in_two_signals_that_breaks_down_beyond_its_grid_gives_way_to_a_line():
    problem = kn.Problem(
        prior={"t": stats.norm()},
        likelihood={"z": lambda t: stats.norm(t), "w": lambda t: stats.norm(t)},
        observed=["z", "w"],
        actions={"a": kn.Interval(-np.inf, np.inf)},
        utility=lambda a, t: -((a - t) ** 2),
    )
    slopes = np.linspace(0.01, 0.99, 981)
    left = 1 - slopes**2 / 4
    values = 2 * np.log(left) + 3 * np.log(1 - (1 - slopes) ** 2 / left / 3)
    solution = kn.solve(problem, kn.KL(xi=6), kn.KL(xi=4), max_draws=2**17)
    assert solution.decide(z=1, w=1)["a"] == pytest.approx(slopes[values.argmax()], abs=0.02)


@pytest.mark.parametrize(("spread", "aversion"), [(0.5, 1e-7), (0.5, 1e-5), (0.1, 2e-3)])
def test_a_lognormal_loss_has_no_exponential_moment_however_mild(spread, aversion):
    problem = kn.Problem(
        likelihood={"loss": stats.lognorm(spread, scale=1e3)},
        utility=lambda loss: -np.exp(aversion * loss),
    )
    with pytest.raises(kn.BreakdownError, match="upper tail of 'loss'"):
        kn.evaluate(problem)


@pytest.mark.parametrize("aversion", [1e-9, 1e-7, 1e-5, 1e-4])
@pytest.mark.parametrize("shape", [0.5, 0.7, 0.9])
def test_a_weibull_loss_with_a_shape_below_1_has_no_exponential_moment(shape, aversion):
    problem = kn.Problem(
        likelihood={"loss": stats.weibull_min(shape, scale=1e3)},
        utility=lambda loss: -np.exp(aversion * loss),
    )
    with pytest.raises(kn.BreakdownError, match="upper tail of 'loss'"):
        kn.evaluate(problem)


@pytest.mark.parametrize("rate", [1e-6, 0.01, 0.6, 0.8])
@pytest.mark.parametrize("shape", [0.2, 1, 4, 30])
def test_a_gamma_loss_keeps_the_exponential_moments_that_it_has(shape, rate):
    problem = kn.Problem(
        likelihood={"loss": stats.gamma(shape)}, utility=lambda loss: -np.exp(rate * loss)
    )
    assert kn.evaluate(problem).value == pytest.approx(-((1 - rate) ** -shape), rel=1e-5)


def test_no_forecast_escapes_a_breakdown_by_moving_it_between_the_probes():
    # Chi-square needs the loss's second moment, and E exp(1.2 t) is infinite.
    problem = kn.Problem(
        likelihood={"t": stats.gamma(4)},
        actions={"a": kn.Interval(-np.inf, np.inf)},
        utility=lambda a, t: -(np.exp(0.6 * (t - a)) - 0.6 * (t - a) - 1),
    )
    with pytest.raises(kn.BreakdownError, match="upper tail of 't'"):
        kn.solve(problem, misspecification=kn.ChiSquare(xi=10))


@pytest.mark.parametrize("shape", [2.1, 2.2, 2.5])
def test_a_radius_on_a_loss_that_only_just_has_a_variance(shape):
    found = evaluate(stats.weibull_min(shape), lambda x: -1 / x, kn.ChiSquare(radius=0.1))
    loss = stats.invweibull(shape)
    assert found.value == approx(-loss.mean() - np.sqrt(0.2 * loss.var()), rel=1e-6)


@pytest.mark.parametrize("shape", [1.4, 1.5])
def test_a_radius_on_a_loss_with_no_variance(shape):
    """Duchi and Namkoong's (2021) dual, for a power of 4."""

    def bound(eta):
        moment = integrate.quad(
            lambda t: shape * (1 - eta * t) ** (4 / 3), 0, 1, weight="alg", wvar=(shape - 7 / 3, 0)
        )[0]
        return 2.2 ** (1 / 4) * moment ** (3 / 4) + eta

    least = optimize.minimize_scalar(bound, bounds=(-300, 1), method="bounded").fun
    found = evaluate(stats.pareto(shape), lambda x: -x, kn.CressieRead(4, radius=0.1))
    assert found.value == approx(-least, rel=1e-6)


def test_a_loss_that_turns_back_near_an_end_is_no_pole():
    """The ray through the worst point leaves the support just past it."""
    shares = np.triu(np.ones((4, 4)), 1) + np.diag([0.634382, 0.451154, 0.55269, 0.331079])
    problem = kn.Problem(
        prior={"p": stats.uniform(), "q": stats.uniform()},
        likelihood={"x": lambda p: stats.binom(3, p), "y": lambda q: stats.binom(3, q)},
        observed=["x", "y"],
        actions={"t": kn.Interval(0, 1)},
        utility=lambda t, p, q: t * q + (1 - t) * p - np.maximum(p, q),
    )
    q = np.linspace(0, 1, 2001)
    chances = stats.binom.pmf(np.arange(4), 3, q[:, None])
    t, p = chances @ shares @ chances.T, q[:, None]
    found = kn.evaluate(problem, lambda x, y: {"t": shares[x, y]}, ambiguity=kn.KL(xi=0))
    assert found.value == pytest.approx((t * q + (1 - t) * p - np.maximum(p, q)).min(), abs=2e-7)
