"""A proximal bundle method, for kinks that run across several coordinates.

A trust region can jam on such a ridge. Planes from both of its sides show the way along it.
"""

import numpy as np

from knightian.backend import Array
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.solvers import quadratic
from knightian.solvers.newton import check_bounded


def plane(
    objective: Objective, x: Array, length: Array, rng: np.random.Generator
) -> tuple[Array, float, Array]:
    """A point near x, with V and its slope there. Differences across a kink give no true slope,
    and solvers land on kinks, so the point is shaken off them."""
    shaken = objective.space.repair(x + 1e-7 * length * rng.standard_normal(x.shape))
    value = objective.value(shaken)
    return shaken, value, objective.model(shaken, Steps(2e-9 * length, None)).slope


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
    planes, weight, failures = cut(x)[None], 10.0, 0
    matrix = quadratic.constraint_rows(space, x)[0]
    for _ in range(
        int(np.clip(3e9 / (objective.cost * (2 * space.size + 2)), 30, 100 + 40 * len(free)))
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
            np.diag(np.r_[np.ones(len(free)), 1e-4]),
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
            weight /= 10
            continue
        step = np.zeros(x.size)
        step[free] = found[:-1] * size * scale
        trial = space.repair(x + step.reshape(x.shape))
        gain = (objective.value(trial) - value) / unit
        if gain == -np.inf:
            weight *= 10
            continue
        if len(planes) > 3 * len(free) + 20:
            planes = np.delete(planes, heights.argmax(), 0)
        planes = np.vstack([planes, cut(trial)])
        if gain > 0.1 * promised:
            x, value, failures = trial, value + gain * unit, 0
            weight /= 3 if gain > 0.7 * promised else 1
            check_bounded(objective, x)
        elif (failures := failures + 1) % 4 == 0 and gain < -promised:
            weight *= 2
    return x
