"""A payoff table: a row a scenario, a column an action."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.labels import lookalikes
from knightian.readers.columns import (
    refuse_chances,
    refuse_counter,
    refuse_row_of_chances,
    value_columns,
)
from knightian.readers.ids import LOG_WEIGHT, id_columns, place_columns
from knightian.readers.numbers import quoted
from knightian.readers.sample import column_of, log_weights_in
from knightian.readers.sources import load
from knightian.readers.strategies import holds_both
from knightian.readers.summaries import refuse_summary_columns, refuse_totals
from knightian.readers.table import Array, Floats, Table, counted, listed

_NOT_A_PAYOFF = (
    "Correct it or delete the row. If the column is not an action, list the actions, or name it "
    "as the model or the signal."
)
# A probability that is repeated over rows may differ by this share, for rounding.
_SAME = 1e-9


@dataclass(frozen=True)
class PayoffTable:
    """Checked columns of equal length. `model` and `signal` are (column name, labels)."""

    payoffs: dict[str, Floats]
    model: tuple[str, Array] | None
    signal: tuple[str, Array] | None
    weight: Floats | None
    prior: Floats | None
    parameters: dict[str, Array]
    notes: tuple[str, ...]


def payoff_table(
    source: object,
    *,
    actions: Iterable[str] | None = None,
    model: str | None = None,
    signal: str | None = None,
    weight: str | None = None,
    prior: str | None = None,
    parameters: Iterable[str] = (),
) -> PayoffTable:
    """Read and check a payoff table from a frame, a path, or "-" for standard input.

    `actions` defaults to every column of numbers that no other option names, except an id.
    """
    if prior is not None and model is None:
        raise InputError(
            "`prior` weights the models, so it needs `model`. To weight the rows, use `weight`."
        )
    given = {"model": model, "signal": signal, "weight": weight, "prior": prior}
    options = {role: str(name) for role, name in given.items() if name is not None}
    if actions is not None:
        actions = [actions] if isinstance(actions, str) else list(map(str, actions))
    parameters = [parameters] if isinstance(parameters, str) else list(map(str, parameters))
    table = load(
        source,
        labels=[options[role] for role in ("model", "signal") if role in options],
        wanted=[*options.values(), *(actions or ()), *parameters],
    )
    roles = {role: table.find(name) for role, name in options.items()}
    chosen = _actions(table, actions, roles)
    payoffs = {name: table.numbers(name, _NOT_A_PAYOFF) for name in chosen}
    refuse_totals(table, payoffs)
    refuse_row_of_chances(table, payoffs)
    labels = {r: (roles[r], _labels(table, roles[r])) for r in ("model", "signal") if r in roles}
    if actions is None:
        refuse_counter(table, payoffs)
        refuse_summary_columns(table, payoffs)
        if holds_both(chosen):
            raise InputError(
                f"{table.name} holds costs and effects, {listed(chosen)}, and not payoffs. Give a "
                "willingness to pay, with --wtp or Problem.from_psa, or list the actions."
            )
        remedy = "Name it as the weight or the prior, or list the actions."
        refuse_chances(table, payoffs, remedy, labels["model"][1] if "model" in labels else None)
    if LOG_WEIGHT in table.names and LOG_WEIGHT not in chosen:
        roles.setdefault("weight", LOG_WEIGHT)
    weights = {r: _weights(table, name) for r, name in roles.items() if r in ("weight", "prior")}
    if "model" in labels and weights:
        _check_models(table, labels["model"][1], weights, roles)

    notes = [
        f"Read {counted(len(table), 'row')} from {table.name}, with "
        f"{counted(len(chosen), 'action')}: {listed(chosen, whole=True)}.",
        *table.notes,
    ]
    if roles.get("weight") == LOG_WEIGHT:
        notes.append(f"The rows are weighted by {quoted(LOG_WEIGHT)}.")
    used = {*chosen, *roles.values()}
    further = {n: column_of(table, n) for n in map(table.find, parameters) if n not in used}
    if left_out := [name for name in table.names if name not in used and name not in further]:
        notes.append(f"Columns left out: {listed(left_out, whole=True)}.")
    return PayoffTable(
        payoffs,
        labels.get("model"),
        labels.get("signal"),
        weights.get("weight"),
        weights.get("prior"),
        further,
        tuple(notes),
    )


def _actions(table: Table, actions: list[str] | None, roles: dict[str, str]) -> list[str]:
    if actions is None:
        taken = {*roles.values(), *id_columns(table, roles.values()), *place_columns(table)}
        chosen = value_columns(table, taken)
    else:
        chosen = [table.find(name) for name in actions]
    if not chosen:
        raise InputError(
            f"No column of {table.name} is left as an action. List the actions among "
            f"{listed(table.names)}."
        )
    # Seeing the model is a real problem, so the model and the signal may be one column.
    others = {role: name for role, name in roles.items() if role != "signal"}
    claims = [*others.items(), *(("an action", name) for name in chosen)]
    if roles.get("signal", roles.get("model")) != roles.get("model"):
        claims.append(("signal", roles["signal"]))
    seen: dict[str, str] = {}
    for role, name in claims:
        if name in seen:
            raise InputError(
                f"The column {quoted(name)} is named twice, as {seen[name]} and as {role}. "
                "Give it one role."
            )
        seen[name] = role
    return chosen


def _labels(table: Table, column: str) -> Array:
    labels = table.labels(column)
    if labels.dtype.kind == "O" and (problem := lookalikes(pd.unique(labels))):
        raise InputError(f"{table.name}, column {quoted(column)}: {problem}")
    return labels


def _weights(table: Table, column: str) -> Floats:
    if column == LOG_WEIGHT:
        logw = log_weights_in(table.name, table.values(column))
        return np.asarray(np.exp(logw - logw.max()))
    weights = table.numbers(column)
    table.refuse(weights < 0, column, "the weight is negative. Use zero or more.")
    if not weights.any():
        raise InputError(
            f"{table.name}, column {quoted(column)}: every weight is zero. Make one positive."
        )
    return weights


def _check_models(
    table: Table, labels: Array, weights: dict[str, Floats], roles: dict[str, str]
) -> None:
    codes, models = pd.factorize(labels)
    if "weight" in weights:
        empty = (np.bincount(codes, weights["weight"]) == 0)[codes]
        table.refuse(
            empty,
            roles["weight"],
            f"every weight of the model {quoted(str(labels[empty.argmax()]))} is zero. "
            "Make one positive, or delete the model's rows.",
        )
    if "prior" in weights:
        prior = weights["prior"]
        first = np.full(len(models), len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        varies = ~np.isclose(prior, prior[first][codes], rtol=_SAME, atol=0)
        row = varies.argmax()
        table.refuse(
            varies,
            roles["prior"],
            f"the model {quoted(str(labels[row]))} has the prior {prior[row]:.10g} here but "
            f"{prior[first[codes[row]]]:.10g} above. Give a model one prior on all its rows.",
        )
