"""The user's data behind a layer: whether they have changed, and copies that cannot."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from knightian.model.finite import Finite, Joined
from knightian.model.keeping import Keeper, fingerprint
from knightian.model.laws import Law
from knightian.model.variables import Variable


def state_of(given: Any) -> Hashable:
    """The fingerprint of a layer, a variable or a table, as the user gave it."""
    if isinstance(given, Finite):
        return fingerprint(given.arguments)
    if type(given) is dict:
        return tuple(map(state_of, given.values()))
    if hasattr(given, "dist") and isinstance(getattr(given, "__dict__", {}).get("kwds"), dict):
        return fingerprint([given.args, given.kwds])
    return fingerprint(given)


def reread(given: Any) -> Any:
    """A layer or a variable, with each `Finite` made again from its arguments."""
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
