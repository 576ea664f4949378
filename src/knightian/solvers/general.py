"""A utility of no known shape: search widely, and polish what looks best."""

import numpy as np

from knightian.backend import Array
from knightian.objective.forms import Parametric
from knightian.objective.objective import Objective
from knightian.solvers import search
from knightian.solvers.local import Found, ascend, defined


def _polish(objective: Objective, x: Array, reach: float) -> Found:
    """A local maximum of a utility that may be anything."""
    space, proof = objective.space, objective.proof
    found = Found(x)
    if not objective.plan.recipe.problem.layers.acted and not space.integer.all():
        found = ascend(objective, x, smooth_only=proof.jumps and space.size <= 3)
    # Slopes say nothing of jumps, so their answer is checked against values.
    if proof.jumps or (space.integer & ~space.unordered).any():
        finest = 1e-11 if objective.plan.recipe.exact else 1e-6
        polled = search.poll(objective, found.params, reach, finest)
        if objective.value(polled) > objective.value(found.params) + 1e-7 * objective.scale(polled):
            found = Found(polled)
        found = found._replace(params=polled)
    return found


def anything(objective: Objective, start: Array, warm: bool) -> Found:
    space, count = objective.space, len(start)
    effort = 3e6 if objective.plan.recipe.problem.layers.acted else 0
    objective.value(start)  # What a candidate costs is known once the utility has run.
    size = search.allowance(
        objective,
        (3e7 + 5 * effort) / count**0.5,
        16 if count == 1 else 32,
        4096 if space.size == 1 else 16384,
    )
    # A rule's own start says much about where to look.
    size = max(
        size
        // (24 if warm else 8 if isinstance(objective.form, Parametric) and space.size > 1 else 1),
        16,
    )
    points = search.scattered(
        objective, size, start[0] if isinstance(objective.form, Parametric) else None
    )
    reach = min(2 * len(points) ** (-1 / space.size), 0.25)
    if count > 1:
        found = _cell_by_cell(objective, defined(objective, start), points, reach)
    else:
        most = (
            search.allowance(objective, 3e5 / space.size, 3, 12)
            + int(np.prod(space.width[space.unordered] + 1).clip(1, 24))
            - 1
        )
        starts = search.peaks(objective, points, 1 if warm and not space.unordered.any() else most)
        if objective.value(start) > -np.inf and (start != space.centre).any() | isinstance(
            objective.form, Parametric
        ):
            starts = np.vstack([start, starts])
        tries = [_polish(objective, point[None], reach) for point in starts]
        found = max(tries, key=lambda each: objective.value(each.params))
    return found._replace(params=search.tidy(objective, found.params))


def _cell_by_cell(objective: Objective, x: Array, points: Array, reach: float) -> Found:
    """Search globally in each cell, polish them together, and repeat while that helps."""
    space = objective.space
    candidates = np.broadcast_to(points[:, None], (len(points), *x.shape))
    choices = np.unique(points[:, space.unordered], axis=0)
    if 1 < len(choices) <= 8 and not space.integer.all():
        # An option can be judged only with the continuous actions that suit it.
        suited = []
        for choice in choices:
            own = candidates[(points[:, space.unordered] == choice).all(-1)]
            suited.append(
                _polish(
                    objective,
                    search.sweep(objective, own[objective.values(own).argmax()].copy(), own),
                    reach,
                ).params
            )
        candidates = np.concatenate([candidates, suited])
    unit = objective.scale(x) or 1.0
    # Cells cannot move one at a time along a corner of V, but they can once it is rounded.
    rounded = objective.softened(0.05 * unit)
    found = max(
        Found(x),
        _polish(objective, search.sweep(rounded, x, candidates), reach),
        key=lambda f: objective.value(f.params) + 1e-12 * unit * (f.params is not x),
    )
    for _ in range(3):
        moved = search.sweep(objective, found.params, candidates)
        if objective.value(moved) <= objective.value(found.params) + 1e-9 * unit:
            break
        found = _polish(objective, moved, reach)
    return found
