"""A first look at a problem's variables, to choose how each layer is integrated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.integration.points import REACH, evidence_at, invalid
from knightian.integration.product import place_by_quantile
from knightian.model.finite import split
from knightian.model.functions import Columns
from knightian.model.laws import Density, FiniteLaw, Law, Sampler
from knightian.model.problem import Problem
from knightian.model.variables import Variable

Method: TypeAlias = Literal["sum", "quadrature", "sample"]

_PILOTS = 16
# Roughly the points that quadrature gives a coordinate, and the most that it may need in all.
_NODES, _MOST_NODES = 90, 4e6
_MOST_TERMS = 5e7
# Quadrature's points multiply with each dimension, so it takes this many, or one more if Sobol
# points could not reach the tolerance.
_DIMENSIONS, _EXACTING_DIMENSIONS = 2, 3
# Inside the prior's sample, a quadrature is small up to this many coordinates' worth of nodes.
_SMALL = 20
# Trial values lie within this normal score, so that the user's code meets only usual scenarios.
_USUAL = 1.5
# A count's sum is reckoned as a transform's first window: about so many times the width of its
# bulk, and a margin. The reckoning stops at the last number, since long sums are integrated.
_WINDOW, _WINDOW_MARGIN, _LONGEST_SUM = 7, 12, 200
# Points within so many floats of each other cannot show how the utility changes among them.
FEW_FLOATS = 16


@dataclass(frozen=True)
class Entry:
    """What the sample scenarios showed of one variable.

    Attributes:
        size: its number of coordinates, or 0 for a table.
        free: how many of those are not evidence.
        width: the points that it takes if it is a table or a count.
        kind: "table", "draws", "count", "continuous" or "simulated".
        collapsed: whether a coordinate's bulk, given those before it, fits in a few floats.
    """

    size: int
    free: int
    width: int
    kind: str
    collapsed: bool = False


@dataclass(frozen=True)
class PilotRun:
    entries: dict[Variable, Entry]
    sample: Columns

    def kind(self, name: str) -> str:
        return next(
            entry.kind for variable, entry in self.entries.items() if name in variable.names
        )

    @property
    def collapsed(self) -> list[str]:
        return [name for v, entry in self.entries.items() if entry.collapsed for name in v.names]

    def sizes(self, layer: Sequence[Variable]) -> list[int]:
        return [self.entries[variable].size for variable in layer]

    def simulates(self, layer: Sequence[Variable]) -> bool:
        return any(self.entries[variable].kind == "simulated" for variable in layer)

    def points(self, layer: Sequence[Variable], cells: dict[str, int]) -> tuple[float, int]:
        """The points that summing and quadrature would take, and the coordinates left to refine."""
        count, free = 1.0, 0
        for variable in layer:
            entry = self.entries[variable]
            if any(name in cells for name in variable.names):
                placed = [cells[name] for name in variable.names if name in cells]
                own = 0 if len(variable.names) == 1 else entry.free - len(placed)
                count, free = count * math.prod([*placed, *[float(_NODES)] * own]), free + own
            else:
                count *= math.prod([float(entry.width)] * max(entry.free, not entry.size))
                free += entry.free
        return count, free

    def methods(
        self,
        levels: Sequence[Sequence[Variable]],
        totals: Sequence[float],
        cells: dict[str, int],
        exacting: bool,
    ) -> list[Method]:
        """Sums where they are exact, quadrature while it is affordable, and otherwise samples.

        `levels` holds the variables of each level, outermost first, and `totals` the points of the
        whole layer that each is in. Three continuous coordinates are affordable
         only to a user who is `exacting`.
        """
        counts, free = zip(*(self.points(layer, cells) for layer in levels), strict=True)
        smooth = [
            sum(
                self.entries[v].free
                for v in layer
                if self.entries[v].kind == "continuous" and v.names[0] not in cells
            )
            for layer in levels
        ]
        most, dimensions = (
            (2 * _MOST_NODES, _EXACTING_DIMENSIONS) if exacting else (_MOST_NODES, _DIMENSIONS)
        )
        methods: list[Method] = []
        for i, layer in enumerate(levels):
            several = sum(self.entries[variable].width > 1 for variable in layer) > 1
            vast = (
                counts[i] > most or smooth[i] > dimensions
                if free[i]
                else totals[i] > _MOST_TERMS
                and (several or counts[i] < totals[i])
                and counts[i] > _NODES
            )
            methods.append(
                "sample" if vast or self.simulates(layer) else "quadrature" if free[i] else "sum"
            )
        crowded = math.prod(counts) > most or sum(smooth) > dimensions
        for i in reversed(range(len(levels))):
            # A small quadrature pays its way inside the prior's sample, but not within its own
            # layer.
            deep = counts[i] < totals[i]
            dear = crowded and (deep or not i or math.prod(counts[i:]) > _SMALL * _NODES)
            # Quadrature cannot refine an integrand that is noisy.
            if methods[i] == "quadrature" and (dear or "sample" in methods[i:]):
                methods[i] = "sample"
        return methods


def take_pilot_run(problem: Problem, pilots: int = _PILOTS) -> PilotRun:
    """Follow a few scenarios through every variable."""
    space, rng = problem.payoff.space, np.random.default_rng(0)
    columns = {
        name: a.column(space.centre[None, space.slices[name]]) for name, a in space.actions.items()
    }
    entries = {}
    for variable in problem.layers.prior + problem.layers.likelihood:
        late = [name for name in problem.observed if name not in columns]
        if late and not space.actions.keys().isdisjoint(variable.parents):
            raise InputError(
                f"{variable.title} depends on an action, which depends on {late[0]!r}. "
                f"List {late[0]!r} before it."
            )
        parents = {name: columns[name] for name in variable.parents}
        count = 2 if variable.simulated else pilots
        if variable.simulated:
            parents = {name: values[:count] for name, values in parents.items()}
        found, order, values = [], [], []
        for where, law in variable.laws(parents, count).groups(count):
            entry, own = _look(variable, law, where, rng, pilots)
            if entry.size and (bad := np.isnan(own[0]).reshape(len(where), -1).any(-1)).any():
                raise invalid(variable, parents, where[bad.argmax()])
            found.append(entry)
            order.append(where)
            values.append(own)
        place = np.argsort(np.concatenate(order))[np.arange(pilots) % count]
        for name, parts in zip(variable.names, zip(*values, strict=True), strict=True):
            if len({part.shape[1:] for part in parts}) > 1:
                raise InputError(f"{name!r} must have the same shape in every scenario.")
            columns[name] = np.concatenate(parts)[place]
        entries[variable] = max(found, key=lambda e: (e.kind == "simulated", e.size, e.width))
    return PilotRun(entries, columns)


def _look(
    variable: Variable, law: Law, where: Array, rng: np.random.Generator, pilots: int
) -> tuple[Entry, list[Array]]:
    if isinstance(law, FiniteLaw):
        width = law.logw.shape[1]
        # Evenly through the points that can happen, so that each rival model gets its turn.
        place = where * max(width // pilots, 1) % width
        if law.logw.min() == -np.inf:
            live = np.cumsum(law.logw > -np.inf, -1)
            turn = where * np.maximum(live[:, -1] // pilots, 1) % live[:, -1]
            place = (live <= turn[:, None]).sum(-1)
        kind = "simulated" if variable.simulated else "draws" if law.chains else "table"
        return Entry(0, 0, width, kind), [
            v[np.arange(len(where)) % len(v), place] for v in law.values
        ]
    if isinstance(law, Sampler):
        return Entry(0, 0, 1, "simulated"), split(law.draw(rng, len(where)), variable.names, 1)
    assert isinstance(law, Density)
    done: list[Array] = []
    free, widths, discrete, collapsed = 0, [], False, False
    for j in range(law.size):
        marginal, seen = law.marginal(done), evidence_at(variable, j)
        scores = rng.uniform(-_USUAL, _USUAL, (len(where), 1))
        if not marginal.discrete:
            # A second value, on the other side of the median, shows the spread.
            scores = np.hstack([scores, scores - np.copysign(_USUAL, scores)])
        x = place_by_quantile(marginal, scores)[0]
        if not marginal.discrete:
            close = np.ptp(x, axis=1) < FEW_FLOATS * np.spacing(np.abs(x[:, 0]))
            collapsed |= seen is None and bool((close & (marginal.scale > 0)).any())
            # The bulk of a vague gamma underflows, and that of its inverse overflows.
            x = np.where(x == 0, (marginal.scale[:, None] > 0) / REACH, x.clip(-REACH, REACH))
        done.append(x[:, 0] if seen is None else np.full(len(where), seen, x.dtype))
        free, discrete = free + (seen is None), marginal.discrete
        if discrete:
            spread = np.ptp(marginal.bulk(), axis=-1).mean()
            span = np.max(np.subtract(*marginal.support[::-1])) + 1
            widths.append(
                int(np.fmin(np.fmin(span, _WINDOW * spread + _WINDOW_MARGIN), _LONGEST_SUM))
            )
    width = round(math.exp(np.log(widths).mean())) if widths else _NODES
    values = split(law.assemble(np.stack(done, -1)), variable.names, 1)
    kind = "simulated" if variable.simulated else "count" if discrete else "continuous"
    return Entry(law.size, free, width, kind, collapsed and kind == "continuous"), values
