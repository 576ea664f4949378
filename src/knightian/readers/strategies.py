"""The layouts of a sensitivity analysis, wide or long, as a column for each strategy."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.labels import lookalikes
from knightian.readers.columns import value_columns
from knightian.readers.ids import LOG_WEIGHT, counters, id_columns, may_be_id_name
from knightian.readers.numbers import quoted
from knightian.readers.summaries import refuse_totals
from knightian.readers.table import Floats, Table, cell_text, fold, listed


class Measure(NamedTuple):
    """What a column may hold, and the words in its name that show it, the surest first."""

    title: str
    words: tuple[re.Pattern[str], ...]


def _word(choices: str) -> re.Pattern[str]:
    """One of these as a word of a name such as inc_cost, cost1 or TotalCost."""
    start, end = r"(?:(?<![^\W\d_])|(?<=Δ)|(?<=^d)|(?<=^inc)|(?<=[a-z])(?=[A-Z]))", r"(?![a-z])"
    return re.compile(rf"{start}(?i:{choices}){end}")


COST = Measure("cost", (_word(r"tot(al)?[ _.]?costs?"), _word("costs?|kosten|co[uû]ts?")))
EFFECT = Measure(
    "effect",
    (
        _word(r"(tot(al)?[ _.]?)?qalys?"),
        _word(
            r"effectiveness|effects?|eff|utility|utilities|lyg?s?"
            r"|life[ _.]?years?|dalys?[ _.]?averted"
        ),
    ),
)
COMPARATOR, _INTERVENTION = "comparator", "intervention"
_INCREMENT = re.compile(
    _word("incremental|increments?|incr?|delta|diff|difference").pattern
    + r"|[Δ∆]|^(?i:(d|inc)(?=cost|qaly|eff))"
)
# Figures that are worked out from both measures, and are neither.
_RATIO = re.compile(r"(?i)costs?[\W_]*((per|/)[\W_]*(qaly|daly|eff|l[iy])|effective|utility)")
# Measures of which less is better.
_BURDEN = _word(r"dalys?|(qalys?|lys?|life[ _.]?years?)[ _.]?(lost|loss|decrements?)")
# And one of which more is.
_SAVING = _word(r"costs?[ _.]?(savings?|saved|averted|avoided)")
_RELIEF = re.compile(r"(?i)avert|avoid|saved|prevent")
_STRATEGY = re.compile(
    r"(?P<sure>strateg(y|ies|ie)|stratégie|arm)?(?(sure)|(treatment|intervention|comparator|option"
    r"|alternative|therapy|policy|trt|tx))(?P<numbered>[ _.]?(id|no|nr|name|label))?"
)
# An increment that was rounded before it was saved is within this share of the true one.
_ROUNDED = 0.01
_NOT_A_VALUE = "Correct it or delete the row. If the column names the rows, put it first as 'id'."
_SAME_WEIGHT = "The draws of an analysis count equally, so resample them, or rename the column."


@dataclass(frozen=True)
class Sheet:
    """`table` has a row for each draw, which the columns `ids` name.

    Attributes:
        increments: whether the figures are differences from a comparator.
    """

    table: Table
    ids: list[str]
    columns: dict[str, Floats]
    left_out: list[str]
    long: bool = False
    increments: bool = False


def wide(table: Table) -> Sheet:
    """A table with a row for each draw."""
    ids = id_columns(table)
    columns = {name: table.numbers(name, _NOT_A_VALUE) for name in value_columns(table, ids)}
    if not columns:
        raise InputError(f"There are no numbers but an id in {table.name}. Add the values.")
    refuse_totals(table, columns)
    return Sheet(table, ids, columns, [name for name in table.names if name not in columns])


def one_measure(table: Table, measure: Measure) -> Sheet:
    """A table of costs, or of effects."""
    _refuse_weights(table)
    if (strategy := _strategy_column(table)) is not None:
        return _long(table, strategy, measure, alone=True)
    sheet = wide(table)
    if holds_both(list(sheet.columns)):
        return _by_stem(sheet, measure)
    return _keeping(sheet, {name: name for name in sheet.columns})


def holds_both(names: list[str]) -> bool:
    """Whether the names are those of some strategy's cost and of its effect."""
    costs, effects = ({_stem(name, own) for name in _named(names, own)} for own in (COST, EFFECT))
    return bool(costs & effects)


def refuse_swapped(costs: Table, effects: Table) -> None:
    """Refuse two tables whose columns are each named for the other's measure alone."""
    sides = ((costs, COST, EFFECT), (effects, EFFECT, COST))
    if all(_named(t.names, other) and not _named(t.names, own) for t, own, other in sides):
        raise InputError(
            f"The costs hold {listed(_named(costs.names, EFFECT))} and the effects hold "
            f"{listed(_named(effects.names, COST))}. Swap the two tables."
        )


