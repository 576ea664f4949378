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

_CELL = rb'<c\b(?=[^>]*\br="([A-Z]+)(\d+)")'
_FAULTS = {
    _CELL + rb'(?=[^>]*\bt="e")': "the cell shows an error, such as #DIV/0!. Correct it.",
    _CELL + rb'(?![^>]*\bt="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>': (
        "the formula has no saved value. Open the workbook in a spreadsheet and save it again."
    ),
}


def read_workbook(name: str, data: bytes, wanted: Collection[str]) -> Table:
    """Read the one sheet that holds a table."""
    calamine = require("python_calamine", "excel")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(name, bytes=sum(part.file_size for part in archive.infolist()))
            sheets = _sheets(calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)))
            title = _only_table(name, sheets)
            _refuse_lost_cells(name, _sheet_xml(archive, title))
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{name} cannot be read as an xlsx workbook ({error}). Save it again as xlsx or CSV, "
            "with no password."
        ) from None
    rows = sheets[title]
    filled = (i for i, row in enumerate(rows) if any(map(cell_text, row)))
    head = rows[: max(islice(filled, HEAD_ROWS), default=-1) + 1]
    layout = find_layout(name, [[cell_text(cell) for cell in row] for row in head], wanted)
    cells = pd.DataFrame(rows[layout.start :], columns=range(len(rows[0])), dtype=object)
    table = build_table(name, layout, pd.DataFrame({j: _column(cells[j]) for j in cells}))
    notes = table.notes
    if others := [other for other in sheets if other != title and sheets[other]]:
        notes += (f"Used the sheet {quoted(title)} of {name}, and not {listed(others)}.",)
    # A cell stored as a number says nothing of how its author types decimals.
    typed_in = (cell for row in head[layout.start :] for cell in row if isinstance(cell, str))
    return replace(table, notes=notes, marks=proven_marks(typed_in))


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
    return cells.map(cell_text, na_action="ignore")


def _sheet_xml(archive: zipfile.ZipFile, title: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {sheet.get("name"): sheet for sheet in sheets}[title]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {entry.get("Id"): entry.attrib["Target"] for entry in links}[link]
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _refuse_lost_cells(name: str, xml: bytes) -> None:
    """Calamine gives these cells as blanks, so a whole row of them would pass for an empty one."""
    for pattern, problem in _FAULTS.items():
        if cell := re.search(pattern, xml):
            raise InputError(f"{name}, row {int(cell[2])}, column {cell[1].decode()}: {problem}")
