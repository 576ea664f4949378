"""Sorts a layer's points into the groups of its levels.

Where a level ends between variables, its groups follow from how the points were laid. Where it
names only some columns of a table, points are grouped by their values. Draws never repeat theirs,
so the mean given those columns is estimated by regression on splines, as for an EVPPI (Strong,
Oakley and Brennan, 2014). Only a level with another doubt inside it needs real groups, and gets
bins.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import Nesting, Tier
from knightian.doubts.regression import Regression
from knightian.errors import InputError
from knightian.integration import splines
from knightian.integration.pilot_run import PilotRun
from knightian.integration.sharp_terms import sharp_terms
from knightian.integration.steps import place_name
from knightian.model.functions import Columns, Function
from knightian.model.levels import Stage, is_hidden, used_names
from knightian.model.messages import describe
from knightian.model.problem import Problem
from knightian.rules.signals import is_label

# A value repeats if it has this many draws on average. Metropolis's repeats come to fewer.
_REPEATS = 20
# So few values are never put on a spline, which has as many terms.
_FEW_VALUES = 3
# Groups differ if their spread is so many standard errors above what chance gives (the F test), and
# above the rounding of a rank.
_SIGNIFICANT, _TINY = 5, 1e-6
_TIMES = "datetime", "datetime64", "date", "timedelta", "timedelta64"


def nesting(
    problem: Problem,
    stages: Sequence[Stage],
    pilot_run: PilotRun,
    columns: Columns,
    logp: Array,
    fineness: int = 1,
) -> Nesting:
    """Arrays start with (rows, points). A greater `fineness` takes more bins and knots."""
    width, tiers = logp.shape[1], list[Tier]()
    last = max(i for i, stage in enumerate(stages) if not stage.level.doubt.trusting)
    members = place = np.zeros((1, width), np.intp)
    counted, live = True, (logp > -np.inf).sum(-1).mean()
    for number, stage in enumerate(stages):
        if (name := place_name(stage.layer, number)) in columns:
            place = _joined([np.broadcast_to(columns[name], (1, width))])
        counted &= all(pilot_run.entries[v].kind == "table" for v in stage.variables)
        names = [name for name in stage.level.names if not is_hidden(name)]
        basis: tuple[Array, ...] = ()
        if number == len(stages) - 1:
            members = np.arange(width)[None]
        elif stage.closed:
            members, counted = place, True
        else:
            scalars = [own for name in names for own in _scalars(columns[name], width)]
            if not counted:
                scalars = [_measured(own, live, names) for own in scalars]
            each = live / (members.max() + 1)
            listed = counted or _are_listed(stages[: number + 1], pilot_run, scalars, members, live)
            sharp = partial(sharp_terms, problem, pilot_run.sample, names)
            if listed and not counted and number == last:
                others = used_names(problem, ()).intersection(columns).difference(names)
                rest = [own for name in sorted(others) for own in _scalars(columns[name], width)]
                listed = _need_own_means(members, scalars, rest, logp) or not sharp().whole
            if listed or number != last:
                parts = scalars if listed else _binned(scalars, logp, each, fineness)
                members = _joined([members, *parts])
            else:
                known = sharp().at(
                    columns, np.broadcast_shapes(logp.shape, *map(np.shape, scalars))
                )
                members, basis = place, splines.basis(scalars, logp, each, fineness, known)
        tiers.append(Tier(members, kept_values(stage.level.doubt.keep, columns, logp), *basis))
    return Nesting(tiers)


def kept_values(keep: object, columns: Columns, logp: Array) -> Array | None:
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


def _measured(values: Array, live: float, names: Sequence[str]) -> Array:
    """A column of draws as numbers if it holds times. Labels must repeat, to have means."""
    if not is_label(values):
        return values
    if pd.api.types.infer_dtype(values[0]) in _TIMES and not _repeats(values, labels=False):
        codes, times = pd.factorize(values.ravel(), sort=True)
        return np.asarray((times - times[0]) / (times[-1] - times[0]), float)[codes].reshape(
            values.shape
        )
    if not has_means(values, live):
        raise InputError(
            f"The labels of {', '.join(map(repr, names))} seldom repeat, so the draws show no mean "
            "given them. Doubt a coarser label, a number or the whole layer."
        )
    return values


def has_means(values: Array, live: float) -> bool:
    """Whether the mean given a column of draws can be estimated. Given an identifier it cannot."""
    if not is_label(values) or pd.api.types.infer_dtype(values.ravel()) in _TIMES:
        return True
    try:
        return bool(2 * len(pd.unique(values[0].ravel())) <= live)
    except TypeError:  # Objects that cannot be hashed make no groups.
        return False


def _repeats(values: Array, labels: bool = True) -> bool:
    """Labels count as repeating unless they are not to."""
    return (labels and is_label(values)) or _REPEATS * len(pd.unique(values[0])) <= values.shape[1]


def _are_listed(
    stages: Sequence[Stage],
    pilot_run: PilotRun,
    scalars: Sequence[Array],
    members: Array,
    live: float,
) -> bool:
    """Whether these columns of draws take so few values that each has its own mean. The nodes of a
    quadrature repeat too, but not alike in every branch."""
    start = max((i + 1 for i, stage in enumerate(stages) if stage.closed), default=0)
    kinds = {pilot_run.entries[v].kind for stage in stages[start:] for v in stage.variables}
    labels = all(map(is_label, scalars))
    if not labels and not (
        kinds <= {"table", "draws", "simulated"} and all(map(_repeats, scalars))
    ):
        return False
    return labels or _REPEATS * _joined([members, *scalars]).max() < live


def _need_own_means(
    members: Array, scalars: Sequence[Array], others: Sequence[Array], logp: Array
) -> bool:
    """Whether values that repeat are better each with its own mean than on a spline.

    The adversary leans on the noise in a mean of few draws, as at the ends of a rounded measurement
    or a count. So those go on the spline, unless the `others` differ among them in a way that it
    misses, as they do among hospitals that are known by number.
    """
    if any(map(is_label, scalars)):
        return True
    live = logp[0] > -np.inf
    first = [own[:1, live] for own in (members, *scalars)]
    codes = _joined(first)[0]
    counts, count = np.bincount(codes), len(codes)
    whole = not any((own % 1).any() for own in first[1:] if own.dtype.kind == "f")
    filled = counts.min() >= _REPEATS and (whole or len(counts) ** 2 <= count)
    if filled or len(counts) <= _FEW_VALUES * (members.max() + 1):
        return True
    outer, chances = _joined(first[:1])[0], np.full(count, 1 / count)
    terms, places = splines.basis(first[1:], np.log(chances)[None], count / (outer.max() + 1), 1)
    regression = Regression(outer, chances, terms[0], places[0])
    freedom = len(counts) - regression.count * regression.size
    for own in others if freedom > 0 else ():
        # Ranks keep one wild draw from looking like a group that differs.
        ranks = pd.Series(_codes(own[0, live]) if is_label(own) else own[0, live]).rank().to_numpy()
        residuals = ranks - regression.projected(chances * ranks[None])[0]
        between = (np.bincount(codes, residuals) ** 2 / counts).sum()
        within = (residuals @ residuals - between) / (count - len(counts))
        if between > within * (freedom + _SIGNIFICANT * math.sqrt(2 * freedom)) + count * _TINY:
            return True
    return False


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
