"""A point along a step at which V has risen and its slope has flattened: Wolfe's conditions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.objective.surface import Point

# The slope along the step may be left at this share of its first size.
_TURNED = 0.9
# V must rise by this share of what its first slope promised (Armijo's condition).
_LEAST_RISE = 1e-4
_MOST_TRIALS = 40
# As in an interior-point method, a step goes this share of the way to an infinite slope.
_TOWARD_EDGE = 0.9
# The tangents of a parabola meet half way. Within this of that, the ends are taken for one.
_PARABOLIC = 0.05
# Tangents are trusted this many times. Against a wall that steepens fast they meet ever so near
# the far end, and halving is quicker.
_TANGENT_TRIALS = 2


class Trial(NamedTuple):
    """A share of the step, with V and its slope there. V is −∞ where they are no use."""

    share: float
    value: float = -np.inf
    rate: float = -np.inf


def is_usable(point: Point) -> bool:
    """An infinite slope, as a square root has at 0, leads inward but says nothing of how far."""
    return point.value > -np.inf and bool(np.isfinite(point.slope).all())


def line_search(
    at: Callable[[float], Point],
    start: Point,
    full: Point,
    step: Array,
    noise: float,
    concave: bool,
) -> tuple[Point, float]:
    """A better point and its share of the step, or else the start. `full` is at the step's
    end. Differences in V below `noise`
    mean nothing, but its slope still does."""
    rate = float(np.vdot(start.slope, step))
    low, high, best, share = Trial(0.0, start.value, rate), Trial(1.0), (start, 0.0), 1.0
    for count in range(_MOST_TRIALS):
        point, own, rising = at(share) if count else full, Trial(share), False
        if is_usable(point):
            own = Trial(share, point.value, float(np.vdot(point.slope, step)))
            gain = point.value - start.value
            rising = gain >= _LEAST_RISE * share * rate - noise or (concave and own.rate >= 0)
            # Short of ruin, or of the full step, there is no top to close in on.
            open_ended = own.rate > 0 and high.value == -np.inf
            flat = (
                abs(own.rate) <= _TURNED * rate or gain > share * rate / 2 > -share * own.rate / 2
            )
            if rising and (flat or open_ended or rate <= noise):
                return point, share
            if rising and point.value > best[0].value:
                best = point, share
        low, high = (own, high) if rising and own.rate > 0 else (low, own)
        if (high.share - low.share) * rate <= noise / _MOST_TRIALS:
            break
        if high.value > -np.inf:
            onward = _between(low, high, noise, count < _TANGENT_TRIALS)
        else:
            # Ruin may be decades nearer than the step, so it is backed away from ever faster.
            onward = _TOWARD_EDGE if point.value > -np.inf and not count else 0.5 ** (count + 1)
        share = low.share + (high.share - low.share) * onward
    return best


def _between(low: Trial, high: Trial, noise: float, early: bool) -> float:
    """How far from one end to the other the top is: where the slope's secant crosses 0 if the ends
    fit a parabola, and otherwise where their tangents meet, which is exact for a kink."""
    length, fall = high.share - low.share, low.rate - high.rate
    if not high.rate < 0 < fall:
        return 0.5
    meeting = (high.value - low.value - high.rate * length) / (fall * length)
    blurred = fall * length * _PARABOLIC < noise
    share = low.rate / fall if blurred or abs(meeting - 0.5) < _PARABOLIC else meeting
    return share if 0 < share < (1 if early else 0.5) else 0.5
