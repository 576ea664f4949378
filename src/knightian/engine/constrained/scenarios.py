"""A plan's scenarios as flat columns, and any function read on those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array, Selection
from knightian.doubts import TRUST, normalise
from knightian.engine.job import Job, checked_doubt
from knightian.errors import InputError
from knightian.integration.plan import Block, Plan
from knightian.integration.recipe import Recipe
from knightian.model.functions import Columns, Function
from knightian.model.laws import FiniteLaw
from knightian.model.layers import Layers
from knightian.model.levels import TITLES
from knightian.model.payoff import Payoff
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.model.space import Space
from knightian.model.variables import Variable
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.objective.workers import Workers
from knightian.rules.policies import Policy
from knightian.solvers.constrained.measures import Grouped
from knightian.solvers.constrained.terms import PICK, Term, term_of

# The scenarios of one function are held at once, up to this many numbers.
_MOST_NUMBERS = 2e8
# Rough points for a first look need no more than this tolerance.
_ROUGH = 1e-4


class Flat(NamedTuple):
    """The scenarios in order, a row of `logp` for each of the prior's points. Those that only pad a
    row repeat one that can happen."""

    columns: Columns
    prior: Array
    logp: Array
    blocks: list[Grouped]

    @property
    def chances(self) -> Array:
        return np.exp(self.prior[:, None] + self.logp).ravel()

    @property
    def possible(self) -> Columns:
        live = self.logp.ravel() > -np.inf
        return self.columns if live.all() else rows_of(self.columns, live)


def count_of(columns: Mapping[str, Array]) -> int:
    return max(map(len, columns.values()), default=1)


def rows_of(columns: Mapping[str, Array], rows: Selection) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def joined(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}


def distinct(columns: Iterable[Array]) -> tuple[Array, Array]:
    """The first scenario of each kind, and the kind of each."""
    parts = [own for a in columns for own in a.reshape(len(a), -1).T]
    codes = np.stack([pd.factorize(own, use_na_sentinel=False)[0] for own in parts], -1)
    _, first, kind = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return first, kind.ravel()


def _block(block: Block, names: Sequence[str]) -> tuple[Columns, Array, Grouped]:
    logp, place = (
        np.broadcast_to(block.points.logp, block.shape),
        (block.rows, slice(block.shape[1])),
    )
    return {k: block.columns[k] for k in names}, logp, (block.nesting, place)


def flattened(job: Job, plan: Plan) -> Flat:
    problem = plan.recipe.problem
    names = list(dict.fromkeys([*problem.payoff.names, *problem.observed]))
    blocks = job.workers.over(plan, _block, names)
    width = max(logp.shape[1] for _, logp, _ in blocks)
    each = problem.payoff.space.size + sum(a[0, 0, ...].size for a in blocks[0][0].values())
    if len(plan) * width * each > _MOST_NUMBERS:
        raise InputError(
            f"With constraints or stages all the scenarios are held at once, and {len(plan):,} × "
            f"{width:,} of them with {each:,} numbers each are too many. Use fewer draws."
        )
    parts, logps = [], []
    for columns, logp, _ in blocks:
        scenarios = Scenarios(columns, logp.shape)
        own = {name: scenarios.flat(values) for name, values in columns.items()}
        logp = np.pad(logp, ((0, 0), (0, width - logp.shape[1])), constant_values=-np.inf)
        if logp.min() == -np.inf:
            place = np.where(logp > -np.inf, np.arange(width), logp.argmax(1)[:, None])
            own = rows_of(own, (np.arange(len(logp))[:, None] * scenarios.shape[1] + place).ravel())
        parts.append(own)
        logps.append(logp)
    return Flat(joined(parts), plan.prior.logp, np.concatenate(logps), [own for *_, own in blocks])


def rough(job: Job, anchor: Policy) -> Recipe:
    """Points that suit the baseline, whatever the decision."""
    recipe = replace(job.recipe, anchors=(anchor,))
    if recipe.exact:
        return recipe
    return replace(recipe, doubts=(TRUST, TRUST), strict=False, tolerance=_ROUGH)


def job_for(job: Job, function: Function, ambiguity: object, misspecification: object) -> Job:
    """The job with this function as its utility, under these doubts."""
    problem = job.problem.unconstrained().with_payoff(Payoff(job.problem.payoff.space, function))
    first, second = map(checked_doubt, TITLES, (ambiguity, misspecification))
    return replace(job, problem=problem, ambiguity=first, misspecification=second)


class Reader:
    """Reads a function on some scenarios, with each row of `picks` as an element."""

    def __init__(
        self,
        function: Function,
        space: Space,
        columns: Columns,
        chances: Array | None = None,
        picks: Array | None = None,
    ) -> None:
        payoff, self.columns = Payoff(space, function), columns
        names = [name for name in payoff.names if name != PICK]
        count = count_of(columns) if names else 1
        weights = np.ones(count) if chances is None or not names else chances + 1e-300
        table = FiniteLaw((normalise(np.log(weights))[0][None], *(columns[k][None] for k in names)))
        self.picks = np.ones((1, 1)) if picks is None else picks
        each = FiniteLaw(
            (np.full((1, len(self.picks)), -np.log(len(self.picks))), self.picks[None])
        )
        layers = Layers((Variable((PICK,), each),), (Variable(tuple(names), table),) * bool(names))
        problem = Problem(utility=lambda: 0.0).with_layers(layers).with_payoff(payoff)
        job = Job(problem, None, None, None, None, 0, Workers())
        self.objective = Objective(job.plan(job.recipe), Free(space, None), job.doubts, job.workers)

    def template(self, choices: Mapping[str, int]) -> Term:
        return term_of(self.objective, choices, self.picks)

    def term(self, choices: Mapping[str, int]) -> Term:
        return self.template(choices).on(self.columns)
