"""The columns of a table of new cases, as the values that a fitted rule knows."""

import math
from collections.abc import Mapping
from datetime import datetime

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.readers.table import MISSING, Array, Table, cell_text, fold, listed, matches


def observations(
    table: Table, shapes: Mapping[str, tuple[int, ...]], known: Mapping[tuple[str, int], Array]
) -> dict[str, Array]:
    """An array for each name in `shapes`. `known` has the values seen of its components, if any."""
    rows = table.frame.index.to_numpy()
    if len(table.names) == 1 and not table.typed and (gaps := np.diff(rows) > 1).any():
        # In a single column, a blank cell and an empty row look alike.
        row = rows[gaps.argmax()] + 1
        raise InputError(f"{table.name}, row {row}, column {table.names[0]!r}: {MISSING}")
    columns = {}
    for name, shape in shapes.items():
        parts = [
            _read(table, column, known.get((name, i)))
            for i, column in enumerate(_components(table, name, shape))
        ]
        columns[name] = np.stack(parts, -1).reshape(-1, *shape)
    return columns


def _components(table: Table, name: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [table.find(name)]
    # Counting from 0 is tried first, because x.1 is also the second of x.0, x.1.
    for base in (0, 1):
        places = [[str(i + base) for i in index] for index in np.ndindex(shape)]
        for names in (
            [f"{name}[{','.join(place)}]" for place in places],
            [".".join([name, *place]) for place in places],
        ):
            if all(matches(own, table.names) for own in names):
                return list(map(table.find, names))
    raise InputError(
        f"{name!r} has {math.prod(shape)} numbers, so {table.name} needs the columns "
        f"{listed(names)}. Its columns are {listed(table.names)}."
    )


def _read(table: Table, column: str, known: Array | None) -> Array:
    if known is None:
        return table.labels(column)
    if known.dtype.kind in "iuf":
        return table.numbers(column)
    codes, cells = pd.factorize(table.text(column))
    table.refuse((cells == "")[codes], column, MISSING)
    spelled = {text: i for i, label in enumerate(known) for text in _spellings(label)}
    found = np.array([spelled.get(cell, spelled.get(_truth(cell), -1)) for cell in cells])[codes]
    table.refuse(
        found < 0,
        column,
        f"the rule has never seen {listed([cells[codes[found.argmin()]]])}. It knows "
        f"{listed(map(cell_text, known))}.",
    )
    return np.asarray(known[found])


def _truth(cell: str) -> str:
    """Spreadsheets and R write TRUE."""
    return cell.capitalize() if fold(cell) in ("true", "false") else cell


def _spellings(label: object) -> list[str]:
    if isinstance(label, bool | np.bool_):
        return [str(label), str(int(label))]
    if isinstance(label, np.datetime64 | datetime):
        time = pd.Timestamp(label)
        return [str(time), time.isoformat(), str(time).removesuffix(" 00:00:00")]
    return [cell_text(label)]
