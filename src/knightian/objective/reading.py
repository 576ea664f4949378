"""The utility's graph on one plan's points, and what it proves of the utility's shape."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block, Plan
from knightian.memo import Slot
from knightian.model.actions import Choice
from knightian.model.scenarios import Columns, Scenarios, item
from knightian.model.space import Space
from knightian.objective.workers import Workers, shared_out
from knightian.trace import calls
from knightian.trace.arrays import gather, reshaped
from knightian.trace.canonical import Rewriter, canonical
from knightian.trace.convexity import Convexity, Prover, Quadratic, pruned
from knightian.trace.derivatives import Tape
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, Node, constant, kind_of, make, ordered, substituted
from knightian.trace.jumps import frozen
from knightian.trace.library import FUNCTIONS
from knightian.trace.operations import ADD, ONE, SUBTRACT, WHERE, ZERO, Call, subtract
from knightian.trace.packing import packed
from knightian.trace.paths import Fork, is_numeric
from knightian.trace.ranges import Domain, Range, Ranges
from knightian.trace.tangents import continued
from knightian.trace.terms import UNFOLLOWED, action_input, moves
from knightian.trace.utility import Utility
from knightian.trace.walls import within_walls

# Every scenario computes the graphs of all the labels, so there must be few.
_MOST_LABELS = 16
# Larger data are bounded as a whole, which NumPy does ten times as fast as element by element.
_BOUNDED_APART = 2**18
# A proof is first tried on this many scenarios along each axis.
_GLIMPSE = 16
# Data with no more numbers to a scenario are stored anew, in pieces that fit the cache.
_SHORT, _COPIED = 32, 2**15
# The most numbers in the Hessians of a quadratic that differs between scenarios.
_MOST_HESSIANS = 2e7
# The rewritten graph is compared with the user's code at actions these shares of the way from 0 to
# a random one, since with generous bounds the best action may be on any scale.
_CHECKED_SHARES = 1, 1, 1e-3, 1e-7
# Where a loss is this many times the usual one, plain code such as log(1 − p) loses
# its digits, and need agree only to one part in as many.
_EXTREME = 20
# An eigenvalue, or a difference from the user's code, below this share is rounding.
_ROUNDING, _AGREEMENT = 1e-12, 1e-7

_FIXED, _READINGS = Slot[Node, Array](), Slot[Hashable, "Reading"]()


class Proof(NamedTuple):
    """What is known of the utility's shape in the action."""

    concave: bool = True
    convex: bool = True
    kinks: bool = False
    jumps: bool = False

    def __and__(self, other: "Proof") -> "Proof":
        both = self.concave and other.concave, self.convex and other.convex
        return Proof(*both, self.kinks or other.kinks, self.jumps or other.jumps)

    def bent(self, kinks: bool = False) -> "Proof":
        """The same, through some continuous function of no known curvature."""
        return Proof(False, False, self.kinks or kinks, self.jumps)


AFFINE, UNKNOWN = Proof(), Proof(False, False, True, True)


@dataclass(frozen=True)
class Reading:
    """`utility` is the user's less a constant `offset`, or `None` if it cannot be followed.
    `written` is the graph before it was rewritten, which rounds as the user's code does."""

    proof: Proof
    utility: Utility | None = None
    offset: float = 0.0
    written: Node | None = None

    @property
    def differentiable(self) -> bool:
        return self.utility is not None and self.utility.differentiable


def fixed_values(block: Block, nodes: Sequence[Node], rearranged: frozenset[Node]) -> list[Array]:
    """Nodes that do not depend on the action, computed once for a block."""
    known = _FIXED.table(block.memo)
    # Whatever is computed from data in some layout has that layout too.
    for node in ordered(node for node in nodes if node in rearranged and node not in known):
        if isinstance(node.op, Input) and node not in known:
            known[node] = _scenarios_innermost(block.columns[node.op.name])
    if missing := [node for node in nodes if node not in known]:
        program = Program(missing)
        own = {n.op.name: known[n] for n in program.nodes if isinstance(n.op, Input) and n in known}
        known.update(zip(missing, program(block.columns | own, 2), strict=True))
    return [known[node] for node in nodes]


