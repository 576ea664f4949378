"""Sorts a layer's points into the groups of its levels.

Where a level ends between variables, its groups follow from how the points were laid. Where it
names only some columns of a table, points are grouped by their values. Draws never repeat theirs, so
the mean given those columns is estimated by regression on splines, as for an EVPPI (Strong, Oakley
and Brennan, 2014). Only a level with another doubt inside it needs real groups, and gets bins.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import Nesting, Tier
from knightian.errors import InputError
from knightian.integration.census import Census
from knightian.integration.steps import place_name
from knightian.model.functions import Columns, Function, describe
from knightian.model.levels import Stage, is_hidden
from knightian.model.signals import Trend, is_label

# A value repeats if it has this many draws on average. Metropolis's repeats come to fewer.
_REPEATS = 20
# A regression has this many draws for each of its terms, and no more terms than that.
_DRAWS_EACH, _MOST_TERMS = 25, 250
# A spline has about the fourth root of the draws in knots, out to this many standard deviations.
_MOST_KNOTS, _LAST_KNOT = 12, 2.2


def nesting(
    stages: Sequence[Stage], census: Census, columns: Columns, logp: Array, fineness: int = 1
) -> Nesting:
    """Arrays start with (rows, points). A greater `fineness` takes more bins and knots."""
    width, tiers = logp.shape[1], list[Tier]()
    last = max(i for i, stage in enumerate(stages) if not stage.level.doubt.trusting)
    members = place = np.zeros((1, width), np.intp)
    counted = True
    for number, stage in enumerate(stages):
        if (name := place_name(stage.layer, number)) in columns:
            place = _joined([np.broadcast_to(columns[name], (1, width))])
        counted &= all(census.entries[v].kind == "table" for v in stage.variables)
        names, regressors = [name for name in stage.level.names if not is_hidden(name)], None
        if number == len(stages) - 1:
            members = np.arange(width)[None]
        elif stage.closed:
            members, counted = place, True
        else:
            scalars = [own for name in names for own in _scalars(columns[name], width)]
            each = width / (members.max() + 1)
            listed = counted or _are_listed(stages[: number + 1], census, scalars, members)
            if listed or number != last:
                parts = scalars if listed else _binned(scalars, logp, each, fineness)
                members = _joined([members, *parts])
            else:
                members, regressors = place, _regressors(scalars, logp, each, fineness)
        tiers.append(Tier(members, kept_values(stage.level.doubt.keep, columns, logp), regressors))
    return Nesting(tiers)


def kept_values(keep: object, columns: Columns, logp: Array) -> Array:
    """What `keep` returns at each point, along a last axis."""
    if not isinstance(keep, Function):
        return None
    found = keep.numbers({name: columns[name] for name in keep.names}, 2)
    found = found.reshape(*found.shape[:2], -1)
    bad = ~np.isfinite(found).all(-1) & (np.exp(logp) > 0)
    if bad.any():
        row, place = np.unravel_index(bad.argmax(), bad.shape)
        own = {
            k: columns[k][row % len(columns[k]), place % columns[k].shape[1]] for k in keep.names
        }
        raise InputError(f"keep is not finite at {describe(own)}, so its mean cannot be kept.")
    return found


def _scalars(values: Array, width: int) -> Iterator[Array]:
    flat = values.reshape(*values.shape[:2], -1)
    return (np.broadcast_to(own, (len(own), width)) for own in np.moveaxis(flat, -1, 0))


def _codes(values: Array) -> Array:
    return pd.factorize(values.ravel(), use_na_sentinel=False)[0].reshape(values.shape)


def _joined(parts: Sequence[Array]) -> Array:
    """For each row, numbers from 0 that are equal where all of these are."""
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    codes = np.broadcast_to(np.arange(shape[0])[:, None], shape)
    for part in parts:
        codes = _codes(codes * part.size + _codes(part))
    return codes - codes[:, :1]


def _repeats(values: Array) -> bool:
    return is_label(values) or _REPEATS * len(pd.unique(values[0])) <= values.shape[1]


def _are_listed(
    stages: Sequence[Stage], census: Census, scalars: Sequence[Array], members: Array
) -> bool:
    """Whether these columns of draws take so few values that each has its own mean. The nodes of a
    quadrature repeat too, but not alike in every branch."""
    start = max((i + 1 for i, stage in enumerate(stages) if stage.closed), default=0)
    kinds = {census.entries[v].kind for stage in stages[start:] for v in stage.variables}
    labels = all(map(is_label, scalars))
    if not labels and not (
        kinds <= {"table", "draws", "simulated"} and all(map(_repeats, scalars))
    ):
        return False
    return labels or _REPEATS * _joined([members, *scalars]).max() < members.shape[1]


def _shares(values: Array, logp: Array) -> Array:
    """The baseline's chance below each value, within its row."""
    values, p = np.broadcast_arrays(values, np.exp(logp))
    order = np.argsort(values, -1, kind="stable")
    sorted_p, found = np.take_along_axis(p, order, -1), np.empty(p.shape)
    np.put_along_axis(found, order, np.cumsum(sorted_p, -1) - sorted_p / 2, -1)
    return found


