"""The rounding in a graph, and how near it can go to a 0/0 before that is all that is left.

The rounding is measured as in Vignes's CESTAC: each operation's last digits are changed at random,
and the results are compared.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, constant, make, ordered, substituted
from knightian.trace.operations import (
    ADD,
    CURVES,
    MULTIPLY,
    POWER,
    SUBTRACT,
    curve,
    is_number,
    multiply,
    scaled,
)

# The approach, as shares of an ordinary step, down to the last digit.
SHARES = 10.0 ** -np.arange(16)
# Each result is changed by up to this share, a few roundings, in so many runs.
_JITTER, _RUNS = 1e-15, 3
# Digits are being cancelled if the rounding grows this many times more than the result does.
_AMPLIFIED = 1e4
# A result has a limit if each step moves it by less than this share of the last. A logarithm's
# steps are equal.
SHRINKING = 0.9
# A change is real if it is this many times the rounding that so few runs have shown.
_ABOVE_NOISE = 100
# At these of the `SHARES` a smooth term has settled, and the variable still has digits to spare.
_CLOSE = slice(9, 12)


class Approach(NamedTuple):
    """Whether rounding takes over on the way, and the one of `SHARES` at which the result is then
    closest to its limit. That is `None` if it has none."""

    cancels: bool = False
    sound: int | None = None


def with_rounding(output: Node, columns: Mapping[str, Array], depth: int) -> tuple[Array, Array]:
    """The result in each scenario, and about the most that rounding has moved it."""
    u, *others = Program([output, *(jittered(output, _JITTER, run) for run in range(_RUNS))])(
        columns, depth
    )
    return u, np.nan_to_num(np.abs(np.array(others) - 1.0 * u).max(0), nan=np.inf)


def approach(output: Node, columns: Mapping[str, Array]) -> Approach:
    """The columns' axes are the `SHARES`, and then some scenarios."""
    whole = _approach(output, columns)
    if whole.sound is None or output.op not in (ADD, SUBTRACT):
        return whole
    # One term's rounding can hide the slow growth of another, so the others are looked at alone.
    nodes = ordered([output], lambda node: node.op in (ADD, SUBTRACT))
    terms = {node: _approach(node, columns) for node in nodes if node.op not in (ADD, SUBTRACT)}
    if any(own.cancels and own.sound is None for own in terms.values()):
        return whole
    zeros = {node: constant(np.zeros(node.shape)) for node, own in terms.items() if own.cancels}
    _, noise, change = _on_the_way(substituted(output, zeros), columns)
    steady = change[1:] >= SHRINKING * change[:-1]
    grows = steady & (change[1:] > _ABOVE_NOISE * noise[2:])
    return Approach(cancels=True) if grows[_CLOSE].all(0).any() else whole


def _on_the_way(output: Node, columns: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The result and its rounding at each of the `SHARES`, and the changes from one to the next."""
    u, noise = (
        np.broadcast_to(a.reshape(len(a), -1), (len(SHARES), a[0].size))
        for a in with_rounding(output, columns, 2)
    )
    return u, noise, np.nan_to_num(np.abs(np.diff(u, axis=0)), nan=np.inf)


def _approach(output: Node, columns: Mapping[str, Array]) -> Approach:
    u, noise, change = _on_the_way(output, columns)
    best, rows = (change + noise[:-1]).argmin(0), np.arange(u.shape[1])
    settles = (best >= 2) & (change[best - 1, rows] < SHRINKING * change[best - 2, rows])
    # A slow term, such as a logarithm, may show only once the rest has settled.
    later = np.arange(len(change))[:, None] > best
    settles &= ~(later & (change > change[best, rows] + _ABOVE_NOISE * noise[1:])).any(0)
    ordinary = noise[0] + _JITTER * np.abs(u)
    cancels = (noise > _AMPLIFIED * ordinary).any(0)
    if not cancels.any() or not settles[cancels].all():
        return Approach(bool(cancels.any()))
    return Approach(True, int(np.median(best[cancels])))


def with_expm1(output: Node) -> Node:
    """The same expression, in which 1 − eˣ and 1 − (1 + r)ⁿ keep their digits."""
    exact = {}
    for node in ordered([output]):
        for sign in (1, -1) if node.op == SUBTRACT else ():
            power, one = node.args[::sign]
            if is_number(one, 1) and not one.shape and (log := _logarithm(power)) is not None:
                exact[node] = scaled(curve("expm1", log), sign)
    return substituted(output, exact)


def _logarithm(node: Node) -> Node | None:
    if node.op == CURVES["exp"]:
        return node.args[0]
    fixed = getattr(node.op, "exponent", None)
    if (fixed is None and node.op != POWER) or (base := node.args[0]).op not in (ADD, SUBTRACT):
        return None
    exponent = node.args[1] if fixed is None else constant(fixed)
    for one, rest in (base.args, base.args[::-1]) if base.op == ADD else (base.args,):
        if is_number(one, 1) and not one.shape:
            return multiply(exponent, curve("log1p", scaled(rest, 1 if base.op == ADD else -1)))
    return None


def jittered(output: Node, share: float, seed: int = 0) -> Node:
    """The graph with each result changed by up to this share, which may be negative."""
    new: dict[Node, Node] = {}
    rng = np.random.default_rng(seed)
    for node in ordered([output]):
        new[node] = make(node.op, *(new[arg] for arg in node.args)) if node.args else node
        if node.args and node.kind == "f":
            new[node] = make(MULTIPLY, new[node], constant(1 + share * rng.uniform(-1, 1)))
    return new[output]
