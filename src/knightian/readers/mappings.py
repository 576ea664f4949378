"""A mapping of names to arrays or Series, as the columns of one table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.labels import Axes, permutation, shown
from knightian.readers.labelled import from_labelled
from knightian.readers.sample import DICTIONARY, Sample, checked, collected, column_of
from knightian.readers.sources import as_pandas, comes_from, is_frame, load
from knightian.readers.table import Array


def _is_series(value: object) -> bool:
    return (
        isinstance(value, pd.Series)
        or is_frame(value)
        or comes_from(value, "polars", "Series")
        or comes_from(value, "xarray", "DataArray")
    )


def is_column(name: object, value: Any) -> bool:
    """Whether an entry of a mapping is a variable's draws."""
    is_array = isinstance(value, np.ndarray) or comes_from(value, "jax", "Array")
    is_array = is_array or comes_from(value, "jaxlib", "ArrayImpl")
    return isinstance(name, str) and (_is_series(value) or (is_array and value.ndim > 0))


def columns_among(entries: Mapping[Any, Any]) -> dict[str, Any]:
    """The entries that are columns of one table, if a Series is among them to show that."""
    columns = {name: value for name, value in entries.items() if is_column(name, value)}
    return columns if any(map(_is_series, columns.values())) else {}


def from_arrays(source: str, arrays: Mapping[str, Any], *, chains: int, posterior: bool) -> Sample:
    """Plain arrays, which line up by position."""
    return collected(
        source,
        arrays,
        lambda name: checked(source, name, arrays[name]),
        counters={},
        posterior=posterior,
        chains=chains,
    )


def from_mapping(entries: Mapping[str, Any]) -> Sample:
    """Series and frames join on their index, and a `DataArray` on its chain and draw. Whatever
    has no index lines up with the first that has."""
    drawn = {
        name: from_labelled(DICTIONARY, value.rename(name))
        for name, value in entries.items()
        if comes_from(value, "xarray", "DataArray")
    }
    indexes = {
        name: drawn[name].index() if name in drawn else value.index
        for name, value in entries.items()
        if isinstance(value, pd.Series | pd.DataFrame) or (name in drawn and drawn[name].counters)
    }
    orders = _orders(indexes)
    values = {name: as_pandas(value) for name, value in entries.items()}

    def read(name: str) -> Array:
        own = drawn[name].columns[name] if name in drawn else _values(name, values[name])
        return own[orders[name]] if name in orders else own

    rows = next(iter(indexes.values()), pd.Index([]))
    counters = {
        r: rows.get_level_values(r).to_numpy() for r in ("chain", "draw") if r in rows.names
    }
    sample = collected(DICTIONARY, entries, read, counters=counters, posterior=False)
    axes: dict[str, Axes] = {name: own.axes[name] for name, own in drawn.items()}
    axes |= {k: ((None, tuple(v)),) for k, v in values.items() if isinstance(v, pd.DataFrame)}
    return replace(sample, axes=axes, numbered=all(own.numbered for own in drawn.values()))


def _orders(indexes: dict[str, pd.Index]) -> dict[str, Array]:
    orders = {}
    for name, index in indexes.items():
        first, rows = next(iter(indexes.items()))
        if (found := permutation(index, rows)) is None:
            alone = [*index[~index.isin(rows)], *rows[~rows.isin(index)]]
            fault = f"only one of them has {shown(alone)}" if alone else "its labels repeat"
            raise InputError(
                f"{first!r} and {name!r} are columns of one table, joined on their index, but "
                f"{fault}. Give both the same rows, or if they are independent, wrap each in "
                "kn.Draws."
            )
        orders[name] = found
    return orders


def _values(name: str, value: Any) -> Array:
    if isinstance(value, pd.Series):
        table = load(value.to_frame("values").rename_axis([None] * value.index.nlevels), DICTIONARY)
        return column_of(replace(table, frame=table.frame.set_axis([name], axis=1)), name)
    return checked(DICTIONARY, name, value)
