"""Bounds on each node, by interval arithmetic over the feasible actions and the scenarios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, JOIN, Gather
from knightian.trace.graph import Node, ordered
from knightian.trace.kinks import ABSOLUTE, NORM, WALLS, Extreme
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


class Ranges:
    """`data` bounds a node that does not depend on the action. It may read every scenario, so it is
    called only when a bound is needed."""

    def __init__(self, domain: Domain, data: Callable[[Node], Range]) -> None:
        self.domain, self._data = domain, data
        self._known: dict[Node, Range] = {}

    def __call__(self, node: Node) -> Range:
        known = self._known
        for own in ordered([node], lambda each: moves(each) and each not in known):
            if own not in known:
                low, high = self._range(own)
                # NaN in the data, or ∞ − ∞, bounds nothing.
                ends = np.where(low == low, low, -np.inf), np.where(high == high, high, np.inf)
                known[own] = Range(*(np.broadcast_to(1.0 * end, own.shape) for end in ends))
        return known[node]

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
        if op in (ADD, JOIN, LOG_SUM) or isinstance(op, Gather | Extreme):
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
        """Under a budget, what lies above the lower bounds can all go to the best or worst weight."""
        found = Range(*(end.sum(-1) for end in _corners(np.multiply, weights, x)))
        places = np.arange(vector.size) if is_action(vector) else None
        if isinstance(vector.op, Gather) and is_action(vector.args[0]) and vector.op.distinct:
            places = vector.op.positions if len(vector.shape) == 1 else None
        for members, least, most in self.domain.budgets if places is not None else ():
            if not members[places].all():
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
