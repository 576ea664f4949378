"""The rule that takes actions in turn, each on the names that it sees."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.functions import Columns
from knightian.model.scenarios import Scenarios
from knightian.model.space import Space
from knightian.model.stages import part_of, places
from knightian.rules.policies import Policy


class Stage(NamedTuple):
    """A rule for some of the actions, in the names that they see."""

    sees: tuple[str, ...]
    policy: Policy


@dataclass(frozen=True, eq=False)
class Recourse:
    """The `actions` that are chosen last, scenario by scenario, once the rest are known."""

    actions: tuple[str, ...]
    sees: tuple[str, ...]

    def indifferent(self) -> "Recourse":
        """One that only meets the constraints."""
        return self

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
