"""Numbers, labels and arrays in strict JSON, with their types."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.finite import as_array

Kind = TypeVar("Kind")

_NOT_FINITE = ("inf", "-inf", "nan")
_ARRAY_TYPES = {
    "f": "float",
    "i": "integer",
    "u": "integer",
    "b": "boolean",
    "M": "time",
    "m": "duration",
}
_PLAIN_ARRAYS = {"integer": (int, "int64"), "boolean": (bool, "bool")}


def expect(value: Any, kind: type[Kind]) -> Kind:
    """`value`, if the file has the right type of thing there."""
    if type(value) is not kind:
        raise TypeError(f"it has {type(value).__name__} where {kind.__name__} belongs")
    return value


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def write_number(value: float | None) -> float | str | None:
    if value is None:
        return None
    return float(value) if math.isfinite(value) else str(float(value))


def read_number(stored: Any) -> float:
    require(type(stored) in (int, float) or stored in _NOT_FINITE, "a number is not one")
    return float(stored)


def read_optional(stored: Any) -> float | None:
    return None if stored is None else read_number(stored)


def write_array(array: ArrayLike) -> dict[str, Any]:
    array = np.asarray(array)
    kind, flat = _ARRAY_TYPES.get(array.dtype.kind, "label"), array.ravel()
    if kind == "label":
        values = write_labels(flat)
    elif kind == "time":
        values = flat.astype(str).tolist()
    elif kind == "duration":
        values = [str(pd.Timedelta(value)) for value in flat]
    elif kind == "float" and not np.isfinite(flat).all():
        values = list(map(write_number, flat.tolist()))
    else:
        values = flat.tolist()
    return {"type": kind, "shape": list(array.shape), "values": values}


def write_described(array: Array) -> dict[str, Any]:
    """An array that no rule depends on. If a file cannot hold its labels, it holds their text."""
    try:
        return write_array(array)
    except InputError:
        return write_array(np.frompyfunc(str, 1, 1)(array))


def read_array(stored: Any) -> Array:
    kind, values = stored["type"], expect(stored["values"], list)
    shape = [expect(length, int) for length in stored["shape"]]
    require(math.prod(shape) == len(values), "an array does not fill its shape")
    if kind == "label":
        return np.fromiter(map(read_label, values), object).reshape(shape)
    if kind == "float":
        return np.array(list(map(read_number, values)), float).reshape(shape)
    if kind == "duration":
        spans = pd.to_timedelta([expect(value, str) for value in values])
        return as_array(spans.to_numpy()).reshape(shape)
    if kind == "time":
        times = [expect(value, str) for value in values]
        # NumPy takes the unit from the text, and a missing time has none.
        units = [np.datetime64(time).dtype for time in times if time != "NaT"] or [
            np.dtype("M8[s]")
        ]
        return np.array(times, np.result_type(*set(units))).reshape(shape)
    item, dtype = _PLAIN_ARRAYS[kind]
    return np.array([expect(value, item) for value in values], dtype).reshape(shape)


def write_labels(labels: Any) -> list[Any]:
    return list(map(write_label, labels))


def read_labels(stored: Any) -> list[Any]:
    return list(map(read_label, expect(stored, list)))


# Each type that JSON lacks: its tag, and how to write and read it.
_TAGGED: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: ("float", write_number, read_number),
    tuple: ("tuple", write_labels, lambda s: tuple(read_labels(s))),
    list: ("list", write_labels, read_labels),
    set: ("set", write_labels, lambda s: set(read_labels(s))),
    frozenset: ("frozenset", write_labels, lambda s: frozenset(read_labels(s))),
    dict: ("mapping", lambda v: write_labels(v.items()), lambda s: dict(read_labels(s))),
    np.ndarray: ("array", write_array, read_array),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    Decimal: ("decimal", str, Decimal),
    Fraction: ("fraction", lambda v: [v.numerator, v.denominator], lambda s: Fraction(*s)),
    dt.date: ("date", dt.date.isoformat, dt.date.fromisoformat),
    dt.time: ("time", dt.time.isoformat, dt.time.fromisoformat),
    dt.datetime: ("datetime", dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.timedelta: (
        "duration",
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda s: dt.timedelta(*s),
    ),
    pd.Timestamp: ("timestamp", pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: ("timedelta", str, pd.Timedelta),
    np.timedelta64: (
        "timedelta64",
        lambda v: str(pd.Timedelta(v)),
        lambda s: pd.Timedelta(s).to_numpy(),
    ),
    np.datetime64: ("datetime64", str, np.datetime64),
    pd.Interval: (
        "interval",
        lambda v: write_labels([v.left, v.right, v.closed]),
        lambda s: pd.Interval(*read_labels(s)),
    ),
}
_READERS = {tag: read for tag, _, read in _TAGGED.values()}


def write_label(label: Any) -> Any:
    if isinstance(label, np.generic) and label.dtype.kind in "biufUS":
        label = label.item()
    kind = type(label)
    if label is None or kind in (bool, int, str) or (kind is float and math.isfinite(label)):
        return label
    if kind not in _TAGGED:
        raise InputError(
            f"Cannot save {label!r}, because a file holds no {kind.__name__}. Use text, numbers, "
            "dates or tuples as options and labels, and look the objects up in your functions."
        )
    tag, write, _ = _TAGGED[kind]
    return {tag: write(label)}


def read_label(stored: Any) -> Any:
    if not isinstance(stored, dict | list):
        return stored
    ((tag, value),) = expect(stored, dict).items()
    return _READERS[tag](value)
