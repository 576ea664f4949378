"""What a problem's functions compute from some columns alone, where no spline could follow it.

A threshold, a kink or a table in a doubted column is known exactly. As a term of the regression on
that column, it reaches the adversary whole.
"""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.features import parts_of
from knightian.memo import Slot
from knightian.model.functions import Columns, Function
from knightian.model.problem import Problem
from knightian.trace.arrays import Opaque, Pick
from knightian.trace.evaluation import Program
from knightian.trace.gaps import gaps
from knightian.trace.graph import Input, Node, constant, ordered, substituted
from knightian.trace.paths import Unfollowed

# A threshold that moves with the action gets a term under each of up to so many options. Each term
# fits a little of the noise, so there are no more than the second number.
_MOST_OPTIONS, _MOST_TERMS = 16, 32

_TERMS = Slot[frozenset[str], "SharpTerms"]()


class SharpTerms(NamedTuple):
    """`whole` says that the functions do nothing else to these columns that a spline would miss."""

    nodes: list[Node]
    whole: bool

    def at(self, columns: Columns, shape: tuple[int, ...]) -> list[Array]:
        arrays = Program(self.nodes)(columns, len(shape)) if self.nodes else []
        flat = (own.reshape(*own.shape[: len(shape)], -1) * 1.0 for own in arrays)
        terms = (term for own in flat for term in np.moveaxis(own, -1, 0))
        return [np.broadcast_to(term, shape) for term in terms if np.isfinite(term).all()]


def sharp_terms(problem: Problem, pilot: Columns, names: Collection[str]) -> SharpTerms:
    key = frozenset(names)
    return _TERMS.made(problem.cache, key, partial(_read, problem, pilot, key))


def _read(problem: Problem, pilot: Columns, names: frozenset[str]) -> SharpTerms:
    sources = [variable.source for layer in problem.layers.both for variable in layer]
    found, whole = dict[Node, None](), True
    for function in (problem.payoff.utility, *sources):
        if not isinstance(function, Function) or names.isdisjoint(function.names):
            continue
        for part in _results(problem, pilot, function):
            whole &= not isinstance(part, Unfollowed)
            if isinstance(part, Node):
                nodes = ordered([part])
                read = (n.inputs for n in nodes if _looks_up(n))
                whole &= all(own <= names or own.isdisjoint(names) for own in read)
                outer = (arg for n in nodes if not n.inputs <= names for arg in n.args)
                found |= {n: None for n in (part, *outer) if n.inputs and n.inputs <= names}
        whole &= names.isdisjoint(function.given)
    nodes = [n for n in found if n.kind != "O" and (gaps([n]) or any(map(_looks_up, ordered([n]))))]
    count = np.searchsorted(np.cumsum([node.size for node in nodes]), _MOST_TERMS, "right")
    return SharpTerms(nodes[:count], whole and count == len(nodes))


def _looks_up(node: Node) -> bool:
    return isinstance(node.op, Opaque | Pick)


def _results(problem: Problem, pilot: Columns, function: Function) -> Iterator[Any]:
    """The parts of what the function returns, under each option if there are few."""
    if "rng" in function.names:
        yield Unfollowed("it draws")
        return
    space = problem.payoff.space
    options = None if space.lottery.any() else space.options(_MOST_OPTIONS)
    for x in space.centre[None] if options is None else options:
        chosen = {
            name: action.column(x[None, space.slices[name]])
            for name, action in space.actions.items()
        }
        for _, result in function.traces(pilot | chosen, 1):
            for part in parts_of(result):
                yield (
                    _under(part, chosen) if isinstance(part, Node) and options is not None else part
                )


def _under(node: Node, actions: Columns) -> Node:
    inputs = {n: n.op.name for n in ordered([node]) if isinstance(n.op, Input)}
    return substituted(
        node, {n: constant(actions[k][0]) for n, k in inputs.items() if k in actions}
    )
