"""Turns a loop over the components of vectors back into arithmetic on the vectors."""

from collections.abc import Hashable, Sequence

import numpy as np

from knightian.trace.arrays import JOIN, Gather, broadcast, dot, gather, join
from knightian.trace.graph import Node, constant, make, ordered, substituted
from knightian.trace.kinks import Extreme
from knightian.trace.operations import ADD, SUBTRACT, ZERO, add, scaled

# Fewer like terms than this cost no more one by one.
_LEAST_PACKED = 3
# Tariffs and taxes have fewer brackets than this, and more are much quicker as a vector.
_MOST_UNPACKED = 16


def packed(output: Node) -> Node:
    """The graph, with like terms of a sum and like elements of an array computed together."""
    nodes, packer = ordered([output]), _Packer()
    # A sum that only continues another is packed as part of that.
    ends = {output, *(arg for node in nodes if not _is_sum(node) for arg in node.args)}
    uses = dict.fromkeys(nodes, 0)
    for arg in (arg for node in nodes for arg in node.args):
        uses[arg] += 1
    ends |= {node for node, count in uses.items() if count > 1}
    new: dict[Node, Node] = {}
    for node in nodes:
        if _is_sum(node) and node in ends:
            new[node] = packer.sum([(sign, new[term]) for sign, term in _summands(node, ends)])
        elif node.op == JOIN:
            new[node] = packer.join([new[arg] for arg in node.args])
        elif not _is_sum(node):
            new[node] = make(node.op, *(new[arg] for arg in node.args)) if node.args else node
    return new[output]


def unpacked(vector: Node) -> list[Node] | None:
    """The elements, if they are kinks of one number at fixed places, as tax brackets are. Only
    side by side can the end of one merge with the start of the next."""
    nodes = ordered([vector], lambda node: node.shape and node.op.elementwise)
    vectors = [node for node in nodes if node.shape]
    if vector.size > _MOST_UNPACKED or not any(isinstance(n.op, Extreme) for n in vectors):
        return None
    if not all(n.shape == vector.shape and (n.op.elementwise or not n.inputs) for n in vectors):
        return None

    def element(i: int) -> Node:
        return substituted(vector, {n: gather(n, i) for n in vectors if not n.inputs})

    return [element(i) for i in range(vector.size)]


def _is_sum(node: Node) -> bool:
    return node.op in (ADD, SUBTRACT) and not node.shape and node.kind == "f"


def _summands(node: Node, ends: set[Node]) -> list[tuple[float, Node]]:
    found, waiting = [], [(1.0, node)]
    while waiting:
        sign, own = waiting.pop()
        if own is node or (_is_sum(own) and own not in ends):
            waiting += [(-sign if own.op == SUBTRACT else sign, own.args[1]), (sign, own.args[0])]
        else:
            found.append((sign, own))
    return found


class _Packer:
    def __init__(self) -> None:
        self._patterns: dict[Node, int] = {}
        self._known: dict[Hashable, int] = {}
        self._vectors: dict[tuple[Node, ...], Node] = {}

    def pattern(self, node: Node) -> int:
        """A number that expressions share if they differ only in their constants and positions."""
        patterns = self._patterns
        for own in ordered([node], lambda each: each not in patterns and each.op.elementwise):
            if own in patterns:
                continue
            key: Hashable = own
            if not own.shape and own.value is not None:
                key = own.kind == "b"
            elif not own.shape and isinstance(own.op, Gather):
                key = Gather, own.args[0]
            elif not own.shape and own.op.elementwise:
                key = own.op, *(patterns[arg] for arg in own.args)
            patterns[own] = self._known.setdefault(key, len(self._known))
        return patterns[node]

    def vector(self, nodes: tuple[Node, ...]) -> Node:
        """Expressions of one pattern as a vector, or as one number if they are all the same."""
        first = nodes[0]
        if all(node is first for node in nodes):
            return first
        if first.value is not None:
            return constant([node.value for node in nodes])
        if isinstance(first.op, Gather):
            return gather(first.args[0], [getattr(node.op, "positions", 0) for node in nodes])
        if nodes not in self._vectors:
            columns = zip(*(node.args for node in nodes), strict=True)
            self._vectors[nodes] = make(first.op, *map(self.vector, columns))
        return self._vectors[nodes]

    def sum(self, terms: Sequence[tuple[float, Node]]) -> Node:
        groups: dict[int, list[tuple[float, Node]]] = {}
        for sign, term in terms:
            groups.setdefault(self.pattern(term), []).append((sign, term))
        result = ZERO
        for group in groups.values():
            signs, nodes = zip(*group, strict=True)
            if len(group) >= _LEAST_PACKED:
                group = [(1.0, dot(constant(signs), broadcast(self.vector(nodes), (len(nodes),))))]
            for sign, term in group:
                result = add(result, scaled(term, sign))
        return result

    def join(self, nodes: Sequence[Node]) -> Node:
        groups: dict[Hashable, list[int]] = {}
        for i, node in enumerate(nodes):
            groups.setdefault(i + 0.5 if node.shape else self.pattern(node), []).append(i)
        starts, parts, places = np.cumsum([0, *(node.size for node in nodes)]), [], []
        for members in groups.values():
            own = tuple(nodes[i] for i in members)
            parts.append(broadcast(self.vector(own), (len(own),)) if len(own) > 1 else own[0])
            places += [np.arange(starts[i], starts[i + 1]) for i in members]
        return gather(join(parts), np.argsort(np.concatenate(places)))
