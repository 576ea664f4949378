"""Turns a point into the seed of a proposal, and judges that proposal on a few draws from it."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import Rows, normalise
from knightian.integration.sampling.landscape import Landscape, unit
from knightian.integration.sampling.mixture import Component, log_chance
from knightian.integration.sampling.planes import Layout, Planes
from knightian.integration.sampling.seeds import Pin, Seed, grown, independent, orthogonal

# A point is covered if its weight is within this factor of the size of the integral.
COVERED = np.log(8)
# The points on which a proposal is judged, and those to which a normal is fitted in each round.
JUDGED, FITTED = 32, 4096
# A proposal keeps to the pieces with less chance than the first of these, or failing that the
# second: many likely sides together make a rare event too.
RARITIES = (0.4, 0.95)
# Directions with a cosine below this are at right angles, to the precision of a measured slope.
_SQUARE = 1e-3
# Choosing among normals takes one in this many of the points that fitting one does.
_CHOOSING = 8


class Proposer:
    """For a task of one row. `rows` are from a sample that followed `aimed`."""

    def __init__(
        self,
        planes: Planes,
        landscape: Landscape,
        layout: Layout,
        aimed: Component,
        rows: Rows,
        rng: np.random.Generator,
    ) -> None:
        self.planes, self.landscape, self.layout = planes, landscape, layout
        self.aimed, self.rows, self.rng = aimed, rows, rng
        self.causes = np.arange(len(layout.directions))

    def influence(self, points: Array) -> Array:
        return self.landscape.influence(self.rows, *self.landscape.outcomes(points[None]))[0]

    def pinned(self, point: Array, rarity: float = RARITIES[0]) -> Seed:
        """Keep to the pieces that the point is in, and that a normal at the tilt's slope avoids."""
        landscape, directions = self.landscape, self.layout.directions
        mean = self.aimed.mean[0] if landscape.xi is None else landscape.slope(point[None])[0]
        pieces = self.planes.pieces(point[None])[0]
        chances = log_chance(*(self.planes.cuts[0, pieces] - (directions @ mean)[:, None]).T)
        rare = np.argsort(chances)[: (chances < np.log(rarity)).sum()].tolist()
        return Seed(point, tuple(Pin(j, *pieces[j]) for j in independent(directions, rare)))

    def reaches(self, seed: Seed, size: float) -> bool:
        """Whether the seed's pieces are all that sets its point apart, so that other points of
        them are worth as much."""
        component = grown(seed, self.planes, self.aimed.mean)
        scores = self.rng.standard_normal((JUDGED, len(seed.point)))
        drawn = component.draw(np.zeros(JUDGED, np.intp), scores)
        ratios = component.log_ratio(np.vstack([drawn, seed.point])[None])[0]
        weights = np.r_[self.influence(drawn), size] - ratios
        return bool(not weights[-1] > weights[:-1].max() + COVERED or ratios[-1] == -np.inf)

    def best(self, seed: Seed) -> tuple[Seed, Component, float]:
        """The seed with whichever families it does best to draw freely, by the evidence lower
        bound; its proposal; and the log of what that is worth."""
        directions, pinned = self.layout.directions, seed.fixed
        cut = np.array([len(self.planes.order(j)) > 2 for j in range(len(directions))], bool)
        offers = [cut & ~self.layout.sharp, cut] if self.landscape.xi is not None else []
        if seed.normal is not None and offers:
            # A family that a curved boundary depends on cannot be drawn apart from it.
            apart = (np.abs(directions @ self._bends(seed.point)) < _SQUARE).all(-1)
            # A kink's may be, unless its line runs across the steps of a count.
            level = (np.abs(directions @ unit(self.layout.stairs).T) < _SQUARE).all(-1)
            offers = [offers[0] & level, *(own & apart for own in offers)]
        frees = dict.fromkeys(
            [(), *(orthogonal(directions, pinned, np.flatnonzero(own)) for own in offers)]
        )
        seeds = [self.freed(seed, free) for free in frees]
        components = [grown(own, self.planes, self.aimed.mean) for own in seeds]
        # Only some of a normal's points fall in its event, so it takes more to judge it.
        count = (
            JUDGED
            if seed.normal is None
            else max(FITTED // _CHOOSING // self.landscape.cost, JUDGED)
        )
        scores = self.rng.standard_normal((count, len(seed.point)))
        drawn = np.array([own.draw(np.zeros(count, np.intp), scores) for own in components])
        ratios = np.array([c.log_ratio(x[None])[0] for c, x in zip(components, drawn, strict=True)])
        best = 0
        if len(seeds) > 1:
            logs = self.landscape.log_tilt(drawn.reshape(1, -1, len(seed.point))).reshape(
                ratios.shape
            )
            logs = np.sort(np.nan_to_num(logs - ratios, nan=-1e300, neginf=-1e300))
            # Less the highest, or one lucky point would win for a proposal that fits worse.
            best = int(logs[:, :-1].mean(-1).argmax())
        logw = np.where(ratios[best] > -np.inf, self.influence(drawn[best]) - ratios[best], -np.inf)
        return seeds[best], components[best], float(normalise(logw)[1] - np.log(count))

    def freed(self, seed: Seed, free: tuple[int, ...]) -> Seed:
        return seed._replace(free=free, causes=tuple(self.causes[list(free)].tolist()))

    def _bends(self, point: Array) -> Array:
        """The curved gaps' unit normals at a point, as columns."""
        slopes = self.landscape.gradients(point[None, None])[1][0, 0] + self.layout.stairs
        slopes = slopes[self.layout.curved]
        return (slopes / (np.linalg.norm(slopes, axis=-1, keepdims=True) + 1e-300)).T
