"""The top of a function of one number, on many lines at once.

A scan finds the peaks. Each is narrowed by the vertex of a parabola, which suits a smooth top, and
by where the neighbouring chords meet, which is exact for a kink and bounds what is left to gain.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array

# From lines and a place on each, to the values there. −∞ marks a place that is not allowed.
Along: TypeAlias = Callable[[Array, Array], Array]

# An action with no bound is searched this far.
FURTHEST = 1e12
# A line this long is also scanned by ratios from 0, since its bounds may be merely generous.
_LONG, _RATIOS = 1e3, 10.0 ** np.arange(-2, 12)
# The scan looks this share inside each end, where a fixed cost often makes a jump.
_INSIDE = 1e-7
# A piece is tried this far along, since the scan may have been at its middle already.
_OFF_CENTRE = 0.5137
# From a guess, the first steps are these shares of its size.
_STEPS = np.array([-0.1, -0.003, 0.0, 0.003, 0.1])
# The most peaks of a scan that are climbed, and the most steps on each.
_PEAKS, _MOST_STEPS = 3, 40
# The vertex is tried with a neighbour on each side, this share of the bracket away.
_BESIDE = 0.03
# Shares of a cell to try where there is no parabola: beside an end, and toward ruin.
_FROM_END, _TO_RUIN = np.array([1e-3, 0.03, 0.25]), np.array([0.1, 0.9, 0.999])
# A step is at most this many times the width of the cell behind it.
_GROWTH = 16
# Differences below this share of a number are rounding.
_ROUNDING = 2e-14
# A guess near 0 takes its size from one such part of its range, or of 1.
_LEAST_SIZE_PARTS = 10
# Powers of ten up to this are exact as floats.
_MOST_DECIMALS = 22
# A piece gets a point of its own if it is wider than so many blurs, and has fewer points than a
# parabola needs.
_BLURS, _WELL_SEEN = 8, 3
# A bracket of so many roundings gives no slope. A try keeps within these shares of its bracket, so
# that the bracket always shrinks.
_NARROWEST, _MARGIN, _FAR_MARGIN = 1e3, 0.02, 0.98


class Lines(NamedTuple):
    """Each runs from `low` to `high`, which are NaN if nothing on it is allowed."""

    low: Array
    high: Array
    whole: bool


class Breaks(NamedTuple):
    """Where a function may jump, bend or leave its domain. Rounding may put each place out by its
    `blur`, which matters unless it is only a kink, whose blur is 0."""

    line: Array
    place: Array
    blur: Array


def scan(low: Array, high: Array, cells: int) -> Array:
    """Places along each line, in no order. NaN pads the rows that have fewer."""
    low, high = low[:, None], high[:, None]
    places = low + (high - low) * np.r_[_INSIDE, np.arange(cells) / cells, 1 - _INSIDE]
    if (long := high - low > _LONG).any():
        ratios = np.clip(0, low, high) + np.r_[-_RATIOS, 0, _RATIOS]
        ratios = np.where(long & (low < ratios) & (ratios < high), ratios, np.nan)
        places = np.hstack([places, ratios[:, ~np.isnan(ratios).all(0)]])
    return np.hstack([places, high])


def maximise(
    along: Along, lines: Lines, guess: Array, cells: int, tolerance: Array, breaks: Breaks | None
) -> Array:
    """The highest value on each line, to within its `tolerance` if the top is concave. A line
    with a `guess` is climbed from there, and one whose guess is NaN is first scanned,
    which takes in its `breaks` and each piece between them."""
    low, high, every = lines.low, lines.high, np.arange(len(guess))
    blind = np.isnan(guess)
    guess = np.clip(guess, low, high)
    size = np.minimum(
        high - low, np.maximum(np.abs(guess), np.minimum(high - low, 1) / _LEAST_SIZE_PARTS)
    )
    x = np.c_[low, high, guess[:, None] + size[:, None] * _STEPS]
    if blind.any():
        x = np.hstack([x, np.where(blind[:, None], scan(low, high, cells), np.nan)])
    best, walls = np.full(len(guess), -np.inf), np.empty((len(guess), 0))
    if breaks is not None and len(breaks.line):
        best = _at_jumps(along, lines, breaks)
        x, walls = _in_pieces(x, lines, breaks, blind)
    x, f = _merged(along, lines, every, x[:, :0], x[:, :0], x)
    best = np.maximum(best, np.fmax.reduce(f, -1, initial=-np.inf))
    # Each piece between two jumps has its own peaks.
    piece = sum((own[:, None] < x for own in walls.T), np.zeros(x.shape, int))
    level = np.where(np.isnan(f), -np.inf, f)
    before, after = (
        np.pad(np.where(np.diff(piece), -np.inf, own), ((0, 0), ends), constant_values=-np.inf)
        for own, ends in ((level[:, :-1], (1, 0)), (level[:, 1:], (0, 1)))
    )
    heights = np.where((f > before) & (f >= after), f, -np.inf)
    tops = np.argsort(-heights, -1, kind="stable")[:, :_PEAKS]
    line, rank = np.nonzero(np.take_along_axis(heights, tops, -1) > -np.inf)
    top = tops[line, rank]
    apart = piece[line] != piece[line, top, None]
    x, f = _window(np.where(apart, np.nan, x[line]), np.where(apart, np.nan, f[line]), top)
    for step in range(_MOST_STEPS):
        # Beside a pole a parabola only creeps, so every other step may then leap, as Brent's does.
        tries, gain = _tries(x, f, lines.whole, np.inf if step and step % 2 == 0 else _GROWTH)
        enough = np.maximum(tolerance[line], _ROUNDING * np.abs(f[:, 2]))
        if not (busy := f[:, 2] + gain > best[line] + enough).any():
            break
        line, x, f = line[busy], x[busy], f[busy]
        bracket = np.fmin(x[:, 1:2], x[:, 2:3]), np.fmax(x[:, 3:4], x[:, 2:3])
        x, f = _merged(along, lines, line, x, f, np.clip(tries[busy], *bracket))
        top = np.where((x >= bracket[0]) & (x <= bracket[1]), f, -np.inf).argmax(-1)
        x, f = _window(x, f, top)
        np.maximum.at(best, line, f[:, 2])
    return best


def _at_jumps(along: Along, lines: Lines, breaks: Breaks) -> Array:
    """The best on each line at the very places of its jumps, as a user would type them."""
    line, place, blur = (own[breaks.blur > 0] for own in breaks)
    place = np.round(place) if lines.whole else tidy(place, blur)
    best = np.full(len(lines.low), -np.inf)
    if len(line):
        np.fmax.at(best, line, along(line, np.clip(place, lines.low[line], lines.high[line])))
    return best


def tidy(x: Array, slack: Array) -> Array:
    """The number with the fewest decimals that is within `slack`, if it has far fewer than x."""
    unit = 10.0 ** -np.clip(np.ceil(np.log10(slack + 1e-300)) + 2, -_MOST_DECIMALS, 0)
    near = np.round(x * unit) / unit
    return np.where(np.abs(near - x) <= slack, near, x) + 0.0


def _in_pieces(x: Array, lines: Lines, breaks: Breaks, blind: Array) -> tuple[Array, Array]:
    """The places to try, with each kink, both sides of each jump, and the middle of each piece
    that is too short for a scan to see. Also the jumps."""
    order = np.lexsort((breaks.place, breaks.line))
    line, place, blur = (own[order] for own in breaks)
    rank = np.arange(len(line)) - np.searchsorted(line, line)
    cuts, blurs = np.full((2, len(x), rank.max() + 1), np.nan)
    cuts[line, rank], blurs[line, rank] = place, blur
    jump, low, high = blurs > 0, lines.low[:, None], lines.high[:, None]
    if lines.whole:
        cuts, blurs = np.round(cuts), 1.0 * jump
    x, kinks = np.clip(x, low, high), np.where(jump, np.nan, cuts)
    # Two places that nearly coincide would hide the slope between them.
    near = np.fmax(_INSIDE * np.fmin(np.abs(cuts), high - low) / 2, blurs / 2)
    kinks[np.diff(cuts, prepend=-np.inf) <= near] = np.nan
    ends = np.sort(np.c_[low, cuts, high])
    seen = np.stack([(x < own[:, None]).sum(-1) for own in ends.T], -1)
    middles = ends[:, :-1] + _OFF_CENTRE * np.diff(ends)
    wide = np.diff(ends) > _BLURS * np.fmax.reduce(blurs, -1, keepdims=True)
    middles = np.where((np.diff(seen) < _WELL_SEEN) & wide & blind[:, None], middles, np.nan)
    for own, reach, sharp in zip(cuts.T, near.T, jump.T, strict=True):
        end = ((x == low) | (x == high)) & ~(sharp[:, None] & (x == own[:, None]))
        x[(np.abs(x - own[:, None]) <= reach[:, None]) & ~end] = np.nan
    sides = np.where(np.tile(jump, 2), np.c_[cuts - blurs, cuts + blurs], np.nan)
    sides[(sides < low) | (sides > high)] = np.nan
    x = np.c_[x, kinks, sides, middles]
    return x[:, ~np.isnan(x).all(0)], np.where(jump, cuts, np.nan)


def _merged(
    along: Along, lines: Lines, line: Array, x: Array, f: Array, new: Array
) -> tuple[Array, Array]:
    """The old places and the new, each once and in order, with their values."""
    new = np.clip(
        np.round(new) if lines.whole else new, lines.low[line, None], lines.high[line, None]
    )
    x, f = np.hstack([x, new]), np.hstack([f, np.full(new.shape, np.nan)])
    rows = np.arange(len(x))[:, None]
    order = np.argsort(x, -1, kind="stable")
    x, f = x[rows, order], f[rows, order]
    repeated = np.diff(x, prepend=-np.inf) <= _ROUNDING * np.abs(x)
    # Of two places that are one but for rounding, the one that has a value stays.
    known = ~np.isnan(f)
    dropped = repeated & ~known
    dropped[:, :-1] |= (repeated & known)[:, 1:] & ~known[:, :-1]
    x[dropped] = np.nan
    row, column = np.nonzero(~known & ~np.isnan(x))
    if len(row):
        f[row, column] = along(line[row], x[row, column])
    order = np.argsort(x, -1, kind="stable")
    return x[rows, order], f[rows, order]


def _window(x: Array, f: Array, top: Array) -> tuple[Array, Array]:
    """The top, with two places on each side."""
    columns = top[:, None] + np.arange(-2, 3)
    there = (columns >= 0) & (columns < x.shape[1])
    where = np.arange(len(x))[:, None], np.where(there, columns, 0)
    return np.where(there, x[where], np.nan), np.where(there, f[where], np.nan)


def _tries(x: Array, f: Array, whole: bool, growth: float) -> tuple[Array, Array]:
    """The next places, and the most that a concave function could gain near each top."""
    top, widths = x[:, 2:3], np.diff(x)
    slopes = np.diff(f) / widths
    slopes[~np.isfinite(slopes)] = np.nan
    # The two sides as columns, each looking outward from the top.
    outward = np.array([-1.0, 1.0])
    width, own = widths[:, 1:3], slopes[:, 1:3] * outward
    behind, beyond = -own[:, ::-1], slopes[:, ::3] * outward
    meeting = np.clip((own - beyond) / (behind - beyond), 0, 1)
    from_behind, from_beyond = behind * width, (own - beyond) * width
    gain = np.where(
        (beyond < own) & ~np.isnan(meeting),
        from_behind * meeting,
        # Where the far side is convex, it bounds nothing.
        np.where(np.isnan(behind), np.abs(from_beyond), from_behind),
    )
    narrow = width <= (1 if whole else _NARROWEST * _ROUNDING * np.abs(top))
    gain = np.where(np.isnan(width) | narrow, 0, np.nan_to_num(gain, nan=np.inf, posinf=np.inf))
    share = np.where((meeting > 0) & (meeting < 1), np.clip(meeting, _MARGIN, _FAR_MARGIN), 0.5)
    step = np.fmin(share * width, growth * width[:, ::-1])
    step = np.where(gain > 0, np.maximum(step, 1) if whole else step, np.nan)
    middles = top + outward * width / 2
    vertex = middles[:, :1] + np.diff(middles) * own[:, :1] / own.sum(-1, keepdims=True)
    beside = _BESIDE * np.sqrt(width.prod(-1, keepdims=True)) * np.array([-1, 0, 1])
    side = gain.argmax(-1)[:, None]
    cell = np.take_along_axis(outward * width, side, -1)
    ruin = np.take_along_axis(f[:, 1::2], side, -1) == -np.inf
    otherwise = top + cell * np.where(ruin, _TO_RUIN, _FROM_END)
    three = np.where(np.isnan(vertex), otherwise, vertex + beside)
    return np.hstack([top + outward * step, three]), gain.max(-1)
