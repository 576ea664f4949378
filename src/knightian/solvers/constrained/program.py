"""A utility and its constraints as functions of one vector, which holds an action for each cell."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.measures import Measure, Quantile
from knightian.solvers.constrained.system import System, dense
from knightian.solvers.constrained.terms import Term, felt
from knightian.trace.jacobians import finite


class Rows(NamedTuple):
    """Some functions of the vector, near one point.

    Attributes:
        jacobian: dense or sparse.
        bend: adds minus the Hessian of their sum at some prices to a system.
        ceiling: the height of a plane with that sum's slope, which is above the unrounded sum.
        weights: for a measure, its slope in each scenario's value.
    """

    values: Array
    jacobian: Callable[[], Any]
    bend: Callable[[System, Array], None]
    ceiling: Callable[[Array], float]
    weights: Array = EMPTY


@dataclass(eq=False)
class Part:
    """A function that must be at least `bound`, or `equal` to it. With a `measure` that is one row.
    Without, there is one for each element in each scenario.

    Attributes:
        index: where each scenario's actions are in the vector.
        mass: the chance of each scenario's cell, to which the prices of its rows are in proportion.
        crowd: how many scenarios share that cell.
        give: how many times more readily than others its rows are broken.
    """

    term: Term
    index: Array
    measure: Measure | None = None
    bound: Numbers = 0.0
    equal: Array | bool = False
    mass: Numbers = 1.0
    crowd: Numbers = 1.0
    give: float = 1.0
    # How much each row changes over the actions' lengths.
    sizes: Array = field(default_factory=lambda: EMPTY, init=False)
    shape: tuple[int, ...] = field(default=(), init=False)

    @property
    def concave(self) -> bool:
        if np.any(self.equal):
            return self.affine
        return self.term.concave and (self.measure is None or self.measure.concave)

    @property
    def affine(self) -> bool:
        return self.term.affine and (self.measure is None or self.measure.linear)

    def values(self, z: Array, rounding: float = 0.0) -> Array:
        return self.term.at(z[self.index], rounding).values

    def calibrate(self, z: Array, lengths: Array) -> None:
        sizes = self.term.calibrate(z[self.index], lengths[self.index[0]])
        if self.measure is not None:
            self.shape, sizes = (1, 1), (sizes @ self.measure.baseline if sizes.size > 1 else sizes)
        else:
            self.shape = np.broadcast_shapes(self.values(z).shape, (len(self.index),))
            sizes = np.maximum(sizes, np.median(sizes, 1, keepdims=True))
        sizes = self.flat(sizes)
        self.sizes = np.where(sizes > 0, sizes, self.sizes if self.sizes.size else 1.0)
        if isinstance(self.measure, Quantile):
            self.measure.calibrate(self.values(z)[0], self.sizes[0])

    def reach(self, z: Array, lengths: Array) -> Array:
        bound = self.bound if self.measure is None else None
        return self.term.reach(lengths[self.index[0]], z[self.index], bound).min(0, initial=np.inf)

    def flat(self, array: Numbers) -> Array:
        """A number for each row."""
        return np.broadcast_to(array, self.shape).ravel()

    def _placed(self, slopes: Array, count: int, size: int) -> Any:
        """The slopes in the vector, with a row for each element in each of `count` scenarios."""
        shape = len(slopes), count, slopes.shape[2]
        slopes = np.broadcast_to(slopes, shape)
        if len(self.index) == 1 and size == shape[2]:
            return slopes.reshape(-1, size)
        from scipy import sparse

        used = slopes.any(1, keepdims=True)
        kept, starts = np.broadcast_to(used, shape), np.repeat(used.sum(-1), count).cumsum()
        entries = slopes[kept], np.broadcast_to(self.index, shape)[kept], np.r_[0, starts]
        return sparse.csr_array(entries, shape=(len(starts), size))

    def at(self, z: Array, rounding: float) -> Rows:
        local, size = self.term.at(z[self.index], rounding), len(z)
        count = self.shape[1] if self.measure is None else len(self.measure.baseline)

        @cache
        def placed() -> Any:
            if not self.term.affine:
                return self._placed(finite(local.slopes()), count, size)
            if "_jacobian" not in vars(self):
                self._jacobian = self._placed(local.slopes(), count, size)
            return self._jacobian

        def summed(weights: Array) -> Array:
            weights = weights.reshape(-1, count)
            return weights.sum(1, keepdims=True) if local.values.shape[1] == 1 else weights

        def own_bend(system: System, weights: Array) -> None:
            if local.bend is not None:
                apart = len(self.index) > 1
                system.add(self._blocks(finite(local.bend(summed(weights), apart)), size))

        if self.measure is None:
            values = self.flat(local.values - self.bound)
            return Rows(values, placed, own_bend, lambda p: p @ values + local.slack(summed(p)))
        measured = self.measure.at(local.values[0], rounding * self.sizes[0])

        def bend(system: System, prices: Array) -> None:
            own_bend(system, prices[0] * measured.weights)
            diagonal, vectors, grams = measured.bend()
            for own, gram in grams:
                system.add(prices[0] * finite(gram(placed()[own])))
            if diagonal is not None:
                system.add_squares(prices[0] * finite(diagonal), placed())
            for factors, rows in vectors:
                system.add_vectors(prices[0] * finite(factors), rows @ placed())

        def ceiling(prices: Array) -> float:
            own = measured.ceiling() + local.slack(summed(measured.weights))
            return float(prices[0] * (own - self.bound))

        slope = cache(lambda: (measured.weights @ placed())[None])
        return Rows(np.array([measured.value - self.bound]), slope, bend, ceiling, measured.weights)

    def _blocks(self, blocks: Array, size: int) -> Any:
        if len(self.index) == 1 and size == len(blocks):
            return blocks
        from scipy import sparse

        blocks = np.broadcast_to(blocks, (len(self.index), *blocks.shape[-2:]))
        i, j = np.nonzero(blocks.any(0))
        places = self.index[:, i].ravel(), self.index[:, j].ravel()
        return sparse.csr_array((blocks[:, i, j].ravel(), places), shape=(size, size))


@dataclass(eq=False)
class LinearPart:
    """The rows `matrix·z ≥ bound`, which the action sets themselves impose. They have what a `Part`
    has. With no `give`, they are never broken."""

    matrix: Any
    bound: Array
    equal: Array
    mass: Array
    give: float = 1.0
    sizes: Array = field(default_factory=lambda: EMPTY, init=False)
    crowd, measure, concave, affine = 1.0, None, True, True

    def calibrate(self, z: Array, lengths: Array) -> None:
        self.sizes = abs(self.matrix) @ lengths + np.finfo(float).tiny ** 0.25

    def flat(self, array: Numbers) -> Array:
        return np.broadcast_to(array, len(self.bound))

    def at(self, z: Array, rounding: float) -> Rows:
        values = self.matrix @ z - self.bound
        return Rows(values, lambda: self.matrix, lambda *_: None, lambda prices: prices @ values)


def one_sided(matrix: Any, lower: Array, upper: Array, mass: Array) -> LinearPart:
    """From `lower ≤ matrix·z ≤ upper`."""
    from scipy import sparse

    equal = lower == upper
    rows = np.r_[np.flatnonzero(lower > -np.inf), np.flatnonzero((upper < np.inf) & ~equal)]
    signs = np.where(np.arange(len(rows)) < (lower > -np.inf).sum(), 1.0, -1.0)
    own = matrix[rows] * signs[:, None]
    own = own if isinstance(own, np.ndarray) else sparse.csr_array(own)
    return LinearPart(own, np.where(signs > 0, lower[rows], -upper[rows]), equal[rows], mass[rows])


@dataclass(frozen=True, eq=False)
class Program:
    """Attributes:
    sets: the linear constraints of the action sets.
    mass: the chance of each entry's cell.
    coordinate: which coordinate of the actions each entry is.
    """

    utility: Part
    limits: tuple[Part, ...]
    sets: LinearPart
    low: Array
    high: Array
    whole: Array
    mass: Array
    coordinate: Array
    progress: Deadline

    @property
    def concave(self) -> bool:
        """Whether it is proved to be a convex program, but for its whole numbers."""
        return all(part.concave for part in (self.utility, *self.limits))

    @property
    def free(self) -> Array:
        return self.low < self.high

    def bounds(self) -> LinearPart:
        from scipy import sparse

        eye = sparse.eye_array(len(self.low), format="csr")
        low, high = np.where(self.free, self.low, -np.inf), np.where(self.free, self.high, np.inf)
        shared = isinstance(self.sets.matrix, np.ndarray)
        return replace(one_sided(dense(eye) if shared else eye, low, high, self.mass), give=0.0)

    def fixed(self, z: Array) -> "Program":
        """With the whole numbers at these values."""
        low, high = (np.where(self.whole, z, end) for end in (self.low, self.high))
        return replace(self, low=low, high=high, whole=np.zeros_like(self.whole))

    def least_lengths(self, z: Array, lengths: Array) -> Array:
        """Those at which the utility or a limit feels each entry, once they are calibrated."""
        reach = np.min([part.reach(z, lengths) for part in (self.utility, *self.limits)], 0)
        return felt(reach[self.coordinate], self.high - self.low)

    def magnitudes(self, z: Array) -> Array:
        """For each entry, the mean size of its coordinate over the cells."""
        total = np.bincount(self.coordinate, self.mass * np.abs(z))
        return (total / np.bincount(self.coordinate, self.mass))[self.coordinate]
