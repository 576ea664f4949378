"""How far a solved V is from the truth, and where the grid and the shocks' points fall short.

An error made in one state counts as often as the worst case visits that state, with discounting:
the dual-weighted residual. Visits are counted from the start, which gives `error`, and from a
state drawn evenly, so that the policy is also right where the start never leads.
"""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.sequential.backup import Backup, Backups, Chosen
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import Solved, placing_on
from knightian.sequential.period import Period
from knightian.sequential.shocks import PLACE, Key, Shocks
from knightian.sequential.table import OutcomeTable, tabled
from knightian.sequential.values import Values
from knightian.trace.gaps import Sharpness
from knightian.trace.graph import Input, Node, make
from knightian.trace.operations import subtract

# Visits are followed until this little of their weight is left, or for this much arithmetic.
_LEFT, _MOST_PRODUCTS = 1e-6, 2e8
# Or until their shares change by this little over the time that matters. It is checked this seldom.
_STEADY, _CHECKED = 1e-4, 4
# A utility that never varies has this share of its size as its scale.
_LEAST_SPREAD = 1e-4
# The shocks' panels are cut at up to this many kinks of V along an axis.
_MOST_BENDS = 4
# Over all the states, the error of a value this many times further out than most is relative.
_FAR_OUT = 10
# The series may always take so many terms. Each costs its entries and about so many more in Python.
_FEWEST_TERMS, _OVERHEAD = 100, 1e4
# This keeps the number of periods finite at a discount of 1.
_LEAST_DECAY = 1e-9
# A cut adds points to every outcome, so a kink this many times less harmful than the worst gets
# none.
_HARM_RATIO = 100
# The quantiles that mark the usual values, which leave out those beside a pole.
_USUAL = 0.1, 0.5, 0.9


class Visits(NamedTuple):
    """Each array has a row for paths from the start, and one for paths from anywhere.

    Attributes:
        periods: for each period, the discounted visits to each node.
        between: for each period and continuous axis, those that were not to a bound of that axis
            but to the cells beside the node, and so met an interpolated V.
        scale: the spread of the utility, summed over time.
    """

    periods: list[Array]
    between: list[Array]
    scale: Array


class Ahead:
    """Steps of Bellman's from some situations, on a solved V, in any period."""

    def __init__(self, backups: Backups, solved: Solved, situations: Array) -> None:
        self.backups, self.solved = backups, solved
        self._parts = backups.parts(situations)
        self._kept: Backup | None = None

    def __call__(self, period: int, tolerance: float = 0.0) -> Chosen:
        backups, later, found = self.backups, self.solved.later(self.backups.model, period), []
        for own in self._parts:
            if len(self._parts) > 1 or not backups.serves(self._kept, period):
                self._kept = backups(own, period, placing_on(self.solved.grid))
            assert self._kept is not None
            found.append(self._kept.best(later, tolerance=tolerance))
        return Chosen(*map(np.concatenate, zip(*found, strict=True)))


def _alive(solved: Solved, period: int) -> tuple[Array, Array, Array]:
    """The nodes that are not ruined, with their situations and actions."""
    rows = np.flatnonzero(solved.periods[period].values > -np.inf)
    return rows, solved.grid.situations[rows], solved.periods[period].actions[rows]


def visits(model: Period, solved: Solved) -> Visits:
    grid, periods, utilities = solved.grid, [], []
    now = np.stack([np.zeros(grid.size), grid.volumes])
    first = Values(grid, solved.periods[0].values).straightened(grid.locate(model.start[None]))
    for node, weight, _ in grid.corners(first):
        now[0, node] += weight
    between = [np.zeros((len(grid.nodes), 2, grid.size)) for _ in solved.periods]
    for period in range(len(solved.periods)):
        rows, situations, actions = _alive(solved, period)
        periods.append(now)
        if not len(rows):
            continue
        table = tabled(model, situations, actions, period, placing_on(grid))
        later = solved.later(model, period)
        weights = table.weighed(model, later)[1]
        if table.place is not None and later is not None:
            place = later.straightened(table.place)
            corners = [(node, weights * w) for node, w, _ in grid.corners(place)]
            moves = model.discount * table.matrix(grid.size, corners).T.tocsr()
            moves.sum_duplicates()
            moves.eliminate_zeros()
            if model.problem.horizon is None:
                periods[-1] = _ever(moves, rows, now, model.discount, solved.periods[0].values)
            often = periods[-1][:, rows]
            now = (moves @ often.T).T
            for d, j in enumerate(grid.nodes):
                cell, t = table.place.node // grid.strides[j] % grid.shape[j], table.place.shares[d]
                inside = (cell + t > 0) & ((cell + 2 < grid.shape[j]) | (t < 1))
                arrivals = table.matrix(grid.size, [(node, w * inside) for node, w in corners])
                between[min(period + 1, len(between) - 1)][d] = model.discount * often @ arrivals
        u = np.where(weights > 0, table.u, 0.0)
        means = (weights * u).sum((1, 2))
        spreads = (weights * np.abs(u - means[:, None, None])).sum((1, 2))
        utilities.append((periods[-1][:, rows], means, spreads))
    if not utilities:
        return Visits(periods, between, np.zeros(2))
    often, means, spreads = (np.concatenate(own, -1) for own in zip(*utilities, strict=True))
    centre = (often @ means / np.maximum(often.sum(-1), 1e-300))[:, None]
    sizes = spreads + np.abs(means - centre) + _LEAST_SPREAD * np.abs(means)
    return Visits(periods, between, (often * sizes).sum(-1))


