"""Cross-validation: the value of a rule on draws that it was not fitted to."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.engine.job import Job
from knightian.engine.steering import steered
from knightian.errors import InputError
from knightian.model.finite import Joined
from knightian.model.laws import Table
from knightian.model.policies import Policy
from knightian.model.problem import Problem
from knightian.model.variables import Variable

_FOLDS = 5
_FOLD = "_fold"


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


def memorable(problem: Problem) -> Variable | None:
    """The draws that a rule could overfit: those it sees part of, or whose model it sees."""
    variables = problem.layers.prior + problem.layers.likelihood
    seen = (
        v
        for v in variables
        if v.drawn and not set(problem.observed).isdisjoint(v.names + v.parents)
    )
    return next(seen, None)


def cross_validated(job: Job, variable: Variable | None) -> float | None:
    """V when each of the variable's draws meets a rule that was fitted without it."""
    problem = job.problem
    if variable is None or not isinstance(source := variable.source, Table | Joined):
        return None
    groups = (
        source.groups if isinstance(source, Joined) else np.zeros(source.logw.shape[1], np.intp)
    )
    if len(groups) < 2 * _FOLDS or np.bincount(groups).min() < 2:
        return None
    # Dealt out within each model, so that none is left without rows.
    folds = np.empty(len(groups), np.int64)
    shuffled = np.random.default_rng(job.seed).permutation(len(groups))
    folds[np.lexsort([shuffled, groups])] = np.arange(len(groups)) % _FOLDS

    def on(keep: Array, *columns: Array) -> Job:
        """The job on some of the draws, with the fold as one more observed name if it is given."""
        if isinstance(source, Table):
            logw = normalise(np.where(keep, source.logw, -np.inf))[0]
            own: Table | Joined = replace(
                source, arrays=(logw, *source.values, *(c[None] for c in columns))
            )
        else:
            own = copy.copy(source)
            own.weights = keep * (1.0 if source.weights is None else source.weights)
            own.values = [*source.values, *columns]
        extra = (_FOLD,) * len(columns)
        layers = problem.layers.swapped(
            variable, replace(variable, names=variable.names + extra, source=own)
        )
        return replace(job, problem=problem.with_layers(layers, problem.observed + extra))

    try:
        policies = [steered(on(folds != fold)).policy for fold in range(_FOLDS)]
    except InputError:  # Four fifths of the draws are too few to fit on.
        return None
    whole = on(folds >= 0, folds)
    return (
        problem.origin.sign
        * whole.value(_HeldOut(problem.payoff.space, policies), whole.recipe).value
    )
