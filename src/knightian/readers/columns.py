"""Which of a table's columns hold payoffs, when the user has not said."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.readers.ids import (
    LOG_CHANCE,
    LOG_WEIGHT,
    MANY_ROWS,
    counts_rows,
    is_sampler_name,
    may_be_id_name,
)
from knightian.readers.numbers import quoted
from knightian.readers.table import Array, Floats, Table, cell_text, fold

_CHANCE = re.compile(
    r"(.*[\W_])?(probs?|proba|probab[a-zà-ÿ]+|chances?|likelihoods?|weights?|priors?|freq"
    r"|frequenc(y|ies)|\w*wahrscheinlichkeit|gewicht|poids|peso|kans)([\W_].*)?|counts?"
)
# Portfolios, diets and policies with one of those words in their names.
_NO_CHANCE = re.compile(
    r"(equal|cap|value|market|risk|vol|over|under|light|heavy|high|low)[\W_](weight|freq)"
    r"|weight[\W_](loss|gain|management|watchers|training)|prior[\W_](auth|approval|year)"
)
# These could name an action too, so their values must also be fractions or percentages.
_MAYBE_CHANCE = re.compile(r"(p|pr|w|wt|%|pct|percent|share|anteil) ?(\(.*\))?")
# Chances that were rounded to two places, such as three of 0.33, miss 1 by no more than this.
_ROUNDING = 0.0201
# A spreadsheet's accounting format shows zero so, and saves it so in a CSV.
_DASH = re.compile(r"[$€£¥₹]? *[-–] *[$€£¥₹]?")


def value_columns(table: Table, taken: Collection[str]) -> list[str]:
    """The columns of numbers that are not `taken`, or failing any, those of truth values."""
    rest = [name for name in table.names if name not in taken and not is_sampler_name(name)]
    for name in rest:
        if all(_DASH.fullmatch(cell_text(cell)) for cell in table.frame[name]):
            raise InputError(
                f"{table.name}, column {quoted(name)} holds only dashes. If they are zeros, write "
                "0. If they are blanks, delete the column."
            )
    return list(filter(table.has_numbers, rest)) or list(filter(table.has_truths, rest))


def refuse_counter(table: Table, columns: dict[str, Floats]) -> None:
    """Refuse a first column that numbers the rows under a name that no id is known by, or that
    has an id's name and keeps the numbers of rows that were sampled or sorted."""
    name, values = next(iter(columns.items()))
    # A and B are what small examples call their actions, and those do count up.
    named = len(name) > 2 and len(columns) > 1 and len(values) >= MANY_ROWS
    if not named:
        return
    counts = counts_rows(values) and (np.diff(values) > 0).all()
    kept = may_be_id_name(name) and values.min() >= 0 and not (values % 1).any()
    if counts or (kept and pd.Index(values).is_unique):
        raise InputError(
            f"{table.name}, column {quoted(name)} counts the rows. If it is an id, call it 'id'. "
            "If it is an action, list the actions."
        )


def refuse_chances(
    table: Table, columns: dict[str, Floats], remedy: str, models: Array | None = None
) -> None:
    """Refuse a column that stands out as probabilities, by its name or by adding up to 1."""
    if logs := [name for name in columns if LOG_CHANCE.fullmatch(fold(name))]:
        raise InputError(
            f"{table.name}, column {quoted(logs[0])} looks like log-weights, and not payoffs. "
            f"Call it {quoted(LOG_WEIGHT)} to weight the rows by it, or list the actions."
        )
    groups = None if models is None else pd.factorize(models)[0]
    summing = [name for name, values in columns.items() if _adds_up(values, groups)]
    named = [name for name, values in columns.items() if _is_called_chance(name, values)]
    # Where every payoff is a fraction, two of them may well add up to 1.
    if summing and len(table) < 3 and all(np.abs(a).max() <= 1 for a in columns.values()):
        summing = []
    for suspects in (named, summing):
        # Payoffs may all be chances, as of a cure.
        if 0 < len(suspects) < len(columns):
            raise InputError(
                f"{table.name}, column {quoted(suspects[0])} looks like each row's probability, "
                f"and not like payoffs. {remedy}"
            )


def refuse_row_of_chances(table: Table, columns: dict[str, Floats]) -> None:
    """Refuse a textbook's layout, in which the states run across, over their probabilities."""
    for row in (0, len(table) - 1):
        label = table.frame.iloc[row, 0]
        if isinstance(label, str) and _CHANCE.fullmatch(fold(label)):
            total = sum(values[row] for values in columns.values())
            if min(abs(total - 1), abs(total / 100 - 1)) <= _ROUNDING:
                raise table.error(
                    row,
                    table.names[0],
                    f"{quoted(label)} looks like a row of probabilities. Transpose the table, so "
                    "that each action has a column, and name that one as the weight.",
                )


def _is_called_chance(name: str, values: Floats) -> bool:
    if _NO_CHANCE.search(fold(name)):
        return False
    if _MAYBE_CHANCE.fullmatch(fold(name)):
        return bool(values.min() >= 0 and (values.max() <= 1 or np.isclose(values.sum(), 100)))
    return _CHANCE.fullmatch(fold(name)) is not None and bool(values.min() >= 0)


def _adds_up(values: Floats, groups: Array | None) -> bool:
    """Over all the rows, within each model, or over the models."""
    if values.max() > 1 or values.min() < 0 or np.count_nonzero(values % 1) < 2:
        return False
    if len(values) == 2 and values[0] == values[1]:  # A sure payoff of one half.
        return False
    totals = [values.sum(keepdims=True)]
    if groups is not None:
        sums = np.bincount(groups, values)
        means = sums / np.bincount(groups)
        totals += [sums, *[means.sum(keepdims=True)] * np.allclose(values, means[groups])]
    return any((np.abs(total - 1) <= _ROUNDING).all() for total in totals)
