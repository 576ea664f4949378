"""The user's own φ, checked and tabulated so that its conjugate is an interpolation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.doubts.families import Family
from knightian.errors import InputError

# φ′ is read at ratios that are far from 1 and this factor apart, so its rises show its power.
_FAR_RATIOS, _FAR_APART = np.array([1e2, 1e5, 1e8]), 1e3
# A slope that rises by less than this has stopped, and a power within this of 0 is a logarithm's.
_STOPPED, _LOGARITHMIC = 1e-9, 0.01
# Allowances for rounding in the user's φ: at 1, in a height, and as a share of a secant.
_AT_ONE, _HEIGHT_NOISE, _SECANT_NOISE = 1e-12, 2e-15, 1e-9
# φ has a kink at 1 if its slope rises so many times more there than next door, and by more than
# rounding. The ratios beside it are then brought this close, which a double still tells from 1.
_KINKED, _LEAST_KINK, _SHARP = 10, 1e-8, 1e-13
# Each slope gains a few roundings on the last, so that a straight stretch can be inverted. Slopes
# near 0 gain as if they were of the second size.
_RISE, _SMALL_SLOPE = 1e-15, 1e-3
# log r is this scale times the sinh of so many steps each way. Knots are then 1e-5 apart near 1,
# and reach e^±49. Each costs a call of φ.
_LOG_SCALE, _STEPS, _STEP = 0.02, 17_000, 5e-4
# φ(0) is finite if φ changes by less than this between two tiny ratios. One knot then stands for
# all those below the last number.
_TINY, _TINIER, _SETTLED, _LEAST_KNOT = 1e-16, 1e-20, 1e-3, 1e-7
# A φ above this counts as +∞, which leaves its secants room below overflow.
_INFINITE = 1e250
# Below this ratio, a φ that is not finite was meant so. Beyond, it may have overflowed.
_ORDINARY = 1e3
# Bisections that find where φ ends, to the last digit.
_BISECTIONS = 50


@dataclass(frozen=True, eq=False)
class Tabulated(Family):
    """φ at `knots`, and φ′ at `ratios`. An error in r is of second order in the value."""

    knots: Array
    heights: Array
    sags: Array
    ratios: Array
    slopes: Array

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    @cached_property
    def _bends(self) -> Array:
        return np.diff(self.ratios) / np.diff(self.slopes)

    @cached_property
    def _growth(self) -> float:
        """The power of r at which φ′ grows far out: k − 1 for Cressie and Read's family."""
        if self.largest < _FAR_RATIOS[-1]:
            return math.inf
        first, second = np.diff(self.slope(np, _FAR_RATIOS))
        return math.log(second / first) / math.log(_FAR_APART) if second > _STOPPED else -1.0

    @property
    def capped(self) -> bool:
        return self._growth < -_LOGARITHMIC

    @property
    def largest(self) -> float:
        return float(self.ratios[-1])

    @property
    def moment(self) -> float:
        return math.inf if self._growth < _LOGARITHMIC else 1 + 1 / self._growth

    def phi(self, xp: Any, r: Array) -> Array:
        knots, heights = xp.asarray(self.knots), xp.asarray(self.heights)
        i = _interval(xp, knots, r)
        along = (r - knots[i]) / (knots[i + 1] - knots[i])
        sag = xp.asarray(self.sags)[i] * xp.maximum(along * (1 - along), 0.0)
        return heights[i] + along * (heights[i + 1] - heights[i]) - sag

    def slope(self, xp: Any, r: Array) -> Array:
        return xp.interp(r, self.ratios, self.slopes)

    def ratio(self, xp: Any, s: Array) -> Array:
        return xp.interp(s, self.slopes, self.ratios)

    def bend(self, xp: Any, r: Array) -> Array:
        bends = xp.asarray(self._bends)
        inside = (r > self.ratios[0]) & (r < self.ratios[-1])
        return xp.where(inside, bends[_interval(xp, xp.asarray(self.ratios), r)], 0.0)


def _interval(xp: Any, knots: Array, r: Array) -> Array:
    return xp.clip(xp.searchsorted(knots, r) - 1, 0, len(knots) - 2)


