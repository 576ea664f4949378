"""Points on each side of each gap, and of several at once, where a sample may never go."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.integration.crossings import crossings
from knightian.integration.sampling.landscape import Landscape, unit
from knightian.integration.sampling.planes import Layout, Planes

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
# It goes on for up to this many more toward a double root, to which each only halves the way.
_LAST_STEPS = 16
# A boundary that is a staircase is sought at these distances along its mean slope.
_RAY = np.linspace(-24, 24, 13)
# Points are moved onto several sides at once in this many steps, and to this depth beyond each.
_JOINT_STEPS, _INSIDE = 6, 1e-7
# Up to this many sets of curved sides are tried, each with up to so many moves across planes, and
# each of those from so many points.
_MOST_CURVED_SETS, _MOST_MOVES, _EACH = 48, 48, 96
# Up to this many yes-or-no variables have few enough sets of any one size for a proposal each.
FEW_COUNTS = 7
# In a piece too narrow for those depths, the points are at these shares of its width.
_ACROSS = np.linspace(0.02, 0.98, len(_DEPTHS))
# However dear a point is, one in this many of the usual number of sets or points is still tried.
_MOST_THINNED = 8
# A set's chance of moving each family is drawn up to this. It is above 1 so that some move all.
_MOST_MOVED = 1.2
# This share of the sets take each piece's best depth. The rest take one of the first few, since the
# best depth alone need not be the best together.
_AT_BEST, _SHALLOW = 0.6, 3
# A ridge lets parallel families be solved for. Normals that are dependent to within the second
# number count as one, or meeting both would take a vast step.
_RIDGE, _DEPENDENT = 1e-12, 1e-6
# A start within this distance of a boundary is still on its way to a double root, and one that ends
# within the second is near enough for the depths to straddle it.
_CLOSING, _BESIDE = 1e-2, 0.1
# A staircase's step is located to this distance, which is small beside all but the least depth.
_STAIR_PRECISION = 1e-2
# Sets of sides and moves are tried in one in this many of their pairings, to bound the work.
_PAIRINGS = 4


def _importance(points: Array, influence: Influence) -> Array:
    own = influence(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    return own - np.vecdot(points, points) / 2


def _moves(planes: Planes, layout: Layout, point: Array) -> tuple[Array, Array]:
    """For each piece that the point is not in, its family, and the moves to each depth in it."""
    families, moves = [], [np.empty((0, len(_DEPTHS)))]
    for family, at in enumerate(layout.directions @ point):
        edges = planes.cuts[0, planes.order(family)]
        low, high = edges[:-1, None], edges[1:, None]
        margin = np.minimum(_DEPTHS, (high - low) * _ACROSS)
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
    count = max(_SETS // planes.landscape.cost, _SETS // _MOST_THINNED)
    shape = count, len(directions)
    piece = np.minimum(first + (rng.random(shape) * counts).astype(int), len(owner) - 1)
    moved = (rng.random(shape) < _MOST_MOVED * rng.random((count, 1))) & (counts > 0)
    # Some sets only raise gaps, and some only lower them, as "all of these" does.
    moved &= moves[piece, 0] * rng.integers(-1, 2, size=(count, 1)) >= 0
    depth = np.where(
        rng.random((count, 1)) < _AT_BEST, best[piece], rng.integers(_SHALLOW, size=(count, 1))
    )
    sets = np.unique(np.where(moved, moves[piece, depth], 0.0), axis=0)
    return np.vstack([base, singles, _pruned(sets, layout, base, influence)])


def _pruned(sets: Array, layout: Layout, base: Array, influence: Influence) -> Array:
    """The sets' points, after each has given up the jumps that its influence does not need."""
    directions = layout.directions
    cosines = directions @ directions.T

    def points(moves: Array) -> Array:
        """The nearest to the base that make these moves."""
        held = (moves != 0)[:, None] & (moves != 0)[..., None]
        system = np.where(held, cosines, 0.0) + np.eye(len(cosines)) * np.where(held, _RIDGE, 1.0)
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
    return landscape.slope(_AWAY * starts[None] + layout.off_origin)[0]


def across_curves(
    landscape: Landscape,
    layout: Layout,
    base: Array,
    influence: Influence,
    rng: np.random.Generator,
) -> list[Array]:
    """For each curved gap, points beside its boundary where that is nearest to `base`."""
    if not len(gaps := layout.curved):
        return []
    budget = _ALL_STARTS // len(gaps) // min(landscape.cost, _ALL_STARTS)
    starts = int(np.clip(budget, 2, _STARTS))
    owner = gaps.repeat(starts)
    points = base + 2 * rng.standard_normal((len(owner), len(base)))
    every = np.arange(len(owner))
    for step in range(_STEPS + _LAST_STEPS):
        values, slopes = (own[0, every, owner] for own in landscape.gradients(points[None]))
        normals = unit(slopes)
        distance = np.nan_to_num(values / np.vecdot(slopes, normals), nan=np.inf)
        move = -np.clip(distance, -_LONGEST, _LONGEST)[:, None] * normals
        if step < _STEPS // 2:
            # The first steps also slide along the boundary. The last only return to it. One slides
            # all the way, so that a point is at the base in all that its gap does not depend on,
            # and can be added to a point in a narrow band without leaving that.
            offset, share = points - base, 1.0 if step == _STEPS // 4 else 0.5
            move -= share * (offset - np.vecdot(offset, normals)[:, None] * normals)
        points = np.clip(points + move, -landscape.edge, landscape.edge)
        near = np.abs(distance) < (_LONGEST if step < _STEPS else _CLOSING)
        if step >= _STEPS // 2 and not (np.abs(distance[near]) > _ARRIVED).any():
            break
    arrived = np.abs(distance) < _BESIDE
    if len(stepped := owner[layout.stairs[owner].any(-1)]):
        more = _on_stairs(landscape, stepped, layout.stairs, base, rng)
        owner, points, normals = map(
            np.concatenate, zip((owner, points, normals), more, strict=True)
        )
        every, arrived = np.arange(len(owner)), np.r_[arrived, np.ones(len(more[0]), bool)]
    lines = points[:, None] + np.r_[-_CURVED_DEPTHS, _CURVED_DEPTHS][:, None] * normals[:, None]
    # What blurs a boundary, such as the next layer's noise, puts its weight part of the way there.
    lines = np.hstack([lines, base + _PARTWAY[:, None] * (points - base)[:, None]])
    sizes = _importance(lines, influence).reshape(len(owner), 3, -1)
    best = sizes.argmax(-1) + np.arange(3) * sizes.shape[-1]
    sides = lines[every[:, None], best]
    return [sides[(owner == gap) & arrived].reshape(-1, len(base)) for gap in gaps]


