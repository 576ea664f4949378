"""The part of a generous box in which V has its peaks.

A bound of 1e9 often means only "large". So distances are scanned by ratios, outward from the
action nearest to 0, and V's own rise and fall say how far a search should scatter and step.
"""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.errors import KnightianError
from knightian.model.space import Space
from knightian.objective.forms import Free
from knightian.objective.gains import cell_gains
from knightian.objective.objective import Objective
from knightian.solvers.search import allowance, rounding

# A ladder starts this far below 1, or below the box's size if that is less. On an open side the
# user's code must survive this far out.
_NEAREST, _FARTHEST = 1e-6, 1e6
# If it survives more, the ladder goes on to a large country's income in dollars.
_UTMOST = 1e14
# A peak is only rounding if a change of the action by the first share moves V by the second share
# of its rise.
_HAIR, _UNSTEADY = 1e-10, 1e-2
# The effort of one ladder for each coordinate, and the fewest and most rungs to a side.
_EFFORT, _FEWEST_RUNGS, _MOST_RUNGS = 3e6, 16, 512
# Whatever that effort, the first ladder's rungs are at most this ratio apart, so it meets any peak
# that stands above its surroundings over a doubling of the action.
_WIDEST_RATIO = 2.0
# So many of a ladder's lesser peaks get so many points between their neighbouring rungs.
_RIVALS, _BETWEEN = 3, 8
# The window reaches this many times as far as the rung past the last peak.
_MARGIN = 2.0
# A box no more than this many times the window is searched as it is.
_GENEROUS = 16.0
# A rise of less than this share of the utility's scale is no peak.
_RIPPLE = 1e-6


