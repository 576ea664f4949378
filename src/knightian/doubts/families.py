"""Each smooth divergence: φ and its conjugate."""

import math
from dataclasses import dataclass
from typing import Any

from knightian.backend import Array, Numbers

# Ratios stay below this, or where a power of them is below 10 to the second number, so that nothing
# overflows. That power is taken as at least the third, which leaves room for a logarithm.
_LARGEST_RATIO, _DECADES, _LEAST_POWER = 1e100, 300, 1.1
# Above this power, repeated products save little over `pow`.
_MOST_PRODUCTS = 4


@dataclass(frozen=True)
class Family:
    """A strictly convex φ with φ(1) = φ′(1) = 0, in terms of the density ratio r."""

    @property
    def capped(self) -> bool:
        """Whether φ′(∞) is finite, so that an atom anywhere has a finite price."""
        return False

    @property
    def largest(self) -> float:
        """The largest ratio that the formulas can hold."""
        return _LARGEST_RATIO

    @property
    def moment(self) -> float:
        """The moment of the loss that must be finite for T to be. ∞ means an exponential one."""
        return 1.0

    def phi(self, xp: Any, r: Array) -> Array:
        raise NotImplementedError

    def slope(self, xp: Any, r: Array) -> Array:
        """φ′(r) plus any constant. A capped family puts the cap at 0, where floats are dense."""
        raise NotImplementedError

    def ratio(self, xp: Any, s: Array) -> Array:
        """The conjugate's derivative: the inverse of `slope`, and 0 below `slope(0)`."""
        raise NotImplementedError

    def bend(self, xp: Any, r: Array) -> Array:
        """The conjugate's second derivative, 1/φ″(r), and 0 where r is at a bound."""
        raise NotImplementedError


@dataclass(frozen=True)
class Entropy(Family):
    """Kullback and Leibler's."""

    @property
    def moment(self) -> float:
        return math.inf

    def phi(self, xp: Any, r: Array) -> Array:
        return r * xp.log(xp.where(r > 0, r, 1)) - r + 1

    def slope(self, xp: Any, r: Array) -> Array:
        return xp.log(r)

    def ratio(self, xp: Any, s: Array) -> Array:
        return xp.exp(s)

    def bend(self, xp: Any, r: Array) -> Array:
        return r


@dataclass(frozen=True)
class Power(Family):
    """Cressie and Read's, for any power but 1."""

    k: float

    @property
    def capped(self) -> bool:
        return self.k < 1

    @property
    def largest(self) -> float:
        return float(10 ** (_DECADES / max(2 - self.k, self.k, _LEAST_POWER)))

    @property
    def moment(self) -> float:
        return self.k / (self.k - 1)

    def phi(self, xp: Any, r: Array) -> Array:
        k = self.k
        if k == 0:
            return r - 1 - xp.log(r)
        return (_power(xp, r, k) - k * (r - 1) - 1) / (k * (k - 1))

    def slope(self, xp: Any, r: Array) -> Array:
        return _power(xp, r, self.k - 1) / (self.k - 1)

    def ratio(self, xp: Any, s: Array) -> Array:
        return _power(xp, xp.maximum((self.k - 1) * s, 0.0), 1 / (self.k - 1))

    def bend(self, xp: Any, r: Array) -> Array:
        return xp.where(r > 0, _power(xp, r, 2 - self.k), 0.0)


@dataclass(frozen=True)
class Semicircle(Family):
    """A barrier that keeps r below 1/`tail`. With a small ξ it is CVaR with its corner rounded into
    a hyperbola, whose slow tails warn Newton's method of a point that is nearing the corner."""

    tail: float

    @property
    def largest(self) -> float:
        return 1 / self.tail

    def _height(self, xp: Any, r: Numbers) -> Array:
        """√(1 − t²), where t runs from −1 to 1 across the ratios allowed."""
        share = self.tail * r
        return 2 * xp.sqrt(xp.maximum(share * (1 - share), 0.0))

    def phi(self, xp: Any, r: Array) -> Array:
        dip = (self._height(xp, 1.0) - self._height(xp, r)) / (2 * self.tail)
        return dip - self.slope(xp, 1.0) * (r - 1)

    def slope(self, xp: Any, r: Numbers) -> Array:
        return (2 * self.tail * r - 1) / self._height(xp, r)

    def ratio(self, xp: Any, s: Array) -> Array:
        return (1 + s / xp.sqrt(1 + s * s)) * (0.5 / self.tail)

    def bend(self, xp: Any, r: Array) -> Array:
        height = self._height(xp, r)
        return height * height * height * (0.5 / self.tail)


def _power(xp: Any, x: Array, exponent: float) -> Array:
    """x to a power. The named divergences need only products and a square root, at a tenth of
    the cost of `pow`."""
    if 2 * exponent != round(2 * exponent) or abs(exponent) > _MOST_PRODUCTS:
        return xp.exp(exponent * xp.log(x))
    whole, half = divmod(round(2 * abs(exponent)), 2)
    result = x**whole * xp.sqrt(x) if half else x**whole
    return result if exponent >= 0 else 1 / result
