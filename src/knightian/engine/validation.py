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
from knightian.model.laws import FiniteLaw
from knightian.model.problem import Problem
from knightian.model.variables import Variable
from knightian.rules.policies import Policy

_FOLDS = 5
_FOLD = "_fold"


@dataclass(frozen=True, eq=False)
class _HeldOut(Policy):
    """Each draw meets the rule that was fitted without it."""

    policies: list[Policy]

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        chosen = np.zeros(())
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


def groups_of(variable: Variable) -> Array:
    """The model that each of a table's rows belongs to."""
    source = variable.source
    assert isinstance(source, FiniteLaw | Joined)
    return source.groups if isinstance(source, Joined) else np.zeros(source.logw.shape[1], np.intp)


def dealt(groups: Array, count: int, seed: int) -> Array:
    """A fold for each row. They are dealt out within each model, so that none is left without."""
    folds = np.empty(len(groups), np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    folds[np.lexsort([shuffled, groups])] = np.arange(len(groups)) % count
    return folds


def on_rows(job: Job, variable: Variable, counts: Array, **columns: Array) -> Job:
    """The job with each of the variable's draws counted so many times. Any `columns` are further
    observed names."""
    problem, source = job.problem, variable.source
    assert isinstance(source, FiniteLaw | Joined)
    if isinstance(source, FiniteLaw):
        logw = normalise(source.logw + np.log(counts, dtype=float))[0]
        own: FiniteLaw | Joined = replace(
            source, arrays=(logw, *source.values, *(c[None] for c in columns.values()))
        )
    else:
        own = copy.copy(source)
        own.weights = counts * (1.0 if source.weights is None else source.weights)
        own.values = [*source.values, *columns.values()]
    extra = tuple(columns)
    layers = problem.layers.swapped(
        variable, replace(variable, names=variable.names + extra, source=own)
    )
    return replace(job, problem=problem.with_layers(layers, problem.observed + extra))


def cross_validated(job: Job, variable: Variable | None) -> float | None:
    """V when each of the variable's draws meets a rule that was fitted without it."""
    problem = job.problem
    if variable is None or not isinstance(variable.source, FiniteLaw | Joined):
        return None
    groups = groups_of(variable)
    if len(groups) < 2 * _FOLDS or np.bincount(groups).min() < 2:
        return None
    folds = dealt(groups, _FOLDS, job.seed)
    try:
        policies = [steered(on_rows(job, variable, folds != n)).policy for n in range(_FOLDS)]
    except InputError:  # Four fifths of the draws are too few to fit on.
        return None
    whole = on_rows(job, variable, folds >= 0, **{_FOLD: folds})
    return (
        problem.origin.sign
        * whole.value(_HeldOut(problem.payoff.space, policies), whole.recipe).value
    )
