"""What one row shows of a mode or a rare event, and the proposal that this makes for every row."""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.integration.sampling.mixture import STEEPEST, Component, Step, Unless, log_chance
from knightian.integration.sampling.planes import Planes

# A plane is kept to only if this much of its normal is new beside those before it.
_INDEPENDENT = 0.05
# Directions with a smaller cosine than this are at right angles, and with one below the second
# number they are so to within rounding.
_SLANTED, _LEANING = 1e-7, 1e-10
# A piece's slope is read over this distance at most, and from this share of it inside the edge.
_BASELINE, _INSIDE = 2.0, 1e-3
# A jump is read this far on either side, and is a loss to share if it tilts by this much in logs.
_PAST, _TELLING = 1e-8, 1.0
_LEAST_LOG = -1e4
# A dependent pin's length is held to this far below the least independent one, to divide by.
_BELOW_INDEPENDENT = 10


class Pin(NamedTuple):
    """One piece of a family of planes, by the places of its edges in `Planes.cuts`."""

    family: int
    low: int
    high: int


class Coin(NamedTuple):
    """A family with one plane, by its place in `Planes.cuts`, and how often to draw above it."""

    family: int
    cut: int
    share: float


class Seed(NamedTuple):
    """Attributes:
    point: a point of the mode or the event.
    pins: the pieces that its proposal keeps to, rarest first.
    free: families whose pieces are drawn independently, each as the tilt along its line has it.
        This is exact for the independent terms of a sum under KL, however many modes they make.
    causes: for each free family, the first of those that cause the same loss, which comes once.
    normal: the proposal in all other directions, unless that follows the slope of the tilt.
    sides: the sides of curved gaps that it is on: twice a gap's number, plus 1 if that is positive.
    coins: yes-or-no variables that are drawn with chances of their own, which no normal can do.
    """

    point: Array
    pins: tuple[Pin, ...] = ()
    free: tuple[int, ...] = ()
    normal: Component | None = None
    sides: tuple[int, ...] = ()
    coins: tuple[Coin, ...] = ()
    causes: tuple[int, ...] = ()

    @property
    def fixed(self) -> list[int]:
        """The families that are not drawn freely."""
        return [pin.family for pin in self.pins] + [coin.family for coin in self.coins]


def independent(directions: Array, pinned: list[int]) -> list[int]:
    """Those of the families that the ones before them do not already fix."""
    kept: list[int] = []
    for family in pinned:
        lengths = np.diagonal(np.linalg.qr(directions[[*kept, family]].T, "r"))
        if len(lengths) > len(kept) and abs(lengths[-1]) > _INDEPENDENT:
            kept.append(family)
    return kept


def orthogonal(directions: Array, pinned: list[int], offered: Array) -> tuple[int, ...]:
    """Those on offer that are at right angles to the pinned families and to each other."""
    slanted, kept = np.abs(directions @ directions.T) > _SLANTED, list(pinned)
    for family in offered.tolist():
        kept += [family] * (not slanted[family, kept].any())
    return tuple(kept[len(pinned) :])


def grown(seed: Seed, planes: Planes, mean: Array) -> Component:
    """The seed's proposal in every row. `mean` is the worst case's, for a tilt with no slope."""
    landscape, count = planes.landscape, len(planes.cuts)
    start = _pinned(seed._replace(free=()), planes, seed.point[None], None).centre(count)
    if seed.normal is not None:
        mean = seed.normal.mean
    elif landscape.xi is not None:
        mean = landscape.slope(start)
    component = _pinned(seed, planes, mean, seed.normal and seed.normal.root)
    if not seed.free:
        return component
    steps = _free(seed.free, planes, start)
    along = np.vecdot(planes.directions[:, seed.free], start[:, None])
    first = len(component.steps)
    return component._replace(steps=[*component.steps, *_once(steps, seed.causes, along, first)])


def same_loss(planes: Planes, sharp: Array, base: Array) -> Array:
    """For each family of a lone row, the first whose loss, once met, takes away most of its own."""
    causes, directions = np.arange(len(sharp)), planes.directions[0]
    cuts = [
        (j, cut)
        for j in np.flatnonzero(sharp).tolist()
        for cut in planes.cuts[0, planes.order(j)[1:-1]]
    ]
    if len(cuts) < 2:
        return causes
    owner, places = map(np.array, zip(*cuts, strict=True))
    distances = places - directions[owner] @ base
    moves = (distances + _PAST * np.sign(distances))[:, None] * directions[owner]

    def gains(own: Array) -> Array:
        logs = planes.landscape.log_tilt(base + np.vstack([0 * base, own])[None])[0]
        return np.nan_to_num(logs[1:] - logs[0], neginf=0)

    # Less the slope's part, which is the same on the near side.
    alone = gains(moves)
    jumps = alone - gains(moves - (2 * _PAST * np.sign(distances))[:, None] * directions[owner])
    best = np.array([np.where(owner == j, jumps, -np.inf).argmax() for j in np.unique(owner)])
    best = best[jumps[best] > _TELLING]
    first, second = best[np.array(np.triu_indices(len(best), 1))]
    lost = alone[first] + alone[second] - gains(moves[first] + moves[second])
    shared = lost > np.minimum(jumps[first], jumps[second]) / 2
    np.minimum.at(causes, owner[second[shared]], owner[first[shared]])
    return causes


