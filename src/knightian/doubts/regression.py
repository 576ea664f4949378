"""The mean of the members' values given some of their columns, by least squares in each group."""

from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.doubts.operator import Curvature

# A direction with less than this share of the largest variance repeats the others.
COLLINEAR = 1e-11
# A basis with more than this share of its entries in use is quicker as a dense matrix.
_DENSE = 0.25
# Lack of fit is judged by this many members' neighbours, which tells a share to within about 2%.
# Less than this many standard errors of it is taken for chance.
_NEIGHBOURS, _SIGNIFICANT = 2000, 3
# In many columns the nearest neighbour is far, and shows only part of what the fit has missed. That
# is made up for, by no more than the inverse of this.
_LEAST_LIKENESS = 0.2
# Groups are set this many times the largest position apart, so that neighbours share a group.
_APART = 1e3


class Regression:
    """Each member has `terms` in some `places` of a basis that spans the constants.

    Arrays of values have the members along a last axis.
    """

    def __init__(self, group: Array, chances: Array, terms: Array, places: Array) -> None:
        from scipy import sparse

        self.group, self.chances = group, chances
        self.count, self.size = group.max() + 1, places.max() + 1
        columns = (places + self.size * group[:, None]).ravel()
        layout = terms.ravel(), columns, terms.shape[1] * np.arange(len(terms) + 1)
        self.basis: Any = sparse.csr_array(layout, (len(terms), self.count * self.size))
        if terms.shape[1] > _DENSE * self.basis.shape[1]:
            self.basis = self.basis.toarray()
        self._transposed = self.basis.T
        self._terms, self._places = terms.T.copy(), places.T.copy()
        gram = self._blocks(chances)
        sizes = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
        units = np.where(sizes > COLLINEAR * sizes.max(-1, keepdims=True), 1 / sizes, 0.0)[
            ..., None
        ]
        values, axes = np.linalg.eigh(gram * units * units.mT)
        inverses = np.where(values > COLLINEAR * np.maximum(values[:, -1:], 1), 1 / values, 0.0)
        self._inverse = (units * axes * inverses[:, None]) @ (units * axes).mT

    def _blocks(self, weights: Array) -> Array:
        """Σ weight·term·termᵀ in each group."""
        count, size = self.count, self.size
        if isinstance(self.basis, np.ndarray):
            product = self._transposed @ (self.basis * weights[:, None])
            return np.einsum("gigj->gij", product.reshape(count, size, count, size))
        half = np.zeros(count * size * size)
        for i, (term, place) in enumerate(zip(self._terms, self._places, strict=True)):
            weighted, row = weights * term, (self.group * size + place) * size
            for j in range(i + 1):
                sums = np.bincount(row + self._places[j], weighted * self._terms[j], len(half))
                half += sums / 2 if i == j else sums
        return (half := half.reshape(count, size, size)) + half.mT

    @cached_property
    def _averaging(self) -> Any:
        """The transposed basis times the chances."""
        weighted = self.basis.copy()
        entries = weighted if isinstance(weighted, np.ndarray) else weighted.data
        entries.reshape(len(self.chances), -1)[:] *= self.chances[:, None]
        return weighted.T

    def _totals(self, basis: Any, weighted: Any) -> Array:
        """For columns of a matrix, with the shape (groups, terms, columns)."""
        totals = basis @ weighted
        totals = totals if isinstance(totals, np.ndarray) else totals.toarray()
        return totals.reshape(self.count, self.size, -1)

    def projected(self, weighted: Array) -> Array:
        """The fit of values that come multiplied by their chances, a row for each candidate."""
        coefficients = self._inverse @ self._totals(self._transposed, weighted.T)
        return (self.basis @ coefficients.reshape(-1, len(weighted))).T

    def gram(self, curvature: Curvature, weights: Array, slopes: Any) -> Array:
        """Σ weights·Ĵᵀ·curvature·Ĵ over the groups, where Ĵ is the fit of the members' `slopes`."""
        bent = self._blocks(curvature.diagonal)
        for factor, vector in curvature.corrections:
            own = self._totals(self._transposed, vector[:, None])
            bent = bent - factor[..., None] * own * own.mT
        fit = self._inverse @ self._totals(self._averaging, slopes)
        size = slopes.shape[1]
        return fit.reshape(-1, size).T @ (weights[:, None, None] * bent @ fit).reshape(-1, size)

    def missed(self, positions: Array, residuals: Array) -> float:
        """At about 95%, the most of the residuals' variance that is a function of the `positions`.

        That part is alike in neighbours, and the rest is not (Azadkia and Chatterjee, 2021).
        """
        from scipy.spatial import KDTree

        apart = np.c_[positions, _APART * np.abs(positions).max() * self.group]
        # Of members in one place, one is taken by its chance: a sampler that stays where it is
        # would otherwise be its own neighbour.
        noise = np.random.default_rng(0).exponential(size=len(apart))
        order = np.argsort(noise / self.chances)[: np.count_nonzero(self.chances)]
        _, first, place = np.unique(apart[order], True, True, axis=0)
        live = order[first]
        if len(live) < 2:
            return 0.0
        total = np.cumsum(np.bincount(place.ravel(), self.chances[order]))
        turns = np.unique(
            np.searchsorted(total, (np.arange(_NEIGHBOURS) + 0.5) / _NEIGHBOURS * total[-1])
        )
        own, near = (
            live[turns],
            live[KDTree(apart[live]).query(apart[live[turns]], 2, eps=1)[1][:, 1]],
        )
        products, variance = residuals[own] * residuals[near], np.mean(residuals[own] ** 2)
        if not products.mean() > _SIGNIFICANT * (error := products.std() / np.sqrt(len(own))):
            return 0.0
        likeness = np.corrcoef(positions[own].ravel(), positions[near].ravel())[0, 1] ** 2
        return float(
            min((products.mean() + 2 * error) / variance / np.fmax(likeness, _LEAST_LIKENESS), 1.0)
        )
