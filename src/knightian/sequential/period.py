"""One period: from states and actions to utilities, chances and next states, and T over them.

A situation is a row of the state's coordinates, followed by the belief if there is learning.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Operator, Rows
from knightian.errors import InputError
from knightian.integration.points import Ruin
from knightian.model.functions import Columns, Function
from knightian.model.marginals import pick
from knightian.model.messages import describe
from knightian.model.scenarios import Scenarios
from knightian.sequential import beliefs
from knightian.sequential.beliefs import Models
from knightian.sequential.checks import admitted, check, defined
from knightian.sequential.nodes import Rule
from knightian.sequential.problem import PERIOD, Sequential
from knightian.sequential.shocks import PLACE, Shocks, distinct, kinks_of, models_of
from knightian.sequential.states import columns_of
from knightian.sequential.walls import Wall, walls_of
from knightian.trace.graph import Node

# Scenarios are taken about this many at a time, so that a block's arrays stay in the cache.
BLOCK = 2**17
# The rows of the first block, before it is known how many outcomes each has.
_FIRST_ROWS = 16
# Finding and checking an action costs about as much as this many outcomes.
_ROW_COST = 6
# Rounding may break a constraint by this share of the size of what it is made of.
_GIVE = 1e-12
# The functions' kinks are read from the graphs that this many scenarios meet, and its poles from
# those of fewer.
_EXAMPLES, _FEW_EXAMPLES = 2**12, 2**6
# With fewer outcomes than this, T is quicker if memory runs along the rows.
_SHORT_ROW = 48
# Each of these situations is run twice, so they are fewer.
_PAIRED = _EXAMPLES // 4


class Outcomes(NamedTuple):
    """Arrays over (row, model, outcome), with length 1 where they repeat. `logb` lacks the last
    axis, and `after` holds each coordinate of the next situation, unless there is none."""

    u: Array
    logp: Array
    logb: Array
    after: list[Array] | None
    columns: Columns
    shape: tuple[int, int, int]


class Tilted(NamedTuple):
    """T1 of T2 for each row. `inner` has a row for each row and model, and `outer` for each row."""

    value: Array
    inner: Rows
    outer: Array

    @property
    def weights(self) -> Array:
        """The worst case's chance of each (row, model, outcome)."""
        rows, models = len(self.value), self.outer.shape[1]
        inner = self.inner.weights.reshape(rows, models, -1)
        return inner if models == 1 else inner * self.outer[..., None]


