"""Variables that are given as points: `Finite`, `Draws`, and tables joined to earlier names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic
from knightian.doubts import log_weights, normalise
from knightian.errors import InputError
from knightian.labels import Axes, arranged, positions, weights_for
from knightian.model.functions import Columns
from knightian.model.laws import FiniteLaw
from knightian.model.messages import describe
from knightian.readers import as_pandas, as_sample, columns_among, read_draws
from knightian.trace import is_symbolic


def as_array(values: Any) -> Array:
    """Numbers in double precision, times and durations as such, and anything else as the objects
    that they are."""
    if type(values).__module__.startswith("polars"):
        values = as_pandas(values)
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.fromiter(values, object)
    if array.dtype.kind == "f":
        return array.astype(float, copy=False)
    if array.dtype.kind in "iu":
        return array.astype(np.int64, copy=False)
    if array.dtype.kind in "mM":
        return _times(array)
    return array if array.dtype.kind in "bO" else np.asarray(values, dtype=object)


def _times(array: Array) -> Array:
    """NumPy hands nanoseconds to Python as bare integers, so none is kept in that unit."""
    if np.datetime_data(array.dtype)[0] != "ns":
        return array
    coarse = array.astype(f"{array.dtype.kind}8[us]")
    if ((coarse == array) | np.isnat(array)).all():
        return coarse
    return pd.Index(array.ravel()).to_numpy(object).reshape(array.shape)


def read_sample(data: Any) -> Any:
    """The reader's record of a table of draws, or `None` if the data is not a table."""
    if isinstance(data, np.ndarray | pd.Series | range):
        return None
    paths = isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike)
    return read_draws(data) if paths else as_sample(data)


def table_among(entries: Mapping[Any, Any]) -> dict[str, Any]:
    """The entries of a layer that are columns of one table."""
    if not any(hasattr(value, "to_numpy") for value in entries.values()):
        return {}
    return columns_among(entries)


class Finite:
    """Exactly these points, along the first axis, with equal weights unless given."""

    def __init__(self, values: Any, weights: Any = None) -> None:
        self.arguments = (values, weights)
        self.sample: Any = None
        self.axes: Axes = ()
        # Where each row was given, if they have been put in another order.
        self.places: Array | None = None
        if is_symbolic(self.arguments):  # Inside a traced function the numbers come later.
            return
        if isinstance(values, list | tuple) and values and isinstance(values[0], pd.Series):
            self.axes = ((None, tuple(values[0].index)),)
            values = [arranged(row, [values[0].index], "a point") for row in values]
        sample = read_sample(values)
        if sample is None:
            values = list(values) if isinstance(values, range | set | frozenset) else values
            self._values = as_array(values)[None]
            if self._values.ndim == 1:
                raise InputError(f"{type(self).__name__} needs a sequence of points, not one.")
            self._logw = log_weights(weights_for(values, weights), len(values))
            return
        # A frame's named index can be asked for by name, but is no part of a row's vector.
        self._index = [
            *sample.counters,
            *(values.index.names if isinstance(values, pd.DataFrame) else ()),
        ]
        if weights is not None:
            weights = _row_weights(sample, values, weights)
            sample = replace(sample, logw=log_weights(weights, len(sample)))
        # Errors are worked out along a chain, so its draws go in order.
        if sample.counters and not (index := sample.index()).is_monotonic_increasing:
            self.places = np.lexsort(index.codes[::-1])
            sample = sample.take(self.places)
        self.sample, self._logw = sample, row_log_weights(sample)

    @property
    def chains(self) -> int:
        return 0

    @property
    def _data(self) -> Columns:
        return {k: a for k, a in self.sample.columns.items() if k not in self._index}

    def axes_of(self, names: Sequence[str]) -> dict[str, Axes]:
        """The axes of the variables with these names, where the source tells of them."""
        if self.sample is None:
            return {names[0]: self.axes} if self.axes and len(names) == 1 else {}
        data, axes = self._data, self.sample.axes
        if all(name in self.sample.columns for name in names):
            return {name: axes[name] for name in names if name in axes}
        if len(data) == len(names):
            return {name: axes[k] for name, k in zip(names, data, strict=True) if k in axes}
        return {names[0]: ((None, tuple(data)),)}

    def law(self, names: Sequence[str]) -> FiniteLaw:
        if self.sample is None:
            values = self._values
            if self.axes and len(names) > 1 and set(names) == set(labels := self.axes[0][1] or ()):
                values = values[..., list(map(labels.index, names))]
            return FiniteLaw((self._logw[None], *split(values, names, 2)), self.chains)
        columns, data, faults = self.sample.columns, self._data, self.sample.faults
        named = all(name in columns or name in faults for name in names)
        for name in faults:
            if name in names or not (named or name in self._index):
                raise InputError(faults[name])
        if named:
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
        return FiniteLaw((self._logw[None], *(as_array(a)[None] for a in arrays)), self.chains)


def row_log_weights(sample: Any) -> Array:
    """The normalised log-weights of a table's rows."""
    if sample.logw is None:
        return log_weights(None, len(sample))
    with arithmetic():
        return normalise(sample.logw)[0]


def _row_weights(sample: Any, values: Any, weights: Any) -> Any:
    """The user's weights in the order of the table's rows."""
    if sample.counters and hasattr(weights, "dims"):
        own = read_sample(weights.rename("weight"))
        if own.counters:
            return own.columns["weight"][positions(own.index(), sample.index(), "the weights")]
        return own.columns["weight"]
    if isinstance(values, Mapping):
        values = next((v for v in values.values() if isinstance(v, pd.Series | pd.DataFrame)), None)
    return weights_for(values if isinstance(values, pd.Series | pd.DataFrame) else None, weights)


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

    def __init__(
        self, keys: Columns, values: Sequence[Array], weights: Array | None, chains: int
    ) -> None:
        self.parents = tuple(keys)
        codes, self.index = _index(list(keys.values())).factorize()
        self.groups, self.order = codes, np.argsort(codes, kind="stable")
        self.counts = np.bincount(codes)
        self.starts = np.cumsum(self.counts) - self.counts
        self.values, self.weights, self.chains = values, weights, chains

    def law(self, columns: Mapping[str, Array]) -> FiniteLaw:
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
        return FiniteLaw((normalise(logw)[0], *(v[rows] for v in self.values)), self.chains)


def _index(keys: Sequence[Array]) -> pd.Index:
    flat = [part for key in keys for part in key.reshape(len(key), -1).T]
    return pd.Index(flat[0]) if len(flat) == 1 else pd.MultiIndex.from_arrays(flat)
