"""A proved bound on a concave V, from planes that lie above it.

The worst case and the kinks' weights at any point give such a plane. One plane bounds V on a small
box. On a wide or endless one the least error in its slope would swamp the bound, so the top is
surrounded by planes that lean against each other.
"""

from dataclasses import replace

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.model.space import Space
from knightian.objective.surface import Point, Rounding, Surface
from knightian.solvers import continuation
from knightian.solvers.damped_newton import Stage, newton_step
from knightian.solvers.line_search import is_usable

# A bound within this share of the utility's spread is not worth tightening, in a small problem and
# in a large one.
_TIGHT = 1e-7, 1e-6
# The gain below which the top is flat enough for one plane, and the least rounding at which its
# slope is more than noise.
_FLAT, _LEAST_ROUNDING = (1e-18, 1e-13), 1e-8
# Surrounding takes a pass for each coordinate, so it is done for no more than these.
_MOST_SURROUNDED = 500
# The planes' slopes, as shares of the utility's own. The first is well above the top's error, and
# costs the bound its square.
_LEANS = (1e-5, 1e-3, 1e-1)
# What is left of slopes that cancel is rounding error, if it is below this share of them.
_CANCELLED = 1e-9
# Leaning lowers a smooth top by about the lean's square. A gap within so many of those is left.
_LEAN_COST = 100


def bound(surface: Surface, stage: Stage, value: float) -> float | None:
    """`stage` is the last on the way to the decision whose V is `value`."""
    precision = _sharp(surface)
    allowed, last = _TIGHT[precision.large] * stage.unit, stage
    # The path goes on until the rounding costs the bound little.
    for stage in continuation.follow(surface, last, precision):
        if surface.at(stage.point.x, stage.rounding, True, bends=False).ceiling - value <= allowed:
            break
    stage = continuation.sharpened(
        surface, stage, stage.rounding, _FLAT[precision.large] * stage.unit
    )
    top = surface.at(stage.following, stage.rounding, True, stage.point)
    stage = replace(stage, point=top) if is_usable(top) else stage
    top = top if is_usable(top) else surface.at(stage.point.x, stage.rounding, True)
    if not is_usable(top):
        return None
    found = _highest(surface.space, [top], top.x, np.ones(top.x.shape), stage.unit)
    if found - top.ceiling <= allowed or top.x.size > _MOST_SURROUNDED:
        return found if found < np.inf else None
    planes = [top]
    for lean in _LEANS:
        tilts = lean * _slope_units(stage)
        planes += _around(surface, stage, tilts)
        found = min(found, _highest(surface.space, planes, top.x, lean * allowed / tilts, allowed))
        if found - top.ceiling <= max(allowed, _LEAN_COST * lean**2 * stage.unit):
            break
    return found if found < np.inf else None


def plane(surface: Surface, x: Array) -> Point:
    """A plane above V at x or, if some coordinates are continuous, at the best of those."""
    if surface.space.integer.all():
        return surface.at(x, Rounding(), True)
    stage = continuation.first_stage(surface, x, x[0], continuation.HEAD_START)
    if not is_usable(stage.point):
        return stage.point
    *_, stage = continuation.follow(surface, stage, _sharp(surface))
    return surface.at(stage.following, stage.rounding, True)


def _sharp(surface: Surface) -> continuation.Precision:
    return continuation.precision_of(surface)._replace(rounding=_LEAST_ROUNDING, hasty=False)


def _slope_units(stage: Stage) -> Array:
    model = stage.point.model()
    bends = np.abs(np.diagonal(model.bend + model.within, axis1=1, axis2=2))
    own = np.sqrt(bends * model.mass[:, None] * stage.unit)
    units = np.where(stage.sensitivity > 0, model.mass[:, None] * stage.sensitivity, own)
    return np.where(units > 0, units, 1.0)


def _around(surface: Surface, stage: Stage, tilts: Array) -> list[Point]:
    """The tops of V tilted along each coordinate, and against all of them at once."""
    x, space, planes = stage.point.x, surface.space, []
    # A coordinate at its upper bound must be tilted down, to be held from that side.
    signed = np.where(x >= space.high, -tilts, tilts)
    for tilt in [*(np.eye(x.size).reshape(-1, *x.shape) * signed), -signed]:
        if (step := newton_step(surface, stage, stage.point.slope + tilt)).move.any():
            planes.append(surface.at(step.target, stage.rounding, True, bends=False))
    return [own for own in planes if own.value > -np.inf and np.isfinite(own.slope).all()]


def _highest(space: Space, planes: list[Point], x: Array, lengths: Array, unit: float) -> float:
    """The most that the lowest of the planes reaches over the feasible set.

    The linear program only proposes weights for planes and prices for constraints. The bound
    is worked out from those, so its tolerances cannot make it false.
    """
    from scipy import sparse

    heights = np.array([p.ceiling + np.vdot(p.slope, x - p.x) for p in planes])
    slopes = np.array([p.slope for p in planes])
    low, high = space.low - x, space.high - x
    if not np.isfinite(slopes).all():
        return np.inf
    if len(planes) == 1 and not len(space.matrix):
        return float(heights[0] + _rise(slopes[0], low, high))
    rows = sparse.kron(sparse.eye_array(len(x)), space.matrix) @ sparse.diags_array(lengths.ravel())
    product = x @ space.matrix.T
    lower, upper = np.minimum(space.lower - product, 0), np.maximum(space.upper - product, 0)
    # Room that is only the rounding in x would set the linear program's scale.
    touching = _CANCELLED * np.abs(x) @ np.abs(space.matrix.T)
    below, above = (np.where(np.abs(room) > touching, room, 0).ravel() for room in (lower, upper))
    found = linear.minimise(
        np.r_[np.zeros(x.size), -1],
        sparse.block_array(
            [
                [-(slopes * lengths).reshape(len(planes), -1) / unit, np.ones((len(planes), 1))],
                [rows, None],
            ]
        ),
        np.r_[np.full(len(planes), -np.inf), below],
        np.r_[(heights - heights[0]) / unit, above],
        np.r_[(low / lengths).ravel(), -np.inf],
        np.r_[(high / lengths).ravel(), np.inf],
    )
    if found.duals is None or not (weights := np.maximum(-found.duals[: len(planes)], 0)).any():
        return np.inf
    prices = -unit * found.duals[len(planes) :].reshape(lower.shape) / weights.sum()
    weights = weights / weights.sum()
    left = np.tensordot(weights, slopes, 1) - prices @ space.matrix
    # A trace of weight on a plane that leans the other way would cancel what is left exactly.
    against = (-np.sign(left) * slopes).max(0).clip(0) + np.abs(prices) @ np.abs(space.matrix)
    traces = np.abs(left) / (against + 1e-300)
    cancelled = (traces <= _CANCELLED) & (len(planes) > 1)
    height = weights @ heights + traces[cancelled].sum() * np.ptp(heights)
    return float(height + _rise(left * ~cancelled, low, high) + _rise(prices, lower, upper))


def _rise(slope: Array, low: Array, high: Array) -> float:
    return float(np.where(slope != 0, slope * np.where(slope > 0, high, low), 0).sum())
