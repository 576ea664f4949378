"""Whether a rival may lead somewhere between two doubts at which it does not.

A decision's value is concave in ξ and convex in the radius. So it lies on one side of its chord
between two doubts, and on the other side of the neighbouring chords, extended. That bounds a lead.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from knightian.analysis.path import Path
from knightian.backend import Array
from knightian.engine.constrained.routes import allows
from knightian.rules.policies import Constant, Lookup, Policy

# The rivals that are followed one by one: on exact sums, and where each needs points of its own.
_MOST_SUMMED, _MOST_INTEGRATED = 1000, 24


def rivals_of(path: Path) -> list[Policy]:
    return [own for own in _others(path) if allows(path.job, own)]


def _others(path: Path) -> list[Policy]:
    """Every other decision, if they are few. For a rule with too many to list, those that differ
    from it at one signal."""
    bayes, most = path.bayes.policy, _MOST_SUMMED if path.job.recipe.exact else _MOST_INTEGRATED
    if (options := bayes.space.options(most)) is None:
        return []
    if isinstance(bayes, Constant):
        return [Constant(bayes.space, own) for own in options if (own != bayes.action).any()]
    if type(bayes) is not Lookup or len(bayes.table) * (len(options) - 1) > most:
        return []
    cells = len(bayes.table)
    if len(options) ** cells <= _MOST_INTEGRATED:
        tables = np.array(list(itertools.product(options, repeat=cells)))
    else:
        alone = np.eye(cells, dtype=bool)[:, None, :, None]
        tables = np.where(alone, options[:, None], bayes.table).reshape(-1, *bayes.table.shape)
    return [Lookup(bayes.space, bayes.cells, own) for own in tables if (own != bayes.table).any()]


def most_between(x: Array | Sequence[float], upper: Array, lower: Array) -> Array:
    """The most that one concave function can exceed another by, between the middle two of four
    places. Their values are along the first axis, and an outer one may be unknown or infinite."""
    before, start, end, after = x
    lead, width = upper - lower, end - start
    chord = lower[2] - lower[1]
    # How fast the lead can grow from each end, over the whole width.
    onward = (upper[1] - upper[0]) * np.divide(width, start - before) - chord
    backward = (upper[2] - upper[3]) * np.divide(width, after - end) + chord
    known = np.isfinite(onward) & np.isfinite(before), np.isfinite(backward) & np.isfinite(after)
    meeting = np.clip(np.nan_to_num((lead[2] + backward - lead[1]) / (onward + backward)), 0, 1)
    tops = [
        np.minimum(
            np.where(known[0], lead[1] + share * onward, np.inf),
            np.where(known[1], lead[2] + (1 - share) * backward, np.inf),
        )
        for share in (0, meeting, 1)
    ]
    return np.max(tops, 0)
