"""Where many functions cross zero, along many lines at once."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array

# From lines and a place on each, to a row of the functions' values for each.
Along: TypeAlias = Callable[[Array, Array], Array]

# Each step tries these shares of a bracket, and the secant's root moved by these shares. So a
# straight line takes two or three steps, and a staircase a step for each factor of four.
_SECTIONS, _BESIDE = np.array([0.25, 0.5, 0.75]), np.array([-1e-2, -1e-7, 1e-7, 1e-2])
_MOST_STEPS = 26
# A dip toward zero is narrowed by a factor of four this many times, to about 1e-8 of a cell.
_DIP_STEPS, _DIP_SHARES = 13, np.linspace(0, 1, 9)
# A function must fall by more than rounding to have a dip.
_ROUNDING = 1e-9
# A function is not yet resolved where it turns this often within this many points on either side.
_TURNS, _WINDOW = 3, 6
# Such a cell is cut at these shares, which are uneven so that no period can keep time with them.
_UNEVEN = np.array([0.21, 0.53, 0.72])
# A cell of a bent function that holds one crossing or dip may hold more, so it is cut this often.
_ZOOMS = 2
# A scan holds at most about this many values.
_MOST_VALUES = 2**20
# A dip may reach zero only if a neighbour is this many times as high as its bottom.
_DEEP = 1.5
# Once there is room to zoom on under one cell in this many, another round would show little.
_WORTH_A_ROUND = 16
# A bracket of this many roundings has no room left for a point between its ends.
_CLOSED = 4


class Crossings(NamedTuple):
    """`unresolved` holds the lines and the ends of the cells that may hide more crossings."""

    line: Array
    function: Array
    place: Array
    unresolved: tuple[Array, Array]


class _Scan(NamedTuple):
    """Points in order along each line, with a row of the functions' values for each."""

    line: Array
    place: Array
    values: Array

    @property
    def cells(self) -> Array:
        """Which neighbours are on one line."""
        return self.line[1:] == self.line[:-1]

    def changes_and_dips(self) -> tuple[Array, Array]:
        above, known, cells = self.values > 0, ~np.isnan(self.values), self.cells[:, None]
        changes = (above[1:] != above[:-1]) & known[1:] & known[:-1] & cells
        heights, plain = np.abs(self.values), cells & ~changes
        middle, before, after = heights[1:-1], heights[:-2], heights[2:]
        dips = (middle < (1 - _ROUNDING) * before) & (middle <= after) & (after > 0)
        # A dip that is shallow beside its height above zero cannot reach it.
        return changes, dips & (np.maximum(before, after) > _DEEP * middle) & plain[1:] & plain[:-1]

    def wavy(self) -> Array:
        """The cells among which a function turns again and again, within its swing of zero."""
        steps = np.diff(self.values, axis=0)
        real = (np.abs(steps) > _ROUNDING * np.abs(self.values[1:])) & self.cells[:, None]
        turns = ((steps[1:] > 0) != (steps[:-1] > 0)) & real[1:] & real[:-1]
        found = np.zeros(len(steps), bool)
        if turns.sum(0).max(initial=0) < _TURNS:
            return found
        every = np.arange(len(steps))
        first, last = (np.searchsorted(self.line, self.line[:-1], s) for s in ("left", "right"))
        low, high = np.maximum(every - _WINDOW, first), np.minimum(every + _WINDOW, last - 2)
        counted = np.cumsum(np.pad(turns, ((1, 0), (0, 0))), 0)
        cell, function = np.nonzero(counted[high] - counted[np.minimum(low, high)] >= _TURNS)
        around = cell[:, None] + np.arange(-_WINDOW, _WINDOW + 2)
        own = self.values[np.clip(around, low[cell, None], high[cell, None] + 1), function[:, None]]
        found[cell[~(np.abs(own).min(-1) > 2 * np.ptp(own, axis=-1))]] = True
        return found & self.cells

    def cut(self, cells: Array, along: Along) -> "_Scan":
        low, high = self.place[cells, None], self.place[cells + 1, None]
        line, place = self.line[cells].repeat(len(_UNEVEN)), (low + (high - low) * _UNEVEN).ravel()
        new, at = (line, place, along(line, place)), cells.repeat(len(_UNEVEN)) + 1
        return _Scan(*(np.insert(old, at, own, 0) for old, own in zip(self, new, strict=True)))


