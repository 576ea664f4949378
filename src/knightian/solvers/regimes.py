"""A utility that is concave between jumps across single coordinates, such as a fixed cost for each
order. A regime holds each coordinate between two of its jumps, where Newton's method finds the top.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.objective.forms import Free, Regime
from knightian.objective.objective import Objective
from knightian.objective.reading import AFFINE
from knightian.objective.surface import Surface, surface_of
from knightian.solvers import search
from knightian.solvers.allocation import allocate, is_allocation
from knightian.solvers.continuation import Precision
from knightian.solvers.found import Found
from knightian.solvers.traced import summit
from knightian.trace.evaluation import Program
from knightian.trace.operations import COMPARISONS, operands
from knightian.trace.terms import action_input, moves

# Up to this many regimes are all solved, which proves the best.
_MOST_LISTED = 32
# With more jumps than this, a walk between regimes is too slow, and tables choose among them.
_MOST_WALKED = 16
# Regimes are compared by rough tops. Those within this share of the utility's scale of the best,
# up to this many, are then solved in full.
_ROUGH, _MARGIN, _MOST_SHARPENED = Precision(1e-4, 5e-3, True), 0.02, 8
# Of the moves of two coordinates at once, this many of the most hopeful are tried.
_MOST_SWAPS = 64
# The open end of a stretch lies this share of its size inside it, or this far from 0.
_HAIR, _LEAST_HAIR = 1e-12, 1e-100

Pattern = tuple[int, ...]


class Top(NamedTuple):
    """A regime's rough top. One that is ruled out has only its value, of −∞."""

    value: float = -np.inf
    params: Array = None
    surface: Surface | None = None


class Regimes:
    """`stretches` are each coordinate's, between its jumps."""

    def __init__(self, objective: Objective, stretches: list[Array]) -> None:
        self.objective, self.stretches, self.tops = objective, stretches, dict[Pattern, Top]()
        self.few = math.prod(map(len, stretches)) <= _MOST_LISTED
        # Whether every regime so far was concave. Once one is not, no more are solved.
        self.concave = True

    def _value(self, pattern: Pattern, near: Array = None) -> float:
        if pattern not in self.tops:
            self.tops[pattern] = self._top(pattern, near) if self.concave else Top()
        return self.tops[pattern].value

    def _top(self, pattern: Pattern, near: Array) -> Top:
        ends = np.array([own[i] for own, i in zip(self.stretches, pattern, strict=True)])
        try:
            space = self.objective.space.within(*ends.T)
        except InputError:  # The constraints rule this regime out.
            return Top()
        if not space.feasible(space.centre):
            return Top()
        own = self.objective.reformed(Regime(space, None))
        if not own.proof.concave or (surface := surface_of(own)) is None:
            # Where the utility no longer depends on the action, any point will do.
            self.concave = own.proof == AFFINE
            return Top(self.objective.value(space.centre[None]), space.centre[None])
        start = space.repair(space.centre[None] if near is None else near)
        x = summit(surface, start, near is not None, _ROUGH, head_start=1.0).params
        return Top(self.objective.value(x), x, surface)

    def around(self, x: Array) -> Found:
        """The rough top of the regime that holds x."""
        pattern = tuple(
            int(np.maximum(own[:, 0] - at, at - own[:, 1]).argmin())
            for own, at in zip(self.stretches, x[0], strict=True)
        )
        return Found(self.tops[pattern].params if self._value(pattern, x) > -np.inf else x)

    def best(self, start: Array) -> Found | None:
        """`None` if some regime is not concave after all."""
        objective, counts = self.objective, [len(own) for own in self.stretches]
        first, utility = self.around(search.defined(objective, start)), objective.reading().utility
        many = sum(counts) - len(counts) > _MOST_WALKED
        if self.few:
            for pattern in itertools.product(*map(range, counts)):
                self._value(pattern)
        elif self.concave and utility and is_allocation(objective) and (many or utility.separable):
            allocate(objective, first, self.around)
            if not many:
                self._walk(max(self.tops, key=self._value))
        else:
            self._walk(max(self.tops, key=self._value))
            self._walk(tuple(np.subtract(counts, 1).tolist()))
        tops = sorted((t for t in self.tops.values() if t.value > -np.inf), key=lambda t: -t.value)
        if not self.concave or not tops:
            return None
        least = tops[0].value - _MARGIN * objective.scale(tops[0].params)
        tries = [self._sharp(top) for top in tops[:_MOST_SHARPENED] if top.value >= least]

        def bound() -> float | None:
            bounds = [own.bound() for own in [*tries, *map(self._sharp, tops[len(tries) :])]]
            return None if None in bounds else max(own for own in bounds if own is not None)

        found = max(tries, key=lambda own: objective.value(own.params))
        return found._replace(bound=bound if self.few else lambda: None, value=None)

    def _sharp(self, top: Top) -> Found:
        if top.surface is None:
            return Found(top.params, lambda: top.value)
        return summit(top.surface, top.params)

    def _walk(self, pattern: Pattern) -> None:
        """From one regime to a better one beside it, until there is none."""
        while self.concave:
            value, x = self._value(pattern), self.tops[pattern].params
            least = (
                value + search.WORTHWHILE * self.objective.scale(x) if value > -np.inf else value
            )
            better = next((p for p in self._moves(pattern) if self._value(p, x) > least), None)
            if better is None:
                return
            pattern = better

    def _moves(self, pattern: Pattern) -> Iterator[Pattern]:
        """One coordinate in another stretch, and then one up and another down."""

        def moved(*changes: tuple[int, int]) -> Pattern:
            return tuple(dict(changes).get(j, i) for j, i in enumerate(pattern))

        singles = [
            (j, i)
            for j, own in enumerate(self.stretches)
            for i in range(len(own))
            if i != pattern[j]
        ]
        # Each walk goes on from where the last step was found, and does not begin the list again.
        turn = len(self.tops) % len(singles)
        yield from (moved(own) for own in singles[turn:] + singles[:turn])
        swaps = [
            (up, down)
            for up, down in itertools.permutations(singles, 2)
            if up[0] != down[0] and up[1] > pattern[up[0]] and down[1] < pattern[down[0]]
        ]
        swaps.sort(key=lambda pair: -sum(self._value(moved(own)) for own in pair))
        yield from (moved(*pair) for pair in swaps[:_MOST_SWAPS])


