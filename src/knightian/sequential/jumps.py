"""Where V jumps along a lone continuous state, so that a seam of two nodes can hold each jump."""

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups
from knightian.sequential.features import may_jump, state_jumps
from knightian.sequential.grid import Grid
from knightian.sequential.line import tidy
from knightian.sequential.step import FEWEST_PARTS, MOST_CUTS, PARTS, Step, cuts
from knightian.sequential.values import Values

# A jump counts from this share of V's spread. It keeps this much of its size as its bracket closes.
_LEAST_JUMP, _KEPT = 1e-4, 0.25
# V is found this many times more finely than the least jump, so that the search's error is not one.
FINER = 100
# A jump stands out by this factor, which is more than any parabola does.
_STEEP = 3
# V's spread is between these quantiles, which leave out the values beside a pole.
_USUAL = 0.1, 0.9


def with_jumps_of(backups: Backups, later: Values, grid: Grid) -> Grid:
    """With no last period, a grid with seams where a step from this V jumps. Only the cells
    that are steep between two gentler ones are searched, since each round looks again."""
    if not may_jump(backups.model, grid.situations, backups.options, 0):
        return grid
    step = Step(backups, later.grid, later, later.grid, 0)
    values = later.grid.lines(later.values)
    slopes = np.diff(values) / np.diff(step.x)
    turns = np.pad(np.diff(slopes), ((0, 0), (1, 1)), constant_values=np.nan)
    beside = np.pad(np.abs(slopes), ((0, 0), (1, 1)))
    steep = np.abs(slopes) > _STEEP * np.fmin(beside[:, :-2], beside[:, 2:])
    steep &= ~(turns[:, 1:] * turns[:, :-1] >= 0)
    return grid.pinned(np.empty(0), _jumps(step, values, steep))


def seeded(step: Step) -> Grid:
    """With a seam on each side of the functions' own jumps, which a cell could hide in pairs."""
    places = state_jumps(step.backups.model, step.grid, step.backups.options, step.period)
    width = step.seam(places)
    places = tidy(places, width / 2)
    x = np.clip(places[:, None] + width[:, None] * np.arange(-1, 2), *step.x[[0, -1]])
    seams = np.r_[x[:, :2], x[:, 1:]]
    new = (seams[:, 0] < seams[:, 1]) & ~np.isin(seams[:, 0], step.grid.seams)
    return step.grid.pinned(np.empty(0), seams[new])


def with_jumps(step: Step, values: Array) -> Grid:
    return step.grid.pinned(np.empty(0), _jumps(step, values))


def least_jump(values: Array) -> float:
    return _LEAST_JUMP * _spread(values)


def _spread(values: Array) -> float:
    alive = values[values > -np.inf]
    if not len(alive):
        return 0.0
    return float(np.ptp(np.quantile(alive, _USUAL)) or np.ptp(alive))


def _jumps(step: Step, values: Array, cells: Array | bool = True) -> Array:
    """The seams of new jumps. As a cell is cut again and again, what one part rises by more than
    the others soon fades, unless it is a jump."""
    least = least_jump(values)
    cells = cells & np.isfinite(np.diff(values)) & ~np.isin(step.x[:-1], step.grid.seams)
    line, cell = np.nonzero(cells)
    ends, excess = step.x[cell[:, None] + np.arange(2)], np.zeros(len(line))
    found = [(line[:0], ends[:0])]
    while least and len(line):
        x = cuts(ends, PARTS if excess.any() else FEWEST_PARTS)
        # The last parts are half a seam wide. Finer ones would see a later seam as a slope.
        fine, parts = step.seam(ends[:, :1]) / 2, x.shape[1] - 1
        last = np.diff(ends) <= parts * fine
        x = np.clip(np.where(last, ends[:, :1] + fine * np.arange(parts + 1), x), *step.x[[0, -1]])
        rises = np.diff(step(line, x, least / FINER))
        own = np.nan_to_num(np.abs(rises - np.median(rises, -1, keepdims=True)), posinf=0)
        own[x[:, :-1] >= ends[:, 1:]] = 0
        enough = np.maximum(_KEPT * excess, _STEEP * np.median(own, -1))
        row, part = np.nonzero(own > np.maximum(least, enough)[:, None])
        largest = np.argsort(-own[row, part])[: MOST_CUTS // FEWEST_PARTS]
        row, part = row[largest], part[largest]
        ends, done = x[row[:, None], part[:, None] + np.arange(2)], last[row, 0]
        found.append((line[row[done]], ends[done]))
        line, ends, excess = line[row[~done]], ends[~done], own[row, part][~done]
    line, ends = map(np.concatenate, zip(*found, strict=True))
    if not len(line):
        return ends
    width = step.seam(ends[:, 0])
    middle = tidy(ends.mean(-1), width / 2)
    x = np.clip(middle[:, None] + width[:, None] * np.arange(-1, 2), *step.x[[0, -1]])
    rises = np.abs(np.diff(step(line, x, least / FINER)))
    # One that is not at a round number may be on either side of the middle.
    row, side = np.nonzero(rises > least)
    seams = np.unique(x[row[:, None], side[:, None] + np.arange(2)], axis=0)
    return seams[seams[:, 0] < seams[:, 1]]
