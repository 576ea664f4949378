"""Proposals that are fitted to weighted points, for events that no planes bound."""

from collections.abc import Sequence

import numpy as np

from knightian.backend import Array
from knightian.integration.sampling.mixture import Component, log_chance
from knightian.integration.sampling.planes import Planes
from knightian.integration.sampling.seeds import Coin, Pin, orthogonal

# A fitted chance keeps this share of the baseline's, since few points may lie behind the fit.
_UNFITTED = 0.05
# A side keeps at least this chance, so that its logarithm is finite.
_LEAST_SHARE = 1e-9


def normal_over(points: Array, weights: Array) -> Component:
    """The normal with these points' mean and spread, widened by the baseline's."""
    mean = weights @ points
    variances, axes = np.linalg.eigh((points - mean).T * weights @ (points - mean))
    roots = np.sqrt(np.maximum(variances, 0) + 1)
    return Component(mean[None], (axes * roots @ axes.T)[None])


def refitted(old: Component, points: Array, weights: Array) -> Component:
    """The normal moved toward weighted points, as far as their number warrants. A fit to a few
    would keep to their directions, and lose the rest of an event that lies all round."""
    assert old.root is not None
    size, effective = points.shape[1], 1 / (weights @ weights)
    share = effective / (effective + 2 * size)
    mean = share * weights @ points + (1 - share) * old.mean[0]
    offset = old.mean[0] - mean
    spread = share * (points - mean).T * weights @ (points - mean)
    spread += (1 - share) * (old.root[0] @ old.root[0] + np.outer(offset, offset))
    variances, axes = np.linalg.eigh(spread)
    # Marchenko and Pastur's limit for the eigenvalues of pure noise.
    real = variances > (1 + np.sqrt(size / (effective + 2 * size))) ** 2
    before = ((old.root[0] @ axes) ** 2).sum(0)
    variances = np.maximum(np.where(real, variances, np.minimum(variances, before)), 1)
    return Component(mean[None], (axes * np.sqrt(variances) @ axes.T)[None])


def coins_of(
    planes: Planes, points: Array, weights: Array, stairs: Array, pins: Sequence[Pin]
) -> tuple[Coin, ...]:
    """How often these points are above each lone plane at which gaps with these `stairs` step."""
    directions = planes.directions[0]
    stepped = stairs.any(0) @ (np.abs(directions.T) == 1)
    found = []
    for j in orthogonal(directions, [pin.family for pin in pins], np.flatnonzero(stepped)):
        if len(order := planes.order(j)) == 3:
            cut = planes.cuts[0, order[1]]
            shares = weights @ (points @ directions[j] > cut), np.exp(log_chance(cut, np.inf))
            share = np.clip(
                np.dot(shares, [1 - _UNFITTED, _UNFITTED]), _LEAST_SHARE, 1 - _LEAST_SHARE
            )
            found.append(Coin(j, int(order[1]), float(share)))
    return tuple(found)
