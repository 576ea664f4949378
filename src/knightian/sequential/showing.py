"""A few telling situations to show a policy in, and what the worst case does in each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.rules.signals import is_label
from knightian.sequential import paths
from knightian.sequential.policies import Gridded
from knightian.sequential.solution import SequentialSolution

# A continuous state is shown over no more than this many times the size of the start, or of 1.
_REACH = 1e3
# Within generous bounds, states are shown out to this many times the start's size.
_SHOWN_SIZES = 10
# Values on an axis: its ends and middle, or up to tenths. The last counts give thirds, sevenths and
# ninths, which read badly.
_FEWEST_ON_AXIS, _MOST_ON_AXIS, _UNROUND = 3, 11, (4, 8, 10)
# A smaller shift is rounding, and so is a spread below this share of the mean.
_UNMOVED, _NO_SPREAD = 1e-9, 1e-10
# The spreads only set the scale of a frontier, so a few situations will do.
_FOR_SPREADS = 12


class Shift(NamedTuple):
    """A variable's mean, or a label's chance, in each situation."""

    title: str
    baseline: Array
    worst: Array


def titled(solution: SequentialSolution, name: str) -> str:
    """What the user calls a name, or a component such as "stock[north]"."""
    whole, _, place = name.partition("[")
    return solution.words.title(whole, place[:-1]) if solution.words.descriptions else name


def axis(solution: SequentialSolution, j: int, most: int) -> Array:
    """Evenly spread values of one coordinate of the state."""
    space, start = solution.states.space, solution.start[j]
    low, high, size = space.low[j], space.high[j], max(abs(start), 1)
    if high - low > _REACH * size and not space.integer[j]:
        low, high = max(low, start - _SHOWN_SIZES * size), min(high, start + _SHOWN_SIZES * size)
    values = np.linspace(low, high, most)
    return np.unique(values.round() if space.integer[j] else values)


def along(solution: SequentialSolution, j: int, most: int) -> Array:
    """The start, with one coordinate varied. Past the state's, that is the belief in the last
    model, with the others kept in proportion."""
    size = solution.states.size
    values = axis(solution, j, most) if j < size else np.linspace(0, 1, most)
    situations = np.tile(solution.start, (len(values), 1))
    if j < size:
        situations[:, j] = values
    else:
        rest = solution.start[size:-1] + 1e-300
        situations[:, size:] = np.c_[np.outer(1 - values, rest / rest.sum()), values]
    return situations


def telling(solution: SequentialSolution, most: int) -> tuple[Array, bool]:
    """Situations of the first period, and whether those are all that there are."""
    policy = solution.policy
    if (
        isinstance(policy, Gridded)
        and not policy.solved.grid.nodes
        and policy.solved.grid.size <= most
    ):
        return policy.solved.grid.situations, True
    axes = solution.states.size + solution.models.learns
    count = max(min(most // axes, _MOST_ON_AXIS), _FEWEST_ON_AXIS)
    lines = np.vstack([along(solution, j, count - (count in _UNROUND)) for j in range(axes)])
    return lines[np.sort(np.unique(lines, axis=0, return_index=True)[1])][: 2 * most], False


def _worlds(solution: SequentialSolution, situations: Array) -> paths.World:
    model = solution.with_model("a worst case")
    with solution.working():
        actions = solution.chosen(situations).actions
        return paths.world(model, solution.policy, situations, actions, 0)


def shifts(solution: SequentialSolution, situations: Array) -> list[Shift]:
    """How each variable moves, furthest first, in situations that are not ruined."""
    model, found = solution.with_model("a worst case"), _worlds(solution, situations)
    where = np.nonzero(found.baseline + found.worst > 0)
    row, chances = where[0], (found.baseline[where], found.worst[where])

    def shift(title: str, x: Array) -> tuple[float, Shift]:
        before, after = (np.bincount(row, own * x, len(situations)) for own in chances)
        spread = np.bincount(row, chances[0] * np.abs(x - before[row])).sum()
        return np.abs(after - before).sum() / (spread or np.inf), Shift(title, before, after)

    ranked = []
    for title, values in paths.variables(model, found.outcomes, where).items():
        name = titled(solution, title)
        if not is_label(values) and values.dtype.kind in "iuf":
            ranked.append(shift(f"mean {name}", values))
            continue
        codes, labels = pd.factorize(np.array(list(map(str, values)), object))
        gainer = np.bincount(codes, chances[1] - chances[0]).argmax()
        ranked.append(shift(f"chance {name} = {labels[gainer]}", codes == gainer))
    return [own for moved, own in sorted(ranked, key=lambda pair: -pair[0]) if moved > _UNMOVED]


def spreads(solution: SequentialSolution) -> tuple[float, float]:
    """The typical standard deviation of one period's return, between models and within them."""
    situations = np.vstack([solution.start, telling(solution, _FOR_SPREADS)[0]])
    situations = situations[solution.chosen(situations).values > -np.inf]
    model, found = solution.with_model("a frontier"), _worlds(solution, situations)
    with solution.working():
        returns = paths.returns(model, solution.policy, found.outcomes, 0)
    returns = np.where(found.baseline > 0, returns, 0)
    belief = found.baseline.sum(-1, keepdims=True)
    means = (found.baseline * returns).sum(-1, keepdims=True) / np.maximum(belief, 1e-300)
    centre = (belief * means).sum(1, keepdims=True)
    variances = belief * (means - centre) ** 2, found.baseline * (returns - means) ** 2
    each = [np.sqrt(own.sum((1, 2))) for own in variances]
    real = [own[own > _NO_SPREAD * np.abs(centre.ravel())] for own in each]
    between, within = (float(np.median(own)) if len(own) else 0.0 for own in real)
    return between, within
