"""Graduated optimisation by values, for a rule whose cells meet at a corner of V.

Under CVaR no cell gains by moving alone, since the quantile that they share holds each in place.
With the corner rounded they can, so they follow the top from mild doubt as the rounding falls.
"""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.objective.gains import is_signalled_by_prior
from knightian.objective.objective import Objective
from knightian.solvers import search

# The rounding falls by this factor once a step gains less than this share of it. It ends at this
# share of the value, or after so many steps.
_COOLING, _SETTLED, _COLDEST, _MOST_STEPS = 0.4, 3e-4, 1e-7, 120
# Each cell tries these multiples of its last step, which is at most this share of its action.
_MULTIPLES, _LONGEST = np.array([3, 1, 1 / 3]), 0.2
# The drift over so many steps is carried on by these multiples.
_DRIFT, _AHEAD = 3, np.array([0, 0.5, 2, 8])
# There are up to so many paths. Another is taken after a gain of this share of the value.
_PATHS, _OTHER_PEAK = 2, 1e-3
# An action of 0 has the size of this share of the largest.
_LEAST_SIZE = 1e-6


def suits(objective: Objective) -> bool:
    """Whether slopes cannot follow the top, and a doubt with a corner spans several cells."""
    spanning = objective.doubts[: 1 if is_signalled_by_prior(objective) else 2]
    cornered = any(not (doubt.trusting or (doubt.smooth and doubt.xi)) for doubt in spanning)
    return cornered and objective.proof.jumps and not objective.space.unordered.all()


def from_trust(objective: Objective, x: Array, candidates: Array, warm: bool) -> Array:
    """The end of the path from the best candidates at trust, or from a `warm` x. A cell may then
    do better on another peak, from which the rest have a new path."""
    trusting = objective.under(TRUST)
    x = x if warm else search.sweep(trusting, x, candidates)
    for _ in range(_PATHS):
        floor = trusting.scale(x) + abs(trusting.value(x) - objective.value(x))
        end = annealed(objective, x, floor) if 0 < floor < np.inf else x
        end = max(end, x, key=objective.value)
        x = search.sweep(objective, end, candidates)
        if not objective.value(x) - objective.value(end) > _OTHER_PEAK * abs(objective.value(x)):
            break
    return x


def annealed(objective: Objective, x: Array, floor: float) -> Array:
    """The end of the path from x, which is near the top of V rounded by `floor`."""
    space, step = objective.space, np.full(x.shape, _LONGEST / _MULTIPLES[0])
    multiples = np.r_[_MULTIPLES, -_MULTIPLES][:, None, None]
    path = [x]
    for _ in range(_MOST_STEPS):
        rounded = objective.softened(floor)
        for j in np.flatnonzero(~space.unordered):
            size = np.maximum(
                np.abs(x[:, j]), _LEAST_SIZE * (np.abs(x[:, j]).max() or space.width[j])
            )
            moves = multiples * (step[:, j] * size)[:, None] * (np.arange(space.size) == j)
            moves = np.where(space.integer, np.sign(moves) * np.ceil(np.abs(moves)), moves)
            before, x = x, search.adopt(rounded, x, space.repair(x + moves))[0]
            taken = np.abs(x - before)[:, j] / size
            step[:, j] = np.where(taken > 0, taken, step[:, j] * _MULTIPLES[-1])
            step = np.minimum(step, _LONGEST / _MULTIPLES[0])
        # Cells that are held together creep, so their drift is carried on: Hooke and Jeeves's move.
        ahead = space.repair(x + _AHEAD[:, None, None] * (x - path[-_DRIFT:][0]))
        values = rounded.values(np.vstack([ahead, path[-1:]]))
        path.append(x := ahead[values[:-1].argmax()])
        if values.max() - values[-1] < _SETTLED * floor:
            floor *= _COOLING
        if floor < _COLDEST * abs(values.max()):
            break
    return x
