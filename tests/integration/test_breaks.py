"""Quadrature finds the breaks of wavy gaps, later tables, heavy tails and small regions."""

import numpy as np
import pytest
from scipy import stats

import knightian as kn
from tests.integration.test_features import check, normal, tilted

POINTS = np.random.default_rng(1).normal(size=600)


def band(centres, width, law=normal):
    return law.cdf(centres + width) - law.cdf(centres - width)


@pytest.mark.parametrize(("speed", "level"), [(50, 0.999), (500, 0.99999)])
def test_a_comparison_that_changes_sides_many_times(speed, level):
    problem = kn.Problem(prior={"x": normal}, utility=lambda x: x - 3 * (np.sin(speed * x) > level))
    # The phase is uniform to within exp(−speed²/2), under the baseline and any shift of it.
    truth = -1 + tilted(np.arccos(level) / np.pi, 3, 0.5)
    check(kn.evaluate(problem, ambiguity=kn.KL(xi=0.5)), truth, 1e-5)


def test_several_narrow_dips_within_one_step_of_the_scan():
    roots = np.array([0.1, 0.1001, 0.3, 0.3001, 0.45, 0.4501])
    problem = kn.Problem(prior={"x": normal}, utility=lambda x: -1e4 * (np.prod(x - roots) < 0))
    check(kn.evaluate(problem), -1e4 * np.diff(normal.cdf(roots))[::2].sum(), 1e-4)


def test_a_band_far_out_in_a_heavy_tail():
    problem = kn.Problem(prior={"x": stats.cauchy()}, utility=lambda x: -1e6 * (abs(x - 300) < 0.1))
    check(kn.evaluate(problem), -1e6 * band(300, 0.1, stats.cauchy()), 1e-3)


def test_a_band_that_moves_with_a_large_later_table():
    problem = kn.Problem(
        prior={"k": kn.Finite([1.0, 2.0]), "x": normal, "c": kn.Finite(POINTS)},
        utility=lambda k, x, c: -1e4 * k * (abs(x - c) < 1e-4),
    )
    check(kn.evaluate(problem), -1.5e4 * band(POINTS, 1e-4).mean(), 1e-3)


@pytest.mark.parametrize(
    ("law", "values", "chances"),
    [
        (kn.Finite(POINTS), POINTS, np.full(600, 1 / 600)),
        (stats.poisson(2), np.arange(40), stats.poisson.pmf(np.arange(40), 2)),
    ],
    ids=["table", "count"],
)
def test_a_band_that_moves_with_the_next_layer(law, values, chances):
    problem = kn.Problem(
        prior={"x": normal}, likelihood={"c": law}, utility=lambda x, c: -1e4 * (abs(x - c) < 1e-4)
    )
    check(kn.evaluate(problem), -1e4 * chances @ band(values, 1e-4), 1e-3)


def test_too_many_such_bands_are_refused():
    problem = kn.Problem(
        prior={"x": normal},
        likelihood={"c": kn.Finite(np.linspace(-1, 1, 10_000))},
        utility=lambda x, c: -1e6 * (abs(x - c) < 1e-6),
    )
    with pytest.raises(kn.ConvergenceError, match="moves with 10,000 later outcomes"):
        kn.evaluate(problem)


@pytest.mark.parametrize(
    "square",
    [
        lambda x, y: (x - 0.77) ** 2 + (y - 1.3) ** 2,
        lambda x, y: np.array([x - 0.77, y - 1.3]) @ np.array([x - 0.77, y - 1.3]),
        lambda x, y: x * x + y * y - 1.54 * x - 2.6 * y + 0.77**2 + 1.3**2,
    ],
)
def test_a_small_disc(square):
    problem = kn.Problem(
        prior={"x": normal, "y": normal}, utility=lambda x, y: -1e7 * (square(x, y) < 1e-6)
    )
    check(kn.evaluate(problem), -1e7 * stats.ncx2.cdf(1e-6, 2, 0.77**2 + 1.3**2), 1e-2)


def test_where_two_slanted_bands_cross():
    def utility(x, y):
        s, t = 0.6 * x + 0.8 * y, 0.8 * x - 0.6 * y
        return -8 * ((s - 1.6) ** 2 < 0.01**2) - 11 * (abs(t + 2.8) < 0.002)

    solution = kn.evaluate(
        kn.Problem(prior={"x": normal, "y": normal}, utility=utility), ambiguity=kn.KL(xi=1)
    )
    check(solution, tilted(band(1.6, 0.01), 8, 1) + tilted(band(-2.8, 0.002), 11, 1), 1e-4)


@pytest.mark.parametrize(
    ("state", "failed"),
    [
        (lambda x: "failed" if x > 2.5 else "sound", "failed"),
        (lambda x: np.where(x > 2.5, "failed", "sound"), "failed"),
        (lambda x: x > 2.5, True),
    ],
)
def test_a_band_under_a_label_that_a_function_seldom_returns(state, failed):
    problem = kn.Problem(
        prior={"x": normal, "y": normal, "s": state},
        utility=lambda s, y: -1e7 * (abs(y - 0.3) < 1e-5) if s == failed else y,
    )
    check(kn.evaluate(problem), -1e7 * normal.sf(2.5) * band(0.3, 1e-5), 1e-3)
