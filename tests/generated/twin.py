"""A problem at a scale near 1, whose value NumPy gives for many decisions at once.

A decision is an array over the signals and the coordinates of all the actions.
"""

from typing import NamedTuple

import numpy as np

from tests.oracles import POWERS, TRUST, Doubt

from .actions import split
from .families import Recipe
from .formulas import in_numpy


def operator(u, p, doubt):
    """T along the last axis, in floats: `oracles.exact` is too slow for a grid."""
    low = u.min(-1)
    gaps = u - low[..., None]
    if doubt.xi == np.inf:
        return (p * u).sum(-1)
    if doubt.xi == 0:
        return low
    if doubt.family == "KL" and doubt.xi:
        return low - doubt.xi * np.log((p * np.exp(-gaps / doubt.xi)).sum(-1))
    if doubt.family in POWERS:
        return low + _smooth(gaps, p, doubt)
    if doubt.xi:
        return low + (p * np.minimum(gaps, doubt.xi)).sum(-1)
    order = gaps.argsort(-1)
    mass = np.take_along_axis(np.broadcast_to(p, u.shape), order, -1).cumsum(-1)
    kept = np.diff(np.minimum(mass, doubt.tail or 1 - doubt.radius), prepend=0)
    return low + (kept * np.sort(gaps)).sum(-1) / (doubt.tail or 1)


def _smooth(gaps, p, doubt):
    """Bisect as `oracles.exact` does. The value is stationary there, so few steps are enough."""
    k, top = POWERS[doubt.family], gaps.max(-1) + 1e-30
    log_c, step = 4 - np.log(top), 24.0
    for _ in range(24):
        c, step = np.exp(log_c), step / 2
        x = c[..., None] * gaps
        g = np.exp(-x) if k == 1 else np.maximum(1 + (1 - k) * x, 0) ** (1 / (k - 1))
        mean = (p * g).sum(-1)
        worst, xi = (p * g * gaps).sum(-1) / mean, mean ** (k - 1) / c
        if k == 0:
            distance = np.log(mean) - (p * np.log(g)).sum(-1)
        elif k == 1:
            distance = -c * worst - np.log(mean)
        else:
            distance = ((1 + (1 - k) * c * worst) * mean ** (1 - k) - 1) / (k * (k - 1))
        log_c = log_c + np.where(
            xi >= doubt.xi if doubt.xi else distance <= doubt.radius, step, -step
        )
    return worst + (doubt.xi * distance if doubt.xi else xi * (distance - doubt.radius))


class Twin(NamedTuple):
    """The scenarios run through each model's outcomes in turn. `signal` is one for each."""

    recipe: Recipe
    prior: np.ndarray
    likelihood: np.ndarray
    signal: np.ndarray
    outer: Doubt = TRUST
    inner: Doubt = TRUST
    widened: bool = False

    @property
    def actions(self):
        return self.recipe.actions

    def coordinates(self, field):
        """A field of the tight action sets, in the shape of a decision."""
        parts = [np.broadcast_to(getattr(a, field), a.size) for a in self.actions.values()]
        return np.tile(np.concatenate(parts), (self.signal.max() + 1, 1))

    def allowed(self):
        return {k: a.widened(np.inf) if self.widened else a for k, a in self.actions.items()}

    def repaired(self, decisions):
        return np.concatenate([a.repaired(x) for _, a, x in split(self.allowed(), decisions)], -1)

    def names(self, decisions):
        """The value of each name in the formula."""
        names = {k: x[..., None, None] for k, x in self.recipe.constants.items()}
        names |= {k: np.moveaxis(x, 0, -1)[..., None, :] for k, x in self.recipe.data.items()}
        for name, action, x in split(self.actions, decisions[:, self.signal]):
            names[name] = np.moveaxis(x, -1, 0).reshape(action.shape + x.shape[:2])
        if self.recipe.inner:
            names["z"] = in_numpy(self.recipe.inner, names)
        return names

    def utilities(self, decisions):
        return in_numpy(self.recipe.formula, self.names(decisions))

    def doubted(self, utilities):
        risks = operator(utilities.reshape(-1, *self.likelihood.shape), self.likelihood, self.inner)
        return operator(risks, self.prior, self.outer)

    def values(self, decisions):
        return self.doubted(self.utilities(decisions))
