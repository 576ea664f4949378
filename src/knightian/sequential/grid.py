"""The situations at which V is kept, and V between them.

Along a continuous axis V is the cubic through four nodes, with its two second differences limited
by each other as in van Leer's schemes. So it is exact for a parabola and does not ring at a kink.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.sequential.states import States

# The first number of cells along each of one, two and three continuous axes.
_FIRST_CELLS = (16, 8, 4)
MOST_AXES = len(_FIRST_CELLS)
# A second difference may be this many times its neighbour before it counts as a kink.
_LIMIT = 2.0
# The slope at a kink turns this many times faster than beside it.
_SUDDEN = 16
# No cell is more than this many times as wide as the next, or the cubic would magnify errors.
_GRADING = 2.5
# A cell is not split below this share of the size of its ends, or below the second number.
_NARROWEST, _NARROWEST_AT_ZERO = 1e-13, 1e-50
# An end cell that is to be cut in this many parts is also halved this many times.
MANY_PARTS, _HALVINGS = 8, 12
# States that differ by this share of the largest are the same but for rounding.
SAME = 1e-12
# A place counts as ruined if the ruined corners of its cell have all but this much of its weight.
_SPARED = 1e-13


class Place(NamedTuple):
    """The node at each cell's lower corner, and the share of the way along each continuous axis."""

    node: Array
    shares: Sequence[Array] = ()


