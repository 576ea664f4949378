"""The edges in a graph beyond which its result is −∞ or undefined, as in log(wealth ≤ 0)."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knightian.trace.arrays import JOIN, Along, Gather
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, constant, make, ordered
from knightian.trace.kinks import ABSOLUTE
from knightian.trace.operations import (
    COMPARISONS,
    DIVIDE,
    MULTIPLY,
    ONE,
    POWER,
    WHERE,
    ZERO,
    Call,
    Curve,
    subtract,
)

_LESS = Call(np.less), Call(np.less_equal)
# These are the more often true, the more often their operands are.
_KEEPING = Call(np.logical_and), Call(np.logical_or), Along("any"), Along("all"), JOIN


class Edge(NamedTuple):
    """`margin` is negative beyond the edge. Beyond a `pole`, as in 1/x, there are numbers again."""

    margin: Node
    pole: bool = False


class Pole(NamedTuple):
    """`node` is infinite where `base` is 0, in the scenarios that meet the `condition`."""

    node: Node
    base: Node
    condition: Node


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


def _factors(node: Node, sign: int, condition: Node) -> Iterator[tuple[Node, Node]]:
    """What makes a node 0 by changing sign, as c does in 2·c², each with the condition for that.
    With a `sign` of −1, the node is a power, and it is what makes that infinite."""
    waiting, seen = [(node, sign, condition)], set()
    while waiting:
        node, sign, condition = waiting.pop()
        if node in seen or not node.inputs:
            continue
        seen.add(node)
        own = getattr(node.op, "exponent", None)
        if own is not None or node.op == POWER:
            exponent = node.args[1] if own is None else constant(own)
            test = make(Call(np.greater if sign > 0 else np.less), exponent, ZERO)
            if test.value is None and not test.shape:
                condition = make(Call(np.logical_and), condition, test)
            passes, fixed = test.value, exponent.value
            if passes is None or fixed is None or (passes.all() and not np.all(fixed % 1)):
                waiting.append((node.args[0], 1, condition))
        elif node.op in (MULTIPLY, ABSOLUTE, DIVIDE):
            waiting += [(arg, 1, condition) for arg in node.args[: 1 if node.op == DIVIDE else 2]]
        else:
            yield node, condition


def _is_endless(node: Node) -> bool:
    return node.value is not None and node.kind == "f" and bool(np.isinf(node.value).all())


def _margins(condition: Node, ruinous: bool) -> Iterator[Node]:
    """For each comparison, what is negative where it makes the condition `ruinous`."""
    waiting, seen = [(condition, ruinous)], set()
    while waiting:
        node, truth = own = waiting.pop()
        if own in seen or node.kind != "b":
            continue
        seen.add(own)
        if node.op in COMPARISONS:
            yield subtract(*node.args[:: 1 if (node.op in _LESS) == truth else -1])
        elif node.op in _KEEPING or isinstance(node.op, Gather):
            waiting += [(arg, truth) for arg in node.args]
        elif node.op == Call(np.logical_not):
            waiting.append((node.args[0], not truth))
        else:  # Either side may be the ruinous one, which the result will show.
            waiting += [(arg, each) for arg in node.args for each in (True, False)]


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
                yield from map(Edge, _margins(node.args[0], _is_endless(node.args[1])))

    @cached_property
    def poles(self) -> list[Pole]:
        """Where a quotient or a whole power may be infinite, with numbers again beyond."""
        return [
            Pole(node, *factor)
            for node in self._nodes
            if node.op in (DIVIDE, POWER) or getattr(node.op, "exponent", None) is not None
            for factor in _factors(
                *((node.args[1], 1) if node.op == DIVIDE else (node, -1)), constant(True)
            )
        ]

    def _rebuilt(
        self, moved: Callable[[Node, _Limit], Node], finite: bool, powers: bool = False
    ) -> Program:
        new: dict[Node, Node] = {}
        for node in self._nodes:
            args = [new[arg] for arg in node.args]
            if (limit := _limit(node)) is not None and not limit.pole:
                own = moved(args[limit.operand], limit)
                if powers and node.op == POWER:
                    own = make(WHERE, make(Call(np.isnan), make(POWER, *args)), own, args[0])
                args[limit.operand] = own
            if finite and node.op is WHERE:
                args = [ONE if _is_endless(arg) else arg for arg in args]
            new[node] = make(node.op, *args) if args else node
        return Program([new[self.output]])

    @cached_property
    def at_edge(self) -> Program:
        """The result if whatever has left its domain stops at the edge. That is −∞ for ruin."""
        return self._rebuilt(_clipped, False)

    @cached_property
    def spared(self) -> Program:
        """The result if no edge did harm. Where that is not finite, something has overflowed."""
        return self._rebuilt(_inside, True)

    @cached_property
    def beside_poles(self) -> Program:
        """The same, except that a power keeps any number that it has below 0."""
        return self._rebuilt(_inside, True, powers=True)
