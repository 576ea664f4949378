"""Newton's method on one rounded V, with a line search and a trust region for each coordinate.

The regions are measured in utility, so no scale or bound of the actions enters.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knightian.backend import Array, Numbers
from knightian.model.space import Space
from knightian.objective.objective import Model
from knightian.objective.surface import Point, Rounding, Surface
from knightian.solvers.line_search import is_usable, line_search
from knightian.solvers.newton import check_bounded, curvature_along, unbounded
from knightian.solvers.quadratic import concave_model, model_step

# A region that holds a step back grows by this factor, and one that was too wide is cut to this
# many times the step that was taken.
_GROWTH, _AFTER_CUT = 10.0, 10.0
# A step cut to less than this share has met a wall, and only the coordinates that lead into it
# are held back: those with this share of the blame.
_WALL, _BLAMED = 1e-3, 1e-3
# Where V is −∞ the blame is found by trying each coordinate, if there are no more than these.
_MOST_TRIED = 64
# Steps in all, and steps in a row that gain nothing, after which a search has stalled.
_MOST_STEPS, _MOST_IDLE = 200, 8
# A pattern move follows every so many steps, which most searches never need, and is doubled at most
# that often.
_PATTERN, _MOST_DOUBLINGS = 8, 12
# A step is taken for the last if the next would promise this share of the tolerance.
_SURE = 0.5
# An action that has grown this many times over, and is still growing, has no best value.
_RUNAWAY = 1e8
# V hardly feels a cell with less weight than the first, so it is watched apart. One with less than
# the second is left where the others leave it.
_RARE, _LEAST_MASS = 1e-3, 1e-14
# A constraint may be off by this share of its terms before a point is repaired.
_DRIFT = 1e-14
# One that is within this share of its terms of binding is kept where it is meanwhile.
_TOUCHING = 1e-9
# A correction may meet a bound, and leave some drift for the next.
_MOST_CORRECTIONS = 4
# A coordinate whose step from a bound would move the utility by less than the first of these shares
# of its spread is let move it by the second.
_PINNED, _FREED = 1e-11, 1e-6
_NOISE = 8 * np.finfo(float).eps
# A step that uses this share of its trust region was held back by it.
_AT_EDGE = 0.9


@dataclass(frozen=True)
class Stage:
    """Attributes:
    unit: the utility's spread, and `sensitivity` how fast it changes along each coordinate.
    radius: how much utility a step may move along each coordinate of each cell.
    following: where Newton's next step leads.
    onward: for how many steps each cell has not gone past its own top.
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
    onward: Numbers = np.inf

    @property
    def noise(self) -> float:
        """The least difference in V that is not rounding error."""
        sizes = np.abs(self.point.x).max(0) @ self.sensitivity
        return float(_NOISE * (abs(self.point.value) + self.unit + sizes))


@dataclass(frozen=True)
class Step:
    """A step to the top of a model, to `target`.

    Attributes:
        used: its length along each coordinate, as a share of the trust region.
        rates: V's slope along it, from each cell.
    """

    model: Model
    target: Array
    move: Array
    used: Array
    rates: Array
    promised: float


def newton_step(surface: Surface, stage: Stage, slope: Array | None = None) -> Step:
    """With the stage's curvature, and its slope unless another is given."""
    model, x = stage.point.model(), stage.point.x
    model = model if surface.concave else concave_model(model, reflect=True)
    model = model if slope is None else model._replace(slope=slope)
    sensitivity = stage.sensitivity
    if not sensitivity.all():
        # A coordinate that the pilot did not feel goes by its own slope or curvature.
        mass, bends = model.mass[:, None] + 1e-300, np.abs(np.diagonal(model.bend, 0, 1, 2))
        own = np.maximum(np.abs(model.slope) / mass, np.sqrt(bends / mass * stage.unit))
        sensitivity = np.where(sensitivity > 0, sensitivity, np.where(own > 0, own, 1.0))
    model = model if slope is not None else _unpinned(surface.space, stage, model, sensitivity)
    box = stage.radius / sensitivity * ~surface.space.integer
    target = _inside(surface.space, x, np.nan_to_num(model_step(surface.space, x, model, box)))
    move = target - x
    rates = np.vecdot(model.slope, move)
    promised = float(rates.sum() - curvature_along(model, move) / 2)
    return Step(model, target, move, np.abs(move) / (box + 1e-300), rates, promised)


