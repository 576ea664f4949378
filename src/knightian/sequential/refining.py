"""The loop: solve, weigh the errors, and refine the grid and the shocks' points where they show."""

import copy
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.sequential import accuracy
from knightian.sequential.accuracy import Visits
from knightian.sequential.backup import Backups, Chosen, breach, refuse_unbounded
from knightian.sequential.divergence import diverges
from knightian.sequential.grid import MANY_PARTS, MOST_AXES, Grid
from knightian.sequential.iteration import ROUNDING, Solved, backward, endless
from knightian.sequential.period import Period
from knightian.sequential.shocks import Shocks
from knightian.sequential.survey import Survey, resurveyed, surveyed
from knightian.sequential.table import MOST_KEPT, refuse_too_large
from knightian.sequential.tree import Tree, grown, with_lattice
from knightian.sequential.values import Values
from knightian.sequential.viable import Viable

# The default tolerance, by how many continuous axes and shocks there are of whichever are more.
# Sums over counts and tables are taken to rounding.
_TOLERANCES = (1e-11, 1e-6, 1e-4, 1e-3)
# The errors are measured at the middles of cells and against a finer rule, which can miss a
# kink's by this factor.
_SAFETY = 3.0
# The shares of the tolerance for the iteration, and for all the shocks' points.
_ITERATION, _POINTS = 0.02, 0.2
# A value that moved by this many tolerances is refined again, whatever the estimates say.
_SURPRISE = 30
# Sums over many outcomes and periods are this many times less exact than one.
_NOISE = 100
# Refinement stops at this many scenarios, or so many times more if the user set a tolerance.
# It stops as many times sooner once the errors are within the last number of default tolerances.
_BUDGET, _KEENER, _NEARLY = 1.5e8, 10, 100
_MOST_ROUNDS = 60
# In one round a shock's rule is improved this many times at most, or until it has grown this much.
_MOST_STEPS, _GROWTH = 8, 2
# A cell is split if it adds this share of the worst cells' error. Each halving is expected to
# divide its error by the second number. It is cut in at most so many parts, on one axis or several.
_MARKED, _FALL, _MOST_PARTS = 0.01, 64.0, (MANY_PARTS, 2)
# The most outcomes of a tree, where a grid could take its place and where none could.
_MOST_IN_TREE = 2**22, 2**25
MOST_STATES = 2**24
# Each continuous axis divides the outcomes that may be kept by this, the terms of a cubic.
_MEMORY_EACH_AXIS = 4


class Answer(NamedTuple):
    """`short` says why the error is above the tolerance, if it is, and `unlocated` why the edges
    of ruin and the jumps were not all found."""

    found: Solved | Tree
    value: float
    error: float
    short: str | None = None
    unlocated: str | None = None


def answer(backups: Backups, tolerance: float | None) -> Answer:
    model = backups.model
    grid = Grid.around(model.problem.states, model.models.size, model.start)
    found = None
    if model.models.learns and model.problem.horizon is not None and not backups.free:
        found = _exactly(backups, tolerance, _MOST_IN_TREE[len(grid.nodes) > MOST_AXES])
    found = found or _on_grid(backups, grid, tolerance)
    if found.value == -np.inf:
        raise breach(model) if model.breach else _breakdown(model)
    if found.short and tolerance is not None and not model.effort.late:
        raise ConvergenceError(
            f"The tolerance {tolerance:g} is out of reach: the value is {found.value:.8g} ± "
            f"{found.error:.2g}, and {found.short}. Use a larger tolerance, or leave it out."
        )
    return found


def _breakdown(model: Period) -> BreakdownError:
    cause = "every policy risks a utility that is −∞ or undefined, now or later"
    if model.problem.limits and model.problem.states.continuous.any():
        cause += ", or a state in which no action is allowed"
    remedy = "Allow an action that is safe, or bound the loss."
    if model.ruin is not None:
        cause, remedy = model.ruin.cause, "Bound the loss, or use a larger ξ or kn.ChiSquare."
        if model.doubts[1].trusting:
            remedy = "Bound the loss, or give it a distribution that has a mean."
    where = model.describe(model.start, None, 0)
    return BreakdownError(f"The value at {where} is −∞: {cause}. {remedy}")


