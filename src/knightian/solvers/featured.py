"""The coefficients of `Linear` and `Spline`."""

import numpy as np

from knightian.backend import Array
from knightian.objective.forms import Featured
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.solvers import newton, search
from knightian.solvers.local import Found, ascend


def featured(
    objective: Objective, form: Featured, start: Array, constant: Array, warm: bool
) -> Found:
    """Climb from the best constant action. The form is only a stand-in for a rule with choices or
    whole numbers, so the candidates are compared as the rules that they really are."""
    candidates = [start] if warm else []
    # On a bound, half of every change would be clipped away.
    x = start if warm else form.constant(constant + 1e-3 * (form.actions.centre - constant))
    scores = np.tile(form.scores, x.size // len(form.scores))
    reach = np.tile(form.relaxed.width / 4, x.size // len(form.scores))
    if scores.any():
        sure = form.constant(constant)
        for name, where in form.relaxed.slices.items():
            if form.scores[where].all():
                sure[0, where.start + int(constant[form.actions.slices[name]][0])] = 1
        # With all the options equally likely, the slope is the regression of their utilities.
        slope = (
            objective.softened(0.3 * objective.scale(x))
            .model(x * ~scores, Steps(1e-5 * reach[None], None))
            .slope
            * scores
        )
        x = x * ~scores + 6 * slope / (np.linalg.norm(slope) or 1)
        candidates += [sure, x]
        for _ in range(3):
            x = newton.climb(
                objective.softened(0.02 * objective.scale(x)),
                x,
                1e-7,
                np.where(scores, 1, reach),
                most=6,
            )
            candidates.append(x)
    else:
        x = newton.climb(objective.reformed(form.at("drawn in")), x, 1e-6, reach, most=30)
        candidates.append(ascend(objective, x).params)
    exact = objective.reformed(form.at("exact"))
    best = candidates[int(exact.values(np.array(candidates)).argmax())]
    if objective.proof.jumps or (form.actions.integer.any() and objective.plan.recipe.exact):
        best = _scan(exact, best, reach)
    return Found(best)


def _scan(objective: Objective, x: Array, reach: Array) -> Array:
    """The rule's own value is a staircase, so each coefficient is tried along a whole line."""
    count = search.allowance(objective, 2e7 / x.size, 0, 2000) // 4
    if x.size > 12 or count < 4:
        return x
    for share in (1, 0.2, 0.03):
        moves = np.linspace(-share, share, 2 * count)[:, None]
        for axis in np.diag(np.maximum(reach * np.abs(x).max() / reach.max(), 1e-300)):
            x = search.adopt(objective, x, (x + moves * axis)[:, None])[0]
    return x
