"""Newton's method on V with its corners rounded, and the rounding then taken away.

The best points of ever less rounded objectives lie on a path that ends at the true optimum. The path
is all but straight near its end, so each stage starts on the line through the two before it, and
needs only a step or two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.objective.objective import Model
from knightian.objective.surface import Point, Rounding, Surface
from knightian.solvers.line_search import TURNED, is_usable, line_search
from knightian.solvers.newton import EscapeError, check_bounded, curvature_along, unbounded
from knightian.solvers.quadratic import concave_model, model_step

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
# A trust region that holds a step back grows by this factor, and one that was too wide is cut to
# this many times the step that was taken.
_GROWTH, _AFTER_CUT = 10.0, 4.0
# Steps in all, and steps in a row that gain nothing, after which a search has stalled.
_MOST_STEPS, _MOST_IDLE = 200, 8
# A large problem is solved once the true V's slope promises less than this share of the spread.
# That is tried whenever a stage has moved the top by less than this many times as much.
_BLURRED, _SETTLING = 3e-7, 100.0
# A step is taken for the last if the next would promise this share of the tolerance.
_SURE = 0.5
# An action that has grown this many times over, and is still growing, has no best value.
_RUNAWAY = 1e8
# A cell with less weight than this is left where the others leave it.
_LEAST_MASS = 1e-14
# The spread may vanish at the optimum, where this share of the first one stands in for it.
_LEAST_UNIT = 1e-4
# Up to this many numbers in a pass, a solve goes on to the last digits, since it costs little.
_SMALL = 1e5
# A constraint may be off by this share of its terms before a point is repaired.
_DRIFT = 1e-14
_NOISE = 8 * np.finfo(float).eps


class Precision(NamedTuple):
    """Shares of the utility's spread: a gain that is not worth a step, and the last rounding."""

    gain: float
    rounding: float


FINE, COARSE, ROUGH = Precision(1e-14, 1e-9), Precision(3e-8, 1e-7), Precision(1e-3, 0.1)


@dataclass(frozen=True)
class Stage:
    """Attributes:
    radius: for each cell, how much utility a step may move along any one coordinate.
    following: where Newton's next step leads.
    stalled: whether the steps ran out, or stopped gaining, short of the top.
    value: the true V at `following`, if that is known.
    """

    point: Point
    rounding: Rounding
    unit: float
    sensitivity: Array
    radius: Array
    following: Array
    steps: int = 0
    stalled: bool = False
    value: float | None = None

    @property
    def noise(self) -> float:
        """The least difference in V that is not rounding error."""
        sizes = np.abs(self.point.x).max(0) @ self.sensitivity
        return float(_NOISE * (abs(self.point.value) + self.unit + sizes))


def precision_of(surface: Surface) -> Precision:
    return FINE if surface.objective.scenarios * surface.space.size <= _SMALL else COARSE


