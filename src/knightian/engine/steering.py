"""What surrounds the one loop: the user's start, the time limit, and actions that move noise."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from knightian.engine.barrier import along_edges
from knightian.engine.constrained import routes
from knightian.engine.job import Job, Valued
from knightian.engine.loop import Answer, best_of, best_rule
from knightian.engine.refuges import refuges
from knightian.engine.safety import safely, touches
from knightian.engine.shelter import within_moving_edges
from knightian.errors import BreakdownError
from knightian.model.keeping import original
from knightian.model.noise import with_fixed_noise
from knightian.model.rules import Linear, Rule
from knightian.objective.progress import OutOfTime, Progress
from knightian.rules.coded import Coded
from knightian.rules.policies import Additive, Carried, Constant, Lookup, Policy
from knightian.rules.sheltered import Sheltered


def steered(job: Job, hint: Policy | None = None, start: Policy | None = None) -> Answer:
    """`hint` is the answer to a like problem. The user's `start` is a hint, and also a floor."""
    if job.problem.constrained:
        return routes.constrained(job, hint, start, steered)
    rivals = [start] if start is not None and _is_allowed(job, start) else []
    progress = Progress(job.time_limit)
    try:
        with job.workers.watching(progress):
            answer = _best_rule(job, start or hint)
    except OutOfTime:
        valued = _best_of_any(job, [*progress.policies, *rivals], _first_guesses(job))
        return Answer(valued.policy, None, valued, lambda: None, "stopped")
    if not rivals:
        return answer
    with suppress(BreakdownError):
        own = job.value(rivals[0], job.recipe)
        if own.value > answer.value + 2 * own.assessment.numerical:
            return Answer(own.policy, None, job.accepted(own), answer.gap, answer.ending)
    return answer


def _first_guesses(job: Job) -> Iterable[Policy]:
    problem, space = job.problem, job.problem.payoff.space
    if isinstance(problem.rule, Rule):
        return [Coded(space, problem.rule.bind(problem.observed), problem.rule.start)]
    return chain([Constant(space, space.centre)], refuges(space))


def _best_of_any(job: Job, policies: list[Policy], safe: Iterable[Policy]) -> Valued:
    try:
        return best_of(job, policies)
    except BreakdownError as error:
        return best_of(job, safe, error)


def _is_allowed(job: Job, policy: Policy) -> bool:
    """Whether it is a rule of the form that the problem asks for."""
    rule = job.problem.rule
    own = policy.source if isinstance(policy, Carried) else policy
    if isinstance(own, Sheltered) and not own.shelters.shares:
        own = own.source
    if rule is None:
        return not isinstance(own, Coded)
    if isinstance(rule, Linear):
        knots = (
            [len(trend.knots) for trend in own.basis.trends] if isinstance(own, Additive) else None
        )
        return isinstance(own, Constant) or (
            knots is not None and max(knots, default=0) <= rule.knots
        )
    return (
        isinstance(own, Coded)
        and original(own.function.call) is original(rule.function)
        and own.params is not None
    )


def _best_rule(job: Job, hint: Policy | None) -> Answer:
    problem = job.problem
    plain = with_fixed_noise(problem, job.recipe.pilot_run.sample) if problem.layers.acted else None
    if plain is None or (quiet := job.with_noise(plain)) is None:
        return _safe_rule(job, hint)
    answer = _safe_rule(quiet, hint)
    valued = job.accepted(job.value(answer.policy, job.recipe))
    return Answer(answer.policy, None, valued, answer.gap, answer.ending, answer.hemmed)


def _safe_rule(job: Job, hint: Policy | None) -> Answer:
    return along_edges(job, within_moving_edges(job, hint, _fenced_rule), _fenced_rule)


def _fenced_rule(job: Job, hint: Policy | None) -> Answer:
    answer, limits = safely(job, lambda own: best_rule(own, hint))
    if not len(limits):
        return answer
    policy = answer.policy
    if type(policy) in (Constant, Lookup):
        # These are never clipped, so they belong to the actions that the user gave.
        policy = replace(policy, space=job.problem.payoff.space)
    return replace(answer, policy=policy, hemmed=touches(policy, limits))
