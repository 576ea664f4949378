"""Whole numbers, by Duran and Grossmann's outer approximation.

Planes above the utility and the constraints go to a mixed-integer program. Its whole numbers are
completed by the best continuous ones, where the next planes are taken. If the program is not
convex the planes may cut off too much, so the answer is then feasible but has no bound.
"""

from collections.abc import Sequence

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.solvers.constrained import finish
from knightian.solvers.constrained.interior import FINE, MET, Precision, Reached
from knightian.solvers.constrained.master import Master
from knightian.solvers.constrained.program import Program
from knightian.solvers.constrained.scenariowise import Scenariowise

_MOST_ROUNDS = 100
# The share of the utility's size to which the bound must meet the value.
_CLOSED = 1e-8
# The planes hold a search within this many lengths, which is further than any optimum lies.
_REACH = 1e4
# The rounds among the nearest numbers only gather planes, and prove no bound.
_NEAR_ROUNDS = _MOST_ROUNDS // 10


def solve(program: Program, start: Array, lengths: Array, precision: Precision = FINE) -> Reached:
    """The top, with the whole numbers whole."""
    relaxed = finish.solve(program, start, lengths, precision)
    if not (program.whole & program.free).any() or not relaxed.feasible:
        return relaxed
    lengths = np.where(program.whole, np.maximum(relaxed.lengths, 1), relaxed.lengths)
    master, unit = Master(program, relaxed), float(program.utility.sizes[0])
    tried: dict[bytes, Reached] = {}

    def attempt(z: Array) -> bool:
        """Whether these whole numbers are new."""
        z = np.where(program.whole, np.round(z) + 0.0, z)
        if (key := z[program.whole].tobytes()) in tried:
            return False
        tried[key] = finish.solve(program.fixed(z), z, lengths, precision)
        master.planes(tried[key])
        return True

    def best() -> Reached:
        return max(tried.values(), key=lambda own: own.rank)

    attempt(relaxed.z)
    far, bound = _REACH * np.maximum(lengths, lengths.max()), np.inf
    # Among few planes the program's answers are wild, so it first keeps to the nearest numbers.
    curved = not all(part.affine for part in (program.utility, *program.limits))
    for reach in [np.where(program.whole, 1.0, far)] * curved + [far]:
        for _ in range(_MOST_ROUNDS if reach is far else _NEAR_ROUNDS):
            if program.progress.stops(best().feasible):
                break
            found = master.best(reach, best().feasible)
            bound = min(bound, -found.bound) if reach is far else bound
            if found.x is None:
                program.progress.stops(best().feasible)
                break
            closed = best().feasible and -found.bound - best().value <= _CLOSED * unit
            if closed or not attempt(found.x[:-1]) or master.work <= 0:
                break
    own = best()

    def proved() -> float | None:
        loose = relaxed.bound()
        return None if loose is None else max(min(bound, loose), own.value)

    return own._replace(bound=proved, stalled=own.stalled or (not own.feasible and bound > -np.inf))


def one_scenario(recourse: Scenariowise, whole: Array) -> Array:
    """The best actions in a single scenario, by Kelley's planes, from those that it has now.
    `whole` are the places among its own coordinates."""
    own, actions = recourse.own, recourse.actions.copy()
    blocks: list[Sequence[Array]] = []
    best, top = actions[:, 0].copy(), -np.inf
    reach = _REACH * recourse.lengths[own].max() * recourse.scale[0]
    for count in range(_MOST_ROUNDS):
        utility, limits, levels = recourse.plain(actions)
        worth, y = float(np.ravel(recourse.worth(utility))[0]), actions[own, 0]
        short = np.where(recourse.equal, np.abs(levels), -levels) / recourse.sizes
        if count and worth > top and short.max(initial=0) <= MET:
            best, top = actions[:, 0].copy(), worth
        each = zip(recourse.utility, utility, strict=True)
        slope = sum(price * local.slopes()[0, 0, own] for (_, price), local in each)
        rows = np.vstack([local.slopes()[:, 0, own] for local in limits])
        least = rows @ y - levels[:, 0]
        blocks.append(
            (np.c_[rows, 0 * least], least, np.where(recourse.equal[:, 0], least, np.inf))
        )
        blocks.append((np.r_[slope, -1][None], np.r_[slope @ y - worth], np.r_[np.inf]))
        matrix, lower, upper = map(np.concatenate, zip(*blocks, strict=True))
        found = linear.minimise(
            np.r_[0 * y, -1],
            matrix,
            lower,
            upper,
            np.r_[np.maximum(recourse.space.low[own], y - reach), -np.inf],
            np.r_[np.minimum(recourse.space.high[own], y + reach), np.inf],
            np.r_[whole, False],
        )
        if found.x is None or -found.objective - top <= _CLOSED * recourse.unit:
            break
        actions[own, 0] = found.x[:-1]
        if recourse.affine:
            return actions[:, 0]
    return best if top > -np.inf else actions[:, 0]
