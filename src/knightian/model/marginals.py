"""Scalar distributions, with their own parameters in each of many rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array, Selection
from knightian.doubts.roots import find_root
from knightian.errors import ConvergenceError
from knightian.model import long_sums
from knightian.model.saddle_points import sharpened

# The normal score up to which SciPy's quantile functions are taken at their word.
_TRUSTED = 5.5
_LARGEST_LOG = 700.0
# SciPy searches for each quantile of these counts by itself, so their chances are summed instead.
# So are those of any count with few values. Either takes up to this many terms at once.
_SEARCHED, _FEW_VALUES, _MOST_TERMS = ("hypergeom", "betabinom"), 8, 2**22
# A count with fewer values than this has its far quantiles found by bisection among them.
_LONGEST_SEARCH = 2**40
# Above this rate, Cornish and Fisher's expansion gives a Poisson quantile to within one count.
_LARGE_RATE = 1e7
# Below this one, adding up the chances is quicker than a search.
_SMALL_RATE = 30
# A histogram's edge is a landmark if the density changes there by more than this factor.
_CLIFF = 100
# From this many rows, a table of a count repays its making.
_TABLED_ROWS = 1000
# Errors in the log of a tail's mass: above the first, SciPy's quantile is replaced by a search,
# which aims at the second, and has failed above the third or where the mass underflows.
_WRONG, _SOUGHT, _FAILED, _UNDERFLOW = 1e-6, 1e-7, 1e-3, -700
# That search goes out to this, in the arcsinh of z over a unit so small that it is a logarithm at
# every usable size. The ratio of the two is still finite.
_FARTHEST, _UNIT, _PER_UNIT = 1e100, 1e-200, 1e200
# Counts that a search for a Poisson quantile adds to its bracket, for the normal start's error.
_BRACKET_MARGIN = 5


def pick(array: Array, rows: Selection) -> Array:
    """Rows of an array whose first axis has length 1 if it is the same in every row."""
    return array if len(array) == 1 else array[rows]


@dataclass(frozen=True)
class Marginal:
    """loc + scale·z, where z follows `family`, which has the methods of SciPy's classic ones.

    Everything but `value` works on z, so that a far `loc` costs no digits. The arguments of the
    methods have a row on their first axis and any number of points on their second.
    """

    family: Any
    shapes: tuple[Array, ...]
    loc: Array
    scale: Array
    discrete: bool = False

    def take(self, rows: Selection) -> "Marginal":
        shapes = tuple(pick(shape, rows) for shape in self.shapes)
        return replace(self, shapes=shapes, loc=pick(self.loc, rows), scale=pick(self.scale, rows))

    def _call(self, method: str, points: Array) -> Array:
        if method != "logpmf" and self.discrete and long_sums.is_long(self.family, *self.support):
            return long_sums.summed(self.family, method, points, self.shapes)
        return getattr(self.family, method)(points, *(s[:, None] for s in self.shapes))

    def value(self, z: Array) -> Array:
        if self.discrete and (self.loc == np.round(self.loc)).all():
            return np.clip(self.loc[:, None] + z, -(2.0**62), 2.0**62).astype(np.int64)
        return self.loc[:, None] + self.scale[:, None] * z

    def standard(self, x: Array) -> Array:
        return (x - self.loc[:, None]) / np.maximum(self.scale[:, None], 1e-300)

    def log_density(self, z: Array) -> Array:
        found = self._call("logpmf" if self.discrete else "logpdf", z)
        return sharpened(found, self.family, z, *(shape[:, None] for shape in self.shapes))

    def mass_below(self, z: Array) -> Array:
        return self._call("cdf", z)

    def mass_above(self, z: Array) -> Array:
        return self._call("sf", z)

    @cached_property
    def support(self) -> tuple[Array, Array]:
        """The ends in each row, as columns. They are NaN where the parameters are not valid."""
        valid = np.where(
            np.isfinite(self.loc) & (self.scale >= 0) & (self.scale < np.inf), 0, np.nan
        )
        extra = 0.0 if np.isfinite(valid).all() else valid[:, None]
        ends = self.family.support(*(s[:, None] for s in self.shapes))
        low, high = (np.reshape(end, (-1, 1)) + extra for end in ends)
        return low, high

    def bulk(self) -> Array:
        """About the 16%, 50% and 84% points of z, for each row."""
        scores = np.array([[-1.0, 0.0, 1.0]])
        if getattr(self.family, "name", None) != "poisson":
            return self.quantile(scores)
        # SciPy's own take seconds at the rates that far probes reach.
        rate = self.shapes[0][:, None]
        return np.round(np.maximum(rate + scores * np.sqrt(rate), 0))

    def quantile(self, scores: Array) -> Array:
        """z at these normal scores."""
        if self.family is NORMAL:
            return scores
        if type(self.family).__name__ == "lognorm_gen":
            spread = np.where(self.shapes[0] > 0, self.shapes[0], np.nan)[:, None]
            return np.exp(np.minimum(spread * scores, _LARGEST_LOG))
        if getattr(self.family, "name", None) == "bernoulli":
            from scipy.special import ndtri

            return np.heaviside(scores + ndtri(self.shapes[0])[:, None], 0)
        if self.discrete and (summed := self._summed_quantile(scores)) is not None:
            return summed
        if getattr(self.family, "name", None) == "poisson":
            return _poisson_quantile(*np.broadcast_arrays(self.shapes[0][:, None], scores))
        from scipy.special import ndtr

        chances, z = ndtr(np.clip(scores, -_TRUSTED, _TRUSTED)), None
        if (
            self.discrete
            and len(scores) > _TABLED_ROWS
            and all(len(shape) == 1 for shape in self.shapes)
        ):
            # Where every row has the same count, a table of it is far quicker than SciPy's search.
            low, high = self._call("ppf", np.array([[chances.min(), chances.max()]]))[0]
            if high - low < len(scores):
                counts = np.arange(low, high + 1)
                z = counts[np.searchsorted(self.mass_below(counts[None, :-1])[0], chances)]
        z = self._call("ppf", chances) if z is None else z
        far = np.flatnonzero(np.abs(scores[:, 0]) > _TRUSTED)
        if len(far):
            z[far] = self.take(far)._far_quantile(scores[far], z[far])
        return z

    def _summed_quantile(self, scores: Array) -> Array | None:
        """From the chances of all the values, summed from the nearer end, if that is affordable."""
        from scipy.special import ndtr

        low, high = self.support
        width = (high - low).max() + 1
        name = getattr(self.family, "name", None)
        # SciPy's binomial is quick enough unless many points share each law.
        most = _MOST_TERMS if name in _SEARCHED else _FEW_VALUES * scores.size * (name == "binom")
        if not width <= max(most, _FEW_VALUES) or not self.shapes:
            return None
        if long_sums.is_long(self.family, low, high):
            return None
        shapes = np.stack(np.broadcast_arrays(*self.shapes, low[:, 0])[:-1], -1)
        law: Array = np.arange(len(shapes))
        first = law
        if width > _FEW_VALUES:
            order = np.lexsort(shapes.T)
            new = np.r_[True, np.diff(shapes[order], axis=0).any(-1)]
            first, law[order] = order[new], np.cumsum(new) - 1
            if len(first) * width > min(most, _MOST_TERMS):
                return None
        logp = self.take(first).log_density(pick(low, first) + np.arange(width))
        below, above = (np.cumsum(np.exp(own), -1) for own in (logp, logp[:, ::-1]))
        law, wanted = law.reshape(-1, 1), np.maximum(ndtr(-np.abs(scores)), 1e-300)

        def reached(k: Array) -> Array:
            k = k.astype(np.intp)
            beyond = np.where(k < width - 1, above[law, int(width) - 2 - k], 0.0)
            return np.where(scores > 0, beyond <= wanted, below[law, k] >= wanted)

        return low + _least(reached, high - low + np.zeros(np.broadcast(law, scores).shape))

    def landmarks(self) -> Array:
        """Values of z round which the density has mass that a smooth rule could step over."""
        if hasattr(self.family, "landmarks"):
            return self.family.landmarks()
        if (edges := getattr(self.family, "_hbins", None)) is None:
            return np.empty(0)
        logs = np.log(self.family.pdf((edges[1:] + edges[:-1]) / 2))
        return edges[1:-1][np.abs(np.diff(logs)) > np.log(_CLIFF)]

    def _far_quantile(self, scores: Array, near: Array) -> Array:
        """SciPy's far quantiles are often wrong or missing, so they are checked against the
        tail's mass, and found from it where they fail."""
        from scipy.special import log_ndtr

        low, high = self.support
        if self.discrete and (high - low < _LONGEST_SEARCH).all():
            wanted = np.exp(log_ndtr(-np.abs(scores)))

            def reached(k: Array) -> Array:
                above, below = self.mass_above(low + k), self.mass_below(low + k)
                return np.where(scores > 0, above <= wanted, below >= wanted)

            return low + _least(reached, high - low + np.zeros(scores.shape))
        z = np.empty(scores.shape)
        for up in (False, True):
            rows = np.flatnonzero((scores[:, 0] > 0) == up)
            if not len(rows):
                continue
            own, wanted = self.take(rows), log_ndtr(-np.abs(scores[rows]))
            z[rows] = own._call("isf" if up else "ppf", np.exp(wanted))
            wrong = np.flatnonzero(~(np.abs(own._excess(z[rows], wanted, up)) < _WRONG))
            if len(wrong) and not self.discrete:
                # No float comes nearer to a finite end than the one beside it.
                part = own.take(wrong)
                z[rows[wrong]] = np.clip(
                    z[rows[wrong]], *map(np.nextafter, part.support, part.support[::-1])
                )
                wrong = wrong[~part._is_nearest(z[rows[wrong]], wanted[wrong], up)]
            if len(wrong):
                z[rows[wrong]] = own.take(wrong)._invert(wanted[wrong], near[rows[wrong]], up)
        return z

    def _excess(self, z: Array, wanted: Array, up: bool) -> Array:
        return wanted - np.log(self.mass_above(z)) if up else np.log(self.mass_below(z)) - wanted

    def _is_nearest(self, z: Array, wanted: Array, up: bool) -> Array:
        """Whether the quantile lies between the floats beside z, as it does at a finite end."""
        below, above = (self._excess(np.nextafter(z, s * np.inf), wanted, up) for s in (-1, 1))
        return np.asarray((below <= 0) & (above >= 0) & np.isfinite(z))[:, 0]

    def _invert(self, wanted: Array, near: Array, up: bool) -> Array:
        end = np.clip(self.support[up], -_FARTHEST, _FARTHEST)

        # In this measure of distance, halving the bracket is quick at every scale.
        def probe(t: Array, notes: Any) -> tuple[Array, Array, Any]:
            return self._excess(np.sinh(t) * _UNIT, wanted, up), np.full(t.shape, np.nan), notes

        low, high = (
            np.arcsinh(np.minimum(near, end) * _PER_UNIT),
            np.arcsinh(np.maximum(near, end) * _PER_UNIT),
        )
        z = np.sinh(find_root(np, probe, (low, high), low / 2 + high / 2, _SOUGHT)[0]) * _UNIT
        z = np.clip(np.round(z) if self.discrete else z, *self.support)
        reached = (wanted > _UNDERFLOW) & (
            self.discrete | (np.abs(self._excess(z, wanted, up)) < _FAILED)
        )
        if ((np.abs(end) == _FARTHEST) & ~reached).any():
            raise ConvergenceError(
                f"The worst case lies further out in a tail of {self.family.name} than its "
                "quantiles can be computed. Use a larger ξ, or fewer continuous variables."
            )
        return z


