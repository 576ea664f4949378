"""V on a grid: backward induction, or with no last period, Howard's policy iteration.

Under doubt a policy's value is itself a fixed point. Newton's method finds it, and each of its
steps is the adversary's own step of policy iteration, as in Hoffman and Karp's method.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.backup import Backup, Backups, Chosen
from knightian.sequential.grid import Grid, Place
from knightian.sequential.period import Outcomes, Period
from knightian.sequential.systems import Moves, System
from knightian.sequential.table import OutcomeTable, Placing, refuse_too_large
from knightian.sequential.values import Values
from knightian.sequential.viable import Viable

# A sum of V's size is good to about this share.
ROUNDING = 4e-15
# A policy is valued until its residual is this share of the one that it began with.
_FORCING = 0.05
# A residual that stays level is usually a change of policy that spreads a few states a step, and
# valuing each step well is wasted. In case it is a cycle, one step in so many is ever more careful.
_HASTY, _CAREFUL = 0.6, 32
# The most steps of Newton's method for one policy, and the finest that each is solved to.
_NEWTON_STEPS, _NEWTON_PRECISION = 12, 1e-3
# Iteration ends after this many policies with no new least residual, once that is only noise.
_PATIENCE, _NOISE = 4, 1e3
# The limit on steps has so many to spare, and takes a discount near 0 as this, to have a logarithm.
_SPARE_STEPS, _LEAST_DISCOUNT = 50, 0.1
# The search for actions may use one such part of the tolerance, summed over all periods.
_SEARCH_PARTS = 4
# With no progress the forcing falls tenfold, up to so many times, which is near rounding. No policy
# is valued more finely than this share of what is allowed.
_MOST_TIGHTENINGS, _LEAST_TARGET = 12, 0.3
# A residual this many times below its target needs no correction.
_WELL_WITHIN = 10
# The most values kept over all periods, which is half a gigabyte of them.
_MOST_VALUES = 2**26


class Solved(NamedTuple):
    """The choice at each node in each period. With no last period there is one, and `residual` is
    how far another step of Bellman's would move each value."""

    grid: Grid
    periods: Sequence[Chosen]
    residual: Numbers = 0.0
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


def backward(backups: Backups, grid: Grid, tolerance: float, viable: Sequence[Viable]) -> Solved:
    """`tolerance` is that of each period's search for an action."""
    horizon = backups.model.problem.horizon or 0
    refuse_too_large(grid.size * horizon, "pairs of a state and a period", _MOST_VALUES)
    backup = None
    periods: list[Chosen] = []
    for period in reversed(range(horizon)):
        if backup is None or not backups.serves(backup, period):
            backup = backups(grid.situations, period, placing_on(grid))
        later = Values(grid, periods[-1].values) if periods else None
        chosen = backup.best(later, tolerance=tolerance)
        if viable:
            chosen.values[viable[period].ruined(grid.situations)] = -np.inf
        periods.append(chosen)
    return Solved(grid, periods[::-1])


