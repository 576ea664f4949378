"""One block's scenarios under the worst case, and what is worked out where that block is."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt, Operator, Tilt
from knightian.integration.plan import Block
from knightian.model.functions import Columns
from knightian.objective import passes
from knightian.objective.forms import Form
from knightian.results.detection import separation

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
    # The likelihood's ξ for each θ, which a radius leaves to be found.
    xi: Array


def summarise(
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
            np.broadcast_to(rows.xi, (len(u), 1))[:, 0],
        )
    )


def one_row(
    block: Block, form: Form, operator: Operator, params: Array, i: int, doubt: Doubt
) -> Tilt:
    here, u, rows = passes.tilted(block, form, operator, params)
    row = i - block.rows.start
    logp = np.broadcast_to(here.points.logp, u.shape)[row]
    live = logp > -np.inf
    points = {
        name: np.broadcast_to(a, u.shape + a.shape[2:])[row, live]
        for name, a in here.points.columns.items()
    }
    exact = doubt.operator().on(here.nesting and here.nesting.row(row)).rows(u[row], logp)
    return doubt.describe(
        exact._replace(weights=rows.weights[row, live]), u[row, live], logp[live], points
    )


def distortion(doubt: Doubt, block: Scenarios) -> Array:
    before, after = block.likelihood, block.worst_likelihood
    divergence = np.nan_to_num(doubt.distance(after, np.log(before)), posinf=0.0)
    return np.array([np.maximum(divergence, 0), block.xi, separation(before, after)])


def moments(block: Scenarios) -> Array:
    return mean_and_variance(block.utility, block.likelihood)


def mean_and_variance(values: Array, weights: Array) -> Array:
    values = np.where(weights > 0, values, 0.0)
    mean = np.vecdot(weights, values)
    return np.array([mean, ((np.sqrt(weights) * (values - mean[..., None])) ** 2).sum(-1)])
