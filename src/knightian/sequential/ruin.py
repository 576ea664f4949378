"""Where ruin begins along a lone continuous state, and how V falls toward it.

With no last period, the viable states are the largest set that can be kept to (Aubin's viability
kernel). Its edges close in about geometrically, so Aitken's method hurries the way to it.
"""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.sequential.backup import Backups
from knightian.sequential.grid import Grid
from knightian.sequential.line import tidy
from knightian.sequential.step import SEAM, Step, cuts
from knightian.sequential.viable import Viable

# How closely an edge is found, as a share of a state's size. Each of two may be off by twice that,
# so a move of no more than the second number is none.
_PRECISION = 2e-14
_SETTLED = 4 * _PRECISION
# How V falls toward an edge is read at these shares of the state's size from it.
DISTANCES = 1e-6 * 4.0 ** np.arange(3)
# A power below this is a pole's. One that is this near to 0 is taken for a logarithm.
LOGARITHMIC = 0.02
# A power is rounded to so many places, which gives back the one that the user typed.
_POWER_DECIMALS = 4
# The rate at which edges close in is read only from moves above this share of their size.
_CLEAR = 1e-7
# The most steps toward the viable states.
_MOST_STEPS = 40


def viable_at(step: Step, values: Array) -> Viable:
    """From the values at the nodes, with each change narrowed down."""
    alive = values > -np.inf
    line, cell = np.nonzero(np.diff(alive))
    # Each bracket runs from ruin to safety.
    ends = step.x[np.where(alive[line, cell][:, None], [1, 0], [0, 1]) + cell[:, None]]
    while True:
        fine = _PRECISION * step.size(ends[:, :1])
        if not len(busy := np.flatnonzero(np.abs(np.diff(ends)) > 2 * fine)):
            break
        x = cuts(ends[busy])
        # An edge is most often at a node already.
        x[:, [1, -2]] = x[:, [0, -1]] + np.sign(np.diff(ends[busy])) * fine[busy] * [1, -1]
        safe = step(line[busy], x) > -np.inf
        safe[:, 0], safe[:, -1] = False, True
        ends[busy] = np.take_along_axis(x, safe.argmax(-1)[:, None] + np.array([-1, 0]), -1)
    rank = np.arange(len(line)) - np.searchsorted(line, line)
    edges = np.full((len(alive), rank.max(initial=-1) + 1), np.nan)
    edges[line, rank] = ends[:, 0]
    return Viable(step.grid, alive[:, 0], edges)


def viability_kernel(backups: Backups, grid: Grid) -> Viable | None:
    """`None` if the edges do not settle."""

    def following(viable: Viable) -> tuple[Viable, Array | None]:
        """Also how far each edge moved, as a share of its size."""
        step = Step(backups, grid, viable, grid, 0)
        found = viable_at(step, step.at_nodes())
        if not found.is_like(viable):
            return found, None
        return found, np.nan_to_num((found.edges - viable.edges) / step.size(found.edges))

    count = len(grid.lines(np.arange(grid.size)))
    now, before = Viable(grid, np.ones(count, bool), np.empty((count, 0))), None
    ratio = 0.0
    for _ in range(_MOST_STEPS):
        last, (now, move) = now, following(now)
        if move is not None and np.abs(move).max(initial=0) <= _SETTLED:
            return now
        if backups.model.effort.late:
            break
        change = None if move is None else np.nan_to_num(now.edges - last.edges)
        size = np.inf if move is None else np.abs(move).max()
        if change is not None and before is not None and (size > _CLEAR or not ratio):
            ratio = (change * before).sum() / (before * before).sum()
        if change is not None and 0 < ratio < 1 and (before is not None or size <= _CLEAR):
            edges, (x,) = now.edges + change * ratio / (1 - ratio), grid.nodes.values()
            if not (np.diff(np.insert(edges, 0, x[0], -1)) < 0).any():
                tried, left = following(replace(now, edges=edges))
                if left is not None and np.abs(left).max() < size:
                    now, change = tried, None
                    if np.abs(left).max() <= _SETTLED:
                        return now
        before = change
    return None


def powers(values: Array) -> tuple[Array, Array]:
    """From values at the `DISTANCES` from each edge, the power by which they fall toward it, and
    whether that makes it a pole."""
    rises = np.diff(values)
    power = np.log(rises[:, 1] / rises[:, 0]) / np.log(DISTANCES[1] / DISTANCES[0])
    return power, (rises > SEAM * np.abs(values[:, 1:])).all(-1) & (power < LOGARITHMIC)


def with_edges(step: Step, viable: Viable) -> Grid:
    """A pole needs a node at its edge, and an edge at which V is finite needs a seam."""
    line, rank = np.nonzero(~np.isnan(viable.edges))
    if not len(line):
        return step.grid
    edge, inward = viable.edges[line, rank], viable.inward[line, rank]
    size, bounds = step.size(edge), step.x[[0, -1]]
    beside = edge[:, None] + (inward * size)[:, None] * DISTANCES
    power, pole = powers(step(line, np.clip(beside, *bounds), 0.0))
    grid, width = step.grid, inward * SEAM * size
    if pole.any():
        least = float(np.round(power[pole].min(), _POWER_DECIMALS)) * (
            power[pole].min() < -LOGARITHMIC
        )
        grid = replace(grid, pole=float(min(least, grid.pole or 0.0)) + 0.0)
    # The edge becomes a number that a user would type, or one that is pinned already.
    neat = np.clip(tidy(edge, np.abs(width)), *bounds)
    known = np.r_[grid.pins, bounds]
    nearest = known[np.abs(known - neat[:, None]).argmin(-1)]
    neat = np.where(np.abs(nearest - neat) <= np.abs(width) / 2, nearest, neat)
    for k in np.flatnonzero(pole):
        neat[np.abs(neat - neat[k]) <= abs(width[k])] = neat[k]
    safe = step(line, np.clip(np.c_[neat, neat + width], *bounds))[:, 0] > -np.inf
    seams = np.clip(
        np.where(safe & ~pole, neat - width, neat)[:, None] + width[:, None] * [0, 1], *bounds
    )
    seams[safe, 1] = neat[safe]
    viable.edges[line, rank] = seams[:, 0]
    return grid.pinned(neat[pole], np.sort(seams[~pole]))