def _unpinned(space: Space, stage: Stage, model: Model, sensitivity: Array) -> Model:
    """At 0, x·log(x + 1e-12) bends so sharply that no step would leave, though it soon flattens."""
    x, bends = stage.point.x, np.diagonal(model.bend, 0, 1, 2)
    natural = (np.abs(model.slope) + model.mass[:, None] * sensitivity) * sensitivity / stage.unit
    pinned = ((x == space.low) | (x == space.high)) & (bends * _PINNED > natural)
    if not pinned.any():
        return model
    bend, (cell, j) = model.bend.copy(), np.nonzero(pinned)
    bend[cell, j, j] = natural[pinned] / _FREED
    return model._replace(bend=bend)


def _inside(space: Space, x: Array, move: Array) -> Array:
    """A step's end, which keeps to the constraints but for rounding. A repair may go all the way to
    the centre, so the least change that undoes the drift is tried first."""
    end = np.clip(x + move, space.low, space.high)
    for _ in range(_MOST_CORRECTIONS):
        if (inside := space.feasible(end, _DRIFT)).all():
            return end
        end[~inside] = [_corrected(space, own) for own in end[~inside]]
    if space.integer.any():  # A repair would move the whole numbers too.
        return np.where(space.feasible(end)[:, None], end, x)
    return space.repair(end)


def _corrected(space: Space, x: Array) -> Array:
    product, free = space.matrix @ x, ~space.integer & (x > space.low) & (x < space.high)
    slack = np.minimum(product - space.lower, space.upper - product)
    held = slack <= _TOUCHING * (np.abs(space.matrix) @ np.abs(x))
    excess = (product - np.clip(product, space.lower, space.upper))[held]
    change = np.linalg.lstsq(space.matrix[held] * free, excess)[0] * free
    vanishing = free & (np.abs(x - change) <= _TOUCHING * np.abs(change).max())
    return np.clip(np.where(vanishing, 0, x - change), space.low, space.high)


def climb(surface: Surface, stage: Stage, tolerance: float, hasty: bool = False) -> Stage:
    """Until no step promises `tolerance`. It may be `hasty` if nothing is rounded and a pass is
    dear, and then values its last step without a slope."""
    idle, origin, passed, earlier = 0, stage.point.x, None, np.inf
    stage = replace(stage, value=None, onward=np.inf)
    for count in range(_MOST_STEPS):
        point, step = stage.point, newton_step(surface, stage)
        if _is_last(stage, step, tolerance):
            return replace(stage, following=step.target, steps=count, stalled=False)
        if idle > _MOST_IDLE:
            if _is_running_away(surface.space, point.x, step.move, origin):
                raise unbounded()
            break
        # Newton's steps promise ever less, each by at least the share that the last one did.
        if hasty and not point.rounded and step.promised**2 < _SURE * tolerance * earlier < np.inf:
            value = surface.value(step.target)
            if abs(value - point.value - step.promised) < step.promised / 2:
                return replace(stage, following=step.target, steps=count + 1, value=value)
        at = partial(_along, surface, stage, step.move)
        full = at(1.0)
        found, share = line_search(at, point, full, step.move, stage.noise, surface.concave)
        gained = found.value - point.value > max(stage.noise, tolerance / _MOST_STEPS)
        idle, earlier = 0 if gained else idle + 1, step.promised if share == 1 else np.inf
        before, stage = stage, replace(stage, radius=_resized(surface, stage, step, full, share))
        if len(stage.radius) > 1:
            stage = _bracketed(before, stage, step, found, share)
        if count % _PATTERN == _PATTERN - 1:
            found, passed = _extrapolated(surface, stage, found, passed), found.x
        stage = replace(stage, point=found)
        check_bounded(surface.objective, found.x)
        if surface.objective.strayed(found.x):
            return replace(stage, following=found.x, steps=count + 1)
    wide = replace(stage, radius=np.maximum(stage.radius, stage.unit))
    free = newton_step(surface, wide, stage.point.slope)
    stalled = free.promised > max(
        tolerance, _MOST_STEPS * stage.noise, surface.resolution * stage.unit
    )
    return replace(stage, following=stage.point.x, steps=_MOST_STEPS, stalled=stalled)


