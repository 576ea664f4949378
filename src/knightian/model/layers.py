"""The prior and the likelihood as two ordered lists of variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.labels import Axes, arranged, lookalikes
from knightian.model.finite import (
    Draws,
    Finite,
    Joined,
    as_array,
    read_sample,
    row_log_weights,
    table_among,
)
from knightian.model.laws import FiniteLaw
from knightian.model.messages import unknown_name
from knightian.model.orders import parameter_axes
from knightian.model.pairing import DRAW, paired
from knightian.model.variables import Variable, define

# The key of the table among a layer's entries, which no key of the user's can be.
_TABLE = object()


@dataclass(frozen=True, eq=False)
class Layers:
    """Attributes:
    acted: the variables that depend on an action.
    posterior: whether the "prior" is itself a posterior.
    axes: the names and labels of a variable's axes, where its source had them.
    faults: for each column that could not be read, the message for whoever uses it.
    texts: the tables' columns of labels.
    """

    prior: tuple[Variable, ...]
    likelihood: tuple[Variable, ...]
    acted: frozenset[str] = frozenset()
    posterior: bool = False
    axes: Mapping[str, Axes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)
    texts: Mapping[str, Array] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, tuple[Any, ...]]:
        """The labels of each vector's components, where its source had them."""
        vectors = {name: axes[0][1] for name, axes in self.axes.items() if len(axes) == 1}
        return {name: labels for name, labels in vectors.items() if labels is not None}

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

    def check_use(self, names: Iterable[str], observed: Iterable[str] = ()) -> None:
        """Refuse names whose columns could not be read, and signals that a slip would split."""
        _refuse_faults(self.faults, [*names, *observed])
        for name in observed:
            if name in self.texts:
                _refuse_lookalikes(name, self.texts[name])

    def given(self, values: Mapping[str, Any]) -> "Layers":
        self.check_use(values)
        values = {
            name: arranged(value, [labels for _, labels in self.axes[name]], repr(name))
            if name in self.axes
            else value
            for name, value in values.items()
        }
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
    layers = _entries(prior, "prior"), _entries(likelihood, "likelihood")
    tables = paired(*(entries.get(_TABLE) for entries in layers))
    samples: list[Any] = []
    axes: dict[str, Axes] = {}
    faults: dict[str, str] = {}
    known: list[str] = []
    built: list[list[Variable]] = [[], []]
    acted: set[str] = set()
    for entries, table, variables in zip(layers, tables, built, strict=True):
        usable = actions if variables is built[1] else []
        for key, value in entries.items():
            if isinstance(value, Variable):
                variable = value
            elif key is _TABLE:
                variable = _from_table(table, known, faults, samples)
                if len(value.sample) == len(table):
                    variable = replace(variable, places=value.places)
                samples.append(table)
                axes = table.axes | axes
                faults |= {k: v for k, v in table.faults.items() if k not in [*known, *actions]}
            else:
                variable = define(key, value, [*known, *usable, *faults])
                _refuse_faults(faults, variable.parents)
                if isinstance(value, Finite):
                    axes |= value.axes_of(variable.names)
                    samples += [value.sample] * (value.sample is not None)
                else:
                    axes |= parameter_axes(variable.names, value)
            for name in variable.names:
                if name in [*known, *actions, "rng", "prize"]:
                    raise InputError(f"The name {name!r} is already in use. Choose another.")
                known.append(name)
                faults.pop(name, None)
            if not acted.union(actions).isdisjoint(variable.parents):
                acted.update(variable.names)
            variables.append(variable)
    return Layers(
        tuple(built[0]),
        tuple(built[1]),
        frozenset(acted),
        any(sample.posterior for sample in samples),
        axes,
        tuple(note for sample in samples for note in sample.notes),
        faults,
        {k: a for sample in samples for k, a in sample.columns.items() if a.dtype.kind == "O"},
    )


def _entries(layer: Any, title: str) -> dict[Any, Any]:
    """The layer's variables by their keys. Its table of draws, if any, has the key `_TABLE`."""
    if layer is None or (isinstance(layer, dict) and not layer):
        return {}
    if isinstance(layer, Finite) and layer.sample is not None:
        return {_TABLE: layer}
    if isinstance(layer, list | tuple):  # A layer has no labels, so text can only be a path.
        layer = [Path(item) if isinstance(item, str) else item for item in layer]
    if (sample := read_sample(layer)) is not None:
        return {_TABLE: Draws(sample)}
    if not isinstance(layer, Mapping):
        raise InputError(
            f"The {title} must be a mapping of name to variable, such as "
            f"{{'theta': stats.norm()}}, or a table of draws, not a {type(layer).__name__}."
        )
    columns = table_among(layer)
    table = Draws(columns) if columns else None
    return dict((_TABLE, table) if key in columns else (key, value) for key, value in layer.items())


def _from_table(
    sample: Any, known: Sequence[str], faults: Mapping[str, str], earlier: Sequence[Any]
) -> Variable:
    columns = {name: as_array(values) for name, values in sample.columns.items()}
    keys = {name: columns.pop(name) for name in list(columns) if name in known}
    if DRAW not in keys:  # Then the shared columns are all that joins the tables.
        _refuse_faults(faults, columns)
        _refuse_faults(sample.faults, [*known, *faults])
    if not columns:
        _refuse_faults(sample.faults, sample.faults)
        raise InputError("The likelihood's table has no column that the prior does not have.")
    logw = row_log_weights(sample)
    if not keys:
        table = FiniteLaw((logw[None], *(a[None] for a in columns.values())), sample.chains)
        return Variable(tuple(columns), table)
    for name, values in keys.items():
        if values.dtype.kind == "O":
            theirs = [own.columns[name] for own in earlier if name in own.columns]
            _refuse_lookalikes(name, values, *theirs)
    weights = None if sample.logw is None else np.exp(logw)
    return Variable(tuple(columns), Joined(keys, list(columns.values()), weights, sample.chains))


def _refuse_faults(faults: Mapping[str, str], names: Iterable[str]) -> None:
    for name in names:
        if name in faults:
            raise InputError(faults[name])


def _refuse_lookalikes(name: str, *columns: Array) -> None:
    texts = dict.fromkeys(x for column in columns for x in column.flat if isinstance(x, str))
    if problem := lookalikes(texts):
        raise InputError(f"In the column {name!r}, {problem}")
