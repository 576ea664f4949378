"""A local maximum, which is the global one where the utility is concave.

Corners are met by smoothing continuation: a rounded V has the curvature that Newton's method needs,
and its top is a close start for one that is rounded less.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.objective.surface import surface_of
from knightian.solvers import bundle, newton, search, traced
from knightian.solvers.found import Found

# With kinks, the precision is near rounding while a pass is cheap, below so many scenarios. Beyond
# that it need only be within the default tolerance.
_KINKED_FINE, _KINKED_COARSE, _KINKED_CHEAP = 1e-11, 1e-7, 1e5
# The same without kinks, where convergence is quadratic and more digits cost about one step.
_SMOOTH_FINE, _SMOOTH_COARSE, _SMOOTH_CHEAP = 1e-13, 2e-8, 2e5
# The rounding starts at this share of the scale, falls by this factor, and ends below this share. A
# larger factor takes fewer stages, but starts each further from its top.
_FIRST_FLOOR, _REDUCTION, _LAST_FLOOR = 0.02, 8, 2e-9
# 1 / `_FIRST_FLOOR`, which gives back the scale from the first rounding.
_FLOORS_IN_SCALE = 50
# A stage is only a start for the next, so it is climbed to this share of its rounding, and in so
# many steps unless V is concave. The top moves about in proportion to the rounding, so the next
# trust region is this many times that share of the bounds.
_CENTRED, _STAGE_STEPS, _REACH = 1e-3, 60, 10
# The scale vanishes at a riskless decision, so it is held above this share of the first. Rounding
# that changes V by less than the second share of it has met no corner.
_LEAST_UNIT, _UNCHANGED = 1e-3, 1e-13
# The worst case is read at the first rounding below this share of the scale. Its weights are far
# more sensitive than V, so that top is sharpened past V's own digits, by a few short steps.
_SADDLE_FLOOR, _SADDLE_PRECISION, _SADDLE_REACH, _SADDLE_STEPS = 3e-7, 1e-17, 1e-5, 8
# The bundle method solves a dense program at each step, so it takes only this many parameters.
_MOST_BUNDLED = 200
# It converges slowly, so it is precise only while scenarios × parameters are few.
_BUNDLE_FINE, _BUNDLE_COARSE, _BUNDLE_CHEAP = 1e-9, 2e-7, 2e4
# Steps for a bound, as shares of the width. A short secant is noisy and a long one is loose, so the
# best of three is kept. A smooth slope is a central difference, near the cube root of rounding.
_SECANTS, _DIFFERENCE = np.array([1e-8, 1e-6, 1e-4]), 1e-6


def _precision(objective: Objective) -> float:
    """The share of the scale below which a gain ends the search. That last step is still taken."""
    if objective.proof.kinks:
        return _KINKED_FINE if objective.scenarios < _KINKED_CHEAP else _KINKED_COARSE
    return _SMOOTH_FINE if objective.scenarios < _SMOOTH_CHEAP else _SMOOTH_COARSE


def ascend(objective: Objective, x: Array, smooth_only: bool = False) -> Found:
    """Newton's method, and then whatever the utility's kinks need."""
    if (surface := surface_of(objective)) is not None:
        return traced.summit(surface, x)
    saddle, stages = None, list(_roundings(objective, x, _precision(objective)))
    last, x = stages[-1]
    if last.floor:
        # Less rounding than this would leave the worst case's weights to rounding error.
        unit = objective.scale(x) or _FLOORS_IN_SCALE * stages[0][0].floor
        rounded, near = next(
            (each for each in stages if each[0].floor < _SADDLE_FLOOR * unit), stages[-1]
        )
        saddle = cache(
            lambda: (
                rounded,
                newton.climb(
                    rounded,
                    near,
                    _SADDLE_PRECISION,
                    _SADDLE_REACH * objective.space.width,
                    most=_SADDLE_STEPS,
                ),
            )
        )
    if (
        objective.proof.kinks
        and not smooth_only
        and (~objective.space.integer).sum() > 1
        and x.size <= _MOST_BUNDLED
    ):
        x = bundle.follow_ridges(
            objective,
            x,
            _BUNDLE_FINE if objective.scenarios * x.size < _BUNDLE_CHEAP else _BUNDLE_COARSE,
        )
    return Found(x, saddle=saddle)


def _roundings(
    objective: Objective, x: Array, precision: float
) -> Iterator[tuple[Objective, Array]]:
    """Climb V with its corners rounded less and less, and yield each objective with its best point.

    A small ξ is as sharp as a corner, so it is approached in the same way. The last objective is
    the one given, unless it has a corner at the answer.
    """
    smooth = all(doubt.trusting or (doubt.smooth and doubt.xi != 0) for doubt in objective.doubts)
    if smooth and not objective.proof.kinks and objective.value(x) > -np.inf:
        x, arrived = newton.sprint(objective, x, precision)
        if arrived:
            yield objective, x
            return
    unit = first = objective.scale(x) or 1.0
    floor, reach = _FIRST_FLOOR * unit, None

    def unrounded(soft: Objective, x: Array) -> bool:
        """A radius has corners only where it is slack."""
        return smooth and abs(soft.value(x) - objective.value(x)) <= _UNCHANGED * unit

    while not all(d.trusting or (d.smooth and (d.xi or 0) >= floor) for d in objective.doubts):
        soft, last = objective.softened(floor), floor < _LAST_FLOOR * unit
        try:
            loose = not last
            found = newton.climb(
                soft,
                x,
                max(precision, _CENTRED * floor / unit * loose),
                reach,
                None if objective.proof.concave else _STAGE_STEPS,
            )
        except newton.EscapeError:
            if last:
                raise
            # So much rounding hides the doubt that holds the action back.
            floor /= _REDUCTION
            continue
        moved, x = np.abs(found - x).max(), found
        unit = max(objective.scale(x), _LEAST_UNIT * first)
        if unrounded(soft, x) and (
            not loose or unrounded(soft, x := newton.climb(soft, x, precision))
        ):
            yield objective, x
            return
        yield soft, x
        if last or objective.strayed(x):
            return
        reach = np.maximum(moved, _REACH * floor / unit * objective.space.width)
        floor = min(floor / _REDUCTION, _FIRST_FLOOR * unit)
    yield objective, newton.climb(objective, x, precision, reach)


def concave(objective: Objective, start: Array) -> Found:
    if (surface := surface_of(objective)) is not None:
        return traced.highest(surface, start)
    if objective.value(start) == -np.inf:
        return Found(start)
    found = ascend(objective, start)
    x = (
        search.tidy(objective, found.params)
        if objective.proof.kinks or found.saddle
        else found.params
    )
    return Found(
        x, lambda: _concave_bound(*found.saddle() if found.saddle else (objective, x)), found.saddle
    )


def _concave_bound(objective: Objective, x: Array) -> float | None:
    """The highest that the tangent plane at x rises over the feasible set."""
    space = objective.space
    if not np.isfinite(space.high - space.low).all() or (objective.proof.kinks and space.size > 1):
        return None
    if objective.proof.kinks:
        room = np.array([x - space.low, space.high - x])[..., 0]
        rises: list[Array] = []
        for step in _SECANTS * space.width:
            steps = np.minimum(step, room)
            slopes = objective.changes(x, x + (steps * [[-1], [1]])[..., None]) / steps
            # Past a step a concave function is below its secant, and within it below the other's.
            within = np.where(steps > 0, np.nan_to_num(-slopes[::-1], nan=np.inf) * steps, 0)
            own = np.maximum(np.nan_to_num(slopes * room), within).max(0)
            # At a bound there is no other side, so the step's own rise has to stand in for it.
            rises.append(
                np.where(room.min(0) > 0, own, np.fmax.reduce(slopes * room, initial=0))
                if not rises
                else own
            )
        return objective.ceiling(x) + float(np.maximum(np.min(rises, 0), 0).sum())
    slope = objective.model(x, Steps(_DIFFERENCE * space.width + 0 * x, None)).slope
    rise = 0.0
    for own, point in zip(slope, x, strict=True):
        best = np.where(own > 0, space.high, space.low)
        if len(space.matrix) and own.any():
            found = linear.minimise(
                -own, space.matrix, space.lower, space.upper, space.low, space.high
            )
            if found.x is None:
                return None
            best = found.x
        rise += max(float(own @ (best - point)), 0.0)
    return objective.ceiling(x) + rise
