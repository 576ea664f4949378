"""Actions that see different names, and the rule that takes them in turn."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.functions import Columns, unknown_name
from knightian.model.policies import Policy
from knightian.model.scenarios import Scenarios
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


class Stage(NamedTuple):
    """A rule for some of the actions, in the names that they see."""

    sees: tuple[str, ...]
    policy: Policy


@dataclass(frozen=True, eq=False)
class Recourse:
    """The `actions` that are chosen last, scenario by scenario, once the rest are known."""

    actions: tuple[str, ...]
    sees: tuple[str, ...]

    def completed(self, columns: Columns, actions: Array, strict: bool) -> Array:
        """The rows of `actions`, one for each of the columns' scenarios, with these filled in.
        With `strict`, a scenario in which none meets the constraints is an error."""
        raise InputError(
            f"{self.actions[0]!r} is solved anew for each scenario, which needs the model, and a "
            "saved file holds no code. Use kn.evaluate(problem, loaded).decide(...)."
        )


@dataclass(frozen=True, eq=False)
class Staged(Policy):
    """An action that neither a stage nor the recourse takes is left at the centre."""

    stages: tuple[Stage, ...]
    recourse: Recourse | None = None

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        chosen = [stage.policy.actions(columns, depth, strict) for stage in self.stages]
        shape = np.broadcast_shapes((1,) * depth, *(own.shape[:-1] for own in chosen))
        found = np.tile(self.space.centre, (*shape, 1))
        for stage, own in zip(self.stages, chosen, strict=True):
            found[..., places(self.space, stage.policy.space.actions)] = own
        if self.recourse is None:
            return found
        seen = self.recourse.sees
        scenarios = Scenarios.of({"": found, **{name: columns[name] for name in seen}}, depth)
        flat = {name: scenarios.flat(values) for name, values in scenarios.columns.items()}
        earlier = flat.pop("")
        return self.recourse.completed(flat, earlier, strict).reshape(*scenarios.shape, -1)

    def seeing(self, names: Collection[str]) -> "Staged":
        """The rule for the actions that can be taken once these names are known."""
        stages = tuple(stage for stage in self.stages if set(stage.sees) <= set(names))
        taken = [name for stage in stages for name in stage.policy.space.actions]
        if self.recourse and set(self.recourse.sees) <= set(names):
            return self
        return Staged(part_of(self.space, taken), stages)

    def within(self, space: Space) -> Policy:
        if space is self.space:
            return self
        if set(space.actions) != set(self.space.actions):
            return super().within(space)
        stages = tuple(
            Stage(sees, own.within(part_of(space, own.space.actions))) for sees, own in self.stages
        )
        return replace(self, space=space, stages=stages)
