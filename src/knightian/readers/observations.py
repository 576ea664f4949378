"""The columns of a table of new cases, as the values that a fitted rule knows."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.readers.kinds import read_kind
from knightian.readers.table import MISSING, Array, Table, cell_text, listed, matches

_TYPED = bool | np.bool_ | np.datetime64 | np.timedelta64 | dt.date | dt.time | dt.timedelta


def observations(
    table: Table,
    shapes: Mapping[str, tuple[int, ...]],
    known: Mapping[tuple[str, int], Array],
    labels: Mapping[str, Sequence[object]],
) -> dict[str, Array]:
    """An array for each name in `shapes`. `known` has the values seen of its components, and
    `labels` their names, if there are any."""
    rows = table.frame.index.to_numpy()
    if len(table.names) == 1 and not table.typed and (gaps := np.diff(rows) > 1).any():
        # In a single column, a blank cell and an empty row look alike.
        row = rows[gaps.argmax()] + 1
        raise InputError(f"{table.name}, row {row}, column {table.names[0]!r}: {MISSING}")
    columns = {}
    for name, shape in shapes.items():
        parts = [
            _read(table, column, known.get((name, i)))
            for i, column in enumerate(_components(table, name, shape, labels.get(name, ())))
        ]
        columns[name] = np.stack(parts, -1).reshape(-1, *shape)
    return columns


def _components(
    table: Table, name: str, shape: tuple[int, ...], labels: Sequence[object]
) -> list[str]:
    if not shape:
        return [table.find(name)]
    spellings = [[f"{name}[{own}]" for own in labels], list(map(str, labels))] if labels else []
    # Counting from 0 is tried first, because x.1 is also the second of x.0, x.1.
    for base in (0, 1):
        places = [[str(i + base) for i in index] for index in np.ndindex(shape)]
        spellings.append([f"{name}[{','.join(place)}]" for place in places])
        spellings.append([".".join([name, *place]) for place in places])
    for names in spellings:
        if all(matches(own, table.names) for own in names):
            return list(map(table.find, names))
    names = spellings[1 if labels else -1]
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
    spelled = {cell_text(label): i for i, label in enumerate(known)}
    # Times, durations and truth values have many spellings.
    meant = {_meaning(label): i for i, label in enumerate(known) if isinstance(label, _TYPED)}
    places = [spelled[c] if c in spelled else meant.get(_read_one(c), -1) for c in cells]
    found = np.array(places)[codes]
    table.refuse(
        found < 0,
        column,
        f"the rule has never seen {listed([cells[codes[found.argmin()]]])}. It knows "
        f"{listed(map(cell_text, known))}.",
    )
    return np.asarray(known[found])


def _read_one(cell: str) -> object:
    kind = read_kind([cell])
    return {"0": False, "1": True}.get(cell) if kind is None else _meaning(kind[0])


def _meaning(label: object) -> object:
    """A value that equals, and hashes as, every other form of the same time or duration."""
    if isinstance(label, np.datetime64 | dt.date):
        return pd.Timestamp(label)
    return pd.Timedelta(label) if isinstance(label, np.timedelta64 | dt.timedelta) else label
