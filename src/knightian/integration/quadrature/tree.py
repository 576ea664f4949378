"""Nested quadrature as a tree: a level for each coordinate, and under every node its own panels."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knightian.backend import Array, Numbers
from knightian.errors import InputError
from knightian.integration.count_tables import outcomes_of
from knightian.integration.points import (
    Ruin,
    Task,
    assembled,
    check_law,
    fixed_step,
    invalid,
    is_free,
    table_step,
)
from knightian.integration.tails import OVERFLOW
from knightian.integration.transforms import (
    LOBATTO,
    NODES,
    Panels,
    Transform,
    transform,
)
from knightian.model.functions import Columns
from knightian.model.laws import Density, FiniteLaw, Law
from knightian.model.marginals import pick
from knightian.model.variables import Variable

# Less missed mass than this may be only the rounding in a difference of F.
_LEAST_MISSED = 1e-13

# New panels, which of their ends are outermost, and which may lie at a jump.
Made = tuple[Panels, Array, Array | bool]


class Records:
    """Named arrays of one length, which only grows."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Array]] = {}
        self.count = 0

    def append(self, count: int, /, **arrays: Array) -> Array:
        for name, array in arrays.items():
            self._parts.setdefault(name, []).append(array)
        self.count += count
        return np.arange(self.count - count, self.count)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def __getitem__(self, name: str) -> Array:
        parts = self._parts[name]
        if len(parts) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]


class Level:
    """One coordinate. Its `nodes` each have a parent in the level above; `values` holds what they
    add to the scenario; each of its `panels` is a run of nodes that starts at `first`."""

    def __init__(self, number: int, variable: Variable, coordinate: int, last: bool) -> None:
        self.number, self.variable, self.coordinate, self.last = number, variable, coordinate, last
        self.nodes, self.values, self.panels = Records(), Records(), Records()
        self.key = f"_coordinate{number}.{coordinate}"
        self.chains = 0
        # Whether it is a count with so few outcomes that they are listed, with no panels.
        self.listed = False