def tabulate(phi: Callable[[float], float]) -> Tabulated:
    """Check that φ is a divergence, and tabulate it."""
    if not callable(phi):
        raise InputError(f"Divergence needs a function φ(r), not {phi!r}.")
    with arithmetic():
        if not abs(_height(phi, 1.0)) <= _AT_ONE:
            raise InputError(f"φ(1) must be 0, but it is {_height(phi, 1.0):g}. Subtract φ(1).")
        knots, heights = _sample(phi)
    secants = np.diff(heights) / np.diff(knots)
    sizes = 1 + knots[1:] + np.abs(heights[1:]) + np.abs(heights[:-1])
    noise = _HEIGHT_NOISE * sizes / np.diff(knots)
    highest = secants + noise + _SECANT_NOISE * np.abs(secants)
    falling = np.maximum.accumulate(secants - noise) > highest
    if falling.any():
        raise InputError(
            f"φ must be convex, but its slope falls near r = {knots[falling.argmax()]:.4g}."
        )
    middles = (knots[1:] + knots[:-1]) / 2
    curves = np.maximum(np.diff(secants) / np.diff(middles), 0)
    # The smaller neighbour, so that a kink does not bend the straight pieces beside it.
    curves = np.minimum(np.r_[curves[:1], curves], np.r_[curves, curves[-1:]])
    sags = curves * np.diff(knots) ** 2 / 2
    ends = [0, -1]
    edge_slopes = secants[ends] + [-1, 1] * sags[ends] / np.diff(knots)[ends]
    ratios = np.r_[knots[0], middles, knots[-1]]
    slopes = np.r_[edge_slopes[0], secants, edge_slopes[1]]
    one = int(np.searchsorted(ratios, 1.0))
    if slopes[one] - slopes[one - 1] > _KINKED * (slopes[one + 1] - slopes[one]) + _LEAST_KINK:
        ratios[one - 1 : one + 1] = 1 - _SHARP, 1 + _SHARP  # A kink at 1 stays sharp.
    # A linear term in φ changes nothing, because r averages 1.
    linear = float(np.interp(1.0, ratios, slopes))
    slopes = np.maximum.accumulate(slopes - linear)
    rise = np.arange(len(slopes)) - one
    slopes += _RISE * rise * np.maximum(np.abs(slopes), _SMALL_SLOPE)
    return Tabulated(knots, heights - linear * (knots - 1), sags, ratios, slopes)


def _height(phi: Callable[[float], float], r: float) -> float:
    try:
        return float(phi(np.float64(r)))
    except (ArithmeticError, ValueError):
        return math.nan


def _sample(phi: Callable[[float], float]) -> tuple[Array, Array]:
    """φ on the interval where it is finite, most densely near r = 1."""
    knots = np.exp(_LOG_SCALE * np.sinh(np.arange(-_STEPS, _STEPS + 1) * _STEP))
    # Where φ(0) is finite, differences of φ near 0 are lost to rounding.
    if abs(_height(phi, _TINIER) - _height(phi, _TINY)) < _SETTLED:
        knots = np.r_[1e-300, knots[knots > _LEAST_KNOT]]
    heights = np.array([_height(phi, r) for r in knots])
    finite = np.flatnonzero(np.abs(heights) < _INFINITE)
    if np.isnan(heights[knots < _ORDINARY]).any() or (heights == -np.inf).any():
        raise InputError("φ must be a number, or +∞, at every r > 0.")
    if len(finite) != finite[-1] - finite[0] + 1 or not knots[finite[0]] < 1 < knots[finite[-1]]:
        raise InputError("φ must be convex, and finite on an interval around r = 1.")
    for inside, outside in ((finite[0], finite[0] - 1), (finite[-1], finite[-1] + 1)):
        if 0 <= outside < len(knots) and knots[inside] < _ORDINARY:
            good, bad = knots[inside], knots[outside]
            for _ in range(_BISECTIONS):
                middle = (good + bad) / 2
                good, bad = (middle, bad) if _height(phi, middle) < _INFINITE else (good, middle)
            knots[inside], heights[inside] = good, _height(phi, good)
    return knots[finite], heights[finite]
