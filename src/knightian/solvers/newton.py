"""Newton's method with a trust region for each cell.

V is a sum over cells once its worst case is held fixed, so each cell's own model can be checked
against its own values. A cell that sits on a kink then closes in on it, and the rest go on.
"""

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.objective.objective import Model, Objective
from knightian.objective.passes import Steps
from knightian.solvers.quadratic import concave_model, model_step

_EPSILON = np.finfo(float).eps
_MOST_STEPS = 400
_FARTHEST = 1e15
# After so many steps, the last so many are a crawl if they gained under this share of the scale.
_CRAWL_AFTER, _CRAWL_STEPS, _CRAWL_GAIN = 20, 15, 1e-6
# Running out of steps is a failure only if the last one gained more than this share.
_STILL_GAINING = 1e-8
# On a smooth V Newton's method needs few steps. More than these, or more that miss their promise,
# suggest a corner.
_SPRINT_STEPS, _MOST_SURPRISES = 14, 2
# Below so many scenarios a pass is too cheap to save. Above so many scenarios × parameters the
# curvature is reused. A large problem measures its scale at one model in so many.
_SMALL, _THRIFTY, _RESCALED = 1e5, 5e4, 4
# V is good to about this many roundings. BFGS's update divides by the curvature along the step,
# which must be this many times that noise.
_NOISE, _CLEAR = 4, 100
# A lighter cell is lost in V's rounding. In a large problem the last step must promise this share
# of the precision.
_LEAST_MASS, _WORTH_A_PASS = 1e-14, 0.05
# The trust region's usual test: a step is sound if it gains this share of its promise. A cell is
# blamed if it falls short of its own by the second share.
_SOUND, _SHORTFALL = 0.25, 0.6
# The curvature is used again if it foretold the gain to this share, and the step was within this
# share of the length over which it holds.
_FORETOLD, _NEARBY = 0.05, 0.3
# The first differences span one part in so many of the region. They are taken again once they are
# this many times wider than it, since they then blur what lies inside.
_FIRST_STRIDE, _OUTGROWN = 4, 4
# Steps without gain before the end. Cells that close in on their kinks gain nothing for longer.
_PATIENCE, _PATIENCE_KINKED = 4, 25
# A sound step that used this share of its region widens it, more warily where a kink may be ahead.
_AT_EDGE, _GROWTH, _GROWTH_KINKED = 0.9, 4, 2
# A failed step cuts a region to these shares of it: a blamed cell's, every cell's if none is
# blamed, and more gently the rest if some are.
_CUT_BLAMED, _CUT, _CUT_OTHERS = 0.2, 0.25, 0.5
# The shortest difference that rounding leaves a few digits of.
_LEAST_OF_ACTION, _LEAST_OF_LENGTH = 1e-12, 1e-14
# A narrow difference is this many times that, where there is room. Among kinks the wide one, for
# curvature, is at least this many times the narrow one, so that it spans kinks that the slope does
# not.
_NARROW, _WIDE = 1e3, 100


class EscapeError(Exception):
    """The search has gone past the objective's fence, to these parameters."""


def unbounded() -> ConvergenceError:
    return ConvergenceError(
        "The problem is unbounded: the value keeps rising as the action grows, so there is no "
        "best one. Give the action finite bounds, or a cost that grows with it."
    )


def check_bounded(objective: Objective, x: Array) -> None:
    space = objective.space
    free = np.where(np.isfinite(space.high - space.low), 0, np.abs(x))
    if (free > _FARTHEST * space.width).any():
        raise unbounded()
    if (free > objective.fence).any():
        raise EscapeError(x)


