"""NumPy's and SciPy's functions, each in terms of the graph's operations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import Along, Pick, dot, gather, join, positions, reshaped, total
from knightian.trace.graph import Node, constant, kind_of, make
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM
from knightian.trace.operations import (
    ADD,
    CURVES,
    DIVIDE,
    LOG_SUM,
    MULTIPLY,
    ONE,
    POWER,
    SUBTRACT,
    WHERE,
    ZERO,
    Call,
    Curve,
    add,
    curve,
    divide,
    exactly,
    multiply,
    raised,
    scaled,
    subtract,
)

NOT, EQUAL = Call(np.logical_not), Call(np.equal)
# A longer product is not written out factor by factor.
_LONGEST_PRODUCT = 32


def as_node(value: Any) -> Node:
    """A node, a number or an array, or nested lists of them, as one node."""
    if isinstance(value, Node):
        return value
    if isinstance(value, list | tuple) and any(isinstance(x, Node | list | tuple) for x in value):
        return rearranged(np.stack, value)
    return constant(value)


def rearranged(function: Callable[..., Array], first: Any, *args: Any, **keywords: Any) -> Node:
    """A function that only moves elements, run on their positions. Position 0 holds a zero, for
    the functions that fill with one."""
    name = function.__name__
    if name == "append":
        return rearranged(np.concatenate, [_flat(first), _flat(args[0])], *args[1:], **keywords)
    if any(isinstance(arg, Node) for arg in (*args, *keywords.values())):
        raise NotImplementedError
    several = name.endswith("stack") or name == "concatenate"
    nodes = [as_node(item) for item in (_items(first) if several else [first])]
    starts = np.cumsum([1, *(node.size for node in nodes)])
    places = [positions(node) + start for node, start in zip(nodes, starts, strict=False)]
    moved = function(places if several else places[0], *args, **keywords)
    if moved.all():
        return gather(join(nodes) if len(nodes) > 1 else nodes[0], moved - 1)
    return gather(join([constant(False), *nodes]), moved)


def _items(value: Any) -> Sequence[Any]:
    return [gather(value, own) for own in positions(value)] if isinstance(value, Node) else value


def _flat(value: Any) -> Node:
    node = as_node(value)
    return reshaped(node, (node.size,))


def truth(node: Node) -> Node:
    return node if node.kind == "b" else make(Call(np.not_equal), node, ZERO)


def _whole(x: Array) -> Array:
    return exactly(np.trunc, x)


def converted(node: Node, kind: Any) -> Node:
    wanted = kind_of(np.empty(0, kind))
    if wanted in (node.kind, "O"):
        return node
    if wanted == "b":
        return truth(node)
    return make(MULTIPLY, ONE, node) if wanted == "f" else make(Call(_whole), node)


def rounded(x: Node, decimals: int = 0) -> Node:
    unit = constant(10.0**decimals)
    return x if x.kind != "f" else divide(make(Call(np.rint), multiply(unit, x)), unit)


def where(condition: Any, yes: Any, no: Any) -> Node:
    """A selection, moved in to where its sides differ, so that what they share is computed once."""
    condition, yes, no = truth(as_node(condition)), as_node(yes), as_node(no)
    if condition.op == NOT and condition.args[0].kind == "b":
        return where(condition.args[0], no, yes)
    if yes is no and not condition.shape:
        return yes
    if yes.op == no.op and (yes.op in (ADD, SUBTRACT, MULTIPLY) or isinstance(yes.op, Curve)):
        pairs = list(zip(yes.args, no.args, strict=True))
        if sum(a is not b for a, b in pairs) == 1:
            return make(yes.op, *(a if a is b else where(condition, a, b) for a, b in pairs))
    if yes.kind == no.kind == "f":
        if yes.op in (ADD, SUBTRACT) and yes.args[0] is no:
            return make(yes.op, no, where(condition, yes.args[1], ZERO))
        if no.op in (ADD, SUBTRACT) and no.args[0] is yes:
            return make(no.op, yes, where(condition, ZERO, no.args[1]))
    return make(WHERE, condition, yes, no)


def _power(x: Node, y: Node) -> Node:
    if x.kind == "f" and y.value is not None and not y.shape and y.value != 0:
        return raised(x, float(y.value))
    return make(POWER, x, y)


def _matmul(x: Any, y: Any) -> Node:
    x, y = as_node(x), as_node(y)
    if not x.shape or not y.shape:
        return _multiply(x, y)
    if len(y.shape) > 1:
        y = gather(y, np.swapaxes(positions(y), -1, -2))
        if len(x.shape) > 1:
            x, y = gather(x, positions(x)[..., None, :]), gather(y, positions(y)[..., None, :, :])
    return dot(x, y)


def _multiply(x: Node, y: Node) -> Node:
    if x.kind == y.kind == "b":
        return make(Call(np.logical_and), x, y)
    return raised(x, 2) if x is y and x.kind == "f" else make(MULTIPLY, x, y)


def _add(x: Node, y: Node) -> Node:
    """Python counts its truth values, where NumPy's arrays take their "or"."""
    either = x.kind == y.kind == "b" and (x.shape or y.shape)
    return make(Call(np.logical_or) if either else ADD, x, y)


