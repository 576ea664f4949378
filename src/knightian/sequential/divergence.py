"""A given policy may run to a pole so fast that its discounted losses have no sum.

No grid shows that, since every grid ends short of the pole. But there the loss is a power of the
distance, so one period's moves tell how fast it grows.
"""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import placing_on
from knightian.sequential.ruin import DISTANCES, LOGARITHMIC, powers
from knightian.sequential.step import Step
from knightian.sequential.viable import Viable

# Losses that shrink by less than this share a period are level, but for rounding.
_LEVEL = 1e-9
# Beside a pole, losses dwarf any penalty on the adversary, and a loss of this size stands for them.
_HUGE = 1e30
# The most steps toward losses that grow at every edge together.
_MOST_STEPS = 200
# The way to a pole is followed on this many further nodes, which close in on it geometrically.
_APPROACH = 64


def diverges(backups: Backups, grid: Grid, viable: Viable) -> bool:
    """Whether the start can lead to a pole beside which the policy's losses never shrink."""
    if backups.rule is None or not grid.pole:
        return False
    step, ((j, x),) = Step(backups, grid, None, grid, 0), grid.nodes.items()
    line, rank = np.nonzero(~np.isnan(viable.edges))
    edge = viable.edges[line, rank]
    inward = viable.inward[line, rank] * step.size(edge)
    beside = np.clip(edge[:, None] + inward[:, None] * DISTANCES, x[0], x[-1])
    power, pole = powers(step(line, beside))
    pole &= power < -LOGARITHMIC
    line, edge, inward, near = line[pole], edge[pole], inward[pole], beside[pole, :1]
    if not len(line):
        return False
    probes = step.situations(line, near)
    growing = _growing(backups, grid, probes, line, edge, power[pole])
    if not growing.any():
        return False
    way = edge[:, None] + inward[:, None] * np.geomspace(DISTANCES[0], 1, _APPROACH)
    fine = replace(grid, nodes={j: np.union1d(x, np.clip(way[growing], x[0], x[-1]))})
    reached = _reached(backups, fine, viable)
    close = np.abs(fine.nodes[j] - edge[:, None]) <= np.abs(near - edge[:, None])
    return bool((fine.lines(reached)[line] & close)[growing].any())


def _growing(
    backups: Backups, grid: Grid, probes: Array, line: Array, edge: Array, power: Array
) -> Array:
    """The poles at which there are losses that a step of Bellman's makes no smaller: Collatz and
    Wielandt's bound. Each has a probe beside it, and the functions' moves are taken from there."""
    model, (j,) = backups.model, grid.nodes
    assert backups.rule is not None
    outcomes = model.outcomes(probes, backups.rule(probes, 0), 0)
    assert outcomes.after is not None
    reached, after = grid.line_of(placing_on(grid)(outcomes).node), outcomes.after[j]
    # The loss at each outcome, as a multiple of that at the probe which it is beside.
    target, ratio = np.zeros(outcomes.shape, int), np.zeros(outcomes.shape)
    for k, own in enumerate(probes[:, j] - edge):
        found = np.minimum(((after - edge[k]) / own) ** power[k], _HUGE)
        alike = (np.abs(power - power[k]) < LOGARITHMIC)[:, None, None]
        nearer = (reached == line[k]) & alike & ((after - edge[k]) * own > 0) & (found > ratio)
        target, ratio = np.where(nearer, k, target), np.where(nearer, found, ratio)

    def following(losses: Array) -> Array:
        values = -_HUGE * ratio * losses[target]
        tilted = model.tilt(values, outcomes.logp, outcomes.logb, outcomes.shape)
        return -model.discount * tilted.value / _HUGE

    losses, steps = np.ones(len(probes)), 0
    while (shrinks := (later := following(losses)) < (1 - _LEVEL) * losses).any():
        hopeless = (steps := steps + 1) > _MOST_STEPS or shrinks.all()
        losses = np.where(shrinks, 0 if hopeless else np.maximum(later, 0), losses)
    return losses > 0


def _reached(backups: Backups, grid: Grid, viable: Viable) -> Array:
    """Whether the start can lead to each node, without passing through ruin."""
    from scipy.sparse.csgraph import breadth_first_order

    situations = np.vstack([grid.situations, backups.model.start])
    table = backups(situations, 0, placing_on(grid)).followed().table
    assert table is not None
    assert table.place is not None
    alive = ~viable.ruined(situations)[:, None, None]
    possible = alive & (table.logp + table.logb[..., None] > -np.inf)
    corners = [(node, possible * weight) for node, weight, _ in grid.corners(table.place)]
    moves = table.matrix(len(situations), corners)
    moves.eliminate_zeros()
    order = breadth_first_order(moves, grid.size, return_predecessors=False)
    return np.isin(np.arange(grid.size), order)
