"""A coordinate search over the places where the utility jumps in some scenario.

On fixed data a posted price makes V a sawtooth, with a tooth for each customer. Its peaks are at
those places, which the graph's comparisons give exactly. With no graph they are sought by values.
"""

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block
from knightian.objective.objective import Objective
from knightian.objective.reading import fixed_values
from knightian.solvers import search
from knightian.trace.derivatives import Tape
from knightian.trace.operations import COMPARISONS, operands
from knightian.trace.utility import Utility

# The scenarios that one round over the coordinates may visit, and the places tried on one line.
_EFFORT, _FEWEST, _MOST = 3e7, 16, 4000
# Among more places than that, a line is searched again around the best one, this many times.
_ZOOMS = 3
_MOST_ROUNDS = 8
# A place is tried this share of its size to each side, since the jump may go with either.
_HAIR = 1e-13
# With no graph, each round of the search for other teeth has this effort, a few tenths of a second
# in a loop, and at most so many points. In so many later rounds each parent has a brood, which cuts
# the spacing sixfold.
_UNREAD_EFFORT, _MOST_UNREAD, _UNREAD_ZOOMS, _BROOD = 1e8, 600, 2, 12


def along_switches(objective: Objective, x: Array) -> Array:
    """x, or a better point from which no one coordinate gains by moving to a jump."""
    utility, space = objective.reading().utility, objective.space
    if utility is None:
        return _among_teeth(objective, x)
    if not any(n.op in COMPARISONS for n in utility.steps):
        return x
    free = np.flatnonzero(~space.integer)
    count = search.allowance(objective, _EFFORT / max(len(free), 1), _FEWEST, _MOST)
    for _ in range(_MOST_ROUNDS):
        before = x
        for j in free.tolist():
            x = _on_line(objective, utility, x, j, count)
        if not search.improves(objective, x, before):
            break
    return x


def _among_teeth(objective: Objective, x: Array) -> Array:
    """Ever finer scatters about each cell's action, each reaching to the last one's neighbours."""
    moving = ~objective.space.integer
    if not 0 < moving.sum() <= search.MOST_ZOOMED:
        return x
    count = search.allowance(objective, _UNREAD_EFFORT, _BROOD, _MOST_UNREAD)
    spacings = np.cumprod([count, *[_BROOD] * _UNREAD_ZOOMS]) ** (-1 / moving.sum())
    reaches = np.outer(np.r_[1, spacings * 2 ** np.arange(1, len(spacings) + 1)], moving)
    best = search.zoomed(objective, x[None], reaches, count, count // _BROOD, np.abs)
    return search.adopt(objective, x, best[None])[0]


def _on_line(objective: Objective, utility: Utility, x: Array, j: int, count: int) -> Array:
    space, axis = objective.space, np.arange(x.shape[1]) == j
    # A step far shorter than the way to a place would find it to less than a hair.
    step = np.abs(x[:, j]).max() or min(space.width[j], 1.0)
    found = objective.workers.over(objective.plan, _switches, utility, x[:1], step * axis)
    places = np.unique(x[0, j] + step * np.concatenate(found))
    places = places[(space.low[j] <= places) & (places <= space.high[j])]
    # Every cell of a rule is offered the same places, and then those around its own best.
    first, span = np.zeros(len(x), np.intp), len(places)
    for _ in range(_ZOOMS if span else 0):
        stride = -(-2 * span // count)
        tried = places.take(first + np.arange(0, span, stride)[:, None], mode="clip")
        tried = np.vstack([tried * (1 - _HAIR), tried * (1 + _HAIR)])
        candidates = np.clip(np.where(axis, tried[..., None], x), space.low, space.high)
        candidates = np.where(space.feasible(candidates)[..., None], candidates, x)
        x = search.adopt(objective, x, candidates)[0]
        if stride == 1:
            break
        span = min(2 * (stride * count // _FEWEST), len(places))
        first = np.maximum(np.searchsorted(places, x[:, j]) - span // 2, 0)
    return x


def _switches(block: Block, utility: Utility, x: Array, move: Array) -> Array:
    """The shares of the move at which comparisons change sides, where they are affine along it."""
    leaves, found = fixed_values(block, utility.leaves, utility.elementwise), []
    tapes = [Tape(utility, (x + share * move)[None], leaves, None) for share in (0, 1)]
    for node in utility.steps:
        if node.op in COMPARISONS:
            start, end = (
                np.subtract(*operands(node, [1.0 * tape.values[arg] for arg in node.args]))
                for tape in tapes
            )
            found.append(np.ravel(start / (start - end)))
    shares = np.concatenate(found)
    return shares[np.isfinite(shares)]
