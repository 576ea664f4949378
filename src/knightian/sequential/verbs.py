"""`solve` and `evaluate` for a `Sequential`."""

import time
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic, shared_settings
from knightian.doubts import Doubt, Nested
from knightian.errors import InputError
from knightian.model.functions import Function
from knightian.model.space import Space
from knightian.rules.coded import Coded
from knightian.sequential.backup import Backups, Rule
from knightian.sequential.iteration import Solved
from knightian.sequential.period import Period
from knightian.sequential.policies import Gridded, Policy, Reached
from knightian.sequential.problem import PERIOD, Sequential, refuse_period
from knightian.sequential.refining import Answer, answer
from knightian.sequential.shocks import distinct
from knightian.sequential.solution import SequentialSolution
from knightian.sequential.states import columns_of

_SEARCHED = (
    "The actions were scanned and then climbed. They are not proved the best, and the error does "
    "not count a very narrow peak that was missed."
)


def solve(
    problem: Sequential,
    ambiguity: Doubt | None = None,
    misspecification: Doubt | None = None,
    *,
    tolerance: float | None = None,
    time_limit: float | None = None,
    **others: Any,
) -> SequentialSolution:
    check_settings(tolerance, others)
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
    return solved(problem.fresh(), None, ambiguity, misspecification, tolerance, time_limit)


def evaluate(
    problem: Sequential,
    decision: Any = None,
    ambiguity: Doubt | None = None,
    misspecification: Doubt | None = None,
    *,
    tolerance: float | None = None,
    **others: Any,
) -> SequentialSolution:
    check_settings(tolerance, others)
    problem = problem.fresh()
    if callable(decision):
        decision = problem.keeper.kept(decision)
    return solved(
        problem, {} if decision is None else decision, ambiguity, misspecification, tolerance
    )


def check_settings(tolerance: Any, others: dict[str, Any]) -> None:
    """Nothing is drawn at random, so any seed gives the one answer."""
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 < tolerance < 1):
        raise InputError(f"tolerance must be between 0 and 1, not {tolerance!r}.")
    for name, value in others.items():
        if name != "seed" and value is not None:
            hint = " Give the first state as kn.Sequential(start=...)." * (name == "start")
            raise InputError(f"{name}= does not apply to a Sequential. Leave it out.{hint}")


def _check_doubts(problem: Sequential, ambiguity: Any, misspecification: Any) -> None:
    doubts = {"ambiguity": ambiguity, "misspecification": misspecification}
    layers = zip(doubts.items(), ("prior", "likelihood"), problem.layers.both, strict=True)
    for (name, doubt), title, variables in layers:
        plain = isinstance(doubt, Doubt) and not isinstance(doubt, Nested) and doubt.keep is None
        if doubt is not None and not plain:
            raise InputError(
                f"For a Sequential, {name} must be one doubt about the whole {title}, such as "
                f"kn.KL(xi=1), with no keep=. It is {doubt!r}."
            )
        if doubt is not None and not doubt.trusting and not variables:
            (other,) = doubts.keys() - {name}
            raise InputError(
                f"The {name} doubt would have no effect, because the problem has no {title}. "
                f"Give the {title}, or give the doubt as {other}."
            )


def solved(
    problem: Sequential,
    decision: Any,
    ambiguity: Doubt | None,
    misspecification: Doubt | None,
    tolerance: float | None,
    time_limit: float | None = None,
) -> SequentialSolution:
    """The solution of a fresh problem, or the value of a `decision` that is not `None`."""
    _check_doubts(problem, ambiguity, misspecification)
    problem.confirm()
    with arithmetic(), shared_settings():
        model = Period(problem, ambiguity, misspecification)
        model.effort.deadline = None if time_limit is None else time.monotonic() + time_limit
        backups = Backups(model, None if decision is None else _rule(model, decision))
        found = answer(backups, tolerance)
    policy: Policy = (
        Gridded(found.found, problem.space, backups)
        if isinstance(found.found, Solved)
        else Reached(found.found, problem.states.size, backups)
    )
    caveats = (*[_SEARCHED] * bool(backups.free), *_caveats(model, found))
    lines = [*_method(model, found), *caveats]
    return SequentialSolution(
        found.value + 0.0,
        found.error,
        ambiguity,
        misspecification,
        decision is None,
        "\n".join(lines),
        caveats,
        policy,
        problem.states,
        problem.space,
        model.models,
        problem.horizon,
        model.start,
        model,
        lambda first, second: solved(problem, decision, first, second, tolerance),
    )


