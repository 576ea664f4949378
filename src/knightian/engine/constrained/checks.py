"""How a decision stands against each constraint, on points of that constraint's own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import KL
from knightian.engine.constrained import derived, scenarios
from knightian.engine.job import Job
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.labels import arranged, as_labelled, numbers_rows
from knightian.memo import Memo, Slot
from knightian.model.constraints import Always, Expected, Limit, title
from knightian.model.functions import Columns, Function, describe
from knightian.model.policies import Policy
from knightian.model.scenarios import item
from knightian.objective.accuracy import NO_PARAMETERS, Assessment
from knightian.objective.forms import Given
from knightian.objective.objective import Objective
from knightian.results.marginals import parts
from knightian.solvers.constrained.scenariowise import evened
from knightian.trace.graph import Node
from knightian.trace.margins import is_truth

# A bound is met if it is missed by less than this share of the function's size.
_MET = 3e-8
# The size is measured by nudging each action by this share.
_NUDGE = 1e-6
# No action counts as smaller than this share of the largest.
_BESIDE = 1e-3
# With whole numbers, a strict comparison must hold by this much.
_STRICT = 1e-6
# A sum of chances may be off by this much.
CHANCE_ROUNDING = 1e-12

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
        worst: Array = None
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

    def _searched(self, policy: Policy, recourse: bool) -> list[Columns]:
        """Scenarios beyond those points in which the decision does worst."""
        job = self.carrier
        if job.recipe.exact or not self.variables:
            return []

        def slack(columns: Columns) -> Array:
            return self._slack(self._each(policy.actions(columns, 1), columns))

        found = [scenarios.at_ends(job, policy, slack, not recourse)]
        if not recourse and not job.sampled:
            # With no trust at all, quadrature closes in on a worst point inside the support.
            function = derived.tightest(self.function, self.picks, self.bound)
            doubts = (KL(xi=0) if layer else None for layer in job.problem.layers.both)
            own = scenarios.job_for(job, function, *doubts)
            with suppress(BreakdownError, ConvergenceError, InputError):
                plan = own.plan(replace(own.recipe, anchors=(policy,), checked=False))
                found.append(scenarios.flattened(own, plan).possible)
        return [own for own in found if own]

    def read(self, policy: Policy) -> Reading:
        recourse = getattr(policy, "recourse", None) is not None
        if self.variables or any(map(self.job.problem.sees, self.actions)):
            columns = scenarios.joined([self.points(policy), *self._searched(policy, recourse)])
        else:
            columns = scenarios.rows_of(self.job.recipe.census.pilot, slice(1))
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
            sizes[row] += self._size(int(row), action, lengths, where)
        return Reading(levels, _MET * sizes, np.zeros(len(levels)), where)

    def _size(self, row: int, action: Array, lengths: Array, where: Columns) -> float:
        steps = np.diag(lengths * ~self.job.problem.payoff.space.integer)
        nudged = action + _NUDGE * np.vstack([0 * action, steps])
        levels = self._each(nudged, scenarios.rows_of(where, [row]))[row]
        moved = np.abs(levels[1:] - levels[0])
        return float(moved[np.isfinite(moved)].sum() / _NUDGE)

    def sizes(self, policy: Policy, reading: Reading) -> Array:
        actions = np.broadcast_to(
            policy.actions(reading.where, 1), (len(self.bound), policy.space.size)
        )
        sizes = np.array(
            [self._size(i, a, np.abs(a), reading.where) for i, a in enumerate(actions)]
        )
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
        return derived.graph_of(self.function, _example(self.job, relaxed=True))

    @cached_property
    def is_chance(self) -> bool:
        if self._graph is not None:
            return is_truth(self._graph)
        return np.asarray(_plainly(self.job, self.function)).dtype == bool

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


def _example(job: Job, relaxed: bool = False) -> Columns:
    """One ordinary scenario, with the actions at their centre."""
    space, pilot = job.problem.payoff.space, job.recipe.census.pilot
    actions = {
        name: (action.relaxed() if relaxed else action).column(
            space.centre[None, space.slices[name]]
        )
        for name, action in space.actions.items()
    }
    return scenarios.rows_of(pilot, slice(1)) | actions


def _plainly(job: Job, function: Function) -> Any:
    example = _example(job)
    return function.one({name: item(example[name][0]) for name in function.names}, True)


def _labels(job: Job, limit: Limit, result: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    """The result's own labels, or those of an argument of its shape, or else a bound's."""
    if hasattr(result, "axes"):
        return [None if numbers_rows(axis) else tuple(axis) for axis in result.axes]
    problem, names = job.problem, limit.function.names
    bounds = map(as_labelled, (limit.constraint.low, limit.constraint.high))
    given = [list(map(tuple, own.axes)) for own in bounds if own is not None and own.shape == shape]
    known = [problem.actions[name].axes for name in names if name in problem.actions]
    known += [tuple(own for _, own in problem.layers.axes.get(name, ())) for name in names]
    for axes in known:
        fits = tuple(len(own or ()) for own in axes) == shape
        if fits and all(not set(own[-1]).isdisjoint(axes[-1] or ()) for own in given):
            return axes
    return given[0] if given else ()


def _check(job: Job, limit: Limit) -> Check:
    constraint, result = limit.constraint, _plainly(job, limit.function)
    shape = limit.function.numbers(_example(job), 1).shape[1:]
    if 0 in shape:
        raise InputError(f"{title(limit.name)} returns no numbers at all.")
    labels = _labels(job, limit, result, shape)
    ends = []
    for side, open_ in (("low", -np.inf), ("high", np.inf)):
        bound = open_ if getattr(constraint, side) is None else getattr(constraint, side)
        own = np.asarray(arranged(bound, labels, f"the {side} of {limit.name}"), float)
        try:
            ends.append(np.broadcast_to(own, shape or (1,)).ravel())
        except ValueError:
            raise InputError(
                f"{title(limit.name)} returns the shape {shape}, but its {side}= has {own.shape}."
            ) from None
    low, high = ends
    if ((low > high) | (low == np.inf) | (high == -np.inf)).any():
        raise InputError(f"{title(limit.name)} cannot be met: its low= is above its high=.")
    titles = [name for name, _ in parts(limit.name, np.empty((1, *shape)), labels)]
    always = isinstance(constraint, Always)
    # An adversary pushes each side its own way, so under doubt two equal bounds stay two rows.
    doubts = (getattr(constraint, name, None) for name in ("ambiguity", "misspecification"))
    equal = (low == high) & all(getattr(own, "trusting", not own) for own in doubts)
    lows, highs = np.flatnonzero(low > -np.inf), np.flatnonzero((high < np.inf) & ~equal)
    element, sign = np.r_[lows, highs], np.repeat([1.0, -1.0], [len(lows), len(highs)])
    bound = np.r_[low[lows], -high[highs]]
    check = (Everywhere if always else OnAverage)(
        job, limit, titles, element, sign, bound, equal[element]
    )
    if isinstance(check, OnAverage) and len(bound):
        _refuse_unusable(check)
    return check


def _refuse_unusable(check: OnAverage) -> None:
    try:
        check.row_job(0).recipe  # noqa: B018
    except InputError as error:
        raise InputError(f"In {title(check.limit.name).lower()}: {error}") from None
    if check.is_chance and (check.bound + (check.sign < 0) > 1).any():
        raise InputError(
            f"{title(check.limit.name)} returns a truth value, so its bounds are chances and must "
            "lie between 0 and 1."
        )


def checks_of(job: Job) -> list[Check]:
    return [check for limit in job.problem.limits if len((check := _check(job, limit)).bound)]


def meets(checks: Sequence[Check], policy: Policy) -> bool:
    return not any(check.broken(check.read(policy)).any() for check in checks)