def _breaks_down(model: Period, situations: Array, chosen: Chosen, period: int) -> bool:
    """Whether a chosen action has a ruinous tail. If so, every action's is probed from now on."""
    rows = np.flatnonzero(chosen.values > -np.inf)
    if model.probing or not model.shocks.unbounded:
        return False
    model.probing = any(
        model.ruined(situations[rows[own]], chosen.actions[rows[own]], period).any()
        for own in model.blocks(len(rows))
    )
    return model.probing


def tree_from(backups: Backups, roots: Array, period: int) -> Tree:
    tree = grown(backups, roots, period, _MOST_IN_TREE[1])
    if tree is None:
        refuse_too_large(_MOST_IN_TREE[1] + 1, "or more outcomes to follow", _MOST_IN_TREE[1])
    assert tree is not None
    return tree


def _exactly(backups: Backups, tolerance: float | None, most: int) -> Answer | None:
    """A tree has only the error of where its counts are cut off."""
    model, before = backups.model, None
    while (tree := grown(backups, model.start[None], 0, most)) is not None:
        levels = enumerate(zip(tree.situations, tree.periods, strict=True))
        if any(_breaks_down(model, *level, period) for period, level in levels):
            continue
        value = float(tree.periods[0].values[0])
        if not model.shocks.partial or value == -np.inf:
            return Answer(tree, value, 0.0)
        if before is not None and abs(value - before) <= (tolerance or _TOLERANCES[0]) * abs(value):
            return Answer(tree, value, abs(value - before))
        rules = {key: rule.finer() for key, rule in model.shocks.rules.items()}
        before, model.shocks = value, replace(model.shocks, rules=rules)
    return None


class _Review(NamedTuple):
    """The errors from the start and from anywhere, what they may be, and what to try next."""

    errors: Array
    allowed: Array
    scale: float
    grid: Grid
    shocks: Shocks

    @property
    def passed(self) -> bool:
        return bool((self.errors <= self.allowed).all())


def _on_grid(backups: Backups, grid: Grid, asked: float | None) -> Answer:
    model = backups.model
    if len(grid.nodes) > MOST_AXES:
        raise InputError(
            f"The problem is too large: it needs a grid of {len(grid.nodes)} continuous axes, and "
            f"the limit is {MOST_AXES}. Each continuous state takes one, and a belief one for each "
            "model but the last. Use fewer, or a short horizon with discrete actions and variables."
        )
    refuse_too_large(grid.size, "states", MOST_STATES)
    grid, closed = with_lattice(backups, grid)
    lone = len(grid.nodes) == 1 == grid.states.continuous.sum() and not closed
    survey = surveyed(backups, grid) if lone else Survey(grid, [])
    grid, viable = survey.grid, survey.viable
    if viable and model.problem.horizon is None and diverges(backups, grid, viable[0]):
        raise BreakdownError(
            f"The value at {model.describe(model.start, None, 0)} is −∞: the policy nears a "
            "utility of −∞ so fast that its discounted losses have no sum. Run the state down "
            "more slowly, bound the loss, or give a horizon."
        )
    guess, scale, before = np.zeros(grid.size), None, None
    for count in itertools.count(1):
        spent = model.effort.scenarios
        solved = _solved(backups, grid, viable, guess, asked, scale)
        value = _value_at_start(backups, solved)
        if not grid.nodes and not model.shocks.partial:
            return _exact(model, solved, value)
        review = _reviewed(backups, solved, value, _tolerance(model, grid, asked), closed)
        error, allowed = float(review.errors[0]) if value > -np.inf else 0.0, review.allowed[0]
        # The last refinement shows an error that the estimates may have missed.
        moved = 0.0 if before is None or before == value else abs(value - before)
        if review.passed and (moved <= _SURPRISE * allowed or review.grid.size == grid.size):
            error = max(error, min(moved / _SAFETY, allowed))
            return Answer(solved, value, error, None, survey.unfinished)
        if short := _obstacle(model, grid, review, model.effort.scenarios - spent, count, asked):
            short = short if error > allowed else None
            return Answer(solved, value, max(error, moved), short, survey.unfinished)
        finer = review.grid
        if lone and model.problem.horizon is None and finer.size > grid.size:
            survey = resurveyed(backups, survey, Values(grid, solved.periods[0].values), finer)
            finer = survey.grid
        guess, scale = _carried(solved, finer), review.scale
        before = value if review.shocks is model.shocks else None
        grid, model.shocks, model.studied = finer, review.shocks, False
    raise AssertionError("The count has no end.")


