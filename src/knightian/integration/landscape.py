"""A sampled layer's utility and gaps as functions of its normal scores, and the planes on which
those gaps are zero."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.integration.crossings import crossings
from knightian.integration.mixture import STEEPEST
from knightian.integration.points import Points, Task
from knightian.integration.product import multiply, outcomes, slots
from knightian.integration.scouting import At
from knightian.trace.gaps import Sharpness

# Of the tables that are summed beside the scores, the gaps are read at this many points.
_MOST_VARIANTS = 8
# A gap's dependence on a score shows when that moves this far. A discrete variable's first and
# last outcomes are the ones there.
_FAR = 7.0
# The steps of differences: for a gap, and for a utility that must not step out of a narrow band.
_GAP_STEP, _UTILITY_STEP = 1e-4, 1e-7
# Directions whose cosine is this near to 1 are parallel. A plane that turned by more would let a
# narrow band slip out of the piece that is meant to hold it.
PARALLEL = 1e-12
# A score is cheap while it stands for this few scenarios. One with a layer under it is not.
_FEW_SCENARIOS, _NESTED_COST = 64, 16
_SCAN = np.array([-1, -0.5, -0.25, -0.12, -0.06, -0.02, 0.001, 0.02, 0.06, 0.12, 0.25, 0.5, 1])
_PRECISION = 1e-11


@dataclass(frozen=True, eq=False)
class Landscape:
    """Scores have the shape (rows, points, d), and go no further than `edge`.

    `discrete` names the variables whose first and last outcomes count as jumps.
    """

    task: Task
    edge: float
    discrete: tuple[str, ...]

    @property
    def dimensions(self) -> int:
        return int(slots(self.task.sizes)[-1])

    @cached_property
    def xi(self) -> float | None:
        """ξ, if the worst case is in proportion to exp(−u/ξ) and u is free of noise."""
        doubt = self.task.doubt
        exponential = doubt.operator().is_exponential and not doubt.trusting
        return doubt.xi if exponential and not self.task.nested else None

    def _walk(self, scores: Array) -> tuple[Task, Points, tuple[int, ...]]:
        task, source = replace(self.task, lenient=True), At(np.clip(scores, -self.edge, self.edge))
        points = multiply(task, source)
        return task, points, (task.count, source.before, scores.shape[1], -1)

    def utilities(self, scores: Array) -> tuple[Array, Array]:
        """u at the scores, with a last axis for the points of any tables, and their log-weights."""
        task, points, shape = self._walk(scores)
        found, logp = outcomes(task, points)
        u, logp = (
            np.moveaxis(own.reshape(shape), 1, 2).reshape(task.count, scores.shape[1], -1)
            for own in (found.u[0], logp)
        )
        usable = np.isfinite(u) & (logp > -np.inf)
        return np.where(usable, u, 0.0), np.where(usable, normalise(logp)[0], -np.inf)

    def log_tilt(self, scores: Array) -> Array:
        u, logp = self.utilities(scores)
        return normalise(logp - u / self.xi)[1]

    def slope(self, points: Array) -> Array:
        """The gradient of the log of the tilt at points with a row first. Of the two sides'
        differences it takes the smaller, since the other may be across a jump."""
        steps = _UTILITY_STEP * np.eye(self.dimensions)
        moved = points[..., None, :] + np.vstack([0 * steps[0], steps, -steps])
        logs = self.log_tilt(moved.reshape(len(points), -1, len(steps))).reshape(moved.shape[:-1])
        up, down = np.split(np.nan_to_num((logs[..., 1:] - logs[..., :1]) / _UTILITY_STEP), 2, -1)
        slope = np.where(np.abs(up) < 2 * np.abs(down), up, -down)
        return slope / np.maximum(np.abs(slope).max(-1, keepdims=True) / STEEPEST, 1)

    @cached_property
    def _ends(self) -> dict[str, Array]:
        """Each discrete variable's first and last outcomes, moved a little inward."""
        first = replace(self, task=self.task.rows(np.zeros(1, np.intp)))
        points = first._walk(np.outer([-_FAR, _FAR], np.ones(self.dimensions))[None])[1]
        found = {}
        for name in self.discrete:
            values = points.columns[name][0].reshape(points.columns[name].shape[1], -1)
            ends = np.array([values.min(0), values.max(0)], float)
            found[name] = ends + 1e-6 * (ends[::-1] - ends)
        return found

    def gaps(self, scores: Array, later: float = 0.0) -> Array:
        """The gaps at the scores, with the next layer's variables at the score `later`."""
        return self._by_variant(scores, later).reshape(self.task.count, scores.shape[1], -1)

    def _by_variant(self, scores: Array, later: float) -> Array:
        task, points, shape = self._walk(scores)
        places = np.moveaxis(np.arange(points.logp.shape[1]).reshape(shape[1:]), 0, 1)
        places = places.reshape(scores.shape[1], -1)
        places = places[
            :, np.unique(np.linspace(0, places.shape[1] - 1, _MOST_VARIANTS).astype(int))
        ]
        count, whole = task.count * places.size, places.size == points.logp.shape[1] == len(places)

        def flat(values: Array) -> Array:
            own = values if whole or values.shape[1] == 1 else values[:, places.ravel()]
            full = np.broadcast_to(own, (task.count, places.size, *own.shape[2:]))
            return full.reshape(count, *own.shape[2:])

        columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
        columns = {name: flat(values) for name, values in columns.items()}
        found = [(columns[k].reshape(count, 1, -1) - ends) for k, ends in self._ends.items()]
        if (gaps := task.gaps(task.variables)) is not None:
            found.append(gaps(columns, count, later))
        joined = np.concatenate([own.reshape(count, -1) for own in found], -1)
        return joined.reshape(task.count, *places.shape, -1)

    def sharp(self, count: int) -> Array:
        """Which of the `count` gaps are not mere kinks."""
        found = [np.ones(ends.size, bool) for ends in self._ends.values()]
        if (gaps := self.task.gaps(self.task.variables)) is not None:
            known = [*self.task.context, *(k for v in self.task.variables for k in v.names)]
            found.append(np.tile(gaps.sharpness > Sharpness.KINK, gaps.variants(known)))
        return np.resize(np.concatenate(found), count)

    def gradients(self, points: Array) -> tuple[Array, Array]:
        """The gaps at points of shape (rows, points, d), and their gradients along a last axis."""
        size = self.dimensions
        steps = _GAP_STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = self.gaps((points[:, :, None] + steps).reshape(len(points), -1, size))
        values = values.reshape(self.task.count, points.shape[1], len(steps), -1)
        slopes = np.subtract(*np.split(values[:, :, 1:], 2, 2)) / (2 * _GAP_STEP)
        return values[:, :, 0], np.nan_to_num(slopes, posinf=0, neginf=0).mT

    @cached_property
    def combinations(self) -> int:
        """How many points of tables go with each score."""
        return int(self._walk(np.zeros((1, 1, self.dimensions)))[1].logp.shape[1])

    @property
    def cost(self) -> int:
        """How many times fewer scores can be afforded than if each were a few scenarios."""
        return _NESTED_COST if self.task.nested else 1 + self.combinations // _FEW_SCENARIOS

    def blurred(self, point: Array) -> Array:
        """Which gaps have no one place in these scores, because it moves with variables of the
        next layer, or with more points of tables than are read."""
        own = self.gaps(point[None, None])[0, 0]
        found = own != self.gaps(point[None, None], 1.0)[0, 0]
        if self.combinations > _MOST_VARIANTS:
            varies = np.ptp(self._by_variant(point[None, None], 0.0)[0, 0], axis=0) > 0
            found |= np.resize(varies, len(own))
        return found


