"""A rule that is kept between edges of ruin which move with what is observed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.model.actions import Interval
from knightian.model.space import Space
from knightian.rules.policies import Lookup, Policy
from knightian.trace.arrays import gather
from knightian.trace.evaluation import Program
from knightian.trace.gaps import is_straight
from knightian.trace.graph import Input, Node, constant, make, size_of
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM
from knightian.trace.operations import ONE, add, multiply, scaled, subtract

# An action stays this share of its size inside an edge, so that rounding cannot carry it over.
_INSET = 1e-9


class Shelter(NamedTuple):
    """The floors and the ceilings that ruin puts on one number, as graphs of the signals."""

    floors: tuple[Node, ...]
    ceilings: tuple[Node, ...]

    def ends(self, low: float, high: float) -> tuple[Node, Node]:
        """The least and the most that are safe, within these bounds."""
        least = reduce(lambda x, y: make(MAXIMUM, x, y), self.floors, constant(low))
        most = reduce(lambda x, y: make(MINIMUM, x, y), self.ceilings, constant(high))
        least, most = make(MINIMUM, least, constant(high)), make(MAXIMUM, most, constant(low))

        def inside(end: Node, side: int, finite: bool) -> Node:
            size = make(MINIMUM, subtract(most, least), make(MAXIMUM, make(ABSOLUTE, end), ONE))
            return add(end, scaled(size, side * _INSET)) if finite else end

        below, above = self._closed(low, high)
        return inside(least, 1, below), inside(most, -1, above)

    def _closed(self, low: float, high: float) -> tuple[bool, bool]:
        return bool(self.floors or low > -np.inf), bool(self.ceilings or high < np.inf)

    def shares(self, low: float, high: float) -> Interval:
        return Interval(0, 1 if all(self._closed(low, high)) else np.inf)

    def placed(self, name: str, low: float, high: float, share: bool) -> Node:
        """The action, from an input of its name. That is clipped, or else it is a `share` of the
        way from the edge to the other end, which is a distance if there is no other end."""
        x, (least, most) = make(Input(name, (), "f")), self.ends(low, high)
        if not share:
            return make(MINIMUM, make(MAXIMUM, x, least), most)
        edge, other, way = (most, least, -1.0) if self.ceilings else (least, most, 1.0)
        span = subtract(other, edge) if all(self._closed(low, high)) else constant(way)
        return add(edge, multiply(span, x))


def line_of(edge: Node, observed: Mapping[str, tuple[int, ...]]) -> Array | None:
    """An edge's slope in each number that is observed, and last its constant, if it is straight."""
    if not is_straight([edge], observed):
        return None
    sizes = [size_of(shape) for shape in observed.values()]
    points = np.split(np.eye(sum(sizes) + 1), np.cumsum(sizes), axis=1)
    columns = {k: a.reshape(-1, *observed[k]) for k, a in zip(observed, points, strict=False)}
    values = np.broadcast_to(Program([edge])(columns, 1)[0], sum(sizes) + 1)
    return np.r_[values[:-1] - values[-1], values[-1]]


def edge_of(line: Array, observed: Mapping[str, tuple[int, ...]]) -> Node:
    """The inverse of `line_of`."""
    edge, slopes = constant(line[-1]), iter(line)
    for name, shape in observed.items():
        for j, slope in zip(range(size_of(shape)), slopes, strict=False):
            if slope:
                signal = make(Input(name, shape, "f"))
                edge = add(edge, scaled(gather(signal, np.array(j)) if shape else signal, slope))
    return edge


def placements(space: Space, shelters: Mapping[str, Shelter], share: bool) -> dict[str, Node]:
    return {name: own.placed(name, *bounds(space, name), share) for name, own in shelters.items()}


def bounds(space: Space, name: str) -> tuple[float, float]:
    action = space.actions[name]
    return float(action.low[0]), float(action.high[0])


@dataclass(frozen=True, eq=False)
class Sheltered(Policy):
    """`source` gives each sheltered action before it is clipped, or as a `share`."""

    source: Policy
    shelters: Mapping[str, Shelter]
    share: bool

    @cached_property
    def _program(self) -> Program:
        return Program(list(placements(self.space, self.shelters, self.share).values()))

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        x = self.source.actions(columns, depth, strict)
        places = {name: self.space.slices[name].start for name in self.shelters}
        own = {name: x[..., j] for name, j in places.items()}
        if isinstance(self.source, Lookup):
            # Far beyond the table, a share that went on in a straight line would reach the edge.
            low, high = self.source.table.min(0), self.source.table.max(0)
            own = {name: np.clip(own[name], low[j], high[j]) for name, j in places.items()}
        parts = list(np.moveaxis(x, -1, 0))
        for j, placed in zip(
            places.values(), self._program({**columns, **own}, depth), strict=True
        ):
            parts[j] = np.clip(placed, self.space.low[j], self.space.high[j])
        return np.stack(np.broadcast_arrays(*parts), -1)
