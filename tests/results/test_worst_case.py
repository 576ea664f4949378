"""Where uncertainty bites."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knightian as kn


def normal_bet():
    return kn.Problem(
        prior={"theta": stats.norm(1, 1)},
        likelihood={"w": lambda theta: stats.norm(theta, 2)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, w: a * w - a**2 / 2,
    )


def test_b3_moves_each_variable_and_splits_the_value():
    solution = kn.solve(normal_bet(), kn.KL(xi=1), kn.KL(xi=2))
    frame, z = solution.worst_case.to_frame(), stats.norm.ppf(0.95)
    for name, mean, deviation in [("theta", 0.75, 1), ("w", 0.25, np.sqrt(5))]:
        row = frame.loc[name]
        assert [row.baseline_mean, row.worst_mean] == pytest.approx([1, mean], abs=1e-4)
        assert [row.worst_low, row.worst_high] == pytest.approx(
            [mean - z * deviation, mean + z * deviation], abs=0.02 * deviation
        )
        assert row["shift"] == pytest.approx((1 - mean) / deviation, abs=1e-3)
    assert list(frame.index) == ["w", "theta"]
    assert solution.split == pytest.approx((1 / 2, 1 / 4, 1 / 8), abs=1e-5)
    outer, inner = solution.worst_case.distortions
    assert [outer.divergence, inner.divergence] == pytest.approx([0.25**2 / 2] * 2, abs=1e-5)
    assert inner.observations == pytest.approx((2 * stats.norm.ppf(0.9) / 0.25) ** 2, rel=1e-3)


def test_two_decisions_fear_different_worlds_and_an_ignored_variable_ranks_last():
    problem = kn.Problem(
        prior={"idle": kn.Finite([1, 2, 6]), "rain": stats.norm(), "sun": stats.norm()},
        actions={"sell": kn.Choice(["umbrellas", "ices"])},
        utility=lambda sell, rain, sun: rain - sun / 4 if sell == "umbrellas" else sun - rain / 4,
    )
    for sell, first, second in [("umbrellas", "rain", "sun"), ("ices", "sun", "rain")]:
        frame = kn.evaluate(problem, {"sell": sell}, kn.KL(xi=2)).worst_case.to_frame()
        assert list(frame.index) == [first, second, "idle"]
        assert list(frame["worst_mean"]) == pytest.approx([-1 / 2, 1 / 8, 3], abs=1e-4)


def test_a_change_in_spread_alone_counts():
    problem = kn.Problem(prior={"x": stats.norm()}, utility=lambda x: -(x**2))
    row = kn.solve(problem, kn.KL(xi=4)).worst_case.to_frame().loc["x"]
    # The variance doubles, which moves the mass by (√2 − 1)·E|x|.
    assert row["shift"] == pytest.approx((np.sqrt(2) - 1) * np.sqrt(2 / np.pi), rel=2e-3)


def test_b1_labels_and_weights():
    table = pd.DataFrame({"m": ["p", "p", "q", "q"], "A": [0, 4, 1, 2]})
    problem = kn.Problem.from_table(table, model="m", exact=True)
    worst = kn.solve(problem, kn.KL(xi=1), kn.KL(xi=2)).worst_case
    row = worst.to_frame().loc["m"]
    assert (row.level, row.worst_mean) == ("p", pytest.approx(0.575836, abs=1e-6))
    weights = worst.weights()
    assert list(weights["baseline_weight"]) == pytest.approx([0.25] * 4)
    assert weights["worst_weight"][0] == pytest.approx(0.575836 / (1 + np.exp(-2)), abs=1e-6)
    with pytest.raises(kn.InputError, match="label"):
        worst.mean("m")


def test_many_scenarios_keep_exact_means_and_close_quantiles():
    x = np.random.default_rng(0).normal(size=(600, 1000, 2))
    problem = kn.Problem(
        prior={"model": kn.Finite(np.arange(600))},
        likelihood={"x": lambda model: kn.Finite(x[model])},
        utility=lambda x: x[0],
    )
    row = kn.solve(problem, kn.KL(xi=1), kn.KL(xi=1)).worst_case.to_frame().loc["x[0]"]
    flat = x[..., 0].ravel()
    assert row.worst_mean == pytest.approx(np.average(flat, weights=np.exp(-flat)), abs=1e-10)
    low = np.quantile(flat, 0.05, weights=np.exp(-flat), method="inverted_cdf")
    assert row.worst_low == pytest.approx(low, abs=0.02)


def test_draws_follow_the_worst_case_and_can_be_a_prior_again():
    draws = kn.solve(normal_bet(), kn.KL(xi=1), kn.KL(xi=2)).worst_case.draws(20_000)
    assert dict(draws.sizes) == {"chain": 1, "draw": 20_000}
    assert float(draws["w"].var()) == pytest.approx(5, rel=0.03)
    again = kn.solve(kn.Problem(prior=draws, utility=lambda w: w))
    assert again.value == pytest.approx(0.25, abs=0.03)
