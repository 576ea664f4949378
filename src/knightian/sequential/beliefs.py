"""The rival models, and Bayes's update of the belief in them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import log_weights, normalise
from knightian.errors import InputError
from knightian.model.functions import Columns
from knightian.model.laws import Density, FiniteLaw, Law
from knightian.model.marginals import pick
from knightian.model.messages import describe
from knightian.model.scenarios import item
from knightian.model.variables import Variable
from knightian.sequential.shocks import Drawn, Shocks, distinct

# Outcomes of two models that differ by less than this share are the same outcome.
_DIGITS = 11


class Models:
    """Attributes:
    columns: the prior's variables, with a row for each model.
    learns: whether what is observed can move the belief.
    """

    def __init__(self, columns: Columns, prior: Array, learns: bool) -> None:
        self.columns, self.prior, self.count = columns, prior, len(prior)
        self.learns = learns and self.count > 1
        # How many numbers the belief adds to a state.
        self.size = self.count * self.learns

    @property
    def labels(self) -> list[Any]:
        """Each model's value, or the tuple of its values."""
        rows = zip(*(map(_label, own) for own in self.columns.values()), strict=True)
        return [row[0] if len(row) == 1 else row for row in rows]

    def read(self, belief: Any, verb: str) -> Array:
        """The user's belief, with the models along the last axis."""
        if belief is None:
            return self.prior[: self.size]
        if isinstance(belief, Mapping) and len(belief) == 1 and set(belief) == set(self.columns):
            (belief,) = belief.values()
        labels = self.labels
        if isinstance(belief, pd.Series) and not belief.index.isin(labels).all():
            belief = belief.to_numpy()
        if isinstance(belief, Mapping | pd.Series):
            for key in dict(belief):
                if key not in labels:
                    raise InputError(f"The belief names {key!r}, but the models are {labels}.")
            belief = np.stack(np.broadcast_arrays(*(belief.get(own, 0) for own in labels)), -1)
        try:
            chances = np.asarray(belief, float)
        except (TypeError, ValueError):
            chances = np.empty(0)
        if chances.shape[-1:] != (self.count,):
            raise InputError(
                f"belief must give a chance for each of the {self.count} models, as a list in "
                f"their order or as a mapping. They are {labels[:8]}."
            )
        valid = (np.isfinite(chances) & (chances >= 0)).all(-1) & chances.any(-1)
        log_weights(chances[np.unravel_index(valid.argmin(), valid.shape)], self.count)
        chances = chances / chances.sum(-1, keepdims=True)
        if not self.learns and not np.allclose(chances, self.prior):
            raise InputError(
                f"{verb} got a belief, but nothing that is observed can move it from the prior. "
                "List what is seen in observed=."
            )
        return chances[..., : self.size]


def _label(value: Any) -> Any:
    return tuple(map(_label, value)) if isinstance(value, np.ndarray) else item(value)


def ancestry(names: Sequence[str], variables: Sequence[Variable]) -> set[str]:
    """These names, and all that they depend on."""
    found = set(names)
    for variable in reversed(variables):
        if not found.isdisjoint(variable.names):
            found.update(variable.parents)
    return found


def evidence(
    shocks: Shocks, models: Models, observed: Sequence[str], context: Columns, drawn: Drawn
) -> Array:
    """The log-likelihood of what is seen at each outcome, under each model along a last axis.
    The rows of `context` and `drawn` run through the models, for one state after another."""
    rows = max(models.count, *map(len, context.values()))
    shape = rows, drawn.logp.shape[1]
    columns = {name: values[:, None] for name, values in context.items()} | drawn.columns
    flat = {
        name: np.broadcast_to(own, shape + own.shape[2:]).reshape(-1, *own.shape[2:])
        for name, own in columns.items()
    }
    seen = [v for v in shocks.variables if not set(v.names).isdisjoint(observed)]
    hidden = set(shocks.names) - set(observed)
    plain = all(hidden.isdisjoint([*v.names, *v.parents]) for v in seen)
    if plain and any(
        number in shocks.sizes for number, v in enumerate(shocks.variables) if v in seen
    ):
        found = _by_density(seen, models, observed, flat, shape[0] * shape[1])
        return found.reshape(*shape, -1)
    for name in observed:
        smooth = ancestry([name], shocks.variables) & shocks.densities
        if smooth and flat[name].dtype.kind == "f" and (flat[name] % 1).any():
            raise InputError(
                f"To learn from the continuous {name!r}, each observed variable needs a "
                "distribution that takes only the model, the state, the action and what is "
                f"observed. Write {name!r} that way, as in lambda mean: stats.norm(mean, 1)."
            )
    return _by_matching(models.count, {name: flat[name] for name in observed}, drawn.logp, shape)


