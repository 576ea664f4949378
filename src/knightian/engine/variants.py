"""The value of variants of a solved problem: with θ known, and with lotteries allowed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.errors import BreakdownError
from knightian.labels import by_label
from knightian.model.laws import FiniteLaw
from knightian.model.variables import Variable
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.results.solution import lined_up
from knightian.rules.policies import Constant, Policy
from knightian.solvers.discrete import best_lottery

# A lottery's gain is only a remark, so it is not worked out for more options or cells than these.
_MOST_OPTIONS, _MOST_CELLS = 100, 1000
# A smaller share of the scale may be the solver's own error.
_LEAST_GAIN = 1e-9


def risk(job: Job, policy: Policy, theta: Mapping[str, Any]) -> Any:
    """v(θ), by valuing the rule under a prior that is sure of θ."""
    problem, pilot = job.problem, job.recipe.pilot_run.sample
    layers = problem.layers
    theta = by_label(theta, layers.labels)
    needed = {
        *problem.payoff.names,
        *problem.observed,
        *(n for v in layers.likelihood for n in v.parents),
    }
    derived = [
        v
        for v in layers.prior
        if v.parents
        and job.recipe.pilot_run.entries[v].kind == "table"
        and job.recipe.pilot_run.entries[v].width == 1
        and not set(v.names) <= set(theta)
    ]
    for variable in derived[::-1]:
        needed |= set(variable.parents) if needed & set(variable.names) else set()
    derived = [variable for variable in derived if needed & set(variable.names)]
    names = [
        n for v in layers.prior if v not in derived for n in v.names if n in needed or n in theta
    ]
    columns, depth = lined_up(theta, {name: pilot[name].shape[1:] for name in names}, "risk")
    shape = next((values.shape[: depth or 1] for values in columns.values()), (1,))
    found = np.empty(shape)
    for index in np.ndindex(shape):
        sure = FiniteLaw(
            (
                np.zeros((1, 1)),
                *(
                    np.asarray(values[index], values.dtype)[None, None]
                    for values in columns.values()
                ),
            )
        )
        prior = (Variable(tuple(columns), sure), *derived) if columns else ()
        own = replace(
            job,
            problem=problem.with_layers(replace(layers, prior=prior)),
            ambiguity=None,
            misspecification=None if problem.origin.pooled else job.misspecification,
        )
        try:
            found[index] = own.accepted(own.value(policy, own.recipe)).value
        except BreakdownError:
            found[index] = -np.inf
    found *= problem.origin.sign
    return found if depth else float(found[0])


def lottery_gain(job: Job, answer: Answer) -> float | None:
    space, fit = job.problem.payoff.space, answer.fit
    options = space.options(_MOST_OPTIONS)
    problem = job.problem
    if options is None or problem.layers.acted or problem.rule is not None or problem.constrained:
        return None
    if all(doubt.trusting for doubt in job.doubts):
        return 0.0
    if fit is not None:
        objective, rule = fit.objective, fit.found.params
    elif isinstance(answer.policy, Constant):
        anchors = (answer.policy, *(Constant(space, option) for option in options))
        objective = Objective(
            job.plan(replace(job.recipe, anchors=anchors)),
            Free(space, None),
            job.doubts,
            job.workers,
        )
        rule = answer.policy.action[None]
    else:
        return None
    if len(rule) > _MOST_CELLS:
        return None
    rises = objective.changes(rule, np.broadcast_to(options[:, None], (len(options), *rule.shape)))
    if rises.max(0).sum() <= 0:
        return 0.0
    usable = np.isfinite(rises).all(-1) | (options[:, None] == rule).all(-1).any(-1)
    mixed, chances, _ = best_lottery(objective, options[usable], rule)
    gain = mixed.softened(0.0).value(chances) - objective.value(rule)
    return gain if gain > _LEAST_GAIN * objective.scale(rule) else 0.0