class Window:
    """The actions within `radius` of the `origin`, and the `best` of those that were tried.

    It holds what each cell `wanted`: its best rung, or a `known` answer, beside which a coarse scan
    will do.
    """

    def __init__(self, objective: Objective, known: Array | None = None, scan: bool = True) -> None:
        space = self.space = objective.space
        self.objective, self.origin = objective, np.clip(0, space.low, space.high)
        self.room = np.maximum(space.implied[1] - self.origin, self.origin - space.low)
        self.radius, self.best, self._value = np.full(space.size, np.inf), space.centre, -np.inf
        # Shares and options have a scale of their own, as do a few whole numbers.
        self.scanned = ~space.scaled & (self.room > np.where(space.integer, _GENEROUS, 0))
        self._rungs: list[Array] = []
        self.wanted = np.empty((0, space.size))
        if scan and isinstance(objective.form, Free) and self.scanned.any():
            self._scan(known)

    def _at(self, points: Array) -> Array:
        """V with the same action in every cell."""
        shape = len(points), self.objective.form.count, self.space.size
        return self.objective.values(np.broadcast_to(points[:, None], shape))

    def _values(self, points: Array) -> Array:
        return self._noted(points, self._at(points))

    def _noted(self, points: Array, values: Array) -> Array:
        """A tie goes to the first, which is the nearest."""
        if values.max() > self._value:
            self.best, self._value = points[values.argmax()], values.max()
        return values

    def _sizes(self) -> tuple[float, float]:
        """The utility's scale at the best action so far, and a rise too small to be a peak."""
        if self._value == -np.inf:
            return 0.0, 0.0
        unit = self.objective.scale(np.tile(self.best, (self.objective.form.count, 1)))
        return unit, _RIPPLE * unit + rounding(self._value)

    def _scan(self, known: Array | None) -> None:
        space, scanned = self.space, np.flatnonzero(self.scanned)
        self.best = space.repair(np.where(self.scanned, self.origin, space.centre))
        self._values(self.best[None])
        most = _MOST_RUNGS if known is None else _FEWEST_RUNGS
        count = allowance(self.objective, _EFFORT / len(scanned), _FEWEST_RUNGS, most)
        # One coordinate may pay only beside another, so they first move together.
        nearest, farthest = np.log(self._range(self.scanned)) / np.log(_WIDEST_RATIO)
        fewest = int(farthest - nearest) + 2 if known is None else 0
        together = self._ladder(self.scanned, max(count, fewest))
        self.wanted = self._each_cell() if known is None else known
        if len(scanned) > 1:
            self._values(space.repair(self._spread(count * len(scanned))))
            for j in scanned:
                self.radius[j] = self._ladder(np.arange(space.size) == j, count) or together
        else:
            self.radius[scanned] = together
        held = np.vstack([self.best, self.wanted])
        radius = np.maximum(self.radius, _MARGIN * np.abs(held - self.origin).max(0))
        self.radius = np.where(radius > 0, np.maximum(radius, space.integer * _GENEROUS), np.inf)
        # Under a budget that matters, what does not pay beside this plan may pay in place of it.
        for row, _, budget in space.budgets:
            if _GENEROUS * (row @ (self.best - self.origin)) > budget - row @ self.origin:
                self.radius[row > 0] = np.inf

    def _each_cell(self) -> Array:
        """The rungs that each cell of a rule likes best. A small cell's peak need not show in V,
        nor any one cell's gain while doubt dwells on the others, so it is also asked at trust."""
        objective, count = self.objective, self.objective.form.count
        if count == 1 or self._value == -np.inf:
            return self.wanted
        rungs, before = np.vstack([self.best, *self._rungs]), len(objective.undefined)
        candidates, found = np.repeat(rungs[:, None], count, 1), []
        ripple = self._sizes()[1]
        trusting = all(doubt.trusting for doubt in objective.doubts)
        for own in [objective] if trusting else [objective, objective.under(TRUST)]:
            gains = np.nan_to_num(cell_gains(own, candidates[0], candidates), nan=-np.inf)
            found.append(rungs[(gains >= gains.max(0) - ripple).argmax(0)])
            # A peak that is below the rest at its rung may be the highest between them.
            rising = np.diff(gains[1:], axis=0) > ripple
            peaks = np.where(rising[:-1] & ~rising[1:], gains[2:-1], -np.inf)
            for top in np.argsort(-peaks, 0)[: min((peaks > -np.inf).sum(0).max(), _RIVALS)]:
                between = self._between(rungs[top + 1], rungs[top + 3])
                rises = np.nan_to_num(cell_gains(own, candidates[0], between), nan=-np.inf)
                best = between[rises.argmax(0), np.arange(count)]
                found.append(best[rises.max(0) > gains.max(0) + ripple])
        del objective.undefined[before:]
        return np.vstack(found)

    def _range(self, moving: Array) -> tuple[float, float]:
        room = np.where(self.room < np.inf, self.room, _FARTHEST)[moving]
        whole = self.space.integer[moving].all()
        return 1.0 if whole else _NEAREST * min(room.min(), 1), room.max()

    def _spread(self, count: int) -> Array:
        """Points whose coordinates each have a size of their own."""
        rng, space = np.random.default_rng(0), self.space
        points = space.scatter(rng.random((count, space.size)))
        for j in np.flatnonzero(self.scanned):
            nearest, farthest = self._range(np.arange(space.size) == j)
            sizes = nearest * (farthest / nearest) ** rng.random(count)
            points[:, j] = self.origin[j] + sizes * rng.choice(self._sides(j), count)
        return points

    def _sides(self, moving: Array | np.intp) -> list[int]:
        ends = (1, self.space.high), (-1, self.space.low)
        return [side for side, end in ends if (end != self.origin)[moving].any()]

    def _ladder(self, moving: Array, count: int) -> float:
        """How far from the origin these coordinates matter, with the rest at their best so far.
        It is 0 if V does not change."""
        distances, base = np.r_[0, np.geomspace(*self._range(moving), count)], self.best
        endless = (self.room[moving] == np.inf).any()
        if endless:
            ratio = distances[-1] / distances[-2]
            further = np.arange(*np.log([distances[-1] * ratio, _UTMOST, ratio]))
            distances = np.r_[distances, np.exp(further)]
        ladders = []
        for side in self._sides(moving):
            rungs = np.where(moving, self.origin + side * distances[:, None], base)
            rungs = self.space.repair(rungs)
            fresh = np.r_[True, np.diff(rungs, axis=0).any(-1)]
            rungs, far = rungs[fresh], endless & (distances[fresh] > 1)
            values = self._values(rungs[~far])
            if far.any():
                values = np.r_[values, self._steady_values(rungs[far], values[-1])]
            ladders.append((rungs[: len(values)], values))
        self._rungs = [rungs for rungs, _ in ladders]
        if self._value == -np.inf:
            return 0.0
        unit, ripple = self._sizes()
        for rungs, values in ladders:
            self._climb_rivals(rungs, values, ripple)
        return max(
            _reach(
                np.abs(rungs - self.origin)[:, moving].max(-1), values, self._value, unit, ripple
            )
            for rungs, values in ladders
        )

    def _climb_rivals(self, rungs: Array, values: Array, ripple: float) -> None:
        """Raise each lesser peak to the best V between its neighbours. A near one may be the
        highest, and too narrow for a scatter that also covers a far one."""
        tops = _peaks(np.diff(values), ripple) + 1
        tops = tops[(tops < len(values) - 1) & (values[tops] < self._value)]
        for top in tops[np.argsort(-values[tops])[:_RIVALS]]:
            between = self._between(rungs[top - 1], rungs[top + 1])
            values[top] = max(values[top], self._noted(between, self._at(between) - ripple).max())

    def _between(self, low: Array, high: Array) -> Array:
        return self.space.repair(np.linspace(low, high, _BETWEEN + 2)[1:-1])

    def _survived(self, rungs: Array) -> Array:
        """V at as many of the first rungs as can be valued, to within half. A failure is the
        user's to hear of only where the search itself goes."""
        undefined = self.objective.undefined
        before = len(undefined)
        try:
            return self._at(rungs)
        except KnightianError:
            return self._survived(rungs[: len(rungs) // 2]) if len(rungs) > 1 else np.empty(0)
        finally:
            del undefined[before:]

    def _steady_values(self, rungs: Array, last: float) -> Array:
        """V up to the first peak that is only rounding, as where large terms cancel. It is less a
        ripple, so that no smaller error can win."""
        values, ripple = self._survived(rungs), self._sizes()[1]
        rises = np.diff(np.r_[last, values])
        if len(peaks := _peaks(rises, ripple)):
            beside = [self._at(rungs[peaks] * (1 + hair)) for hair in (_HAIR, -_HAIR)]
            unsteady = np.ptp([values[peaks], *beside], axis=0) > _UNSTEADY * rises[peaks]
            values = values[: peaks[unsteady].min(initial=len(values))]
        return self._noted(rungs, values - ripple) if len(values) else values

    def narrowed(self, growth: float = 1.0) -> Space | None:
        """The window, made larger by this factor, or `None` if the box is about as small."""
        radius = growth * self.radius
        radius = np.where(self.room > _GENEROUS * radius, radius, np.inf)
        if (radius == np.inf).all():
            return None
        return self.space.within(self.origin - radius, self.origin + radius)


def _peaks(rises: Array, ripple: float) -> Array:
    return np.flatnonzero((rises > ripple) & ~(np.r_[rises[1:], 0] > ripple))


def _reach(distances: Array, values: Array, best: float, unit: float, ripple: float) -> float:
    """The distance past the last peak that may be the highest. Where V only falls, it is the
    distance over which it falls by its own scale."""
    rises = np.diff(values)
    if len(peaks := _peaks(rises, ripple)):
        # Between its rungs a peak may rise about as much again as it did to reach one.
        heights = values[peaks + 1]
        hopeful = (heights + rises[peaks] >= best) | (heights == heights.max())
        last = peaks[hopeful][-1] + 1
    elif len(fallen := np.flatnonzero(values < values[0] - unit - ripple)):
        last = fallen[0]
    else:
        return 0.0
    return float(_MARGIN * distances[min(last + 1, len(distances) - 1)])
