"""What follows from the user's own "ruin if ...", which the rewriting makes a term of its own."""

import numpy as np

from knightian.trace.arrays import DOT, Along, total
from knightian.trace.calls import where
from knightian.trace.graph import Node, ordered
from knightian.trace.kinks import MINIMUM, WALLS
from knightian.trace.operations import WHERE, ZERO, Curve, add, is_number
from knightian.trace.ranges import Range, Ranges
from knightian.trace.selections import Rewriting, line_of
from knightian.trace.terms import moves
from knightian.trace.utility import is_linear


def ruin_by_element(condition: Node, yes: Node, no: Node) -> Node | None:
    """Ruin if any element fails, as a sum of a term for each."""
    if moves(condition) and not condition.shape:
        if condition.op == Along("any") and is_number(yes, -np.inf) and not yes.shape:
            return add(no, total(where(condition.args[0], yes, ZERO)))
        if condition.op == Along("all") and is_number(no, -np.inf) and not no.shape:
            return add(yes, total(where(condition.args[0], ZERO, no)))
    return None


def revives_ruin(output: Node) -> bool:
    """Whether a wall's −∞ may become a number again, as it does in max(u, floor) or exp(u)."""
    ruined: set[Node] = set()
    for node in ordered([output], moves):
        if node.op in WALLS or not ruined.isdisjoint(node.args):
            if node.op not in (*WALLS, MINIMUM, WHERE) and not is_linear(node):
                return True
            ruined.add(node)
    return False


def within_walls(output: Node, rewriter: Rewriting) -> Ranges:
    """Bounds that hold wherever the utility is not ruin, which is all that concavity asks about."""
    # A wall that is selected holds in some scenarios only, so only terms of the whole sum count.
    atoms = (atom.args[1] if atom.op == DOT else atom for atom in rewriter.terms(output))
    gaps = [atom.args[0] for atom in atoms if atom.op in WALLS]
    floors: dict[Node, Range] = {}
    for node in ordered([output], moves) if gaps else ():
        for gap in gaps if moves(node) and isinstance(node.op, Curve) else ():
            line = gap.shape == node.shape and line_of(rewriter, node.args[0], gap)
            if line and (line[0] > 0).all():
                low, high = floors.get(node.args[0]) or rewriter.ranges(node.args[0])
                floors[node.args[0]] = Range(np.maximum(low, line[1]), high)
    return Ranges(rewriter.ranges.domain, rewriter.ranges, floors) if floors else rewriter.ranges
