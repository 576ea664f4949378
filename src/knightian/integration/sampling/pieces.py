"""A few points beyond every boundary in every row, on which all rows are looked over at once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.sampling.landscape import Landscape, unit
from knightian.integration.sampling.mixture import log_chance
from knightian.integration.sampling.planes import PARALLEL, Layout, Planes

# How far past a boundary the points go, and at most what share of the way to the next one.
_DEPTHS, _SHARES = np.array([1e-7, 1.0]), np.array([0.02, 0.5])
# So many points on several sides at once are kept from a row that was surveyed.
_MOST_SETS = 32


class Beyond(NamedTuple):
    """Scores of shape (rows, points, d), and the log of about the most chance that the region of
    each may have. Those that are `close` lie just past a boundary."""

    scores: Array
    chances: Array
    close: Array


def with_rays(landscape: Landscape, layout: Layout) -> Layout:
    """The layout with a family for each direction in which curved gaps rise. A line that way
    crosses them, as it does planes."""
    if not len(layout.curved):
        return layout
    slopes = landscape.gradients(layout.probe[None, None])[1][0, 0] + layout.stairs
    normals = unit(slopes[layout.curved])
    leaders = (np.abs(normals @ normals.T) > 1 - PARALLEL).argmax(-1)
    live = normals.any(-1)
    rays, family = np.unique(leaders[live], return_inverse=True)
    members = np.zeros((len(rays), layout.members.shape[1]), bool)
    members[family, layout.curved[live]] = True
    return layout._replace(
        directions=np.vstack([layout.directions, normals[rays]]),
        members=np.vstack([layout.members, members]),
    )


def several_sides(points: Array, layout: Layout, planes: Planes) -> Array:
    """Of a row's candidates, the nearest in each cell that is across two families or more."""
    points = points[np.argsort(np.vecdot(points, points))]
    cells = np.zeros((len(points), len(layout.directions)), np.intp)
    for family, along in enumerate(layout.directions @ points.T):
        edges = planes.edges(family)[0]
        cells[:, family] = np.searchsorted(edges, along) - np.searchsorted(edges, 0)
    kept = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    kept = kept[np.count_nonzero(cells[kept], axis=-1) > 1]
    return points[
        kept[np.unique(np.linspace(0, len(kept) - 1, _MOST_SETS).astype(int))[: len(kept)]]
    ]


class Pieces:
    """`rays` is a layout `with_rays`, whose first `flat` families are planes. `sets` are points
    that serve for all rows."""

    def __init__(self, planes: Planes, rays: Layout, flat: int, sets: Array) -> None:
        self.planes, self.rays, self.flat, self.sets = planes, rays, flat, sets

    @cached_property
    def _lines(self) -> list[tuple[Array, Array, Array]]:
        """For each family: its direction, and the places and chances beyond each of its edges."""
        from scipy.special import chdtrc

        found, (count, _) = [], self.planes.cuts.shape
        for family in range(len(self.rays.directions)):
            edges = self.planes.edges(family)
            cuts = edges[:, 1:-1, None]
            outward = np.where(cuts > 0, 1, -1)
            widths = np.abs(np.where(cuts > 0, edges[:, 2:, None], edges[:, :-2, None]) - cuts)
            real = np.isfinite(cuts) & (widths > 0)
            places = np.where(real, cuts + outward * np.minimum(_DEPTHS, _SHARES * widths), 0.0)
            if family < self.flat:
                chances = log_chance(np.abs(places), np.abs(cuts) + widths)
            else:  # A curved boundary may be as near in every direction.
                chances = np.log(chdtrc(len(self.rays.probe), places**2) * np.minimum(widths, 1))
            chances = np.where(real, chances, -np.inf).reshape(count, -1)
            found.append((self.planes.directions[:, family], places.reshape(count, -1), chances))
        return found

    def beyond(self, around: Array | None = None) -> Beyond:
        """The points on lines through the origin, or else through each row's point `around`."""
        count, size = len(self.planes.cuts), len(self.rays.probe)
        around = np.zeros((1, size)) if around is None else around
        scores = [np.broadcast_to(self.sets, (count, *self.sets.shape))]
        chances = [np.broadcast_to(-np.vecdot(self.sets, self.sets) / 2, scores[0].shape[:2])]
        for direction, places, own in self._lines:
            moves = places - np.vecdot(around, direction)[:, None]
            scores.append(around[:, None] + moves[..., None] * direction[:, None])
            chances.append(own)
        joined = np.concatenate(chances, 1)
        number = np.arange(joined.shape[1]) - len(self.sets)
        close = (number >= 0) & (number % len(_DEPTHS) == 0)
        return Beyond(np.concatenate(scores, 1), joined, close)
