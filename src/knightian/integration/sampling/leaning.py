"""How the steps of a count move with the scores that its chances follow.

A failure with the chance p(x) happens where its own score is above a threshold that moves with x.
No single score may be able to cause it, and it has no slope, but the threshold has one.
"""

from collections.abc import Callable, Sequence

import numpy as np

from knightian.backend import Array
from knightian.integration.crossings import crossings

# A leading score is moved by this much, and thresholds are found to the second number.
_MOVE, _PRECISION = 0.5, 1e-3
_SCAN = np.array([-1, -0.25, 0, 0.25, 1])


def leans(
    gaps: Callable[[Array], Array],
    led: Sequence[tuple[int, Array]],
    point: Array,
    edge: float,
    stairs: Array,
) -> Array:
    """For each score that is `led`, a row of how much of it a unit of each other score is worth.

    `gaps` takes scores of shape (1, points, d), and `stairs` are their mean slopes, as in `Layout`.
    """
    axes = np.eye(len(point))
    # Each count has a line through the point, and one beside that for each score that leads it.
    own, moved = np.array([(score, j) for score, leaders in led for j in (score, *leaders)]).T
    starts = (point + _MOVE * axes[moved]) * (1 - axes[own])

    def along(lines: Array, places: Array) -> Array:
        return gaps((starts[lines] + places[:, None] * axes[own[lines]])[None])[0]

    # The first gaps that a count moves are those of its own first and last outcomes.
    moves = stairs[:, own].T != 0
    wanted = moves & (np.cumsum(moves, -1) <= 2)
    grid = np.tile(edge * _SCAN, (len(own), 1))
    line, gap, place, _ = crossings(along, grid, _PRECISION, wanted, likely=False)
    steps = np.full(wanted.shape, np.nan)
    steps[line, gap] = place
    central = steps[np.flatnonzero(own == moved)[np.cumsum(own == moved) - 1]]
    nearest = np.where(np.isnan(central - steps), np.inf, np.abs(central)).argmin(-1)
    change = np.nan_to_num(central - steps)[np.arange(len(own)), nearest]
    found = np.zeros(axes.shape)
    found[own, moved] = np.where(np.abs(change) > 2 * _PRECISION, change / _MOVE, 0.0)
    return found
