"""Counts with a heavy tail or a large population, against zeta functions and their means."""

import numpy as np
import pytest
from scipy import special, stats

import knightian as kn
from knightian.model.long_sums import LongSum


def valued(law, utility):
    return kn.evaluate(kn.Problem(likelihood={"k": law}, utility=utility))


@pytest.mark.parametrize("a", [2.2, 2.5, 3, 4])
def test_the_error_covers_the_rest_of_a_heavy_mean(a):
    found = valued(stats.zipf(a), lambda k: k)
    assert abs(found.value - special.zeta(a - 1) / special.zeta(a)) <= found.error < 0.01


@pytest.mark.parametrize("a", [1.3, 1.5, 2.5])
def test_the_chance_of_a_heavy_tail(a):
    found = valued(stats.zipf(a), lambda k: 1.0 * (k > 1000))
    assert abs(found.value - special.zeta(a, 1001) / special.zeta(a)) <= found.error < 1e-4


def test_a_mean_that_rests_on_counts_past_the_largest_is_refused():
    with pytest.raises(kn.ConvergenceError):
        valued(stats.zipf(2.1), lambda k: k)


@pytest.mark.parametrize(("a", "b"), [(2, 2e7), (2, 3), (1e6, 1e6), (0.5, 0.5)])
def test_the_mean_of_a_large_population(a, b):
    n = 330_000_000
    found = valued(stats.betabinom(n, a, b), lambda k: k)
    assert abs(found.value - n * a / (a + b)) <= found.error < 1e-6 * found.value


def test_the_grid_keeps_a_tail_and_its_quantiles():
    k = np.array([1, 7, 300, 1e5, 1e12])
    table, true = LongSum(stats.zipf, (1.3,)), special.zeta(1.3, k + 1) / special.zeta(1.3)
    assert table.sf(k) == pytest.approx(true, rel=1e-4)
    assert table.cdf(k) == pytest.approx(1 - true, rel=1e-4)
    assert table.isf(true * 1.0001) == pytest.approx(k, rel=1e-3)
    assert table.ppf((1 - true[:3]) * 0.9999) == pytest.approx(k[:3])


def test_a_threshold_on_millions_of_events_at_an_unknown_rate():
    problem = kn.Problem(
        prior={"rate": stats.gamma(3, scale=1e6)},
        likelihood={"n": lambda rate: stats.poisson(rate)},
        utility=lambda n: -1e6 * (n > 2e7),
    )
    found = kn.evaluate(problem)
    assert abs(found.value + 1e6 * stats.nbinom.sf(2e7, 3, 1 / (1 + 1e6))) <= found.error < 1e-2
