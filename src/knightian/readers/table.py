"""A table whose header is known, and whose columns are read on demand as numbers or labels."""

import datetime as dt
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knightian.errors import InputError
from knightian.readers.kinds import odd_one_out, read_kind, truth
from knightian.readers.numbers import NumberError, has_amounts, is_plain, quoted, read_numbers

Array = NDArray[Any]
Floats = NDArray[np.float64]

_NUMBER = int | float | np.integer | np.floating
_KEPT = ("boolean", "date", "datetime", "datetime64", "time", "timedelta", "timedelta64")


@dataclass(frozen=True)
class Table:
    """`frame` has distinct names, and is indexed by the row numbers that the user sees."""

    name: str
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    row_names: tuple[str, ...] = ()  # Leading columns that had no name, or were a frame's index.
    typed: bool = False  # The source has types of its own, so its text is meant as text.
    marks: frozenset[str] = frozenset()
    trust_point: bool = True
    delimiter: str = ","  # For writing the table back as it came.
    # The message for each column with a cell that was lost, raised only if the column is read.
    faults: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def error(self, position: int, column: str, problem: str) -> InputError:
        """An error that points at one cell."""
        row = self.frame.index[position]
        return InputError(f"{self.name}, row {row}, column {quoted(column)}: {problem}")

    def refuse(self, bad: Array, column: str, problem: str) -> None:
        """Raise at the first row where `bad` holds."""
        if bad.any():
            raise self.error(int(bad.argmax()), column, problem)

    def find(self, wanted: object) -> str:
        """The column that the user means, in whatever letter case."""
        exact = str(wanted) in self.frame.columns
        found = [str(wanted)] if exact else matches(str(wanted), self.names)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{quoted(str(wanted))} could be any of {listed(found)} in {self.name}. "
                "Give the name in its exact letter case."
            )
        raise InputError(
            f"{self.name} has no column {quoted(str(wanted))}. "
            f"Its columns are {listed(self.names)}."
        )

    def numbers(self, column: str, remedy: str = "Correct it, or delete the row.") -> Floats:
        """The column as finite numbers. `remedy` is the advice for a cell of text."""
        try:
            values = np.ascontiguousarray(self._read(column), dtype=np.float64)
        except NumberError as error:
            if self.has_truths(column):
                codes, cells = self._distinct(column)
                return np.array(list(map(truth, cells)), np.float64)[codes]
            problem = f"{error} {remedy}" if error.is_text else str(error)
            raise self.error(error.position, column, problem) from None
        self.refuse(np.isnan(values), column, MISSING)
        self.refuse(np.isinf(values), column, "the value is infinite. Give a finite number.")
        return values

    def labels(self, column: str) -> Array:
        """The column as numbers, truth values, times or durations if it plainly is one of those,
        and else as text. A frame's text stays text."""
        series = self._series(column)
        if series.dtype.kind in "iuf" or (self.typed and pd.api.types.infer_dtype(series) in _KEPT):
            self.refuse(series.isna().to_numpy(), column, MISSING)
            return plain_array(series)
        codes, cells = self._distinct(column)
        self.refuse((cells == "")[codes], column, MISSING)
        if self.typed:
            return cells[codes]
        if (kind := read_kind(texts := cells.tolist())) is not None:
            return kind[codes]
        if (odd := odd_one_out(texts, np.bincount(codes))) is not None:
            remedy = "Write TRUE or FALSE, or use other words throughout."
            self.refuse(codes == odd, column, f"{quoted(cells[odd])} is no truth value. {remedy}")
        if all(map(is_plain, cells)):
            try:
                values = self._read(column)
            except NumberError:
                return cells[codes]
            # Versions 1.1 and 1.10 are one number but two labels.
            if len(pd.unique(values)) == len(set(cells)):
                return whole_as_integers(values)
        return cells[codes]

    def has_numbers(self, column: str) -> bool:
        """Whether any cell is a number, or was meant as one. Truth values and times are not."""
        kind = self.frame[column].dtype.kind
        if kind != "O":
            return kind in "iuf" and bool(self.frame[column].notna().any())
        cells = list(filter(None, self._distinct(column)[1]))
        return column in self.faults or (read_kind(cells) is None and has_amounts(cells))

    def has_truths(self, column: str) -> bool:
        """Whether every cell is a truth value."""
        return all(truth(cell) is not None for cell in self._distinct(column)[1])

    def text(self, column: str) -> Array:
        """The column as text, with blanks as empty strings."""
        codes, cells = self._distinct(column)
        return cells[codes]

    def values(self, column: str) -> Array:
        """The column as numbers (NaN where missing) if it holds no text, else as text."""
        series = self._series(column)
        if series.dtype.kind in "biuf" or self.typed:
            return plain_array(series)
        try:
            values = self._read(column)
        except NumberError as error:
            if error.is_text:
                return self.text(column)
            raise self.error(error.position, column, str(error)) from None
        if np.isnan(values).all():
            return self.text(column)
        return whole_as_integers(values)

    def _series(self, column: str) -> pd.Series:
        if column in self.faults:
            raise InputError(self.faults[column])
        return self.frame[column]

    def _read(self, column: str) -> Array:
        if (series := self._series(column)).dtype.kind in "biuf":
            return plain_array(series)
        codes, distinct = _factorized(series)
        # A cell that is stored as a number is that number, whatever mark the text beside it has.
        stored = np.array([isinstance(cell, _NUMBER) for cell in distinct], bool)
        cells = ["" if own else cell_text(c) for c, own in zip(distinct, stored, strict=True)]
        try:
            values = read_numbers(cells, self.marks, trust_point=self.trust_point)
        except NumberError as error:
            error.position = int((codes == error.position).argmax())
            raise
        values[stored] = np.fromiter(distinct, object)[stored]
        return values[codes]

    def _distinct(self, column: str) -> tuple[Array, Array]:
        """Codes into the column's distinct cells, which come as text in order of appearance."""
        codes, distinct = _factorized(self.frame[column])
        return codes, np.array(list(map(cell_text, distinct)), dtype=object)


