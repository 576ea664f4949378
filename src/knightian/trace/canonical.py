"""Rewrites a utility so that its usual spellings become one graph, whose shape can be read off.

Every rule is an identity. What does not depend on the action is gathered into coefficients, which
are computed once.
"""

from functools import reduce

import numpy as np

from knightian.trace import corners, ranks, selections
from knightian.trace.arrays import (
    DOT,
    JOIN,
    Along,
    Gather,
    Pick,
    broadcast,
    dot,
    gather,
    join,
    positions,
    total,
)
from knightian.trace.calls import EQUAL, where
from knightian.trace.graph import Node, constant, make, ordered
from knightian.trace.identities import Identities
from knightian.trace.kinks import MAXIMUM, MINIMUM, NORM, Extreme
from knightian.trace.library import Interpolation
from knightian.trace.operations import (
    ADD,
    CURVES,
    DIVIDE,
    MULTIPLY,
    ONE,
    POWER,
    SUBTRACT,
    WHERE,
    ZERO,
    Call,
    Curve,
    add,
    curve,
    divide,
    is_number,
    multiply,
    power,
    raised,
    scaled,
    subtract,
)
from knightian.trace.packing import unpacked
from knightian.trace.ranges import Ranges
from knightian.trace.terms import MINUS, Terms, combined, contracted, is_action, lone, moves, times
from knightian.trace.walls import revives_ruin, ruin_by_element

_LOGARITHMS = {CURVES["expit"]: "log_expit", CURVES["ndtr"]: "log_ndtr"}
# A longer table is not written out as a kink for each knot, or a term for each position.
_LONGEST_TABLE = 256
# Trying a selection as a kink rewrites all those within it, which in a loop over periods would
# double the work with each period. So there are this many tries, and this many for each selection.
_PATIENCE, _PATIENCE_EACH = 60, 4


