"""Where many functions cross zero, along many lines at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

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


class Crossings(NamedTuple):
    line: Array
    function: Array
    place: Array


def crossings(along: Along, grid: Array, precision: float, wanted: Array = True) -> Crossings:
    """The sign changes between the points of each line's `grid`, and those in pairs where a
    function dips across zero between them. `wanted` marks the functions of each line."""
    count, size = grid.shape
    values = along(np.arange(count).repeat(size), grid.ravel()).reshape(count, size, -1)
    values = np.where(wanted if wanted is True else wanted[:, None], values, np.nan)
    above, known = values > 0, ~np.isnan(values)
    changes = (above[:, 1:] != above[:, :-1]) & known[:, 1:] & known[:, :-1]
    line, cell, function = np.nonzero(changes)
    pair = cell[:, None] + np.arange(2)
    brackets = [
        (line, function, grid[line[:, None], pair], values[line[:, None], pair, function[:, None]])
    ]
    heights = np.abs(values)
    middle, before, after = heights[:, 1:-1], heights[:, :-2], heights[:, 2:]
    dips = (middle < (1 - _ROUNDING) * before) & (middle <= after) & (after > 0)
    # A dip that is shallow beside its height above zero cannot reach it.
    dips &= (np.maximum(before, after) > 1.5 * middle) & ~changes[:, 1:] & ~changes[:, :-1]
    if dips.any():
        brackets += _dips(along, grid, values, *np.nonzero(dips))
    line, function, ends, at_ends = map(np.concatenate, zip(*brackets, strict=True))
    return Crossings(line, function, _narrowed(along, line, function, ends, at_ends, precision))


def _own(along: Along, line: Array, function: Array, places: Array) -> Array:
    width = places.shape[1]
    values = along(line.repeat(width), places.ravel())
    return values[np.arange(places.size), function.repeat(width)].reshape(places.shape)


def _dips(
    along: Along, grid: Array, values: Array, line: Array, cell: Array, function: Array
) -> list[tuple[Array, Array, Array, Array]]:
    """The brackets on each side of the dips that do cross zero."""
    sides = cell[:, None] + np.array([0, 2])
    outer, at_outer = grid[line[:, None], sides], values[line[:, None], sides, function[:, None]]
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
        fine = np.maximum(precision, 4 * np.spacing(np.abs(ends).max(-1, initial=0)))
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
