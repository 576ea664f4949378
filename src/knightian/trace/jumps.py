"""The planes in the actions' space at which a utility jumps, whatever the scenario."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, constant, substituted
from knightian.trace.operations import COMPARISONS, Call, operands
from knightian.trace.terms import ACTION, moves
from knightian.trace.utility import Utility

# Each staircase has a step where its argument, less this, is a whole number.
_STAIRS = {"floor": 0.0, "ceil": 0.0, "trunc": 0.0, "_whole": 0.0, "rint": 0.5, "floor_divide": 0.0}
# A slope is measured over a step that no constant beside it can swamp.
STEP = 2.0**400


class Jump(NamedTuple):
    """One at `row`·x = `place`, and again after each `period` if that is finite.

    `closed` says whether the plane itself goes with what lies below it.
    """

    row: Array
    place: float
    period: float = math.inf
    closed: bool = False


def _name(node: Node) -> str:
    return node.op.function.__name__ if isinstance(node.op, Call) else ""


def _is_jump(node: Node) -> bool:
    return node.op in COMPARISONS or _name(node) in _STAIRS


def _flat(utility: Utility) -> list[Node]:
    """The jumps whose argument is affine in the action, and takes nothing else."""
    return [
        node
        for node in filter(_is_jump, utility.steps)
        if node.inputs == {ACTION}
        and all(arg in utility.below_bends or not moves(arg) for arg in node.args)
        and not (_name(node) == "floor_divide" and moves(node.args[1]))
    ]


def jumps(utility: Utility) -> Iterator[Jump]:
    """Each row has a first entry of 1. There are none if any jump moves with the data."""
    if any(_is_jump(node) and node.inputs != {ACTION} for node in utility.steps):
        return
    corners = np.vstack([np.zeros(utility.size), STEP * np.eye(utility.size)])[None]
    for node in _flat(utility):
        sides = operands(node, Program(list(node.args))({ACTION: corners}, 2))
        if node.op in COMPARISONS:
            values = np.subtract(*sides, dtype=float)
        else:
            values = (sides[0] if len(sides) == 1 else np.divide(*sides)) - _STAIRS[_name(node)]
        zero, *ones = values[0].reshape(utility.size + 1, -1)
        for offset, row in zip(zero, np.transpose(ones - zero) / STEP, strict=True):
            if not row.any() or not np.isfinite(offset):
                continue
            slope = row[np.flatnonzero(row)[0]]
            found = Jump(row / slope, -offset / slope + 0.0)
            if isinstance(node.op, Call) and node.op in COMPARISONS:
                compare = node.op.function
                yield found._replace(closed=bool(compare(0, 0) == compare(-slope, 0)))
            else:
                yield found._replace(period=1 / abs(slope))


def frozen(output: Node, action: Array) -> Node:
    """The graph with each of those jumps held on the side that this action is on."""
    nodes = _flat(Utility(output, len(action)))
    values = Program(nodes)({ACTION: action[None, None]}, 2)
    return substituted(
        output, {n: constant(own[0, 0]) for n, own in zip(nodes, values, strict=True)}
    )