def _factorized(series: pd.Series) -> tuple[Array, list[Any]]:
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # Lists and the like cannot be hashed.
        codes, distinct = pd.factorize(series.map(str, na_action="ignore"))
    # A blank's code is −1, which picks the last cell.
    return codes, distinct.tolist() + [""] * bool(codes.min() < 0)


MISSING = "the value is missing (blank or NaN). Fill it in, or delete the row."


def cell_text(cell: object) -> str:
    """A cell as a spreadsheet shows it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    if isinstance(
        cell, dt.timedelta | np.timedelta64
    ):  # Python's own spelling of an hour is a time of day.
        return str(pd.Timedelta(cell))
    return unicodedata.normalize("NFC", str(cell).replace("\u00a0", " ").strip())


def plain_array(series: pd.Series) -> Array:
    """A NumPy array without pandas' own types, and with floats in double precision."""
    kind = series.dtype.kind
    if kind == "f" or (kind in "biu" and series.hasnans):
        return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(series.to_numpy())


def whole_as_integers(values: Array) -> Array:
    """`values` as integers if that loses nothing."""
    whole = (np.abs(values) < 2**53).all() and (values == np.trunc(values)).all()
    return values.astype(np.int64) if whole else values


def fold(name: str) -> str:
    """A name without its letter case and spacing."""
    return " ".join(cell_text(name).casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[str]:
    """The name that is `wanted`, or else all that are in another letter case."""
    return [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]


def listed(names: Iterable[str], most: int = 12, whole: bool = False) -> str:
    """Names for a message. A result's notes have them `whole`, however long they are."""
    shown = [repr(name) if whole else quoted(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_distinct(where: str, names: Sequence[str]) -> None:
    """Refuse a repeated column name."""
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if name and seen.setdefault(name, number) != number:
            raise InputError(
                f"{where}: the column name {quoted(name)} is repeated, in columns "
                f"{seen[name]} and {number}. Rename or delete one."
            )
