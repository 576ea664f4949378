"""A selection whose sides meet at its boundary is a kink, however it was spelled.

Kinks in one place are also merged, since max(x, 0) − 2·max(−x, 0) is concave and its terms are not.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT
from knightian.trace.calls import NOT
from knightian.trace.graph import Node, Op, constant, make, ordered, substituted
from knightian.trace.identities import Identities
from knightian.trace.kinks import ABSOLUTE, CLOSED_WALL, MAXIMUM, MINIMUM, OPEN_WALL, Extreme
from knightian.trace.operations import (
    COMPARISONS,
    ONE,
    WHERE,
    ZERO,
    Call,
    add,
    curve,
    divide,
    is_number,
    multiply,
    raised,
    scaled,
    subtract,
)
from knightian.trace.terms import MINUS, Terms, combined, contracted, difference, lone, moves, times

_BOTH, _EITHER = (
    (Call(np.logical_and), Call(np.bitwise_and)),
    (Call(np.logical_or), Call(np.bitwise_or)),
)
CONNECTIVES = *_BOTH, *_EITHER
# Each comparison in a branch is tested against the branch's own condition, up to this many.
_MOST_IMPLIED = 64


class Rewriting(Protocol):
    identities: Identities

    def terms(self, node: Node) -> Terms: ...

    def node(self, node: Node) -> Node: ...

    def built(self, terms: Terms) -> Node: ...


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


def _corner(atom: Node) -> tuple[Node, Node, float] | None:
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
        if is_number(ruin, -np.inf):
            wall = make(CLOSED_WALL if side.closed else OPEN_WALL, side.gap)
            return rewriter.terms(add(other, wall))
    above, below = (
        rewriter.terms(_assuming(rewriter, branch, side))
        for branch, side in ((yes, edge), (no, edge.opposite))
    )
    shared = {atom: c for atom, c in above.items() if below.get(atom) is c}
    yes, no = (
        rewriter.built({atom: c for atom, c in side.items() if atom not in shared})
        for side in (above, below)
    )
    joined = _continuous(rewriter, edge, yes, no)
    own = {make(WHERE, condition, yes, no): ONE} if joined is None else rewriter.terms(joined)
    return combined([(ONE, shared), (ONE, own)])


def _assuming(rewriter: Rewriting, branch: Node, edge: Boundary) -> Node:
    """The branch, without the comparisons and kinks that its own condition settles."""
    settled = {}
    nodes = [n for n in ordered([branch], _elementwise) if moves(n) and (boundary(n) or _corner(n))]
    for node in nodes[:_MOST_IMPLIED]:
        inner, corner = boundary(node), _corner(node)
        own = inner.gap if inner else corner[0] if corner else ZERO
        if (line := _line(rewriter, own, edge.gap)) is None:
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
    return rewriter.node(substituted(branch, settled, _elementwise)) if settled else branch


def _line(rewriter: Rewriting, node: Node, gap: Node) -> tuple[Array, Array] | None:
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
    for z, t, rising in _crossings(rewriter, edge):
        sides = [_by_magnitude(side, z) for side in (yes, no)]

        def at(side: Node, value: Node, z: Node = z) -> Node:
            return substituted(side, {z: value}, _elementwise)

        meeting = at(sides[1], t)
        pieces = [
            rewriter.node(times(c, at(atom, t)))
            for side in (sides[0], scaled(sides[1], -1))
            for atom, c in rewriter.terms(side).items()
        ]
        if not rewriter.identities.cancel(pieces):
            continue
        upper, lower = sides if rising else sides[::-1]
        if (huber := _huber(rewriter, z, t, upper, lower)) is not None:
            return huber
        both = add(at(upper, make(MAXIMUM, z, t)), at(lower, make(MINIMUM, z, t)))
        return subtract(both, meeting)
    return None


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
    """c·e² that goes on in a straight line beyond |e| = t is smooth, but its pieces do not show it."""
    inner, outer = lone(rewriter.terms(lower)), lone(rewriter.terms(upper))
    if z.op != ABSOLUTE or moves(t) or not inner or not outer:
        return None
    tangent = rewriter.identities.cancel([outer[0], scaled(multiply(inner[0], t), -2)])
    if inner[1] is not raised(z, 2) or outer[1] is not z or not tangent:
        return None
    return add(multiply(multiply(outer[0], t), curve("huber", divide(z.args[0], t))), inner[2])


def switched(rewriter: Rewriting, factor: Node, other: Node) -> Terms | None:
    """factor·other as a selection, if the factor only jumps between two values."""
    own = lone(rewriter.terms(factor))
    if own is None or (parts := _sides(own[1])) is None or any(map(moves, parts[1:])):
        return None
    yes, no = (multiply(add(times(own[0], side), own[2]), other) for side in parts[1:])
    return selection(rewriter, parts[0], yes, no)


def _sides(atom: Node) -> tuple[Node, ...] | None:
    if atom.op is WHERE and moves(atom.args[0]):
        return atom.args
    return (atom, ONE, ZERO) if atom.kind == "b" else None


def unnested(rewriter: Rewriting, node: Node) -> Terms | None:
    """A kink of a kink of one expression, such as a clip, as kinks side by side."""
    gap, line, sign = _corner(node) or (ZERO, ZERO, 0)
    own = lone(rewriter.terms(gap))
    if own is None or not isinstance(inner := own[1].op, Extreme) or own[0].value is None:
        return None
    (a, _, b), (t, z) = own, sorted(own[1].args, key=moves)
    flat = None if moves(t) else rewriter.identities.steady(add(times(a, t), b))
    if flat is None or not np.isfinite(flat).all():
        return None
    # The gap is the larger or the smaller of `free` and `flat`.
    free, larger = add(times(a, z), b), a.value * inner.sign > 0
    beyond = make(MAXIMUM, free, ZERO)
    if larger.all() and ((flat >= 0).all() or (flat < 0).all()):
        excess = gap if (flat >= 0).all() else beyond
    elif not larger.any() and ((flat > 0).all() or (flat <= 0).all()):
        excess = add(beyond, subtract(gap, free)) if (flat > 0).all() else ZERO
    else:
        return None
    return rewriter.terms(add(line, scaled(excess, sign)))


def merged(rewriter: Rewriting, terms: Terms) -> Terms:
    """The terms, with one kink or jump for each place, also where they are summed over vectors."""
    if len(terms) < 2:
        return terms
    terms = _merged_corners(rewriter, _merged_jumps(rewriter, terms))
    sums: dict[tuple[int, ...], list[Node]] = {}
    for atom in terms:
        if atom.op == DOT and not atom.shape and not terms[atom].shape and atom.args[1].args:
            sums.setdefault(atom.args[1].shape, []).append(atom)
    for shape, atoms in sums.items():
        if len(atoms) > 1:
            inside = combined((times(terms[a], a.args[0]), {a.args[1]: ONE}) for a in atoms)
            fewer = merged(rewriter, inside)
            if fewer.keys() != inside.keys() or len(inside) < len(atoms):
                rest = {atom: c for atom, c in terms.items() if atom not in atoms}
                terms = combined([(ONE, rest), (ONE, contracted(constant(np.ones(shape)), fewer))])
    return terms


def _kin(rewriter: Rewriting, gaps: dict[Node, Node]) -> Iterable[list[tuple[Node, Array]]]:
    """Groups of atoms whose gaps are multiples of the first one's, each with its multiple."""
    groups: dict[float, list[Node]] = {}
    for atom, gap in gaps.items() if len(gaps) > 1 else ():
        groups.setdefault(
            rewriter.identities.direction(rewriter.built(rewriter.terms(gap))), []
        ).append(atom)
    for atoms in groups.values():
        lines = [_line(rewriter, gaps[atom], gaps[atoms[0]]) for atom in atoms[1:]]
        kin = [
            (a, own[0]) for a, own in zip(atoms[1:], lines, strict=True) if own and not own[1].any()
        ]
        if kin:
            yield [(atoms[0], np.ones(())), *kin]


