"""The best feasible point by values alone: a scan, a local model, and a pattern search."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.solvers.constrained.deadline import Deadline

# The scan tries these sizes of action, and then scatters this many points for each coordinate.
_SIZES = 10.0 ** np.arange(-4, 9.5, 0.5)
_SCATTERED, _MOST_SCATTERED = 32, 192
# Points are scattered over this many times the size of the best so far, or over the actions' own
# bounds unless those are that many times wider.
_AROUND, _GENEROUS = 3.0, 30.0
# The best few points of the scan are each improved.
_CLIMBED = 3
# Steps, as shares of the lengths: the first from afar, the first nearby, and the last.
_FAR, _NEAR, _LAST = 0.2, 0.01, 1e-7
# Up to this many coordinates the local model is COBYQA's, and beyond it SLSQP's by differences.
_MOST_MODELLED, _DIFFERENCE = 6, 1e-4
# The trials that one climb may take, for each coordinate.
_TRIALS = 60
# A coordinate near 0 has no size of its own, so none is this many times shorter than the longest.
_SIZE_RATIO = 10
# A model cannot fit ∞, so values are cut off at this many units. It ends at this share of its first
# radius, and leaves the rest to the pattern search.
_VAST, _MODEL_END = 1e6, 1e-4
# Shares of the way back to a feasible point, the shortest first, since it loses least.
_BACKS = 10.0 ** np.arange(-8, 0.1, 0.5)
# A failed poll tries every move, so the step falls by more than half.
_SHRINKING = 4


class Trial(NamedTuple):
    """`slack` is by how much each row is met, and `broken` where it is not."""

    x: Array
    value: float
    slack: Array
    broken: Array


class _Enough(Exception):
    pass


class Search:
    def __init__(
        self, space: Space, trial: Callable[[Array], Trial], equal: Array, deadline: Deadline
    ) -> None:
        self.space, self._trial, self.equal, self.deadline = space, trial, equal, deadline
        self.tried: dict[bytes, Trial] = {}
        self.units, self.unit, self.feasible = np.ones(len(equal)), 1.0, False

    def at(self, x: Array) -> Trial:
        x = np.where(self.space.feasible(x), x, self.space.repair(x))
        if (key := x.tobytes()) not in self.tried:
            if self.deadline.stops(self.feasible):
                raise _Enough
            own = self.tried[key] = self._trial(x)
            self.feasible |= not own.broken.any() and own.value > -np.inf
        return self.tried[key]

    def _rank(self, own: Trial) -> tuple[float, float]:
        short = np.abs(own.slack[own.broken]) / self.units[own.broken]
        return -float(short.sum()) if own.value > -np.inf else -np.inf, own.value

    def _best(self) -> Trial:
        return max(self.tried.values(), key=self._rank)

    def among(self, options: Array, values: Sequence[float]) -> Trial:
        """The constraints are checked from the best option down."""
        for x in options[np.argsort(np.negative(values), kind="stable")]:
            if not self.at(x).broken.any():
                return self.at(x)
        self._scale(list(self.tried.values()))
        return self._best()

    def _scale(self, trials: Sequence[Trial]) -> None:
        table = np.array([np.r_[own.value, own.slack] for own in trials])
        table = np.where(np.isfinite(table), table, 0)
        spread = np.abs(table - np.median(table, 0))
        spread = np.where(np.median(spread, 0) > 0, np.median(spread, 0), spread.max(0))
        spread = np.where(spread > 0, spread, 1)
        self.unit, self.units = spread[0], spread[1:]

    def _lengths(self, x: Array) -> Array:
        space = self.space
        lengths = (
            np.maximum(np.abs(x), np.abs(x).max() / _SIZE_RATIO) if x.any() else np.ones(len(x))
        )
        return np.maximum(np.minimum(lengths, space.high - space.low), space.integer)

    def _scan(self, start: Array) -> list[Trial]:
        space = self.space
        first = self.at(start)
        small = np.clip(0, space.low, space.high)
        direction = np.where(start != small, start - small, np.where(space.high > small, 1, -1))
        for size in _SIZES:
            self.at(
                np.where(space.scaled, start, small + size * direction / np.abs(direction).max())
            )
        best = max([self._best(), first], key=self._rank).x
        reach = _AROUND * self._lengths(best)
        wide = space.high - space.low > _GENEROUS * reach
        window = space.within(
            np.where(wide, best - reach, -np.inf), np.where(wide, best + reach, np.inf)
        )
        count = min(_SCATTERED * space.size, _MOST_SCATTERED)
        # A Latin hypercube.
        strata = np.random.default_rng(0).permuted(
            np.tile(np.arange(count), (space.size, 1)), axis=1
        )
        points = window.scatter((strata.T + 0.5) / count)
        # Fixed costs make it pay to do none at all of something, which no scatter would hit.
        idle = np.roll(strata.T, 1, 0) < count // 2
        trials = [self.at(x) for x in [*points, *np.where(idle, small, points)[::2]]]
        self._scale(trials)
        for x in np.where(np.eye(space.size, dtype=bool), small, self._best().x):
            self.at(x)
        return sorted(self.tried.values(), key=self._rank, reverse=True)

    def anywhere(self, start: Array) -> Trial:
        with suppress(_Enough):
            ranked, space = self._scan(start), self.space
            count = _CLIMBED if space.size <= _MOST_MODELLED else 1
            # Points with other coordinates on their bounds lie in other basins.
            faces = {((own.x == space.low) & ~space.integer).tobytes(): own for own in ranked[::-1]}
            apart = sorted(faces.values(), key=self._rank, reverse=True)[1:count]
            # A start that breaks the constraints is often the best place to come at them from.
            for own in [*ranked[:count], *apart, self.at(start)]:
                self._patterned(self._modelled(own, _FAR), _FAR, _NEAR)
            self._patterned(self._modelled(self._best(), _NEAR), _NEAR, _LAST)
        return self._best()

    def near(self, start: Array) -> Trial:
        with suppress(_Enough):
            steps = _NEAR * np.diag(self._lengths(start))
            self._scale([self.at(x) for x in start + np.vstack([0 * start, steps, -steps])])
            self.unit, self.units = self.unit / _NEAR, self.units / _NEAR
            self._patterned(self._modelled(self.at(start), _NEAR), _NEAR, _LAST)
        return self._best()

    def _modelled(self, origin: Trial, radius: float) -> Trial:
        """Along the continuous coordinates, with a model that can follow a curved constraint."""
        from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, minimize

        space = self.space
        # A coordinate on a bound may be at a jump, and is left to the pattern search.
        free = np.flatnonzero(~space.integer & (origin.x > space.low) & (origin.x < space.high))
        if not len(free) or origin.value == -np.inf:
            return origin
        lengths, met = self._lengths(origin.x)[free], [origin]

        def at(step: Array) -> Trial:
            x = origin.x.copy()
            x[free] += step * lengths
            met.append(self.at(x))
            return met[-1]

        def slack(step: Array) -> Array:
            return np.clip(at(step).slack / self.units, -_VAST, _VAST)

        limits: list[object] = [
            NonlinearConstraint(lambda step, own=own: slack(step)[own], 0, most)
            for own, most in ((~self.equal, np.inf), (self.equal, 0))
            if own.any()
        ]
        product = space.matrix @ origin.x
        limits += [
            LinearConstraint(row[free] * lengths, low, high)
            for row, low, high in zip(
                space.matrix, space.lower - product, space.upper - product, strict=True
            )
            if row[free].any()
        ]
        if len(free) <= _MOST_MODELLED:
            how, options = (
                "COBYQA",
                {
                    "initial_tr_radius": radius,
                    "final_tr_radius": radius * _MODEL_END,
                    "maxfev": _TRIALS * len(free),
                },
            )
        else:
            how, options = "SLSQP", {"eps": _DIFFERENCE, "maxiter": _TRIALS, "ftol": _LAST}
        with warnings.catch_warnings(action="ignore"):
            found = minimize(
                lambda step: min((origin.value - at(step).value) / self.unit, _VAST),
                np.zeros(len(free)),
                method=how,
                bounds=Bounds(
                    *((end - origin.x)[free] / lengths for end in (space.low, space.high))
                ),
                constraints=limits,
                options=options,
            )
        end = at(found.x)
        return max(
            [*met, self._restored(end, max([*met, self._best()], key=self._rank))], key=self._rank
        )

    def _restored(self, end: Trial, inside: Trial) -> Trial:
        """A model's answer may break a constraint by a hair, which a short way back mends."""
        for share in _BACKS if end.broken.any() and not inside.broken.any() else ():
            if not (own := self.at(end.x + share * (inside.x - end.x))).broken.any():
                return own
        return end

    def _moves(self, step: Array) -> Iterator[Array]:
        """Along each coordinate, and from one to another, as a binding constraint asks."""
        axes = np.diag(step)[step > 0]
        yield from (sign * own for own in axes for sign in (1, -1))
        if len(axes) <= _MOST_MODELLED or self.space.integer.any():
            pairs = [(a, b) for i, a in enumerate(axes) for b in axes[:i]][:_MOST_SCATTERED]
            yield from (
                sign * (a + turn * b) for a, b in pairs for sign in (1, -1) for turn in (-1, 1)
            )

    def _patterned(self, best: Trial, share: float, last: float) -> None:
        space, spent = self.space, len(self.tried) + 2 * _TRIALS * self.space.size
        lengths = np.where(space.unordered, 0, self._lengths(best.x))
        while share >= last and len(self.tried) < spent:
            # Along a curved constraint the steps would creep, for gains that no one can see.
            least = (self._rank(best)[0], best.value + last * self.unit)
            step = np.where(space.integer, np.ceil(share * lengths), share * lengths)
            others = [
                np.where(np.arange(space.size) == j, option, best.x)
                for j in np.flatnonzero(space.unordered)
                for option in np.arange(space.low[j], space.high[j] + 1)
            ]
            trials = map(self.at, [*others, *(best.x + move for move in self._moves(step))])
            better = next((own for own in trials if self._rank(own) > least), None)
            best, share = (best, share / _SHRINKING) if better is None else (better, share)
