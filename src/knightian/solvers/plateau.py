"""Brings a search back from where V is level and only rounding rises.

With full salvage, cost and refund cancel however much is ordered. Far enough out their last digits
exceed the profit, and some action looks best by luck. So the answer is compared with smaller
multiples of itself, each by its value less its rounding.
"""

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block
from knightian.model.scenarios import Scenarios
from knightian.model.space import Space
from knightian.objective.objective import Objective
from knightian.solvers.search import WORTHWHILE
from knightian.trace.cancellation import with_rounding
from knightian.trace.graph import Node
from knightian.trace.terms import ACTION

# The multiples that are compared, over twice as many decades as a number has digits.
_MULTIPLES = 10.0 ** -np.arange(32)[:, None, None]
# The part reaches to the multiple before the best, since a peak may lie between the two.
_MARGIN = 10


def sound_part(objective: Objective, x: Array) -> Space | None:
    """The part of the space to search again, if x owes its value to rounding."""
    space, written = objective.space, objective.reading().written
    if written is None or space.scaled.all():
        return None

    def rounding(actions: Array) -> tuple[Array, Array]:
        (found,) = objective.workers.over(objective.plan, _rounding, written, actions, only=[0])
        return found

    noise, spread = rounding(x[None])
    if not noise[0] > WORTHWHILE * spread[0]:
        return None
    origin = np.clip(0, space.low, space.high)
    smaller = space.repair(np.where(space.scaled, x, origin + _MULTIPLES * (x - origin)))
    best = (objective.values(smaller) - rounding(smaller)[0]).argmax()
    radius = np.where(space.scaled, np.inf, _MARGIN * np.abs(smaller[best] - origin).max())
    beyond = (np.abs(x - origin) > radius).any() and radius.all()
    return space.within(origin - radius, origin + radius) if beyond else None


def _rounding(block: Block, output: Node, actions: Array) -> tuple[Array, Array]:
    """The usual rounding in each rule's utility, and its spread, on a few scenarios."""
    names = sorted(output.inputs - {ACTION})
    few = Scenarios.of({name: block.columns[name] for name in names}, 2).telling(names)
    columns = {name: own[None, None] for name, own in few.take(names).items()}
    u, noise = with_rounding(output, columns | {ACTION: actions[:, :, None]}, 3)
    return np.median(noise, axis=2).max(1), u.std(axis=2).max(1)
