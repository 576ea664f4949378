"""The worst case of a decision: n* and m*, rebuilt on demand from the plan's points."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt, Operator, Rows, Tilt
from knightian.errors import InputError
from knightian.integration.plan import Block
from knightian.model.functions import Columns, unknown_name
from knightian.objective import passes
from knightian.objective.forms import Form
from knightian.objective.objective import Objective

Result = TypeVar("Result")


class Scenarios(NamedTuple):
    """One block's scenarios. Columns have the shape (θ, x, ...), where either axis may have length
    1. The rest have the shape (θ, x), and each set of weights sums to 1 over all the blocks."""

    columns: Columns
    utility: Array
    baseline: Array
    worst: Array
    # The likelihood's own weights, which sum to 1 for each θ.
    likelihood: Array
    worst_likelihood: Array


class WorstCase:
    """The prior and the likelihood that the adversary would choose."""

    def __init__(self, objective: Objective, params: Array) -> None:
        self._objective, self._params = objective, params
        self._problem = objective.plan.recipe.problem

    def _describe(self, doubt: Doubt, rows: Rows, u: Array, logp: Array, points: Columns) -> Tilt:
        # At a corner the weights come from a slightly rounded T, but the value is the exact one.
        exact = doubt.operator().rows(u, logp)
        visible = {name: values for name, values in points.items() if not name.startswith("_")}
        tilt = doubt.describe(exact._replace(weights=rows.weights), u, logp, visible)
        sign = self._problem.origin.sign
        return replace(tilt, value=sign * tilt.value, values=sign * tilt.values)

    @cached_property
    def prior(self) -> Tilt:
        """n*, with v(θ) as its values."""
        objective = self._objective
        with objective.workers.session():
            survey, points = objective.survey(self._params), objective.plan.prior
            return self._describe(
                objective.doubts[0], survey.rows, survey.risks, points.logp, points.columns
            )

    def likelihood(self, i: int = 0) -> Tilt:
        """m* at the prior's i-th point."""
        objective, plan = self._objective, self._objective.plan
        if not isinstance(i, int | np.integer) or not -len(plan) <= i < len(plan):
            raise InputError(f"The prior has {len(plan)} points, so there is none at {i!r}.")
        if self._problem.origin.pooled:
            return self.prior
        i %= len(plan)
        number = next(n for n in range(plan.count) if plan.rows(n).stop > i)
        with objective.workers.session():
            shared = objective.form, objective.operators[1], self._params, i
            (found,) = objective.workers.over(plan, _one_row, *shared, only=[number])
            return self._describe(objective.doubts[1], *found)

    def map(self, function: Callable[[Scenarios], Result]) -> list[Result]:
        """A summary of each block of scenarios, computed where the block is."""
        objective, prior = self._objective, self.prior
        with objective.workers.session():
            return objective.workers.over(
                objective.plan,
                _summarise,
                function,
                objective.form,
                objective.operators[1],
                self._params,
                each=lambda rows: (prior.baseline[rows], prior.weights[rows]),
            )

    def mean(self, name: str) -> Any:
        """A variable's mean under the worst case."""
        if name not in self._problem.layers.names:
            raise unknown_name("mean got", name, self._problem.layers.names)

        def share(block: Scenarios) -> Array:
            values = block.columns[name]
            if values.dtype.kind not in "biuf":
                raise InputError(f"{name!r} is a label and has no mean. See to_frame().")
            full = np.broadcast_to(values, block.worst.shape + values.shape[2:])
            return block.worst[block.worst > 0] @ full[block.worst > 0].reshape(
                (block.worst > 0).sum(), -1
            )

        mean = sum(self.map(share)).reshape(
            self._objective.plan.recipe.census.pilot[name].shape[1:]
        )
        return mean if mean.ndim else float(mean)


def _one_row(
    block: Block, form: Form, operator: Operator, params: Array, i: int
) -> tuple[Rows, Array, Array, Columns]:
    here, u, rows = passes.tilted(block, form, operator, params)
    row = i - block.rows.start
    logp = np.broadcast_to(here.points.logp, u.shape)[row]
    live = logp > -np.inf
    points = {
        name: np.broadcast_to(a, u.shape + a.shape[2:])[row, live]
        for name, a in here.points.columns.items()
    }
    own = Rows(*(field[row] for field in rows))
    return own._replace(weights=own.weights[live]), u[row, live], logp[live], points


def _summarise(
    block: Block,
    function: Callable[[Scenarios], Result],
    form: Form,
    operator: Operator,
    params: Array,
    baseline: Array,
    worst: Array,
) -> Result:
    here, u, rows = passes.tilted(block, form, operator, params)
    likelihood = np.broadcast_to(np.exp(here.points.logp), u.shape)
    return function(
        Scenarios(
            here.columns,
            u,
            baseline[:, None] * likelihood,
            worst[:, None] * rows.weights,
            likelihood,
            rows.weights,
        )
    )
