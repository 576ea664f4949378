"""Points on each side of each gap, and of several at once, where a sample may never go."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.integration.landscape import Landscape, Layout, Planes, unit

# From points of shape (points, d) to the log of the size of each one's influence on the value.
Influence: TypeAlias = Callable[[Array], Array]

# How far past a boundary the points go: a jump's loss is at its edge, and a kink's further in.
_DEPTHS = np.array([1e-7, 0.2, 1.0, 2.5, 6.0, 15.0])
_SHORT = np.array([0.6, 0.8, 0.9, 0.97, 1 - 1e-6])
_CURVED_DEPTHS = np.array([1e-12, 0.2, 1.0, 2.5])
_PARTWAY = np.array([0.15, 0.3, 0.5, 0.75])
# Random sets of sides are tried for events that take several at once.
_SETS = 192
# An event that takes several sides has up to this many of them swapped for others in turn.
_MOST_SWAPPED = 4
# Modes are sought from this many spreads out: from some random points, and so many points in all.
_AWAY, _RANDOM_STARTS, _MOST_STARTS = 4.0, 16, 64
# The starts from which a curved boundary's nearest points are sought, for one gap and for all.
_STARTS, _ALL_STARTS = 48, 192
# The steps of Hasofer, Lind, Rackwitz and Fiessler's iteration, and the longest that one may be.
_STEPS, _LONGEST, _ARRIVED = 16, 4.0, 1e-8


def _importance(points: Array, influence: Influence) -> Array:
    own = influence(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    return own - np.vecdot(points, points) / 2


def _moves(planes: Planes, layout: Layout, point: Array) -> tuple[Array, Array]:
    """For each piece that the point is not in, its family, and the moves to each depth in it."""
    families, moves = [], [np.empty((0, len(_DEPTHS)))]
    for family, at in enumerate(layout.directions @ point):
        edges = planes.cuts[0, planes.order(family)]
        low, high = edges[:-1, None], edges[1:, None]
        margin = np.minimum(_DEPTHS, (high - low) * np.linspace(0.02, 0.98, len(_DEPTHS)))
        own = np.where(low > at, low + margin, high - margin)[((low > at) | (high <= at))[:, 0]]
        families += [family] * len(own)
        moves.append(own - at)
    return np.array(families, np.intp), np.concatenate(moves)


def beside(planes: Planes, layout: Layout, point: Array, base: Array, pinned: list[int]) -> Array:
    """The point, moved a little way into each other piece, and with that in place of each of the
    `pinned` families' own moves from the base."""
    owner, moves = _moves(planes, layout, point)
    own = layout.directions[pinned[:_MOST_SWAPPED]]
    starts = np.vstack([point, point - own * (own @ (point - base))[:, None]])
    return (starts[:, None] + moves[:, 1, None] * layout.directions[owner]).reshape(-1, len(point))


