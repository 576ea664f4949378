"""Delimited text. Python looks at the first rows only; pandas' C parser reads the rest."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import pandas as pd

from knightian.errors import InputError
from knightian.readers.header import HEAD_ROWS, Layout, build_table, find_layout
from knightian.readers.limits import check_size
from knightian.readers.numbers import is_code
from knightian.readers.table import Table, cell_text, fold

# What spreadsheets write without a byte-order mark. A few accents among digits cannot tell one
# legacy code page from another, so only one is named.
_ENCODINGS = ["utf-8", "windows-1252"]
_ONE_COLUMN = "\x1f"
_DIALECT_SAMPLE = 8_000
_CHUNK_CELLS = 500_000
# A chunk of a very wide file still has this many rows, since pandas pays for each column of each.
_LEAST_CHUNK_ROWS = 100
# A sample ends with a line, unless that would make it this many times too long.
_LONGEST_LINE = 50
# The head of a wide file stops early, at so many cells once it has so many rows to judge by.
_HEAD_CELLS, _LEAST_HEAD_ROWS = 20_000, 20


def decode(name: str, data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The text in UTF-8 with Unix line ends, and a note if its encoding was a guess."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text, encoding = found.unicode_markup, str(found.original_encoding)
    if text is None or found.contains_replacement_characters or "\0" in text:
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or give "
            "a workbook or a Parquet file its usual extension."
        )
    notes = () if encoding.startswith("utf") else (f"{name} was read as {encoding.title()}.",)
    # Plain ASCII is UTF-8 already, and a copy of a large file is a quarter of the peak memory.
    data = data if text.isascii() and len(text) == len(data) else text.encode()
    return (data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data), notes


def read_delimited(
    name: str, data: bytes, labels: Collection[str] | None, wanted: Collection[str]
) -> Table:
    """Read UTF-8 text. The `labels` columns, or with `None` all, keep their spelling."""
    lines = data.count(b"\n")
    check_size(name, rows=lines - 1)
    delimiter = _delimiter(name, data)
    stream = io.BytesIO(data)
    head, offsets = _head(name, stream, delimiter)
    width = max(map(len, head), default=0)
    check_size(name, columns=width, cells=width * lines)
    layout = find_layout(name, head, wanted)
    width = max(map(len, [layout.header or [], *head[layout.start :]]))
    # Spreadsheets write semicolons where the comma is the decimal mark, so 1.234 may be 1234.
    trust_point = delimiter != ";" or b"." not in data
    settled = len(layout.marks) == 1 or (trust_point and not layout.marks)
    text = _text_columns(layout, width, labels or (), settled=settled and labels is not None)
    text |= {j for row in head[layout.start :] for j, cell in enumerate(row) if is_code(cell)}
    while True:
        stream.seek(offsets[layout.start])
        body = _read_body(name, stream, delimiter, layout, width, text)
        # Text far down a column of numbers: only their spelling can settle how to read them.
        mixed = {j for j in body if body[j].dtype.kind not in "iuf"} - text
        if not mixed:
            table = build_table(name, layout, body, trust_point=trust_point)
            return replace(table, delimiter=delimiter) if delimiter in ";\t|" else table
        text |= mixed


def _read_body(
    name: str, stream: io.BytesIO, delimiter: str, layout: Layout, width: int, text: set[int]
) -> pd.DataFrame:
    try:
        chunks = pd.read_csv(
            stream,
            sep=delimiter,
            # A row with one cell too many lands in a spare column, and its error can quote it.
            names=range(width + 1),
            index_col=False,
            dtype=dict.fromkeys(text, object),
            decimal="," if layout.marks == {","} else ".",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=max(_CHUNK_CELLS // width, _LEAST_CHUNK_ROWS),
        )
        with chunks:
            return pd.concat(c if c[width].notna().any() else c.iloc[:, :-1] for c in chunks)
    except pd.errors.ParserError as error:
        raise _malformed(name, layout.start, width, error) from None


def _delimiter(name: str, data: bytes) -> str:
    sample = b"".join(islice(io.BytesIO(data), HEAD_ROWS))
    sample = sample[: sample.find(b"\n", _DIALECT_SAMPLE) + 1 or None][
        : _LONGEST_LINE * _DIALECT_SAMPLE
    ]
    delimiters = [",", ";", "\t", "|"] + ([] if name.lower().endswith((".csv", ".tsv")) else [" "])
    # CleverCSV takes half as long as pandas to import, so it is asked only if there is a choice.
    present = [mark for mark in delimiters if mark.encode() in sample]
    # Beside another separator, commas that all stand between digits belong to numbers.
    if set(present) - {",", " "} and not re.search(rb"(?<!\d),|,(?!\d)", sample):
        present = [mark for mark in present if mark != ","]
    if len(present) < 2 and " " not in present:
        return present[0] if present else _ONE_COLUMN
    from clevercsv import Detector

    dialect = Detector().detect(sample.decode(errors="ignore"), delimiters=present)
    if dialect is None and sample.strip():
        raise InputError(
            f"Cannot tell what separates the columns of {name}. Save it as CSV, with a header "
            "and the same number of cells in every row."
        )
    return (dialect and dialect.delimiter) or _ONE_COLUMN


def _head(name: str, stream: io.BytesIO, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the byte at which each starts."""
    rows: list[list[str]] = []
    offsets = [0]
    filled = cells = 0
    reader = csv.reader(map(bytes.decode, stream), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            rows.append([cell_text(cell) for cell in row])
            offsets.append(stream.tell())
            filled += any(rows[-1])
            cells += len(row)
            if filled >= HEAD_ROWS or (filled >= _LEAST_HEAD_ROWS and cells > _HEAD_CELLS):
                break
    except csv.Error:
        raise InputError(
            f"{name}, row {len(rows) + 1}: a cell runs on and on. Look for a quote that is "
            "never closed."
        ) from None
    return rows, offsets


def _text_columns(
    layout: Layout, width: int, labels: Collection[str], *, settled: bool
) -> set[int]:
    folded = set(map(fold, labels))
    numeric = set(layout.numeric) if settled else set()
    numeric -= {j for j in numeric if fold(layout.title(j)) in folded}
    return set(range(width)) - numeric


def _malformed(name: str, start: int, width: int, error: Exception) -> InputError:
    if ragged := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
        return InputError(
            f"{name}, row {start + int(ragged[2])} has {ragged[3]} cells, but the rows above have "
            f"{width}. Look for a separator inside a number or a label."
        )
    if unclosed := re.search(r"EOF inside string starting at row (\d+)", str(error)):
        return InputError(
            f"{name}, row {start + int(unclosed[1]) + 1} opens a quote that is never closed. "
            "Close or delete it."
        )
    return InputError(f"{name} is not a well-formed table ({error}). Save it again as CSV.")
