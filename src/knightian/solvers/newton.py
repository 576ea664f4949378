"""Newton's method with a trust region for each cell.

V is a sum over cells once its worst case is held fixed, so each cell's own model can be checked
against its own values. A cell that sits on a kink then closes in on it without holding back the rest.
"""

from collections.abc import Iterator

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.objective.objective import Model, Objective
from knightian.objective.passes import Steps
from knightian.solvers.quadratic import best_step

_EPSILON = np.finfo(float).eps
_MOST_STEPS = 400
_FARTHEST = 1e15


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
    objective: Objective, x: Array, precision: float, reach: Array = None, most: int | None = None
) -> Array:
    """A local maximum over the continuous coordinates, to `precision` times the utility's scale.

    `reach` is the first trust region. With `most`, stopping after that many steps is no failure.
    """
    space, kinks = objective.space, objective.proof.kinks
    movable = ~space.integer & (space.high > space.low)
    value = objective.value(x)
    if value == -np.inf or not movable.any():
        return x
    widest = np.where(np.isfinite(space.high - space.low), space.width, np.inf)
    box = (
        np.minimum(np.maximum(space.width, np.abs(x)) if reach is None else reach, widest) * movable
        + 0 * x
    )
    length, stride = np.minimum(np.maximum(space.width, np.abs(x)), widest) + 0 * x, box / 4
    model, idle, unit = None, 0, 0.0
    for count in range(most or _MOST_STEPS):
        if model is None:
            if count < 3 or objective.scenarios < 1e5 or count % 4 == 0:
                unit = objective.scale(x) or unit or 1.0
            noise = 4 * _EPSILON * (abs(value) + unit)
            steps = _steps(x, length * movable, noise / unit, np.minimum(box, stride), box, kinks)
            model = _concave(objective.model(x, steps))
            curving = np.abs(np.diagonal(model.bend, axis1=1, axis2=2)) / (
                model.mass[:, None] + 1e-300
            )
            length = np.minimum(
                np.sqrt(unit / curving), np.minimum(np.maximum(np.abs(x), box), widest)
            )
            length = np.where(
                np.isfinite(widest),
                np.maximum(length, np.minimum(np.sqrt(unit / curving), widest)),
                length,
            )
        step = _step(objective, x, model, box)
        trial = space.repair(x + step)
        step = trial - x
        own = np.vecdot(model.slope, step)
        promised = own.sum() - _curvature(model, step) / 2
        counted = model.mass > 1e-14
        settled = (np.abs(own) <= precision * unit * model.mass)[counted].all()
        if settled and (promised <= noise / 100 or kinks):
            return (
                trial
                if promised > 0
                and not kinks
                and objective.scenarios < 1e5
                and objective.value(trial) >= value - noise
                else x
            )
        gain = objective.value(trial) - value
        sound = gain >= 0.25 * promised - noise
        blamed = np.zeros(len(x), bool)
        if len(x) > 1 and (kinks or not sound):
            actual = objective.changes(x, trial[None])[0]
            expected = own - np.einsum("ki,kij,kj->k", step, model.bend, step) / 2
            blamed = actual < expected - 0.6 * np.abs(expected) - noise * model.mass
            losing = blamed & (actual < 0)
            if losing.any() and not losing.all() and (kinks or gain < -noise):
                trial = np.where(losing[:, None], x, trial)
                gain = objective.value(trial) - value
                sound = gain >= -noise
        used = np.where(box > 0, np.abs(step) / np.where(box > 0, box, 1), 0)
        box = np.where(blamed[:, None], 0.2 * used.max(-1, keepdims=True) * box, box)
        if sound:
            box = np.where(
                (used > 0.9) & ~blamed[:, None], np.minimum(box * (2 if kinks else 4), widest), box
            )
        elif not blamed.any() or gain < -noise:
            box = np.minimum(
                box,
                (0.5 if blamed.any() else 0.25)
                * (np.abs(step) / length)[:, movable].max()
                * length,
            )
        if gain >= -noise:
            idle = idle + 1 if gain <= noise else 0
            stride = np.where(
                (trial != x).any(-1, keepdims=True),
                np.abs(step).max(-1, keepdims=True) + 0 * x
                if space.size == 1
                else np.abs(step / length)[:, movable].max(-1, keepdims=True) * length,
                box,
            )
            x, value, model = trial, value + gain, None
            check_bounded(objective, x)
        elif (steps.wide > 4 * box).any():
            model = None
        if settled or idle > (25 if len(x) > 1 and kinks else 4) or objective.strayed(x):
            return x
    if most is None and gain > 1e-8 * unit:
        raise ConvergenceError(
            f"The search was still improving after {_MOST_STEPS} steps. Give the actions tighter "
            "bounds, or put them on similar scales."
        )
    return x


