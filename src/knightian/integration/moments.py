"""Points for a level whose adversary must keep some means.

Its worst case is the plain one of u + λ·k, so λ is found on one set of points, and the next is laid
for that sum.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from knightian.doubts import TRUST, Doubt, moments
from knightian.doubts.nested import keeping_operator
from knightian.doubts.nesting import whitened
from knightian.errors import InputError
from knightian.integration.grouping import kept_values
from knightian.integration.points import Outcome, Points, Task
from knightian.integration.product import outcomes
from knightian.model.functions import Columns, Function

# The first points go this many spreads out, so that λ is not one that only short tails allow.
_FAR = 64.0
# Terms that cancel to this share leave only the error of λ, which a radius would chase into the
# tails.
_CANCELLED = 1e-8
_MULTIPLIERS, _OFFSET, _LEVEL = "_multipliers", "_offset", "_mean of the sum"
# Roundings of the level that the few sums in a cancellation may leave.
_ROUNDINGS = 8


def balanced(
    task: Task, doubt: Doubt, integrate: Callable[[Task, float], Points]
) -> tuple[Task, Points]:
    """The task for u + λ·k, and its points. `integrate` also takes how far out to go."""
    rough = replace(task, doubt=TRUST, strict=False, checked=False)
    points = integrate(rough, _FAR)
    if points.ruin is not None:
        return task, points
    shifted = _shifted(task, doubt, points)
    points = integrate(shifted, 0.0)
    if points.ruin is not None and not task.lenient and integrate(task, 0.0).ruin is None:
        raise InputError(
            f"The mean of keep cannot be kept under {doubt.lead}: its tail is so heavy that the "
            "adversary makes up any shift with a vanishing chance of a vast value. Use "
            "kn.ChiSquare, or a distribution with a thinner or bounded tail."
        )
    return shifted, points


def _shifted(task: Task, doubt: Doubt, points: Points) -> Task:
    keep = doubt.keep
    assert isinstance(keep, Function)
    found, logp = outcomes(task, points)
    logp = np.where(np.isfinite(found.u).all(0), logp, -np.inf)
    logp[(logp == -np.inf).all(-1), 0] = 0.0
    columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
    kept = kept_values(keep, columns, logp)
    assert kept is not None
    kept = np.broadcast_to(kept, (*logp.shape, kept.shape[-1]))
    centred, whitening = whitened(kept, np.exp(logp))
    u = np.where(np.isfinite(found.u), found.u, 0.0)
    best = moments.balanced(keeping_operator(doubt), u, logp, centred @ whitening)
    multipliers = whitening @ np.moveaxis(best.multipliers, 0, -1)
    mean = np.exp(logp)[:, None] @ np.where(np.isfinite(kept), kept, 0.0)
    extra = {_MULTIPLIERS: multipliers, _OFFSET: (mean @ multipliers)[:, 0]}
    extra[_LEVEL] = np.vecdot(np.exp(logp), best.shifted).T
    return replace(
        task,
        context={**task.context, **extra},
        needs=list(dict.fromkeys([*task.needs, *keep.names, *extra])),
        outcome=partial(_outcome, task, keep),
    )


def _outcome(task: Task, keep: Function, columns: Columns, probing: bool) -> Outcome:
    found = task.outcome({name: columns[name] for name in task.needs}, probing)
    kept = keep.numbers({name: columns[name] for name in keep.names}, 1)
    shift = (kept.reshape(len(kept), 1, -1) @ columns[_MULTIPLIERS])[:, 0] - columns[_OFFSET]
    shift, level = (own.T[: len(found.u)] for own in (shift, columns[_LEVEL]))
    rounding = _CANCELLED * np.abs(shift) + _ROUNDINGS * np.spacing(np.abs(level))
    cancelled = np.abs(found.u + shift - level) <= rounding
    return found._replace(u=np.where(cancelled, level, found.u + shift))
