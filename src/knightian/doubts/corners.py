"""The forms of T that are piecewise linear in u, each exact or with its corners rounded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts.families import Semicircle
from knightian.doubts.operator import (
    Curvature,
    Kernel,
    Rows,
    centred,
    distinct,
    least,
    softmax,
    total,
)
from knightian.doubts.smooth import Penalty

# The largest exponent of an influence, whose square is still finite.
_LARGEST_EXPONENT = 300


def _shared(xp: Any, tied: Array, logp: Array) -> Array:
    """Weights that share a unit among each row's tied points, as the baseline does."""
    if xp is np and (total(tied) == 1).all():
        return tied.astype(float)
    return softmax(xp, xp.where(tied, logp, -xp.inf))[0]


@dataclass(frozen=True)
class Mean(Kernel):
    """Full trust."""

    @property
    def is_exponential(self) -> bool:
        return True

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        p, lowest = xp.exp(logp), least(u)
        value = xp.maximum(total(p * u), lowest)
        zero = xp.zeros_like(value)
        return Rows(value, xp.broadcast_to(p, u.shape), zero + xp.inf, value, zero)

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        return np.exp(logp) * (u - rows.value)


@dataclass(frozen=True)
class Worst(Kernel):
    """No trust: the least u on the support."""

    rounded: bool

    @property
    def reaches_worst(self) -> bool:
        return True

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        lowest, live = least(u), logp > -xp.inf
        zero = xp.zeros_like(lowest)
        if not self.rounded:
            weights = _shared(xp, live & (u <= lowest), logp)
            return Rows(lowest, weights, zero, lowest, zero)
        # The baseline plays no part, so that the least likely point is rounded as little as any.
        weights, log_mass = softmax(xp, xp.where(live, (lowest - u) / floor, -xp.inf))
        value = lowest - floor * log_mass
        return Rows(value, weights, zero, value, zero)

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        return centred(xp, rows.weights / floor if self.rounded else 0 * rows.weights)

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        if self.rounded:
            return -floor * np.exp(np.minimum((rows.centre - u) / floor, _LARGEST_EXPONENT))
        return np.minimum(u - rows.centre, 0)


@dataclass(frozen=True)
class Tail(Kernel):
    """CVaR: the mean of the worst share `tail`."""

    tail: float
    rounded: bool

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        p = xp.broadcast_to(xp.exp(own := distinct(xp, logp)), u.shape)
        if own.size == 1:  # With equal weights the quantile needs no sort.
            rank = min(int(np.ceil(self.tail * u.shape[-1])) - 1, u.shape[-1] - 1)
            quantile = xp.partition(u, rank, axis=-1)[..., rank, None]
        else:
            order = xp.argsort(u, axis=-1)
            alike = own.size == own.shape[-1] == u.shape[-1]
            masses = xp.exp(own).take(order) if alike else xp.take_along_axis(p, order, axis=-1)
            short = total(xp.cumsum(masses, axis=-1) < self.tail)
            place = xp.take_along_axis(order, xp.minimum(short, u.shape[-1] - 1), axis=-1)
            quantile = xp.take_along_axis(u, place, axis=-1)
        if self.rounded:
            return self._soft.rows_from(xp, u, logp, floor, quantile)
        below = (u < quantile) * (xp.exp(own) / self.tail)
        tied = _shared(xp, u == quantile, logp)
        weights = below + xp.maximum(1 - total(below), 0.0) * tied
        value = quantile + total(below * (u - quantile))
        zero = xp.zeros_like(value)
        return Rows(value, weights, zero, quantile, zero)

    @property
    def _soft(self) -> Penalty:
        return Penalty(Semicircle(self.tail))

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        kernel = self._soft if self.rounded else Mean()
        return kernel.curvature(xp, rows, u, logp, level, floor)

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        if self.rounded:
            return self._soft.influence(rows, u, logp, floor, floor)
        return np.exp(logp) * np.minimum(u - rows.centre, 0) / self.tail


@dataclass(frozen=True)
class Shift(Worst):
    """Total variation as a penalty: mass moves to the worst point if that gains more than ξ."""

    def _parts(
        self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> tuple[Rows, Array, Array]:
        """The worst point, the share of each point's mass that moves there, and the gain."""
        worst = super().rows(xp, u, logp, level, floor)
        excess = u - worst.value - level
        if not self.rounded:
            return worst, xp.where(excess > 0, 1.0, 0.0), xp.maximum(excess, 0.0)
        return worst, 1 / (1 + xp.exp(-excess / floor)), floor * xp.logaddexp(excess / floor, 0.0)

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        worst, moved, gain = self._parts(xp, u, logp, level, floor)
        p, above = xp.exp(logp), u - worst.value
        kept = above - gain if self.rounded else xp.minimum(above, level)
        return worst._replace(
            value=worst.value + total(p * kept),
            weights=p * (1 - moved) + total(p * moved) * worst.weights,
            xi=worst.xi + level,
        )

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        if not self.rounded:
            return Curvature(0 * rows.weights)
        worst, moved, _ = self._parts(xp, u, logp, level, floor)
        p = xp.exp(logp)
        edge, ((mass, share),) = centred(xp, p * moved * (1 - moved) / floor)
        atom = total(p * moved) / floor
        corrections = ((mass, share), (-mass, share - worst.weights), (atom, worst.weights))
        return Curvature(edge + atom * worst.weights, corrections)

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        above = u - rows.centre
        return np.exp(logp) * (np.minimum(above, rows.xi) + rows.centre - rows.value)


@dataclass(frozen=True)
class Trim(Worst):
    """Total variation as a radius: the best share `radius` of the mass moves to the worst point."""

    radius: float

    def _parts(self) -> tuple[tuple[float, Kernel], tuple[float, Kernel]]:
        kept = 1 - self.radius
        return (kept, Tail(kept, self.rounded)), (self.radius, Worst(self.rounded))

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        (a, kept), (b, moved) = ((s, k.rows(xp, u, logp, level, floor)) for s, k in self._parts())
        return kept._replace(
            value=kept.value + b * (moved.value - kept.value),
            weights=a * kept.weights + b * moved.weights,
            xi=kept.centre - least(u),
        )

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        diagonals, corrections = [], []
        for share, kernel in self._parts():
            own = kernel.rows(xp, u, logp, level, floor)
            part = kernel.curvature(xp, own, u, logp, level, floor)
            diagonals.append(share * part.diagonal)
            corrections += [(share * c, e) for c, e in part.corrections]
        return Curvature(diagonals[0] + diagonals[1], tuple(corrections))

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        return np.exp(logp) * np.minimum(u - rows.centre, 0)