def both_measures(table: Table) -> tuple[Sheet, Sheet]:
    """The costs and the effects in one table."""
    _refuse_weights(table)
    for measure in (COST, EFFECT):
        if not _named(table.names, measure):
            _refuse_burdens(table, table.names)
            raise InputError(
                f"{table.name} has no column of {measure.title}s among {listed(table.names)}. A "
                "willingness to pay applies to costs and effects: put 'cost' and 'effect' or "
                "'qaly' in their columns' names, or give them as two tables."
            )
    if (strategy := _strategy_column(table)) is not None:
        costs, effects = (_long(table, strategy, own, alone=False) for own in (COST, EFFECT))
    else:
        sheet = wide(table)
        costs, effects = (_by_stem(sheet, own) for own in (COST, EFFECT))
    unused = [name for name in costs.left_out if name in effects.left_out]
    return replace(costs, left_out=unused), replace(effects, left_out=[])


def strategy_names(costs: Sheet) -> list[str]:
    """A lone column of increments is named for its measure, which is no name for a strategy."""
    names = list(costs.columns)
    lone = len(names) == 1 and not costs.long and _named(names, COST)
    return [_stem(names[0], COST)] if lone else names


def needs_comparator(costs: Sheet, effects: Sheet) -> bool:
    """Whether the figures are increments over a strategy that the tables leave out."""
    relative = [sheet for sheet in (costs, effects) if sheet.increments]
    if len(costs.columns) > 1 and (COMPARATOR in costs.columns or all(map(_has_zeros, relative))):
        return False
    if len(relative) == 2:
        return True
    if relative:
        raise InputError(
            f"The figures in {relative[0].table.name} are named as increments over a comparator, "
            "but only for one of costs and effects. Name both alike, as in inc_cost and inc_qaly."
        )
    raise InputError(
        f"There is one strategy, {listed(costs.columns)}, and nothing to compare it with. Add the "
        "comparator's costs and effects. If the figures are increments over it, say so in their "
        "names, as in inc_cost and inc_qaly."
    )


def row_key(table: Table, ids: list[str]) -> pd.Index:
    levels = [table.labels(name) for name in ids]
    return pd.Index(levels[0]) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _has_zeros(sheet: Sheet) -> bool:
    return not all(values.any() for values in sheet.columns.values())


def _refuse_weights(table: Table) -> None:
    for name in table.names:
        if fold(name) in (LOG_WEIGHT, "weight", "weights", "probability", "prob"):
            raise InputError(
                f"{table.name}, column {quoted(name)} weights the rows. {_SAME_WEIGHT}"
            )


def _refuse_burdens(table: Table, names: list[str]) -> None:
    for name in names:
        if _BURDEN.search(name) and not _RELIEF.search(name):
            raise InputError(
                f"{table.name}, column {quoted(name)} is named as health lost, but more of an "
                "effect must be better. Change its sign, and call it 'effect' or 'dalys_averted'."
            )
        if _SAVING.search(name):
            raise InputError(
                f"{table.name}, column {quoted(name)} is named as money saved, but more of a cost "
                "must be worse. Change its sign, and call it 'cost' or 'inc_cost'."
            )


def _named(names: list[str], measure: Measure) -> list[str]:
    """The names that hold the measure's surest word that any holds."""
    names = [name for name in names if not _RATIO.search(name)]
    found = ([name for name in names if word.search(name)] for word in measure.words)
    return next(filter(None, found), [])


def _absolute(names: list[str]) -> list[str]:
    """The names that are not those of increments, if there are any."""
    return [name for name in names if not _INCREMENT.search(name)] or names


def _stem(name: str, measure: Measure) -> str:
    """What is left of a name such as inc_cost_new to call a strategy by."""
    name = _INCREMENT.sub("", name)
    word = next((word for word in measure.words if word.search(name)), None)
    name = name if word is None else word.sub("", name, count=1)
    return re.sub(r"\([^\w()]*\)", "", name).strip(" _.-:()[]',") or _INTERVENTION


def _keeping(sheet: Sheet, titles: dict[str, str]) -> Sheet:
    """The sheet with only these columns, under these titles."""
    names = [name for name in titles if not _is_worked_out(sheet, name, list(titles))]
    _refuse_burdens(sheet.table, names)
    columns = {titles[name]: sheet.columns[name] for name in names}
    if len(columns) < len(names):
        raise InputError(
            f"Cannot tell the strategies apart in {listed(names)} of {sheet.table.name}. Give "
            "each one column of costs and one of effects, as in cost_new and qaly_new."
        )
    left_out = [name for name in sheet.table.names if name not in names]
    increments = all(map(_INCREMENT.search, names))
    return replace(sheet, columns=columns, left_out=left_out, increments=increments)


