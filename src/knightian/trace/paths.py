"""Follows a function along every path through its `if`s, and joins the paths into selections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.trace import calls
from knightian.trace.families import Frozen, Generator, classic_form
from knightian.trace.faults import safeguards
from knightian.trace.graph import Input, Node, kind_of, make
from knightian.trace.scope import Retrace, Scope
from knightian.trace.symbol import (
    AS_TEXT,
    PATH,
    Batch,
    Path,
    Symbol,
    TooManyPaths,
    Unfollowable,
    is_symbolic,
    node_of,
)

# Each path costs a run of the function. Ten independent `if`s make this many.
_MOST_PATHS = 1024
# With more paths than this they are joined after each statement, where a kink still shows as one.
_FEW_PATHS = 6
# If this many paths in a row are all deeper than that allows, the rest will be too.
_EARLY_PATHS = 4
# Sums taken in another order differ by far less than this share, and other branches by far more.
_AGREEMENT = 1e-8
# The typical size of a result is taken from this many of its numbers.
_TYPICAL = 256


@dataclass(frozen=True)
class Fork:
    """Two paths whose results are of different kinds, such as two families of distribution."""

    condition: Node
    yes: Any
    no: Any


@dataclass(frozen=True)
class Unfollowed:
    """Scenarios that come here are run one at a time."""

    reason: str


def parts(result: Any) -> tuple[Any, list[Any], Callable[[list[Any]], Any]] | None:
    """If a result is made of others: its kind, those others, and how to put them together."""
    if type(result) in (list, tuple):
        return (list, len(result)), list(result), type(result)
    if type(result) is dict:
        return tuple(result), [*result.values()], lambda new: dict(zip(result, new, strict=True))
    if isinstance(result, Frozen):
        return result.dist, [result.kwds], lambda new: Frozen(result.dist, *new)
    if is_symbolic(getattr(result, "arguments", None)):
        return type(result), list(result.arguments), lambda new: type(result)(*new)
    return None


def mapped(result: Any, convert: Callable[[Any], Any]) -> Any:
    """The result, with each of the values that it is made of converted."""
    if (own := parts(result)) is None:
        return convert(result)
    return own[2]([mapped(part, convert) for part in own[1]])


def leaves(result: Any) -> list[Any]:
    own = parts(result)
    return [result] if own is None else [leaf for part in own[1] for leaf in leaves(part)]


def thawed(result: Any) -> Any:
    """One of SciPy's frozen distributions as a `Frozen`, and anything else as it is."""
    if type(result).__name__ == "multivariate_normal_frozen":
        from scipy.stats import multivariate_normal

        return Frozen(multivariate_normal, {"mean": result.mean, "cov": result.cov})
    if hasattr(result, "kwds") and not isinstance(result, Frozen):
        return Frozen.of(result.dist, *result.args, **result.kwds)
    return classic_form(result) or result


def is_numeric(value: Any) -> bool:
    if isinstance(value, Node):
        return value.kind != "O"
    return (
        isinstance(value, int | float | np.generic | np.ndarray)
        and kind_of(np.asarray(value)) != "O"
    )


def joined(condition: Node, yes: Any, no: Any) -> Any:
    """One result for two paths, or `None` if theirs are of different kinds."""
    if is_numeric(yes) and is_numeric(no):
        same_shape = calls.as_node(yes).shape == calls.as_node(no).shape
        return (calls.where(condition, yes, no),) if same_shape else None
    if yes is no or (isinstance(yes, str) and yes == no):
        return (yes,)
    first, second = parts(yes), parts(no)
    if first is None or second is None or first[0] != second[0]:
        return None
    pairs = [joined(condition, a, b) for a, b in zip(first[1], second[1], strict=True)]
    return None if None in pairs else (first[2]([pair[0] for pair in pairs]),)


def trace(
    function: Callable[..., Any], example: Mapping[str, Array], given: Mapping[str, Any]
) -> Any:
    """Follow a function that takes `given` values as they are, and symbols for the names in one
    `example` scenario. It raises `Unfollowable` if some of those must be given as well. The result
    is what the function returned, with nodes for its numbers, or a `Fork`, or `Unfollowed`."""
    attempt = partial(_attempt, function, example, given)
    first = attempt(False, _FEW_PATHS)
    if first.faults == 0 or not example:
        return first.result()
    # A graph for each value of a whole number is exact, and simple.
    whole = {name for name, values in example.items() if kind_of(values) in "bi"}
    refusal = first.outcome
    if type(refusal) is Unfollowable and refusal.names and refusal.names <= whole:
        return first.result()
    best = attempt(True, _MOST_PATHS)
    if hasattr(best.outcome, "arguments") and whole == example.keys():
        return first.result()  # Otherwise each scenario would get its own copy of a table.
    if best.faults and isinstance(first.outcome, TooManyPaths):
        first = attempt(False, _MOST_PATHS)
    return (best if best.faults < first.faults else first).result()


class _Attempt(NamedTuple):
    """`faults` counts what runs in a loop, and is ∞ if nothing could be followed."""

    outcome: Any
    faults: float

    def result(self) -> Any:
        if isinstance(self.outcome, Unfollowable):
            raise self.outcome
        return self.outcome


