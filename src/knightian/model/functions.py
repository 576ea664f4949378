"""The only caller of the user's code: binds arguments by name and runs many scenarios at once."""

import difflib
import dis
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from knightian.backend import Array, forced, namespace
from knightian.errors import InputError, KnightianError
from knightian.model.batch import (
    Batch,
    lift,
    proving,
    spread,
)
from knightian.model.runs import MODES, Looped, Mode, Piece, Run, item, scenario_shape, vmap, wrap
from knightian.model.runs import Columns as Columns
from knightian.model.shapes import AFFINE, UNKNOWN, Shape


class Function:
    """A user's function for one scenario, with the names that it takes."""

    def __init__(
        self, call: Callable[..., Any], names: Sequence[str], role: str, parts: Sequence[Any] = ()
    ) -> None:
        """`parts` are the user's own functions, if `call` only composes them."""
        self.call, self.names, self.role = call, tuple(names), role
        self._modes: dict[tuple[Any, ...], Mode] = {}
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
        scenarios = scenario_shape(self._own(columns), depth)
        pieces = self.pieces(columns, depth, forgiving=True)
        if pieces[0].where is None:
            return self._numeric(spread(pieces[0].result, depth))
        if isinstance(pieces, Looped):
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
        scenarios = (draws[1],) if draws else scenario_shape(columns, depth)
        fixed = {k: item(v[(0,) * depth]) for k, v in columns.items() if max(v.shape[:depth]) == 1}
        varying = {k: v for k, v in columns.items() if k not in fixed}
        run = Run(self, fixed, varying, scenarios, forgiving, draws)
        if not varying and not draws:
            return [Piece(None, run.loop()[0].result)]
        key = (*varying, forced())
        known = self._modes.get(key)
        # A simulator's mode sets its stream of numbers, so it cannot depend on earlier calls.
        first = "loop" if forced() == "loop" else "batched" if draws else known or "batched"
        for mode in MODES[MODES.index(first) : -1]:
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
            return [Piece(None, self.call(**{k: wrap(v, depth) for k, v in columns.items()}))]
        except Exception:
            return [Piece(None, Batch(vmap(self.call, columns, depth), depth))]

    def prove(self, columns: Mapping[str, Array], depth: int, actions: Collection[str]) -> Shape:
        """What the function's operations show about its shape in these arguments."""
        arguments = {
            name: Batch(array, depth, AFFINE) if name in actions else wrap(array, depth)
            for name, array in self._own(columns).items()
        }
        try:
            with proving():
                result = lift(self.call(**arguments))
        except Exception:
            return UNKNOWN
        proof = result.proof if isinstance(result, Batch) else None
        return AFFINE if proof is None else proof


def describe(scenario: Mapping[str, Any]) -> str:
    """A scenario, for an error message."""

    def show(value: Any) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            return np.array2string(value, precision=6, threshold=8, separator=", ")
        return f"{value:.6g}" if isinstance(value, float) else repr(item(value))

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
