"""How a decision stands against each constraint, on points of that constraint's own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from knightian.backend import Array
from knightian.doubts import KL, Nested
from knightian.engine.constrained import derived, scenarios
from knightian.engine.constrained.ends import Ends
from knightian.engine.job import Job
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.integration.points import IMPOSSIBLE
from knightian.integration.support import FAR, Support
from knightian.memo import Memo, Slot
from knightian.model.constraints import Expected, Limit
from knightian.model.functions import Columns, Function, describe
from knightian.model.scenarios import item
from knightian.objective.accuracy import NO_PARAMETERS, Assessment
from knightian.objective.forms import Given
from knightian.objective.objective import Objective
from knightian.rules.policies import Carried, Policy
from knightian.rules.sheltered import Sheltered
from knightian.rules.staged import Staged
from knightian.solvers.constrained.measures import CHANCE_ROUNDING
from knightian.solvers.constrained.scenariowise import evened
from knightian.trace.graph import Node
from knightian.trace.margins import is_truth

# A bound is met if it is missed by less than this share of the function's size.
_MET = 3e-8
# The size is measured by nudging each action by this share.
_NUDGE = 1e-6
# It is the mean over this many scenarios, which is enough to choose a step by.
_USUAL = 8
# No action counts as smaller than this share of the largest.
_BESIDE = 1e-3
# A recourse misses a bound without end if it misses by this many times more, that many times
# further out.
_GROWING, _FURTHER = 1.5, 1e3
# With whole numbers, a strict comparison must hold by this much.
_STRICT = 1e-6

# A check's jobs, for each row or for all; and its function, points and margins.
_JOBS, _FUNCTIONS = Slot[int | None, Job](), Slot[None, Function]()
_POINTS, _MARGINS = Slot[None, Columns](), Slot[int, Function | None]()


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
    stands_for: "OnAverage | None" = None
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


class Everywhere(Check):
    """`Always`."""

    @property
    def carrier(self) -> Job:
        """A job whose plans hold the function's variables."""
        own = partial(scenarios.job_for, self.job, derived.nothing(self.variables), None, None)
        return _JOBS.made(self.memo, None, own)

    def _each(self, actions: Array, columns: Columns) -> Array:
        """The rows in each scenario, under the worst of any lottery's outcomes."""
        function = _FUNCTIONS.made(self.memo, None, partial(derived.every, self.function))
        payoff = replace(self.job.problem.payoff, utility=function)
        worst: Array | None = None
        wide = {name: values[None] for name, values in columns.items()}
        for chance, arguments in payoff.plays(actions[None, None], wide):
            own = function.numbers(arguments, 3)[0, 0].T[self.element] * self.sign[:, None]
            own = np.where(np.isnan(own), -np.inf, own)
            if chance is not None:
                own = np.where(
                    chance[0, 0] > _MET, own, np.where(self.equal, self.bound, np.inf)[:, None]
                )
            worst = (
                own
                if worst is None
                else np.where(self._slack(own) < self._slack(worst), own, worst)
            )
        assert worst is not None
        return np.broadcast_to(
            worst, (len(self.bound), max(scenarios.count_of(columns), len(actions)))
        )

    def _slack(self, levels: Array) -> Array:
        slack = levels - self.bound[:, None]
        return np.where(self.equal[:, None], -np.abs(slack), slack)

    def points(self, policy: Policy) -> Columns:
        """The scenarios of an ordinary integral."""
        job = self.carrier
        if None not in (known := _POINTS.table(self.memo)) or job.problem.layers.acted:
            plan = job.plan(scenarios.rough(job, policy))
            known[None] = scenarios.flattened(job, plan).possible
        return known[None]

    def levels(self, policy: Policy, columns: Columns) -> Array:
        """Each row in each of these scenarios."""
        return self._each(policy.actions(columns, 1), columns)

    def _searched(self, policy: Policy) -> list[Columns]:
        """Scenarios beyond those points in which a decision with no recourse does worst."""
        job, ends, found = self.carrier, Ends(self.carrier, policy), []
        if ends.exist:
            found.append(ends.at(ends.tightest(lambda own: self._slack(self.levels(policy, own)))))
        if not job.sampled:
            # With no trust at all, quadrature closes in on a worst point inside the support.
            function = derived.tightest(self.function, self.picks, self.bound)
            doubts = (KL(xi=0) if layer else None for layer in job.problem.layers.both)
            own = scenarios.job_for(job, function, *doubts)
            with suppress(BreakdownError, ConvergenceError, InputError):
                plan = own.plan(replace(own.recipe, anchors=(policy,), checked=False))
                found.append(scenarios.flattened(own, plan).possible)
        return [own for own in found if own]

    def at_ends(self, policy: Policy, points: Columns) -> Reading | None:
        """How a decision that follows the constraint stands at the ends, which lie beyond these
        points. A level is −∞ if it falls without end."""
        found = self._outermost(policy, points)
        if found is None or not isinstance(policy, Staged) or policy.recourse is None:
            return found
        if not (short := self.shortfalls(found) > 0).any():
            return found
        # At an end, such as a price or an income of 0, there may be room and yet no best use of it.
        bare = self._outermost(replace(policy, recourse=policy.recourse.indifferent()), points)
        assert bare is not None
        spent = np.where(self.equal, bare.levels, np.minimum(bare.levels, self.bound))
        return found.but(short, bare._replace(levels=spent))

    def _outermost(self, policy: Policy, points: Columns) -> Reading | None:
        if not (ends := Ends(self.carrier, policy)).exist:
            return None
        reach = ends.reach(points)
        held = policy.actions(scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(1)), 1)

        def pressure(columns: Columns) -> Array:
            """A recourse hides a variable's push on a row until it can give way no more."""
            own = self._each(held, columns)
            own = np.vstack([own, own.sum(0), -own[self.equal], -own[self.equal].sum(0)])
            return np.vstack([own, self._slack(self.levels(policy, columns))])

        rows = ends.corners()
        rows = ends.just_inside(rows if len(rows) > 1 else ends.tightest(pressure, reach or FAR))
        if not (columns := ends.at(rows, reach or FAR)):
            return None
        near = self._among(policy, columns)
        if reach is None or not (broken := self.broken(near)).any():
            return near
        far = self._among(policy, ends.at(rows, _FURTHER * reach) or columns)
        endless = broken & (self.shortfalls(far) > _GROWING * self.shortfalls(near))
        return near._replace(levels=np.where(endless, -np.inf, near.levels))

    def _is_followed(self, policy: Policy) -> bool:
        """Whether the decision makes room for it in each scenario, as far as its bounds allow."""
        if isinstance(policy.source if isinstance(policy, Carried) else policy, Sheltered):
            return bool(self.variables) and set(self.variables) <= set(self.job.problem.observed)
        recourse = getattr(policy, "recourse", None)
        return recourse is not None and not self.actions.isdisjoint(recourse.actions)

    def read(self, policy: Policy, fitted: Columns | None = None) -> Reading:
        """`fitted` are the scenarios of a fit, which a recourse must outlast."""
        if not self.variables and not any(map(self.job.problem.sees, self.actions)):
            return self._among(
                policy, scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(1))
            )
        points = self.points(policy)
        if self.carrier.recipe.exact:
            return self._among(policy, points)
        if not self._is_followed(policy):
            earlier = replace(policy, recourse=None) if isinstance(policy, Staged) else policy
            beyond = self._searched(earlier) if self.variables else []
            return self._among(earlier, scenarios.joined([points, *beyond]))
        known = (
            points
            if fitted is None
            else scenarios.joined([{k: points[k] for k in points if k in fitted}, fitted])
        )
        ends = self.at_ends(policy, known)
        if ends is not None and (ends.levels == -np.inf).any():
            return ends
        inside = self._among(policy, points)
        if ends is None:
            return inside
        return inside.but(self.shortfalls(ends) > self.shortfalls(inside), ends)

    def _among(self, policy: Policy, columns: Columns) -> Reading:
        actions = policy.actions(columns, 1)
        each = self._each(actions, columns)
        worst = self._slack(each).argmin(1)
        levels, where = each[np.arange(len(each)), worst], scenarios.rows_of(columns, worst)
        sizes = np.abs(self.bound)
        for row in np.flatnonzero(self._slack(levels[:, None])[:, 0] < -_MET * sizes):
            action = actions[worst[row] % len(actions)]
            # A solver leaves a coordinate at 0 only to within the size of those beside it.
            lengths = evened(policy.space, np.maximum(np.abs(action), np.abs(actions).mean(0)))
            lengths = np.maximum(lengths, _BESIDE * lengths.max())
            sizes[row] += self._sizes(action, lengths, scenarios.rows_of(where, np.array([row])))[
                row
            ]
        return Reading(levels, _MET * sizes, np.zeros(len(levels)), where)

    def _sizes(self, action: Array, lengths: Array, scenario: Columns) -> Array:
        """How much each row changes in one scenario when the actions move by these lengths."""
        steps = np.diag(lengths * ~self.job.problem.payoff.space.integer)
        levels = self._each(action + _NUDGE * np.vstack([0 * action, steps]), scenario)
        moved = np.abs(levels[:, 1:] - levels[:, :1])
        return np.where(np.isfinite(moved), moved, 0).sum(1) / _NUDGE

    def sizes(self, policy: Policy, reading: Reading) -> Array:
        """In ordinary scenarios, since the tightest may be at an end of a support."""
        usual = scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(_USUAL))
        actions = policy.actions(usual, 1)
        actions = np.broadcast_to(actions, (scenarios.count_of(usual), policy.space.size))
        each = (
            self._sizes(a, np.abs(a), scenarios.rows_of(usual, slice(i, i + 1)))
            for i, a in enumerate(actions)
        )
        sizes = np.mean(list(each), 0)
        return np.where(sizes > 0, sizes, super().sizes(policy, reading))

    def scenario(self, reading: Reading, row: int) -> str:
        return describe({name: reading.where[name][row] for name in self.variables})


