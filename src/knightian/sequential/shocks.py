"""One period's variables as a table of outcomes, for many states, actions and models at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, normalise
from knightian.errors import InputError
from knightian.integration import tails
from knightian.integration.points import Outcome, Ruin, Task, assembled, invalid
from knightian.integration.product import NotFiniteError, multiply
from knightian.integration.transforms import CLEARANCE
from knightian.model.functions import Columns, Function
from knightian.model.laws import Density, FiniteLaw, Law, Laws
from knightian.model.marginals import pick
from knightian.model.scenarios import Scenarios
from knightian.model.variables import Variable
from knightian.sequential.nodes import MOST_VALUES, ORDERS, WHOLE, Cuts, Rule, TooManyValuesError
from knightian.sequential.transition import nodes_in
from knightian.trace.evaluation import Program
from knightian.trace.gaps import Sharpness, gaps
from knightian.trace.graph import Node

# A variable's number, a coordinate of it, and whether that is a count.
Key: TypeAlias = tuple[int, int, bool]
# Where each outcome lies on the transform of the coordinate that is being checked.
PLACE = "_place"
# Each gap is sought in every row, so only this many of the sharpest are.
_MOST_GAPS = 12
# Missing a kink by this much on the transform costs its square.
_KINK_PRECISION = 1e-6
# The most outcomes of one period under one model.
_MOST_OUTCOMES = 2**22


class Drawn(NamedTuple):
    """Outcomes, with the row first and the outcome second. Either axis may have length 1."""

    columns: Columns
    logp: Array


def _no_outcome(columns: Columns, lenient: bool) -> Outcome:
    raise AssertionError("A layer that is only listed has no integrand.")


def _task(variables: Sequence[Variable], context: Mapping[str, Array], count: int) -> Task:
    sizes = [0] * len(variables)
    return Task("likelihood", variables, sizes, context, count, (), _no_outcome, TRUST, (0,))


def models_of(prior: Sequence[Variable]) -> tuple[Columns, Array]:
    """The values of the prior's variables in each of the models, and the models' chances."""
    shocks = Shocks(prior)
    try:
        drawn = shocks.drawn({}, 1)
    except NotFiniteError:
        drawn = None
    if drawn is None or shocks.rules:
        raise InputError(
            "The prior of a Sequential must be a finite set of models. Give each of its variables "
            "as kn.Finite(values, weights), and put what is drawn afresh in the likelihood."
        )
    chances = np.exp(drawn.logp[0])
    return {
        name: np.broadcast_to(own[0], (len(chances), *own.shape[2:]))
        for name, own in drawn.columns.items()
    }, chances


def distinct(columns: Mapping[str, Array], count: int) -> tuple[Array, Array]:
    """The first of each kind of row, and each row's kind."""
    codes = np.zeros(count, np.intp)
    for name, values in columns.items():
        if values.dtype.kind == "O" and values.ndim == 1:
            values = Scenarios.of({name: values}, 1).codes([name])
        for part in values.reshape(len(values), -1).T if len(values) > 1 else ():
            own, levels = pd.factorize(part, use_na_sentinel=False)
            codes = pd.factorize(codes * len(levels) + own)[0]
    first = np.empty(codes.max() + 1, np.intp)
    first[codes[::-1]] = np.arange(count)[::-1]
    return first, codes


@dataclass(frozen=True, eq=False)
class _Listed(Variable):
    """A variable whose every law is a table. Its parents include what moves its cuts."""

    listing: Any = None
    inputs: tuple[str, ...] = ()

    @property
    def parents(self) -> tuple[str, ...]:
        return self.inputs

    def laws(
        self, columns: Mapping[str, Array], count: int, seed: np.random.SeedSequence | None = None
    ) -> Laws:
        laws: Laws = self.listing(columns, count)
        return laws


