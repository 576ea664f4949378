"""The prices at which a recourse is solved anew, where a constraint on a mean takes it."""

from collections.abc import Sequence

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.demands import Averaged, Demand
from knightian.engine.constrained.layout import Layout
from knightian.engine.constrained.recourse import Guide
from knightian.model.functions import Columns
from knightian.solvers.constrained.chances import Kept

# The utility keeps this share of a scenario's chance, where its worst case gives that no weight.
_LEAST_WEIGHT = 1e-7


def guide_of(layout: Layout, utility: Averaged, demands: Sequence[Demand], fit: Kept) -> Guide:
    """Each scenario's weights in the Lagrangian, as shares of their sum."""
    assert layout.known is not None
    reached, program, kept = fit
    count, masses = len(layout.slots[-1]), layout.masses[-1]

    def by_cell(columns: Columns, weights: Array, rows: Array = slice(None)) -> Array:
        cells = layout.recourse_cells(layout.index(columns, layout.groups[-1].actions)[0])
        return np.bincount(
            np.broadcast_to(cells, scenarios.count_of(columns))[rows], weights, count
        )

    weights = [by_cell(utility.flat.columns, reached.rows[0].weights) + _LEAST_WEIGHT * masses]
    functions, total = [], weights[0]
    for i, demand in enumerate(demands):
        if demand.averaged is not None and layout.arrangement.takes_recourse(demand.check):
            price, own = reached.prices[i], reached.rows[1 + i].weights
            if i in kept:
                weights.append(by_cell(demand.columns, price[: len(kept[i])], kept[i]))
            else:
                weights.append(by_cell(demand.columns, price[0] * own))
            functions.append(demand.averaged.function)
            total = (
                total
                + np.abs(weights[-1]) * program.limits[i].sizes.mean() / program.utility.sizes[0]
            )
    return Guide(layout.known, layout.table(reached.z, -1), functions, np.array(weights) / total)
