"""Writes out what CRRA means at a whole γ: beyond the pole of −1/c there is only ruin.

The formula has numbers there, and often huge gains. So the utility is given the wall that a careful
user would write, `np.where(c > 0, u, -np.inf)`, which every later step already understands.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.engine.removable import (
    Graphs,
    Labels,
    has_labels,
    held,
    labels_of,
    suspects,
    with_limits_taken,
)
from knightian.errors import KnightianError
from knightian.integration.pilot_run import PilotRun
from knightian.integration.support import Support
from knightian.model.functions import Columns, Function
from knightian.model.keeping import original
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.model.unfolding import Replay
from knightian.rules.policies import Constant
from knightian.trace.edges import Edges, Pole
from knightian.trace.poles import Paths, far_side

# Poles are sought between this many pairs of actions, in so many ordinary scenarios and as many
# that mix the ends of the supports, besides those with one variable at an extreme.
_PAIRS, _SCENARIOS = 12, 32
# Of a long table, so many rows are met, besides those that hold each column's extremes.
_ROWS = 64
# They are taken from between these many. A table that depends on another is built again for each,
# within about that many numbers.
_FEWEST_ROWS, _MOST_ROWS, _NUMBERS = 8, 1024, 200_000

Walls = list[tuple[Labels, list[Replay]]]


def with_poles_mended(problem: Problem, counted: Callable[[Problem], PilotRun]) -> Problem:
    """The problem with a limit for each 0/0, and with ruin beyond each
    pole that a decision can cross and the utility falls at."""
    if original(getattr(problem.payoff.utility.call, "func", None)) in (_walled, held):
        return problem
    pilot_run = counted(problem)
    if not problem.payoff.space.size and not any(own.size for own in pilot_run.entries.values()):
        return problem
    with np.errstate(all="ignore"):
        graphs = _graphs(problem, pilot_run)
        if holds := suspects(problem, pilot_run, graphs):
            problem = with_limits_taken(problem, holds, _graphs(problem, pilot_run, varied=True))
        if not problem.payoff.space.size or not any(_moving(problem, own) for _, own in graphs):
            return problem
        walls = list(_walls(problem, pilot_run))
    if not walls:
        return problem
    payoff, utility = problem.payoff, problem.payoff.utility
    call = partial(_walled, utility.call, walls)
    function = Function(call, utility.names, utility.role, parts=[utility.call])
    return problem.with_payoff(replace(payoff, utility=function))


def _walled(utility: Callable[..., Any], walls: Walls, /, **values: Any) -> Any:
    """Each set of labels has its own graph, and so its own margins."""
    u = utility(**values)
    for labels, margins in walls:
        if has_labels(values, labels):
            for margin in margins:
                beyond = margin(**{name: values[name] for name in margin.inputs}) <= 0
                u = np.where(np.any(beyond) if np.ndim(beyond) else beyond, -np.inf, u)
    return u


def _moving(problem: Problem, edges: Edges) -> list[Pole]:
    """A pole of the data alone keeps its plain meaning."""
    moved = {*problem.payoff.space.actions, *problem.layers.acted}
    return [pole for pole in edges.poles if not moved.isdisjoint(pole.base.inputs)]


def _arguments(problem: Problem, columns: Columns, actions: Array) -> Columns:
    """The utility's arguments in each row. A lottery takes each of its options in turn."""
    space, count = problem.payoff.space, len(actions)
    found = {name: columns[name] for name in problem.payoff.names}
    for name, action in space.actions.items():
        own = actions[:, space.slices[name]]
        mixed = space.lottery[space.slices[name]].any()
        found[name] = action.column(own.argmax(-1)[:, None] if mixed else own)
    names = problem.payoff.utility.names
    return {k: np.broadcast_to(found[k], (count, *found[k].shape[1:])) for k in names}


def _ordinary(problem: Problem, pilot_run: PilotRun) -> Columns:
    rows = np.arange(_SCENARIOS)
    return {
        name: pilot_run.sample[name][rows % len(pilot_run.sample[name])]
        for name in problem.payoff.names
    }


def _graphs(problem: Problem, pilot_run: PilotRun, varied: bool = False) -> Graphs:
    """The graphs with edges that ordinary scenarios meet, under each option or `varied` actions."""
    space = problem.payoff.space
    actions = np.tile(space.centre, (_SCENARIOS, 1))
    if (varied and space.size) or space.unordered.any() or space.lottery.any():
        actions[1:] = space.scatter(np.random.default_rng(0).random(actions[1:].shape))
    arguments = _arguments(problem, _ordinary(problem, pilot_run), actions)
    scenarios = Scenarios(arguments, (_SCENARIOS,)).part(np.arange(_SCENARIOS))
    return list(problem.payoff.edges(scenarios))


