"""Excel workbooks."""

import inspect
import io
import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.extras import require
from knightian.readers.header import HEAD_ROWS, build_table, find_layout
from knightian.readers.limits import check_size
from knightian.readers.numbers import possible_marks, proven_marks, quoted
from knightian.readers.table import Table, cell_text, listed, whole_as_integers

# Some writers give every tag a prefix, as in <x:c>.
_CELL = rb'<(?:\w+:)?c\b(?=[^>]*\br="([A-Z]+)(\d+)")'
_FORMULA = rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)"
_NO_VALUE = rb"(?:<(?:\w+:)?v(?: ?/>|></(?:\w+:)?v>))?</(?:\w+:)?c>"
# For each kind of lost cell: what every sheet with one holds, its pattern, and what to say.
_FAULTS = [
    (
        rb't="e"',
        _CELL + rb'(?=[^>]*\bt="e")',
        "the cell shows an error, such as #DIV/0!. Correct it.",
    ),
    (
        rb"f[ >/]",
        _CELL + rb'(?![^>]*\bt="str")[^>]*>\s*' + _FORMULA + _NO_VALUE,
        "the formula has no saved value. Open the workbook in a spreadsheet and save it again.",
    ),
]
_LOST = "#N/A"


def read_workbook(name: str, data: bytes, wanted: Collection[str]) -> Table:
    """Read the one sheet that holds a table."""
    calamine = require("python_calamine", "excel")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(name, bytes=sum(part.file_size for part in archive.infolist()))
            sheets = _sheets(calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)))
            title = _only_table(name, sheets)
            lost = _lost_cells(name, _sheet_xml(archive, title))
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{name} cannot be read as an xlsx workbook ({error}). Save it again as xlsx or CSV, "
            "with no password."
        ) from None
    rows = _marked(sheets[title], lost)
    filled = (i for i, row in enumerate(rows) if any(map(cell_text, row)))
    head = rows[: max(islice(filled, HEAD_ROWS), default=-1) + 1]
    layout = find_layout(name, [[cell_text(cell) for cell in row] for row in head], wanted)
    faults: dict[str, str] = {}
    for (i, j), message in sorted(lost.items()):
        if layout.header and i == layout.start - 1:
            raise InputError(message)
        if i >= layout.start:
            faults.setdefault(layout.title(j), message)
    cells = pd.DataFrame(rows[layout.start :], columns=range(len(rows[0])), dtype=object)
    table = build_table(name, layout, pd.DataFrame({j: _column(cells[j]) for j in cells}))
    notes = table.notes
    if others := [other for other in sheets if other != title and sheets[other]]:
        notes += (f"Used the sheet {quoted(title)} of {name}, and not {listed(others)}.",)
    # A cell stored as a number says nothing of how its author types decimals.
    typed_in = (cell for row in head[layout.start :] for cell in row if isinstance(cell, str))
    return replace(table, notes=notes, marks=proven_marks(typed_in), faults=faults)


def _sheets(book: Any) -> dict[str, list[list[Any]]]:
    # Newer releases warn unless given this option, and older ones do not know it.
    known = inspect.signature(book.get_sheet_by_name).parameters
    options = {"load_merged_cells": False} if "load_merged_cells" in known else {}
    return {
        title: book.get_sheet_by_name(title, **options).to_python(skip_empty_area=False)
        for title in book.sheet_names
    }


def _only_table(name: str, sheets: dict[str, list[list[Any]]]) -> str:
    tables = [title for title, rows in sheets.items() if _holds_numbers(rows)]
    if len(tables) > 1:
        raise InputError(
            f"{name} has tables on several sheets: {listed(tables)}. Save the one that you mean "
            "as a file of its own, or pass pandas.read_excel(path, sheet_name=...)."
        )
    return tables[0] if tables else max(sheets, key=lambda title: len(sheets[title]))


def _holds_numbers(rows: list[list[Any]]) -> bool:
    """One number may be the year on a cover sheet; two are a table."""
    numbers = (cell for row in rows for cell in row if possible_marks(cell_text(cell)))
    return len(list(islice(numbers, 2))) == 2


def _column(cells: pd.Series) -> pd.Series:
    blank = [isinstance(cell, str) and not cell.strip() for cell in cells]
    cells = cells.mask(np.array(blank, dtype=bool))
    if set(map(type, cells)) <= {float, int}:
        return pd.Series(whole_as_integers(cells.to_numpy(dtype=np.float64)))
    return pd.Series(list(map(_kept, cells)), dtype=object)


def _kept(cell: Any) -> Any:
    """A number as that number, and anything else as it would be spelled in a CSV."""
    if type(cell) in (float, int):
        return int(cell) if float(cell).is_integer() else cell
    return cell_text(cell)


def _sheet_xml(archive: zipfile.ZipFile, title: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {sheet.get("name"): sheet for sheet in sheets}[title]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {entry.get("Id"): entry.attrib["Target"] for entry in links}[link]
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _lost_cells(name: str, xml: bytes) -> dict[tuple[int, int], str]:
    """The message for each row and column, from 0, that Calamine gives as a blank and is not."""
    lost = {}
    for sign, pattern, problem in _FAULTS:
        for letters, row in re.findall(pattern, xml) if re.search(sign, xml) else ():
            column = sum(26**k * (c - ord("@")) for k, c in enumerate(reversed(letters)))
            place = f"{name}, row {int(row)}, column {letters.decode()}"
            lost[int(row) - 1, column - 1] = f"{place}: {problem}"
    return lost


def _marked(rows: list[list[Any]], lost: Collection[tuple[int, int]]) -> list[list[Any]]:
    """The rows with a mark in each lost cell, so that a row of them is not taken as empty."""
    if not lost:
        return rows
    height, width = (max(places) + 1 for places in zip(*lost, strict=True))
    width = max(width, len(rows[0]) if rows else 0)
    rows = [row + [""] * (width - len(row)) for row in rows + [[]] * (height - len(rows))]
    for i, j in lost:
        rows[i][j] = _LOST
    return rows
