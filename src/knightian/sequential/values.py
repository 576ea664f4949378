"""V between the nodes of a grid.

Along a continuous axis V is the cubic through four nodes, with its two second differences limited
by each other as in van Leer's schemes. So it is exact for a parabola and does not ring at a kink.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array, Numbers
from knightian.sequential.grid import Grid, Place
from knightian.sequential.stretches import Stretches

# A second difference may be this many times its neighbour before it counts as a kink.
_LIMIT = 2.0
# The slope at a kink turns this many times faster than beside it.
_SUDDEN = 16
# A place counts as ruined if the ruined corners of its cell have all but this much of its weight.
_SPARED = 1e-13
# A rise across a seam is no jump below this share of the spread of V.
_SLIGHT = 1e-8
# V's spread is between these quantiles, which leave out the values beside a pole.
_USUAL = 0.95, 0.05


class _Bend(NamedTuple):
    """For each node, the two second differences of the cell that it begins along one axis. Each
    is a `factor` times the one at a `source` node. `mix` makes them the cubic's terms."""

    sources: tuple[Array, Array]
    factors: tuple[Array, Array]
    mix: tuple[Array, Array]


class Values:
    """V anywhere, from its values at a grid's nodes.

    A cell with a ruined corner takes that corner's value from its neighbours. Otherwise the ruin
    of having nothing at all would spread to every stock that must run down toward it. Where the
    grid knows of a pole or of jumps, V is taken stretch by stretch.
    """

    def __init__(self, grid: Grid, values: Array) -> None:
        self.grid, self.values = grid, values
        self.ruined = values == -np.inf
        self.any_ruin = bool(self.ruined.any())
        self.source = self._neighbours() if self.any_ruin else None
        self.filled = (
            values if self.source is None else np.where(self.ruined, 0, values)[self.source]
        )
        broken = grid.seams or (grid.pole is not None and self.any_ruin)
        self.stretches = Stretches(grid, values) if broken else None
        self._bends, self.terms = [], [self.filled]
        for j in grid.nodes:
            nodes, weights = self._differences(j)
            second = reduce(np.add, map(np.multiply, weights, map(self.filled.take, nodes)))
            if self.stretches is not None:
                second = np.nan_to_num(second, posinf=0, neginf=0)
            self._bends.append(bend := self._bend(j, second))
            a, b = (f * second[s] for s, f in zip(bend.sources, bend.factors, strict=True))
            self.terms += [a + share * (b - a) for share in bend.mix]

    def _along(self, j: int) -> Array:
        return np.arange(self.grid.size) // self.grid.strides[j] % self.grid.shape[j]

    def _extent(self, j: int) -> tuple[Array, Array | int, Array | int]:
        """Each node's coordinate, and the first and the last node of its stretch along the axis."""
        if (own := self.stretches) is not None:
            return own.y, own.first, own.last
        return self.grid.nodes[j][self._along(j)], 0, self.grid.shape[j] - 1

    def _neighbours(self) -> Array:
        source, ruined = np.arange(self.grid.size), self.ruined.copy()
        for j in self.grid.nodes:
            i, before = self._along(j), ruined.copy()
            for step, inside in ((1, i + 1 < self.grid.shape[j]), (-1, i > 0)):
                rows = np.flatnonzero(ruined & inside)
                rows = rows[~before[rows + step * self.grid.strides[j]]]
                source[rows], ruined[rows] = source[rows + step * self.grid.strides[j]], False
        return source

    def _differences(self, j: int) -> tuple[list[Array], list[Array]]:
        """The three nodes and weights of the second divided difference nearest to each node."""
        (x, first, last), stride, i = self._extent(j), self.grid.strides[j], self._along(j)
        middle = np.clip(np.clip(i, first + 1, last - 1), 1, self.grid.shape[j] - 2)
        node = np.arange(len(i)) + (middle - i) * stride
        left, right = x[node] - x[node - stride], x[node + stride] - x[node]
        weights = [1 / (left * (left + right)), -1 / (left * right), 1 / (right * (left + right))]
        if self.stretches is not None:
            weights = [np.where(last - first > 2, own, 0.0) for own in weights]
        return [node - stride, node, node + stride], weights

    def _bend(self, j: int, second: Array) -> _Bend:
        (y, low, high), stride, i = self._extent(j), self.grid.strides[j], self._along(j)
        last, base = self.grid.shape[j] - 2, np.arange(len(i)) - i * stride
        cell = np.minimum(i, last)

        def x(position: Array) -> Array:
            return y[base + position * stride]

        # A cell at an end has the second differences of the next one, and extrapolates them.
        inner = np.clip(np.clip(cell, low + 1, high - 2), 1, last - 1)
        first = base + inner * stride
        pair = first, first + stride
        a, b = second[pair[0]], second[pair[1]]
        square = np.where((a * b > 0) & (cell < high), (x(cell + 1) - x(cell)) ** 2, 0.0)
        limited = np.abs(a) > _LIMIT * np.abs(b), np.abs(b) > _LIMIT * np.abs(a)
        span = np.where(square > 0, x(inner + 2) - x(inner - 1), np.inf)
        # The cubic is the chord plus (x − x₀)(x − x₁) times a term that is linear in x.
        shift = x(cell) + x(cell + 1) - x(inner) - x(inner + 1) - x(inner - 1)
        return _Bend(
            (np.where(limited[0], pair[1], pair[0]), np.where(limited[1], pair[0], pair[1])),
            (square * np.where(limited[0], _LIMIT, 1), square * np.where(limited[1], _LIMIT, 1)),
            ((x(cell) + shift) / span, (x(cell + 1) + shift) / span),
        )

    def straightened(self, place: Place, beyond: bool = False) -> Place:
        """These places as V is interpolated. Beside a pole that goes `beyond` the last node."""
        if self.stretches is None:
            return place
        node, t = self.stretches.place(place)
        return Place(node, [t if beyond else np.clip(t, 0, 1)])

    def stencil(self, place: Place) -> Iterator[tuple[int, Array, Numbers]]:
        """V at straightened places as a sum: which `terms`, at which nodes, with what weight."""
        bows = [np.minimum(t * (t - 1), 0) for t in place.shares]
        strides = [self.grid.strides[j] for j in self.grid.nodes]
        for node, weight, corner in self.grid.corners(place):
            yield 0, node, weight
            for d, (side, bow) in enumerate(zip(corner, bows, strict=True)):
                yield 1 + 2 * d + side, node - strides[d] if side else node, weight * bow

    def at(self, place: Place) -> Array:
        if not place.shares:
            return self.values.take(place.node)
        if len(place.shares) == 1:  # The same sum, with a third of the arithmetic.
            (node, (far,)), (flat, left, right) = self.straightened(place, True), self.terms
            t = far if self.stretches is None else np.clip(far, 0, 1)
            rise = np.roll(flat, -self.grid.strides[next(iter(self.grid.nodes))]) - flat
            found = (right - left).take(node) * t
            for term in (2 * left - right, rise - left):
                found += term.take(node)
                found *= t
            found += flat.take(node)
            if self.stretches is not None:
                found += (far - t) * rise.take(node)
        else:
            found = sum(self.terms[k].take(node) * w for k, node, w in self.stencil(place))
        if self.any_ruin:
            lost = sum(self.ruined.take(node) * w for node, w, _ in self.grid.corners(place))
            found = np.where(lost > 1 - _SPARED, -np.inf, found)
        return found

    @cached_property
    def landmarks(self) -> dict[int, Array]:
        """Along each axis, the edges of ruin and then the better ends of the jumps, by size."""
        found = {}
        for j, x in self.grid.nodes.items() if self.any_ruin or self.grid.seams else ():
            own = np.moveaxis(self.values.reshape(self.grid.shape), j, -1).reshape(-1, len(x))
            rises, seam = np.nan_to_num(np.diff(own)), np.isin(x[:-1], self.grid.seams)
            edge = np.diff(own == -np.inf)
            line, cell = np.nonzero(edge | (seam & (np.abs(rises) > _SLIGHT * self._spread)))
            order = np.argsort(-np.abs(rises[line, cell]), kind="stable")
            better = (rises[line, cell] > 0) == seam[cell]
            found[j] = pd.unique(x[cell + better][order])
        return found

    @property
    def _spread(self) -> float:
        return float(np.subtract(*np.quantile(self.filled, _USUAL)))

    def kinks(self, j: int) -> tuple[Array, Array]:
        """For each node, by how much the slope along one axis turns in the cell that it begins, and
        where. It is 0 unless that is far more than the cells on both sides would explain."""
        x, grid = self.grid.nodes[j], self.grid
        values, widths = np.moveaxis(self.filled.reshape(grid.shape), j, -1), np.diff(x)
        slopes = np.diff(values) / widths
        turns = np.diff(slopes)
        rates = np.abs(turns) / (widths[1:] + widths[:-1])
        own = np.abs(turns[..., 1:-2] + turns[..., 2:-1])
        smooth = np.maximum(rates[..., :-3], rates[..., 3:]) * widths[2:-2]
        share = np.nan_to_num(turns[..., 2:-1] / (turns[..., 1:-2] + turns[..., 2:-1]))
        found = np.zeros((2, *values.shape))
        found[0, ..., 2:-3] = np.where(own > _SUDDEN * smooth, own, 0)
        found[1, ..., 2:-3] = x[2:-3] + np.clip(share, 0, 1) * widths[2:-2]
        turn, place = np.moveaxis(found, -1, j + 1).reshape(2, -1)
        return turn, place

    def slopes(self) -> list[Any]:
        """Each of the `terms` as a sparse matrix times the values, with the limits held still."""
        from scipy import sparse

        size = self.grid.size
        every = np.arange(size)
        source = every if self.source is None else self.source

        def taking(nodes: Array, weights: Array) -> Any:
            return sparse.csr_array((weights, nodes, np.arange(size + 1)), (size, size))

        found = [taking(source, np.ones(size))]
        for j, bend in zip(self.grid.nodes, self._bends, strict=True):
            second = sum(map(taking, *self._differences(j))) @ found[0]
            a, b = (taking(s, f) @ second for s, f in zip(bend.sources, bend.factors, strict=True))
            found += [a + taking(every, share) @ (b - a) for share in bend.mix]
        return found