def _equal(x: Node, y: Node) -> Node:
    for truths, other in ((x, y), (y, x)):
        if truths.kind == other.kind == "b" and other.value is not None and not other.shape:
            return truths if other.value else make(NOT, truths)
    return make(EQUAL, x, y)


def _logaddexp(x: Node, y: Node) -> Node:
    if x.value is not None or y.value is not None:
        x, y = (x, y) if x.value is not None else (y, x)
        return subtract(x, curve("log_expit", subtract(x, y)))
    return make(LOG_SUM, x, y)


def _xlogy(x: Node, y: Node) -> Node:
    if x is y:
        return curve("xlogx", x)
    return multiply(x, curve("log", where(make(EQUAL, x, ZERO), ONE, y)))


def _hypot(x: Node, y: Node) -> Node:
    return raised(add(raised(x, 2), raised(y, 2)), 0.5)


_UFUNCS: dict[str, Callable[..., Node]] = {
    **{name: partial(make, op) for name, op in CURVES.items() if name != "huber"},
    **dict.fromkeys(("absolute", "fabs"), partial(make, ABSOLUTE)),
    **dict.fromkeys(("maximum", "fmax"), partial(make, MAXIMUM)),
    **dict.fromkeys(("minimum", "fmin"), partial(make, MINIMUM)),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    "add": _add,
    "subtract": partial(make, SUBTRACT),
    "multiply": _multiply,
    "divide": partial(make, DIVIDE),
    "negative": lambda x: make(MULTIPLY, constant(-1.0 if x.kind == "f" else -1), x),
    "power": _power,
    "float_power": lambda x, y: _power(converted(x, float), y),
    "square": lambda x: _multiply(x, x),
    "sqrt": lambda x: raised(x, 0.5),
    "reciprocal": lambda x: raised(x, -1),
    "hypot": _hypot,
    "log2": lambda x: divide(curve("log", x), constant(math.log(2))),
    "log10": lambda x: divide(curve("log", x), constant(math.log(10))),
    "exp2": lambda x: make(POWER, constant(2.0), x),
    "erfc": lambda x: scaled(curve("ndtr", scaled(x, -math.sqrt(2))), 2),
    "logaddexp": _logaddexp,
    "xlogy": _xlogy,
    "entr": lambda x: scaled(curve("xlogx", x), -1),
    "rel_entr": lambda x, y: subtract(curve("xlogx", x), _xlogy(x, y)),
    "huber": lambda width, x: multiply(raised(width, 2), curve("huber", divide(x, width))),
    "left_shift": lambda x, y: make(MULTIPLY, x, make(POWER, constant(2), y)),
    "invert": lambda x: make(NOT if x.kind == "b" else Call(np.invert), x),
    "equal": _equal,
    "matmul": _matmul,
    "vecdot": dot,
}


def elementwise(ufunc: np.ufunc, *args: Node) -> Node:
    known = _UFUNCS.get(ufunc.__name__)
    return known(*args) if known else make(Call(ufunc), *args)


