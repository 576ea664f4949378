"""Chance constraints on finitely many scenarios, where the chance is a staircase.

A smooth quantile says which scenarios to give up. The rest must then hold, which is an ordinary
program, and single scenarios are exchanged for as long as that gains. Where few are given up,
a mixed-integer program then chooses them.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.solvers.constrained.dropping import Dropping
from knightian.solvers.constrained.interior import MET, Reached
from knightian.solvers.constrained.measures import CHANCE_ROUNDING, Quantile
from knightian.solvers.constrained.program import Part, Program
from knightian.solvers.constrained.terms import Affine
from knightian.trace.margins import SURE

# Exchanges are tried until their programs have had this many scenarios in all, or these many.
_EFFORT, _MOST_EXCHANGES = 2e4, 40
# A mixed-integer program proposes the scenarios to give up, at most this many times.
_MOST_PROPOSALS = 3
# A margin is held these shares of its size above 0 in turn, until rounding no longer turns its
# comparison. Only whole numbers can meet it exactly.
_CUSHIONS = 0.0, 1e-10, 10 * MET

Solver = Callable[[Program, Array, Array], Reached]


class Kept(NamedTuple):
    """The answer to a `program` in which each chance has become rows for the scenarios `kept`."""

    reached: Reached
    program: Program
    kept: dict[int, Array]


def is_ordered(part: Part) -> bool:
    """Whether the scenarios rank alike under every action, so that there is nothing to search."""
    return isinstance(part.term, Affine) and part.term.matrix.shape[1] == len(part.index) == 1


def _enough(part: Part, order: Array, more: float = 0.0) -> Array:
    """The fewest scenarios, in this order, that make up the chance and this much more."""
    quantile = part.measure
    assert isinstance(quantile, Quantile)
    rank = np.full(len(quantile.baseline), np.inf)
    rank[order] = np.arange(len(order))
    low, high = -1, len(order)
    while high - low > 1:
        middle = (low + high) // 2
        chance = quantile.chance.at(1.0 * (rank < middle), 0.0).value
        met = chance >= quantile.level + more - CHANCE_ROUNDING
        low, high = (low, middle) if met else (middle, high)
    return order[:high]


def _ranked(part: Part, z: Array) -> Array:
    assert part.measure is not None
    margins = np.broadcast_to(part.values(z)[0], part.measure.baseline.shape)
    order = np.argsort(-margins, kind="stable")
    return order[part.measure.baseline[order] > 0]


def sparsity(part: Part, z: Array, draws: int) -> float:
    """How fast the margin's quantile falls as the chance rises, by Siddiqui's difference of order
    statistics, with Hall and Sheather's bandwidth. Ranks serve however the margin is spelled."""
    from scipy.special import ndtri

    assert isinstance(part.measure, Quantile)
    level, order = part.measure.level, _ranked(part, z)
    margins = np.broadcast_to(part.values(z)[0], part.measure.baseline.shape)
    x = ndtri(np.clip(level, 1 / draws, 1 - 1 / draws))
    width = (1.5 * ndtri(0.975) ** 2 * np.exp(-x * x) / (2 * np.pi * (2 * x * x + 1)) / draws) ** (
        1 / 3
    )
    width = max(min(width, level / 2, (1 - level) / 2), 1 / draws)
    ends = -min(width, level), min(width, 1 - level)
    high, low = (margins[order[max(len(_enough(part, order, own)) - 1, 0)]] for own in ends)
    return float(high - low) / (ends[1] - ends[0]) if max(high, -low) < SURE / 2 else np.nan


