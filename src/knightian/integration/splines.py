"""The basis on which a value is regressed, to find its mean given some columns of draws."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.rules.signals import is_label

# k terms fit k/n of the noise, which stays below the draws' own error while k is below √n. These
# are the shares of √n, and the most terms, for one column and for a product of splines in several.
_ONE, _SEVERAL = (1 / 3, 64), (0.8, 128)
# A sum of splines has this many draws for each of its terms, and no more terms than that.
_DRAWS_EACH, _MOST_TERMS = 25, 250
# Each spline of a sum has up to this many terms.
_MOST_ADDED = 12
_DEGREE = 2
# Beyond this many draws from each end, or this share of them, a spline goes on as its tangent. A
# parabola there would follow the noise of the very draws that the worst case leans on.
_FEWEST_BEYOND, _MOST_BEYOND = 200, 0.1
# A label with more values than this can be doubted only on its own.
_MOST_LABELS = 1000
# Labels are set this many standard deviations apart, further than any two numbers.
_APART = 1e3


class Terms(NamedTuple):
    """Each point's `values` in some `places` of a basis of this `size`, along a last axis."""

    values: Array
    places: Array
    size: int


def basis(
    scalars: Sequence[Array], logp: Array, draws: float, fineness: int, known: Sequence[Array] = ()
) -> tuple[Array, ...]:
    """A `Tier`'s terms and places. A few columns get the product of their B-splines. More get the
    sum, and if the `draws` allow it the products of pairs. `known` terms are added as they are. A
    finer basis is also to be tested."""
    scalars = np.broadcast_arrays(*scalars, logp)[:-1]
    standard = [_standard(own, logp) for own in scalars]
    share, most = _ONE if len(scalars) == 1 else _SEVERAL
    each = int((fineness * min(share * math.sqrt(draws), most)) ** (1 / len(scalars)))
    labels = sum(map(is_label, scalars))
    if each > _DEGREE and not (labels and len(scalars) > 1):
        found = reduce(_product, (_spline(own, logp, each) for own in standard))
    else:
        budget = fineness * min(draws / _DRAWS_EACH, _MOST_TERMS)
        pairs = math.comb(len(scalars), 2)
        pairs *= pairs + 2 * len(scalars) <= budget
        each = int(min((budget - pairs) / len(scalars) + 1, fineness * _MOST_ADDED))
        parts = [_spline(own, logp, each) for own in standard]
        lines = [_spline(own, logp, 1) for own in standard]
        parts += [_product(*two) for two in itertools.combinations(lines * bool(pairs), 2)]
        found = _sum([_line(np.ones(standard[0].shape)), *parts])
    if known:
        found = _sum([found, *(_line(_standard(own, logp)) for own in known)])
    if fineness == 1:
        return found.values, found.places
    # Neighbours share their labels.
    positions = [_APART * own if own.dtype.kind == "i" else own for own in standard]
    return found.values, found.places, np.stack(positions, -1)


def _standard(values: Array, logp: Array) -> Array:
    """Numbers with a mean of 0 and a variance of 1 in each row, or a label's codes."""
    if is_label(values):
        codes = pd.factorize(values.ravel(), use_na_sentinel=False)[0]
        if codes.max() >= _MOST_LABELS:
            raise InputError(
                f"A label with over {_MOST_LABELS:,} values cannot share a level with a number. "
                "Give it a level of its own."
            )
        return codes.reshape(values.shape)
    if not np.isfinite(values).all():
        raise InputError("A doubted column has a value that is missing or not finite.")
    p = np.exp(logp)
    centred = values - np.vecdot(p, 1.0 * values)[:, None]
    sd = np.sqrt(np.vecdot(p, centred**2))[:, None]
    return centred / np.where(sd > 0, sd, 1.0)


def _line(values: Array) -> Terms:
    return Terms(values[..., None], np.zeros((*values.shape, 1), np.intp), 1)


def _spline(values: Array, logp: Array, size: int) -> Terms:
    """About `size` terms with knots at even chances, or a line if that is too few for a spline."""
    if values.dtype.kind == "i":
        return Terms(np.ones((*values.shape, 1)), values[..., None], values.max() + 1)
    if size <= _DEGREE:
        return _line(values)
    p = np.exp(logp[0])
    end = min(_FEWEST_BEYOND / np.count_nonzero(p), _MOST_BEYOND)
    chances = np.linspace(end, 1 - end, size - _DEGREE + 1)
    weights = p if np.ptp(p) else None  # Equal ones need no sort.
    knots = np.unique(np.quantile(values[0], chances, weights=weights, method="inverted_cdf"))
    knots = knots if len(knots) > 1 else knots + np.array([0, 1])
    inside = np.clip(values, knots[0], knots[-1])
    cell, widths = np.searchsorted(knots[1:-1], inside, "right"), np.diff(knots)
    # De Boor's recurrence, written out for parabolas. The three sum to 1.
    falling, rising = knots[1:][cell] - inside, inside - knots[cell]
    before, after = (
        widths * (widths + own) for own in (np.r_[0, widths[:-1]], np.r_[widths[1:], 0])
    )
    beyond = 2 * (values - inside) / widths[cell]
    first = falling**2 / before[cell] - np.minimum(beyond, 0)
    last = rising**2 / after[cell] + np.maximum(beyond, 0)
    terms = np.stack([first, 1 - first - last, last], -1)
    return Terms(terms, cell[..., None] + np.arange(_DEGREE + 1), len(widths) + _DEGREE)


def _product(first: Terms, second: Terms) -> Terms:
    values = first.values[..., None] * second.values[..., None, :]
    places = first.places[..., None] * second.size + second.places[..., None, :]
    shape = (*values.shape[:2], -1)
    return Terms(values.reshape(shape), places.reshape(shape), first.size * second.size)


def _sum(parts: Sequence[Terms]) -> Terms:
    starts = np.cumsum([0, *(own.size for own in parts)])
    places = [own.places + start for own, start in zip(parts, starts, strict=False)]
    values = np.concatenate([own.values for own in parts], -1)
    return Terms(values, np.concatenate(places, -1), starts[-1])