def _once(
    steps: list[Step], causes: tuple[int, ...], along: Array, first: int
) -> list[Step | Unless]:
    """The steps, with those that share a loss made to take turns at it. `along` is where each has
    no loss, and `first` is the number of the first among its component's steps."""
    found: list[Step | Unless] = list(steps)
    for cause in {own for own in causes if causes.count(own) > 1}:
        group = [j for j, own in enumerate(causes) if own == cause]
        pieces = [(steps[j].edges[:, 1:-1] < along[:, j, None]).sum(-1)[:, None] for j in group]
        calm = [
            np.take_along_axis(steps[j].edges, piece + np.arange(2), -1)
            for j, piece in zip(group, pieces, strict=True)
        ]
        later = np.zeros((len(along), 1))
        for i, (j, piece) in reversed(list(enumerate(zip(group, pieces, strict=True)))):
            step = steps[j]
            quiet = np.arange(step.centres.shape[1]) == piece
            own = np.maximum(np.take_along_axis(step.log_shares, piece, -1), _LEAST_LOG)
            # To stay calm leaves the loss to the later causes, which adds their odds to its mass.
            logs, total = normalise(np.where(quiet, own + later, step.log_shares))
            later, found[j] = total[:, None] - own, step._replace(log_shares=logs)
            if i:
                centre = np.take_along_axis(step.centres, piece, -1)
                idle = Step(np.array([-np.inf, np.inf]) + 0 * centre, centre, 0 * centre)
                peers = [first + k for k in group[:i]]
                found[j] = Unless(
                    step._replace(log_shares=logs), idle, peers, np.stack(calm[:i], 1)
                )
    return found


def _pinned(seed: Seed, planes: Planes, mean: Array, root: Array | None) -> Component:
    families = [*seed.fixed, *seed.free]
    edge, count = planes.landscape.edge, len(planes.cuts)
    if not families:
        return Component(np.clip(mean, -edge, edge), root)
    frame, lengths = np.linalg.qr(planes.directions[:, families].mT, "complete")
    signs = np.where(np.diagonal(lengths, axis1=1, axis2=2) < 0, -1, 1)
    frame[..., : len(families)] *= signs[:, None]
    lengths = lengths[:, : len(families)] * signs[..., None] + np.zeros((count, 1, 1))
    own = frame[..., : len(families)]
    centres = (mean[:, None] @ own)[:, 0] + np.zeros((count, 1))
    steps = []
    for j, pin in enumerate(seed.pins):
        length = np.maximum(lengths[:, j, j, None], _INDEPENDENT / _BELOW_INDEPENDENT)
        edges = np.sort(planes.cuts[:, [pin.low, pin.high]], -1)
        # A row in which the piece does not exist keeps to nothing.
        edges = np.where(np.diff(edges) > 0, edges, [-np.inf, np.inf]) / length
        lean = -lengths[:, :j, j] / length
        leans = bool((np.abs(lean) > _LEANING).any())
        centre = _reined(centres[:, j, None], edges, edge)
        steps.append(Step(edges, centre, np.zeros((count, 1)), lean if leans else None))
    for coin in seed.coins:
        edges = np.array([-np.inf, 0, np.inf]) + np.zeros((count, 1))
        edges[:, 1] = np.nan_to_num(planes.cuts[:, coin.cut])
        shares = np.log([1 - coin.share, coin.share]) + np.zeros((count, 1))
        steps.append(Step(edges, np.zeros((count, 2)), shares))
    aside = np.eye(frame.shape[-1]) - own @ own.mT
    mean = (np.clip((mean[:, None] @ aside), -edge, edge) @ aside)[:, 0]
    root = None if root is None else aside @ root @ aside + own @ own.mT
    return Component(mean, root, frame.mT, steps)


def _reined(centres: Array, edges: Array, edge: float) -> Array:
    """Centres that do not run off down an open end."""
    least = np.where(edges[..., :-1] > -np.inf, -STEEPEST, -edge)
    return np.clip(centres, least, np.where(edges[..., 1:] < np.inf, STEEPEST, edge))


def _free(families: tuple[int, ...], planes: Planes, start: Array) -> list[Step]:
    """Along each family's line through `start`, the log of the tilt is taken as straight in each
    piece. A normal density times that is a truncated normal."""
    landscape, lines, scores = planes.landscape, [], []
    for family in families:
        edges, direction = planes.edges(family), planes.directions[:, family, None]
        low, high = (
            np.clip(own, -landscape.edge, landscape.edge) for own in (edges[:, :-1], edges[:, 1:])
        )
        width = np.minimum(high - low, _BASELINE)
        near = np.clip(-width / 2, low, high - width)
        places = np.hstack([near + _INSIDE * width, near + (1 - _INSIDE) * width])
        lines.append((edges, places))
        moves = places - np.vecdot(start[:, None], direction)
        scores.append(start[:, None] + moves[..., None] * direction)
    logs = landscape.log_tilt(np.concatenate(scores, 1))
    steps = []
    for (edges, places), own in zip(
        lines, np.split(logs, np.cumsum([p.shape[1] for _, p in lines])[:-1], 1), strict=True
    ):
        (a, b), (at_a, at_b) = np.split(places, 2, 1), np.split(own, 2, 1)
        slopes = _reined(np.nan_to_num((at_b - at_a) / (b - a)), edges, landscape.edge)
        chances = log_chance(edges[:, :-1] - slopes, edges[:, 1:] - slopes)
        masses = (at_a + at_b) / 2 - slopes * (a + b) / 2 + slopes**2 / 2 + chances
        # A row whose utility is undefined along the whole line keeps its baseline.
        known = np.isfinite(masses)
        masses = np.where(known.any(-1, keepdims=True), np.where(known, masses, -np.inf), chances)
        steps.append(Step(edges, slopes, normalise(masses)[0]))
    return steps
