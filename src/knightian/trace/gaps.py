"""Where a graph changes its behaviour: expressions that cross zero at each jump, kink and peak."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import partial

import numpy as np

from knightian.trace.arrays import DOT, JOIN, Along, Draw, Gather, Opaque, reshaped, total
from knightian.trace.calls import converted
from knightian.trace.graph import Node, constant, make, ordered, substituted
from knightian.trace.kinks import ABSOLUTE, Extreme
from knightian.trace.library import Interpolation
from knightian.trace.operations import (
    ADD,
    COMPARISONS,
    DIVIDE,
    MULTIPLY,
    POWER,
    SUBTRACT,
    WHERE,
    Call,
    Curve,
    curve,
    scaled,
    subtract,
)

_TESTS = COMPARISONS | {Call(np.equal), Call(np.not_equal)}
_SIGNS = frozenset(map(Call, (np.sign, np.signbit, np.heaviside)))
_STAIRS = frozenset(["floor", "ceil", "rint", "trunc", "_whole", "remainder", "floor_divide"])
# How far above its rounded value a number is at the ends of its step.
_ROUNDINGS = {"rint": [-0.5, 0.5], "floor": [0.0, 1.0], "ceil": [-1.0, 0.0]}
_ROUNDINGS |= {name: [-1.0, 0.0, 1.0] for name in ("trunc", "_whole")}
# Each of these is flat or straight on both sides of 0, like a rounded jump or kink.
_SIGMOIDS = frozenset(["tanh", "arctan", "expit", "log_expit", "ndtr", "log_ndtr", "erf"])
_EVEN = (2, 4, 6, 8)
_EXTREMES = frozenset(map(Along, ("max", "min")))
_ARITHMETIC = frozenset([ADD, SUBTRACT, MULTIPLY, DIVIDE])
# An expression with more smooth branches than this is taken whole.
_MOST_BRANCHES = 64


class Sharpness(IntEnum):
    """Neighbouring points show a lone kink. They need not show a peak, or what follows a jump."""

    KINK = 0
    PEAK = 1
    JUMP = 2


def gaps(outputs: Iterable[Node]) -> dict[Node, Sharpness]:
    """The gaps behind some outputs, less those that cannot be computed on whole arrays."""
    outputs = list(outputs)
    nodes = ordered(outputs)
    # A kink inside a comparison changes nothing until that does.
    felt = set(ordered(outputs, lambda node: node.op not in _TESTS))
    bent: set[Node] = set()
    for node in reversed(nodes):
        bent.update(node.args if node in bent or _bends(node) else node.args[1:] * _divides(node))
    branches: dict[Node, list[Node]] = {}
    hidden: set[Node] = set()
    found: dict[Node, Sharpness] = {}
    for node in nodes:
        if isinstance(node.op, Opaque | Draw) or not hidden.isdisjoint(node.args):
            hidden.add(node)
            continue
        for gap, sharpness in _own_gaps(node, node in bent):
            shown = node in felt or sharpness > Sharpness.KINK
            for branch in _branches(gap, branches) if shown else ():
                if branch.op == SUBTRACT and (twin := make(SUBTRACT, *branch.args[::-1])) in found:
                    branch = twin
                if branch.inputs:
                    found[branch] = max(sharpness, found.get(branch, sharpness))
    return found


def centres(sharp: Iterable[Node]) -> list[Node]:
    """What is squared within these gaps. A region inside one, however small, lies round where that
    is zero, and a band's centre is straight where its gap is not."""
    found: list[Node] = []
    for node in ordered(sharp):
        if isinstance(node.op, Curve) and node.op.exponent in _EVEN:
            found += node.args
        elif node.op in (MULTIPLY, DOT) and node.args[0] in ordered(node.args[1:]):
            found.append(node.args[0])
        elif node.op in (MULTIPLY, DOT) and node.args[1] in ordered(node.args[:1]):
            found.append(node.args[1])
    return [converted(node, float) for node in found if node.inputs and node.kind in "if"]


def encloses(found: Mapping[Node, Sharpness]) -> bool:
    """Whether these gaps can cut off a small region: as a peak, a curved jump, or a kink that lies
    at some distance from a centre."""
    jumps = [node for node, own in found.items() if own == Sharpness.JUMP]
    distances = centres(found) or [node for node in ordered(found) if node.op == ABSOLUTE]
    return Sharpness.PEAK in found.values() or not is_straight(jumps) or bool(distances)


def rounding_tests(reading: Node, seen: object) -> list[Node]:
    """Comparisons that change where a rounded reading begins and ceases to be the one `seen`."""
    if reading.kind not in "if" or np.asarray(seen).dtype.kind not in "iuf":
        return []
    found = []
    for node in ordered([reading]):
        for offset in _ROUNDINGS.get(_name(node), ()):
            moved = subtract(converted(node.args[0], float), constant(offset))
            smooth = substituted(reading, {node: moved})
            found.append(make(Call(np.greater), smooth, constant(np.asarray(seen, float))))
    return found


def hides(outputs: Iterable[Node]) -> bool:
    """Whether the outputs can have features that no gap shows."""
    return any(isinstance(node.op, Opaque) or _name(node) in _STAIRS for node in ordered(outputs))


