"""What a solution can say beyond its value, each worked out only when it is asked for."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.engine.job import Job
from knightian.engine.loop import Answer, best_rule
from knightian.errors import BreakdownError, InputError
from knightian.model.laws import Table
from knightian.model.policies import Constant, Policy
from knightian.model.problem import Problem
from knightian.model.variables import Joined, Variable
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.results.solution import lined_up
from knightian.solvers.discrete import best_lottery

_FOLDS = 5
_FOLD = "_fold"


def risk(job: Job, policy: Policy, theta: Mapping[str, Any]) -> Any:
    """v(θ), by valuing the rule under a prior that is sure of θ."""
    problem, pilot = job.problem, job.recipe.census.pilot
    layers = problem.layers
    needed = {
        *problem.payoff.names,
        *problem.observed,
        *(n for v in layers.likelihood for n in v.parents),
    }
    derived = [
        v
        for v in layers.prior
        if v.parents
        and job.recipe.census.entries[v].kind == "table"
        and job.recipe.census.entries[v].width == 1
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
        sure = Table(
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
    options = space.options(100)
    if options is None or job.problem.layers.acted or job.problem.rule is not None:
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
    if len(options) * len(rule) > 3000:
        return None
    value = objective.value(rule)
    rises = objective.changes(rule, np.broadcast_to(options[:, None], (len(options), *rule.shape)))
    if rises.max(0).sum() <= 0:
        return 0.0
    usable = np.isfinite(rises).all(-1) | (options[:, None] == rule).all(-1).any(-1)
    mixed, found = best_lottery(objective, options[usable], rule)
    gain = mixed.value(found.params) - value
    return gain if gain > 1e-9 * objective.scale(rule) else 0.0


@dataclass(frozen=True, eq=False)
class _HeldOut(Policy):
    """Each draw meets the rule that was fitted without it."""

    policies: list[Policy]

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        chosen: Array = 0.0
        for fold, policy in enumerate(self.policies):
            chosen = np.where(
                columns[_FOLD][..., None] == fold, policy.actions(columns, depth), chosen
            )
        return chosen


def cross_validated(job: Job, policy: Policy) -> float | None:
    problem = job.problem
    drawn = [
        v
        for v in map(problem.layers.variable, problem.observed)
        if isinstance(v.source, Table | Joined) and v.source.chains
    ]
    if not drawn:
        return None
    variable, source = drawn[0], drawn[0].source
    assert isinstance(source, Table | Joined)
    count = source.logw.shape[1] if isinstance(source, Table) else len(source.order)
    if count < 2 * _FOLDS:
        return None
    folds = np.random.default_rng(job.seed).permutation(count) % _FOLDS
    if isinstance(source, Joined):
        # Dealt out within each model, so that no model is left without rows.
        folds[
            np.lexsort(
                [
                    folds,
                    np.repeat(np.arange(len(source.counts)), source.counts)[
                        np.argsort(source.order)
                    ],
                ]
            )
        ] = np.arange(count) % _FOLDS
        if source.counts.min() < 2:
            return None

    def with_source(keep: Array, extra: bool) -> Problem:
        if isinstance(source, Table):
            logw = normalise(np.where(keep, source.logw, -np.inf))[0]
            own: Table | Joined = replace(
                source, arrays=(logw, *source.values, *[folds[None]] * extra)
            )
        else:
            own = copy.copy(source)
            own.weights = keep * (1.0 if source.weights is None else source.weights)
            own.values = [*source.values, *[folds] * extra]
        changed = replace(variable, names=variable.names + (_FOLD,) * extra, source=own)
        prior, likelihood = (
            tuple(changed if v is variable else v for v in layer) for layer in problem.layers.both
        )
        layers = replace(problem.layers, prior=prior, likelihood=likelihood)
        return problem.with_layers(layers, problem.observed + (_FOLD,) * extra)

    try:
        policies = [
            best_rule(replace(job, problem=with_source(folds != fold, False))).policy
            for fold in range(_FOLDS)
        ]
    except InputError:  # Four fifths of the draws are too few to fit on.
        return None
    whole = replace(job, problem=with_source(folds >= 0, True))
    return problem.origin.sign * whole.value(_HeldOut(policy.space, policies), whole.recipe).value
