"""Sums of products over broadcast axes, as matrix products, so that no product is ever stored."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import Shape, size_of

Factors: TypeAlias = list[Array]

_SIZE = attrgetter("size")


class _Plan(NamedTuple):
    """How to lay two arrays out as (batch, rows, summed) and (batch, summed, columns), once each is
    summed along the axes that it has `alone`."""

    alone: tuple[Shape, Shape]
    orders: tuple[Shape, Shape]
    shapes: tuple[Shape, Shape]
    result: Shape
    back: Shape


@lru_cache(1024)
def _plan(left: Shape, right: Shape, summed: Shape) -> _Plan:
    summed = tuple(axis % len(left) for axis in summed)
    alone = [
        tuple(i for i in summed if b[i] == 1 != a[i]) for a, b in ((left, right), (right, left))
    ]
    left, right = (
        tuple(1 if i in own else n for i, n in enumerate(shape))
        for shape, own in zip((left, right), alone, strict=True)
    )
    kept = [i for i in range(len(left)) if i not in summed]
    batch = [i for i in kept if left[i] == right[i]]
    rows = [i for i in kept if left[i] != right[i] and right[i] == 1]
    columns = [i for i in kept if left[i] != right[i] and left[i] == 1]
    full = [1 if i in summed else left[i] if i in rows else right[i] for i in range(len(left))]
    b, m, n = (size_of(tuple(full[i] for i in group)) for group in (batch, rows, columns))
    k, order = size_of(tuple(left[i] for i in summed)), [*batch, *rows, *columns, *summed]
    return _Plan(
        (alone[0], alone[1]),
        (tuple(order), (*batch, *summed, *rows, *columns)),
        ((b, m, k), (b, k, n)),
        tuple(full[i] for i in order),
        tuple(np.argsort(order).tolist()),
    )


def contract(left: Array, right: Array, axes: Shape) -> Array:
    """Σ left·right over these axes, which stay with length 1. The arrays have one rank."""
    plan = _plan(left.shape, right.shape, axes)
    left = left.sum(plan.alone[0], keepdims=True) if plan.alone[0] else left
    right = right.sum(plan.alone[1], keepdims=True) if plan.alone[1] else right
    if plan.shapes[0][2] == 1:
        return left * right
    a = left.astype(float, copy=False).transpose(plan.orders[0]).reshape(plan.shapes[0])
    b = right.astype(float, copy=False).transpose(plan.orders[1]).reshape(plan.shapes[1])
    if len(a) == 1:  # Unlike `@`, this lets other threads run however small the result is.
        product = np.dot(a[0], b[0])
    elif a.shape[1] == b.shape[2] == 1:  # BLAS would be called once for each of many short rows.
        product = np.einsum("bk,bk->b", a[:, 0], b[..., 0])
    else:
        product = a @ b
    return product.reshape(plan.result).transpose(plan.back)


def multiplied(factors: Sequence[Array]) -> Array:
    """The product, with the small factors taken first."""
    return reduce(np.multiply, sorted(factors, key=_SIZE))


@lru_cache(1024)
def _odd_one_out(shapes: tuple[Shape, ...]) -> int:
    """The factor without which the others have the smallest product."""
    rests = [np.broadcast_shapes(*shapes[:i], *shapes[i + 1 :]) for i in range(len(shapes))]
    return min(reversed(range(len(shapes))), key=lambda i: size_of(rests[i]))


def contract_all(factors: Sequence[Array], axes: Shape) -> Array:
    """`contract` for any number of factors. Those that are constant along the axes come last."""
    inside, outside = [], []
    for factor in sorted(factors, key=_SIZE):
        if any(factor.shape[i] != 1 for i in axes):
            inside.append(factor)
        else:
            outside.append(factor)
    if len(inside) > 2:
        inside.append(inside.pop(_odd_one_out(tuple(factor.shape for factor in inside))))
    if len(inside) > 1:
        outside.append(contract(multiplied(inside[:-1]), inside[-1], axes))
    elif inside:
        outside.append(inside[0].sum(axes, keepdims=True))
    return multiplied(outside)


def product(factors: Factors) -> Array:
    """A factor of 0 marks a side that is not taken, where the others may be NaN or infinite."""
    found = multiplied(factors)
    if len(factors) > 1 and np.isnan(found.sum()):
        for factor in factors:
            found = np.where(factor == 0, 0.0, found)
    return found
