"""A curve that stops at a kink, as one that goes on along its tangent, less that tangent.

Log above a floor and a line below it is concave, but log(max(c, floor)) is not. The continued curve
keeps the curve's own shape, and what is left is a plain kink that merges with the line's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.trace.canonical import Rewriter
from knightian.trace.contraction import multiplied
from knightian.trace.graph import Node, constant, make, ordered, substituted
from knightian.trace.kinks import Extreme
from knightian.trace.operations import (
    ONE,
    Bend,
    Curve,
    Smooth,
    add,
    divide,
    is_number,
    multiply,
    raised,
    scaled,
    subtract,
)
from knightian.trace.terms import lone, moves, times


@dataclass(frozen=True)
class Continued(Smooth):
    """Of (x, s, f′(s)): the curve f where `stop` takes x, and its tangent at s elsewhere. Only x
    depends on the action. The tangent may be known to be `level`."""

    curve: Curve
    stop: Extreme
    level: bool = False

    def _inner(self, xp: Any, *arrays: Array, result: Array | None = None) -> tuple[Array, Array]:
        inner = (xp.maximum if self.stop.sign > 0 else xp.minimum)(arrays[0], 1.0 * arrays[1])
        return inner, result if self.level and result is not None else self.curve.value(xp, inner)

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        inner, value = self._inner(xp, *arrays)
        return value if self.level else value + arrays[2] * (arrays[0] - inner)

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        inner, value = self._inner(np, *arrays, result=result)
        return self.curve.slope(0, value, inner)

    def bends(self, result: Array, *arrays: Array) -> list[Bend]:
        inner, value = self._inner(np, *arrays, result=result)
        size = [self.curve.second(inner, value), 1.0 * (inner == arrays[0])]
        return [Bend(size, (1, 0, 0), (1, 0, 0))]


def _slope(curve: Curve, at: Node) -> Node | None:
    """Written out where it can be, so that it cancels against the user's own formula."""
    if at.value is not None:
        x = 1.0 * at.value
        return constant(multiplied(curve.slope(0, curve.value(np, x), x)))
    if curve.exponent is not None:
        return scaled(raised(at, curve.exponent - 1), curve.exponent)
    known = {"log": divide(ONE, at), "log1p": divide(ONE, add(ONE, at)), "exp": make(curve, at)}
    return known.get(curve.name)


def continued(output: Node, rewriter: Rewriter, level: bool = False) -> Node:
    """The same function, with each curve of a kink continued, or only those that stop where they
    are `level`. Such a one, like max(x, 0)², has no corner to round."""
    replaced = {}
    for node in ordered([output], moves):
        if not (moves(node) and isinstance(node.op, Curve)):
            continue
        own = lone(rewriter.terms(node.args[0]))
        if own is None or not isinstance(stop := own[1].op, Extreme):
            continue
        (a, kink, b), (t, z) = own, sorted(own[1].args, key=moves)
        low, high = rewriter.ranges(a)
        if moves(t) or not ((low > 0).all() or (high < 0).all()):
            continue
        x, end = (add(times(a, side), b) for side in (z, t))
        slope = _slope(node.op, end)
        if slope is None or not all(np.isfinite(rewriter.ranges(n)).all() for n in (slope, end)):
            continue
        flat = is_number(rewriter.node(slope), 0) and (node.op.exponent or 0) >= 2
        op = Continued(node.op, Extreme(stop.sign if (low > 0).all() else -stop.sign), flat)
        if flat:
            replaced[node] = make(op, x, end, slope)
        elif not level:
            tangent = multiply(times(slope, a), subtract(z, kink))
            replaced[node] = subtract(make(op, x, end, slope), tangent)
    return rewriter.node(substituted(output, replaced)) if replaced else output
