"""Operations with a corner, exact or rounded.

A rounded corner is the hyperbola √(g² + μ²) in place of |g| (Chen, Harker, Kanzow and Smale). It is
what a logarithmic barrier on the two sides' weights gives, so Newton's method follows it to the
corner as an interior-point method would. The weights also give a plane that bounds the true
function, and `slack` is how far the rounded value is from that plane.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import DTYPES, Node
from knightian.trace.operations import Bend, Elementwise

# Keeps 0/0 out of an exact corner's slope, which is then the mean of its two sides'.
_TINY = 1e-150


class Rounded(NamedTuple):
    """A rounded corner's value, with what its derivatives are made from."""

    value: Array
    gap: Array
    radius: Array
    width: Array
    # The weight of the corner's upper side, from −1 to 1, as the last steps have estimated it.
    dual: Array | None = None

    def tamed(self) -> "Rounded":
        """With any infinite side merely far away, so that its slope is not ∞/∞."""
        far = 1 / _TINY
        return self._replace(gap=np.clip(self.gap, -far, far), radius=np.minimum(self.radius, far))


class Kink(Elementwise):
    def rounded(self, xp: Any, width: Array, *arrays: Array) -> Rounded:
        raise NotImplementedError

    def slope(self, i: int, at: Rounded) -> list[Array]:
        raise NotImplementedError

    def bend(self, at: Rounded) -> Bend:
        raise NotImplementedError

    def slack(self, at: Rounded) -> Array:
        return at.width**2 / at.radius


def _hyperbola(xp: Any, gap: Array, width: Array) -> Array:
    square = gap * gap
    square += width * width + _TINY**2
    return np.sqrt(square, out=square) if xp is np else xp.sqrt(square)


def _sharpness(at: Rounded) -> Array:
    """The hyperbola's curvature. With a dual it is that of the primal-dual method (Chan, Golub and
    Mulet), which still sees a corner that a step has just crossed."""
    inverse = 1 / at.radius
    own = at.width * inverse
    own *= own
    own *= inverse
    return own if at.dual is None else np.maximum(own, (1 - at.dual * at.gap * inverse) * inverse)


def stepped(before: Rounded, after: Rounded) -> Rounded:
    """The corner after a step, with Newton's estimate of its dual. Less rounding leaves that as it
    is, since it barely changes along the path of the tops."""
    share = before.gap / before.radius
    if np.array_equal(before.width, after.width):
        return after._replace(
            dual=np.clip(share + _sharpness(before) * (after.gap - before.gap), -1, 1)
        )
    return after._replace(dual=share if before.dual is None else before.dual)


@dataclass(frozen=True)
class Extreme(Kink):
    """The larger of two numbers if `sign` is 1, and the smaller if it is −1."""

    sign: int

    def kind(self, *kinds: str) -> str:
        return max(kinds, key=list(DTYPES).index)

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return (xp.maximum if self.sign > 0 else xp.minimum)(*arrays)

    def rounded(self, xp: Any, width: Array, *arrays: Array) -> Rounded:
        x, y = arrays
        gap = x - y
        radius = _hyperbola(xp, gap, width)
        value = (xp.maximum if self.sign > 0 else xp.minimum)(x, y)
        if xp is not np or width.any():
            far = xp.abs(gap)
            far += radius
            value += (self.sign / 2 * width**2) / far
        return Rounded(value, gap, radius, width)

    def slope(self, i: int, at: Rounded) -> list[Array]:
        share = at.gap / at.radius
        half = self.sign * (-0.5 if i else 0.5)
        share += 2 * half
        return [share, np.full((1,) * share.ndim, half)]

    def bend(self, at: Rounded) -> Bend:
        return Bend([_sharpness(at), np.full((1,) * at.gap.ndim, self.sign / 2)], (1, -1), (1, -1))

    def slack(self, at: Rounded) -> Array:
        return super().slack(at) / 2


@dataclass(frozen=True)
class _Absolute(Kink):
    def kind(self, *kinds: str) -> str:
        return kinds[0]

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.abs(arrays[0])

    def rounded(self, xp: Any, width: Array, *arrays: Array) -> Rounded:
        radius = _hyperbola(xp, arrays[0], width)
        return Rounded(radius, arrays[0], radius, width)

    def slope(self, i: int, at: Rounded) -> list[Array]:
        return [at.gap / at.radius]

    def bend(self, at: Rounded) -> Bend:
        return Bend([_sharpness(at)], (1,), (1,))


@dataclass(frozen=True)
class _Norm(Kink):
    """The square root of a quadratic, which has a corner where that is 0."""

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.sqrt(arrays[0])

    def rounded(self, xp: Any, width: Array, *arrays: Array) -> Rounded:
        radius = xp.sqrt(arrays[0] + (width * width + _TINY))
        return Rounded(radius, radius, radius, width)

    def slope(self, i: int, at: Rounded) -> list[Array]:
        return [0.5 / at.radius]

    def bend(self, at: Rounded) -> Bend:
        return Bend([-0.25 / at.radius**3], (1,), (1,))


@dataclass(frozen=True)
class _Wall(Kink):
    """0 above 0 and −∞ below it: the user's own "ruin if ...". Rounded, it is a log barrier."""

    closed: bool

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.where(arrays[0] >= 0 if self.closed else arrays[0] > 0, 0.0, -xp.inf)

    def rounded(self, xp: Any, width: Array, *arrays: Array) -> Rounded:
        gap = arrays[0]
        radius = xp.maximum(gap, _TINY)
        inside = gap >= 0 if self.closed else gap > 0
        return Rounded(xp.where(inside, width * xp.log(radius), -xp.inf), gap, radius, width)

    def slope(self, i: int, at: Rounded) -> list[Array]:
        return [at.width / at.radius]

    def bend(self, at: Rounded) -> Bend:
        return Bend([-at.width / at.radius**2], (1,), (1,))

    def slack(self, at: Rounded) -> Array:
        return at.width - at.value


MAXIMUM, MINIMUM, ABSOLUTE, NORM = Extreme(1), Extreme(-1), _Absolute(), _Norm()
OPEN_WALL, CLOSED_WALL = _Wall(False), _Wall(True)
WALLS = OPEN_WALL, CLOSED_WALL