@dataclass
class Effort:
    """The scenarios evaluated so far, and the time at which to stop, if there is one."""

    scenarios: int = 0
    deadline: float | None = None

    @property
    def late(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline


class Period:
    """A problem under its doubts.

    Attributes:
        width: the most outcomes that a state and action have been seen to have, over all models.
        probing: whether every action's tails are probed, as they are once one has broken down.
        ruin: why the last such probe failed.
        next_states: coordinates of the next state, with their graphs.
        graphs: what has been read from the functions' graphs for the search.
        breach: somewhere that a given policy breaks a constraint.
    """

    def __init__(
        self, problem: Sequential, ambiguity: Doubt | None, misspecification: Doubt | None
    ) -> None:
        self.problem, self.discount, layers = problem, problem.discount, problem.layers
        self.doubts = ambiguity or TRUST, misspecification or TRUST
        self.outer, self.inner = (doubt.operator() for doubt in self.doubts)
        columns, prior = models_of(layers.prior)
        taught = beliefs.ancestry(problem.observed, layers.likelihood)
        self.models = Models(columns, prior, not taught.isdisjoint(columns))
        self.start = np.r_[problem.first, prior[: self.models.size]]
        self.shocks = Shocks(layers.likelihood)
        self.effort, self.width, self.probing = Effort(), 0, False
        self.ruin: Ruin | None = None
        self.breach: str | None = None
        self.studied = False
        self.next_states: list[tuple[int, Node]] = []
        self.graphs: dict[Any, Any] = {}
        self._walled: list[Wall] | None = None
        self._fixed: tuple[Shocks, tuple[Columns, Array, Array | None]] | None = None

    @property
    def trusting(self) -> bool:
        return all(doubt.trusting for doubt in self.doubts)

    def is_last(self, period: int) -> bool:
        return period + 1 == self.problem.horizon

    def named(self, situations: Array, actions: Array | None, period: int) -> Columns:
        problem = self.problem
        columns = columns_of(problem.states.space, situations)
        columns |= {} if actions is None else columns_of(problem.space, actions)
        columns |= {name: own[period : period + 1] for name, own in self.shocks.places.items()}
        return columns | ({PERIOD: np.array([period])} if problem.dated else {})

    def describe(self, situation: Array, action: Array | None, period: int) -> str:
        named = self.named(situation[None], None if action is None else action[None], period)
        shown = {name: own[0] for name, own in named.items() if not name.startswith("_")}
        return describe(shown) if shown else "the start"

    def blocks(self, count: int) -> Iterator[slice]:
        done = 0
        while done < count:
            step = max(BLOCK // self.width, 1) if self.width else _FIRST_ROWS
            yield slice(done, min(done + step, count))
            done += step

    def _context(
        self, named: Columns, needs: set[str], count: int
    ) -> tuple[Columns, Array | None, int]:
        """A row for each model and each kind of state and action that these names tell apart,
        each row's kind, and the number of models among the rows."""
        own = {name: values for name, values in named.items() if name in needs}
        first, kind = distinct(own, count) if own else (np.zeros(1, np.intp), None)
        shared = not self.models.learns and needs.isdisjoint(self.models.columns)
        models = 1 if shared else self.models.count
        rows, each = first.repeat(models), np.tile(np.arange(models), len(first))
        context = {name: values[rows % len(values)] for name, values in own.items()}
        return context | {name: x[each] for name, x in self.models.columns.items()}, kind, models

    def _drawn(self, named: Columns, count: int) -> tuple[Columns, Array, Array | None]:
        """The variables, their log-weights, and the evidence, over (row, model, outcome)."""
        shocks = self.shocks
        if self._fixed is not None and self._fixed[0] is shocks:
            return self._fixed[1]
        context, kind, models = self._context(named, shocks.needs, count)
        rows = models * (1 if kind is None else kind.max() + 1)
        drawn = shocks.drawn(context, rows)

        def spread(array: Array) -> Array:
            if len(array) == 1:
                return array[None]
            array = array.reshape(-1, models, *array.shape[1:])
            return array if len(array) in (1, count) else array[kind]

        evidence = None
        if self.models.learns:
            observed = self.problem.observed
            evidence = spread(beliefs.evidence(shocks, self.models, observed, context, drawn))
        columns = {name: values[None, :, None] for name, values in self.models.columns.items()}
        columns |= {name: spread(values) for name, values in drawn.columns.items()}
        found = columns, spread(drawn.logp), evidence
        self._fixed = (shocks, found) if kind is None else None
        return found

    def _scenarios(self, named: Columns, count: int) -> tuple[Columns, Array, Array | None]:
        variables, logp, evidence = self._drawn(named, count)
        columns = {name: values[:, None, None] for name, values in named.items()} | variables
        self.width = max(self.width, self.models.count * logp.shape[2])
        if self.shocks.densities and not self.studied:
            self._study(columns)
            return self._scenarios(named, count)
        return columns, logp, evidence

    def examples(self, situations: Array, actions: Array, period: int) -> Columns:
        """Some scenarios of these states and actions, as rows."""
        return _sample(self.scenarios(situations, actions, period)[0])

    def scenarios(self, situations: Array, actions: Array, period: int) -> tuple[Columns, Array]:
        """Every name, and the log-weights, over (row, model, outcome)."""
        return self._scenarios(self.named(situations, actions, period), len(actions))[:2]

    def _study(self, columns: Columns) -> None:
        """Find the kinks to cut at. A lone continuous coordinate can afford panels at once."""
        self.studied, shocks, problem = True, self.shocks, self.problem
        sources = [v.source for v in shocks.variables if isinstance(v.source, Function)]
        examples = _sample(columns)
        kinks = kinks_of([problem.reward, problem.move, *sources], examples)
        self.next_states = problem.move.expressions(problem.states, examples)
        smooth = [key for key in shocks.rules if not key[2]]
        lone = {key: Rule() for key in smooth if len(smooth) == 1 and shocks.rules[key].order}
        self.shocks = replace(shocks, rules=shocks.rules | lone, kinks=shocks.kinks | kinks)

    def outcomes(self, situations: Array, actions: Array, period: int) -> Outcomes:
        """What can follow these actions, which the constraints allow."""
        problem, count, size = self.problem, len(situations), self.problem.states.size
        named = self.named(situations, actions, period)
        columns, logp, evidence = self._scenarios(named, count)
        shape = count, self.models.count, logp.shape[2]
        self.effort.scenarios += count * (shape[1] * shape[2] + _ROW_COST)
        u = _number(problem.reward, columns)
        for wall in self._walls(columns):
            u = np.where(wall.beyond(columns), -np.inf, u)
        check(problem, self.shocks, problem.reward, columns, u, logp)
        after: list[Array] = []
        if not self.is_last(period) or problem.ending is not None:
            now = [own[:, None, None] for own in situations[:, :size].T]
            after = problem.move.after(problem.states, columns, now)
            u, after = admitted(problem, self.shocks, columns, u, logp, after, shape)
        if self.is_last(period) and problem.ending is not None:
            last = np.stack(np.broadcast_arrays(*after, u[:1, :1, :1]), -1)
            ends = columns_of(problem.states.space, last.reshape(-1, size + 1))
            ends = {k: own.reshape(last.shape[:3] + own.shape[1:]) for k, own in ends.items()}
            worth = _number(problem.ending, ends)
            check(
                problem,
                self.shocks,
                problem.ending,
                ends,
                worth,
                np.where(u > -np.inf, logp, -np.inf),
            )
            u = u + self.discount * worth
        if not np.isfinite(u.sum()):
            u, logp = defined(problem, self.shocks, columns, u, logp, shape)
        if self.probing:
            u = np.where(self.ruined(situations, actions, period), -np.inf, u)
        belief = situations[:, size:] if self.models.learns else self.models.prior[None]
        if evidence is not None and not self.is_last(period):
            after += beliefs.updated(belief[:, None, None], evidence)
        return Outcomes(
            u, logp, np.log(belief), None if self.is_last(period) else after, columns, shape
        )

    def _walls(self, columns: Columns) -> list[Wall]:
        if self._walled is None:
            moved = {*self.problem.space.actions, *self.problem.layers.acted}
            examples = _sample(columns, _FEW_EXAMPLES)
            self._walled = list(walls_of(self.problem.reward, examples, moved, self._paired))
        return self._walled

    def _paired(self) -> Columns | None:
        """Scenarios from all over the states, each under two allowed actions in turn."""
        problem, rng, count = self.problem, np.random.default_rng(0), _PAIRED
        situations = np.tile(self.start, (count, 1))
        spread, actions = (
            own.scatter(rng.random((rows, own.size)))
            for own, rows in ((problem.states.space, count), (problem.space, 2 * count))
        )
        situations[::2, : problem.states.size] = spread[::2]
        situations, period = situations.repeat(2, 0), (problem.horizon or 1) - 1
        kept = self.slack(situations, actions, period)[1].reshape(-1, 2).all(-1).repeat(2)
        if not kept.any():
            return None
        columns = self.scenarios(situations[kept], actions[kept], period)[0]
        scenarios = Scenarios.of({k: own for k, own in columns.items() if k != PLACE}, 3)
        width = len(scenarios) // kept.sum()
        outcome = rng.integers(width, size=kept.sum() // 2).repeat(2)
        return scenarios.part(np.arange(kept.sum()) * width + outcome).take(scenarios.columns)

    def ruined(self, situations: Array, actions: Array, period: int) -> Array:
        """Where the utility has a tail that T cannot bear, over (row, model, 1). The next state
        is bounded, so its value cannot change that."""
        reward, variables = self.problem.reward, self.shocks.variables
        felt = beliefs.ancestry(reward.names, variables)
        if felt.isdisjoint(self.shocks.unbounded):
            return np.zeros((1, 1, 1), bool)
        needs = {*reward.names, *(name for v in variables for name in v.parents)}
        named = self.named(situations, actions, period)
        context, kind, models = self._context(named, needs, len(situations))
        rows = models * (1 if kind is None else kind.max() + 1)

        def utility(columns: Columns) -> Array:
            u = reward.numbers(columns, 1).reshape(-1)
            return np.where(np.isnan(u), -np.inf, u)

        ruined, ruin = self.shocks.ruined(context, rows, utility, reward.names, self.doubts[1])
        self.ruin = ruin or self.ruin
        return pick(ruined.reshape(-1, models, 1), slice(None) if kind is None else kind)

    def slack(self, situations: Array, actions: Array, period: int) -> tuple[Array, Array]:
        """How far inside each bound of each constraint these actions are, in the scenario that
        is nearest to it, and whether they are allowed."""
        problem, space, count = self.problem, self.problem.space, len(situations)
        parts, named = [np.empty((count, 0))], self.named(situations, actions, period)
        sure = []
        if len(space.matrix):
            parts += _inside(actions @ space.matrix.T, space.lower, space.upper)
        for function, low, high in problem.limits:
            if named.keys() >= set(function.names):
                values = function.numbers(named, 1)
                parts += _inside(values, low, high, function.role)
                sure.append((function, values.reshape(len(values), -1)))
                continue
            found = []
            for rows in self.blocks(count):
                own = {name: pick(values, rows) for name, values in named.items()}
                found.append(self._least_slack(own, rows.stop - rows.start, function, low, high))
            parts.append(np.vstack(found))
        slack = np.hstack([np.broadcast_to(own, (count, own.shape[1])) for own in parts])
        allowed = np.all(slack >= 0, axis=-1)
        if not allowed.all():
            size = np.abs(situations).sum(-1) + np.abs(actions).sum(-1)
            allowed = np.all(slack >= -_GIVE * size[:, None], axis=-1)
            for function, values in sure:
                if np.isnan(values).any():
                    logp = np.where((slack < 0).any(-1), -np.inf, 0)
                    check(problem, self.shocks, function, named, values.max(-1), logp)
        return slack, allowed

    def _least_slack(
        self, named: Columns, count: int, function: Function, low: Array, high: Array
    ) -> Array:
        columns, logp, _ = self._scenarios(named, count)
        values = function.numbers(columns, 3)
        flat = values.reshape(-1, *values.shape[3:])
        slack = np.hstack(_inside(flat, low, high, function.role)).reshape(*values.shape[:3], -1)
        possible = (logp > -np.inf) & (self.models.prior > 0)[:, None]
        least = np.where(possible[..., None], slack, np.inf).min((1, 2))
        return np.broadcast_to(least, (count, least.shape[1]))

    def tilt(self, values: Array, logp: Array, logb: Array, shape: Sequence[int]) -> Tilted:
        count, models, width = shape
        flat = np.broadcast_to(values, shape).reshape(-1, width)
        if logp.shape[:2] != (1, 1):
            logp = np.broadcast_to(logp, shape)
        inner = _rows(self.inner, flat, logp.reshape(-1, width))
        if models == 1:
            return Tilted(inner.value[:, 0], inner, np.ones((1, 1)))
        outer = _rows(self.outer, inner.value.reshape(count, models), logb)
        return Tilted(outer.value[:, 0], inner, outer.weights)


def _sample(columns: Columns, count: int = _EXAMPLES) -> Columns:
    scenarios = Scenarios.of({k: own for k, own in columns.items() if k != PLACE}, 3)
    rows = np.random.default_rng(0).integers(len(scenarios), size=count)
    return scenarios.part(rows).take(scenarios.columns)


def _rows(operator: Operator, u: Array, logp: Array) -> Rows:
    if u.shape[1] < _SHORT_ROW:
        u, logp = np.asfortranarray(u), np.asfortranarray(logp) if len(logp) > 1 else logp
    return operator.rows(u, logp)


def _number(function: Function, columns: Columns) -> Array:
    found = function.numbers(columns, 3)
    if found.ndim > 3 and np.prod(found.shape[3:]) != 1:
        raise InputError(f"{function.role} must return one number, not {found.shape[3:]}.")
    return found.reshape(found.shape[:3])


def _inside(values: Array, low: Array, high: Array, role: str = "") -> list[Array]:
    """The distance to each finite bound, a column each. It is negative outside."""
    try:
        low, high = (np.broadcast_to(end, values.shape[1:]).ravel() for end in (low, high))
    except ValueError:
        raise InputError(f"{role} has the shape {values.shape[1:]}, unlike its bounds.") from None
    flat = values.reshape(len(values), -1)
    return [(flat - low)[:, low > -np.inf], (high - flat)[:, high < np.inf]]
