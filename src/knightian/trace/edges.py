"""The edges in a graph beyond which its result is −∞ or undefined, as in log(wealth ≤ 0)."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, constant, make, ordered
from knightian.trace.operations import (
    COMPARISONS,
    DIVIDE,
    ONE,
    POWER,
    WHERE,
    ZERO,
    Call,
    Curve,
    subtract,
)


class Edge(NamedTuple):
    """`margin` is negative beyond the edge. Beyond a `pole`, as in 1/x, there are numbers again."""

    margin: Node
    pole: bool = False


class _Limit(NamedTuple):
    """Where one operand of a node must stay."""

    operand: int
    low: float = 0.0
    high: float = np.inf
    pole: bool = False


def _limit(node: Node) -> _Limit | None:
    op = node.op
    if isinstance(op, Curve) and np.isfinite(op.domain).any():
        return _Limit(0, *op.domain)
    if op == DIVIDE:
        return _Limit(1, pole=True)
    if op != POWER and getattr(op, "exponent", None) is None:
        return None
    exponent = op.exponent if isinstance(op, Curve) else node.args[1].value
    if exponent is None or np.any(exponent % 1):
        return _Limit(0)
    return _Limit(0, pole=True) if np.all(exponent < 0) else None


def _is_endless(node: Node) -> bool:
    return node.value is not None and node.kind == "f" and bool(np.isinf(node.value).all())


def _clipped(x: Node, limit: _Limit) -> Node:
    above = make(Call(np.maximum), x, constant(limit.low))
    return make(Call(np.minimum), above, constant(limit.high))


def _inside(x: Node, limit: _Limit) -> Node:
    beyond = make(Call(np.not_equal), x, _clipped(x, limit))
    return make(WHERE, beyond, constant(min(limit.low + 1, (limit.low + limit.high) / 2)), x)


class Edges:
    def __init__(self, output: Node) -> None:
        self.output, self._nodes = output, ordered([output])

    @cached_property
    def every(self) -> list[Edge]:
        return [edge for edge in dict.fromkeys(self._edges()) if edge.margin.inputs]

    def _edges(self) -> Iterator[Edge]:
        for node in self._nodes:
            if (limit := _limit(node)) is not None:
                x = node.args[limit.operand]
                yield Edge(subtract(x, constant(limit.low) if limit.low else ZERO), limit.pole)
                if limit.high < np.inf:
                    yield Edge(subtract(constant(limit.high), x))
            elif node.op is WHERE and any(map(_is_endless, node.args[1:])):
                # Either side may be the ruinous one, which the result will show.
                for test in ordered(node.args[:1], lambda each: each.kind == "b"):
                    if test.op in COMPARISONS:
                        yield from (Edge(subtract(*own)) for own in (test.args, test.args[::-1]))

    def _rebuilt(self, moved: Callable[[Node, _Limit], Node], poles: bool, finite: bool) -> Program:
        new: dict[Node, Node] = {}
        for node in self._nodes:
            args = [new[arg] for arg in node.args]
            if (limit := _limit(node)) is not None and (poles or not limit.pole):
                args[limit.operand] = moved(args[limit.operand], limit)
            if finite and node.op is WHERE:
                args = [ONE if _is_endless(arg) else arg for arg in args]
            new[node] = make(node.op, *args) if args else node
        return Program([new[self.output]])

    @cached_property
    def at_edge(self) -> Program:
        """The result if whatever has left its domain stops at the edge. That is −∞ for ruin."""
        return self._rebuilt(_clipped, False, False)

    @cached_property
    def at_pole(self) -> Program:
        """The same, if it stops at a pole as well."""
        return self._rebuilt(_clipped, True, False)

    @cached_property
    def spared(self) -> Program:
        """The result if no edge did harm. Where that is not finite, something has overflowed."""
        return self._rebuilt(_inside, False, True)
