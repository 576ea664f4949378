"""A program that is not convex is solved from several starts."""

from collections.abc import Callable

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.solvers.constrained import finish
from knightian.solvers.constrained.interior import FINE, Reached
from knightian.solvers.constrained.program import Program

# Of this many scattered points, the best few are started from, and as many others.
_SCATTERED, _BEST = 256, 6
# A larger program gets fewer starts: about this many numbers in a pass, over all of them.
_EFFORT = 3e5
# More rounding than this would pull every start to one peak, and less is not needed to rank them.
_SCOUTING = FINE._replace(first=1e-3, last=1e-5, centred=1.0)
# Points are scattered over a box this many times the first answer's lengths, and over the actions'
# own bounds unless those are that many times wider.
_AROUND, _GENEROUS = 4.0, 1e3
# However dear they are, two of the best points are followed and two at random.
_FEWEST = 4
# Scouts are rough, so those that miss by up to this many times their precision rank by value.
_AS_FEASIBLE = 100


def best(
    program: Program,
    start: Array,
    lengths: Array,
    solver: Callable[[Program, Array, Array], Reached],
) -> Reached:
    """A quantile is searched as if it were concave, since it is smooth and usually is."""
    parts = program.utility, *program.limits
    first = solver(program, start, lengths)
    if all(own.affine or (own.term.concave and not np.any(own.equal)) for own in parts):
        return first
    if (
        not (program.free & ~program.whole).any()
        and program.utility.term.concave
        and first.feasible
    ):
        return first
    rng, low, high = np.random.default_rng(0), program.low, program.high
    reach = _AROUND * np.maximum(first.lengths, np.median(first.lengths))
    wide = (high - low > _GENEROUS * reach) | (np.arange(_SCATTERED) % 2 == 0)[:, None]
    low = np.where(wide, np.maximum(low, first.z - reach), low)
    high = np.where(wide, np.minimum(high, first.z + reach), high)
    numbers = max(len(own.measure.baseline) for own in parts if own.measure) * len(parts[0].index.T)
    count = int(np.clip(_EFFORT / max(numbers, len(start) ** 2), _FEWEST, 2 * _BEST))
    points = (low + rng.random(low.shape) * (high - low))[: count * _SCATTERED // (2 * _BEST)]
    ranked = sorted(points, key=lambda z: _rank(program, z), reverse=True)
    scouts = []
    for z in [*ranked[: count // 2], *points[: count // 2]]:
        if program.progress.stops(first.feasible):
            break
        try:
            scouts.append(finish.solve(program, z, first.lengths, _SCOUTING))
        except ConvergenceError:
            if first.feasible:
                raise
    scouts.sort(
        key=lambda own: (-max(own.violation, _SCOUTING.last * _AS_FEASIBLE), own.value),
        reverse=True,
    )
    close = (
        finish.solve(program, own.z, own.lengths, FINE._replace(first=_SCOUTING.last))
        for own in scouts[:2]
    )
    finished = (
        solver(program.fixed(np.round(own.z)), own.z, own.lengths)
        if (program.whole & program.free).any()
        else own
        for own in close
    )
    return max([first, *finished], key=lambda own: own.rank)


def _rank(program: Program, z: Array) -> tuple[float, float]:
    short = [np.max(-own.at(z, 0.0).values / own.sizes, initial=0) for own in program.limits]
    value = program.utility.at(z, 0.0).values[0]
    return -float(np.nan_to_num(sum(short), nan=np.inf)), float(np.nan_to_num(value, nan=-np.inf))
