"""Newton's method on V with its corners rounded, and the rounding then taken away.

The tops of ever less rounded objectives lie on a path that ends at the true optimum. The path
is all but straight near its end, so each stage starts on the line through the two before it, and
needs only a step or two.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.objective.surface import Rounding, Surface
from knightian.solvers.damped_newton import Stage, climb, newton_step
from knightian.solvers.line_search import is_usable
from knightian.solvers.newton import EscapeError, curvature_along

# The first rounding, as a share of the utility's spread. More would hide the doubt, and less would
# leave corners too sharp for the first steps.
_FIRST_ROUNDING = 0.03
# A start from a like problem begins at this many times less.
HEAD_START = 64.0
# Each stage divides the rounding by this, and after an easy one by up to that.
_REDUCTION, _MOST_REDUCTION = 4.0, 64.0
# A stage ends when a step promises this share of its rounding, for each unit of weight that is near
# a corner, or this share of what rounding one scenario is worth. A looser top costs more steps in
# the next stage than it saves.
_CENTRED, _CENTRED_ALONE = 0.03, 0.2
# The first trust region lets each coordinate move the utility by this many spreads.
_FIRST_RADIUS = 100.0
# A large problem is solved once the true V's slope promises less than this share of the spread.
# That is tried whenever a stage has moved the top by less than this many times as much.
_BLURRED, _SETTLING = 3e-7, 100.0
# The spread may vanish at the optimum, where this share of the first one stands in for it.
_LEAST_UNIT = 1e-4
# It may also all but vanish at the start, or be vast there, beside a pole. If the utility's scale
# has changed this many times over, the path begins anew.
_OUTGROWN = 300.0
# A spread below this share of what the action adds to the utility is only rounding error.
_SURE = 1e-12
# Up to this many numbers in a pass, a solve goes on to the last digits, since it costs little.
_SMALL = 1e5
# Rounding by less than this many times V's own rounding error would leave only noise.
_ABOVE_NOISE = 1e3
# A predicted top may break a constraint by no more than rounding.
_FEASIBLE = 1e-12


class Precision(NamedTuple):
    """Shares of the utility's spread: a gain that is not worth a step, and the last rounding. In a
    `large` problem each pass counts, and a `hasty` path ends once the true V shows its top."""

    gain: float
    rounding: float
    large: bool
    hasty: bool = False


FINE, COARSE, ROUGH = (
    Precision(1e-14, 1e-9, False),
    Precision(3e-8, 1e-6, True, True),
    Precision(1e-3, 0.1, True, True),
)


def precision_of(surface: Surface) -> Precision:
    if surface.objective.scenarios * surface.space.size <= _SMALL:
        return FINE
    # Points that only stand for a distribution need no sharper top than their own tolerance.
    return COARSE._replace(rounding=max(COARSE.rounding, surface.resolution))


def first_stage(surface: Surface, x: Array, typical: Array, head_start: float = 1.0) -> Stage:
    """`typical` is an action of the right size. A `head_start` divides the first rounding."""
    pilot, middle = surface.pilot, x[len(x) // 2]
    unit = pilot.spread(typical) or pilot.spread(middle)
    sensitivity = surface.calibrate(typical, unit or 1.0)
    if unit <= _SURE * sensitivity @ np.abs(typical):
        # A sure utility goes by how much it changes over the action's own size.
        sizes = np.where(typical != 0, np.abs(typical), np.minimum(surface.space.width, 1))
        unit = float(sensitivity @ sizes) or 1.0
        sensitivity = surface.calibrate(typical, unit)
    floor = _FIRST_ROUNDING * unit / head_start
    point = surface.at(x, Rounding(floor, floor))
    # A rounded kink lies below the true one, and may so reach into ruin.
    while point.value == -np.inf and surface.widths and floor > FINE.rounding * unit:
        floor /= _MOST_REDUCTION
        point = surface.at(x, Rounding(floor, floor))
    radius = np.full(x.shape, _FIRST_RADIUS * unit)
    return Stage(point, Rounding(floor, floor), unit, sensitivity, radius, x)


def follow(surface: Surface, stage: Stage, precision: Precision) -> Iterator[Stage]:
    """The top of each rounded objective in turn, down to one that is as good as the true one."""
    first, least, before, reduction = stage.unit, stage.unit, None, _REDUCTION
    while True:
        floor, rounded = stage.rounding.kinks, bool(surface.widths) or stage.point.rounded
        last = not rounded or floor <= max(
            precision.rounding * stage.unit, _ABOVE_NOISE * stage.noise
        )
        tolerance = precision.gain * stage.unit
        if rounded:
            share = max(_CENTRED * floor / stage.unit, _CENTRED_ALONE / surface.objective.scenarios)
            tolerance = (min if last else max)(tolerance, share * floor)
        try:
            stage = climb(
                surface,
                stage,
                tolerance,
                precision.large and not rounded and len(stage.radius) == 1,
            )
        except EscapeError:
            if last:
                raise
            # So much rounding hides the doubt that holds the action back.
            stage = _restaged(
                surface, stage, Rounding(*np.divide(stage.rounding, _REDUCTION)), stage.point.x
            )
            continue
        if rounded != (bool(surface.widths) or stage.point.rounded):
            continue
        x = stage.following
        spread = surface.pilot.spread(x[len(x) // 2])
        unit = stage.unit
        grown = before is None and spread > _OUTGROWN * unit
        shrunk = rounded and 0 < _OUTGROWN * spread < least and _has_flattened(surface, stage)
        if (grown or shrunk) and not surface.objective.strayed(x):
            stage = first_stage(surface, x, x[len(x) // 2])
            first, least = stage.unit, min(least, spread)
            continue
        stage = replace(stage, unit=max(spread, _LEAST_UNIT * first) if spread else unit)
        if last and stage.unit < unit / _REDUCTION:
            continue
        if precision.large and not rounded and len(x) == 1 and stage.value is None:
            # The last step would gain next to nothing, and cost a pass to value.
            stage = replace(stage, following=stage.point.x, value=stage.point.value)
        yield stage
        if last or surface.objective.strayed(stage.point.x):
            return
        settling = precision.hasty and _is_settling(surface, stage, before)
        if settling and (exact := _finished(surface, stage, before)) is not None:
            yield exact
            return
        easy = stage.steps <= (not precision.large) and before is not None
        reduction = min(reduction * _REDUCTION, _MOST_REDUCTION) if easy else _REDUCTION
        lower = max(floor / reduction, precision.rounding * stage.unit / 2)
        following = _restaged(
            surface, stage, Rounding(lower, lower), predicted(surface, stage, before, lower)
        )
        before, stage = stage, following


def _has_flattened(surface: Surface, stage: Stage) -> bool:
    """Whether the utility is far less steep than it was. One that has only lost its risk is not."""
    x = stage.following[len(stage.following) // 2]
    steepness = surface.pilot.scales(x, stage.unit)[0]
    return bool(_OUTGROWN * steepness @ np.abs(x) < stage.sensitivity @ np.abs(x))


def _is_settling(surface: Surface, stage: Stage, before: Stage | None) -> bool:
    if before is None:
        return not stage.point.rounded and all(len(node.inputs) > 1 for node in surface.widths)
    moved = curvature_along(stage.point.model(), stage.following - before.following) / 2
    return moved <= _SETTLING * _BLURRED * stage.unit


def _finished(surface: Surface, stage: Stage, before: Stage | None) -> Stage | None:
    """The top of the true V, if steps with its slope and this stage's curvature lead there.

    Among many scenarios the corners blur into a smooth curve, whose curvature the rounding shows.
    """
    x, last = predicted(surface, stage, before, 0.0), np.inf
    while is_usable(point := surface.at(x, Rounding(), bends=False)):
        exact = replace(
            stage, point=replace(stage.point, x=x), radius=np.maximum(stage.radius, stage.unit)
        )
        step = newton_step(surface, exact, point.slope)
        if step.promised <= _BLURRED * stage.unit:
            return replace(stage, following=x, value=point.value)
        if step.promised > min(last / 2, _SETTLING**2 * _BLURRED * stage.unit):
            break
        x, last = step.target, step.promised
    return None


def predicted(surface: Surface, stage: Stage, before: Stage | None, floor: float) -> Array:
    """Where the line through two stages' tops is at another rounding."""
    x, space = stage.following, surface.space
    if before is None:
        return x
    share = (stage.rounding.kinks - floor) / (before.rounding.kinks - stage.rounding.kinks)
    moving = (x > space.low) & (x < space.high)
    ahead = x + share * (x - before.following)
    # A cell that has met a bound since then is no longer on that line.
    straight = (moving | (x == before.following)).all(-1) & space.feasible(ahead, _FEASIBLE)
    return np.where(straight[:, None], np.clip(ahead, space.low, space.high), x)


def _restaged(surface: Surface, stage: Stage, rounding: Rounding, x: Array) -> Stage:
    point = surface.at(x, rounding, near=stage.point)
    if not is_usable(point):
        point = surface.at(stage.point.x, rounding, near=stage.point)
    radius = np.maximum(stage.radius, _FIRST_RADIUS * stage.rounding.kinks)
    return replace(
        stage, point=point, rounding=rounding, radius=radius, following=point.x, value=None
    )


def sharpened(surface: Surface, stage: Stage, rounding: Rounding, gain: float) -> Stage:
    """The top at another rounding, from a stage that is near it."""
    return climb(surface, _restaged(surface, stage, rounding, stage.following), gain)
