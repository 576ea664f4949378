"""Follows an interior-point path to its end: its answer, its prices and the bound that they
prove."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from knightian.backend import Array
from knightian.solvers.constrained.interior import (
    FINE,
    MET,
    NOISE,
    Path,
    Precision,
    Reached,
    Step,
    Visited,
)
from knightian.solvers.constrained.program import LinearPart, Part, Program
from knightian.solvers.constrained.system import MOST_DENSE, System, dense

# A bound within this share of the utility's size is not worth tightening.
_TIGHT = 1e-7
_BLUNT = Precision(first=1e-4, last=1e-6)
# The bound takes a slope below this share of the utility's for rounding error beyond these many
# lengths, so that generous bounds on the actions do not swamp it.
_LEVEL, _NEARBY = 1e-4, 10.0
# A row is wedged if, when it is eased, the actions take up less than all but this share of that.
_WEDGED = 1e-3


def solve(program: Program, start: Array, lengths: Array, precision: Precision = FINE) -> Reached:
    """The top, from a start within the bounds and about how large each entry is. Whole numbers
    are not heeded."""
    found = Path(program, start, lengths, precision).followed(_reached)

    def bound() -> float | None:
        own = found.bound()
        if not program.concave or not found.feasible:
            return own
        if own is not None and own - found.value <= _TIGHT * program.utility.sizes[0]:
            return own
        # At the sharpest corners the slopes are mostly rounding error. Blunter ones also bound it.
        other = Path(program, found.z, found.lengths, _BLUNT).followed(_reached).bound()
        return min((each for each in (own, other) if each is not None), default=None)

    return found._replace(bound=cache(bound))


def _reached(path: Path, point: Visited, step: Step, stalled: bool) -> Reached:
    return Finish(path, point, step).reached(stalled)


@dataclass
class Finish:
    """The answer, from the path's last point."""

    path: Path
    point: Visited
    step: Step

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