def _along(reduction: Callable[..., Node]) -> Callable[..., Node]:
    """A NumPy reduction, from one along the last axis."""

    def call(x: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Node:
        x = as_node(x)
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


def _mean(x: Node) -> Node:
    return divide(total(x), constant(float(x.shape[-1])))


def _variance(x: Node, ddof: int = 0) -> Node:
    deviation = subtract(x, reshaped(_mean(x), (*x.shape[:-1], 1)))
    return divide(total(raised(deviation, 2)), constant(float(x.shape[-1] - ddof)))


def _product(x: Node) -> Node:
    if x.shape[-1] > _LONGEST_PRODUCT:
        return make(Along("prod"), converted(x, float))
    return reduce(_multiply, (gather(x, own) for own in np.moveaxis(positions(x), -1, 0)))


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Node:
    x = as_node(x)
    if ord is not None and axis is None and len(x.shape) > 1:
        raise NotImplementedError
    if ord in (None, 2):
        return raised(_along(total)(raised(x, 2), axis), 0.5)
    return FUNCTIONS[{1: "sum", np.inf: "max"}[ord]](make(ABSOLUTE, x), axis)


def _logsumexp(x: Node) -> Node:
    parts = (gather(x, own) for own in np.moveaxis(positions(x), -1, 0))
    return reduce(partial(make, LOG_SUM), parts)


def _softmax(x: Any, axis: Any = None) -> Node:
    return curve("exp", subtract(as_node(x), _along(_logsumexp)(x, axis, keepdims=True)))


def _difference(x: Node, n: int = 1, axis: int = -1) -> Node:
    for _ in range(n):
        x = subtract(*(rearranged(np.delete, x, end, axis) for end in (0, -1)))
    return x


def _clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    node = as_node(x)
    for op, bound in ((MAXIMUM, a_min), (MAXIMUM, min), (MINIMUM, a_max), (MINIMUM, max)):
        node = node if bound is None else make(op, node, as_node(bound))
    return node


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    node = as_node(default)
    for condition, choice in reversed([*zip(_items(condlist), _items(choicelist), strict=True)]):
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
    product = reduce(_multiply, factors)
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


def _with_table(function: Callable[..., Array], x: Any, **tables: Any) -> Node:
    return make(Call(partial(function, **tables)), as_node(x))


def _searched(x: Array, edges: Array, side: Any) -> Array:
    return np.searchsorted(edges, x, side)


REARRANGING = frozenset(
    [
        "append",
        "atleast_1d",
        "atleast_2d",
        "broadcast_to",
        "column_stack",
        "concatenate",
        "copy",
        "delete",
        "diag",
        "diagonal",
        "expand_dims",
        "flip",
        "hstack",
        "moveaxis",
        "ravel",
        "repeat",
        "reshape",
        "roll",
        "squeeze",
        "stack",
        "swapaxes",
        "tile",
        "transpose",
        "tril",
        "triu",
        "vstack",
    ]
)
_ORDERING = ("max", "min", "median", "argmax", "argmin", "any", "all")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _along(partial(make, Along(name))) for name in _ORDERING},
    "sum": _along(total),
    "count_nonzero": _along(lambda x: total(truth(x))),
    "mean": _along(_mean),
    "var": _along(_variance),
    "std": _along(lambda x, ddof=0: raised(_variance(x, ddof), 0.5)),
    "prod": _along(_product),
    "ptp": _along(lambda x: subtract(make(Along("max"), x), make(Along("min"), x))),
    "logsumexp": _along(_logsumexp),
    "softmax": _softmax,
    "cumsum": _along(lambda x: _matmul(x, np.tri(x.shape[-1], dtype=int).T)),
    "cumprod": _along(lambda x: make(Along("cumprod"), converted(x, float))),
    "sort": lambda x, axis=-1: _along(partial(make, Along("sort")))(x, axis),
    "argsort": lambda x, axis=-1: _along(partial(make, Along("argsort")))(x, axis),
    "trace": lambda x: total(rearranged(np.diagonal, x)),
    "norm": _norm,
    "diff": _difference,
    "average": _average,
    "einsum": _einsum,
    "dot": _matmul,
    "inner": lambda x, y: _matmul(x, rearranged(np.transpose, y)),
    "outer": lambda x, y: multiply(reshaped(_flat(x), (as_node(x).size, 1)), _flat(y)),
    "polyval": lambda p, x: reduce(
        lambda y, c: add(multiply(y, as_node(x)), as_node(c)), _items(p), ZERO
    ),
    "where": where,
    "select": _select,
    "clip": _clip,
    "round": rounded,
    "take": lambda table, index: make(Pick(), _flat(table), as_node(index)),
    "isclose": lambda x, y: make(Call(np.isclose), as_node(x), as_node(y)),
    "nan_to_num": lambda x: make(Call(np.nan_to_num), x),
    "isin": lambda x, values: _with_table(np.isin, x, test_elements=_fixed(values)),
    "digitize": lambda x, bins, right=False: _with_table(
        np.digitize, x, bins=_fixed(bins), right=right
    ),
    "searchsorted": lambda edges, x, side="left": _with_table(
        _searched, x, edges=_fixed(edges), side=side
    ),
    "interp": lambda x, xp, fp: make(
        Call(Interpolation(*(tuple(_fixed(a).tolist()) for a in (xp, fp)))), as_node(x)
    ),
    "zeros_like": lambda x, dtype=float: constant(np.zeros(x.shape, dtype)),
    "empty_like": lambda x, dtype=float: constant(np.zeros(x.shape, dtype)),
    "ones_like": lambda x, dtype=float: constant(np.ones(x.shape, dtype)),
    "shape": lambda x: x.shape,
    "ndim": lambda x: len(x.shape),
    "size": lambda x: x.size,
}
FUNCTIONS |= {"amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"], "around": rounded}
for _ufunc, _name in (("add", "sum"), ("multiply", "prod"), ("maximum", "max"), ("minimum", "min")):
    FUNCTIONS[f"{_ufunc}.reduce"] = partial(FUNCTIONS[_name], axis=0)
# The functions that arrays also have as methods.
METHODS = frozenset(name for name in {*FUNCTIONS, *REARRANGING} if hasattr(np.ndarray, name)) - {
    "sort"
}
