"""A search by values alone, for problems whose functions have no useful derivatives.

It serves few options, a rule of a given form, a likelihood that names an action, jumps, and a
recourse that is not concave. Every decision that it tries is valued and checked as it stands.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.engine import signals
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.arrangement import Arrangement, Group, first_guess
from knightian.engine.constrained.checks import Check, Reading, meets
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.constrained.layout import cells_of, seeing, staged
from knightian.engine.constrained.recourse import Solved
from knightian.engine.constrained.standings import unmet
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.errors import BreakdownError, InputError
from knightian.integration.plan import Plan
from knightian.model.actions import Action, Interval
from knightian.model.rules import Linear, Rule, Spline
from knightian.model.space import Space
from knightian.model.stages import part_of, places
from knightian.objective.forms import NO_PARAMETERS, Coefficients, Given
from knightian.objective.objective import Objective
from knightian.results.method import Ending
from knightian.rules.coded import Coded
from knightian.rules.policies import Additive, Constant, Lookup, Policy
from knightian.rules.staged import Stage, Staged
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.valued import Search, Trial

# A table is searched by values alone up to this many numbers.
_MOST_NUMBERS = 200
# The points follow the answer for this many searches, and the bounds are shifted for that many.
_MOVES, _MOST_ROUNDS = 2, 6
# An equality is met to this share of its bound.
_EQUAL = 1e-7
# An inequality is met this many times more closely than a check asks.
_STRICTER = 1e-3
# A bound is first tightened by one such part of its error, since every margin costs value.
_CAUTION_PARTS = 4


class _Form(NamedTuple):
    """One group's rule as some actions of the search's own, with a start."""

    actions: list[Action]
    start: Array
    policy: Callable[[Array], Policy]


def _free(size: int) -> list[Action]:
    return [Interval(np.full(size, -np.inf), np.inf)]


def _form(job: Job, group: Group, hint: Policy | None) -> _Form:
    whole, own = job.problem.payoff.space, seeing(job, group)
    space, rule = part_of(whole, group.actions), job.problem.rule
    pilot = scenarios.rows_of(job.recipe.pilot_run.sample, slice(1))
    start = whole.repair(first_guess(whole)[0]) if hint is None else hint.actions(pilot, 1)[0]
    start = start[places(whole, group.actions)]
    if isinstance(rule, Rule) and (group.sees or not job.problem.observed):
        coded = Coded(space, rule.bind(group.sees), rule.start)
        known = hint.params if isinstance(hint, Coded) and hint.params is not None else rule.start
        return _Form(
            _free(known.size),
            known.ravel(),
            lambda x: replace(coded, params=x.reshape(known.shape)),
        )
    if not group.sees:
        return _Form(list(space.actions.values()), start, lambda x: Constant(space, x))
    plan = job.plan(scenarios.rough(job, Constant(whole, whole.centre)))
    if isinstance(rule, Linear) or signals.continuous(own):
        basis = (
            hint.basis
            if isinstance(hint, Additive)
            else signals.basis(own, plan, rule if isinstance(rule, Linear) else Spline())
        )
        form = Coefficients(space, basis)
        params = hint.coefficients if isinstance(hint, Additive) else form.constant(start)
        return _Form(_free(params.size), params.ravel(), form.policy)
    cells = cells_of(job, group, plan)
    assert cells is not None
    if cells.count * space.size > _MOST_NUMBERS:
        raise InputError(
            f"The rule for {group.actions[0]!r} has {cells.count * space.size:,} numbers, and with "
            f"these functions constraints are handled for up to {_MOST_NUMBERS}. Give the rule a "
            "form: rule=kn.Linear()."
        )
    table = np.tile(start, (cells.count, 1))
    if hint is not None:
        table[:] = hint.actions(pilot | cells.columns(), 1)[:, places(whole, group.actions)]
    return _Form(
        list(space.actions.values()) * cells.count,
        table.ravel(),
        lambda x: Lookup(space, cells, x.reshape(cells.count, -1)),
    )


def value_of(job: Job, policy: Policy) -> float:
    """On exact points without the errors, and otherwise on the first points of its own."""
    if job.recipe.exact and not job.problem.layers.acted:
        return Objective(job.plan(job.recipe), Given(policy), job.doubts, job.workers).value(
            NO_PARAMETERS
        )
    try:
        return job.value(policy, job.recipe, grow=False).value
    except BreakdownError:
        return -np.inf


class Direct:
    def __init__(self, arrangement: Arrangement, hint: Policy | None, deadline: Deadline) -> None:
        self.arrangement, self.job, self.deadline = arrangement, arrangement.job, deadline
        hint = replace(hint, recourse=None) if isinstance(hint, Staged) else hint
        self.forms = [_form(self.job, group, hint) for group in arrangement.groups]
        actions = (action for form in self.forms for action in form.actions)
        self.space = Space({str(i): action for i, action in enumerate(actions)})
        self.start = np.hstack([[], *(form.start for form in self.forms)])
        self.anchor: Policy | None = None
        self.plans: dict[Job, Plan] = {}
        self.recourse = None
        if arrangement.recourse is not None:
            self.recourse = sized_recourse(arrangement, self._stages(self.start))

    def _stages(self, x: Array) -> list[Stage]:
        parts = np.split(x, np.cumsum([len(form.start) for form in self.forms]))
        each = zip(self.arrangement.groups, self.forms, parts, strict=False)
        return [Stage(group.sees, form.policy(own)) for group, form, own in each]

    def policy(self, x: Array) -> Policy:
        return staged(self.arrangement.space, self._stages(x), self.recourse)

    def _value(self, job: Job, policy: Policy) -> float:
        """On points that stay fixed during a search, unless the decision moves them."""
        if self.anchor is None:
            return value_of(job, policy)
        if job not in self.plans:
            try:
                self.plans[job] = job.plan(
                    replace(job.recipe, anchors=(self.anchor,), checked=False)
                )
            except BreakdownError:
                self.plans[job] = job.plan(scenarios.rough(job, self.anchor))
        return Objective(self.plans[job], Given(policy), job.doubts, job.workers).value(
            NO_PARAMETERS
        )

    def _read(self, check: Check, policy: Policy) -> Reading:
        if self.anchor is None or not isinstance(check, OnAverage) or check.is_chance:
            own = check.read(policy)
            # A search would spend whatever it is allowed, which only a solver's rounding needs.
            rounded = check.equal | self.arrangement.takes_recourse(check)
            return own._replace(allowed=own.allowed * np.where(rounded, 1, _STRICTER))
        levels = np.array([self._value(check.row_job(i), policy) for i in range(len(check.bound))])
        return Reading(
            levels, check.equal * _EQUAL * (np.abs(check.bound) + 1), 0 * check.bound, {}
        )

    def _trial(self, checks: Sequence[Check], x: Array) -> Trial:
        policy = self.policy(x)
        each = [(check, self._read(check, policy)) for check in checks]
        slack = np.hstack([[], *(own.levels - check.bound for check, own in each)])
        broken = np.hstack([[], *(check.broken(own) for check, own in each)]) > 0
        return Trial(x, self._value(self.job, policy), np.nan_to_num(slack, nan=-np.inf), broken)

    def _search(self, checks: Sequence[Check]) -> Search:
        equal = np.hstack([[], *(check.equal for check in checks)]) > 0
        return Search(self.space, lambda x: self._trial(checks, x), equal, self.deadline)

    def _searched(self, checks: Sequence[Check], near: bool) -> Trial:
        """Under a distribution the points then move to the answer, and bounds by what they miss."""
        job, x, shifted = self.job, self.start, checks
        fixed = not job.recipe.exact and not job.problem.layers.acted
        for number in range(_MOST_ROUNDS):
            if fixed and number < _MOVES:
                self.anchor, self.plans = self.policy(x), {}
            search = self._search(shifted)
            best = search.near(x) if near or number else search.anywhere(x)
            x, policy = best.x, self.policy(best.x)
            if not fixed or ((number or self.deadline.met) and meets(checks, policy)):
                break
            if number:
                shifted = [self._shifted(check, policy, 2.0**number) for check in checks]
        self.anchor = None
        return self._trial(checks, x)

    def _shifted(self, check: Check, policy: Policy, caution: float) -> Check:
        true = check.read(policy)
        missed = np.nan_to_num(self._read(check, policy).levels - true.levels, posinf=0, neginf=0)
        return replace(
            check,
            bound=check.bound + missed + caution / _CAUTION_PARTS * true.errors * ~check.equal,
        )

    def answer(self, checks: Sequence[Check], most_options: int, near: bool = False) -> Answer:
        """With `near`, the start is the answer to a problem that is all but the same."""
        job = self.job
        options = self.space.options(most_options) if self.space.size else self.start[None]
        if options is None:
            best = self._searched(checks, near)
        else:
            best = self._search(checks).among(
                options, [value_of(job, self.policy(x)) for x in options]
            )
        proved = options is not None and (self.recourse is None or self.recourse.is_exact)
        proved = proved and not self.arrangement.priced and not self.deadline.met
        policy = self.policy(best.x)
        if best.broken.any():
            raise unmet(checks, policy, proved)
        valued = job.accepted(job.value(policy, job.recipe))
        ending: Ending = "stopped" if self.deadline.met else "finished"
        return Answer(policy, None, valued, lambda: 0.0 if proved else None, ending)


def sized_recourse(arrangement: Arrangement, stages: Sequence[Stage]) -> Solved:
    rule, pilot = Solved.of(arrangement), arrangement.job.recipe.pilot_run.sample
    columns = {name: pilot[name] for name in rule.sees}
    earlier = Staged(arrangement.space, tuple(stages)).actions(columns, 1)
    return rule.sized(
        columns, np.broadcast_to(earlier, (scenarios.count_of(columns), earlier.shape[1]))
    )
