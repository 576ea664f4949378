"""What a value may be off by where floating point cannot place a variable.

More points would not help, so the utility is called again with the variable moved a little.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import Operator
from knightian.errors import KnightianError
from knightian.integration.pilot_run import FEW_FLOATS
from knightian.integration.plan import Block
from knightian.integration.recipe import Recipe
from knightian.model.functions import Columns
from knightian.objective import passes
from knightian.objective.forms import NO_PARAMETERS, Form
from knightian.trace.cancellation import SHRINKING

# A variable that is held off a 0/0 is moved this many times as far, and then as many again.
_FURTHER = 10.0

Utility = Callable[[Columns], Array]


def possible(recipe: Recipe) -> bool:
    return bool(recipe.problem.payoff.held_off or recipe.pilot_run.collapsed)


def worth(block: Block, form: Form, operator: Operator, prior: Array) -> float:
    """Each scenario counts by its weight in the worst case."""
    here, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    payoff, inputs = block.recipe.problem.payoff, form.inputs(here, NO_PARAMETERS[None])

    def utility(columns: Columns) -> Array:
        return form.utility(payoff, inputs, columns)[0]

    lost = np.zeros(u.shape)
    for name in set(block.recipe.pilot_run.collapsed).intersection(payoff.names):
        lost += _among_floats(utility, u, here.columns, name)
    if payoff.held_off:
        near, far = (utility(payoff.held_off(here.columns, _FURTHER**k)) for k in (1, 2))
        lost += _short_of_limit(u, near, far)
    return float(np.abs(prior) @ (np.abs(rows.weights) * lost).sum(-1))


def _short_of_limit(u: Array, near: Array, far: Array) -> Array:
    """The steps toward the limit of a 0/0 shrink geometrically, so the last two give the sum of the
    rest, as in Aitken's extrapolation."""
    last, before = np.abs(near - u), np.abs(far - near)
    return np.nan_to_num(last / (1 - np.fmin(last / before, SHRINKING)), posinf=0)


def _among_floats(utility: Utility, u: Array, columns: Columns, name: str) -> Numbers:
    """How far the utility moves over the few floats that hold a variable."""
    x = columns[name]
    most: Numbers = 0.0
    for side in (-1, 1):
        # One side may be past the end of the support, where the utility need not be defined.
        with suppress(KnightianError):
            moved = utility({**columns, name: x + side * FEW_FLOATS * np.spacing(x)})
            most = np.maximum(most, np.nan_to_num(np.abs(moved - u), posinf=0))
    return most
