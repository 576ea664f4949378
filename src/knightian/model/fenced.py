"""A set of actions cut down by linear limits that were not given with it."""

import copy

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.space import Space, pulled_in


def fenced(space: Space, rows: Array, least: Array, equal: Array | bool = False) -> Space:
    """The actions that also have `rows·x ≥ least`, or = in the rows that are `equal`. It raises
    `InputError` if there are none."""
    equal = np.broadcast_to(equal, least.shape)
    most = np.where(equal, least, np.inf)
    from_one = (rows != 0).sum(-1) == 1
    with np.errstate(all="ignore"):
        ends = least[from_one, None] / rows[from_one] + 0.0
    both = equal[from_one, None] & (rows[from_one] != 0)
    low = np.where(both | (rows[from_one] > 0), ends, -np.inf).max(0, initial=-np.inf)
    high = np.where(both | (rows[from_one] < 0), ends, np.inf).min(0, initial=np.inf)
    low, high = (
        np.where(space.integer, f(end), end) for f, end in ((np.ceil, low), (np.floor, high))
    )
    if (np.maximum(low, space.low) > np.minimum(high, space.high)).any():
        raise InputError("No action is feasible.")
    actions = {name: copy.copy(action) for name, action in space.within(low, high).actions.items()}
    left = ~from_one
    for name, action in actions.items():
        part = rows[:, space.slices[name]]
        own = left & ((part != 0).sum(-1) == (rows != 0).sum(-1))
        action.matrix = np.vstack([action.matrix, part[own]])
        action.lower = np.r_[action.lower, least[own]]
        action.upper = np.r_[action.upper, most[own]]
        left &= ~own
    narrower = Space(actions)
    if not narrower.feasible(narrower.centre):  # Shares are not checked against raised floors.
        raise InputError("No action is feasible.")
    return _Joint(narrower, rows[left], least[left], most[left]) if left.any() else narrower


def spans_actions(space: Space, row: Array) -> bool:
    return sum(bool(row[where].any()) for where in space.slices.values()) > 1


class _Joint(Space):
    """With limits on several actions together, which no one of them can hold."""

    def __init__(self, space: Space, rows: Array, least: Array, most: Array) -> None:
        super().__init__(space.actions)
        self._rows, self._least, self._most, self._plain = rows, least, most, False
        self.matrix = np.vstack([self.matrix, rows])
        self.lower = np.r_[self.lower, least]
        self.upper = np.r_[self.upper, most]
        self.centre = self._find_centre()

    def within(self, low: Array, high: Array) -> Space:
        return _Joint(super().within(low, high), self._rows, self._least, self._most)

    def repair(self, x: Array, whole: bool = True) -> Array:
        x = super().repair(x, False)
        if hasattr(self, "_rows") and (self._least == self._most).any():
            x = np.where(self.unordered, x, pulled_in(x, self, self.centre))
        elif hasattr(self, "_rows"):
            step = np.where(self.unordered, 0, x - self.centre)
            room, move = self._least - self._rows @ self.centre, step @ self._rows.T
            with np.errstate(all="ignore"):
                share = np.where(move < np.minimum(room, 0), room / move, 1).min(-1, keepdims=True)
            x = np.where(share < 1, x - (1 - np.maximum(share, 0)) * step, x)
        return super().repair(x, whole)
