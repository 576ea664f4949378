"""What a constraint g ≥ 0 adds to the merit: the most of μ·log s − (g − s)²/2δ over the slack s.

This is the primal-dual penalty-barrier of Forsgren and Gill. It is finite for any g, so a search
may start anywhere, needs no interior, and ends at the least violation if there is no feasible
point. An equality has s = 0, and a bound that must never be crossed has δ = 0.
"""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array

# δ over μ, in the natural units of a constraint and of the utility. A constraint whose price is
# below 1/√this in those units is met strictly, and any other to within a like share of μ.
SOFTNESS = 1e-2
# A step goes this share of the way to where a slack or a price would be 0.
_TOWARD_EDGE = 0.99


class Felt(NamedTuple):
    merit: Array
    slack: Array
    price: Array


class Barrier(NamedTuple):
    """μ, δ and which rows are equalities, in shapes that broadcast against the rows."""

    weight: Array
    softness: Array
    equal: Array

    def at(self, rows: Array) -> Felt:
        product = self.weight * self.softness
        slack = np.sqrt(rows * rows + 4 * product)
        slack += np.abs(rows)
        slack /= 2
        np.divide(product, slack, out=slack, where=rows <= 0)
        price, merit = self.weight / slack, self.weight * np.log(slack)
        if self.equal.any():
            price = np.where(self.equal, -rows / self.softness, price)
            slack, merit = np.where(self.equal, 0, slack), np.where(self.equal, 0, merit)
        merit -= self.softness / 2 * price * price
        return Felt(merit, slack, price)

    def stiffness(self, felt: Felt, dual: Array) -> Array:
        """The curvature along each row. With the `dual` that the last steps have estimated in
        place of the price, it foresees where a row will end up."""
        ratio = felt.slack / dual
        return 1 / ((np.where(self.equal, 0, ratio) if self.equal.any() else ratio) + self.softness)

    def reach(self, rows: Array, move: Array) -> Array:
        """The share of a move, up to all of it, that runs into no row that is met now."""
        room = _TOWARD_EDGE * rows + np.sqrt(self.weight * self.softness)
        used = np.where((rows > 0) & ~self.equal, -move / room, 0)
        return 1 / used.max(0, initial=1.0)

    def stepped(self, dual: Array, foreseen: Array) -> Array:
        """The duals after a step that foresees these prices."""
        kept = np.maximum(foreseen, (1 - _TOWARD_EDGE) * dual)
        return np.where(self.equal, foreseen, kept) if self.equal.any() else kept
