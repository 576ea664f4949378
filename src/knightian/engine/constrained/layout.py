"""Where each cell's actions lie in the one vector that a solver moves, and the rule that it is."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.engine import signals
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.arrangement import Arrangement, Group
from knightian.engine.constrained.scenarios import Flat
from knightian.engine.job import Job
from knightian.integration.plan import Plan
from knightian.model.functions import Columns
from knightian.model.space import Space
from knightian.model.stages import part_of, places
from knightian.rules.policies import Constant, Curve, Lookup, Policy
from knightian.rules.signals import Cells
from knightian.rules.staged import Recourse, Stage, Staged
from knightian.rules.staircase import Staircase
from knightian.solvers.constrained.program import LinearPart, one_sided
from knightian.solvers.constrained.system import MOST_DENSE

# However rare a cell is, its barrier has this share of an average one's weight.
_LEAST_MASS = 1e-4
# A continuous signal's outer cells with less chance than this have no action worth keeping.
_UNFELT = 1e-9
# A smaller share of a cell is only what the barrier leaves to an option that is not wanted.
_LEAST_SHARE = 1e-4
# Up to this many actions the rows are kept dense, to spare a sparse matrix's overhead.
_FEW = MOST_DENSE // 4


def seeing(job: Job, group: Group) -> Job:
    """The job in which just this group's names are observed."""
    return replace(
        job, problem=job.problem.unconstrained().with_layers(job.problem.layers, group.sees)
    )


def cells_of(job: Job, group: Group, plan: Plan) -> Cells | None:
    if not group.sees:
        return None
    axes = tuple(axis for axis in plan.recipe.axes if axis.name in group.sees)
    return signals.cells(seeing(job, group), replace(plan, recipe=replace(plan.recipe, axes=axes)))


def staged(space: Space, stages: Sequence[Stage], recourse: Recourse | None) -> Policy:
    if len(stages) == 1 and recourse is None:
        return stages[0].policy
    return Staged(space, tuple(stages), recourse)


