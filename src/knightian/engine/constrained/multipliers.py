"""A fit's multipliers as the shadow prices of the user's own bounds."""

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained.demands import Demand
from knightian.engine.constrained.expected import OnAverage
from knightian.solvers.constrained import chances
from knightian.solvers.constrained.measures import Quantile
from knightian.solvers.constrained.program import Part, Program

# A price below this, in the sizes of its row and of the utility, is only the barrier's.
_SLACK = 1e-7


def prices_of(
    demand: Demand, posed: Part, final: Part, prices: Array, z: Array, program: Program
) -> Array:
    """For each bound, over all the scenarios, and for a chance by the chance itself."""
    sizes = final.sizes.reshape(final.shape).mean(1)
    prices = prices.reshape(final.shape).sum(1)
    prices = np.where(np.abs(prices) * sizes > _SLACK * program.utility.sizes[0], prices, 0.0)
    if not isinstance(quantile := posed.measure, Quantile) or not prices.any():
        return prices
    if demand.atoms:
        assert isinstance(demand.check, OnAverage)
        # Over a table or counts the value is a staircase, which is level as the chance is eased.
        draws = demand.check.draws
        return prices * (chances.sparsity(posed, z, draws) if draws else 0.0)
    quantile.calibrate(values := posed.values(z)[0], posed.sizes[0])
    return prices / quantile.reached(values, quantile.level, _SLACK * posed.sizes[0])[1]
