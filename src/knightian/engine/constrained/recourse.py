"""The rule that solves the last actions anew for whatever scenarios it is shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Selection
from knightian.engine.constrained import derived, scenarios
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.arrangement import (
    Arrangement,
    combinations,
    first_guess,
    is_choice,
    relaxed,
)
from knightian.errors import InputError
from knightian.model.functions import Columns, Function
from knightian.model.keeping import fingerprint
from knightian.model.laws import FiniteLaw
from knightian.model.messages import describe
from knightian.model.payoff import Payoff
from knightian.model.space import Space
from knightian.model.stages import places
from knightian.model.variables import Variable
from knightian.rules.signals import is_label
from knightian.rules.staged import Recourse
from knightian.solvers.constrained import integers
from knightian.solvers.constrained.interior import MET
from knightian.solvers.constrained.scenariowise import Floor, Pull, Scenariowise
from knightian.solvers.constrained.terms import PICK, Term

# Up to this many whole-number actions are each tried: alone, and beside continuous ones.
_MOST_TRIED = 1024, 16
# A recourse that is not proved concave starts from these shares of the way across its range.
_STARTS = 0.02, 0.25, 0.5, 0.75, 0.98
# Scenarios are solved in batches that stay in the processor's cache, of about this many numbers.
_BATCH = 2**19
# The pull toward a fitted neighbour is well above the error in its prices, and costs little.
_PULL = 1e-6
# A relaxed answer within this of whole numbers is whole.
_WHOLE = 1e-6
_REMEMBERED = 4
# Actions of very unlike sizes show the smaller ones only once the larger are known.
_SIZINGS = 2
# Labels lie so far apart that a neighbour shares them if any does. The tree squares distances,
# which must not overflow.
_LABELS_APART, _FURTHEST = 1e6, 1e100
# Smaller batches would spend their time in Python.
_LEAST_BATCH = 1024
# An action that is 0 has no size of its own, so its length is at least one such part of a usual
# one.
_SIZE_RATIO = 1e3
# Bounds this many times wider than the actions say nothing of where to start.
_GENEROUS = 1e3


@dataclass
class _Known:
    """The functions as read for each choice of options, the last few answers, and whether every
    scenario's optimum has been proved so far."""

    terms: dict[tuple[tuple[str, int], ...], list[Term]] = field(default_factory=dict)
    recent: list[tuple[object, tuple[Array, Array]]] = field(default_factory=list)
    proved: bool = True


class Source(NamedTuple):
    """A function to read. A limit has a row of `picks` for each bound."""

    function: Function
    picks: Array | None = None
    bound: Array = EMPTY
    equal: Array = EMPTY


def source_of(check: Everywhere, space: Space) -> Source:
    if not any(space.lottery[space.slices[name]].any() for name in check.actions):
        return Source(derived.picked(check.function), check.picks, check.bound, check.equal)
    picks = np.vstack([check.picks, -check.picks[check.equal]])
    function = derived.shortfall(
        check.function, picks, np.r_[check.bound, -check.bound[check.equal]]
    )
    none = np.zeros(len(picks))
    return Source(derived.picked(function), np.eye(len(picks)), none, none > 0)


@dataclass(frozen=True, eq=False)
class Guide:
    """Where a constraint on a mean ties the scenarios together, the fitted ones: their recourse,
    and the `prices` of the utility and of each of the `functions`. A new scenario takes its
    nearest neighbour's prices."""

    columns: Columns
    actions: Array
    functions: list[Function]
    prices: Array

    def _placed(self, columns: Columns) -> Array:
        parts = []
        for name, known in self.columns.items():
            own = columns[name].reshape(len(columns[name]), -1)
            known = known.reshape(len(known), -1)
            if is_label(known):
                parts.append(
                    _LABELS_APART
                    * (own[..., None] == np.array(list(dict.fromkeys(known.flat)), object)).reshape(
                        len(own), -1
                    )
                )
            else:
                parts.append(own / np.where(known.std(0) > 0, known.std(0), 1))
        return np.hstack(parts)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._placed(self.columns))

    def nearest(self, columns: Columns) -> tuple[Array, Array]:
        """Each scenario's neighbour, and whether it is that very one."""
        distance, place = self._tree.query(np.clip(self._placed(columns), -_FURTHEST, _FURTHEST))
        return place, distance == 0


