"""Rules laid out as tables: the action in each of a few telling situations."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic
from knightian.model.actions import Choice
from knightian.model.functions import Columns
from knightian.model.space import Space
from knightian.objective.passes import resample
from knightian.results.blocks import Scenarios
from knightian.results.marginals import parts
from knightian.results.solution import Solution
from knightian.rules.policies import Lookup, Policy
from knightian.rules.signals import Cells, is_label
from knightian.rules.staged import Stage, Staged

_ROUNDING = 1e-9
# A rule that is a formula in a number is shown at all its values if they are this few.
_FEW_VALUES, _TYPICAL = 24, 7
# The values of a count that together have less chance than this are not shown. The sums stop not
# far beyond them, so the rule's entries there rest on a part of their scenarios.
_NEGLIGIBLE = 1e-6
# The scenarios from which situations are picked. They are only examples, so a sample will do.
_SAMPLED = 20_000
# Rounding leaves at least this many steps to each situation, so that they seldom merge.
_GRAINS = 3
# Actions are shown to about four digits.
_SHOWN = 1e-4


class Cases(NamedTuple):
    """Where to show a rule.

    Attributes:
        complete: false if these are only typical values.
        rare: the counts whose values of negligible chance are left out.
    """

    columns: Columns
    complete: bool
    rare: tuple[str, ...] = ()


def cases(solution: Solution, typical: int = _TYPICAL, stage: Stage | None = None) -> Cases:
    """Every case that a rule, or one `stage` of it, has an entry for. Only a rule in a number that
    takes too many values to list is shown at `typical` ones."""
    names, policy = stage or (tuple(solution.observed), solution.policy)
    if not (isinstance(policy, Lookup) and not policy.cells.axes and names):
        columns, complete = situations(solution, _FEW_VALUES, typical, stage)
        if not complete and all(map(is_label, columns.values())):
            return Cases(*situations(solution, np.iinfo(int).max, typical, stage))
        return Cases(columns, complete)
    cells = policy.cells
    columns, complete = situations(solution, cells.count, typical, stage)
    every = cells.columns()
    # The sample keeps the user's order of the labels, but may miss the rare ones.
    missed = len(next(iter(columns.values()))) < cells.count or not complete
    if missed and every.keys() == set(names):
        columns, complete = (
            {k: a.reshape(-1, *solution.observed[k]) for k, a in every.items()},
            True,
        )
    counts = tuple(dict.fromkeys(level.name for level in cells.levels if level.open))
    if not counts or (kept := _likely(solution, cells)[cells.group(columns, 1, False)]).all():
        return Cases(columns, complete)
    return Cases({name: own[kept] for name, own in columns.items()}, complete, counts)


def _likely(solution: Solution, cells: Cells) -> Array:
    """Whether each cell's counts matter, under the baseline or the worst case. They are judged
    given the other signals, so that a rare label keeps its rows."""

    def totals(block: Scenarios) -> Array:
        cell = np.broadcast_to(cells.group(block.columns, 2, False), block.baseline.shape).ravel()
        return np.array(
            [np.bincount(cell, w.ravel(), cells.count) for w in (block.baseline, block.worst)]
        )

    closed = cells.seen * [not level.open for level in cells.levels]
    group = np.unique(closed, axis=0, return_inverse=True)[1].ravel()
    chances = pd.DataFrame(np.sum(solution.worst_case.map(totals), 0).T)
    shares = (chances / chances.groupby(group).transform("sum")).max(axis=1).fillna(1).sort_values()
    return shares.groupby(group[shares.index]).cumsum().sort_index().to_numpy() >= _NEGLIGIBLE


def situations(
    solution: Solution, most: int, typical: int, stage: Stage | None = None
) -> tuple[Columns, bool]:
    """Values of the observed names to show a rule at, and whether those are all that there are.
    If there are more than `most`, a `typical` number are spread through their distribution.
    They may be for one `stage` of the rule alone."""
    names, policy = stage or (tuple(solution.observed), solution.policy)
    if not names:
        return {}, True
    sample = solution.worst_case.sample(list(names), _SAMPLED)
    signals = [values for name, a in sample.columns.items() for _, values in parts(name, a)]
    # Labels keep the order in which the user gave them, such as Monday to Sunday.
    codes = [pd.factorize(a, sort=not is_label(a), use_na_sentinel=False)[0] for a in signals]
    _, first, group = np.unique(np.stack(codes, -1), axis=0, return_index=True, return_inverse=True)
    chances = np.bincount(group.ravel(), sample.baseline)
    complete = len(first) <= most and not (isinstance(policy, Lookup) and policy.cells.axes)
    if complete:
        chosen = np.arange(len(first))
    elif len(signals) == 1 and is_label(signals[0]):
        chosen = np.sort(np.argsort(-chances, kind="stable")[:most])
    else:
        order = np.arange(len(first))
        if len(signals) > 1 and not isinstance(policy, Staged):
            own = {name: a[first] for name, a in sample.columns.items()}
            order = np.argsort(coordinates(policy, own)[:, 0], kind="stable")
        chosen = order[np.unique(resample(chances[order], typical))]
    found = {name: a[first[chosen]] for name, a in sample.columns.items()}
    listed = {level.name for level in policy.cells.levels} if isinstance(policy, Lookup) else ()
    for name, values in found.items():
        # Where the rule takes any number, round ones read better.
        if values.dtype.kind == "f" and not complete and name not in listed and np.ptp(values) > 0:
            found[name] = (
                values.round(int(np.ceil(np.log10(_GRAINS * typical / np.ptp(values))))) + 0.0
            )
    return found, complete


def coordinates(policy: Policy, columns: Mapping[str, Array]) -> Array:
    """The action vector in each situation."""
    count = max(map(len, columns.values()), default=1)
    if isinstance(policy, Staged):  # An action that needs more than is given stays at the centre.
        known = policy.seeing(columns)
        policy = Staged(policy.space, known.stages, known.recourse)
    with arithmetic():
        return np.broadcast_to(policy.actions(columns, 1), (count, policy.space.size))


def wobble(solution: Solution, columns: Mapping[str, Array]) -> Array:
    """How far other random points move each scalar of the action in these situations."""
    ours = coordinates(solution.policy, columns)
    theirs = [coordinates(rival, columns) for rival in solution.details.rivals]
    return np.abs(np.array([ours, *theirs]) - ours).max((0, 1))


def actions(policy: Policy, columns: Mapping[str, Array]) -> dict[str, Array]:
    """Each scalar of the action in each situation."""
    return scalars(policy.space, coordinates(policy, columns))


def scalars(space: Space, vectors: Array, first: int = 0) -> dict[str, Array]:
    """Each scalar of these action vectors, by its title. A lottery gives a chance for each option.
    Components without labels are numbered from `first`."""
    found: dict[str, Array] = {}
    for name, action in space.actions.items():
        own = vectors[:, space.slices[name]]
        if isinstance(action, Choice):
            found.update(
                parts(name, own, [action.options]) if action.mixed else {name: action.column(own)}
            )
            continue
        for whole, (title, values) in zip(
            action.whole, parts(name, action.column(own), action.axes, first), strict=True
        ):
            found[title] = np.round(values).astype(np.int64) if whole else values
    return found


def signals(columns: Mapping[str, Array]) -> list[dict[str, Any]]:
    """Each situation as its signals' titles and values."""
    flat = dict(part for name, values in columns.items() for part in parts(name, values))
    return [dict(zip(flat, row, strict=True)) for row in zip(*flat.values(), strict=True)] or [{}]


def rounding(space: Space) -> Array:
    """How far from 0 rounding may leave each scalar of an action. Wide bounds do not add to it."""
    return _ROUNDING * np.minimum(space.width, 1)


def alike(first: Policy, second: Policy, columns: Mapping[str, Array]) -> bool:
    """Whether two rules act the same in these situations, to the digits that are shown."""
    ours, theirs = coordinates(first, columns), coordinates(second, columns)
    slack = np.where(first.space.integer, 0, _SHOWN * np.abs(ours).max(0) + rounding(first.space))
    return bool((np.abs(ours - theirs) <= slack).all())
