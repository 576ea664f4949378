"""Runs a graph on many scenarios at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import Input, Node, ordered


def last_uses(nodes: Sequence[Node], kept: Sequence[Node] = ()) -> dict[Node, list[Node]]:
    """For each of the nodes, in their order, the operands that no later one needs."""
    last = {arg: node for node in nodes for arg in node.args}
    for node in kept:
        last.pop(node, None)
    spent: dict[Node, list[Node]] = {}
    for arg, node in last.items():
        spent.setdefault(node, []).append(arg)
    return spent


class Program:
    """Some outputs, with the order in which to compute them and to let go of what is spent."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs, self.nodes = tuple(outputs), ordered(outputs)
        self.names = [node.op.name for node in self.nodes if isinstance(node.op, Input)]
        self._spent = last_uses(self.nodes, outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.outputs,)

    def __call__(self, columns: Mapping[str, Array], depth: int) -> list[Array]:
        """The outputs, from columns with `depth` scenario axes. Each node is computed only along
        the axes on which its own inputs vary."""
        values: dict[Node, Array] = {}
        for node in self.nodes:
            if node.value is not None:
                values[node] = node.value.reshape((1,) * depth + node.shape)
            elif isinstance(node.op, Input):
                values[node] = columns[node.op.name]
            else:
                values[node] = node.op.apply(np, node, *[values[arg] for arg in node.args])
                for arg in self._spent.get(node, ()):
                    del values[arg]
        return [values[output] for output in self.outputs]
