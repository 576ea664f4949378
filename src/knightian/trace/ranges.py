"""Bounds on each node, by interval arithmetic over the feasible actions and the scenarios."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, JOIN, Gather
from knightian.trace.graph import Node, constant, make, ordered
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM, NORM, WALLS, Extreme, Largest
from knightian.trace.operations import (
    ADD,
    LOG_SUM,
    MULTIPLY,
    POWER,
    SUBTRACT,
    WHERE,
    Curve,
    Span,
    power,
)
from knightian.trace.terms import is_action, moves


class Range(NamedTuple):
    low: Array
    high: Array

    def within(self, span: Span) -> Array:
        return (self.low >= span[0]) & (self.high <= span[1])

    def clipped(self, span: Span) -> "Range":
        return Range(np.clip(self.low, *span), np.clip(self.high, *span))


ANYTHING = Range(np.array(-np.inf), np.array(np.inf))


@dataclass(frozen=True)
class Domain:
    """The actions' bounds, and sets of their coordinates whose sum lies between two numbers."""

    low: Array
    high: Array
    budgets: tuple[tuple[Array, float, float], ...] = ()


def _corners(function: Callable[[Array, Array], Array], x: Range, y: Range) -> Range:
    # Only 0·∞ gives NaN, and an infinite end is never reached.
    ends = np.nan_to_num(
        np.broadcast_arrays(*(function(a, b) for a in x for b in y)), posinf=np.inf, neginf=-np.inf
    )
    return Range(ends.min(0), ends.max(0))


def _curved(curve: Curve, x: Range) -> Range:
    x = x.clipped(curve.domain)
    turn = np.clip(curve.falls[1] if curve.falls[1] == curve.rises[0] else x.low, *x)
    ends = np.array(np.broadcast_arrays(*(curve.value(np, 0.0 + at) for at in (*x, turn))))
    bowl = (curve.falls[0], curve.rises[1]) if curve.falls[1] == curve.rises[0] else curve.rises
    known = (x.within(curve.rises) | x.within(curve.falls) | x.within(bowl)) & ~np.isnan(ends).any(
        0
    )
    most = 1.0 if curve.name in ("sin", "cos") else np.inf
    return Range(np.where(known, ends.min(0), -most), np.where(known, ends.max(0), most))


def magnitude(x: Range) -> Range:
    return Range(np.maximum(np.maximum(x.low, -x.high), 0), np.maximum(-x.low, x.high))


def _is_affine_step(node: Node) -> bool:
    scales = node.op == MULTIPLY and not all(map(moves, node.args))
    return moves(node) and (scales or node.op in (ADD, SUBTRACT))


class Ranges:
    """`data` bounds a node that does not depend on the action. It may read every scenario, so it is
    called only when a bound is needed. `given` are bounds that are known already."""

    def __init__(
        self,
        domain: Domain,
        data: Callable[[Node], Range],
        given: Mapping[Node, Range] | None = None,
    ) -> None:
        self.domain, self._data = domain, data
        self._known: dict[Node, Range] = dict(given or {})
        self._narrowed: set[Node] = set()

    def __call__(self, node: Node) -> Range:
        known = self._known
        for own in ordered([node], lambda each: moves(each) and each not in known):
            if own not in known:
                low, high = self._range(own)
                # NaN in the data, or ∞ − ∞, bounds nothing.
                ends = np.where(low == low, low, -np.inf), np.where(high == high, high, np.inf)
                known[own] = Range(*(np.broadcast_to(1.0 * end, own.shape) for end in ends))
        if node not in self._narrowed:
            self._narrowed.add(node)
            known[node] = self._by_scenario(node, known[node])
        return known[node]

    def _by_scenario(self, node: Node, found: Range) -> Range:
        """Data that rise together, as in a − b·price, are bounded together."""
        if node.op not in (ADD, SUBTRACT) or not moves(node):
            return found
        nodes = ordered([node], _is_affine_step)
        if sum(not moves(own) and own.value is None for own in nodes) < 2:
            return found
        ends: dict[Node, list[Node]] = {}
        for own in nodes:
            if not _is_affine_step(own):
                ends[own] = [*map(constant, self(own))] if moves(own) else [own, own]
                continue
            x, y = (ends[arg] for arg in own.args)
            if own.op == MULTIPLY:
                both = [make(MULTIPLY, a, b) for a, b in zip(x, y, strict=True)]
                ends[own] = [make(op, *both) for op in (MINIMUM, MAXIMUM)]
            else:
                pairs = zip(x, y if own.op == ADD else y[::-1], strict=True)
                ends[own] = [make(own.op, a, b) for a, b in pairs]
        low, high = map(self, ends[node])
        return Range(np.maximum(found.low, low.low), np.minimum(found.high, high.high))

    def _range(self, node: Node) -> Range:
        op = node.op
        if node.value is not None and node.kind != "O":
            return Range(node.value, node.value)
        if is_action(node):
            return Range(self.domain.low, self.domain.high)
        if node.kind == "O" or not (node.args or not moves(node)):
            return ANYTHING
        if not moves(node):
            return self._data(node)
        args = [self._known[arg] for arg in node.args]
        x, y = args[0], args[-1]
        if op in (ADD, JOIN, LOG_SUM) or isinstance(op, Gather | Extreme | Largest):
            return Range(*(op.apply(np, node, *ends) for ends in zip(*args, strict=True)))
        if op == SUBTRACT:
            return Range(x.low - y.high, x.high - y.low)
        if op == MULTIPLY:
            return _corners(np.multiply, x, y)
        if op == DOT:
            return self._contracted(x, y, node.args[1])
        if op == POWER and (x.low >= 0).all():
            return _corners(np.power, x, y)
        if op is WHERE:
            return Range(np.minimum(args[1].low, y.low), np.maximum(args[1].high, y.high))
        if isinstance(op, Curve) or op == NORM:
            return _curved(op if isinstance(op, Curve) else power(0.5), x)
        if op == ABSOLUTE:
            return magnitude(x)
        if op in WALLS:
            return Range(ANYTHING.low, np.zeros(()))
        return Range(np.zeros(()), np.ones(())) if node.kind == "b" else ANYTHING

    def _contracted(self, weights: Range, x: Range, vector: Node) -> Range:
        """Under a budget, what lies above the lower bounds can all go to one extreme weight."""
        found = Range(*(end.sum(-1) for end in _corners(np.multiply, weights, x)))
        places = np.arange(vector.size) if is_action(vector) else None
        if isinstance(vector.op, Gather) and is_action(vector.args[0]) and vector.op.distinct:
            places = vector.op.positions if len(vector.shape) == 1 else None
        for members, least, most in self.domain.budgets if places is not None else ():
            if not members[places].all() or not np.isfinite(self.domain.low[members]).all():
                continue
            floor = self.domain.low[members].sum()
            complete = members.sum() == vector.size
            spare = Range(np.maximum(least - floor, 0) * complete, np.asarray(most - floor))
            rates = Range(weights.low.min(-1), weights.high.max(-1))
            base = _corners(np.multiply, weights, Range(x.low, x.low))
            above = _corners(np.multiply, rates, spare)
            found = Range(
                np.fmax(found.low, base.low.sum(-1) + above.low),
                np.fmin(found.high, base.high.sum(-1) + above.high),
            )
        return found
