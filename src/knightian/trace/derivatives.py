"""A utility's exact slopes and curvature in the action, for many scenarios at once.

Slopes come from one backward sweep, whose products stay as lists of factors until they are summed
over the scenarios, so that the sum is a matrix product. Curvature is Σ adjoint·f″·JᵀJ over the
nodes that bend, where J is the Jacobian of a node's operand. Arrays have two scenario axes.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import DOT, Gather, flattened
from knightian.trace.contraction import Factors, contract_all, product
from knightian.trace.graph import Node, Shape, ordered, size_of
from knightian.trace.jacobians import Jacobian, add_at, combination, dotted, finite, gram
from knightian.trace.kinks import Kink, Rounded, stepped
from knightian.trace.operations import ADD, MULTIPLY, Bend, Curve, Smooth, operands
from knightian.trace.terms import moves
from knightian.trace.utility import Utility

Widths: TypeAlias = Mapping[Node, Array]
Trail: TypeAlias = tuple[tuple[Array, Widths], ...]


# Too little to change a finite slope, and enough to keep an infinite one through a few products.
_TRACE = 1e-60
# The `columns` of an operand that depends on no coordinate.
_NO_COLUMN = np.array(-1)


class Tape:
    """The utility's nodes at one action, which may differ between scenarios.

    `leaves` are the values of the utility's `fixed` nodes. Kinks are rounded to their `widths`, and
    without those there is a value but no derivative. Unless the nodes are `kept`, there is only u.
    """

    def __init__(
        self,
        utility: Utility,
        action: Array,
        leaves: Sequence[Array],
        widths: Widths | None,
        xp: Any = np,
        kept: bool = True,
    ) -> None:
        self.utility, self.corners, size = utility, dict[Node, Rounded](), utility.size
        values = self.values = utility.constants | dict(zip(utility.leaves, leaves, strict=True))
        values[utility.action] = action
        for node in utility.steps:
            arrays = [values[arg] for arg in node.args]
            if widths is not None and isinstance(node.op, Kink):
                rounded = node.op.rounded(xp, widths[node], *operands(node, arrays))
                self.corners[node], values[node] = rounded, rounded.value
            else:
                values[node] = node.op.apply(xp, node, *arrays)
            for arg in () if kept else utility.spent.get(node, ()):
                del values[arg]
        self._jacobians = {utility.action: Jacobian(np.ones((1, 1, size)), np.arange(size))}
        self.u: Array = values[utility.output]

    def follow(self, trail: Trail) -> None:
        """Estimate the kinks' duals from the actions and widths that led here, oldest first."""
        leaves, before = [self.values[leaf] for leaf in self.utility.leaves], None
        for tape in [
            *(Tape(self.utility, action, leaves, widths) for action, widths in trail),
            self,
        ]:
            if before is not None:
                tape.corners = {
                    n: stepped(before.corners[n], own) for n, own in tape.corners.items()
                }
            before = tape

    @cached_property
    def _at_a_root(self) -> bool:
        """Whether a root is taken of 0, where its slope is infinite. NumPy alone looks."""
        bases = [self.values[node.args[0]] for node in self.utility.roots]
        return any(isinstance(own, np.ndarray) and not own.all() for own in bases)

    def _operands(self, node: Node) -> list[Array]:
        arrays = [self.values[arg] for arg in node.args]
        return DOT.operands(node, arrays) if node.op == DOT else operands(node, arrays)

    def _partial(self, node: Node, i: int) -> Factors:
        op = node.op
        if op is ADD:
            return []
        if isinstance(op, Kink):
            return op.slope(i, self.corners[node])
        assert isinstance(op, Smooth)
        return op.slope(i, self.values[node], *self._operands(node))

    def adjoints(
        self,
        weights: Array,
        apart: bool = False,
        careful: bool = False,
        stops: frozenset[Node] = frozenset(),
        ends: frozenset[Node] = frozenset(),
        open_kinks: bool = False,
    ) -> dict[Node, Factors]:
        """weights·∂u/∂node. Unless the scenarios are kept `apart`, it is summed along the second
        axis for a node that does not vary along it. It does not go into the `stops`, or past
        the `ends`. With `open_kinks` both sides of a kink count in full, and a `careful` sweep is
        proof against NaN."""
        found: dict[Node, Factors] = {}
        waiting: dict[Node, list[Factors]] = {self.utility.output: [[weights]]}
        gathers: dict[Node, list[tuple[Gather, Array]]] = {}
        for node in reversed([self.utility.action, *self.utility.steps]):
            if node in gathers:
                waiting.setdefault(node, []).append([_gathered(gathers.pop(node), node.shape)])
            if not (parts := waiting.pop(node, None)):
                continue
            own: Factors = parts[0] if len(parts) == 1 else [reduce(np.add, map(product, parts))]
            if node in self.utility.forks:
                own = _merged(own)
            found[node] = own
            for i, arg in enumerate(() if node in ends else node.args):
                if not moves(arg) or arg in stops:
                    continue
                summed = not apart and self.values[arg].shape[1] == 1
                if isinstance(node.op, Gather):
                    read = product(_reduced(own, node, node, summed, careful))
                    gathers.setdefault(arg, []).append((node.op, read))
                    continue
                if node.op == DOT:
                    factors = [*(f[..., None] for f in own), self._operands(node)[1 - i]]
                elif not node.op.elementwise:
                    factors = [_piece(node, i, product(own))]
                elif open_kinks and isinstance(node.op, Kink):
                    factors = own
                else:
                    partial = self._partial(node, i)
                    if self._at_a_root and _may_touch_zero(node):
                        partial = [np.where(f == 0, _TRACE, f) for f in partial]
                    factors = own + partial
                waiting.setdefault(arg, []).append(_reduced(factors, node, arg, summed, careful))
        return found

    def _pulled_back(self, weights: Array, apart: bool) -> tuple[Array, dict[Node, Factors]]:
        for careful in (False, True):
            adjoints = self.adjoints(weights, apart, careful)
            slopes = product(adjoints[self.utility.action])
            if not np.isnan(slopes.sum()):
                break
            self.corners = {node: own.tamed() for node, own in self.corners.items()}
        if slopes.shape[2] < self.utility.size:
            slopes = np.broadcast_to(slopes, (*slopes.shape[:2], self.utility.size))
        return slopes, adjoints

    def slopes(self, weights: Array, apart: bool = False) -> Array:
        """weights·∂u/∂action, for each scenario if they are kept `apart`, or else for each row."""
        slopes = self._pulled_back(weights, apart)[0]
        return slopes if apart else slopes[:, 0]

    def slopes_and_diagonal(self, weights: Array) -> Array:
        """For each row, its `slopes`, and the Hessian's diagonal from the `aligned_kinks`."""
        slopes, adjoints = self._pulled_back(weights, False)
        found = np.zeros((2, len(slopes), self.utility.size + 1))
        found[0, :, :-1] = slopes[:, 0]
        for node in self.utility.aligned_kinks:
            (bend,) = self._bends(node)
            direction = self._direction(node, bend.left)
            assert direction is not None
            own = contract_all([*adjoints[node], *bend.size, direction.values**2], (1,))[:, 0]
            add_at(found[1], (..., direction.columns), finite(own))
        return found[..., :-1]

    def slack(self, weights: Array) -> Array:
        """For each row, how far over the rounded utility a plane lies that bounds the true one."""
        adjoints, total = (
            self.adjoints(weights, False, True, self.utility.below_bends),
            np.zeros(len(weights)),
        )
        for node, corner in self.corners.items():
            assert isinstance(node.op, Kink)
            own = product([np.abs(product(adjoints[node])), node.op.slack(corner)])
            total += np.broadcast_to(own, own.shape[:2] + node.shape).reshape(len(own), -1).sum(-1)
        return total

    def sharpness(self) -> Iterator[Array]:
        """For each kink that varies between scenarios, how near each of them is to it."""
        for node, corner in self.corners.items():
            if self.values[node].shape[1] > 1 and node not in self.utility.aligned_kinks:
                near = corner.width / corner.radius
                yield flattened(near * near, node).sum(-1)

    def _bends(self, node: Node) -> list[Bend]:
        op = node.op
        if isinstance(op, Kink):
            return [op.bend(self.corners[node])]
        return op.bends(self.values[node], *self._operands(node)) if isinstance(op, Smooth) else []

    def _known_jacobian(self, node: Node) -> Jacobian:
        known = self._jacobians
        for own in ordered([node], lambda each: moves(each) and each not in known):
            if moves(own) and own not in known:
                known[own] = self._jacobian(own, known)
        return known[node]

    def _jacobian(self, node: Node, known: Mapping[Node, Jacobian]) -> Jacobian:
        op, size, columns = node.op, self.utility.size, self.utility.columns[node]
        if op.elementwise:
            parts = [(self._partial(node, i), arg) for i, arg in enumerate(node.args) if moves(arg)]
            return self._combination(node, [(f, known[arg], arg) for f, arg in parts])
        if op == DOT:
            arg = node.args[1]
            own = known[arg].lined_up(len(arg.shape), len(node.shape) + 1)
            return dotted(self._operands(node)[0], own, size)
        pieces = [
            known.get(arg, Jacobian(np.zeros((1, 1, *arg.shape)), _NO_COLUMN)) for arg in node.args
        ]
        if columns is not None:
            return Jacobian(op.apply(np, node, *(own.values for own in pieces)), columns)
        moved = [np.moveaxis(own.dense(size), -1, 0) for own in pieces]
        return Jacobian(np.moveaxis(op.apply(np, node, *moved), 0, -1))

    def _combination(self, node: Node, parts: Sequence[tuple[Factors, Jacobian, Node]]) -> Jacobian:
        """Σ factors·Jacobian, for the operands of an elementwise node."""
        lined = [(f, own.lined_up(len(arg.shape), len(node.shape))) for f, own, arg in parts]
        return combination(lined, node.shape, self.utility.columns[node], self.utility.size)

    def hessian(
        self, weights: Array, apart: bool = False, among: Array | None = None, whole: bool = True
    ) -> Array:
        """Σ weights·∂²u/∂action², or each scenario's own if they are kept `apart`. Outside the
        coordinates that it is taken `among`, only the diagonal is found. Unless it is to be
        `whole`, the part that `slopes_and_diagonal` gives is left out."""
        size = self.utility.size
        total = np.zeros((1, 1, size, size))
        bent = [n for n in self.utility.bent if whole or n not in self.utility.aligned_kinks]
        adjoints = self.adjoints(weights, apart, True, self.utility.below_bends) if bent else {}
        for node in bent:
            for bend in self._bends(node):
                left, right = (self._direction(node, own) for own in bend[1:])
                if left is not None and right is not None:
                    scale = finite(product([*adjoints[node], *bend.size]))
                    same = bend.left == bend.right
                    total = total + gram(scale, left, left if same else right, size, apart, among)
        return total if apart else total[0, 0]

    def _direction(self, node: Node, signs: tuple[int, ...]) -> Jacobian | None:
        unit = (1,) * (2 + len(node.shape))
        parts = [
            ([] if sign > 0 else [np.full(unit, -1.0)], self._known_jacobian(arg), arg)
            for sign, arg in zip(signs, node.args, strict=True)
            if sign and moves(arg)
        ]
        return self._combination(node, parts) if parts else None


