"""Action sets as plain data, so that neither an oracle nor the checker reads the library's."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint

import knightian as kn

from .spellings import LABELS


class Action(NamedTuple):
    """A box of some shape. `loose` names the bounds that can go and still leave an optimum."""

    low: float
    high: float
    shape: tuple = ()
    integer: object = False
    loose: tuple = ()
    budget: float | None = None
    spend_all: bool = False
    kind: str = "Interval"

    @property
    def size(self):
        return int(np.prod(self.shape))

    @property
    def whole(self):
        return np.broadcast_to(self.integer, self.shape).ravel()

    @property
    def has_units(self):
        return self.kind == "Interval" and not self.whole.any()

    def widened(self, bound):
        return self._replace(**{side: -bound if side == "low" else bound for side in self.loose})

    def scaled(self, unit):
        budget = self.budget and self.budget * unit
        return self._replace(low=self.low * unit, high=self.high * unit, budget=budget)

    def repaired(self, x):
        """Points along the last axis, moved into the set."""
        x = np.clip(np.where(self.whole, np.round(x), x), self.low, self.high)
        if self.budget is None:
            return x
        if self.whole.any():
            return x * (x.sum(-1, keepdims=True) <= self.budget)
        if self.spend_all:
            x = x + (x.sum(-1, keepdims=True) == 0)
        spent = x.sum(-1, keepdims=True)
        return x * (self.budget / (spent if self.spend_all else np.maximum(spent, self.budget)))

    def holds(self, x, slack):
        inside = np.all((self.low - slack <= x) & (x <= self.high + slack))
        if self.budget is not None:
            over = x.sum() - self.budget
            inside &= (abs(over) if self.spend_all else over) <= slack * self.size
        return bool(inside and np.all(x[self.whole] % 1 == 0))

    def typed(self, x):
        """Flat coordinates as the user's function takes them."""
        if self.kind == "Choice":
            return LABELS[int(x[0])]
        return (x.astype(int) if self.whole.all() else x).reshape(self.shape)[()]

    def flat(self, value):
        return np.ravel(LABELS.index(value) if self.kind == "Choice" else value).astype(float)

    def build(self):
        if self.kind == "Choice":
            return kn.Choice(LABELS)
        if self.kind == "Simplex":
            return kn.Simplex(self.size, high=self.high)
        row = None
        if self.budget is not None:
            least = self.budget if self.spend_all else -np.inf
            row = LinearConstraint(np.ones(self.size), least, self.budget)
        low, high = (np.full(self.shape, bound)[()] for bound in (self.low, self.high))
        return kn.Interval(low, high, integer=self.integer, constraints=row)


CHOICE = Action(0, len(LABELS) - 1, integer=True, kind="Choice")


def amounts(high, *shape, **options):
    return Action(0, high, shape, loose=("high",), **options)


def free(bound, *shape):
    return Action(-bound, bound, shape, loose=("low", "high"))


def shares(size, high=1):
    return Action(0, high, (size,), budget=1, spend_all=True, kind="Simplex")


def split(actions, x):
    """Each action's name, set and coordinates, from coordinates along the last axis."""
    start = 0
    for name, action in actions.items():
        yield name, action, x[..., start : start + action.size]
        start += action.size
