"""`solve` and `evaluate`."""

from collections.abc import Mapping
from typing import Any

from knightian.doubts import Doubt
from knightian.engine.constrained import routes
from knightian.engine.details import evaluate_job, solve_job
from knightian.engine.job import Job
from knightian.engine.steering import steered
from knightian.errors import InputError
from knightian.model.functions import Function
from knightian.model.problem import Problem
from knightian.results.solution import Solution
from knightian.rules.coded import Coded
from knightian.rules.policies import Constant, Policy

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
