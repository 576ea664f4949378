"""Decisions to fall back on where the search has met ruin."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from knightian.engine import keeping
from knightian.engine.job import Job
from knightian.model.rules import Rule
from knightian.model.space import Space
from knightian.rules.coded import Coded
from knightian.rules.policies import Constant, Policy

# Up to this many options are each valued on their own points.
FEW_OPTIONS = 24
# Where no constant is safe, a `Rule` is tried with these shares of its starting parameters.
_SHRINKING = 1, 0.5, 0.1, 0.01
# Its edge of ruin is found in this many halvings, and kept at this share of the way.
_BISECTIONS, _SHORT_OF_EDGE = 24, 1e-7
# Each refuge may cost an integral, so only so many single assets and random points are tried.
_SINGLE_ASSETS, _SCATTERED_REFUGES = 30, 6


def refuges(space: Space) -> Iterable[Policy]:
    """Constant decisions that may be safe: doing nothing, the ends, and one asset at a time."""
    if (options := space.options(FEW_OPTIONS)) is not None:
        points = list(options)
    else:
        ends = np.array([space.low, space.high])
        points = [
            np.zeros(space.size),
            space.centre,
            *np.where(np.isfinite(ends), ends, space.centre),
        ]
        points += list(np.diag(space.width)[: _SINGLE_ASSETS * bool(len(space.matrix))])
        points += list(
            space.scatter(np.random.default_rng(0).random((_SCATTERED_REFUGES, space.size)))
        )
    for point in dict.fromkeys(map(tuple, space.repair(np.array(points)))):
        yield Constant(space, np.array(point))


def is_ruined(job: Job, policy: Policy) -> bool:
    """Whether it is on an edge at which the utility is −∞ in an ordinary scenario."""
    if job.problem.layers.acted:
        return False
    columns = {name: values[None] for name, values in job.recipe.pilot_run.sample.items()}
    return bool((job.problem.payoff(policy.actions(columns, 2)[None], columns) == -np.inf).any())


def own_starts(job: Job) -> Iterable[Policy]:
    """The user's `Rule` at its start, and then with ever smaller parameters."""
    problem = job.problem
    if isinstance(rule := problem.rule, Rule):
        for share in _SHRINKING:
            yield Coded(problem.payoff.space, keeping.bound_rule(problem, rule), share * rule.start)


def at_edge(job: Job, policy: Policy, safe: Policy) -> Policy | None:
    """The last safe rule on the way from a safe `Rule` to a ruinous one, by bisection."""
    if not isinstance(policy, Coded) or not isinstance(safe, Coded) or safe.params is None:
        return None
    if policy.params is None or job.hazards.spare(policy):
        return None
    good, bad = safe.params, policy.params
    for _ in range(_BISECTIONS):
        middle = good / 2 + bad / 2
        spare = job.hazards.spare(replace(policy, params=middle))
        good, bad = (middle, bad) if spare else (good, middle)
    # The search for ruin forgives rounding, and the integral does not.
    return replace(policy, params=good + _SHORT_OF_EDGE * (safe.params - good))
