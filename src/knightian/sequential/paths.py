"""What happens under a policy: one period's worst case, and whole paths."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import BreakdownError
from knightian.model.functions import Columns
from knightian.results.decisions import scalars
from knightian.results.marginals import parts
from knightian.sequential.beliefs import Models
from knightian.sequential.iteration import placing_on
from knightian.sequential.period import Outcomes, Period
from knightian.sequential.policies import Gridded, Policy
from knightian.sequential.states import States
from knightian.sequential.table import OutcomeTable


class World(NamedTuple):
    """Some situations' outcomes, with their chances over (row, model, outcome)."""

    outcomes: Outcomes
    baseline: Array
    worst: Array


def world(
    model: Period, policy: Policy, situations: Array, actions: Array, period: int, tilt: bool = True
) -> World:
    outcomes = model.outcomes(situations, actions, period)
    shape = outcomes.shape
    baseline = np.broadcast_to(np.exp(outcomes.logp + outcomes.logb[..., None]), shape)
    if model.trusting or not tilt:
        return World(outcomes, baseline, baseline)
    found = returns(model, policy, outcomes, period)
    return World(outcomes, baseline, model.tilt(found, outcomes.logp, outcomes.logb, shape).weights)


def returns(model: Period, policy: Policy, outcomes: Outcomes, period: int) -> Array:
    """u + β·V at each outcome."""
    if isinstance(policy, Gridded):
        table = OutcomeTable.of(outcomes, placing_on(policy.solved.grid))
        return table.returns(model, policy.solved.later(model, period))
    if outcomes.after is None or not model.discount:
        return outcomes.u
    later = np.zeros(outcomes.shape)
    live = np.broadcast_to(outcomes.logp + outcomes.logb[..., None] > -np.inf, later.shape)
    after = np.stack([np.broadcast_to(own, later.shape)[live] for own in outcomes.after], -1)
    later[live] = policy.chosen(after, period + 1).values
    return outcomes.u + model.discount * later


def situation_columns(states: States, models: Models, situations: Array) -> dict[str, Array]:
    """Each scalar of the state and the belief, by its title."""
    beliefs = situations[:, states.size :]
    found = scalars(states.space, situations)
    return found | (dict(parts("belief", beliefs, [models.labels])) if models.learns else {})


def variables(model: Period, outcomes: Outcomes, where: tuple[Array, ...]) -> Columns:
    """Each scalar of the prior's and the likelihood's variables, at some of the outcomes."""
    layers = model.problem.layers
    found: Columns = {}
    for name in layers.names:
        if not name.startswith("_"):
            own = outcomes.columns[name]
            labels = [axis for _, axis in layers.axes.get(name, ())]
            found |= dict(
                parts(name, np.broadcast_to(own, outcomes.shape + own.shape[3:])[where], labels)
            )
    return found


def with_columns(row: dict[str, Any], **more: Any) -> dict[str, Any]:
    """Our own columns give way to the user's of the same name."""
    return row | {f"{name}_" if name in row else name: own for name, own in more.items()}


def simulate(
    solved: Period,
    policy: Policy,
    start: Array,
    periods: int,
    paths: int,
    worst: bool,
    rng: np.random.Generator,
) -> pd.DataFrame:
    problem, models, frames = solved.problem, solved.models, []
    now = np.tile(start, (paths, 1))
    # With learning a path keeps its model. The adversary picks afresh in each period.
    kept = _drawn(now[:, problem.states.size :], rng) if models.learns and not worst else None
    for period in range(periods):
        own = 0 if problem.horizon is None else period
        model, chosen = _shifted(solved, rng), policy.chosen(now, own)
        if (ruined := chosen.values == -np.inf).any():
            where = model.describe(now[ruined.argmax()], None, own)
            raise BreakdownError(f"The value at {where} is −∞, so there is no policy to follow.")
        after = now.copy()
        for rows in model.blocks(paths):
            found = world(model, policy, now[rows], chosen.actions[rows], own, worst)
            outcomes, chances = found.outcomes, found.worst
            if kept is not None:
                chances = np.exp(outcomes.logp) * np.eye(models.count)[kept[rows], :, None]
            count, _, width = shape = outcomes.shape
            where_ = np.arange(count), *np.divmod(_drawn(chances.reshape(count, -1), rng), width)
            for j, x in enumerate(outcomes.after or ()):
                after[rows, j] = np.broadcast_to(x, shape)[where_]
            u = np.broadcast_to(outcomes.u, shape)[where_]
            row = situation_columns(problem.states, models, now[rows])
            row |= scalars(problem.space, chosen.actions[rows]) | variables(model, outcomes, where_)
            mine = with_columns(row, path=np.arange(rows.start, rows.stop), period=period)
            row = dict(list(mine.items())[-2:]) | row
            frames.append(
                pd.DataFrame(with_columns(row, utility=u, discounted=u * model.discount**period))
            )
        now = after
    frame = pd.concat(frames)
    return frame.sort_values(frame.columns[0], kind="stable", ignore_index=True)


def _drawn(chances: Array, rng: np.random.Generator) -> Array:
    sums = np.cumsum(chances, -1)
    return (sums > rng.random((len(sums), 1)) * sums[:, -1:]).argmax(-1)


def _shifted(model: Period, rng: np.random.Generator) -> Period:
    """Other points for the continuous shocks, so that no two periods draw from the same few."""
    rules = model.shocks.rules
    if not model.shocks.densities or len(rules) > 2:
        return model
    other = copy.copy(model)
    other.shocks = replace(
        model.shocks, rules={k: r.shifted(rng.random()) for k, r in rules.items()}
    )
    other.width = 0
    return other
