"""Panels that end at the jumps and peaks of the traced functions and at a rule's thresholds, so
that quadrature need not hunt for them, and cannot step over them."""

from collections.abc import Sequence

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.integration.crossings import crossings
from knightian.integration.features import Gaps, finished
from knightian.integration.points import Task, assembled, signal_of
from knightian.integration.quadrature.tree import Tree
from knightian.integration.transforms import CLEARANCE, NODES, Panels, Transform
from knightian.model.functions import Columns
from knightian.model.laws import Density
from knightian.model.marginals import pick
from knightian.rules.policies import Lookup
from knightian.trace.gaps import Sharpness

# Gaps are sought between these distances from the centre, in spreads. A normal's chance of going
# further is zero in double precision.
_DISTANCES = np.sinh(np.linspace(-4.5, 4.5, 19))
# A heavy tail is searched on out to these. A log-density below this leaves no chance to speak of.
_FURTHER, _FAINT = np.sinh(np.linspace(5.5, 37, 22)), -32.0
# Kinks that are nearer to each other than this, on the transform, may have no node between them.
# Those that are nearer than the second number are one kink, spelled twice.
_NEAR, _SAME = 0.2, 1e-9
# The corners of up to this many gaps are sought.
_MOST_PAIRED = 8
# A spike has a kink at its tip and one at each foot.
_SPIKE = 3
# Every break is cut at up to this many points of later tables. At the rest, only narrow bands are.
_FEW_VARIANTS = 8
# Each such band adds a panel with all the later points under it, up to this many scenarios in all.
_MOST_BANDED = 2**28
# Where this many bands overlap, every node lies in some, and the panels' errors show them.
_OVERLAPPING = 4
# Rows are searched in batches of about this many gaps in all.
_BATCH = 2**16
# A count's break is rounded to a whole number, so it need be found only to this.
_COUNT_PRECISION = 0.25
# Panels go this far in s past the outermost break, so that there are nodes on its far side.
_PAST_BREAK = 0.1


