"""Where the table starts in a sheet of cells, and what its columns are called."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from knightian.errors import InputError
from knightian.readers.first_row import stands_apart
from knightian.readers.ids import is_id_name, may_be_id_name
from knightian.readers.numbers import is_missing, possible_marks, proven_marks, quoted
from knightian.readers.table import Table, check_distinct, counted, fold, listed, whole_as_integers

HEAD_ROWS = 100
EMPTY = "is empty. Give a table with a header and a row a scenario."
# More row names than this seldom rise by chance.
_RISE_BY_CHANCE = 9


@dataclass(frozen=True)
class Layout:
    """What the first rows of a sheet show. Rows and columns count from 0."""

    start: int  # The first row of data.
    header: list[str] | None
    numeric: list[int]
    marks: frozenset[str]
    notes: tuple[str, ...]

    def title(self, column: int) -> str:
        """The column's name, or its number if the header gives it none."""
        return _cell(self.header or [], column) or f"column {column + 1}"


def find_layout(name: str, head: list[list[str]], wanted: Collection[str]) -> Layout:
    """Find the header among the first rows. `wanted` are names that the user expects in it."""
    rows = {i: row for i, row in enumerate(head) if any(row)}
    if not rows:
        raise InputError(f"{name} {EMPTY}")
    # The lower half is below any title, so it shows what a row of data looks like.
    body = list(rows.values())[len(rows) // 2 :]
    filled = Counter(j for row in body for j, cell in enumerate(row) if cell)
    numbers = Counter(j for row in body for j, cell in enumerate(row) if possible_marks(cell))
    used = sorted(j for j in filled if 2 * filled[j] >= len(body)) or sorted(filled)
    numeric = [j for j in used if 2 * numbers[j] >= filled[j]]
    folded = set(map(fold, wanted))

    top = _header_row(rows, used, numeric, folded)
    header = None
    if top is None:
        start = next(i for i, row in rows.items() if not _is_title(row, used) or row is body[-1])
        cells = [[_cell(row, j) for j in numeric] for i, row in rows.items() if i >= start]
        if stands_apart(cells[0], cells[1:], labelled=used[0] not in numeric):
            raise InputError(
                f"{name}, row {start + 1}: {listed(cells[0])} could be names or data. If the row "
                "is a header, list the actions or put a letter in each name. If it is data, add "
                "a header above it."
            )
        notes = [f"{name} has no header: row {start + 1} is data, and its columns are numbered."]
    else:
        start, header, notes = top + 1, rows[top], []
    data = [row for i, row in rows.items() if i >= start]
    if header and data and len(header) == used[-1] and used[0] == 0:
        header = _with_row_names(name, start, header, data)
        notes.append(f"The header of {name} is one name short: column 1 was taken as row names.")
    if titles := [row for i, row in rows.items() if i < (start if top is None else top)]:
        first = quoted(" ".join(filter(None, titles[0])))
        notes.append(f"Skipped {counted(len(titles), 'title row')} in {name}, from {first}.")
    labels = {j for j, cell in enumerate(header or ()) if is_id_name(cell) and j == used[0]}
    marks = proven_marks(_cell(row, j) for row in data for j in numeric if j not in labels)
    if marks == {","}:
        notes.append(f"{name} has decimal commas.")
    return Layout(start, header, numeric, marks, tuple(notes))


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or possible_marks(cell) or cell.lower().lstrip("+-") == "inf")


def _is_title(row: list[str], used: list[int]) -> bool:
    cells = list(filter(None, row))
    return len(used) > 1 and len(cells) == 1 and _is_word(cells[0])


def _names_labels(cell: str, below: str) -> bool:
    """Whether `cell` heads a column of labels. A single letter is as likely one of them."""
    likely = is_id_name(cell) or (len(cell) > 2 and may_be_id_name(cell))
    return likely and fold(cell) != fold(below)


