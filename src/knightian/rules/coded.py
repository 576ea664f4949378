"""A rule that is the user's own function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.functions import Function
from knightian.model.scenarios import Scenarios, spread
from knightian.rules.policies import Policy
from knightian.trace import is_symbolic


@dataclass(frozen=True, eq=False)
class Coded(Policy):
    """The user's own function. With `params` it is a `Rule`, whose actions are made feasible."""

    function: Function
    params: Array | None = None

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        if self.params is None:
            return self.space.admit(self.raw(columns, depth), strict)
        return self.space.repair(
            self.raw({**columns, "params": self.params[(None,) * depth]}, depth)
        )

    def raw(self, columns: Mapping[str, Array], depth: int) -> Array:
        pieces = self.function.pieces(columns, depth)
        if pieces[0].where is None:
            return self._vectors(pieces[0].result, depth)
        shape = Scenarios.of({name: columns[name] for name in self.function.names}, depth).shape
        flat = np.empty((int(np.prod(shape)), self.space.size))
        for where, result in pieces:
            flat[where] = self._vectors(result, 1)
        return flat.reshape(*shape, -1)

    def _vectors(self, result: Any, depth: int) -> Array:
        names = list(self.space.actions)
        named = isinstance(result, Mapping) and set(result) == set(names)
        values: Sequence[Any] = [result[name] for name in names] if named else [result]
        if not any(map(is_symbolic, values)):
            return self.space.vector(result)[(None,) * depth]
        if len(values) != len(names):
            raise InputError(f"The rule must return a mapping with a value for each of {names}.")
        parts = [
            _coordinates(action, value, depth)
            for action, value in zip(self.space.actions.values(), values, strict=True)
        ]
        shape = np.broadcast_shapes(*(part.shape[:depth] for part in parts))
        return np.concatenate([np.broadcast_to(p, shape + p.shape[depth:]) for p in parts], -1)


def _coordinates(action: Any, value: Any, depth: int) -> Array:
    """`action.coordinates` for a value that may differ between scenarios."""
    if not is_symbolic(value):
        return action.coordinates(value)[(None,) * depth]
    if isinstance(value, Mapping):
        # The same keys with plain numbers, which refuses a label that is unknown or missing.
        action.coordinates(dict.fromkeys(value, 0.0))
        labels = getattr(action, "options", action.names)
        return spread([value.get(label, 0.0) for label in labels], depth).astype(float)
    array = spread(value, depth)
    if not isinstance(action, Choice):
        if np.prod(array.shape[depth:]) != len(action.low):
            raise InputError(f"The rule must return {len(action.low)} numbers for an action.")
        return array.reshape(*array.shape[:depth], -1).astype(float)
    distinct, inverse = np.unique(array, return_inverse=True)
    return np.array([action.coordinates(each) for each in distinct.tolist()])[inverse]