def _on_stairs(
    landscape: Landscape, owner: Array, stairs: Array, base: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Gaps, points at which they change sign, and the direction there. A sum of counts has no slope
    to follow, so lines along its mean slope are searched."""
    starts = base + rng.standard_normal((len(owner), len(base)))
    slopes = landscape.gradients(starts[None])[1][0, np.arange(len(owner)), owner]
    normals = unit(slopes + stairs[owner])

    def along(lines: Array, places: Array) -> Array:
        values = landscape.gaps((starts[lines] + places[:, None] * normals[lines])[None])[0]
        return values[np.arange(len(lines)), owner[lines], None]

    line, _, place, _ = crossings(
        along, np.tile(_RAY, (len(owner), 1)), _STAIR_PRECISION, likely=False
    )
    return owner[line], starts[line] + place[:, None] * normals[line], normals[line]


def past_sums(
    landscape: Landscape, layout: Layout, base: Array, points: Array
) -> Iterator[tuple[int, Array]]:
    """The far side of each threshold on a sum of many counts, with those of the points that are on
    it. Such a sum passes it in too many ways to give each a proposal, so one is fitted to all."""
    counted = layout.stairs[layout.curved] != 0
    for _, leaders in landscape.led:
        counted[:, leaders] = False
    for gap in layout.curved[counted.sum(-1) > FEW_COUNTS].tolist():
        sides = landscape.gaps(np.vstack([base, points])[None])[0][:, gap] > 0
        if (passed := sides[1:] != sides[0]).any():
            yield 2 * gap + (not sides[0]), points[passed]


def on_sides(landscape: Landscape, points: Array, sides: Sequence[Sequence[int]]) -> Array:
    """Each point, moved as little as puts it on all its `sides`, which are those of a `Seed`."""
    width = max(map(len, sides))
    padded = np.array([[*own, *[-1] * (width - len(own))] for own in sides], np.intp)
    at, signs = (0, np.arange(len(points))[:, None], padded // 2), 2 * (padded % 2) - 1
    for _ in range(_JOINT_STEPS):
        values, slopes = (own[at] for own in landscape.gradients(points[None]))
        lengths = np.linalg.norm(slopes, axis=-1)
        wrong = (padded >= 0) & (signs * values <= 0) & (lengths > 0)
        if not wrong.any():
            break
        normals = np.where(wrong[..., None], slopes / lengths[..., None], 0.0)
        short = np.where(wrong, np.clip(signs * _INSIDE - values / lengths, -_LONGEST, _LONGEST), 0)
        points = points + (np.linalg.pinv(normals, _DEPENDENT) @ short[..., None])[..., 0]
    return points


def coincidences(
    landscape: Landscape,
    beyond: dict[int, Array],
    flat: Array,
    base: Array,
    rng: np.random.Generator,
) -> list[tuple[tuple[int, ...], Array, Array]]:
    """Sets of curved sides, each with a move across planes, which may be none; and for each a
    point that is on them all. `beyond` holds points on the rare side of each curved gap."""
    sets = [(side,) for side in beyond] + [tuple(beyond)] * (len(beyond) > 3)
    for size in (2, 3):
        own = list(combinations(list(beyond)[:_MOST_CURVED_SETS], size))
        sets += [own[i] for i in rng.permutation(len(own))[: _MOST_CURVED_SETS // size]]
    moves = np.vstack([0 * base, flat[: _MOST_MOVES // landscape.cost] - base])
    moves = moves[: max(_MOST_CURVED_SETS * _MOST_MOVES // _PAIRINGS // max(len(sets), 1), 1)]
    tried = [(own, move) for own in sets for move in moves[len(own) == 1 :]]
    if not tried:
        return []
    starts = [base + move + sum(beyond[side][0] - base for side in own) for own, move in tried]
    points = on_sides(landscape, np.array(starts), [own for own, _ in tried])
    return [(*own, point) for own, point in zip(tried, points, strict=True)]


def throughout(
    landscape: Landscape,
    beyond: dict[int, Array],
    sides: tuple[int, ...],
    start: Array,
    base: Array,
    rng: np.random.Generator,
) -> Array:
    """Many points of one of the `coincidences`, to show every way in which it can happen."""
    count = max(_EACH // landscape.cost, _EACH // _MOST_THINNED)
    moves = sum(rng.choice(beyond[side], count) - base for side in sides)
    return on_sides(landscape, start + moves, [sides] * count)
