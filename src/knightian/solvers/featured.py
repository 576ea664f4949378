"""The coefficients of `Linear` and `Spline`."""

import numpy as np

from knightian.backend import Array
from knightian.objective.forms import Featured, Given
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
        x = ascend(objective, newton.climb(objective, x, 1e-4, reach, most=30)).params
        candidates.append(x)
    if objective.proof.jumps:
        candidates.append(search.poll(objective, x, 0.02, 1e-6))
    values = [
        objective.reformed(Given(form.policy(each))).value(np.empty((1, 0))) for each in candidates
    ]
    return Found(candidates[int(np.argmax(values))])
