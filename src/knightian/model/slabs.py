"""A part of a space that lies between planes which may cross several actions."""

from typing import cast

import numpy as np

from knightian.backend import Array
from knightian.model.actions import Action
from knightian.model.space import Space, pulled_in


class Slab(Space):
    """The actions that also have `lower ≤ matrix·x ≤ upper`. None of them is a whole number."""

    def __init__(self, space: Space, matrix: Array, lower: Array, upper: Array) -> None:
        self.whole = space
        super().__init__(space.actions)
        self.matrix, self._plain = np.vstack([self.matrix, matrix]), False
        self.lower, self.upper = np.r_[self.lower, lower], np.r_[self.upper, upper]
        self.centre = self._find_centre()

    def repair(self, x: Array, whole: bool = True) -> Array:
        inside = self.whole.repair(x)
        return (
            pulled_in(inside, cast(Action, self), self.centre)
            if hasattr(self, "centre")
            else inside
        )
