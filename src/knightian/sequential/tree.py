"""Learning over a finite horizon, exactly: V at each state and belief that can be reached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups, Chosen, Given, Listed
from knightian.sequential.grid import Place
from knightian.sequential.period import Outcomes
from knightian.sequential.shocks import distinct

# Beliefs whose logarithms agree to this many places are one. The order of the evidence then does
# not matter, which is what keeps the tree small.
_PLACES = 10


class Tree(NamedTuple):
    """The situations of each period from the first that was asked for, and the choice in each."""

    situations: Sequence[Array]
    periods: Sequence[Chosen]


class _Later(NamedTuple):
    values: Array

    def at(self, place: Place) -> Array:
        return self.values.take(place.node)


def kinds(situations: Array, states: int) -> tuple[Array, Array]:
    """The first of each kind of situation, and each one's kind."""
    key = np.c_[situations[:, :states], np.log(situations[:, states:]).round(_PLACES)] + 0.0
    return distinct({"situation": key}, len(key))


def grown(backups: Backups, roots: Array, first: int, most: int) -> Tree | None:
    """`None` if it would hold more than `most` outcomes, or if they are continuous."""
    model, levels, held = backups.model, [roots], 0
    steps: list[Listed | Given] = []
    for period in range(first, model.problem.horizon or 0):
        reached: list[Array] = []

        def placing(outcomes: Outcomes, reached: list[Array] = reached) -> Place:
            possible = outcomes.logp + outcomes.logb[..., None] > -np.inf
            doomed = (possible & (outcomes.u == -np.inf)).any((1, 2), keepdims=True)
            live = np.broadcast_to(possible & ~doomed, outcomes.shape)
            before = sum(map(len, reached))
            after = [np.broadcast_to(own, live.shape)[live] for own in outcomes.after or ()]
            reached.append(np.stack(after, -1))
            return Place(np.maximum(before + np.cumsum(live) - 1, 0).reshape(live.shape))

        held += len(levels[-1]) * len(backups.options) * model.width
        if held > most:
            return None
        step = backups(levels[-1], period, placing)
        if model.shocks.densities:
            return None
        assert isinstance(step, Listed | Given)
        steps.append(step)
        if step.kept.place is not None:
            every = np.vstack(reached) if any(map(len, reached)) else levels[-1][:1]
            rows, kind = kinds(every, model.problem.states.size)
            step.kept = step.kept._replace(place=Place(kind.astype(np.int32)[step.kept.place.node]))
            levels.append(every[rows])
    periods: list[Chosen] = []
    while steps:
        periods.append(steps.pop().best(_Later(periods[-1].values) if periods else None))
    return Tree(levels, periods[::-1])
