"""Sums over a sort, such as the two largest holdings or the worst three months, as kinks.

If the weights rise with the rank, the sum is one of the sums of the k largest, none of them with a
negative weight, and so it is convex. The same holds of falling weights, the k smallest and
concavity.
"""

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, Along, Gather, broadcast, gather, positions, reshaped, total
from knightian.trace.graph import Node, Shape, make, ordered, size_of
from knightian.trace.kinks import Largest
from knightian.trace.operations import ONE, ZERO, add, scaled
from knightian.trace.selections import Rewriting
from knightian.trace.terms import Terms, combined, lone, moves
from knightian.trace.utility import is_linear

SORT = Along("sort")
# Each step in the weights is a kink for every element. With more, a sort is left as it is.
_MOST_STEPS = 256
# Weights that differ by this share of the largest differ only by rounding.
_ROUNDING = 2.0**-50


def spelled_out(rewriter: Rewriting, terms: Terms) -> Terms:
    """The terms, with those of one sort as kinks if their weights together are monotone."""
    groups: dict[tuple[Node, Shape, Node], dict[Node, Array]] = {}
    for atom, coefficient in terms.items():
        if (found := _ranked(rewriter, gather(atom, 0) if atom.size == 1 else atom)) is not None:
            (x, weights), number = found, _number(coefficient)
            key = x, atom.shape, coefficient if number is None else ONE
            groups.setdefault(key, {})[atom] = weights * (1 if number is None else number)
    for (x, shape, factor), members in groups.items():
        if factor is ONE and not shape and len(x.shape) == 1:
            members |= _ends(rewriter, x, terms)
        weights = np.sum([*members.values()], 0)
        if (kinked := _weighted(x, weights)) is not None:
            kinked = reshaped(kinked if kinked.size == size_of(shape) else total(kinked), shape)
            rest = {atom: own for atom, own in terms.items() if atom not in members}
            terms = combined([(ONE, rest), (factor, rewriter.terms(kinked))])
    return terms


def _number(node: Node) -> float | None:
    return None if node.value is None or node.shape else float(node.value)


def _passes_on(node: Node) -> bool:
    return moves(node) and is_linear(node)


def _ranked(rewriter: Rewriting, atom: Node) -> tuple[Node, Array] | None:
    """x and the weights, if the atom is weights·sort(x) along the last axis, or a single number
    that adds those up over the rows of x."""
    if not any(node.op == SORT and moves(node) for node in ordered([atom], _passes_on)):
        return None
    # Each of the atom's elements is Σ weights·source[places] along the last axis.
    source, places, weights = atom, positions(atom)[..., None], np.ones(1)
    while source.op != SORT:
        if isinstance(source.op, Gather):
            places, source = source.op.positions.ravel()[places], source.args[0]
        elif source.op == DOT and (table := source.args[0].value) is not None:
            if atom.shape and table.ndim > 1:
                return None
            source = source.args[1]
            factors, inner = np.broadcast_arrays(table, positions(source))
            factors = factors.reshape(-1, source.shape[-1])[0 if atom.shape else places]
            places = inner.reshape(-1, source.shape[-1])[places].reshape(*atom.shape, -1)
            weights = (weights[:, None] * factors).ravel()
        else:
            factor, own, rest = lone(rewriter.terms(source)) or (ONE, source, ZERO)
            number = _number(factor)
            if own is source or own.shape != source.shape or number is None or rest is not ZERO:
                return None
            weights, source = number * weights, own
    return _by_row(source.args[0], places, weights) if places.size else None


def _by_row(x: Node, places: Array, weights: Array) -> tuple[Node, Array] | None:
    """The rows of x that these places lie in, and the weight of each rank if the rows agree."""
    length = x.shape[-1]
    rows, ranks = np.divmod(places, length)
    if places.ndim == 1:
        table = np.bincount(places, weights, x.size).reshape(-1, length)[rows := np.unique(rows)]
        agree, weights = (table == table[0]).all(), table[0]
        rows = rows[:, None] if len(rows) > 1 else rows
    else:
        first = ranks.reshape(-1, len(weights))[0]
        agree = (rows == rows[..., :1]).all() and (ranks == first).all()
        rows, weights = rows[..., :1], np.bincount(first, weights, length)
    return (gather(x, rows * length + np.arange(length)), weights) if agree else None


def _ends(rewriter: Rewriting, x: Node, terms: Terms) -> dict[Node, Array]:
    """The least and the greatest of x among the terms, where they are kinks already."""
    found = {}
    for name, rank in (("min", 0), ("max", x.size - 1)):
        own = lone(rewriter.terms(make(Along(name), x)))
        if own is None or own[0] is not ONE or own[2] is not ZERO or own[1] not in terms:
            continue
        if (number := _number(terms[own[1]])) is not None:
            found[own[1]] = number * (np.arange(x.size) == rank)
    return found


def _weighted(x: Node, weights: Array) -> Node | None:
    """weights·sort(x), by Abel's summation."""
    steps = np.diff(weights)
    steps[np.abs(steps) <= _ROUNDING * np.abs(weights).max()] = 0
    if not np.isfinite(weights).all() or np.count_nonzero(steps) > _MOST_STEPS:
        return None
    if (steps < 0).any():
        # The smallest of x are the largest of −x.
        mirrored = None if (steps > 0).any() else _weighted(scaled(x, -1), weights[::-1])
        return None if mirrored is None else scaled(mirrored, -1)
    found = scaled(total(x), weights[0]) if weights[0] else broadcast(ZERO, x.shape[:-1])
    for i in map(int, np.flatnonzero(steps)):
        found = add(found, scaled(total(make(Largest(len(steps) - i), x)), steps[i]))
    return found
