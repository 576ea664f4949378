"""A selection whose sides meet at its boundary is a kink, however it was spelled."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np

from knightian.backend import Array
from knightian.trace.calls import NOT, where
from knightian.trace.graph import Node, Op, constant, make, ordered, substituted
from knightian.trace.identities import Identities
from knightian.trace.kinks import ABSOLUTE, CLOSED_WALL, MAXIMUM, MINIMUM, OPEN_WALL, Extreme
from knightian.trace.operations import (
    ABOVE,
    ALL,
    COMPARISONS,
    ONE,
    POWER,
    WHERE,
    ZERO,
    Call,
    Curve,
    Span,
    add,
    curve,
    divide,
    is_number,
    multiply,
    raised,
    scaled,
    subtract,
)
from knightian.trace.ranges import Ranges
from knightian.trace.terms import MINUS, Terms, combined, difference, lone, moves, times

_BOTH, _EITHER = (
    (Call(np.logical_and), Call(np.bitwise_and)),
    (Call(np.logical_or), Call(np.bitwise_or)),
)
_SIGN = Call(np.sign)
CONNECTIVES = *_BOTH, *_EITHER
# Each comparison in a branch is tested against the branch's own condition, up to this many.
_MOST_IMPLIED = 64


class Rewriting(Protocol):
    identities: Identities
    ranges: Ranges
    walls: bool
    patience: float

    def terms(self, node: Node) -> Terms: ...

    def node(self, node: Node) -> Node: ...

    def built(self, terms: Terms) -> Node: ...

    def degree(self, node: Node) -> float: ...


class Boundary(NamedTuple):
    """The condition `high` > `low`, or ≥ if it is `closed`."""

    high: Node
    low: Node
    closed: bool

    @property
    def gap(self) -> Node:
        return subtract(self.high, self.low)

    @property
    def opposite(self) -> "Boundary":
        return Boundary(self.low, self.high, not self.closed)


def boundary(condition: Node) -> Boundary | None:
    if condition.op == NOT:
        inner = boundary(condition.args[0])
        return inner and inner.opposite
    if condition.op not in COMPARISONS:
        return None
    name = getattr(condition.op, "function", np.less).__name__
    high, low = condition.args if "greater" in name else condition.args[::-1]
    return Boundary(high, low, "equal" in name)


def connected(op: Op, x: Node, y: Node) -> Node:
    """An "and" or an "or", without a side that is settled."""
    for settled, other in ((x, y), (y, x)):
        if settled.kind == other.kind == "b" and settled.value is not None and not settled.shape:
            return other if bool(settled.value) == (op in _BOTH) else settled
    return make(op, x, y)


def corner_of(atom: Node) -> tuple[Node, Node, float] | None:
    """(g, l, s), if the atom is l + s·max(g, 0)."""
    if isinstance(atom.op, Extreme):
        x, y = atom.args
        return subtract(x, y), y if atom.op.sign > 0 else x, atom.op.sign
    return (atom.args[0], scaled(atom.args[0], -1), 2) if atom.op == ABSOLUTE else None


def _elementwise(node: Node) -> bool:
    return moves(node) and node.op.elementwise


def selection(rewriter: Rewriting, condition: Node, yes: Node, no: Node) -> Terms:
    condition = rewriter.node(condition)
    if condition.value is not None and condition.value.min() == condition.value.max():
        return rewriter.terms(yes if condition.value.flat[0] else no)
    edge = boundary(condition) if moves(condition) else None
    yes, no = rewriter.node(yes), rewriter.node(no)
    if edge is None:
        atom = make(WHERE, condition, yes, no)
        return {atom: ONE} if moves(atom) else {ONE: atom}
    for ruin, other, side in ((no, yes, edge), (yes, no, edge.opposite)):
        if rewriter.walls and is_number(ruin, -np.inf):
            wall = make(CLOSED_WALL if side.closed else OPEN_WALL, side.gap)
            return rewriter.terms(add(other, wall))
    rewriter.patience -= 1
    if rewriter.patience < 0 or _hides_nan(rewriter, condition, yes if condition.op == NOT else no):
        return {make(WHERE, condition, yes, no): ONE}
    above, below = map(rewriter.terms, _branches(rewriter, edge, yes, no))
    shared = {atom: c for atom, c in above.items() if below.get(atom) is c}
    yes, no = (
        rewriter.built({atom: c for atom, c in side.items() if atom not in shared})
        for side in (above, below)
    )
    joined = _continuous(rewriter, edge, yes, no)
    own = {make(WHERE, condition, yes, no): ONE} if joined is None else rewriter.terms(joined)
    return combined([(ONE, shared), (ONE, own)])


def _hides_nan(rewriter: Rewriting, condition: Node, otherwise: Node) -> bool:
    """A comparison with NaN is false, so its other branch may be a number where a kink is NaN."""
    own = _partial_curves(condition)
    hidden = own.keys() - _partial_curves(otherwise).keys() if own else ()
    return any(not rewriter.ranges(node.args[0]).within(own[node]).all() for node in hidden)


def _partial_curves(output: Node) -> dict[Node, Span]:
    """Those that are not defined everywhere, with their domains."""
    domains = {
        node: node.op.domain if isinstance(node.op, Curve) else ABOVE if node.op == POWER else ALL
        for node in filter(moves, ordered([output], moves))
    }
    return {node: domain for node, domain in domains.items() if domain != ALL}


def _branches(rewriter: Rewriting, edge: Boundary, yes: Node, no: Node) -> tuple[Node, Node]:
    return _assuming(rewriter, yes, edge), _assuming(rewriter, no, edge.opposite)


def _assuming(rewriter: Rewriting, branch: Node, edge: Boundary) -> Node:
    """The branch, without the comparisons and kinks that its own condition settles."""
    settled = {}
    nodes = [
        n for n in ordered([branch], _elementwise) if moves(n) and (boundary(n) or corner_of(n))
    ]
    for node in nodes[:_MOST_IMPLIED]:
        inner, corner = boundary(node), corner_of(node)
        own = inner.gap if inner else corner[0] if corner else ZERO
        if (line := line_of(rewriter, own, edge.gap)) is None:
            continue
        # Where the condition holds, `own` runs from `start` in the direction of `slope`.
        slope, start = line
        for sign in (1, -1):
            touches = edge.closed and inner is not None and inner.closed != (sign > 0)
            if (sign * slope > 0).all() and (
                sign * start > 0 if touches else sign * start >= 0
            ).all():
                rest = corner and add(corner[1], scaled(own, corner[2] * (sign > 0)))
                settled[node] = rest or constant(sign > 0)
    if not settled:
        return branch
    branch = substituted(branch, settled, _elementwise)
    decided = (n for n in ordered([branch]) if n.op is WHERE and n.args[0].value is not None)
    return rewriter.node(substituted(branch, {n: where(*n.args) for n in decided}))


def line_of(rewriter: Rewriting, node: Node, gap: Node) -> tuple[Array, Array] | None:
    """Constants (α, β) for which the node is α·gap + β."""
    ours, theirs = rewriter.terms(node), rewriter.terms(gap)
    atom = next((atom for atom in theirs if atom is not ONE), None)
    if atom is None or ours.keys() - {ONE} != theirs.keys() - {ONE}:
        return None
    if (slope := rewriter.identities.steady(divide(ours[atom], theirs[atom]))) is None:
        return None
    rest = rewriter.built(combined([(ONE, ours), (constant(-slope), theirs)]))
    start = rewriter.identities.steady(rest)
    return None if start is None else (slope, start)


def _continuous(rewriter: Rewriting, edge: Boundary, yes: Node, no: Node) -> Node | None:
    """If F and G meet where z crosses t, the selection is F(max(z, t)) + G(min(z, t)) − G(t)."""
    if (hinge := _hinge(rewriter, edge, yes, no)) is not None:
        return hinge
    for z, t, rising in _crossings(rewriter, edge):
        sides = [_by_magnitude(side, z) for side in (yes, no)]
        at = partial(_pieces, rewriter, edge, z)
        met = [at(side, t, ZERO) for side in sides]
        pieces = [*map(rewriter.node, [*met[0], *(scaled(piece, -1) for piece in met[1])])]
        if not rewriter.identities.cancel(pieces):
            continue
        upper, lower = sides if rising else sides[::-1]
        if (huber := _huber(rewriter, z, t, upper, lower)) is not None:
            return huber
        ends = (MAXIMUM, MINIMUM) if rising else (MINIMUM, MAXIMUM)
        above, below = (
            reduce(add, at(side, make(end, z, t), make(own, edge.gap, ZERO)), ZERO)
            for side, end, own in zip(sides, ends, (MAXIMUM, MINIMUM), strict=True)
        )
        # A flat side is G(t) itself, and would not cancel it where that is infinite.
        if not all(map(moves, sides)):
            return above if moves(sides[0]) else below
        return subtract(add(above, below), reduce(add, met[1], ZERO))
    return None


def _hinge(rewriter: Rewriting, edge: Boundary, yes: Node, no: Node) -> Node | None:
    """Two lines that cross, as one of them and a multiple of max(gap, 0). The line with fewer data
    is kept, since a threshold that is never met may be huge or infinite."""
    if rewriter.degree(edge.gap) != 1 or not all(moves(x) or x is ZERO for x in (yes, no)):
        return None
    change = difference(rewriter.terms(yes), rewriter.terms(no))
    if (slope := multiple_of(rewriter, change, rewriter.terms(edge.gap))) is None:
        return None
    line, side = (no, edge) if len(no.inputs) <= len(yes.inputs) else (yes, edge.opposite)
    return add(line, multiply(slope, make(MAXIMUM, side.gap, ZERO)))


def multiple_of(rewriter: Rewriting, ours: Terms, theirs: Terms) -> Node | None:
    """An α that does not depend on the action, for which ours = α·theirs."""
    if not ours or ours.keys() != theirs.keys():
        return None
    sure = [a for a, c in theirs.items() if c.value is not None and c.value.all()]
    if sure:
        top, bottom = ours[sure[0]], theirs[sure[0]]
    else:  # Any one coefficient may be 0 in some scenario, so it is fitted to them all.
        top, bottom = (
            reduce(add, (multiply(own[a], c) for a, c in theirs.items())) for own in (ours, theirs)
        )
    slope, identities = divide(top, bottom), rewriter.identities
    if not all(
        identities.cancel([ours[a], scaled(times(slope, c), -1)]) for a, c in theirs.items()
    ):
        return None
    if (steady := identities.steady(slope)) is not None:
        return constant(steady)
    return slope if sure or (rewriter.ranges(bottom).low > 0).all() else None


def _pieces(
    rewriter: Rewriting, edge: Boundary, z: Node, side: Node, value: Node, gap: Node
) -> list[Node]:
    """The side's terms where z has this value, and so the edge has this gap."""
    new = {z: value}
    for node in ordered([side], _elementwise):
        if not (moves(node) and isinstance(node.op, Curve)) or (x := node.args[0]) is z:
            continue
        # An operand may not show z. And a root must not meet a 0 that is rounded to below it.
        line = line_of(rewriter, x, edge.gap)
        if line and (z not in ordered([x], moves) or (node.op.domain != ALL and not line[1].any())):
            new[x] = add(times(constant(line[0]), gap), constant(line[1]))
    # If z is a sum, it shows only as a multiple of its terms.
    terms, own = dict(rewriter.terms(side)), rewriter.terms(z)
    moving, pieces = {atom: c for atom, c in own.items() if atom is not ONE}, []
    ours = {atom: c for atom, c in terms.items() if atom in moving}
    if own != {z: ONE} and (slope := multiple_of(rewriter, ours, moving)) is not None:
        terms = {atom: c for atom, c in terms.items() if atom not in ours}
        pieces = [times(slope, value), scaled(times(slope, own.get(ONE, ZERO)), -1)]
    return pieces + [times(c, substituted(a, new, _elementwise)) for a, c in terms.items()]