def filled(columns: Columns, variables: Sequence[Variable]) -> Columns:
    """With the variables that follow from these."""
    columns, count = dict(columns), scenarios.count_of(columns)
    for variable in variables:
        if variable.evidence:
            columns |= {
                k: np.repeat(np.asarray(v)[None], count, 0) for k, v in variable.evidence.items()
            }
            continue
        groups = list(variable.laws({k: columns[k] for k in variable.parents}, count).groups(count))
        order = np.argsort(np.concatenate([where for where, _ in groups]))
        for i, name in enumerate(variable.names):
            each = [
                (len(where), law.values[i]) for where, law in groups if isinstance(law, FiniteLaw)
            ]
            columns[name] = np.concatenate([a[np.arange(n) % len(a), 0] for n, a in each])[order]
    return columns


@dataclass(frozen=True, eq=False)
class Solved(Recourse):
    """`lengths` are about how large each coordinate is, if that is known."""

    space: Space
    utility: Function
    limits: tuple[Source, ...]
    following: tuple[Variable, ...] = ()
    lengths: Array | None = None
    guide: Guide | None = None
    _known: _Known = field(default_factory=_Known)

    @classmethod
    def of(cls, arrangement: Arrangement) -> "Solved":
        assert arrangement.recourse is not None
        space, own = arrangement.space, filter(arrangement.takes_recourse, arrangement.checks)
        limits = tuple(source_of(check, space) for check in own if isinstance(check, Everywhere))
        utility = arrangement.job.problem.payoff.utility
        return cls(*arrangement.recourse, space, utility, limits, tuple(arrangement.derived))

    def indifferent(self) -> "Solved":
        return self._indifferent

    @cached_property
    def _indifferent(self) -> "Solved":
        return replace(self, utility=derived.nothing(()), guide=None, _known=_Known())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": _Known()}

    @cached_property
    def _loose(self) -> Space:
        return relaxed(self.space)

    @cached_property
    def own(self) -> Array:
        return places(self.space, self.actions)

    @property
    def _sources(self) -> list[Source]:
        priced = map(Source, self.guide.functions if self.guide else ())
        return [Source(self.utility), *priced, *self.limits]

    def read(self, columns: Columns, choices: Mapping[str, int]) -> list[Term]:
        """The utility, any priced functions and the limits, as these scenarios show them."""
        return [
            scenarios.Reader(own.function, self._loose, columns, picks=own.picks).template(choices)
            for own in self._sources
        ]

    def terms(self, columns: Columns, choices: Mapping[str, int], anew: bool = False) -> list[Term]:
        """Those on these scenarios. They are read only once, unless `anew`."""
        if (key := tuple(choices.items())) not in self._known.terms or anew:
            self._known.terms[key] = self.read(columns, choices)
        return [template.on(columns) for template in self._known.terms[key]]

    def _yields(self, limit: Source) -> bool:
        """A limit that takes no variable says what the actions can do, and the others what a
        scenario asks of them."""
        return not set(limit.function.names) <= {PICK, *self.space.actions}

    def program(
        self, terms: list[Term], own: Array, actions: Array, lengths: Array, near: Array = EMPTY
    ) -> Scenariowise:
        """`near` are the scenarios' neighbours in the guide."""
        count, pull = len(terms) - len(self.limits), None
        prices = [1.0] if self.guide is None else self.guide.prices[:, near]
        if self.guide is not None:
            pull = Pull(self.guide.actions[near][:, own].T, _PULL)
        floors = [
            Floor(term, source.bound[:, None], source.equal[:, None], self._yields(source))
            for term, source in zip(terms[count:], self.limits, strict=True)
        ]
        utility = list(zip(terms, prices, strict=False))
        found = Scenariowise(utility, floors, self._loose, own, actions.T, lengths, pull)
        found.suited(lengths)
        return found

    def completed(self, columns: Columns, actions: Array, strict: bool) -> Array:
        key = *map(_key, columns.values()), actions.tobytes()
        known = [own for kept, own in self._known.recent if kept == key]
        found, violation = known[0] if known else self._completed(columns, actions)
        self._known.recent = [(key, (found, violation)), *self._known.recent][:_REMEMBERED]
        if strict and violation.max() > MET:
            where = describe({name: a[violation.argmax()] for name, a in columns.items()})
            raise InputError(
                f"No {self.actions[0]!r} meets the constraints at {where}, given the actions that "
                "were taken before it."
            )
        return found.copy()

    def remember(self, columns: Columns, earlier: Array, actions: Array) -> None:
        """Keep what a fit has found in these scenarios, where it met the constraints."""
        key = *(_key(columns[name]) for name in self.sees), earlier.tobytes()
        self._known.recent = [(key, (actions, np.zeros(len(actions))))]

    def _completed(self, columns: Columns, actions: Array) -> tuple[Array, Array]:
        space, found, violation = self.space, np.array(actions), np.zeros(len(actions))
        waiting, near = np.arange(len(found)), np.zeros(len(found), np.intp)
        if self.guide is not None:
            near, same = self.guide.nearest(columns)
            found[np.ix_(same, self.own)] = self.guide.actions[near[same]][:, self.own]
            waiting = waiting[~same]
        columns = filled(columns, self.following)
        made = [k for k, own in space.actions.items() if is_choice(own) and k not in self.actions]
        kinds = found[:, places(space, made)].astype(np.intp)
        batch = max(_BATCH // space.size**2, _LEAST_BATCH)
        for kind in np.unique(kinds[waiting], axis=0) if made else kinds[waiting[:1]]:
            alike = waiting[(kinds[waiting] == kind).all(1)]
            for rows in np.array_split(alike, -(-len(alike) // batch)):
                part = _Batch(self, scenarios.rows_of(columns, rows), found[rows], near[rows])
                found[rows], violation[rows] = part.best(
                    dict(zip(made, kind.tolist(), strict=True))
                )
        return found + 0.0, violation

    def sized(self, columns: Columns, actions: Array) -> "Solved":
        """With lengths from what it does in a few scenarios."""
        rule = self
        for _ in range(_SIZINGS):
            found = np.abs(rule._completed(columns, actions)[0]).mean(0)
            known = first_guess(self._loose)[1] if rule.lengths is None else rule.lengths
            rule = replace(rule, lengths=np.maximum(found, known / _SIZE_RATIO))
        return rule

    @property
    def is_exact(self) -> bool:
        """Whether each scenario's optimum has been proved so far."""
        return self._known.proved


def _key(values: Array) -> Any:
    return (
        values.tobytes() if values.dtype != object else (fingerprint(values), str(values.tolist()))
    )


class _Batch:
    """Some scenarios that share the earlier choices, with the best recourse found in each."""

    def __init__(self, rule: Solved, columns: Columns, actions: Array, near: Array) -> None:
        self.rule, self.columns, self.near, space = rule, columns, near, rule._loose
        start, lengths = first_guess(space)
        self.lengths = np.maximum(np.median(np.abs(actions), 0), lengths / _SIZE_RATIO)
        self.lengths[rule.own] = (lengths if rule.lengths is None else rule.lengths)[rule.own]
        small = np.clip(0, space.low, space.high)
        start = np.where(space.scaled, start, small + np.sign(start - small) * self.lengths / 2)
        self.start = actions.copy()
        self.start[:, rule.own] = np.clip(start, space.low, space.high)[rule.own]
        self.actions, self.worth = self.start.copy(), np.full(len(actions), -np.inf)
        self.violation = np.full(len(actions), np.inf)

    def _offer(self, program: Scenariowise, rows: Selection = slice(None)) -> None:
        fresh = program.take(np.arange(len(program.scale)))
        actions, (worth, violation) = program.solved(), program.judged()
        yields = set(map(self.rule._yields, self.rule.limits))
        if len(yields) > 1 and len(short := np.flatnonzero(violation > MET)):
            firm = fresh.yielding(short)
            actions[short], worth[short] = firm.solved(), firm.judged()[0]
        violation = np.where(violation <= MET, 0, violation)
        known = self.violation[rows]
        better = (violation < known) | ((violation == known) & (worth > self.worth[rows]))
        rows = np.arange(len(self.worth))[rows][better]
        self.actions[rows], self.worth[rows] = actions[better], worth[better]
        self.violation[rows] = violation[better]

    def best(self, made: dict[str, int]) -> tuple[Array, Array]:
        rule, space = self.rule, self.rule.space
        open_ = [name for name in rule.actions if is_choice(space.actions[name])]
        for anew in (False, True):
            self.worth[:], self.violation[:], agreed = -np.inf, np.inf, True
            for choices in combinations(space, open_):
                self.start[:, places(space, open_)] = list(choices.values())
                terms = rule.terms(self.columns, made | choices, anew)
                self._numbers(terms)
                agreed &= self._agrees(terms, open_)
            if agreed:
                break
        return self.actions, self.violation

    def _agrees(self, terms: list[Term], open_: list[str]) -> bool:
        """A graph is simplified for the data that it was read on, and other data may undo that."""
        chosen, actions = places(self.rule.space, open_), self.actions.copy()
        actions[:, chosen] = self.start[:, chosen]
        wide = {name: values[None] for name, values in self.columns.items()}
        for term, source in zip(terms, self.rule._sources, strict=True):
            picks = np.ones((1, 1)) if source.picks is None else source.picks
            payoff = Payoff(self.rule._loose, source.function)
            plain = payoff(actions[None, None], wide | {PICK: picks[:, None]})[0]
            own = term.at(actions, 0.0).values
            sizes = np.abs(plain) + np.abs(plain).mean() + np.abs(actions).sum(1) * MET
            if (np.abs(own - plain) > MET * sizes).any():
                return False
        return True

    def _numbers(self, terms: list[Term]) -> None:
        rule, space = self.rule, self.rule.space
        own = rule.own[(space.high > space.low)[rule.own] & ~space.unordered[rule.own]]
        whole, smooth = own[space.integer[own]], own[~space.integer[own]]
        count = np.prod(space.high[whole] - space.low[whole] + 1)
        concave = all(term.concave for term in terms)
        if not len(whole) or count <= _MOST_TRIED[concave and bool(len(smooth))]:
            ranges = (np.arange(space.low[j], space.high[j] + 1) for j in whole)
            for option in product(*ranges):
                self.start[:, whole] = option
                for start in self._starts(smooth, concave or not len(smooth)):
                    self._offer(rule.program(terms, smooth, start, self.lengths, self.near))
            return
        rule._known.proved &= concave
        loose = rule.program(terms, own, self.start, self.lengths, self.near)
        actions = loose.solved().copy()
        apart = np.abs(actions[:, whole] - np.round(actions[:, whole])).max(1) > _WHOLE
        for row in np.flatnonzero(apart & (loose.judged()[1] <= MET)):
            actions[row] = integers.one_scenario(loose.take(np.array([row])), space.integer[own])
        actions[:, whole] = np.round(actions[:, whole])
        self._offer(rule.program(terms, smooth, actions, self.lengths, self.near))

    def _starts(self, smooth: Array, concave: bool) -> Iterator[Array]:
        yield self.start
        if concave:
            return
        self.rule._known.proved, space = False, self.rule.space
        reach = 2 * np.maximum(np.abs(self.actions), self.lengths)[:, smooth]
        wide = (space.high - space.low)[smooth] > _GENEROUS * reach
        low = np.where(wide, np.maximum(space.low[smooth], -reach), space.low[smooth])
        high = np.where(wide, np.minimum(space.high[smooth], reach), space.high[smooth])
        for turn in range(len(_STARTS) * min(len(smooth), 2)):
            stride = np.arange(len(smooth)) * (turn // len(_STARTS)) * 2
            start = self.start.copy()
            start[:, smooth] = low + np.take(_STARTS, turn + stride, mode="wrap") * (high - low)
            yield start
