"""The states from which ruin can be avoided, where the state has one continuous coordinate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.sequential.grid import Grid, Place


@dataclass(frozen=True, eq=False)
class Viable:
    """As a V, it is 0 in those states and −∞ in the others.

    Attributes:
        lowest: for each of the grid's lines, whether its lowest state is viable.
        edges: for each line, in order and padded with NaN, the ruined state next to each change.
    """

    grid: Grid
    lowest: Array
    edges: Array

    @property
    def inward(self) -> Array:
        """1 for an edge that is viable above, and −1 for the others."""
        return np.where((np.arange(self.edges.shape[1]) % 2 == 1) == self.lowest[:, None], 1, -1)

    @property
    def values(self) -> Array:
        return np.where(self.ruined(self.grid.situations), -np.inf, 0.0)

    @property
    def landmarks(self) -> dict[int, Array]:
        return {j: pd.unique(self.edges[~np.isnan(self.edges)]) for j in self.grid.nodes}

    def is_like(self, other: "Viable") -> bool:
        """Whether they differ only in where their edges are."""
        pairs = (self.lowest, other.lowest), (np.isnan(self.edges), np.isnan(other.edges))
        return all(np.array_equal(*pair) for pair in pairs)

    def ruined(self, situations: Array) -> Array:
        (j,) = self.grid.nodes
        return self._ruined(self.grid.locate(situations).node, situations[:, j])

    def at(self, place: Place) -> Array:
        ((j, x),), (t,) = self.grid.nodes.items(), place.shares
        cell = place.node // self.grid.strides[j] % len(x)
        own = np.where(t < 1, x[cell] + t * np.diff(x)[cell], x[cell + 1])
        return np.where(self._ruined(place.node, own), -np.inf, 0.0)

    def _ruined(self, node: Array, x: Array) -> Array:
        line = self.grid.line_of(node)
        ruined = ~self.lowest[line] | np.zeros(x.shape, bool)
        for edges, inward in zip(self.edges.T, self.inward.T, strict=True):
            ruined ^= np.where(inward[line] > 0, x > edges[line], x >= edges[line])
        return ruined
