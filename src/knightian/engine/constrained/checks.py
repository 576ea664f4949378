"""How a decision stands against each constraint, on points of that constraint's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import scenarios
from knightian.engine.job import Job
from knightian.memo import Memo
from knightian.model.constraints import Limit
from knightian.model.functions import Columns, Function
from knightian.model.scenarios import item
from knightian.rules.policies import Policy

# A bound is met if it is missed by less than this share of the function's size.
MET = 3e-8


class Reading(NamedTuple):
    """For each row: the signed function's value, what it may miss its bound by, and how far the
    integral may be off. For `Always`, `where` holds each row's tightest scenario."""

    levels: Array
    allowed: Array
    errors: Array
    where: Columns

    def but(self, rows: Array, other: "Reading") -> "Reading":
        """With the rows that are marked taken from another."""
        both = scenarios.joined([self.where, other.where])
        where = scenarios.rows_of(both, np.arange(len(rows)) + rows * len(rows))
        levels, allowed, errors = (
            np.where(rows, *own) for own in zip(other[:3], self[:3], strict=True)
        )
        return Reading(levels, allowed, errors, where)


@dataclass(frozen=True, eq=False)
class Check:
    """A constraint as rows: each says that `sign` times an `element` is at least `bound`, or is
    `equal` to it."""

    job: Job
    limit: Limit
    titles: list[str]
    element: Array
    sign: Array
    bound: Array
    equal: Array
    # The chance that asks for certainty, and whose event has this function as its margin.
    stands_for: "Check | None" = None
    # What has been worked out, which copies with other bounds share.
    memo: Memo = field(default_factory=Memo)

    @property
    def function(self) -> Function:
        return self.limit.function

    @property
    def actions(self) -> set[str]:
        return self.job.problem.actions.keys() & set(self.function.names)

    @property
    def variables(self) -> list[str]:
        return [name for name in self.function.names if name not in self.actions]

    @property
    def picks(self) -> Array:
        return self.sign[:, None] * (self.element[:, None] == np.arange(len(self.titles)))

    @property
    def nearly_certain(self) -> float:
        """The level at which a chance counts as certainty."""
        return 1.0

    def read(self, policy: Policy) -> Reading:
        raise NotImplementedError

    def sizes(self, policy: Policy, reading: Reading) -> Array:
        """About how much each row could change."""
        return np.where(self.bound != 0, np.abs(self.bound), np.abs(reading.levels) + 1)

    def shortfalls(self, reading: Reading) -> Array:
        short = self.bound - reading.levels
        return np.where(np.isnan(short), np.inf, np.where(self.equal, np.abs(short), short))

    def broken(self, reading: Reading) -> Array:
        return self.shortfalls(reading) > reading.allowed

    def eased(self, row: int, amount: float) -> "Check":
        return replace(self, bound=self.bound - amount * (np.arange(len(self.bound)) == row))

    def part(self, rows: Array) -> Self:
        """Only these rows."""
        each = {name: getattr(self, name)[rows] for name in ("element", "sign", "bound", "equal")}
        return replace(self, memo=Memo(), **each)

    def turned(self, rows: Array) -> "Check":
        """With no equalities, and with these rows as bounds on the other side."""
        sign = np.where(rows, -1, 1)
        bound, equal = sign * self.bound, np.zeros(len(sign), bool)
        return replace(self, memo=Memo(), sign=sign * self.sign, bound=bound, equal=equal)


def example_of(job: Job, relaxed: bool = False) -> Columns:
    """One ordinary scenario, with the actions at their centre."""
    space, pilot = job.problem.payoff.space, job.recipe.pilot_run.sample
    actions = {
        name: (action.relaxed() if relaxed else action).column(
            space.centre[None, space.slices[name]]
        )
        for name, action in space.actions.items()
    }
    return scenarios.rows_of(pilot, slice(1)) | actions


def plainly(job: Job, function: Function) -> Any:
    example = example_of(job)
    return function.one({name: item(example[name][0]) for name in function.names}, True)


def meets(checks: Sequence[Check], policy: Policy) -> bool:
    return not any(check.broken(check.read(policy)).any() for check in checks)
