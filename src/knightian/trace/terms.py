"""A sum of terms, each a coefficient that does not depend on the action times an atom that does."""

from collections.abc import Iterable
from typing import TypeAlias

from knightian.trace.arrays import broadcast, dot
from knightian.trace.graph import Input, Node, constant, make
from knightian.trace.operations import ONE, ZERO, add, is_number, multiply

# From each atom to its coefficient. The term that does not depend on the action has the atom ONE.
Terms: TypeAlias = dict[Node, Node]

# No variable can have this name, so it is free for the vector of all the actions' coordinates.
ACTION = ""
# Stands for a path that could not be followed, of which nothing is known.
UNFOLLOWED = make(Input(ACTION, (), "i"))
MINUS = constant(-1.0)
# Constants that cancel to this share differ only in their last bits, as 1/0.1 and 10 may.
_ROUNDING = 2.0**-50


def action_input(size: int) -> Input:
    return Input(ACTION, (size,), "f")


def moves(node: Node) -> bool:
    return ACTION in node.inputs


def is_action(node: Node) -> bool:
    return isinstance(node.op, Input) and node.op.name == ACTION and node.op.kind == "f"


def times(x: Node, y: Node) -> Node:
    """A product of coefficients, which copies no data to multiply it by 1."""
    if is_number(x, 1):
        return y
    return x if is_number(y, 1) else ZERO if is_number(x, 0) or is_number(y, 0) else multiply(x, y)


def _summed(x: Node, y: Node) -> Node:
    total = add(x, y)
    if total.value is None or x.value is None:
        return total
    return ZERO if (abs(total.value) < _ROUNDING * abs(1.0 * x.value)).all() else total


def combined(parts: Iterable[tuple[Node, Terms]]) -> Terms:
    """Σ factor·terms."""
    found: Terms = {}
    for factor, terms in parts:
        for atom, coefficient in terms.items():
            own = times(factor, coefficient)
            found[atom] = _summed(found[atom], own) if atom in found else own
    return {atom: own for atom, own in found.items() if not is_number(own, 0)}


def difference(x: Terms, y: Terms) -> Terms:
    return combined([(ONE, x), (MINUS, y)])


def lone(terms: Terms) -> tuple[Node, Node, Node] | None:
    """(α, z, β), if the terms are α·z + β."""
    atoms = [atom for atom in terms if atom is not ONE]
    return (terms[atoms[0]], atoms[0], terms.get(ONE, ZERO)) if len(atoms) == 1 else None


def contracted(weights: Node, terms: Terms) -> Terms:
    """weights·terms, for two vectors. Each atom is summed alone, with a vector coefficient taken
    into the weights and a single one left outside."""
    parts = []
    for atom, coefficient in terms.items():
        own = (
            broadcast(times(weights, coefficient), weights.shape) if coefficient.shape else weights
        )
        outside = ONE if coefficient.shape else coefficient
        if atom.shape == weights.shape:
            parts.append((outside, {dot(own, atom): ONE}))
        else:
            parts.append((outside, {atom: dot(broadcast(ONE, own.shape), own)}))
    return combined(parts)
