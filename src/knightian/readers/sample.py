"""Joint draws of named variables, and how a flat table becomes them."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.readers.numbers import is_missing, possible_marks, quoted
from knightian.readers.table import MISSING, Array, Table, counted, listed

_COMPONENT = re.compile(r"(?P<name>.+?)(?P<index>(\.\d{1,9})+|\[\d{1,9}(, ?\d{1,9})*\])")
_CHAIN = ("chain__", ".chain")
_BOOKKEEPING = (".chain", ".iteration", ".draw")


@dataclass(frozen=True)
class Sample:
    """Draws along the first axis of every column, with the chains laid end to end.

    `labels` names the components of vector variables, where the source does.
    """

    columns: dict[str, Array]
    chains: int = 1
    posterior: bool = False
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def summary(source: str, columns: dict[str, Array], chains: int, *, posterior: bool) -> str:
    """The sentence that says what was read."""
    if not columns or not (draws := len(next(iter(columns.values())))):
        raise InputError(f"There are no draws in {source}. Give at least one variable and draw.")
    kind = "posterior draw" if posterior else "draw"
    within = f" in {chains} chains" if chains > 1 else ""
    return f"Read {counted(draws, kind)}{within} of {listed(columns)} from {source}."


def checked(source: str, name: str, values: Any) -> Array:
    """An array of draws with none missing, and with floats in double precision."""
    array = np.asarray(values)
    missing = pd.isna(array) | np.ma.getmask(values)
    if missing.any():
        row = np.argwhere(missing)[0][0]
        raise InputError(f"{source}, row {row}, column {quoted(name)}: {MISSING}")
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def from_table(table: Table) -> Sample:
    """A row a draw. A sampler's own columns and R's row names are not variables."""
    sampler = [name for name in table.names if name.endswith("__") or name in _BOOKKEEPING]
    left_out = [*sampler, *(name for name in table.row_names if name.startswith("column "))]
    skipped = set(left_out)
    columns = _gather(
        {name: _column(table, name) for name in table.names if name not in skipped},
        single=bool(sampler),
    )
    chains = next((table.frame[name].nunique() for name in _CHAIN if name in sampler), 1)
    posterior = "lp__" in sampler or ".chain" in sampler
    notes = (summary(table.name, columns, chains, posterior=posterior), *table.notes)
    if left_out:
        notes += (f"Columns left out: {listed(left_out)}.",)
    return Sample(columns, chains, posterior, notes=notes)


def _column(table: Table, name: str) -> Array:
    values = table.values(name)
    table.refuse(pd.isna(values), name, MISSING)
    if values.dtype.kind != "O":
        return values
    if not table.typed:
        # One slip in a column of numbers must not turn it into labels.
        head = [cell for cell in values[:100] if not is_missing(cell)]
        if sum(bool(possible_marks(cell)) for cell in head) > 0.8 * len(values[:100]):
            return table.numbers(name)
        return table.labels(name)
    if isinstance(values[0], list | tuple | np.ndarray):
        shapes = np.array([np.shape(cell) != np.shape(values[0]) for cell in values])
        table.refuse(shapes, name, "its length differs from the first row's. Make them equal.")
        return checked(table.name, name, values.tolist())
    if pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float", "decimal"):
        return values.astype(np.float64)
    return np.asarray(pd.Series(values).infer_objects().to_numpy())


def _gather(columns: dict[str, Array], *, single: bool) -> dict[str, Array]:
    """Turn theta.1, theta.2 (or theta[1], theta[2]) into one array, where they fill one.

    A lone x.1 is a vector only if `single`: outside a sampler's output it is just a name.
    """
    groups: dict[str, dict[tuple[int, ...], str]] = {}
    for name in columns:
        if (match := _COMPONENT.fullmatch(name)) and match["name"] not in columns:
            index = tuple(map(int, re.findall(r"\d+", match["index"])))
            groups.setdefault(match["name"], {})[index] = name
    arrays: dict[str, tuple[str, Array]] = {}
    for variable, parts in groups.items():
        if len(set(map(len, parts))) > 1 or (len(parts) == 1 and not single):
            continue
        indices = np.array(list(parts))
        base = indices.min()
        shape = (indices.max(axis=0) - base + 1).tolist()
        if base <= 1 and math.prod(shape) == len(parts):
            # Stan writes matrices column by column, so the order in the file is not NumPy's.
            stacked = np.stack([columns[parts[index]] for index in sorted(parts)], axis=1)
            arrays |= dict.fromkeys(parts.values(), (variable, stacked.reshape(-1, *shape)))
    return dict(arrays.get(name, (name, values)) for name, values in columns.items())
