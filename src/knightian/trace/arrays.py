"""Operations on whole arrays: rearranging, joining, contracting, looking up and calling out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.contraction import contract
from knightian.trace.graph import (
    DTYPES,
    Node,
    Op,
    Shape,
    common_shape,
    constant,
    kind_of,
    lined_up,
    make,
    size_of,
)
from knightian.trace.operations import MULTIPLY, exactly


def leading(array: Array, node: Node) -> Shape:
    """The scenario axes of a node's value."""
    return tuple(array.shape[: array.ndim - len(node.shape)])


def flattened(array: Array, node: Node) -> Array:
    return array.reshape(*leading(array, node), node.size)


class Gather(Op):
    """The operand's elements at these flat positions: indexing, reshaping and transposing."""

    def __init__(self, positions: Array) -> None:
        self.positions = np.array(positions, np.intp)
        self._key = self.positions.shape, self.positions.tobytes()
        flat = self.flat = self.positions.ravel()
        self.distinct = len(flat) < 2 or len(np.unique(flat)) == len(flat)
        step = int(flat[1] - flat[0]) if len(flat) > 1 else 1
        if len(flat) and step > 0 and (len(flat) < 3 or (np.diff(flat) == step).all()):
            self.flat = slice(flat[0], flat[-1] + 1, step)  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gather) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def infer(self, *args: Node) -> tuple[Shape, str]:
        return self.positions.shape, args[0].kind

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        flat = flattened(arrays[0], node.args[0])
        return flat[..., self.flat].reshape(flat.shape[:-1] + node.shape)


@dataclass(frozen=True)
class Join(Op):
    """All the operands' elements in one vector."""

    def infer(self, *args: Node) -> tuple[Shape, str]:
        return (sum(arg.size for arg in args),), max((a.kind for a in args), key=list(DTYPES).index)

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        flat = [flattened(a, arg) for a, arg in zip(arrays, node.args, strict=True)]
        scenarios = np.broadcast_shapes(*{a.shape[:-1] for a in flat})
        return xp.concatenate([xp.broadcast_to(a, scenarios + a.shape[-1:]) for a in flat], -1)


@dataclass(frozen=True)
class Dot(Op):
    """Σ x·y along the last axis, with the others broadcast. Every sum and product is one."""

    def infer(self, *args: Node) -> tuple[Shape, str]:
        x, y = args
        if x.shape[-1] != y.shape[-1]:
            raise ValueError(f"shapes {x.shape} and {y.shape} are not aligned")
        return common_shape(x.shape, y.shape)[:-1], "f" if "f" in (x.kind, y.kind) else "i"

    def operands(self, node: Node, arrays: Sequence[Array]) -> list[Array]:
        rank = len(node.shape) + 1
        return [lined_up(a, len(arg.shape), rank) for a, arg in zip(arrays, node.args, strict=True)]

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        x, y = self.operands(node, arrays)
        if xp is not np:
            return (x * y).sum(-1)
        if x.ndim != y.ndim:  # Constants that are being folded have no scenario axes to match.
            x, y = np.broadcast_arrays(x, y)
        total = contract(x, y, (-1,))[..., 0]
        return total if node.kind == "f" else exactly(np.asarray, total)


JOIN, DOT = Join(), Dot()


@dataclass(frozen=True)
class Along(Op):
    """A NumPy function along the last axis, such as `sort` or `max`."""

    name: str

    def infer(self, *args: Node) -> tuple[Shape, str]:
        example = self.apply(np, args[0], np.ones(args[0].shape, DTYPES[args[0].kind]))
        return example.shape, kind_of(example)

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.asarray(getattr(xp, self.name)(arrays[0], axis=-1))


@dataclass(frozen=True)
class Pick(Op):
    """table[i, j, ...], where the indices differ between scenarios."""

    def infer(self, *args: Node) -> tuple[Shape, str]:
        table, *indices = args
        if len(indices) > len(table.shape) or any(index.kind != "i" for index in indices):
            raise IndexError("these are not indices of the array")
        return common_shape(*(i.shape for i in indices)) + table.shape[len(indices) :], table.kind

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        source, *given = node.args
        rank = max(len(index.shape) for index in given)
        indices = [lined_up(a, len(i.shape), rank) for a, i in zip(arrays[1:], given, strict=True)]
        table, flat = arrays[0], indices[0].ravel()
        fixed = source.value is not None and xp is np
        if fixed and len(indices) == 1 and _is_run(flat):
            # Consecutive rows of a table are a view of it, however large it is.
            rows = np.asarray(source.value)[flat[0] : flat[-1] + 1]
            return rows.reshape(indices[0].shape + source.shape[1:])
        if fixed and not node.shape and _is_crossed(indices, source.shape[-1]):
            # Whole rows are copied far faster than single entries are looked up.
            rows = np.asarray(source.value)[tuple(index[..., 0] for index in indices[:-1])]
            return rows.take(indices[-1].ravel(), -1)
        own = np.ix_(*map(np.arange, leading(table, source)))
        return table[(*(axis.reshape(axis.shape + (1,) * rank) for axis in own), *indices)]