def across_planes(
    planes: Planes, layout: Layout, base: Array, influence: Influence, rng: np.random.Generator
) -> Array:
    """The most important point of each piece on a line through `base`, and sets of those."""
    directions = layout.directions
    owner, moves = _moves(planes, layout, base)
    if not len(owner):
        return base[None]
    lines = base + moves[..., None] * directions[owner, None]
    best = _importance(lines, influence).argmax(-1)
    singles = lines[np.arange(len(best)), best]
    # A rounded jump has weight on its near side too.
    short = base + (moves[:, :1] * _SHORT)[..., None] * directions[owner, None]
    nearest = _importance(short, influence).argmax(-1)
    singles = np.vstack([singles, short[np.arange(len(best)), nearest]])
    if owner[0] == owner[-1]:
        return np.vstack([base, singles])
    # Each set moves its own share of the families, so that few and nearly all both get a turn.
    first, counts = (
        np.searchsorted(owner, np.arange(len(directions))),
        np.bincount(owner, minlength=len(directions)),
    )
    count = max(_SETS // planes.landscape.cost, _SETS // 8)
    shape = count, len(directions)
    piece = np.minimum(first + (rng.random(shape) * counts).astype(int), len(owner) - 1)
    moved = (rng.random(shape) < 1.2 * rng.random((count, 1))) & (counts > 0)
    # Some sets only raise gaps, and some only lower them, as "all of these" does.
    moved &= moves[piece, 0] * rng.integers(-1, 2, size=(count, 1)) >= 0
    depth = np.where(rng.random((count, 1)) < 0.6, best[piece], rng.integers(3, size=(count, 1)))
    sets = np.unique(np.where(moved, moves[piece, depth], 0.0), axis=0)
    return np.vstack([base, singles, _pruned(sets, layout, base, influence)])


def _pruned(sets: Array, layout: Layout, base: Array, influence: Influence) -> Array:
    """The sets' points, after each has given up the jumps that its influence does not need."""
    directions = layout.directions
    cosines = directions @ directions.T

    def points(moves: Array) -> Array:
        """The nearest to the base that make these moves."""
        held = (moves != 0)[:, None] & (moves != 0)[..., None]
        system = np.where(held, cosines, 0.0) + np.eye(len(cosines)) * np.where(held, 1e-12, 1.0)
        return base + np.linalg.solve(system, moves[..., None])[..., 0] @ directions

    found = points(sets)
    if layout.sharp.sum() < 2:
        return found
    whole, sizes = found.copy(), influence(found)
    for family in np.flatnonzero(layout.sharp & sets.any(0)):
        rows = np.flatnonzero(sets[:, family])
        fewer = sets[rows] * (np.arange(len(directions)) != family)
        own = points(fewer)
        spare = influence(own) > sizes[rows] - np.log(2)
        sets[rows[spare]], found[rows[spare]] = fewer[spare], own[spare]
    return np.unique(np.vstack([whole, found]), axis=0)


def at_modes(landscape: Landscape, layout: Layout, rng: np.random.Generator) -> Array:
    """Where the tilt's slope leads from each side of each family, and from random points. If the
    utility is straight there, that is a mode."""
    size = landscape.dimensions
    if landscape.xi is None:
        return np.empty((0, size))
    random = rng.standard_normal((_RANDOM_STARTS // landscape.cost, size))
    starts = np.vstack([layout.directions, -layout.directions, random])
    starts = starts[rng.permutation(len(starts))[:_MOST_STARTS]]
    return landscape.slope(_AWAY * starts[None] + 1e-3 * layout.probe)[0]


def across_curves(
    landscape: Landscape, gaps: Array, base: Array, influence: Influence, rng: np.random.Generator
) -> list[Array]:
    """For each curved gap, points beside its boundary where that is nearest to `base`."""
    if not len(gaps):
        return []
    budget = _ALL_STARTS // len(gaps) // min(landscape.cost, _ALL_STARTS)
    starts = int(np.clip(budget, 2, _STARTS))
    owner = gaps.repeat(starts)
    points = base + 2 * rng.standard_normal((len(owner), len(base)))
    every = np.arange(len(owner))
    for step in range(_STEPS):
        values, slopes = (own[0, every, owner] for own in landscape.gradients(points[None]))
        normals = unit(slopes)
        distance = np.nan_to_num(values / np.vecdot(slopes, normals), nan=np.inf)
        move = -np.clip(distance, -_LONGEST, _LONGEST)[:, None] * normals
        if step < _STEPS // 2:
            # The first steps also slide along the boundary. The last only return to it.
            offset = points - base
            move -= (offset - np.vecdot(offset, normals)[:, None] * normals) / 2
        points = np.clip(points + move, -landscape.edge, landscape.edge)
        if (
            step >= _STEPS // 2
            and not (np.abs(distance[np.abs(distance) < _LONGEST]) > _ARRIVED).any()
        ):
            break
    lines = points[:, None] + np.r_[-_CURVED_DEPTHS, _CURVED_DEPTHS][:, None] * normals[:, None]
    # What blurs a boundary, such as the next layer's noise, puts its weight part of the way there.
    lines = np.hstack([lines, base + _PARTWAY[:, None] * (points - base)[:, None]])
    sizes = _importance(lines, influence).reshape(len(owner), 3, -1)
    best = sizes.argmax(-1) + np.arange(3) * sizes.shape[-1]
    sides = lines[every[:, None], best]
    arrived = np.abs(distance) < 0.1
    return [sides[(owner == gap) & arrived].reshape(-1, len(base)) for gap in gaps]