def climb(
    objective: Objective,
    x: Array,
    precision: float,
    reach: Array | None = None,
    most: int | None = None,
) -> Array:
    """A local maximum over the continuous coordinates, to `precision` times the utility's scale.

    `reach` is the first trust region. With `most`, stopping after that many steps is no failure.
    """
    ascent = _Ascent(objective, x, reach)
    if ascent.value == -np.inf or not ascent.movable.any():
        return x
    # A crawl along a ridge of kinks is better left to the bundle method.
    ridged, values = ascent.kinks and len(x) == 1 and ascent.movable.sum() > 1, [ascent.value]
    for _ in range(most or _MOST_STEPS):
        before = ascent.value
        if ascent.advance(precision):
            return ascent.x
        values.append(ascent.value)
        if (
            ridged
            and len(values) > _CRAWL_AFTER
            and values[-1] - values[-_CRAWL_STEPS] < _CRAWL_GAIN * ascent.unit
        ):
            return ascent.x
    if most is None and ascent.value - before > _STILL_GAINING * ascent.unit:
        raise ConvergenceError(
            f"The search was still improving after {_MOST_STEPS} steps. Give the actions tighter "
            "bounds, or put them on similar scales."
        )
    return ascent.x


def sprint(objective: Objective, x: Array, precision: float) -> tuple[Array, bool]:
    """Climb for as long as V behaves smoothly, and say whether that reached the top."""
    ascent = _Ascent(objective, x, None)
    for _ in range(_SPRINT_STEPS):
        over = ascent.advance(precision)
        if over or ascent.surprises > _MOST_SURPRISES:
            return ascent.x, over and ascent.surprises <= _MOST_SURPRISES
    return ascent.x, False


