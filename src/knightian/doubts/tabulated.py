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
        if self.largest < 1e8:
            return math.inf
        first, second = np.diff(self.slope(np, np.array([1e2, 1e5, 1e8])))
        return math.log(second / first) / math.log(1e3) if second > 1e-9 else -1.0

    @property
    def capped(self) -> bool:
        return self._growth < -0.01

    @property
    def largest(self) -> float:
        return float(self.ratios[-1])

    @property
    def moment(self) -> float:
        return math.inf if self._growth < 0.01 else 1 + 1 / self._growth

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
        if not abs(_height(phi, 1.0)) <= 1e-12:
            raise InputError(f"φ(1) must be 0, but it is {_height(phi, 1.0):g}. Subtract φ(1).")
        knots, heights = _sample(phi)
    secants = np.diff(heights) / np.diff(knots)
    noise = 2e-15 * (1 + knots[1:] + np.abs(heights[1:]) + np.abs(heights[:-1])) / np.diff(knots)
    falling = np.maximum.accumulate(secants - noise) > secants + noise + 1e-9 * np.abs(secants)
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
    if slopes[one] - slopes[one - 1] > 10 * (slopes[one + 1] - slopes[one]) + 1e-8:
        ratios[one - 1 : one + 1] = 1 - 1e-13, 1 + 1e-13  # A kink at 1 stays sharp.
    # A linear term in φ changes nothing, because r averages 1.
    linear = float(np.interp(1.0, ratios, slopes))
    slopes = np.maximum.accumulate(slopes - linear)
    rise = np.arange(len(slopes)) - one
    slopes += 1e-15 * rise * np.maximum(np.abs(slopes), 1e-3)
    return Tabulated(knots, heights - linear * (knots - 1), sags, ratios, slopes)


def _height(phi: Callable[[float], float], r: float) -> float:
    try:
        return float(phi(np.float64(r)))
    except (ArithmeticError, ValueError):
        return math.nan


def _sample(phi: Callable[[float], float]) -> tuple[Array, Array]:
    """φ on the interval where it is finite, most densely near r = 1."""
    knots = np.exp(0.02 * np.sinh(np.arange(-17_000, 17_001) * 5e-4))
    # Where φ(0) is finite, differences of φ near 0 are lost to rounding.
    if abs(_height(phi, 1e-20) - _height(phi, 1e-16)) < 1e-3:
        knots = np.r_[1e-300, knots[knots > 1e-7]]
    heights = np.array([_height(phi, r) for r in knots])
    finite = np.flatnonzero(np.abs(heights) < 1e250)
    if np.isnan(heights[knots < 1e3]).any() or (heights == -np.inf).any():
        raise InputError("φ must be a number, or +∞, at every r > 0.")
    if len(finite) != finite[-1] - finite[0] + 1 or not knots[finite[0]] < 1 < knots[finite[-1]]:
        raise InputError("φ must be convex, and finite on an interval around r = 1.")
    for inside, outside in ((finite[0], finite[0] - 1), (finite[-1], finite[-1] + 1)):
        if 0 <= outside < len(knots) and knots[inside] < 1e3:
            good, bad = knots[inside], knots[outside]
            for _ in range(50):
                middle = (good + bad) / 2
                good, bad = (middle, bad) if _height(phi, middle) < 1e250 else (good, middle)
            knots[inside], heights[inside] = good, _height(phi, good)
    return knots[finite], heights[finite]
