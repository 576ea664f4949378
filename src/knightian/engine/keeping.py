"""Sees that what a result works out later is of the problem as it was when it was solved."""

import copy
from collections.abc import Callable

import numpy as np

from knightian.engine.job import Job
from knightian.errors import InputError
from knightian.memo import Slot
from knightian.model.actions import Choice
from knightian.model.functions import Function
from knightian.model.keeping import can_change
from knightian.model.problem import Problem
from knightian.model.rules import Rule
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective
from knightian.rules.coded import Coded
from knightian.rules.policies import Policy

# The utility is called in so many scenarios at least, to see later that it is the same function.
_CALLS = 2
# A value that is summed in another order, or from the graph, differs by less than this share.
_ROUNDING = 1e-9
_LARGE = "An array that was too large to copy has been changed in place"
# The second action is off centre by one such part of its range, which counts only up to the first
# number. So it is within the bounds, and generous ones do not make it overflow.
_ASIDE_RANGE, _ASIDE_PARTS = 4, 4

_RULE = Slot[None, Function]()


def _changed(what: str) -> InputError:
    return InputError(
        f"{what} since the problem was solved, so nothing more can be worked out for this result. "
        "Solve again, or give the problem a copy of whatever you go on to change."
    )


def bound_rule(problem: Problem, rule: Rule) -> Function:
    """The user's `Rule` as one function for the whole call, so that it is read once and kept."""
    return _RULE.made(problem.cache, None, lambda: rule.bind(problem.observed))


def keep(job: Job, policy: Policy | None = None) -> None:
    """From now on the job's functions are copies, which no later change of the user's reaches.
    Whatever could not be copied is checked each time that the job's work is taken up again."""
    problem = job.problem
    keeper = problem.keeper
    if isinstance(policy, Coded):
        policy.function.keep(keeper.kept)
    if job.workers.guard is not None:
        return
    pilot = job.recipe.pilot_run.sample
    keeper.leave(x for a in pilot.values() if a.dtype == object for x in a.flat)
    sources = [variable.source for layer in problem.layers.both for variable in layer]
    for function in [problem.payoff.utility, *sources, *_RULE.table(problem.cache).values()]:
        if isinstance(function, Function):
            function.keep(keeper.kept)
    if isinstance(problem.rule, Rule):
        vars(problem)["rule"] = rule = copy.copy(problem.rule)
        rule.function, rule.start = keeper.kept(rule.function), keeper.kept(rule.start)
    behaves = _behaviour(job)

    def guard() -> None:
        if keeper.disturbed:
            raise _changed(_LARGE)
        if not behaves():
            raise _changed(
                "Something that the utility uses, and that cannot be copied, has changed"
            )

    job.workers.guard = guard


def _behaviour(job: Job) -> Callable[[], bool]:
    """Whether the utility still gives what it does now. It may read a file, or a class."""
    payoff, pilot = job.problem.payoff, job.recipe.pilot_run.sample
    space = payoff.space
    # The centre alone is often 0, which hides every price.
    aside = np.where(
        space.scaled,
        space.centre,
        space.centre + np.minimum(space.width, _ASIDE_RANGE) / _ASIDE_PARTS,
    )
    aside = np.where(space.unordered, space.high, aside)
    aside = np.where(space.integer, np.ceil(aside), aside)
    aside = aside if space.feasible(aside) else space.centre
    actions, calls = [space.centre, aside], _CALLS
    # Options and labels are known by their identity, so they are never copied, and may change.
    for name, action in space.actions.items():
        if isinstance(action, Choice) and not action.mixed and any(map(can_change, action.options)):
            each = np.tile(aside, (len(action.options), 1))
            each[:, space.slices[name]] = np.arange(len(each))[:, None]
            actions += list(each)
    labels = (x for name in payoff.names if pilot[name].dtype == object for x in pilot[name].flat)
    if any(map(can_change, labels)):
        calls = max(map(len, pilot.values()))
    turns = np.arange(max(len(actions), calls))
    columns = {name: pilot[name][None, turns % len(pilot[name])] for name in payoff.names}
    chosen = np.array(actions)[np.where(turns < len(actions), turns, 1)]
    *_, (_, arguments) = payoff.plays(chosen[None, None], columns)
    rows = {name: values[0, 0] for name, values in arguments.items()}
    before = payoff.utility.plainly(rows)

    def same() -> bool:
        return np.array_equal(payoff.utility.plainly(rows), before, equal_nan=True)

    # Code with a random stream or a state of its own never repeats itself.
    return same if same() else lambda: True


def confirm(job: Job, policy: Policy, value: float) -> None:
    """A sample of a large table misses a change in a few rows, which the rule's value shows."""
    if job.problem.keeper.watches and job.recipe.exact and not job.problem.layers.acted:
        objective = Objective(job.plan(job.recipe), Given(policy), job.doubts, job.workers)
        moved = abs(objective.value(NO_PARAMETERS) - value)
        if not moved <= _ROUNDING * (abs(value) + objective.scale(NO_PARAMETERS)):
            raise _changed(_LARGE)
