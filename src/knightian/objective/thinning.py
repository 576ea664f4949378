"""A large objective on a part of its scenarios, where most of a search costs a fraction as much."""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.integration.plan import Block, Plan
from knightian.objective import passes
from knightian.objective.objective import Objective
from knightian.objective.reading import share_readings
from knightian.objective.workers import Workers, hold

# Scenarios for each coordinate, and in all, that place a peak to within a few hundredths.
_EACH, _FEWEST = 10, 1000
# Thinning by less than this does not pay for itself.
_LEAST_FACTOR = 4
# With two layers, each of the prior's points keeps at least this many of its own, since the tilt
# of fewer would be mostly noise.
_FEWEST_IN_A_ROW = 128
# A search's allowances are for about a second, which is more than the whole of such a solve.
_THRIFT = 30
# A graph with more steps than this is dearer in proportion.
_USUAL_STEPS = 30


class Thinned(Objective):
    @property
    def cost(self) -> float:
        utility = self.reading().utility
        length = len(utility.steps) / _USUAL_STEPS if utility else 1
        return _THRIFT * max(length, 1) * super().cost


def thinned(objective: Objective) -> Objective | None:
    """`None` if the objective is small, or its points follow the decision or lie in groups."""
    plan, wanted = objective.plan, max(_FEWEST, _EACH * objective.space.size)
    if plan.recipe.problem.layers.acted or objective.form.cells is not None or objective.nested:
        return None
    width = objective.scenarios // len(plan)
    # Quadrature's points are placed, not drawn, and no part of them stands for the whole.
    kept = (
        width
        if plan.recipe.methods[1] == "quadrature"
        else min(max(wanted // len(plan), _FEWEST_IN_A_ROW), width)
    )
    count = max(wanted // kept, min(len(plan), _FEWEST_IN_A_ROW // 2))
    if count * kept * _LEAST_FACTOR > objective.scenarios:
        return None
    rows, logp = np.arange(len(plan)), plan.prior.logp
    if count < len(plan):
        rows, repeats = np.unique(passes.resample(np.exp(logp), count), return_counts=True)
        logp = np.log(repeats / count)
    parts = objective.workers.over(
        plan,
        _part,
        width // kept,
        each=lambda own: (rows[(rows >= own.start) & (rows < own.stop)] - own.start,),
        parallel=False,
    )
    most = max(part.shape[1] for part in parts)
    places = [np.minimum(np.arange(most), part.shape[1] - 1) for part in parts]

    def stacked(arrays: list[Array]) -> Array:
        varies = any(a.shape[1] > 1 for a in arrays)
        own = [
            a[:, place % a.shape[1]] if varies else a
            for a, place in zip(arrays, places, strict=True)
        ]
        return np.concatenate(
            [
                np.broadcast_to(a, (p.shape[0], *a.shape[1:]))
                for a, p in zip(own, parts, strict=True)
            ]
        )

    real = np.concatenate(
        [
            np.broadcast_to(place == np.arange(most), (p.shape[0], most))
            for p, place in zip(parts, places, strict=True)
        ]
    )
    points = replace(
        parts[0].points,
        logp=normalise(np.where(real, stacked([p.points.logp for p in parts]), -np.inf))[0],
        ruin=None,
    )
    if (points.logp.max(-1) == -np.inf).any():
        return None
    columns = {name: stacked([part.columns[name] for part in parts]) for name in parts[0].columns}
    block = Block(plan.recipe, 0, slice(0, len(rows)), points, columns)
    prior = replace(plan.prior, columns={}, logp=logp, importance=None)
    small = Plan(plan.recipe, prior, 1)
    hold(small, block)
    share_readings(plan, small)
    workers = Workers()
    workers.progress = objective.workers.progress
    return Thinned(small, objective.form, objective.doubts, workers)


def _part(block: Block, step: int, rows: Array) -> Block:
    """Some rows, and about one in each `step` of their points, at no fixed period."""
    count = max(block.shape[1] // step, 1)
    places = np.arange(count) * step + (
        np.arange(count) * passes.GOLDEN % 1 * min(step, block.shape[1])
    ).astype(int)

    def take(array: Array) -> Array:
        first = np.zeros(1, int)
        return array[
            np.ix_(rows if len(array) > 1 else first, places if array.shape[1] > 1 else first)
        ]

    columns = {name: take(block.columns[name]) for name in block.recipe.problem.payoff.names}
    columns |= {name: take(block.columns[name]) for name in block.recipe.problem.observed}
    points = replace(block.points, columns={}, logp=take(block.points.logp))
    return Block(block.recipe, block.number, slice(0, len(rows)), points, columns)
