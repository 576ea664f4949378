"""The cost of the doubts, shared among the variables by Shapley's value."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Level, Nested
from knightian.engine.job import Job
from knightian.errors import InputError
from knightian.integration.grouping import has_means
from knightian.model.levels import ancestors, bound_keep, is_hidden, names_of, used_names
from knightian.model.messages import unknown_name
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import critical
from knightian.rules.policies import Policy

# The coalitions that may be valued: as sums, and as integrals.
_MOST_SUMMED, _MOST_INTEGRATED = 512, 64
# With more players than that allows, at least this many orders are drawn, each with its reverse.
_FEWEST_PAIRS = 4
REST = "the rest"

Players = dict[str, tuple[str, ...]]


def attribution(job: Job, policy: Policy, value: float, groups: Any) -> pd.DataFrame:
    """`value` is the rule's under the job's doubts."""
    players = _players(job, groups)
    game = _Game(job, policy, players)
    costs = {name: game.cost({name}, True) for name in game.active}
    alone = np.array([own for own, _ in costs.values()])
    if not game.residual:
        game.settle(value)
    shares, errors = _shapley(game, np.random.default_rng(job.seed))
    errors += [own for _, own in costs.values()]
    columns = {"alone": alone, "share": shares, "error": errors}
    frame = pd.DataFrame(columns, game.active).reindex(list(players), fill_value=0.0)
    if game.residual:
        frame.loc[REST] = np.nan, game.trusted - value - shares.sum(), math.hypot(*errors)
    return frame.rename_axis("variable")


def _players(job: Job, groups: Any) -> Players:
    layers, psa = job.problem.layers, job.problem.origin.psa
    fixed = job.fixed
    names = [name for name in layers.names if not is_hidden(name) and name not in fixed]
    names = [name for name in names if not _is_identifier(job, name)]
    names = list(psa.parameters) if psa is not None and psa.parameters else names
    if groups is None:
        groups = [*_kept_together(job)]
        groups += [name for name in names if not any(name in own for own in groups)]
    elif isinstance(groups, str) or not isinstance(groups, Iterable):
        raise InputError(f"groups must map a title to a list of names, not be {groups!r}.")
    pairs = groups.items() if isinstance(groups, Mapping) else ((None, own) for own in groups)
    players: Players = {}
    for title, own in pairs:
        members = tuple(own) if isinstance(own, Iterable) and not isinstance(own, str) else (own,)
        for name in members:
            if name not in layers.names:
                raise unknown_name("groups names", name, layers.names)
            if any(name in other for other in players.values()):
                raise InputError(f"groups names {name!r} twice. A variable is in one group.")
        players[", ".join(members) if title is None else title] = members
    rest = tuple(name for name in names if not any(name in own for own in players.values()))
    return players | ({REST if len(rest) > 1 or psa is None else rest[0]: rest} if rest else {})


def _is_identifier(job: Job, name: str) -> bool:
    variable = job.problem.layers.variable(name)
    texts = job.problem.layers.texts.get(name)
    return variable.drawn and texts is not None and not has_means(texts[None], len(texts))


def _kept_together(job: Job) -> Iterator[tuple[str, ...]]:
    """A mean of several variables can be kept only while all of them are doubted."""
    for doubt in job.doubts:
        for names, own in doubt.levels if isinstance(doubt, Nested) else ():
            taken = tuple(name for name in names if name in getattr(own.keep, "names", ()))
            if len(taken) > 1:
                yield taken


class _Game:
    """What it costs to doubt only some of the players.

    Attributes:
        active: the players that are doubted and that the value may depend on.
        residual: whether all of them together may still leave a part of the cost unexplained, as
            the parameters of a sensitivity analysis do.
    """

    def __init__(self, job: Job, policy: Policy, players: Players) -> None:
        self.job, self.policy, self.players = job, policy, players
        problem, given = job.problem, (job.ambiguity, job.misspecification)
        if problem.origin.pooled:
            given = next((own for own in given if own and not own.trusting), None), None
        self.levels = [
            own.levels if isinstance(own, Nested) else [Level(names_of(variables), own or TRUST)]
            for own, variables in zip(given, problem.layers.both, strict=True)
        ]
        self.ancestors = [ancestors(problem, layer) for layer in (0, 1)]
        bent = [level for own in self.levels for level in own if not level.doubt.trusting]
        doubted = _felt(job).intersection(name for level in bent for name in level.names)
        self.active = [title for title, own in players.items() if doubted.intersection(own)]
        left = doubted.difference(*players.values(), job.fixed)
        left &= used_names(problem, ())
        self.residual = not all(map(is_hidden, left))
        self._known: dict[frozenset[str], tuple[float, float]] = {}
        self.trusted, self._error = self._value(set(), False)
        self._known[frozenset()] = 0.0, 0.0

    def settle(self, value: float) -> None:
        """Note the value under all the doubts, so that the shares sum to exactly its cost."""
        self._known[frozenset(self.active)] = self.trusted - value, 0.0

    def cost(self, titles: Iterable[str], assessed: bool = False) -> tuple[float, float]:
        """With its error. For sums that takes more work, so it is found only if `assessed`."""
        if (key := frozenset(titles)) not in self._known:
            value, error = self._value(
                {name for own in key for name in self.players[own]}, assessed
            )
            self._known[key] = self.trusted - value, math.hypot(error, self._error)
        return self._known[key]

    def _value(self, names: set[str], assessed: bool) -> tuple[float, float]:
        first, second = (
            Nested([part for level in own for part in self._within(layer, level, names)])
            for layer, own in enumerate(self.levels)
        )
        job = replace(self.job, ambiguity=first, misspecification=second)
        if job.recipe.exact and not assessed:
            plan = job.plan(replace(job.recipe, anchors=(self.policy,)))
            return Objective(plan, Given(self.policy), job.doubts, job.workers).value(
                NO_PARAMETERS
            ), 0.0
        found = job.value(self.policy, job.recipe).assessment
        return found.value, found.numerical + found.smoothing + found.held

    def _within(self, layer: int, level: Level, names: set[str]) -> Iterator[Level]:
        """The part of a level that these names make up. Where a trusted variable comes between two
        of them, it is split there, which under KL changes nothing."""
        if level.doubt.trusting:
            yield from [level] * bool(level.names)
            return
        above, own = self.ancestors[layer], list[str]()
        chosen = [name for name in above if name in names and name in level.names]
        for name in chosen:
            if any(above[other].intersection(own) for other in above[name].difference(chosen)):
                yield self._level(own, level)
                own = []
            own.append(name)
        if own:
            yield self._level(own, level)

    def _level(self, names: Sequence[str], whole: Level) -> Level:
        doubt: Doubt = whole.doubt
        if doubt.keep is not None:
            taken = bound_keep(self.job.problem, doubt.keep).names
            doubt = doubt if set(taken).intersection(whole.names) <= set(names) else doubt.lead
        return Level(tuple(names), doubt)


def _felt(job: Job) -> set[str]:
    """The names that the utility, the rule or the evidence depends on, and those drawn with
    them."""
    problem, layers = job.problem, job.problem.layers
    found = {*problem.payoff.names, *problem.observed, *layers.evidence}
    for doubt in job.doubts:
        for _, own in doubt.levels if isinstance(doubt, Nested) else ():
            found.update(getattr(own.keep, "names", ()))
    for variable in reversed(layers.prior + layers.likelihood):
        if found.intersection(variable.names):
            found.update(variable.names, variable.parents)
    return found


def _shapley(game: _Game, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each player's share, and its error from sampling the orders in which they join."""
    players, count = game.active, len(game.active)
    most = _MOST_SUMMED if game.job.recipe.exact else _MOST_INTEGRATED
    if 2**count <= most:
        shares = np.zeros(count)
        for i, player in enumerate(players):
            others = [own for own in players if own != player]
            for size in range(count):
                joined = itertools.combinations(others, size)
                gains = [game.cost([*own, player])[0] - game.cost(own)[0] for own in joined]
                shares[i] += np.mean(gains) / count
        return shares, np.zeros(count)

    def gains_in(order: Array) -> Array:
        costs = [game.cost(players[i] for i in order[:size])[0] for size in range(count + 1)]
        return np.diff(costs)[np.argsort(order)]

    # An order and its reverse together are exact wherever players interact only in pairs.
    orders = [rng.permutation(count) for _ in range(max(most // (2 * count), _FEWEST_PAIRS))]
    means = np.array([(gains_in(order) + gains_in(order[::-1])) / 2 for order in orders])
    return means.mean(0), critical(len(means) - 1) * means.std(0, ddof=1) / math.sqrt(len(means))