def first_stage(surface: Surface, x: Array, typical: Array, head_start: float = 1.0) -> Stage:
    """`typical` is an action of the right size. A `head_start` divides the first rounding."""
    pilot, middle = surface.pilot, x[len(x) // 2]
    unit = pilot.spread(typical) or pilot.spread(middle)
    sensitivity, surface.widths = pilot.scales(typical, unit or 1.0)
    if not unit:
        unit = (
            float(
                sensitivity
                @ np.where(typical != 0, np.abs(typical), np.minimum(surface.space.width, 1))
            )
            or 1.0
        )
        sensitivity, surface.widths = pilot.scales(typical, unit)
    floor = _FIRST_ROUNDING * unit / head_start
    point = surface.at(x, Rounding(floor, floor))
    # A rounded kink lies below the true one, and may so reach into ruin.
    while point.value == -np.inf and surface.widths and floor > FINE.rounding * unit:
        floor /= _MOST_REDUCTION
        point = surface.at(x, Rounding(floor, floor))
    radius = np.full((len(x), 1), _FIRST_RADIUS * unit)
    return Stage(point, Rounding(floor, floor), unit, sensitivity, radius, x)


def follow(surface: Surface, stage: Stage, precision: Precision) -> Iterator[Stage]:
    """The top of each rounded objective in turn, down to one that is as good as the true one."""
    first, before, reduction = stage.unit, None, _REDUCTION
    while True:
        floor, rounded = stage.rounding.kinks, bool(surface.widths) or stage.point.rounded
        last = not rounded or floor <= max(precision.rounding * stage.unit, 1e3 * stage.noise)
        tolerance = precision.gain * stage.unit
        if rounded:
            share = max(_CENTRED * floor / stage.unit, _CENTRED_ALONE / surface.objective.scenarios)
            tolerance = (min if last else max)(tolerance, share * floor)
        try:
            stage = climb(
                surface, replace(stage, value=None), tolerance, precision is COARSE and not rounded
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
        unit, stage = (
            stage.unit,
            replace(stage, unit=max(spread, _LEAST_UNIT * first) if spread else stage.unit),
        )
        if last and stage.unit < unit / _REDUCTION:
            continue
        if precision is COARSE and not rounded and not stage.stalled and stage.value is None:
            # The last step would gain next to nothing, and cost a pass to value.
            stage = replace(stage, following=stage.point.x, value=stage.point.value)
        yield stage
        if last or surface.objective.strayed(stage.point.x):
            return
        settling = precision is COARSE and _is_settling(surface, stage, before)
        if settling and (exact := _finished(surface, stage, before)) is not None:
            yield exact
            return
        easy = stage.steps <= (precision is FINE) and before is not None
        reduction = min(reduction * _REDUCTION, _MOST_REDUCTION) if easy else _REDUCTION
        lower = max(floor / reduction, precision.rounding * stage.unit / 2)
        following = _restaged(
            surface, stage, Rounding(lower, lower), predicted(surface, stage, before, lower)
        )
        before, stage = stage, following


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
        exact = replace(stage, point=replace(stage.point, x=x))
        model, _, step = newton_step(surface, exact, point.slope)
        promised = np.vdot(point.slope, step) - curvature_along(model, step) / 2
        if promised <= _BLURRED * stage.unit:
            return replace(stage, following=x, value=point.value)
        if promised > min(last / 2, _SETTLING**2 * _BLURRED * stage.unit):
            break
        x, last = _inside(surface.space, x + step), promised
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
    straight = (moving | (x == before.following)).all(-1) & space.feasible(ahead, 1e-12)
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


def newton_step(surface: Surface, stage: Stage, slope: Array = None) -> tuple[Model, Array, Array]:
    """The model at the stage's point, the trust region, and the step to the model's top within it."""
    model = stage.point.model()
    model = model if surface.concave else concave_model(model, reflect=True)
    model = model if slope is None else model._replace(slope=slope)
    mass = model.mass[:, None] + 1e-300
    bends = np.abs(np.diagonal(model.bend, axis1=1, axis2=2))
    # A coordinate that the pilot did not feel goes by its own slope or curvature.
    own = np.maximum(np.abs(model.slope) / mass, np.sqrt(bends / mass * stage.unit))
    sensitivity = np.where(stage.sensitivity > 0, stage.sensitivity, np.where(own > 0, own, 1.0))
    box = stage.radius / sensitivity * ~surface.space.integer
    return model, box, np.nan_to_num(model_step(surface.space, stage.point.x, model, box))


def climb(surface: Surface, stage: Stage, tolerance: float, hasty: bool = False) -> Stage:
    """Newton's method with a line search, until no cell's step promises `tolerance`. It may be
    `hasty` if nothing is rounded and a pass is dear."""
    space, idle, origin, earlier = surface.space, 0, stage.point.x, np.inf
    for steps in range(_MOST_STEPS):
        point, x = stage.point, stage.point.x
        model, box, step = newton_step(surface, stage)
        target = _inside(space, x + step)
        step, used = target - x, (np.abs(step) / (box + 1e-300)).max(-1)
        rates = np.vecdot(model.slope, step)
        promised = rates.sum() - curvature_along(model, step) / 2
        # A rare signal deserves its best action too, so each cell is judged by its own weight.
        open_ = (np.abs(rates) > 2 * tolerance * model.mass) & (model.mass > _LEAST_MASS)
        if not open_.any() or idle > _MOST_IDLE:
            if open_.any() and _is_running_away(surface, x, step, origin):
                raise unbounded()
            stalled = bool(open_.any()) and promised > max(tolerance, _MOST_STEPS * stage.noise)
            return replace(stage, following=x if stalled else target, steps=steps, stalled=stalled)
        # Where the steps close in so fast that this one is the last, only its value is needed.
        if (
            hasty
            and len(x) == 1
            and not point.rounded
            and promised**2 < _SURE * tolerance * earlier < np.inf
        ):
            value = surface.value(target)
            if abs(value - point.value - promised) < promised / 2:
                return replace(stage, following=target, steps=steps + 1, value=value)
        earlier = promised
        at = partial(_along, surface, stage, step)
        found, share = line_search(at, point, step, stage.noise, surface.concave)
        idle = (
            idle + 1
            if found.value - point.value <= max(stage.noise, tolerance / _MOST_STEPS)
            else 0
        )
        radius = _resized(stage, used, share, rates, np.vecdot(found.slope, step))
        stage = replace(stage, point=found, radius=radius)
        check_bounded(surface.objective, found.x)
        if surface.objective.strayed(found.x):
            return replace(stage, following=found.x, steps=steps + 1)
    return replace(stage, following=stage.point.x, steps=_MOST_STEPS, stalled=True)


def _inside(space: Space, x: Array) -> Array:
    """A step's end, which keeps to the constraints but for rounding."""
    x = np.clip(x, space.low, space.high)
    return x if space.feasible(x, _DRIFT).all() else space.repair(x, whole=False)


def _along(surface: Surface, stage: Stage, step: Array, share: float) -> Point:
    x = np.clip(stage.point.x + share * step, surface.space.low, surface.space.high)
    if surface.objective.beyond_reach(x):
        return Point(x, -np.inf)
    return surface.at(x, stage.rounding, near=stage.point)


def _resized(stage: Stage, used: Array, share: float, before: Array, after: Array) -> Array:
    """The trust regions after a step. `before` and `after` are each cell's slope along it."""
    radius, taken = stage.radius[:, 0], share * used * stage.radius[:, 0]
    if share < 1:
        radius = np.minimum(radius, np.maximum(_AFTER_CUT * taken.max(), radius.min() / _GROWTH**2))
    else:
        radius = np.where(used > 0.9, _GROWTH * radius, radius)
    if len(radius) > 1:
        # A cell's own slope says that its step was too long, however little V feels it.
        over = (before > 0) & (after < -TURNED * before)
        radius = np.where(
            over, np.minimum(radius, np.maximum(taken / _AFTER_CUT, stage.rounding.kinks)), radius
        )
    return radius[:, None]


def _is_running_away(surface: Surface, x: Array, step: Array, origin: Array) -> bool:
    """A value that grows like a logarithm gains as much from each doubling of the action, until
    that gain is lost in the rounding of the utility."""
    space = surface.space
    open_ended = np.isinf(np.where(step > 0, space.high, space.low)) & (step * x > 0)
    far = np.abs(x) > _RUNAWAY * np.maximum(np.abs(origin), space.width)
    return bool((open_ended & far & (np.abs(step) > np.abs(x) / _GROWTH)).any())
