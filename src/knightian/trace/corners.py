"""Merges kinks and jumps in one place: max(x, 0) − 2·max(−x, 0) is concave, unlike its terms."""

from collections.abc import Iterable

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT
from knightian.trace.graph import Node, constant, make
from knightian.trace.kinks import MAXIMUM, Extreme
from knightian.trace.operations import (
    ADD,
    ONE,
    ZERO,
    add,
    multiply,
    scaled,
    subtract,
)
from knightian.trace.selections import Rewriting, boundary, corner_of, line_of, selection, sides_of
from knightian.trace.terms import Terms, combined, contracted, difference, lone, moves, times


def unnested(rewriter: Rewriting, node: Node) -> Terms | None:
    """A kink of a kink of one expression, such as a clip, as kinks side by side."""
    gap, line, sign = corner_of(node) or (ZERO, ZERO, 0)
    own = lone(rewriter.terms(gap))
    if own is None or not isinstance(inner := own[1].op, Extreme):
        return None
    (a, _, b), (t, z) = own, sorted(own[1].args, key=moves)
    if a.value is None:
        return None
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


def mirrored(rewriter: Rewriting, node: Node) -> Terms | None:
    """max(x, y) as x + y − min(x, y), if x is a concave kink, and the reverse. The first has no
    known shape and the second has, so that sales written as t − max(t − d, 0) are concave."""
    fixed, x = sorted(node.args, key=moves)
    own = None if moves(fixed) else lone(rewriter.terms(x))
    if own is None or not isinstance(inner := own[1].op, Extreme) or own[0].value is None:
        return None
    assert isinstance(node.op, Extreme)
    finite = all(np.isfinite(rewriter.ranges(each)).all() for each in (fixed, own[2]))
    if not finite or not (own[0].value * inner.sign * node.op.sign < 0).all():
        return None
    return rewriter.terms(subtract(add(x, fixed), make(Extreme(-node.op.sign), x, fixed)))


def merged(rewriter: Rewriting, terms: Terms) -> Terms:
    """The terms, with one kink or jump for each place, also where they are summed over vectors."""
    if len(terms) > 1:
        terms = _merged_corners(rewriter, _merged_jumps(rewriter, terms))
    terms = {a: c for a, c in terms.items() if c.op != ADD or rewriter.identities.values(c).any()}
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
        lines = [line_of(rewriter, gaps[atom], gaps[atoms[0]]) for atom in atoms[1:]]
        kin = [
            (a, own[0]) for a, own in zip(atoms[1:], lines, strict=True) if own and not own[1].any()
        ]
        if kin:
            yield [(atoms[0], np.ones(())), *kin]


def _merged_corners(rewriter: Rewriting, terms: Terms) -> Terms:
    corners = {atom: corner for atom in terms if (corner := corner_of(atom))}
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
    return terms


def _merged_jumps(rewriter: Rewriting, terms: Terms) -> Terms:
    jumps = {a: (s, e) for a in terms if (s := sides_of(a)) and (e := boundary(s[0]))}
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
