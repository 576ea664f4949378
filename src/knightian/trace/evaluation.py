"""Runs a graph on many scenarios at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import Input, Node, ordered


class Program:
    """Some outputs, with the order in which to compute them and to let go of what is spent."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs, self.nodes = tuple(outputs), ordered(outputs)
        self.names = [node.op.name for node in self.nodes if isinstance(node.op, Input)]
        last = {arg: node for node in self.nodes for arg in node.args}
        for output in outputs:
            last.pop(output, None)
        self._spent: dict[Node, list[Node]] = {}
        for arg, node in last.items():
            self._spent.setdefault(node, []).append(arg)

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