def _header_row(
    rows: dict[int, list[str]], used: list[int], numeric: list[int], wanted: set[str]
) -> int | None:
    """The row above the data that looks most like names."""
    scores: dict[int, tuple[int, int]] = {}
    for i, row in rows.items():
        cells = [_cell(row, j) for j in used]
        count = sum(map(bool, cells))
        complete = bool(numeric) and all(possible_marks(_cell(row, j)) for j in numeric)
        # Actions may be called 10, 20 and 30; then only the corner or an option gives it away.
        named = any(fold(cell) in wanted for cell in cells) or (
            _names_labels(cells[0], _cell(rows.get(i + 1, []), used[0]))
        )
        corner = not cells[0] and count == len(used) - 1 and not scores
        if not numeric:
            if count == len(used):
                return i
        elif any(_is_word(_cell(row, j)) for j in numeric) or (named and not scores):
            if 2 * count >= len(used):
                scores[i] = sum(map(_is_word, cells[1:])), count
        elif named and count == len(used) and count > max(n for _, n in scores.values()):
            return i
        elif corner or (len(used) == 2 == len(row) + 1 and _is_word(cells[0])):
            scores[i] = sum(map(_is_word, cells[1:])), count
        if complete:
            break
    if not scores:
        return None if numeric else next(iter(rows))
    best = [i for i, score in scores.items() if score == max(scores.values())]
    # An empty row ends a title. Without one, a second row of words is bad data, not the header.
    return max(i for i in best if i - 1 not in best)


def _with_row_names(name: str, row: int, header: list[str], data: list[list[str]]) -> list[str]:
    """R's write.table gives the column of row names no field in the header."""
    first = [cells[0] for cells in data]
    digits = [int(cell) for cell in first if cell.isdecimal() and len(cell) < 19]
    counts = digits == list(range(1, len(first) + 1))
    # Under a single name, 1,5 and 3,2 are more likely decimal commas than row names.
    rising = (
        len(header) > 1 and len(digits) == len(first) > _RISE_BY_CHANCE and digits == sorted(digits)
    )
    if len(set(first)) == len(first) and (counts or rising or all(map(_is_word, first))):
        return ["", *header]
    raise InputError(
        f"{name}, row {row}: the header has {counted(len(header), 'name')}, but the rows below "
        f"have {len(header) + 1} cells. Name every column. If the numbers have decimal commas, "
        "save the file with decimal points."
    )


def build_table(
    name: str, layout: Layout, body: pd.DataFrame, *, trust_point: bool = True
) -> Table:
    """Name the columns of `body`, the cells from `layout.start` on with blanks as NaN."""
    body.index = pd.RangeIndex(layout.start + 1, layout.start + 1 + len(body))
    notes = layout.notes
    present = body.notna().astype(bool)
    kept = present.any(axis=1)
    if not kept.all():
        body = body[kept]
        for j in body.select_dtypes("float"):  # The blanks alone may have made them floats.
            body[j] = whole_as_integers(body[j].to_numpy())
        if gaps := int((~kept.loc[: body.index.max()]).sum()) if len(body) else 0:
            notes += (f"Skipped {counted(gaps, 'empty row')} in {name}.",)

    header = layout.header or []
    check_distinct(f"{name}, row {layout.start}", header)
    names: dict[int, str] = {}
    row_names: tuple[str, ...] = ()
    for j, has_values in enumerate(present.any()):
        if given := _cell(header, j):
            names[j] = given
        elif has_values:
            if header and names:
                row = present[j].idxmax()
                raise InputError(
                    f"{name}, row {row}, column {j + 1}: {quoted(str(body.at[row, j]))} has no "
                    "name above it. Name the column or delete it; if the row has too many "
                    "cells, look for a separator inside a number or a label."
                )
            label = layout.title(j)
            if not names and (header or j not in layout.numeric):
                row_names = (label,)
            names[j] = label
    check_distinct(name, list(names.values()))
    frame = body[list(names)].set_axis(list(names.values()), axis=1)
    return Table(name, frame, notes, row_names, marks=layout.marks, trust_point=trust_point)