def unit(vectors: Array) -> Array:
    vectors = vectors / (np.abs(vectors).max(-1, keepdims=True) + 1e-300)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 0.5)


class Layout(NamedTuple):
    """Which gaps are zero on parallel planes, as one row shows it.

    Attributes:
        directions: a unit normal for each family of planes.
        members: for each family, which gaps are in it.
        curved: the gaps that are in no family.
        probe: a point at which the gaps' gradients were read.
    """

    directions: Array
    members: Array
    sharp: Array
    curved: Array
    probe: Array


def lay_out(landscape: Landscape, rng: np.random.Generator) -> Layout:
    size = landscape.dimensions
    probes = rng.standard_normal((3, size))
    values, gradients = (own[0] for own in landscape.gradients(probes[None]))
    ends = np.array([-_FAR, _FAR])[:, None, None]
    far = landscape.gaps(
        np.where(np.eye(size, dtype=bool), ends, probes[:2, None, None]).reshape(1, -1, size)
    )
    far = far.reshape(2, 2, size, -1)
    change = np.abs(far - values[:2, None, None]).max((0, 1)).T
    depends = ~(change <= 1e-9 * np.nan_to_num(change, posinf=0).max(-1, keepdims=True))
    axial = depends.sum(-1) == 1
    falling = (far[0, 1] < far[0, 0]).T
    normals = np.where(axial[:, None], depends * np.where(falling, -1, 1), unit(gradients))
    flat = (np.abs(np.vecdot(normals, normals[0])) > 1 - PARALLEL).all(0)
    # A gap that a table's points all share is met once for each of them.
    distinct = np.zeros(len(flat), bool)
    distinct[
        np.unique(np.vstack([values, far.reshape(-1, len(flat))]).T, axis=0, return_index=True)[1]
    ] = True
    flat &= distinct & ~landscape.blurred(probes[0])
    parallel = (np.abs(normals[0] @ normals[0].T) > 1 - PARALLEL) & flat
    leaders = np.unique(parallel[flat].argmax(-1)) if flat.any() else np.empty(0, np.intp)
    members = (parallel.argmax(-1) == leaders[:, None]) & flat
    curved = np.flatnonzero(distinct & ~flat & depends.any(-1))
    sharp = (members & landscape.sharp(len(flat))).any(-1)
    return Layout(normals[0, leaders], members, sharp, curved, probes[0])


