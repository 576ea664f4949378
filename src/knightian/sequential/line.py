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
# A piece is tried this far from its middle, where the scan may have been already.
_OFF_CENTRE = 0.0137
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
    size = np.minimum(high - low, np.maximum(np.abs(guess), np.minimum(high - low, 1) / 10))
    x = np.c_[low, high, guess[:, None] + size[:, None] * _STEPS]
    if blind.any():
        x = np.hstack([x, np.where(blind[:, None], scan(low, high, cells), np.nan)])
    best = np.full(len(guess), -np.inf)
    if breaks is not None and len(breaks.line):
        best, x = _at_breaks(along, lines, breaks), _with_pieces(x, lines, breaks)
    x, f = _merged(along, lines, every, x[:, :0], x[:, :0], x)
    best = np.maximum(best, np.fmax.reduce(f, -1, initial=-np.inf))
    padded = np.pad(
        np.nan_to_num(f, nan=-np.inf, neginf=-np.inf), ((0, 0), (1, 1)), constant_values=-np.inf
    )
    heights = np.where((f > padded[:, :-2]) & (f >= padded[:, 2:]), f, -np.inf)
    tops = np.argsort(-heights, -1, kind="stable")[:, :_PEAKS]
    line, rank = np.nonzero(np.take_along_axis(heights, tops, -1) > -np.inf)
    x, f = _window(x[line], f[line], tops[line, rank])
    for _ in range(_MOST_STEPS):
        tries, gain = _tries(x, f, lines.whole)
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


def _at_breaks(along: Along, lines: Lines, breaks: Breaks) -> Array:
    """The best on each line of its jumps' own places, as a user would type them, and both sides."""
    line, place, blur = (own[breaks.blur > 0] for own in breaks)
    sides = np.c_[place - blur, tidy(place, blur), place + blur]
    sides = np.round(place)[:, None] + np.arange(-1, 2) if lines.whole else sides
    sides = np.clip(sides, lines.low[line, None], lines.high[line, None])
    best, line = np.full(len(lines.low), -np.inf), line.repeat(3)
    if len(line):
        np.fmax.at(best, line, along(line, sides.ravel()))
    return best


def tidy(x: Array, slack: Array) -> Array:
    """The number with the fewest decimals that is within `slack`, if it has far fewer than x."""
    unit = 10.0 ** -np.clip(np.ceil(np.log10(slack + 1e-300)) + 2, -22, 0)
    near = np.round(x * unit) / unit
    return np.where(np.abs(near - x) <= slack, near, x) + 0.0


def _with_pieces(x: Array, lines: Lines, breaks: Breaks) -> Array:
    """A scan, with the breaks and the middle of each piece that is too short for it to see."""
    order = np.argsort(breaks.line, kind="stable")
    line = breaks.line[order]
    rank = np.arange(len(line)) - np.searchsorted(line, line)
    cuts = np.full((len(x), rank.max() + 1), np.nan)
    cuts[line, rank] = breaks.place[order]
    ends = np.sort(np.c_[lines.low, cuts, lines.high])
    # Two places that nearly coincide would hide the slope between them.
    near = _INSIDE * np.fmin(np.abs(ends), (lines.high - lines.low)[:, None]) / 2
    ends[np.diff(ends, prepend=-np.inf) <= near] = np.nan
    ends = np.sort(ends)
    known = np.sort(np.c_[x, np.full(len(x), np.inf)])
    before = np.stack([(known < own[:, None]).sum(-1) for own in ends.T], -1)
    beside = (np.take_along_axis(known, np.maximum(before - k, 0), -1) for k in (0, 1))
    seen = np.fmin(*(np.abs(own - ends) for own in beside)) <= _INSIDE * np.abs(ends) / 2
    middles = np.where(np.diff(before) < 3, ends[:, 1:] / 2 + ends[:, :-1] / 2, np.nan)
    middles += np.diff(ends) * _OFF_CENTRE
    return np.c_[x, np.where(seen, np.nan, ends), middles]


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


def _tries(x: Array, f: Array, whole: bool) -> tuple[Array, Array]:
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
    narrow = width <= (1 if whole else 1e3 * _ROUNDING * np.abs(top))
    gain = np.where(np.isnan(width) | narrow, 0, np.nan_to_num(gain, nan=np.inf, posinf=np.inf))
    share = np.where((meeting > 0) & (meeting < 1), np.clip(meeting, 0.02, 0.98), 0.5)
    step = np.fmin(share * width, _GROWTH * width[:, ::-1])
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
