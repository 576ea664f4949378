"""The oracles. Each takes a twin and returns the best decision that it can find."""

import contextlib
import itertools
import warnings

import cvxpy as cp
import numpy as np
from scipy import ndimage, optimize

from tests import oracles

from .actions import split
from .formulas import in_cvxpy

GRID_POINTS, BUDGET_STEPS = 3000, 200


def _best(twin, decisions):
    decisions = twin.repaired(np.asarray(decisions))
    return decisions[twin.values(decisions).argmax()]


def cone(twin):
    """CVXPY, once for each setting of the whole numbers and the choices."""
    whole, high = twin.coordinates("whole"), twin.coordinates("high")
    settings = itertools.product(*(range(int(top) + 1) for top in high[whole]))
    return _best(twin, [conic_optimum(twin, setting)[1] for setting in settings])


def conic_optimum(twin, setting=()):
    """The solver's own value, and its decision."""
    recipe, whole = twin.recipe, twin.coordinates("whole")
    decision, rule = cp.Variable(whole.shape), []
    constraints = [decision[whole] == np.array(setting)] if setting else []
    for signal in range(len(whole)):
        rule.append({})
        for name, action, x in split(twin.allowed(), np.arange(whole.shape[1])):
            part = decision[signal, x[0] : x[-1] + 1]
            constraints += _limits(action, part)
            chosen = action.kind == "Choice"
            rule[-1][name] = setting[0] if chosen else cp.reshape(part, action.shape, order="C")
    utilities = []
    for row, signal in enumerate(twin.signal):
        names = recipe.constants | rule[signal] | {k: x[row] for k, x in recipe.data.items()}
        if recipe.inner:
            names["z"] = in_cvxpy(recipe.inner, names)
        utilities.append(in_cvxpy(recipe.twin or recipe.formula, names))
    # With a variable for the utilities, a doubt that uses them twice does not copy their cones.
    u = cp.Variable(twin.likelihood.shape)
    constraints.append(cp.vec(u, order="C") <= cp.hstack(utilities))
    risks = [oracles.concave(u[i], p, twin.inner) for i, p in enumerate(twin.likelihood)]
    value = oracles.concave(cp.hstack(risks), twin.prior, twin.outer)
    return _solved(twin, cp.Problem(cp.Maximize(value), constraints), decision)


def _limits(action, x):
    limits = [x >= action.low] if action.low > -np.inf else []
    limits += [x <= action.high] if action.high < np.inf else []
    if action.budget is not None:
        limits.append(
            cp.sum(x) == action.budget if action.spend_all else cp.sum(x) <= action.budget
        )
    return limits


def _solved(twin, problem, decision):
    """Clarabel can stall in exponential cones. Other step lengths get it through."""
    tolerances, found = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-11), []
    for fraction in (0.95, 0.8, 0.6, 0.4, 0.99, 0.2):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
            problem.solve(
                cp.CLARABEL,
                warm_start=False,
                max_step_fraction=fraction,
                max_iter=900,
                **tolerances,
            )
        if decision.value is None:
            continue
        point = twin.repaired(decision.value)
        found.append((twin.values(point[None])[0], problem.solution.opt_val, point))
        if problem.status == cp.OPTIMAL or abs(found[-1][0] - found[-1][1]) < 1e-9:
            break
    assert found, problem.status
    return max(found, key=lambda attempt: attempt[0])[1:]


def grid(twin):
    """Every whole number, and a fine grid in the rest whose highest peaks are polished."""
    low, high, whole = (twin.coordinates(field) for field in ("low", "high", "whole"))
    count = round(GRID_POINTS ** (1 / low.size))
    axes = [
        np.arange(a, b + 1.0) if integer else np.linspace(a, b, count)
        for a, b, integer in zip(low.flat, high.flat, whole.flat, strict=True)
    ]
    mesh = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    points = twin.repaired(mesh.reshape(-1, *low.shape))
    if whole.all():
        return _best(twin, points)
    values = twin.values(points).reshape(mesh.shape[:-1])
    peaks = np.flatnonzero(values == ndimage.maximum_filter(values, 3))
    cell, starts = (high - low) / (count - 1), []
    for point in points[peaks[np.argsort(-values.flat[peaks])]]:
        if len(starts) < 4 and all((abs(point - start) > cell).any() for start in starts):
            starts.append(point)
    return polished(twin, np.array(starts), cell)