def is_straight(nodes: Iterable[Node], within: Collection[str] | None = None) -> bool:
    """Whether these are affine in all the names `within` together, or else in each input alone."""

    def moves(node: Node) -> bool:
        return bool(node.inputs) if within is None else not node.inputs.isdisjoint(within)

    def straight(node: Node) -> bool:
        if node.op in (MULTIPLY, DOT):
            x, y = node.args
            return x.inputs.isdisjoint(y.inputs) if within is None else not (moves(x) and moves(y))
        if node.op == DIVIDE:
            return not moves(node.args[1])
        return not node.args or node.op in (ADD, SUBTRACT, JOIN) or isinstance(node.op, Gather)

    return all(map(straight, filter(moves, ordered(nodes))))


def _name(node: Node) -> str:
    return getattr(getattr(node.op, "function", None), "__name__", "")


def _bends(node: Node) -> bool:
    return isinstance(node.op, Curve) or node.op == POWER


def _divides(node: Node) -> bool:
    return node.op == DIVIDE


def _own_gaps(node: Node, bent: bool) -> Iterator[tuple[Node, Sharpness]]:
    """`bent` is whether the node's value goes on through a curve, which can make a bowl a spike."""
    if not node.args or any(arg.kind in "Ob" for arg in node.args):
        return
    op, x = node.op, converted(node.args[0], float)
    function = getattr(op, "function", None)
    if op in _TESTS or isinstance(op, Extreme):
        gap = subtract(x, converted(node.args[1], float))
        if op in COMPARISONS and _counts(node):
            # Between two whole numbers, so that no outcome lies on the boundary.
            gap = subtract(gap, constant(0.5 if function in (np.greater, np.less_equal) else -0.5))
        yield gap, Sharpness.JUMP if op in _TESTS else Sharpness.KINK
    elif op in _SIGNS:
        yield x, Sharpness.JUMP
    elif op == ABSOLUTE:
        yield x, Sharpness.PEAK if bent else Sharpness.KINK
    elif isinstance(op, Curve) and op.name in _SIGMOIDS:
        yield x, Sharpness.KINK
    elif isinstance(op, Curve) and bent and (op.name == "cosh" or op.exponent in _EVEN):
        yield x, Sharpness.PEAK
    elif isinstance(op, Curve) and bent and op.name in ("sin", "cos"):
        yield curve("cos" if op.name == "sin" else "sin", x), Sharpness.PEAK
    elif op in _EXTREMES:
        # Each element takes the lead by rising above the rest, or by falling below them.
        mean = scaled(total(x), 1 / x.shape[-1])
        yield subtract(x, reshaped(mean, (*mean.shape, 1))), Sharpness.KINK
    elif isinstance(function, Interpolation):
        yield _from_each(x, function.knots), Sharpness.KINK
    elif isinstance(function, partial) and function.func is np.isclose:
        other = converted(node.args[1], float)
        yield subtract(x, other), Sharpness.JUMP
    elif isinstance(function, partial):
        for key in function.keywords.keys() & {"bins", "edges", "test_elements"}:
            if function.keywords[key].dtype.kind != "O":
                yield _from_each(x, function.keywords[key].flat), Sharpness.JUMP


def _counts(test: Node) -> bool:
    """Whether it compares a sum of whole numbers with another whole number."""
    return all(x.kind == "i" for x in test.args) and any(x.op == DOT for x in test.args)


def _from_each(x: Node, places: Iterable[float]) -> Node:
    return subtract(reshaped(x, (*x.shape, 1)), constant(np.array(list(places), float)))


def _branches(gap: Node, known: dict[Node, list[Node]]) -> list[Node]:
    """Smooth expressions, one of which the gap equals wherever it is. So |x| − w is two gaps, and
    max(x) − c is one for each element."""
    for node in ordered([gap], lambda each: each not in known):
        if node in known:
            continue
        own = [known[arg] for arg in node.args]
        found = [node]
        if isinstance(node.op, Extreme) or node.op is WHERE:
            found = [*own[-2], *own[-1]]
        elif node.op == ABSOLUTE:
            found = [*own[0], *(scaled(branch, -1) for branch in own[0])]
        elif node.op in _EXTREMES and not node.shape:
            found = own[0]
        elif offsets := _ROUNDINGS.get(_name(node)):
            # A staircase has no slope to follow, but lies between the lines through its corners.
            found += [subtract(converted(x, float), constant(d)) for x in own[0] for d in offsets]
        elif _name(node) == "floor_divide":
            ratio = make(DIVIDE, *(converted(arg, float) for arg in node.args))
            found += [subtract(ratio, constant(d)) for d in _ROUNDINGS["floor"]]
        elif isinstance(node.op, Gather) and not node.shape and node.args[0].op == Along("sort"):
            found = known[node.args[0].args[0]]
        elif node.op in _ARITHMETIC and min(map(len, own)) == 1:
            pairs = [(x, y) for x in own[0] for y in own[1]]
            if all(not x.shape or not y.shape or x.shape == y.shape for x, y in pairs):
                found = [make(node.op, *pair) for pair in pairs]
        numeric = all(branch.kind in "if" for branch in found)
        known[node] = found if numeric and len(found) <= _MOST_BRANCHES else [node]
    return known[gap]
