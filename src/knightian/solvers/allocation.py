"""Starts for a utility that is a sum of curves, one for each coordinate, such as S-shaped ones.

With the worst case held fixed, the best split of a budget among the curves is found on a grid by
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

# Each curve is tabulated at this many levels, which lie closer together near its start.
_LEVELS = 96
# The budget is cut into this many parts for each curve, within these limits.
_PARTS_EACH, _FEWEST_PARTS, _MOST_PARTS = 24, 1000, 4000
# The tables only choose a basin, for which this many numbers of data are enough.
_NUMBERS, _FEWEST_SAMPLES = 3e4, 256
_MOST_ROUNDS = 24
# Each round values this many plans with one curve in another basin, and polishes this many.
_MOST_RIVALS, _POLISHED = 64, 3
# A plan on the grid may be worth this share of the utility's scale less than the peak beside it.
_MARGIN = 0.02
# Plans whose amounts differ by less than this share lead to one peak.
_SAME_BASIN = 0.4
# The corners of the doubts are rounded by this share of the utility's scale, so that the tables
# see every scenario that is nearly the worst.
_ROUNDING = 0.05
# A level that rounding leaves just short of a whole part still counts as that part.
_ROUNDED_UP = 1e-9


def is_allocation(objective: Objective) -> bool:
    utility, (low, high) = objective.reading().utility, objective.space.implied
    return utility is not None and utility.curves and len(low) > 1 and np.isfinite(high - low).all()


def allocate(objective: Objective, start: Found, polish: Callable[[Array], Found]) -> list[Found]:
    """`start`, and the plans that the tables suggest, each of them polished.

    The plan and the worst case respond to each other in turn, and the worst cases so far are
    averaged, as in fictitious play. Each gives a plane above V that rules plans out.
    """
    space, tries = objective.space, [start]
    if (best := objective.value(start.params)) == -np.inf:
        return tries
    levels, costs, spare = _grid(space)
    samples, unit = max(_NUMBERS / space.size, _FEWEST_SAMPLES), objective.scale(start.params)
    rounded, seen = objective.softened(_ROUNDING * unit), [start.params]

    def plane(own: Objective, x: Array) -> Array:
        return rises(own, x, levels, samples) + own.ceiling(x) / space.size

    planes = [plane(objective.under(TRUST), start.params)]
    for turn in range(1 if all(doubt.trusting for doubt in objective.doubts) else _MOST_ROUNDS):
        # The baseline's plane only opens the game.
        picks = np.array(list(_plans(np.mean(planes[turn > 0 :], 0), costs, spare)))
        bounds = np.min([np.take_along_axis(own, picks, 0).sum(-1) for own in planes], 0)
        plans = space.repair(np.take_along_axis(levels, picks, 0))[:, None]
        hopeful = plans[bounds > best - _MARGIN * unit]
        polished = 0
        for plan in hopeful[np.argsort(-objective.values(hopeful))] if len(hopeful) else ():
            if polished < _POLISHED and not any(_is_near(space, plan, own) for own in seen):
                tries.append(polish(plan))
                seen += [plan, tries[-1].params]
                polished += 1
        leader = max(tries, key=lambda found: objective.value(found.params)).params
        best = objective.value(leader)
        highest = np.take_along_axis(np.mean(planes[turn > 0 :], 0), picks[:1], 0).sum()
        if turn and not polished and highest <= best + _MARGIN * unit:
            break
        response = plans[0] if turn % 2 and objective.value(plans[0]) > -np.inf else leader
        planes.append(plane(rounded, response))
    return tries


def _is_near(space: Space, plan: Array, other: Array) -> bool:
    low, high = space.implied
    reach = _SAME_BASIN * (np.minimum(plan, other) - low) + (high - low) / _LEVELS**2
    return bool((np.abs(plan - other) <= reach).all())


def _grid(space: Space) -> tuple[Array, Array, tuple[int, int]]:
    """The levels, their cost in parts of the tightest budget, and the limits on spending."""
    low, high = space.implied
    levels = low + np.linspace(0, 1, _LEVELS)[:, None] ** 2 * (high - low)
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
    levels = np.where(rate > 0, low + np.floor((levels - low) * rate + _ROUNDED_UP) / rate, levels)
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
