"""Finds the best rule within edges of ruin that move with the signal, such as "spend at most y".

No constant action need be safe then. So the action is sought as a share of what is safe, or a
linear rule is clipped to that. Either way every rule that the search can try is safe.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.engine import signals
from knightian.engine.job import Job
from knightian.engine.loop import Answer, is_ruined, refuges
from knightian.engine.ruin import Hazards, Witness
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.actions import Interval
from knightian.model.functions import Function
from knightian.model.payoff import Payoff
from knightian.model.rules import Rule
from knightian.model.space import Space
from knightian.model.unfolding import Replay
from knightian.rules.policies import Constant, Policy
from knightian.rules.sheltered import Shelter, Sheltered, bounds, placements
from knightian.trace.evaluation import Program
from knightian.trace.gaps import is_straight
from knightian.trace.graph import Input, Node, constant, make, substituted
from knightian.trace.operations import ZERO, divide, scaled, subtract

# Edges are sought with the actions at their bounds, or this far out where they have none.
FAR_ACTION = 1e12
# A slope is measured over a step that no margin's own size can swamp.
_STEP = 2.0**400
# An action is idle if this many values of it leave a margin as it is.
_TRIALS = 64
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
    sheltered = None if tabled else _tried(job, job.hazards, search)
    if sheltered is not None and (sheltered.hemmed or not _has_refuge(job)):
        return sheltered
    try:
        plain = search(job, hint)
    except (BreakdownError, ConvergenceError):
        if tabled:
            sheltered = _tried(job, job.hazards.with_tables(), search)
        if sheltered is None:
            raise
        return sheltered
    if sheltered is None or sheltered.valued is None:
        return plain
    return sheltered if sheltered.value > plain.value + job.allowed(sheltered.valued) else plain


def _has_refuge(job: Job) -> bool:
    constants = refuges(job.problem.payoff.space)
    return any(job.hazards.spare(own) and not is_ruined(job, own) for own in constants)


def _tried(job: Job, hazards: Hazards, search: Search) -> Answer | None:
    """A failure is left for the plain search to report, in terms of the user's own actions."""
    if shelters := _shelters(job, hazards):
        with suppress(BreakdownError, ConvergenceError):
            return _sheltered(job, shelters, search)
    return None


def _sheltered(job: Job, shelters: Mapping[str, Shelter], search: Search) -> Answer:
    problem, share = job.problem, job.problem.rule is None
    space, utility = problem.payoff.space, problem.payoff.utility
    placed = Replay(placements(space, shelters, share))
    names = list(dict.fromkeys([*utility.names, *placed.inputs]))
    call = partial(_placed, utility.call, utility.names, placed)
    shares = {name: own.shares(*bounds(space, name)) for name, own in shelters.items() if share}
    payoff = Payoff(
        Space(space.actions | shares), Function(call, names, utility.role, parts=[utility.call])
    )
    answer = search(replace(job, problem=problem.with_payoff(payoff)), None)
    policy = Sheltered(space, answer.policy, shelters, share)
    valued = job.accepted(job.value(policy, job.recipe))
    hemmed = answer.hemmed or _is_near(job, shelters, policy)
    return Answer(policy, None, valued, lambda: None, answer.ending, hemmed)


def _placed(
    utility: Callable[..., Any], names: tuple[str, ...], placed: Replay, /, **values: Any
) -> Any:
    values |= placed(**{name: values[name] for name in placed.inputs})
    return utility(**{name: values[name] for name in names})


def _usual(job: Job, node: Node) -> Array:
    """The node at some ordinary values of the signals."""
    return Program([node])(job.recipe.pilot_run.sample, 1)[0]


def _is_near(job: Job, shelters: Mapping[str, Shelter], policy: Policy) -> bool:
    space, actions = job.problem.payoff.space, policy.actions(job.recipe.pilot_run.sample, 1)
    for name, shelter in shelters.items():
        x = actions[:, space.slices[name].start]
        for edge in (_usual(job, own) for own in (*shelter.floors, *shelter.ceilings)):
            if (np.abs(x - edge) <= _NEAR * (np.ptp(x) + np.ptp(edge))).any():
                return True
    return False


def _shelters(job: Job, hazards: Hazards) -> dict[str, Shelter]:
    """The edges of each single number of which some move with the signal."""
    space = job.problem.payoff.space
    found: dict[str, tuple[list[Node], list[Node]]] = {}
    for x in np.clip([space.low, space.high], -FAR_ACTION, FAR_ACTION):
        for witness in hazards.witnesses(Constant(space, space.repair(x))):
            for name, upper, edge in _edges(job, hazards, witness):
                found.setdefault(name, ([], []))[upper].append(edge)
    return {
        name: Shelter(_tightest(job, floors, -1), _tightest(job, ceilings, 1))
        for name, (floors, ceilings) in found.items()
        if any(edge.inputs for edge in floors + ceilings)
    }


def _edges(job: Job, hazards: Hazards, witness: Witness) -> Iterator[tuple[str, bool, Node]]:
    """The action that the witness bounds, whether from above, and the bound, if it is one."""
    actions = job.problem.payoff.space.actions
    margin = hazards.seen_margin(witness)
    margin = margin and _without_idle_actions(job, witness, margin)
    if margin is None or len(names := margin.inputs & actions.keys()) != 1:
        return
    (name,) = names
    action, x = actions[name], make(Input(name, (), "f"))
    single = isinstance(action, Interval) and not action.shape and not len(action.matrix)
    if not single or action.whole.any() or not is_straight([margin], [name]):
        return
    level, moved = (substituted(margin, {x: at}) for at in (ZERO, constant(_STEP)))
    slope = scaled(subtract(moved, level), 1 / _STEP)
    usual = _usual(job, slope)
    if (usual < 0).all() or (usual > 0).all():
        slope = slope if np.ptp(usual) else constant(usual[0])
        yield name, bool(usual[0] < 0), divide(level, scaled(slope, -1))


def _without_idle_actions(job: Job, witness: Witness, margin: Node) -> Node:
    """An action has no part in the edge if, say, it only multiplies an income that is 0 there."""
    space, pilot = job.problem.payoff.space, job.recipe.pilot_run.sample
    trials = space.scatter(np.random.default_rng(0).random((_TRIALS, space.size)))
    usual = witness.scenario | {name: pilot[name][:1] for name in job.problem.observed}
    program, idle = Program([margin]), {}
    for node in (own for own in program.nodes if isinstance(own.op, Input)):
        (name,) = node.inputs
        if name in space.actions and not space.lottery[space.slices[name]].any():
            varied = space.actions[name].column(trials[:, space.slices[name]])
            if np.ptp(program(usual | {name: varied}, 1)[0]) == 0:
                idle[node] = constant(witness.scenario[name][0])
    return substituted(margin, idle)


def _tightest(job: Job, edges: list[Node], side: int) -> tuple[Node, ...]:
    """Without those that lie outside another in the same signals, at all their usual values."""
    usual = {edge: side * _usual(job, edge) for edge in edges}
    kept: list[Node] = []
    for edge in sorted(usual, key=lambda own: usual[own].mean()):
        if not any(own.inputs == edge.inputs and (usual[own] <= usual[edge]).all() for own in kept):
            kept.append(edge)
    return tuple(kept)