def _by_matching(count: int, seen: Columns, logp: Array, shape: tuple[int, int]) -> Array:
    """Sum each model's chances over the outcomes that look alike."""
    row = np.arange(shape[0]).repeat(shape[1])
    rounded = {name: _rounded(values) for name, values in seen.items()}
    first, kind = distinct({"_state": row // count} | rounded, len(row))
    logp = np.broadcast_to(logp, shape).ravel()
    mass = np.bincount(kind * count + row % count, np.exp(logp), len(first) * count)
    return np.log(mass).reshape(-1, count)[kind].reshape(*shape, count)


def _rounded(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    fraction, exponent = np.frexp(values)
    return np.ldexp(fraction.round(_DIGITS), exponent) + 0.0


def _by_density(
    seen: Sequence[Variable], models: Models, observed: Sequence[str], flat: Columns, size: int
) -> Array:
    found = np.zeros((size, models.count))
    for k in range(models.count):
        rival = {name: values[k : k + 1] for name, values in models.columns.items()}
        for name in rival.keys() & set(observed):
            found[:, k] += np.log((flat[name] == rival[name]).reshape(size, -1).all(-1))
        for variable in seen:
            known = flat | rival
            parents = {name: known[name] for name in variable.parents}
            rows = max((len(own) for own in parents.values()), default=1)
            first, kind = distinct(parents, rows)
            laws = variable.laws({key: pick(x, first) for key, x in parents.items()}, len(first))
            for where, law in laws.take(np.broadcast_to(kind, size)).groups(size):
                values = [flat[name][where] for name in variable.names]
                found[where, k] += _log_density(variable, law, values)
    return found


def _log_density(variable: Variable, law: Law, values: Sequence[Array]) -> Array:
    count = len(values[0])
    if isinstance(law, FiniteLaw):
        same = [
            (_rounded(own) == _rounded(x)[:, None]).reshape(count, own.shape[1], -1).all(-1)
            for own, x in zip(law.values, values, strict=True)
        ]
        return normalise(np.where(np.all(same, 0), law.logw, -np.inf))[1]
    assert isinstance(law, Density)
    x = np.hstack([own.reshape(count, -1) for own in values]).astype(float)
    total = np.zeros(count)
    for j in range(law.size):
        marginal = law.marginal(list(x.T[:j]))
        total += marginal.log_density(marginal.standard(x[:, j, None]))[:, 0] - np.log(
            marginal.scale
        )
    if np.isnan(total).any():
        where = describe({variable.names[0]: values[0][np.isnan(total).argmax()]})
        raise InputError(f"One of the models has no density at {where}, so it cannot be weighed.")
    return np.minimum(total, np.finfo(float).max)


def updated(belief: Array, log_likelihood: Array) -> list[Array]:
    """Bayes's rule, as an array for each model. What no believed model allows changes nothing."""
    before = list(np.moveaxis(belief, -1, 0))
    logs = [np.log(own) + log_likelihood[..., k] for k, own in enumerate(before)]
    peak = functools.reduce(np.maximum, logs)
    weights = [np.exp(own - peak) for own in logs]
    mass = sum(weights)
    return [np.where(peak > -np.inf, w / mass, own) for w, own in zip(weights, before, strict=True)]
