"""Values many actions at once where each one moves the points.

Laying points costs a millisecond or two however few they are. So the candidates become further
rows of one integral, as the values of θ are.
"""

import numpy as np

from knightian.backend import Array
from knightian.doubts import Nested, Operator
from knightian.integration.plan import Block, Plan
from knightian.memo import Slot
from knightian.model.functions import Function
from knightian.objective import passes
from knightian.objective.forms import Form, Free
from knightian.rules.policies import PerRow

# At most so many actions share an integral, and so many rows, past which the fixed cost is slight.
_MOST, _MOST_ROWS = 64, 256

_POLICY = Slot[None, PerRow]()
# What the last call found for each action, since a search goes on to ask about the best of them.
_LAST = Slot[Operator, dict[bytes, Array]]()


def count(plan: Plan, form: Form) -> int:
    """How many actions can share an integral. Sampled rows would share their proposals, and a
    function that needs an action's plain value has another graph for each."""
    recipe, problem = plan.recipe, plan.recipe.problem
    if not problem.layers.acted or type(form) is not Free or form.cells is not None:
        return 1
    functions = [problem.payoff.utility, *(own.source for own in problem.layers.likelihood)]
    plain = (f.given for f in functions if isinstance(f, Function))
    if recipe.methods[1] == "sample" or not all(map(problem.actions.keys().isdisjoint, plain)):
        return 1
    return 1 if isinstance(recipe.levels[1], Nested) else _sharing(len(plan))


def _sharing(rows: int) -> int:
    return max(min(_MOST, _MOST_ROWS // rows), 1)


def risks(block: Block, form: Form, operator: Operator, candidates: Array, watch: bool) -> Array:
    """As `passes.risks`."""
    last, keys = _LAST.made(block.memo, operator, dict), [own.tobytes() for own in candidates]
    if not all(key in last for key in keys):
        size = _sharing(block.shape[0])
        parts = np.split(candidates, range(size, len(candidates), size))
        found = np.concatenate([_together(block, form, operator, own) for own in parts], 1)
        last.clear()
        last.update(zip(keys, found.swapaxes(0, 1), strict=True))
    return np.stack([last[key][: 1 + watch] for key in keys], 1)


def _together(block: Block, form: Form, operator: Operator, candidates: Array) -> Array:
    payoff, shape = block.recipe.problem.payoff, (len(candidates), block.shape[0])
    policy = _POLICY.made(block.memo, None, lambda: PerRow(payoff.space, candidates[0, 0]))
    here = block.abreast(policy, candidates[:, 0])
    points, u = (
        here.points,
        form.utility(payoff, policy.actions(here.columns, 2)[None], here.columns),
    )
    u = np.broadcast_to(np.where(u == np.inf, np.nan, u)[0], here.shape)
    rows = passes.tilt(operator, u, points.logp)
    found = np.reshape([rows.value[:, 0], np.vecdot(rows.weights, rows.weights)], (2, *shape))
    if points.ruin is not None:
        # Ruin in one row ends the refinement of all.
        ruined = (points.values[0] == -np.inf).reshape(shape)
        found[0, ruined] = -np.inf
        if (safe := ~ruined.any(-1)).any() and not safe.all():
            found[:, safe] = _together(block, form, operator, candidates[safe])
    elif np.any(rough := points.error > block.recipe.tolerance * points.scale):
        alone = np.reshape(rough, shape).any(-1)
        found[:, alone] = passes.risks(block, form, operator, candidates[alone], True)
    return found
