"""The utility after the best recourse, as a function of the earlier actions.

With its barrier, each scenario's best merit is smooth and has exact derivatives (Zhao's
decomposition). So the earlier actions are solved as if there were no recourse, under any doubt.
"""

import numpy as np

from knightian.backend import Array, Numbers
from knightian.solvers.constrained.interior import MET
from knightian.solvers.constrained.scenariowise import FIRST_ROUNDING, Outcome, Scenariowise
from knightian.solvers.constrained.terms import Local, Term

# The share of the barrier's weight that a scenario's last step may promise. The outcome allows for
# that step, so its own error is of a higher order.
_CENTRED = 1e-3
# A foreseen move goes at most this share of the way to a bound.
_TOWARD_EDGE = 0.9
# A length falls by no more than this at a time.
_SHRINKING = 2.0
# An action within this share of its length of a bound is on it.
_PRESSED = 1e-4
# Rows that are pinned may have this share of a price.
_PINNED = 1e-3


class AfterRecourse(Term):
    """`earlier` are the coordinates of the earlier actions that are free to move."""

    nested = True

    def __init__(self, recourse: Scenariowise, earlier: Array, chances: Array) -> None:
        self.recourse, self.earlier, self.chances = recourse, earlier, chances
        self.concave, self.rounding = recourse.concave, FIRST_ROUNDING
        self.outcome: Outcome | None = None

    def calibrate(self, actions: Array, lengths: Array) -> Array:
        recourse, own = self.recourse, self.recourse.own
        lengths, reached = lengths.copy(), np.abs(recourse.actions[own]) @ self.chances
        lengths[own] = np.maximum(reached, recourse.lengths[own] / _SHRINKING)
        recourse.centre = recourse.actions[own]
        recourse.scale[:] = 1
        sizes = recourse.suited(lengths)
        recourse.rescaled()
        return np.atleast_2d(sizes)

    def reach(self, lengths: Array, actions: Array, bound: Numbers | None = None) -> Array:
        return self.recourse.reach()[None]

    def _move(self, actions: Array) -> None:
        """Take the earlier actions there, and the recourse along as the last outcome foresees."""
        recourse, own = self.recourse, self.recourse.own
        move = actions.T[self.earlier] - recourse.actions[self.earlier]
        recourse.actions[self.earlier] += move
        if self.outcome is None:
            return
        at, ahead = recourse.actions[own], np.einsum("ken,en->kn", self.outcome.following, move)
        low, high = (end[own, None] - at for end in (recourse.space.low, recourse.space.high))
        recourse.actions[own] += np.clip(ahead, _TOWARD_EDGE * low, _TOWARD_EDGE * high)

    def at(self, actions: Array, rounding: float) -> Local:
        recourse, earlier, size = self.recourse, self.earlier, actions.shape[1]
        if not rounding and self.outcome is not None:
            moved = actions.T[earlier] - recourse.actions[earlier]
            worth = recourse.judged()[0] + (self.outcome.slopes * moved).sum(0)
            return Local(worth[None], lambda: np.zeros((1, 1, size)))
        self._move(actions)
        if self.outcome is None:
            recourse.followed(FIRST_ROUNDING, rounding)
        outcome = self.outcome = recourse.centred(rounding, earlier, _CENTRED, steady=True)
        self.rounding = rounding

        def slopes() -> Array:
            found = np.zeros((1, len(outcome.merit), size))
            found[0][:, earlier] = outcome.slopes.T
            return found

        def bend(weights: Array, apart: bool) -> Array:
            upper = outcome.bend * weights[0] if apart else (outcome.bend @ weights[0])[..., None]
            upper = np.triu(np.moveaxis(upper, -1, 0))
            found = np.zeros((len(upper), size, size))
            found[:, earlier[:, None], earlier] = upper + np.triu(upper, 1).mT
            return found if apart else found[0]

        return Local(outcome.merit[None], slopes, bend, lambda w: float(w[0] @ outcome.above))

    def finished(self, actions: Array) -> Array | None:
        """The recourse itself after these earlier actions, unless a scenario has none."""
        other = self._changed(recourse=self.recourse.take(np.arange(len(self.chances))))
        other._move(actions)
        found = other.recourse.solved(self.rounding)
        return found if other.recourse.judged()[1].max() <= MET else None

    def prices(self, weights: Array) -> list[Array]:
        """Those of each limit's rows, given each scenario's weight in the value."""
        assert self.outcome is not None
        prices = self.outcome.prices
        prices = np.where(self.recourse.equal, prices, np.maximum(prices, 0)) * weights
        return np.split(prices, np.cumsum(self.recourse.counts))[:-1]

    def wedged(self, weights: Array) -> list[Array]:
        """The size of each limit's rows whose price comes in part from scenarios in which the
        recourse's own bounds pin them, as a demand of 0 does. It is 0 for the others."""
        assert self.outcome is not None
        recourse, prices = self.recourse, np.abs(self.outcome.prices)
        space, own = recourse.space, recourse.own
        at = recourse.actions[own].T
        room = np.minimum(at - space.low[own], space.high[own] - at)
        loose = room > _PRESSED * recourse.lengths[own]
        limits = recourse.plain(recourse.actions)[1]
        pinned = np.vstack([~((a.slopes()[..., own] != 0) & loose).any(-1) for a in limits])
        found = (prices * pinned) @ weights > _PINNED * (prices @ weights)
        return np.split(found * recourse.sizes[:, 0], np.cumsum(recourse.counts))[:-1]

    def violations(self) -> Array:
        """Each scenario's. A barrier alone may cause one where there is just no room to spare."""
        found = self.recourse.judged()[1]
        if len(rows := np.flatnonzero(found > MET)):
            part = self.recourse.take(rows)
            part.solved(self.rounding)
            found[rows] = part.judged()[1]
        return found
