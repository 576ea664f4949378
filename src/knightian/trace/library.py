"""NumPy's functions of whole arrays, each in terms of the graph's operations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace import calls
from knightian.trace.arrays import Along, Pick, broadcast, dot, gather, positions, reshaped, total
from knightian.trace.calls import (
    as_node,
    converted,
    elementwise,
    flat,
    items,
    matmul,
    product_of,
    rearranged,
    rounded,
    truth,
    where,
)
from knightian.trace.graph import DTYPES, Node, constant, make
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM
from knightian.trace.operations import (
    LOG_SUM,
    ZERO,
    Call,
    add,
    curve,
    divide,
    multiply,
    raised,
    subtract,
)

# A longer product is not written out factor by factor.
_LONGEST_PRODUCT = 32


def _along(reduction: Callable[..., Node]) -> Callable[..., Node]:
    """A NumPy reduction, from one along the last axis."""

    def call(x: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Node:
        x = converted(as_node(x), options.pop("dtype", None) or object)
        places, rank = positions(x), len(x.shape)
        axes = list(range(rank)) if axis is None else np.arange(rank)[np.ravel(axis)].tolist()
        places = np.moveaxis(places, axes, range(rank - len(axes), rank))
        kept = places.shape[: rank - len(axes)]
        result = reduction(gather(x, places.reshape(*kept, -1)), **options)
        if result.shape != kept:  # It keeps its axis, as a sort does.
            return gather(result, np.moveaxis(positions(result), -1, axis or 0))
        full = tuple(1 if i in axes else length for i, length in enumerate(x.shape))
        return reshaped(result, full) if keepdims else result

    return call


def _sum(x: Any, axis: Any = None, *, where: Any = True, **options: Any) -> Node:
    return _along(total)(x if where is True else calls.where(where, x, 0), axis, **options)


def _mean(x: Node) -> Node:
    return divide(total(x), constant(float(x.shape[-1])))


def _variance(x: Node, ddof: int = 0) -> Node:
    deviation = subtract(x, reshaped(_mean(x), (*x.shape[:-1], 1)))
    return divide(total(raised(deviation, 2)), constant(float(x.shape[-1] - ddof)))


def _product(x: Node) -> Node:
    if x.shape[-1] > _LONGEST_PRODUCT:
        return make(Along("prod"), converted(x, float))
    return reduce(product_of, (gather(x, own) for own in np.moveaxis(positions(x), -1, 0)))


def _quantile(x: Any, q: Any, axis: Any = None) -> Node:
    """A quantile's weights on the sorted numbers do not depend on what they are."""

    def along(own: Node) -> Node:
        ranks = np.arange(own.shape[-1])
        weights = np.maximum(1 - np.abs(ranks - ranks[-1] * _fixed(q)), 0)
        places = np.flatnonzero(weights)
        ranked = make(Along("sort"), own)
        return dot(constant(weights[places]), gather(ranked, positions(ranked)[..., places]))

    if _fixed(q).ndim:
        return as_node([_quantile(x, own, axis) for own in _fixed(q)])
    return _along(along)(x, axis)


def _accumulated(ufunc: np.ufunc, x: Any) -> Node:
    return as_node(list(accumulate(items(x), partial(elementwise, ufunc))))


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Node:
    x, y = as_node(x), as_node(y)
    return elementwise(ufunc, reshaped(x, x.shape + (1,) * len(y.shape)), y)


def _is_known(x: Node) -> Node:
    return make(Call(np.equal), x, x)


def _like(x: Node, fill_value: Any, dtype: Any = None) -> Node:
    return broadcast(converted(as_node(fill_value), dtype or DTYPES[x.kind]), x.shape)


def _largest(x: Node) -> Node:
    return make(Along("max"), x)


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Node:
    x = as_node(x)
    if ord is not None and axis is None and len(x.shape) > 1:
        raise NotImplementedError
    if ord in (None, 2):
        return raised(_along(total)(raised(x, 2), axis), 0.5)
    return _along({1: total, np.inf: _largest}[ord])(make(ABSOLUTE, x), axis)


def _logsumexp(x: Node) -> Node:
    parts = (gather(x, own) for own in np.moveaxis(positions(x), -1, 0))
    return reduce(partial(make, LOG_SUM), parts)