def _steps(x: Array, length: Array, noise: float, stride: Array, box: Array, kinks: bool) -> Steps:
    """`length` is the distance over which the utility curves, and `noise` its relative rounding."""
    least = np.where(length > 0, 1e-12 * np.abs(x) + 1e-14 * length, 0)
    narrow = np.maximum(noise ** (1 / 3) * length, 1e3 * least)
    if not kinks:
        return Steps(narrow, narrow)
    wide = np.maximum(np.minimum(box, np.maximum(stride, noise**0.25 * length)), 100 * least)
    return Steps(np.maximum(np.minimum(narrow, wide / 100), least), wide)


def _concave(model: Model) -> Model:
    """The model without any direction in which the utility itself curves upward."""
    if model.bend.shape[-1] == 1:
        return model._replace(bend=np.maximum(model.bend, 0))
    size = np.sqrt(np.abs(np.diagonal(model.bend, axis1=1, axis2=2)).max(-1) + 1e-300)[:, None]
    size = np.maximum(np.sqrt(np.abs(np.diagonal(model.bend, axis1=1, axis2=2))), 1e-8 * size)
    scaling = size[..., None] * size[:, None]
    values, vectors = np.linalg.eigh(model.bend / scaling)
    return model._replace(bend=(vectors * np.maximum(values, 0)[:, None]) @ vectors.mT * scaling)


def _curvature(model: Model, step: Array) -> float:
    within = np.einsum("ki,kij,kj->", step, model.bend + model.within, step)
    return float(
        within + (0 if model.across is None else step.ravel() @ model.across @ step.ravel())
    )


def _step(objective: Objective, x: Array, model: Model, box: Array) -> Array:
    space = objective.space
    low, high = np.maximum(space.low - x, -box), np.minimum(space.high - x, box)
    idle = model.mass[:, None] < 1e-200
    if objective.form.linear and len(x) > 1:
        # Only the options in use and the best one can change, and in most cells they coincide.
        playing = (x > 0) | (model.slope == model.slope.max(-1, keepdims=True))
        idle = idle | ~playing | (playing.sum(-1, keepdims=True) == 1)
    low, high, blocks = np.where(idle, 0, low), np.where(idle, 0, high), model.bend + model.within
    # A rare signal deserves its best action too. Its cell hardly moves the others, so it is
    # stepped apart from them and is not left to their rounding.
    rare, step = model.mass < 1e-9, np.zeros(x.shape)
    kept = np.flatnonzero(np.repeat(~rare, space.size))
    across = (
        model.across if model.across is None or not rare.any() else model.across[np.ix_(kept, kept)]
    )
    for own, coupling in ((~rare, across), (rare & ~idle.all(-1), None)):
        if own.any():
            step[own] = best_step(
                space, x[own], model.slope[own], blocks[own], coupling, low[own], high[own]
            )
    return step


def roundings(
    objective: Objective, x: Array, precision: float
) -> Iterator[tuple[Objective, Array]]:
    """Climb V with its corners rounded less and less, and yield each objective with its best point.

    A small ξ is as sharp as a corner, so it is approached in the same way. The last objective is
    the one given, unless it has a corner at the answer.
    """
    unit = objective.scale(x)
    floor, reach = 0.02 * (unit or 1.0), None
    while not all(
        doubt.trusting or ((doubt.xi or 0) >= floor and doubt.smooth) for doubt in objective.doubts
    ):
        soft = objective.softened(floor)
        last = floor < 2e-9 * unit
        try:
            found = climb(
                soft, x, precision if last else max(precision, 1e-3 * floor / (unit or 1.0)), reach
            )
        except EscapeError:
            if last:
                raise
            # So much rounding hides the doubt that holds the action back.
            floor /= 8
            continue
        moved, x = np.abs(found - x).max(), found
        unit = max(objective.scale(x), 1e-3 * unit) or 1.0
        if abs(soft.value(x) - objective.value(x)) <= 1e-13 * unit:
            x = climb(soft, x, precision)
            if abs(soft.value(x) - objective.value(x)) <= 1e-13 * unit:
                yield soft, x
                return
        yield soft, x
        if last or objective.strayed(x):
            return
        reach = np.maximum(moved, 10 * floor / unit * objective.space.width)
        floor = min(floor / 8, 0.02 * unit)
    yield objective, climb(objective, x, precision, reach)
