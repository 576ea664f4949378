"""Counts whose distribution function SciPy finds by adding up every term.

That takes gigabytes for a heavy tail or a large population. Their chances change smoothly, so far
from the ends the sum is taken over a grid, as an integral.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.model.saddle_points import sharpened

_FAMILIES = ("zipf", "betabinom", "betanbinom", "nhypergeom")
# A count with fewer values than this is summed term by term.
_LONG = 2**14
# The grid steps from each end by ratios, and evenly across so many standard deviations. With so
# many points, chances are exact for the first hundreds of counts and to 1e-5 or so beyond.
_POINTS, _DEVIATIONS = 2**13, 10
# Double precision tells counts apart up to here.
_LARGEST = 4e15


def is_long(family: Any, low: Array, high: Array) -> bool:
    own = getattr(family, "name", None) in _FAMILIES and type(family).__module__.startswith("scipy")
    return own and bool((high - low > _LONG).any())


class LongSum:
    """One such count's masses at or below, and above, each point of its grid."""

    def __init__(self, family: Any, shapes: tuple[float, ...]) -> None:
        low, high = map(float, family.support(*shapes))
        if not low <= high:
            self.k = self.below = self.above = np.full(1, np.nan)
            return
        top = min(high, _LARGEST)
        steps = np.r_[0, np.geomspace(1, max(top - low, 1), _POINTS)]
        mean, variance = family.stats(*shapes)
        scores = np.linspace(-_DEVIATIONS, _DEVIATIONS, _POINTS * bool(variance < np.inf))
        bulk = mean + np.sqrt(variance) * scores
        k = np.r_[low + steps, top - steps[: None if top == high else 0], bulk]
        k = self.k = np.unique(np.round(k).clip(low, top))
        p, gaps = np.exp(sharpened(family.logpmf(k, *shapes), family, k, *shapes)), np.diff(k)
        masses = np.r_[p[0], p[1:] + (gaps - 1) * (p[1:] + p[:-1]) / 2]
        self.below = np.cumsum(masses)
        # An endless tail goes on as the power at which it ends.
        power = np.log(p[-2] / p[-1]) / np.log(k[-1] / k[-2]) if top < high and p[-1] else np.inf
        rest = p[-1] * top / (power - 1)
        self.above = np.r_[np.cumsum(masses[:0:-1])[::-1], 0] + rest

    def cdf(self, z: Array) -> Array:
        return np.interp(np.floor(z), self.k, self.below, left=0)

    def sf(self, z: Array) -> Array:
        return np.interp(np.floor(z), self.k, self.above, left=1)

    def ppf(self, chance: Array) -> Array:
        return np.ceil(np.interp(chance, self.below, self.k))

    def isf(self, chance: Array) -> Array:
        return np.ceil(np.interp(-chance, -self.above, self.k))


def summed(family: Any, method: str, points: Array, shapes: tuple[Array, ...]) -> Array:
    """SciPy's method, with a row of `points` for each row of the shapes."""
    points, *columns = np.broadcast_arrays(points, *(shape[:, None] for shape in shapes))
    laws, law = np.unique([own[:, 0] for own in columns], axis=1, return_inverse=True)
    found = np.empty(points.shape)
    for number, own in enumerate(laws.T.tolist()):
        rows = law.ravel() == number
        found[rows] = getattr(_table(family, tuple(own)), method)(points[rows])
    return found


# A few tables are kept, since each round of refinement asks for the same.
_table = lru_cache(32)(LongSum)
