"""The state as coordinates: a position for each `Choice`, and an `Interval`'s own numbers."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.labels import arranged
from knightian.model.actions import Action, Choice, Interval
from knightian.model.finite import as_array
from knightian.model.functions import Columns
from knightian.model.messages import describe, unknown_name
from knightian.model.scenarios import item, spread
from knightian.model.space import Space
from knightian.trace import is_symbolic

# Arithmetic may miss a bound, a whole number or an option by this share of its size.
_ROUNDING = 1e-9
# A state that was worked out may miss a listed one by a few units in the last place.
_ROUNDINGS = 4


def columns_of(space: Space, coordinates: Array) -> Columns:
    """What the user's functions get for these rows of states or actions."""
    return {k: own.column(coordinates[:, space.slices[k]]) for k, own in space.actions.items()}


def _key(label: Any) -> Hashable:
    """A list or an array names the tuple with the same items."""
    if isinstance(label, tuple | list) or (isinstance(label, np.ndarray) and label.ndim):
        return tuple(map(_key, label))
    return item(label[()] if isinstance(label, np.ndarray) else label)


class _Options:
    """Finds values among a `Choice`'s options. One that is not there has the position −1."""

    def __init__(self, name: str, choice: Choice) -> None:
        try:
            self.positions = {_key(option): i for i, option in enumerate(choice.options)}
        except TypeError:
            raise InputError(
                f"The options of the state {name!r} must be labels, numbers or tuples of them."
            ) from None
        values = choice.column(np.arange(len(choice.options))[:, None])
        self.numeric = values.dtype.kind != "O"
        if self.numeric:
            self.order = np.argsort(values)
            self.sorted = values[self.order].astype(float)

    def one(self, label: Any) -> int:
        if self.numeric and isinstance(label, float):
            return int(self.many(np.array([label]))[0])
        try:
            return self.positions.get(_key(label), -1)
        except TypeError:
            return -1

    def many(self, values: Array) -> Array:
        if not self.numeric or values.dtype.kind not in "biuf":
            return np.array([self.one(x) for x in values.flat], np.intp).reshape(values.shape)
        known = self.sorted
        nearest = np.searchsorted(known[1:] / 2 + known[:-1] / 2, values)
        slack = _ROUNDING * (np.diff(known).min() if len(known) > 1 else 1.0)
        close = np.abs(values - known[nearest]) <= slack + _ROUNDINGS * np.spacing(
            np.abs(known[nearest])
        )
        return np.where(close, self.order[nearest], -1)

    def traced(self, value: Any, depth: int) -> Array:
        """The positions of a label whose parts may differ between scenarios."""
        if not is_symbolic(value):
            return np.full((1,) * depth, self.one(value))
        if isinstance(value, tuple | list):
            parts = np.broadcast_arrays(*(spread(part, depth) for part in value))
        elif (array := spread(value, depth)).ndim == depth:
            return self.many(array)
        else:
            parts = tuple(np.moveaxis(array, depth, 0))
        codes, labels = pd.MultiIndex.from_arrays([part.ravel() for part in parts]).factorize()
        return np.array([self.one(label) for label in labels])[codes].reshape(parts[0].shape)


