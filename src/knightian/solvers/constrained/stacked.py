"""Small linear systems, one for each scenario along the last axis, solved side by side."""

import numpy as np

from knightian.backend import Array
from knightian.solvers.constrained.interior import NOISE


def pulled(slopes: Array, weights: Array) -> Array:
    """Σ weight·slope over the elements, as (size, scenarios)."""
    if slopes.shape[1] == 1:
        return slopes[:, 0].T @ weights
    return np.einsum("mn,mnk->kn", np.broadcast_to(weights, slopes.shape[:2]), slopes)


def squares(slopes: Array, weights: Array) -> Array:
    if slopes.shape[1] > 1:
        return np.moveaxis(
            slopes.transpose(1, 2, 0) @ (slopes * weights[..., None]).swapaxes(0, 1), 0, -1
        )
    own = slopes[:, 0]
    outer = (own[:, :, None] * own[:, None]).reshape(len(own), -1)
    return (outer.T @ weights).reshape(own.shape[1], own.shape[1], -1)


def eliminated(matrix: Array, slope: Array, count: int, least: Array) -> Array:
    """Gauss's elimination of the first unknowns, in place, in the upper triangle. It leaves the
    Schur complement of the rest, and returns the pivots. A negative one is turned round."""
    pivots = np.maximum(NOISE * np.abs(matrix[range(count), range(count)]), least)
    for i in range(count):
        pivots[i] = np.maximum(np.abs(matrix[i, i]), pivots[i])
        factors = matrix[i, i + 1 :] / pivots[i]
        slope[i + 1 :] -= factors * slope[i]
        for j, factor in enumerate(factors, i + 1):
            matrix[j, j:] -= factor * matrix[i, j:]
    return pivots


def substituted(matrix: Array, pivots: Array, sides: Array) -> Array:
    found, count = np.array(sides), len(pivots)
    for i in reversed(range(count)):
        found[i] -= np.einsum("jn,j...n->...n", matrix[i, i + 1 : count], found[i + 1 :])
        found[i] /= pivots[i]
    return found
