"""Sobol points reach rare events under every θ, under evidence, and beyond several boundaries."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import knightian as kn
from tests.integration.test_features import check, normal, normals, tilted

RARE = normal.sf(4.5)


def test_a_hazard_that_costs_only_in_the_tail_of_the_prior():
    problem = kn.Problem(
        prior={"m": normal},
        likelihood={"x": normals(4)},
        utility=lambda m, x: x[0] - 1e7 * (x[1] > 4.5) * (m > 2),
    )
    check(kn.evaluate(problem, max_draws=2**18), -1e7 * RARE * normal.sf(2), 0.3)


def test_a_hazard_under_one_model_of_thousands():
    problem = kn.Problem(
        prior={"m": kn.Finite(np.arange(2000))},
        likelihood={"x": normals(4)},
        utility=lambda m, x: x[0] - 400 * (x[1] > 4.5) * (m == 1777),
    )
    truth = -0.5 + tilted(RARE, 400, 1) / 2000
    check(kn.evaluate(problem, misspecification=kn.KL(xi=1)), truth, 0.01)


def test_few_points_for_each_of_many_models_leave_no_bias():
    problem = kn.Problem(
        prior={"m": kn.Finite(np.arange(2000.0))},
        likelihood={"x": normals(4)},
        utility=lambda m, x: m / 2000 + np.exp(x[0] / 2),
    )
    risk = -0.5 * np.log(normal.expect(lambda x: np.exp(-2 * np.exp(x / 2)), lb=-12, ub=12))
    check(kn.evaluate(problem, misspecification=kn.KL(xi=0.5)), 1999 / 4000 + risk, 2e-3)


def test_each_model_has_a_hazard_of_its_own():
    problem = kn.Problem(
        prior={"m": kn.Finite(np.arange(10))},
        likelihood={"x": normals(11)},
        utility=lambda m, x: x[10] - 1e6 * ((x[:10] > 4.5) * (np.arange(10) == m)).sum(),
    )
    check(kn.evaluate(problem), -1e6 * RARE, 0.2)


def test_a_hazard_of_the_posterior_that_the_prior_makes_rare_too():
    problem = kn.Problem(
        prior={"x": normals(5)},
        likelihood={"y": lambda x: stats.norm(x[0], 1)},
        utility=lambda x: -20 * (x[0] > 4),
    )
    truth = tilted(stats.norm(0.5, 0.5**0.5).sf(4), 20, 1)
    check(kn.evaluate(problem.given(y=1.0), ambiguity=kn.KL(xi=1)), truth, 0.02)


@pytest.mark.parametrize("layer", ["prior", "likelihood"])
def test_a_hazard_across_a_narrow_posterior(layer):
    variables = {"x": normals(5), "y": lambda x: stats.norm(x.sum(), 0.1)}
    layers = {"prior": {"k": kn.Finite([1.0, 3.0])}}
    layers[layer] = layers.get(layer, {}) | variables
    problem = kn.Problem(**layers, utility=lambda k, x: x[0] - 5e5 * k * (x[1] > 5.2))
    posterior = stats.norm(5 / 5.01, np.sqrt(1 - 1 / 5.01))
    check(kn.evaluate(problem.given(y=5.0)), posterior.mean() - 1e6 * posterior.sf(5.2), 0.1)


def test_the_worst_point_of_all_lies_in_narrow_bands():
    problem = kn.Problem(
        prior={"x": stats.uniform(np.zeros(4))},
        utility=lambda x: x[0] - 10 * (abs(x[1] - 0.3) < 1e-6) - 5 * (abs(x[2] - 0.8) < 1e-7),
    )
    assert kn.evaluate(problem, ambiguity=kn.KL(xi=0)).value == approx(-15, abs=1e-3)


def test_total_variation_loads_a_narrow_band_and_counts_its_chance():
    problem = kn.Problem(
        prior={"x": stats.uniform(np.zeros(4))}, utility=lambda x: -10 * (abs(x[1] - 0.3) < 1e-6)
    )
    check(kn.evaluate(problem, ambiguity=kn.TotalVariation(radius=0.1)), -10 * (0.1 + 2e-6), 1e-3)


def test_an_event_beyond_two_curved_boundaries():
    problem = kn.Problem(
        prior={"x": normals(6)},
        utility=lambda x: x[0] - 1e8 * ((x[:3] @ x[:3] > 20) & (x[3:] @ x[3:] > 20)),
    )
    check(kn.evaluate(problem, max_draws=2**19), -1e8 * stats.chi2.sf(20, 3) ** 2, 0.3)


def test_an_event_beyond_a_curved_boundary_and_in_a_band():
    problem = kn.Problem(
        prior={"x": normals(5)},
        utility=lambda x: x[4] - 1e8 * ((x[:3] @ x[:3] > 20) & (abs(x[3] - 1) < 1e-4)),
    )
    truth = -1e8 * stats.chi2.sf(20, 3) * 2e-4 * normal.pdf(1)
    check(kn.evaluate(problem, max_draws=2**17), truth, 0.1)


def test_a_curved_event_beside_a_far_larger_flat_one():
    problem = kn.Problem(
        prior={"x": normals(6)},
        utility=lambda x: -14 * (x[:3] @ x[:3] > 30) - 30 * (x[3:].max() > 4.5),
    )
    truth = tilted(stats.chi2.sf(30, 3), 14, 1) + tilted(1 - (1 - RARE) ** 3, 30, 1)
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=1)), truth, 0.05)


def test_three_losses_that_each_have_many_causes():
    def utility(x):
        return -6 * (x[:5].max() > 3.8) - 8 * np.any(x[5:12] > 3.6) - 17 * (x[12:].max() > 5.1)

    parts = [(3.8, 5, 6), (3.6, 7, 8), (5.1, 3, 17)]
    truth = sum(tilted(1 - normal.cdf(c) ** count, loss, 1) for c, count, loss in parts)
    problem = kn.Problem(prior={"x": normals(15)}, utility=utility)
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=1)), truth, 1e-3)


@pytest.mark.parametrize(
    ("prior", "event", "chance"),
    [
        ({"c": 0.0}, lambda x, c: np.sin(5 * x[0]) > 1 - 1e-10, np.arccos(1 - 1e-10) / np.pi),
        (
            {"c": kn.Finite(np.linspace(-1, 1, 40))},
            lambda x, c: abs(x[0] - c) < 1e-6,
            2e-6 * normal.pdf(np.linspace(-1, 1, 40)).mean(),
        ),
    ],
    ids=["wavy", "sampled table"],
)
def test_thin_regions_that_no_proposal_fits_show_in_the_error(prior, event, chance):
    problem = kn.Problem(
        prior={"x": normals(4)} | prior, utility=lambda x, c: x[1] - 1e6 * event(x, c)
    )
    solution = kn.evaluate(problem)
    assert abs(solution.value + 1e6 * chance) <= solution.error < 1e6 / 1000


def test_a_rare_threshold_on_many_defaults():
    problem = kn.Problem(
        prior={"x": stats.bernoulli(np.full(40, 0.05))}, utility=lambda x: -1e5 * (x.sum() >= 11)
    )
    check(kn.evaluate(problem, max_draws=2**15), -1e5 * stats.binom.sf(10, 40, 0.05), 0.03)


def test_many_defaults_under_a_severe_doubt():
    problem = kn.Problem(
        prior={"x": stats.bernoulli(np.full(40, 0.05))}, utility=lambda x: -x.sum()
    )
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=0.3)), 40 * tilted(0.05, 1, 0.3), 1e-3)


def test_a_coin_that_is_rarer_than_seven_standard_deviations():
    problem = kn.Problem(
        prior={"x": normals(3), "c": stats.bernoulli(np.r_[1e-15, np.full(5, 0.5)])},
        utility=lambda x, c: x[0] - 40 * c[0],
    )
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=1)), -0.5 + tilted(1e-15, 40, 1), 0.01)


def test_log_odds_too_large_for_a_chance():
    distributions = pytest.importorskip("numpyro.distributions")
    problem = kn.Problem(
        prior={"x": distributions.Bernoulli(logits=np.array([40.0, 1.0]))},
        utility=lambda x: 50.0 * x[0],
    )
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=1)), 50 + tilted(special.expit(-40), 50, 1), 1e-6)


def test_one_model_of_many_breaks_down():
    spreads = np.r_[np.linspace(0.1, 0.2, 7), 1.001, np.linspace(0.2, 0.3, 42)]
    problem = kn.Problem(
        prior={"s": kn.Finite(spreads)},
        likelihood={"x": lambda s: stats.norm(np.zeros(4), s)},
        utility=lambda x: x[1] - x[0] ** 2,
    )
    with pytest.raises(kn.BreakdownError, match=r"raise ξ above 2\.004"):
        kn.evaluate(problem, misspecification=kn.KL(xi=2))


def test_ruin_in_a_narrow_band():
    problem = kn.Problem(
        prior={"x": normals(4)}, utility=lambda x: -np.inf if abs(x[0] - 0.3) < 1e-7 else x[1]
    )
    with pytest.raises(kn.BreakdownError, match="ruin can happen"):
        kn.evaluate(problem)


def test_a_straight_utility_leaves_no_noise_in_the_directions_that_it_ignores():
    problem = kn.Problem(prior={"x": normals(20)}, utility=lambda x: x[0])
    solution = kn.evaluate(problem, ambiguity=kn.KL(xi=1), max_draws=1024)
    check(solution, -0.5, 1e-3)
    # Independent points would leave a noise of about 0.03 in each.
    assert solution.worst_case.mean("x")[1:] == approx(np.zeros(19), abs=2e-3)