@dataclass
class Shocks:
    """Attributes:
    rules: how each coordinate that is not a table is summed. They are added as they are met.
    checked: the coordinate, if any, whose places are wanted.
    kinks, bends: what crosses zero at the kinks of the user's functions, and at those of V.
    places: where V's kinks are in each period, under the names by which `bends` take them.
    unbounded: the names that have been seen to have a tail.
    partial: the coordinates that have more values than points.
    bounded: for the continuous coordinates that have an end, whether it is below and above.
    densities: the names that have been seen to be continuous.
    """

    variables: Sequence[Variable]
    rules: dict[Key, Rule] = field(default_factory=dict)
    checked: Key | None = None
    kinks: dict[Node, Sharpness] = field(default_factory=dict)
    bends: dict[Node, Sharpness] = field(default_factory=dict)
    places: dict[str, Array] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    unbounded: set[str] = field(default_factory=set)
    partial: set[Key] = field(default_factory=set)
    bounded: dict[Key, tuple[bool, bool]] = field(default_factory=dict)
    densities: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.names = [name for variable in self.variables for name in variable.names]
        self._listed = [self._listing(*own) for own in enumerate(self.variables)]
        # The states, actions and models that the outcomes depend on.
        self.needs = {name for own in self._listed for name in own.parents} - set(self.names)

    def _listing(self, number: int, variable: Variable) -> Variable:
        known = self.kinks | self.bends
        later = {name for own in self.variables[number + 1 :] for name in own.names}
        lone = variable.names[0] in self.densities and self.sizes[number] == 1
        sharp = [
            node
            for node in sorted(known, key=lambda node: -known[node])
            if lone and variable.names[0] in node.inputs and later.isdisjoint(node.inputs)
        ]
        rule = self.rules.get((number, 0, False))
        sharp = sharp[: np.searchsorted(np.cumsum([n.size for n in sharp]), _MOST_GAPS, "right")]
        program = Program(sharp) if sharp and rule and not rule.order else None
        moving = [name for name in (program.names if program else ()) if name not in variable.names]
        names = variable.names + (PLACE,) * (self.checked is not None and self.checked[0] == number)

        def listing(columns: Mapping[str, Array], count: int) -> Laws:
            parents = {name: columns[name] for name in variable.parents}
            laws = variable.laws(parents, max(map(len, parents.values()), default=1))
            pieces = []
            for where, law in laws.groups(count):
                own = {name: pick(values, where) for name, values in columns.items()}
                table = self._table(number, law, own, program, len(where))
                pieces.append((where, FiniteLaw(table.arrays[: 1 + len(names)])))
            return Laws((pieces[0][1],)) if len(pieces) == 1 else Laws.gather(pieces, count)

        inputs = tuple(dict.fromkeys([*variable.parents, *moving]))
        return _Listed(names, variable.source, {}, listing, inputs)

    def _table(
        self, number: int, law: Law, parents: Columns, program: Program | None, count: int
    ) -> FiniteLaw:
        """The law as points, with their places on the checked transform as a last column."""
        variable = self.variables[number]
        if isinstance(law, FiniteLaw):
            return FiniteLaw((*law.arrays, np.zeros((1, law.logw.shape[1]))))
        if not isinstance(law, Density):
            raise InputError(
                f"{variable.title} has no quantiles, which a Sequential needs. Give a sample of "
                "it as kn.Finite(values)."
            )
        self.sizes[number] = law.size
        cuts = None if program is None else self._cuts(variable.names[0], program, parents, count)
        logw = places = np.zeros((1, 1))
        done: list[Array] = []
        for j in range(law.size):
            rows = max(len(array) for array in (logw, *law.arrays))
            width = logw.shape[1]
            own = law.take(np.arange(rows).repeat(width)) if j else law
            marginal = own.marginal([np.broadcast_to(x, (rows, width)).ravel() for x in done])
            ends = np.hstack(np.broadcast_arrays(*marginal.support))
            if np.isnan(ends).any():
                given = {name: parents[name] for name in variable.parents}
                raise invalid(variable, given, np.isnan(ends).any(-1).argmax() // width)
            self.unbounded.update(variable.names * bool(np.isinf(ends).any()))
            self.densities.update(variable.names * (not marginal.discrete))
            key = number, j, marginal.discrete
            if not marginal.discrete and (finite := np.isfinite(ends).all(0)).any():
                self.bounded[key] = finite[0], finite[1]
            if not (marginal.discrete and np.diff(ends).max() < WHOLE):
                self.partial.add(key)
            rule = self.rules.setdefault(key, Rule(ORDERS[0] * (not key[2]), count=key[2]))
            try:
                x, extra, at = rule.points(marginal, cuts)
            except TooManyValuesError:
                raise InputError(
                    f"{variable.title} spreads over more than {MOST_VALUES:,} values. Describe it "
                    "with a continuous distribution."
                ) from None
            _refuse_too_many(width * x.shape[1])

            def grown(old: Array, branches: int = x.shape[1]) -> Array:
                return old.repeat(branches, 1)

            def laid(new: Array, width: int = width) -> Array:
                return np.tile(new, width) if len(new) == 1 else new.reshape(len(new) // width, -1)

            logw = grown(logw) + laid(normalise(extra)[0])
            places = laid(at) if key == self.checked else grown(places)
            done = [*map(grown, done), laid(x)]
        values = assembled(variable, law, np.broadcast_arrays(*done))
        return FiniteLaw((logw, *values.values(), places))

    def _cuts(self, name: str, program: Program, parents: Columns, count: int) -> Cuts:
        def found(rows: Array, x: Array) -> Array:
            columns = {key: pick(values, rows) for key, values in parents.items()} | {name: x}
            try:
                arrays = program(columns, 1)
            except LookupError:  # An index that only another branch may take says nothing here.
                return np.full((len(rows), 1), np.nan)
            return np.hstack([own.reshape(len(rows), -1) for own in arrays])

        jumps = any(self.kinks.get(node) == Sharpness.JUMP for node in program.outputs)
        return Cuts(found, count, CLEARANCE / 2 if jumps else _KINK_PRECISION)

    def drawn(self, context: Mapping[str, Array], count: int) -> Drawn:
        fixed = [v.source.logw.shape[1] for v in self.variables if isinstance(v.source, FiniteLaw)]
        _refuse_too_many(np.prod(fixed, dtype=float) * float(ORDERS[0]) ** len(self.rules))
        points = multiply(_task(self._listed, context, count))
        return Drawn(points.columns, points.logp)

    def ruined(
        self,
        context: Mapping[str, Array],
        count: int,
        utility: Callable[[Columns], Array],
        needs: Sequence[str],
        doubt: Doubt,
    ) -> tuple[Array, Ruin | None]:
        """The rows in which a tail, beyond any points, makes T of the utility −∞."""
        task = Task(
            "likelihood",
            self.variables,
            [self.sizes.get(number, 0) for number in range(len(self.variables))],
            context,
            count,
            needs,
            lambda columns, lenient: Outcome(utility(columns)[None]),
            doubt,
            (0,),
        )
        probes = tails.probe(task)
        return probes.ruined, probes.ruin


def kinks_of(functions: Sequence[Function], examples: Columns) -> dict[Node, Sharpness]:
    """The gaps in the graphs that these scenarios meet."""
    outputs = [
        node
        for function in functions
        for _, result in function.traces(examples, 1)
        for node in nodes_in(result)
    ]
    return gaps(outputs)


def _refuse_too_many(outcomes: float) -> None:
    if outcomes > _MOST_OUTCOMES:
        raise InputError(
            f"The problem is too large: one period has {outcomes:,.0f} outcomes or more, and the "
            f"limit is {_MOST_OUTCOMES:,}. Give the variables jointly, as one table of draws."
        )
