"""Nelder and Mead's simplex, for a ridge of kinks that curves.

Planes do not bound a utility that is not concave, and a pattern's directions seldom lie along a
ridge. A simplex flattens itself onto one and follows it.
"""

import numpy as np

from knightian.backend import Array
from knightian.objective.objective import Objective
from knightian.solvers.newton import check_bounded
from knightian.solvers.search import Polled, allowance, improves

# The simplex is of little use in more coordinates, or with fewer calls for each.
_MOST_COORDINATES, _FEWEST_CALLS, _MOST_CALLS = 6, 100, 1500
_EFFORT = 3e7
# The first and last size of a simplex, as shares of the action's own size.
_FIRST, _LAST = 1e-2, 1e-9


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