def _rule(model: Period, decision: Any) -> Rule:
    problem, space, size = model.problem, model.problem.space, model.problem.states.size
    if isinstance(decision, SequentialSolution):
        return _borrowed(model, decision)
    if not callable(decision):
        action = space.admit(space.vector(decision))
        return lambda situations, period: np.tile(action, (len(situations), 1))
    known = [
        *problem.states.names,
        *[PERIOD] * problem.dated,
        *["belief"] * bool(model.models.columns),
    ]
    if problem.horizon is None and PERIOD not in known:
        refuse_period(decision)
    coded = Coded(space, Function.bind(decision, known, "The policy, which sees only the state,"))

    def rule(situations: Array, period: int) -> Array:
        belief = situations[:, size:] if model.models.learns else model.models.prior[None]
        try:
            actions = coded.raw(model.named(situations, None, period) | {"belief": belief}, 1)
        except InputError as error:
            indexed = isinstance(error.__cause__, LookupError | TypeError | AttributeError)
            if not indexed or "belief" not in coded.function.names:
                raise
            labels = model.models.labels
            raise InputError(
                f"{error} `belief` is an array of chances in the order of the models, "
                f"{labels[:8]}, so that of {labels[0]!r} is belief[0]."
            ) from error.__cause__
        return np.broadcast_to(actions, (len(situations), space.size))

    return rule


def _borrowed(model: Period, other: SequentialSolution) -> Rule:
    """Another solution's policy, matched to this problem by names and labels."""
    problem, size = model.problem, model.problem.states.size
    for kind, ours, theirs in (
        ("state", problem.states.names, other.states.names),
        ("action", other.space.actions, problem.space.actions),
    ):
        if missing := [name for name in theirs if name not in ours]:
            raise InputError(f"The solution and the problem differ in the {kind} {missing[0]!r}.")
    if other.models.learns and (
        not model.models.learns or other.models.count != model.models.count
    ):
        raise InputError(
            f"The solution learns about {other.models.count} models, and the problem does not."
        )
    if other.horizon is not None and other.horizon < (problem.horizon or np.inf):
        raise InputError(f"The solution has a policy for only {other.horizon} periods.")

    def rule(situations: Array, period: int) -> Array:
        named = columns_of(problem.states.space, situations)
        state = other.states.read(
            {k: named[k] for k in other.states.names}, "The solution's policy"
        )
        state = np.broadcast_to(state, (len(situations), other.states.size))
        own = np.c_[state, situations[:, size : size + other.models.size]]
        before = other.model.effort.scenarios if other.model else 0
        actions = other.chosen(own, period).actions
        model.effort.scenarios += other.model.effort.scenarios - before if other.model else 0
        return _carried(actions, other.space, problem.space)

    return rule


def _carried(actions: Array, source: Space, target: Space) -> Array:
    found = np.empty((len(actions), target.size))
    for name, action in target.actions.items():
        own, theirs = actions[:, source.slices[name]], source.actions[name]
        if theirs is not action and (
            hasattr(action, "options") or action.axes or hasattr(theirs, "options")
        ):
            first, kind = distinct({name: own}, len(own))
            own = np.array([action.coordinates(theirs.present(row)) for row in own[first]])[kind]
        found[:, target.slices[name]] = own
    return found


def _method(model: Period, answered: Answer) -> Iterator[str]:
    found = answered.found
    if isinstance(found, Solved):
        steps = f"Policy iteration took {found.steps} steps"
        how = steps if model.problem.horizon is None else "Backward induction ran"
        nodes = " × ".join(f"{len(own):,}" for own in found.grid.nodes.values())
        grid = f", with cubics between {nodes} nodes of a grid that was refined" * bool(nodes)
        yield f"{how} over {found.grid.size:,} states{grid}."
    else:
        count = sum(map(len, found.situations))
        yield f"Backward induction ran over the {count:,} states and beliefs that can be reached."
    if model.shocks.variables:
        verb = "integrated" if model.shocks.densities else "summed"
        yield f"Each period was {verb} on up to {model.width:,} outcomes."


def _caveats(model: Period, found: Answer) -> Iterator[str]:
    for function in model.problem.functions:
        if function.slow:
            yield f"{function.role} ran one scenario at a time, because {function.slow}."
    for variable in model.problem.layers.prior + model.problem.layers.likelihood:
        if variable.drawn:
            yield f"The draws of {variable.title} are taken as exact: the error leaves out theirs."
    if found.unlocated:
        yield (
            f"The search for jumps and edges of ruin stopped early, because {found.unlocated}. "
            "Near one, the value may be off by more than the error."
        )
    if found.short:
        yield f"The error is above the tolerance, because {found.short}."
