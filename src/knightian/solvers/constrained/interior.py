"""A primal-dual interior-point method, whose barrier and rounded corners shrink together.

One number, the `rounding`, sets both as a share of each function's size. The merit is smooth, and
concave if the program is, so Newton's steps need only a line search. Sizes are measured afresh at
each stage from the actions that it has reached, and never from their bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.objective.surface import Point
from knightian.solvers.constrained.barrier import SOFTNESS, Barrier, Felt
from knightian.solvers.constrained.program import LinearPart, Part, Program, Rows
from knightian.solvers.constrained.system import System
from knightian.solvers.line_search import line_search
from knightian.solvers.newton import unbounded
from knightian.trace.jacobians import finite

# At first all the barriers together are worth this share of the utility's size. With more, they
# would push the actions outward, and the size with them, without end.
_FIRST_BARRIER, _FIRST_ROUNDING = 0.5, 0.03
# The last rounding, as a share of the utility's spread, unless that is below the second share of
# its size.
_FINEST, _LEAST_SPREAD = 1e-10, 1e-2
# Each stage divides the rounding by this, and after easy ones by up to that.
_REDUCTION, _MOST_REDUCTION = 5.0, 100.0
# A stage ends when a step promises this share of the barrier's weight for each scenario that is
# near a corner, and the last one at that share.
_CENTRED, _CENTRED_LAST = 0.2, 1e-13
# The share of the scenarios that is near a corner, over the rounding.
_NEAR = 10.0
# Beside corners that are rounded, the bounds' barriers weigh this many times less. Otherwise the
# top would leave the middle of the actions only once the corners are too sharp for long steps.
_LIGHTER = 1e3
# A step along a curved row soon leaves a thin barrier (Maratos's effect). So such a row yields, by
# this many times the rounding, and is shifted by its last price, as in the method of
# multipliers.
_YIELDING = 100.0
_MOST_STEPS, _MOST_STAGES, _EASY_STEPS = 60, 120, 3
# A length falls by no more than this in a stage, and to no less than that share of its greatest.
_SHRINKING, _SHORTEST = 4.0, 1e-3
# An action that has grown this many times over its length has left the stage's scales behind.
_OUTGROWN = 10.0
# One that has grown this many times over its first length has no best value.
_RUNAWAY = 1e24
# A row that gives this many times more readily than the others takes nearly all of a violation.
GIVING = 1e5
# A row is met if it is short by less than this share of its size.
MET = 1e-8
NOISE = 16 * np.finfo(float).eps
# A rounding within this factor of the last is not worth another stage.
_ARRIVED = 1.01


class Reached(NamedTuple):
    """Attributes:
    value: the utility, without rounding.
    violation: the most by which a row is short, as a share of its size.
    prices: what the utility gains for each unit by which a row of each limit is eased.
    rows: the utility and the limits at the last rounding, at its top `centre`. Their slopes
            balance at those prices.
    wedged: whether the price of a limit's element may be only one of many that balance.
    """

    z: Array
    value: float
    violation: float
    prices: list[Array]
    rows: list[Rows]
    centre: Array
    lengths: Array
    bound: Callable[[], float | None] = lambda: None
    stalled: bool = False
    wedged: Callable[[int, int], bool] = lambda limit, element: False

    @property
    def feasible(self) -> bool:
        return self.violation <= MET and self.value > -np.inf

    @property
    def rank(self) -> tuple[float, float]:
        return (0.0 if self.feasible else -self.violation, self.value)


@dataclass(frozen=True)
class Visited(Point):
    """`rows` are the utility's and then those of each part, which `levels` holds end to end."""

    rows: tuple[Rows, ...] = ()
    levels: Array = field(default_factory=lambda: EMPTY)
    felt: Felt = None  # type: ignore[assignment]


class Step(NamedTuple):
    move: Array
    row_moves: Array
    prices: Array
    promised: float


class Precision(NamedTuple):
    """The first rounding at most, the last, and the share of the barrier's weight below which the
    last stage takes no step."""

    first: float = _FIRST_ROUNDING
    last: float = _FINEST
    centred: float = _CENTRED_LAST