class Planes:
    """A layout in every row.

    Attributes:
        directions: of shape (rows, families, d), with one row if all are alike.
        cuts: for each row, how far along its direction each gap is first zero and last zero, or
            NaN; and then −∞ and ∞.
        ids: for each family, its places in `cuts`.
    """

    def __init__(self, landscape: Landscape, layout: Layout) -> None:
        count, (families, gaps) = landscape.task.count, layout.members.shape
        self.landscape, self.directions = landscape, layout.directions[None]
        self.ids = [np.flatnonzero(own.repeat(2)) for own in layout.members]
        self.cuts = np.tile(np.r_[np.full(2 * gaps, np.nan), -np.inf, np.inf], (count, 1))
        if not families:
            return
        if landscape.task.context:
            gradients = landscape.gradients(layout.probe[None, None])[1]
            own = unit(gradients[:, 0, layout.members.argmax(-1)])
            cosine = np.vecdot(own, layout.directions)[..., None]
            turned = own.any(-1, keepdims=True)
            if (turned := turned & (np.abs(cosine) < 1 - PARALLEL)).any():
                self.directions = np.where(turned, own, layout.directions)
        grid = np.broadcast_to(landscape.edge * _SCAN, (count * families, len(_SCAN)))
        line, gap, place, _ = crossings(
            self._along, grid, _PRECISION, np.tile(layout.members, (count, 1))
        )
        np.fmin.at(self.cuts, (line // families, 2 * gap), place)
        np.fmax.at(self.cuts, (line // families, 2 * gap + 1), place)
        first, last = self.cuts[:, :-2:2], self.cuts[:, 1:-2:2]
        last[last == first] = np.nan

    def _along(self, lines: Array, places: Array) -> Array:
        task = self.landscape.task
        rows, family = np.divmod(lines, self.directions.shape[1])
        scores = self.directions[rows % len(self.directions), family] * places[:, None]
        if task.count == 1:
            return self.landscape.gaps(scores[None])[0]
        own = replace(self.landscape, task=task.rows(rows))
        vars(own)["_ends"] = self.landscape._ends
        return own.gaps(scores[:, None])[:, 0]

    def order(self, family: int) -> Array:
        """The places in `cuts` of the first row's edges along one direction, from −∞ to ∞."""
        ids = np.r_[self.ids[family], -2, -1]
        ids = ids[~np.isnan(self.cuts[0, ids])]
        ids = ids[np.argsort(self.cuts[0, ids])]
        return ids[np.r_[True, np.diff(self.cuts[0, ids]) > 10 * _PRECISION]]

    def edges(self, family: int) -> Array:
        """Every row's edges along one direction. Those that a row lacks are at ∞."""
        own = np.sort(self.cuts[:, np.r_[self.ids[family], -2, -1]], -1)
        own = own[:, ~np.isnan(own).all(0)]
        return np.where(np.isnan(own), np.inf, own)
