"""Follows a curved edge of ruin to the best decision on it, by a logarithmic barrier.

A flat edge is a linear constraint, which `safety.py` gives to the search. At a curved one the
search only stops or backs away, wherever it first meets it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.engine.moving_edges import FAR_ACTION
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.functions import Function
from knightian.model.payoff import Payoff
from knightian.model.unfolding import Replay
from knightian.rules.policies import Constant, Lookup, Policy
from knightian.rules.sheltered import Sheltered
from knightian.trace.graph import Node
from knightian.trace.operations import add, curve, scaled

# A decision is at an edge if a change of this share in an action can ruin it.
_NEAR = 0.05
# Up to this many actions are changed one at a time, besides all of them together.
_MOST_CHANGED = 8
# The barrier's weights, as shares of the utility's scale. The last is about what the answer loses.
_WEIGHTS = 30.0 ** -np.arange(0.5, 5)


@dataclass(frozen=True, eq=False)
class _Bolder(Policy):
    """A rule of any form, with each action moved a little toward `end`."""

    rule: Policy
    end: Array

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        x = self.rule.actions(columns, depth)
        step = np.maximum(_NEAR * np.abs(x).max(-1, keepdims=True), self.space.integer)
        step = np.where(self.space.integer, np.ceil(step), step) * ~self.space.unordered
        moved: Array = x + np.clip(self.end - x, -step, step)
        return moved


def along_edges(job: Job, answer: Answer, search: Callable[[Job, Policy], Answer]) -> Answer:
    """The answer, or a better one on a curved edge that it has come to."""
    if answer.valued is None:
        return answer
    answer = _backed_away(job, answer)
    assert answer.valued is not None
    if not (margins := _margins_near(job, answer.policy)):
        return answer
    best, policy = answer.valued, answer.policy
    scale = best.assessment.scale + abs(best.value)
    for weight in _WEIGHTS:
        with suppress(BreakdownError, ConvergenceError):
            policy = search(_behind(job, margins, weight * scale), policy).policy
            margins = list(dict.fromkeys([*margins, *_margins_near(job, policy)]))
            valued = job.value(policy, job.recipe)
            scale = valued.assessment.scale or scale
            best = max(best, valued, key=lambda each: each.value)
    hemmed = bool(_margins_near(job, best.policy))
    if best is answer.valued:
        return replace(answer, hemmed=answer.hemmed or hemmed)
    return Answer(best.policy, None, job.accepted(best), lambda: None, hemmed=hemmed)


def _backed_away(job: Job, answer: Answer) -> Answer:
    """The answer, marked if it has stopped before an edge that the search could not follow. A gap
    that was proved for a ruinous decision says nothing of the safe one that is returned."""
    fit, policy, spare = answer.fit, answer.policy, job.hazards.spare
    if fit is not None and fit.policy is not policy and not spare(fit.policy):
        return replace(answer, gap=lambda: None, hemmed=True)
    if answer.hemmed or type(policy) in (Constant, Lookup, Sheltered):
        return answer
    space = policy.space
    ends = np.array([space.low, space.high])
    near = any(
        not spare(Constant(space, end)) and not spare(_Bolder(space, policy, end))
        for end in space.repair(np.clip(ends, -FAR_ACTION, FAR_ACTION))
    )
    return replace(answer, hemmed=near)


def _margins_near(job: Job, policy: Policy) -> list[Node]:
    """The curved margins, as functions of the actions alone, that a small change makes negative."""
    hazards = job.hazards
    if not isinstance(policy, Constant | Lookup) or not hazards.has_curved_edge(policy):
        return []
    witnesses = (next(hazards.witnesses(other), None) for other in _neighbours(policy))
    margins = map(hazards.curved_margin, filter(None, witnesses))
    return list(dict.fromkeys(margin for margin in margins if margin is not None))


def _neighbours(policy: Constant | Lookup) -> Iterator[Policy]:
    space = policy.space
    x = policy.table if isinstance(policy, Lookup) else policy.action
    free = ~space.integer & ~space.unordered
    steps = _NEAR * np.maximum(np.abs(x), _NEAR * np.abs(x * free).max()) * free
    ways = np.vstack([np.eye(space.size)[free][:_MOST_CHANGED], np.ones(space.size)])
    for move in (*(steps * way for way in ways), _NEAR * x * free):
        for moved in map(space.repair, (x + move, x - move)):
            yield (
                replace(policy, table=moved)
                if isinstance(policy, Lookup)
                else Constant(space, moved)
            )


def _behind(job: Job, margins: Sequence[Node], weight: float) -> Job:
    """The job with a barrier at these margins added to its utility."""
    logs = [curve("log", margin) for margin in margins]
    total = logs[0]
    for term in logs[1:]:
        total = add(total, term)
    utility = job.problem.payoff.utility
    call = partial(_sum, utility.call, Replay(scaled(total, weight)))
    function = Function(call, utility.names, utility.role, parts=[utility.call])
    return replace(job, problem=job.problem.with_payoff(Payoff(job.problem.payoff.space, function)))


def _sum(utility: Callable[..., Any], barrier: Replay, /, **values: Any) -> Any:
    return utility(**values) + barrier(**{name: values[name] for name in barrier.inputs})
