"""Proves a graph concave in the action, by the rules of disciplined convex programming.

The rules use each operand's range, and go beyond the usual ones for quadratics, for products of
powers and for logarithms of sums of exponentials. They never claim too much.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.trace.arrays import DOT, JOIN, Gather, broadcast
from knightian.trace.canonical import degree
from knightian.trace.graph import Node, Op, constant, make, ordered, substituted
from knightian.trace.kinks import ABSOLUTE, NORM, WALLS, Extreme, Largest
from knightian.trace.operations import (
    ADD,
    ALL,
    CURVES,
    LOG_SUM,
    MULTIPLY,
    POWER,
    SUBTRACT,
    WHERE,
    Curve,
    power,
    scaled,
    subtract,
)
from knightian.trace.ranges import Ranges
from knightian.trace.selections import boundary
from knightian.trace.tangents import Continued
from knightian.trace.terms import is_action, moves

_YES, _NO = np.array(True), np.array(False)
# Exponents such as α and 1 − α may sum to this much over 1 by rounding.
_ROUNDING = 1e-12
_SHAPED_LIKE: dict[Op, Op] = {ABSOLUTE: power(2.0), NORM: power(0.5)}


class Convexity(NamedTuple):
    """What is known of each element. One that is both convex and concave is affine."""

    convex: Array
    concave: Array

    def __and__(self, other: "Convexity") -> "Convexity":
        return Convexity(self.convex & other.convex, self.concave & other.concave)

    def __neg__(self) -> "Convexity":
        return Convexity(self.concave, self.convex)

    @property
    def affine(self) -> Array:
        return self.convex & self.concave


class Quadratic(NamedTuple):
    """What holds of a quadratic in every scenario. It is `squares` if it is a sum of squares."""

    convex: bool
    concave: bool
    squares: bool


class Prover:
    """`quadratic` examines a single number of degree 2 in the action."""

    def __init__(self, ranges: Ranges, quadratic: Callable[[Node], Quadratic]) -> None:
        self._ranges, self._quadratic = ranges, quadratic
        self._known: dict[Node, Convexity] = {}
        self._degrees: dict[Node, float] = {}
        self._orders: dict[Node, Array] = {}

    def __call__(self, output: Node) -> Convexity:
        nodes, known, degrees = ordered([output], moves), self._known, self._degrees
        for node in nodes:
            degrees[node] = degree(node, [degrees[a] for a in node.args]) if moves(node) else 0
        # Only the whole of a quadratic is worth examining.
        whole = {output, *(arg for node in nodes if degrees[node] > 2 for arg in node.args)}
        for node in nodes:
            own = self._rule(node) if moves(node) and node.args else Convexity(_YES, _YES)
            if (
                degrees[node] == 2
                and node in whole
                and not (node.shape or own.convex or own.concave)
            ):
                own = Convexity(*map(np.array, self._quadratic(node)[:2]))
            unknown = moves(node) and not node.args and not is_action(node)
            known[node] = Convexity(*(np.broadcast_to(f & (not unknown), node.shape) for f in own))
        return known[output]

    def _rule(self, node: Node) -> Convexity:
        op, args = node.op, node.args
        shapes = [self._known[arg] for arg in args]
        x, y = shapes[0], shapes[-1]
        if op == JOIN or isinstance(op, Gather):
            return Convexity(*(op.apply(np, node, *own) for own in zip(*shapes, strict=True)))
        if op in (ADD, SUBTRACT):
            return x & (y if op == ADD else -y)
        if op in (MULTIPLY, DOT) and not all(map(moves, args)):
            own = self._scaled(*sorted(args, key=moves))
            full = np.broadcast_shapes(*(arg.shape for arg in args))
            if op == DOT:
                return Convexity._make(np.broadcast_to(f, full).all(-1) for f in own)
            return own
        if op is WHERE and not moves(args[0]):
            return shapes[1] & y
        if isinstance(op, Extreme):
            return Convexity((x & y).convex & (op.sign > 0), (x & y).concave & (op.sign < 0))
        if isinstance(op, Largest):
            return Convexity(np.array(x.convex.all()), _NO)
        if op == LOG_SUM:
            return Convexity((x & y).convex, _NO)
        if op in WALLS:
            return Convexity(_NO, x.concave)
        if op == NORM and x.convex.all():
            return Convexity(np.array(self._is_squares(args[0])), _NO)
        own = self._composed(node)
        if own.convex.all() or own.concave.all():
            return own
        if op == CURVES["log"]:
            return Convexity(self._log_convex(args[0]), self._order(args[0]) < np.inf)
        if op in (MULTIPLY, POWER) or _exponent(node):
            return own._replace(concave=own.concave | (self._product_order(node) <= 1 + _ROUNDING))
        return own

    def _scaled(self, factor: Node, node: Node) -> Convexity:
        own = self._known[node]
        if own.affine.all():
            return own
        low, high = self._ranges(factor)
        keeps, turns = low >= 0, high <= 0
        return Convexity(
            *(own.affine | (a & keeps) | (b & turns) for a, b in zip(own, -own, strict=True))
        )

    def _composed(self, node: Node) -> Convexity:
        """f(x), from where f rises, falls and bends."""
        op, inner = node.op, self._known[node.args[0]]
        if op == POWER and not moves(node.args[1]):
            low, high = self._ranges(node.args[1])
            positive = self._ranges(node.args[0]).low >= 0
            convex = (inner.convex & (low >= 1)) | (inner.concave & (high <= 0))
            return Convexity(positive & convex, positive & inner.concave & (low >= 0) & (high <= 1))
        if op == POWER and not moves(node.args[0]):
            # 0ʸ is convex too, where it is finite.
            base = self._ranges(node.args[0]).low >= 0
            return Convexity(base & self._known[node.args[1]].affine, _NO)
        curve, operand = _SHAPED_LIKE.get(op, op), node.args[0]
        if isinstance(op, Continued):
            curve, operand = op.curve, make(op.stop, *node.args[:2])
        if not isinstance(curve, Curve):
            return Convexity(_NO, _NO)

        def holds(span: tuple[float, float]) -> Array:
            # Beyond its domain the function is ruin, which keeps it concave if x is.
            if span[0] <= curve.domain[0] and span[1] >= curve.domain[1]:
                return _YES
            if span[0] > span[1]:
                return _NO
            return self._ranges(operand).clipped(curve.domain).within(span)

        def outward(bends: tuple[float, float], along: Array, against: Array) -> Array:
            if not (along | against).any() or not (own := holds(bends)).any() or inner.affine.all():
                return holds(bends) if inner.affine.all() else _NO
            return own & (
                inner.affine | (along & holds(curve.rises)) | (against & holds(curve.falls))
            )

        found = Convexity(outward(curve.convex, *inner), outward(curve.concave, *-inner))
        partial = curve.domain != ALL and not inner.concave.all()
        if partial and (found.convex | found.concave).any():
            defined = inner.concave | self._ranges(operand).within(curve.domain)
            return found & Convexity(defined, defined)
        return found

    def _order(self, node: Node) -> Array:
        """The least γ known for which the node is fᵞ, with f concave and not below 0."""
        for own in ordered([node], lambda each: moves(each) and each not in self._orders):
            if own not in self._orders:
                self._orders[own] = np.broadcast_to(self._own_order(own), own.shape)
        return self._orders[node]

    def _own_order(self, node: Node) -> Array:
        positive = self._ranges(node).low >= 0
        if not moves(node):
            return np.where(positive, 0.0, np.inf)
        op, orders = node.op, [self._orders[arg] for arg in node.args]
        found = self._product_order(node)
        if op == JOIN or isinstance(op, Gather):
            found = op.apply(np, node, *orders)
        elif op in (ADD, DOT):
            # A sum of powers up to 1 is a power mean, which is concave.
            found = np.maximum(*orders) if op == ADD else np.add(*orders).max(-1)
            found = np.where(found <= 1, found, np.inf)
        return np.minimum(found, np.where(positive & self._known[node].concave, 1.0, np.inf))

    def _product_order(self, node: Node) -> Numbers:
        if node.op == MULTIPLY:
            return np.add(*map(self._order, node.args))
        if (exponent := _exponent(node)) < 0:
            return -exponent * self._inverse_order(node.args[0])
        if node.op == POWER and not moves(node.args[1]):
            low, high = self._ranges(node.args[1])
        else:
            low = high = np.array(exponent)
        return (
            np.where(low > 0, high * self._order(node.args[0]), np.inf) if low.max() > 0 else np.inf
        )

    def _inverse_order(self, node: Node) -> float:
        """The same for 1/node, if it is a sum of negative powers: their power mean is concave."""
        orders = [0.0]

        def is_power(own: Node) -> bool:
            if (exponent := _exponent(own)) < 0:
                orders.append(-exponent * self._order(own.args[0]).max())
            return exponent < 0

        return max(orders) if self._is_sum_of(node, is_power) else np.inf

    def _log_convex(self, node: Node) -> Array:
        """Whether it is a sum of exponentials of convex functions, with no negative weight."""
        return np.array(
            self._is_sum_of(
                node, lambda n: n.op == CURVES["exp"] and bool(self._known[n].convex.all())
            )
        )

    def _is_squares(self, node: Node) -> bool:
        if self._is_sum_of(node, lambda n: n.op == power(2.0)):
            return True
        return not node.shape and self._quadratic(node).squares

    def _is_sum_of(self, node: Node, test: Callable[[Node], bool]) -> bool:
        def adds(own: Node) -> bool:
            scales = own.op in (MULTIPLY, DOT) and not all(map(moves, own.args))
            return moves(own) and (scales or own.op in (ADD, JOIN) or isinstance(own.op, Gather))

        return all(
            adds(own) or (test(own) if moves(own) else (self._ranges(own).low >= 0).all())
            for own in ordered([node], adds)
        )


def _exponent(node: Node) -> float:
    """That of a constant power, or else 0."""
    return getattr(node.op, "exponent", None) or 0.0


def pruned(output: Node, ranges: Ranges) -> Node:
    """The graph without the comparisons and kinks that no feasible action crosses."""
    settled: dict[Node, Node] = {}
    for node in ordered([output], moves):
        if node.op is WHERE and not moves(node.args[0]):
            low, high = ranges(node.args[0])
            if low.min() == high.max():
                settled[node.args[0]] = constant(np.full(node.args[0].shape, bool(low.min())))
        elif moves(node) and (edge := boundary(node)):
            low, high = ranges(edge.gap)
            always, never = (low >= 0, high < 0) if edge.closed else (low > 0, high <= 0)
            if (always | never).all():
                settled[node] = constant(np.full(node.shape, always))
        elif moves(node) and (isinstance(node.op, Extreme) or node.op == ABSOLUTE):
            x, y = node.args if node.op != ABSOLUTE else (node.args[0], scaled(node.args[0], -1))
            low, high = ranges(subtract(x, y))
            if (low >= 0).all() or (high <= 0).all():
                first = bool((low >= 0).all()) == (getattr(node.op, "sign", 1) > 0)
                settled[node] = broadcast(x if first else y, node.shape)
    return substituted(output, settled)
