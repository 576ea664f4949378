"""Columns that number or name the rows, and rows that add up the others: neither is data."""

import re
from collections.abc import Collection

import numpy as np

from knightian.errors import InputError
from knightian.readers.numbers import possible_marks, quoted
from knightian.readers.table import Array, Table, cell_text, fold

_ROW = r"row|sim|simulation|iter|iteration|scenario|replicate|replication|obs|observation"
# These could also name an action (an index fund, a trial, "no"), so their values decide.
_MAYBE = r"index|idx|run|draw|sample|trial|rep|case|state|name|label|psa|number|num|no|nr|n|i|x|v1"
_ID = re.compile(
    rf"(.*[ _.-])?id|id[ _.-].*|#|unnamed: \d+|\.\.\.1|row[ _.]?names?|\.?({_ROW})s?"
    rf"|({_ROW}|{_MAYBE})[ _.-]?(id|no\.?|nr|num|number|index|#)"
)
_MAYBE_ID = re.compile(rf"\.?({_MAYBE})\.?")
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|mean|average|avg|mittelwert|moyenne"
    r"|median|sd|std|stdev|min|max|expected value)\W*"
)


def is_id_name(name: str) -> bool:
    """Whether the name alone shows that a column identifies rows."""
    return _ID.fullmatch(fold(name)) is not None


def may_be_id_name(name: str) -> bool:
    """Whether a column that identifies rows could have this name."""
    return is_id_name(name) or _MAYBE_ID.fullmatch(fold(name)) is not None


def id_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns, other than those `taken`, that only identify rows.

    Past the left edge both the name and the values must be an id's.
    """
    ids: list[str] = []
    leading = True
    for name in table.names:
        if name in taken:
            continue
        if leading:
            first = set(ids) <= set(table.row_names)
            leading = (
                name in table.row_names
                or is_id_name(name)
                or (first and _looks_like_id(table, name))
            )
        if leading or (is_id_name(name) and table.values(name).dtype.kind != "f"):
            ids.append(name)
    return ids


def _looks_like_id(table: Table, name: str) -> bool:
    if not may_be_id_name(name):
        return False
    values = table.values(name)
    if values.dtype.kind not in "iuf":
        # One typing slip in a column of payoffs must not turn it into an id.
        return not any(possible_marks(cell_text(cell)) for cell in values[:100])
    if len(values) < 3 and len(name) < 3:
        return False
    rising = len(values) > 9 and values.dtype.kind != "f" and bool((np.diff(values) > 0).all())
    return rising or counts_rows(values)


def counts_rows(values: Array) -> bool:
    """Whether the values are 1, 2, 3, ... or 0, 1, 2, ... in some order."""
    first = values.min()
    if first not in (0, 1) or values.max() != first + len(values) - 1:
        return False
    return np.array_equal(np.sort(values), first + np.arange(len(values)))


def refuse_totals(table: Table, columns: dict[str, Array]) -> None:
    """Refuse a last row that summarises the numeric `columns` above it."""
    rows = len(table)
    sums = [
        rows > 2 and values[-1] != 0 and abs(values[:-1].sum() / values[-1] - 1) < 1e-4
        for values in columns.values()
    ]
    for name in table.names:
        if name in columns or table.frame[name].dtype.kind in "biuf":
            continue
        for position in range(max(rows - 4, 0), rows):
            cell = table.frame[name].iloc[position]
            # "Average" or "total" may well be one of a few states of the world.
            if (
                isinstance(cell, str)
                and _SUMMARY.fullmatch(fold(cell))
                and (rows > 7 or (position == rows - 1 and any(sums)))
                and (table.frame[name] == cell).sum() == 1
            ):
                raise table.error(
                    position,
                    name,
                    f"{quoted(cell)} looks like a summary of the other rows. Delete the row, "
                    "or give it another label if it is a scenario.",
                )
    if not all(sums) or table.typed:
        return
    # Few rows, or a column of zeros and one other value, add up by chance.
    if table.frame.iloc[-1].hasnans or max(map(np.count_nonzero, columns.values())) > 5:
        raise InputError(
            f"{table.name}, row {table.frame.index[-1]} is the total of the rows above it. "
            "Delete it, or move it up if it is a scenario."
        )
