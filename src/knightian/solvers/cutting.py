"""Cutting planes over whole numbers: the exact best pure rule, and integer actions."""

import itertools
from collections.abc import Callable

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.space import Space
from knightian.objective.objective import Objective
from knightian.objective.progress import Progress
from knightian.solvers.search import allowance, rounding

# Effort is counted in nodes of branch and bound times the size of the program, and never by the
# clock, so that the answer is the same on any machine. This much takes a few seconds.
_WORK = 1e7
# What a node costs beyond the program's entries, and what the first one, with its presolve and its
# own cuts, costs in later nodes.
_NODE_ENTRIES, _ROOT_NODES = 500, 150
# The share of the utility's scale to which the bound must meet the value.
_CLOSED = 1e-9
# Each plane adds a row and a solve of the mixed-integer program.
_MOST_PLANES = 300
# A difference below this share of the scale may be rounding. Up to so many cells are searched even
# so.
_FAINT, _FEW_CELLS = 1e-12, 12
# The rules that are left are all valued, with no program, if this many scenarios pay for it.
_LISTING_EFFORT, _FEWEST_LISTED, _MOST_LISTED = 1e7, 8, 20_000

# A point's value, and a plane that lies above V everywhere: its height at that point and its slope.
Cut = tuple[float, float, Array]


def outer_approximation(
    cut: Callable[[Array], Cut],
    planes: list[tuple[float, Array]],
    start: tuple[Array, float],
    feasible: tuple[Array, Array, Array, Array, Array, Array],
    unit: float,
    progress: Progress,
    most: int = _MOST_PLANES,
) -> tuple[Array, float]:
    """The best point of a concave function, and a bound on its value.

    `planes` are (height at 0, slope). `feasible` is (low, high, whole, matrix, lower, upper).
    When the work runs out, the bound says how much may have been missed.
    """
    (best, value), bound = start, np.inf
    low, high, whole, matrix, lower, upper = feasible
    work, seen, reach = _WORK, set[bytes](), np.inf
    for _ in range(most):
        heights, slopes = (np.array(own) for own in zip(*planes, strict=True))
        # The last variable is the rise above the best value, so no offset of V enters.
        rows = np.block(
            [[-slopes, np.ones((len(planes), 1))], [matrix, np.zeros((len(matrix), 1))]]
        )
        node = np.count_nonzero(rows) + _NODE_ENTRIES
        found = linear.minimise(
            np.r_[np.zeros(len(low)), -1],
            rows,
            np.r_[np.full(len(planes), -np.inf), lower],
            np.r_[heights - value, upper],
            np.r_[np.maximum(low, best - reach), -np.inf],
            np.r_[np.minimum(high, best + reach), np.inf],
            np.r_[whole, False],
            most=int(work / node) + 1,
            seconds=progress.seconds_left,
        )
        if found.status == "unbounded":
            # The planes leave a way out, which one from further along it will close.
            reach = 2.0 ** len(seen)
            continue
        if found.x is None:
            progress.check()
            break
        work -= (found.work + _ROOT_NODES) * node
        bound = min(bound, value - found.bound) if reach == np.inf else bound
        point, reach = found.x[:-1], np.inf
        own, height, slope = cut(point)
        if own > value:
            best, value = point, own
        if (
            bound - value <= _CLOSED * unit + rounding(value)
            or point.tobytes() in seen
            or not np.isfinite(height + slope.sum())
            or work <= 0
        ):
            break
        seen.add(point.tobytes())
        planes.append((height - slope @ point, slope))
    return best, max(bound, value)


