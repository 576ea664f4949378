"""The stretches of a lone continuous axis between V's jumps and its edges of ruin.

Where a stretch ends in a pole, V is interpolated against the power of the distance that it falls
by. For a cake, or a saver with a natural limit on debt, V is a straight line in that.
"""

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.grid import Grid, Place

# V falls from a seam's better end within this share of it.
_RAMP = 0.02


class Stretches:
    """Each array has an entry for each node.

    Attributes:
        first, last: the positions along the axis of the ends of the node's stretch.
        y: the node's coordinate for interpolation.
    """

    def __init__(self, grid: Grid, values: Array) -> None:
        ((j, x),) = grid.nodes.items()
        self._power, lines, i = grid.pole, grid.lines(values), np.arange(len(x))
        alive, seam = lines > -np.inf, np.isin(x, grid.seams)
        joined = alive[:, 1:] & alive[:, :-1] & ~seam[:-1]
        begins, ends = ~np.pad(joined, ((0, 0), (1, 0))), ~np.pad(joined, ((0, 0), (0, 1)))
        first = np.maximum.accumulate(np.where(begins, i, 0), -1)
        last = np.minimum.accumulate(np.where(ends, i, i[-1])[:, ::-1], -1)[:, ::-1]
        curved = alive & (last > first) & (grid.pole is not None)
        low = np.where(curved & (first > 0) & ~seam[first - 1], x[first - 1], -np.inf)
        high = np.where(curved & (last < i[-1]) & ~seam[last], x[(last + 1) % len(x)], np.inf)
        self.first, self.last, self._low, self._high = map(grid.flat, (first, last, low, high))
        stride, node = grid.strides[j], np.arange(grid.size)
        along = node // stride % len(x)
        self._x, self._seam = x[along], seam[along]
        self._width = np.diff(x, append=x[-1])[along]
        self.y = self._coordinate(node, self._x, 0.0)
        # A cell that ends in a pole goes on with the line of the cell beside it.
        above = np.minimum(node + stride, grid.size - 1)
        from_pole = (values == -np.inf) & (self._low[above] == self._x)
        to_pole = (along == self.last) & (self._high < np.inf)
        self._cell = node + stride * (from_pole.astype(int) - to_pole)
        after = np.minimum(self._cell + stride, grid.size - 1)
        self._rise = self.y[after] - self.y[self._cell]
        self._curved = np.isfinite(self._low[self._cell]) | np.isfinite(self._high[self._cell])
        self._curved &= along[self._cell] < self.last[self._cell]
        # Unless that line rises toward the pole.
        slope = values[after] - values[self._cell]
        self._rising = slope > 0
        self._least = np.where(from_pole & (slope > 0), -np.inf, 0.0)
        self._most = np.where(to_pole & (slope < 0), np.inf, 1.0)

    def _coordinate(self, node: Array, x: Array, further: Numbers) -> Array:
        """That of the places `further` beyond x, in the stretches of these nodes."""
        y, plain = 0.0, True
        for side, ends in ((1, self._low), (-1, self._high)):
            if self._power is not None and np.isfinite(ends).any():
                distance = np.maximum(side * (x - ends[node] + further), 0)
                own = distance**self._power / self._power if self._power else np.log(distance)
                there = distance < np.inf
                y, plain = y + side * np.where(there, own, 0.0), plain & ~there
        return np.where(plain, x + further, y)

    def place(self, place: Place) -> tuple[Array, Array]:
        """The cell that serves each place, and the share of the way along it in y."""
        node, (t,) = place
        node, t = np.broadcast_arrays(node, t)
        cell = self._cell[node]
        if self._curved.any():
            y = self._coordinate(cell, self._x[node], t * self._width[node])
            share = np.nan_to_num((y - self.y[cell]) / self._rise[node], posinf=1, neginf=0)
            share = np.clip(share, self._least[node], self._most[node])
            t = np.where(self._curved[node], share, t)
        if self._seam.any():
            # To miss a jump's better side by rounding costs next to nothing, but is never chosen.
            rising = self._rising[node]
            fall = np.minimum(np.where(rising, 1 - t, t) / _RAMP, 1) ** 3
            t = np.where(self._seam[node], np.where(rising, 1 - fall, fall), t)
        return cell.astype(np.int32), t
