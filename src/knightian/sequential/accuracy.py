"""How far a solved V is from the truth, and where the grid and the shocks' points fall short.

An error made in one state counts as often as the worst case visits that state, with discounting:
the dual-weighted residual. Visits are counted from the start, which gives `error`, and from a
state drawn evenly, so that the policy is also right where the start never leads.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups, Chosen
from knightian.sequential.grid import Grid, Values
from knightian.sequential.iteration import Solved, placing_on
from knightian.sequential.period import Period
from knightian.sequential.shocks import PLACE, Key
from knightian.sequential.table import Table, tabled

# Visits are followed until this little of their weight is left, or for this much arithmetic.
_LEFT, _MOST_PRODUCTS = 1e-6, 2e8
# A utility that never varies has this share of its size as its scale.
_LEAST_SPREAD = 1e-4
# A query's outcomes are held this many at a time.
_HELD = 2**22


class Visits(NamedTuple):
    """For each period, the discounted visits to each node, a row from the start and a row from
    anywhere. `scale` is the spread of the utility along those two, summed over time."""

    periods: list[Array]
    scale: Array


def ahead(
    backups: Backups, solved: Solved, situations: Array, period: int, tolerance: float = 0.0
) -> Chosen:
    """One step of Bellman's from any situations, on the solved V."""
    model, placing = backups.model, placing_on(solved.grid)
    later, step = solved.later(model, period), max(_HELD // (len(backups.options) * model.width), 1)
    parts = [
        backups(situations[first : first + step], period, placing).best(later, tolerance=tolerance)
        for first in range(0, len(situations), step)
    ]
    return Chosen(*map(np.concatenate, zip(*parts, strict=True)))


def _alive(solved: Solved, period: int) -> tuple[Array, Array, Array]:
    """The nodes that are not ruined, with their situations and actions."""
    rows = np.flatnonzero(solved.periods[period].values > -np.inf)
    return rows, solved.grid.situations[rows], solved.periods[period].actions[rows]


def visits(model: Period, solved: Solved) -> Visits:
    grid, periods, utilities = solved.grid, [], []
    now = np.stack([np.zeros(grid.size), grid.volumes])
    for node, weight, _ in grid.corners(grid.locate(model.start[None])):
        now[0, node] += weight
    for period in range(len(solved.periods)):
        rows, *pairs = _alive(solved, period)
        periods.append(now)
        if not len(rows):
            continue
        table = tabled(model, *pairs, period, placing_on(grid))
        weights = table.tilted(model, solved.later(model, period)).weights
        if table.place is not None:
            corners = [(node, weights * w) for node, w, _ in grid.corners(table.place)]
            moves = model.discount * table.matrix(grid.size, corners).T.tocsr()
            moves.sum_duplicates()
            if model.problem.horizon is None:
                periods[-1] = _ever(moves, rows, now, model.discount)
            now = (moves @ now[:, rows].T).T
        u = np.where(weights > 0, table.u, 0.0)
        means = (weights * u).sum((1, 2))
        spreads = (weights * np.abs(u - means[:, None, None])).sum((1, 2))
        utilities.append((periods[-1][:, rows], means, spreads))
    if not utilities:
        return Visits(periods, np.zeros(2))
    often, means, spreads = (np.concatenate(own, -1) for own in zip(*utilities, strict=True))
    centre = (often @ means / np.maximum(often.sum(-1), 1e-300))[:, None]
    sizes = spreads + np.abs(means - centre) + _LEAST_SPREAD * np.abs(means)
    return Visits(periods, (often * sizes).sum(-1))


def _ever(moves: Any, rows: Array, first: Array, discount: float) -> Array:
    """The sum over all periods. A series keeps the tiny chances that a solver would blur."""
    now, total = first.T, first.T.copy()
    for _ in range(100 + int(_MOST_PRODUCTS / (moves.nnz + 1e4))):
        now = moves @ now[rows]
        total += now
        if now.sum() < _LEFT:
            break
    return (total + now * discount / (1 - discount)).T


def grid_errors(
    backups: Backups, solved: Solved, seen: Visits, tolerance: float
) -> dict[int, Array]:
    """For each continuous axis, what each of its cells adds to the error, in two rows."""
    grid, found = solved.grid, {}
    for j in grid.nodes:
        middles, total = grid.between(j), np.zeros((2, len(grid.nodes[j]) - 1))
        place = grid.locate(middles.situations)
        for period, (chosen, often) in enumerate(zip(solved.periods, seen.periods, strict=True)):
            if period == 0 and backups.model.problem.horizon is not None:
                continue  # Nothing leads to the first period, so it is never interpolated.
            true = ahead(backups, solved, middles.situations, period, tolerance).values
            guessed = Values(grid, chosen.values).at(place)
            miss = np.where(true == guessed, 0.0, np.abs(true - guessed))
            # Where the edge of ruin is out of place, so is at most a value's size.
            miss = np.where(np.isfinite(miss), miss, np.abs(np.fmax(true, guessed)) + seen.scale[1])
            weight = (often[:, place.node] + often[:, place.node + grid.strides[j]]) / 2
            own = np.moveaxis((weight * miss).reshape(2, *middles.shape), 1 + j, 1)
            total += own.reshape(2, total.shape[1], -1).sum(-1)
        found[j] = total
    return found


def rule_errors(model: Period, solved: Solved, seen: Visits, key: Key) -> tuple[Array, Array]:
    """The error of one coordinate's points, against a finer rule. Also its parts below the rule's
    edges, in each panel and above them. Both have two rows."""
    rule = model.shocks.rules[key]
    rivals = copy.copy(model), copy.copy(model)
    for rival, own in zip(rivals, (rule, rule.finer()), strict=True):
        rival.shocks = replace(model.shocks, rules=model.shocks.rules | {key: own}, checked=key)
        rival.width = 0
    total, parts = np.zeros(2), np.zeros((2, len(rule.edges) + 1))
    for period, often in enumerate(seen.periods):
        rows, situations, actions = _alive(solved, period)
        later = solved.later(model, period)
        for block in rivals[1].blocks(len(rows)):
            pair = situations[block], actions[block]
            miss, shares = _compared(rivals, solved.grid, later, pair, period, rule.edges)
            total += often[:, rows[block]] @ miss
            parts += often[:, rows[block]] @ shares
    return total, parts


def _compared(
    rivals: tuple[Period, Period],
    grid: Grid,
    later: Values | None,
    pair: tuple[Array, Array],
    period: int,
    edges: tuple[float, ...],
) -> tuple[Array, Array]:
    """How far T differs between two rules in each row, and its integrand in each panel."""

    def summed() -> Iterator[tuple[Array, Array]]:
        finest = None
        for model in reversed(rivals):
            outcomes = model.outcomes(*pair, period)
            table, shape = Table.of(outcomes, placing_on(grid)), outcomes.shape
            returns = table.returns(model, later)
            tilted = model.tilt(returns, table.logp, table.logb, shape)
            finest = finest or tilted
            u, logp, places = (
                np.broadcast_to(own, shape).reshape(-1, shape[2])
                for own in (returns, table.logp, outcomes.columns[PLACE])
            )
            influence = model.inner.influence(finest.inner, u, logp).reshape(shape)
            influence = np.nan_to_num(influence * finest.outer[..., None], posinf=0, neginf=0)
            count = len(edges) + 1
            panel = np.searchsorted(edges, places).reshape(shape[0], -1)
            panel = panel + count * np.arange(shape[0])[:, None]
            sums = np.bincount(panel.ravel(), influence.ravel(), shape[0] * count)
            yield tilted.value, sums.reshape(-1, count)

    (fine, fine_sums), (coarse, coarse_sums) = summed()
    miss = np.where(fine == coarse, 0.0, np.abs(fine - coarse))
    miss = np.where(np.isfinite(miss), miss, np.abs(np.fmax(fine, coarse)))
    return miss, np.abs(fine_sums - coarse_sums)
