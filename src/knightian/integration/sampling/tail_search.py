"""Searches in normal scores for what a sample near the worst case so far would miss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.doubts import Rows
from knightian.errors import ConvergenceError
from knightian.integration.points import Task
from knightian.integration.product import multiply, outcomes, place_by_quantile
from knightian.integration.sampling.descent import descended, scanned
from knightian.integration.sampling.mixture import Component
from knightian.model.marginals import Marginal

# A scan for a hazard, in scores: fine beside the width of a normal, and out to a chance of 2e-33.
_RADII = np.arange(0.25, 12.01, 0.25)
# From each row's scores to others that are worth trying, of shape (rows, points, d).
Offered: TypeAlias = Callable[[Array], Array]
# How far out the scores go: to where chances underflow, or else to where all quantiles hold.
_EDGE, SURE_EDGE = 36.0, 8.0
# Each restart can enter one more loss that the search could not see from outside.
_RESTARTS = 24
# A descent also sets out from random points: this many, shared among the rows.
_RANDOM_STARTS = 8
# The spreads that are tried round the least point, each with so many points.
_SPREADS, _AROUND = np.array([1e-4, 1e-6, 1e-8, 1e-10]), 32
# A spread will do if it keeps inside at least one in this many of the points that the best does.
_KEPT_INSIDE = 8
# The compass search's first step, in scores, is divided by the second number after each failure,
# until it is below the third. Six failures do that, and the other rounds are left for moves.
_FIRST_STEP, _SHRINK, _LAST_STEP, _MOST_ROUNDS = 2.0, 4, 1e-3, 40
# Draws that look for a hazard: fewer where each costs a whole inner layer. Their spread is widened
# so that one in 20 passes five of the baseline's, in any one direction.
_DRAWS, _NESTED_DRAWS, _WIDENED = 2048, 256, 3
# One draw in this many is extreme, and a direction needs three such among those that are defined.
_EXTREME, _FEWEST_DEFINED = 30, 100
# Extremes that all tie still point somewhere, with this share of the range of u as their weight.
_TIED = 1e-9
# A hazard's effect jumps by this factor over those so many radii before, is this share of the scale
# or more, and lies beyond the radius that an ordinary sample covers.
_JUMP, _LOOK_BACK, _MATTERS, _COVERED = 2, (1, 2, 3), 3e-4, 3


class At:
    normal = True

    def __init__(self, scores: Array) -> None:
        self.scores, self.before = scores, 1

    def open(self, rows: int, before: int) -> tuple[Array, Array]:
        self.before = before
        return np.zeros((1, 1, self.scores.shape[1])), self.scores[:, None]

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        return place_by_quantile(marginal, scores)

    def weigh(self, scores: Array) -> float:
        return 0.0


def utilities(task: Task, scores: Array) -> Array:
    """The least u at each of these scores, over any tables. It is +∞ where it is undefined."""
    task, source = replace(task, lenient=True), At(scores)
    found, logp = outcomes(task, multiply(task, source))
    u = np.where((logp > -np.inf) & np.isfinite(found.u[0]), found.u[0], np.inf)
    return u.reshape(task.count, source.before, scores.shape[1], -1).min((1, 3))


def lowest(task: Task, start: Array, offered: Offered | None) -> Component:
    """A narrow normal round the scores at which u is least in each row. A compass search finds
    them, from `start` or a corner, and then from any lower point that a descent reaches or that is
    `offered`."""
    best, identity = _searched(task, start), np.eye(start.shape[-1])[None]
    best = _descended(task, best)
    if offered is None:
        return Component(best, _SPREADS[0] * identity)
    for _ in range(_RESTARTS):
        tried = np.concatenate([best[:, None], offered(best)], 1)
        if not (chosen := utilities(task, tried).argmin(-1)).any():
            break
        best = _searched(task, tried[np.arange(task.count), chosen])
    # The widest spread that keeps about as many points inside a narrow band as any does.
    steps = np.random.default_rng(0).standard_normal((_AROUND, best.shape[-1]))
    tried = best[:, None] + (_SPREADS[:, None, None] * steps).reshape(-1, best.shape[-1])
    u = utilities(task, tried).reshape(task.count, len(_SPREADS), -1)
    excess = np.nan_to_num(u - utilities(task, best[:, None])[..., None], posinf=0)
    inside = (excess <= excess.max((1, 2), keepdims=True) / 2).mean((0, 2))
    return Component(best, _SPREADS[(inside >= inside.max() / _KEPT_INSIDE).argmax()] * identity)


def _descended(task: Task, best: Array) -> Array:
    """Moves along one axis at a time stop short in a slanted valley, and stay in the nearest."""
    values, size = partial(utilities, task), best.shape[-1]
    count = 0 if task.nested else _RANDOM_STARTS // task.count
    random = np.random.default_rng(task.seed).standard_normal((task.count, count, size))
    starts = np.hstack([best[:, None], scanned(values, best[:, None]), random])
    tried = np.hstack([best[:, None], descended(values, starts, SURE_EDGE)])
    if not (chosen := values(tried).argmin(-1)).any():
        return best
    return _searched(task, tried[np.arange(task.count), chosen])


def _searched(task: Task, start: Array) -> Array:
    try:
        return _compass(task, start, _EDGE)
    except ConvergenceError:  # Some quantiles cannot be had so far out.
        return _compass(task, start, SURE_EDGE)


def _compass(task: Task, start: Array, edge: float) -> Array:
    """Compass search: try a step each way along each axis, and shorten it when none gains. It
    needs no slope, so jumps do not mislead it."""
    rows, axes = np.arange(task.count), np.eye(start.shape[-1])
    tried = np.stack(np.broadcast_arrays(start + np.zeros((task.count, 1)), -edge, edge), 1)
    u = utilities(task, tried)
    best, least, step = tried[rows, u.argmin(-1)], u.min(-1), np.full(task.count, _FIRST_STEP)
    for _ in range(_MOST_ROUNDS):
        reach = np.c_[np.outer(step, [-1, 1]), np.tile([-2 * edge, 2 * edge], (task.count, 1))]
        moves = np.clip(best[:, None, None] + reach[:, None, :, None] * axes[:, None], -edge, edge)
        u = utilities(task, moves.reshape(task.count, -1, len(axes))).reshape(moves.shape[:3])
        # Every coordinate's best move at once, which is right if they do not interact.
        own = np.take_along_axis(moves, u.argmin(-1)[..., None, None], 2)[:, :, 0]
        joint = np.where(u.min(-1) < least[:, None], np.diagonal(own, axis1=1, axis2=2), best)
        tried = np.concatenate([best[:, None], joint[:, None], own], 1)
        u = np.c_[least, utilities(task, joint[:, None]), u.min(-1)]
        step = np.where(u.argmin(-1) > 0, step, step / _SHRINK)
        best, least = tried[rows, u.argmin(-1)], u.min(-1)
        if step.max() < _LAST_STEP:
            break
    return best


def sway(task: Task, rows: Rows, u: Array, logp: Array) -> Array:
    """The size of each point's influence on a tilt that was found without it."""
    operator = task.doubt.operator()
    own = np.abs(operator.influence(rows, u, logp))
    if task.doubt.radius is None or operator.kernel.reaches_worst:
        return own
    # A radius with room to spare would spend it all on any point below those that it has met.
    unmet = np.where(u < rows.value, np.finfo(float).max, (u - rows.value) * np.exp(logp))
    return np.where(rows.xi == 0, unmet, own)


