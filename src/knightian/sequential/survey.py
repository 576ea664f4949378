"""Nodes where V jumps and where ruin begins, laid before a lone continuous state is solved for.

With a last period they are found in a pass backward. Without one, the edges are those of the
viability kernel, and jumps are sought again as the grid is refined.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.sequential.backup import Backups
from knightian.sequential.features import may_jump
from knightian.sequential.grid import Grid
from knightian.sequential.jumps import FINER, least_jump, seeded, with_jumps, with_jumps_of
from knightian.sequential.ruin import viability_kernel, viable_at, with_edges
from knightian.sequential.step import Step
from knightian.sequential.values import Values
from knightian.sequential.viable import Viable

# Every pinned node is solved for in every period and round, so the search stops past this many.
_MOST_PINS = 2**10
_LATE, _CROWDED = "the time limit was reached", "there are too many"


class Survey(NamedTuple):
    """A grid, and the viable states of each period. `unfinished` says why the search for edges and
    jumps gave up, if it did. Refinement must then close in on them as it can."""

    grid: Grid
    viable: list[Viable]
    unfinished: str | None = None


def surveyed(backups: Backups, grid: Grid) -> Survey:
    model, found = backups.model, _surveyed(backups, grid)
    (x,) = grid.nodes.values()
    if any(((x[0] < own.edges) & (own.edges < x[-1])).any() for own in found.viable):
        # Such an edge is set by the very worst that a shock can do.
        shocks = model.shocks
        rules = {key: shocks.rules[key].to_ends(*ends) for key, ends in shocks.bounded.items()}
        if rules:
            model.shocks = replace(shocks, rules=shocks.rules | rules)
            return _surveyed(backups, grid)
    return found


def resurveyed(backups: Backups, survey: Survey, later: Values, grid: Grid) -> Survey:
    """With no last period, a finer grid with the jumps of a step from this V."""
    if len(grid.pins) > _MOST_PINS:
        return survey._replace(grid=grid, unfinished=survey.unfinished or _CROWDED)
    return survey._replace(grid=with_jumps_of(backups, later, grid))


def _surveyed(backups: Backups, grid: Grid) -> Survey:
    model = backups.model
    if model.problem.horizon is None:
        grid = seeded(Step(backups, grid, None, grid, 0))
        if (kernel := viability_kernel(backups, grid)) is None:
            return Survey(grid, [], _LATE if model.effort.late else "the edges did not settle")
        if kernel.lowest.all() and not kernel.edges.size:
            return Survey(grid, [])
        return Survey(with_edges(Step(backups, grid, kernel, grid, 0), kernel), [kernel])
    viable: list[Viable] = []
    later, first, jumpy = None, grid, False
    for period in reversed(range(model.problem.horizon)):
        if model.effort.late or len(grid.pins) > _MOST_PINS:
            return Survey(grid, [], _LATE if model.effort.late else _CROWDED)
        step = Step(backups, grid, later, later.grid if later else grid, period)
        step = step._replace(grid=seeded(step))
        viable.append(viable_at(step, values := step.at_nodes()))
        jumpy = jumpy or may_jump(model, first.situations, backups.options, period)
        grid = with_edges(step, viable[-1])
        if jumpy or grid.pole is not None:
            step = step._replace(grid=grid)
            values = step.at_nodes(least_jump(values) / FINER)
            grid = with_jumps(step, values) if jumpy else grid
        if grid is not step.grid:
            values = step._replace(grid=grid).at_nodes(least_jump(values) / FINER)
        later = Values(
            grid, np.where(viable[-1].ruined(grid.situations), -np.inf, grid.flat(values))
        )
    return Survey(grid, viable[::-1])
