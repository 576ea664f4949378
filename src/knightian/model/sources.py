"""The user's data behind a layer: whether they have changed, and copies that cannot."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from knightian.model.actions import Action, Choice
from knightian.model.finite import Finite, Joined
from knightian.model.keeping import Keeper, fingerprint, glimpse
from knightian.model.laws import Law
from knightian.model.variables import Variable

# An array of doubles or whole numbers is read where it lies, so it cannot be stale. Up to this size
# every change is seen all the same, so that the checks of input run again.
_MOST_CHECKED = 2**18


def state_of(given: Any) -> Hashable:
    """The fingerprint of a layer, a variable, the actions or a table, as the user gave it."""
    if isinstance(given, Finite):
        values, weights = given.arguments
        if type(values) is np.ndarray and values.dtype in (np.float64, np.int64):
            return glimpse(values, _MOST_CHECKED), fingerprint(weights)
        return fingerprint(given.arguments)
    if isinstance(given, Action) and not isinstance(given, Choice):
        return tuple(map(_bound_state, (*given.arguments[0], *given.arguments[1].values())))
    if type(given) is dict:
        return tuple(map(state_of, given.values()))
    if hasattr(given, "dist") and isinstance(getattr(given, "__dict__", {}).get("kwds"), dict):
        return fingerprint([given.args, given.kwds])
    return fingerprint(given)


def _bound_state(bound: Any) -> Hashable:
    """An action's argument may be one of SciPy's constraints, or a list of them."""
    if type(bound) in (list, tuple) and any(hasattr(own, "A") for own in bound):
        return tuple(map(_bound_state, bound))
    return fingerprint([bound.A, bound.lb, bound.ub] if hasattr(bound, "lb") else bound)


def reread(given: Any) -> Any:
    """A layer or the actions, with each `Finite` and each set made again from its arguments."""
    if isinstance(given, Action) and not isinstance(given, Choice):
        return type(given)(*given.arguments[0], **given.arguments[1])
    if isinstance(given, Finite):
        return type(given)(*given.arguments)
    return {key: reread(value) for key, value in given.items()} if type(given) is dict else given


def with_own_data(variable: Variable, keeper: Keeper) -> Variable:
    source = variable.source
    if isinstance(source, Law):
        source = replace(source, arrays=keeper.kept(source.arrays))
    elif isinstance(source, Joined):
        source = copy.copy(source)
        source.values, source.weights = keeper.kept(source.values), keeper.kept(source.weights)
    return replace(variable, source=source)
