"""A rule that is kept between edges of ruin which move with what is observed.

The action's numbers are placed one after another, each between the edges that the signals and the
numbers before it leave. That is the stick-breaking map from a box onto the safe set.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.rules.policies import Lookup, Policy
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, Node, constant, make
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM
from knightian.trace.operations import ONE, Call, add, multiply, scaled, subtract

# An action stays this share of its size inside an edge, so that rounding cannot carry it over.
# That takes no more than the second share of the room between its edges.
_INSET, _MOST_INSET = 1e-9, 0.25
_NUMBER = "_number"

# The position of each choice's option.
Options: TypeAlias = tuple[int, ...]


def number_name(place: int) -> str:
    return f"{_NUMBER}{place}"


def number(place: int) -> Node:
    """The action vector's number at this place, as an input."""
    return make(Input(number_name(place), (), "f"))


class Ends(NamedTuple):
    """The floors and the ceilings that ruin puts on one number, as graphs of the signals and of
    the numbers that are placed before it."""

    floors: tuple[Node, ...] = ()
    ceilings: tuple[Node, ...] = ()

    def closed(self, low: float, high: float) -> tuple[bool, bool]:
        return bool(self.floors or low > -np.inf), bool(self.ceilings or high < np.inf)

    def _safe(self, low: float, high: float, whole: bool) -> tuple[Node, Node]:
        """The least and the most that are safe, within these bounds."""
        least = reduce(lambda x, y: make(MAXIMUM, x, y), self.floors, constant(low))
        most = reduce(lambda x, y: make(MINIMUM, x, y), self.ceilings, constant(high))
        least, most = make(MINIMUM, least, constant(high)), make(MAXIMUM, most, constant(low))
        if whole:
            return make(Call(np.ceil), least), make(Call(np.floor), most)

        room, edges = subtract(most, least), [*self.floors, *self.ceilings]
        # The room that earlier numbers leave is known only to within their own rounding.
        names = sorted({name for edge in edges for name in edge.inputs if name.startswith(_NUMBER)})
        earlier = [make(ABSOLUTE, make(Input(name, (), "f"))) for name in names]

        def inside(end: Node, side: int, finite: bool) -> Node:
            size = reduce(
                add, earlier, make(MINIMUM, room, make(MAXIMUM, make(ABSOLUTE, end), ONE))
            )
            inset = scaled(size, _INSET)
            inset = make(MINIMUM, inset, scaled(room, _MOST_INSET)) if earlier else inset
            return add(end, scaled(inset, side)) if finite else end

        below, above = self.closed(low, high)
        return inside(least, 1, below), inside(most, -1, above)

    def placed(self, space: Space, place: int, share: bool) -> Node:
        """The number, from its own input. That is clipped, or else it is a `share` of the way from
        one end to the other, which is a distance if there is no other. A share keeps its digits
        near 0, so it starts from the lower end unless that is a negative bound, and may be far."""
        low, high = float(space.low[place]), float(space.high[place])
        x, (least, most) = number(place), self._safe(low, high, bool(space.integer[place]))
        if not share:
            return make(MINIMUM, make(MAXIMUM, x, least), most)
        below, above = self.closed(low, high)
        downward = above and not self.floors and low < 0 and (bool(self.ceilings) or high < -low)
        step = multiply(subtract(most, least), x) if below and above else x
        return subtract(most, step) if downward or not below else add(least, step)


class Shelter(NamedTuple):
    """For some options, the `ends` of each place in the order of placing. The options are safe only
    where none of their `needs` is negative."""

    ends: Mapping[int, Ends]
    needs: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Shelters:
    """Options that are not safe give way to the first that are. The places in `shares` are given as
    shares, and the others are clipped."""

    space: Space
    each: Mapping[Options, Shelter]
    shares: frozenset[int]

    @cached_property
    def placements(self) -> dict[Options, dict[int, Node]]:
        return {
            options: {
                place: own.placed(self.space, place, place in self.shares)
                for place, own in shelter.ends.items()
            }
            for options, shelter in self.each.items()
        }

    @cached_property
    def _programs(self) -> dict[Node, Program]:
        nodes = [node for own in self.placements.values() for node in own.values()]
        nodes += [need for own in self.each.values() for need in own.needs]
        return {node: Program([node]) for node in nodes}

    def actions(self, x: Array, columns: Mapping[str, Array], depth: int) -> Array:
        """The safe actions that these numbers stand for."""
        space = self.space
        given = dict(columns) | {number_name(j): x[..., j] for j in range(space.size)}
        safe, wanted, found = [], [], []
        for options, shelter in self.each.items():
            own, met = dict(given), np.ones((), bool)
            for need in shelter.needs:
                met = met & (self._programs[need](own, depth)[0] >= 0)
            for place, position in zip(np.flatnonzero(space.unordered), options, strict=True):
                own[number_name(int(place))] = np.array(position)
            for j, node in self.placements[options].items():
                placed = self._programs[node](own, depth)[0]
                own[number_name(j)] = np.clip(placed, space.low[j], space.high[j])
            parts = np.broadcast_arrays(
                x[..., 0], *(own[number_name(j)] for j in range(space.size))
            )
            safe.append(met[..., None])
            wanted.append((met & (x[..., space.unordered] == options).all(-1))[..., None])
            found.append(np.stack(parts[1:], -1, dtype=float))
        return np.select(wanted + safe, found + found, found[0]) if found[1:] else found[0]


@dataclass(frozen=True, eq=False)
class Sheltered(Policy):
    """`source` gives each number before it is placed."""

    source: Policy
    shelters: Shelters

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        x = self.source.actions(columns, depth, strict)
        if isinstance(self.source, Lookup):
            # Far beyond the table, a share that went on in a straight line would reach an edge. It
            # goes half of the way there at most.
            shares = np.isin(np.arange(self.space.size), list(self.shelters.shares))
            table, top = self.source.table, self.source.space.high
            x = np.where(shares, np.clip(x, table.min(0) / 2, table.max(0) / 2 + top / 2), x)
        return self.shelters.actions(x, columns, depth)
