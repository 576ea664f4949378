"""Joint draws of named variables, and how a flat table becomes them."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.labels import Axes
from knightian.readers import ids
from knightian.readers.header import HEAD_ROWS
from knightian.readers.numbers import is_code, possible_marks, quoted
from knightian.readers.table import MISSING, Array, Floats, Table, counted, fold, listed

DICTIONARY = "the dictionary"
_MOSTLY = 0.8
_COMPONENT = re.compile(r"(?P<name>.+?)(?P<index>(\.\d{1,9})+|\[\d{1,9}(, ?\d{1,9})*\])")


@dataclass(frozen=True)
class Sample:
    """Draws along the first axis of every column.

    Attributes:
        counters: each row's "chain", "iteration" and "draw", where the source has them.
        numbered: whether those are the source's own numbers, and not just positions.
        logw: the rows' log-weights, up to a constant, or `None` if they are equal.
        faults: for each column that cannot be read, the message for whoever uses it.
    """

    columns: dict[str, Array]
    chains: int = 1
    posterior: bool = False
    axes: dict[str, Axes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    counters: dict[str, Array] = field(default_factory=dict)
    numbered: bool = True
    logw: Floats | None = None
    faults: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: Array) -> "Sample":
        counters = {role: values[rows] for role, values in self.counters.items()}
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            chains=_chains(counters, self.chains),
            counters=counters,
            logw=None if self.logw is None else self.logw[rows],
        )

    def index(self, roles: Iterable[str] = ("chain", "iteration", "draw")) -> pd.MultiIndex:
        """The rows' counters, of which there must be one."""
        own = [role for role in roles if role in self.counters]
        return pd.MultiIndex.from_arrays([self.counters[role] for role in own], names=own)


def _chains(counters: dict[str, Array], otherwise: int) -> int:
    return len(pd.unique(counters["chain"])) if "chain" in counters else otherwise


def collected(
    source: str,
    names: Iterable[str],
    read: Callable[[str], Array],
    *,
    counters: dict[str, Array],
    posterior: bool,
    chains: int = 1,
) -> Sample:
    """The named variables. One that cannot be read is an error only if it is used."""
    columns, faults, logw = {}, {}, None
    for name in names:
        if name == ids.LOG_WEIGHT:
            logw = log_weights_in(source, read(name))
            continue
        try:
            columns[name] = read(name)
        except InputError as error:
            faults[name] = str(error)
    if faults and not columns:
        raise InputError(next(iter(faults.values())))
    lengths = {len(values): name for name, values in columns.items()}
    if logw is not None:
        lengths.setdefault(len(logw), ids.LOG_WEIGHT)
    if len(lengths) > 1:
        found = ", ".join(f"{length:,} of {name!r}" for length, name in lengths.items())
        raise InputError(
            f"The numbers of draws in {source} differ: {found}. Joint draws need the same "
            "length along their first axis."
        )
    if not columns or 0 in lengths:
        raise InputError(f"There are no draws in {source}. Give at least one variable and draw.")
    chains, kind = _chains(counters, chains), "posterior draw" if posterior else "draw"
    within = f" in {chains} chains" if chains > 1 else ""
    note = f"Read {counted(min(lengths), kind)}{within} of {listed(columns, whole=True)}"
    note += f" from {source}" * (source != DICTIONARY) + "."
    note += f" They are weighted by {quoted(ids.LOG_WEIGHT)}." * (logw is not None)
    for name in columns:
        if logw is None and ids.LOG_CHANCE.fullmatch(fold(name)):
            note += f" {quoted(name)} is no weight unless called {quoted(ids.LOG_WEIGHT)}."
    note += f" Left out, as unused and not readable: {listed(faults)}." * bool(faults)
    return Sample(columns, chains, posterior, {}, (note,), counters, logw=logw, faults=faults)


