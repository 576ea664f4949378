"""By how much a condition holds: a number that is at least 0 just where it is true."""

from collections.abc import Collection
from functools import reduce

import numpy as np

from knightian.trace.arrays import JOIN, Along, Gather, broadcast, gather, positions
from knightian.trace.graph import Node, constant, make
from knightian.trace.kinks import MAXIMUM, MINIMUM, Extreme
from knightian.trace.operations import MULTIPLY, WHERE, Call, is_number, subtract
from knightian.trace.selections import boundary

# The margin of a condition that no action can change. Its square is still a number.
SURE = 1e30
_BOTH, _EITHER = (
    (Call(np.logical_and), Call(np.bitwise_and), MULTIPLY, Along("all")),
    (Call(np.logical_or), Call(np.bitwise_or), Along("any")),
)


class _NoMargin(Exception):
    pass


def is_truth(node: Node) -> bool:
    """Whether it is a truth value, or one turned into 0 and 1."""
    if node.kind == "b":
        return True
    if node.value is not None:
        return bool(np.isin(node.value, (0, 1)).all())
    carries = node.op in (MULTIPLY, JOIN, WHERE) or isinstance(node.op, Gather)
    return carries and all(map(is_truth, node.args))


def margin(condition: Node, actions: Collection[str], holds: bool, step: float) -> Node | None:
    """The margin by which a condition `holds`, or fails, if it is made of comparisons. A strict one
    must hold by this `step`."""
    try:
        return broadcast(_Margins(actions, step).of(condition, holds), condition.shape)
    except _NoMargin:
        return None


class _Margins:
    def __init__(self, actions: Collection[str], step: float) -> None:
        self.actions, self.step = actions, step

    def of(self, node: Node, holds: bool) -> Node:
        op, args = node.op, node.args
        if node.inputs.isdisjoint(self.actions):
            sure = SURE if holds else -SURE
            true = make(Call(np.not_equal), node, constant(0))
            return make(WHERE, true, constant(sure), constant(-sure))
        if (edge := boundary(node)) is not None:
            return self._above(*(edge if holds else edge.opposite))
        if op == Call(np.logical_not):
            return self.of(args[0], not holds)
        if op in (Call(np.equal), Call(np.not_equal)):
            same = holds == (op == Call(np.equal))
            return _joined([self._above(x, y, same) for x, y in (args, args[::-1])], same)
        if op == JOIN or isinstance(op, Gather):
            return make(op, *(broadcast(self.of(arg, holds), arg.shape) for arg in args))
        if op is WHERE:
            sides = (
                _joined([self.of(args[0], taken), self.of(side, holds)], True)
                for taken, side in ((True, args[1]), (False, args[2]))
            )
            return self._selected(args, holds) or _joined(list(sides), False)
        if op in (*_BOTH, *_EITHER) and all(map(is_truth, args)):
            parts = [self.of(arg, holds) for arg in args]
            if isinstance(op, Along):
                whole = broadcast(parts[0], args[0].shape)
                parts = [gather(whole, own) for own in np.moveaxis(positions(whole), -1, 0)]
            return _joined(parts, holds == (op in _BOTH))
        raise _NoMargin

    def _selected(self, args: tuple[Node, ...], holds: bool) -> Node | None:
        """Python's `and` and `or` are selections with one side settled, and need the condition
        only once."""
        for taken, settled, other in ((True, args[1], args[2]), (False, args[2], args[1])):
            if settled is args[0] or (settled.value is not None and not settled.shape):
                enough = (taken if settled is args[0] else bool(settled.value)) == holds
                return _joined(
                    [self.of(args[0], taken == enough), self.of(other, holds)], not enough
                )
        return None

    def _above(self, high: Node, low: Node, closed: bool) -> Node:
        """A comparison goes through min and max, so that `min(stock, demand) >= demand` is not
        left with a margin that is 0 wherever it holds."""
        if high is low:
            return constant(SURE if closed else -SURE)
        if (high.inputs | low.inputs).isdisjoint(self.actions):
            return self.of(make(Call(np.greater_equal if closed else np.greater), high, low), True)
        if isinstance(high.op, Extreme):
            return _joined([self._above(x, low, closed) for x in high.args], high.op.sign < 0)
        if isinstance(low.op, Extreme):
            return _joined([self._above(high, x, closed) for x in low.args], low.op.sign > 0)
        gap = subtract(high, low)
        return gap if closed or not self.step else subtract(gap, constant(self.step))


def _joined(parts: list[Node], every: bool) -> Node:
    """The margin by which every part holds, or else any."""
    idle = SURE if every else -SURE
    if any(is_number(part, -idle) for part in parts):
        return constant(-idle)
    parts = [part for part in parts if not is_number(part, idle)] or [constant(idle)]
    while len(parts) > 1:  # In pairs, so that the rounding of many corners does not pile up.
        pairs = [parts[i : i + 2] for i in range(0, len(parts), 2)]
        parts = [reduce(lambda x, y: make(MINIMUM if every else MAXIMUM, x, y), p) for p in pairs]
    return parts[0]
