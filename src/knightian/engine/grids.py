"""The cells on which a rule in one or two continuous signals is tabulated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knightian.backend import Array
from knightian.engine.job import Job
from knightian.engine.signals import quantiles, sample
from knightian.integration.plan import Block, Plan
from knightian.integration.recipe import Recipe
from knightian.objective import passes
from knightian.objective.objective import Objective
from knightian.rules.policies import Curve
from knightian.rules.signals import Axis, Signal

_FIRST_CELLS = {1: 96, 2: 32}
_MOST_CELLS = {1: 512, 2: 44}
# The grid reaches every point with a log-weight above this, a chance of about 1e-11.
_FELT = -25
# A normal's mean and one deviation each way. Cells are nearly even out to this share of that range.
_BULK, _EVEN = np.array([0.16, 0.5, 0.84]), 0.75
# Tails of this mass are trimmed, if that leaves more than so many cells for the spline. A cell
# below the last share of the heaviest is lost in V's rounding, so its action was never fitted.
_TAIL, _FEWEST_KEPT, _UNREACHED = 1e-10, 3, 1e-14
_LONGER_TAILS = 1e-6, 1e-4, 1e-2
# A cell is split if its need is this share of the greatest, and more than rounding.
_MARKED, _LEAST_NEED = 0.02, 1e-12
# A few marked cells suggest a jump, so they are cut in more parts, if that adds only so many.
_MANY_PARTS, _MOST_ADDED = 8, 100
# Every cell is integrated apart, so the points for a fit on cells need be no finer than this. In
# two signals the cells are many more, and wider.
_FINEST_ONE, _FINEST_TWO = 1e-5, 1e-3


def tolerance(recipe: Recipe, axes: Sequence[Axis]) -> float:
    """That of the points on which a table is fitted."""
    return max(recipe.tolerance, _FINEST_ONE if len(axes) == 1 else _FINEST_TWO)


def _extent(block: Block, signals: Sequence[Signal]) -> Array:
    felt = np.broadcast_to(block.points.logp > _FELT, block.shape)
    values = [
        np.broadcast_to(signal.read(block.columns, 2), block.shape)[felt] for signal in signals
    ]
    return np.array([[own.min(), own.max()] for own in values])


def grid(
    job: Job, plan: Plan, signals: Sequence[Signal], old: Sequence[Axis] = ()
) -> tuple[Axis, ...]:
    """Cells that are even across the bulk of each signal and widen into its tails, as far as any
    θ sends it. An `old` grid is only widened."""
    extents = np.array(job.workers.over(plan, _extent, signals))
    columns, weights = sample(job, plan)
    axes = []
    for number, signal in enumerate(signals):
        low, middle, high = quantiles(signal.read(columns, 1), weights, _BULK)
        ends = np.array([extents[:, number, 0].min(), extents[:, number, 1].max()])
        spread = _EVEN * (high - low) or np.ptp(ends) or 1.0
        stretched = np.arcsinh(np.arcsinh((ends - middle) / spread) / 2)
        edges = middle + spread * np.sinh(
            2 * np.sinh(np.linspace(stretched[0], stretched[1], _FIRST_CELLS[len(signals)] + 1))
        )
        if old:
            kept = old[number].edges
            below, above = (
                edges[:-1] + np.diff(edges) / 2 < kept[0],
                edges[1:] - np.diff(edges) / 2 > kept[-1],
            )
            edges = np.r_[edges[:-1][below], kept, edges[1:][above]]
        axes.append(Axis(signal.name, signal.component, edges))
    return tuple(axes)


@dataclass(frozen=True)
class Tabulation:
    """A table over continuous signals, with the weight of each cell under the baseline and the
    worst case together. Both have the shape of the cells."""

    curve: Curve
    table: Array
    mass: Array

    @classmethod
    def of(cls, objective: Objective, params: Array, curve: Curve) -> "Tabulation":
        baseline, worst = np.exp(objective.plan.prior.logp), objective.survey(params).rows.weights
        shared = objective.form, objective.operators[1], params
        mass = objective.workers.total(
            objective.plan,
            passes.masses,
            *shared,
            each=lambda rows: (baseline[rows], worst[rows]),
        )
        return cls(curve, params.reshape(*curve.cells.shape, -1), mass.reshape(curve.cells.shape))

    def _along(self, array: Array, number: int) -> Array:
        return array.sum(tuple(i for i in range(self.mass.ndim) if i != number))

    def trimmed(self, tail: float = _TAIL) -> Curve:
        """The rule without its farthest cells, whose actions the edge of the prior's grid bends."""
        from scipy.ndimage import distance_transform_edt

        cells, table, mass, axes = self.curve.cells, self.table, self.mass, []
        for number, axis in enumerate(cells.axes, start=1):
            own = self._along(self.mass, number)
            kept = np.flatnonzero((np.cumsum(own) > tail) & (np.cumsum(own[::-1])[::-1] > tail))
            kept = kept if len(kept) > _FEWEST_KEPT else np.arange(len(own))
            table, mass = table.take(kept, number), mass.take(kept, number)
            axes.append(replace(axis, edges=axis.edges[kept[0] : kept[-1] + 2]))
        # A cell that is all but never reached takes its action from the nearest that is.
        for own, weights in zip(table, mass, strict=True):
            nearest = distance_transform_edt(
                weights < _UNREACHED * weights.max(), return_distances=False, return_indices=True
            )
            own[:] = own[tuple(nearest)]
        return Curve(
            self.curve.space, replace(cells, axes=tuple(axes)), table.reshape(-1, table.shape[-1])
        )

    def shortened(self) -> Iterator[Curve]:
        """With ever more of the tails left to straight lines. Where the utility is all but level, a
        cell's action is arbitrary, and may send the rule beyond it into a breakdown."""
        return map(self.trimmed, _LONGER_TAILS)

    def refined(self) -> tuple[Axis, ...]:
        """The grid, cut finer where the rule jumps or bends and the signal is likely."""
        space, axes = self.curve.space, []
        stepped = space.integer | space.lottery
        mean = np.tensordot(self.mass, self.table, self.mass.ndim) / self.mass.sum()
        spread = np.sqrt(np.tensordot(self.mass, (self.table - mean) ** 2, self.mass.ndim)) + 1e-300
        for number, axis in enumerate(self.curve.cells.axes, start=1):
            table, mass = (
                np.moveaxis(self.table / spread, number, -2),
                np.moveaxis(self.mass, number, -1),
            )
            rise, gaps = np.diff(table, axis=-2), np.diff(axis.centres)[:, None]
            turn = np.abs(np.diff(rise / gaps, axis=-2)) * np.minimum(gaps[1:], gaps[:-1])
            rough = np.where(stepped, np.abs(rise[..., 1:, :]) + np.abs(rise[..., :-1, :]), turn)
            need = np.pad(
                (mass[..., 1:-1] * (rough**2).sum(-1)).reshape(-1, len(gaps) - 1).sum(0), 1
            )
            parts = np.where(need > _MARKED * need.max() + _LEAST_NEED, 2, 1)
            room = _MOST_CELLS[len(self.curve.cells.axes)] - len(parts)
            parts[np.argsort(-need)[max(room, 0) :]] = 1
            if 0 < (parts > 1).sum() * (_MANY_PARTS - 1) <= min(room, _MOST_ADDED):
                parts = np.where(parts > 1, _MANY_PARTS, 1)
            cuts = [
                np.linspace(a, b, n, endpoint=False)
                for a, b, n in zip(axis.edges, axis.edges[1:], parts, strict=False)
            ]
            axes.append(replace(axis, edges=np.r_[*cuts, axis.edges[-1]]))
        return tuple(axes)
