"""Rows and columns that only sum up the others, as a spreadsheet's margins do."""

import re

import numpy as np

from knightian.errors import InputError
from knightian.readers.numbers import quoted
from knightian.readers.table import Array, Table, fold

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|mean|average|avg|mittelwert|moyenne"
    r"|median|sd|std|stdev|min(imum)?|max(imum)?|emv|expected( monetary)? value)\W*"
)
# A total may differ from the sum by this share, since it is often rounded for print.
_TOTAL_ROUNDING = 1e-4
# Summaries are sought in this many last rows. In a table of up to the second number, such a word
# may name a state, and up to the third number of values other than 0 may add up by chance.
_LAST_ROWS, _FEW_STATES, _SUM_BY_CHANCE = 4, 7, 5
# A summary that was rounded for print is within this share of the range of what it sums up.
_PRINTED = 0.01
# After "good" and "bad" comes a state that may well lie halfway between them.
_MIDDLE = 2, "average"


def _summarises(summary: Array, others: Array) -> bool:
    """Whether these figures are a usual statistic of the `others`, along their first axis."""
    if len(others) < 2 or not np.isfinite(others).all():
        return False
    statistics = (np.sum, np.mean, np.median, np.min, np.max)
    slack = _PRINTED * np.ptp(others, 0) + _TOTAL_ROUNDING * np.abs(summary)
    return any((np.abs(own(others, 0) - summary) <= slack).all() for own in statistics)


def refuse_summary_columns(table: Table, columns: dict[str, Array]) -> None:
    """Refuse a column that is named as a summary of the others, and is one."""
    named = [name for name in columns if _SUMMARY.fullmatch(fold(name))]
    for name in named:
        if _summarises(columns[name], np.array([a for k, a in columns.items() if k not in named])):
            raise InputError(
                f"{table.name}, column {quoted(name)} looks like a summary of the other columns. "
                "Delete it, or list the actions."
            )


def refuse_totals(table: Table, columns: dict[str, Array]) -> None:
    """Refuse a last row that summarises the numeric `columns` above it."""
    rows = len(table)
    sums = [
        rows > 2 and values[-1] != 0 and abs(values[:-1].sum() / values[-1] - 1) < _TOTAL_ROUNDING
        for values in columns.values()
    ]
    grid = np.stack([values[:_FEW_STATES] for values in columns.values()], -1)
    for name in table.names:
        if name in columns or table.frame[name].dtype.kind in "biuf":
            continue
        for position in range(max(rows - _LAST_ROWS, 0), rows):
            cell = table.frame[name].iloc[position]
            # "Average" or "total" may well be one of a few states of the world.
            if (
                isinstance(cell, str)
                and _SUMMARY.fullmatch(fold(cell))
                and (
                    rows > _FEW_STATES
                    or (position == rows - 1 and any(sums))
                    or (
                        _summarises(grid[position], grid[:position])
                        and (position, fold(cell)) != _MIDDLE
                    )
                )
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
    if (
        table.frame.iloc[-1].hasnans
        or max(map(np.count_nonzero, columns.values())) > _SUM_BY_CHANCE
    ):
        raise InputError(
            f"{table.name}, row {table.frame.index[-1]} is the total of the rows above it. "
            "Delete it, or move it up if it is a scenario."
        )