def _attempt(
    function: Callable[..., Any],
    example: Mapping[str, Array],
    given: Mapping[str, Any],
    thorough: bool,
    most: int,
) -> _Attempt:
    scope = Scope(thorough)
    while True:
        explorer = _Explorer(scope, function, example, given, most)
        try:
            result = explorer.follow({})
        except Retrace:
            continue
        except Unfollowable as refusal:
            return _Attempt(refusal, np.inf)
        lost = isinstance(result, Unfollowed)
        return _Attempt(result, np.inf if lost else len(scope.opaque) + explorer.stumbled)


class _Explorer:
    """It has `stumbled` if a path raised what a symbol causes, and no guard of the user's does."""

    def __init__(
        self,
        scope: Scope,
        function: Callable[..., Any],
        example: Mapping[str, Array],
        given: Mapping[str, Any],
        most: int,
    ) -> None:
        # With no symbol it is a plain call, which nothing checks and so nothing may alter.
        self.function = scope.rebound(function) if example else function
        self.example, self.given = example, given
        self.scope, self.most, self.stumbled = scope, most, False
        self.inputs = {k: make(Input(k, a.shape[1:], kind_of(a))) for k, a in example.items()}
        self.discrete = frozenset(name for name, node in self.inputs.items() if node.kind != "f")
        self.depths: list[int] = []

    def follow(self, planned: dict[Node, bool]) -> Any:
        """The result over all the paths that begin with these answers."""
        result, taken = self._run(planned)
        self.depths.append(len(taken))
        deep = len(self.depths) == _EARLY_PATHS and 2 ** min(self.depths) > self.most
        if deep or len(self.depths) > self.most:
            names = frozenset[str]().union(*(condition.inputs for condition in taken))
            raise TooManyPaths("it has too many paths through its `if`s", names)
        answers = list(taken.items())
        while len(answers) > len(planned):
            condition = answers.pop()[0]
            other = self.follow({**dict(answers), condition: False})
            (result,) = joined(condition, result, other) or (Fork(condition, result, other),)
        return result

    def _run(self, planned: dict[Node, bool]) -> tuple[Any, dict[Node, bool]]:
        path = Path(planned, self.example, self.discrete)
        arguments: dict[str, Any] = {name: Symbol(node) for name, node in self.inputs.items()}
        for name, value in self.given.items():
            arguments[name] = self.scope.translated(value) if self.scope.thorough else value
        if "rng" in arguments:
            arguments["rng"] = Generator()
        token = PATH.set(path)
        try:
            result = mapped(thawed(self.function(**arguments)), self._leaf)
            if path.shown:
                path.refuse(AS_TEXT, path.shown)
        except Exception as error:
            self.stumbled |= isinstance(error, TypeError | AttributeError)
            # Plain calls will show whether the fault is the user's.
            result = Unfollowed(f"tracing it raised {type(error).__name__}: {error}")
        finally:
            PATH.reset(token)
        if path.refusal is not None:
            raise path.refusal
        if path.regions:
            raise Unfollowable("it raises an exception within a statement that branches")
        if self.scope.catches:
            nodes = [*path.taken, *(x for x in leaves(result) if isinstance(x, Node))]
            for safe in safeguards(nodes):
                if not path.taken.get(safe):
                    result = Fork(safe, result, Unfollowed("it catches exceptions"))
        return result, path.taken

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Symbol | np.ndarray) and is_symbolic(value):
            return node_of(value)
        if isinstance(value, np.ndarray):
            return np.asarray(value)
        known = isinstance(value, str | int | float | np.generic | range | Node | None)
        if self.inputs and not known and not hasattr(value, "arguments"):
            # A symbol may be hidden inside it.
            PATH.get().refuse(f"it returns a {type(value).__name__}", frozenset(self.inputs))
        return value


def agree(batched: Any, singles: list[Any], rounding: Numbers = 0.0) -> bool:
    """Whether a graph's result in some scenarios is what plain calls gave in each of them, but for
    any `rounding` that it is known to have."""
    ours = leaves(batched)
    if not any(isinstance(leaf, Batch) for leaf in ours) and not all(map(is_numeric, ours)):
        return True  # It is an object that was made without a symbol.
    theirs = [_numbers(single, len(ours)) for single in singles]
    if any(len(own) != len(ours) for own in theirs):
        return False
    for leaf, own in zip(ours, zip(*theirs, strict=True), strict=True):
        many = leaf.array if isinstance(leaf, Batch) else np.asarray(leaf)[None]
        if kind_of(many) != "O" and not _close(many, own, rounding):
            return False
    return True


def _numbers(single: Any, count: int) -> list[Any]:
    if isinstance(single, float) and single != single:
        return [single] * count
    single = thawed(single)
    return leaves(list(single.arguments) if hasattr(single, "arguments") else single)


def _close(many: Array, singles: Sequence[Any], rounding: Numbers) -> bool:
    try:
        plain = np.array(np.broadcast_arrays(*singles), float)
    except (TypeError, ValueError):
        return False
    if plain.shape[1:] != many.shape[1:]:
        return bool(np.isnan(plain).all())
    sizes = np.abs(plain[np.isfinite(plain)])
    typical = np.median(sizes[:_TYPICAL]) if sizes.size else 0.0
    near = np.abs(many - plain) <= _AGREEMENT * (np.abs(plain) + typical) + rounding
    # Where Python has raised, NumPy may have gone on to any value.
    return bool((near & np.isfinite(plain) | (many == plain) | np.isnan(plain)).all())
