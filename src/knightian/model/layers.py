"""The prior and the likelihood as two ordered lists of variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.model.finite import Draws, Finite, Joined, as_array, read_sample
from knightian.model.functions import unknown_name
from knightian.model.laws import Table
from knightian.model.variables import Variable, define

# Pairs each posterior draw with the predictions that were made from it.
_DRAW = "_draw"


@dataclass(frozen=True, eq=False)
class Layers:
    """Attributes:
    acted: the variables that depend on an action.
    posterior: whether the "prior" is itself a posterior.
    labels: the names of a vector's components, where its source had them.
    """

    prior: tuple[Variable, ...]
    likelihood: tuple[Variable, ...]
    acted: frozenset[str] = frozenset()
    posterior: bool = False
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def both(self) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
        return self.prior, self.likelihood

    @property
    def names(self) -> list[str]:
        return [name for variable in self.prior + self.likelihood for name in variable.names]

    @property
    def evidence(self) -> dict[str, Any]:
        return {k: v for each in self.prior + self.likelihood for k, v in each.evidence.items()}

    def variable(self, name: str) -> Variable:
        return next(each for each in self.prior + self.likelihood if name in each.names)

    def swapped(self, old: Variable, new: Variable) -> "Layers":
        prior, likelihood = (tuple(new if v is old else v for v in layer) for layer in self.both)
        return replace(self, prior=prior, likelihood=likelihood)

    def given(self, values: Mapping[str, Any]) -> "Layers":
        for name in values:
            if name not in self.names:
                raise unknown_name("given got", name, self.names)
            if name in self.acted or self.variable(name).simulated:
                raise InputError(
                    f"{name!r} comes from a simulator or depends on an action, so it has no "
                    "density to condition on. Describe it with a distribution."
                )

        def fix(variable: Variable) -> Variable:
            own = {name: values[name] for name in variable.names if name in values}
            return replace(variable, evidence={**variable.evidence, **own}) if own else variable

        prior, likelihood = (tuple(map(fix, layer)) for layer in self.both)
        return replace(self, prior=prior, likelihood=likelihood, posterior=True)


def build_layers(prior: Any, likelihood: Any, actions: Sequence[str]) -> Layers:
    """Check the user's two arguments, and bind each function to the names before it."""
    tables = [
        _table(layer, title) for layer, title in ((prior, "prior"), (likelihood, "likelihood"))
    ]
    samples = [table.sample for table in tables if table is not None]
    # Predictions that are as many as a posterior's draws were made from them, one each.
    paired = (
        len(samples) == 2
        and any(sample.posterior or sample.chains > 1 for sample in samples)
        and len({len(next(iter(sample.columns.values()))) for sample in samples}) == 1
    )
    known: list[str] = []
    built: list[list[Variable]] = [[], []]
    acted: set[str] = set()
    for layer, table, variables in zip((prior, likelihood), tables, built, strict=True):
        usable = actions if variables is built[1] else []
        entries = (layer or {}).items() if table is None else [(None, table)]
        for key, value in entries:
            if isinstance(value, Variable):
                variable = value
            elif table is not None:
                variable = _from_table(table, known, paired)
            else:
                variable = define(key, value, [*known, *usable])
                if getattr(value, "sample", None) is not None and isinstance(value, Finite):
                    samples.append(
                        replace(
                            value.sample,
                            labels={**value.sample.labels, **value.labels(variable.names)},
                        )
                    )
            for name in variable.names:
                if name in [*known, *actions, "rng", "prize"]:
                    raise InputError(f"The name {name!r} is already in use. Choose another.")
                known.append(name)
            if not acted.union(actions).isdisjoint(variable.parents):
                acted.update(variable.names)
            variables.append(variable)
    return Layers(
        tuple(built[0]),
        tuple(built[1]),
        frozenset(acted),
        any(sample.posterior for sample in samples),
        {name: labels for sample in samples for name, labels in sample.labels.items()},
        tuple(note for sample in samples for note in sample.notes),
    )


def _table(layer: Any, title: str) -> Finite | None:
    """The layer as one table of draws, or `None` if it is a mapping of variables."""
    if layer is None or (isinstance(layer, dict) and not layer):
        return None
    if isinstance(layer, Finite) and layer.sample is not None:
        return layer
    if read_sample(layer) is not None:
        return Draws(layer)
    if isinstance(layer, Mapping):
        return None
    raise InputError(
        f"The {title} must be a mapping of name to variable, such as {{'theta': stats.norm()}}, "
        f"or a table of draws, not a {type(layer).__name__}."
    )


def _from_table(table: Finite, known: Sequence[str], paired: bool) -> Variable:
    columns = {name: as_array(values) for name, values in table.sample.columns.items()}
    logw = table.law(list(columns)).logw
    if paired:
        columns[_DRAW] = np.arange(logw.shape[1])
    keys = {name: columns.pop(name) for name in list(columns) if name in known}
    if not columns:
        raise InputError("The likelihood's table has no column that the prior does not have.")
    if keys:
        source = Joined(keys, list(columns.values()), np.exp(logw[0]), table.chains)
        return Variable(tuple(columns), source)
    return Variable(
        tuple(columns), Table((logw, *(a[None] for a in columns.values())), table.chains)
    )