def polished(twin, starts, step, rounds=60):
    """Random steps shaped like the last round's best ones, which can follow a ridge or a jump."""
    rng, best, values = np.random.default_rng(0), starts, twin.values(starts)
    size, elite = starts[0].size, 6
    steps = np.tile(np.diag(np.broadcast_to(step, starts[0].shape).ravel()), (len(starts), 1, 1))
    for done in range(rounds):
        if done == rounds // 3:
            keep = [values.argmax()]
            best, values, steps = best[keep], values[keep], steps[keep]
        moves = rng.normal(size=(len(best), 40 * min(size, 3), steps.shape[1])) @ steps
        moves *= np.exp(rng.uniform(-1, 1, (*moves.shape[:2], 1)))
        moves[:, 0] = 0
        tried = twin.repaired(best[:, None] + moves.reshape(*moves.shape[:2], *best.shape[1:]))
        found = twin.values(tried.reshape(-1, *best.shape[1:])).reshape(len(best), -1)
        each, order = np.arange(len(best))[:, None], np.argsort(-found, kind="stable")[:, :elite]
        taken = (tried[each, order] - best[:, None]).reshape(len(best), elite, size)
        steps = np.linalg.qr(np.concatenate([taken / elite**0.5, 0.5 * steps], 1), mode="r")
        best, values = tried[each, order][:, 0], found[each, order][:, 0]
    return best[values.argmax()]


def programme(twin):
    """Dynamic programming over the budget, for a sum of terms that each hold one coordinate.

    It is exact for whole numbers with no doubt. Otherwise it gives the starts of a local search,
    each from the worst case of those before.
    """
    (action,), rows = twin.actions.values(), len(twin.signal)
    whole = action.whole.all()
    budget = action.budget or action.high * action.size
    levels = (
        np.arange(min(action.high, budget) + 1.0)
        if whole
        else np.linspace(0, budget, BUDGET_STEPS + 1)
    )
    alone = levels[:, None, None] * np.eye(action.size)
    terms = twin.utilities(alone.reshape(-1, 1, action.size)).reshape(len(levels), -1, rows)
    weights, starts = (twin.prior[:, None] * twin.likelihood).ravel(), []
    for turn in range(1 if whole else 5):
        spent = _knapsack((terms @ weights).T, budget if whole else BUDGET_STEPS, action.spend_all)
        starts.append(levels[spent][None])
        u = twin.utilities(starts[-1][None])
        worst = (twin.doubted(u + 1e-6 * np.eye(rows)) - twin.doubted(u)) / 1e-6
        weights = weights + (worst - weights) / (turn + 1)
    if whole:
        return starts[0]
    climbed = [_climbed(twin, action, start[0]) for start in np.unique(starts, axis=0)]
    return polished(twin, _best(twin, climbed)[None], 1e-3 * budget)


def _knapsack(gains, budget, spend_all):
    """How many steps of the budget go to each row of gains[term, steps]."""
    best, choices = np.where((np.arange(budget + 1) == 0) | (not spend_all), 0, -np.inf), []
    left = np.arange(budget + 1)[:, None] - np.arange(gains.shape[1])
    for gain in gains:
        totals = np.where(left >= 0, best[left.clip(0)] + gain, -np.inf)
        best = totals.max(1)
        choices.append(totals.argmax(1))
    spent = []
    for choice in reversed(choices):
        spent.append(choice[budget - sum(spent)])
    return spent[::-1]


def _climbed(twin, action, start):
    nudges = 1e-7 * np.eye(len(start) + 1, len(start), -1)

    def loss(x):
        values = twin.values((x.clip(0) + nudges)[:, None])
        return -values[0], (values[0] - values[1:]) / 1e-7

    row = optimize.LinearConstraint(
        np.ones(len(start)), action.budget * action.spend_all, action.budget
    )
    with warnings.catch_warnings(action="ignore"):
        return optimize.minimize(
            loss,
            start,
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(0),
            constraints=row,
            tol=1e-12,
        ).x[None]


ORACLES = {"cone": cone, "grid": grid, "programme": programme}
