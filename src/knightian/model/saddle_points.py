"""Log-densities that keep their digits at vast parameters.

SciPy subtracts logarithms of factorials, which leaves five digits among a billion trials. Each
family here is a ratio of Poisson terms, and those have a form in which nothing large cancels: the
saddle-point expansion of Loader (2000).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from knightian.backend import Array

# Up to this parameter SciPy's own logarithms keep eleven digits, and are quicker.
_VAST = 1e4
# From this count, three terms of Stirling's series are exact to rounding.
_STIRLING = 50.0


def _poisson(k: Array, rate: Array) -> Array:
    from scipy.special import gammaln, xlogy

    excess = k - rate
    ratio = np.where(k > rate / 2, np.log1p(excess / rate), np.log(k) - np.log(rate))
    series = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k
    saddle = excess - k * ratio - np.log(2 * np.pi * k) / 2 - series
    return np.where(k < _STIRLING, xlogy(k, rate) - rate - gammaln(k + 1), saddle)


def _trials(won: Array, lost: Array, p: Array, q: Array) -> Array:
    """The binomial's, with neither count nor chance found from the other by subtraction."""
    n = won + lost
    return _poisson(won, n * p) + _poisson(lost, n * q) - _poisson(n, n)


def _gamma(z: Array, a: Array) -> Array:
    return _poisson(a, z) + np.log(a) - np.log(z)


def _beta(p: Array, q: Array, a: Array, b: Array) -> Array:
    return _trials(a, b, p, q) + np.log(a * b / (a + b)) - np.log(p * q)


def _under_beta(won: Array, lost: Array, a: Array, b: Array) -> Array:
    """The trials' chance under a beta: likelihood times prior over posterior, at any one p."""
    p, q = (own / (won + lost + a + b) for own in (won + a, lost + b))
    return _trials(won, lost, p, q) + _beta(p, q, a, b) - _beta(p, q, a + won, b + lost)


def _hypergeom(k: Array, total: Array, marked: Array, drawn: Array) -> Array:
    p, q = drawn / total, (total - drawn) / total
    inside = _trials(k, marked - k, p, q) + _trials(drawn - k, total - marked - drawn + k, p, q)
    return inside - _trials(drawn, total - drawn, p, q)


# By SciPy's names, with its parameters.
_FORMS: dict[str, Callable[..., Array]] = {
    "poisson": _poisson,
    "binom": lambda k, n, p: _trials(k, n - k, p, 1 - p),
    "nbinom": lambda k, n, p: _trials(n, k, p, 1 - p) + np.log(n / (n + k)),
    "betabinom": lambda k, n, a, b: _under_beta(k, n - k, a, b),
    "betanbinom": lambda k, n, a, b: _under_beta(n, k, a, b) + np.log(n / (n + k)),
    "hypergeom": _hypergeom,
    "nhypergeom": lambda k, total, n, r: _under_beta(k, n - k, r, total - n - r + 1),
    "gamma": _gamma,
    "erlang": _gamma,
    "chi2": lambda z, df: _gamma(z / 2, df / 2) - np.log(2),
    "invgamma": lambda z, a: _poisson(a, 1 / z) + np.log(a) - np.log(z),
    "beta": lambda z, a, b: _beta(z, 1 - z, a, b),
}


def sharpened(logs: Array, family: Any, z: Array, *shapes: Any) -> Array:
    """SciPy's `logs` of the density at z, with any digits that they lost. They still say where z
    is outside the support and where the parameters are not valid."""
    form = _FORMS.get(getattr(family, "name", ""))
    if form is None or not type(family).__module__.startswith("scipy."):
        return logs
    if not any(np.any(shape > _VAST) for shape in shapes):
        return logs
    with np.errstate(all="ignore"):
        own = form(*(np.asarray(each, float) for each in (z, *shapes)))
    return np.where(np.isfinite(logs) & np.isfinite(own), own, logs)
