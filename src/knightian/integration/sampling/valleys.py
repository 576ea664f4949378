"""Whether a search for the worst point of all can be believed where no floor is proved.

Descents from random starts count the utility's valleys. The share of them that end alone in theirs
estimates the chance that one more would find a new valley (Good, 1953).
"""

from functools import partial

import numpy as np

from knightian.backend import Array
from knightian.integration.points import Task
from knightian.integration.product import slots
from knightian.integration.sampling.descent import descended, scanned
from knightian.integration.sampling.tail_search import SURE_EDGE, utilities
from knightian.trace.gaps import encloses

# With no lone valley among so many descents, one that draws a tenth of all starts is seldom missed.
_STARTS = 32
# The largest share of them that may end alone.
_LONE = 1 / 8
# A descent ends when a step gains less than this share of the tolerance.
_SETTLED = 1e-3


def is_rough(task: Task) -> bool:
    """Whether the graph may have a small hollow, inside which no descent need come."""
    return (gaps := task.gaps(task.variables)) is not None and encloses(gaps.nodes)


def is_lowest(task: Task, found: Array, allowed: float) -> bool:
    """Whether fresh descents find few valleys, and none lower than the scores `found` for each row
    by more than is `allowed`."""
    values, shape = partial(utilities, task), (task.count, _STARTS, int(slots(task.sizes)[-1]))
    starts = np.random.default_rng([*task.seed, 1]).standard_normal(shape)
    # A scan takes a start off a plateau, as it does in the search itself.
    moved = scanned(values, starts)
    starts = np.where((values(moved) < values(starts))[..., None], moved, starts)
    ends = np.sort(values(descended(values, starts, SURE_EDGE, _SETTLED * allowed)))
    apart = np.diff(ends, prepend=-np.inf, append=np.inf) > allowed
    alone = apart[:, :-1] & apart[:, 1:]
    return bool(alone.mean() <= _LONE and (ends[:, :1] >= values(found[:, None]) - allowed).all())
