"""The user's transition, read as the coordinates of the next state."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.distributions import is_distribution
from knightian.model.finite import Finite
from knightian.model.functions import Columns, Function, Looped
from knightian.model.messages import unknown_name
from knightian.model.scenarios import Scenarios
from knightian.sequential.states import States
from knightian.trace.graph import Node
from knightian.trace.paths import Fork, Unfollowed, leaves


class Transition(Function):
    def after(self, states: States, columns: Mapping[str, Array], now: list[Array]) -> list[Array]:
        """Each coordinate of the next state, from its value `now`. It is NaN where the function is
        undefined, and −1 for a label that is not an option."""
        if not states.size:
            return []
        scenarios = self._scenarios(columns, now[0].ndim)
        pieces = list(self._pieces(states, scenarios))
        if pieces[0][0] is None:
            return [pieces[0][1].get(j, own) for j, own in enumerate(now)]
        after = []
        for j, own in enumerate(now):
            flat, moved = np.zeros(len(scenarios)), np.zeros(len(scenarios), bool)
            for where, found in pieces:
                if j in found:
                    flat[where], moved[where] = found[j], True
            flat, moved = flat.reshape(scenarios.shape), moved.reshape(scenarios.shape)
            after.append(flat if moved.all() else np.where(moved, flat, own))
        return after

    def expressions(self, states: States, examples: Columns) -> list[tuple[int, Node]]:
        """The graphs that these scenarios meet for a next state that is one number."""
        return [
            (states.space.slices[name].start, value)
            for _, traced in self.traces(examples, 1)
            for result in branches(traced)
            if states.size and not isinstance(result, Unfollowed)
            for name, value in named(states, result).items()
            if isinstance(value, Node) and not value.shape and value.kind == "f"
        ]

    def _pieces(
        self, states: States, scenarios: Scenarios
    ) -> Iterator[tuple[Array | list[int] | None, dict[int, Array]]]:
        """Some scenarios, or `None` for all, with the coordinates that change in them."""
        for part in self._run(scenarios, True):
            if not isinstance(part, Looped):
                depth = len(scenarios.shape) if part.where is None else 1
                yield part.where, _coordinates(states, named(states, part.result), depth)
                continue
            # A loop's results mostly repeat, and reading one costs more than the call.
            alike: dict[Any, tuple[Any, list[int]]] = {}
            for place, result in zip(part.where.tolist(), part.results, strict=True):
                key = tuple(result.items()) if type(result) is dict else result
                try:
                    alike.setdefault(key, (result, []))[1].append(place)
                except TypeError:
                    alike[id(result)] = result, [*alike.get(id(result), (0, []))[1], place]
            for result, places in alike.values():
                if isinstance(result, float) and result != result:
                    yield places, dict.fromkeys(range(states.size), np.array(np.nan))
                else:
                    yield places, _coordinates(states, named(states, result), 1)


def branches(result: Any) -> Iterator[Any]:
    """What a traced function returns on each of its paths."""
    if isinstance(result, Fork):
        yield from (*branches(result.yes), *branches(result.no))
    else:
        yield result


def nodes_in(result: Any) -> list[Node]:
    """The graphs behind a traced result, with the conditions that choose among its paths."""
    if isinstance(result, Fork):
        return [result.condition, *nodes_in(result.yes), *nodes_in(result.no)]
    return [leaf for leaf in leaves(result) if isinstance(leaf, Node)]


def _coordinates(states: States, named: Mapping[str, Any], depth: int) -> dict[int, Array]:
    return {
        j: own
        for name, value in named.items()
        for j, own in enumerate(
            states.coordinates(name, value, depth), states.space.slices[name].start
        )
    }


def named(states: States, result: Any) -> Mapping[str, Any]:
    """A lone state need not be named, and several may come as a tuple in their order."""
    names = states.names
    if isinstance(result, Mapping | pd.Series):
        named = dict(result)
        for name in named:
            if name not in names:
                raise unknown_name("The transition sets", name, names)
    elif result is None and not states.is_label(names[0], None):
        raise InputError("The transition returned None. Is a `return` missing?")
    elif isinstance(result, tuple | list) and len(result) == len(names) > 1:
        named = dict(zip(names, result, strict=True))
    elif len(names) == 1:
        named = {names[0]: result}
    else:
        raise InputError(f"The transition must return a mapping with values for {names}.")
    if any(isinstance(value, Finite) or is_distribution(value) for value in named.values()):
        raise InputError(
            "The transition returned a distribution. Name that in the likelihood, which may take "
            "the state and the action, and return its value from the transition."
        )
    return named
