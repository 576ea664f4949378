"""The only caller of the user's code: binds arguments by name and runs many scenarios at once."""

import difflib
import dis
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from knightian.backend import Array, forced, namespace
from knightian.errors import InputError, KnightianError
from knightian.model.batch import (
    Batch,
    BranchError,
    Generator,
    UnbatchableError,
    lift,
    proving,
    spread,
)
from knightian.model.shapes import AFFINE, UNKNOWN, Shape

Columns: TypeAlias = dict[str, Array]
# How a function runs on many scenarios, fastest first. "branched" makes one batched call for each
# path through its `if`s, and "grouped" one for each label or whole number, which may be a key.
_Mode: TypeAlias = Literal["batched", "branched", "grouped", "traced", "loop"]
_MODES: tuple[_Mode, ...] = ("batched", "branched", "grouped", "traced", "loop")
_MOST_BRANCHES = 64


class Piece(NamedTuple):
    """What one call returned, and for which of the flattened scenarios (`None`: all)."""

    where: Array | None
    result: Any


class _Looped(Sequence[Piece]):
    """A piece for each scenario, made only if it is asked for."""

    def __init__(self, results: list[Any]) -> None:
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return Piece(index, self.results[index])


class Function:
    """A user's function for one scenario, with the names that it takes."""

    def __init__(
        self, call: Callable[..., Any], names: Sequence[str], role: str, parts: Sequence[Any] = ()
    ) -> None:
        """`parts` are the user's own functions, if `call` only composes them."""
        self.call, self.names, self.role = call, tuple(names), role
        self._modes: dict[tuple[Any, ...], _Mode] = {}
        codes = [part.__code__ for part in parts or [call] if hasattr(part, "__code__")]
        # `~` negates NumPy's booleans, but turns Python's into −1 and −2.
        self.inverts = any(
            step.opname == "UNARY_INVERT" for code in codes for step in dis.get_instructions(code)
        )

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
        """Whether it has had to be run one scenario at a time."""
        return "loop" in self._modes.values()

    @property
    def tried(self) -> bool:
        """Whether it has been run on many scenarios, so that `loops` means something."""
        return bool(self._modes)

    def one(self, arguments: Mapping[str, Any]) -> Any:
        """The result for one scenario. An exception comes back with that scenario."""
        try:
            return self._attempt(arguments)
        except KnightianError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.role} raised {type(error).__name__}: {error}, at {describe(arguments)}."
            ) from error

    def _attempt(self, arguments: Mapping[str, Any]) -> Any:
        """Python's numbers first, and NumPy's for code that needs their methods or their ∞."""
        if not self.inverts:
            try:
                result = self.call(**arguments)
                if not isinstance(result, complex):
                    return result
            except (ArithmeticError, AttributeError):
                pass
        return self.call(
            **{k: np.float64(v) if type(v) is float else v for k, v in arguments.items()}
        )

    def numbers(self, columns: Mapping[str, Array], depth: int) -> Array:
        """The results as one array, whose scenario axes broadcast against the columns'.

        Where plain Python overflows or leaves a function's domain, the result is NaN.
        """
        scenarios = _scenarios(self._own(columns), depth)
        pieces = self.pieces(columns, depth, forgiving=True)
        if pieces[0].where is None:
            return self._numeric(spread(pieces[0].result, depth))
        if isinstance(pieces, _Looped):
            flat = self._numeric(pieces.results)
        else:
            parts = [self._numeric(spread(piece.result, 1)) for piece in pieces]
            flat = np.empty((int(np.prod(scenarios)), *parts[0].shape[1:]))
            for piece, part in zip(pieces, parts, strict=True):
                flat[piece.where] = part
        return flat.reshape(scenarios + flat.shape[1:])

    def _numeric(self, result: Any) -> Array:
        if namespace(result) is not np:
            return result.astype(float)
        try:
            array = np.asarray(result)
            if array.dtype.kind in "biuf" or not any(
                x is None or type(x) is str for x in array.flat
            ):
                return array.astype(float, copy=False)
        except (TypeError, ValueError):
            pass
        raise InputError(f"{self.role} must return a number for every scenario.")

    def _own(self, columns: Mapping[str, Array]) -> Columns:
        return {name: columns[name] for name in self.names if name != "rng"}

    def pieces(
        self,
        columns: Mapping[str, Array],
        depth: int,
        *,
        forgiving: bool = False,
        draws: tuple[np.random.SeedSequence, int] | None = None,
    ) -> Sequence[Piece]:
        """Run every scenario, in the fastest way that gives what a loop would.

        A simulator also gets `draws`: its seed and the number of scenarios.
        """
        columns = self._own(columns)
        if namespace(*columns.values()) is not np:
            return self._compiled(columns, depth)
        scenarios = (draws[1],) if draws else _scenarios(columns, depth)
        fixed = {k: _item(v[(0,) * depth]) for k, v in columns.items() if max(v.shape[:depth]) == 1}
        varying = {k: v for k, v in columns.items() if k not in fixed}
        run = _Run(self, fixed, varying, scenarios, forgiving, draws)
        if not varying and not draws:
            return [Piece(None, run.loop()[0].result)]
        key = (*varying, forced())
        known = self._modes.get(key)
        # A simulator's mode sets its stream of numbers, so it cannot depend on earlier calls.
        first = "loop" if forced() == "loop" else "batched" if draws else known or "batched"
        for mode in _MODES[_MODES.index(first) : -1]:
            try:
                pieces: list[Piece] = getattr(run, mode)()
                if mode == known or draws or run.agrees(pieces):
                    self._modes[key] = mode
                    return pieces
            except Exception:  # The loop will show whether the fault is the user's.
                continue
        if np.prod(scenarios) > 32:
            self._modes[key] = "loop"
        return run.loop()

    def _compiled(self, columns: Columns, depth: int) -> list[Piece]:
        try:
            return [Piece(None, self.call(**{k: _wrap(v, depth) for k, v in columns.items()}))]
        except Exception:
            return [Piece(None, Batch(_vmap(self.call, columns, depth), depth))]

    def prove(self, columns: Mapping[str, Array], depth: int, actions: Collection[str]) -> Shape:
        """What the function's operations show about its shape in these arguments."""
        arguments = {
            name: Batch(array, depth, AFFINE) if name in actions else _wrap(array, depth)
            for name, array in self._own(columns).items()
        }
        try:
            with proving():
                result = lift(self.call(**arguments))
        except Exception:
            return UNKNOWN
        proof = result.proof if isinstance(result, Batch) else None
        return AFFINE if proof is None else proof


