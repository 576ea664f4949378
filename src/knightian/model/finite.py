"""Variables that are given as points: `Finite`, `Draws`, and tables joined to earlier names."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import log_weights, normalise
from knightian.errors import InputError
from knightian.model.functions import Columns, describe
from knightian.model.laws import Table
from knightian.trace import is_symbolic


def as_array(values: Any) -> Array:
    """Numbers in double precision, and anything else as the objects that they are."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.fromiter(values, object)
    if array.dtype.kind == "f":
        return array.astype(float, copy=False)
    if array.dtype.kind in "iu":
        return array.astype(np.int64, copy=False)
    return array if array.dtype.kind in "bOM" else np.asarray(values, dtype=object)


def read_sample(data: Any) -> Any:
    """The reader's record of a table of draws, or `None` if the data is not a table."""
    if isinstance(data, np.ndarray | pd.Series | range):
        return None
    from knightian.readers import as_sample, read_draws

    paths = isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike)
    return read_draws(data) if paths else as_sample(data)


class Finite:
    """Exactly these points, along the first axis, with equal weights unless given."""

    def __init__(self, values: Any, weights: Any = None) -> None:
        self.arguments = (values, weights)
        self.sample: Any = None
        if is_symbolic(self.arguments):  # Inside a traced function the numbers come later.
            return
        self.sample = read_sample(values)
        # A frame's named index can be asked for by name, but is no part of a row's vector.
        self._index = values.index.names if isinstance(values, pd.DataFrame) else ()
        if self.sample is not None:
            count = len(next(iter(self.sample.columns.values())))
        else:
            values = list(values) if isinstance(values, range | set | frozenset) else values
            self._values = as_array(values)[None]
            if self._values.ndim == 1:
                raise InputError(f"{type(self).__name__} needs a sequence of points, not one.")
            count = len(values)
        self._logw = log_weights(weights, count)[None]

    @property
    def chains(self) -> int:
        return 0

    @property
    def _data(self) -> Columns:
        return {k: a for k, a in self.sample.columns.items() if k not in self._index}

    def labels(self, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The columns' names, if one variable takes them all as its components."""
        whole = len(names) == 1 and names[0] not in self.sample.columns and len(self._data) > 1
        return {names[0]: tuple(self._data)} if whole else {}

    def law(self, names: Sequence[str]) -> Table:
        if self.sample is None:
            return Table((self._logw, *split(self._values, names, 2)), self.chains)
        columns, data = self.sample.columns, self._data
        if all(name in columns for name in names):
            arrays = [columns[name] for name in names]
        elif len(data) == len(names) and not set(names) & set(columns):
            arrays = list(data.values())
        elif len(names) == 1:
            if odd := [k for k, a in data.items() if a.dtype.kind not in "biuf" or a.ndim > 1]:
                raise InputError(
                    f"{names[0]!r} would be a vector of the table's columns, but {odd[0]!r} is not "
                    "a number. Drop that column, or name each column in a tuple."
                )
            arrays = [np.stack(list(data.values()), axis=-1)]
        else:
            missing = [name for name in names if name not in columns]
            raise InputError(f"The table has no column {missing[0]!r}. It has {list(columns)}.")
        return Table((self._logw, *(as_array(a)[None] for a in arrays)), self.chains)


class Draws(Finite):
    """A sample from something unknown, so that results carry a sampling error."""

    def __init__(self, data: Any, weights: Any = None) -> None:
        super().__init__(data, weights)

    @property
    def chains(self) -> int:
        return 1 if self.sample is None else int(self.sample.chains)


def split(values: Array, names: Sequence[str], depth: int) -> list[Array]:
    """One array for each name, from values that have the names along the axis after `depth`."""
    if len(names) == 1:
        return [values]
    if values.ndim <= depth or values.shape[depth] != len(names):
        raise InputError(
            f"{tuple(names)} names {len(names)} variables, but each of its values has shape "
            f"{values.shape[depth:]}."
        )
    parts = list(np.moveaxis(values, depth, 0))
    return [as_array(p.tolist()) if p.dtype == object else p for p in parts]


class Joined:
    """A table whose rows belong to values of earlier names."""

    def __init__(self, keys: Columns, values: Sequence[Array], weights: Array, chains: int) -> None:
        self.parents = tuple(keys)
        codes, self.index = _index(list(keys.values())).factorize()
        self.groups, self.order = codes, np.argsort(codes, kind="stable")
        self.counts = np.bincount(codes)
        self.starts = np.cumsum(self.counts) - self.counts
        self.values, self.weights, self.chains = values, weights, chains

    def law(self, columns: Mapping[str, Array]) -> Table:
        keys = [columns[name] for name in self.parents]
        groups = self.index.get_indexer(_index(keys))
        if (groups < 0).any():
            where = describe(
                {k: v[groups.argmin()] for k, v in zip(self.parents, keys, strict=True)}
            )
            raise InputError(f"The likelihood's table has no row with {where}.")
        counts = self.counts[groups, None]
        place = np.arange(counts.max())
        rows = self.order[self.starts[groups, None] + np.minimum(place, counts - 1)]
        logw = np.where(
            place < counts, 0.0 if self.weights is None else np.log(self.weights[rows]), -np.inf
        )
        return Table((normalise(logw)[0], *(v[rows] for v in self.values)), self.chains)


def _index(keys: Sequence[Array]) -> pd.Index:
    flat = [part for key in keys for part in key.reshape(len(key), -1).T]
    return pd.Index(flat[0]) if len(flat) == 1 else pd.MultiIndex.from_arrays(flat)