class OnAverage(Check):
    """`Expected`. Each row has a job of its own, whose utility is the signed element."""

    def job_with(self, function: Function) -> Job:
        constraint = self.limit.constraint
        assert isinstance(constraint, Expected)
        return scenarios.job_for(
            self.job, function, constraint.ambiguity, constraint.misspecification
        )

    def row_job(self, row: int) -> Job:
        function = partial(derived.element, self.function, int(self.element[row]), self.sign[row])
        return _JOBS.made(self.memo, row, lambda: self.job_with(function()))

    @cached_property
    def _graph(self) -> Node | None:
        return derived.graph_of(self.function, example_of(self.job, relaxed=True))

    @cached_property
    def is_chance(self) -> bool:
        if self._graph is not None:
            return is_truth(self._graph)
        return np.asarray(plainly(self.job, self.function)).dtype == bool

    @cached_property
    def nearly_certain(self) -> float:
        """The worst chance of an event that fails only with a chance too small to count."""
        job = self.row_job(0)
        (outer, inner), layers, chance = job.doubts, job.problem.layers, 0.0
        taken = any(name in self.variables for own in layers.likelihood for name in own.names)
        for doubt in [inner] * taken + [outer] * bool(layers.prior):
            if isinstance(doubt, Nested) or not doubt.operator().kernel.reaches_worst:
                chance = 1.0
            else:
                rows = doubt.operator().rows(np.array([1.0, chance]), np.array([0.0, IMPOSSIBLE]))
                chance = float(rows.value[0])
        return chance if taken or layers.prior else 1.0

    @property
    def draws(self) -> int:
        """How many draws the function's variables rest on, or 0 if on none."""
        job = self.row_job(0)
        sources = Support(job.problem, job.recipe.pilot_run).ancestors(self.variables)
        return min((job.recipe.pilot_run.entries[v].width for v in sources if v.drawn), default=0)

    def margin(self, row: int) -> Function | None:
        """For a chance that must be high, by how much its event holds, and for one that must be
        low, by how much it fails."""

        def made() -> Function | None:
            if self._graph is None:
                return None
            step = _STRICT * self.job.problem.payoff.space.integer.any()
            own = derived.margin(
                self.function, self._graph, [*self.actions], self.sign[row] > 0, step
            )
            return own and derived.element(own, int(self.element[row]), 1.0)

        return _MARGINS.made(self.memo, row, made)

    def level(self, row: int, signed: float) -> float:
        """The chance that the margin is at least 0, from the row's value."""
        return float(signed + (self.sign[row] < 0))

    def assessed(self, row: int, policy: Policy, job: Job | None = None) -> Assessment:
        job = job or self.row_job(row)
        try:
            return job.value(policy, job.recipe).assessment
        except BreakdownError:
            return Assessment(-np.inf, 0.0)

    def read(self, policy: Policy) -> Reading:
        found = []
        for row in range(len(self.bound)):
            job = self.row_job(row)
            if job.recipe.exact and not job.problem.layers.acted:
                own = Objective(job.plan(job.recipe), Given(policy), job.doubts, job.workers)
                value = own.value(NO_PARAMETERS)
                unsure = self.equal[row] or -np.inf < value < self.bound[row]
                found.append(Assessment(value, own.scale(NO_PARAMETERS) if unsure else 0.0))
            else:
                found.append(self.assessed(row, policy))
        levels, sizes, errors = np.array([(a.value, a.scale, a.numerical) for a in found]).T
        allowed = CHANCE_ROUNDING if self.is_chance else _MET * (sizes + np.abs(self.bound))
        return Reading(levels, allowed + np.where(self.equal, errors, 0), errors, {})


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
