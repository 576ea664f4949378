"""Counts with so few values that all can be listed, with their chances or their normal scores."""

from functools import lru_cache
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.integration.transforms import NODES
from knightian.model.marginals import LOGITS, Marginal
from knightian.model.saddle_points import sharpened

# A count's quantiles are tabulated if its chances have underflowed within one of these numbers
# of values.
_TABULATED, _UNDERFLOW = (2**9, 2**12, 2**15), -700.0
# A table is whole if its chances sum to 1 within this, which allows for rounding in each of them.
_WHOLE_MASS = 1e-9
# Tables that are kept. Each is small, and is asked for again in every round.
_KEPT_TABLES = 256


def outcomes_of(marginal: Marginal) -> tuple[Array, Array] | None:
    """The log-weights and values of a count with too few outcomes to fill a panel."""
    if not marginal.discrete:
        return None
    low, high = marginal.support
    if not (high - low < NODES - 1).all():
        return None
    z = low + np.arange((high - low).max() + 1)
    return marginal.log_density(z), marginal.value(np.minimum(z, high))


def score_table(marginal: Marginal) -> tuple[Array, Array] | None:
    """The normal scores at which a count steps up, and its values, if it is the same in every row
    and has few. SciPy's search for each quantile is far slower, the more so in the tails."""
    arrays = marginal.loc, marginal.scale, *marginal.shapes
    # A family of the user's own may read what changes, so its table could not be kept.
    ours = type(marginal.family).__module__.startswith("scipy.stats._discrete_distns")
    if not (ours or marginal.family is LOGITS) or any(len(array) > 1 for array in arrays):
        return None
    table = _tabulated(marginal.family, tuple(shape.item() for shape in marginal.shapes))
    if table is None or not np.isfinite(marginal.loc).all():
        return None
    return table[0], marginal.value(table[1][None])[0]


@lru_cache(_KEPT_TABLES)
def _tabulated(family: Any, shapes: tuple[float, ...]) -> tuple[Array, Array] | None:
    from scipy.special import ndtri_exp

    low, high = family.support(*shapes)
    for size in _TABULATED if np.isfinite(low) else ():
        z = low + np.arange(min(high - low + 1, size), dtype=float)
        logp = sharpened(family.logpmf(z, *shapes), family, z, *shapes)
        below, above = np.logaddexp.accumulate(logp), np.logaddexp.accumulate(logp[::-1])[::-1]
        if abs(below[-1]) < _WHOLE_MASS and (z[-1] == high or logp[-1] < _UNDERFLOW):
            sign = np.where(below[:-1] < above[1:], 1, -1)
            return sign * ndtri_exp(np.minimum(below[:-1], above[1:])), z
    return None
