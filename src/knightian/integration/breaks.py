"""Panels that end at the jumps and peaks of the traced functions and at a rule's thresholds, so
that quadrature need not hunt for them, and cannot step over them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.integration.charts import CLEARANCE, Chart, Panels
from knightian.integration.crossings import crossings
from knightian.integration.features import Gaps, finished
from knightian.integration.points import assembled, signal_of
from knightian.integration.tree import Tree
from knightian.model.functions import Columns
from knightian.model.laws import Density
from knightian.model.marginals import pick
from knightian.model.policies import Lookup
from knightian.trace.gaps import Sharpness

# Gaps are sought between these distances from the centre, in spreads. A normal's chance of going
# further is zero in double precision.
_DISTANCES = np.sinh(np.linspace(-4.5, 4.5, 19))
# Kinks that are nearer to each other than this, on the chart, may have no node between them.
# Those that are nearer than the second number are one kink, spelled twice.
_NEAR, _SAME = 0.2, 1e-9
# The corners of up to this many gaps are sought.
_MOST_PAIRED = 8
# Two jumps can make a band at each point of a later table. Up to this many are sought.
_MOST_BANDS = 512
# Rows are searched in batches of about this many gaps in all.
_BATCH = 2**16


class BrokenTree(Tree):
    """A tree whose first panels are cut at every break."""

    def _first_panels(
        self, depth: int, parents: Array, law: Density, earlier: list[Array], mapped: Chart
    ) -> Panels:
        panels = super()._first_panels(depth, parents, law, earlier, mapped)
        task, level = self.task, self.levels[depth]
        found = []
        if isinstance(task.policy, Lookup) and not mapped.marginal.discrete:
            thresholds = task.policy.thresholds(*signal_of(level.variable, level.coordinate))
            places = mapped.position(thresholds[None])
            found.append((np.arange(len(places)).repeat(len(thresholds)), places.ravel()))
        gaps = task.gaps([level.variable])
        if gaps is not None and (len(gaps.sharpness) > 1 or gaps.sharpness[0] > Sharpness.KINK):
            if len(parents) == 1 and (gaps.sharpness == Sharpness.JUMP).sum() > 1:
                gaps = replace(gaps, most_variants=_MOST_BANDS)
            known = [name for above in self.levels[:depth] for name in above.variable.names]
            needed = {name for variable in gaps.variables for name in variable.names}
            names = (needed - set(level.variable.names)) & {*known, *task.context}
            columns = self.gather(depth, parents, sorted(names)) if names else {}
            later = not level.last or any(
                v.names[0] not in names and gaps.features.widths[v] == 1 and v is not level.variable
                for v in gaps.variables
            )
            search = _Search(self, depth, gaps, columns, law, earlier, mapped, later)
            step = max(_BATCH // len(search.cut) ** 2, 1)
            rows = np.flatnonzero(mapped.valid)
            found += [search.breaks(rows[i : i + step]) for i in range(0, len(rows), step)]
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
        mapped: Chart,
        later: bool,
    ) -> None:
        self.variable, self.gaps, self.columns = tree.levels[depth].variable, gaps, columns
        self.law, self.earlier, self.mapped = law, earlier, mapped
        variants = gaps.variants([*columns, *self.variable.names])
        sharp = np.flatnonzero(gaps.sharpness > Sharpness.KINK)
        sharp = sharp if later and len(sharp) <= _MOST_PAIRED else sharp[:0]
        self.pairs: Array = sharp[np.array(np.triu_indices(len(sharp), 1))]
        # A solver moves a kink that follows the action, and needs the panels that crowd round it.
        cut = (gaps.sharpness > Sharpness.KINK) | gaps.still
        self.cut = np.tile(np.r_[cut, np.ones(self.pairs.shape[1], bool)], variants)

    def _gaps(self, rows: Array, x: Array, score: float) -> Array:
        law, earlier = self.law.take(rows), [own[rows] for own in self.earlier]
        columns = {name: pick(values, rows) for name, values in self.columns.items()}
        columns |= assembled(self.variable, law, finished(law, [*earlier, x], len(rows), score))
        return self.gaps(columns, len(rows), score)

    def _along(self, rows: Array, s: Array) -> Array:
        x = self.mapped.at(s[:, None], rows)[:, 0]
        values = self._gaps(rows, x, 0.0)
        if self.pairs.size:
            # Two gaps that are straight in a later coordinate meet where this determinant is zero.
            (i, j), moved = self.pairs, self._gaps(rows, x, 1.0)
            left, right = values[..., i] * moved[..., j], values[..., j] * moved[..., i]
            apart = np.abs(left - right) > _SAME * np.abs(left)
            values = np.concatenate([values, np.where(apart, left - right, 0.0)], -1)
        return values.reshape(len(rows), -1)

    def breaks(self, rows: Array) -> tuple[Array, Array]:
        """The rows and places at which to cut."""
        discrete = self.mapped.marginal.discrete
        found = crossings(
            lambda lines, s: self._along(rows[lines], s),
            self.mapped.scan(_DISTANCES, rows),
            0.25 if discrete else CLEARANCE,
        )
        order: Array = np.lexsort((found.place, found.line))
        row, place = rows[found.line[order]], found.place[order]
        kept = self.cut[found.function[order]]
        distance = self.mapped.distance(row, place[:, None])[:, 0]
        step = np.diff(distance) / np.hypot(1, distance[1:])
        near = (np.diff(row) == 0) & (step > _SAME) & (step < _NEAR)
        kept[1:] |= near
        kept[:-1] |= near
        row, place = row[kept], place[kept]
        if discrete:
            # The count before a gap turns positive may be the one at which it is exactly zero.
            return row.repeat(3), (np.round(place)[:, None] + np.arange(-1, 2)).ravel()
        return row, place


def _cut(panels: Panels, mapped: Chart, rows: Array, places: Array) -> Panels:
    """Each row's run of panels, cut at these places and carried out past any that lie beyond."""
    discrete = mapped.marginal.discrete
    limits = mapped.limits[rows]
    inside = (places > limits[:, 0]) & (places < limits[:, 1])
    rows, places, limits = rows[inside], places[inside], limits[inside]
    last = np.flatnonzero(np.diff(panels.row, append=-1))
    low, high = panels.low[np.r_[0, last[:-1] + 1]], panels.high[last]
    margin = np.ceil(mapped.spread[rows, 0]) if discrete else 0.1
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
