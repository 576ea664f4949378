"""The only caller of the user's code: binds arguments by name and runs many scenarios at once."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, forced, precisely
from knightian.errors import InputError, KnightianError
from knightian.model.messages import describe, unknown_name
from knightian.model.negation import recast, stand_ins
from knightian.model.scenarios import Columns as Columns
from knightian.model.scenarios import Scenarios, item, spread
from knightian.trace import Batch
from knightian.trace.arrays import Opaque
from knightian.trace.cancellation import jittered, with_rounding
from knightian.trace.evaluation import Program
from knightian.trace.faults import is_domain_error
from knightian.trace.graph import Node, kind_of
from knightian.trace.paths import Fork, Unfollowed, agree, leaves, mapped, trace
from knightian.trace.symbol import Unfollowable

# A trace costs about as much as this many plain calls, so smaller groups are run in a loop.
_CALLS_PER_TRACE = 32
# A graph is checked again when it meets this many times more scenarios than it was checked on.
_RECHECK = 16
# A result of many numbers is checked in fewer scenarios, to about this many numbers in all.
_MOST_CHECKED = 2**14
# A graph and a plain call may differ by this many times the graph's rounding.
_ROUNDINGS = 10
# Graphs for particular values of an action are seldom used twice, and must not pile up.
_MOST_GRAPHS = 4096


class Piece(NamedTuple):
    """What one call returned, and for which of the flattened scenarios (`None`: all)."""

    where: Array | None
    result: Any


class Looped(NamedTuple):
    """A result for each of these flattened scenarios."""

    where: Array
    results: list[Any]


@dataclass
class _Graph:
    result: Any
    # Kept alive, because some are known only by their identity.
    given: Mapping[str, Any]
    checked: int = 0


class Function:
    """A user's function for one scenario, with the names that it takes.

    It is traced when it is first run, and keeps the constants that it met then. `fresh` gives a
    copy that reads the code again.

    Attributes:
        given: the names that the code needs as plain values, so that each value has its own graph.
        slow: why it, or a part of it, has had to be run one scenario at a time.
        tried: whether it has been run on many scenarios, so that `slow` means something.
        computes: whether it does arithmetic that could have a pole or an edge of ruin.
    """

    computes = True

    def __init__(
        self, call: Callable[..., Any], names: Sequence[str], role: str, parts: Sequence[Any] = ()
    ) -> None:
        """`parts` are the user's own functions, if `call` only composes them."""
        self.call, self.names, self.role, self._parts = call, tuple(names), role, parts
        self._stand_ins = max(map(stand_ins, parts or [call]), key=len)
        self.given: frozenset[str] = frozenset()
        self.slow: str | None = None
        self.tried, self._reason = False, "its arguments are labels"
        self._graphs: dict[Hashable, _Graph] = {}
        self._programs: dict[Hashable, Program] = {}
        self._jitter = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.names, self.role, self._parts)

    def fresh(self) -> "Function":
        kind, arguments = self.__reduce__()
        function: Function = kind(*arguments)
        return function

    def jittered(self, share: float) -> "Function":
        """The same, with each step of its graphs off by up to this share."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | {"_jitter": share}
        return other

    def keep(self, copied: Callable[[Any], Any]) -> None:
        """Go on with a copy of the code. A graph that still calls a part of the original goes."""
        self.call = copied(self.call)
        if any(isinstance(n.op, Opaque) for own in self._programs.values() for n in own.nodes):
            self._graphs, self._programs = {}, {}

    @classmethod
    def bind(cls, call: Any, known: Collection[str], role: str) -> "Function":
        """Match the arguments to known names. One with a default may stay unmatched."""
        try:
            parameters = inspect.signature(call).parameters.values()
        except (TypeError, ValueError):
            raise InputError(f"{role} must be a function with named arguments.") from None
        names = []
        for p in parameters:
            if p.kind is p.VAR_KEYWORD:
                names += [name for name in known if name not in names and name != "rng"]
            elif p.name in known and p.kind is not p.POSITIONAL_ONLY:
                names.append(p.name)
            elif p.default is p.empty:
                raise unknown_name(f"{role} takes", p.name, known)
        return cls(call, names, role)

    @property
    def loops(self) -> bool:
        return self.slow is not None

    @property
    def traced(self) -> bool:
        return any(graph.checked or "rng" in self.names for graph in self._graphs.values())

    def one(self, arguments: Mapping[str, Any], forgiving: bool = False) -> Any:
        """The result for one scenario. An exception comes back with that scenario, unless it is one
        where NumPy would give NaN and the caller is `forgiving`."""
        try:
            return precisely(self._attempt, arguments)
        except KnightianError:
            raise
        except Exception as error:
            if forgiving and is_domain_error(error):
                return np.nan
            raise InputError(
                f"{self.role} raised {type(error).__name__}: {error}, at {describe(arguments)}."
            ) from error

    def _attempt(self, arguments: Mapping[str, Any]) -> Any:
        """Python's numbers first, and NumPy's for code that needs their methods or their ∞."""
        if not self._stand_ins:
            try:
                result = self.call(**arguments)
                if not isinstance(result, complex):
                    return result
            except (ArithmeticError, AttributeError):
                pass
        return self.call(**recast(arguments, self._stand_ins or {float: np.float64}))

    def numbers(self, columns: Mapping[str, Array], depth: int) -> Array:
        """The results as one array, whose scenario axes broadcast against the columns'.

        Where plain Python overflows or leaves a function's domain, the result is NaN.
        """
        scenarios = self._scenarios(columns, depth)
        codes = scenarios.codes(self._plain_names(scenarios))
        if depth > 1 and 1 < codes.size == len(codes) <= len(scenarios) // _CALLS_PER_TRACE:
            # Each candidate action has its own graph, and all share the data without a copy.
            each = [
                self.numbers({k: a[i % len(a)][None] for k, a in scenarios.columns.items()}, depth)
                for i in range(len(codes))
            ]
            return np.concatenate(np.broadcast_arrays(*each))
        flat: Array | None = None
        for part in self._run(scenarios, True):
            looped = isinstance(part, Looped)
            own = self._numeric(
                part[1] if looped else spread(part[1], depth if part.where is None else 1)
            )
            if part.where is None:
                return own
            flat = np.empty((len(scenarios), *own.shape[1:])) if flat is None else flat
            flat[part.where] = own
        assert flat is not None
        return flat.reshape(scenarios.shape + flat.shape[1:])

    def plainly(self, columns: Mapping[str, Array]) -> Array:
        """The number from a plain call for each row, and NaN wherever there is none."""
        scenarios, found = self._scenarios(columns, 1), []
        for row in scenarios.rows(scenarios.columns):
            try:
                found.append(self._numeric(self.one(row)).item())
            except ValueError:
                found.append(np.nan)
        return np.array(found)

    def _numeric(self, result: Any) -> Array:
        try:
            array = np.asarray(result)
            if array.dtype.kind in "biuf" or not any(
                x is None or type(x) is str for x in array.flat
            ):
                return array.astype(float, copy=False)
        except (TypeError, ValueError):
            pass
        raise InputError(f"{self.role} must return a number for every scenario.")

    def pieces(
        self,
        columns: Mapping[str, Array],
        depth: int,
        draws: tuple[np.random.SeedSequence, int] | None = None,
    ) -> list[Piece]:
        """Every scenario's result. A simulator also gets `draws`: its seed and their number."""
        scenarios, pieces = self._scenarios(columns, depth), list[Piece]()
        if draws is not None:
            generator = np.broadcast_to(np.array(np.random.default_rng(draws[0])), draws[1])
            scenarios = Scenarios({**scenarios.columns, "rng": generator}, (draws[1],))
        for part in self._run(scenarios, False):
            pieces += map(Piece, *part) if isinstance(part, Looped) else [part]
        return pieces

    def traces(self, columns: Mapping[str, Array], depth: int) -> Iterator[tuple[Columns, Any]]:
        """The graphs that these scenarios meet, each with the plain values that it is for."""
        scenarios = self._scenarios(columns, depth)
        for group, graph in self._split(scenarios, True):
            found = Unfollowed(self._reason) if graph is None else graph.result
            yield group.first(self._plain_names(scenarios)), found

    def _scenarios(self, columns: Mapping[str, Array], depth: int) -> Scenarios:
        return Scenarios.of({name: columns[name] for name in self.names if name != "rng"}, depth)

    def _plain_names(self, scenarios: Scenarios) -> list[str]:
        """Labels cannot be symbols. Nor can truth values, which code may test with `is`."""
        depth, given = len(scenarios.shape), self.given
        return [
            name
            for name, a in scenarios.columns.items()
            if name != "rng"
            and (name in given or kind_of(a) == "O" or (a.dtype == bool and a.ndim == depth))
        ]

    def _split(
        self, scenarios: Scenarios, forgiving: bool
    ) -> list[tuple[Scenarios, _Graph | None]]:
        """The groups that share a graph. One that has none is run in a loop."""
        while forced() != "loop":
            names = self._plain_names(scenarios)
            codes = scenarios.codes(names)
            if codes.max() > _CALLS_PER_TRACE + len(scenarios) // _CALLS_PER_TRACE:
                break
            try:
                return [
                    (own, self._graph(own, names, forgiving)) for own in scenarios.groups(codes)
                ]
            except Unfollowable as refusal:
                self._reason = refusal.reason
                wanted = (refusal.names or frozenset(self.names)) - {"rng"}
                whole = {name for name in wanted if scenarios.columns[name].dtype.kind != "f"}
                # Whole numbers take few values, so they are tried before the rest.
                more = whole - set(names) or wanted - set(names)
                if not more:
                    break
                self.given |= more
        return [(scenarios, None)]

    def _graph(self, group: Scenarios, plain: list[str], forgiving: bool) -> _Graph:
        example = group.first(group.columns)
        given = {name: item(example.pop(name)[0]) for name in plain}
        key = (
            *((name, a.shape, kind_of(a)) for name, a in example.items()),
            *map(_identity, given.values()),
        )
        if (graph := self._graphs.get(key)) is None:
            if len(self._graphs) >= _MOST_GRAPHS:
                self._graphs, self._programs = {}, {}
            if "rng" in example:
                example["rng"] = np.array([np.random.default_rng(0)])
            traced = precisely(trace, self.call, example, recast(given, self._stand_ins))
            graph = self._graphs[key] = _Graph(traced, given)
        if isinstance(result := graph.result, Unfollowed) and example:
            raise Unfollowable(result.reason)
        if "rng" in example and isinstance(result, Fork):
            # Each branch would draw afresh, and so forget why it was taken.
            raise Unfollowable("what it returns depends on a branch", frozenset({"rng"}))
        if (
            example
            and "rng" not in example
            and not self._jitter
            and len(group) > _RECHECK * graph.checked
        ):
            size = sum(x.size for x in leaves(result) if isinstance(x, Node))
            telling = group.telling(example)
            rows = np.arange(0, len(telling), 1 + len(telling) * size // _MOST_CHECKED)
            self._check(result, telling.part(rows), forgiving)
            graph.checked = len(group)
        return graph

    def _check(self, result: Any, scenarios: Scenarios, forgiving: bool) -> None:
        """Code can ask what type it was given, or test identity, and no symbol sees that."""
        try:
            pieces = [p for p in self._follow(result, scenarios, forgiving) if isinstance(p, Piece)]
            plain = [
                self._loop(Scenarios(scenarios.columns, scenarios.shape, p.where), forgiving)
                for p in pieces
            ]
        except InputError:
            raise Unfollowable("it raises an exception in some scenarios") from None
        if all(agree(p.result, own.results) for p, own in zip(pieces, plain, strict=True)):
            return
        # Where terms cancel, as in a perfect hedge, the order of a sum decides all that is left.
        if isinstance(result, Node) and result.kind == "f":
            rounding = with_rounding(result, scenarios.take(result.inputs), scenarios.depth)[1]
            if agree(pieces[0].result, plain[0].results, _ROUNDINGS * rounding):
                return
        raise Unfollowable("its graph gave other results than plain calls of it")

    def _run(self, scenarios: Scenarios, forgiving: bool) -> list[Piece | Looped]:
        self.tried |= len(scenarios) > 1
        parts: list[Piece | Looped] = []
        for group, graph in self._split(scenarios, forgiving):
            if graph is None:
                parts.append(self._loop(group, forgiving, self._reason))
            else:
                parts += self._follow(graph.result, group, forgiving)
        return parts

    def _follow(
        self, result: Any, scenarios: Scenarios, forgiving: bool
    ) -> Iterator[Piece | Looped]:
        if isinstance(result, Unfollowed):
            yield self._loop(scenarios, forgiving, result.reason)
            return
        forks = isinstance(result, Fork)
        nodes = (
            (result.condition,)
            if forks
            else tuple(x for x in leaves(result) if isinstance(x, Node))
        )
        if (program := self._programs.get(key := (nodes, self._jitter))) is None:
            shaken = [jittered(own, self._jitter) for own in nodes] if self._jitter else nodes
            program = self._programs[key] = Program(shaken)
        try:
            arrays = program(scenarios.take(program.names), scenarios.depth)
        except Exception as error:
            # It may be in a branch that is not taken, and plain calls will show if it is not.
            yield self._loop(scenarios, forgiving, f"its graph raised {type(error).__name__}")
            return
        if len(scenarios) > _CALLS_PER_TRACE and not self.slow:
            self.slow = _opaque(program, scenarios)
        if forks:
            taken = scenarios.flat(arrays[0])
            for branch, own in ((result.yes, taken), (result.no, ~taken)):
                if own.any():
                    part = scenarios if own.all() else scenarios.part(np.flatnonzero(own))
                    yield from self._follow(branch, part, forgiving)
        else:
            batches = dict(zip(nodes, map(Batch, arrays), strict=True))
            yield Piece(
                scenarios.where, mapped(result, lambda x: batches[x] if isinstance(x, Node) else x)
            )

    def _loop(self, scenarios: Scenarios, forgiving: bool, reason: str | None = None) -> Looped:
        if len(scenarios) > _CALLS_PER_TRACE and reason:
            self.slow = self.slow or reason
        results = [self.one(row, forgiving) for row in scenarios.rows(scenarios.columns)]
        return Looped(scenarios.positions, results)


def _opaque(program: Program, scenarios: Scenarios) -> str | None:
    """Why a graph is slow, if a call within it is made for many scenarios."""
    for node in program.nodes:
        if isinstance(node.op, Opaque):
            own = Scenarios.of(scenarios.take(node.inputs), scenarios.depth)
            if len(own) > _CALLS_PER_TRACE:
                return f"its call of {node.op.name} cannot be followed"
    return None


def _identity(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return (type(value).__name__, value) if isinstance(value, str | int | float) else id(value)
