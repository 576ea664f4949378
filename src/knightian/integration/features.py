"""The jumps, kinks and peaks of a problem's functions, as numbers that cross zero at each."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from knightian.backend import Array, Numbers
from knightian.memo import Memo
from knightian.model.actions import Choice
from knightian.model.finite import Finite, split
from knightian.model.functions import Columns, Function
from knightian.model.laws import Counts, Density, FiniteLaw, Law
from knightian.model.marginals import pick
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.model.variables import Variable
from knightian.rules.coded import Coded
from knightian.rules.policies import Policy
from knightian.trace.arrays import Opaque
from knightian.trace.cancellation import with_rounding
from knightian.trace.edges import Edges
from knightian.trace.evaluation import Program
from knightian.trace.families import Frozen
from knightian.trace.gaps import Sharpness, centres, gaps, hides, is_straight, rounding_tests
from knightian.trace.graph import Node, ordered
from knightian.trace.paths import Fork, Unfollowed, is_numeric, leaves

# Finding where each gap is zero computes all the others too, so the cost is this number squared.
_MOST_GAPS, _MOST_CENTRES = 256, 16
# A table that is still to come is represented by this many of its points, evenly spread.
_MOST_VARIANTS = 8
# A count that is still to come takes the values within so many of the pilot's ranges, and so many
# more, of the pilot's own.
_COUNT_RANGES, _COUNT_MARGIN = 2, 12
# With a margin above this, each value is worth a search only if it has a band of its own.
_LONG_COUNT = 2000
# The graphs of up to this many labels are read. A label is traced if it has this many scenarios.
_MOST_LABELS, _PER_LABEL = 256, 32


@dataclass(frozen=True, eq=False)
class Gaps:
    """Some gaps, with the variables that they depend on, in order. A variant is one way to fill in
    the tables that are not known yet. With `every`, none is left out, and counts have them too."""

    features: "Features"
    nodes: dict[Node, Sharpness]
    variables: Sequence[Variable]
    every: bool = False

    @cached_property
    def sharpness(self) -> Array:
        return np.repeat([*self.nodes.values()], [node.size for node in self.nodes]).astype(int)

    @cached_property
    def still(self) -> Array:
        """Which gaps do not depend on an action."""
        features = self.features
        own = [features.ancestry(n.inputs).isdisjoint(features.problem.actions) for n in self.nodes]
        return np.repeat(own, [node.size for node in self.nodes])

    @cached_property
    def _program(self) -> Program:
        return Program(list(self.nodes))

    @cached_property
    def in_full(self) -> "Gaps":
        """For quadrature, which cuts at the centres of bands too, and under `every` variant."""
        own = centres(node for node, each in self.nodes.items() if each == Sharpness.JUMP)
        own = own[: np.searchsorted(np.cumsum([node.size for node in own]), _MOST_CENTRES, "right")]
        more = {node: Sharpness.PEAK for node in own if node not in self.nodes}
        return replace(self, nodes=self.nodes | more, every=True)

    @cached_property
    def bent(self) -> bool:
        """Whether a gap may cross zero more than once along a coordinate."""
        inputs = {name for node in self.nodes for name in node.inputs}
        derived = any(v.parents and not inputs.isdisjoint(v.names) for v in self.variables)
        return derived or not is_straight(self.nodes)

    def _counts(self, variable: Variable) -> Array | None:
        seen = self.features.pilot[variable.names[0]]
        if not self.every or variable not in self.features.counts or seen.ndim > 1:
            return None
        margin = _COUNT_RANGES * np.ptp(seen) + _COUNT_MARGIN
        if margin > _LONG_COUNT and not self._bands_move_with(variable):
            return None
        return np.arange(max(seen.min() - margin, min(seen.min(), 0)), seen.max() + margin)

    def _bands_move_with(self, variable: Variable) -> bool:
        """If not, the values of a long count only blur one threshold, about its median."""
        own = {*variable.names, *self.features.problem.actions}
        mixed = [
            node for node in self.nodes if node.inputs - own and node.inputs & {*variable.names}
        ]
        return sum(node.size for node in mixed) > 1 or not is_straight(mixed)

    def _width(self, variable: Variable) -> int:
        counts = self._counts(variable)
        return self.features.widths[variable] if counts is None else len(counts)

    def variants(self, known: Collection[str]) -> int:
        count = math.prod(self._width(v) for v in self.variables if v.names[0] not in known)
        return count if self.every else min(count, _MOST_VARIANTS)

    def __call__(self, columns: Columns, count: int, score: float = 0.0) -> Array:
        """The gaps in `count` scenarios, of shape (count, variants, gaps)."""
        shares = (np.arange(variants := self.variants(columns)) + 0.5) / variants
        return np.stack([self.at(columns, count, score, share) for share in shares], 1)

    def at(self, columns: Columns, count: int, score: float, share: Numbers) -> Array:
        """The gaps of shape (count, gaps) under the variant that is this `share` of the way through
        them all. Any other variable that is missing takes its value at a normal `score`."""
        own = dict(columns)
        for variable in self.variables:
            if variable.names[0] not in own:
                own |= self._filled(variable, own, score, np.atleast_1d(share))
                share = share * self._width(variable) % 1
        own = self.features.acting(own, self._program.names)
        try:
            arrays = self._program(own, 1)
        except LookupError:  # An index that only another branch may take says nothing here.
            arrays = [np.full((1, node.size), np.nan) for node in self.nodes]
        flat = [np.broadcast_to(a.reshape(len(a), -1), (count, a[0].size)) for a in arrays]
        return np.concatenate(flat, -1, dtype=float)

    def _filled(self, variable: Variable, columns: Columns, score: float, share: Array) -> Columns:
        typical = {name: self.features.pilot[name][:1] for name in variable.names}
        if variable.simulated:
            return typical
        if (counts := self._counts(variable)) is not None:
            return {variable.names[0]: counts[(share * len(counts)).astype(np.intp)]}
        parents = self.features.acting(columns, variable.parents)
        count = max(len(values) for values in (share, *parents.values()))
        groups = list(variable.laws(parents, count).groups(count))
        parts = [
            _representative(variable, law, len(at), score, pick(share, at)) for at, law in groups
        ]
        order = np.argsort(np.concatenate([where for where, _ in groups]))
        if any(part is None for part in parts):
            return typical
        joined = map(np.concatenate, zip(*filter(None, parts), strict=True))
        return {name: own[order] for name, own in zip(variable.names, joined, strict=True)}


def _representative(
    variable: Variable, law: Law, count: int, score: float, share: Array
) -> list[Array] | None:
    if isinstance(law, FiniteLaw):
        place = (share * law.logw.shape[1]).astype(np.intp)
        return [own[np.arange(count) % len(own), place] for own in law.values]
    if not isinstance(law, Density):
        return None
    whole = law.assemble(np.stack(finished(law, [], count, score), -1))
    return split(whole, variable.names, 1)


def finished(law: Density, earlier: Sequence[Array], count: int, score: float) -> list[Array]:
    """All of a law's coordinates, with those after the `earlier` ones at a normal score."""
    done = list(earlier)
    while len(done) < law.size:
        marginal = law.marginal(done)
        z = marginal.bulk()[:, 1 + int(score), None]
        done.append(np.broadcast_to(marginal.value(np.nan_to_num(z))[:, 0], count))
    return done


