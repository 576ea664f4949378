"""The end of an interior-point path: its answer, its prices and the bound that they prove."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.solvers.constrained.program import LinearPart, Part, Rows
from knightian.solvers.constrained.system import MOST_DENSE, System, dense

if TYPE_CHECKING:
    from knightian.solvers.constrained.interior import Path, Step, Visited

# A row is met if it is short by less than this share of its size.
MET = 1e-8
# The bound takes a slope below this share of the utility's for rounding error beyond these many
# lengths, so that generous bounds on the actions do not swamp it.
_LEVEL, _NEARBY = 1e-4, 10.0
# A row is wedged if, when it is eased, the actions take up less than all but this share of that.
_WEDGED = 1e-3
NOISE = 16 * np.finfo(float).eps


class Reached(NamedTuple):
    """Attributes:
    value: the utility, without rounding.
    violation: the most by which a row is short, as a share of its size.
    prices: what the utility gains for each unit by which a row of each limit is eased.
    rows: the utility and the limits at the last rounding, at its top `centre`. Their slopes
            balance at those prices.
    wedged: whether the price of a limit's element may be only one of many that balance.
    """

    z: Array
    value: float
    violation: float
    prices: list[Array]
    rows: list[Rows]
    centre: Array
    lengths: Array
    bound: Callable[[], float | None] = lambda: None
    stalled: bool = False
    wedged: Callable[[int, int], bool] = lambda limit, element: False

    @property
    def feasible(self) -> bool:
        return self.violation <= MET and self.value > -np.inf

    @property
    def rank(self) -> tuple[float, float]:
        return (0.0 if self.feasible else -self.violation, self.value)


@dataclass
class Finish:
    """The answer, from the path's last point."""

    path: "Path"
    point: "Visited"
    step: "Step"

    @cached_property
    def prices(self) -> Array:
        """Newton's own estimate, which is free of the rounding error in small slacks."""
        return np.where(self.path.equal, self.step.prices, np.maximum(self.step.prices, 0))

    def _judged(self, z: Array) -> tuple[float, float]:
        path = self.path
        levels = np.concatenate([part.at(z, 0.0).values for part in path.parts])
        short = np.where(path.equal, np.abs(levels), -levels) / path.sizes
        value = float(path.program.utility.at(z, 0.0).values[0])
        return value, float(np.nan_to_num(short, nan=np.inf).max(initial=0))

    def _snapped(self) -> Array:
        """With each action that presses on a bound exactly there, and the others moved as little as
        keeps the binding rows where they are."""
        path, point, program = self.path, self.point, self.path.program
        binding = np.abs(self.prices) * path.sizes**2 > path.unit * path.mass * point.felt.slack
        bounds = path.parts[-1]
        assert isinstance(bounds, LinearPart)
        pressed = path.split(binding)[-1] @ bounds.matrix
        z = np.where(pressed > 0, program.low, np.where(pressed < 0, program.high, point.x))
        levels = np.concatenate([part.at(point.x, 0.0).values for part in path.parts])
        wanted = np.where(path.equal | (levels < 0), -levels, 0)
        held = [
            (dense(rows.jacobian()[own]), change[own], sizes[own])
            for rows, own, change, sizes in zip(
                point.rows[1:-1], *map(path.split, (binding, wanted, path.sizes)), strict=False
            )
            if len(z) <= MOST_DENSE
        ]
        if not held:
            return z
        matrix, change, sizes = map(np.concatenate, zip(*held, strict=True))
        loose = path.lengths * (path.free & (pressed == 0))
        missed = (change - matrix @ (z - point.x)) / sizes
        correction = np.linalg.lstsq(matrix * loose / sizes[:, None], missed, MET)[0]
        return np.clip(z + loose * correction, program.low, program.high)

    def _bound(self) -> float | None:
        """Weak duality: the Lagrangian lies below its tangent plane, which is all but level."""
        path, point, program = self.path, self.point, self.path.program
        each = path.split(self.prices)
        height = point.rows[0].ceiling(np.ones(1)) + sum(
            rows.ceiling(own) for rows, own in zip(point.rows[1:-1], each, strict=False) if len(own)
        )
        slope = path.pulled(point.rows[:-1], self.prices) * path.free
        room = np.abs(np.where(slope > 0, program.high, program.low) - point.x)
        level = np.abs(slope) * path.lengths <= _LEVEL * path.unit
        room = np.where(level, np.minimum(room, _NEARBY * path.lengths), room)
        found = float(height + np.abs(slope) @ room)
        return found if found < np.inf else None

    @cached_property
    def _system(self) -> tuple[System, Array]:
        barrier, felt = self.path.barrier, self.point.felt
        return self.path.system(self.point, felt.price, barrier)

    def _wedged(self, limit: int, element: int) -> bool:
        """Where the prices are unique, the actions follow a binding row as it is eased, and its
        price stays. If something else holds them, the row goes slack and its price jumps."""
        path, point, (system, stiffness) = self.path, self.point, self._system
        part, eased = path.parts[limit], np.zeros(len(stiffness))
        assert isinstance(part, Part)
        path.split(eased)[limit].reshape(part.shape)[element] = 1
        force = stiffness * eased
        slope = -path.split(force)[limit] @ point.rows[1 + limit].jacobian()
        moves = path.moved(system, point, slope)[1]
        return bool(force @ (eased + moves) > _WEDGED * force.sum())

    def reached(self, stalled: bool) -> Reached:
        path, point = self.path, self.point
        own = Reached(
            point.x,
            *self._judged(point.x),
            path.split(self.prices)[:-2],
            list(point.rows[:-2]),
            point.x,
            path.lengths,
            cache(self._bound) if path.program.concave else lambda: None,
            stalled,
            self._wedged,
        )
        if not own.feasible:
            return own
        value, violation = self._judged(z := self._snapped())
        good = violation <= max(own.violation, NOISE) and value >= own.value - MET * path.unit
        return own._replace(z=z, value=value, violation=violation) if good else own
