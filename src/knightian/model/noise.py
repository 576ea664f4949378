"""An action inside a location and a scale is the action plus noise that it does not touch.

A divergence does not change when both distributions are shifted and stretched alike, so the problem
in terms of that noise has the same value at every action, and its points need not move.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.functions import Function
from knightian.model.payoff import Payoff
from knightian.model.problem import Problem
from knightian.model.variables import Variable, law_of
from knightian.trace import calls
from knightian.trace.families import Frozen
from knightian.trace.graph import Node, common_shape
from knightian.trace.paths import is_numeric, thawed

_PLACING = "loc", "scale", "mean"


def with_fixed_noise(problem: Problem, example: Mapping[str, Array]) -> Problem | None:
    """The problem with no variable that depends on an action, if it can be put so. `example` holds
    a few scenarios."""
    layers = problem.layers
    moving, likelihood, steps = layers.acted | problem.actions.keys(), [], []
    for variable in layers.likelihood:
        if layers.acted.isdisjoint(variable.names):
            likelihood.append(variable)
        elif (step := _step(variable, moving, example)) is None:
            return None
        else:
            steps.append(step)
            likelihood += filter(None, [step.noise])
    if not likelihood:
        return None
    quiet = replace(layers, likelihood=tuple(likelihood), acted=frozenset())
    return _through(problem.with_layers(quiet), steps)


def in_signals(problem: Problem, example: Mapping[str, Array]) -> Problem | None:
    """The problem with a utility that takes the signals and noise in place of the variables that
    follow from those, if there are any. Its doubts would mean something else, but not its ruin."""
    layers, moving, steps = problem.layers, frozenset(problem.observed), []
    for variable in (*layers.prior, *layers.likelihood):
        follows = moving.isdisjoint(variable.names) and not moving.isdisjoint(variable.parents)
        if follows and not variable.evidence and (step := _step(variable, moving, example)):
            steps.append(step)
            moving |= {step.name}
    if {step.name for step in steps}.isdisjoint(problem.payoff.names):
        return None
    noises = filter(None, (step.noise for step in steps))
    layers = replace(layers, likelihood=(*layers.likelihood, *noises))
    return _through(problem.with_layers(layers), steps)


class _Step(NamedTuple):
    """A variable as a function of earlier names and, unless it is sure, of some noise."""

    name: str
    source: Function
    noise: Variable | None


def _step(variable: Variable, moving: frozenset[str], example: Mapping[str, Array]) -> _Step | None:
    source, (name, *others) = variable.source, variable.names
    if others or variable.simulated or not isinstance(source, Function):
        return None
    results = [own for _, own in source.traces(example, 1)]
    if all(map(is_numeric, results)):
        return _Step(name, source, None)
    if not all(_is_placed(result, moving) for result in results):
        return None
    fixed = {k: example[k][0] for k in source.names if k in moving}
    return _Step(name, source, _noise(f"_noise of {name}", source, results, fixed))


def _through(problem: Problem, steps: Sequence[_Step]) -> Problem:
    """With a utility that works these variables out for itself."""
    utility, flat = problem.payoff.utility, list[Any]()
    names = dict.fromkeys(utility.names)
    for name, source, noise in steps:
        flat += name, source.call, source.names, noise and noise.names[0]
        names |= dict.fromkeys([*source.names, *(noise.names if noise else ())])
    call = partial(_composed, utility.call, utility.names, *flat)
    taken = [name for name in names if all(name != step.name for step in steps)]
    return problem.with_payoff(Payoff(problem.payoff.space, Function(call, taken, utility.role)))


def _is_placed(result: Any, moving: frozenset[str]) -> bool:
    """Whether it is a continuous distribution that the moving names only shift and stretch."""
    if not isinstance(result, Frozen) or hasattr(result.dist, "pmf"):
        return False
    try:
        shapes = [calls.as_node(x) for key, x in result.kwds.items() if key not in _PLACING]
    except ValueError:
        return False
    return all(moving.isdisjoint(node.inputs) for node in shapes)


def _noise(
    name: str, source: Function, results: Sequence[Frozen], fixed: dict[str, Any]
) -> Variable:
    first = results[0]
    shape = common_shape(*(calls.as_node(x).shape for k, x in first.kwds.items() if k in _PLACING))
    standard = _standard(first, shape)
    if len(results) == 1 and not any(isinstance(x, Node) for x in standard.kwds.values()):
        return Variable((name,), law_of(standard, (name,)))
    call = partial(_standardised, source.call, shape, **fixed)
    return Variable(
        (name,), Function(call, [k for k in source.names if k not in fixed], source.role)
    )


def _standard(frozen: Frozen, shape: tuple[int, ...]) -> Frozen:
    origin = {"loc" if hasattr(frozen.dist, "shapes") else "mean": np.zeros(shape)}
    return Frozen(frozen.dist, {k: x for k, x in frozen.kwds.items() if k not in _PLACING} | origin)


def _standardised(call: Callable[..., Any], shape: tuple[int, ...], /, **values: Any) -> Frozen:
    return _standard(thawed(call(**values)), shape)


def _composed(
    utility: Callable[..., Any], names: Sequence[str], /, *steps: Any, **values: Any
) -> Any:
    """The steps come flat, four to a variable, so that the tracer reaches each one's function."""
    for name, call, parents, noise in zip(*[iter(steps)] * 4, strict=True):
        values[name] = call(**{parent: values[parent] for parent in parents})
        if noise is not None:
            place = thawed(values[name]).kwds
            shift = place.get("loc", place.get("mean", 0.0))
            values[name] = np.add(shift, np.multiply(place.get("scale", 1.0), values[noise]))
    return utility(**{name: values[name] for name in names})
