"""A search's answer as a `Solution`, whose details are worked out when they are first asked for."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from knightian.doubts import Doubt
from knightian.engine import floors, keeping, signals, variants
from knightian.engine.attribution import attribution
from knightian.engine.constrained import routes
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.engine.steering import steered
from knightian.engine.validation import cross_validated, memorable
from knightian.errors import BreakdownError, ConvergenceError
from knightian.objective.accuracy import Assessment
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import Tail
from knightian.results.method import Ending, Method, method
from knightian.results.solution import Solution
from knightian.results.standings import Standing
from knightian.results.worst_case import WorstCase
from knightian.rules.coded import Coded
from knightian.rules.policies import Constant, Policy

# A sampled problem is solved again on this many other seeds, to see which digits are settled.
_RIVALS = 2
_HEMMED = (
    "Ruin limits the decision: further on, the utility is −∞ or undefined in a scenario that the "
    "model allows, however unlikely it is."
)
_SHORT = " A better decision may lie along that edge, or nearer to it."
# A gap above this share of the utility's scale is one that the search failed to close.
_OPEN_GAP = 1e-4
# Other doubts may need more draws than these did, so a small budget is raised to this.
_FEWEST_DRAWS = 1024

Arguments = ParamSpec("Arguments")
Found = TypeVar("Found")


def solve_job(job: Job, hint: Policy | None = None, start: Policy | None = None) -> Solution:
    """`hint` is the rule of the same problem under other doubts, to start from."""
    space = job.problem.payoff.space
    if not space.size:
        return evaluate_job(job, Constant(space, space.centre))
    with job.workers.session():
        return _solution(job, steered(job, hint, start), True)


def evaluate_job(job: Job, policy: Policy) -> Solution:
    with job.workers.session():
        valued = job.accepted(job.value(policy, job.recipe))
        if job.problem.observed:
            signals.check_rule(job, valued.plan, policy)
        return _solution(job, Answer(policy, None, valued, lambda: None, "given"), False)


def job_of(solution: Solution) -> Job:
    """The call that gave a solution, to repeat under other doubts on as many draws."""
    solution.with_model("solving again")
    assert isinstance(solution.details, _Worked)
    with (job := solution.details.job).workers.session():
        return replace(job, max_draws=max(solution.worst_case.scenarios, _FEWEST_DRAWS))


def _solution(job: Job, answer: Answer, optimised: bool) -> Solution:
    problem, pilot, value = job.problem, job.recipe.pilot_run.sample, answer.value
    keeping.keep(job, answer.policy)
    return Solution(
        problem.origin.sign * value + 0.0,
        job.ambiguity,
        job.misspecification,
        answer.policy,
        {name: pilot[name].shape[1:] for name in problem.observed},
        problem.origin,
        optimised,
        problem,
        _Worked(job, answer, value, optimised),
    )


def _in_session(
    work: Callable[Concatenate["_Worked", Arguments], Found],
) -> Callable[Concatenate["_Worked", Arguments], Found]:
    """Later work is done as the call's own was, after a check that the problem has not changed."""

    @wraps(work)
    def run(self: "_Worked", /, *given: Arguments.args, **named: Arguments.kwargs) -> Found:
        with self.job.workers.session():
            return work(self, *given, **named)

    return run


