"""NumPy's and SciPy's elementwise functions, each in terms of the graph's operations."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import (
    JOIN,
    broadcast,
    dot,
    gather,
    is_assembled,
    join,
    positions,
    reshaped,
)
from knightian.trace.graph import DTYPES, Node, common_shape, constant, kind_of, make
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
# A branch is taken to add no more terms than this to a running total.
_MOST_ADDED = 8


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
        return rearranged(np.concatenate, [flat(first), flat(args[0])], *args[1:], **keywords)
    if any(isinstance(arg, Node) for arg in (*args, *keywords.values())):
        raise NotImplementedError
    several = name.endswith("stack") or name == "concatenate"
    nodes = [as_node(item) for item in (items(first) if several else [first])]
    starts = np.cumsum([1, *(node.size for node in nodes)])
    places = [positions(node) + start for node, start in zip(nodes, starts, strict=False)]
    moved = function(places if several else places[0], *args, **keywords)
    if moved.all():
        return gather(join(nodes) if len(nodes) > 1 else nodes[0], moved - 1)
    return gather(join([constant(False), *nodes]), moved)


def items(value: Any) -> Sequence[Any]:
    return [gather(value, own) for own in positions(value)] if isinstance(value, Node) else value


def flat(value: Any) -> Node:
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
    return _selection(truth(as_node(condition)), as_node(yes), as_node(no))


def _selection(condition: Node, yes: Node, no: Node) -> Node:
    if condition.op == NOT and condition.args[0].kind == "b":
        return where(condition.args[0], no, yes)
    if yes is no and not condition.shape:
        return yes
    if condition.value is not None and not condition.shape:
        kept, kind = yes if condition.value else no, WHERE.kind("b", yes.kind, no.kind)
        return broadcast(converted(kept, DTYPES[kind]), common_shape(yes.shape, no.shape))
    enters = yes.op in (ADD, SUBTRACT, MULTIPLY) or isinstance(yes.op, Curve)
    moves_elements = not condition.shape and (yes.op == JOIN or is_assembled(yes))
    if yes.op == no.op and len(yes.args) == len(no.args) and (enters or moves_elements):
        pairs = list(zip(yes.args, no.args, strict=True))
        differing = [(a, b) for a, b in pairs if a is not b]
        if len(differing) == 1 and (enters or differing[0][0].shape == differing[0][1].shape):
            return make(yes.op, *(a if a is b else where(condition, a, b) for a, b in pairs))
    if "f" in (yes.kind, no.kind) and "O" not in (yes.kind, no.kind):
        ours, theirs = _running_totals(yes), _running_totals(no)
        if shared := next((node for node in ours if node in theirs), None):
            added = (_added_to(shared, own) for own in (ours, theirs))
            return make(ADD, shared, make(WHERE, condition, *added))
    return make(WHERE, condition, yes, no)


def _running_totals(node: Node) -> list[Node]:
    """A sum, and what it was before each of its last terms."""
    found = [node]
    while found[-1].op in (ADD, SUBTRACT) and len(found) <= _MOST_ADDED:
        found.append(found[-1].args[0])
    return found


def _added_to(start: Node, totals: list[Node]) -> Node:
    result = ZERO
    for own in reversed(totals[: totals.index(start)]):
        result = (add if own.op == ADD else subtract)(result, own.args[1])
    return result


def _power(x: Node, y: Node) -> Node:
    if x.kind == "f" and y.value is not None and not y.shape and y.value != 0:
        return raised(x, float(y.value))
    return make(POWER, x, y)


def matmul(x: Any, y: Any) -> Node:
    x, y = as_node(x), as_node(y)
    if not x.shape or not y.shape:
        return product_of(x, y)
    if len(y.shape) > 1:
        y = gather(y, np.swapaxes(positions(y), -1, -2))
        if len(x.shape) > 1:
            x, y = gather(x, positions(x)[..., None, :]), gather(y, positions(y)[..., None, :, :])
    return dot(x, y)


def product_of(x: Node, y: Node) -> Node:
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
    "multiply": product_of,
    "divide": partial(make, DIVIDE),
    "negative": lambda x: make(MULTIPLY, constant(-1.0 if x.kind == "f" else -1), x),
    "power": _power,
    "float_power": lambda x, y: _power(converted(x, float), y),
    "square": lambda x: product_of(x, x),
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
    "matmul": matmul,
    "vecdot": dot,
}


def elementwise(ufunc: np.ufunc, *args: Node) -> Node:
    known = _UFUNCS.get(ufunc.__name__)
    return known(*args) if known else make(Call(ufunc), *args)