class BrokenTree(Tree):
    """A tree whose first panels are cut at every break. `unsearched` is each row's chance of the
    stretches in which a gap changed sides too often for that. It is `short` if a jump lies between
    the last panel and the end of a support."""

    def __init__(self, task: Task, panels: int, audited: bool = False, close: bool = False) -> None:
        self.unsearched, self.short = np.zeros(task.count), False
        super().__init__(task, panels, audited, close)

    def _first_panels(
        self, depth: int, parents: Array, law: Density, earlier: list[Array], mapped: Transform
    ) -> Panels:
        panels = super()._first_panels(depth, parents, law, earlier, mapped)
        task, level = self.task, self.levels[depth]
        found = []
        marks = [] if mapped.marginal.discrete else [mapped.marginal.landmarks()[None]]
        marks = [mapped.marginal.value(own) for own in marks if own.size]
        if isinstance(task.policy, Lookup) and not mapped.marginal.discrete:
            marks.append(task.policy.thresholds(*signal_of(level.variable, level.coordinate))[None])
        for places in map(mapped.position, marks):
            found.append((np.arange(len(places)).repeat(places.shape[1]), places.ravel()))
        rivals = filter(None, (own.moved_by([level.variable]) for own in task.rivals))
        jumping = [own for own in rivals if own.sharpness.max() > Sharpness.KINK]
        for gaps in filter(None, [task.gaps([level.variable]), *jumping]):
            if len(gaps.sharpness) == 1 and gaps.sharpness[0] <= Sharpness.KINK:
                continue
            gaps = gaps.in_full
            known = [name for above in self.levels[:depth] for name in above.variable.names]
            needed = {name for variable in gaps.variables for name in variable.names}
            needed.update(task.policy.reads if task.policy else ())
            names = (needed - set(level.variable.names)) & {*known, *task.context}
            columns = self.gather(depth, parents, sorted(names)) if names else {}
            later = not level.last or any(
                v.names[0] not in names and gaps.features.widths[v] == 1 and v is not level.variable
                for v in gaps.variables
            )
            search = _Search(self, depth, gaps, columns, law, earlier, mapped, later)
            step = max(_BATCH // len(search.cut) ** 2 // search.variants, 1)
            rows = np.flatnonzero(mapped.valid)
            found += [search.breaks(rows[i : i + step]) for i in range(0, len(rows), step)]
            owners, logw = self._above(depth, parents)
            np.add.at(self.unsearched, owners, np.exp(logw) * search.unsearched)
            self.short |= search.short
        if not any(len(rows) for rows, _ in found):
            return panels
        return _cut(panels, mapped, *map(np.concatenate, zip(*found, strict=True)))


class _Search:
    """The gaps along one coordinate, with any `later` ones at their medians."""

    def __init__(
        self,
        tree: Tree,
        depth: int,
        gaps: Gaps,
        columns: Columns,
        law: Density,
        earlier: Sequence[Array],
        mapped: Transform,
        later: bool,
    ) -> None:
        self.variable, self.gaps, self.columns = tree.levels[depth].variable, gaps, columns
        self.law, self.earlier, self.mapped = law, earlier, mapped
        self.variants = gaps.variants([*columns, *self.variable.names])
        self.unsearched, self.short = np.zeros(len(mapped.valid)), False
        self.distances = _DISTANCES
        self.likely = mapped.probe(_DISTANCES[None])[1] > _FAINT
        if self.likely[:, [0, -1]].any():
            self.distances = np.r_[-_FURTHER[::-1], _DISTANCES, _FURTHER]
            self.likely = mapped.probe(self.distances[None])[1] > _FAINT
        # The first point on each side that is not likely bounds those that are.
        self.likely[:, 1:] |= self.likely[:, :-1].copy()
        self.likely[:, :-1] |= self.likely[:, 1:].copy()
        self.turning = np.flatnonzero((gaps.sharpness == Sharpness.JUMP) & later & gaps.bent)
        # Kinks meet in a narrow place only if there are enough for a spike and what crosses it.
        paired = (gaps.sharpness > Sharpness.KINK) | (len(gaps.sharpness) > _SPIKE)
        sharp = np.argsort(-gaps.sharpness, kind="stable")[
            : min(paired.sum(), _MOST_PAIRED * later)
        ]
        self.pairs: Array = sharp[np.array(np.triu_indices(len(sharp), 1))]
        # A solver moves a kink that follows the action, and needs the panels that crowd round it.
        cut = (gaps.sharpness > Sharpness.KINK) | gaps.still
        corners = (gaps.sharpness[self.pairs] > Sharpness.KINK).all(0)
        self.cut = np.r_[cut, corners, np.ones(len(self.turning), bool)]
        self.peaks = np.flatnonzero(gaps.sharpness == Sharpness.PEAK)

    def _gaps(self, lines: Array, x: Array, score: float) -> Array:
        rows, variant = np.divmod(lines, self.variants)
        law, earlier = self.law.take(rows), [own[rows] for own in self.earlier]
        columns = {name: pick(values, rows) for name, values in self.columns.items()}
        columns |= assembled(self.variable, law, finished(law, [*earlier, x], len(rows), score))
        share = (variant + 0.5) / self.variants if self.variants > 1 else 0.5
        return self.gaps.at(columns, len(rows), score, share)

    def _along(self, lines: Array, s: Array) -> Array:
        """A line is a row under one variant."""
        x = self.mapped.at(s[:, None], lines // self.variants)[:, 0]
        values = self._gaps(lines, x, 0.0)
        if not self.pairs.size and not len(self.turning):
            return values
        # Two gaps that are straight in a later coordinate meet where this determinant is zero.
        (i, j), moved = self.pairs, self._gaps(lines, x, 1.0)
        left, right = values[:, i] * moved[:, j], values[:, j] * moved[:, i]
        found = [values, np.where(np.abs(left - right) > _SAME * np.abs(left), left - right, 0.0)]
        if len(self.turning):
            # One that is a parabola there begins to cross zero where its discriminant does.
            low, mid, high = (
                own[:, self.turning] for own in (self._gaps(lines, x, -1.0), values, moved)
            )
            slope, bend = (high - low) / 2, high + low - 2 * mid
            curved = np.abs(bend) > _SAME * (np.abs(mid) + np.abs(slope))
            found.append(np.where(curved, slope**2 - 2 * bend * mid, np.nan))
        return np.concatenate(found, -1)

    def _crossings(self, lines: Array) -> tuple[Array, Array, Array]:
        mapped = self.mapped
        found = crossings(
            lambda own, s: self._along(lines[own], s),
            mapped.scan(self.distances, lines // self.variants),
            _COUNT_PRECISION if mapped.marginal.discrete else CLEARANCE,
            bent=self.gaps.bent,
            likely=self.likely[lines // self.variants],
        )
        line, ends = found.unresolved
        if len(line) and self.gaps.sharpness.max() > Sharpness.KINK:
            rows = lines[line] // self.variants
            chances = np.diff(mapped.mass_below(rows, ends))[:, 0]
            np.add.at(self.unsearched, rows, np.abs(np.nan_to_num(chances)) / self.variants)
        jumps = self.gaps.sharpness == Sharpness.JUMP
        if jumps.any() and mapped.bounded.any() and not mapped.marginal.discrete:
            own, x = mapped.last_stretches(lines // self.variants)
            if len(own):
                signs = np.sign(self._gaps(lines[own].repeat(2), x.ravel(), 0.0)[:, jumps])
                self.short |= bool((np.abs(signs[::2] - signs[1::2]) > 0).any())
        return lines[found.line], found.function, found.place

    def _widths(self, line: Array, place: Array) -> Array:
        """For breaks in order, how far each is from a near one on its line, or else ∞."""
        distance = self.mapped.distance(line // self.variants, place[:, None])[:, 0]
        step = np.diff(distance) / np.hypot(1, distance[1:])
        step = np.where((np.diff(line) == 0) & (step > _SAME) & (step < _NEAR), step, np.inf)
        return np.minimum(np.r_[step, np.inf], np.r_[np.inf, step])[: len(line)]

    def _bands(self, line: Array, function: Array, place: Array, widths: Array) -> Array:
        """Which breaks bound the narrow bands and peaks of all the variants."""
        narrow = (widths < np.inf) | np.isin(function, self.peaks)
        rows = line[narrow] // self.variants
        cuts = len(np.unique(rows + 1j * place[narrow])) / max(len(np.unique(rows)), 1)
        if cuts * len(self.unsearched) * self.variants * NODES <= _MOST_BANDED:
            return narrow
        widths = widths[widths < np.inf]
        if not len(widths) or np.median(widths) * cuts / 2 > _OVERLAPPING:
            return np.zeros(len(line), bool)
        raise ConvergenceError(
            f"A narrow band in {self.variable.title} moves with {self.variants:,} later outcomes, "
            "which is too many to integrate each one under all the others. Put "
            f"{self.variable.title} after them, or give the band's chance in closed form."
        )

    def breaks(self, rows: Array) -> tuple[Array, Array]:
        """The rows and places at which to cut."""
        discrete, variants = self.mapped.marginal.discrete, self.variants
        lines = (rows[:, None] * variants + np.arange(variants)).ravel()
        batches = np.array_split(lines, -(-len(lines) * len(self.cut) ** 2 // _BATCH))
        found = zip(*(self._crossings(own) for own in batches if len(own)), strict=True)
        line, function, place = map(np.concatenate, found)
        order: Array = np.lexsort((place, line))
        line, function, place = line[order], function[order], place[order]
        widths = self._widths(line, place)
        kept = self.cut[function] | (widths < np.inf)
        if variants > _FEW_VARIANTS:
            kept &= line % variants % -(-variants // _FEW_VARIANTS) == 0
            kept |= self._bands(line, function, place, widths)
        row, place = line[kept] // variants, place[kept]
        if discrete:
            # The count before a gap turns positive may be the one at which it is exactly zero.
            return row.repeat(3), (np.round(place)[:, None] + np.arange(-1, 2)).ravel()
        return row, place


def _cut(panels: Panels, mapped: Transform, rows: Array, places: Array) -> Panels:
    """Each row's run of panels, cut at these places and carried out past any that lie beyond."""
    discrete = mapped.marginal.discrete
    limits = mapped.limits[rows]
    inside = (places > limits[:, 0]) & (places < limits[:, 1])
    rows, places, limits = rows[inside], places[inside], limits[inside]
    last = np.flatnonzero(np.diff(panels.row, append=-1))
    low, high = panels.low[np.r_[0, last[:-1] + 1]], panels.high[last]
    margin = np.ceil(mapped.spread[rows, 0]) if discrete else _PAST_BREAK
    np.minimum.at(low, rows, np.maximum(places - margin, limits[:, 0]))
    np.maximum.at(high, rows, np.minimum(places + margin, limits[:, 1]))
    every = np.arange(len(last))
    row = np.r_[rows, panels.row, every, every, every]
    edge = np.r_[places, panels.low, panels.high[last], low, high]
    order = np.lexsort((edge, row))
    row, edge = row[order], edge[order]
    distinct = np.r_[True, (np.diff(edge) > CLEARANCE / 2) | (np.diff(row) > 0)]
    row, edge = row[distinct], edge[distinct]
    real = np.diff(row) == 0
    pieces = Panels(row[:-1][real], edge[:-1][real], edge[1:][real])
    return mapped.split(pieces, np.ones(real.sum())) if discrete else pieces
