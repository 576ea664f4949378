"""The last step for a kinked or jumping utility under a continuous distribution."""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.engine.job import Job, Valued
from knightian.errors import BreakdownError
from knightian.model.policies import Constant, Policy
from knightian.objective.objective import Objective

_REACH = 0.03


def polish(job: Job, best: Valued, objective: Objective) -> Valued:
    """Fixed points turn a jump into a sawtooth and a kink into a polygon. With few actions,
    finish on values that are each integrated afresh."""
    policy, space = best.policy, job.problem.payoff.space
    free = np.flatnonzero(~space.integer & (space.high > space.low))
    affordable = objective.scenarios < (3e5 if objective.proof.jumps else 5e3)
    wanted = objective.proof.kinks and not job.problem.layers.acted and 0 < len(free) <= 3
    if not (isinstance(policy, Constant) and wanted and affordable):
        return best
    from scipy.optimize import minimize, minimize_scalar

    recipe = replace(job.recipe, tolerance=job.recipe.tolerance / 100, checked=False)
    size = 3 * np.abs(policy.action) + 0.03 * space.width
    length = np.where(np.isfinite(space.high - space.low), np.minimum(space.width, size), size / 3)

    def moved(shift: Array) -> Policy:
        action = policy.action.copy()
        action[free] += shift * length[free]
        return Constant(space, space.repair(action))

    def loss(shift: Array) -> float:
        try:
            return -job.value(moved(shift), recipe).value
        except BreakdownError:
            return np.inf

    if len(free) == 1:
        shift = minimize_scalar(loss, bounds=(-_REACH, _REACH), options={"xatol": 1e-5}).x
    else:
        options = {"initial_tr_radius": _REACH, "final_tr_radius": 1e-5, "maxfev": 60 * len(free)}
        shift = minimize(loss, np.zeros(len(free)), method="COBYQA", options=options).x
    if loss(shift) >= loss(0 * shift):
        return best
    try:
        found = job.value(moved(shift), job.recipe)
    except BreakdownError:
        return best
    return polish(job, found, objective) if np.abs(shift).max() > 0.95 * _REACH else found
