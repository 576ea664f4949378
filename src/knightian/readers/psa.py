"""The cost, effect and parameter tables of a probabilistic sensitivity analysis."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.readers.ids import id_columns, refuse_totals
from knightian.readers.numbers import quoted
from knightian.readers.sources import load
from knightian.readers.table import Array, Floats, Table, counted, fold, listed, matches


@dataclass(frozen=True)
class Psa:
    """Columns whose rows line up. `costs` and `effects` have the same strategies, in order."""

    costs: dict[str, Floats]
    effects: dict[str, Floats]
    parameters: dict[str, Array]
    notes: tuple[str, ...]


def psa_tables(costs: object, effects: object, parameters: object = None) -> Psa:
    """Read the tables (frames or paths), match their strategies and join their rows."""
    tables = [load(costs, "the costs"), load(effects, "the effects")]
    if parameters is not None:
        tables.append(load(parameters, "the parameters"))
    ids = [id_columns(table) for table in tables]
    columns = [_columns(table, left_out) for table, left_out in zip(tables, ids, strict=True)]
    strategies = list(columns[0])
    partners, matching = _match(tables[0], strategies, tables[1], list(columns[1]))
    notes = [
        f"Read {counted(len(tables[0]), 'row')} of costs from {tables[0].name} and of effects "
        f"from {tables[1].name}, for {listed(strategies)}.",
        *matching,
    ]
    if parameters is not None:
        notes.append(f"Read {counted(len(columns[2]), 'parameter')} from {tables[2].name}.")
    for i, table in enumerate(tables):
        notes += table.notes
        if len(table) != len(tables[0]):
            raise InputError(
                f"There are {counted(len(tables[0]), 'row')} in {tables[0].name} but "
                f"{len(table):,} in {table.name}. Each needs a row for every simulation."
            )
        if ids[i]:
            notes.append(f"Columns left out of {table.name}: {listed(ids[i])}.")

    keyed = [i for i in range(len(tables)) if ids[i]]
    for i in keyed[1:]:
        order = _join(tables[keyed[0]], ids[keyed[0]], tables[i], ids[i])
        columns[i] = {name: values[order] for name, values in columns[i].items()}
    for i in range(1, len(tables)):
        if not ids[0] and not ids[i] and _same_index_shuffled(tables[0], tables[i]):
            order = tables[i].frame.index.get_indexer(tables[0].frame.index)
            columns[i] = {name: values[order] for name, values in columns[i].items()}
            notes.append(f"Rows of {tables[i].name} were joined by the frames' index.")
    if len(keyed) == len(tables):
        notes.append("Rows were joined by id.")
    elif keyed:
        plain = " and ".join(table.name for i, table in enumerate(tables) if not ids[i])
        notes.append(f"With no id in {plain}, rows there were matched by position.")
    return Psa(
        columns[0],
        {name: columns[1][partner] for name, partner in zip(strategies, partners, strict=True)},
        columns[2] if parameters is not None else {},
        tuple(notes),
    )


def _columns(table: Table, ids: list[str]) -> dict[str, Floats]:
    remedy = "Correct it or delete the row. If the column names the rows, put it first as 'id'."
    columns = {name: table.numbers(name, remedy) for name in table.names if name not in ids}
    if not columns:
        raise InputError(f"There is only an id in {table.name}. Add the columns of values.")
    refuse_totals(table, columns)
    return columns


def _match(
    costs: Table, names: list[str], effects: Table, others: list[str]
) -> tuple[list[str], list[str]]:
    """The effect column of each strategy, and a note if the names did not say."""
    found = [matches(name, others) for name in names]
    partners = [match[0] for match in found if len(match) == 1]
    if len(partners) == len(names) and sorted(partners) == sorted(others):
        return partners, []
    # cost_A, cost_B against effect_B, effect_A share no name, yet position would cross them.
    ours, theirs = _stems(names), _stems(others)
    crossed = ours != theirs and set(ours) == set(theirs)
    if any(found) or crossed or len(names) != len(others):
        why = " Matching by position would cross them." if crossed else ""
        raise InputError(
            f"The strategies do not match: {listed(names)} in {costs.name}, but {listed(others)} "
            f"in {effects.name}.{why} Give them the same names in both."
        )
    pairs = ", ".join(f"{quoted(a)} with {quoted(b)}" for a, b in zip(names, others, strict=True))
    return others, [f"The tables share no name, so strategies were matched by position: {pairs}."]


def _stems(names: list[str]) -> list[frozenset[str]]:
    """Each name's words, less those that all the names have."""
    words = [frozenset(re.findall(r"[^\W\d_]+|\d+", fold(name))) for name in names]
    return [own - frozenset.intersection(*words) for own in words]


def _same_index_shuffled(first: Table, second: Table) -> bool:
    ours, theirs = first.frame.index, second.frame.index
    if not (first.typed and second.typed) or ours.equals(theirs):
        return False
    return bool(ours.is_unique and theirs.is_unique and ours.isin(theirs).all())


def _join(first: Table, first_ids: list[str], second: Table, second_ids: list[str]) -> Array:
    """The rows of `second` in the order of `first`."""
    # R's row names may stand before a real id, and say only where the row was when saved.
    width = min(len(_named(first, first_ids)), len(_named(second, second_ids)))
    sides = [
        (table, _named(table, ids)[-width:])
        for table, ids in ((first, first_ids), (second, second_ids))
    ]
    ours, theirs = (_key(table, ids) for table, ids in sides)
    if ours.equals(theirs):
        return np.arange(len(first))
    for key, (table, ids) in zip((ours, theirs), sides, strict=True):
        table.refuse(key.duplicated(), ids[-1], "the id is repeated. Give each row its own.")
    order: Array = theirs.get_indexer(ours)
    first.refuse(
        order < 0,
        sides[0][1][-1],
        f"the id {quoted(str(ours[order.argmin()]))} is not in {second.name}. Use the same ids "
        "in both, or delete the id columns to match rows by position.",
    )
    return order


def _named(table: Table, ids: list[str]) -> list[str]:
    return [name for name in ids if name not in table.row_names] or ids


def _key(table: Table, ids: list[str]) -> pd.Index:
    levels = [table.labels(name) for name in ids]
    return pd.Index(levels[0]) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
