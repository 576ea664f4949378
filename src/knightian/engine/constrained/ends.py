"""The scenarios at the ends of the supports in which a decision does worst.

An integral's points never reach those ends. A recourse cannot be solved at infinity, so for one an
end that a support does not have is put at a finite `reach`.
"""

from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained.scenarios import rows_of
from knightian.engine.job import Job
from knightian.integration.support import FAR, Support
from knightian.model.functions import Columns
from knightian.rules.policies import Policy

# A value beyond this stands for an end that a support does not have.
ENDLESS = 1e14
# Every variable is moved at once, so a product of two needs a second move to settle.
_SWEEPS = 2
# Up to this many corners of the supports are each tried.
_MOST_CORNERS = 1024
# The reaches that are tried in turn, in spreads. Beyond the first a normal has a chance of 1e-33.
_REACHES = np.r_[12 * 1.25 ** np.arange(6), 48 * 2.0 ** np.arange(35)]
# An end lies beyond an integral's points by this share of their range.
_BEYOND = 0.25
# This share of the way back from an end is above rounding, and far below any tolerance.
_INSIDE = 1e-13


class Ends:
    """A scenario is a row of settings, as in `Support`."""

    def __init__(self, job: Job, policy: Policy) -> None:
        self.support, self.policy = Support(job.problem, job.recipe.pilot_run), policy
        support, self.names = self.support, [*job.problem.payoff.names, *job.problem.observed]
        kinds = {job.recipe.pilot_run.entries[variable].kind for variable in support.variables}
        self.exist = bool(support.dense.any()) and "simulated" not in kinds
        self.options = [support.settings(slot) for slot in range(len(support.dense) * self.exist)]
        self.middle = np.where(support.dense, 0.0, 0.5)

    def _all(self, rows: Array, reach: float) -> tuple[Columns, Array]:
        columns, possible = self.support.scenarios(rows, self.policy, reach)
        return {name: columns[name] for name in self.names}, possible

    def at(self, rows: Array, reach: float = FAR) -> Columns:
        """Those that can happen. It is empty if none can."""
        columns, possible = self._all(rows, reach)
        return rows_of(columns, possible) if possible.any() else {}

    def just_inside(self, rows: Array) -> Array:
        """The very end never happens, and a share of an income of 0 has no value there."""
        return rows * (1 - _INSIDE * self.support.dense)

    def _moved(self, start: Array) -> tuple[Array, Array, Array]:
        """`start`, and then it with each setting of each slot. Also those slots and settings."""
        slots = np.repeat(np.arange(len(self.options)), [len(own) for own in self.options])
        rows, settings = np.tile(start, (len(slots) + 1, 1)), np.hstack(self.options)
        rows[np.arange(len(slots)) + 1, slots] = settings
        return rows, slots, settings

    def corners(self) -> Array:
        """All of them, if they are few. Convex constraints are tightest at one."""
        if prod(map(len, self.options)) > _MOST_CORNERS:
            return self.middle[None]
        return np.array(list(product(*self.options)))

    def reach(self, points: Columns) -> float | None:
        """One that lies well beyond these points, or `None` if every support has ends."""
        rows, slots, _ = self._moved(self.middle)
        rows = rows[1:][self.support.dense[slots]]
        farthest, possible = self._all(rows, FAR)
        wanted = {}
        for name, values in farthest.items():
            if values.dtype.kind in "if" and name in points:
                endless = (np.abs(values) > ENDLESS) & possible.reshape(
                    -1, *[1] * (values.ndim - 1)
                )
                low, high = points[name].min(0), points[name].max(0)
                room = _BEYOND * (high - low)
                if endless.any():
                    wanted[name] = endless, np.where(values > 0, high + room, low - room)
        for reach in _REACHES if wanted else ():
            own = self._all(rows, reach)[0]
            if all(
                (np.sign(farthest[name]) * (own[name] - edge) > 0)[endless].all()
                for name, (endless, edge) in wanted.items()
            ):
                return float(reach)
        return float(_REACHES[-1]) if wanted else None

    def tightest(self, levels: Callable[[Columns], Array], reach: float = FAR) -> Array:
        """Among these scenarios, each row of `levels` is least."""
        starts, found = self.middle[None], []
        for _ in range(_SWEEPS):
            moved = []
            for start in starts:
                rows, slots, settings = self._moved(start)
                columns, possible = self._all(rows, reach)
                if not possible.any():
                    continue
                own = levels(rows_of(columns, possible))
                table = np.full((len(own), len(rows)), np.inf)
                table[:, possible] = np.where(np.isnan(own), np.inf, own)
                found.append(rows[table.argmin(1)])
                for level in table:
                    order = np.argsort(-level[1:], kind="stable")
                    order = order[level[1:][order] < level[0]]
                    moved.append(start.copy())
                    moved[-1][slots[order]] = settings[order]
            starts = np.unique([*moved, self.middle], axis=0)
            found.append(starts)
            if len(starts) > sum(map(len, self.options)):
                break
        return np.unique(np.vstack(found), axis=0)
