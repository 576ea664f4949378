"""A utility that is concave between jumps at fixed planes, such as a cost for each order or each
truckload. A regime holds the action between two jumps along each of their directions, where
Newton's method finds the top.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.errors import InputError
from knightian.model.slabs import Slab
from knightian.model.space import Space
from knightian.objective.forms import Free, Regime
from knightian.objective.objective import Objective
from knightian.objective.reading import AFFINE
from knightian.objective.surface import Surface, surface_of
from knightian.solvers import search
from knightian.solvers.allocation import allocate, is_allocation
from knightian.solvers.continuation import Precision
from knightian.solvers.found import Found
from knightian.solvers.traced import summit
from knightian.solvers.window import Window
from knightian.trace.jumps import Jump, jumps

# Up to this many regimes are all solved, which proves the best.
_MOST_LISTED = 32
# With more jumps than this, a walk between regimes is too slow, and tables choose among them.
_MOST_WALKED = 16
# Regimes are compared by rough tops. Those within this share of the utility's scale of the best,
# up to this many, are then solved in full.
_ROUGH, _MARGIN, _MOST_SHARPENED = Precision(1e-4, 5e-3, True), 0.02, 8
# Of the moves of two coordinates at once, this many of the most hopeful are tried.
_MOST_SWAPS = 64
# The open end of a stretch lies this share of its size inside it, or this far from 0. Where
# rounding blurs the plane, as for a sum or a quotient, both ends keep this much further in.
_HAIR, _LEAST_HAIR, _BLURRED = 1e-12, 1e-100, 100
# A staircase is followed this many steps to each side of the start. If the start is more steps than
# that from 0, they are too fine to matter apart.
_MOST_STAIRS = 100
# A walk among many stairs moves up or down by one, from a start that is placed to this share of
# its own size.
_MOST_TRIED, _ROUGH_START = 4, 1e-3

Pattern = tuple[int, ...]


class Top(NamedTuple):
    """A regime's rough top. One that is ruled out has only its value, of −∞."""

    value: float = -np.inf
    params: Array = EMPTY
    surface: Surface | None = None


class Direction(NamedTuple):
    """The least and greatest `row`·x of each stretch between jumps, and whether that is all."""

    row: Array
    stretches: Array
    complete: bool