def _ever(moves: Any, rows: Array, first: Array, discount: float, values: Array) -> Array:
    """The sum over all periods. A series keeps the tiny chances that a solver would blur, and
    those matter where the values are huge."""
    total, sizes = first.copy(), np.zeros(len(values))
    sizes[rows] = np.abs(values[rows]) + first[0, rows] @ np.abs(values[rows])
    for own, now in zip(total, first, strict=True):
        enough = _LEFT * sizes @ now
        for step in range(_FEWEST_TERMS + int(_MOST_PRODUCTS / (moves.nnz + _OVERHEAD))):
            before, now = now, moves @ now[rows]
            own += now
            if step % _CHECKED == 0:
                left, change = sizes @ now, sizes @ np.abs(now - discount * before)
                if left <= enough or change <= _STEADY * (1 - discount) * left:
                    break
        own += now * discount / (1 - discount)
    return total


def grid_errors(
    backups: Backups, solved: Solved, seen: Visits, tolerance: float
) -> dict[int, Array]:
    """For each continuous axis, what each of its cells adds to the error, in two rows."""
    grid, model, found = solved.grid, backups.model, {}
    # V has no bound in a cell that ends in ruin. Its middle shows one period's miss, and that of a
    # stock spent at once, where the truth is the loss of every period of making it last.
    lasting = min(model.problem.horizon or np.inf, 1 / max(1 - model.discount, _LEAST_DECAY))
    for d, (j, x) in enumerate(grid.nodes.items()):
        middles, total = grid.between(j), np.zeros((2, len(x) - 1))
        place, ahead = grid.locate(middles.situations), Ahead(backups, solved, middles.situations)
        ends = place.node, place.node + grid.strides[j]
        for period, (chosen, often) in enumerate(zip(solved.periods, seen.between, strict=True)):
            if not often[d].any():
                continue
            true, guessed = ahead(period, tolerance).values, Values(grid, chosen.values).at(place)
            miss = np.where(true == guessed, 0.0, np.abs(true - guessed))
            # Where the edge of ruin is out of place, so is at most a value's size.
            miss = np.where(np.isfinite(miss), miss, np.abs(np.fmax(true, guessed)) + seen.scale[1])
            edge = np.minimum(*(chosen.values[own] for own in ends)) == -np.inf
            miss[edge] *= lasting**2 if grid.pole is None else lasting
            weight = (often[d][:, ends[0]] + often[d][:, ends[1]]) / 2
            weight[1] *= _nearness(true, middles.volumes)
            own = np.moveaxis((weight * miss).reshape(2, *middles.shape), 1 + j, 1)
            total += own.reshape(2, total.shape[1], -1).sum(-1)
        found[j] = np.where(np.isin(x[:-1], grid.seams), 0.0, total)
    return found


def _nearness(values: Array, volumes: Array) -> Numbers:
    """1 for a usual value, and less for one that is far out, as beside a pole."""
    if not (alive := values > -np.inf).any():
        return 1.0
    low, middle, high = np.quantile(
        values[alive], _USUAL, weights=volumes[alive], method="inverted_cdf"
    )
    return np.fmin(_FAR_OUT * (high - low) / np.abs(values - middle), 1.0) if high > low else 1.0


def cut_at_kinks(model: Period, solved: Solved, seen: Visits) -> Shocks:
    """The shocks, with a cut where the next state meets each kink of V that matters most."""
    grid, count = solved.grid, len(solved.periods)
    bends: dict[Node, Sharpness] = {}
    places: dict[str, Array] = {}
    moved = [(j, node) for j, node in model.next_states if j in grid.nodes]
    moved = [(j, node) for j, node in moved if not node.inputs.isdisjoint(model.shocks.densities)]
    for period, j in itertools.product(range(count), {j for j, _ in moved}):
        if (later := solved.later(model, period)) is None:
            continue
        turn, place = later.kinks(j)
        # The chance of a cell goes with its width, and a kink's harm does not.
        harm = turn * seen.periods[min(period + 1, count - 1)].sum(0) / grid.volumes
        for rank, row in enumerate(np.argsort(-harm)[:_MOST_BENDS]):
            if harm[row] > harm.max() / _HARM_RATIO:
                name = f"_kink{j}.{rank}"
                places.setdefault(name, np.full(count, np.nan))[period] = place[row]
                kink = make(Input(name, (), "f"))
                bends |= {subtract(node, kink): Sharpness.KINK for i, node in moved if i == j}
    return replace(model.shocks, bends=bends, places=places) if bends else model.shocks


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
            table, shape = OutcomeTable.of(outcomes, placing_on(grid)), outcomes.shape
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
