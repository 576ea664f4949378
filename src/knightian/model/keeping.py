"""Copies of the user's functions and data as they are now, for work that is done later.

What is too large to copy is watched through a checksum, or if it is vast a sample of its numbers.
"""

import copy
import marshal
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array

# The most numbers that are copied from one array, and from all: about 3 ms of work.
_MOST_EACH, _MOST_IN_ALL = 2**18, 2**21
# Up to this many numbers of a larger array are summed in as long. Beyond, so many are sampled.
_MOST_SUMMED, _SAMPLED = 2**22, 2**12
# A checksum has this prime number of sums, so that it also tells where in a row a number is.
_SUMS = 1021
# Containers and objects are looked into this deep, and no further into a large structure.
_DEEPEST, _MOST_OBJECTS = 12, 10_000
_PLAIN = (str, bytes, int, float, complex, np.generic, type(None), type, Enum, range)
_PANDAS = (pd.Series, pd.DataFrame)


def fingerprint(value: Any) -> Hashable:
    """Something that differs once data have been changed in place, in however few cells."""
    if isinstance(value, np.ndarray):
        return value.shape, _checksum(np.asarray(value))
    if isinstance(value, _PANDAS):
        return _frame_print(value.to_frame() if value.ndim == 1 else value)
    if type(value) is dict:
        return tuple(value), fingerprint(list(value.values()))
    if type(value) in (list, tuple):
        flat = set(map(type, value)) <= {int, float, str}
        return hash(marshal.dumps(value, 2)) if flat else tuple(map(fingerprint, value))
    return repr(value) if isinstance(value, _PLAIN) else None


