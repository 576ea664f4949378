"""The worst case of one layer, as users see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.errors import InputError


@dataclass(frozen=True, eq=False)
class Tilt:
    """A baseline and the adversary's distortion of it. Of an array that was tilted along an axis,
    `value`, `xi` and `divergence` are arrays without that axis.

    Attributes:
        value: T, with the penalty included.
        values: u at each point.
        baseline: the baseline's weights, which sum to 1.
        weights: the worst case's weights, which sum to 1.
        xi: the penalty, or the one that a radius implies. It is NaN for `CVaR`.
        divergence: how far the worst case is from the baseline.
        points: each variable's value at each point.
    """

    value: Any
    values: Array
    baseline: Array
    weights: Array
    xi: Any
    divergence: Any
    points: Mapping[str, Array] = field(default_factory=dict)

    @property
    def ratio(self) -> Array:
        """The worst case's density against the baseline: n* or m*."""
        with arithmetic():
            return np.where(self.weights > 0, self.weights / self.baseline, 0.0)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return f"Tilt(values of shape {self.values.shape})"
        return (
            f"Tilt(value={self.value:.6g}, xi={self.xi:.6g}, divergence={self.divergence:.6g}, "
            f"{len(self.values)} points)"
        )


def normalise(logw: Array) -> tuple[Array, Array]:
    """Log-weights that sum to 1 along the last axis, and the log of their sum before."""
    peak = logw.max(axis=-1, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    log_mass = peak + np.log(np.exp(logw - peak).sum(axis=-1, keepdims=True))
    return logw - np.where(np.isfinite(log_mass), log_mass, 0.0), log_mass[..., 0]


def log_weights(weights: Any, count: int) -> Array:
    """A user's weights, checked and normalised. `None` means equal ones."""
    if count == 0:
        raise InputError("There are no values. Give at least one.")
    if weights is None:
        return np.broadcast_to(-np.log(count), count)
    try:
        weights = np.asarray(weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights must be numbers: {error}.") from None
    if weights.shape != (count,):
        raise InputError(f"There are {count} values but the weights have shape {weights.shape}.")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise InputError(
            f"The weight at position {bad.argmax()} is {weights[bad.argmax()]:g}. "
            "Weights must be finite and not negative."
        )
    if not weights.any():
        raise InputError("Every weight is zero. At least one must be positive.")
    with arithmetic():
        return normalise(np.log(weights))[0]
