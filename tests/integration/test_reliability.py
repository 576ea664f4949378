"""Ordinary reliability problems among many sampled coordinates, on few draws."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn
from knightian.model.marginals import Marginal
from tests.generated.integrals import integral, verdict

LOSS, XI = 1000, 50


def check(variable, fails, chance, most):
    problem = kn.Problem(likelihood={"x": variable}, utility=lambda x: -LOSS * fails(x))
    solution = kn.evaluate(problem, misspecification=kn.KL(xi=XI), max_draws=2**15)
    value = -XI * np.log1p(chance * np.expm1(LOSS / XI))
    assert abs(solution.value - value) <= 2 * solution.error < 2 * most * abs(value)


def test_four_of_thirty_parts_fail():
    parts = stats.bernoulli(np.full(30, 1e-3))
    check(parts, lambda x: x.sum() >= 4, stats.binom(30, 1e-3).sf(3), 0.02)


def test_the_third_of_six_lives_ends_early():
    lives = stats.weibull_min(np.full(6, 2), scale=30)
    check(lives, lambda x: np.sort(x)[2] < 1, stats.binom(6, -np.expm1(-1 / 900)).sf(2), 1e-3)


def test_a_multivariate_t_passes_a_far_threshold():
    returns = stats.multivariate_t(np.zeros(4), df=5)
    check(returns, lambda x: x.sum() > 80, stats.t(5).sf(40), 0.02)


def test_poisson_quantiles_at_small_and_large_rates():
    rng = np.random.default_rng(0)
    rates, scores = 10 ** rng.uniform(-3, 3, 2000), rng.uniform(-6, 6, (2000, 1))
    found = Marginal(stats.poisson, (rates,), np.zeros(1), np.ones(1), True).quantile(scores)
    assert found[:, 0] == approx(stats.poisson(rates).ppf(stats.norm.cdf(scores[:, 0])))


def test_a_generated_case_whose_proposal_was_once_chosen_by_luck():
    one = integral(60003)
    assert verdict(one, kn.evaluate(one.problem, **one.doubts)) == "right"


def test_a_rule_that_backs_away_from_an_edge_says_so():
    problem = kn.Problem(
        prior={"y": stats.uniform(2, 8)},
        observed=["y"],
        actions={"c": kn.Interval(0, 10, integer=True)},
        utility=lambda c, y: c + 0.05 * np.log(y - c),
    )
    solution = kn.solve(problem)
    assert solution.gap is None
    assert "A better decision may lie along that edge" in " ".join(str(solution).split())
    assert kn.evaluate(problem, solution).value == approx(solution.value, abs=1e-6)


def test_rare_evidence_that_no_graph_leads_to_is_refused_as_such():
    problem = kn.Problem(
        prior={"x": stats.norm(np.zeros(4))},
        likelihood={"failed": lambda x: float(f"{x.sum():.3f}") > 40},
        utility=lambda x: x[0],
    )
    with pytest.raises(kn.InputError, match="too rare for the points to meet"):
        kn.evaluate(problem.given(failed=True), max_draws=256)


def test_a_rare_loss_of_a_fixed_size_among_draws_is_no_heavy_tail():
    rng = np.random.default_rng(5)
    u = -10.0 * (rng.random(4000) < 0.025) + rng.normal(0, 0.1, 4000)
    found = kn.evaluate(kn.Problem(prior={"x": kn.Draws(u)}, utility=lambda x: x), {}, kn.KL(xi=3))
    true = -3 * np.log(0.975 + 0.025 * np.exp(10 / 3)) - 0.01 / 6
    assert abs(found.value - true) < found.error < 0.5
