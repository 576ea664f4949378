"""What a solution does, and is worth, in any situation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.space import Space
from knightian.sequential import accuracy
from knightian.sequential.backup import Backups, Chosen
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import Solved
from knightian.sequential.refining import tree_from
from knightian.sequential.shocks import distinct
from knightian.sequential.tree import Tree, kinds
from knightian.sequential.values import Values

# A policy that must do without its model gets nodes until interpolating it misses by this share of
# an action's range, or a threshold by this share of the state's, or it holds this many choices.
_ACTION_MISS, _THRESHOLD_MISS, _MOST_CHOICES = 1e-5, 1e-8, 2**12
# It also stops after this many scenarios.
_MOST_WORK = 5e6
# The action at an edge of ruin is read this share of a cell inside it.
_INSIDE = 1e-7


class Policy:
    @property
    def periods(self) -> Sequence[Chosen]:
        """The choices that are kept, for each period or for all."""
        raise NotImplementedError

    def situations(self, period: int) -> Array:
        """Those that the kept choices are for."""
        raise NotImplementedError

    def chosen(self, situations: Array, period: int) -> Chosen:
        raise NotImplementedError

    def standalone(self) -> "Gridded | Reached":
        """The policy in a form that needs no model."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Gridded(Policy):
    """A choice at each node of a grid. With `backups`, a situation between nodes gets a step of
    Bellman's to itself, which puts a threshold in its exact place. Without, it is interpolated."""

    solved: Solved
    space: Space
    backups: Backups | None = None

    @property
    def periods(self) -> Sequence[Chosen]:
        return self.solved.periods

    def situations(self, period: int) -> Array:
        return self.solved.grid.situations

    def chosen(self, situations: Array, period: int) -> Chosen:
        grid = self.solved.grid
        if grid.nodes and self.backups is not None:
            first, kind = distinct({"situation": situations}, len(situations))
            found = accuracy.Ahead(self.backups, self.solved, situations[first])(period)
            return Chosen(found.values[kind], found.actions[kind])
        return _between(grid, self.solved.periods[period], self.space, situations)

    def standalone(self) -> "Gridded":
        grid, periods = self.solved.grid, self.solved.periods
        effort = self.backups.model.effort if self.backups and grid.nodes else None
        last = effort.scenarios + _MOST_WORK if effort else 0
        if effort is not None:
            periods = [self._kept(grid, t) for t in range(len(periods))]
        while effort is not None and effort.scenarios < last:
            finer = grid.split({j: 1 + self._missed(grid, periods, j) for j in grid.nodes})
            if finer.size == grid.size or finer.size * len(periods) > _MOST_CHOICES:
                break
            grid, periods = finer, [self._kept(finer, t) for t in range(len(periods))]
        return Gridded(Solved(grid, periods), self.space)

    def _kept(self, grid: Grid, period: int) -> Chosen:
        """The choices at a grid's nodes. A node at an edge of ruin has the action that is taken
        just inside, since the cell beside it is interpolated."""
        own = self.solved.periods[period]
        own = own if grid is self.solved.grid else self.chosen(grid.situations, period)
        actions, ruined = own.actions.copy(), (own.values == -np.inf).reshape(grid.shape)
        for j in grid.nodes if ruined.any() else ():
            lower = np.ravel_multi_index(np.nonzero(np.diff(ruined, axis=j)), grid.shape)
            step = np.where(ruined.flat[lower], 1, -1) * grid.strides[j]
            edge = lower - np.minimum(step, 0)
            if len(edge):
                there = grid.situations[edge]
                inside = there + _INSIDE * (grid.situations[edge + step] - there)
                found = self.chosen(inside, period)
                alive = (found.values > -np.inf)[:, None]
                actions[edge] = np.where(alive, found.actions, actions[edge + step])
        return Chosen(own.values, actions)

    def _missed(self, grid: Grid, periods: Sequence[Chosen], j: int) -> Array:
        """The cells along one axis in which interpolation gives another action."""
        middles, x = grid.between(j), grid.nodes[j]
        node = grid.locate(middles.situations).node
        missed = np.zeros(middles.size, bool)
        for period, own in enumerate(periods):
            values, true = self.chosen(middles.situations, period)
            ends = own.actions[node], own.actions[node + grid.strides[j]]
            slack = _ACTION_MISS * np.ptp(own.actions, axis=0) * ~self.space.integer
            missed |= (np.abs(true - (ends[0] + ends[1]) / 2) > slack).any(-1) & (values > -np.inf)
        cells = np.moveaxis(missed.reshape(middles.shape), j, 0).reshape(len(x) - 1, -1).any(-1)
        return cells & (np.diff(x) > _THRESHOLD_MISS * (x[-1] - x[0]))


def _between(grid: Grid, own: Chosen, space: Space, situations: Array) -> Chosen:
    """The nearest node's whole numbers, and the rest from the corners that agree with it."""
    place = grid.locate(situations)
    if not grid.nodes:
        return Chosen(own.values[place.node], own.actions[place.node])
    nodes, weights, _ = map(np.array, zip(*grid.corners(place), strict=True))
    corners = own.actions[nodes]
    nearest = corners[weights.argmax(0), np.arange(len(situations))]
    weights = weights * ((corners == nearest) | ~space.integer).all(-1)
    mean = (weights[..., None] * corners).sum(0) / weights.sum(0)[:, None]
    actions = np.where(space.integer, nearest, np.clip(mean, space.low, space.high))
    return Chosen(Values(grid, own.values).at(place), actions)


@dataclass(frozen=True, eq=False)
class Reached(Policy):
    """A choice in each situation that can be reached. With `backups`, any other grows a tree."""

    tree: Tree
    states: int
    backups: Backups | None = None

    @property
    def periods(self) -> Sequence[Chosen]:
        return self.tree.periods

    def situations(self, period: int) -> Array:
        return self.tree.situations[period]

    def chosen(self, situations: Array, period: int) -> Chosen:
        known, own = self.tree.situations[period], self.tree.periods[period]
        first, kind = kinds(np.vstack([known, situations]), self.states)
        rows = first[kind[len(known) :]]
        if not len(new := np.unique(rows[rows >= len(known)])):
            return Chosen(own.values[rows], own.actions[rows])
        if self.backups is None:
            raise InputError(
                "A loaded solution knows the states and beliefs that can be reached from its "
                f"start, and this is not one of them in period {period}. Solve the problem again."
            )
        more = tree_from(self.backups, situations[new - len(known)], period).periods[0]
        rows = np.where(rows < len(known), rows, len(known) + np.searchsorted(new, rows))
        return Chosen(*(np.concatenate(pair)[rows] for pair in zip(own, more, strict=True)))

    def standalone(self) -> "Reached":
        return Reached(self.tree, self.states)
