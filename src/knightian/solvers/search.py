"""Searches that use values alone: for jumps, whole numbers, black boxes and many peaks."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.objective.gains import cell_gains
from knightian.objective.objective import Objective
from knightian.solvers.newton import check_bounded

# A gain of less than this share of the utility's scale is not worth another search.
WORTHWHILE = 1e-9
# A pattern search takes at most this many steps, and as many more for each coordinate.
_STEPS, _STEPS_EACH = 60, 150
# It ends once this many steps together have gained less than this share of the utility's scale.
_PATIENCE, _LEAST_GAIN = 25, 1e-12
# With no steps left, it has stalled if they have gained more than this.
_STILL_GAINING = 1e-7
# One point in so many is from a cube that overhangs the box on each side, and is clipped to it.
_ON_FACES, _STRETCH, _OVERHANG = 4, 1.4, 0.2
# Small actions are often the safe ones, so they are tried over twelve decades, besides a scatter.
_TOWARD_ZERO, _TRIED_FOR_SAFETY = 0.3 ** np.arange(1, 24)[:, None], 64
# A scatter can show the best region of a staircase only in few coordinates, and with many points.
MOST_ZOOMED, _DENSE = 3, 700
# Each of so many rounds searches this many times less volume, around one point in so many. Their
# children cost half as much as the first scatter.
_ZOOMS, _ZOOM, _PARENTS, _CHILDREN = 4, 8.0, 16, 8
# Parents differ by about this share of their round's reach, which the next round covers.
_BOX = 0.15
# Each point is compared with every better one, so only so many may be peaks.
_MOST_COMPARED = 400
# However sparse a scatter, points more than this share of the width apart are not neighbours.
FURTHEST_NEIGHBOUR = 0.25
# An action with no bounds is given a width of this many times its size, and some even at 0.
_UNBOUNDED_WIDTH, _LEAST_WIDTH = 10, 1e-3
# The scenarios for one step of a pattern search, and the most directions for each coordinate.
_POLL_EFFORT, _DIRECTIONS_EACH = 3e5, 48
# Of the candidates that can share one integral, one in so many ride along at little cost.
_RIDING = 4
# Shares of the step to try along a lone coordinate, the most useful first.
_ALONG_LINE = np.array([1, 0.25, 0.5, 0.75, 0.06, 0.125])
# Diagonals grow as the square of the coordinates, so they are listed only for so many. Whole
# numbers need them to trade one for another, and get so many each. Otherwise they are one in so
# many.
_MOST_PAIRED, _PAIRS_EACH, _PAIRS_AMONG = 24, 4, 4
# A failed step shrinks by this factor, or by the second if more than so many tries along a line
# have covered the shorter steps already.
_SHRINK, _SHRINK_COVERED, _COVERING = 2.5, 8, 4
# A step that gains grows. Among many cells it still shrinks a little, since they can go on trading
# small gains.
_AFTER_GAIN, _AFTER_GAIN_IN_CELLS = 1.5, 0.9
# The last step, as a share of the width. V falls in proportion to the miss beside a jump or a kink.
FINEST = 1e-11
# A hair, as shares of the action's size. A number is round on a grain up to this many hairs, so few
# are by chance. Near 0 the size is this share of the width.
_HAIRS, _ROUNDER, _LEAST_SIZE = (1e-6, 1e-8), 1e3, 1e-3
# Tidying may break a constraint by no more than rounding.
_FEASIBLE = 1e-15
# Each sweep moves the worst case, so cells can keep changing. This bounds the cost.
_MOST_SWEEPS = 12


class Polled(NamedTuple):
    """`stalled` says that the search ran out of steps while it was still gaining."""

    params: Array
    stalled: bool


def rounding(value: float) -> float:
    """The error that rounding alone may leave in this value. A constant added to the utility
    raises it, and must not raise any other tolerance."""
    return float(2 * np.finfo(float).eps * abs(value))


def allowance(objective: Objective, effort: float, least: int, most: int) -> int:
    """How many candidates `effort` pays for."""
    return int(np.clip(effort / objective.cost, least, most))


def improves(objective: Objective, x: Array, old: Array) -> bool:
    """Whether x is better than `old` by enough to be worth another search."""
    value = objective.value(x)
    return value - objective.value(old) > WORTHWHILE * objective.scale(x) + rounding(value)


def scattered(objective: Objective, count: int, around: Array | None = None) -> Array:
    """Actions spread through the space, with its corners and centre among them."""
    space = objective.space
    if space.size == 1:
        unit = np.linspace(0, 1, count + 1)[:, None]
    else:
        unit = evenly(count, space.size)
        # Optima often lie on faces, which points in the interior never touch.
        unit[::_ON_FACES] = np.clip(_STRETCH * unit[::_ON_FACES] - _OVERHANG, 0, 1)
    points = space.scatter(unit)
    if around is not None:
        points = around + points * np.maximum(np.abs(around), 1)
    return np.unique(np.vstack([space.centre, points]), axis=0)


def evenly(count: int, size: int) -> Array:
    """Richtmyer's sequence in the unit cube: multiples of the roots of primes, less their whole
    parts. Sobol's would take longer to import than most searches take."""
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    roots = np.sqrt(list(itertools.islice(primes, size)))
    # Each coordinate starts at a phase of its own, or the first points would lie along a curve.
    return (np.arange(count)[:, None] * roots + np.random.default_rng(0).random(size)) % 1


