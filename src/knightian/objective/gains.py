"""What V gains if one cell of a rule alone takes another action."""

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.objective import passes
from knightian.objective.differences import chunks
from knightian.objective.objective import Objective

# With levels a cell's gain has no short cut. Beyond this many scenarios, its first order must do.
_NESTED_EFFORT = 1e6
# Up to so many cells and so much work, valuing each cell's change in full is cheap, and is exact.
# Where the short cut ranks actions as well, it is taken from the last amount.
_FEW_CELLS, _CHEAP, _SLIGHT = 16, 1e5, 3e3
# All the candidates together may take so much, which is a few tenths of a second.
_AFFORDABLE = 1e7


def cell_gains(objective: Objective, params: Array, candidates: Array) -> Array:
    """For each candidate and cell. With many cells, the tilts' multipliers are held fixed."""
    count, value, plan = len(params), objective.value(params), objective.plan
    work = objective.cost * count
    if objective.nested and work > _NESTED_EFFORT and count > 1 and not objective.acted:
        return objective.changes(params, candidates)
    two_layers = all(plan.recipe.problem.layers.both) and not objective.nested
    if two_layers and count > 1 and value > -np.inf and is_signalled_by_prior(objective):
        parts = chunks(len(candidates), count * len(plan))
        return np.vstack([_by_rows(objective, params, candidates[own]) for own in parts])
    inner = objective.doubts[1]
    additive = len(plan) == 1 and (inner.trusting or objective.operators[1].is_exponential)
    if additive:
        cheap = work < (_SLIGHT if value > -np.inf else _CHEAP)
    else:
        # A fixed multiplier hides most at a corner that is not rounded.
        cheap = work * len(candidates) < _AFFORDABLE and (work < _CHEAP or not objective.floor)
    if count == 1 or (cheap and count <= _FEW_CELLS) or objective.nested:
        alone = np.where(np.eye(count, dtype=bool)[:, :, None], candidates[:, None], params)
        return (objective.values(alone.reshape(-1, *params.shape)) - value).reshape(-1, count)
    outer = objective.survey(params).rows._replace(weights=EMPTY)
    shared = objective.form, objective.operators, params, candidates, outer
    return objective.workers.total(
        plan, passes.gains, *shared, each=lambda rows: (plan.prior.logp[rows],)
    )


def is_signalled_by_prior(objective: Objective) -> bool:
    """Whether each θ lies in one cell."""
    return objective.plan.prior.columns.keys() >= set(objective.plan.recipe.problem.observed)


def _by_rows(objective: Objective, params: Array, candidates: Array) -> Array:
    """From each θ's own risk, which is exact whatever the doubt on the likelihood."""
    assert objective.form.cells is not None
    prior, survey, outer = objective.plan.prior, objective.survey(params), objective.operators[0]
    cells, risks = objective.form.cells.locate(prior.columns, 1), objective.risks(candidates)[0]
    if np.isnan(risks).any():
        objective.values(candidates[np.isnan(risks).any(-1)][:1])  # It notes the fault.
        risks = np.where(np.isnan(risks), -np.inf, risks)
    if len(params) * len(cells) <= max(objective.scenarios, _CHEAP):
        alone = np.where(cells == np.arange(len(params))[:, None], risks[:, None], survey.risks)
        return outer.rows(alone, prior.logp).value[..., 0] - survey.value
    after, before = (outer.influence(survey.rows, own, prior.logp) for own in (risks, survey.risks))
    gains = np.nan_to_num(after - before, nan=-np.inf, neginf=-np.inf)
    return np.array([np.bincount(cells, own, len(params)) for own in gains])