def _scenarios_innermost(array: Array) -> Array:
    """NumPy is slow to broadcast along a short last axis, so it is made the slowest in memory."""
    axis = int(array.shape[1] > 1)
    if not 1 < array[0, 0:1].size <= _SHORT < array.shape[axis]:
        return array
    stored = np.empty(array.shape[2:] + array.shape[:2], array.dtype)
    view = np.moveaxis(stored, (-2, -1), (0, 1))
    step = max(_COPIED * array.shape[axis] // array.size, 1)

    def copy(start: int) -> None:
        part = (slice(None),) * axis + (slice(start, start + step),)
        view[part] = array[part]

    shared_out(copy, range(0, array.shape[axis], step))
    return view


def read(
    plan: Plan, workers: Workers, space: Space, choices: Mapping[str, int], regime: bool = False
) -> Reading:
    """The utility in the numeric actions, with each `Choice` at the option in this position. The
    space of a `regime` lies between the utility's jumps."""
    limits = np.r_[space.low, space.high, space.lower, space.upper].tobytes()
    reading = partial(_Reader(plan, workers, space, choices).reading, regime)
    return _READINGS.made(plan.memo, (*choices.items(), limits, regime), reading)


def share_readings(whole: Plan, part: Plan) -> None:
    """What was proved on all the scenarios holds on a part of them."""
    _READINGS.share(whole.memo, part.memo)


class _Reader:
    def __init__(
        self, plan: Plan, workers: Workers, space: Space, choices: Mapping[str, int]
    ) -> None:
        self.plan, self.workers, self.space, self.choices = plan, workers, space, choices
        self.elementwise: frozenset[Node] = frozenset()
        self.leaves: frozenset[Node] = frozenset()

    def reading(self, regime: bool) -> Reading:
        if (written := self._graph()) is None:
            return Reading(UNKNOWN)
        output, rewriter = canonical(packed(written), self._ranges)
        output = rewriter.node(frozen(output, self.space.centre)) if regime else output
        if not (shape := self._prove(output, rewriter)).concave or not self._is_differentiable(
            output
        ):
            while (fewer := pruned(output, self._ranges)) is not output:
                output = rewriter.node(fewer)
                shape = self._prove(output, rewriter)
        if not shape.concave and (other := continued(output, rewriter)) is not output:
            output, shape = (
                (other, own) if (own := self._prove(other, rewriter)).concave else (output, shape)
            )
        output = continued(output, rewriter, level=True)
        # T passes a constant through, and without it the rest keeps its digits.
        offset = rewriter.terms(output).get(ONE, ZERO) if moves(output) else ZERO
        amount = np.nan if offset.value is None else float(offset.value)
        offset, amount = (offset, amount) if np.isfinite(amount) else (ZERO, 0.0)
        utility = Utility(rewriter.node(subtract(output, offset)), self.space.size)
        if UNFOLLOWED in utility.steps:
            return Reading(UNKNOWN)
        shared = self.space, self.choices, utility, amount
        if not self.workers.over(self.plan, _agrees, *shared, only=[0])[0]:
            return Reading(UNKNOWN, written=written)
        kinks = bool(utility.kinks) or not utility.differentiable
        proof = Proof(bool(shape.concave), bool(shape.convex), kinks, utility.jumps)
        return Reading(proof, utility if moves(output) else None, amount, written)

    def _is_differentiable(self, output: Node) -> bool:
        return Utility(output, self.space.size).differentiable

    def _graph(self) -> Node | None:
        """One graph for all the scenarios, in terms of the vector of the actions."""
        over, space = (
            partial(self.workers.over, self.plan, _traces, self.space, self.choices),
            self.space,
        )
        found = over(only=[0])[0]
        if found[0][0].keys() - space.actions.keys():
            found = [own for block in over() for own in block]
        labelled = {repr(values): (values, trace) for values, trace in found}
        numeric = space.actions.keys() - self.choices.keys()
        if len(labelled) > _MOST_LABELS:
            return None
        output = None
        for values, trace in labelled.values():
            if not numeric.isdisjoint(values):
                return None
            own = _selected(trace)
            output = own if output is None else make(WHERE, _matches(values, space), own, output)
        assert output is not None
        vector, replaced = make(action_input(space.size)), {}
        for node in ordered([output]):
            if isinstance(node.op, Input) and (action := space.actions.get(node.op.name)):
                places = np.arange(space.size)[space.slices[node.op.name]].reshape(node.shape or -1)
                replaced[node] = (
                    gather(vector, places.reshape(node.shape))
                    if node.op.name in numeric
                    else constant(action.column(np.array([self.choices[node.op.name]])))
                )
        return substituted(output, replaced)

    @cached_property
    def _ranges(self) -> Ranges:
        budgets = tuple(
            (row > 0, least / row.max(), most / row.max())
            for row, least, most in self.space.budgets
            if np.isin(row, (0, row.max())).all()
        )
        return Ranges(Domain(*self.space.implied, budgets), self._data_range)

    def _data_range(self, node: Node) -> Range:
        layout = self.elementwise if node in self.leaves else None
        ends = np.array(self.workers.over(self.plan, _data_range, node, layout))
        return Range(ends[:, 0].min(0), ends[:, 1].max(0))

    def _prove(self, output: Node, rewriter: Rewriter) -> Convexity:
        utility = Utility(output, self.space.size)
        self.elementwise, self.leaves = utility.elementwise, frozenset(utility.leaves)
        ranges = within_walls(output, rewriter)
        if ranges is rewriter.ranges:
            # What a few scenarios already refute needs no pass over them all.
            shape = Prover(self._glimpsed, self._quadratic)(output)
            if not shape.concave and not shape.convex:
                return shape
        return Prover(ranges, self._quadratic)(output)

    @cached_property
    def _glimpsed(self) -> Ranges:
        def data(node: Node) -> Range:
            return Range(*self.workers.over(self.plan, _glimpsed_range, node, only=[0])[0])

        return Ranges(self._ranges.domain, data)

    def _quadratic(self, node: Node) -> Quadratic:
        utility = Utility(node, self.space.size)
        found = self.workers.over(self.plan, quadratic_on, utility)
        return Quadratic(*np.all(found, axis=0).tolist())


def _arguments(space: Space, choices: Mapping[str, int], points: Array) -> Columns:
    """The actions at these points, along a first axis of three. Whole numbers are relaxed."""
    return {
        name: action.column(np.full((1, 1, 1, 1), choices[name]))
        if isinstance(action, Choice)
        else action.relaxed().column(points[:, None, None, space.slices[name]])
        for name, action in space.actions.items()
    }


def _traces(
    block: Block, space: Space, choices: Mapping[str, int]
) -> list[tuple[dict[str, Any], Any]]:
    payoff = block.recipe.problem.payoff
    columns = {name: block.columns[name][None] for name in payoff.names}
    found = payoff.utility.traces(columns | _arguments(space, choices, space.centre[None]), 3)
    return [({name: a[0] for name, a in values.items()}, trace) for values, trace in found]


def _selected(result: Any) -> Node:
    if isinstance(result, Fork):
        return make(WHERE, result.condition, _selected(result.yes), _selected(result.no))
    if not is_numeric(result) or (node := calls.as_node(result)).size != 1:
        return UNFOLLOWED
    return calls.converted(reshaped(node, ()), float)


def _matches(values: Mapping[str, Any], space: Space) -> Node:
    """Whether a scenario has these labels."""
    found = constant(True)
    for name, value in values.items():
        if name not in space.actions:
            label = make(Input(name, np.shape(value), kind_of(np.asarray(value))))
            same = FUNCTIONS["all"](make(Call(_Equals(item(value))), label))
            found = make(Call(np.logical_and), found, same)
    return found


@dataclass(frozen=True, eq=False)
class _Equals:
    label: Any

    def __call__(self, values: Array) -> Array:
        boxed = np.empty((), object)
        boxed[()] = self.label
        return np.asarray(values == (boxed if values.dtype == object else self.label), bool)


def _glimpsed_range(block: Block, node: Node) -> Array:
    columns = {name: values[:_GLIMPSE, :_GLIMPSE] for name, values in block.columns.items()}
    return _ends(Program([node])(columns, 2)[0], node)


def _data_range(block: Block, node: Node, rearranged: frozenset[Node] | None) -> Array:
    """Only a node that the search will need, which is one that has a layout, is kept."""
    if rearranged is None:
        (array,) = Program([node])(block.columns, 2)
    else:
        (array,) = fixed_values(block, [node], rearranged)
    return _ends(array, node)


def _ends(array: Array, node: Node) -> Array:
    axes = (0, 1) if array.size <= _BOUNDED_APART else None
    return np.array(
        [np.broadcast_to(end(axes), node.shape) for end in (array.min, array.max)], float
    )


def quadratic_on(block: Block, utility: Utility) -> Quadratic:
    leaves, size, one = (
        fixed_values(block, utility.leaves, frozenset()),
        utility.size,
        np.ones((1, 1)),
    )
    origin = np.zeros((1, 1, size))
    varies = (
        Tape(utility, origin, [a[:2, :2] for a in leaves], {}).hessian(one, True).size > size**2
    )
    if varies and np.prod(block.shape) * size**2 > _MOST_HESSIANS:
        return Quadratic(False, False, False)
    tape = Tape(utility, origin, leaves, {})
    hessian = tape.hessian(one, True)
    convex, concave = _is_semidefinite(hessian), _is_semidefinite(-hessian)
    if not convex or tape.u.size * size**2 > _MOST_HESSIANS:
        return Quadratic(convex, concave, False)
    # It is never negative if its matrix in (action, 1) is semidefinite.
    matrix = np.zeros((*tape.u.shape, size + 1, size + 1))
    matrix[..., :-1, :-1], matrix[..., -1, -1] = hessian, 2 * tape.u
    matrix[..., -1, :-1] = matrix[..., :-1, -1] = tape.slopes(one, True)
    return Quadratic(convex, concave, _is_semidefinite(matrix))


def _is_semidefinite(matrices: Array) -> bool:
    if not np.isfinite(matrices).all():
        return False
    # In units that give it a diagonal of ones, so that no coordinate's scale hides another's.
    units = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    units = np.where(units > 0, units, _ROUNDING * np.sqrt(np.abs(matrices).max()) or 1.0)
    roots = np.linalg.eigvalsh(matrices / units[..., None] / units[..., None, :])
    return bool(roots.min() >= -_ROUNDING * matrices.shape[-1])


def _agrees(
    block: Block, space: Space, choices: Mapping[str, int], utility: Utility, offset: float
) -> bool:
    """Whether the rewritten graph gives what plain calls do, at actions large and small."""
    payoff, rng = block.recipe.problem.payoff, np.random.default_rng(0)
    near = space.repair(np.zeros(space.size), whole=False)
    far = space.scatter(rng.random((len(_CHECKED_SHARES), space.size)))
    points = near + np.array(_CHECKED_SHARES)[:, None] * (far - near)
    telling = Scenarios.of({name: block.columns[name] for name in payoff.names}, 2).telling(
        payoff.names
    )
    columns = {name: values[None] for name, values in telling.take(payoff.names).items()}
    leaves = utility.fixed(columns, 2)
    try:
        tape = Tape(utility, points[:, None], leaves, None)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return False
    # Each scenario is met at one of the actions.
    count = max(len(telling), len(points))
    turn, row = np.arange(count) % len(points), np.arange(count) % len(telling)
    arguments = {k: a[turn % len(a), 0, 0] for k, a in _arguments(space, choices, points).items()}
    arguments |= {name: values[0, row % values.shape[1]] for name, values in columns.items()}
    theirs = payoff.utility.plainly(arguments)
    ours = np.broadcast_to(tape.u + offset, (len(points), len(telling)))
    sizes = np.abs(np.where(np.isfinite(ours), ours, 0))
    # Terms cancel in another order here, so the largest of them sets the rounding.
    terms = np.broadcast_to(_terms_size(tape), ours.shape)[turn, row]
    allowed = _AGREEMENT * (sizes[turn, row] + np.median(sizes, axis=1)[turn])
    allowed += _ROUNDING * (np.median(sizes) + sizes[-1].mean() + terms)
    extreme = sizes[turn, row] > _EXTREME * (np.median(sizes) or np.inf)
    allowed = np.where(
        extreme & (theirs < np.median(ours[-1])), sizes[turn, row] / _EXTREME, allowed
    )
    return bool((~np.isfinite(theirs) | (np.abs(ours[turn, row] - theirs) <= allowed)).all())


def _terms_size(tape: Tape) -> Array:
    """The sum of the sizes of the utility's terms."""
    nodes = ordered([tape.utility.output], lambda node: moves(node) and node.op in (ADD, SUBTRACT))
    return reduce(np.add, (np.nan_to_num(np.abs(1.0 * tape.values[n]), posinf=0) for n in nodes))
