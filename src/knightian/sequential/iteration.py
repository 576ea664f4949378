"""V on a grid: backward induction, or with no last period, Howard's policy iteration.

Under doubt a policy's value is itself a fixed point. Newton's method finds it, and each of its
steps is the adversary's own step of policy iteration, as in Hoffman and Karp's method.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backup, Backups, Chosen
from knightian.sequential.grid import Grid, Place, Values
from knightian.sequential.period import Outcomes, Period
from knightian.sequential.table import Placing, Table, refuse_too_large

# A sum of V's size is good to about this share.
ROUNDING = 4e-15
# A policy is valued until its residual is this share of the one that it began with.
_FORCING = 0.01
# The most steps of Newton's method for one policy.
_NEWTON_STEPS = 12
# Iteration ends after this many policies with no new least residual, once that is only noise.
_PATIENCE, _NOISE = 4, 1e3
# Up to this many states, a linear system is solved densely.
_DENSE = 300
# BiCGSTAB has this many steps before it is given an incomplete factorisation.
_KRYLOV_STEPS = 150


class Solved(NamedTuple):
    """The choice at each node in each period. With no last period there is one, and `residual` is
    how far another step of Bellman's would move each value."""

    grid: Grid
    periods: Sequence[Chosen]
    residual: Array = 0.0
    steps: int = 0
    settled: bool = True

    def later(self, model: Period, period: int) -> Values | None:
        if model.is_last(period):
            return None
        return Values(self.grid, self.periods[min(period + 1, len(self.periods) - 1)].values)


def placing_on(grid: Grid) -> Placing:
    def placing(outcomes: Outcomes) -> Place:
        return grid.place(outcomes.after or [])

    return placing


def backward(backups: Backups, grid: Grid, tolerance: float) -> Solved:
    """`tolerance` is that of each period's search for an action."""
    model, horizon = backups.model, backups.model.problem.horizon or 0
    refuse_too_large(grid.size * horizon, "pairs of a state and a period", 2**26)
    varies = model.problem.changes_over_time or backups.rule is not None
    periods: list[Chosen] = []
    for period in reversed(range(horizon)):
        if varies or len(periods) < 2:
            backup = backups(grid.situations, period, placing_on(grid))
        later = Values(grid, periods[-1].values) if periods else None
        periods.append(backup.best(later, tolerance=tolerance))
    return Solved(grid, periods[::-1])


def endless(
    backups: Backups, grid: Grid, guess: Array, precision: float, scale: float | None
) -> Solved:
    """V to within `precision` of `scale`, or if that is not known yet, of V's own spread."""
    model, discount = backups.model, backups.model.discount
    backup, system = backups(grid.situations, 0, placing_on(grid)), _System()
    home = grid.locate(model.start[None]).node[0]
    values, warm, forcing, tolerance = guess, False, _FORCING, precision * (scale or 0.0)
    least, since, steps, before = np.inf, 0, 0, None
    # Policy iteration is never slower than value iteration, which would take this long.
    most = 50 + math.log(ROUNDING) / math.log(max(discount, 0.1))
    most = min(most, 50 + 2 * sum(grid.shape)) if grid.nodes else most
    while True:
        chosen = backup.best(Values(grid, values), warm, tolerance * (1 - discount) / 4)
        alive = chosen.values > -np.inf
        if (~alive & (values > -np.inf)).any():
            # Only a full step of Bellman's may say that a state is ruined.
            values, warm = values if warm else np.where(alive, values, -np.inf), False
            continue
        if not alive.any():
            return Solved(grid, [chosen])
        residual = np.where(alive, chosen.values - values, 0.0)
        size = np.where(alive, np.abs(chosen.values), 0.0)
        floor = ROUNDING * (size + np.median(size[alive]))
        apart = np.where(
            alive, np.abs(chosen.values - np.nan_to_num(chosen.values[home], neginf=0)), 0
        )
        tolerance = precision * (float(np.median(apart[alive])) if scale is None else scale)
        allowed = (
            floor + (1 - discount) * (tolerance + precision * apart * bool(grid.nodes)) + 1e-300
        )
        excess, steps = (np.abs(residual) / allowed).max(), steps + 1
        least, since = (excess, 0) if excess < least / 2 else (least, since + 1)
        same = before is not None and np.array_equal(before, chosen.actions)
        stuck = since >= _PATIENCE and (least < _NOISE or same)
        if excess <= 1 or stuck or steps > most or (model.effort.late and steps > 1):
            if not warm or excess > 1:
                return Solved(grid, [chosen], residual, steps, excess < (_NOISE if stuck else 1))
            warm = False
            continue
        forcing = forcing / 10 if since > 1 else forcing
        target = allowed * max(0.3, 0.0 if same else forcing * excess)
        values = _value_of(backup, grid, values, target, system)
        warm, before = backup.local, chosen.actions


