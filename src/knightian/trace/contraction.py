"""Sums of products over broadcast axes, as matrix products, so that no product is ever stored."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import Shape, size_of


class _Plan(NamedTuple):
    """How to lay two arrays out as (batch, rows, summed) and (batch, summed, columns)."""

    orders: tuple[Shape, Shape]
    shapes: tuple[Shape, Shape]
    result: Shape
    back: Shape


@lru_cache(1024)
def _plan(left: Shape, right: Shape, summed: Shape) -> _Plan:
    kept = [i for i in range(len(left)) if i not in summed]
    batch = [i for i in kept if left[i] == right[i]]
    rows = [i for i in kept if left[i] != right[i] and right[i] == 1]
    columns = [i for i in kept if left[i] != right[i] and left[i] == 1]
    full = [1 if i in summed else left[i] if i in rows else right[i] for i in range(len(left))]
    b, m, n = (size_of(tuple(full[i] for i in group)) for group in (batch, rows, columns))
    k, order = size_of(tuple(left[i] for i in summed)), [*batch, *rows, *columns, *summed]
    return _Plan(
        (tuple(order), (*batch, *summed, *rows, *columns)),
        ((b, m, k), (b, k, n)),
        tuple(full[i] for i in order),
        tuple(np.argsort(order).tolist()),
    )


def contract(left: Array, right: Array, axes: Shape) -> Array:
    """Σ left·right over these axes, which stay with length 1. The arrays have one rank."""
    axes = tuple(axis % left.ndim for axis in axes)
    if alone := tuple(i for i in axes if left.shape[i] != 1 and right.shape[i] == 1):
        left = left.sum(alone, keepdims=True)
    if alone := tuple(i for i in axes if right.shape[i] != 1 and left.shape[i] == 1):
        right = right.sum(alone, keepdims=True)
    if not (axes := tuple(i for i in axes if left.shape[i] != 1)):
        return left * right
    plan = _plan(left.shape, right.shape, axes)
    a = left.astype(float, copy=False).transpose(plan.orders[0]).reshape(plan.shapes[0])
    b = right.astype(float, copy=False).transpose(plan.orders[1]).reshape(plan.shapes[1])
    # BLAS would be called once for each of many short rows.
    rowwise = a.shape[1] == b.shape[2] == 1 < len(a)
    product = np.einsum("bk,bk->b", a[:, 0], b[..., 0]) if rowwise else a @ b
    return product.reshape(plan.result).transpose(plan.back)


def multiplied(factors: Sequence[Array]) -> Array:
    """The product, with the small factors taken first."""
    return reduce(np.multiply, sorted(factors, key=np.size))


def contract_all(factors: Sequence[Array], axes: Shape) -> Array:
    """`contract` for any number of factors. Those that are constant along the axes come last."""
    inside, outside = [], []
    for factor in sorted(factors, key=np.size):
        if any(factor.shape[i] != 1 for i in axes):
            inside.append(factor)
        else:
            outside.append(factor)
    if len(inside) > 1:
        outside.append(contract(multiplied(inside[:-1]), inside[-1], axes))
    elif inside:
        outside.append(inside[0].sum(axes, keepdims=True))
    return multiplied(outside)