def hazard(task: Task, rows: Rows, scale: float, dimensions: int) -> Array | None:
    """The scores of a rare, sudden loss or gain that would matter to a task of one row.

    Draws at three times the spread show which way it lies, and a scan that way where it begins.
    """
    wide = np.random.default_rng(task.seed).standard_normal(
        (_NESTED_DRAWS if task.nested else _DRAWS, dimensions)
    )
    wide = np.clip(_WIDENED * wide, -_RADII[-1], _RADII[-1])
    u = utilities(task, wide[None])[0]
    wide, u = wide[u < np.inf], u[u < np.inf]
    if len(u) < _FEWEST_DEFINED:
        return None
    order, few = np.argsort(u), len(u) // _EXTREME
    # Of the most extreme few, those that stand apart from the rest count the most.
    ways = np.array(
        [
            np.abs(u[own] - u[edge]) @ wide[own] + _TIED * np.ptp(u) * wide[own].sum(0)
            for own, edge in ((order[:few], order[2 * few]), (order[-few:], order[-2 * few]))
        ]
    )
    ways /= np.linalg.norm(ways, axis=-1, keepdims=True) + 1e-300
    u = utilities(task, (ways[:, None] * _RADII[:, None]).reshape(1, -1, dimensions))
    effect = sway(task, rows, u, np.tile(-(_RADII**2) / 2, 2))
    effect = np.where(u < np.inf, effect, 0).reshape(2, -1)
    # Against several radii before, because a smooth effect also rises just after it passes zero.
    before = np.max([np.roll(effect, back, -1) for back in _LOOK_BACK], 0)
    sudden = (effect > _JUMP * before) & (effect > _MATTERS * scale) & (_RADII > _COVERED)
    if not sudden.any():
        return None
    way, radius = np.unravel_index(np.where(sudden, effect, 0).argmax(), effect.shape)
    return ways[way] * _RADII[radius]
