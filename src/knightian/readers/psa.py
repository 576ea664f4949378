"""The cost, effect and parameter tables of a probabilistic sensitivity analysis."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np

from knightian.errors import InputError
from knightian.readers.numbers import quoted
from knightian.readers.sources import load
from knightian.readers.strategies import (
    COMPARATOR,
    COST,
    EFFECT,
    Sheet,
    both_measures,
    needs_comparator,
    one_measure,
    refuse_swapped,
    row_key,
    strategy_names,
    wide,
)
from knightian.readers.table import Array, Floats, Table, counted, fold, listed, matches


@dataclass(frozen=True)
class Psa:
    """Columns whose rows line up. `costs` and `effects` have the same strategies, in order."""

    costs: dict[str, Floats]
    effects: dict[str, Floats]
    parameters: dict[str, Array]
    notes: tuple[str, ...]


def psa_tables(costs: object, effects: object = None, parameters: object = None) -> Psa:
    """Read the tables (frames or paths), match their strategies and join their rows.

    Without `effects`, or with the same source for both, one table holds both.
    """
    if effects is None or _same(costs, effects):
        sheets = list(both_measures(load(costs, "the analysis")))
    else:
        given = load(costs, "the costs"), load(effects, "the effects")
        refuse_swapped(*given)
        sheets = list(map(one_measure, given, (COST, EFFECT)))
    partners, matching = _match(*sheets)
    names = strategy_names(sheets[0])
    notes = [
        f"Read {counted(len(sheets[0].table), 'draw' if sheets[0].long else 'row')} of "
        f"{_read('costs', sheets[0])} and of {_read('effects', sheets[1])}, for "
        f"{listed(names, whole=True)}.",
        *matching,
    ]
    if parameters is not None:
        sheets.append(inputs := wide(load(parameters, "the parameters")))
        notes.append(f"Read {_read(counted(len(inputs.columns), 'parameter'), inputs)}.")
    tables, ids, columns = (
        [sheet.table for sheet in sheets],
        [sheet.ids for sheet in sheets],
        [sheet.columns for sheet in sheets],
    )
    for i, table in enumerate(tables):
        notes += table.notes
        if len(table) != len(tables[0]):
            raise InputError(
                f"There are {counted(len(tables[0]), 'row')} in {tables[0].name} but "
                f"{len(table):,} in {table.name}. Each needs a row for every simulation."
            )
        if left_out := sheets[i].left_out:
            notes.append(f"Columns left out of {table.name}: {listed(left_out, whole=True)}.")

    keyed = [i for i in range(len(tables)) if ids[i]]
    for i in keyed[1:]:
        order = _join(tables[keyed[0]], ids[keyed[0]], tables[i], ids[i])
        columns[i] = {name: values[order] for name, values in columns[i].items()}
    for i in range(1, len(tables)):
        plain_rows = not (ids[0] or ids[i] or sheets[0].long or sheets[i].long)
        if plain_rows and _same_index_shuffled(tables[0], tables[i]):
            order = tables[i].frame.index.get_indexer(tables[0].frame.index)
            columns[i] = {name: values[order] for name, values in columns[i].items()}
            notes.append(f"Rows of {tables[i].name} were joined by the frames' index.")
    if len(keyed) == len(tables):
        notes.append("Rows were joined by id.")
    elif keyed:
        plain = " and ".join(table.name for i, table in enumerate(tables) if not ids[i])
        notes.append(f"With no id in {plain}, rows there were matched by position.")
    spent = dict(zip(names, columns[0].values(), strict=True))
    gained = {name: columns[1][partner] for name, partner in zip(names, partners, strict=True)}
    if needs_comparator(*sheets[:2]):
        nothing = {COMPARATOR: np.zeros(len(tables[0]))}
        spent, gained = nothing | spent, nothing | gained
        notes.append(f"The figures are increments, so {quoted(COMPARATOR)} was added at zero.")
    inputs_read = columns[2] if parameters is not None else {}
    return Psa(spent, gained, inputs_read, tuple(dict.fromkeys(notes)))


def _same(first: object, second: object) -> bool:
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return os.path.realpath(first) == os.path.realpath(second)
    return first is second


def _read(what: str, sheet: Sheet) -> str:
    """A frame has no name, and is only called after what it holds."""
    unnamed = sheet.table.name in ("the costs", "the effects", "the parameters")
    return what if unnamed else f"{what} from {sheet.table.name}"


def _match(costs: Sheet, effects: Sheet) -> tuple[list[str], list[str]]:
    """The effect column of each strategy, and a note if the names did not say."""
    names, others = list(costs.columns), list(effects.columns)
    found = [matches(name, others) for name in names]
    partners = [match[0] for match in found if len(match) == 1]
    if len(partners) == len(names) and sorted(partners) == sorted(others):
        return partners, []
    # cost_A, cost_B against effect_B, effect_A share no name, yet position would cross them.
    ours, theirs = _stems(names), _stems(others)
    crossed = ours != theirs and set(ours) == set(theirs)
    # In long form the strategies come in the order of the rows, which says nothing.
    if any(found) or crossed or len(names) != len(others) or costs.long or effects.long:
        why = " Matching by position would cross them." if crossed else ""
        raise InputError(
            f"The strategies do not match: {listed(names)} in {costs.table.name}, but "
            f"{listed(others)} in {effects.table.name}.{why} Give them the same names in both."
        )
    pairs = ", ".join(f"{a!r} with {b!r}" for a, b in zip(names, others, strict=True))
    note = f"The tables share no name, so strategies were matched by position: {pairs}."
    return others, [note] * (len(names) > 1)


def _stems(names: list[str]) -> list[frozenset[str]]:
    """Each name's words, less those that all the names have."""
    words = [Counter(re.findall(r"[^\W\d_]+|\d+", fold(name))) for name in names]
    return [frozenset(own - reduce(and_, words)) for own in words]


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
    if set(map(fold, sides[0][1])) == set(map(fold, sides[1][1])):
        sides = [(table, sorted(ids, key=fold)) for table, ids in sides]
    ours, theirs = (row_key(table, ids) for table, ids in sides)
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