def _merged(factors: Factors) -> Factors:
    """With the factors of one shape multiplied. Each branch of a fork would otherwise do that for
    itself, which along a chain of forks costs the square of its length."""
    alike: dict[Shape, Factors] = {}
    for factor in factors:
        alike.setdefault(factor.shape, []).append(factor)
    return [product(own) for own in alike.values()]


def _may_touch_zero(node: Node) -> bool:
    """Whether a slope of 0 holds at one point only, as in (√x)³ and √x·√y. It then does not cancel
    an infinite slope below it, as the 0 of a side that is not taken does."""
    both = node.op == MULTIPLY and all(map(moves, node.args))
    return both or (isinstance(node.op, Curve) and node.op.exponent is not None)


@lru_cache(1024)
def _broadcast_axes(result: Shape, operand: Shape, summed: bool) -> tuple[Shape, Shape, int]:
    """The axes along which an operand was repeated, their lengths, and the rank that it came to."""
    shape = result + operand[-1:] * summed
    own = (1,) * (len(shape) - len(operand)) + operand
    axes = [i for i, length in enumerate(own) if length < shape[i]]
    return tuple(2 + i for i in axes), tuple(shape[i] for i in axes), len(shape)


def _reduced(factors: Factors, node: Node, arg: Node, summed: bool, careful: bool) -> Factors:
    """An adjoint in a node's shape, summed over the axes along which its operand was broadcast."""
    result = node.shape if node.op.elementwise or node.op == DOT else arg.shape
    axes, lengths, rank = _broadcast_axes(result, arg.shape, node.op == DOT)
    for axis, length in zip(axes, lengths, strict=True):
        # Each copy counts, also where all the factors are the same for every copy.
        if all(f.shape[axis] == 1 for f in factors):
            factors = [*factors, np.full((1,) * factors[0].ndim, float(length))]
    axes += (1,) * (summed and any(f.shape[1] > 1 for f in factors))
    if axes:
        factors = [contract_all([product(factors)] if careful else factors, axes)]
    if rank == len(arg.shape):
        return factors
    return [f.reshape(f.shape[:2] + f.shape[f.ndim - len(arg.shape) :]) for f in factors]


def _gathered(parts: Sequence[tuple[Gather, Array]], shape: Shape) -> Array:
    """The adjoint of an operand of this shape, from those of the gathers that read it."""
    scenarios = np.broadcast_shapes(*(adjoint.shape[:2] for _, adjoint in parts))
    # With the scenarios innermost, each element's adjoint is written in one run.
    found = np.moveaxis(np.zeros((size_of(shape), *scenarios)), 0, -1)
    for op, adjoint in parts:
        flat = np.broadcast_to(adjoint, scenarios + op.positions.shape).reshape(*scenarios, -1)
        if op.distinct:
            found[..., op.flat] += flat
        else:
            add_at(found, (..., op.flat), flat)
    return found.reshape(scenarios + shape)


def _piece(node: Node, i: int, adjoint: Array) -> Array:
    """The adjoint of a join's operand."""
    arg, scenarios = node.args[i], adjoint.shape[:2]
    flat = flattened(np.broadcast_to(adjoint, scenarios + node.shape), node)
    start = sum(earlier.size for earlier in node.args[:i])
    return flat[..., start : start + arg.size].reshape(scenarios + arg.shape)
