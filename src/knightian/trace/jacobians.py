"""Jacobians in the action for many scenarios, kept in factors for as long as they allow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.contraction import Factors, contract, contract_all, multiplied, product
from knightian.trace.graph import Shape, lined_up

# NumPy's types do not allow the `...` that this takes.
add_at: Any = np.add.at


class Jacobian(NamedTuple):
    """With `columns`, each element depends on that one coordinate. With a `basis`, it depends on a
    combination of them that is the same in every scenario. In both, `values` has the node's own
    shape. With neither, it has one more axis, for the coordinates."""

    values: Array
    columns: Array | None = None
    basis: Array | None = None

    @property
    def full(self) -> bool:
        return self.columns is None and self.basis is None

    def lined_up(self, rank: int, wanted: int) -> "Jacobian":
        basis = None if self.basis is None else lined_up(self.basis, rank + 1, wanted + 1)
        values = lined_up(self.values, rank + self.full, wanted + self.full)
        return Jacobian(values, self.columns, basis)

    def factored(self) -> "Jacobian":
        """With a basis, if it is full and the same in every scenario."""
        if not self.full or self.values.shape[:2] != (1, 1):
            return self
        return Jacobian(np.ones((1,) * (self.values.ndim - 1)), basis=self.values)

    def directions(self, size: int) -> Array:
        """What `values` multiplies, unless it is full."""
        if self.basis is not None:
            return self.basis
        hot = 1.0 * (np.asarray(self.columns)[..., None] == np.arange(size))
        return lined_up(hot[None, None], hot.ndim, self.values.ndim - 1)

    def dense(self, size: int) -> Array:
        return self.values if self.full else self.values[..., None] * self.directions(size)


def _stretched(array: Array, shape: Shape) -> Array:
    """NumPy's own takes longer than the arithmetic on a small array, even to change nothing."""
    return array if np.shape(array) == shape else np.broadcast_to(array, shape)


def finite(values: Array) -> Array:
    """With 0 for what is not finite. Curvature only guides a step, and can do without those."""
    return values if np.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0.0)


def combination(
    parts: Sequence[tuple[Factors, Jacobian]], shape: Shape, columns: Array | None, size: int
) -> Jacobian:
    """Σ factors·Jacobian, for a node of this shape whose own `columns` may be known."""
    parts = [(factors, own.factored()) for factors, own in parts]
    first = parts[0][1]
    if len(parts) == 1 and first.columns is not None:
        columns = _stretched(first.columns, shape)
    if columns is not None or all(_share_a_basis(own, first) for _, own in parts):
        total = _total([product([*factors, own.values]) for factors, own in parts])
        basis = first.basis if columns is None else None
        return Jacobian(_stretched(total, total.shape[:2] + shape), columns, basis)
    # A number that depends on one coordinate is added to that column, and needs no pass of its own.
    single = [not shape and own.columns is not None for _, own in parts]
    terms = [
        product([*(f[..., None] for f in factors), own.values])
        if own.full
        else product([*factors, own.values])[..., None] * own.directions(size)
        for (factors, own), alone in zip(parts, single, strict=True)
        if not alone or all(single)
    ]
    total = _total(terms)
    for (factors, own), alone in zip(parts, single, strict=True):
        if alone and not all(single) and own.columns is not None and own.columns >= 0:
            term = product([*factors, own.values])
            scenarios = np.broadcast_shapes(term.shape, total.shape[:2])
            shared = any(np.may_share_memory(total, each.values) for _, each in parts)
            if shared or total.shape[:2] != scenarios:
                total = _stretched(total, (*scenarios, size)).copy()
            total[..., own.columns] += term
    return Jacobian(_stretched(total, (*total.shape[:2], *shape, size)))


def _total(terms: Sequence[Array]) -> Array:
    return sum(terms[1:], terms[0])


def _share_a_basis(one: Jacobian, other: Jacobian) -> bool:
    if one.basis is None or other.basis is None:
        return False
    return one.basis is other.basis or np.array_equal(one.basis, other.basis)


def dotted(weights: Array, own: Jacobian, size: int) -> Jacobian:
    """That of Σ weights·node over the node's last axis."""
    if own.full:
        return Jacobian(contract(weights[..., None], own.values, (-2,))[..., 0, :])
    plain = own.values.shape[:2] == (1, 1) and (own.values == 1).all()
    terms = weights if plain else weights * own.values
    if own.columns is not None and np.array_equal(own.columns, np.arange(size)):
        return Jacobian(terms)
    return Jacobian(contract(terms[..., None], own.directions(size), (-2,))[..., 0, :])


def gram(
    scale: Array, left: Jacobian, right: Jacobian, size: int, apart: bool, among: Array | None
) -> Array:
    """Σ scale·(l·rᵀ + r·lᵀ)/2 over a node's elements, and over the scenarios unless `apart`."""
    same = right is left
    if left.columns is not None and right.columns is not None:
        factors = [scale, *(finite(own.values) for own in (left, right))]
        entries = multiplied(factors) if apart else contract_all(factors, (0, 1))
        found = np.zeros((*entries.shape[:2], size + 1, size + 1))
        add_at(found, (..., left.columns, right.columns), entries)
        found = found[..., :size, :size]  # The last row and column took the constants.
    elif apart:
        first, second = (finite(own.dense(size)) for own in (left, right))
        scaled = scale[..., None] * first
        found = scaled.reshape(*scaled.shape[:2], -1, size).mT
        found = found @ second.reshape(*second.shape[:2], -1, size)
    else:
        found = _summed_gram(scale, left, right, size, among)[None, None]
    return found if same else (found + found.mT) / 2


def _summed_gram(
    scale: Array, left: Jacobian, right: Jacobian, size: int, among: Array | None
) -> Array:
    """The scenarios are summed before any direction that they share is multiplied in."""
    left, right = sorted((left, right), key=lambda own: own.full)
    first = finite(left.values)
    second = first if right is left else finite(right.values)
    if left.full:
        return weighted_products(scale, first, second, among)
    if right.full:
        ends = contract((scale * first)[..., None], second, (0, 1))
    else:
        ends = contract_all([scale, first, second], (0, 1))[..., None] * right.directions(size)
    starts = finite(left.directions(size))
    return weighted_products(np.ones(starts.shape[:-1]), starts, finite(ends), among)


def weighted_products(
    scale: Array, first: Array, second: Array, among: Array | None = None
) -> Array:
    """Σ scale·first·secondᵀ. The vectors lie along the last axis, and the others broadcast."""
    shape, size = np.broadcast_shapes(first.shape, second.shape), first.shape[-1]
    scale = scale.sum(tuple(i for i, length in enumerate(shape[:-1]) if length == 1), keepdims=True)
    scale = _stretched(scale, shape[:-1]).reshape(-1, 1)
    first, second = (_stretched(own, shape).reshape(-1, size) for own in (first, second))
    if among is None:
        return (first * scale).T @ second
    found = np.diag(scale[:, 0] @ (first * second))
    found[np.ix_(among, among)] = (first[:, among] * scale).T @ second[:, among]
    return found
