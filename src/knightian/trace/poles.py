"""The poles at which a graph falls to −∞, as −1/c does, and the side of each that is ruin."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.edges import Edges, Pole
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, constant, make, ordered
from knightian.trace.operations import MULTIPLY, ONE, WHERE, ZERO, Call, multiply

# Enough to come from the far end of a support to the last digit of an ordinary number.
_HALVINGS = 170
# The most crossings of one pole that are looked at.
_CROSSINGS = 64
# The result is read at these distances from a pole, as shares of the size of what moves.
_DISTANCES = np.array([1e-6, 1e-8, 1e-10])
# What moves counts as at least this large, so that a pole at 0 is approached above rounding.
_LEAST_SIZE = 1e-3
# At a pole the second step changes the result 100 times as much as the first, or more. Rounding in
# 0/0 grows as fast, but stays below this share of the result.
_GROWTH, _NOISE = 10, 1e-3

_TRUE = constant(True)
_AND, _OR, _NOT = map(Call, (np.logical_and, np.logical_or, np.logical_not))


class Paths(NamedTuple):
    """Straight paths between rows of the columns, along which a pole may be met."""

    columns: Mapping[str, Array]
    starts: Array
    ends: Array


def far_side(edges: Edges, pole: Pole, paths: Paths) -> Node | None:
    """A margin that is negative on the far side, if the paths cross the pole and the result falls
    to −∞ there. If it falls on both sides, as −1/c² does, the negative one is the far one."""
    base = _rows(Program([pole.base]), paths.columns)
    path, element = np.nonzero(np.sign(base[paths.starts]) * np.sign(base[paths.ends]) < 0)
    if not len(path):
        return None
    few = np.random.default_rng(0).permutation(len(path))[:_CROSSINGS]
    starts, ends, element = paths.starts[path[few]], paths.ends[path[few]], element[few]
    rising = base[starts, element] < 0
    below, above = (
        {name: a[rows] for name, a in paths.columns.items()}
        for rows in (np.where(rising, starts, ends), np.where(rising, ends, starts))
    )
    negative, positive = _limits(edges.beside_poles, pole.base, element, below, above)
    # Where only one side is unbounded, the code has its own answer for the other.
    both = (negative != 0) & (positive != 0)
    if (positive[both] < 0).all():
        side = 1.0
    elif (negative[both] < 0).all():
        side = -1.0
    else:
        return None
    if not both.any():
        return None
    margin = pole.base if side > 0 else multiply(constant(side), pole.base)
    if not (reached := (side * base > 0).any(0)).all():
        margin = make(WHERE, constant(reached.reshape(margin.shape)), margin, ONE)
    felt = _joined(_AND, pole.condition, _reaching(edges.output)[pole.node])
    always = felt is _TRUE or _rows(Program([felt]), paths.columns).all()
    return margin if always else make(WHERE, felt, margin, ONE)


def _rows(program: Program, columns: Mapping[str, Array]) -> Array:
    count, (output,) = len(next(iter(columns.values()))), program.outputs
    try:
        (found,) = program(columns, 1)
    except Exception:  # A call that cannot be followed may refuse the very end of a support.
        return np.full((count, output.size), np.nan)
    return np.broadcast_to(found, (count, *output.shape)).reshape(count, -1).astype(float)


def _limits(
    result: Program, base: Node, element: Array, below: dict[str, Array], above: dict[str, Array]
) -> Iterator[Array]:
    """On the negative and the positive side of each crossing, the sign of the ∞ that the result
    goes to, or 0 if it stays bounded."""
    rows, program = np.arange(len(element)), Program([base])
    ways = {k: 1.0 * above[k] - below[k] for k in below if (above[k] != below[k]).any()}
    for _ in range(_HALVINGS):
        middle = below | {name: below[name] / 2 + above[name] / 2 for name in ways}
        passed = _rows(program, middle)[rows, element] > 0
        for name in ways:
            own = _across(passed, middle[name])
            below[name] = np.where(own, below[name], middle[name])
            above[name] = np.where(own, middle[name], above[name])
    length = _largest(list(ways.values()))
    size = _largest([below[name] * way / _across(length, way) for name, way in ways.items()])
    unit = np.maximum(size, _LEAST_SIZE * np.minimum(length, 1)) / length
    for side in (-1, 1):
        points = (
            below | {name: below[name] + _across(step, way) * way for name, way in ways.items()}
            for step in side * _DISTANCES[:, None] * unit
        )
        far, near, nearest = (_rows(result, own)[:, 0] for own in points)
        change = np.abs(nearest - near)
        grows = (change > _GROWTH * np.abs(near - far)) & (change > _NOISE * np.abs(far))
        yield np.sign(np.where(np.isinf(nearest), nearest, np.where(grows, nearest - near, 0)))


def _across(each: Array, like: Array) -> Array:
    return each.reshape(-1, *(1,) * (like.ndim - 1))


def _largest(columns: list[Array]) -> Array:
    return np.abs(np.hstack([a.reshape(len(a), -1) for a in columns])).max(-1)


def _joined(op: Call, x: Node, y: Node) -> Node:
    if _TRUE in (x, y):
        return _TRUE if op == _OR else y if x is _TRUE else x
    return x if x is y else make(op, x, y)


def _reaching(output: Node) -> dict[Node, Node]:
    """For each node, whether a scenario selects it and gives it a weight."""
    found = {output: _TRUE}
    for node in reversed(ordered([output])):
        tests = [_TRUE] * len(node.args)
        if node.op is WHERE and not node.args[0].shape:
            tests[1:] = node.args[0], make(_NOT, node.args[0])
        elif node.op == MULTIPLY:
            tests = [
                make(Call(np.not_equal), other, ZERO) if not other.shape else _TRUE
                for other in node.args[::-1]
            ]
        for arg, test in zip(node.args, tests, strict=True):
            own = _joined(_AND, found[node], test)
            found[arg] = _joined(_OR, found.get(arg, own), own)
    return found
