"""Rounding in a decision must not cost it its proof."""

import numpy as np

import knightian as kn


def test_shares_that_sum_to_one_but_for_rounding_still_have_a_bound():
    rng, models, months, assets = np.random.default_rng(42), 800, 1250, 18
    means = rng.uniform(0.003, 0.014, assets) + 0.005 * rng.normal(size=(models, 1, assets))
    factors = rng.normal(size=(models, months, 2)) @ (0.03 * rng.normal(size=(2, assets)))
    own = rng.uniform(0.01, 0.06, assets) * rng.normal(size=(models, months, assets))
    gross = np.exp(means + factors + own)
    problem = kn.Problem(
        prior={"model": kn.Finite(np.arange(models))},
        likelihood={"r": lambda model: kn.Finite(gross[model])},
        actions={"w": kn.Simplex(assets)},
        utility=lambda w, r: np.minimum(r @ w - 1, 2.25 * (r @ w - 1)),
    )
    assert kn.solve(problem, kn.KL(xi=0.02), kn.KL(xi=0.5)).gap < 1e-7