@dataclass(frozen=True, eq=False)
class Grid:
    """A product of axes: the state's coordinates, and then the belief as breaks of a stick.

    Attributes:
        nodes: those of each continuous axis, by its number. The others hold every whole number.
        models: how many chances a belief has, or 0.
        snaps: whether a state that misses a node by rounding is at that node.
    """

    states: States
    models: int
    nodes: dict[int, Array]
    snaps: bool = False

    @classmethod
    def around(cls, states: States, models: int, start: Array) -> "Grid":
        """Even cells with a node at the start, and finer toward it if the bounds are generous."""
        space, sticks = states.space, range(states.size, states.size + models - 1)
        ends = {
            j: (space.low[j], space.high[j]) for j in np.flatnonzero(states.continuous).tolist()
        }
        ends |= dict.fromkeys(sticks, (0.0, 1.0))
        nodes, first = {}, [*start[: states.size], *_sticks(start[states.size :])]
        for j, (low, high) in ends.items():
            x = np.linspace(low, high, _FIRST_CELLS[min(len(ends), MOST_AXES) - 1] + 1)
            while True:
                near = (x[:-1] <= first[j]) & (first[j] <= x[1:])
                if not (wide := near & (np.diff(x) > 4 * max(abs(first[j]), 1))).any():
                    break
                x = _split(x, 1 + wide)
            nodes[j] = _through(x, np.array([first[j]]))
        return cls(states, models, nodes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        space = self.states.space
        axes = range(self.states.size + max(self.models - 1, 0))
        return tuple(
            len(self.nodes[j]) if j in self.nodes else int(space.high[j] - space.low[j]) + 1
            for j in axes
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def strides(self) -> list[int]:
        return [math.prod(self.shape[j + 1 :]) for j in range(len(self.shape))]

    def axis(self, j: int) -> Array:
        if j in self.nodes:
            return self.nodes[j]
        return self.states.space.low[j] + np.arange(self.shape[j])

    @cached_property
    def situations(self) -> Array:
        axes = np.meshgrid(*map(self.axis, range(len(self.shape))), indexing="ij", copy=False)
        columns, left = [own.ravel() for own in axes], np.ones(self.size)
        for j in range(self.states.size, len(columns)):
            columns[j], left = left * columns[j], left * (1 - columns[j])
        columns += [left] * bool(self.models)
        return np.stack(columns, -1) if columns else np.empty((1, 0))

    def between(self, j: int) -> "Grid":
        """The middles of the cells along one axis."""
        return replace(self, nodes=self.nodes | {j: self.nodes[j][1:] / 2 + self.nodes[j][:-1] / 2})

    def through(self, situations: Array) -> "Grid":
        """A grid with a node at each of these states, which rounding cannot miss."""
        nodes = {j: _through(x, situations[:, j]) for j, x in self.nodes.items()}
        return replace(self, nodes=nodes, snaps=True)

    def split(self, parts: dict[int, Array]) -> "Grid":
        """Each cell in so many parts. An end cell that needs many may hold a pole, as log has at
        0, and is then halved toward that end again and again."""
        nodes = {j: _split(x, parts[j]) for j, x in self.nodes.items()}
        for j, end in itertools.product(nodes, (0, -1)):
            for _ in range(_HALVINGS * (parts[j][end] >= MANY_PARTS)):
                halved = np.ones(len(nodes[j]) - 1, int)
                halved[end] = 2
                nodes[j] = _split(nodes[j], halved)
        return replace(self, nodes=nodes)

    @cached_property
    def volumes(self) -> Array:
        """The share of all the situations that each node stands for."""
        found = np.ones(self.shape)
        for j, x in self.nodes.items():
            widths = np.diff(x, prepend=x[0]) + np.diff(x, append=x[-1])
            found *= widths.reshape(-1, *[1] * (len(self.shape) - j - 1))
        return found.ravel() / found.sum()

    def place(self, after: Sequence[Array]) -> Place:
        """Where these situations are. Their coordinates come as arrays that broadcast."""
        size = self.states.size
        node, shares = None, []
        for j, x in enumerate([*after[:size], *_sticks(after[size:])]):
            if j in self.nodes:
                own = self.nodes[j]
                cell = np.searchsorted(own[1:-1], x, "right").astype(np.int32)
                share = (x - own[cell]) / np.diff(own)[cell]
                if self.snaps:
                    miss = np.abs(share - share.round()) * np.diff(own)[cell]
                    share = np.where(miss <= SAME * np.abs(own).max(), share.round(), share)
                shares.append(share)
            else:
                low = self.states.space.low[j]
                cell = (x - low if low else x).astype(np.int32)
            cell *= self.strides[j] if self.strides[j] > 1 else np.int32(1)
            node = cell if node is None else node + cell
        return Place(np.zeros((1, 1, 1), np.int32) if node is None else node, shares)

    def locate(self, situations: Array) -> Place:
        node, shares = self.place(list(situations.T))
        return Place(np.broadcast_to(node.reshape(-1), len(situations)), shares)

    def corners(self, place: Place) -> Iterator[tuple[Array, Array, tuple[int, ...]]]:
        """Each corner's node and multilinear weight, and its side along each continuous axis."""
        sides = [(1 - t, t) for t in place.shares]
        for corner in itertools.product((0, 1), repeat=len(sides)):
            offset = sum(self.strides[j] * side for j, side in zip(self.nodes, corner, strict=True))
            weight = math.prod(own[side] for own, side in zip(sides, corner, strict=True))
            yield place.node + offset if offset else place.node, weight, corner


def _can_split(x: Array) -> Array:
    """Which of the cells between these nodes are wider than rounding."""
    size = np.maximum(np.abs(x[1:]), np.abs(x[:-1]))
    return np.diff(x) > np.maximum(_NARROWEST * size, _NARROWEST_AT_ZERO)


def _split(x: Array, parts: Array) -> Array:
    """Each cell in so many equal parts, and then halved until the widths are graded."""
    while ((parts := np.where(_can_split(x), parts, 1)) > 1).any():
        cell = np.arange(len(parts)).repeat(parts)
        step = np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]
        x = np.r_[x[cell] + np.diff(x)[cell] * step / parts[cell], x[-1]]
        parts = 1 + _too_wide(x)
    return x


def _too_wide(x: Array) -> Array:
    widths = np.diff(x)
    return widths > _GRADING * np.minimum(np.r_[np.inf, widths[:-1]], np.r_[widths[1:], np.inf])


def _through(old: Array, wanted: Array) -> Array:
    """Nodes at the wanted places, and those of the old ones that are not in their way."""
    x = np.unique(np.r_[wanted, old[[0, -1]]])
    x = x[np.r_[True, np.diff(x) > SAME * np.abs(x).max()]]
    x[-1] = old[-1]
    x = np.union1d(x, old[np.abs(old[:, None] - x).min(-1) > np.gradient(old) / 3])
    return _split(x, 1 + _too_wide(x))


def _sticks(belief: Sequence[Array]) -> list[Array]:
    """Each model's chance, given that it is none of those before it."""
    return [np.nan_to_num(belief[k] / sum(belief[k:])) for k in range(len(belief) - 1)]


class _Bend(NamedTuple):
    """For each node, the two second differences of the cell that it begins along one axis. Each
    is a `factor` times the one at a `source` node. `mix` makes them the cubic's terms."""

    sources: tuple[Array, Array]
    factors: tuple[Array, Array]
    mix: tuple[Array, Array]


class Values:
    """V anywhere, from its values at a grid's nodes.

    A cell with a ruined corner takes that corner's value from its neighbours. Otherwise the ruin
    of having nothing at all would spread to every stock that must run down toward it.
    """

    def __init__(self, grid: Grid, values: Array) -> None:
        self.grid, self.values = grid, values
        self.ruined = values == -np.inf
        self.any_ruin = bool(self.ruined.any())
        self.source = self._neighbours() if self.any_ruin else None
        self.filled = (
            values if self.source is None else np.where(self.ruined, 0, values)[self.source]
        )
        self._bends, self.terms = [], [self.filled]
        for j in grid.nodes:
            nodes, weights = self._differences(j)
            second: Array = sum(w * self.filled[own] for own, w in zip(nodes, weights, strict=True))
            self._bends.append(bend := self._bend(j, second))
            a, b = (f * second[s] for s, f in zip(bend.sources, bend.factors, strict=True))
            self.terms += [a + share * (b - a) for share in bend.mix]

    def _along(self, j: int) -> Array:
        return np.arange(self.grid.size) // self.grid.strides[j] % self.grid.shape[j]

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
        x, stride, i = self.grid.nodes[j], self.grid.strides[j], self._along(j)
        middle = np.clip(i, 1, len(x) - 2)
        node = np.arange(len(i)) + (middle - i) * stride
        left, right = x[middle] - x[middle - 1], x[middle + 1] - x[middle]
        weights = [1 / (left * (left + right)), -1 / (left * right), 1 / (right * (left + right))]
        return [node - stride, node, node + stride], weights

    def _bend(self, j: int, second: Array) -> _Bend:
        x, stride, i = self.grid.nodes[j], self.grid.strides[j], self._along(j)
        cell, last = np.minimum(i, len(x) - 2), len(x) - 2
        # A cell at an end has the second differences of the next one, and extrapolates them.
        inner = np.clip(cell, 1, last - 1)
        first = np.arange(len(i)) + (inner - i) * stride
        pair = first, first + stride
        a, b = second[pair[0]], second[pair[1]]
        square = np.where(a * b > 0, np.diff(x)[cell] ** 2, 0.0)
        limited = np.abs(a) > _LIMIT * np.abs(b), np.abs(b) > _LIMIT * np.abs(a)
        span = x[inner + 2] - x[inner - 1]
        # The cubic is the chord plus (x − x₀)(x − x₁) times a term that is linear in x.
        shift = x[cell] + x[cell + 1] - x[inner] - x[inner + 1] - x[inner - 1]
        return _Bend(
            (np.where(limited[0], pair[1], pair[0]), np.where(limited[1], pair[0], pair[1])),
            (square * np.where(limited[0], _LIMIT, 1), square * np.where(limited[1], _LIMIT, 1)),
            ((x[cell] + shift) / span, (x[cell + 1] + shift) / span),
        )

    def stencil(self, place: Place) -> Iterator[tuple[int, Array, Array]]:
        """V at these places as a sum: which of the `terms`, at which nodes, with what weight."""
        bows = [t * (t - 1) for t in place.shares]
        strides = [self.grid.strides[j] for j in self.grid.nodes]
        for node, weight, corner in self.grid.corners(place):
            yield 0, node, weight
            for d, (side, bow) in enumerate(zip(corner, bows, strict=True)):
                yield 1 + 2 * d + side, node - strides[d] if side else node, weight * bow

    def at(self, place: Place) -> Array:
        if not place.shares:
            return self.values.take(place.node)
        if len(place.shares) == 1:  # The same sum, with a third of the arithmetic.
            t, (flat, left, right) = place.shares[0], self.terms
            rise = np.roll(flat, -self.grid.strides[next(iter(self.grid.nodes))]) - flat
            found = (right - left).take(place.node) * t
            for term in (2 * left - right, rise - left):
                found += term.take(place.node)
                found *= t
            found += flat.take(place.node)
        else:
            found = sum(self.terms[k].take(node) * w for k, node, w in self.stencil(place))
        if self.any_ruin:
            lost = sum(self.ruined.take(node) * w for node, w, _ in self.grid.corners(place))
            found = np.where(lost > 1 - _SPARED, -np.inf, found)
        return found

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
