"""Tests whether two expressions are the same by running them on random numbers.

Arithmetic is run as it is, so by the Schwartz–Zippel lemma polynomials that agree here are
identical. Every other operation is replaced by an arbitrary function of its operands, since a real
one may be flat where the numbers happen to fall.
"""

import math
from collections.abc import Sequence

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, JOIN, Gather
from knightian.trace.graph import Node, Op, lined_up, make, ordered
from knightian.trace.kinks import MAXIMUM, MINIMUM, Extreme
from knightian.trace.operations import (
    ADD,
    COMPARISONS,
    DIVIDE,
    MULTIPLY,
    SUBTRACT,
    WHERE,
    operands,
    power,
)

_TRIALS = 3
# A difference below this share of its terms is rounding, such as that of 0.1·3 against 0.3.
_ROUNDING = 1e-12
# Operands are seen on a logarithmic scale down to 1/this, so that tiny ones do not look constant.
_MAGNIFIED = 1e30
_POLYNOMIAL = MULTIPLY, DIVIDE, DOT, JOIN, *map(power, (-1.0, 2.0, 3.0))


def _is_steady(values: Array) -> bool:
    return bool((np.abs(1.0 * values - values[:1]) <= _ROUNDING * np.abs(values[:1])).all())


def _extreme_of(node: Node) -> Node | None:
    """`x if x < y else y` and its kin, as the minimum or maximum that they are."""
    if node.op is not WHERE or (test := node.args[0]).op not in COMPARISONS:
        return None
    if set(test.args) != set(sides := node.args[1:]):
        return None
    larger = ("greater" in getattr(test.op, "function", np.less).__name__) == (test.args == sides)
    return make(MAXIMUM if larger else MINIMUM, *sides)


class Identities:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._values: dict[Node, Array] = {}
        self._phases: dict[Op, float] = {}

    def values(self, node: Node) -> Array:
        """The expression in each trial, along the first axis."""
        for own in ordered([node], lambda each: each not in self._values):
            if own not in self._values:
                self._values[own] = self._value(own, [self._values[arg] for arg in own.args])
        return self._values[node]

    def _value(self, node: Node, args: list[Array]) -> Array:
        op = node.op
        if node.value is not None:
            return node.value[None]
        if op in _POLYNOMIAL or isinstance(op, Gather):
            return op.apply(np, node, *args)
        if not op.elementwise:
            return self._rng.uniform(0.5, 1.5, (_TRIALS, *node.shape))
        lined = operands(node, args)
        if (extreme := _extreme_of(node)) is not None:
            op, node, args, lined = extreme.op, extreme, args[1:], lined[1:]
        if op in (ADD, SUBTRACT):
            result = op.apply(np, node, *args)
            return result * ~(np.abs(result) < _ROUNDING * np.abs(1.0 * lined[0]))
        if isinstance(op, Extreme) and _is_steady(1.0 * lined[0] - lined[1]):
            return op.apply(np, node, *args)
        if node.kind == "f" and all(a.dtype.kind == "f" and _is_steady(a) for a in args):
            return op.apply(np, node, *args)
        phase = self._phases.setdefault(op, self._rng.uniform(0, 6))
        if isinstance(op, Extreme):  # The order of its operands means nothing.
            lined = [np.minimum(*lined), np.maximum(*lined)]
        mixed = sum(np.arcsinh(_MAGNIFIED * a) * (1 + i * math.e) for i, a in enumerate(lined))
        return 1 + np.sin(phase + mixed) / 2

    def cancel(self, nodes: Sequence[Node]) -> bool:
        """Whether the expressions sum to 0 whatever their inputs are."""
        rank = max((len(node.shape) for node in nodes), default=0)
        values = [lined_up(1.0 * self.values(node), len(node.shape), rank) for node in nodes]
        total = np.abs(sum(values))
        return bool(np.all(np.isfinite(total) & (total <= _ROUNDING * sum(map(np.abs, values)))))

    def steady(self, node: Node) -> Array | None:
        """The expression's value, if that is the same whatever its inputs are."""
        values = self.values(node)
        return values[0] if _is_steady(values) else None

    def direction(self, node: Node) -> float:
        """A number that expressions share if one is a constant times the other."""
        values = 1.0 * self.values(node).reshape(-1, node.size)[:, 0]
        return float(f"{values[-1] / values[0]:.8g}")
