"""CSV that a spreadsheet opens without running any of it."""

import csv
import os
from typing import TextIO

import pandas as pd

from knightian.errors import InputError


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str] | TextIO) -> None:
    """Write the columns, not the index, as UTF-8 to a path or an open stream."""
    safe = frame.set_axis(range(frame.shape[1]), axis=1)
    for j in safe.select_dtypes(exclude=["number", "bool"]):
        safe[j] = safe[j].astype(object).map(_as_text)
    try:
        safe.to_csv(
            path,
            header=[_as_text(str(name)) for name in frame.columns],
            index=False,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Check the path.") from None


def _as_text(cell: object) -> object:
    """Quotes do not stop a spreadsheet from running a formula; a leading apostrophe does."""
    if isinstance(cell, str) and (
        cell.lstrip().startswith(tuple("=+-@")) or cell[:1] in ("\t", "\r")
    ):
        return "'" + cell
    return cell