FINE = Precision()


class Path:
    def __init__(
        self, program: Program, start: Array, lengths: Array, precision: Precision
    ) -> None:
        self.program, self.free = program, program.free
        self.finest, self.centred = precision[1:]
        self.parts: list[Part | LinearPart] = [*program.limits, program.sets, program.bounds()]
        self.lengths = self.longest = self.first_lengths = lengths
        margin = np.minimum(lengths, program.high - program.low) * precision.first
        self.centre = np.clip(start, program.low + margin, program.high - margin)
        self.unit, self.radius = 0.0, _OUTGROWN**2
        self._measure(self.centre)
        self.ends = np.cumsum([len(part.sizes) for part in self.parts])[:-1]
        self.mass, self.crowd, self.give, self.equal = (
            np.concatenate([part.flat(getattr(part, name)) for part in self.parts])
            for name in ("mass", "crowd", "give", "equal")
        )
        self.curved = np.concatenate([part.flat(not part.affine) for part in self.parts])
        # The prices that the curved rows are expected to have.
        self.expected, self.yielding = np.zeros(len(self.curved)), _YIELDING
        # What a unit of rounding adds to each row. Taking it off keeps the stages' tops close.
        self.bias = np.zeros(len(self.curved))
        if self.curved.any():
            self.crowd = self.crowd * np.concatenate(
                [p.flat(_LIGHTER if isinstance(p, LinearPart) else 1) for p in self.parts]
            )
        total = (self.mass / self.crowd)[~self.equal].sum()
        self.first = self.rounding = min(_FIRST_BARRIER / max(total, 1), precision.first)

    def _measure(self, z: Array) -> None:
        program = self.program
        least = np.maximum(self.lengths / _SHRINKING, _SHORTEST * self.longest)
        self.lengths = np.maximum(program.magnitudes(z), least if self.unit else self.lengths)
        if self.unit:
            self.lengths = np.maximum(self.lengths, program.least_lengths(z, self.lengths))
        self.longest, self.centre = np.maximum(self.longest, self.lengths), z
        if (self.lengths > _RUNAWAY * self.first_lengths).any():
            raise unbounded()
        for part in (program.utility, *self.parts):
            part.calibrate(z, self.lengths)
        self.unit = float(program.utility.sizes[0])
        self.sizes = np.concatenate([part.sizes for part in self.parts])
        # A pull toward where the stage began holds the actions that nothing else does.
        self.reaches = np.maximum(self.lengths, np.abs(z))
        self.hold = self.unit * program.mass / self.reaches**2

    @property
    def barrier(self) -> Barrier:
        share = np.where(self.curved, self.yielding, SOFTNESS) * self.rounding
        softness = self.give * share * self.sizes**2 / (self.unit * self.mass)
        return Barrier(self.rounding * self.unit * self.mass / self.crowd, softness, self.equal)

    def split(self, array: Array) -> list[Array]:
        return np.split(array, self.ends)

    def pulled(self, rows: tuple[Rows, ...], prices: Array) -> Array:
        """The slope of the utility plus the rows at these prices."""
        each = zip(rows[1:], self.split(prices), strict=False)
        return rows[0].jacobian()[0] + sum(own @ part.jacobian() for part, own in each if len(own))

    def _at(self, z: Array, barrier: Barrier) -> Visited:
        if not ((z > self.program.low) & (z < self.program.high))[self.free].all():
            return Visited(z, -np.inf)
        rows = tuple(part.at(z, self.rounding) for part in (self.program.utility, *self.parts))
        levels = np.concatenate([own.values for own in rows[1:]])
        levels -= barrier.softness * self.expected + self.rounding * self.bias
        felt, pull = barrier.at(levels), self.rounding * self.hold * (z - self.centre)
        merit = float(rows[0].values[0] + felt.merit.sum() - pull @ (z - self.centre) / 2)
        if not np.isfinite(merit):
            return Visited(z, -np.inf)
        slope = (self.pulled(rows, felt.price) - pull) * self.free
        return Visited(z, merit, slope, rows=rows, levels=levels, felt=felt)

    def _along(self, z: Array, move: Array, barrier: Barrier, share: float) -> Visited:
        return self._at(z + share * move, barrier)

    def system(self, point: Visited, dual: Array, barrier: Barrier) -> tuple[System, Array]:
        """Newton's equations, and each row's stiffness in them."""
        system, stiffness = System(self.rounding * self.hold), barrier.stiffness(point.felt, dual)
        point.rows[0].bend(system, np.ones(1))
        each = self.parts, point.rows[1:], self.split(stiffness), self.split(dual)
        for part, rows, stiff, prices in zip(*each, strict=True):
            if len(stiff):
                rows.bend(system, prices)
                add = system.add_squares if part.measure is None else system.add_vectors
                add(stiff, rows.jacobian())
        return system, stiffness

    def moved(self, system: System, point: Visited, slope: Array) -> tuple[Array, Array]:
        """Newton's step for this slope, and how it moves each row."""
        move = system.solve(slope, self.free, self.rounding * self.hold)
        return move, np.concatenate([rows.jacobian() @ move for rows in point.rows[1:]])

    def _step(self, point: Visited, dual: Array, barrier: Barrier) -> Step:
        system, stiffness = self.system(point, dual, barrier)
        move, moves = self.moved(system, point, point.slope)
        return Step(move, moves, point.felt.price - stiffness * moves, float(point.slope @ move))

    def _noise(self, point: Visited) -> float:
        priced = np.abs(point.felt.price) @ self.sizes
        return float(NOISE * (abs(point.value) + self.unit + priced))

    def _centred(
        self, point: Visited, dual: Array, share: float
    ) -> tuple[Visited, Array, Step, int]:
        """Newton's steps, until one promises less than this share of the barrier's weight."""
        barrier, before = self.barrier, np.inf
        for count in range(_MOST_STEPS):  # noqa: B007
            step, noise = self._step(point, dual, barrier), self._noise(point)
            lost = noise > step.promised > before / 2
            if step.promised <= share * self.rounding * self.unit or lost:
                break
            far = (np.abs(step.move) / np.maximum(self.reaches, np.abs(point.x))).max()
            cut = min(barrier.reach(point.levels, step.row_moves), self.radius / far)
            move = step.move * cut
            at = partial(self._along, point.x, move, barrier)
            found, taken = line_search(at, point, at(1.0), move, noise, self.program.concave)
            assert isinstance(found, Visited)
            if not taken:
                break
            # Between corners the merit is flat, and Newton's step says only which way to go.
            grown = _OUTGROWN * (
                taken * cut * far if taken < 1 else max(cut * far, self.radius / _OUTGROWN)
            )
            self.radius = float(np.clip(grown, min(self.radius, far) / _OUTGROWN, _OUTGROWN**2))
            point, dual, before = found, barrier.stepped(dual, step.prices), step.promised
            if self._outgrown(point.x):
                break
        return point, dual, step, count

    def _share(self) -> float:
        """One scenario near a corner is enough to make a step short, so a step must be small
        beside what the barrier is worth to those that are near one."""
        measures = (own.measure for own in (self.program.utility, *self.program.limits))
        count = max(len(own.baseline) for own in measures if own is not None)
        return _CENTRED * min(max(1 / count, _NEAR * self.rounding), 1)

    def _expect(self, point: Visited, prices: Array) -> float:
        """Take the curved rows' prices and biases from this point. It returns how far that moves
        any of them."""
        prices = np.where(self.equal, prices, np.maximum(prices, 0)) * (
            self.curved & (self.give == 1)
        )
        each = zip(self.parts, point.rows[1:], strict=True)
        added = [own.values - (own if p.affine else p.at(point.x, 0.0)).values for p, own in each]
        bias = finite(np.concatenate(added)) / self.rounding
        moved = np.abs(prices - self.expected) * self.barrier.softness
        moved += np.abs(bias - self.bias) * self.rounding
        self.expected, self.bias = prices, bias
        return float((moved / self.sizes).max(initial=0))

    def _outgrown(self, z: Array) -> bool:
        return bool((self.program.magnitudes(z) > _OUTGROWN * self.lengths).any())

    def _last_rounding(self, point: Visited) -> float:
        utility = self.program.utility
        assert utility.measure is not None
        if self.rounding > self.finest:
            return self.finest
        spread = utility.measure.spread(utility.values(point.x, self.rounding)[0]) / self.unit
        return self.finest * float(np.clip(spread or 1.0, _LEAST_SPREAD, 1))

    def _restarted(self, z: Array) -> Visited:
        """A rounded corner lies below the true one, and may so reach into ruin."""
        while (point := self._at(z, self.barrier)).value == -np.inf and self.rounding > self.finest:
            self.rounding /= _MOST_REDUCTION
        return point

    def followed(self, finish: Callable[["Path", Visited, Step, bool], Reached]) -> Reached:
        point, reduction = self._restarted(self.centre), _REDUCTION
        if point.value == -np.inf:
            return Reached(point.x, -np.inf, np.inf, [], [], point.x, self.lengths)
        if not self.free.any() and not self.program.utility.term.nested:
            self.rounding = self.finest
            point = self._restarted(point.x)
        dual, before, sized = point.felt.price, None, self.unit
        for _ in range(_MOST_STAGES):
            point, dual, step, count = self._centred(point, dual, self._share())
            z, rounding, weight = point.x, self.rounding, self.rounding * self.unit
            if self.program.progress.expired:
                own = finish(self, point, step, False)
                if self.program.progress.stops(own.feasible):
                    return own
            if self._outgrown(z):
                self._measure(z)
                self.expected, self.bias = 0 * self.expected, 0 * self.bias
                if self.unit > _OUTGROWN * sized:
                    self.rounding, sized = self.first, self.unit
                point, before = self._restarted(z), None
                dual = point.felt.price
                continue
            last = self._last_rounding(point) if self.centred < 1 else self.finest
            missed = self._expect(point, step.prices)
            if rounding <= _ARRIVED * last or weight < _OUTGROWN * self._noise(point):
                if missed <= min(rounding, MET) / _OUTGROWN or self.yielding <= SOFTNESS:
                    break
                self.yielding = max(self.yielding / _MOST_REDUCTION, SOFTNESS)
                point = self._restarted(z)
                continue
            easy = count <= _EASY_STEPS and before is not None
            reduction = min(reduction * _REDUCTION, _MOST_REDUCTION) if easy else _REDUCTION
            self._measure(z)
            self.rounding = max(rounding / reduction, last)
            centre = z + step.move, weight
            point = self._predicted(z, centre, before)
            before = centre
            if point.x is not z:
                dual = np.where(self.equal, dual, np.sqrt(np.abs(dual * point.felt.price)))
        point = self._restarted(point.x)
        point, dual, step, _ = self._centred(point, dual, min(self.centred, self._share()))
        stalled = step.promised > max(_OUTGROWN * self._noise(point), self.finest**0.5 * self.unit)
        return finish(self, point, step, stalled)

    def _predicted(
        self, z: Array, centre: tuple[Array, float], before: tuple[Array, float] | None
    ) -> Visited:
        """Near its end the path is straight, so a stage starts on the line through the last two."""
        barrier = self.barrier
        if before is None or before[1] <= centre[1]:
            return self._restarted(z)
        share = (centre[1] - self.rounding * self.unit) / (before[1] - centre[1])
        ahead = centre[0] + share * (centre[0] - before[0])
        kept = min(self.rounding * self.unit / centre[1], 1) / 2
        low, high = self.program.low, self.program.high
        ends = (np.where(np.isinf(end), end, end + kept * (z - end)) for end in (low, high))
        guess, point = self._at(np.clip(ahead, *ends), barrier), self._restarted(z)
        return guess if guess.value > point.value else point
