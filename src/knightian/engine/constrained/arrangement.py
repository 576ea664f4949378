"""Which actions see what, and the space in which a solver moves them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple, cast

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.job import Job
from knightian.model.actions import Action, Choice
from knightian.model.space import Space
from knightian.model.variables import Variable

# Each option is a number in every cell, so only an action with up to this many is divided.
_MOST_DIVIDED = 32


class Group(NamedTuple):
    actions: tuple[str, ...]
    sees: tuple[str, ...]


def is_choice(action: Action) -> bool:
    return isinstance(action, Choice) and not action.mixed


def combinations(space: Space, names: Sequence[str]) -> Iterator[dict[str, int]]:
    """Every way to fix these choices, by their options' positions."""
    ranges = (
        range(int(a.low[0]), int(a.high[0]) + 1) for a in map(space.actions.__getitem__, names)
    )
    return (dict(zip(names, own, strict=True)) for own in product(*ranges))


def relaxed(space: Space, lotteries: Sequence[str] = ()) -> Space:
    """Without whole numbers, and with some choices as lotteries."""

    def loosened(name: str, action: Action) -> Action:
        if isinstance(action, Choice):
            return Choice(action.options, True) if name in lotteries else action
        if name in lotteries:
            return Choice(range(int(action.low[0]), int(action.high[0]) + 1), True)
        return action.relaxed()

    if not lotteries and (space.integer == space.unordered).all():
        return space
    return Space({name: loosened(name, action) for name, action in space.actions.items()})


class Arrangement:
    """Attributes:
    groups: the actions that see the same names, but for the `recourse`.
    recourse: those that see all that matters to them, and so are solved scenario by scenario.
    divided: the lone actions with few options that see a trusted continuous signal and are
        limited on average. A cell can be divided among the options, so a lottery in it is no
        relaxation.
    derived: the variables that follow from what the recourse sees, in order.
    """

    def __init__(self, job: Job, checks: Sequence[Check]) -> None:
        problem = job.problem
        self.job, self.checks, self.space = job, checks, problem.payoff.space
        sights: dict[frozenset[str], list[str]] = {}
        for name in self.space.actions:
            sights.setdefault(frozenset(problem.sees(name)), []).append(name)
        groups = [Group(tuple(own), problem.sees(own[0])) for own in sights.values()]
        self.divided = [group.actions[0] for group in groups if self._is_divisible(group)]
        last = [group for group in groups if group.sees and self._sees_all(group)]
        last = [group for group in last if group.actions[0] not in self.divided]
        # A form that the user asks for is for these actions, if there is no other rule to take it.
        if problem.rule is not None and len(last) == sum(bool(group.sees) for group in groups):
            last = []
        self.groups = [group for group in groups if group not in last]
        names = tuple(k for k in self.space.actions if any(k in own.actions for own in last))
        self.recourse = Group(names, problem.observed) if last else None
        self.derived = self._following(problem.observed)

    def _is_divisible(self, group: Group) -> bool:
        (name, *others), pilot_run = group.actions, self.job.recipe.pilot_run
        action, limits = self.space.actions[name], [c for c in self.checks if name in c.actions]
        if others or self.job.problem.rule is not None or len(action.low) > 1:
            return False
        few = action.whole[0] and action.high[0] - action.low[0] < _MOST_DIVIDED
        smooth = [k for k in group.sees if pilot_run.kind(k) == "continuous"]
        if not few or not limits or sum(pilot_run.sample[k][:1].size for k in smooth) != 1:
            return False
        if not all(isinstance(check, OnAverage) for check in limits):
            return False
        # An adversary who bends the signal can tell a cell's parts apart, but not a lottery's.
        first = int(
            self.job.problem.layers.variable(smooth[0]) in self.job.problem.layers.likelihood
        )
        jobs = self.job, *(cast(OnAverage, check).row_job(0) for check in limits)
        return all(doubt.trusting for job in jobs for doubt in job.doubts[first:])

    def _following(self, seen: Sequence[str]) -> list[Variable]:
        known, found = set(seen), []
        for variable, entry in self.job.recipe.pilot_run.entries.items():
            sure = entry.kind == "table" and entry.width == 1 and known >= set(variable.parents)
            if (sure or variable.evidence) and not known >= set(variable.names):
                found.append(variable)
                known.update(variable.names if sure else variable.evidence)
        return found

    def _sees_all(self, group: Group) -> bool:
        needed = set(self.job.problem.payoff.names)
        for check in self.checks:
            # What is uncertain for a later action matters to those that it is tied to.
            needed.update(check.variables if any(map(self.job.problem.sees, check.actions)) else ())
        for variable in self._following(group.sees):
            needed -= set(variable.evidence or variable.names)
        return needed <= set(group.sees)

    def takes_recourse(self, check: Check) -> bool:
        return self.recourse is not None and not check.actions.isdisjoint(self.recourse.actions)

    @property
    def priced(self) -> bool:
        """Whether a constraint on a mean ties the scenarios' recourse together."""
        return any(self.takes_recourse(c) and not isinstance(c, Everywhere) for c in self.checks)

    @cached_property
    def choices(self) -> list[str]:
        """Those that are made once, each of whose options is solved for in turn."""
        blind = (name for group in self.groups if not group.sees for name in group.actions)
        return [name for name in blind if is_choice(self.space.actions[name])]

    @property
    def branches(self) -> int:
        return prod(int(self.space.actions[name].high[0]) + 1 for name in self.choices)

    @cached_property
    def lotteries(self) -> list[str]:
        """The other choices, which a solver takes as lotteries whose chances are whole, and the
        actions that are divided."""
        chosen = [k for k, own in self.space.actions.items() if is_choice(own)]
        return [k for k in dict.fromkeys([*chosen, *self.divided]) if k not in self.choices]

    @cached_property
    def working(self) -> Space:
        return relaxed(self.space, self.lotteries)

    @cached_property
    def whole(self) -> Array:
        each = (
            np.full(len(self.working.actions[name].low), name not in self.divided)
            if name in self.lotteries
            else own.whole
            for name, own in self.space.actions.items()
        )
        return np.concatenate(list(each))

    def to_working(self, actions: Array) -> Array:
        parts = [
            1.0
            * (
                actions[..., own] - self.space.low[own]
                == np.arange(len(self.working.actions[name].low))
            )
            if name in self.lotteries
            else actions[..., own]
            for name, own in self.space.slices.items()
        ]
        return np.concatenate(parts, -1)

    def from_working(self, vectors: Array) -> Array:
        parts = [
            vectors[..., own].argmax(-1, keepdims=True) + self.space.actions[name].low
            if name in self.lotteries
            else vectors[..., own]
            for name, own in self.working.slices.items()
        ]
        actions = np.concatenate(parts, -1, dtype=float)
        return np.where(self.space.integer, np.round(actions), actions) + 0.0


def first_guess(space: Space) -> tuple[Array, Array]:
    """A point to start from, and a length for each coordinate, that rest on no generous bound."""
    lengths = np.minimum(np.where(space.high > space.low, (space.high - space.low) / 2, 1), 1)
    small = np.clip(0, space.low + lengths, space.high - lengths)
    start = np.where(space.scaled | (space.high == space.low), space.centre, small)
    return start, np.where(space.scaled & (start > 0), start, np.maximum(lengths, np.abs(start)))
