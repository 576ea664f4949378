"""Many scenarios' values for a function's arguments, and the parts that they can be split into."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.trace import Batch, is_symbolic
from knightian.trace.graph import size_of

Columns: TypeAlias = dict[str, Array]

# Up to this many scenarios, all are telling. It is also the most levels that are sought.
_FEW = 24
# A column with more numbers than this is searched for its extremes in its first rows only.
_MOST_SEARCHED = 2**17


def item(value: Any) -> Any:
    """One scenario's value: a Python number, a label, or an array that the callee may change."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def spread(value: Any, depth: int) -> Array:
    """The array behind a result, or a list of them, with `depth` scenario axes in front."""
    if isinstance(value, Batch):
        return value.array
    if not is_symbolic(value):
        return np.asarray(value)[(None,) * depth]
    return np.stack(np.broadcast_arrays(*(spread(part, depth) for part in value)), depth)


@dataclass(frozen=True)
class Scenarios:
    """The columns broadcast to `shape`. `where` are the flat positions in hand (`None`: all)."""

    columns: Mapping[str, Array]
    shape: tuple[int, ...]
    where: Array | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Array], depth: int) -> "Scenarios":
        shapes = {(1,) * depth, *(a.shape[:depth] for a in columns.values())}
        return cls(columns, np.broadcast_shapes(*shapes))

    def __len__(self) -> int:
        return size_of(self.shape) if self.where is None else len(self.where)

    @property
    def depth(self) -> int:
        return len(self.shape) if self.where is None else 1

    @property
    def positions(self) -> Array:
        """`where`, spelled out even if it is all of them."""
        return np.arange(len(self)) if self.where is None else self.where

    def flat(self, array: Array) -> Array:
        """An array with this part's scenario axes, as one row for each scenario."""
        own = array.shape[self.depth :]
        lengths = self.shape if self.where is None else (len(self),)
        return np.broadcast_to(array, lengths + own).reshape(len(self), *own)

    def part(self, rows: Array) -> "Scenarios":
        return Scenarios(self.columns, self.shape, rows if self.where is None else self.where[rows])

    def take(self, names: Iterable[str]) -> Columns:
        if self.where is None:
            return {name: self.columns[name] for name in names}
        index, depth = np.unravel_index(self.where, self.shape), len(self.shape)

        def own(array: Array) -> Array:
            if size_of(array.shape[:depth]) == 1:
                return array.reshape(1, *array.shape[depth:])
            return array[tuple(i if n > 1 else 0 for i, n in zip(index, array.shape, strict=False))]

        return {name: own(self.columns[name]) for name in names}

    def first(self, names: Iterable[str]) -> Columns:
        return self.part(np.zeros(1, np.intp)).take(names)

    def rows(self, names: Collection[str]) -> Iterator[dict[str, Any]]:
        """Each scenario's plain values."""
        flat = map(self.flat, self.take(names).values())
        values = [a.tolist() if a.ndim == 1 and a.dtype.kind != "M" else map(item, a) for a in flat]
        rows = zip(*values, strict=True) if values else [()] * len(self)
        return (dict(zip(names, row, strict=True)) for row in rows)

    def codes(self, names: Iterable[str]) -> Array:
        """Numbers from 0 that are equal where these names are, along the axes that they vary on.
        Floats and vectors seldom repeat, so each of those counts as distinct."""
        codes, depth = np.zeros((1,) * self.depth, np.intp), self.depth
        for array in self.take(names).values():
            own, count = np.arange(size_of(array.shape[:depth])), size_of(array.shape[:depth])
            if count > 1 and array.ndim == depth and array.dtype.kind != "f":
                own = _label_codes(array.ravel())
            if count > 1:
                joint = codes * count + own.reshape(array.shape[:depth])
                codes = pd.factorize(joint.ravel())[0].reshape(joint.shape)
        return codes

    def groups(self, codes: Array) -> list["Scenarios"]:
        if not codes.any():
            return [self]
        flat = self.flat(codes)
        order = np.argsort(flat, kind="stable")
        return [self.part(own) for own in np.split(order, np.cumsum(np.bincount(flat))[:-1])]

    def telling(self, names: Iterable[str]) -> "Scenarios":
        """Those in which a graph is most likely to differ from the code that it came from: at each
        level of a discrete input, and at the extremes of the others."""
        if len(self) <= _FEW:
            return self.part(np.arange(len(self)))
        rows, depth = [0, len(self) // 2, len(self) - 1], self.depth
        lengths = self.shape if self.where is None else (len(self),)
        for array in self.take(names).values():
            values, width = array.flat[:_MOST_SEARCHED], size_of(array.shape[depth:])
            if array.dtype.kind not in "biuf" or array.size <= width:
                continue
            places = [values.argmin(), values.argmax()]
            if array.dtype.kind != "f" and values[places[1]] - 1.0 * values[places[0]] < _FEW:
                places = np.unique(values, return_index=True)[1].tolist()
            index = np.unravel_index(np.array(places) // width, array.shape[:depth])
            rows += np.ravel(np.ravel_multi_index(index, lengths)).tolist()
        return self.part(np.unique(rows[: 4 * _FEW]))


def _label_codes(labels: Array) -> Array:
    try:
        return pd.factorize(labels, use_na_sentinel=False)[0]
    except TypeError:  # An option such as a list has no hash, but is the same object everywhere.
        return pd.factorize(np.array([id(label) for label in labels]))[0]
