"""Where in a sampled layer the evidence can happen, if it rules out most of the baseline.

A likelihood that is zero has no slope to follow. The graph's gaps bound where it is not.
"""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.integration.sampling.candidates import across_curves, across_planes, on_sides
from knightian.integration.sampling.fitting import normal_over
from knightian.integration.sampling.landscape import Landscape
from knightian.integration.sampling.mixture import Component, Mixture, log_chance
from knightian.integration.sampling.planes import Layout, Planes, lay_out
from knightian.integration.sampling.seeds import Pin, Seed, grown, independent

# The evidence is left to the baseline's points if more than half of this many allow it.
_TRIED = 64
# Every point is weighed by every region, so only this many have a proposal. They keep to pieces
# with less chance than the second number, and take this share of the proposal's points.
_MOST_REGIONS, _RARE, _SHARE = 64, 0.95, 0.6
# A region with less than this share of the likeliest one's chance is below any tolerance.
_SLIGHT = np.log(1e-8)
# Points from the baseline and from the regions show each one's chance of the evidence.
_JUDGED = 32
# Sets of curved sides that are tried, for evidence that takes several at once.
_SETS = 64
# A set's chance of crossing each curved gap goes up to this. It is above 1 so that some cross all.
_MOST_CROSSED = 1.2
# Starts are jittered by this many spreads, so that those from one point take different ways.
_JITTER = 0.1
# An edge is tried from this far beyond it: past its rounding, and short of any other edge.
_BEYOND = 1e-7


class Regions(NamedTuple):
    """A normal over the regions, from which to fit the posterior, and a mixture that keeps to them.
    Between planes that is the baseline truncated, which a normal cannot be."""

    start: Component
    mixture: Mixture

    def beside(self, other: Component | Mixture | None) -> Mixture:
        if other is None:
            return self.mixture
        parts, shares = other if isinstance(other, Mixture) else ([other], np.ones(1))
        shares = np.r_[_SHARE * self.mixture.shares, (1 - _SHARE) * shares]
        return Mixture([*self.mixture.components, *parts], shares)


def _likelihood(landscape: Landscape, points: Array) -> Array:
    """The log of the evidence's likelihood in each row, at points of shape (rows, points, d)."""
    logp = landscape.outcomes(points)[1]
    return normalise(np.where(np.isnan(logp), -np.inf, logp))[1]


def regions(landscape: Landscape) -> Regions | None:
    """The regions of the row that allows the evidence least, carried over to every row."""
    task = landscape.task
    rng = np.random.default_rng(task.seed)
    scores = rng.standard_normal((1, _TRIED, landscape.dimensions))
    allowed = (_likelihood(landscape, scores) > -np.inf).mean(-1)
    if allowed.min() > 0.5:
        return None
    row = landscape.rows(allowed.argmin(keepdims=True))
    layout = lay_out(row, rng)
    planes = Planes(row, layout)
    points = _candidates(row, layout, planes, rng)
    logs = _likelihood(row, points[None])[0] - np.vecdot(points, points) / 2
    order = np.argsort(-logs)[: (logs > logs.max() + _SLIGHT).sum()]
    if not len(order):
        return None
    points, logs = points[order], logs[order]
    start = normal_over(points, np.exp(normalise(logs)[0]))
    pinned = {_pins(planes, layout, point): point for point in points[::-1]}
    pinned = {pins: point for pins, point in list(pinned.items())[-_MOST_REGIONS:] if pins}
    # With a ξ each region follows the tilt's slope, but the posterior itself is what is wanted.
    plain = Component(np.zeros((1, landscape.dimensions)))
    seeds = [Seed(point, pins, normal=plain) for pins, point in pinned.items()]
    own = [grown(seed, planes, plain.mean) for seed in seeds]
    chances = np.array([_chance(row, part, scores[0, :_JUDGED]) for part in [*own, start]])
    shares = np.exp(normalise(np.maximum(chances, max(chances.max(), -1e300) + _SLIGHT))[0])
    if task.count > 1:
        planes = Planes(landscape, layout)
        own = [grown(seed, planes, plain.mean) for seed in seeds]
    if own and not len(layout.curved):
        # The normal is then only a guard against a region that was not found.
        shares[-1] = min(shares[-1], shares.max() / _JUDGED)
        start = _narrowed(start, planes, next(reversed(pinned)))
    shares = np.sqrt(shares)
    return Regions(start, Mixture([*own, start], shares / shares.sum()))


def _candidates(row: Landscape, layout: Layout, planes: Planes, rng: np.random.Generator) -> Array:
    def likelihood(points: Array) -> Array:
        return _likelihood(row, points[None])[0]

    base = layout.off_origin
    flat = across_planes(planes, layout, base, likelihood, rng)
    found = [flat, *across_curves(row, layout, base, likelihood, rng)]
    if len(curved := layout.curved):
        calm = 2 * curved + (row.gaps(base[None, None])[0, 0, curved] > 0)
        sets = [
            calm ^ (rng.random(len(calm)) < share) for share in np.linspace(0, _MOST_CROSSED, _SETS)
        ]
        starts = rng.choice(flat, _SETS) + _JITTER * rng.standard_normal((_SETS, len(base)))
        found.append(on_sides(row, starts, [own.tolist() for own in sets]))
    return np.clip(np.vstack(found), -row.edge, row.edge)


def _pins(planes: Planes, layout: Layout, point: Array) -> tuple[Pin, ...]:
    pieces = planes.pieces(point[None])[0]
    chances = log_chance(*planes.cuts[0, pieces].T)
    rare = [j for j in np.argsort(chances).tolist() if chances[j] < np.log(_RARE)]
    needed = [j for j in rare if _bounds(planes, point, j, pieces[j])]
    return tuple(Pin(j, *pieces[j]) for j in independent(layout.directions, needed))


def _bounds(planes: Planes, point: Array, family: int, piece: Array) -> bool:
    """Whether the evidence ends at an edge of a piece, which may instead be the utility's."""
    edges, direction = planes.cuts[0, piece], planes.directions[0, family]
    moves = (edges + _BEYOND * np.array([-1, 1]) - direction @ point)[np.isfinite(edges)]
    beyond = point + moves[:, None] * direction
    return bool((_likelihood(planes.landscape, beyond[None]) == -np.inf).any())


def _chance(row: Landscape, part: Component, scores: Array) -> float:
    drawn = part.draw(np.zeros(len(scores), np.intp), scores)[None]
    ratio = part.log_ratio(drawn)
    return float(
        normalise(np.where(ratio > -np.inf, _likelihood(row, drawn) - ratio, -np.inf))[1][0]
    )


def _narrowed(normal: Component, planes: Planes, pins: tuple[Pin, ...]) -> Component:
    """The normal, made as thin as each band that it lies across, so that its points fall there."""
    mean, identity = normal.mean, np.eye(normal.mean.shape[-1])
    root = identity if normal.root is None else normal.root[0]
    precision = np.linalg.inv(root @ root)
    for pin in pins:
        edges, direction = planes.cuts[0, [pin.low, pin.high]], planes.directions[0, pin.family]
        if (width := np.ptp(edges)) < 1:
            pull = direction * (2 / width) ** 2
            precision = precision + np.outer(pull, direction)
            mean = mean + np.linalg.solve(precision, pull) * (edges.mean() - mean @ direction)
    values, axes = np.linalg.eigh(precision)
    return Component(mean, ((axes / np.sqrt(values)) @ axes.T)[None])
