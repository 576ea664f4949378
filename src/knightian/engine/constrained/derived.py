"""Functions that are made from a constraint's own, so that each can be read as a utility is."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.model.functions import Columns, Function
from knightian.solvers.constrained.terms import PICK
from knightian.trace import is_symbolic, margins
from knightian.trace.calls import as_node
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, Node, substituted
from knightian.trace.paths import is_numeric
from knightian.trace.symbol import Symbol, node_of


def _flat(result: Any) -> Any:
    if is_symbolic(result):
        return 1.0 * np.ravel(result if isinstance(result, Symbol) else Symbol(node_of(result)))
    return np.ravel(np.asarray(result, float))


def _derived(function: Function, call: Callable[..., Any], *more: str) -> Function:
    return Function(call, [*function.names, *more], function.role, parts=(function.call,))


def _every(call: Callable[..., Any], /, **values: Any) -> Any:
    return _flat(call(**values))


def _element(call: Callable[..., Any], place: int, sign: float, /, **values: Any) -> Any:
    return sign * _flat(call(**values))[place]


def _picked(call: Callable[..., Any], /, **values: Any) -> Any:
    pick = values.pop(PICK)
    return pick @ _flat(call(**values))


def _shortfall(call: Callable[..., Any], picks: Array, bounds: Array, /, **values: Any) -> Any:
    return np.minimum(picks @ _flat(call(**values)) - bounds, 0)


def _tightest(call: Callable[..., Any], picks: Array, bounds: Array, /, **values: Any) -> Any:
    return np.min(picks @ _flat(call(**values)) - bounds)


def _blurred(call: Callable[..., Any], width: float, /, **values: Any) -> Any:
    return np.tanh(call(**values) / (2 * width))


def _unlabelled(call: Callable[..., Any], axes: Sequence[Any], /, **values: Any) -> Any:
    result = call(**values)
    if len(axes) == 1:
        entries = [result[label] for label in axes[0]] if axes[0].is_unique else list(result)
    else:
        entries = result.to_numpy().tolist()
    return Symbol(node_of(entries)) if is_symbolic(entries) else np.array(entries)


def _nothing(**values: Any) -> float:
    return 0.0


def unlabelled(function: Function, axes: Sequence[Any]) -> Function:
    """A result that is a mapping, a Series or a frame with these axes, as a plain array."""
    return _derived(function, partial(_unlabelled, function.call, axes))


def every(function: Function) -> Function:
    """The result as one vector."""
    return _derived(function, partial(_every, function.call))


def element(function: Function, place: int, sign: float) -> Function:
    return _derived(function, partial(_element, function.call, place, sign))


def picked(function: Function) -> Function:
    """The result's elements, weighted by one more variable."""
    return _derived(function, partial(_picked, function.call), PICK)


def shortfall(function: Function, picks: Array, bounds: Array) -> Function:
    """It is 0 where a bound is met, so its mean over a lottery is 0 only if that is certain."""
    return _derived(function, partial(_shortfall, function.call, picks, bounds))


def tightest(function: Function, picks: Array, bounds: Array) -> Function:
    return _derived(function, partial(_tightest, function.call, picks, bounds))


def blurred(margin: Function, width: float) -> Function:
    """The step at a margin of 0, as a logistic curve of this bandwidth."""
    return _derived(margin, partial(_blurred, margin.call, width))


def nothing(names: Sequence[str]) -> Function:
    """A utility that only makes a plan hold these names."""
    return Function(_nothing, names, "A constraint")


def graph_of(function: Function, example: Columns) -> Node | None:
    """The function's graph, if one serves for all the scenarios."""
    plain, result = next(function.traces(example, 1))
    if isinstance(result, list | tuple) and all(map(is_numeric, result)):
        result = as_node(result)
    return result if isinstance(result, Node) and not plain else None


class _Graph:
    """A graph as a function for one scenario."""

    def __init__(self, node: Node) -> None:
        self.program = Program([node])

    def __call__(self, **values: Any) -> Any:
        program = self.program
        if not is_symbolic(values):
            return program({name: np.asarray(values[name]) for name in program.names}, 0)[0]
        inputs = {n: node_of(values[n.op.name]) for n in program.nodes if isinstance(n.op, Input)}
        return Symbol(substituted(program.outputs[0], inputs))


def margin(
    function: Function, graph: Node, actions: Sequence[str], holds: bool, step: float
) -> Function | None:
    """By how much each of the function's truth values holds, or fails."""
    node = margins.margin(graph, actions, holds, step)
    return None if node is None else Function(_Graph(node), function.names, function.role)
