"""The errors of the worst case's means, its quantiles, and the digits that a summary shows."""

import re

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

Z = stats.norm.ppf(0.95)
KL = kn.KL(xi=1)
ENDS = ["baseline_low", "baseline_high", "worst_low", "worst_high"]


def beside(other, normals=1):
    prior = {"x": stats.norm(np.zeros(normals)), "h": other}
    return kn.evaluate(kn.Problem(prior=prior, utility=lambda x: x[0]), ambiguity=KL)


@pytest.mark.parametrize("count", [1, 300, 4000])
def test_a_normals_quantiles_under_many_models_that_are_alike(count):
    problem = kn.Problem(
        prior={"m": kn.Finite(np.linspace(-0.01, 0.01, count) * (count > 1))},
        likelihood={"x": lambda m: stats.norm(m)},
        utility=lambda x: x,
    )
    row = kn.evaluate(problem, misspecification=KL).worst_case.to_frame().loc["x"]
    assert row[ENDS].tolist() == approx([-Z, Z, -1 - Z, -1 + Z], abs=0.004)
    assert abs(row.worst_mean + 1) <= row.worst_error < 1e-5


def test_the_quantiles_of_a_variable_that_the_utility_ignores():
    row = beside(stats.expon()).worst_case.to_frame().loc["h"]
    assert row[ENDS].tolist() == approx([*stats.expon.ppf([0.05, 0.95])] * 2, rel=2e-3)


def drawn(seed, layer):
    draws = kn.Draws(np.random.default_rng(seed).normal(size=2000))
    problem = kn.Problem(**{layer: {"x": draws}}, utility=lambda x: x / 2)
    return kn.evaluate(problem, None, *((KL, None) if layer == "prior" else (None, KL)))


def sampled(seed):
    problem = kn.Problem(prior={"x": stats.norm(np.zeros(3))}, utility=lambda x: x.sum() / 2)
    return kn.evaluate(problem, ambiguity=KL, seed=seed)


@pytest.mark.parametrize(
    ("solved", "largest"),
    [(lambda s: drawn(s, "prior"), 0.1), (lambda s: drawn(s, "likelihood"), 0.1), (sampled, 0.002)],
)
def test_a_means_error_covers_the_truth(solved, largest):
    cases = [solved(seed).worst_case for seed in range(12)]
    misses = np.array([np.abs(case.mean("x") + 0.5) for case in cases])
    errors = np.array([case.mean_error("x") for case in cases])
    assert (misses <= errors).mean() >= 0.8
    assert np.median(errors) < largest


def test_exact_points_have_exact_means():
    problem = kn.Problem(prior={"x": kn.Finite([0, 1])}, utility=lambda x: x)
    worst = kn.evaluate(problem, ambiguity=KL).worst_case
    assert (worst.mean("x"), worst.mean_error("x")) == (approx(1 / (1 + np.e)), 0)


@pytest.mark.parametrize("normals", [1, 2])
@pytest.mark.parametrize(("law", "mean"), [(stats.cauchy(), np.nan), (stats.pareto(0.9), np.inf)])
def test_a_tail_with_no_mean_says_so(law, mean, normals):
    solution = beside(law, normals)
    np.testing.assert_equal(solution.worst_case.mean("h"), mean)
    assert "A tail of h is too heavy to have a mean." in str(solution)


@pytest.mark.parametrize("normals", [1, 2])
def test_a_heavy_tail_with_a_mean_is_within_its_error(normals):
    worst = beside(stats.pareto(1.2), normals).worst_case
    assert abs(worst.mean("h") - 6) <= worst.mean_error("h")
    assert normals > 1 or worst.mean_error("h") < 0.05


def test_a_worst_case_can_have_a_mean_where_the_baseline_has_none():
    problem = kn.Problem(prior={"h": stats.pareto(0.9)}, utility=lambda h: np.log(h))
    row = kn.evaluate(problem, ambiguity=KL).worst_case.to_frame().loc["h"]
    assert (row.baseline_mean, row.worst_mean) == (np.inf, approx(1.9 / 0.9))


def test_the_summary_shows_only_the_settled_digits_of_a_decision():
    problem = kn.Problem(
        likelihood={"x": lambda rng: rng.normal(1.23456, 1)},
        actions={"stake": kn.Interval(-5, 5)},
        utility=lambda stake, x: -((stake - x) ** 2),
    )
    for seed in range(3):
        shown = re.search(r"stake +(\d\.?(\d*))", str(kn.solve(problem, seed=seed)))
        assert 1 <= len(shown[2]) <= 2
        assert abs(float(shown[1]) - 1.23456) <= 2 * 10.0 ** -len(shown[2])
    assert "1.235" in str(kn.solve(problem.replace(likelihood={"x": stats.norm(1.23456)})))


def shortfalls(law):
    return [
        kn.evaluate(
            kn.Problem(
                prior={"x": kn.Draws(law.rvs(1000, random_state=seed))}, utility=lambda x: x
            ),
            ambiguity=kn.CVaR(0.05),
        )
        for seed in range(60)
    ]


def test_the_worst_twentieth_of_a_thousand_rows_has_an_error():
    found = shortfalls(stats.norm())
    assert max(each.error for each in found) < 0.3
    assert (
        np.mean([abs(each.value + stats.norm.pdf(Z) / 0.05) <= each.error for each in found]) > 0.85
    )
    assert np.mean([each.error == np.inf for each in shortfalls(stats.cauchy())]) > 0.7