def _settings(support: Support) -> Array:
    """The middle of the supports, then each slot varied alone, then all of them together."""
    rng, middle = np.random.default_rng(0), np.where(support.dense, 0.0, 0.5)
    rows, ends = [middle[None]], rng.choice([-1.0, 0.0, 1.0], (_SCENARIOS, len(middle)))
    entries, sample = support.pilot_run.entries, support.pilot_run.sample
    built = [entries[v].width * sample[v.names[0]][:1].size for v in support.variables if v.parents]
    most = int(np.clip(_NUMBERS // max(built, default=1), _FEWEST_ROWS, _MOST_ROWS))
    for slot in range(len(middle)):
        own = support.settings(slot, most)
        rows.append(np.where(np.arange(len(middle)) == slot, own[:, None], middle))
    return np.vstack([*rows, np.where(support.dense, ends, rng.random(ends.shape))])


def _paths(problem: Problem, pilot_run: PilotRun) -> Paths:
    """From one action to another in the same scenario, and from the middle of the continuous
    variables to their ends under the same action."""
    space, support = problem.payoff.space, Support(problem, pilot_run)
    unit = np.random.default_rng(0).random((_PAIRS, space.size))
    unit[0], unit[1 : _PAIRS // 2] = 0, unit[1 : _PAIRS // 2].round()
    actions = np.vstack([space.centre, space.scatter(np.vstack([unit, 1 - unit]))])
    kinds = {pilot_run.entries[variable].kind for variable in support.variables}
    ordinary, names = _ordinary(problem, pilot_run), problem.payoff.names
    parts = [_arguments(problem, ordinary, np.tile(x, (_SCENARIOS, 1))) for x in actions]
    rows = np.arange(len(actions) * _SCENARIOS).reshape(len(actions), -1)
    pairs = [] if problem.layers.acted else _between_actions(rows)
    if "simulated" not in kinds and support.slots:
        settings = _settings(support)
        continuous = [
            pilot_run.entries[variable].kind == "continuous" for variable, _ in support.slots
        ]
        settings = np.vstack([settings, np.where(continuous, 0.0, settings)])
        try:
            ends = [
                support.scenarios(settings, Constant(space, x))
                for x in actions[: None if problem.layers.acted else 1]
            ]
        except KnightianError:  # The user's code may refuse the very end of a support.
            ends = []
        if ends:
            kept = _telling(ends[0][0], names, np.all([live for _, live in ends], 0))
            for number, x in enumerate(actions):
                columns = {name: ends[number % len(ends)][0][name][kept] for name in names}
                parts.append(_arguments(problem, columns, np.tile(x, (len(kept), 1))))
            rows = rows.size + np.arange(len(actions) * len(kept)).reshape(len(actions), -1)
            pairs += [
                *_between_actions(rows),
                (rows[:, : len(kept) // 2], rows[:, len(kept) // 2 :]),
            ]
    starts, finishes = (
        np.concatenate([np.empty(0, int), *(pair[end].ravel() for pair in pairs)]) for end in (0, 1)
    )
    return Paths({k: np.concatenate([own[k] for own in parts]) for k in parts[0]}, starts, finishes)


def _between_actions(rows: Array) -> list[tuple[Array, Array]]:
    """From the centre to each action, and from each to the one opposite."""
    return [(np.broadcast_to(rows[0], rows.shape), rows), (rows[1:-_PAIRS], rows[-_PAIRS:])]


def _telling(columns: Columns, names: list[str], possible: Array) -> Array:
    """Some of the possible rows of the first half, and then their twins in the second."""
    half = len(possible) // 2
    rows = np.flatnonzero(possible[:half] & possible[half:])
    kept = [rows[:_ROWS], rows[-_SCENARIOS:]]
    for a in (columns[name][rows] for name in names if len(rows)):
        if a.dtype.kind in "if":
            kept += [rows[np.ravel(end(0))] for end in (a.argmin, a.argmax)]
    rows = np.unique(np.concatenate(kept))
    return np.r_[rows, rows + half]


def _walls(problem: Problem, pilot_run: PilotRun) -> Iterator[tuple[Labels, list[Replay]]]:
    payoff, paths = problem.payoff, _paths(problem, pilot_run)
    count = len(next(iter(paths.columns.values())))
    for group, edges in payoff.edges(Scenarios(paths.columns, (count,)).part(np.arange(count))):
        place = np.full(count, -1)
        place[group.where] = np.arange(len(group))
        starts, ends = place[paths.starts], place[paths.ends]
        within = (starts >= 0) & (ends >= 0)
        columns = {name: paths.columns[name][group.where] for name in edges.output.inputs}
        own = Paths(columns, starts[within], ends[within])
        margins = dict.fromkeys(far_side(edges, pole, own) for pole in _moving(problem, edges))
        if found := [Replay(margin) for margin in margins if margin is not None]:
            yield labels_of(payoff.utility, group), found
