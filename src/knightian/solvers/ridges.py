"""Nelder and Mead's simplex, for a ridge of kinks that curves.

Planes do not bound a utility that is not concave, and a pattern's directions seldom lie along a
ridge. A simplex flattens itself onto one and follows it. Each scenario's kink may also raise a
small peak of its own, so the simplex starts from the best of a fine scatter about the summit.
"""

import numpy as np

from knightian.backend import Array
from knightian.objective.objective import Objective
from knightian.solvers.newton import check_bounded
from knightian.solvers.search import Polled, allowance, improves, zoomed

# The simplex is of little use in more coordinates, or with fewer calls for each.
_MOST_COORDINATES, _FEWEST_CALLS, _MOST_CALLS = 6, 100, 1500
_EFFORT = 3e7
# The first and last size of a simplex, as shares of the action's own size.
_FIRST, _LAST = 1e-2, 1e-9
# The fine scatters cover these shares of what the first scatter took for one peak. Each after the
# first surrounds so many of the best points, since a lower one may lie under a higher peak.
_NEIGHBOURHOODS, _PARENTS = (1.0, 0.2, 0.06, 0.02), 16
# They show little in more coordinates than these. Each has at most so many points, and visits a
# tenth of the first scatter's scenarios.
_MOST_SCATTERED, _MOST_NEARBY, _NEARBY_EFFORT = 3, 640, 3e6


def highest_nearby(objective: Objective, x: Array, reach: float) -> Array | None:
    """A better action within about `reach` of the summit x, as a share of the widths."""
    space, proof = objective.space, objective.proof
    # The first scatter has zoomed in on a staircase already, and a sample's peaks are noise.
    if not proof.kinks or proof.jumps or objective.resolution:
        return None
    if space.size > _MOST_SCATTERED or space.integer.all():
        return None
    count = allowance(objective, _NEARBY_EFFORT, 1, _MOST_NEARBY)
    reaches = np.outer(_NEIGHBOURHOODS, reach * ~space.integer)
    best = zoomed(objective, x[None], reaches, count, _PARENTS)
    return best if improves(objective, best, x) else None


def along_ridge(objective: Objective, x: Array) -> Polled | None:
    """A local maximum of a rule of one cell, or `None` if this method does not suit."""
    from scipy.optimize import minimize

    space = objective.space
    free = np.flatnonzero(~space.integer & (space.high > space.low))
    calls = allowance(objective, _EFFORT, 0, _MOST_CALLS * len(free))
    if not 1 < len(free) <= _MOST_COORDINATES or calls < _FEWEST_CALLS * len(free):
        return None
    axes = np.eye(space.size)[free] * np.where(x != 0, np.abs(x), _FIRST * space.width)
    simplex = np.vstack([np.zeros(len(free)), _FIRST * np.eye(len(free))])

    def loss(shift: Array, origin: Array) -> float:
        return -objective.value(space.repair(origin + shift @ axes))

    # A simplex can collapse short of the top, so it starts afresh for as long as that pays.
    while calls > 0:
        options = {"initial_simplex": simplex, "xatol": _LAST, "fatol": np.inf, "maxfev": calls}
        found = minimize(loss, simplex[0], (x,), "Nelder-Mead", options=options)
        moved = space.repair(x + found.x @ axes)
        if not improves(objective, moved, x):
            return Polled(x, False)
        x, calls = moved, calls - found.nfev
        check_bounded(objective, x)
    return Polled(x, True)
