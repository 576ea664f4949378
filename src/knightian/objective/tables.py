"""What each coordinate adds at each of several values, for a utility that is a sum over them."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import Operator
from knightian.integration.plan import Block
from knightian.objective import passes
from knightian.objective.forms import Form
from knightian.objective.objective import Objective
from knightian.objective.reading import fixed_values
from knightian.trace.contraction import contract_all, product
from knightian.trace.derivatives import Tape
from knightian.trace.jacobians import add_at
from knightian.trace.utility import Utility

# Several levels are tried at once, up to this many numbers.
_AT_ONCE = 2**16


def rises(objective: Objective, x: Array, levels: Array, samples: float = np.inf) -> Array:
    """How much V rises if one coordinate moves from x to one of its `levels`, with the worst case
    held fixed. Both have a column for each coordinate. About `samples` scenarios are used.

    If the utility is separable, V(x) plus the rises of several moves bounds V after all of them.
    """
    utility, plan = objective.reading().utility, objective.plan
    weights, share = objective.survey(x).rows.weights, samples / objective.scenarios
    shared = objective.form, objective.operators[1], utility, x, levels, share
    found = objective.workers.total(plan, _rises, *shared, each=lambda rows: (weights[rows],))
    return np.where(np.isnan(found), -np.inf, found)


def _rises(
    block: Block,
    form: Form,
    operator: Operator,
    utility: Utility,
    x: Array,
    levels: Array,
    share: float,
    prior: Array,
) -> Array:
    weights = prior[:, None] * passes.tilted(block, form, operator, x)[2].weights
    chosen, own = np.flatnonzero(weights), weights[weights != 0]
    if share < 1 and len(chosen):
        count = int(share * weights.size) + 1
        chosen, counts = np.unique(passes.resample(weights.ravel(), count), return_counts=True)
        own = counts * (weights.sum() / count)
    row, place = np.divmod(chosen, weights.shape[1])
    known = fixed_values(block, utility.leaves, utility.elementwise)
    leaves = [a[row % len(a), place % a.shape[1]][None] for a in known]
    here = Tape(utility, x[None], leaves, dict.fromkeys(utility.kinks, np.zeros(())))
    adjoints = here.adjoints(own[None], apart=True, ends=utility.single)
    terms = {node: product(adjoints[node]) for node in adjoints if node in utility.single}
    found = np.zeros((len(levels), utility.size + 1))
    step = max(_AT_ONCE // (len(own) * utility.size + 1), 1)
    for start in range(0, len(levels), step):
        there = Tape(utility, levels[start : start + step, None], leaves, None)
        for node, adjoint in terms.items():
            change = contract_all([adjoint, 1.0 * there.values[node] - here.values[node]], (1,))
            add_at(found[start : start + step], (..., utility.columns[node]), change[:, 0])
    return found[:, :-1]