@dataclass(frozen=True, eq=False, repr=False)
class _Worked:
    """The `Details` of a solution that has its model. `value` is in utility, whatever the sign."""

    job: Job
    answer: Answer
    value: float
    optimised: bool

    summary = None

    @property
    def labels(self) -> Mapping[str, Sequence[Any]]:
        return self.job.problem.layers.labels

    @property
    def error(self) -> float:
        return self._assessment.error + self._unproved[0]

    @cached_property
    @_in_session
    def _unproved(self) -> tuple[float, list[str]]:
        """What a worst point that was not found adds to the error, and what to say of that."""
        job, valued = self.job, self.answer.valued
        if valued is None or self._assessment.error == math.inf:
            return 0.0, []
        return floors.unproved(job, valued, self._assessment.error)

    @property
    def tails(self) -> tuple[Tail, ...]:
        return self._assessment.tails

    @cached_property
    @_in_session
    def _assessment(self) -> Assessment:
        job, answer, fit = self.job, self.answer, self.answer.fit
        entries = job.recipe.pilot_run.entries.values()
        if answer.valued is None and all(entry.kind != "draws" for entry in entries):
            return Assessment(self.value, 0.0)
        own = (answer.valued or job.value(answer.policy, job.recipe)).assessment
        saddle = fit.found.saddle if fit and job.reaches_worst and job.recipe.exact else None
        if saddle is None or own.error == math.inf:
            return own
        # A decision can be fitted to the worst draw so well that all the draws tie. Just beside
        # it, where the least favourable weights are read, the draw stands alone.
        objective, params = saddle()
        beside = job.value(objective.form.policy(params), job.recipe).assessment
        return replace(beside, value=self.value) if beside.error == math.inf else own

    @cached_property
    @_in_session
    def gap(self) -> float | None:
        space = self.job.problem.payoff.space
        # A regression can weigh a draw below 0, and V is then only nearly concave.
        if self.job.recipe.estimates and not (space.unordered | space.lottery).all():
            return None
        return self.answer.gap()

    def _ending(self) -> Ending:
        """A bound that is far from the value proves no optimum."""
        answer = self.answer
        if answer.ending != "finished" or answer.fit is None or not self.gap:
            return answer.ending
        scale = answer.fit.objective.scale(answer.fit.found.params) or abs(self.value) or 1.0
        closed = self.gap <= max(_OPEN_GAP, self.job.recipe.tolerance) * scale
        return "finished" if closed else "stalled"

    @cached_property
    @_in_session
    def method(self) -> Method:
        policy, fit = self.answer.policy, self.answer.fit
        rule = policy.function if isinstance(policy, Coded) else None
        concave = fit is None or (self.gap is None and fit.objective.proof.concave)
        found = method(self.job.recipe, rule, self._ending(), self.gap, concave)
        edge = [_HEMMED + _SHORT * (self.gap is None)] * self.answer.hemmed + self._unproved[1]
        return Method("\n".join([found.text, *edge]), (*found.caveats, *edge))

    @cached_property
    @_in_session
    def standings(self) -> tuple[Standing, ...]:
        return tuple(routes.standings_of(self.job, self.answer, self.optimised))

    def _confirm(self) -> None:
        keeping.confirm(self.job, self.answer.policy, self.value)

    @cached_property
    @_in_session
    def worst_case(self) -> WorstCase:
        job, answer, fit = self.job, self.answer, self.answer.fit
        self._confirm()

        def carried() -> bool:
            return self.error < math.inf

        if fit is not None and fit.found.saddle is not None:
            return WorstCase(*fit.found.saddle(), carried)
        fixed_points = not job.problem.layers.acted and job.problem.rule is None
        if answer.valued is None and fit is not None and fixed_points:
            return WorstCase(fit.objective, fit.found.params, carried)
        plan = (answer.valued or job.value(answer.policy, job.recipe)).plan
        objective = Objective(plan, Given(answer.policy), job.doubts, job.workers)
        return WorstCase(objective, NO_PARAMETERS, carried)

    @_in_session
    def _under(self, ambiguity: Doubt | None) -> Solution:
        self._confirm()
        other = replace(self.job, ambiguity=ambiguity, misspecification=None)
        return solve_job(other) if self.optimised else evaluate_job(other, self.answer.policy)

    @cached_property
    def bayes(self) -> Solution | None:
        return None if all(doubt.trusting for doubt in self.job.doubts) else self._under(None)

    @cached_property
    def ambiguity_only(self) -> Solution:
        return self._under(self.job.ambiguity)

    @cached_property
    @_in_session
    def rivals(self) -> list[Policy]:
        job, found = self.job, []
        count = _RIVALS if job.recipe.batches else 1
        for step in range(1, 1 + count * (self.optimised and job.sampled)):
            with suppress(BreakdownError, ConvergenceError):
                found.append(steered(replace(job, seed=job.seed + step)).policy)
        return found

    @cached_property
    @_in_session
    def cross_validated(self) -> float | None:
        # A recourse is solved anew in each scenario, so it memorises nothing.
        fitted = self.optimised and getattr(self.answer.policy, "recourse", None) is None
        return cross_validated(self.job, memorable(self.job.problem)) if fitted else None

    @cached_property
    @_in_session
    def lottery_gain(self) -> float | None:
        return variants.lottery_gain(self.job, self.answer) if self.optimised else None

    @_in_session
    def attribution(self, groups: Any) -> pd.DataFrame:
        self._confirm()
        return attribution(self.job, self.answer.policy, self.value, groups)

    @_in_session
    def risk(self, theta: Mapping[str, Any]) -> Any:
        return variants.risk(self.job, self.answer.policy, theta)
