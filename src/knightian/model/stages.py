"""Actions that see different names."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.messages import unknown_name
from knightian.model.space import Space

Sight = dict[str, tuple[str, ...]]


def listed_names(names: Any) -> tuple[str, ...]:
    if not isinstance(names, Iterable | None):
        raise InputError(f"observed must list names, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def sight_of(observed: Any, actions: Collection[str]) -> Sight | None:
    """What each action sees, if the user has said that action by action."""
    if not isinstance(observed, Mapping):
        return None
    for name in observed:
        if name not in actions:
            raise unknown_name("observed has the action", name, actions)
    return {name: listed_names(observed.get(name)) for name in actions}


def part_of(space: Space, names: Collection[str]) -> Space:
    """The set of some of the actions."""
    if set(names) == set(space.actions):
        return space
    return Space({name: action for name, action in space.actions.items() if name in names})


def places(space: Space, names: Iterable[str]) -> Array:
    """Where some of the actions lie in the vector of them all."""
    every = np.arange(space.size)
    return np.concatenate([every[:0], *(every[space.slices[name]] for name in names)])
