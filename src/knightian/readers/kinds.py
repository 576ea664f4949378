"""Truth values, dates, times and durations, in the spellings that programs write them in."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A spreadsheet saves truth values in the language that it runs in.
_TRUE = "true wahr vrai verdadero verdadeiro vero waar prawda pravda sant sann tosi igaz истина"
_FALSE = "false falsch faux falso onwaar fałsz nepravda falskt usann epätosi hamis ложь"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_CLOCK = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"
_DAY, _TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ISO_DURATION = r"-?P(\d+D|(\d+D)?T(?=\d)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)"
# P1D alone is as likely a code, so ISO 8601's durations need a time in some cell.
_ONLY_DAYS = re.compile(r"P\d+D")


def truth(cell: str) -> bool | None:
    return _TRUTHS.get(cell.lower())


def _objects(read: Callable[[str], object]) -> Callable[[list[str]], NDArray[Any]]:
    return lambda cells: np.fromiter(map(read, cells), object)


def _durations(cells: list[str]) -> NDArray[Any]:
    if all(map(_ONLY_DAYS.fullmatch, cells)):
        raise ValueError("These may be codes.")
    # Python writes an hour less than nothing as "-1 day, 23:00:00", and pandas needs the plus.
    return np.asarray(pd.to_timedelta([cell.replace(", ", " +") for cell in cells]))


# The first that reads every cell wins, so 09:30:00 is a time of day unless 36:00:00 is beside it.
_KINDS: list[tuple[re.Pattern[str], Callable[[list[str]], NDArray[Any]]]] = [
    (re.compile("|".join(_TRUTHS), re.I), lambda cells: np.array(list(map(truth, cells)), bool)),
    (re.compile(f"{_DAY}({_TIME})?"), lambda c: np.asarray(pd.to_datetime(c, format="ISO8601"))),
    # Each keeps its own offset, which changes with daylight saving.
    (re.compile(rf"{_DAY}{_TIME} ?(Z|UTC|[-+]\d\d(:?\d\d)?)"), _objects(pd.Timestamp)),
    (
        re.compile(_CLOCK),
        _objects(lambda cell: dt.time.fromisoformat(re.sub(r"^(?=\d:)", "0", cell))),
    ),
    (re.compile(rf"-?\d+ days|(-?\d+ days?,? \+?|-)?{_CLOCK}|{_ISO_DURATION}"), _durations),
]


def read_kind(cells: list[str]) -> NDArray[Any] | None:
    """The cells' values, if all are of one of these kinds."""
    for pattern, read in _KINDS:
        if all(map(pattern.fullmatch, cells)):
            try:
                return read(cells)
            except (ValueError, OverflowError):
                continue
    return None


def odd_one_out(cells: list[str], counts: NDArray[np.intp]) -> int | None:
    """The first cell that is no truth value, where most rows are: as text, FALSE would be true."""
    if _TRUTHS.keys().isdisjoint(map(str.lower, cells)):
        return None
    known = np.array([truth(cell) is not None for cell in cells])
    return int(known.argmin()) if 2 * counts[known].sum() > counts.sum() else None
