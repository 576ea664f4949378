"""Finds the best rule within edges of ruin that move with the signal, such as "spend at most y".

No constant action need be safe then. So the action is sought as a share of what is safe, or a
linear rule is clipped to that. Either way every rule that the search can try is safe.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from knightian.engine import signals
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.engine.moving_edges import IS_SHELTERED, extreme_signals, shelters_of
from knightian.engine.refuges import is_ruined, refuges
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.actions import Choice, Interval
from knightian.model.constraints import Limit
from knightian.model.functions import Function
from knightian.model.payoff import Payoff
from knightian.model.rules import Rule
from knightian.model.space import Space
from knightian.model.unfolding import Replay
from knightian.rules.policies import Constant, Policy
from knightian.rules.sheltered import Sheltered, Shelters, number_name
from knightian.trace.evaluation import Program

# A rule is at an edge if it comes within this share of its actions' spread.
_NEAR = 0.05

Search = Callable[[Job, Policy | None], Answer]


def within_moving_edges(job: Job, hint: Policy | None, search: Search) -> Answer:
    """A sheltered rule, unless the search does as well without a shelter."""
    problem = job.problem
    if not problem.observed or problem.layers.acted or isinstance(problem.rule, Rule):
        return search(job, hint)
    # A table's cells are each moved onto their own edge, which seldom needs a shelter.
    tabled = (problem.rule is None and not signals.continuous(job)) or job.recipe.exact
    best = None if tabled else _tried(job, search)
    if best is not None and (best.hemmed or not _has_refuge(job)):
        return best
    try:
        plain = search(job, hint)
    except (BreakdownError, ConvergenceError):
        if tabled:
            best = _tried(job, search, tables=True)
        if best is None:
            raise
        return best
    # With one number the edge is a point. With more, a cell's best place along it is still open.
    if tabled and not job.recipe.exact and problem.payoff.space.size > 1:
        best = _tried(job, search)
    if best is None or best.valued is None:
        return plain
    return best if best.value > plain.value + job.allowed(best.valued) else plain


def _has_refuge(job: Job) -> bool:
    constants = refuges(job.problem.payoff.space)
    return any(job.hazards.spare(own) and not is_ruined(job, own) for own in constants)


def _tried(job: Job, search: Search, tables: bool = False) -> Answer | None:
    """A failure is left for the plain search to report, in terms of the user's own actions."""
    if (shelters := shelters_of(job, tables)) is not None:
        with suppress(BreakdownError, ConvergenceError):
            return sheltered(job, shelters, search)
    return None


def sheltered(job: Job, shelters: Shelters, search: Search, limits: Sequence[Limit] = ()) -> Answer:
    """The best rule within the shelters. Of the problem's constraints, `limits` are still to
    meet."""
    problem, space, hint = job.problem, shelters.space, None
    if problem.rule is not None and shelters.shares:
        # A rule of a given form is clipped, which leaves it no slope if it starts beyond an edge.
        box = _box(shelters)
        hint = Sheltered(space, Constant(box, box.centre), shelters)
        shelters = replace(shelters, shares=frozenset())
    placing = _Placing(shelters)
    own = problem.with_payoff(Payoff(_box(shelters), placing.before(problem.payoff.utility)))
    own = own.with_limits([replace(x, function=placing.before(x.function)) for x in limits])
    IS_SHELTERED.table(own.cache)[None] = True
    answer = search(replace(job, problem=own), hint)
    policy = Sheltered(space, answer.policy, shelters)
    # Edges that cross each other leave a number no room, and it then breaks one of them.
    if not space.feasible(policy.actions(extreme_signals(job), 1)).all():
        raise ConvergenceError("The actions' own constraints cross an edge that moves.")
    valued = job.accepted(job.value(policy, job.recipe))
    hemmed = answer.hemmed or _is_near(job, policy)
    return Answer(policy, None, valued, lambda: None, answer.ending, hemmed, answer.prices)


def _box(shelters: Shelters) -> Space:
    """The actions, with shares in place of the numbers that are given as such."""
    space, ends = shelters.space, next(iter(shelters.each.values())).ends
    low, high, actions = space.low.copy(), space.high.copy(), dict(space.actions)
    for j in shelters.shares:
        low[j], high[j] = 0, 1 if all(ends[j].closed(low[j], high[j])) else np.inf
    for name, own in space.slices.items():
        if not shelters.shares.isdisjoint(range(space.size)[own]):
            parts = (part[own].reshape(actions[name].shape) for part in (low, high, space.integer))
            actions[name] = Interval(*parts)
    return Space(actions)


class _Placing:
    """`Shelters.actions` for one scenario, in the terms of a user's function."""

    def __init__(self, shelters: Shelters) -> None:
        self.shelters, self.space = shelters, shelters.space
        self.choices = [k for k, own in self.space.slices.items() if self.space.unordered[own][0]]
        self.needs = {k: list(map(Replay, own.needs)) for k, own in shelters.each.items()}
        self.steps = {
            options: {place: Replay(node) for place, node in own.items()}
            for options, own in shelters.placements.items()
        }

    def before(self, function: Function) -> Function:
        """The function, of numbers that are still to be placed."""
        graphs = [*chain(*self.needs.values()), *chain(*map(dict.values, self.steps.values()))]
        numbers = set(map(number_name, range(self.space.size)))
        seen = [name for own in graphs for name in own.inputs if name not in numbers]
        names = list(dict.fromkeys([*function.names, *self.space.actions, *seen]))
        call = partial(self._call, function.call, function.names)
        return Function(call, names, function.role, parts=[function.call])

    def _call(self, call: Callable[..., Any], names: Sequence[str], /, **values: Any) -> Any:
        actions, slices = self.space.actions, self.space.slices
        numeric = [name for name, own in actions.items() if not isinstance(own, Choice)]
        for name in numeric:
            flat = np.ravel(values[name]) * 1.0
            values |= {number_name(slices[name].start + j): flat[j] for j in range(len(flat))}

        def at(graph: Replay) -> Any:
            return graph(**{name: values[name] for name in graph.inputs})

        wanted = tuple(int(actions[name].coordinates(values[name])[0]) for name in self.choices)
        order = (wanted, *self.needs)
        options = next((k for k in order if all(at(need) >= 0 for need in self.needs[k])), order[1])
        for name, position in zip(self.choices, options, strict=True):
            values[name] = actions[name].present(np.array([position]))
        for place, step in self.steps[options].items():
            values[number_name(place)] = at(step)
        for name in numeric:
            places, action = range(self.space.size)[slices[name]], actions[name]
            if not self.steps[options].keys().isdisjoint(places):
                own = np.stack([values[number_name(j)] for j in places]).reshape(action.shape)[()]
                values[name] = own.astype(np.int64) if action.integer else own
        return call(**{name: values[name] for name in names})


def _is_near(job: Job, policy: Sheltered) -> bool:
    """Whether, at some ordinary signals, the rule comes near an edge or an option gives way."""
    usual, shelters = job.recipe.pilot_run.sample, policy.shelters
    actions = policy.actions(usual, 1)
    columns = usual | {number_name(j): own for j, own in enumerate(actions.T)}
    for shelter in shelters.each.values():
        if any((own < 0).any() for own in Program(list(shelter.needs))(columns, 1)):
            return True
        for place, ends in shelter.ends.items():
            x, whole = actions[:, place], shelters.space.integer[place]
            for edge in Program([*ends.floors, *ends.ceilings])(columns, 1):
                if (np.abs(x - edge) <= whole + _NEAR * (np.ptp(x) + np.ptp(edge))).any():
                    return True
    return False