class Rewriter:
    """`ranges` tell the signs of data. With `walls`, a selection of −∞ becomes a term of its own,
    which is the same only as long as NaN and −∞ both mean ruin. Only `patience` selections are
    tried as kinks."""

    def __init__(self, ranges: Ranges, walls: bool = True, patience: float = np.inf) -> None:
        self.ranges, self.walls, self.patience = ranges, walls, patience
        self.identities = Identities()
        self._terms: dict[Node, Terms] = {}
        self._nodes: dict[Node, Node] = {}
        self._degrees: dict[Node, float] = {}
        # Whether a sort has been met. Without one, none is looked for.
        self._sorts = False

    def terms(self, node: Node) -> Terms:
        known = self._terms
        for own in ordered([node], lambda each: moves(each) and each not in known):
            if own not in known:
                known[own] = self._rewritten(own) if moves(own) else combined([(own, {ONE: ONE})])
        return known[node]

    def node(self, node: Node) -> Node:
        """The rewritten expression."""
        if not moves(node):
            return node
        if node not in self._nodes:
            terms = self.terms(node)
            terms = ranks.spelled_out(self, terms) if self._sorts else terms
            self._nodes[node] = self.built(corners.merged(self, terms))
        return self._nodes[node]

    def whole(self, node: Node) -> Node:
        """The same, in the node's full shape."""
        return broadcast(self.node(node), node.shape)

    def built(self, terms: Terms) -> Node:
        """Their sum. The quadratic terms come first, since only together may they be concave."""
        result = ZERO
        for atom in sorted(terms, key=lambda each: (self.degree(each) != 2, each is ONE)):
            coefficient = terms[atom]
            if is_number(coefficient, -1) and result is not ZERO and atom.kind == "f":
                result = subtract(result, atom)
            else:
                result = add(result, times(coefficient, atom))
        return result

    def degree(self, node: Node) -> float:
        """As a polynomial in the action, or ∞."""
        known = self._degrees
        for own in ordered([node], lambda each: moves(each) and each not in known):
            if own not in known:
                known[own] = degree(own, [known[arg] for arg in own.args]) if moves(own) else 0
        return known[node]

    def _rewritten(self, node: Node) -> Terms:
        op, args = node.op, node.args
        self._sorts |= op == ranks.SORT
        if not args:
            return {node: ONE}
        if op in (ADD, SUBTRACT):
            return combined(
                zip((ONE, ONE if op == ADD else MINUS), map(self.terms, args), strict=True)
            )
        if op == MULTIPLY:
            return self._product(*args)
        if op == DIVIDE:
            return self._quotient(*args)
        if op == DOT:
            return self._dot(*sorted(args, key=moves))
        if op is WHERE:
            apart = ruin_by_element(*args) if self.walls else None
            return selections.selection(self, *args) if apart is None else self.terms(apart)
        if isinstance(op, Curve):
            return self._curve(op, args[0])
        if isinstance(op, Extreme):
            own, other = sorted(args, key=moves)
            if is_number(own, -op.sign * np.inf):
                return self.terms(other)
            for rewrite in (corners.unnested, corners.mirrored):
                if (found := rewrite(self, node)) is not None:
                    return found
        if op == POWER and not moves(args[0]) and self._is_positive(args[0]):
            return self.terms(curve("exp", multiply(curve("log", args[0]), args[1])))
        if op == Pick() and (picked := self._picked(*args)) is not None:
            return self.terms(picked)
        if (spelled := _spelled_out(node)) is not None:
            return self.terms(spelled)
        if isinstance(op, Gather):
            return {gather(self.whole(args[0]), op.positions): ONE}
        if op == JOIN:
            return {join([self.whole(arg) for arg in args]): ONE}
        if op in selections.CONNECTIVES:
            return self._atom(selections.connected(op, *map(self.node, args)))
        return self._atom(make(op, *map(self.node if op.elementwise else self.whole, args)))

    def _atom(self, node: Node) -> Terms:
        return {node: ONE} if moves(node) else self.terms(node)

    def _picked(self, x: Node, index: Node, *more: Node) -> Node | None:
        """x[index] as a sum over the positions."""
        if more or len(x.shape) != 1 or moves(index) or x.size > _LONGEST_TABLE:
            return None
        place = gather(index, positions(index)[..., None])
        place = make(Call(np.remainder), place, constant(x.size))
        chosen = make(EQUAL, place, constant(np.arange(x.size)))
        if self.degree(x) < np.inf:
            return dot(make(MULTIPLY, ONE, chosen), x)
        # The other elements may be infinite, and a weight of 0 would not remove them.
        return total(make(WHERE, chosen, x, ZERO))

    def _dot(self, weights: Node, vector: Node) -> Terms:
        if moves(weights):
            ones = constant(np.ones(vector.shape[-1]))
            return self._dot(ones, make(MULTIPLY, weights, vector))
        if len(weights.shape) == len(vector.shape) == 1:
            if (brackets := unpacked(vector)) is not None:
                return combined((gather(weights, i), self.terms(x)) for i, x in enumerate(brackets))
            terms = corners.merged(self, self.terms(vector))
            if all(atom.shape in ((), weights.shape) for atom in terms):
                return contracted(weights, terms)
        return self._atom(dot(weights, self.whole(vector)))

    def _product(self, x: Node, y: Node) -> Terms:
        x, y = self.node(x), self.node(y)
        for one, other in ((x, y), (y, x)):
            if not moves(one):
                return combined([(one, self.terms(other))])
        for one, other in ((x, y), (y, x)):
            if (switched := selections.switched(self, one, other)) is not None:
                return switched
        first, second = lone(self.terms(x)), lone(self.terms(y))
        if x is y:
            return self._atom(raised(x, 2))
        for own, one, other in ((first, x, y), (second, y, x)):
            # As in -0.5*r*r, where it is r that a condition or another term knows.
            plain = own and (is_number(own[0], 1) or is_number(own[0], -1))
            if plain and (ratio := selections.multiple_of(self, *map(self.terms, (other, one)))):
                return combined([(ratio, self._atom(raised(one, 2)))])
        if first and second and first[1] is second[1]:
            (a, z, b), (c, _, d) = first, second
            square = {raised(z, 2): times(a, c), z: add(times(a, d), times(b, c)), ONE: times(b, d)}
            return combined([(ONE, square)])
        for above, own, whole in ((first, second, x), (second, first, y)):
            if above and own and own[1].op == power(-1.0) and own[2] is ZERO:
                below = lone(self.terms(own[1].args[0]))
                if below and below[1] is above[1]:
                    return combined([(own[0], self._quotient(whole, own[1].args[0]))])
        for own, whole, other in ((first, x, y), (second, y, x)):
            factor, z = own[:2] if own and own[2] is ZERO else (ONE, whole)
            if entropy := self._entropy(factor, z, other):
                return entropy
        # A coefficient stays outside, where its sign is known.
        outside = ONE
        for i, own in enumerate((first, second)):
            if own and own[2] is ZERO:
                outside, (x, y) = times(outside, own[0]), (x, own[1]) if i else (own[1], y)
        return {multiply(x, y): outside}

    def _entropy(self, factor: Node, z: Node, other: Node) -> Terms | None:
        """factor·z·other, if `other` has a term in log(c·z)."""
        terms = self.terms(other)
        for atom, coefficient in terms.items():
            inner = self.terms(atom.args[0]) if atom.op == CURVES["log"] else {}
            if (multiple := selections.multiple_of(self, inner, self.terms(z))) is not None:
                rest = self.built({key: c for key, c in terms.items() if key is not atom})
                entropy = {curve("xlogx", atom.args[0]): divide(coefficient, multiple)}
                return combined([(factor, entropy), (factor, self._product(z, rest))])
        return None

    def _quotient(self, x: Node, y: Node) -> Terms:
        y = self.node(y)
        if not moves(y):
            return combined([(divide(ONE, y), self.terms(x))])
        above, below = lone(self.terms(self.node(x))), lone(self.terms(y))
        if above and below and above[1] is below[1]:
            # (a·z + b)/(c·z + d) is a constant and a reciprocal, or a line where c is 0.
            (a, z, b), (c, _, d) = above, below
            low, high = self.ranges(c)
            line = constant(False) if ((low > 0) | (high < 0)).all() else make(EQUAL, c, ZERO)
            limit = divide(a, c)
            rest = add(b, scaled(times(limit, d), -1))
            return combined(
                [
                    (where(line, divide(b, d), limit), {ONE: ONE}),
                    (where(line, divide(a, d), ZERO), {z: ONE}),
                    (where(line, ZERO, rest), self.terms(raised(y, -1))),
                ]
            )
        return self._product(x, raised(y, -1))

    def _is_subtracted(self, x: Node) -> bool:
        """Whether its squares are all taken away. The root of that has an edge, and no corner."""
        squares = [own for atom, own in self.terms(x).items() if self.degree(atom) == 2]
        return all(own.value is not None and (own.value < 0).all() for own in squares)

    def _curve(self, op: Curve, x: Node) -> Terms:
        x = self.node(x)
        logarithm = op.name in ("log", "log1p")
        if not moves(x):
            return self.terms(make(op, x))
        if op == power(0.5) and self.degree(x) == 2 and not self._is_subtracted(x):
            return {make(NORM, x): ONE}
        own = lone(self.terms(add(x, ONE) if op.name == "log1p" else x))
        if own and own[2] is ZERO and (single := self._of_power(op, *own[:2])) is not None:
            return self.terms(single)
        if own is None or not (logarithm or op == power(-1.0)) or not own[1].args:
            return {make(op, x): ONE}
        a, z, b = own
        inner = z.args[0]
        if logarithm and z.op in _LOGARITHMS:
            name = _LOGARITHMS[z.op]
            if b is ZERO:
                return self.terms(add(curve("log", a), curve(name, inner)))
            if is_number(add(a, b), 0):  # Both distributions are symmetric.
                return self.terms(add(curve("log", b), curve(name, scaled(inner, -1))))
        if z.op == CURVES["exp"] and self._is_positive(a) and self._is_positive(b):
            odds = subtract(curve("log", divide(b, a)), inner)
            if logarithm:
                return self.terms(subtract(curve("log", b), curve("log_expit", odds)))
            return self.terms(divide(curve("expit", odds), b))
        return {make(op, x): ONE}

    def _of_power(self, op: Curve, factor: Node, z: Node) -> Node | None:
        """A power or the logarithm of factor·z, if z is a power."""
        inner, outer = getattr(z.op, "exponent", None), op.exponent
        if inner is None or (outer is None and op.name != "log"):
            return None
        if outer is not None and inner % 1 == outer % 1 == 0 and factor is ONE:
            return raised(z.args[0], inner * outer)
        if not self._is_positive(factor) or not (self.ranges(z.args[0]).low >= 0).all():
            return None
        if outer is None:
            return add(curve("log", factor), scaled(curve("log", z.args[0]), inner))
        return multiply(raised(factor, outer), raised(z.args[0], inner * outer))

    def _is_positive(self, node: Node) -> bool:
        return bool((self.ranges(node).low > 0).all())


