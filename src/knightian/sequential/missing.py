"""Tells a NaN that comes from the user's data, or from 0/0, from one that is ruin."""

from collections.abc import Collection
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.functions import Columns, Function
from knightian.model.messages import describe
from knightian.model.scenarios import Scenarios
from knightian.sequential.transition import branches
from knightian.trace.arrays import Opaque
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, make, ordered
from knightian.trace.operations import DIVIDE, ONE, WHERE, ZERO, Call
from knightian.trace.paths import Unfollowed, leaves

# Of the scenarios that one graph casts doubt on, this many are run as plain calls.
_TRIED = 8
# The same few graphs come back in every period. The limit frees those of earlier problems.
_KEPT_GRAPHS = 64


class Continuous(NamedTuple):
    """The names that a search or an integral passes through, and the continuous states."""

    passing: frozenset[str]
    states: frozenset[str]

    def excuses(self, above: Collection[str], below: Collection[str]) -> bool:
        """Whether a quotient of these names is 0/0 only at a point that can be stepped around."""
        return not self.passing.isdisjoint(below) or not (
            self.states.isdisjoint(below) or self.passing.isdisjoint(above)
        )


def refuse_missing(function: Function, columns: Columns, marked: Array, own: Continuous) -> None:
    """The function is NaN in the `marked` scenarios. That is ruin if it has left a domain."""
    every = Scenarios.of({name: columns[name] for name in function.names}, marked.ndim)
    repeats = tuple(axis for axis, length in enumerate(every.shape) if length == 1)
    marked = np.broadcast_to(marked.any(repeats, keepdims=True), every.shape)
    if not marked.any():
        return
    rows = Scenarios.of(every.part(np.flatnonzero(marked)).take(function.names), 1)
    plain = next(function.traces(rows.columns, 1))[0]
    for group in rows.groups(rows.codes(plain)):
        taken = group.take(function.names)
        result = next(function.traces(taken, 1))[1]
        suspects, traced = _suspects(result, taken, len(group), own)
        for scenario in group.part(suspects).rows(function.names):
            cause = _cause(function, scenario)
            if cause == "0/0" and not traced and own.excuses(function.names, function.names):
                continue
            if cause is not None:
                why = "it divides 0 by 0" if cause == "0/0" else "a number that it uses is missing"
                raise InputError(
                    f"{function.role} is NaN at {describe(scenario)}: {why}. Give it a value "
                    "there, or rule that out with kn.Always."
                )


def _suspects(result: Any, columns: Columns, count: int, own: Continuous) -> tuple[Array, bool]:
    """The scenarios that would be NaN even if nothing left its domain, and if a graph says so."""
    parts = [leaf for branch in branches(result) for leaf in leaves(branch)]
    if any(isinstance(part, Unfollowed) for part in parts):
        return np.arange(count), False
    found = np.full(count, any(isinstance(part, float) and part != part for part in parts))
    nodes = tuple(part for part in parts if isinstance(part, Node) and part.kind == "f")
    program, plain = _spared(nodes, own)
    if not plain or any(x.dtype.kind == "f" and np.isnan(x).any() for x in columns.values()):
        try:
            for array in program(columns, 1):
                found |= np.isnan(array).reshape(len(array), -1).any(-1)
        except LookupError:  # An index that only another branch may take.
            return np.arange(count), False
    return np.flatnonzero(found)[:_TRIED], True


@lru_cache(maxsize=_KEPT_GRAPHS)
def _spared(outputs: tuple[Node, ...], own: Continuous) -> tuple[Program, bool]:
    """The graph with 1 for each NaN that an operation makes from numbers, except for 0/0. Also
    whether it is plain that no NaN is then left."""
    new: dict[Node, Node] = {}
    plain = True
    for node in ordered(outputs):
        args = [new[arg] for arg in node.args]
        new[node] = found = make(node.op, *args) if args else node
        if node.kind != "f":
            continue
        if not node.op.elementwise:
            plain &= not (
                np.isnan(node.value).any()
                if node.value is not None
                else isinstance(node.op, Opaque)
            )
            continue
        blamed = [make(Call(np.isnan), arg) for arg in args if arg.kind == "f"]
        if node.op == DIVIDE and not own.excuses(*(arg.inputs for arg in node.args)):
            blamed.append(make(Call(np.equal), args[1], ZERO))
            plain &= not args[1].inputs
        clean = make(WHERE, make(Call(np.isnan), found), ONE, found)
        new[node] = reduce(lambda rest, test: make(WHERE, test, found, rest), blamed, clean)
    return Program([new[node] for node in outputs]), plain


def _cause(function: Function, scenario: dict[str, Any]) -> str | None:
    """A missing number passes through arithmetic quietly, where leaving a domain is signalled."""
    given = {k: np.float64(v) if type(v) is float else v for k, v in scenario.items()}
    try:
        with np.errstate(all="ignore", invalid="raise"):
            result = function.call(**given)
    except (ArithmeticError, ValueError) as error:
        return "0/0" if "divi" in str(error) else None
    numbers = [own for own in leaves(result) if isinstance(own, float | np.floating | np.ndarray)]
    return "missing" if any(np.any(own != own) for own in numbers) else None