class _Ascent:
    """Each coordinate of each cell has a trust region `box`, the `stride` that it last took, and
    the `length` over which the utility curves by its own scale, `unit`."""

    def __init__(self, objective: Objective, x: Array, reach: Array | None) -> None:
        space = objective.space
        self.objective, self.x, self.value = objective, x, objective.value(x)
        self.kinks, self.small = objective.proof.kinks, objective.scenarios < _SMALL
        self.movable = ~space.integer & (space.high > space.low)
        self.widest = np.where(np.isfinite(space.high - space.low), space.width, np.inf)
        self.length = np.minimum(np.maximum(space.width, np.abs(x)), self.widest)
        self.box = self.movable * (
            self.length if reach is None else np.minimum(reach + 0 * x, self.widest)
        )
        self.stride = self.box / _FIRST_STRIDE
        self.model: Model | None = None
        # The last model, if its curvature foretold the step so well that it can be used again.
        self.proven: Model | None = None
        self.unit, self.idle, self.models, self.surprises = 0.0, 0, 0, 0
        # In a large problem the curvature is sampled, and the changes in slope correct it.
        self.thrifty = not self.kinks and objective.scenarios * x.size > _THRIFTY
        self.modelled = x

    @property
    def noise(self) -> float:
        return float(_NOISE * _EPSILON * (abs(self.value) + self.unit))

    def _remodel(self) -> Model:
        objective, x = self.objective, self.x
        if self.small or self.models < 2 or self.models % _RESCALED == 0:
            self.unit = objective.scale(x) or self.unit or 1.0
        self.models += 1
        stride = np.minimum(self.box, self.stride)
        self.steps = _steps(
            x, self.length * self.movable, self.noise / self.unit, stride, self.box, self.kinks
        )
        if self.proven is not None:
            slope = objective.model(x, self.steps._replace(wide=None)).slope
            return self._corrected(self.proven, slope)
        model = concave_model(objective.model(x, self.steps))
        curving = np.diagonal(model.bend, axis1=1, axis2=2) / (model.mass[:, None] + 1e-300)
        longest = np.where(self.widest < np.inf, self.widest, np.maximum(np.abs(x), self.box))
        self.length = np.minimum(np.sqrt(self.unit / np.abs(curving)), longest)
        return model

    def _corrected(self, model: Model, slope: Array) -> Model:
        """The last model, with the new slope and BFGS's update for the step that led here."""
        if len(self.x) > 1:
            return model._replace(slope=slope)
        own = model.bend[0] + model.within[0]
        across = np.zeros(own.shape) if model.across is None else model.across
        step, change = (self.x - self.modelled)[0], (model.slope - slope)[0]
        pushed = (own + across) @ step
        if step @ change > _CLEAR * self.noise and step @ pushed > 0:
            across = (
                across
                + np.outer(change, change) / (step @ change)
                - np.outer(pushed, pushed) / (step @ pushed)
            )
        return model._replace(slope=slope, across=across)

    def advance(self, precision: float) -> bool:
        """Try one step, and say whether the ascent is over."""
        objective, x = self.objective, self.x
        model = self.model = self.model or self._remodel()
        self.modelled = x
        trial = objective.space.repair(
            x
            + np.nan_to_num(model_step(objective.space, x, model, self.box, objective.form.linear))
        )
        step, noise = trial - x, self.noise
        own = np.vecdot(model.slope, step)
        promised = own.sum() - curvature_along(model, step) / 2
        settled = (np.abs(own) <= precision * self.unit * model.mass)[
            model.mass > _LEAST_MASS
        ].all()
        # A last step that V cannot show still sharpens the action, where it is cheap.
        if settled and (
            self.kinks
            or not promised > (0 if self.small else _WORTH_A_PASS * precision * self.unit)
        ):
            return True
        gain = objective.value(trial) - self.value
        sound, blamed = gain >= _SOUND * promised - noise, np.zeros((len(x), 1), bool)
        if len(x) > 1 and (self.kinks or not sound):
            actual = objective.changes(x, trial[None])[0]
            expected = own - np.einsum("ki,kij,kj->k", step, model.bend, step) / 2
            blamed[:, 0] = actual < expected - _SHORTFALL * np.abs(expected) - noise * model.mass
            losing = blamed & (actual[:, None] < 0)
            if losing.any() and not losing.all() and (self.kinks or gain < -noise):
                trial = np.where(losing, x, trial)
                gain = objective.value(trial) - self.value
                sound = gain >= -noise
        self._resize(step, blamed, sound, gain < -noise)
        exact = (
            abs(gain - promised) < _FORETOLD * promised
            and (np.abs(step) < _NEARBY * self.length + 1e-300).all()
        )
        self.proven = model if exact and self.thrifty and not objective.floor else None
        self.surprises += not sound
        if gain >= -noise:
            self.idle = self.idle + 1 if gain <= noise else 0
            moved = (trial != x).any(-1, keepdims=True)
            self.stride = np.where(moved, self._share(step) * self.length, self.box)
            self.x, self.value, self.model = trial, objective.value(trial), None
            check_bounded(objective, trial)
        elif (self.steps.wide > _OUTGROWN * self.box).any():
            self.model = None
        patience = _PATIENCE_KINKED if len(x) > 1 and self.kinks else _PATIENCE
        return bool(settled or self.idle > patience or objective.strayed(self.x))

    def _share(self, step: Array) -> Array:
        """Each cell's step, as a share of its lengths."""
        return np.abs(step / self.length)[:, self.movable].max(-1, keepdims=True)

    def _resize(self, step: Array, blamed: Array, sound: bool, lost: bool) -> None:
        used = np.abs(step) / np.where(self.box > 0, self.box, np.inf)
        box = np.where(blamed, _CUT_BLAMED * used.max(-1, keepdims=True) * self.box, self.box)
        if sound:
            grown = np.minimum(box * (_GROWTH_KINKED if self.kinks else _GROWTH), self.widest)
            box = np.where((used > _AT_EDGE) & ~blamed, grown, box)
        elif lost or not blamed.any():
            box = np.minimum(
                box, (_CUT_OTHERS if blamed.any() else _CUT) * self._share(step).max() * self.length
            )
        self.box = box


def _steps(x: Array, length: Array, noise: float, stride: Array, box: Array, kinks: bool) -> Steps:
    """`length` is the distance over which the utility curves, and `noise` its relative rounding."""
    least = np.where(length > 0, _LEAST_OF_ACTION * np.abs(x) + _LEAST_OF_LENGTH * length, 0)
    narrow = np.maximum(noise ** (1 / 3) * length, _NARROW * least)
    if not kinks:
        return Steps(narrow, narrow)
    wide = np.maximum(np.minimum(box, np.maximum(stride, noise**0.25 * length)), _WIDE * least)
    return Steps(np.maximum(np.minimum(narrow, wide / _WIDE), least), wide)


def curvature_along(model: Model, step: Array) -> float:
    within = np.einsum("ki,kij,kj->", step, model.bend + model.within, step)
    return float(
        within + (0 if model.across is None else step.ravel() @ model.across @ step.ravel())
    )
