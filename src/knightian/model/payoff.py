"""The utility as a function of the action vector, with the prize and lotteries played out."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.functions import Columns, Function
from knightian.model.messages import describe
from knightian.model.scenarios import Scenarios
from knightian.model.space import Space
from knightian.trace.edges import Edges
from knightian.trace.graph import Node

# Utilities have three scenario axes: the candidate action, θ and x.
_DEPTH = 3
# Code that needs more graphs than this for one batch runs in a loop, and shows no edges.
_MOST_GRAPHS = 256


@dataclass(frozen=True, eq=False)
class Payoff:
    space: Space
    utility: Function
    # If the utility holds variables off a 0/0: the columns, with those held so many times as far.
    held_off: Callable[[Columns, float], Columns] | None = None
    # Names this utility on whichever machine it is.
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    _edges: dict[Node, Edges] = field(default_factory=dict, repr=False)

    @property
    def names(self) -> list[str]:
        """The variables that the utility depends on."""
        return [name for name in self.utility.names if name not in self.space.actions]

    def __call__(self, actions: Array, columns: Mapping[str, Array]) -> Array:
        """Utilities of shape (candidates, θ, x), from actions of shape (candidates, θ, x, size).

        Ruin is −∞, also where the user's formula gives NaN for it.
        """
        total = None
        for chance, arguments in self.plays(actions, columns):
            u = self.utility.numbers(arguments, _DEPTH)
            if u.ndim > _DEPTH:
                if u.size != np.prod(u.shape[:_DEPTH]):
                    raise InputError(
                        f"The utility must return one number for a scenario, not an array of "
                        f"shape {u.shape[_DEPTH:]}. Sum or index it."
                    )
                u = u.reshape(u.shape[:_DEPTH])
            if u.size and np.isnan(u.min()):
                u = self._with_ruin(u, arguments)
            if chance is not None:
                u = np.where(chance != 0, chance * u, 0.0)
            total = u if total is None else total + u
        assert total is not None
        return total

    def _with_ruin(self, u: Array, arguments: Columns) -> Array:
        """−∞ for each NaN that lies beyond an edge at which the utility falls to −∞."""
        scenarios = Scenarios.of({name: arguments[name] for name in self.utility.names}, _DEPTH)
        u = np.broadcast_to(u, scenarios.shape).copy()
        for group, edges in self.edges(scenarios.part(np.flatnonzero(np.isnan(u)))):
            (limit,) = edges.at_edge(group.take(edges.at_edge.names), 1)
            u.flat[group.positions[group.flat(limit).ravel() == -np.inf]] = -np.inf
        return u

    def edges(self, scenarios: Scenarios) -> Iterator[tuple[Scenarios, Edges]]:
        """The groups of scenarios that share a graph with edges. Only the first scenario is shown
        to the user's code, so the others may be far out."""
        if not self.utility.computes:
            return
        first = scenarios.first(self.utility.names)
        plain = list(next(self.utility.traces(first, 1))[0])
        if (codes := scenarios.codes(plain)).max() >= _MOST_GRAPHS:
            return
        for group in scenarios.groups(codes):
            output = next(self.utility.traces(first | group.first(plain), 1))[1]
            if isinstance(output, Node) and output.size == 1:
                if output not in self._edges:
                    self._edges[output] = Edges(output)
                if self._edges[output].every:
                    yield group, self._edges[output]

    def plays(
        self, actions: Array, columns: Mapping[str, Array]
    ) -> Iterator[tuple[Array | None, Columns]]:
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
        for _, arguments in self.plays(action[None, None, None], columns):
            own = {name: arguments[name][0, 0, 0] for name in self.utility.names}
            u = np.ravel(self.utility.one(own))[0]
            if not u < np.inf:
                break
        return InputError(
            f"The utility is {'+∞' if u == np.inf else 'NaN'} at {describe(own)}. It must be a "
            "number, or -np.inf for ruin, wherever a scenario can happen."
        )
