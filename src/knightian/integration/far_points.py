"""Leaves out the far points at which rounding has swallowed the utility.

A hedge's s + (79 − s) is 79 for any s, but 0 in floating point at s = 1e20. An adversary who can
reach that far would take it for a loss.
"""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.integration.points import Outcome
from knightian.integration.recipe import Recipe
from knightian.model.functions import Columns
from knightian.model.marginals import pick
from knightian.model.payoff import Payoff
from knightian.rules.policies import Policy

# A point is far if a variable is this many times its largest in the pilot run. Nearer than that,
# rounding is at most about as many times the usual.
_FAR = 1e3
# Each step of the utility is changed by up to the first share, both ways. If that moves the result
# by the second, fewer than half its digits are left.
_JITTER, _SWALLOWED = 1e-12, 1e-4


def utilities(recipe: Recipe, anchors: tuple[Policy, ...], columns: Columns) -> Outcome:
    """Each decision's utility. A point that is left out has no mass, and the most that its
    utility could be."""
    payoff = recipe.problem.payoff
    u = _under(payoff, anchors, columns)
    if payoff.utility.loops or not len(far := _far_rows(recipe, columns, u.shape[1])):
        return Outcome(u)
    own = {name: pick(values, far) for name, values in columns.items()}
    first, second = (
        _under(replace(payoff, utility=payoff.utility.jittered(share)), anchors, own)
        for share in (_JITTER, -_JITTER)
    )
    best = np.fmax(np.fmax(first, second), u[:, far])
    lost = np.isfinite(best) & ~(best - np.minimum(first, second) <= _SWALLOWED * np.abs(u[:, far]))
    if not lost.any():
        return Outcome(u)
    u[:, far], log_mass = np.where(lost, best, u[:, far]), np.zeros(u.shape[1])
    log_mass[far[lost.any(0)]] = -np.inf
    return Outcome(u, log_mass)


def _under(payoff: Payoff, anchors: tuple[Policy, ...], columns: Columns) -> Array:
    columns = {name: values[None] for name, values in columns.items()}
    u = [payoff(own.actions(columns, 2)[None], columns)[0, 0] for own in anchors]
    return np.array(np.broadcast_arrays(*u))


def _far_rows(recipe: Recipe, columns: Columns, count: int) -> Array:
    far = np.zeros(count, bool)
    for name in recipe.problem.payoff.names:
        if (values := columns[name]).dtype.kind == "f" and len(values) in (1, count):
            limit = _FAR * np.abs(recipe.pilot_run.sample[name]).max()
            if limit and max(values.max(), -values.min()) > limit:
                far |= (np.abs(values) > limit).reshape(len(values), -1).any(-1)
    return np.flatnonzero(far)