def _solved(
    backups: Backups,
    grid: Grid,
    viable: list[Viable],
    guess: Array,
    asked: float | None,
    scale: float | None,
) -> Solved:
    model, horizon = backups.model, backups.model.problem.horizon
    precision = _ITERATION * _tolerance(model, grid, asked) if grid.nodes or asked else 0.0
    if horizon is None:
        guess = np.where(viable[0].ruined(grid.situations), -np.inf, guess) if viable else guess
        solved = endless(backups, grid, guess, precision, scale)
    else:
        solved = backward(backups, grid, precision * (scale or 0) / horizon, viable)
    for period, chosen in enumerate(solved.periods):
        if _breaks_down(model, grid.situations, chosen, period):
            return _solved(backups, grid, viable, guess, asked, scale)
        if backups.free:
            refuse_unbounded(model, grid.situations, chosen, period)
    return solved


def _reviewed(
    backups: Backups, solved: Solved, value: float, tolerance: float, closed: bool
) -> _Review:
    """If the grid is `closed`, the start leads only to nodes, and its cells add nothing there."""
    model, grid = backups.model, solved.grid
    seen = accuracy.visits(model, solved)
    scale = float(seen.scale[0])
    rounding = _NOISE * ROUNDING * abs(value) if value > -np.inf else 0.0
    allowed = tolerance * seen.scale + rounding + 1e-300
    search = _ITERATION * tolerance * scale * bool(backups.free)
    periods = max(seen.periods[0][0].sum(), len(seen.periods))
    cells = accuracy.grid_errors(backups, solved, seen, search / periods)
    cells = {j: own * np.array([[not closed], [True]]) for j, own in cells.items()}
    finer = _finer(grid, cells, allowed, False)
    points, shocks = _better_points(model, solved, seen, allowed, finer.size > grid.size)
    errors = _SAFETY * (points + sum(own.sum(-1) for own in cells.values())) + search
    errors += seen.periods[0] @ np.abs(solved.residual + np.zeros(grid.size))
    if finer.size == grid.size and (errors <= allowed).all():
        finer = _finer(grid, cells, allowed, True)
    return _Review(errors, allowed, scale, finer, shocks)


def _obstacle(
    model: Period, grid: Grid, review: _Review, spent: int, count: int, asked: float | None
) -> str | None:
    """Why there can be no further round, after `count` of them and one that `spent` so much."""
    budget = _BUDGET if asked is None else _BUDGET * _KEENER
    if asked is None and (review.errors <= _NEARLY * review.allowed).all():
        budget /= _KEENER
    growth = review.grid.size / grid.size * (1 if review.shocks is model.shocks else _GROWTH)
    if model.effort.late:
        return "the time limit was reached"
    if (growth == 1 and count > 1) or count == _MOST_ROUNDS:
        return "more points no longer help"
    if model.effort.scenarios + spent * growth > budget:
        return "more points would take too long"
    if review.grid.size * model.width * growth > MOST_KEPT / _MEMORY_EACH_AXIS ** len(grid.nodes):
        return "more points would not fit in memory"
    return None