def canonical(output: Node, ranges: Ranges) -> tuple[Node, Rewriter]:
    """The rewritten expression, and what rewrote it."""
    patience = _PATIENCE + _PATIENCE_EACH * sum(node.op is WHERE for node in ordered([output]))
    rewriter = Rewriter(ranges, patience=patience)
    if revives_ruin(rewriter.node(output)):
        rewriter = Rewriter(ranges, False, patience)
    return rewriter.node(output), rewriter


def degree(node: Node, operands: list[float]) -> float:
    """A node's degree in the action, from its operands'."""
    op = node.op
    if op in (MULTIPLY, DOT):
        return sum(operands)
    if op in (ADD, SUBTRACT, JOIN) or isinstance(op, Gather) or (op is WHERE and not operands[0]):
        return max(operands)
    return 2 * operands[0] if op == power(2.0) else 1 if is_action(node) else np.inf


def _spelled_out(node: Node) -> Node | None:
    """An operation that has no derivatives of its own, in terms of those that have."""
    op, x, y = node.op, node.args[0], node.args[-1]
    if op in (Along("max"), Along("min")):
        # A tournament, so that the corners are few deep.
        while (length := x.shape[-1]) > 1:
            places = positions(x)
            halves = places[..., : (length + 1) // 2], places[..., length // 2 :]
            x = make(MAXIMUM if op == Along("max") else MINIMUM, *(gather(x, h) for h in halves))
        return gather(x, positions(x)[..., 0])
    if isinstance(op, Gather) and x.op == ranks.SORT and len(x.shape) == 1 and not node.shape:
        end = {0: "min", x.size - 1: "max"}.get(int(op.positions))
        return None if end is None else make(Along(end), x.args[0])
    if op == Call(np.not_equal) and is_number(y, 0) and x.kind == "f":
        return make(Call(np.logical_or), *(make(Call(own), x, y) for own in (np.greater, np.less)))
    if op == POWER and y.value is not None and (y.value == y.value.flat[0]).all():
        return raised(x, y.value.flat[0]) if y.value.any() else ONE
    if isinstance(table := getattr(op, "function", None), Interpolation):
        slopes = np.r_[0, np.diff(table.heights) / np.diff(table.knots), 0]
        if len(slopes) <= _LONGEST_TABLE and np.isfinite(slopes).all():
            turns = zip(np.diff(slopes), map(constant, table.knots), strict=True)
            kinks = (scaled(make(MAXIMUM, subtract(x, knot), ZERO), turn) for turn, knot in turns)
            return reduce(add, kinks, constant(table.heights[0]))
    return None