def regimes(objective: Objective) -> Regimes | None:
    """`None` unless the utility has jumps at fixed values of single, continuous coordinates."""
    space, utility = objective.space, objective.reading().utility
    plain = type(objective.form) is Free and objective.form.cells is None
    if not plain or utility is None or utility.differentiable or space.integer.any():
        return None
    name, cuts = action_input(space.size).name, [set[tuple[float, bool]]() for _ in space.low]
    for node in utility.steps:
        if node.op not in COMPARISONS:
            continue
        affine = all(arg in utility.below_bends or not moves(arg) for arg in node.args)
        if node.inputs != {name} or node not in utility.single or not affine:
            return None
        sides = Program(list(node.args))({name: np.outer([0, 1.0], np.ones(space.size))[None]}, 2)
        zero, one = np.subtract(*operands(node, sides))[0]
        columns: Array = utility.columns[node]
        zero, slope, columns = np.broadcast_arrays(zero, one - zero, columns)
        function = getattr(node.op, "function", np.less)
        # Whether the point of the jump goes with what lies below it.
        below = function(0, 0) == function(-slope, 0)
        for j, at, closed in zip(*map(np.ravel, (columns, -zero / slope, below)), strict=True):
            if j >= 0 and np.isfinite(at):
                cuts[j].add((at + 0.0, bool(closed)))
    stretches = [_stretches(*own) for own in zip(cuts, *space.implied, strict=True)]
    return Regimes(objective, stretches) if max(map(len, stretches)) > 1 else None


def _stretches(cuts: set[tuple[float, bool]], low: float, high: float) -> Array:
    """The least and greatest value of each."""
    starts, ends = [low], []
    for at, closed in sorted(cuts):
        hair = max(_HAIR * abs(at), _LEAST_HAIR)
        ends.append(at if closed else at - hair)
        starts.append(at + hair if closed else at)
    found = np.c_[np.maximum(starts, low), np.minimum([*ends, high], high)]
    return found[found[:, 0] <= found[:, 1]]
