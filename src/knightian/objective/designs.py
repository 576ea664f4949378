"""How a rule's parameters reach the scenarios of a block, and how derivatives come back.

Parameters have the shape (cells, size). Per-scenario arrays start with (θ, x), where either axis
may have length 1, and weights have both in full.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array

# From this length on, a run of one cell is quicker summed as a slice than scenario by scenario.
_LONG_RUN = 16


def _summed(weights: Array, *arrays: Array) -> tuple[Array, ...]:
    """The weights, summed along any axis on which all the arrays are constant, and all flat."""
    shape = np.broadcast_shapes(*(array.shape[:2] for array in arrays))
    weights = weights.sum(tuple(i for i in (0, 1) if shape[i] == 1))
    flat = (np.broadcast_to(a, shape + a.shape[2:]).reshape(-1, *a.shape[2:]) for a in arrays)
    return np.ravel(weights), *flat


def stacked(jacobians: Sequence[Any]) -> Any:
    """Matrices, sparse or not, one below the other."""
    if all(isinstance(own, np.ndarray) for own in jacobians):
        return np.concatenate(jacobians)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(own) for own in jacobians], format="csr")


class Design:
    """The same parameters in every scenario."""

    def spread(self, params: Array) -> Array:
        """What each scenario gets, for parameters with any leading axes."""
        return params[..., None, :]

    def steps(self, steps: Array) -> Array:
        return self.spread(steps)

    def total(self, weights: Array, terms: Array) -> Array:
        """Σ weight·term for each cell."""
        weights, terms = _summed(weights, terms)
        return (weights @ terms)[None]

    def rows(self, weights: Array, terms: Array) -> Array:
        """`total` for each θ, flattened."""
        if terms.shape[1] == 1:
            return weights.sum(1, keepdims=True) * terms[:, 0]
        return weights @ terms[0] if len(terms) == 1 else (weights[:, None] @ terms)[:, 0]

    def jacobian(self, terms: Array, shape: tuple[int, int]) -> Any:
        """Each scenario's terms in all the parameters, as the rows of a matrix."""
        return np.broadcast_to(terms, (*shape, terms.shape[-1])).reshape(-1, terms.shape[-1])

    def gram(self, weights: Array, matrices: Array) -> Array:
        """Σ weight·matrix for each cell."""
        size = matrices.shape[-1]
        return self.total(weights, matrices.reshape(*matrices.shape[:2], -1)).reshape(
            -1, size, size
        )

    def squares(self, weights: Array, terms: Array) -> Array:
        """Σ weight·term·termᵀ for each cell."""
        weights, terms = _summed(weights, terms)
        return ((terms.T * weights) @ terms)[None]

    def mass(self, weights: Array) -> Array:
        return weights.sum(keepdims=True)[0]


@dataclass(frozen=True)
class ByCell(Design):
    """Each scenario has the parameters of its own cell."""

    cell: Array
    count: int

    def spread(self, params: Array) -> Array:
        return params[..., self.cell, :]

    def total(self, weights: Array, terms: Array) -> Array:
        if self._runs is not None and len(weights) in (len(terms), len(self.cell)):
            return self.rows(weights, terms).sum(0).reshape(self.count, -1)
        weights, terms, cell = _summed(weights, terms, self.cell)
        return np.stack([np.bincount(cell, weights * term, self.count) for term in terms.T], -1)

    @cached_property
    def _runs(self) -> Array | None:
        """Where each run of one cell starts, if the runs are long enough to be summed first."""
        starts = np.flatnonzero(np.diff(self.cell, prepend=-1).any(0))
        return starts if len(starts) * _LONG_RUN < self.cell.shape[1] else None

    def rows(self, weights: Array, terms: Array) -> Array:
        count, cell = len(weights), self.cell
        products = [weights * term for term in np.moveaxis(terms, -1, 0)]
        if (runs := self._runs) is not None:
            cell, products = cell[:, runs], [np.add.reduceat(own, runs, 1) for own in products]
        place = np.broadcast_to(np.arange(count)[:, None] * self.count + cell, products[0].shape)
        sums = [np.bincount(place.ravel(), own.ravel(), count * self.count) for own in products]
        return np.stack(sums, -1).reshape(count, -1)

    def jacobian(self, terms: Array, shape: tuple[int, int]) -> Any:
        from scipy import sparse

        own, size = super().jacobian(terms, shape), terms.shape[-1]
        places = np.broadcast_to(self.cell, shape).reshape(-1, 1) * size + np.arange(size)
        layout = own.ravel(), places.ravel(), size * np.arange(len(own) + 1)
        return sparse.csr_array(layout, (len(own), self.count * size))

    def squares(self, weights: Array, terms: Array) -> Array:
        return self.gram(weights, terms[..., None] * terms[..., None, :])

    def mass(self, weights: Array) -> Array:
        return self.total(weights, np.ones((1, 1, 1)))[:, 0]


@dataclass(frozen=True)
class ByFeature(Design):
    """Features times coefficients. The coefficients are one cell, a feature at a time."""

    features: Array

    def spread(self, params: Array) -> Array:
        count = self.features.shape[-1]
        coefficients = params.reshape(*params.shape[:-2], count, -1)
        flat = self.features.reshape(-1, count) @ coefficients
        return flat.reshape(*params.shape[:-2], *self.features.shape[:2], -1)

    def steps(self, steps: Array) -> Array:
        return np.linalg.norm(steps.reshape(self.features.shape[-1], -1), axis=0)[None, None]

    def total(self, weights: Array, terms: Array) -> Array:
        weights, terms, features = _summed(weights, terms, self.features)
        return (features.T @ (weights[:, None] * terms)).reshape(1, -1)

    def rows(self, weights: Array, terms: Array) -> Array:
        features = np.broadcast_to(self.features, weights.shape + self.features.shape[2:])
        return (features.mT @ (weights[..., None] * terms)).reshape(len(weights), -1)

    def jacobian(self, terms: Array, shape: tuple[int, int]) -> Any:
        products = self.features[..., None] * terms[..., None, :]
        return super().jacobian(products.reshape(*products.shape[:2], -1), shape)

    def gram(self, weights: Array, matrices: Array) -> Array:
        weights, matrices, features = _summed(weights, matrices, self.features)
        count, size = features.shape[-1], matrices.shape[-1]
        gram = np.empty((count, size, count, size))
        for a, b in zip(*np.triu_indices(size), strict=True):
            # Most scenarios of a kinked utility have no curvature.
            own = np.flatnonzero(scaled := weights * matrices[:, a, b])
            used, scaled = (
                (features, scaled) if 2 * len(own) > len(scaled) else (features[own], scaled[own])
            )
            gram[:, a, :, b] = gram[:, b, :, a] = (used.T * scaled) @ used
        return gram.reshape(1, count * size, -1)

    def squares(self, weights: Array, terms: Array) -> Array:
        return self.gram(weights, terms[..., None] * terms[..., None, :])
