"""A proximal bundle method, for kinks that run across several coordinates.

A trust region can jam on such a ridge. Planes from both of its sides show the way along it.
"""

import numpy as np

from knightian.backend import Array
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.solvers import quadratic
from knightian.solvers.newton import check_bounded

# As shares of the length. The difference is far shorter than the shake, so it seldom meets a kink.
_SHAKE, _DIFFERENCE = 1e-7, 2e-9
# The proximal weight starts high, for short steps. It falls by this factor before the search may
# end, and rises by it after a step into ruin.
_FIRST_WEIGHT, _WEIGHT_FACTOR = 10.0, 10
# The scenarios that may be visited, and limits on the steps that they pay for. A ridge in more
# coordinates takes more planes to describe.
_EFFORT, _FEWEST_STEPS, _STEPS, _STEPS_EACH = 3e9, 30, 100, 40
# The rise is linear, but DAQP needs some curvature in every variable.
_RISE_CURVATURE = 1e-4
# The planes kept. One for each coordinate and one more fix a vertex, and each slows the program.
_PLANES, _PLANES_EACH = 20, 3
# A step is serious, and is taken, if it gains this share of its promise. At the second share the
# model is good, and the weight falls by this factor.
_SERIOUS, _GOOD, _LOOSENING = 0.1, 0.7, 3
# Null steps improve the model, so only one in so many may shorten the next.
_NULL_STEPS = 4


def plane(
    objective: Objective, x: Array, length: Array, rng: np.random.Generator
) -> tuple[Array, float, Array]:
    """A point near x, with V and its slope there. Differences across a kink give no true slope,
    and solvers land on kinks, so the point is shaken off them."""
    shaken = objective.space.repair(x + _SHAKE * length * rng.standard_normal(x.shape))
    value = objective.value(shaken)
    return shaken, value, objective.model(shaken, Steps(_DIFFERENCE * length, None)).slope


def follow_ridges(objective: Objective, x: Array, precision: float) -> Array:
    space, rng = objective.space, np.random.default_rng(0)
    unit, value = objective.scale(x) or 1.0, objective.value(x)
    length = (
        np.where(np.isfinite(space.high - space.low), space.width, np.abs(x).max() or 1.0) + 0 * x
    )
    length *= ~space.integer & (space.high > space.low)
    free = np.flatnonzero(length)
    scale = length.ravel()[free]

    def cut(at: Array) -> Array:
        """A plane in units of `length` and `unit`: its height at the start, and then its slope."""
        point, height, slope = plane(objective, at, length, rng)
        return (
            np.r_[height - first + np.vdot(slope, start - point), slope.ravel()[free] * scale]
            / unit
        )

    start, first = x, value
    planes, weight, failures = cut(x)[None], _FIRST_WEIGHT, 0
    matrix = quadratic.constraint_rows(space, x)[0]
    for _ in range(
        int(
            np.clip(
                _EFFORT / (objective.cost * (2 * space.size + 2)),
                _FEWEST_STEPS,
                _STEPS + _STEPS_EACH * len(free),
            )
        )
    ):
        # The model's rise is one more variable.
        slopes = planes[:, 1:]
        slack = np.abs(
            planes[:, 0] + slopes @ ((x - start).ravel()[free] / scale) - (value - first) / unit
        )
        size = max(np.abs(slopes).max() / weight, 1e-300)
        rise = size * size * weight
        _, lower, upper = quadratic.constraint_rows(space, x)
        found = quadratic.solve(
            np.diag(np.r_[np.ones(len(free)), _RISE_CURVATURE]),
            np.r_[np.zeros(len(free)), 1.0],
            np.r_[(space.low - x).ravel()[free] / scale / size, -np.inf],
            np.r_[(space.high - x).ravel()[free] / scale / size, np.inf],
            np.block(
                [
                    [matrix[:, free] * scale * size, np.zeros((len(matrix), 1))],
                    [-slopes * size / rise, np.ones((len(slack), 1))],
                ]
            ),
            np.r_[lower, np.full(len(slack), -np.inf)],
            np.r_[upper, slack / rise],
        )
        if found is None:
            break
        heights = slack + slopes @ found[:-1] * size
        promised = heights.min()
        if promised <= precision:
            if weight <= 1.0:
                break
            weight /= _WEIGHT_FACTOR
            continue
        step = np.zeros(x.size)
        step[free] = found[:-1] * size * scale
        trial = space.repair(x + step.reshape(x.shape))
        gain = (objective.value(trial) - value) / unit
        if gain == -np.inf:
            weight *= _WEIGHT_FACTOR
            continue
        if len(planes) > _PLANES_EACH * len(free) + _PLANES:
            planes = np.delete(planes, heights.argmax(), 0)
        planes = np.vstack([planes, cut(trial)])
        if gain > _SERIOUS * promised:
            x, value, failures = trial, value + gain * unit, 0
            weight /= _LOOSENING if gain > _GOOD * promised else 1
            check_bounded(objective, x)
        elif (failures := failures + 1) % _NULL_STEPS == 0 and gain < -promised:
            weight *= 2
    return x
