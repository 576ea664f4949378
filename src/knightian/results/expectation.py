"""The plan on which the mean of a user's function is taken under the worst case."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import KL, Level, Nested
from knightian.errors import InputError
from knightian.integration.pilot_run import take_pilot_run
from knightian.integration.plan import Plan
from knightian.integration.recipe import Guide, Recipe
from knightian.model.functions import Function
from knightian.model.hidden_orders import refuse_hidden_crossings
from knightian.model.variables import Variable
from knightian.objective.forms import Given
from knightian.objective.objective import Objective
from knightian.rules.policies import Policy

# No variable of the user's can have a name with a space in it that a function also takes.
NAME = "the function"


class Expectation(NamedTuple):
    """A function's mean under the worst case, its error at about 95%, and its baseline mean."""

    value: Any
    error: Any
    baseline: Any


def with_function(recipe: Recipe, policy: Policy, function: Any) -> Recipe:
    """The recipe with the function as one more variable, inside all the others."""
    problem, layers = recipe.problem, recipe.problem.layers
    known = [*problem.actions, *layers.names, *layers.faults]
    names = Function.bind(function, known, "The function").names
    layers.check_use(names)
    space = problem.payoff.space
    if mixed := [k for k in names if k in space.actions and space.lottery[space.slices[k]].any()]:
        raise InputError(
            f"The function takes {mixed[0]!r}, which is a lottery and has no one value."
        )
    source = Function(partial(_numeric, function), names, "The function", parts=(function,))
    likelihood = (*layers.likelihood, Variable((NAME,), source))
    problem = problem.with_layers(replace(layers, likelihood=likelihood))
    first, second = recipe.levels
    if isinstance(second, Nested):
        *outer, last = second.levels
        second = Nested([*outer, Level((*last.names, NAME), last.doubt)])
    pilot_run = take_pilot_run(problem)
    refuse_hidden_crossings(problem, pilot_run.sample)
    return replace(
        recipe,
        problem=problem,
        pilot_run=pilot_run,
        levels=(first, second),
        anchors=(policy,),
        axes=(),
    )


def _numeric(function: Callable[..., Any], /, **values: Any) -> Any:
    result = function(**values)
    if result is None or isinstance(result, str):
        raise InputError(f"The function must return numbers, not {result!r}.")
    return 1.0 * (np.array(result) if isinstance(result, list | tuple) else result)


def placed(objective: Objective, recipe: Recipe, xi: float, size: Array | None = None) -> Objective:
    """The decision on the recipe's points. Given the function's usual `size`, half of those follow
    the worst case weighted by the function, which is where its mean comes from."""
    recipe = replace(recipe, doubts=objective.doubts, strict=True, checked=False)
    if size is not None and all(doubt.trusting for doubt in objective.doubts):
        recipe = replace(recipe, doubts=(KL(xi=1), KL(xi=1)), guide=Guide(NAME, size, 1.0, False))
    elif size is not None:
        recipe = replace(recipe, guide=Guide(NAME, size, xi))
    plan = Plan.laid(recipe, partial(objective.workers.map, lambda: recipe.batches))
    found = Objective(plan, Given(recipe.anchors[0]), objective.doubts, objective.workers)
    return found.softened(objective.floor)
