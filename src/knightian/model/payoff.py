"""The utility as a function of the action vector, with the prize and lotteries played out."""

import itertools
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.functions import Columns, Function, describe
from knightian.model.space import Space

# Utilities have three scenario axes: the candidate action, θ and x.
_DEPTH = 3


@dataclass(frozen=True, eq=False)
class Payoff:
    space: Space
    utility: Function
    # Names this utility on whichever machine it is.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def names(self) -> list[str]:
        """The variables that the utility depends on."""
        return [name for name in self.utility.names if name not in self.space.actions]

    def __call__(self, actions: Array, columns: Mapping[str, Array]) -> Array:
        """Utilities of shape (candidates, θ, x), from actions of shape (candidates, θ, x, size)."""
        total = None
        for chance, arguments in self._plays(actions, columns):
            u = self.utility.numbers(arguments, _DEPTH)
            if u.ndim > _DEPTH:
                if u.size != np.prod(u.shape[:_DEPTH]):
                    raise InputError(
                        f"The utility must return one number for a scenario, not an array of "
                        f"shape {u.shape[_DEPTH:]}. Sum or index it."
                    )
                u = u.reshape(u.shape[:_DEPTH])
            if chance is not None:
                u = np.where(chance != 0, chance * u, 0.0)
            total = u if total is None else total + u
        return total

    def _plays(
        self, actions: Array, columns: Mapping[str, Array]
    ) -> Iterator[tuple[Array, Columns]]:
        """The utility's arguments for each outcome of the lotteries, with its chance."""
        arguments = {name: columns[name][None] for name in self.names}
        lotteries = {}
        for name, action in self.space.actions.items():
            own = actions[..., self.space.slices[name]]
            if isinstance(action, Choice) and action.mixed:
                lotteries[name] = own
            else:
                arguments[name] = action.column(own)
        for outcome in itertools.product(*(range(own.shape[-1]) for own in lotteries.values())):
            chance = None
            for (name, own), option in zip(lotteries.items(), outcome, strict=True):
                arguments[name] = self.space.actions[name].column(np.full((1, 1, 1, 1), option))
                chance = own[..., option] if chance is None else chance * own[..., option]
            if chance is None or chance.any():
                yield chance, arguments

    def fault(self, action: Array, scenario: Mapping[str, Array]) -> InputError:
        """The error for a scenario in which the utility is NaN or +∞."""
        columns = {name: value[None, None] for name, value in scenario.items()}
        for _, arguments in self._plays(action[None, None, None], columns):
            own = {name: arguments[name][0, 0, 0] for name in self.utility.names}
            u = np.ravel(self.utility.one(own))[0]
            if not u < np.inf:
                break
        return InputError(
            f"The utility is {'+∞' if u == np.inf else 'NaN'} at {describe(own)}. It must be a "
            "number, or -np.inf for ruin, wherever a scenario can happen."
        )