class Features:
    """What the graphs of the utility, the variables and a decision show.

    Attributes:
        opaque: the roles of the functions that may have features which no gap shows.
        ruinless: whether the utility is known to be −∞ only where it overflows.
        memo: for what integration works out from them once.
    """

    def __init__(
        self,
        problem: Problem,
        pilot: Columns,
        widths: dict[Variable, int],
        counts: Collection[Variable],
        policy: Policy,
    ) -> None:
        """`widths` holds the number of each table's points, and 1 for any other variable."""
        self.problem, self.pilot, self.widths, self.policy = problem, pilot, widths, policy
        self.counts = counts
        self.memo = Memo()
        self.variables = problem.layers.prior + problem.layers.likelihood
        self.opaque: list[str] = []
        self._nodes: dict[Node, Sharpness] = {}
        self._selected: dict[frozenset[str], Gaps | None] = {}
        sources = [variable.source for variable in self.variables]
        rule = [policy.function] if isinstance(policy, Coded) else []
        # The labels that a function can return, of which the pilot may have met only some.
        self._labels: dict[str, list[Any]] = {}
        functions = [
            f for f in (*sources, problem.payoff.utility, *rule) if isinstance(f, Function)
        ]
        results = {function: self._results(function) for function in functions}
        for function in sorted(functions, key=lambda f: f is not problem.payoff.utility):
            self._read(function, results[function])
        self._utilities = results[problem.payoff.utility]
        self.ruinless = not any(map(_may_ruin, self._utilities))

    @cached_property
    def rounding(self) -> float:
        """How far rounding moves the utility in an ordinary scenario. Where its terms cancel, as
        in a perfect hedge, that is all its spread, and no integral can be more exact."""
        graphs = [own for own in self._utilities if isinstance(own, Node) and own.kind == "f"]
        if not graphs or any(isinstance(node.op, Opaque) for node in ordered(graphs)):
            return 0.0
        columns = self.acting(self.pilot, self.problem.payoff.utility.names)
        try:
            found = min(np.median(with_rounding(own, columns, 1)[1]) for own in graphs)
        except LookupError:  # An index that only another branch may take.
            return 0.0
        return float(np.nan_to_num(found, posinf=0.0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.problem, self.pilot, self.widths, self.counts, self.policy)

    def _results(self, function: Function) -> list[Any]:
        """Whatever the function's graphs test or return."""
        if "rng" in function.names:
            return [Unfollowed("it draws")]
        traces = list(function.traces(self._examples(function.names), 1))
        results = [part for _, result in traces for part in parts_of(result)]
        own = [variable for variable in self.variables if variable.source is function]
        for seen in (value for variable in own for value in variable.evidence.values()):
            # The evidence's density jumps where an end of its support passes it.
            results += [test for _, result in traces for test in _support_tests(result, seen)]
        for name in (name for variable in own for name in variable.names):
            if self.pilot[name].ndim == 1 and self.pilot[name].dtype.kind in "bO":
                self._labels[name] = [label for part in results for label in _labels(part)]
        return results

    def _read(self, function: Function, results: Sequence[Any]) -> None:
        outputs = [part for part in results if isinstance(part, Node)]
        whole = not hides(outputs) and not any(isinstance(x, Unfollowed) for x in results)
        # A graph for each value of a real number shows nothing of what lies between them.
        plain = [self.pilot[name] for name in function.given & self.pilot.keys()]
        whole &= not any(values.dtype.kind == "f" for values in plain)
        for node, sharpness in sorted(gaps(outputs).items(), key=lambda pair: -pair[1]):
            if node.inputs <= self.problem.actions.keys() and not self.problem.observed:
                continue
            if node.size + sum(own.size for own in self._nodes) > _MOST_GAPS:
                whole = False
            else:
                self._nodes[node] = max(sharpness, self._nodes.get(node, sharpness))
        if not whole:
            self.opaque.append(function.role)

    def _examples(self, names: Sequence[str]) -> Columns:
        """The pilot's scenarios under the decision, repeated so that each label of a table, and
        each option of a lottery, has its turn. Every one of those has a graph of its own."""
        columns, levels = self.acting(self.pilot, names), {}
        for name, action in self.policy.space.actions.items():
            if name in names and isinstance(action, Choice) and action.mixed:
                levels[name] = action.column(np.arange(len(action.options))[:, None])
        known = {
            name: values[0]
            for variable in self.variables
            if isinstance(variable.source, FiniteLaw)
            for name, values in zip(variable.names, variable.source.values, strict=True)
        }
        for name in self._labels.keys() & set(names):
            seen = self.pilot[name]
            others = [False, True] if seen.dtype == bool else self._labels[name]
            known[name] = np.concatenate([seen, np.fromiter(others, seen.dtype)])
        for name in filter(known.__contains__, names):
            if (values := known[name]).ndim == 1 and values.dtype.kind in "bO":
                codes = Scenarios.of({name: values}, 1).codes([name])
                levels[name] = values[np.unique(codes, return_index=True)[1]]
        if not levels:
            return columns
        count = min(math.prod(map(len, levels.values())), _MOST_LABELS)
        turns, stride = np.arange(_PER_LABEL * count), 1
        columns = {name: values[turns % len(values)] for name, values in columns.items()}
        for name, values in levels.items():
            columns[name] = values[turns // min(stride, count) % len(values)]
            stride *= len(values)
        return columns

    def acting(self, columns: Columns, names: Collection[str]) -> Columns:
        """These names' columns, with the decision's actions. A lottery takes its likeliest."""
        space = self.policy.space
        if isinstance(self.policy, Coded) and self.policy.params is not None:
            columns = {"params": self.policy.params[None]} | columns
        found = {name: columns[name] for name in names if name not in space.actions}
        if len(found) < len(names):
            chosen = self.policy.actions(columns, 1)
            for name in space.actions.keys() & set(names):
                action, own = space.actions[name], chosen[:, space.slices[name]]
                mixed = isinstance(action, Choice) and action.mixed
                found[name] = action.column(own.argmax(-1)[:, None] if mixed else own)
        return found

    def discrete(self, variables: Sequence[Variable]) -> tuple[str, ...]:
        """The counts and the tables of numbers among these variables, which may have rare ends."""
        own = [v for v in variables if v in self.counts or (self.widths[v] > 1 and not v.drawn)]
        names = [name for variable in own for name in variable.names]
        names = [name for name in names if self.pilot[name].dtype.kind in "biuf"]
        names = [name for name in names if len(self.watched(name))]
        sizes = np.cumsum([2 * len(self.watched(name)) for name in names])
        return tuple(names[: np.searchsorted(sizes, _MOST_GAPS, "right")])

    def watched(self, name: str) -> Array:
        """The components of a discrete variable whose ends count as jumps. A joint count's each
        move with all the others, which is worth following only for a category that is rare."""
        seen = self.pilot[name].reshape(len(self.pilot[name]), -1)
        return np.flatnonzero((np.ptp(seen * 1.0, axis=0) == 0) | (name not in self._dealt))

    @cached_property
    def _dealt(self) -> set[str]:
        """The names of joint counts."""
        found: set[str] = set()
        for variable in self.counts:
            parents = {k: a[:1] for k, a in self.acting(self.pilot, variable.parents).items()}
            if isinstance(variable.laws(parents, 1).parts[0], Counts):
                found.update(variable.names)
        return found

    def ancestry(self, names: Collection[str]) -> set[str]:
        """These names, and all that they depend on."""
        found = set(names)
        for variable in reversed(self.variables):
            if not found.isdisjoint(self.problem.actions):
                found.update(self.problem.observed)
            if not found.isdisjoint(variable.names):
                found.update(variable.names, variable.parents)
        return found

    def moved_by(self, variables: Sequence[Variable]) -> Gaps | None:
        """The gaps that depend on any of these variables."""
        names = frozenset(name for variable in variables for name in variable.names)
        if names not in self._selected:
            nodes = {n: s for n, s in self._nodes.items() if names & self.ancestry(n.inputs)}
            needed = self.ancestry([name for node in nodes for name in node.inputs])
            behind = [v for v in self.variables if not needed.isdisjoint(v.names)]
            self._selected[names] = Gaps(self, nodes, behind) if nodes else None
        return self._selected[names]


def _labels(part: Any) -> list[Any]:
    """The labels in a part of a traced result."""
    if isinstance(part, Node):
        constants = (n.value for n in ordered([part]) if n.kind == "O" and n.value is not None)
        return [label for own in constants for label in own.flat] * (part.kind == "O")
    if isinstance(part, Finite):
        return _labels(part.arguments[0])
    if isinstance(part, list | tuple | np.ndarray):
        return [label for own in part for label in _labels(own)]
    return [part] * isinstance(part, str | Enum)


def _support_tests(result: Any, seen: Any) -> list[Node]:
    if isinstance(result, Fork):
        return [*_support_tests(result.yes, seen), *_support_tests(result.no, seen)]
    if isinstance(result, Node):
        return rounding_tests(result, seen)
    return result.support_tests(seen) if isinstance(result, Frozen) else []


def _may_ruin(part: Any) -> bool:
    if not isinstance(part, Node):
        return not is_numeric(part) or not np.isfinite(part).all()
    nodes = ordered([part])
    fixed = (node.value for node in nodes if node.value is not None and node.kind == "f")
    endless = any(not np.isfinite(values).all() for values in fixed)
    return endless or any(isinstance(n.op, Opaque) for n in nodes) or bool(Edges(part).every)


def parts_of(result: Any) -> Iterator[Any]:
    if isinstance(result, Fork):
        yield from (result.condition, *parts_of(result.yes), *parts_of(result.no))
    else:
        yield from leaves(result)