def _extrapolated(surface: Surface, stage: Stage, point: Point, passed: Array | None) -> Point:
    """Short steps zigzag along a narrow ridge, and their sum points up it. So it is doubled for as
    long as that gains, which is Hooke and Jeeves's pattern move."""
    for _ in range(_MOST_DOUBLINGS if passed is not None else 0):
        x = np.clip(2 * point.x - passed, surface.space.low, surface.space.high)
        if not surface.space.feasible(x, _DRIFT).all() or surface.objective.beyond_reach(x):
            break
        further = surface.at(x, stage.rounding, near=point)
        if not is_usable(further) or further.value <= point.value + stage.noise:
            break
        point = further
    return point


def _is_last(stage: Stage, step: Step, tolerance: float) -> bool:
    mass = step.model.mass
    # A rare signal deserves its best action too, so its cell is judged by its own weight.
    rare = (mass < _RARE) & (mass > _LEAST_MASS) & (np.abs(step.rates) > 2 * tolerance * mass)
    # A step that only a shrunken region makes small is no sign of the top.
    held = (
        (step.used > _AT_EDGE)
        & (stage.radius < stage.rounding.kinks)
        & (mass > _LEAST_MASS)[:, None]
    )
    return bool(step.rates.sum() <= 2 * tolerance and not rare.any() and not held.any())


def _along(surface: Surface, stage: Stage, move: Array, share: float) -> Point:
    x = np.clip(stage.point.x + share * move, surface.space.low, surface.space.high)
    if surface.objective.beyond_reach(x):
        return Point(x, -np.inf)
    return surface.at(x, stage.rounding, near=stage.point)


def _resized(surface: Surface, stage: Stage, step: Step, full: Point, share: float) -> Array:
    """The trust regions after a step, whose `full` length was cut to a share."""
    radius, taken = stage.radius, share * step.used * stage.radius
    grown = np.where(step.used > _AT_EDGE, _GROWTH * radius, radius)
    if share < _WALL and (blamed := _blamed(surface, stage, step, full)).any():
        return np.where(blamed, np.maximum(taken, radius * _NOISE), radius)
    if share < 1:
        cut = max(_AFTER_CUT * taken.max(), radius.max() / _GROWTH**2)
        grown = np.minimum(radius, cut)
    return grown


def _bracketed(before: Stage, stage: Stage, step: Step, found: Point, share: float) -> Stage:
    """One line search cannot serve cells that V hardly feels. So a cell whose own slope has turned
    closes in on its top by halves, as in Newton's method safeguarded by bisection."""
    taken = (share * step.used * before.radius).max(-1)
    turned = (step.rates > 0) & (np.vecdot(found.slope, step.move) < 0)
    onward = np.where(turned, 0, before.onward + 1)
    # The step after a turn may still be short of the top, which is no reason to grow.
    most = np.select([onward == 0, onward == 1], [taken / 2, before.radius.max(-1)], np.inf)
    most = np.maximum(most, stage.rounding.kinks)
    return replace(stage, radius=np.minimum(stage.radius, most[:, None]), onward=onward)


def _blamed(surface: Surface, stage: Stage, step: Step, full: Point) -> Array:
    """The coordinates along which V falls away."""
    if is_usable(full):
        blame = (stage.point.slope - full.slope) * step.move
        return blame > _BLAMED * blame.max()
    blamed, moving = np.zeros(step.move.shape, bool), np.argwhere(step.move)
    for place in map(tuple, moving) if 1 < len(moving) <= _MOST_TRIED else ():
        alone = np.zeros(step.move.shape)
        alone[place] = step.move[place]
        blamed[place] = _along(surface, stage, alone, _WALL).value == -np.inf
    return blamed


def _is_running_away(space: Space, x: Array, move: Array, origin: Array) -> bool:
    """A value that grows like a logarithm gains as much from each doubling of the action, until
    that gain is lost in the rounding of the utility."""
    open_ended = np.isinf(np.where(move > 0, space.high, space.low)) & (move * x > 0)
    far = np.abs(x) > _RUNAWAY * np.maximum(np.abs(origin), space.width)
    return bool((open_ended & far & (np.abs(move) > np.abs(x) / _GROWTH)).any())
