"""Detection errors, against closed forms and simulated tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knightian as kn


def bet(law):
    return kn.Problem(likelihood={"x": law}, utility=lambda x: x)


@pytest.mark.parametrize(("error", "count"), [(0.1, 235), (0.3, 20), (0.01, 100_000)])
def test_e2_a_normal_has_a_closed_form(error, count):
    doubt = kn.calibrate(bet(stats.norm()), detection_error=error, observations=count)
    assert isinstance(doubt, kn.KL)
    assert doubt.xi == pytest.approx(np.sqrt(count) / (2 * abs(stats.norm.ppf(error))), rel=1e-5)


def test_e2_comes_back_in_everyday_terms():
    solution = kn.solve(bet(stats.norm()), misspecification=kn.KL(xi=5.98092))
    assert solution.worst_case.distortions[1].observations == pytest.approx(235, rel=1e-4)
    assert "about 240 observations" in " ".join(str(solution).split())


def test_a_skewed_model_agrees_with_a_simulated_test():
    count, rng = 6, np.random.default_rng(0)
    loss = kn.Problem(likelihood={"x": stats.expon()}, utility=lambda x: -x)
    xi = kn.calibrate(loss, 0.1, count).xi
    # The worst case of an exponential loss is exponential, with the rate 1 − 1/ξ.
    model, worst = stats.expon(), stats.expon(scale=1 / (1 - 1 / xi))

    def chosen(truth):
        x = truth.rvs((400_000, count), random_state=rng)
        return ((worst.logpdf(x) - model.logpdf(x)).sum(1) > 0).mean()

    assert (chosen(model) + 1 - chosen(worst)) / 2 == pytest.approx(0.1, abs=1.2e-3)


@pytest.mark.parametrize("count", [1, 7, 60])
def test_a_coin_agrees_with_the_binomial_sum(count):
    problem = kn.Problem.from_table(pd.DataFrame({"A": [0, 1], "p": [0.3, 0.7]}), weight="p")
    worst, heads = 0.7 / (0.7 + 0.3 * np.exp(0.5)), np.arange(count + 1)
    error = np.minimum(*(stats.binom.pmf(heads, count, p) for p in (0.7, worst))).sum() / 2
    found = kn.solve(problem, kn.KL(xi=2)).worst_case.detection_error(count)
    assert found == pytest.approx(error, abs=1e-5)


def test_a_worst_case_that_drops_outcomes_is_caught_by_seeing_one():
    solution = kn.solve(bet(kn.Finite([0, 1, 2, 3])), misspecification=kn.CVaR(0.75))
    assert solution.worst_case.detection_error(5) == pytest.approx(0.75**5 / 2, abs=1e-5)


def test_the_error_is_averaged_over_the_prior():
    problem = kn.Problem(
        prior={"sd": kn.Finite([1.0, 3.0], [0.25, 0.75])},
        likelihood={"x": lambda sd: stats.norm(0, sd)},
        utility=lambda x: x,
    )
    xi = kn.calibrate(problem, 0.2, 50).xi
    errors = stats.norm.cdf(-np.sqrt(50) * np.array([1, 3]) / (2 * xi))
    assert errors @ [0.25, 0.75] == pytest.approx(0.2, abs=1e-5)


def test_the_decision_moves_with_the_doubt_unless_it_is_fixed():
    problem = kn.Problem(
        likelihood={"w": stats.norm(1, 2)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, w: a * w - a**2 / 2,
    )
    # By B3 the worst case moves w by 2a/ξ of its deviation, with a = 1/(1 + 4/ξ).
    shift = 2 * stats.norm.ppf(0.9) / np.sqrt(100)
    assert kn.calibrate(problem, 0.1, 100).xi == pytest.approx(2 / shift - 4, rel=1e-3)
    assert kn.calibrate(problem, 0.1, 100, decision={"a": 1}).xi == pytest.approx(2 / shift, 1e-5)
    with pytest.raises(kn.ConvergenceError, match="decision="):
        kn.calibrate(problem, 0.1, 4)


def test_calibration_refuses_what_has_no_answer():
    for arguments, words in [((0.5, 9), "detection_error"), ((0.1,), "observations")]:
        with pytest.raises(kn.InputError, match=words):
            kn.calibrate(bet(stats.norm()), *arguments)
    with pytest.raises(kn.InputError, match="likelihood"):
        kn.calibrate(kn.Problem(prior={"x": stats.norm()}, utility=lambda x: x), 0.1, 9)
    with pytest.raises(kn.BreakdownError):
        kn.calibrate(bet(stats.t(5)), 0.1, 9)