def glimpse(value: Any, most: int = _MOST_SUMMED) -> Hashable:
    """The fingerprint of data, or of a sample of them if there are over `most`."""
    if value.size <= most:
        return fingerprint(value)
    if isinstance(value, _PANDAS):
        return value.shape, fingerprint(value.iloc[:: 1 + len(value) // _SAMPLED])
    # Even steps would keep time with the rows, and miss whole columns.
    places = np.r_[0, np.random.default_rng(0).integers(value.size, size=_SAMPLED), -1]
    return value.shape, fingerprint(value[np.unravel_index(places % value.size, value.shape)])


def _checksum(array: Array) -> int:
    if array.size <= _SUMS or array.dtype.kind not in "biuf" or array.itemsize > 8:
        return hash(array.tobytes())
    words = array.ravel("K").view(f"u{array.itemsize}")
    whole = len(words) // _SUMS * _SUMS
    sums = words[:whole].reshape(-1, _SUMS).sum(0, np.uint64)
    return hash(sums.tobytes() + words[whole:].tobytes())


def _frame_print(frame: pd.DataFrame) -> Hashable:
    numeric = np.array([kind.kind in "biuf" for kind in frame.dtypes], bool)
    numbers = (frame if numeric.all() else frame.iloc[:, numeric]).to_numpy(float, na_value=np.nan)
    others = [_column_print(frame.iloc[:, i]) for i in np.flatnonzero(~numeric)]
    return frame.shape, tuple(frame.columns), _checksum(numbers), *others


def _column_print(column: pd.Series) -> Hashable:
    try:
        codes, labels = pd.factorize(column)
    except TypeError:  # Cells that hold lists or arrays.
        return fingerprint(column.tolist())
    return _checksum(codes), fingerprint(labels.tolist())


def _is_installed(module: str | None) -> bool:
    """Whether a module is a library's, whose state is not the user's to change."""
    package = (module or "").partition(".")[0]
    place = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in (*sys.stdlib_module_names, "knightian") or "-packages" in place


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def can_change(label: Any) -> bool:
    return not isinstance(label, _PLAIN)


def original(function: Any) -> Any:
    """The user's own function, of which this may be a copy."""
    return getattr(function, "_knightian_original", function)


class Keeper:
    """Copies each object once, so that what was shared is still shared."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._watched: list[tuple[Any, Hashable]] = []
        self._room = _MOST_IN_ALL

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, ()

    @property
    def watches(self) -> bool:
        return bool(self._watched)

    @property
    def disturbed(self) -> bool:
        """Whether something that was too large to copy is seen to have changed."""
        return any(glimpse(value) != before for value, before in self._watched)

    @property
    def labelled(self) -> list[Any]:
        """The Series and frames that have been met."""
        return [value for value, _ in self._copies.values() if isinstance(value, _PANDAS)]

    def substitute(self, value: Any, other: Any) -> None:
        self._copies[id(value)] = value, other

    def leave(self, labels: Iterable[Any]) -> None:
        """Code may know these by their identity, so they are never copied."""
        self._copies |= {id(x): (x, x) for x in labels if can_change(x)}

    def kept(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if id(value) not in self._copies:
            # Until its copy is ready, something that holds itself holds the original.
            self._copies[id(value)] = value, value
            if isinstance(value, (np.ndarray, *_PANDAS)):
                self._copies[id(value)] = value, self._data(value)
            elif depth < _DEEPEST and len(self._copies) < _MOST_OBJECTS:
                self._copies[id(value)] = value, self._copied(value, depth + 1)
        return self._copies[id(value)][1]

    def _data(self, value: Any) -> Any:
        plain = type(value) is np.ndarray
        # An axis along which the numbers repeat must not be written out.
        own = value[(*(slice(None if n else 1) for n in value.strides), ...)] if plain else value
        if own.size > min(_MOST_EACH, self._room):
            self._watched.append((value, glimpse(value)))
            return value
        self._room -= own.size
        if not plain:
            return value.copy()
        return (
            value.copy("K") if own.size == value.size else np.broadcast_to(own.copy(), value.shape)
        )

    def _copied(self, value: Any, depth: int) -> Any:
        kept = partial(self.kept, depth=depth)
        if type(value) in (list, tuple, set):
            return type(value)(map(kept, value) if len(value) <= _MOST_OBJECTS else value)
        if isinstance(value, dict):
            other = copy.copy(value)
            if len(value) <= _MOST_OBJECTS:
                other.clear()
                for key, item in value.items():
                    other[key] = kept(item)
            return other
        if isinstance(value, partial):
            return partial(kept(value.func), *kept(value.args), **kept(value.keywords))
        if isinstance(value, MethodType):
            return MethodType(kept(value.__func__), kept(value.__self__))
        if isinstance(value, FunctionType):
            # Code that was run by `exec` belongs to no module.
            own = value.__module__ == "builtins" or not _is_installed(value.__module__)
            return self._function(value, depth) if own else value
        frozen = type(value).__module__.startswith("scipy.") and hasattr(value, "kwds")
        own = type(value).__name__ == "SimpleNamespace" or not _is_installed(type(value).__module__)
        if not (frozen or own) or not hasattr(value, "__dict__"):
            return value
        try:
            other = copy.copy(value)
        except (TypeError, RecursionError, copy.Error):
            return value
        if other is not value:
            vars(other).update({name: kept(item) for name, item in vars(value).items()})
        return other

    def _function(self, function: FunctionType, depth: int) -> FunctionType:
        names, space = set(_names(function.__code__)), dict(function.__globals__)
        cells = tuple(CellType() for _ in function.__closure__ or ())
        other = FunctionType(function.__code__, space, function.__name__, None, cells)
        self._copies[id(function)] = function, other

        def kept(value: Any) -> Any:
            if not isinstance(value, ModuleType) or _is_installed(value.__name__):
                return self.kept(value, depth)
            module = ModuleType(value.__name__)
            vars(module).update(vars(value))
            vars(module).update(
                {k: self.kept(vars(value)[k], depth) for k in names & vars(value).keys()}
            )
            return module

        space.update({name: kept(space[name]) for name in names & space.keys()})
        for cell, old in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The name may have no value yet.
                cell.cell_contents = kept(old.cell_contents)
        other.__defaults__, other.__kwdefaults__ = map(
            kept, (function.__defaults__, function.__kwdefaults__)
        )
        vars(other).update(vars(function), _knightian_original=original(function))
        return other
