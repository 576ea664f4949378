"""The situations at which V is kept."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.states import States

# The first number of cells along each of one, two and three continuous axes.
_FIRST_CELLS = (16, 8, 4)
MOST_AXES = len(_FIRST_CELLS)
# No cell is more than this many times as wide as the next, or the cubic would magnify errors.
_GRADING = 2.5
# A cell is not split below this share of the size of its ends, or below the second number.
_NARROWEST, _NARROWEST_AT_ZERO = 1e-13, 1e-50
# An end cell that is to be cut in this many parts is also halved this many times.
MANY_PARTS, _HALVINGS = 8, 12
# A new node may move by this share of its cell. Repeated halving then meets any round number.
_NUDGE = 1 / 3
# States that differ by this share of the largest are the same but for rounding.
SAME = 1e-12
# Cells beside the start are halved to this many times its size, so that bounds do not set the
# scale.
_WIDEST_AT_START = 4
# An old node within one such part of a cell of a new one gives way, since a sliver upsets the
# cubics.
_CLEAR_OF_PIN, _CLEAR_OF_WANTED = 4, 3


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
        seams: on a lone continuous axis, the lower ends of the tiny cells across which V may jump.
        pins: the nodes there that are at an edge of ruin or a seam, and so must stay.
        pole: the power of the distance, or 0 for its log, by which V falls to −∞ at such an edge.
    """

    states: States
    models: int
    nodes: dict[int, Array]
    snaps: bool = False
    seams: tuple[float, ...] = ()
    pins: tuple[float, ...] = ()
    pole: float | None = None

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
                if not (
                    wide := near & (np.diff(x) > _WIDEST_AT_START * max(abs(first[j]), 1))
                ).any():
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

    def line_of(self, node: Array) -> Array:
        """Which of the lines along a lone continuous axis each node is on."""
        (j,) = self.nodes
        return node // (self.strides[j] * self.shape[j]) * self.strides[j] + node % self.strides[j]

    def between(self, j: int) -> "Grid":
        """The middles of the cells along one axis."""
        return replace(self, nodes=self.nodes | {j: self.nodes[j][1:] / 2 + self.nodes[j][:-1] / 2})

    def through(self, situations: Array) -> "Grid":
        """A grid with a node at each of these states, which rounding cannot miss."""
        nodes = {j: _through(x, situations[:, j]) for j, x in self.nodes.items()}
        return replace(self, nodes=nodes, snaps=True)

    def pinned(self, edges: Array, seams: Array) -> "Grid":
        """With nodes at these edges and at both ends of these seams, and no others close by."""
        ((j, old),) = self.nodes.items()
        pins = np.unique(np.r_[self.pins, edges, seams.ravel()])
        if len(pins) == len(self.pins) and not len(seams):
            return self
        apart = np.abs(old[:, None] - pins).min(-1) > np.gradient(old) / _CLEAR_OF_PIN
        x = np.unique(np.r_[pins, old[apart], old[[0, -1]]])
        lower = x[((seams[:, :1] <= x) & (x < seams[:, 1:])).any(0)]
        own = tuple(np.union1d(self.seams, lower).tolist())
        x = _split(x, 1 + _too_wide(x, own), own)
        return replace(self, nodes={j: x}, seams=own, pins=tuple(pins.tolist()))

    def lines(self, flat: Array) -> Array:
        """An array over the nodes, with a row for each line along the lone continuous axis."""
        (j,) = self.nodes
        return np.moveaxis(flat.reshape(self.shape), j, -1).reshape(-1, self.shape[j])

    def flat(self, lines: Array) -> Array:
        """The inverse of `lines`."""
        (j,) = self.nodes
        shape = *self.shape[:j], *self.shape[j + 1 :], self.shape[j]
        return np.moveaxis(lines.reshape(shape), -1, j).ravel()

    def split(self, parts: dict[int, Array]) -> "Grid":
        """Each cell in so many parts. An end cell that needs many may hold a pole, as log has at
        0, and is then halved toward that end again and again."""
        nodes = {j: _split(x, parts[j], self.seams) for j, x in self.nodes.items()}
        for j, end in itertools.product(nodes, (0, -1)):
            for _ in range(_HALVINGS * (parts[j][end] >= MANY_PARTS and self.pole is None)):
                halved = np.ones(len(nodes[j]) - 1, int)
                halved[end] = 2
                nodes[j] = _split(nodes[j], halved, self.seams)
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

    def corners(self, place: Place) -> Iterator[tuple[Array, Numbers, tuple[int, ...]]]:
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


def _split(x: Array, parts: Array, seams: Sequence[float] = ()) -> Array:
    """Each cell in so many equal parts, and then halved until the widths are graded."""
    while ((parts := np.where(_can_split(x) & ~np.isin(x[:-1], seams), parts, 1)) > 1).any():
        cell = np.arange(len(parts)).repeat(parts)
        step = np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]
        width = np.diff(x)[cell] / parts[cell]
        x = np.r_[np.where(step, _rounder(x[cell] + width * step, width), x[cell]), x[-1]]
        parts = 1 + _too_wide(x, seams)
    return x


def _rounder(x: Array, width: Array) -> Array:
    """A new node moves to a round number nearby, since V's kinks are often at sums of the user's
    own numbers, and one that is at a node costs nothing."""
    scale = 10.0 ** -np.ceil(np.log10(width))
    near = np.round(x * scale) / scale + 0.0
    return np.where(np.abs(near - x) <= _NUDGE * width, near, x)


def _too_wide(x: Array, seams: Sequence[float] = ()) -> Array:
    widths = np.where(np.isin(x[:-1], seams), np.inf, np.diff(x))
    return widths > _GRADING * np.minimum(np.r_[np.inf, widths[:-1]], np.r_[widths[1:], np.inf])


def _through(old: Array, wanted: Array) -> Array:
    """Nodes at the wanted places, and those of the old ones that are not in their way."""
    x = np.unique(np.r_[wanted, old[[0, -1]]])
    x = x[np.r_[True, np.diff(x) > SAME * np.abs(x).max()]]
    x[-1] = old[-1]
    x = np.union1d(x, old[np.abs(old[:, None] - x).min(-1) > np.gradient(old) / _CLEAR_OF_WANTED])
    return _split(x, 1 + _too_wide(x))


def _sticks(belief: Array | Sequence[Array]) -> list[Array]:
    """Each model's chance, given that it is none of those before it."""
    return [np.nan_to_num(belief[k] / sum(belief[k:])) for k in range(len(belief) - 1)]