class PureRules:
    """The search for one option in each cell. V is concave in a rule's indicators, so the worst
    case of any rule or lottery gives a plane above it."""

    def __init__(self, objective: Objective, options: Array, start: Array) -> None:
        self.objective, self.options = objective, options
        self.every = np.broadcast_to(options[:, None], (len(options), *start.shape))
        self.best, self.value = start, objective.value(start)
        self.planes: list[tuple[float, Array]] = []
        self.bound = np.inf

    def offer(self, rule: Array) -> None:
        """Of two rules that the worst case cannot tell apart, the baseline picks one."""
        value, trusting = self.objective.value(rule), self.objective.under(TRUST)
        if abs(value - self.value) <= rounding(self.value):
            better = trusting.value(rule) >= trusting.value(self.best)
        else:
            better = value > self.value
        if better:
            self.best, self.value = rule, value

    def add_plane(self, height: float, table: Array) -> None:
        """V is at most `height` plus each cell's entry in `table` for the option that it takes."""
        self.planes.append((height, table))
        self.bound = min(self.bound, height + table.max(-1).sum())

    def respond(self, rule: Array) -> Array:
        """Add the plane from this rule's worst case, and return the best response to it."""
        table = self.objective.changes(rule, self.every).T
        self.add_plane(self.objective.value(rule), table)
        # Where the worst case is indifferent, the rule in hand stands.
        response = np.where(
            np.ptp(table, axis=-1, keepdims=True) > 0, self.options[table.argmax(-1)], self.best
        )
        self.offer(response)
        return response

    def _alive(self, unit: float) -> Array:
        """The options in each cell that no plane has ruled out."""
        alive = np.ones(self.planes[0][1].shape, bool)
        least = self.value - _FAINT * unit - rounding(self.value)
        for height, table in self.planes:
            top = table.max(-1, keepdims=True)
            alive &= height + top.sum() + (table - top) >= least
        return alive

    def undecided(self, unit: float) -> int:
        return int(np.maximum(self._alive(unit).sum(-1) - 1, 0).sum())

    def finish(self, unit: float, most: int) -> None:
        """Settle what the planes so far have left open."""
        alive = self._alive(unit)
        # Among many cells, one that no worst case has felt is not worth a search.
        felt = np.max(
            [np.ptp(np.where(alive, t, t.max(-1, keepdims=True)), axis=-1) for _, t in self.planes],
            0,
        )
        held = (self.options[None] == self.best[:, None]).all(-1)
        faint = felt < _FAINT * unit * (len(felt) > _FEW_CELLS)
        alive = np.where(faint[:, None], held, alive | held)
        counts = alive.sum(-1)
        if np.log(counts).sum() <= np.log(
            allowance(self.objective, _LISTING_EFFORT, _FEWEST_LISTED, _MOST_LISTED)
        ):
            every = np.array(list(itertools.product(*(np.flatnonzero(own) for own in alive))))
            self.offer(self.options[every[self.objective.values(self.options[every]).argmax()]])
            self.bound = self.value + felt[faint].sum()
            return
        cell, option = np.nonzero(alive & (counts > 1)[:, None])
        fixed = alive & (counts == 1)[:, None]

        def restricted(height: float, table: Array) -> tuple[float, Array]:
            return height + table[fixed].sum(), table[cell, option]

        def cut(point: Array) -> Cut:
            rule = self.best.copy()
            rule[cell[point > 0.5]] = self.options[option[point > 0.5]]
            self.offer(rule)
            self.respond(rule)
            height, slope = restricted(*self.planes[-1])
            return self.objective.value(rule), height + slope @ point, slope

        one_each = (np.unique(cell)[:, None] == cell) * 1.0
        zeros, ones = np.zeros(len(cell)), np.ones(len(one_each))
        planes = [restricted(*own) for own in self.planes]
        feasible = zeros, zeros + 1, zeros + 1, one_each, ones, ones
        bound = outer_approximation(
            cut,
            planes,
            (held[cell, option] * 1.0, self.value),
            feasible,
            unit,
            self.objective.workers.progress,
            most,
        )[1]
        self.bound = min(self.bound, bound + felt[faint].sum())


def feasible_set(space: Space) -> tuple[Array, Array, Array, Array, Array, Array]:
    return space.low, space.high, space.integer, space.matrix, space.lower, space.upper