def endless(
    backups: Backups, grid: Grid, guess: Array, precision: float, scale: float | None
) -> Solved:
    """V to within `precision` of `scale`, or if that is not known yet, of V's own spread. What
    the guess takes as ruined stays so."""
    model, discount = backups.model, backups.model.discount
    backup, system = backups(grid.situations, 0, placing_on(grid)), System(discount, not grid.nodes)
    home = grid.locate(model.start[None]).node[0]
    values, warm, tolerance = guess, False, precision * (scale or 0.0)
    least, since, steps, before = np.inf, 0, 0, None
    # Policy iteration is never slower than value iteration, which would take this long.
    most = _SPARE_STEPS + math.log(ROUNDING) / math.log(max(discount, _LEAST_DISCOUNT))
    most = min(most, _SPARE_STEPS + 2 * sum(grid.shape)) if grid.nodes else most
    while True:
        chosen = backup.best(Values(grid, values), warm, tolerance * (1 - discount) / _SEARCH_PARTS)
        chosen.values[values == -np.inf] = -np.inf
        alive = chosen.values > -np.inf
        if (~alive & (values > -np.inf)).any():
            # Only a full step of Bellman's may say that a state is ruined.
            values, warm = values if warm else np.where(alive, values, -np.inf), False
            continue
        if not alive.any():
            return Solved(grid, [chosen])
        residual = np.where(alive, chosen.values - values, 0.0)
        size = np.where(alive, np.abs(chosen.values), 0.0)
        centre = np.nan_to_num(chosen.values[home], neginf=0)
        floor = ROUNDING * (size + (abs(centre) if grid.nodes else np.median(size[alive])))
        apart = np.where(alive, np.abs(chosen.values - centre), 0)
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
        forcing = _FORCING
        if since > 1 and (grid.nodes or since % _CAREFUL == 0):
            forcing = _FORCING / 10 ** min(
                since if grid.nodes else since // _CAREFUL, _MOST_TIGHTENINGS
            )
        elif since > 1:
            forcing = _HASTY
        target = allowed * max(_LEAST_TARGET, 0.0 if same else forcing * excess)
        values = _value_of(backup, grid, values, residual, target, system)
        warm, before = backup.local, chosen.actions


def _value_of(
    backup: Backup, grid: Grid, values: Array, residual: Array, target: Array, system: System
) -> Array:
    """The value of the last choice, until no residual is above its `target`."""
    table, rows, extra, linear = backup.followed()
    alive, best = values > -np.inf, (np.inf, values)
    if table is None:
        return values + system.solve(
            Moves(linear, rows), residual, 1 / (np.abs(residual) / target).max()
        )
    for step in range(_NEWTON_STEPS):
        later = Values(grid, values)
        found, weights = table.weighed(backup.model, later)
        weights[found == -np.inf] = 0
        found = np.where(alive, (found if rows is None else found[rows]) + extra, -np.inf)
        residual = np.where(alive, found - values, 0.0)
        excess = (np.abs(residual) / target).max()
        if step and excess <= 1:
            return values
        best = min(best, (excess, found), key=lambda own: own[0])
        # What is small enough is left out, or a large value's rounding would drown the rest.
        residual[np.abs(residual) < target / _WELL_WITHIN] = 0
        precision = max(0.5 / excess, _NEWTON_PRECISION)
        if not grid.nodes:
            moves = Moves(_slope(table, later, weights, False), rows)
            values = values + system.solve(moves, residual, precision)
            continue
        # A policy that runs to a pole too fast is valued as if V were level beyond the last node.
        for beyond in (True, False)[grid.pole is None :]:
            matrix = _slope(table, later, weights, beyond)
            # Beside a pole, the values on one grid span hundreds of decades.
            matrix = (matrix if rows is None else matrix[rows]) * target / target[:, None]
            moves, depth = Moves(matrix.tocsr()), np.where(alive, found.max() - found, 0) / target
            if not beyond or _has_a_sum(system, moves, depth, precision):
                break
        values = values + target * system.solve(moves, residual / target, precision)
        if grid.pole is not None and not beyond:
            return values
    # The cubic's limits can make Newton's steps go round in a circle.
    return best[1] if grid.nodes else values


def _has_a_sum(system: System, moves: Moves, gain: Array, precision: float) -> bool:
    """If the sum over time diverges, its equations have no solution or a false one, in which a
    gain in every period is a loss."""
    try:
        return bool((system.solve(moves, gain, precision) >= -gain).all())
    except (np.linalg.LinAlgError, RuntimeError):  # The dense and the sparse kind of singular.
        return False


def _slope(table: OutcomeTable, later: Values, weights: Array, beyond: bool) -> Any:
    """How the worst case's mean of V in the next period moves with V at the nodes."""
    assert table.place is not None
    size = later.grid.size
    if not table.place.shares:
        return table.matrix(size, [(table.place.node, weights)])
    stencil = list(later.stencil(later.straightened(table.place, beyond)))
    return sum(
        table.matrix(size, [(node, weights * w) for k, node, w in stencil if k == term]) @ slope
        for term, slope in enumerate(later.slopes())
    )
