"""What the user's functions return in one period: which of it is ruin, and which is a mistake."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.integration.points import IMPOSSIBLE
from knightian.model.functions import Columns, Function
from knightian.model.messages import describe
from knightian.model.scenarios import Scenarios
from knightian.sequential.missing import Continuous, refuse_missing
from knightian.sequential.problem import Sequential
from knightian.sequential.shocks import Shocks

# A tail may leave the states, and is then clipped, where its log-weight is below this.
_FAR_TAIL = -30.0


def check(
    problem: Sequential,
    shocks: Shocks,
    function: Function,
    columns: Columns,
    found: Array,
    logp: Array,
) -> None:
    """Refuse a NaN that is not ruin, in a scenario that can happen."""
    if np.isnan(found.sum()):
        states, space = problem.states.space, problem.space
        searched, smooth = (
            frozenset(k for k, part in own.slices.items() if not own.integer[part].all())
            for own in (space, states)
        )
        marked = np.isnan(found) & (logp > (IMPOSSIBLE if shocks.rules else -np.inf))
        continuous = Continuous(searched | shocks.densities, smooth)
        refuse_missing(function, columns, marked, continuous)


def defined(
    problem: Sequential,
    shocks: Shocks,
    columns: Columns,
    u: Array,
    logp: Array,
    shape: tuple[int, ...],
) -> tuple[Array, Array]:
    """An undefined utility is ruin. An overflow too far out to have a chance is dropped."""
    if shocks.rules and (far := ~np.isfinite(u) & (logp < IMPOSSIBLE)).any():
        logp = np.where(far, -np.inf, logp)
    if (endless := (u == np.inf) & (logp > -np.inf)).any():
        where = describe(_scenario(columns, problem.reward.names, endless, shape))
        raise InputError(f"The utility is +∞ at {where}. Bound it, or rule that action out.")
    return np.where(u < np.inf, u, -np.inf), logp


def admitted(
    problem: Sequential,
    shocks: Shocks,
    columns: Columns,
    u: Array,
    logp: Array,
    after: list[Array],
    shape: tuple[int, ...],
) -> tuple[Array, list[Array]]:
    """Refuse a next state that is not one, unless its action is ruinous anyway."""
    states, found = problem.states, []
    for j, x in enumerate(after):
        moved, outside = states.admitted(j, x)
        found.append(moved)
        if outside is None:
            continue
        if not problem.space.integer.all():  # A search may reach the edge of a domain.
            check(problem, shocks, problem.move, columns, x, np.where(u > -np.inf, logp, -np.inf))
            u = np.where(np.isnan(x), -np.inf, u)
        possible = logp > (_FAR_TAIL if shocks.rules else -np.inf)
        outside = outside & possible & ~(possible & ~(u > -np.inf)).any(-1, keepdims=True)
        if outside.any():
            # The likeliest of them is the one that the user will know.
            chance = np.where(outside, logp, -np.inf)
            names = [*states.names, *problem.space.actions, *problem.move.names]
            scenario = _scenario(columns, names, chance == chance.max(), shape)
            result = problem.move.one({k: scenario[k] for k in problem.move.names}, True)
            name = states.owner(j)
            raise InputError(
                f"The transition leaves the states: at {describe(scenario)} it returns "
                f"{result!r}, but {name!r} must be {states.allowed(name)}. Clip it, widen "
                "the state, or rule the action out with kn.Always."
            )
    return u, found


def _scenario(
    columns: Columns, names: Sequence[str], marked: Array, shape: tuple[int, ...]
) -> dict[str, Any]:
    """The first of the marked scenarios."""
    where = np.array([np.broadcast_to(marked, shape).argmax()])
    return next(Scenarios(columns, shape, where).rows(dict.fromkeys(names)))
