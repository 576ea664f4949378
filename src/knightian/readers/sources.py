"""Whatever the user has (a frame, a path, standard input) as a `Table`."""

import io
import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.extras import require
from knightian.readers.delimited import decode, read_delimited
from knightian.readers.header import EMPTY
from knightian.readers.limits import check_size
from knightian.readers.table import Table, cell_text, check_distinct, matches

# Bytes in one read: few calls, and little memory.
_READ_BYTES = 1 << 22


def read_table(source: object, text_columns: Iterable[str] = ()) -> pd.DataFrame:
    """A table's numeric columns as numbers, and the others and `text_columns` as text.

    Blanks are NaN among numbers and empty strings among text.
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else list(text_columns)
    table = load(source, labels=text_columns)
    text = {name for wanted in text_columns for name in matches(wanted, table.names)}
    return pd.DataFrame(
        {name: table.text(name) if name in text else table.values(name) for name in table.names}
    )


def load(
    source: object,
    role: str = "the table",
    *,
    labels: Collection[str] | None = (),
    wanted: Collection[str] = (),
) -> Table:
    """Read `source`, which messages call `role` if it has no name of its own.

    `labels` are columns that keep their spelling (`None`: all), and `wanted` others that the
    header should hold.
    """
    if is_frame(source):
        return _from_frame(role, source)
    if isinstance(source, str | os.PathLike):
        return parse(*read_bytes(source), labels=labels, wanted=wanted)
    raise InputError(
        f"Expected a pandas or Polars frame or a path for {role}, but got "
        f"{type(source).__name__}. Wrap it in pandas.DataFrame, with column names."
    )


def parse(
    name: str, data: bytes, *, labels: Collection[str] | None = (), wanted: Collection[str] = ()
) -> Table:
    """Read a file's bytes. They show its format, which standard input has no name to give."""
    wanted = [*(labels or ()), *wanted]
    if not data:
        raise InputError(f"{name} {EMPTY}")
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return _from_frame(name, _read_parquet(name, data))
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from knightian.readers.workbook import read_workbook  # A CSV need not load XML's parser.

        return _with_rows(read_workbook(name, data, wanted))
    data, notes = decode(name, data)
    table = read_delimited(name, data, labels, wanted)
    return _with_rows(replace(table, notes=notes + table.notes))


def read_bytes(source: str | os.PathLike[str]) -> tuple[str, bytes]:
    """The name for messages and the contents of a file, or of standard input for "-"."""
    name = "standard input" if source == "-" else os.fspath(source)
    try:
        if source != "-":
            path = Path(source).expanduser()
            check_size(name, bytes=path.stat().st_size)
            with path.open("rb") as stream:
                return name, _read_stream(name, stream)
        return name, _read_stream(name, sys.stdin.buffer)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None


def _read_stream(name: str, stream: Any) -> bytes:
    """A pipe has no size to check beforehand."""
    data = io.BytesIO()
    while block := stream.read(_READ_BYTES):
        check_size(name, bytes=data.tell() + len(block))
        data.write(block)
    return data.getvalue()


def comes_from(obj: object, library: str, *classes: str) -> bool:
    """`isinstance` without an import: an object's library is already loaded."""
    return any(
        cls.__name__ in classes and cls.__module__.partition(".")[0] == library
        for cls in type(obj).__mro__
    )


def is_frame(obj: object) -> bool:
    """Whether `obj` is a pandas or Polars frame."""
    return isinstance(obj, pd.DataFrame) or comes_from(obj, "polars", "DataFrame", "LazyFrame")


def as_pandas(obj: Any) -> Any:
    """A Polars frame or Series as pandas', and anything else as it is."""
    # Polars' own `to_pandas` needs pyarrow.
    if comes_from(obj, "polars", "DataFrame", "LazyFrame"):
        return pd.DataFrame({series.name: as_pandas(series) for series in obj.lazy().collect()})
    if not comes_from(obj, "polars", "Series"):
        return obj
    # NumPy has neither dates nor zones: it would give midnights, and the time in UTC.
    if str(obj.dtype) == "Date":
        return pd.Series(obj.to_list(), dtype=object)
    array = obj.to_numpy()
    series = pd.Series(list(array) if array.ndim > 1 else array)
    zone = getattr(obj.dtype, "time_zone", None)
    return series if zone is None else series.dt.tz_localize("UTC").dt.tz_convert(zone)


def _from_frame(name: str, frame: Any) -> Table:
    frame = as_pandas(frame)
    check_size(name, rows=len(frame), columns=frame.shape[1], cells=frame.size)
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    if levels:
        frame = frame.reset_index(levels)
    names = [cell_text(column) for column in frame.columns]
    row_names = tuple(names[: len(levels)])
    if names and not names[0]:
        names[0] = "column 1"
        row_names = (names[0],)
    check_distinct(name, [column or " " for column in names])
    frame = frame.set_axis(names, axis=1)
    for column, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind != "O":
            frame[column] = frame[column].to_numpy()
        elif dtype == np.dtype(object):
            frame[column] = frame[column].infer_objects()
    return _with_rows(Table(name, frame, (), row_names, typed=True))


def _read_parquet(name: str, data: bytes) -> pd.DataFrame:
    arrow = require("pyarrow", "parquet")
    try:
        file = require("pyarrow.parquet", "parquet").ParquetFile(arrow.BufferReader(data))
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        check_size(name, rows=rows, columns=columns, cells=rows * columns)
        return file.read().to_pandas()
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a valid Parquet file ({error}). Write it again.") from None


def _with_rows(table: Table) -> Table:
    if table.frame.empty:
        raise InputError(f"There are no rows of data in {table.name}. Give a row a scenario.")
    return table