def _softmax(x: Any, axis: Any = None) -> Node:
    return curve("exp", subtract(as_node(x), _along(_logsumexp)(x, axis, keepdims=True)))


def _difference(
    x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Node:
    x = as_node(x)
    edge = np.take(positions(x), [0], axis).shape
    parts = [
        broadcast(as_node(e), edge) if e is not x else x
        for e in (prepend, x, append)
        if e is not None
    ]
    x = rearranged(np.concatenate, parts, axis)
    for _ in range(n):
        x = subtract(*(rearranged(np.delete, x, end, axis) for end in (0, -1)))
    return as_node(x)


def _isclose(x: Any, y: Any, **tolerances: float) -> Node:
    test: Callable[..., Array] = np.isclose
    return make(Call(partial(test, **tolerances)), as_node(x), as_node(y))


def _clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    node = as_node(x)
    for op, bound in ((MAXIMUM, a_min), (MAXIMUM, min), (MINIMUM, a_max), (MINIMUM, max)):
        node = node if bound is None else make(op, node, as_node(bound))
    return node


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    node = as_node(default)
    for condition, choice in reversed([*zip(items(condlist), items(choicelist), strict=True)]):
        node = where(condition, choice, node)
    return node


def _average(x: Any, axis: Any = None, weights: Any = None) -> Node:
    if weights is None:
        return _along(_mean)(x, axis)
    if as_node(weights).shape != as_node(x).shape:
        raise NotImplementedError
    summed = partial(_along(total), axis=axis)
    return divide(summed(multiply(as_node(x), as_node(weights))), summed(weights))


def _einsum(formula: str, *operands: Any, optimize: Any = False) -> Node:
    given, arrow, result = formula.replace(" ", "").partition("->")
    terms, letters = given.split(","), given.replace(",", "")
    if "." in formula or any(len(set(term)) < len(term) for term in terms):
        raise NotImplementedError
    kept = list(result) if arrow else sorted(c for c in letters if letters.count(c) == 1)
    order = kept + sorted(set(letters) - set(kept))
    factors = []
    for term, node in zip(terms, map(as_node, operands), strict=True):
        places = positions(node).transpose([term.index(c) for c in order if c in term])
        absent = [i for i, c in enumerate(order) if c not in term]
        factors.append(gather(node, np.expand_dims(places, absent)))
    product = reduce(product_of, factors)
    return product if order == kept else _along(total)(product, range(len(kept), len(order)))


@dataclass(frozen=True)
class Interpolation:
    """`np.interp` through fixed points."""

    knots: tuple[float, ...]
    heights: tuple[float, ...]

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.knots, self.heights)


def _fixed(value: Any) -> Array:
    if (array := as_node(value).value) is None:
        raise NotImplementedError
    return array