def log_weights_in(source: str, values: Array) -> Floats:
    """A column of log-weights, in which −∞ is a row of no weight."""
    numbers = values.dtype.kind in "iuf" and values.ndim == 1
    if not (numbers and len(values) and np.isfinite(values.max())):
        raise InputError(
            f"{source}, column {quoted(ids.LOG_WEIGHT)}: every log-weight must be a number below "
            "infinity, and one must be finite. Correct the column, or delete it."
        )
    return values.astype(np.float64)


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
    counters = ids.counters(table)
    sampler = [name for name in table.names if ids.is_sampler_name(name)]
    if "chain" in counters and len(counters) > 1:
        sampler += [name for name in counters.values() if name not in sampler]
    else:  # On its own, such a column may be all that joins two tables.
        counters = {r: name for r, name in counters.items() if name in [*sampler, "draw"]}
    left_out = [name for name in sampler if name != ids.LOG_WEIGHT]
    left_out += [name for name in table.row_names if name.startswith("column ")]
    skipped = set(left_out)
    variables = _gather([n for n in table.names if n not in skipped], single=bool(sampler))

    def read(variable: str) -> Array:
        names, shape = variables[variable]
        parts = [column_of(table, name) for name in names]
        if not shape:
            return parts[0]
        if len({part.dtype.kind in "biuf" or part.dtype.kind for part in parts}) > 1:
            raise InputError(
                f"{table.name}: the columns {listed(names)} are parts of {quoted(variable)}, but "
                "are not of one kind. Correct or rename them."
            )
        return np.stack(parts, axis=1).reshape(-1, *shape)

    sample = collected(
        table.name,
        variables,
        read,
        counters={role: table.numbers(name).astype(np.int64) for role, name in counters.items()},
        # Stan's Laplace approximation has `log_p__` in place of `lp__`.
        posterior=not {"lp__", "log_p__", ".chain"}.isdisjoint(sampler),
    )
    notes = (*table.notes, *[f"Columns left out: {listed(left_out, whole=True)}."] * bool(left_out))
    return replace(sample, notes=sample.notes + notes)


def column_of(table: Table, name: str) -> Array:
    """One column as a variable's draws."""
    values = table.values(name)
    table.refuse(pd.isna(values), name, MISSING)
    if values.dtype.kind != "O":
        spelled = not table.typed and table.frame[name].dtype.kind == "O"
        codes = spelled and values.dtype.kind == "i" and _has_codes(table.frame[name])
        return table.labels(name) if codes else values
    if not table.typed:
        # One slip in a column of numbers must not turn it into labels.
        head = values[:HEAD_ROWS]
        numbers = [cell for cell in head if possible_marks(cell)]
        # Whole numbers may be labels, such as 1, 2 and 3+, so those need a larger majority.
        share = _MOSTLY if all(map(str.isdecimal, numbers)) else 0.5
        if len(numbers) > share * len(head):
            return table.numbers(name)
        return table.labels(name)
    if isinstance(values[0], list | tuple | np.ndarray):
        shapes = list(map(_shape, values))
        unlike = np.array([shape is None or shape != shapes[0] for shape in shapes])
        table.refuse(unlike, name, "its length differs from the first row's. Make them equal.")
        return checked(table.name, name, values.tolist())
    if pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float", "decimal"):
        return values.astype(np.float64)
    return values


def _has_codes(cells: pd.Series) -> bool:
    return any(isinstance(cell, str) and is_code(cell.strip()) for cell in cells.unique())


def _shape(cell: Any) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(cell))
    except ValueError:  # It is ragged.
        return None


def _gather(names: list[str], *, single: bool) -> dict[str, tuple[list[str], list[int]]]:
    """Each variable's columns and shape: theta.1, theta.2 (or theta[1], theta[2]) are one array,
    where they fill one.

    A lone x.1 is a vector only if `single`: outside a sampler's output it is just a name.
    """
    groups: dict[str, dict[tuple[int, ...], str]] = {}
    taken = set(names)
    for name in names:
        if (match := _COMPONENT.fullmatch(name)) and match["name"] not in taken:
            index = tuple(map(int, re.findall(r"\d+", match["index"])))
            groups.setdefault(match["name"], {})[index] = name
    arrays: dict[str, tuple[str, tuple[list[str], list[int]]]] = {}
    for variable, parts in groups.items():
        if len(set(map(len, parts))) > 1 or (len(parts) == 1 and not single):
            continue
        indices = np.array(list(parts))
        base = indices.min()
        shape = (indices.max(axis=0) - base + 1).tolist()
        if base <= 1 and math.prod(shape) == len(parts):
            # Stan writes matrices column by column, so the order in the file is not NumPy's.
            ordered = [parts[index] for index in sorted(parts)]
            arrays |= dict.fromkeys(ordered, (variable, (ordered, shape)))
    return dict(arrays.get(name, (name, ([name], []))) for name in names)