def _holding(part: Part, kept: Array, z: Array, cushion: float) -> tuple[Part, Array]:
    assert part.measure is not None
    margins = np.broadcast_to(part.values(z)[0], part.measure.baseline.shape)
    rows = kept[margins[kept] < SURE / 2]
    rows = rows[[margins[rows].argmin()]] if is_ordered(part) and len(rows) else rows
    if not len(rows):
        return Part(
            Affine(np.ones((1, 1)), np.zeros((1, 1, part.index.shape[1]))), part.index[:1]
        ), rows

    def some(array: Array) -> Array:
        return array[rows] if len(array) > 1 else array

    mass, crowd = (some(np.atleast_1d(own)) for own in (part.mass, part.crowd))
    crowd = np.minimum(crowd, len(rows))
    bound = cushion * part.sizes[0]
    return Part(
        part.term.take(rows),
        some(part.index),
        None,
        bound,
        False,
        mass,
        crowd,
        part.give,
    ), rows


def settled(
    program: Program, chances: list[int], start: Array, lengths: Array, solver: Solver
) -> Kept:
    """`chances` are the places of such limits, and `start` ranks their scenarios."""
    limits = program.limits
    for i in chances:
        limits[i].calibrate(start, lengths)

    def attempt(kept: dict[int, Array], z: Array, lengths: Array) -> tuple[Kept, dict[int, Array]]:
        for cushion in _CUSHIONS[not (program.whole & program.free).any() :]:
            held = {i: _holding(limits[i], kept[i], z, cushion) for i in chances}
            own = replace(program, limits=tuple(held.get(i, (p,))[0] for i, p in enumerate(limits)))
            reached = solver(own, z, lengths)
            if all(part.values(reached.z).min() >= 0 for part, _ in held.values()):
                break
            for i in chances:
                limits[i].calibrate(reached.z, reached.lengths)
        return Kept(reached, own, {i: rows for i, (_, rows) in held.items()}), kept

    def exchanges(best: Kept, kept: dict[int, Array]) -> Iterator[dict[int, Array]]:
        """First the scenarios that suit the answer best, and then those without a dear one."""
        ranks = {i: _ranked(limits[i], best.reached.z) for i in chances}
        yield {i: _enough(limits[i], ranks[i]) for i in chances}
        prices = {i: best.reached.prices[i] for i in chances if not is_ordered(limits[i])}
        dear = [
            (-price, i, row)
            for i in prices
            for price, row in zip(prices[i], best.kept[i], strict=False)
            if price > MET**0.5 * prices[i].max()
        ]
        for _, i, row in sorted(dear):
            yield kept | {i: _enough(limits[i], np.r_[ranks[i][ranks[i] != row], row])}

    def key(kept: dict[int, Array]) -> bytes:
        return b"|".join(np.sort(own).tobytes() for own in kept.values())

    best, kept = attempt(
        {i: _enough(limits[i], _ranked(limits[i], start)) for i in chances}, start, lengths
    )
    tried, waiting = {key(kept)}, exchanges(best, kept)
    most = min(_EFFORT // max(sum(map(len, kept.values())), 1) + 2, _MOST_EXCHANGES)
    while len(tried) <= most and best.reached.rows and (other := next(waiting, None)) is not None:
        if program.progress.stops(best.reached.feasible):
            break
        if key(other) not in tried:
            tried.add(key(other))
            own = attempt(other, best.reached.z, best.reached.lengths)[0]
            if own.reached.rank > best.reached.rank:
                best, kept = own, other
                waiting = exchanges(best, kept)
    if all(is_ordered(limits[i]) for i in chances) or not Dropping.suits(program, kept):
        return best
    dropping = Dropping(program, kept, best.reached) if best.reached.rows else None
    for _ in range(_MOST_PROPOSALS):
        if dropping is None or program.progress.stops(best.reached.feasible):
            break
        if (z := dropping.proposed(best.reached)) is None:
            break
        other = {i: _enough(limits[i], _ranked(limits[i], z)) for i in chances}
        own = attempt(other, z, best.reached.lengths)[0]
        best = max(best, own, key=lambda each: each.reached.rank)
        if not dropping.learns(own.reached):
            break
    return best