def _interpolated(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    x, knots = as_node(x), _fixed(xp)
    if (heights := as_node(fp)).value is None:  # It is linear in the heights.
        units = [_interpolated(x, knots, unit) for unit in np.eye(len(knots))]
        found = dot(rearranged(np.stack, units, -1), heights)
    else:
        found = make(Call(Interpolation(*(tuple(a.tolist()) for a in (knots, heights.value)))), x)
    for beyond, knot, value in ((np.less, knots[0], left), (np.greater, knots[-1], right)):
        if value is not None:
            found = where(make(Call(beyond), x, constant(knot)), value, found)
    return found


def _with_table(function: Callable[..., Array], x: Any, **tables: Any) -> Node:
    return make(Call(partial(function, **tables)), as_node(x))


def _searched(x: Array, edges: Array, side: Any) -> Array:
    return np.searchsorted(edges, x, side)


# fmt: off
REARRANGING = frozenset([
    "append", "atleast_1d", "atleast_2d", "broadcast_to", "column_stack", "concatenate", "copy",
    "delete", "diag", "diagonal", "expand_dims", "flip", "hstack", "moveaxis", "ravel", "repeat",
    "reshape", "roll", "squeeze", "stack", "swapaxes", "tile", "transpose", "tril", "triu",
    "vstack",
])
# These are right on an array of objects, so NumPy's own code is followed element by element.
BY_ELEMENT = frozenset([
    "array_split", "convolve", "correlate", "cross", "ediff1d", "insert", "kron", "multi_dot",
    "pad", "split", "tensordot", "trapezoid",
])
# fmt: on
_ORDERING = ("max", "min", "median", "argmax", "argmin", "any", "all")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _along(partial(make, Along(name))) for name in _ORDERING},
    "sum": _sum,
    "count_nonzero": _along(lambda x: total(truth(x))),
    "mean": _along(_mean),
    "var": _along(_variance),
    "std": _along(lambda x, ddof=0: raised(_variance(x, ddof), 0.5)),
    "prod": _along(_product),
    "ptp": _along(lambda x: subtract(_largest(x), make(Along("min"), x))),
    "logsumexp": _along(_logsumexp),
    "softmax": _softmax,
    "cumsum": _along(lambda x: matmul(x, np.tri(x.shape[-1], dtype=int).T)),
    "cumprod": _along(lambda x: make(Along("cumprod"), converted(x, float))),
    "sort": lambda x, axis=-1: _along(partial(make, Along("sort")))(x, axis),
    "argsort": lambda x, axis=-1: _along(partial(make, Along("argsort")))(x, axis),
    "trace": lambda x: total(rearranged(np.diagonal, x)),
    "norm": _norm,
    "diff": _difference,
    "average": _average,
    "einsum": _einsum,
    "dot": matmul,
    "inner": lambda x, y: matmul(x, rearranged(np.transpose, y)),
    "outer": lambda x, y: multiply(reshaped(flat(x), (as_node(x).size, 1)), flat(y)),
    "polyval": lambda p, x: reduce(
        lambda y, c: add(multiply(y, as_node(x)), as_node(c)), items(p), ZERO
    ),
    "where": where,
    "select": _select,
    "clip": _clip,
    "round": rounded,
    "take": lambda table, index: make(Pick(), flat(table), as_node(index)),
    "isclose": _isclose,
    "nan_to_num": lambda x, **values: _with_table(np.nan_to_num, x, **values),
    "isin": lambda x, values: _with_table(np.isin, x, test_elements=_fixed(values)),
    "digitize": lambda x, bins, right=False: _with_table(
        np.digitize, x, bins=_fixed(bins), right=right
    ),
    "searchsorted": lambda edges, x, side="left": _with_table(
        _searched, x, edges=_fixed(edges), side=side
    ),
    "interp": _interpolated,
    "zeros_like": partial(_like, fill_value=0),
    "empty_like": partial(_like, fill_value=0),
    "ones_like": partial(_like, fill_value=1),
    "full_like": _like,
    "quantile": _quantile,
    "percentile": lambda x, q, axis=None: _quantile(x, _fixed(q) / 100, axis),
    "nansum": _along(lambda x: total(where(_is_known(x), x, 0))),
    "nanmean": _along(lambda x: divide(total(where(_is_known(x), x, 0)), total(_is_known(x)))),
    "solve": lambda a, b: matmul(np.linalg.inv(_fixed(a)), b),
    "choose": lambda index, choices: _select(
        [make(Call(np.equal), index, constant(i)) for i in range(len(items(choices)))], choices
    ),
    "shape": lambda x: x.shape,
    "ndim": lambda x: len(x.shape),
    "size": lambda x: x.size,
}
FUNCTIONS |= {"amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"], "around": rounded}
for _ufunc, _name in (("add", "sum"), ("multiply", "prod"), ("maximum", "max"), ("minimum", "min")):
    FUNCTIONS[f"{_ufunc}.reduce"] = partial(FUNCTIONS[_name], axis=0)
    FUNCTIONS[f"{_ufunc}.accumulate"] = partial(_accumulated, getattr(np, _ufunc))
for _ufunc in ("add", "subtract", "multiply", "maximum", "minimum"):
    FUNCTIONS[f"{_ufunc}.outer"] = partial(_outer, getattr(np, _ufunc))
# The functions that arrays also have as methods.
METHODS = frozenset(name for name in {*FUNCTIONS, *REARRANGING} if hasattr(np.ndarray, name)) - {
    "sort"
}
