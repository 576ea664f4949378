"""A recourse's functions as graphs, so that a saved file can solve it again without the code."""

import numpy as np

from knightian.engine.constrained import derived
from knightian.engine.constrained.recourse import Solved, filled
from knightian.engine.constrained.scenarios import rows_of
from knightian.model.actions import Choice
from knightian.model.functions import Columns, Function
from knightian.model.unfolding import Replay
from knightian.solvers.constrained.terms import PICK
from knightian.trace.graph import Node, constant, substituted


def graphs_of(rule: Solved, examples: Columns) -> list[Node] | None:
    """The utility and then each limit, in terms of the actions and what is seen. It is `None`
    unless one graph serves for every scenario and every action."""
    space = rule.space
    if rule.guide is not None or any(isinstance(own, Choice) for own in space.actions.values()):
        return None
    example = filled(
        rows_of({name: examples[name] for name in rule.sees}, slice(1)), rule.following
    )
    for name, action in space.actions.items():
        example[name] = action.relaxed().column(space.centre[None, space.slices[name]])
    follows: dict[str, Node] = {}

    def graph(function: Function, picks: Columns) -> Node | None:
        if (found := derived.graph_of(function, example | picks)) is None:
            return None
        inputs = Replay(found).inputs
        found = substituted(found, {inputs[k]: follows[k] for k in inputs.keys() & follows.keys()})
        return found if found.inputs <= {*rule.sees, *space.actions, PICK} else None

    for variable in rule.following:
        if variable.evidence or not variable.parents:
            follows |= {k: constant(example[k][0]) for k in variable.evidence or variable.names}
        elif isinstance(variable.source, Function) and (own := graph(variable.source, {})):
            follows |= {variable.names[0]: own} if len(variable.names) == 1 else {}
    found = [graph(rule.utility, {})]
    found += [graph(own.function, {PICK: np.asarray(own.picks)[:1]}) for own in rule.limits]
    return None if None in found else list(filter(None, found))


def replayed(graph: Node) -> Function:
    replay = Replay(graph)
    return Function(replay, list(replay.inputs), "The saved recourse")