class Regimes:
    def __init__(self, objective: Objective, directions: list[Direction], start: Array) -> None:
        self.objective, self.start, self.tops = objective, start, dict[Pattern, Top]()
        self.rows = np.array([own.row for own in directions])
        self.stretches = [own.stretches for own in directions]
        self.few = math.prod(map(len, self.stretches)) <= _MOST_LISTED
        self.few &= all(own.complete for own in directions)
        # Whether every regime so far was concave. Once one is not, no more are solved.
        self.concave = True

    def _value(self, pattern: Pattern, near: Array | None = None) -> float:
        if pattern not in self.tops:
            self.tops[pattern] = self._top(pattern, near) if self.concave else Top()
        return self.tops[pattern].value

    def _top(self, pattern: Pattern, near: Array | None) -> Top:
        ends = np.array([own[i] for own, i in zip(self.stretches, pattern, strict=True)])
        try:
            space = self._between(ends)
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
        x = self._inside(x, space)
        return Top(self.objective.value(x), x, surface)

    def _inside(self, x: Array, regime: Space) -> Array:
        """The user's own arithmetic may round a point on a jump to the jump's other side."""
        space = self.objective.space
        side = 1 * ((x == regime.low) & (x > space.low)) - ((x == regime.high) & (x < space.high))
        moved = x + side * _HAIR * np.abs(x)
        usable = (moved != x).any() and space.feasible(moved).all()
        return max(x, moved, key=self.objective.value) if usable else x

    def _between(self, ends: Array) -> Space:
        single, space = np.count_nonzero(self.rows, axis=1) == 1, self.objective.space
        low, high, columns = space.low.copy(), space.high.copy(), self.rows[single].argmax(1)
        low[columns], high[columns] = ends[single].T
        space = space.within(low, high)
        return space if single.all() else Slab(space, self.rows[~single], *ends[~single].T)

    def around(self, x: Array) -> Found:
        """The rough top of the regime that holds x."""
        pattern = tuple(
            int(np.maximum(own[:, 0] - at, at - own[:, 1]).argmin())
            for own, at in zip(self.stretches, self.rows @ x[0], strict=True)
        )
        return Found(self.tops[pattern].params if self._value(pattern, x) > -np.inf else x)

    def best(self) -> Found | None:
        """`None` if some regime is not concave after all."""
        objective, counts = self.objective, [len(own) for own in self.stretches]
        first, utility = self.around(self.start), objective.reading().utility
        many = (
            sum(min(count - 1, 2) if count > _MOST_TRIED else count - 1 for count in counts)
            > _MOST_WALKED
        )
        if self.few:
            for pattern in itertools.product(*map(range, counts)):
                self._value(pattern)
        elif self.concave and utility and is_allocation(objective) and (many or utility.separable):
            allocate(objective, first, self.around)
            if not many:
                self._walk(max(self.tops, key=self._value))
        else:
            self._walk(max(self.tops, key=self._value))
            if max(counts) <= _MOST_TRIED:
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
        x = search.tidy(objective, found.params)
        return found._replace(params=x, bound=bound if self.few else lambda: None, value=None)

    def _sharp(self, top: Top) -> Found:
        if top.surface is None:
            return Found(top.params, lambda: top.value)
        found = summit(top.surface, top.params)
        return found._replace(params=self._inside(found.params, top.surface.space))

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
        """One direction in another stretch, and then one up and another down."""

        def moved(*changes: tuple[int, int]) -> Pattern:
            return tuple(dict(changes).get(j, i) for j, i in enumerate(pattern))

        singles = [
            (j, i)
            for j, own in enumerate(self.stretches)
            for i in range(len(own))
            if i != pattern[j] and (len(own) <= _MOST_TRIED or abs(i - pattern[j]) == 1)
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


def regimes(objective: Objective, start: Array) -> Regimes | None:
    """`None` unless the actions are continuous, and the utility has jumps at fixed planes."""
    space, utility = objective.space, objective.reading().utility
    plain = type(objective.form) is Free and objective.form.cells is None
    whole = (space.integer & (space.low < space.high)).any()
    if not plain or utility is None or utility.differentiable or whole:
        return None
    parallel: dict[bytes, list[Jump]] = {}
    for jump in jumps(utility):
        parallel.setdefault((jump.row.astype(np.float32) + 0).tobytes(), []).append(jump)
    stairs = [jump for own in parallel.values() for jump in own if jump.period < math.inf]
    start = search.defined(objective, start) if parallel else start
    if stairs or any(np.count_nonzero(own[0].row) > 1 for own in parallel.values()):
        # These need an action of the right size, which generous bounds do not show.
        near = max(Window(objective).best[None], start, key=objective.value)
        reach = min(np.abs(near).max() / space.width.max(), search.FURTHEST_NEIGHBOUR)
        start = search.poll(objective, near, reach, _ROUGH_START * reach).params
        if any(abs(own.row @ start[0]) > _MOST_STAIRS * own.period for own in stairs):
            return None
    directions = [_direction(own, space, start[0]) for own in parallel.values()]
    directions = [own for own in directions if len(own.stretches) > 1]
    return Regimes(objective, directions, start) if directions else None


def _direction(parallel: list[Jump], space: Space, start: Array) -> Direction:
    row = parallel[0].row
    ends = np.where(row != 0, row * np.array(space.implied), 0.0)
    whole = low, high = ends.min(0).sum(), ends.max(0).sum()
    for jump in parallel:
        low = max(low, row @ start - _MOST_STAIRS * jump.period)
        high = min(high, row @ start + _MOST_STAIRS * jump.period)
    # Each cut is where the stretch below it ends, and where the one above starts.
    cuts, exact = set(), np.count_nonzero(row) == 1
    for _, place, period, closed in parallel:
        if period < math.inf:
            steps = range(
                math.ceil((low - place) / period), math.floor((high - place) / period) + 1
            )
            places = [place + step * period for step in steps]
        for at in [place] if period == math.inf else places:
            hair = max(_HAIR * abs(at), _LEAST_HAIR)
            if period < math.inf or not exact:
                hair = _BLURRED * max(hair, _HAIR * min(period, np.abs(row * start).sum() or 1.0))
                cuts.add((at - hair * (at > low), at + hair * (at < high)))
            else:
                cuts.add((at, at + hair) if closed else (at - hair, at))
    below, above = np.reshape(sorted(cuts), (-1, 2)).T
    found = np.c_[np.maximum(np.r_[low, above], low), np.minimum(np.r_[below, high], high)]
    return Direction(row, found[found[:, 0] <= found[:, 1]], (low, high) == whole)
