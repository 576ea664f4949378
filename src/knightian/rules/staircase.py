"""A rule in one continuous signal, as the thresholds at which its option changes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.rules.policies import Curve
from knightian.rules.signals import Axis, Cells


@dataclass(frozen=True)
class Staircase:
    """Runs of one action each, in order of the discrete signals' `group` and then of `start`.

    The first run of a group starts at −∞. The start of any other is a threshold.
    """

    group: Array
    start: Array
    action: Array

    @classmethod
    def of(cls, cells: Cells, table: Array) -> "Staircase":
        groups, count = cells.shape
        starts = np.r_[-np.inf, cells.axes[0].edges[1:-1]]
        return cls(np.arange(groups).repeat(count), np.tile(starts, groups), table)._joined()

    @classmethod
    def dividing(cls, cells: Cells, options: Array, shares: Array) -> "Staircase":
        """Each cell is divided among the options by its `shares`, of shape (groups, cells,
        options), with a neighbour's main option on that neighbour's side. A cell with no shares
        goes to the run before it."""
        edges, main = cells.axes[0].edges, np.pad(shares.argmax(-1), [(0, 0), (1, 1)], "edge")
        each = np.arange(len(options))
        side = 1 * (each == main[:, 2:, None]) - (each == main[:, :-2, None])
        order = np.argsort(side, -1, kind="stable")
        shares = np.take_along_axis(shares, order, -1)
        starts = edges[:-1, None] + np.diff(edges)[:, None] * (shares.cumsum(-1) - shares)
        runs = np.nonzero(shares)
        starts = np.where(np.diff(runs[0], prepend=-1) > 0, -np.inf, starts[runs])
        return cls(runs[0], starts, options[order[runs]])._joined()

    @property
    def steps(self) -> Array:
        """The runs that start at a threshold."""
        return np.flatnonzero(self.start > -np.inf)

    def same_runs(self, other: "Staircase") -> bool:
        return np.array_equal(self.group, other.group) and np.array_equal(self.action, other.action)

    def _only(self, kept: Array) -> "Staircase":
        return Staircase(self.group[kept], self.start[kept], self.action[kept])

    def _joined(self) -> "Staircase":
        changes = (np.diff(self.action, axis=0) != 0).any(-1)
        return self._only(np.r_[True, changes] | (self.start == -np.inf))

    def moved(self, shifts: Array, low: float, high: float) -> "Staircase":
        """With its thresholds shifted. A run goes if its ends cross, or leave `low` to `high`."""
        start = self.start.copy()
        start[self.steps] += shifts
        own = replace(self, start=np.where(start > low, start, -np.inf))._only(start < high)
        while True:
            crossed = np.flatnonzero((own.start[1:] <= own.start[:-1]) & (np.diff(own.group) == 0))
            if not len(crossed):
                return own._joined()
            run = crossed[0]
            own.start[run + 1] = own.start[run : run + 2].mean()
            own = own._only(np.arange(len(own.start)) != run)

    def runs(self, x: Array) -> Array:
        """The run that holds each value of the signal, with a row for each group."""
        ends = np.searchsorted(self.group, np.arange(self.group[-1] + 2))
        return np.array([a + np.searchsorted(self.start[a + 1 : b], x) for a, b in pairwise(ends)])

    def curve(self, space: Space, cells: Cells) -> Curve:
        """The rule on these cells, with an edge added at each threshold."""
        (axis,) = cells.axes
        cut = Axis(axis.name, axis.component, np.union1d(axis.edges, self.start[self.steps]))
        table = self.action[self.runs(cut.edges[1:]).ravel()]
        return Curve(space, replace(cells, axes=(cut,)), table)
