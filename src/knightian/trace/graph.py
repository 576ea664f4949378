"""The expression graph: nodes that describe one scenario's arithmetic.

Equal expressions are one node, so `is` compares them and nothing is computed twice. A node's value
is an array with some scenario axes in front of its own `shape`; those axes have length 1 wherever
the value repeats.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from knightian.backend import Array

Shape: TypeAlias = tuple[int, ...]

# A constant up to this size is copied, so that the graph outlives changes to the user's array.
# A larger one is data, which is read where it lies.
_MOST_COPIED = 2**18
DTYPES = {"b": np.bool_, "i": np.int64, "f": np.float64, "O": np.object_}


class Op:
    """An operation. Two that are equal compute the same thing."""

    # Whether it works on each element alone, with NumPy's broadcasting.
    elementwise = False

    def infer(self, *args: "Node") -> tuple[Shape, str]:
        """The result's shape, and its kind: a key of `DTYPES`."""
        raise NotImplementedError

    def apply(self, xp: Any, node: "Node", *arrays: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Input(Op):
    name: str
    shape: Shape
    kind: str

    def infer(self, *args: "Node") -> tuple[Shape, str]:
        return self.shape, self.kind


class Constant(Op):
    def __init__(self, value: Array) -> None:
        small = value.size <= _MOST_COPIED
        self.value = value.copy() if small else value
        place = value.tobytes() if small else (value.ctypes.data, value.strides)
        self._key: Hashable = value.shape, value.dtype.char, place

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.value,)

    def infer(self, *args: "Node") -> tuple[Shape, str]:
        return self.value.shape, kind_of(self.value)


class Node:
    """`inputs` are the names that it depends on. `value` is `None` unless it is a constant."""

    __slots__ = ("__weakref__", "args", "inputs", "kind", "op", "shape", "value")

    def __init__(self, op: Op, args: tuple["Node", ...]) -> None:
        self.op, self.args = op, args
        self.shape, self.kind = op.infer(*args)
        self.value: Array | None = op.value if isinstance(op, Constant) else None
        self.inputs: frozenset[str] = frozenset([op.name] if isinstance(op, Input) else ())
        for arg in args:
            self.inputs = arg.inputs if self.inputs <= arg.inputs else self.inputs | arg.inputs

    @property
    def size(self) -> int:
        return size_of(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """As a flat list, because a long sum is deeper than pickle's recursion goes."""
        places = {node: i for i, node in enumerate(ordered([self]))}
        return _unflattened, ([(n.op, [places[arg] for arg in n.args]) for n in places],)


def _unflattened(steps: list[tuple[Op, list[int]]]) -> Node:
    nodes: list[Node] = []
    for op, places in steps:
        nodes.append(make(op, *(nodes[i] for i in places)))
    return nodes[-1]


_NODES: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def make(op: Op, *args: Node) -> Node:
    """The node for an operation, which is worked out at once if its operands are constants."""
    key = op, args
    if (node := _NODES.get(key)) is not None:
        return node
    node = Node(op, args)
    values = [arg.value for arg in args if arg.value is not None]
    if args and len(values) == len(args):
        with np.errstate(all="ignore"):
            return constant(op.apply(np, node, *values))
    return _NODES.setdefault(key, node)


def constant(value: Any) -> Node:
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(isinstance(x, int | float) for x in array.flat):
        array = array.astype(float)
    return make(Constant(array.astype(DTYPES[kind_of(array)], copy=False)))


def kind_of(array: Array) -> str:
    return {"b": "b", "i": "i", "u": "i", "f": "f"}.get(array.dtype.kind, "O")


def size_of(shape: Shape) -> int:
    size = 1
    for length in shape:
        size *= length
    return size


def common_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())


def lined_up(array: Array, rank: int, wanted: int) -> Array:
    """An array whose own axes are the last `rank`, with as many put in front as `wanted` needs."""
    if rank == wanted:
        return array
    depth = array.ndim - rank
    return array.reshape(array.shape[:depth] + (1,) * (wanted - rank) + array.shape[depth:])


def ordered(outputs: Iterable[Node], enter: Callable[[Node], Any] = bool) -> list[Node]:
    """The nodes behind some outputs, each after its operands. The operands of a node that is not
    to be `enter`ed are left out."""
    found: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if node in found:
            continue
        if ready or not node.args or not enter(node):
            found[node] = None
        else:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(found)


def substituted(
    node: Node, replacements: Mapping[Node, Node], enter: Callable[[Node], Any] = bool
) -> Node:
    """The expression with some of its nodes replaced."""
    new = dict(replacements)
    for own in ordered([node], lambda each: each not in replacements and enter(each)):
        if own not in new and enter(own) and any(arg in new for arg in own.args):
            new[own] = make(own.op, *(new.get(arg, arg) for arg in own.args))
    return new.get(node, node)
