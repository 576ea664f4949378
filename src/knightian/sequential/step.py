"""Bellman's step at any place along a lone continuous state, and brackets to narrow with it."""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.backup import Backups
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import placing_on
from knightian.sequential.table import Later

# The width of a seam, as a share of a state's size: clear of rounding, and too narrow to matter.
SEAM = 1e-11
# Near 0 a seam is no more than this many times narrower than at the far end of a usual axis.
_SEAM_RATIO = 10
# Bounds this many times wider than the start, or than 1, may be merely generous.
_GENEROUS = 1e3
# A bracket is cut in this many parts at a time, or fewer if there would be more than so many cuts.
PARTS, FEWEST_PARTS, MOST_CUTS = 32, 8, 2**10


class Step(NamedTuple):
    """Bellman's step, at any places on a grid's lines."""

    backups: Backups
    grid: Grid
    later: Later | None
    placed: Grid
    period: int

    def __call__(self, line: Array, x: Array, tolerance: float = np.inf) -> Array:
        """`x` has a row for each line. By default the actions are only scanned."""
        found = [
            self.backups(own, self.period, placing_on(self.placed)).best(
                self.later, False, tolerance
            )
            for own in self.backups.parts(self.situations(line, x))
        ]
        return np.concatenate([own.values for own in found]).reshape(x.shape)

    def situations(self, line: Array, x: Array) -> Array:
        grid, (j,) = self.grid, self.grid.nodes
        situations = grid.situations[grid.lines(np.arange(grid.size))[line, 0]]
        situations = situations.repeat(x.shape[1], 0)
        situations[:, j] = x.ravel()
        return situations

    @property
    def x(self) -> Array:
        (x,) = self.grid.nodes.values()
        return x

    def at_nodes(self, tolerance: float = np.inf) -> Array:
        count = self.grid.size // len(self.x)
        return self(np.arange(count), np.tile(self.x, (count, 1)), tolerance)

    def seam(self, x: Array) -> Array:
        """The width of a jump's seam, which is nearly the same along the axis."""
        usual = min(np.ptp(self.x), _GENEROUS * max(float(self.size(0.0)), 1))
        return SEAM * np.maximum(np.abs(x), usual / _SEAM_RATIO)

    def size(self, x: Numbers) -> Array:
        """The size of the states around these, which generous bounds must not inflate."""
        (j,) = self.grid.nodes
        start = abs(self.backups.model.start[j]) or min(np.ptp(self.x), 1.0)
        return np.maximum(np.abs(x), start)


def cuts(ends: Array, most: int = PARTS) -> Array:
    parts = int(np.clip(MOST_CUTS // len(ends), FEWEST_PARTS, most))
    return np.c_[ends[:, :1] + np.diff(ends) * np.arange(parts) / parts, ends[:, 1]]
