"""Reads edges of ruin, and limits, as floors and ceilings on each of an action's numbers in turn.

A number's edge is where a margin is zero, with the later numbers as they best suit that margin. So
it cuts off no safe action, and the last number's edge cuts off all that are not safe.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.engine.job import Job
from knightian.engine.ruin import Hazards
from knightian.errors import KnightianError
from knightian.memo import Slot
from knightian.model.actions import Action, Choice, Interval
from knightian.model.functions import Columns
from knightian.model.noise import in_signals
from knightian.rules.policies import Constant
from knightian.rules.roots import root
from knightian.rules.sheltered import Ends, Options, Shelter, Shelters, number, number_name
from knightian.trace.arrays import Gather, gather, join, reshaped
from knightian.trace.calls import where
from knightian.trace.evaluation import Program
from knightian.trace.gaps import is_straight
from knightian.trace.graph import Input, Node, constant, make, ordered, substituted
from knightian.trace.jumps import STEP
from knightian.trace.operations import ZERO, Call, add, divide, scaled, subtract

# Edges are sought with the actions at their bounds, or this far out where they have none.
FAR_ACTION = 1e12
# Each combination of options has edges of its own, and up to this many are given them.
_MOST_OPTIONS = 64
# Up to this many numbers are also put at one bound while the rest are at the other.
_MOST_FLIPPED = 8
# Two edges that differ by less than this share are one.
_ROUNDING = 1e-9

# Marks a problem whose actions are placed within shelters already.
IS_SHELTERED = Slot[None, bool]()

# From a scenario and the actions in it to the margins of some limits, under those options.
Limits: TypeAlias = Callable[[Columns], Iterable[Node]]


def shelters_of(job: Job, tables: bool = False, limits: Limits = lambda _: ()) -> Shelters | None:
    """`None` if no edge needs them: one that is fixed and flat within an action is a limit on
    it. With `tables`, ruin is sought among tables alone too."""
    space = job.problem.payoff.space
    counts = space.high[space.unordered] + 1
    if not space.size or np.prod(counts) > _MOST_OPTIONS or IS_SHELTERED.table(job.problem.cache):
        return None
    plain = in_signals(job.problem, job.recipe.pilot_run.sample)
    seen = (
        job if plain is None else replace(job, problem=plain, ambiguity=None, misspecification=None)
    )
    reader = _Reader(job, seen.hazards.with_tables() if tables else seen.hazards, limits)
    every = itertools.product(*(range(int(count)) for count in counts))
    each = {options: reader.shelter(options) for options in every}
    if not any(map(reader.is_needed, each.values())):
        return None

    def is_share(place: int) -> bool:
        ends = [own.ends.get(place, Ends()) for own in each.values()]
        closed = {own.closed(space.low[place], space.high[place]) for own in ends}
        return not space.integer[place] and len(closed) == 1

    shares = frozenset(filter(is_share, {j for own in each.values() for j in own.ends}))
    for options, own in each.items():
        unbound = {j: Ends() for j in sorted(shares - own.ends.keys())}
        each[options] = own._replace(ends=unbound | dict(own.ends))
    return Shelters(space, dict(sorted(each.items(), key=lambda pair: len(pair[1].needs))), shares)


def extreme_signals(job: Job) -> Columns:
    """The pilot's signals, and those at the ends of the variables' supports."""
    support, pilot = job.hazards.support, job.recipe.pilot_run.sample
    found, space = [pilot], job.problem.payoff.space
    if "simulated" not in support.kinds(name for v in support.variables for name in v.names):
        upper = _corners(len(support.slots), range(len(support.slots)))
        settings = np.where(upper, 1.0, np.where(support.dense, -1.0, 0.0))
        with suppress(KnightianError):  # The user's code may refuse the very end of a support.
            columns, possible = support.scenarios(settings, Constant(space, space.centre))
            found.append({name: own[possible] for name, own in columns.items()})
    return {name: np.concatenate([own[name] for own in found]) for name in job.problem.observed}


def _corners(size: int, places: Sequence[int]) -> Array:
    """Which coordinates are at their upper ends: none, all, one alone, or all but one."""
    upper = np.vstack([np.zeros(size, bool), np.eye(size, dtype=bool)[places[:_MOST_FLIPPED]]])
    return np.vstack([upper, ~upper])


class _Reader:
    def __init__(self, job: Job, hazards: Hazards, limits: Limits) -> None:
        self.job, self.hazards, self.limits = job, hazards, limits
        self.space = space = job.problem.payoff.space
        self.low, self.high = np.clip([space.low, space.high], -FAR_ACTION, FAR_ACTION)
        self.idle = np.clip(0, self.low, self.high)
        self.places = {name: range(space.size)[own] for name, own in space.slices.items()}
        self.free = [
            place
            for name, action in space.actions.items()
            if isinstance(action, Interval)
            for place in self.places[name]
        ]

    def _beside_actions(self, seen: Columns) -> Columns:
        units = np.random.default_rng(0).random((max(map(len, seen.values())), self.space.size))
        return seen | _numbers(self.space.scatter(units))

    @cached_property
    def _usual(self) -> Columns:
        """Ordinary signals, each beside some action."""
        pilot = self.job.recipe.pilot_run.sample
        return self._beside_actions({name: pilot[name] for name in self.job.problem.observed})

    @cached_property
    def _extreme(self) -> Columns:
        return self._beside_actions(extreme_signals(self.job))

    def _margins(self, options: Options) -> list[Node]:
        """Each is a graph of the signals and the numbers."""
        space, found = self.space, []
        corners = np.where(_corners(space.size, self.free), self.high, self.low)
        corners[:, space.unordered] = options
        for corner in np.unique(space.repair(corners), axis=0):
            for witness in self.hazards.witnesses(Constant(space, corner)):
                if (margin := self.hazards.seen_margin(witness)) is not None:
                    found.append(self._in_numbers(margin, witness.scenario))
        actions = {k: a.column(corners[:1, space.slices[k]]) for k, a in space.actions.items()}
        found += [self._in_numbers(own, actions) for own in self.limits(self._usual | actions)]
        # An action's own constraints must hold too, once its numbers are moved.
        moved = [j for j in self.free if any(number_name(j) in own.inputs for own in found)]
        for name, places in self.places.items():
            if not set(places).isdisjoint(moved):
                found += _rows(space.actions[name], places)
        return list(dict.fromkeys(found))

    def _in_numbers(self, margin: Node, scenario: Columns) -> Node:
        """The margin with an input for each number, and with the scenario's options."""
        new: dict[Node, Node] = {}
        for node in ordered([margin]):
            args, op = [new[arg] for arg in node.args], node.op
            if not isinstance(op, Input) or op.name not in self.places:
                own = make(op, *args) if args else node
                new[node] = gather(args[0], op.positions) if isinstance(op, Gather) else own
            elif isinstance(self.space.actions[op.name], Choice):
                new[node] = constant(scenario[op.name][0])
            else:
                new[node] = reshaped(join(list(map(number, self.places[op.name]))), node.shape)
        return new[margin]

    def _lenient(self, margin: Node) -> dict[int, float]:
        """The value of each of its numbers that leaves the margin the most room."""
        found = {}
        for place in (j for j in self.free if number_name(j) in margin.inputs):
            tried = np.tile(self.idle, (3, 1))
            tried[1:, place] = self.low[place], self.high[place]
            room = [np.median(_at(margin, self._usual | _numbers(x[None]))) for x in tried]
            found[place] = float(tried[np.nan_to_num(room, nan=-np.inf).argmax(), place])
        return found

    def shelter(self, options: Options) -> Shelter:
        margins = {margin: self._lenient(margin) for margin in self._margins(options)}
        # A number that can make room, as a loan does, is placed before those that use it.
        easing = {j for own in margins.values() for j, x in own.items() if x != self.idle[j]}
        order = sorted(self.free, key=lambda place: place not in easing)
        found: dict[int, tuple[list[Node], list[Node]]] = {place: ([], []) for place in order}
        needs = []
        for margin, lenient in margins.items():
            places = [place for place in order if place in lenient]
            best = _fixed(margin, lenient, places)
            if options and (_at(best, self._extreme) < 0).any():
                needs.append(best)
            for i, place in enumerate(places):
                own, safe = _fixed(margin, lenient, places[i + 1 :]), lenient[place]
                for edges, far in zip(
                    found[place], (self.low[place], self.high[place]), strict=True
                ):
                    if far != safe and (edge := self._edge(own, place, safe, far)) is not None:
                        edges.append(edge)
        ends = {
            place: Ends(self._tightest(floors, -1), self._tightest(ceilings, 1))
            for place, (floors, ceilings) in found.items()
            if floors or ceilings
        }
        return Shelter(ends, self._tightest(needs, 1))

    def _edge(self, margin: Node, place: int, safe: float, far: float) -> Node | None:
        """Where the margin is zero, as the number at this place goes from `safe` toward `far`."""
        x, side = number(place), np.sign(far - safe)
        if not is_straight([margin], x.inputs):
            edge = self._without_idle(root(margin, x, safe, far))
            return None if (_at(edge, self._extreme) == far).all() else edge
        level, moved = (substituted(margin, {x: at}) for at in (ZERO, constant(STEP)))
        fall = scaled(subtract(level, moved), 1 / STEP)
        falls = side * _at(fall, self._usual)
        if not (falls > 0).any():
            return None
        edge = self._without_idle(
            divide(level, fall if np.ptp(falls) else constant(side * falls[0]))
        )
        # An edge that is one number in all the trials is that number, even where it is 0 ÷ 0.
        usual = _at(edge, self._usual)
        if np.allclose(usual, usual[0], _ROUNDING, 0) and (falls != 0).all():
            edge = constant(usual[0])
        if edge.value is not None and side * (edge.value - far) >= -_ROUNDING * abs(far):
            return None
        if (falls > 0).all() and (side * _at(fall, self._extreme) > 0).all():
            return edge
        return where(make(Call(np.greater), scaled(fall, side), ZERO), edge, constant(far))

    def _without_idle(self, edge: Node) -> Node:
        """A number has no part in an edge if, say, it multiplies the whole margin."""
        usual = _at(edge, self._usual)
        for place in range(self.space.size):
            if number_name(place) in edge.inputs:
                other = substituted(edge, {number(place): constant(self.space.centre[place])})
                if np.allclose(_at(other, self._usual), usual, _ROUNDING, 0):
                    edge = other
        return edge

    def _tightest(self, edges: list[Node], side: int) -> tuple[Node, ...]:
        """Without those that lie outside another in every trial."""
        tried, kept = {own: side * _at(own, self._extreme) for own in edges}, list[Node]()
        for edge in sorted(tried, key=lambda own: np.nanmedian(tried[own])):
            outer = tried[edge] + _ROUNDING * np.abs(tried[edge])
            if all((tried[own] > outer).any() for own in kept):
                kept.append(edge)
        return tuple(kept)

    def is_needed(self, shelter: Shelter) -> bool:
        for places in self.places.values():
            names = set(map(number_name, places))
            edges = [edge for j in places for side in shelter.ends.get(j, ()) for edge in side]
            if any(not edge.inputs <= names for edge in edges) or not is_straight(edges, names):
                return True
        return bool(shelter.needs)


def _rows(action: Action, places: Sequence[int]) -> Iterator[Node]:
    """The margins of an action's own constraints."""
    for row, lower, upper in zip(action.matrix, action.lower, action.upper, strict=True):
        total = reduce(
            add, (scaled(number(j), w) for j, w in zip(places, row, strict=True) if w), ZERO
        )
        yield from [subtract(total, constant(lower))] * bool(lower > -np.inf)
        yield from [subtract(constant(upper), total)] * bool(upper < np.inf)


def _numbers(x: Array) -> Columns:
    return {number_name(place): own for place, own in enumerate(x.T)}


def _fixed(margin: Node, values: Mapping[int, float], places: Sequence[int]) -> Node:
    return substituted(margin, {number(place): constant(values[place]) for place in places})


def _at(node: Node, columns: Columns) -> Array:
    return np.atleast_1d(Program([node])(columns, 1)[0])