class _Normal:
    """The commonest family, without SciPy's cost for each call."""

    name = "norm"

    def __reduce__(self) -> str:
        return "NORMAL"

    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def logpdf(self, z: Array) -> Array:
        return -0.5 * z * z - np.log(2 * np.pi) / 2

    def cdf(self, z: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(z)

    def sf(self, z: Array) -> Array:
        return self.cdf(-z)


class _Logits:
    """The binomial with log-odds for its chance, which rounds to 1 once those are above 36."""

    name = "binom"

    def __reduce__(self) -> str:
        return "LOGITS"

    def support(self, n: Array, logits: Array) -> tuple[Array, Array]:
        valid = np.where(np.isnan(logits) | (n < 0), np.nan, 0.0)
        return valid, valid + n

    def _either(
        self, method: str, mirrored: str, own: Array, other: Array, *shapes: Array
    ) -> Array:
        """SciPy's method for the successes, or its mirror for the failures if those are rarer."""
        from scipy import special, stats

        n, logits = shapes
        rarer = special.expit(-np.abs(logits))
        failures = getattr(stats.binom, mirrored)(other, n, rarer)
        return np.where(logits > 0, failures, getattr(stats.binom, method)(own, n, rarer))

    def logpmf(self, z: Array, n: Array, logits: Array) -> Array:
        from scipy import special, stats

        count, rarer = np.where(logits > 0, n - z, z), special.expit(-np.abs(logits))
        return sharpened(stats.binom.logpmf(count, n, rarer), stats.binom, count, n, rarer)

    def cdf(self, z: Array, n: Array, logits: Array) -> Array:
        return self._either("cdf", "sf", z, n - np.floor(z) - 1, n, logits)

    def sf(self, z: Array, n: Array, logits: Array) -> Array:
        return self._either("sf", "cdf", z, n - np.floor(z) - 1, n, logits)

    def ppf(self, chance: Array, n: Array, logits: Array) -> Array:
        return _least(lambda z: self.cdf(z, n, logits) >= chance, n + 0 * chance)

    def isf(self, chance: Array, n: Array, logits: Array) -> Array:
        return _least(lambda z: self.sf(z, n, logits) <= chance, n + 0 * chance)


def _poisson_quantile(rate: Array, scores: Array) -> Array:
    """At a small rate the chances are added up from 0, which takes few terms."""
    from scipy.special import ndtr

    counts, near = np.zeros(rate.shape), (rate < _SMALL_RATE) & (scores < _TRUSTED) & (rate >= 0)
    if not near.all():
        counts[~near] = _searched_poisson(rate[~near], scores[~near])
    at, rate = np.flatnonzero(near), rate[near]
    term, left, count = np.exp(-rate), ndtr(scores[near]), 0
    while len(on := np.flatnonzero(left > term)):
        count += 1
        at, rate, left = at[on], rate[on], (left - term)[on]
        term = term[on] * rate / count
        counts.flat[at] = count
    return counts


def _searched_poisson(rate: Array, scores: Array) -> Array:
    """By bisection between the normal's quantile and Bernstein's bound, which lie close."""
    from scipy.special import ndtr, pdtr, pdtrc

    normal, up, wanted = rate + scores * np.sqrt(rate), scores > 0, ndtr(-np.abs(scores))
    low, modest = np.maximum(np.floor(normal) - 2, 0), rate <= _LARGE_RATE

    def reached(k: Array) -> Array:
        found, above, below = np.ones(k.shape, bool), modest & up, modest & ~up
        found[above] = pdtrc((low + k)[above], rate[above]) <= wanted[above]
        found[below] = pdtr((low + k)[below], rate[below]) >= wanted[below]
        return found

    exact = low + _least(reached, np.where(modest, np.ceil(scores**2 / 3) + _BRACKET_MARGIN, 0))
    return np.where(modest, exact, np.round(normal + (scores**2 - 1) / 6))


def _least(reached: Callable[[Array], Array], high: Array) -> Array:
    """The least count at which something is reached, by bisection."""
    low = np.zeros(high.shape)
    while (low < high).any():
        middle = (low + high) // 2
        done = reached(middle)
        low, high = np.where(done, low, np.minimum(middle + 1, high)), np.where(done, middle, high)
    return high


NORMAL, LOGITS = _Normal(), _Logits()