def crossings(
    along: Along,
    grid: Array,
    precision: float,
    wanted: Array | Literal[True] = True,
    bent: bool = False,
    likely: Array | bool = True,
) -> Crossings:
    """The sign changes between the points of each line's `grid`, and those in pairs where a
    function dips across zero between them. `wanted` marks the functions of each line, and `bent`
    says that some are not known to be monotone. A function that turns many times is followed only
    between the first and the last of each line's `likely` points."""

    def masked(lines: Array, places: Array) -> Array:
        values = along(lines, places)
        return values if wanted is True else np.where(wanted[lines], values, np.nan)

    line = np.arange(len(grid)).repeat(grid.shape[1])
    scan = _Scan(line, grid.ravel(), masked(line, grid.ravel()))
    span = np.stack([side * np.where(likely, side * grid, -np.inf).max(-1) for side in (-1, 1)])
    scan, left = _resolved(scan, masked, precision, _ZOOMS * bent, span)

    def bracket(marked: Array, width: int) -> tuple[Array, Array, Array, Array]:
        point, function = np.nonzero(marked)
        pair = point[:, None] + np.array([0, width])
        return scan.line[point], function, scan.place[pair], scan.values[pair, function[:, None]]

    changes, dips = scan.changes_and_dips()
    brackets = [bracket(changes, 1)]
    if dips.any():
        brackets += _dips(along, *bracket(dips, 2))
    line, function, ends, at_ends = map(np.concatenate, zip(*brackets, strict=True))
    places = _narrowed(along, line, function, ends, at_ends, precision)
    unresolved = scan.line[left], scan.place[left[:, None] + np.arange(2)]
    return Crossings(line, function, places, unresolved)


def _resolved(
    scan: _Scan, along: Along, precision: float, zooms: int, span: Array
) -> tuple[_Scan, Array]:
    """The scan with enough points to show every turn, and the cells that are left without. Where
    room is short, those nearest to the middle of their line's `span` come first."""
    while True:
        low, high = span[:, scan.line[1:]]
        wide = np.diff(scan.place) > precision
        wavy = scan.wavy() & wide
        wanted = wavy & (scan.place[:-1] >= low) & (scan.place[1:] <= high)
        if zooms > 0:
            changes, dips = (own.any(-1) for own in scan.changes_and_dips())
            wanted |= (changes | np.r_[dips, False] | np.r_[False, dips]) & wide & ~wavy
        cells, zooms = np.flatnonzero(wanted), zooms - 1
        room = max(_MOST_VALUES // scan.values.shape[1] - len(scan.line), 0) // len(_UNEVEN)
        if not len(cells) or (
            zooms < 0 and room < len(scan.line) // _WORTH_A_ROUND + span.shape[1]
        ):
            return scan, np.flatnonzero(wavy)
        if zooms < 0 and 2 * len(cells) > room:
            distances = np.abs(scan.place[cells] - (low + high)[cells] / 2)
            cells = np.sort(cells[np.argsort(distances)[: max(room // 2, span.shape[1])]])
        scan = scan.cut(cells, along)


def _own(along: Along, line: Array, function: Array, places: Array) -> Array:
    width = places.shape[1]
    values = along(line.repeat(width), places.ravel())
    return values[np.arange(places.size), function.repeat(width)].reshape(places.shape)


def _dips(
    along: Along, line: Array, function: Array, outer: Array, at_outer: Array
) -> list[tuple[Array, Array, Array, Array]]:
    """The brackets on each side of the dips that do cross zero."""
    sign, ends, every = np.where(at_outer[:, :1] > 0, 1, -1), outer, np.arange(len(line))[:, None]
    for _ in range(_DIP_STEPS):
        places = ends[:, :1] + np.diff(ends) * _DIP_SHARES
        heights = np.nan_to_num(sign * _own(along, line, function, places), nan=np.inf)
        least = heights.argmin(-1)[:, None]
        place, height = places[every, least], heights[every, least]
        if ((height < 0) | (np.ptp(heights, axis=-1, keepdims=True) < height / 2)).all():
            break
        ends = places[every, np.clip(least + np.array([-1, 1]), 0, len(_DIP_SHARES) - 1)]
    kept, depth = height[:, 0] < 0, sign * height
    halves = (
        (np.c_[outer[:, 0], place], np.c_[at_outer[:, 0], depth]),
        (np.c_[place, outer[:, 1]], np.c_[depth, at_outer[:, 1]]),
    )
    return [(line[kept], function[kept], own[kept], at[kept]) for own, at in halves]


def _narrowed(
    along: Along, line: Array, function: Array, ends: Array, values: Array, precision: float
) -> Array:
    for _ in range(_MOST_STEPS):
        fine = np.maximum(precision, _CLOSED * np.spacing(np.abs(ends).max(-1, initial=0)))
        if not len(busy := np.flatnonzero(ends[:, 1] - ends[:, 0] > fine)):
            break
        own, at = ends[busy], values[busy]
        secant = np.nan_to_num(at[:, :1] / (at[:, :1] - at[:, 1:]), nan=0.5)
        shares = np.sort(np.c_[np.clip(secant + _BESIDE, 0, 1), _SECTIONS + 0 * secant])
        inner = own[:, :1] + np.diff(own) * shares
        places = np.c_[own[:, 0], inner, own[:, 1]]
        found = np.c_[at[:, 0], _own(along, line[busy], function[busy], inner), at[:, 1]]
        first = ((found > 0) != (at[:, :1] > 0)).argmax(-1)[:, None] + np.array([-1, 0])
        ends[busy], values[busy] = (np.take_along_axis(a, first, -1) for a in (places, found))
    secant = np.nan_to_num(values[:, 0] / (values[:, 0] - values[:, 1]), nan=0.5)
    return ends[:, 0] + (ends[:, 1] - ends[:, 0]) * secant
