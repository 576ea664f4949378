"""A sampled layer's utility and gaps as functions of its normal scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knightian.backend import Array
from knightian.doubts import Rows, normalise
from knightian.integration.points import Points, Task
from knightian.integration.product import multiply, outcomes, slots
from knightian.integration.sampling.mixture import STEEPEST, Component
from knightian.integration.sampling.tail_search import At, sway
from knightian.model.marginals import pick
from knightian.trace.gaps import Sharpness

# Of the tables that are summed beside the scores, the gaps are read at this many points.
_MOST_VARIANTS = 8
# A gap's dependence on a score shows when that moves this far. A discrete variable's first and
# last outcomes are the ones there.
_FAR = 7.0
# The steps of differences: for a gap, and for a utility that must not step out of a narrow band.
_GAP_STEP, _UTILITY_STEP = 1e-4, 1e-7
# A score is cheap while it stands for this few scenarios. One with a layer under it is not.
_FEW_SCENARIOS, _NESTED_COST = 64, 16
# The likelihood of the evidence is averaged over this many scores.
_LEVELLED = 64
# A count's end outcomes move inward by this share of their range, to be off a kink at an end.
_INWARD = 1e-6


@dataclass(frozen=True, eq=False)
class Landscape:
    """Scores have the shape (rows, points, d), and go no further than `edge`.

    `discrete` names the variables whose first and last outcomes count as jumps. Under evidence,
    `frame` is a normal near the posterior, and the scores are its standard coordinates. So the
    posterior looks as the baseline does elsewhere, but for a weight that is nearly constant.
    """

    task: Task
    edge: float
    discrete: tuple[str, ...]
    frame: Component | None = None
    _levels: list[Array] = field(default_factory=list, init=False)

    @property
    def dimensions(self) -> int:
        return int(slots(self.task.sizes)[-1])

    @cached_property
    def xi(self) -> float | None:
        """ξ, if the worst case is in proportion to exp(−u/ξ) and u is free of noise."""
        doubt = self.task.doubt
        exponential = doubt.operator().is_exponential and not doubt.trusting
        return doubt.xi if exponential and not self.task.nested else None

    def rows(self, rows: Array) -> "Landscape":
        frame = self.frame and Component(
            pick(self.frame.mean, rows),
            None if self.frame.root is None else pick(self.frame.root, rows),
        )
        return replace(self, task=self.task.rows(rows), frame=frame)

    def plain(self, scores: Array) -> Array:
        """The baseline's own scores."""
        if (frame := self.frame) is not None:
            scores = frame.mean[:, None] + (scores if frame.root is None else scores @ frame.root)
        return np.clip(scores, -self.edge, self.edge)

    def _walk(self, scores: Array) -> tuple[Task, Points, tuple[int, ...]]:
        task, source = replace(self.task, lenient=True), At(self.plain(scores))
        points = multiply(task, source)
        return task, points, (task.count, source.before, scores.shape[1], -1)

    def outcomes(self, scores: Array) -> tuple[Array, Array]:
        """u at the scores, with a last axis for the points of any tables, and their log-weights."""
        task, points, shape = self._walk(scores)
        found, logp = outcomes(task, points)
        if has_evidence(task):
            later = np.broadcast_to(found.log_mass, logp.size).reshape(logp.shape)
            logp = points.logp + points.log_mass[:, None] + later
        u, logp = (
            np.moveaxis(own.reshape(shape), 1, 2).reshape(task.count, scores.shape[1], -1)
            for own in (found.u[0], logp)
        )
        if self.frame is not None:
            logp = logp - self.frame.log_ratio(self.plain(scores))[..., None]
        return u, logp

    def _level(self) -> Array:
        """The log of each row's mean weight."""
        if not self._levels:
            scores = np.random.default_rng(0).standard_normal((1, _LEVELLED, self.dimensions))
            logp = self.outcomes(scores)[1].reshape(self.task.count, -1)
            level = normalise(np.where(np.isnan(logp), -np.inf, logp))[1] - np.log(_LEVELLED)
            self._levels.append(np.where(np.isfinite(level), level, 0.0)[:, None, None])
        return self._levels[0]

    def _usable(self, u: Array, logp: Array) -> tuple[Array, Array]:
        """The finite `outcomes`, with weights whose mean over the scores is 1."""
        usable = np.isfinite(u) & (logp > -np.inf)
        logp = logp - self._level() if has_evidence(self.task) else normalise(logp)[0]
        return np.where(usable, u, 0.0), np.where(usable, logp, -np.inf)

    def influence(self, rows: Rows, u: Array, logp: Array) -> Array:
        """From some scores' `outcomes`, the log of the size of each one's influence on its row."""
        u, logp = self._usable(u, logp)
        flat = u.reshape(len(u), -1)
        if (xi := self.xi) is None:
            logs = np.log(np.nan_to_num(sway(self.task, rows, flat, np.zeros(flat.shape))))
        else:  # In logarithms, since the tilt can overflow.
            excess = (rows.value - flat) / xi
            logs = np.log(-xi * np.expm1(-np.abs(excess))) + np.maximum(excess, 0)
        return normalise(logp + logs.reshape(u.shape))[1]

    def log_tilt(self, scores: Array) -> Array:
        u, logp = self._usable(*self.outcomes(scores))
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

    def _watched(self, name: str, values: Array) -> Array:
        assert self.task.features is not None
        return values.reshape(len(values), -1)[:, self.task.features.watched(name)]

    def _extremes(self, far: Array) -> dict[str, Array]:
        first = replace(self.rows(np.zeros(1, np.intp)), frame=None)
        columns = first._walk(np.outer([-1, 1], far)[None])[1].columns
        flat = {k: self._watched(k, columns[k][0]) for k in self.discrete}
        return {k: np.array([own.min(0), own.max(0)], float) for k, own in flat.items()}

    @cached_property
    def far(self) -> Array:
        """How far each score must move to show what it does. An outcome may be rarer than usual."""
        far, first = np.full(self.dimensions, _FAR), slots(self.task.sizes)
        ends = self._extremes(far) if self.discrete else {}
        for i, variable in enumerate(self.task.variables):
            if any((ends[k][0] == ends[k][1]).any() for k in variable.names if k in ends):
                far[first[i] : first[i + 1]] = self.edge
        far[[score for score, _ in self.led]] = self.edge
        return far

    @cached_property
    def led(self) -> list[tuple[int, Array]]:
        """The scores of discrete variables whose chances follow other scores, each with those."""
        task, found = self.task, []
        if not self.discrete or task.features is None:
            return []
        owners = np.arange(len(task.variables)).repeat(np.diff(slots(task.sizes)))
        for i, variable in enumerate(task.variables):
            if variable.names[0] in self.discrete and not variable.evidence:
                behind = task.features.ancestry(task.parents(variable))
                parents = np.array([not behind.isdisjoint(v.names) for v in task.variables])
                if len(leaders := np.flatnonzero(parents[owners])):
                    found += [(score, leaders) for score in np.flatnonzero(owners == i).tolist()]
        return found

    @cached_property
    def _ends(self) -> dict[str, Array]:
        """Each discrete variable's first and last outcomes, moved a little inward."""
        ends = self._extremes(self.far) if self.discrete else {}
        return {name: own + _INWARD * (own[::-1] - own) for name, own in ends.items()}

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
        found = [self._watched(k, columns[k])[:, None] - ends for k, ends in self._ends.items()]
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


def has_evidence(task: Task) -> bool:
    return task.informed or any(variable.evidence for variable in task.variables)


def unit(vectors: Array) -> Array:
    vectors = vectors / (np.abs(vectors).max(-1, keepdims=True) + 1e-300)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 0.5)
