"""`solve` and `evaluate`."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from knightian.doubts import Doubt
from knightian.engine import extras, keeping, signals
from knightian.engine.attribution import attribution
from knightian.engine.constrained import routes
from knightian.engine.job import Job, Valued
from knightian.engine.loop import Answer
from knightian.engine.steering import steered
from knightian.engine.validation import cross_validated, memorable
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.model.coded import Coded
from knightian.model.functions import Function
from knightian.model.policies import Constant, Policy
from knightian.model.problem import Problem
from knightian.objective.accuracy import NO_PARAMETERS, Assessment
from knightian.objective.forms import Given
from knightian.objective.objective import Objective
from knightian.results.method import Ending, Method, method
from knightian.results.solution import Solution
from knightian.results.worst_case import WorstCase

# A sampled problem is solved again on this many other seeds, to see which digits are settled.
_RIVALS = 2
_HEMMED = (
    "Ruin limits the decision: further on, the utility is −∞ or undefined in a scenario that the "
    "model allows, however unlikely it is."
)
# A gap above this share of the utility's scale is one that the search failed to close.
_OPEN_GAP = 1e-4

Doubts = Doubt | Mapping[Any, Doubt | None] | None


def solve(
    problem: Problem,
    ambiguity: Doubts = None,
    misspecification: Doubts = None,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
    start: Any = None,
    time_limit: float | None = None,
) -> Solution:
    """The decision rule that does best against the adversary.

    Args:
        ambiguity, misspecification: the doubts about the prior and the likelihood. `None` is
            full trust. A mapping from a name, or a tuple of names, to a doubt bends only those
            variables, in levels that nest in its order.
        tolerance: the error allowed, relative to the utility's standard deviation plus the cost
            of the doubt. By default 1e-6 for quadrature, 1e-3 for Sobol points and 1e-2 for
            simulators.
        max_draws: the most scenarios to sample. Whatever error they give is accepted.
        seed: the same seed gives the same answer.
        client: a Dask client to share the work.
        start: a decision or a `Solution` to search from. The answer is no worse than it.
        time_limit: the seconds after which the search stops, and the best decision so far is
            valued and returned. Without it, the clock plays no part.
    """
    job = Job.checked(
        problem, ambiguity, misspecification, tolerance, max_draws, seed, client, time_limit
    )
    return solve_job(job, start=None if start is None else _policy(job, start))


def evaluate(
    problem: Problem,
    decision: Any = None,
    ambiguity: Doubts = None,
    misspecification: Doubts = None,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> Solution:
    """The value and the worst case of a given decision: a mapping of actions, a function of the
    observed names, or a `Solution`, whose rule is used and not its doubts.

    The other arguments are those of `solve`.
    """
    job = Job.checked(problem, ambiguity, misspecification, tolerance, max_draws, seed, client)
    policy = _policy(job, {} if decision is None else decision)
    routes.refuse_peeking(job, policy)
    return evaluate_job(job, policy)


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


def _policy(job: Job, decision: Any) -> Policy:
    problem, space = job.problem, job.problem.payoff.space
    if problem.constrained and (whole := routes.completed(job, decision, steered)) is not None:
        return whole
    if isinstance(decision, Solution):
        if missing := [name for name in decision.observed if name not in problem.observed]:
            raise InputError(
                f"The solution's rule needs {missing[0]!r}, which is not observed here."
            )
        return decision.policy.within(space)
    if callable(decision):
        return Coded(
            space,
            Function.bind(
                decision, problem.observed, "The decision, which sees only what is observed,"
            ),
        )
    return Constant(space, space.admit(space.vector(decision)))


def _ending(job: Job, answer: Answer, gap: float | None) -> Ending:
    """A bound that is far from the value proves no optimum."""
    if answer.ending != "finished" or answer.fit is None or not gap:
        return answer.ending
    objective, params = answer.fit.objective, answer.fit.found.params
    scale = objective.scale(params) or abs(answer.value) or 1.0
    return "stalled" if gap > max(_OPEN_GAP, job.recipe.tolerance) * scale else "finished"


def _solution(job: Job, answer: Answer, optimised: bool) -> Solution:
    problem, policy, fit = job.problem, answer.policy, answer.fit
    census, space = job.recipe.census, problem.payoff.space
    value, gap = answer.value, cache(answer.gap)
    if job.recipe.estimates and not (space.unordered | space.lottery).all():
        # A regression can weigh a draw below 0, and V is then only nearly concave.
        gap = cache(lambda: None)
    # A recourse is solved anew in each scenario, so it memorises nothing.
    fitted = optimised and getattr(policy, "recourse", None) is None
    keeping.keep(job, policy)

    @cache
    def assessment() -> Assessment:
        if answer.valued is None and all(
            entry.kind != "draws" for entry in census.entries.values()
        ):
            return Assessment(value, 0.0)
        valued: Valued = answer.valued or job.value(policy, job.recipe)
        saddle = fit.found.saddle if fit and job.reaches_worst and job.recipe.exact else None
        if saddle is None or valued.assessment.error == math.inf:
            return valued.assessment
        # A decision can be fitted to the worst draw so well that all the draws tie. Just beside
        # it, where the least favourable weights are read, the draw stands alone.
        objective, params = saddle()
        beside = job.value(objective.form.policy(params), job.recipe).assessment
        return replace(beside, value=value) if beside.error == math.inf else valued.assessment

    def carried() -> bool:
        return assessment().error < math.inf

    def worst_case() -> WorstCase:
        keeping.confirm(job, policy, value)
        if fit is not None and fit.found.saddle is not None:
            return WorstCase(*fit.found.saddle(), carried)
        if (
            answer.valued is None
            and fit is not None
            and not problem.layers.acted
            and problem.rule is None
        ):
            return WorstCase(fit.objective, fit.found.params, carried)
        plan = (answer.valued or job.value(policy, job.recipe)).plan
        objective = Objective(plan, Given(policy), job.doubts, job.workers)
        return WorstCase(objective, NO_PARAMETERS, carried)

    @cache
    def told() -> Method:
        rule = policy.function if isinstance(policy, Coded) else None
        concave = fit is None or (gap() is None and fit.objective.proof.concave)
        found = method(job.recipe, rule, _ending(job, answer, gap()), gap(), concave)
        edge = [_HEMMED] * answer.hemmed
        return Method("\n".join([found.text, *edge]), (*found.caveats, *edge))

    def under(ambiguity: Doubt | None) -> Solution:
        keeping.confirm(job, policy, value)
        other = replace(job, ambiguity=ambiguity, misspecification=None)
        return solve_job(other) if optimised else evaluate_job(other, policy)

    def attributed(groups: Any) -> Any:
        keeping.confirm(job, policy, value)
        return attribution(job, policy, value, groups)

    def rivals() -> list[Policy]:
        """The rules that other random points give."""
        count = _RIVALS if job.recipe.batches else 1
        found = []
        for step in range(1, 1 + count * (optimised and job.sampled)):
            with suppress(BreakdownError, ConvergenceError):
                found.append(steered(replace(job, seed=job.seed + step)).policy)
        return found

    deferred: Mapping[str, Callable[..., Any]] = {
        "error": lambda: assessment().error,
        "tails": lambda: assessment().tails,
        "gap": gap,
        "method": lambda: told().text,
        "caveats": lambda: told().caveats,
        "rivals": cache(rivals),
        "standings": lambda: routes.standings_of(job, answer, optimised),
        "job": lambda: job,
        "worst_case": worst_case,
        "bayes": lambda: None if all(doubt.trusting for doubt in job.doubts) else under(None),
        "ambiguity_only": lambda: under(job.ambiguity),
        "cross_validated": lambda: cross_validated(job, memorable(problem)) if fitted else None,
        "lottery_gain": lambda: extras.lottery_gain(job, answer) if optimised else None,
        "attribution": attributed,
        "risk": lambda theta: extras.risk(job, policy, theta),
    }
    return Solution(
        problem.origin.sign * value + 0.0,
        job.ambiguity,
        job.misspecification,
        policy,
        {name: census.pilot[name].shape[1:] for name in problem.observed},
        problem.origin,
        optimised,
        problem,
        {name: _in_session(job, work) for name, work in deferred.items()},
    )


def _in_session(job: Job, work: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        with job.workers.session():
            return work(*arguments)

    return run