def _crossings(rewriter: Rewriting, edge: Boundary) -> Iterable[tuple[Node, Node, bool]]:
    """Ways to say the condition as z > t, or as z < t if it is not `rising`."""
    gap = rewriter.terms(edge.gap)
    for atom, coefficient in gap.items():
        slope = coefficient.value
        if atom is not ONE and slope is not None and ((slope > 0).all() or (slope < 0).all()):
            rest = {other: c for other, c in gap.items() if other is not atom}
            threshold = rewriter.built(combined([(divide(MINUS, coefficient), rest)]))
            yield atom, threshold, bool((slope > 0).all())
    if moves(edge.high):
        yield edge.high, edge.low, True
    if moves(edge.low):
        yield edge.low, edge.high, False


def _by_magnitude(side: Node, z: Node) -> Node:
    """If z is |e|, then e² is a function of z."""
    return substituted(side, {raised(z.args[0], 2): raised(z, 2)}) if z.op == ABSOLUTE else side


def _huber(rewriter: Rewriting, z: Node, t: Node, upper: Node, lower: Node) -> Node | None:
    """c·e² that goes on in a straight line beyond |e| = t is smooth, though its pieces are not."""
    inner, outer = lone(rewriter.terms(lower)), lone(rewriter.terms(upper))
    if z.op != ABSOLUTE or moves(t) or not inner or not outer:
        return None
    tangent = rewriter.identities.cancel([outer[0], scaled(multiply(inner[0], t), -2)])
    if inner[1] is not raised(z, 2) or outer[1] is not z or not tangent:
        return None
    if not (rewriter.ranges(t).low > 0).all():
        return None
    return add(multiply(multiply(outer[0], t), curve("huber", divide(z.args[0], t))), inner[2])


def switched(rewriter: Rewriting, factor: Node, other: Node) -> Terms | None:
    """factor·other as a selection, if the factor only jumps between two values."""
    own = lone(rewriter.terms(factor))
    if own and own[1].op == _SIGN and own[2] is ZERO:
        # The sign's third value does not matter if the other factor is 0 there.
        edge, yes = Boundary(own[1].args[0], ZERO, True), multiply(own[0], other)
        joined = _continuous(rewriter, edge, *_branches(rewriter, edge, yes, scaled(yes, -1)))
        return None if joined is None else rewriter.terms(joined)
    if own is None or (parts := sides_of(own[1])) is None or any(map(moves, parts[1:])):
        return None
    yes, no = (multiply(add(times(own[0], side), own[2]), other) for side in parts[1:])
    return selection(rewriter, parts[0], yes, no)


def sides_of(atom: Node) -> tuple[Node, ...] | None:
    if atom.op is WHERE and moves(atom.args[0]):
        return atom.args
    return (atom, ONE, ZERO) if atom.kind == "b" else None