def _merged_corners(rewriter: Rewriting, terms: Terms) -> Terms:
    corners = {atom: corner for atom in terms if (corner := _corner(atom))}
    for (first, _), *others in _kin(rewriter, {atom: own[0] for atom, own in corners.items()}):
        gap, line, sign = corners[first]
        excess = combined([(constant(1 / sign), difference({first: ONE}, rewriter.terms(line)))])
        for atom, multiple in others:
            _, own_line, own_sign = corners[atom]
            # max(α·g, 0) = |α|·max(g, 0) + min(α, 0)·g
            own = combined(
                [
                    (ONE, rewriter.terms(own_line)),
                    (constant(own_sign * np.abs(multiple)), excess),
                    (constant(own_sign * np.minimum(multiple, 0.0)), rewriter.terms(gap)),
                ]
            )
            rest = {key: c for key, c in terms.items() if key is not atom}
            terms = combined([(ONE, rest), (terms.get(atom, ZERO), own)])
        terms = {atom: c for atom, c in terms.items() if rewriter.identities.values(c).any()}
    return terms


def _merged_jumps(rewriter: Rewriting, terms: Terms) -> Terms:
    jumps = {a: (s, e) for a in terms if (s := _sides(a)) and (e := boundary(s[0]))}
    for group in _kin(rewriter, {atom: edge.gap for atom, (_, edge) in jumps.items()}):
        (condition, *_), edge = jumps[group[0][0]]
        yes = no = ZERO
        for atom, multiple in group:
            (_, above, below), own = jumps[atom]
            same = own.closed == edge.closed
            if (multiple > 0 if same else multiple < 0).all():
                above, below = (above, below) if same else (below, above)
                factor = terms[atom]
                terms = {key: c for key, c in terms.items() if key is not atom}
                yes, no = add(yes, multiply(factor, above)), add(no, multiply(factor, below))
        terms = combined([(ONE, terms), (ONE, selection(rewriter, condition, yes, no))])
    return terms