def defined(objective: Objective, start: Array) -> Array:
    """`start`, or if its value is −∞ the best of some other points."""
    if objective.value(start) > -np.inf:
        return start
    space = objective.space
    small = space.repair(np.zeros(space.size))
    toward = space.repair(small + _TOWARD_ZERO * (space.centre - small))
    points = np.vstack([toward, small, scattered(objective, _TRIED_FOR_SAFETY)])
    candidates = np.broadcast_to(points[:, None], (len(points), *start.shape))
    return candidates[objective.values(candidates).argmax()].copy()


def peaks(objective: Objective, points: Array, count: int) -> Array:
    """Up to `count` promising points that lie apart, best first, for a rule of one cell."""
    space = objective.space
    values = objective.values(points[:, None])
    spacing = len(points) ** (-1 / max((~space.unordered).sum(), 1))
    order = np.argsort(-values)
    chosen = [points[values.argmax()]]
    if (
        objective.proof.jumps
        and space.size <= MOST_ZOOMED
        and len(points) > _DENSE
        and not objective.resolution
    ):
        # A staircase has a peak at every step, so the best region is searched ever more finely.
        best = order[: len(points) // _PARENTS]
        reaches = np.outer(spacing * _ZOOM ** (-np.arange(_ZOOMS) / space.size), ~space.unordered)
        brood = _CHILDREN * len(best)
        chosen = [zoomed(objective, points[best, None], reaches, brood, len(best))[0]]
    remaining = points[order][: (values > -np.inf).sum()]
    # A point with a better one beside it is on the slope of a peak that is already in hand.
    for place, point in enumerate(remaining[:_MOST_COMPARED]):
        better = np.vstack([chosen[0], remaining[:place]])
        apart = np.abs(better - point) / lengths(objective, point) > min(
            2 * spacing, FURTHEST_NEIGHBOUR
        )
        if np.where(space.unordered, better != point, apart).any(-1).all():
            chosen.append(point)
            if len(chosen) == count:
                break
    return np.array(chosen[:count])


def zoomed(
    objective: Objective,
    parents: Array,
    reaches: Array,
    count: int,
    kept: int,
    sizes: Callable[[Array], Array] | None = None,
) -> Array:
    """Each cell's best action in a (μ + λ) evolution strategy with shrinking steps. Each round
    scatters `count` children within its reach, and the best `kept` go on. Reaches are shares of
    the widths, or of the `sizes` that suit each parent."""
    sizes, base = sizes or partial(lengths, objective), parents[0]
    moves = 2 * evenly(count, objective.space.size)[:, None] - 1
    gains = cell_gains(objective, base, parents)
    for reach in reaches:
        own = parents[np.arange(count) * len(parents) // count]
        children = objective.space.repair(own + moves * reach * sizes(own))
        points = np.vstack([parents, children])
        gains = np.vstack([gains, cell_gains(objective, base, children)])
        # One parent from each box of a grid, or they would all crowd onto one peak.
        box = _BOX * reach * sizes(parents[0])
        boxes = np.round(points / np.where(box > 0, box, 1))
        best = [_leaders(boxes[:, j], gains[:, j])[:kept] for j in range(len(base))]
        places = np.transpose([np.resize(own, max(map(len, best))) for own in best])
        parents, gains = (own[places, np.arange(len(base))] for own in (points, gains))
    return parents[0]


def _leaders(boxes: Array, gains: Array) -> Array:
    """The best point in each box, best first."""
    order = np.argsort(-gains, kind="stable")
    return order[np.sort(np.unique(boxes[order], axis=0, return_index=True)[1])]


def lengths(objective: Objective, x: Array) -> Array:
    """Each coordinate's width, or where it has no bounds a width that suits x."""
    space = objective.space
    return np.where(
        np.isfinite(space.high - space.low),
        space.width,
        np.maximum(_UNBOUNDED_WIDTH * np.abs(x), _LEAST_WIDTH),
    )


def adopt(objective: Objective, x: Array, candidates: Array) -> tuple[Array, Array]:
    """Give each cell its best candidate, as far as V agrees, and say which cells changed."""
    return _adopt(objective, x, candidates, cell_gains(objective, x, candidates))


def _adopt(objective: Objective, x: Array, candidates: Array, gains: Array) -> tuple[Array, Array]:
    value = objective.value(x)
    best, gain = gains.argmax(0), gains.max(0)
    proposal = candidates[best, np.arange(len(x))]
    noise = rounding(value)
    order = np.argsort(-gain)[: (gain > noise * (len(x) == 1)).sum()]
    # The cells' gains were each found with the others held still. Together they may overshoot.
    while len(order):
        changed = np.isin(np.arange(len(x)), order)
        trial = np.where(changed[:, None], proposal, x)
        if objective.value(trial) >= value - noise:
            return trial, changed
        order = order[: len(order) // 2]
    return x, np.zeros(len(x), bool)


def _directions(objective: Objective, rng: np.random.Generator) -> Array:
    size = objective.space.size
    least = max(objective.sharing // _RIDING, 2)
    count = allowance(
        objective, _POLL_EFFORT / objective.form.count**0.5, least, _DIRECTIONS_EACH * size
    )
    if size == 1:
        lengths = _ALONG_LINE[: max(count // 2, 1)]
        return np.r_[lengths, -lengths][:, None]
    axes = np.vstack([np.eye(size), -np.eye(size)])
    pairs = (
        np.array([a + b for a, b in itertools.combinations(axes, 2) if (a + b).any()])
        if size <= _MOST_PAIRED
        else axes
    )
    slanted = rng.standard_normal((count, size))
    slanted *= 10 ** rng.uniform(-1, 0, (count, 1)) / np.abs(slanted).max(-1, keepdims=True)
    whole = objective.space.integer.any()
    return np.vstack(
        [
            axes,
            rng.permutation(pairs)[
                : max(count, _PAIRS_EACH * size) if whole else count // _PAIRS_AMONG
            ],
            slanted,
        ]
    )


def poll(objective: Objective, x: Array, reach: float, finest: float = FINEST) -> Polled:
    """A pattern search in every cell at once. Its directions are drawn afresh at each step, as in
    mesh adaptive direct search, so no ridge blocks them all.

    `reach` is the first step, in widths.
    """
    space, rng = objective.space, np.random.default_rng(0)
    step, unit = np.full(len(x), reach), objective.scale(x) or 1.0
    history = [objective.value(x)]
    for _ in range(_STEPS + _STEPS_EACH * space.size):
        directions = _directions(objective, rng)
        length = step[:, None] * lengths(objective, x)
        moves = directions[:, None] * np.where(space.integer, np.maximum(length, 1), length)
        other = (
            rng.uniform(space.low - 0.5, space.high + 0.5, moves.shape)
            if space.unordered.all()
            else 0
        )
        candidates = space.repair(
            np.where(
                space.unordered, x + np.round(moves) if not np.ndim(other) else other, x + moves
            )
        )
        gains = cell_gains(objective, x, candidates)
        found, changed = _adopt(objective, x, candidates, gains)
        changed &= (found != x).any(-1)
        x = found
        check_bounded(objective, x)
        shrink = _SHRINK_COVERED if space.size == 1 and len(directions) > _COVERING else _SHRINK
        step = np.where(
            changed,
            np.minimum(step * (_AFTER_GAIN if len(x) == 1 else _AFTER_GAIN_IN_CELLS), 1),
            step / shrink,
        )
        history.append(objective.value(x))
        coarse = (length > np.where(space.integer, 1, 0))[:, ~space.unordered].any(-1) & (
            step > finest
        )
        idle = len(history) > _PATIENCE and history[-1] - history[-_PATIENCE] <= _LEAST_GAIN * unit
        flat = np.abs(gains).max(0).sum() < objective.resolution * unit
        if idle or flat or not (coarse | (changed & space.integer.any())).any():
            return Polled(x, False)
    return Polled(x, bool(history[-1] - history[-_PATIENCE] > _STILL_GAINING * unit))


def tidy(objective: Objective, x: Array) -> Array:
    """Round actions that are within a hair of a round number, if that costs nothing.

    Kinks and jumps often sit on one, and then the rounded action is the exact answer.
    """
    space, value = objective.space, objective.value(x)
    size = np.minimum(space.width, np.maximum(np.abs(x), _LEAST_SIZE * space.width))
    for hair in _HAIRS:
        grain = 10.0 ** np.floor(np.log10(size * hair * _ROUNDER))
        rounded = np.where(
            grain < 1, np.round(x / grain) / np.round(1 / grain), np.round(x / grain) * grain
        )
        trial = np.where(np.abs(rounded - x) <= hair * size, rounded, x) + 0.0
        trial = np.where(space.feasible(trial, _FEASIBLE)[:, None], trial, x)
        if (trial != x).any() and objective.value(trial) >= value - rounding(value):
            return trial
    return x


def sweep(objective: Objective, x: Array, points: Array) -> Array:
    """Block coordinate ascent: offer the same actions to every cell, until none is taken."""
    candidates = (
        np.broadcast_to(points[:, None], (len(points), *x.shape)) if points.ndim == 2 else points
    )
    for _ in range(_MOST_SWEEPS):
        before = objective.value(x)
        x = adopt(objective, x, candidates)[0]
        if not objective.value(x) > before + _LEAST_GAIN * objective.scale(x) + rounding(before):
            break
    return x