class Tree:
    def __init__(self, task: Task, panels: int, audited: bool, close: bool) -> None:
        """If `audited`, each panel's mass is checked against the distribution function. If `close`,
        panels go to the last float before the end of a support."""
        self.task, self.first_panels, self.audited, self.close = task, panels, audited, close
        self.levels = [
            Level(number, variable, j, j == max(size, 1) - 1)
            for number, (variable, size) in enumerate(zip(task.variables, task.sizes, strict=True))
            for j in range(max(size, 1))
        ]
        self.leaves = Records()
        self.ruin: Ruin | None = None
        self.failed = np.zeros(task.count, bool)
        self._descend(0, np.arange(task.count))

    def _above(self, depth: int, parents: Array) -> tuple[Array, Array]:
        """The rows and log-weights of nodes in the level above."""
        if depth == 0:
            return parents, np.zeros(len(parents))
        nodes = self.levels[depth - 1].nodes
        return nodes["row"][parents], nodes["logw"][parents]

    def gather(self, depth: int, nodes: Array, names: Sequence[str]) -> Columns:
        """These names' values at nodes of the level above `depth`."""
        found: Columns = {}
        for level in reversed(self.levels[:depth]):
            found |= {name: level.values[name][nodes] for name in names if name in level.values}
            if len(found) == len(names):
                return found
            nodes = level.nodes["parent"][nodes]
        return {
            name: pick(self.task.context[name], nodes) for name in names if name not in found
        } | found

    def _laws(self, depth: int, parents: Array) -> Iterator[tuple[Array, Law, list[Array]]]:
        """Each kind of law, with the parents that have it and their earlier coordinates."""
        task, level = self.task, self.levels[depth]
        variable, names = level.variable, task.parents(level.variable)
        if all(name in task.context for name in names):
            own = {name: task.context[name] for name in names}
            count = max((len(values) for values in own.values()), default=1)
            laws = task.laws(variable, own, count).take(self._above(depth, parents)[0] % count)
        else:
            laws = task.laws(variable, self.gather(depth, parents, names), len(parents))
        keys = [above.key for above in self.levels[depth - level.coordinate : depth]]
        for where, law in laws.groups(len(parents)):
            check_law(variable, law, task.sizes[level.number])
            earlier = self.gather(depth, parents[where], keys) if keys else {}
            yield where, law, [earlier[key] for key in keys]

    def _transform(
        self, depth: int, parents: Array, law: Density, earlier: list[Array]
    ) -> Transform:
        own = transform(law.marginal(earlier), len(parents), self.task.reach, self.close)
        self._check(depth, parents, own.valid)
        return own

    def _check(self, depth: int, parents: Array, valid: Array) -> None:
        if valid.all():
            return
        variable = self.levels[depth].variable
        if not self.task.lenient:
            at = self.gather(depth, parents, self.task.parents(variable))
            raise invalid(variable, self.task.arguments(variable, at), int(valid.argmin()))
        self.failed[self._above(depth, parents[~valid])[0]] = True

    def _descend(self, depth: int, parents: Array) -> None:
        """Give new nodes their descendants, and the leaves their utilities."""
        if depth:
            parents = parents[self.levels[depth - 1].nodes["logw"][parents] > -np.inf]
        if not len(parents):
            return
        if depth == len(self.levels):
            outcome = self.task.outcome(
                self.gather(depth, parents, self.task.needs), self.task.lenient
            )
            zero = np.zeros(len(parents))
            self.leaves.append(
                len(parents),
                node=parents,
                u=outcome.u.T + zero[:, None],
                log_mass=outcome.log_mass + zero,
                scale=outcome.scale + zero,
            )
            # An overflow within counts only where its point has some chance, as any other does.
            if outcome.ruin is not None and not outcome.ruin.cause.startswith(OVERFLOW):
                self.ruin = self.ruin or outcome.ruin
            return
        level, added = self.levels[depth], []
        for where, law, earlier in self._laws(depth, parents):
            own, variable = parents[where], level.variable
            if isinstance(law, FiniteLaw):
                logw, values = table_step(variable, law)
                level.chains = level.chains or law.chains
                added.append(
                    self._add(depth, own, logw, dict(zip(variable.names, values, strict=True)))
                )
            elif not isinstance(law, Density):
                raise InputError(f"{variable.title} can only be drawn from in some scenarios.")
            elif not is_free(self.task, variable, level.coordinate):
                logw, x = fixed_step(self.task, variable, level.coordinate, law.marginal(earlier))
                undefined = np.isnan(logw + np.zeros((len(own), 1)))
                self._check(depth, own, np.asarray(~undefined.any(-1)))
                added.append(self._add(depth, own, logw, self._columns(level, law, earlier, x)))
            elif (listed := outcomes_of(law.marginal(earlier))) is not None:
                level.listed, (logw, x) = True, listed
                added.append(self._add(depth, own, logw, self._columns(level, law, earlier, x)))
            else:
                mapped = self._transform(depth, own, law, earlier)
                panels = self._first_panels(depth, own, law, earlier, mapped)
                outer = np.diff(panels.row, prepend=-1, append=-1) != 0
                ends = np.stack([outer[:-1], outer[1:]], -1)
                added.append(self._add_panels(depth, own, law, earlier, mapped, panels, ends))
        self._descend(depth + 1, np.concatenate(added))

    def _first_panels(
        self, depth: int, parents: Array, law: Density, earlier: list[Array], mapped: Transform
    ) -> Panels:
        return mapped.start(self.first_panels, self.task.lenient)

    def _columns(self, level: Level, law: Density, earlier: list[Array], x: Array) -> Columns:
        if not level.last:
            return {level.key: x}
        return assembled(
            level.variable, law, np.broadcast_arrays(*(e[:, None] for e in earlier), x)
        )

    def _add(
        self,
        depth: int,
        parents: Array,
        logw: Array,
        values: Columns,
        lump: Numbers = 0.0,
        grain: Numbers = 0.0,
    ) -> Array:
        level, (rows, above) = self.levels[depth], self._above(depth, parents)
        shape = len(parents), logw.shape[1]

        def flat(array: Numbers) -> Array:
            return (
                np.broadcast_to(array, shape + np.shape(array)[2:])
                .reshape(-1, *np.shape(array)[2:])
                .copy()
            )

        count = shape[0] * shape[1]
        level.values.append(count, **{name: flat(array) for name, array in values.items()})
        return level.nodes.append(
            count,
            parent=flat(parents[:, None]),
            row=flat(rows[:, None]),
            logw=np.where(np.isnan(logw), -np.inf, above[:, None] + logw).ravel(),
            place=flat(np.arange(shape[1])),
            lump=flat(lump),
            grain=flat(grain),
            alive=np.ones(count, bool),
        )

    def _add_panels(
        self,
        depth: int,
        parents: Array,
        law: Density,
        earlier: list[Array],
        mapped: Transform,
        panels: Panels,
        outermost: Array,
        cleared: Array | bool = True,
    ) -> Array:
        level, nodes, rows = self.levels[depth], mapped.nodes(panels, cleared), panels.row
        values = self._columns(level, law, [e[rows] for e in earlier], nodes.x)
        added = self._add(depth, parents[rows], nodes.logw, values, nodes.lump, nodes.grain)
        ends = np.stack([panels.low, panels.high], -1)
        missed = np.zeros((len(rows), 3))
        if self.audited:
            below = mapped.mass_below(rows, ends)
            within = np.diff(below)[:, 0] - (np.exp(nodes.logw) * (1 - nodes.lump)).sum(-1)
            missed = np.abs(np.nan_to_num(np.stack([below[:, 0], 1 - below[:, 1], within], -1)))
            above = np.exp(self._above(depth, parents[rows])[1])
            missed *= above[:, None] * (missed > _LEAST_MISSED)
        level.panels.append(
            len(rows),
            missed=missed,
            first=added[::NODES],
            ends=ends,
            cleared=np.broadcast_to(cleared, ends.shape),
            open=outermost & nodes.open,
            limited=ends == mapped.limits[rows],
            distance=mapped.distance(rows, ends),
            discrete=np.full(len(rows), mapped.marginal.discrete),
        )
        return added

    def _replace(
        self,
        depth: int,
        chosen: Array,
        make: Callable[[Transform, Array, Array], Made],
    ) -> None:
        """Add the panels that `make` derives from the chosen ones."""
        level, added = self.levels[depth], []
        parents = level.nodes["parent"][level.panels["first"][chosen]]
        for where, law, earlier in self._laws(depth, parents):
            assert isinstance(law, Density)
            mapped = self._transform(depth, parents[where], law, earlier)
            made = make(mapped, np.arange(len(where)), where)
            added.append(self._add_panels(depth, parents[where], law, earlier, mapped, *made))
        self._descend(depth + 1, np.concatenate(added))

    def split(self, depth: int, chosen: Array, parts: Array) -> None:
        level = self.levels[depth]
        ends, opened = level.panels["ends"][chosen], level.panels["open"][chosen]
        level.nodes["alive"][level.panels["first"][chosen, None] + np.arange(NODES)] = False

        def make(mapped: Transform, rows: Array, where: Array) -> Made:
            panels = mapped.split(Panels(rows, *ends[where].T), parts[where])
            owner = where[panels.row]
            kept = np.stack(panels[1:], -1) == ends[owner]
            return panels, opened[owner] & kept, level.panels["cleared"][chosen[owner]] & kept

        self._replace(depth, chosen, make)

    def extend(self, depth: int, chosen: Array, side: int, reach: Array) -> None:
        level = self.levels[depth]
        ends = level.panels["ends"][chosen, side]
        level.panels["open"][chosen, side] = False

        def make(mapped: Transform, rows: Array, where: Array) -> Made:
            panels = mapped.extend(rows, ends[where], side, reach[where])
            outer = np.diff(panels.row, prepend=-1, append=-1) != 0
            return panels, np.stack([outer[:-1], outer[1:]], -1) & (np.arange(2) == side), True

        self._replace(depth, chosen, make)

    def direction(self, node: int) -> Array:
        """Where a leaf lies, in the units of the probes along each coordinate."""
        direction = np.zeros(len(self.levels))
        for depth, level in reversed(list(enumerate(self.levels))):
            if level.panels.count:
                panel = np.searchsorted(level.panels["first"], node, "right") - 1
                if 0 <= (place := node - level.panels["first"][panel]) < NODES:
                    direction[depth] = np.interp(
                        LOBATTO[place], [-1, 1], level.panels["distance"][panel]
                    )
            node = level.nodes["parent"][node]
        return direction

    def grain(self) -> float:
        """The largest share of a row's mass that is only rounding."""
        total = np.zeros(self.task.count)
        for nodes in (own.nodes for own in self.levels if own.panels.count):
            blurred = np.exp(nodes["logw"]) * nodes["grain"] * nodes["alive"]
            total += np.bincount(nodes["row"], blurred, len(total))
        return float(total.max())

    def living(self) -> Array:
        """The leaves that no split has replaced."""
        for above, level in zip(self.levels, self.levels[1:], strict=False):
            if level.nodes.count:
                level.nodes["alive"][:] &= above.nodes["alive"][level.nodes["parent"]]
        if not self.leaves.count:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.levels[-1].nodes["alive"][self.leaves["node"]])