class _Run:
    """One call of a function on many scenarios, in any of the modes."""

    def __init__(
        self,
        function: Function,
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
        return self.function.call(**self.fixed, **arguments, **extra)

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
                k: _item(a[where[0]]) if k in keys else Batch(a[own], 1) for k, a in flat.items()
            }
            try:
                pieces.append(Piece(where, self._call(arguments, rng, len(where))))
            except BranchError as branch:
                # A simulator would draw afresh, and so forget why it took the branch.
                if rng is not None or len(pieces) + len(waiting) > _MOST_BRANCHES:
                    raise
                waiting += [where[branch.args[0]], where[~branch.args[0]]]
        return pieces

    def traced(self) -> list[Piece]:
        """For code written in `jax.numpy`, which takes no wrapper of ours."""
        if "jax" not in sys.modules or self.seed is not None or not self.forgiving:
            raise UnbatchableError
        result = _vmap(lambda **own: self._call(own, None, 0), self.varying, self.depth)
        return [Piece(None, Batch(np.asarray(result), self.depth))]

    def loop(self) -> Sequence[Piece]:
        flat, rng = self._flat(), self._rng()
        fixed = self.fixed if rng is None else {**self.fixed, "rng": rng}
        columns = [a.tolist() if a.ndim == 1 else map(_item, a) for a in flat.values()]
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
        return _Looped(results)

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
                    self.fixed | {k: _item(_at(a, index)) for k, a in self.varying.items()}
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
        return [leaf for item in result if item is not None for leaf in _leaves(item)]
    return [lift(result)]


def _at(array: Array, index: Iterable[Any]) -> Any:
    return array[tuple(min(i, size - 1) for i, size in zip(index, array.shape, strict=False))]


def _item(value: Any) -> Any:
    """One scenario's value: a Python number, a label, or an array that the callee may change."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _wrap(array: Array, depth: int) -> Any:
    plain = isinstance(array, np.ndarray) and array.dtype.kind != "f"
    return _item(array[(0,) * depth]) if plain and array.size == 1 else Batch(array, depth)


def _scenarios(columns: Columns, depth: int) -> tuple[int, ...]:
    return np.broadcast_shapes((1,) * depth, *(a.shape[:depth] for a in columns.values()))


def _vmap(call: Callable[..., Any], columns: Columns, depth: int) -> Array:
    import jax

    def mapped(arguments: Columns) -> Array:
        return jax.numpy.asarray(call(**arguments))

    scenarios = _scenarios(columns, depth)
    full = {
        name: jax.numpy.broadcast_to(a, scenarios + a.shape[depth:]).reshape(-1, *a.shape[depth:])
        for name, a in columns.items()
    }
    result = jax.vmap(mapped)(full)
    return result.reshape(scenarios + result.shape[1:])


def describe(scenario: Mapping[str, Any]) -> str:
    """A scenario, for an error message."""

    def show(value: Any) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            return np.array2string(value, precision=6, threshold=8, separator=", ")
        return f"{value:.6g}" if isinstance(value, float) else repr(_item(value))

    return ", ".join(f"{k}={show(v)}" for k, v in scenario.items() if k != "rng") or "every call"


def unknown_name(context: str, name: str, known: Collection[str]) -> InputError:
    """The error for a name that nothing defines."""
    shown = [k for k in known if not k.startswith("_")]
    near = difflib.get_close_matches(str(name), shown, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(
        f"{context} {name!r}, which is not a known name here.{hint} "
        f"The known names are: {', '.join(shown) or 'none'}."
    )
