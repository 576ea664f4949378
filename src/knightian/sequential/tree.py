"""What can be reached from the start. Over a finite horizon, that makes learning exact."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups, Chosen, Given, Listed
from knightian.sequential.grid import SAME, Grid, Place
from knightian.sequential.period import Outcomes
from knightian.sequential.shocks import distinct

# Beliefs whose logarithms agree to this many places are one. The order of the evidence then does
# not matter, which is what keeps the tree small.
_PLACES = 10
# A lattice is followed for this many periods and outcomes, and to this many values on an axis.
_LATTICE_PERIODS, _LATTICE_OUTCOMES, _LATTICE_VALUES = 256, 2**20, 2**9
# Two values whose distance is in this range, in units of what is the same, are closing in.
_CROWDED = 0.1, 100
# A lattice's grid has the usual nodes as well, so it may have more outcomes.
_LATTICE_GRID = 4 * _LATTICE_OUTCOMES


class Tree(NamedTuple):
    """The situations of each period from the first that was asked for, and the choice in each."""

    situations: Sequence[Array]
    periods: Sequence[Chosen]


class _Later(NamedTuple):
    values: Array

    @property
    def landmarks(self) -> dict[int, Array]:
        return {}

    def at(self, place: Place) -> Array:
        return self.values.take(place.node)


def kinds(situations: Array, states: int) -> tuple[Array, Array]:
    """The first of each kind of situation, and each one's kind."""
    key = np.c_[situations[:, :states], np.log(situations[:, states:]).round(_PLACES)] + 0.0
    return distinct({"situation": key}, len(key))


def _stepped(backups: Backups, situations: Array, period: int) -> tuple[Listed | Given, Array]:
    """A step whose places are rows of the array that comes with it: all that can follow."""
    reached: list[Array] = []

    def placing(outcomes: Outcomes) -> Place:
        possible = outcomes.logp + outcomes.logb[..., None] > -np.inf
        doomed = (possible & (outcomes.u == -np.inf)).any((1, 2), keepdims=True)
        live = np.broadcast_to(possible & ~doomed, outcomes.shape)
        before = sum(map(len, reached))
        after = [np.broadcast_to(own, live.shape)[live] for own in outcomes.after or ()]
        reached.append(np.stack(after, -1))
        return Place(np.maximum(before + np.cumsum(live) - 1, 0).reshape(live.shape))

    step = backups(situations, period, placing)
    assert isinstance(step, Listed | Given)
    return step, np.vstack(reached) if any(map(len, reached)) else situations[:1]


def with_lattice(backups: Backups, grid: Grid) -> tuple[Grid, bool]:
    """A continuous state that moves in steps may reach only a few values. V often jumps at just
    those, as in the gambler's ruin, so they become nodes. Also whether they have."""
    model, problem = backups.model, backups.model.problem
    if backups.free or model.models.learns or not grid.nodes:
        return grid, False
    space, horizon = problem.states.space, problem.horizon
    grain = np.where(space.integer, 1, SAME * np.maximum(np.abs(space.low), np.abs(space.high)))
    known = fresh = model.start[None]
    for period in range(_LATTICE_PERIODS):
        if (
            model.shocks.partial
            or len(known) * len(backups.options) * model.width > _LATTICE_OUTCOMES
        ):
            break
        following = _stepped(backups, fresh, period if horizon else 0)[1]
        # Where the functions take the period, a state may lead elsewhere when it is met again.
        before = known[:0] if problem.changes_over_time or (backups.rule and horizon) else known
        every = np.vstack([before, following])
        first = distinct({"state": (every / (grain + 1e-300)).round()}, len(every))[0]
        fresh = every[first[first >= len(before)]]
        known = np.vstack([known, fresh])
        if max(len(np.unique(known[:, j])) for j in grid.nodes) > _LATTICE_VALUES:
            break
        # Values that close in on a limit never end, though rounding makes them seem to.
        steps = np.diff(np.sort(known[:, list(grid.nodes)], 0), axis=0) / grain[list(grid.nodes)]
        if ((steps > _CROWDED[0]) & (steps < _CROWDED[1])).any():
            break
        if not model.shocks.partial and (not len(fresh) or model.is_last(period)):
            found = grid.through(known)
            return (
                (found, True)
                if found.size * len(backups.options) * model.width <= _LATTICE_GRID
                else (grid, False)
            )
    return grid, False


def grown(backups: Backups, roots: Array, first: int, most: int) -> Tree | None:
    """`None` if it would hold more than `most` outcomes, or if they are continuous."""
    model, levels, held = backups.model, [roots], 0
    steps: list[Listed | Given] = []
    for period in range(first, model.problem.horizon or 0):
        held += len(levels[-1]) * len(backups.options) * model.width
        if held > most:
            return None
        step, every = _stepped(backups, levels[-1], period)
        if model.shocks.densities:
            return None
        steps.append(step)
        if step.kept.place is not None:
            rows, kind = kinds(every, model.problem.states.size)
            step.kept = step.kept._replace(place=Place(kind.astype(np.int32)[step.kept.place.node]))
            levels.append(every[rows])
    periods: list[Chosen] = []
    while steps:
        periods.append(steps.pop().best(_Later(periods[-1].values) if periods else None))
    return Tree(levels, periods[::-1])