def _is_worked_out(sheet: Sheet, name: str, names: list[str]) -> bool:
    """Whether a column such as inc_cost is the difference between two strategies beside it."""
    if name in _absolute(names) or not (_named([name], COST) or _named([name], EFFECT)):
        return False
    means = np.array([sheet.columns[own].mean() for own in _absolute(names)])
    if np.isclose(means[:, None] - means, sheet.columns[name].mean(), _ROUNDED, 0).any():
        return True
    raise InputError(
        f"{sheet.table.name}, column {quoted(name)} is named as an increment, but is not the "
        "difference of two other columns. Delete it, or if it is a strategy, rename it."
    )


def _by_stem(sheet: Sheet, measure: Measure) -> Sheet:
    names = _named(list(sheet.columns), measure)
    return _keeping(sheet, {name: _stem(name, measure) for name in names})


def _strategy_column(table: Table) -> str | None:
    """The column that says which strategy a row is of, if the table is in long form."""
    found = [_named(table.names, own) for own in (COST, EFFECT)]
    measured = all(found) or any(
        word.fullmatch(name) for name in table.names for word in COST.words + EFFECT.words
    )
    for name in table.names:
        # A wide table may have a strategy that is called "treatment".
        if (match := _STRATEGY.fullmatch(fold(name))) and (
            match["sure"] or match["numbered"] or measured or not table.has_numbers(name)
        ):
            return name
    if not measured or any(len(_absolute(names)) > 1 for names in found):
        return None
    for name in table.names:
        if table.frame[name].dtype.kind == "O" and not table.has_numbers(name):
            times = table.frame[name].value_counts(dropna=False)
            if len(times) > 1 and times.min() == times.max() and not may_be_id_name(name):
                return name
    return None


def _long(table: Table, strategy: str, measure: Measure, *, alone: bool) -> Sheet:
    """A table with a row for each draw and strategy. It holds this measure `alone`, or both."""
    named = {*counters(table).values(), *filter(may_be_id_name, table.names), *table.row_names}
    # An id that never repeats counts the rows, and one that follows the strategy names that.
    ids = [name for name in table.names if name in named and _spans(table, name, strategy)]
    numbers = value_columns(table, [strategy, *named])
    found = _absolute(_named(numbers, measure)) or (numbers if alone else [])
    if not ids:
        ids = [n for n in table.names if n not in found and _numbers_draws(table, n, strategy)][:1]
    if len(found) != 1:
        raise InputError(
            f"{table.name} has a row for each {quoted(strategy)}, so it needs one column of "
            f"{measure.title}s, but has {listed(found) or 'none'}. Keep one, called "
            f"{measure.title!r}."
        )
    _refuse_burdens(table, found)
    values = table.numbers(found[0])
    options, labels = pd.factorize(table.labels(strategy))
    titles = list(map(cell_text, labels))
    if problem := lookalikes(titles):
        raise InputError(f"{table.name}, column {quoted(strategy)}: {problem}")
    if ids:
        draws = row_key(table, ids).factorize()[0]
    else:
        draws = pd.Series(options).groupby(options).cumcount().to_numpy()
    table.refuse(
        pd.Index(draws * len(titles) + options).duplicated(),
        strategy,
        "this draw already has a row for the strategy. Add up its parts, or keep one subgroup "
        "and one discount rate.",
    )
    lacking = (np.bincount(draws) < len(titles))[draws]
    present = options[draws == draws[lacking.argmax()]]
    absent = listed(np.delete(np.array(titles, object), present))
    table.refuse(
        lacking, strategy, f"this draw has no row for {absent}. Add it, or delete the draw."
    )
    grid = np.empty((len(titles), draws.max() + 1))
    grid[options, draws] = values
    notes = table.notes
    if not ids:
        notes += (f"With no id in {table.name}, each strategy's rows were taken in order.",)
    first = table.frame.iloc[np.unique(draws, return_index=True)[1]]
    return Sheet(
        replace(table, frame=first, notes=notes),
        ids,
        dict(zip(titles, grid, strict=True)),
        [name for name in table.names if name not in (strategy, *ids, *found)],
        long=True,
        increments=_INCREMENT.search(found[0]) is not None,
    )


def _numbers_draws(table: Table, name: str, strategy: str) -> bool:
    """Whether a column, whatever it is called, has each of its values once for each strategy."""
    grid = table.frame[name].nunique() * table.frame[strategy].nunique() == len(table)
    return name != strategy and grid and not table.frame[[name, strategy]].duplicated().any()


def _spans(table: Table, name: str, strategy: str) -> bool:
    """Whether a column's values recur under several strategies, as a draw's number does."""
    own = table.frame[name].nunique()
    several = len(table.frame[[name, strategy]].drop_duplicates()) > own > 1
    return name != strategy and (several or (own > 1 and table.frame[strategy].nunique() == 1))
