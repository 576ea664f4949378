"""Payoff tables and sensitivity analyses as the arguments of an ordinary problem."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import log_weights
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.finite import Joined, as_array
from knightian.model.functions import Function
from knightian.model.laws import FiniteLaw
from knightian.model.variables import Variable
from knightian.model.words import Words

# A few models are rivals that the user has listed. So many, with no prior, are a sample.
_MANY_MODELS = 20
_Payoff = TypeVar("_Payoff", Array, float)


@dataclass(frozen=True)
class Origin:
    """What a result must say of a problem: its own words, and the table that it came from.

    Attributes:
        sign: −1 if the payoffs are losses, so that results are turned back to the table's sign.
        pooled: whether the rows are one layer, which takes either doubt.
        wtps: each willingness to pay that the user listed, if there were several.
    """

    sign: float = 1.0
    pooled: bool = False
    relative_to: str | None = None
    notes: tuple[str, ...] = ()
    psa: Any = None
    wtp: float | None = None
    wtps: tuple[float, ...] = ()
    words: Words = field(default_factory=Words)


def from_payoffs(
    table: Any, minimize: bool, mixed: bool, exact: bool, relative_to: str | None
) -> tuple[dict[str, Any], Origin]:
    columns = table.payoffs | {name: as_array(own) for name, own in table.parameters.items()}
    if table.signal is not None:
        columns[table.signal[0]] = as_array(table.signal[1])
    sign = -1.0 if minimize else 1.0
    # Rows that are grouped by a label would look like a chain that mixes slowly.
    chains = 0 if exact else 1 if table.signal is None and table.model is None else -1
    arguments, relative_to = _decision(list(table.payoffs), sign, mixed, relative_to)
    arguments["observed"] = [] if table.signal is None else [table.signal[0]]
    notes = tuple(table.notes)
    if table.model is None:
        arguments["prior"] = _layer(columns, table.weight, chains)
    else:
        name, labels = table.model[0], as_array(table.model[1])
        first = np.flatnonzero(~pd.Index(labels).duplicated())
        chances = None if table.prior is None else table.prior[first]
        sampled = not exact and chances is None and len(first) >= _MANY_MODELS
        arguments["prior"] = _layer({name: labels[first]}, chances, int(sampled))
        if chances is None and len(first) > 1:
            notes += (_equal_chances(name, labels),)
        if sampled:
            notes += (
                f"The error treats the {len(first):,} models as draws too. "
                "Name a prior column if they are the only ones.",
            )
        rows = Joined({name: labels}, list(columns.values()), table.weight, chains)
        arguments["likelihood"] = {tuple(columns): Variable(tuple(columns), rows)}
    return arguments, Origin(sign, table.model is None, relative_to, notes)


def _equal_chances(name: str, labels: Array) -> str:
    counts = pd.Series(labels).value_counts(dropna=False).to_numpy()
    note = f"The {len(counts):,} values of {name!r} are taken to be equally likely"
    if counts[0] > counts[-1]:
        note += f", though their numbers of rows run from {counts[-1]:,} to {counts[0]:,}"
    return f"{note}. A prior column would give them other chances."


def from_psa(psa: Any, given: Any, relative_to: str | None) -> tuple[dict[str, Any], Origin]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    wtps = list(given) if several else [given]
    for wtp in wtps or [given]:
        if not isinstance(wtp, int | float | np.number) or not 0 <= wtp < np.inf:
            raise InputError(f"The willingness to pay must be a number, 0 or more, not {wtp!r}.")
    wtp, listed = float(wtps[0]), tuple(map(float, wtps)) if len(wtps) > 1 else ()
    if shared := set(psa.costs) & set(psa.parameters):
        raise InputError(f"{min(shared)!r} names both a strategy and a parameter. Rename one.")
    benefits = {name: wtp * psa.effects[name] - cost for name, cost in psa.costs.items()}
    arguments, relative_to = _decision(list(benefits), 1.0, False, relative_to)
    parameters = {name: as_array(values) for name, values in psa.parameters.items()}
    arguments["prior"] = _layer(benefits | parameters, None, 1)
    return arguments, Origin(1.0, True, relative_to, tuple(psa.notes), psa, wtp, listed)


def _layer(columns: Mapping[str, Array], weights: Array | None, chains: int) -> dict[Any, Variable]:
    logw = log_weights(weights, len(next(iter(columns.values()))))
    table = FiniteLaw((logw[None], *(values[None] for values in columns.values())), chains)
    return {tuple(columns): Variable(tuple(columns), table)}


def _decision(
    options: list[str], sign: float, mixed: bool, relative_to: str | None
) -> tuple[dict[str, Any], str | None]:
    if relative_to is not None and relative_to not in options:
        alike = [name for name in options if name.casefold() == str(relative_to).casefold()]
        alike = alike or ["best"] * (str(relative_to).casefold() == "best")
        if len(alike) != 1:
            raise InputError(
                f"relative_to is {relative_to!r}, but it must be 'best' or one of {options}."
            )
        relative_to = alike[0]

    lookup = _Lookup(tuple(options), sign, relative_to)
    return {
        "actions": {"action": Choice(options, mixed)},
        "utility": _Payoffs(lookup, ["action", *options], "The payoff"),
    }, relative_to


@dataclass(frozen=True)
class _Lookup:
    options: tuple[str, ...]
    sign: float
    relative_to: str | None

    def __call__(self, /, action: str, **payoffs: float) -> float:
        return self.measured(payoffs[action], payoffs)

    def measured(self, payoff: _Payoff, payoffs: Mapping[str, _Payoff]) -> _Payoff:
        if self.relative_to in self.options:
            payoff = payoff - payoffs[str(self.relative_to)]
        elif self.relative_to is not None:
            best = np.maximum if self.sign > 0 else np.minimum
            payoff = payoff - reduce(best, (payoffs[option] for option in self.options))
        return payoff if self.sign > 0 else -payoff


class _Payoffs(Function):
    """A table's utility, which takes a column for each candidate and so needs no graph. A graph for
    each of thousands of actions would take every column as an input."""

    traced, computes = True, False

    def numbers(self, columns: Mapping[str, Array], depth: int) -> Array:
        assert isinstance(self.call, _Lookup)
        self.tried, chosen = True, columns["action"]
        if chosen.size == 1:
            payoff = columns[chosen.item()]
        elif chosen.size == len(chosen):
            payoff = np.concatenate([columns[option] for option in chosen.flat])
        else:
            codes, options = pd.factorize(chosen.ravel())
            payoff = np.zeros(np.broadcast_shapes(chosen.shape, columns[options[0]].shape))
            for code, option in enumerate(options):
                np.copyto(payoff, columns[option], where=codes.reshape(chosen.shape) == code)
        return self.call.measured(payoff, columns).astype(float, copy=False)
