"""Gives a formula its limit where it is 0/0.

An annuity's (1 − (1 + r)⁻ⁿ)/r is only rounding at r = 1e-16, and an adversary would make the most
of that. So the utility sees a continuous variable held off to where its result is still sound.
Beside a true pole, as in 1/(1 − e⁻ˣ), there is no limit to hold, and the formula is rewritten.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import KnightianError
from knightian.integration.pilot_run import PilotRun
from knightian.integration.support import Support
from knightian.model.functions import Columns, Function
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios, item
from knightian.model.unfolding import Replay
from knightian.rules.policies import Constant
from knightian.trace.cancellation import SHARES, Approach, approach, with_expm1
from knightian.trace.edges import Edges
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node

Graphs = list[tuple[Scenarios, Edges]]
Labels = Mapping[str, Any]


class _End(NamedTuple):
    """An end of a variable's support, from which it is kept a `step` away."""

    name: str
    place: Array
    step: Array

    def root(self, values: Columns) -> Array:
        return self.place

    def moved(self, values: Columns) -> Any:
        extreme = np.maximum if (self.step > 0).all() else np.minimum
        return extreme(values[self.name], self.place + self.step)


class _Crossing(NamedTuple):
    """The same for the zero of a divisor that is linear in the variable."""

    name: str
    divisor: Node
    slope: float
    step: Array

    def root(self, values: Columns) -> Array:
        return values[self.name] - Program([self.divisor])(values, 2)[0] / self.slope

    def moved(self, values: Columns) -> Any:
        divisor = Replay(self.divisor)
        past = divisor(**{name: values[name] for name in divisor.inputs}) / self.slope
        near = np.abs(past) < self.step
        return np.where(near, values[self.name] - past + self.step, values[self.name])


Hold = _End | _Crossing


def suspects(problem: Problem, pilot_run: PilotRun, graphs: Graphs) -> list[Hold]:
    """Where a divisor may vanish, each with a step of ordinary size. `graphs` are the utility's,
    each with ordinary scenarios that meet it."""
    continuous = {
        name
        for variable, entry in pilot_run.entries.items()
        for name in variable.names
        if entry.kind == "continuous"
    }
    divisors = {
        pole.base: own
        for own, edges in graphs
        for pole in edges.poles
        if pole.base.inputs & continuous
    }
    if not divisors:
        return []
    names = continuous & {name for divisor in divisors for name in divisor.inputs}
    found: list[Hold] = [*_ends(problem, pilot_run, names)]
    for divisor, ordinary in divisors.items():
        if divisor.inputs.isdisjoint(problem.payoff.space.actions):
            found += _crossings(divisor, ordinary, min(divisor.inputs & continuous))
    return found


def with_limits_taken(problem: Problem, suspected: list[Hold], graphs: Graphs) -> Problem:
    utility, holds, exact = problem.payoff.utility, [], {}
    for hold in suspected:
        found = [_approach(hold, ordinary, edges.output) for ordinary, edges in graphs]
        if sound := [own.sound for own in found if own.sound is not None]:
            holds.append(hold._replace(step=hold.step * SHARES[min(sound)]))
        for own, (ordinary, edges) in zip(found, graphs, strict=True):
            if (
                own == Approach(cancels=True)
                and (new := with_expm1(edges.output)) is not edges.output
            ):
                exact[new] = labels_of(utility, ordinary), Replay(new)
    if not holds and not exact:
        return problem
    call = partial(held, utility.call, holds, list(exact.values()))
    function = Function(call, utility.names, utility.role, parts=[utility.call])
    held_off = partial(_held_off, holds) if holds else None
    return problem.with_payoff(replace(problem.payoff, utility=function, held_off=held_off))


def _held_off(holds: list[Hold], columns: Columns, times: float) -> Columns:
    for hold in holds:
        x, root, step = columns[hold.name], hold.root(columns), times * hold.step
        columns = {**columns, hold.name: np.where(np.abs(x - root) < np.abs(step), root + step, x)}
    return columns


def labels_of(utility: Function, group: Scenarios) -> Labels:
    """The plain values that the graph of these scenarios is for."""
    plain = next(utility.traces(group.first(utility.names), 1))[0]
    return {name: item(a[0]) for name, a in plain.items()}


def has_labels(values: Mapping[str, Any], labels: Labels) -> bool:
    return all(values[name] is own or values[name] == own for name, own in labels.items())


def held(
    utility: Callable[..., Any],
    holds: list[Hold],
    exact: list[tuple[Labels, Replay]],
    /,
    **values: Any,
) -> Any:
    for hold in holds:
        values[hold.name] = hold.moved(values)
    for labels, replay in exact:
        if has_labels(values, labels):
            return replay(**{name: values[name] for name in replay.inputs})
    return utility(**values)


def _approach(hold: Hold, ordinary: Scenarios, output: Node) -> Approach:
    if hold.name not in output.inputs:
        return Approach()
    columns = {name: a[None] for name, a in ordinary.take(ordinary.columns).items()}
    try:
        near = hold.root(columns) + np.multiply.outer(SHARES, hold.step)[:, None]
        return approach(output, columns | {hold.name: near})
    except Exception:  # A call that cannot be followed may refuse to go so near.
        return Approach()


def _crossings(divisor: Node, ordinary: Scenarios, name: str) -> Iterator[_Crossing]:
    columns, program = ordinary.take(divisor.inputs), Program([divisor])
    spread = np.asarray(columns[name].std())
    if divisor.shape != columns[name].shape[1:]:
        return
    try:
        before, after = (program(columns | {name: columns[name] + d}, 1)[0] for d in (0, spread))
    except Exception:  # The same may refuse what is outside the support.
        return
    slopes = (after - before) / spread
    if (
        before.min() < 0 < before.max()
        and slopes.flat[0]
        and np.allclose(slopes / slopes.flat[0], 1)
    ):
        yield _Crossing(name, divisor, float(slopes.flat[0]), np.full(divisor.shape, spread))


def _ends(problem: Problem, pilot_run: PilotRun, names: set[str]) -> Iterator[_End]:
    """The finite ends that no other variable moves."""
    support = Support(problem, pilot_run)
    if any(pilot_run.entries[variable].kind == "simulated" for variable in support.variables):
        return
    policy = Constant(problem.payoff.space, problem.payoff.space.centre)
    for variable in support.variables:
        if names.isdisjoint(variable.names) or not support.has_fixed_ends(variable):
            continue
        slots = np.array([own is variable for own, _ in support.slots])
        settings = np.where(slots, [[-1.0], [1.0], [0.0]], np.where(support.dense, 0.0, 0.5))
        try:  # Only an infinite end moves with the reach.
            near, far = (support.scenarios(settings, policy, reach)[0] for reach in (2.0, 4.0))
        except KnightianError:
            continue
        for name in sorted(names.intersection(variable.names)):
            for end, other in zip(near[name][:2], far[name][:2], strict=True):
                if np.array_equal(end, other):
                    yield _End(name, end, near[name][2] - end)
