"""Linear limits on the actions alone, which become part of the set that any solver searches."""

from collections.abc import Sequence

import numpy as np

from knightian.engine import signals
from knightian.engine.constrained import derived
from knightian.engine.constrained.arrangement import Arrangement, relaxed
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.scenarios import Reader
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.fenced import fenced, spans_actions
from knightian.model.space import Space
from knightian.solvers.constrained.terms import Affine


def fenced_space(arrangement: Arrangement, checks: Sequence[Check]) -> Space | None:
    """The actions that meet the constraints, if those are all such limits and some do."""
    job, space = arrangement.job, arrangement.space
    if len(arrangement.groups) != 1 or arrangement.recourse is not None:
        return None
    choices = {name: 0 for name, action in space.actions.items() if isinstance(action, Choice)}
    found = [(np.zeros((0, space.size)), np.zeros(0), np.zeros(0, bool))]
    for check in checks:
        blind = not arrangement.groups[0].sees or not hasattr(check, "row_job")
        if check.variables or not check.actions.isdisjoint(choices) or not blind:
            return None
        term = Reader(derived.picked(check.function), relaxed(space), {}, picks=check.picks).term(
            choices
        )
        if not isinstance(term, Affine):
            return None
        found.append((term.matrix[:, 0], check.bound - term.offset[:, 0], check.equal))
    rows, least, equal = map(np.concatenate, zip(*found, strict=True))
    clipped = job.problem.rule is not None or signals.continuous(job)
    # Such a rule is clipped to the set, which a saved file holds action by action.
    if not rows.any(1).all() or (clipped and any(spans_actions(space, row) for row in rows)):
        return None
    try:
        return fenced(space, rows, least, equal)
    except InputError:
        return None