def _is_crossed(indices: list[Array], length: int) -> bool:
    """Whether the last index alone varies along the last axis of scenarios, and only along that,
    and is long enough to use much of a row of this `length`."""
    *first, last = indices
    alone = last.ndim > 1 and last.size == last.shape[-1] > length / 2
    return alone and bool(first) and all(own.shape[last.ndim - 1 :] == (1,) for own in first)


def _is_run(indices: Array) -> bool:
    return bool(len(indices) and indices[0] >= 0 and (np.diff(indices) == 1).all())


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """A call that cannot be followed, run once for each scenario in which its operands differ."""

    name: str
    call: Callable[..., Any]
    shape: Shape

    def infer(self, *args: Node) -> tuple[Shape, str]:
        return self.shape, "f"

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        pairs = list(zip(arrays, node.args, strict=True))
        scenarios = np.broadcast_shapes(*(leading(a, arg) for a, arg in pairs))
        count = size_of(scenarios)
        flat = (np.broadcast_to(a, scenarios + x.shape).reshape(count, *x.shape) for a, x in pairs)
        rows = zip(*(a.tolist() if a.ndim == 1 else map(np.array, a) for a in flat), strict=True)
        return np.array([self.call(*row) for row in rows], float).reshape(scenarios + self.shape)


@dataclass(frozen=True)
class Draw(Op):
    """A simulator's `ordinal`-th call of its generator, which is the first operand."""

    method: str
    keywords: tuple[str, ...]
    size: Shape
    ordinal: int

    def infer(self, *args: Node) -> tuple[Shape, str]:
        counts = {"binomial", "geometric", "negative_binomial", "poisson", "integers"}
        shape = common_shape(self.size, *(arg.shape for arg in args[1:]))
        return shape, "i" if self.method in counts else "f"

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        generator, rank = arrays[0], len(node.shape)
        given = (lined_up(a, len(x.shape), rank) for a, x in zip(arrays, node.args, strict=True))
        keywords = dict(zip(self.keywords, list(given)[1:], strict=True))
        return getattr(generator.flat[0], self.method)(
            **keywords, size=generator.shape + node.shape
        )


def positions(node: Node) -> Array:
    return np.arange(node.size).reshape(node.shape)


def gather(node: Node, places: Array | Sequence[int] | int) -> Node:
    """The node's elements at these flat positions, taken from as far back as they can be."""
    places = np.asarray(places)
    if isinstance(op := node.op, Gather):
        node, places = node.args[0], op.positions.ravel()[places]
    if node.op == JOIN and places.size:
        ends = np.cumsum([arg.size for arg in node.args])
        first, last = np.searchsorted(ends, [places.min(), places.max()], "right")
        if first == last:
            return gather(node.args[first], places - (ends[first] - node.args[first].size))
    if places.shape == node.shape and (places == positions(node)).all():
        return node
    return make(Gather(places), node)


def join(nodes: Sequence[Node]) -> Node:
    return make(JOIN, *nodes)


def is_assembled(node: Node) -> bool:
    return isinstance(node.op, Gather) and node.args[0].op == JOIN


def written(node: Node, index: Any, new: Node) -> Node:
    """The array after `node[index] = new`. Many writes make one join, not a chain of them."""
    parts, places = [node], positions(node)
    if is_assembled(node):
        parts = [*node.args[0].args]
        places = node.op.apply(np, node, positions(node.args[0])).copy()
    places[index] = positions(new) + sum(part.size for part in parts)
    return gather(join([*parts, new]), places)


def reshaped(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else gather(node, positions(node).reshape(shape))


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else gather(node, np.broadcast_to(positions(node), shape))


def dot(x: Node, y: Node) -> Node:
    return make(DOT, x, y)


def total(node: Node) -> Node:
    """The sum along the last axis."""
    if node.op == MULTIPLY and all(arg.shape[-1:] == node.shape[-1:] for arg in node.args):
        return dot(*node.args)
    return dot(constant(np.ones(node.shape[-1], int if node.kind != "f" else float)), node)
