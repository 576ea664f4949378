"""The operator's second derivative, on which Newton's method relies, against differences."""

import numpy as np
import pytest
from pytest import approx

import knightian as kn
from knightian.backend import arithmetic

SIZED = [
    kind(**size)
    for kind in (
        kn.KL,
        kn.ChiSquare,
        kn.Burg,
        kn.Hellinger,
        kn.TotalVariation,
        lambda **size: kn.CressieRead(3, **size),
        lambda **size: kn.CressieRead(-1, **size),
    )
    for size in ({"xi": 0.7}, {"radius": 0.15})
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("doubt", [*SIZED, kn.CVaR(0.3), kn.KL(xi=0)], ids=repr)
def test_curvature_is_the_slope_of_the_weights(doubt, seed):
    rng = np.random.default_rng(seed)
    u, logp, step = rng.normal(size=7), np.log(rng.dirichlet(np.full(7, 3))), 1e-4
    # A corner has no curvature until it is rounded, as the solver rounds it.
    operator = doubt.operator(0.0 if doubt.smooth and doubt.xi != 0 else 0.2)
    with arithmetic():
        rows = operator.rows(u, logp)
        diagonal, corrections = operator.curvature(rows, u, logp)
        above, below = (operator.rows(u + side * step * np.eye(7), logp) for side in (1, -1))
    found = np.diag(diagonal) - sum(c * np.outer(e, e) for c, e in corrections)
    assert rows.weights == approx((above.value - below.value)[:, 0] / (2 * step), abs=1e-6)
    assert found == approx((below.weights - above.weights) / (2 * step), abs=1e-4)
