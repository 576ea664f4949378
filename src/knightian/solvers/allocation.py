"""Starts for a utility that is a sum of curves, one for each coordinate, such as S-shaped ones.

With the worst case held fixed, the best way to share a budget among the curves is found on a grid by
dynamic programming, however many local peaks there are.
"""

from collections.abc import Callable, Iterator

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.space import Space
from knightian.objective.objective import Objective
from knightian.objective.tables import rises
from knightian.solvers.found import Found
from knightian.solvers.search import allowance, improves

# Each curve is tabulated at this many levels, which lie closer together near its start.
_LEVELS = 96
# The budget is cut into this many parts for each curve, within these limits.
_PARTS_EACH, _FEWEST_PARTS, _MOST_PARTS = 24, 1000, 4000
# The tables only choose a basin, for which this many numbers of data are enough.
_NUMBERS = 3e4
# The worst case follows the plan for at most this many rounds, and two that gain nothing end it.
_MOST_ROUNDS, _PATIENCE = 8, 2
# Plans with one curve in another basin: this many are valued, and the effort of polishing some.
_MOST_RIVALS, _EFFORT = 64, 3e6
# The corners of the doubts are rounded by this share of the utility's scale, so that the tables
# see every scenario that is nearly the worst.
_ROUNDING = 0.05


def allocate(objective: Objective, start: Found, polish: Callable[[Array], Found]) -> Found:
    """The best of `start` and the plans that the tables suggest, each of them polished."""
    space, best = objective.space, start
    levels, costs, spare = _grid(space)
    samples = max(_NUMBERS / space.size, 256)
    if objective.value(best.params) == -np.inf:
        return best
    table = rises(objective.under(TRUST), best.params, levels, samples)
    rounded = objective.softened(_ROUNDING * objective.scale(best.params))
    tried: set[bytes] = set()
    idle, doubting = 0, not all(doubt.trusting for doubt in objective.doubts)
    for turn in range(_MOST_ROUNDS if doubting else 1):
        picks = np.array(list(_plans(table, costs, spare)))
        plans = space.repair(np.take_along_axis(levels, picks, 0))[:, None]
        before, polished = best, 0
        for i in np.argsort(-objective.values(plans), kind="stable"):
            basin = _basin(table, picks[i])
            if basin not in tried and polished < allowance(objective, _EFFORT / space.size, 2, 5):
                tried.add(basin)
                found, polished = polish(plans[i]), polished + 1
                best = (
                    found if objective.value(found.params) > objective.value(best.params) else best
                )
        idle = 0 if improves(objective, best.params, before.params) else idle + 1
        if idle >= _PATIENCE and turn:
            break
        # Once the best response stops gaining, the worst cases so far are averaged.
        own = rises(rounded, best.params if not idle else plans[0], levels, samples)
        table = (table + own) / 2 if idle and turn else own
    return best


def _basin(table: Array, picks: Array) -> bytes:
    """How many times each curve turns upward before its level, and whether that is its first."""
    steps = np.nan_to_num(np.diff(table, axis=0)) / np.diff(_shares())[:, None]
    rising = np.diff(steps, axis=0) > 1e-9 * np.abs(steps[1:])
    turns = np.cumsum(np.diff(rising, axis=0, prepend=np.zeros((3, table.shape[1]), bool)), 0)
    return (np.take_along_axis(turns, picks[None], 0) + (picks > 0)).tobytes()


def _shares() -> Array:
    return np.linspace(0, 1, _LEVELS) ** 2


def _grid(space: Space) -> tuple[Array, Array, tuple[int, int]]:
    """The levels, what each costs in parts of the tightest budget, and the least and most to spend."""
    low, high = space.implied
    levels = low + _shares()[:, None] * (high - low)
    budgets = [
        ((upper - row @ low) / (row @ (high - low)), row, lower - row @ low, upper - row @ low)
        for row, lower, upper in space.budgets
        if row @ (high - low) > 0
    ]
    if (
        not budgets
        or (tightest := min(budgets, key=lambda own: own[0]))[0] >= 1
        or tightest[3] <= 0
    ):
        return (
            np.where(space.integer, np.round(levels), levels),
            np.zeros(levels.shape, int),
            (0, 0),
        )
    _, row, least, most = tightest
    parts = int(np.clip(_PARTS_EACH * space.size, _FEWEST_PARTS, _MOST_PARTS))
    rate = row * parts / most
    levels = np.where(rate > 0, low + np.floor((levels - low) * rate + 1e-9) / rate, levels)
    levels = np.where(space.integer, np.round(levels), levels)
    costs = np.minimum(np.round((levels - low) * rate), parts).astype(int)
    # A budget that must be spent may fall short by one coarse level, which the repair makes up.
    return levels, costs, (int(max(least / most - 2 / _LEVELS, 0) * parts), parts)


def _totals(table: Array, costs: Array, first: Array) -> tuple[list[Array], list[Array]]:
    """Bellman's recursion: the best total for each amount spent after each curve, and its level."""
    totals, picks, size = [first], [], len(first)
    for rise, cost in zip(table.T, costs.T, strict=True):
        options = _shifted(totals[-1], size)[size - cost] + rise[:, None]
        picks.append(options.argmax(0))
        totals.append(options.max(0))
    return totals, picks


def _shifted(totals: Array, size: int) -> Array:
    """Row size − c holds the totals moved up by c."""
    return np.lib.stride_tricks.sliding_window_view(np.r_[np.full(size, -np.inf), totals], size)


def _plans(table: Array, costs: Array, spare: tuple[int, int]) -> Iterator[Array]:
    """The best plan, and then the best with one curve held at each of its other local peaks."""
    (least, most), count = spare, table.shape[1]
    spent = np.arange(most + 1)
    ahead, forward = _totals(table, costs, np.where(spent == 0, 0, -np.inf))
    behind, backward = _totals(
        table[:, ::-1], costs[:, ::-1], np.where(spent <= most - least, 0, -np.inf)
    )
    peaks = []
    for j in range(count):
        joint = _shifted(ahead[j], most + 1)[most + 1 - costs[:, j]] + behind[count - 1 - j][::-1]
        held = joint.max(1) + table[:, j]
        padded = np.r_[-np.inf, held, -np.inf]
        tops = np.flatnonzero((held > padded[:-2]) & (held >= padded[2:]))
        # The best level of every curve but the first only gives the best plan again.
        peaks += [(held[k], j, k, joint[k].argmax()) for k in tops if not j or k != held.argmax()]
    if not peaks:
        yield np.zeros(count, int)
    for _, j, level, used in sorted(peaks, reverse=True)[:_MOST_RIVALS]:
        plan, left, right = np.full(count, level), used - costs[level, j], most - used
        for i in reversed(range(j)):
            plan[i] = forward[i][left]
            left -= costs[plan[i], i]
        for i in range(j + 1, count):
            plan[i] = backward[count - 1 - i][right]
            right -= costs[plan[i], i]
        yield plan