def _tolerance(model: Period, grid: Grid, asked: float | None) -> float:
    smooth = sum(not count for _, _, count in model.shocks.rules)
    return asked or _TOLERANCES[min(max(len(grid.nodes), smooth), len(_TOLERANCES) - 1)]


def _value_at_start(backups: Backups, solved: Solved) -> float:
    start = backups.model.start[None]
    if solved.grid.nodes:
        return float(accuracy.Ahead(backups, solved, start)(0).values[0])
    return float(solved.periods[0].values[solved.grid.locate(start).node[0]])


def _exact(model: Period, solved: Solved, value: float) -> Answer:
    """With no grid, Bellman's step is a contraction, and its residual bounds the error."""
    if model.problem.horizon is not None or value == -np.inf:
        return Answer(solved, value, 0.0)
    rounding = 2 * ROUNDING * np.abs(solved.periods[0].values)
    residual = np.where(np.abs(solved.residual) > rounding, np.abs(solved.residual), 0).max()
    error = (model.discount * residual + ROUNDING * abs(value)) / (1 - model.discount)
    stopped = "the time limit was reached" if model.effort.late else "the iteration did not settle"
    return Answer(solved, value, float(error), None if solved.settled else stopped)


def _better_points(
    model: Period, solved: Solved, seen: Visits, allowed: Array, moving: bool
) -> tuple[Array, Shocks]:
    """The error of the shocks' points, and points that would do for this V and policy."""
    shocks, total = model.shocks, np.zeros(2)
    each = _POINTS * allowed / _SAFETY / max(len(shocks.rules), 1)
    trial = copy.copy(model)
    for key in sorted(shocks.partial):
        for step in range(_MOST_STEPS):
            error, parts = accuracy.rule_errors(trial, solved, seen, key)
            total += error * (step == 0)
            rule, enough = trial.shocks.rules[key], (error <= each).all()
            # Cuts at V's kinks must move with the grid, which shows them better each round.
            if not step and (not enough or (moving and shocks.bends)):
                before, trial.shocks = trial.shocks, accuracy.cut_at_kinks(trial, solved, seen)
                if trial.shocks is not before:
                    continue
            if enough or len(rule.edges) > _GROWTH * len(shocks.rules[key].edges):
                break
            better = rule.improved((parts / each[:, None]).max(0), 1.0)
            if better == rule:
                break
            trial.shocks = replace(trial.shocks, rules=trial.shocks.rules | {key: better})
    return total, trial.shocks


def _finer(grid: Grid, cells: dict[int, Array], allowed: Array, anyway: bool) -> Grid:
    """Split the cells that add most to the error."""
    shares = {j: _SAFETY * (own / allowed[:, None]).max(0) for j, own in cells.items()}
    if not shares or (sum(own.sum() for own in shares.values()) < 1 - 2 * _POINTS and not anyway):
        return grid
    # The worst few may be beside a pole, and must not keep the others waiting.
    *_, worst, _, top = np.sort(np.concatenate([*shares.values()]))
    fair = (1 - 2 * _POINTS) / sum(map(len, shares.values()))
    least = min(max(fair, _MARKED * worst), top / 2)
    parts = {j: 2 ** np.ceil(np.log(own / least) / np.log(_FALL)) for j, own in shares.items()}
    most = _MOST_PARTS[len(shares) > 1]
    return grid.split(
        {
            j: np.where(own > least, np.clip(parts[j], 2, most), 1).astype(int)
            for j, own in shares.items()
        }
    )


def _carried(solved: Solved, grid: Grid) -> Array:
    """V on a finer grid, to start from. Ruin has to be shown afresh."""
    values = Values(solved.grid, solved.periods[0].values).at(solved.grid.locate(grid.situations))
    alive = values > -np.inf
    return np.where(alive, values, values[alive].min() if alive.any() else 0.0)
