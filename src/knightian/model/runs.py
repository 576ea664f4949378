"""The ways of running a function for one scenario on many, and the check that they agree."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.batch import (
    Batch,
    Generator,
    UnbatchableError,
    fork,
    lift,
)

Columns: TypeAlias = dict[str, Array]
# How a function runs on many scenarios, fastest first. "branched" makes one batched call for each
# path through its `if`s, and "grouped" one for each label or whole number, which may be a key.
Mode: TypeAlias = Literal["batched", "branched", "grouped", "traced", "loop"]
MODES: tuple[Mode, ...] = ("batched", "branched", "grouped", "traced", "loop")
_MOST_BRANCHES = 64


class Caller(Protocol):
    call: Callable[..., Any]
    inverts: bool

    def one(self, arguments: Mapping[str, Any]) -> Any: ...


class Piece(NamedTuple):
    """What one call returned, and for which of the flattened scenarios (`None`: all)."""

    where: Array | None
    result: Any


class Looped(Sequence[Piece]):
    """A piece for each scenario, made only if it is asked for."""

    def __init__(self, results: list[Any]) -> None:
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return Piece(index, self.results[index])


class Run:
    """One call of a function on many scenarios, in any of the modes."""

    def __init__(
        self,
        function: Caller,
        fixed: dict[str, Any],
        varying: Columns,
        scenarios: tuple[int, ...],
        forgiving: bool,
        draws: tuple[np.random.SeedSequence, int] | None,
    ) -> None:
        self.function, self.fixed, self.varying = function, fixed, varying
        self.scenarios, self.forgiving = scenarios, forgiving
        self._plain_groups = False
        self.seed = draws[0] if draws else None
        self.depth, self.count = len(scenarios), int(np.prod(scenarios))

    def _flat(self) -> Columns:
        return {
            name: np.broadcast_to(a, self.scenarios + a.shape[self.depth :]).reshape(
                self.count, *a.shape[self.depth :]
            )
            for name, a in self.varying.items()
        }

    def _rng(self) -> np.random.Generator | None:
        return None if self.seed is None else np.random.default_rng(self.seed)

    def _call(self, arguments: dict[str, Any], rng: Any, count: int) -> Any:
        extra = {} if rng is None else {"rng": Generator(rng, count)}
        fork.set(None)
        result = self.function.call(**self.fixed, **arguments, **extra)
        if fork.get() is not None:  # The code caught the refusal, and went on as if it knew.
            raise UnbatchableError
        return result

    def batched(self) -> list[Piece]:
        wrapped = {name: Batch(a, self.depth) for name, a in self.varying.items()}
        return [Piece(None, self._call(wrapped, self._rng(), self.count))]

    def grouped(self) -> list[Piece]:
        flat, rng = self._flat(), self._rng()
        keys = [name for name, a in flat.items() if a.ndim == 1 and a.dtype.kind != "f"]
        codes = np.zeros(self.count, np.intp)
        for name in keys:
            own, levels = pd.factorize(flat[name])
            codes = pd.factorize(codes * len(levels) + own)[0]
        if not keys or (len(keys) < len(flat) and codes.max() > 16 + self.count // 16):
            raise UnbatchableError
        self._plain_groups = len(keys) == len(flat)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return [piece for where in groups for piece in self._paths(flat, keys, where, rng)]

    def branched(self) -> list[Piece]:
        return self._paths(self._flat(), [], np.arange(self.count), self._rng())

    def _paths(self, flat: Columns, keys: list[str], where: Array, rng: Any) -> list[Piece]:
        pieces, waiting = [], [where]
        while waiting:
            where = waiting.pop()
            own = slice(None) if len(where) == self.count and not keys else where
            arguments = {
                k: item(a[where[0]]) if k in keys else Batch(a[own], 1) for k, a in flat.items()
            }
            try:
                pieces.append(Piece(where, self._call(arguments, rng, len(where))))
            except Exception:
                alike, crowded = fork.get(), len(pieces) + len(waiting) > _MOST_BRANCHES
                # A simulator would draw afresh, and so forget why it took the branch.
                if alike is None or rng is not None or crowded:
                    raise
                waiting += [where[~alike], where[alike]]
        return pieces

    def traced(self) -> list[Piece]:
        """For code written in `jax.numpy`, which takes no wrapper of ours."""
        if "jax" not in sys.modules or self.seed is not None or not self.forgiving:
            raise UnbatchableError
        result = vmap(lambda **own: self._call(own, None, 0), self.varying, self.depth)
        return [Piece(None, Batch(np.asarray(result), self.depth))]

    def loop(self) -> Sequence[Piece]:
        flat, rng = self._flat(), self._rng()
        fixed = self.fixed if rng is None else {**self.fixed, "rng": rng}
        columns = [a.tolist() if a.ndim == 1 else map(item, a) for a in flat.values()]
        call, names, results = self.function.call, tuple(flat), []
        careful = self.function.inverts or rng is not None
        for row in zip(*columns, strict=True) if columns else [()] * self.count:
            arguments = dict(zip(names, row, strict=True), **fixed)
            try:
                result = None if careful else call(**arguments)
            except Exception:
                result = None
            results.append(
                self._one(arguments) if result is None or type(result) is complex else result
            )
        return Looped(results)

    def _one(self, arguments: dict[str, Any]) -> Any:
        try:
            return self.function.one(arguments)
        except InputError as error:
            cause = error.__cause__
            domain = "math domain" in str(cause) or str(cause).startswith("expected a ")
            if self.forgiving and (isinstance(cause, ArithmeticError) or domain):
                return np.nan
            raise

    def agrees(self, pieces: list[Piece]) -> bool:
        """Compare a few scenarios with plain calls, for code that asks what type it was given."""
        for where, result in (pieces[0], pieces[-1]):
            size = self.count if where is None else len(where)
            for place in {0, size // 2, size - 1}:
                index = np.unravel_index(place if where is None else where[place], self.scenarios)
                single = self._one(
                    self.fixed | {k: item(_at(a, index)) for k, a in self.varying.items()}
                )
                own = index if where is None else (place,)
                for many, one in zip(_leaves(result), _leaves(single), strict=True):
                    if isinstance(many, Batch) and not _close(_at(many.array, own), one):
                        return False
                    if np.isscalar(many) and not _close(many, one):
                        return False
                    # Some other object may have swallowed a batch, and cannot be looked into.
                    opaque = not (np.isscalar(many) or hasattr(many, "ndim") or type(many) is range)
                    if opaque and size > 1 and not self._plain_groups:
                        return False
        return True


def _close(many: Any, one: Any) -> bool:
    if np.shape(many) != np.shape(one):
        return False
    if np.asarray(many).dtype.kind not in "biuf":
        return bool(np.all(many == one))
    return bool(np.all(np.isclose(many, one, rtol=1e-7, atol=1e-13) | np.isnan(one * 1.0)))


def _leaves(result: Any) -> list[Any]:
    """The numbers in a result, which may be a distribution or hold several values."""
    if hasattr(result, "kwds"):
        result = [*result.args, *result.kwds.values()]
    elif hasattr(result, "arguments"):
        result = result.arguments
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [leaf for each in result if each is not None for leaf in _leaves(each)]
    return [lift(result)]


def _at(array: Array, index: Iterable[Any]) -> Any:
    return array[tuple(min(i, size - 1) for i, size in zip(index, array.shape, strict=False))]


def item(value: Any) -> Any:
    """One scenario's value: a Python number, a label, or an array that the callee may change."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def wrap(array: Array, depth: int) -> Any:
    plain = isinstance(array, np.ndarray) and array.dtype.kind != "f"
    return item(array[(0,) * depth]) if plain and array.size == 1 else Batch(array, depth)


def scenario_shape(columns: Columns, depth: int) -> tuple[int, ...]:
    return np.broadcast_shapes((1,) * depth, *(a.shape[:depth] for a in columns.values()))


def vmap(call: Callable[..., Any], columns: Columns, depth: int) -> Array:
    import jax

    def mapped(arguments: Columns) -> Array:
        return jax.numpy.asarray(call(**arguments))

    scenarios = scenario_shape(columns, depth)
    full = {
        name: jax.numpy.broadcast_to(a, scenarios + a.shape[depth:]).reshape(-1, *a.shape[depth:])
        for name, a in columns.items()
    }
    result = jax.vmap(mapped)(full)
    return result.reshape(scenarios + result.shape[1:])
