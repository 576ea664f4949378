"""T against an adversary who must keep some means.

By duality it is the greatest T of u + λ·k over λ, where the features k have a mean of 0. That is
concave in λ, and Newton's method finds it for all the rows at once.
"""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts.operator import AT_FLOOR, Curvature, Operator, Rows, total

# ξ starts at the spread of u and falls by this factor, so that each top is near the one before.
_REDUCTION = 8.0
# It goes no lower than this share of the spread, below which the weights would be mostly rounding.
_SHARPEST = 1e-9
# A top will do for a start at the next ξ once a step promises less than this share of ξ.
_CENTRED = 0.02
# The means are kept once they are off by less than this many standard deviations.
_KEPT = 1e-11
_MOST_STEPS = 300
_NOISE = 16 * np.finfo(float).eps
# The trust region grows to this many times a good step, and shrinks as much below a bad one.
_RESIZED = 4


class Balanced(NamedTuple):
    """The tilt of `shifted`, which is u + features·`multipliers`, under `operator`."""

    operator: Operator
    shifted: Array
    rows: Rows
    multipliers: Array


def balanced(operator: Operator, u: Array, logp: Array, features: Array) -> Balanced:
    """`features` has one more axis than u, and is orthonormal under the baseline."""
    p = np.exp(logp)
    u = np.where(logp > -np.inf, u, 0.0)
    centred = u - total(p * u)
    spread = np.sqrt(total(p * centred**2))
    noise = _NOISE * (spread + np.abs(total(p * u)))
    spread = np.where(noise > 0, np.maximum(spread, noise / _SHARPEST), 1.0)
    least = np.maximum(operator.floor, _SHARPEST * spread)

    def at(multipliers: Array, floor: Numbers) -> Balanced:
        own, shifted = operator._replace(floor=floor), u + _applied(features, multipliers)
        return Balanced(own, shifted, own.rows(shifted, logp), multipliers)

    def better(chosen: Array, new: Balanced, old: Balanced) -> Balanced:
        if chosen.all() or not chosen.any():
            return new if chosen.all() else old
        rows = Rows(*(np.where(chosen, a, b) for a, b in zip(new.rows, old.rows, strict=True)))
        shifted = np.where(chosen, new.shifted, old.shifted)
        multipliers = np.where(chosen, new.multipliers, old.multipliers)
        return Balanced(new.operator, shifted, rows, multipliers)

    # For a gentle doubt λ only takes away the regression of u on the features.
    floor, reach, regression = np.maximum(least, spread), spread, _summed(p * centred, features)
    plain, hedged = at(0 * regression, floor), at(-regression, floor)
    best = better(hedged.rows.value >= plain.rows.value, hedged, plain)
    for _ in range(_MOST_STEPS):
        slope = _summed(best.rows.weights, features)
        size = np.linalg.norm(slope, axis=-1, keepdims=True)
        hessian = features.mT @ _bent(_curvature(best, logp), features)
        step = _damped(hessian, slope, size / reach)
        promised = total(slope * step)
        rounded = (best.rows.xi <= floor * (1 + AT_FLOOR)) & (floor > least)
        if (sharper := rounded & (promised < _CENTRED * floor)).any():
            floor = np.where(sharper, np.maximum(floor / _REDUCTION, least), floor)
            reach, best = np.maximum(reach, floor), at(best.multipliers, floor)
            continue
        busy = (size > _KEPT + noise / best.rows.xi) & (reach > noise)
        if not busy.any():
            break
        trial = at(best.multipliers + step, floor)
        gain = trial.rows.value - best.rows.value
        left = np.linalg.norm(_summed(trial.rows.weights, features), axis=-1, keepdims=True)
        good = busy & ((gain > noise) | ((gain >= -noise) & (left < size)))
        length = np.linalg.norm(step, axis=-1, keepdims=True)
        reach = np.where(
            good, np.maximum(reach, _RESIZED * length), np.where(busy, length / _RESIZED, reach)
        )
        best = better(good, trial, best)
    # Where ξ is only kept off 0, its penalty is not the user's, and a vast radius would multiply
    # it.
    limit = (best.rows.xi <= floor * (1 + AT_FLOOR)) & (floor > operator.floor)
    value = np.where(limit, total(best.rows.weights * best.shifted), best.rows.value)
    return best._replace(rows=best.rows._replace(value=value))


def curvature(found: Balanced, logp: Array, features: Array) -> Curvature:
    """T's own, less what λ undoes as it follows u."""
    own = _curvature(found, logp)
    moved = _bent(own, features)
    values, axes = np.linalg.eigh(features.mT @ moved)
    inverse = np.where(values > _NOISE * values[..., -1:], 1 / values, 0.0)
    vectors = np.moveaxis(moved @ axes, -1, 0)
    extra = ((inverse[..., j, None], vector) for j, vector in enumerate(vectors))
    return Curvature(own.diagonal, (*own.corrections, *extra))


def _curvature(found: Balanced, logp: Array) -> Curvature:
    return found.operator.curvature(found.rows, found.shifted, logp)


def _summed(weights: Array, features: Array) -> Array:
    return (weights[..., None, :] @ features)[..., 0, :]


def _applied(features: Array, multipliers: Array) -> Array:
    return (features @ multipliers[..., None])[..., 0]


def _bent(curvature: Curvature, vectors: Array) -> Array:
    """The curvature's matrix times each of these vectors, which lie along a last axis."""
    found = curvature.diagonal[..., None] * vectors
    for factor, own in curvature.corrections:
        found = found - (factor * own)[..., None] * _summed(own, vectors)[..., None, :]
    return found


def _damped(hessian: Array, slope: Array, damping: Array) -> Array:
    """Newton's step, with each curvature raised to at least `damping`."""
    values, axes = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0.0))
    return _applied(axes, _summed(slope, axes) / (np.maximum(values, damping) + 1e-300))
