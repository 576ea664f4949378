"""Which scenarios a chance gives up, as a mixed-integer program with a switch for each.

A switch lifts its scenario's row by a big M. Few scenarios may be given up, so each row is near
many that must hold, and that makes M small (Song, Luedtke and Küçükyavuz). Curved functions are
replaced by planes, as in `integers`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.solvers.constrained.interior import Reached
from knightian.solvers.constrained.master import Master, Switched
from knightian.solvers.constrained.measures import CHANCE_ROUNDING, Quantile
from knightian.solvers.constrained.program import Part, Program
from knightian.solvers.constrained.system import dense
from knightian.trace.margins import SURE

# Branching helps where up to this many scenarios are given up, for that many numbers of action.
_MOST_DROPPED, _MOST_NUMBERS = 60, 64
# Only the tightest scenarios have a switch: those that are given up and this many more. That many
# more again have a row.
_MORE_SWITCHES, _MORE_ROWS = 32, 80
# The work of a program, as in `master`.
_WORK = 5e5
# The actions stay within this many of the longest length, which bounds M.
_REACH = 2.0
# A gain below this share of the utility's size is not worth another program.
_GAIN = 1e-6


def _least(slopes: Array, low: Array, high: Array, sums: list[tuple[Array, float]]) -> Array:
    """A floor on slopes·z in a box where each a·z is b. It is exact on a simplex."""

    def boxed(own: Array) -> Array:
        return np.minimum(own * low, own * high).sum(-1)

    found = boxed(slopes)
    for a, b in sums:
        price = (slopes[..., a != 0] / a[a != 0]).min(-1, keepdims=True)
        found = np.maximum(found, boxed(slopes - price * a) + price[..., 0] * b)
    return found


class Dropping:
    """`chances` are the program's limits that are chances, each with the scenarios that it keeps at
    the answer `best`."""

    def __init__(self, program: Program, chances: Mapping[int, Array], best: Reached) -> None:
        self.program, self.kept, self.origin = program, chances, best
        self.others = [i for i in range(len(program.limits)) if i not in chances]
        rest = replace(program, limits=tuple(program.limits[i] for i in self.others))
        self.master = Master(rest, self._without(best), _WORK)
        self.reach = _REACH * np.maximum(best.lengths, np.abs(best.z)).max() + 0 * best.z
        self.box = (
            np.maximum(program.low, best.z - self.reach),
            np.minimum(program.high, best.z + self.reach),
        )
        self.points = [best.z]

    @staticmethod
    def suits(program: Program, chances: Mapping[int, Array]) -> bool:
        """Whether the choice is small, and planes lie above all the functions."""
        parts = [program.limits[i] for i in chances]
        rest = (own for own in (program.utility, *program.limits) if own not in parts)
        dropped = sum(
            int(np.count_nonzero(_baseline(part))) - len(kept)
            for part, kept in zip(parts, chances.values(), strict=True)
        )
        return (
            0 < dropped <= _MOST_DROPPED
            and len(program.low) <= _MOST_NUMBERS
            and not program.utility.term.nested
            and all(own.concave for own in rest)
            and all(own.term.concave for own in parts)
        )

    def _without(self, at: Reached) -> Reached:
        return at._replace(rows=[at.rows[0], *(at.rows[1 + i] for i in self.others)])

    def learns(self, at: Reached) -> bool:
        """Take planes at the best actions for some choice of scenarios. It returns whether any of
        the functions is curved, so that they tell something new."""
        if at.rows:
            self.master.planes(self._without(at))
        rest = self.master.program
        straight = all(own.affine for own in (rest.utility, *rest.limits))
        return not straight or not all(self.program.limits[i].term.affine for i in self.kept)

    @property
    def _sums(self) -> list[tuple[Array, float]]:
        return [
            (a, b)
            for matrix, lower, upper, _ in self.master.blocks
            for a, b in zip(dense(matrix[lower == upper]), lower[lower == upper], strict=True)
            if a.any()
        ][:1]

    def _planes(self, part: Part, rows: Array) -> Iterator[tuple[Array, Array]]:
        """The slopes and the offsets of these scenarios' margins, at each point so far."""
        index = part.index[rows] if len(part.index) > 1 else part.index
        own = Part(part.term.take(rows), index)
        for z in self.points[: 1 if part.term.affine else None]:
            own.calibrate(z, self.origin.lengths)
            at = own.at(z, 0.0)
            slopes = dense(at.jacobian())
            yield slopes, at.values - slopes @ z

    def _switched(self, place: int) -> Switched:
        from scipy import sparse

        part, kept = self.program.limits[place], self.kept[place]
        quantile, chances = part.measure, _baseline(part)
        assert isinstance(quantile, Quantile)
        # Under doubt the worst case of an event follows from its chance, so no more is given up.
        spare = 1 - (quantile.level if quantile.chance.linear else chances[kept].sum())
        margins = np.broadcast_to(part.values(self.origin.z)[0], chances.shape)
        spare += CHANCE_ROUNDING - chances[margins < -SURE / 2].sum()
        rows = np.flatnonzero((chances > 0) & (np.abs(margins) < SURE / 2))
        count = min(int(np.count_nonzero(chances)) - len(kept) + _MORE_SWITCHES, len(rows))
        rows = rows[np.argsort(margins[rows], kind="stable")][: count + _MORE_ROWS]
        chances = chances[rows]
        found = [(np.zeros((1, len(self.reach))), -chances[None, :count], np.array([-spare]))]
        for slopes, offsets in self._planes(part, rows):
            # How low a row can be while another holds. Of enough others, one must.
            floors = _least(slopes[:count, None] - slopes, *self.box, self._sums)
            floors += offsets[:count, None] - offsets
            order = np.argsort(-floors, axis=1)
            enough = np.cumsum(chances[order], 1) > spare
            floor = np.take_along_axis(floors, order, 1)[np.arange(count), enough.argmax(1)]
            alone = _least(slopes[:count], *self.box, self._sums) + offsets[:count]
            floor = np.maximum(np.where(enough[:, -1], floor, -np.inf), alone)
            found.append((slopes, np.eye(len(rows), count) * np.maximum(-floor, 0), -offsets))
        matrix, switches, least = map(np.concatenate, zip(*found, strict=True))
        return Switched(sparse.csr_array(matrix), sparse.csr_array(switches), least)

    def proposed(self, best: Reached) -> Array | None:
        """Actions that seem to be better than these."""
        from scipy import sparse

        self.master.work = _WORK
        matrices, switches, least = zip(*map(self._switched, self.kept), strict=True)
        more = Switched(sparse.vstack(matrices), sparse.block_diag(switches), np.concatenate(least))
        found = self.master.best(self.reach, True, more)
        value = best.value if best.feasible else -np.inf
        if found.x is None or -found.objective <= value + _GAIN * self.program.utility.sizes[0]:
            return None
        self.points.append(z := found.x[: len(self.reach)])
        return z


def _baseline(part: Part) -> Array:
    assert part.measure is not None
    return part.measure.baseline