class States:
    def __init__(self, state: Mapping[str, Action]) -> None:
        for name, own in state.items():
            if not isinstance(own, Choice | Interval) or getattr(own, "mixed", False):
                raise InputError(f"The state {name!r} must be a kn.Choice or a kn.Interval.")
            if not np.isfinite([own.low, own.high]).all() or len(own.matrix):
                raise InputError(f"The state {name!r} needs finite bounds, and no constraints.")
        self.space = space = Space(state)
        self.names, self.size = list(state), space.size
        self.continuous = ~space.integer & (space.high > space.low)
        self._options = {k: _Options(k, own) for k, own in state.items() if isinstance(own, Choice)}

    def is_label(self, name: str, value: Any) -> bool:
        return name in self._options and self._options[name].one(value) >= 0

    def coordinates(self, name: str, value: Any, depth: int) -> list[Array]:
        """A function's result for one state, as an array with `depth` axes for each coordinate."""
        if name in self._options:
            return [self._options[name].traced(value, depth)]
        own = self.space.actions[name]
        if own.axes and not is_symbolic(value):
            value = arranged(value, own.axes, f"the state {name!r}")
        elif isinstance(value, Mapping) and own.names:
            value = [value[label] for label in own.names]
        array = spread(value, depth)
        if array.dtype.kind not in "biuf" or np.prod(array.shape[depth:]) != len(own.low):
            wanted = f"{len(own.low)} numbers" if own.shape else "a number"
            found = array.flat[0] if array.size == 1 else f"the shape {array.shape[depth:]}"
            raise InputError(f"The next {name!r} must be {wanted}, not {item(found)!r}.")
        return list(np.moveaxis(array.reshape(*array.shape[:depth], -1), -1, 0))

    def admitted(self, j: int, x: Array) -> tuple[Array, Array | None]:
        """The j-th coordinate moved onto the states, and where it was outside them, if anywhere."""
        low, high = self.space.low[j], self.space.high[j]
        whole = self.space.integer[j]
        if (x.dtype.kind != "f" or not whole) and low <= x.min() and x.max() <= high:
            return x, None
        moved = np.clip(np.nan_to_num(np.round(x) if whole else x), low, high)
        slack = _ROUNDING * (1.0 if whole else np.abs(moved) + min(high - low, 1.0))
        outside = ~(np.abs(moved - x) <= slack)
        return moved, outside if outside.any() else None

    def owner(self, j: int) -> str:
        return next(name for name, own in self.space.slices.items() if own.start <= j < own.stop)

    def allowed(self, name: str) -> str:
        """The values that a state may take, for an error message."""
        own = self.space.actions[name]
        if isinstance(own, Choice):
            shown = ", ".join(map(repr, own.options[:8]))
            return f"one of {shown}{', …' * (len(own.options) > 8)}"
        kind = "a whole number" if own.integer else "a number"
        return f"{kind} from {own.low.min():g} to {own.high.max():g}"

    def named(self, start: Any) -> dict[str, Any]:
        """A lone state need not be named."""
        if hasattr(start, "keys"):
            return dict(start)
        if len(self.names) != 1:
            raise InputError(f"start must be a mapping with a value for each of {self.names}.")
        return {self.names[0]: start}

    def read(self, given: Mapping[str, Any], verb: str) -> Array:
        """The user's states as coordinates along the last axis. Arrays in, arrays out."""
        for name in given:
            if name not in self.names:
                raise unknown_name(f"{verb} got", name, self.names)
        if missing := [name for name in self.names if name not in given]:
            raise InputError(f"{verb} needs a value for {', '.join(map(repr, missing))}.")
        parts = [own for name in self.names for own in self._read(name, given[name], verb)]
        try:
            return np.stack(np.broadcast_arrays(*parts), -1).astype(float) if parts else np.empty(0)
        except ValueError:
            shapes = [part.shape for part in parts]
            raise InputError(f"The arrays do not have one length: {shapes}.") from None

    def _read(self, name: str, value: Any, verb: str) -> list[Array]:
        own, shown = self.space.actions[name], value
        if name in self._options:
            options = self._options[name]
            several = np.iterable(value) and not isinstance(value, str | tuple)
            if several and not self.is_label(name, value):
                shown = np.fromiter(value, object) if isinstance(value, list) else as_array(value)
                parts = [options.many(shown)]
            else:
                parts = [np.array(options.one(value))]
        else:
            parts = [np.array(np.nan)]
            with suppress(TypeError, ValueError):
                shown = np.asarray(arranged(value, own.axes, name) if own.axes else value, float)
                lead = shown.shape[: shown.ndim - len(own.shape)]
                parts = list(np.moveaxis(shown.reshape(*lead, len(own.low)), -1, 0))
        found = []
        for j, part in enumerate(parts, self.space.slices[name].start):
            part, outside = self.admitted(j, part) if part.size else (part, None)
            if outside is not None:
                first = shown[outside][0] if outside.ndim else value
                raise InputError(
                    f"{verb} has {describe({name: first})}, but it must be {self.allowed(name)}."
                )
            found.append(part)
        return found
