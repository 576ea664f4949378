"""Cutting planes over whole numbers: the exact best pure rule, and integer actions."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.objective.objective import Objective
from knightian.solvers.search import allowance

_SECONDS = 20.0
_stdout_lock = threading.Lock()

# A point's value, and a plane that lies above V everywhere: its height at that point and its slope.
Cut = tuple[float, float, Array]


@contextmanager
def _silenced() -> Iterator[None]:
    """SciPy's HiGHS prints a stray debugging line that no option turns off, and that would spoil
    JSON on the standard output."""
    with _stdout_lock, Path(os.devnull).open("wb") as nowhere:
        kept = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)


def outer_approximation(
    cut: Callable[[Array], Cut],
    planes: list[tuple[float, Array]],
    start: tuple[Array, float],
    feasible: tuple[Array, Array, Array, Array, Array, Array],
    unit: float,
    most: int = 300,
) -> tuple[Array, float]:
    """The best point of a concave function, and a bound on its value.

    `planes` are (height at 0, slope). `feasible` is (low, high, whole, matrix, lower, upper).
    When time runs out, the bound says how much may have been missed.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    (best, value), bound = start, np.inf
    low, high, whole, matrix, lower, upper = feasible
    deadline, seen = time.monotonic() + _SECONDS, set()
    # HiGHS's tolerances are absolute, so the planes are scaled to about 1.
    unit = max(unit, *(np.abs(slope).max() for _, slope in planes))
    for _ in range(most):
        heights, slopes = (np.array(own) for own in zip(*planes, strict=True))
        constraints = [
            LinearConstraint(
                np.c_[-slopes / unit, np.ones(len(planes))], -np.inf, (heights - value) / unit
            )
        ]
        if matrix.shape[0]:
            constraints.append(LinearConstraint(np.c_[matrix, np.zeros(len(matrix))], lower, upper))
        with _silenced():
            found = milp(
                np.r_[np.zeros(len(low)), -1e3],
                integrality=np.r_[whole, False],
                bounds=Bounds(np.r_[low, -np.inf], np.r_[high, np.inf]),
                constraints=constraints,
                options={"time_limit": max(deadline - time.monotonic(), 0.1), "mip_rel_gap": 1e-7},
            )
        if found.x is None:
            break
        bound = min(bound, value - found.mip_dual_bound * unit / 1e3)
        point = np.clip(np.where(whole, np.round(found.x[:-1]), found.x[:-1]), low, high)
        own, height, slope = cut(point)
        if own > value:
            best, value = point, own
        if (
            bound - value <= 1e-9 * unit
            or point.tobytes() in seen
            or not np.isfinite(height + slope.sum())
        ):
            break
        if time.monotonic() > deadline:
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
        if (value := self.objective.value(rule)) >= self.value:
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
        for height, table in self.planes:
            top = table.max(-1, keepdims=True)
            alive &= height + top.sum() + (table - top) >= self.value - 1e-12 * unit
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
        faint = felt < 1e-12 * unit * (len(felt) > 12)
        alive = np.where(faint[:, None], held, alive | held)
        counts = alive.sum(-1)
        if np.log(counts).sum() <= np.log(allowance(self.objective, 1e7, 8, 20_000)):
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
            cut, planes, (held[cell, option] * 1.0, self.value), feasible, unit, most
        )[1]
        self.bound = min(self.bound, bound + felt[faint].sum())


def feasible_set(space: Space) -> tuple[Array, Array, Array, Array, Array, Array]:
    return space.low, space.high, space.integer, space.matrix, space.lower, space.upper
