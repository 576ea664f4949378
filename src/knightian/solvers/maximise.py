"""Chooses the solver from what is known of the actions and the utility."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.objective.forms import Featured, Free
from knightian.objective.objective import Objective
from knightian.solvers import search
from knightian.solvers.discrete import integer, pure_rule
from knightian.solvers.featured import featured
from knightian.solvers.general import anything
from knightian.solvers.local import Found, concave, defined


def maximise(objective: Objective, start: Array, warm: bool = False) -> Found:
    """The best parameters. With `warm`, `start` is the same problem's answer on other points."""
    form, space = objective.form, objective.space
    if isinstance(form, Featured):
        constant = maximise(objective.reformed(Free(form.actions, None)), form.actions.centre[None])
        found = featured(objective, form, start, constant.params[0], warm)
    elif (
        options := space.options(
            search.allowance(objective, 2e8 if form.count == 1 else 2e7, 64, 100_000)
        )
    ) is not None:
        found = (
            _enumerate(objective, options)
            if form.count == 1
            else pure_rule(objective, options, start)
        )
    elif objective.proof.concave and not space.integer.any():
        found = concave(objective, defined(objective, start))
    elif objective.proof.concave and np.isfinite(space.high - space.low).all():
        found = integer(objective, start)
    else:
        found = anything(objective, start, warm)
    _check_undefined(objective, found.params)
    return found


def _enumerate(objective: Objective, options: Array) -> Found:
    values = objective.values(options[:, None])
    return Found(options[values.argmax()][None], lambda: float(values.max()))


def _check_undefined(objective: Objective, best: Array) -> None:
    """Raise for a NaN that the search met, unless it lies beyond ruin, as log(wealth < 0) does."""
    if not objective.undefined:
        return
    bad, good = objective.undefined[0], best
    if objective.value(best) == -np.inf:
        raise objective.fault(bad)
    trusting = objective.under(TRUST)
    for _ in range(60):
        middle = np.where(objective.space.integer, best, good / 2 + bad / 2)
        good, bad = (
            (good, middle) if np.isnan(trusting.survey(middle).risks).any() else (middle, bad)
        )
    lowest = objective.under(TRUST.at(xi=0))
    far, near, edge = (lowest.value(good + share * (best - good)) for share in (1e-4, 1e-8, 1e-12))
    if not (far > near and near - edge > 0.5 * (far - near)):
        raise objective.fault(objective.undefined[0])
