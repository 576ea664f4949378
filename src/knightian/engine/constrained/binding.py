"""The user's constraints as checks: their shapes, labels and bounds, read once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.engine.constrained import derived
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.checks import Check, example_of, plainly
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.job import Job
from knightian.errors import InputError
from knightian.labels import arranged, as_labelled, numbers_rows
from knightian.model.constraints import Always, Limit, title
from knightian.results.marginals import parts


def _labels(job: Job, limit: Limit, result: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    """The result's own labels, or those of an argument of its shape, or else a bound's."""
    if hasattr(result, "axes"):
        return [None if numbers_rows(axis) else tuple(axis) for axis in result.axes]
    problem, names = job.problem, limit.function.names
    bounds = map(as_labelled, (limit.constraint.low, limit.constraint.high))
    given = [list(map(tuple, own.axes)) for own in bounds if own is not None and own.shape == shape]
    known = [problem.actions[name].axes for name in names if name in problem.actions]
    known += [tuple(own for _, own in problem.layers.axes.get(name, ())) for name in names]
    for axes in known:
        fits = tuple(len(own or ()) for own in axes) == shape
        if fits and all(not set(own[-1]).isdisjoint(axes[-1] or ()) for own in given):
            return axes
    return given[0] if given else ()


def _check(job: Job, limit: Limit) -> Check:
    constraint, result = limit.constraint, plainly(job, limit.function)
    if isinstance(result, Mapping):
        result = pd.Series(dict.fromkeys(result, 0.0))
    if hasattr(result, "axes"):
        limit = replace(limit, function=derived.unlabelled(limit.function, result.axes))
    shape = limit.function.numbers(example_of(job), 1).shape[1:]
    if 0 in shape:
        raise InputError(f"{title(limit.name)} returns no numbers at all.")
    labels = _labels(job, limit, result, shape)
    ends = []
    for side, open_ in (("low", -np.inf), ("high", np.inf)):
        bound = open_ if getattr(constraint, side) is None else getattr(constraint, side)
        own = np.asarray(arranged(bound, labels, f"the {side} of {limit.name}"), float)
        try:
            ends.append(np.broadcast_to(own, shape or (1,)).ravel())
        except ValueError:
            raise InputError(
                f"{title(limit.name)} returns the shape {shape}, but its {side}= has {own.shape}."
            ) from None
    low, high = ends
    if ((low > high) | (low == np.inf) | (high == -np.inf)).any():
        raise InputError(f"{title(limit.name)} cannot be met: its low= is above its high=.")
    titles = [name for name, _ in parts(limit.name, np.empty((1, *shape)), labels)]
    always = isinstance(constraint, Always)
    # An adversary pushes each side its own way, so under doubt two equal bounds stay two rows.
    doubts = (getattr(constraint, name, None) for name in ("ambiguity", "misspecification"))
    equal = (low == high) & all(getattr(own, "trusting", not own) for own in doubts)
    lows, highs = np.flatnonzero(low > -np.inf), np.flatnonzero((high < np.inf) & ~equal)
    element, sign = np.r_[lows, highs], np.repeat([1.0, -1.0], [len(lows), len(highs)])
    bound = np.r_[low[lows], -high[highs]]
    check = (Everywhere if always else OnAverage)(
        job, limit, titles, element, sign, bound, equal[element]
    )
    if isinstance(check, OnAverage) and len(bound):
        _refuse_unusable(check)
    return check


def _refuse_unusable(check: OnAverage) -> None:
    try:
        check.row_job(0).recipe  # noqa: B018
    except InputError as error:
        raise InputError(f"In {title(check.limit.name).lower()}: {error}") from None
    if check.is_chance and (check.bound + (check.sign < 0) > 1).any():
        raise InputError(
            f"{title(check.limit.name)} returns a truth value, so its bounds are chances and must "
            "lie between 0 and 1."
        )


def _with_certainties(check: Check) -> Iterator[Check]:
    """Under a distribution, a chance of 1 asks for its event on the whole support, and so does any
    that an adversary denies to all but a certainty. No quantile stands for that."""
    sure = np.zeros(len(check.bound), bool)
    if isinstance(check, OnAverage) and len(sure) and check.is_chance:
        level, job = check.bound + (check.sign < 0), check.row_job(0)
        sure = ((level == 1) | (level > check.nearly_certain)) & (not job.recipe.exact)
        for row in map(int, np.flatnonzero(sure)):
            if (margin := check.margin(row)) is None:
                sure[row] = False
                continue
            limit = replace(check.limit, function=margin)
            rows = np.zeros(1, int), np.ones(1), np.zeros(1), np.zeros(1, bool)
            titles = [check.titles[check.element[row]]]
            yield Everywhere(
                check.job, limit, titles, *rows, stands_for=check.part(np.array([row]))
            )
    if not sure.all():
        yield check.part(~sure) if sure.any() else check


def checks_of(job: Job) -> list[Check]:
    return [own for limit in job.problem.limits for own in _with_certainties(_check(job, limit))]
