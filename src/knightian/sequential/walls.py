"""CRRA at a whole γ has numbers beyond its pole, and often huge gains. They are taken as ruin."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.functions import Columns, Function
from knightian.model.scenarios import Scenarios
from knightian.trace.edges import Edges, Pole
from knightian.trace.evaluation import Program
from knightian.trace.graph import Node
from knightian.trace.poles import Paths, far_side


class Wall(NamedTuple):
    """In the scenarios with these `labels`, there is ruin unless each margin is above 0."""

    labels: Columns
    margins: Program

    def beyond(self, columns: Columns) -> Array:
        """Over (row, model, outcome)."""
        found = np.zeros((1, 1, 1), bool)
        for own in self.margins(columns, 3):
            found = found | (own <= 0).reshape(*own.shape[:3], -1).any(-1)
        for name, label in self.labels.items():
            same = columns[name] == label
            found = found & same.reshape(*same.shape[:3], -1).all(-1)
        return found


def walls_of(
    utility: Function, examples: Columns, moved: set[str], paired: Callable[[], Columns | None]
) -> Iterator[Wall]:
    """Only a pole that the `moved` names enter counts. `paired` gives rows in which each even one
    and the next differ only in the action."""

    def poles(result: object) -> Iterator[tuple[Edges, Pole]]:
        if isinstance(result, Node):
            edges = Edges(result)
            yield from ((edges, p) for p in edges.poles if not moved.isdisjoint(p.base.inputs))

    if not any(any(poles(result)) for _, result in utility.traces(examples, 1)):
        return
    if (columns := paired()) is None:
        return
    rows = Scenarios.of(columns, 1)
    columns = {name: rows.flat(columns[name]) for name in utility.names}
    every = np.arange(len(rows))
    for labels, result in utility.traces(columns, 1):
        paths = Paths(columns, every[::2], every[1::2])
        margins = dict.fromkeys(far_side(edges, pole, paths) for edges, pole in poles(result))
        if found := [margin for margin in margins if margin is not None]:
            yield Wall(labels, Program(found))