def _binned(scalars: Sequence[Array], logp: Array, each: float, fineness: int) -> list[Array]:
    """Bins of equal chance. With about half the root of the draws in all, the noise of their means
    and the spread within them matter about equally."""
    count = max(round((fineness * math.sqrt(each) / 2) ** (1 / len(scalars))), 1 + fineness)
    return [own if _repeats(own) else (_shares(own, logp) * count).astype(int) for own in scalars]


def _regressors(scalars: Sequence[Array], logp: Array, each: float, fineness: int) -> Array:
    """Natural cubic splines in each number, an indicator for each label, and as far as the draws
    allow, the products of pairs."""
    budget = fineness * min(each / _DRAWS_EACH, _MOST_TERMS)
    pairs = math.comb(len(scalars), 2)
    pairs *= pairs + 2 * len(scalars) <= budget
    count = int(min(fineness * min(each**0.25, _MOST_KNOTS), (budget - pairs) / len(scalars) + 1))
    terms = [_terms(own, logp, count) for own in scalars]
    found = [term for own in terms for term in own]
    # Two columns can afford more of their interplay than one product.
    depth = max(min(int(math.sqrt((budget - len(found)) / pairs)), 2 * fineness), 1) if pairs else 0
    for first, second in itertools.combinations(terms, 2):
        found += [a * b for a in first[:depth] for b in second[:depth]]
    return np.stack(np.broadcast_arrays(*found), -1)


def _terms(values: Array, logp: Array, knots: int) -> list[Array]:
    if is_label(values) or (_repeats(values) and len(pd.unique(values.ravel())) <= max(knots, 2)):
        codes = _codes(values)
        return [1.0 * (codes == code) for code in range(min(codes.max(), 1), codes.max() + 1)]
    p = np.exp(logp)
    if not np.isfinite(values).all():
        raise InputError("A doubted column has a value that is missing or not finite.")
    centred = values - np.vecdot(p, 1.0 * values)[:, None]
    sd = np.sqrt(np.vecdot(p, centred**2))[:, None]
    standard = centred / np.where(sd > 0, sd, 1.0)
    chances = [NormalDist().cdf(z) for z in np.linspace(-_LAST_KNOT, _LAST_KNOT, max(knots, 0))]
    places = np.quantile(standard[0], chances, weights=p[0], method="inverted_cdf")
    linear, *bends = Trend("x", 0, 0.0, 1.0, np.unique(places)).terms({"x": standard}, 2)
    # The bend at the middle knot comes first, since products take only the first few.
    return [linear, *bends[len(bends) // 2 :], *bends[: len(bends) // 2]]
