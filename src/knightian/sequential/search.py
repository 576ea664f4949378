"""The best action in each of many situations, where some coordinates are too many to list.

One or two such coordinates are searched one within the other, which follows a ridge or a
constraint in any direction. More are searched a pair at a time.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.integration.crossings import crossings
from knightian.sequential import line
from knightian.sequential.features import Features, Lined
from knightian.sequential.line import FURTHEST, Breaks, Lines
from knightian.sequential.period import Period

# From situations and an action for each, to their values.
Worth: TypeAlias = Callable[[Array, Array], Array]

# The cells of a scan along one coordinate, and along each of two.
_CELLS = (16, 6)
# A search by pairs starts from the best of this many actions, and goes round this often at most.
_STARTS, _MOST_SWEEPS = 32, 20
# An inner search is this much finer, so that the outer one sees a smooth function.
_INNER = 0.1
# A constraint's root is found to this precision, and then tried at these steps of rounding.
_PRECISION, _ULPS = 1e-9, np.arange(-2, 3)
# A sweep that gains less than this share of the value has gained only rounding.
_ROUNDING = 1e-13
# A constraint's edge is often a number that the user typed, so it is also tried to so many places.
_DECIMALS = 12


class _Tie(NamedTuple):
    """The action times the `weights` is the `total`, which fixes the `partner` coordinate."""

    partner: int
    weights: Array
    total: float


class Search:
    """A row is a situation, with its listed coordinates already set in `actions`."""

    def __init__(
        self, model: Period, situations: Array, actions: Array, free: Sequence[int], period: int
    ) -> None:
        self.model, self.situations, self.period = model, situations, period
        self.actions, self.free, space = actions, list(free), model.problem.space
        self.low, self.high = (np.clip(end, -FURTHEST, FURTHEST) for end in (space.low, space.high))
        self._coupled = [set(np.flatnonzero(row).tolist()) for row in space.matrix]
        for function, _, _ in model.problem.limits:
            # A variable may depend on any action.
            names = function.names
            every = not set(names).isdisjoint(model.problem.layers.acted)
            self._coupled.append(
                {
                    j
                    for name, own in space.slices.items()
                    if every or name in names
                    for j in range(own.start, own.stop)
                }
            )
        self._spans: dict[int, Lines] = {}
        self._features = Features(model, situations, actions, period)
        self._fixed: list[Breaks] | None = None

    def best(
        self, worth: Worth, guess: Array | None, tolerance: float, landmarks: Mapping[int, Array]
    ) -> tuple[Array, Array]:
        """Each row's value and action, which is NaN if none is allowed. A `guess` is climbed from.
        Without one the whole range is scanned, with the actions that lead to V's `landmarks`."""
        count = len(self.situations)
        self._worth, self._tolerance, self._landmarks = worth, tolerance, landmarks
        self._values, self._best = np.full(count, -np.inf), np.full(self.actions.shape, np.nan)
        rows = np.arange(count)
        if len(self.free) <= 2:
            self._climb(rows, self.actions, self.free, guess)
            return self._values, self._best
        space = self.model.problem.space
        starts = space.scatter(np.random.default_rng(0).uniform(size=(_STARTS, space.size)))
        listed = np.isin(np.arange(space.size), self.free, invert=True)
        if guess is not None:
            self._tried(rows, np.where(np.isnan(guess), self.actions, guess))
        for start in [space.repair(np.zeros(space.size)), space.centre, *starts][
            : None if guess is None else 0
        ]:
            self._tried(rows, np.where(listed, self.actions, start))
        rows = rows[~np.isnan(self._best).any(-1)]
        for sweep in range(_MOST_SWEEPS):
            before = self._values[rows]
            for pair in itertools.combinations(self.free, 2):
                now = self._best[rows]
                self._climb(rows, now, pair, None if guess is None and not sweep else now)
            enough = np.maximum(tolerance, _ROUNDING * np.abs(before))
            if not len(rows := rows[self._values[rows] - before > enough]):
                break
        return self._values, self._best

    def _tried(self, rows: Array, actions: Array) -> Array:
        """The values of these actions. The best of each row is remembered."""
        values, situations = np.full(len(rows), -np.inf), self.situations[rows]
        allowed = np.arange(len(rows))
        if self._coupled:
            allowed = allowed[self.model.slack(situations, actions, self.period)[1]]
        if len(allowed):
            values[allowed] = self._worth(situations[allowed], actions[allowed])
            order = allowed[np.argsort(values[allowed], kind="stable")]
            unset = np.isnan(self._best[rows[order], 0])
            order = order[unset | (values[order] > self._values[rows[order]])]
            self._values[rows[order]], self._best[rows[order]] = values[order], actions[order]
        return values

    def _climb(
        self, rows: Array, actions: Array, free: Sequence[int], guess: Array | None, depth: int = 0
    ) -> Array:
        j, *inner = free
        calls, tie = itertools.count(), self._tie(free)
        inner = inner if tie is None else []

        def placed(lines: Array, x: Array) -> Array:
            own = actions[lines]
            own[:, j] = x
            if tie is not None:
                k, weights, total = tie
                own[:, k] += (total - own @ weights) / weights[k]
                own[:, k] = np.clip(own[:, k], self.low[k], self.high[k])
            return own

        def along(lines: Array, x: Array) -> Array:
            own = placed(lines, x)
            if not inner:
                return self._tried(rows[lines], own)
            # After the first places, the inner top is near where it has been best.
            known = (
                self._best[rows[lines]] if next(calls) else None if guess is None else guess[lines]
            )
            return self._climb(rows[lines], own, inner, known, depth + 1)

        start = np.full(len(rows), np.nan) if guess is None else guess[:, j]
        tolerance = np.full(len(rows), self._tolerance * _INNER**depth)
        cells = _CELLS[len(self.free) > 1]
        lines = self._lines(rows, actions, j, inner) if tie is None else self._tied(actions, j, tie)
        breaks = self._breaks(rows, placed, j, lines, np.isnan(start))
        return line.maximise(along, lines, start, cells, tolerance, breaks)

    def _tie(self, free: Sequence[int]) -> _Tie | None:
        """The equality, such as a simplex's, that fixes one of a pair and is all that joins it."""
        space = self.model.problem.space
        shared = [i for i, own in enumerate(self._coupled) if not own.isdisjoint(free)]
        if len(free) != 2 or len(shared) != 1 or space.integer[list(free)].any():
            return None
        (i,) = shared
        if (
            i < len(space.matrix)
            and space.lower[i] == space.upper[i]
            and set(free) <= self._coupled[i]
        ):
            return _Tie(free[1], space.matrix[i], space.lower[i])
        return None

    def _tied(self, actions: Array, j: int, tie: _Tie) -> Lines:
        """The range of one coordinate in which its partner is within bounds."""
        k, weights, total = tie
        left = total - np.delete(actions, [j, k], 1) @ np.delete(weights, [j, k])
        ends = np.sort((left[:, None] - weights[k] * np.r_[self.low[k], self.high[k]]) / weights[j])
        low, high = np.clip(ends, self.low[j], self.high[j]).T
        return Lines(low, high, False)

    def _breaks(
        self, rows: Array, placed: Worth, j: int, lines: Lines, blind: Array
    ) -> Breaks | None:
        """Those of the lines that are to be scanned. The functions' own do not move with V, and
        along a lone coordinate they are kept, and also serve a climb."""
        features, open_, found = self._features, lines.low < lines.high, []

        def along(own: Array) -> Lined:
            return Lined(
                own, self.situations[rows[own]], placed, j, lines.low[own], lines.high[own]
            )

        if len(self.free) == 1:
            if self._fixed is None:
                self._fixed = features.own(along(np.flatnonzero(open_)))
            found += self._fixed
        if len(own := np.flatnonzero(blind & open_)):
            found += features.own(along(own)) if len(self.free) > 1 else []
            found += features.leading_to(self._landmarks, along(own))
        return Breaks(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def _lines(self, rows: Array, actions: Array, j: int, inner: Sequence[int]) -> Lines:
        """The range of one coordinate that the constraints allow."""
        whole = bool(self.model.problem.space.integer[j])
        partners = [own & set(self.free) for own in self._coupled if j in own]
        if not partners:
            return Lines(np.full(len(rows), self.low[j]), np.full(len(rows), self.high[j]), whole)
        if len(self.free) > 2 or (j != self.free[0] and any(own != {j} for own in partners)):
            return self._span(rows, actions, j, inner)
        if j not in self._spans:
            others = [k for k in self.free if k != j]
            every = np.arange(len(self.situations))
            self._spans[j] = self._span(every, self.actions, j, others)
        return Lines(self._spans[j].low[rows], self._spans[j].high[rows], whole)

    def _span(self, rows: Array, actions: Array, j: int, inner: Sequence[int]) -> Lines:
        """The ends of the range in which each constraint can be met by some `inner` action."""
        ends = [(self.low[k : k + 1], self.high[k : k + 1]) for k in (j, *inner)]
        grid, *others = (np.unique(line.scan(*own, _CELLS[1])) for own in ends)
        width = len(others[0]) if others else 1

        def slack(lines: Array, x: Array) -> tuple[Array, Array]:
            own = actions[lines].repeat(width, 0)
            own[:, j] = x.repeat(width)
            for k, places in zip(inner, others, strict=True):
                own[:, k] = np.tile(places, len(x))
            situations = self.situations[rows[lines]].repeat(width, 0)
            found, allowed = self.model.slack(situations, own, self.period)
            most = np.fmax.reduce(found.reshape(len(x), width, -1), 1)
            # Where a constraint is undefined it is broken, and the edge of that is an end too.
            return np.nan_to_num(most, nan=-1.0), np.any(allowed.reshape(-1, width), axis=-1)

        count = len(rows)
        grids = np.broadcast_to(grid, (count, len(grid)))
        precision = _PRECISION * min(self.high[j] - self.low[j], 1)
        roots = crossings(lambda lines, x: slack(lines, x)[0], grids, precision)
        place = roots.place[:, None]
        near = np.c_[
            place + np.spacing(place) * _ULPS, place.round(_DECIMALS), place + precision * _ULPS
        ]
        if self.model.problem.space.integer[j]:
            near, grids = np.round(place) + np.arange(-1, 2), np.round(grids)
        lines = np.r_[np.arange(count).repeat(len(grid)), roots.line.repeat(near.shape[1])]
        x = np.clip(np.r_[grids.ravel(), near.ravel()], self.low[j], self.high[j])
        x[np.abs(x) < np.finfo(float).tiny] = 0
        found, nearly = slack(lines, x)
        met = (found >= 0).all(-1)
        # Rounding is forgiven only at a bound, or where nothing else is allowed.
        bound = (x == self.low[j]) | (x == self.high[j])
        met |= nearly & (bound | (np.bincount(lines, met, count) == 0)[lines])
        low, high = np.full((2, count), np.nan)
        np.fmin.at(low, lines[met], x[met])
        np.fmax.at(high, lines[met], x[met])
        return Lines(low, high, bool(self.model.problem.space.integer[j]))
