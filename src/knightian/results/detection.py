"""How hard it is to tell a worst case from its baseline, by a likelihood-ratio test."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.objective.passes import resample

# The trapezoid rule with this step in frequency is within exp(−π/step) of the integral.
_STEP = 0.2
_MOST_STEPS = 2**14
# The count is rough, so this many θ stand for all. A separation is a square, so one below the
# second number is rounding.
_THETAS, _ALIKE = 128, 1e-24
# The log of the count lies between these: far below one observation, and enough for `_ALIKE`.
_LOG_COUNTS = -10.0, 60.0
# These find the count to five digits, which is more than are shown.
_BISECTIONS = 24
# With less separation in all, the error rate is within 0.0002 of ½. The sum ends once the transform
# has fallen to the second number, or after so many terms.
_STILL, _DIED_AWAY, _MOST_TERMS = 1e-7, 1e-9, 2e8


def checked_count(observations: Any) -> int:
    whole = isinstance(observations, int | float | np.integer) and float(observations).is_integer()
    if not whole or observations < 1:
        raise InputError(
            f"observations must be how many the test has, such as 200, not {observations!r}."
        )
    return int(observations)


def separation(baseline: Array, worst: Array) -> Array:
    """Bhattacharyya's distance along the last axis: d²/8 for a normal that is moved by d."""
    hellinger = ((np.sqrt(baseline) - np.sqrt(worst)) ** 2).sum(-1) / 2
    return -np.log1p(-np.minimum(hellinger, 1 - 1e-16))


def observations_needed(separations: Array, weights: Array, error: float = 0.1) -> float:
    """About how many observations bring the test's mean error rate down to `error`, when the
    separation depends on a θ with these weights. It is exact for a normal that is moved."""
    own, counts = np.unique(separations[resample(weights, _THETAS)], return_counts=True)
    shares = counts / counts.sum()
    if shares[own < _ALIKE].sum() / 2 >= error:
        return math.inf
    if len(own) == 1:
        return float(NormalDist().inv_cdf(error) ** 2 / (2 * own[0]))
    low, high = _LOG_COUNTS
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        rate = shares @ [math.erfc(x) / 2 for x in np.sqrt(own * math.exp(middle))]
        low, high = (middle, high) if rate > error else (low, middle)
    return math.exp(high)


def error_rates(baseline: Array, worst: Array, observations: int, effort: int) -> Array:
    """For each row, the mean of the test's two error rates after this many observations.

    With S the sum of the log ratios, that is E[min(1, exp S)]/2, and min(1, exp s) is exp(s/2)
    times exp(−|s|/2), whose Fourier transform is 1/(ω² + ¼). So no normal approximation and no
    simulation is needed. A lattice's transform comes back after it has died away, so at least
    `effort` frequencies are summed.
    """
    terms = np.sqrt(baseline * worst).astype(complex)
    live = terms != 0
    turn = np.exp(1j * _STEP * np.where(live, np.log(worst) - np.log(baseline), 0.0))
    total = 2 * terms.sum(-1).real ** observations
    quietest = np.ones(len(terms))
    still = separation(baseline, worst) * observations < _STILL
    for step in range(1, _MOST_STEPS):
        terms *= turn
        transform = terms.sum(-1) ** observations
        total += transform.real / ((step * _STEP) ** 2 + 0.25)
        quietest = np.minimum(quietest, np.abs(transform))
        if step >= effort and (
            (still | (quietest < _DIED_AWAY)).all()
            or step * terms.size > _MOST_TERMS  # What is left is < 1/ω.
        ):
            break
    return np.where(still, 0.5, np.clip(total * _STEP / (2 * np.pi), 0, 0.5))