def _value_of(backup: Backup, grid: Grid, values: Array, target: Array, system: "_System") -> Array:
    """The value of the last choice, until no residual is above its `target`."""
    model, table, alive = backup.model, backup.table(), values > -np.inf
    linear, best = model.trusting and not grid.nodes, (np.inf, values)
    for step in range(_NEWTON_STEPS):
        later = Values(grid, values)
        tilted = table.tilted(model, later)
        residual = np.where(alive, tilted.value - values, 0.0)
        excess = (np.abs(residual) / target).max()
        if step and excess <= 1:
            return values
        best = min(best, (excess, np.where(alive, tilted.value, values)), key=lambda own: own[0])
        # What is already small enough is left out, or a large state's rounding would drown the rest.
        residual[np.abs(residual) < target / 10] = 0
        weights = tilted.weights if alive.all() else tilted.weights * alive[:, None, None]
        matrix = _slope(table, later, weights)
        values = values + system.solve(matrix, model.discount, residual, 0.1 / excess)
        if linear:
            return values
    # The cubic's limits can make Newton's steps go round in a circle.
    return best[1] if grid.nodes else values


def _slope(table: Table, later: Values, weights: Array) -> Any:
    """How the worst case's mean of V in the next period moves with V at the nodes."""
    assert table.place is not None
    size = later.grid.size
    if not table.place.shares:
        return table.matrix(size, [(table.place.node, weights)])
    stencil = list(later.stencil(table.place))
    return sum(
        table.matrix(size, [(node, weights * w) for k, node, w in stencil if k == term]) @ slope
        for term, slope in enumerate(later.slopes())
    )


class _System:
    """Solves x − β·P·x = r. Krylov's methods suit chains that mix fast, whose factors would fill
    in, and a factorisation suits the rest."""

    def __init__(self) -> None:
        self.slow = False

    def solve(self, matrix: Any, discount: float, residual: Array, precision: float) -> Array:
        size = len(residual)
        if size <= _DENSE:
            return np.linalg.solve(np.eye(size) - discount * matrix.toarray(), residual)
        from scipy import sparse
        from scipy.sparse import linalg

        if not (unit := np.abs(residual).max()):
            return residual
        shape, wanted = matrix.shape, residual / unit
        options = {"rtol": np.clip(precision, 1e-13, 0.01), "maxiter": _KRYLOV_STEPS}
        operator = linalg.LinearOperator(shape, lambda x: x - discount * (matrix @ x), dtype=float)
        if not self.slow:
            found, self.slow = linalg.bicgstab(operator, wanted, **options)
        if self.slow:
            whole = (sparse.eye_array(size) - discount * matrix).tocsc()
            inverse = linalg.LinearOperator(shape, linalg.spilu(whole, 1e-8, 20).solve, dtype=float)
            found = linalg.gmres(operator, wanted, M=inverse, **options | {"maxiter": 10})[0]
        return unit * found
