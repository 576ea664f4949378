"""The planes in a sampled layer's normal scores on which its gaps are zero."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.crossings import crossings
from knightian.integration.sampling.landscape import Landscape, unit
from knightian.integration.sampling.leaning import leans

# Directions whose cosine is this near to 1 are parallel. A plane that turned by more would let a
# narrow band slip out of the piece that is meant to hold it.
PARALLEL = 1e-12
# Planes are sought at these shares of the way out: densest where the mass is, and off the origin.
_SCAN = np.array([-1, -0.5, -0.25, -0.12, -0.06, -0.02, 0.001, 0.02, 0.06, 0.12, 0.25, 0.5, 1])
# They are located to this, so that even a very narrow band between two keeps its width.
_PRECISION = 1e-11
# Following a gap's every turn between these points of the scan is enough to show that it has many.
_SCANNED = np.abs(_SCAN) < 0.1
# A gap does not depend on a coordinate that moves it by under this share of what another does.
_UNMOVED = 1e-9
# Cuts within this many times their precision are one cut, found twice.
_SAME_CUT = 10
# Searches start this share of a random probe from the origin: clear of the kink that often lies
# there, and all but as likely.
_OFF_ORIGIN = 1e-3


class Layout(NamedTuple):
    """Which gaps are zero on parallel planes, as one row shows it.

    Attributes:
        directions: a unit normal for each family of planes.
        members: for each family, which gaps are in it.
        curved: the gaps that are in no family.
        probe: a point at which the gaps' gradients were read.
        stairs: each gap's mean slope in the scores along which it moves only in steps.
    """

    directions: Array
    members: Array
    sharp: Array
    curved: Array
    probe: Array
    stairs: Array

    @property
    def off_origin(self) -> Array:
        return _OFF_ORIGIN * self.probe


def lay_out(landscape: Landscape, rng: np.random.Generator) -> Layout:
    """The gaps are read in the baseline's scores, where a discrete variable has an axis."""
    layout = _laid_out(replace(landscape, frame=None), rng)
    if landscape.frame is not None and landscape.frame.root is not None:
        (root,) = landscape.frame.root
        layout = layout._replace(
            directions=unit(layout.directions @ root), stairs=layout.stairs @ root
        )
    if not (gaps := landscape.task.gaps(landscape.task.variables)) or not gaps.bent:
        return layout
    # A family has places for two planes of each gap, so one with more is taken as curved.
    members = layout.members & ~Planes(landscape, layout).wavy
    wavy, kept = np.flatnonzero((layout.members & ~members).any(0)), members.any(-1)
    return layout._replace(
        directions=layout.directions[kept],
        members=members[kept],
        sharp=layout.sharp[kept],
        curved=np.union1d(layout.curved, wavy),
    )


def _laid_out(landscape: Landscape, rng: np.random.Generator) -> Layout:
    size = landscape.dimensions
    probes = rng.standard_normal((3, size))
    values, gradients = (own[0] for own in landscape.gradients(probes[None]))
    ends = np.outer([-1, 1], landscape.far)[:, None]
    far = landscape.gaps(
        np.where(np.eye(size, dtype=bool), ends, probes[:2, None, None]).reshape(1, -1, size)
    )
    far = far.reshape(2, 2, size, -1)
    change = np.abs(far - values[:2, None, None]).max((0, 1)).T
    depends = ~(change <= _UNMOVED * np.nan_to_num(change, posinf=0).max(-1, keepdims=True))
    stepped = depends & ~gradients.any(0)
    stairs = stepped * np.nan_to_num(
        (far[:, 1] - far[:, 0]).mean(0).T / (2 * landscape.far), posinf=0, neginf=0
    )
    if landscape.led:
        leaning = stairs @ leans(landscape.gaps, landscape.led, probes[0], landscape.edge, stairs)
        stairs, stepped = stairs + leaning, stepped | (leaning != 0)
        depends |= stepped
    axial = depends.sum(-1) == 1
    falling = (far[0, 1] < far[0, 0]).T
    normals = np.where(axial[:, None], depends * np.where(falling, -1, 1), unit(gradients))
    flat = (np.abs(np.vecdot(normals, normals[0])) > 1 - PARALLEL).all(0)
    flat &= axial | ~stepped.any(-1)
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
    return Layout(normals[0, leaders], members, sharp, curved, probes[0], stairs)


class Planes:
    """A layout in every row.

    Attributes:
        directions: of shape (rows, families, d), with one row if all are alike.
        cuts: for each row, how far along its direction each gap is first zero and last zero, or
            NaN; and then −∞ and ∞.
        ids: for each family, its places in `cuts`.
        wavy: which gaps are zero more than twice in some row.
    """

    def __init__(self, landscape: Landscape, layout: Layout) -> None:
        count, (families, gaps) = landscape.task.count, layout.members.shape
        self.landscape, self.directions = landscape, layout.directions[None]
        self.ids = [np.flatnonzero(own.repeat(2)) for own in layout.members]
        self.cuts = np.tile(np.r_[np.full(2 * gaps, np.nan), -np.inf, np.inf], (count, 1))
        self.wavy = np.zeros(gaps, bool)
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
        wanted = np.tile(layout.members, (count, 1))
        line, gap, place, _ = crossings(self._along, grid, _PRECISION, wanted, likely=_SCANNED)
        places, counts = np.unique(line * gaps + gap, return_counts=True)
        self.wavy[places[counts > 2] % gaps] = True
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
        own = self.landscape.rows(rows)
        vars(own)["_ends"] = self.landscape._ends
        return own.gaps(scores[:, None])[:, 0]

    def order(self, family: int) -> Array:
        """The places in `cuts` of the first row's edges along one direction, from −∞ to ∞."""
        ids = np.r_[self.ids[family], -2, -1]
        ids = ids[~np.isnan(self.cuts[0, ids])]
        ids = ids[np.argsort(self.cuts[0, ids])]
        return ids[np.r_[True, np.diff(self.cuts[0, ids]) > _SAME_CUT * _PRECISION]]

    def pieces(self, points: Array) -> Array:
        """For each of the first row's points and each family, the edges round it, as in `order`."""
        found = np.empty((len(points), len(self.ids), 2), np.intp)
        for family, along in enumerate(self.directions[0] @ points.T):
            order = self.order(family)
            above = np.searchsorted(self.cuts[0, order], along)
            found[:, family] = order[above[:, None] + np.array([-1, 0])]
        return found

    def edges(self, family: int) -> Array:
        """Every row's edges along one direction. Those that a row lacks are at ∞."""
        own = np.sort(self.cuts[:, np.r_[self.ids[family], -2, -1]], -1)
        own = own[:, ~np.isnan(own).all(0)]
        return np.where(np.isnan(own), np.inf, own)
