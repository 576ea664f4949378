"""Post-decision states, found in the graphs.

Often the shocks meet the state and the action only through a few numbers, such as the stock after
ordering, and the rest is a sure amount of utility. T passes a sure amount through, so the pairs
that share those numbers need their outcomes only once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.functions import Columns, Function
from knightian.sequential.period import Period
from knightian.sequential.shocks import distinct
from knightian.sequential.transition import named
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node, ordered
from knightian.trace.operations import ADD, DIVIDE, MULTIPLY, SUBTRACT
from knightian.trace.paths import Fork, Unfollowed, leaves

# Fewer pairs than this are not worth the search, and more numbers than this seldom repeat.
_FEW_PAIRS, _MOST_NUMBERS = 2**10, 8
# The pairs on which the graphs are read, which are few beside those that sharing saves.
_EXAMPLES = _FEW_PAIRS // 8


class Shared(NamedTuple):
    """One pair of each kind, each pair's kind, and its utility above that of the kind's own."""

    first: Array
    kind: Array
    extra: Array


def shared(model: Period, situations: Array, actions: Array, period: int) -> Shared | None:
    problem, count = model.problem, len(situations)
    if count < _FEW_PAIRS or not problem.layers.names:
        return None
    rows = np.linspace(0, count - 1, _EXAMPLES).astype(int)
    examples = model.examples(situations[rows], actions[rows], period)
    columns, random = model.named(situations, actions, period), set(problem.layers.names)
    u = _graph(problem.reward, examples)
    moves = not model.is_last(period) or problem.ending is not None
    result = _graph(problem.move, examples) if moves and problem.states.size else {}
    if not isinstance(u, Node) or u.shape or result is None:
        return None
    after = named(problem.states, result)
    terms = list(_terms(u, random))
    sure = [(node, factor) for node, factor in terms if random.isdisjoint(node.inputs)]
    outputs = [node for node, _ in terms if not random.isdisjoint(node.inputs)]
    outputs += [leaf for leaf in leaves(dict(after)) if isinstance(leaf, Node)]
    reached = ordered(outputs, lambda node: not random.isdisjoint(node.inputs))
    met = [node for node in reached if node.inputs and random.isdisjoint(node.inputs)]
    whole = {name for variable in problem.layers.likelihood for name in variable.parents}
    whole |= {name for name in problem.states.names if moves and name not in after}
    bare = whole.union(*(node.inputs for node in met if not node.args))
    apart = bare >= {*problem.states.names, *problem.space.actions}
    if apart or sum(node.size for node in met) > _MOST_NUMBERS:
        return None
    try:
        arrays = Program([*met, *(node for node, _ in sure)])(columns, 1)
    except LookupError:  # An index that only another branch may take.
        return None
    amounts = zip(arrays[len(met) :], sure, strict=True)
    amount = sum((factor * own for own, (_, factor) in amounts), np.zeros(count))
    keys = {name: columns[name] for name in whole & columns.keys()}
    keys |= {f"_{i}": own for i, own in enumerate(arrays[: len(met)])}
    keys["_belief"] = situations[:, problem.states.size :]
    if not np.isfinite(amount.sum()):
        finite = np.isfinite(amount)
        keys["_ruin"], amount = np.where(finite, 0, amount), np.where(finite, amount, 0)
    first, kind = distinct(keys, count)
    if len(first) > count / 2:
        return None
    # A huge penalty in a kind's own pair would wipe out the digits of the others.
    size, least = np.abs(amount), np.full(len(first), np.inf)
    np.minimum.at(least, kind, size)
    best = np.flatnonzero(size == least[kind])
    first[kind[best]] = best
    return Shared(first, kind, amount - amount[first][kind])


def _graph(function: Function, examples: Columns) -> object:
    """What the function returns, if one graph serves every pair."""
    (given, result), *others = function.traces(examples, 1)
    plain = others or given or isinstance(result, Fork | Unfollowed)
    return None if plain else result


def _terms(node: Node, random: set[str]) -> Iterator[tuple[Node, float]]:
    """A sum as its terms and their factors, taken apart as far as it is uncertain."""
    stack = [(node, 1.0)]
    while stack:
        node, factor = stack.pop()
        numbers = [arg.value for arg in node.args]
        if random.isdisjoint(node.inputs) or any(a.shape or a.kind == "b" for a in node.args):
            yield node, factor
        elif node.op in (ADD, SUBTRACT):
            stack += [
                (node.args[0], factor),
                (node.args[1], factor * (1 if node.op == ADD else -1)),
            ]
        elif node.op == MULTIPLY and numbers[0] is not None:
            stack.append((node.args[1], factor * float(numbers[0])))
        elif node.op in (MULTIPLY, DIVIDE) and numbers[1]:
            power = 1 if node.op == MULTIPLY else -1
            stack.append((node.args[0], factor * float(numbers[1]) ** power))
        else:
            yield node, factor
