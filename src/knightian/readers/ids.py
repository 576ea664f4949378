"""Columns that number or name the rows, and rows that add up the others: neither is data."""

import re
from collections.abc import Collection

import numpy as np

from knightian.errors import InputError
from knightian.readers.numbers import possible_marks
from knightian.readers.table import Array, Table, cell_text, fold

_ROW = r"row|sim|simulation|iter|iteration|scenario|replicate|replication|obs|observation"
# These could also name an action (an index fund, a trial, "no"), so their values decide.
_MAYBE = (
    r"index|idx|run|draw|sample|trial|rep|case|state|name|label|psa|number|num|no|nr|n|i|x|v1"
    r"|level_0|path|seed|step|period|day|week|month|year|jahr|année|lauf|szenario|scénario|escenario"
)
_ID = re.compile(
    rf"(.*[ _.-])?id|id[ _.-].*|#|unnamed: [\d.]+|\.\.\.1|row[ _.]?names?|\.?({_ROW})s?"
    rf"|({_ROW}|{_MAYBE})[ _.-]?(id|no\.?|nr|num|number|index|#)"
)
_MAYBE_ID = re.compile(rf"\.?({_MAYBE})\.?")
_COUNTER = re.compile(r"\.?(chain|draw|sample|iter|iteration)(__|[ _.]?(id|idx|index|no|nr))?")
_ROLES = {"sample": "draw", "iter": "iteration"}
YEARS = range(1900, 2101)
LOG_WEIGHT = ".log_weight"
LOG_CHANCE = re.compile(r"log[ _.]?(weights?|w)")
# Fewer distinct values than this run from 1 upward by chance, as small payoffs do.
_SURELY_COUNTS = 5
# So many rows do not count up from 0 or 1 by chance, whatever the column is called.
MANY_ROWS = 10
_YEAR = re.compile(r"((fiscal|calendar)[ _.]?)?(year|yr|fy|jahr|année|año|anno|jaar)")
_DATE = re.compile(r"date|datum|month|period|yyyymm(dd)?")
# The most that each part of a year counts to.
_WITHIN_YEAR = {"quarter": 4, "quartal": 4, "month": 12, "monat": 12, "week": 53, "day": 366}
# So many cells are enough to tell whether a column of text holds numbers.
_CELLS_TRIED = 100
# More whole numbers than this seldom rise by chance.
_RISE_BY_CHANCE = 9


def is_id_name(name: str) -> bool:
    """Whether the name alone shows that a column identifies rows."""
    return _ID.fullmatch(fold(name)) is not None


def may_be_id_name(name: str) -> bool:
    """Whether a column that identifies rows could have this name."""
    return is_id_name(name) or _MAYBE_ID.fullmatch(fold(name)) is not None


def is_sampler_name(name: str) -> bool:
    """Whether Stan or R's posterior package keeps this name for a column of its own."""
    return name.endswith("__") or name in (".chain", ".iteration", ".draw", LOG_WEIGHT)


def counters(table: Table) -> dict[str, str]:
    """The columns that number a sampler's "chain", and its "iteration" or "draw".

    A plain name counts beside a chain's, or by its values: a football match has a draw too.
    """
    found: dict[str, str] = {}
    for name in table.names:
        if (match := _COUNTER.fullmatch(fold(name))) and _is_whole(table, name):
            found.setdefault(_ROLES.get(match[1], match[1]), name)
    if "chain" in found and len(found) > 1:
        return found
    return {
        role: name
        for role, name in found.items()
        if is_sampler_name(name) or _counts(table.numbers(name), role)
    }


def _is_whole(table: Table, name: str) -> bool:
    try:
        values = table.numbers(name)
    except InputError:
        return False
    return bool((values == np.trunc(values)).all() and values.min() >= 0)


def _counts(values: Array, role: str) -> bool:
    """Whether the values go up in even steps from the start, each as often as the others."""
    distinct, times = np.unique(values, return_counts=True)
    steps = np.diff(distinct)
    if np.ptp(times) or (steps != steps[:1]).any() or distinct[0] > steps.max(initial=1):
        return False
    if role == "chain":
        return bool(times[0] > 1 and (steps == 1).all())
    return len(distinct) >= _SURELY_COUNTS


def id_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns, other than those `taken`, that only identify rows.

    Past the left edge both the name and the values must be an id's.
    """
    ids: list[str] = []
    leading, counting = True, set(counters(table).values())
    for name in table.names:
        if name in taken or (is_sampler_name(name) and name not in counting):
            continue
        if leading:
            first = set(ids) <= set(table.row_names)
            leading = (
                name in table.row_names
                or name in counting
                or is_id_name(name)
                or (first and _looks_like_id(table, name))
            )
        if (
            leading
            or name in counting
            or (is_id_name(name) and table.values(name).dtype.kind != "f")
        ):
            ids.append(name)
    return ids


def place_columns(table: Table) -> list[str]:
    """The columns that date or count the rows, wherever they stand. They need not tell the rows
    apart, so they are no key to join tables on."""
    return _calendar(table) + [name for name in table.names if _counts_anywhere(table, name)]


def _calendar(table: Table) -> list[str]:
    """The columns that date the rows in whole numbers: 2024, 202403 or 20240301.

    A month or a day counts only beside one of those, since it may also be a kind of ticket.
    """

    def within(name: str, low: int, high: int) -> bool:
        return _is_whole(table, name) and bool(
            low <= table.numbers(name).min() and table.numbers(name).max() <= high
        )

    def dates(name: str) -> bool:
        scales = [1] if _YEAR.fullmatch(fold(name)) else []
        scales += [1, 100, 10_000] if _DATE.fullmatch(fold(name)) else []
        return any(within(name, YEARS.start * k, YEARS.stop * k - 1) for k in scales)

    if not (found := list(filter(dates, table.names))):
        return []
    parts = {name: _WITHIN_YEAR.get(fold(name)) for name in table.names}
    return found + [name for name, most in parts.items() if most and within(name, 1, most)]


def _counts_anywhere(table: Table, name: str) -> bool:
    """Whether a column such as "rep" counts the rows, or those of each group."""
    named = len(name) > 2 and len(table) >= MANY_ROWS and may_be_id_name(name)
    return named and _is_whole(table, name) and _counts(table.numbers(name), "draw")


def _looks_like_id(table: Table, name: str) -> bool:
    if not may_be_id_name(name):
        return False
    values = table.values(name)
    if values.dtype.kind not in "iuf":
        # One typing slip in a column of payoffs must not turn it into an id.
        return not any(possible_marks(cell_text(cell)) for cell in values[:_CELLS_TRIED])
    if len(values) < 3 and len(name) < 3:
        return False
    rising = (
        len(values) > _RISE_BY_CHANCE
        and values.dtype.kind != "f"
        and bool((np.diff(values) > 0).all())
    )
    years = len(values) > 1 and values[0] in YEARS and bool((np.diff(values) == 1).all())
    return rising or years or counts_rows(values)


def counts_rows(values: Array) -> bool:
    """Whether the values are 1, 2, 3, ... or 0, 1, 2, ... in some order."""
    first = values.min()
    if first not in (0, 1) or values.max() != first + len(values) - 1:
        return False
    return np.array_equal(np.sort(values), first + np.arange(len(values)))