class Layout:
    """With `known` scenarios, the recourse has a cell for each that is distinct. Without, it has
    one cell that only holds its place. `cuts` are scenarios of no integral, and weigh alike."""

    def __init__(
        self,
        arrangement: Arrangement,
        plan: Plan,
        flat: Flat,
        known: Columns | None = None,
        cuts: bool = False,
    ) -> None:
        self.arrangement, self.space, self.known = arrangement, arrangement.working, known
        self.groups = list(arrangement.groups)
        self.cells = [cells_of(arrangement.job, group, plan) for group in self.groups]
        counts = [1 if cells is None else cells.count for cells in self.cells]
        if arrangement.recourse is not None:
            self.groups.append(arrangement.recourse)
            if known is not None:
                self.known = scenarios.rows_of(known, scenarios.distinct(known.values())[0])
            counts.append(scenarios.count_of(self.known or {}))
        self.places = [places(self.space, group.actions) for group in self.groups]
        self.slots, self.size = [own[None] for own in self.places], self.space.size
        if max(counts) > 1:
            self.size = 0
            for i in np.argsort(np.negative(counts), kind="stable"):
                own = np.arange(counts[i] * len(self.places[i])).reshape(counts[i], -1)
                self.slots[i], self.size = self.size + own, self.size + own.size
        self.chances = [
            np.bincount(self._cell(i, flat.columns), flat.chances, count)
            if count > 1 and not (cuts and i == len(self.cells))
            else np.full(count, 1 / count)
            for i, count in enumerate(counts)
        ]
        self.masses = [np.maximum(own, _LEAST_MASS / len(own)) for own in self.chances]

    def _cell(self, number: int, columns: Columns) -> Array:
        if number < len(self.cells):
            cells = self.cells[number]
            assert cells is not None
            return cells.locate(columns, 1)
        assert self.known is not None
        count = scenarios.count_of(self.known)
        first, kind = scenarios.distinct(scenarios.joined([self.known, columns]).values())
        return first[kind[count:]]

    def recourse_cells(self, index: Array) -> Array:
        slots = self.slots[-1]
        return (index[:, self.places[-1][0]] - slots[0, 0]) // slots.shape[1]

    def spread(self, each: Sequence[Array]) -> Array:
        """The vector from each group's own array, of the shape of its slots."""
        found = np.empty(self.size, np.result_type(*each))
        for slots, own in zip(self.slots, each, strict=True):
            found[slots] = own
        return found

    def everywhere(self, coordinates: Array) -> Array:
        """The same in every cell."""
        return self.spread([coordinates[own] for own in self.places])

    def index(self, columns: Columns, actions: Collection[str]) -> tuple[Array, Array, Array]:
        """For a function of these actions: where they are in each scenario, the chance of its least
        likely cell, and how many of the scenarios share that."""
        moving = [
            i
            for i, group in enumerate(self.groups)
            if len(self.slots[i]) > 1 and not set(actions).isdisjoint(group.actions)
        ]
        count = scenarios.count_of(columns)
        index = np.empty((count if moving else 1, self.space.size), np.intp)
        mass, crowd = np.ones(1), np.full(1, count)
        for i, own in enumerate(self.places):
            cell = self._cell(i, columns) if i in moving else np.zeros(1, np.intp)
            index[:, own] = self.slots[i][cell]
            if i in moving:
                mass = np.minimum(mass, self.masses[i][cell])
                crowd = np.minimum(crowd, np.bincount(cell)[cell])
        return index, mass, crowd

    def sets(self) -> LinearPart:
        """The action sets' own constraints, in each cell."""
        from scipy import sparse

        # Limits that ruin has put on several actions are in the problem's space alone.
        space = self.space if self.arrangement.lotteries else self.arrangement.space
        blocks: list[Any] = []
        held = self.known is None and self.arrangement.recourse is not None
        for own, slots, mass in list(zip(self.places, self.slots, self.masses, strict=True))[
            : -1 if held else None
        ]:
            rows = space.matrix[:, own].any(1)
            block = sparse.kron(sparse.eye_array(len(slots)), space.matrix[rows][:, own], "coo")
            entries = block.data, (block.row, slots.ravel()[block.col])
            ends = (np.tile(end[rows], len(slots)) for end in (space.lower, space.upper))
            matrix = sparse.csr_array(entries, shape=(block.shape[0], self.size))
            blocks.append((matrix, *ends, np.repeat(mass, rows.sum())))
        matrices, *rest = (
            zip(*blocks, strict=True)
            if blocks
            else ([sparse.csr_array((0, self.size))], *[[[]]] * 3)
        )
        matrix = sparse.vstack(matrices, "csr")
        small = self.size == self.space.size <= _FEW
        return one_sided(matrix.toarray() if small else matrix, *map(np.concatenate, rest))

    def vector(self, policy: Policy, start: Array) -> Array:
        """`start`, with what a rule does in each cell but those of the recourse."""
        z, arrangement = start.copy(), self.arrangement
        policy = replace(policy, recourse=None) if isinstance(policy, Staged) else policy
        pilot = scenarios.rows_of(arrangement.job.recipe.pilot_run.sample, slice(1))
        for cells, own, slots in zip(self.cells, self.places, self.slots, strict=False):
            actions = policy.actions(pilot | ({} if cells is None else cells.columns()), 1)
            z[slots] = arrangement.to_working(actions)[:, own]
        return z

    def table(self, z: Array, number: int) -> Array:
        """One group's action in each of its cells, among all the problem's coordinates."""
        vectors = np.tile(self.space.centre, (len(self.slots[number]), 1))
        vectors[:, self.places[number]] = z[self.slots[number]]
        return self.arrangement.from_working(vectors)

    def stages(self, z: Array) -> list[Stage]:
        found, whole = [], self.arrangement.space
        for number, (group, cells) in enumerate(zip(self.groups, self.cells, strict=False)):
            space = part_of(whole, group.actions)
            table = self.table(z, number)[:, places(whole, group.actions)]
            table = np.where(space.feasible(table)[:, None], table, space.repair(table))
            if cells is None:
                policy: Policy = Constant(space, table[0])
            elif group.actions[0] in self.arrangement.divided:
                policy = _divided(space, cells, z[self.slots[number]], self.chances[number])
            elif cells.axes:
                policy = _trimmed(Curve(space, cells, table), self.chances[number])
            else:
                policy = Lookup(space, cells, table)
            found.append(Stage(group.sees, policy))
        return found


def _divided(space: Space, cells: Cells, shares: Array, chances: Array) -> Curve:
    shares, chances = shares.reshape(*cells.shape, -1), chances.reshape(*cells.shape, 1)
    felt = chances >= np.minimum(_UNFELT, chances.max(1, keepdims=True))
    options = space.low + np.arange(shares.shape[-1])[:, None]
    stairs = Staircase.dividing(cells, options, shares * (felt & (shares > _LEAST_SHARE)))
    return stairs.curve(space, cells)


def _trimmed(curve: Curve, chances: Array) -> Curve:
    cells = curve.cells
    table, chances, axes = curve.table.reshape(*cells.shape, -1), chances.reshape(cells.shape), []
    for number, axis in enumerate(cells.axes, start=1):
        along = np.moveaxis(chances, number, 0).reshape(len(axis.centres), -1).sum(1)
        first, last = np.flatnonzero(along > _UNFELT)[[0, -1]]
        table = table.take(np.arange(first, last + 1), number)
        axes.append(replace(axis, edges=axis.edges[first : last + 2]))
    return Curve(curve.space, replace(cells, axes=tuple(axes)), table.reshape(-1, table.shape[-1]))
