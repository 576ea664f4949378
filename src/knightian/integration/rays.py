"""Points far along rays from the centre of a layer, with u and the log-density at each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.points import Points, Ruin, Task
from knightian.integration.product import multiply, slots
from knightian.integration.transforms import transform
from knightian.model.functions import Columns
from knightian.model.marginals import Marginal

# In spreads from the centre. The first is the reference from which losses are measured.
DISTANCES = np.r_[0, 2.0 ** np.r_[1:11, 12, 15, 20, 26, 33, 40], 1e25, 1e50, 1e90]
# Beside a ray along an axis, the other coordinates are this many spreads off centre: an ordinary
# value. That is tried with both signs, unless over so many coordinates each cost an inner layer.
_ASIDE, _BOTH_SIDES = 0.7, 4
# A brief look is at this distance, or this many times short of the furthest that a count may go.
_SCREENED, _SHORT_OF_REACH = 2.0**26, 1e3


class Rays:
    normal = False

    def __init__(
        self, task: Task, extra: Array | None, brief: bool = False, distances: Array = DISTANCES
    ) -> None:
        """If `brief`, each ray is taken once, and has only one point. `distances` may have a row
        for each ray."""
        first = slots(task.sizes)
        free = [first[i] + j for i, size in enumerate(task.sizes) for j in range(size)]
        axes = np.eye(first[-1])[free]
        if extra is not None:
            # A table's score moves nothing, so it must not set the pace of the others.
            extra = extra[free] @ axes / (np.abs(extra[free]).max(initial=0) or 1)
        self.directions = np.vstack([axes, -axes] if extra is None else [extra, -extra])
        offsets = np.zeros_like(self.directions)
        if len(free) > 1 and extra is None:
            # A product of variables vanishes along an axis unless the others are off centre.
            even, odd = axes.sum(0), (-1.0) ** np.arange(len(free)) @ axes
            slanted = np.array([even, odd, -even, -odd])
            aside = _ASIDE * odd * (self.directions == 0)
            sides = [aside, -aside][
                : 1 if brief or (task.nested and len(free) > _BOTH_SIDES) else 2
            ]
            self.directions = np.vstack([*[self.directions] * len(sides), slanted])
            offsets = np.vstack([*sides, 0 * slanted])
        distances = (
            np.array([min(_SCREENED, task.reach[1] / _SHORT_OF_REACH)]) if brief else distances
        )
        self.scores = (self.directions[:, None] * distances[..., None] + offsets[:, None]).reshape(
            -1, first[-1]
        )
        self.reach, self.before = task.reach, 1

    def open(self, rows: int, before: int) -> tuple[Array, Array]:
        self.before = before
        return np.zeros((1, 1, len(self.scores))), self.scores[None, None]

    def by_ray(self, array: Array) -> Array:
        """Values at the points, in the shape (rows, rays, distances)."""
        each = len(self.scores) // len(self.directions)
        split = array.reshape(len(array), self.before, len(self.directions), each, -1)
        return np.moveaxis(split, -1, 1).reshape(len(array), -1, each)

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        x, log_density = transform(marginal, len(scores), self.reach).probe(scores)
        return x, np.where(log_density < np.inf, log_density, -np.inf)

    def weigh(self, scores: Array) -> Array:
        """As `place` has it, on the transform."""
        squares = scores * scores
        logs = (np.log1p(squares) - squares - np.log(2 * np.pi)).sum(-1) / 2
        return np.where(squares.max(-1) < np.exp(1) * self.reach[0] ** 2, logs, -np.inf)


class Unstretched(Rays):
    """With densities in the number of spreads. The transform's own hold a factor that grows with
    the distance, which biases an exponential rate that has to be read near by."""

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        x, log_density = super().place(marginal, scores)
        return x, log_density - transform(marginal, len(scores), self.reach).log_stretch(scores)

    def weigh(self, scores: Array) -> Array:
        logs: Array = super().weigh(scores) - np.log1p(scores * scores).sum(-1) / 2
        return logs


class Unbent(Rays):
    """A ray stops as soon as one coordinate can go no further, so that its rates do not jump."""

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        x, log_density = super().place(marginal, scores)
        own = transform(marginal, len(scores), self.reach)
        ends = own.distance(np.arange(len(scores)), own.limits)
        return x, np.where((scores >= ends[:, :1]) & (scores <= ends[:, 1:]), log_density, -np.inf)


class Parked(Rays):
    """A coordinate that comes to the end of its support stays there, and the others go on."""

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        own = transform(marginal, len(scores), self.reach)
        x, log_density = super().place(marginal, scores)
        ended = np.where(scores < 0, own.bounded[:, :1], own.bounded[:, 1:])
        return x, np.where(ended & np.isfinite(x), 0.0, log_density)


class Spent(Rays):
    """A count that has an end starts there, since on its way it can look like growth."""

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        x, log_density = super().place(marginal, scores)
        if not marginal.discrete:
            return x, log_density
        end = np.where(scores < 0, *marginal.support)
        spent = np.isfinite(end) & (scores != 0)
        return np.where(spent, marginal.value(np.where(spent, end, 0)), x), np.where(
            spent, 0.0, log_density
        )


class Along(NamedTuple):
    """The rays' points, with u, the log-density and u's sampling noise at each, the scenarios that
    can happen, and any ruin in the next layer."""

    points: Points
    u: Array
    logp: Array
    noise: Array
    scenarios: Columns
    ruin: Ruin | None


def along(task: Task, rays: Rays) -> Along:
    points = multiply(replace(task, lenient=True), rays)
    logp = np.broadcast_to(
        points.logp + points.log_mass[:, None], (task.count, points.logp.shape[1])
    )
    row, place = np.nonzero(logp > -np.inf)
    columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
    at = {k: columns[k][row % len(columns[k]), place % columns[k].shape[1]] for k in task.needs}
    u, logp, inner = np.full(logp.shape, np.nan), logp.copy(), None
    noise = np.zeros(logp.shape)
    if len(row):
        outcome = task.outcome(at, True)
        noise[row, place] = task.blur * outcome.scale
        u[row, place], inner = outcome.u[0], outcome.ruin
        logp[row, place] += outcome.log_mass
    return Along(points, u, logp, noise, at, inner)


def read(task: Task, rays: Rays) -> tuple[Array, Array]:
    """u and the log-density, of shape (rows, rays, distances)."""
    found = along(task, rays)
    return rays.by_ray(found.u), rays.by_ray(found.logp)
