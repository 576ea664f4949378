"""The recourse of many scenarios at once: the interior-point method, with a step for each.

Arrays have the scenarios on their last axis, so that the small systems are solved side by side.
"""

import copy
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.model.space import Space
from knightian.solvers.constrained.barrier import SOFTNESS, Barrier, Felt
from knightian.solvers.constrained.interior import NOISE
from knightian.solvers.constrained.program import one_sided
from knightian.solvers.constrained.stacked import eliminated, pulled, squares, substituted
from knightian.solvers.constrained.terms import Affine, Local, Term, felt
from knightian.trace.jacobians import finite

# All of a scenario's barriers together are worth at most this many times the rounding.
_MOST_ROWS = 16
FIRST_ROUNDING, _FINEST = 0.03, 1e-11
# Each stage divides the rounding by this, if everything is affine and otherwise.
_REDUCTION = 100.0, 10.0
# A scenario is centred once a step promises this share of the barrier's weight.
_CENTRED = 0.5
_MOST_STEPS, _MOST_TRIALS = 60, 25
# A step must gain this share of what it promised, or is cut to between these shares.
_LEAST_RISE, _CUTS = 1e-4, (0.1, 0.5)
# A scenario whose actions are this many times their lengths has scales of its own.
_OUTGROWN = 10.0
# No coordinate's length is below this share of the longest in its action.
_EVEN = 0.3
# An action within this share of its length of a bound is put there.
_SNAPPED = 1e-8
# Where no recourse is feasible, a row that yields gives way this many times as readily as usual,
# and any other that many. The first leaves the utility its digits, and the ratio holds the others.
_YIELDING, _FIRM = 1e4, 1e-6
# A rounding within this factor of the last is not worth another stage.
_ARRIVED = 1.01


class Floor(NamedTuple):
    """A term whose elements must be at least, or equal to, a column of bounds. One that `yields`
    gives way first where they cannot all be met."""

    term: Term
    bound: Array
    equal: Array
    yields: bool = False


class Pull(NamedTuple):
    """A faint preference for some actions, which only settles ties."""

    toward: Array
    strength: float


class _Value(NamedTuple):
    merit: Array
    utility: list[Local]
    limits: list[Local]
    levels: Array
    felt: Felt


class Outcome(NamedTuple):
    """Each scenario's best merit as a function of the earlier actions, to second order.

    Attributes:
        following: how the recourse moves with them.
        above: how far the Lagrangian is above the merit.
    """

    merit: Array
    slopes: Array
    bend: Array
    following: Array
    prices: Array
    above: Array


class _Step(NamedTuple):
    """`live` are the scenarios that were not yet centred, and `rate` the slope along the step."""

    outcome: Outcome
    live: Array
    before: Array
    rate: Array
    noise: Array


class Scenariowise:
    """In each scenario, the most of a priced sum of terms over the coordinates `own`. The others
    stay as they are in `actions`, which has the shape (size, scenarios)."""

    def __init__(
        self,
        utility: Sequence[tuple[Term, Numbers]],
        limits: Sequence[Floor],
        space: Space,
        own: Array,
        actions: Array,
        lengths: Array,
        pull: Pull | None = None,
    ) -> None:
        self.utility, self.space, self.own, self.lengths = list(utility), space, own, lengths
        self.actions, self.pull = np.array(actions), pull
        self.counts = [len(limit.bound) for limit in limits]
        sets, bounds = _set_rows(space, own)
        given = [*limits, sets, bounds]
        self.bound, self.equal = (np.concatenate([own[i] for own in given]) for i in (1, 2))
        self.give = (
            1.0 * (np.arange(len(self.bound)) < len(self.bound) - len(bounds.bound))[:, None]
        )
        self.yields = np.repeat([own.yields for own in given], [len(own.bound) for own in given])
        self.limits = _merged([limit.term for limit in given])
        terms = [*self.limits, *(term for term, _ in utility)]
        self.affine, self.concave = (
            all(getattr(t, k) for t in terms) for k in ("affine", "concave")
        )
        low, high = space.low[own, None], space.high[own, None]
        margin = np.minimum(lengths[own, None], high - low) * FIRST_ROUNDING
        self.actions[own] = np.clip(self.actions[own], low + margin, high - margin)
        self.centre = self.actions[own] if pull is None else np.array(pull.toward)
        self.scale = np.ones(actions.shape[1])
        # The rows' prices in each scenario, once a step has been taken.
        self.dual = EMPTY
        self.calibrate(lengths)

    def calibrate(self, lengths: Array) -> Array:
        """Each scenario's size of utility, for these lengths."""
        actions, self.lengths = self.actions.T, lengths
        sizes = reduce(
            np.add, (p * term.calibrate(actions, lengths)[0] for term, p in self.utility)
        )
        self.unit = float(np.median(sizes)) or float(np.max(sizes)) or 1.0
        rows = np.vstack([_typical(term, actions, lengths) for term in self.limits])
        self.sizes = np.where(rows > 0, rows, 1.0)
        return sizes

    def reach(self) -> Array:
        """How far each action could move before the utility or a limit, but no bound, felt it."""
        at, ends = (self.lengths, self.actions.T), np.cumsum([len(t.rates) for t in self.limits])
        each = zip(self.limits, np.split(self.bound, ends), strict=False)
        rows = np.vstack([term.reach(*at, bound) for term, bound in each])
        return np.vstack([rows[self.give[:, 0] > 0], self.utility[0][0].reach(*at)]).min(0)

    def suited(self, lengths: Array) -> Array:
        """Calibrate for actions of about these sizes. One that is small here may elsewhere be as
        large as its neighbours, if that is within its reach."""
        sizes, own, reach = self.calibrate(lengths), self.own, self.reach()
        even = np.minimum(evened(self.space, lengths), reach)
        least = np.maximum(even, felt(reach, self.space.high - self.space.low))[own]
        if (least > lengths[own]).any():
            lengths = lengths.copy()
            lengths[own] = np.maximum(lengths[own], least)
            sizes = self.calibrate(lengths)
        return sizes

    def take(self, rows: Array) -> "Scenariowise":
        other = copy.copy(self)
        other.utility = [
            (t.take(rows), p[rows] if isinstance(p, np.ndarray) else p) for t, p in self.utility
        ]
        other.limits = [term.take(rows) for term in self.limits]
        other.actions, other.centre = self.actions[:, rows], self.centre[:, rows]
        other.scale, other.dual = (
            self.scale[rows],
            self.dual[:, rows] if self.dual.ndim > 1 else self.dual,
        )
        return other

    def yielding(self, rows: Array) -> "Scenariowise":
        """These scenarios, with the rows that yield taking all of a violation, if they can."""
        other = self.take(rows)
        other.give = self.give * np.where(self.yields, _YIELDING, _FIRM)[:, None]
        return other

    def _barrier(self, rounding: float) -> Barrier:
        share = rounding * min(_MOST_ROWS / len(self.bound), 1) if len(self.bound) else rounding
        shares = share * (self.scale if self.scale.max() > 1 else np.ones(1))
        softness = self.give * SOFTNESS * self.sizes**2 / self.unit
        return Barrier(shares * self.unit, shares * softness, self.equal)

    def _hold(self, barrier: Barrier) -> Array:
        strength = barrier.weight + (0 if self.pull is None else self.pull.strength * self.unit)
        return strength / (self.lengths[self.own, None] * self.scale) ** 2

    def plain(
        self, actions: Array, rounding: float = 0.0
    ) -> tuple[list[Local], list[Local], Array]:
        """The utility's terms, the limits' terms and each row's level."""
        utility = [term.at(actions.T, rounding) for term, _ in self.utility]
        limits = [term.at(actions.T, rounding) for term in self.limits]
        shape = actions.shape[1]
        levels = np.vstack([np.broadcast_to(a.values, (len(a.values), shape)) for a in limits])
        levels -= self.bound
        return utility, limits, levels

    def worth(self, utility: list[Local]) -> Array:
        each = zip(self.utility, utility, strict=True)
        return reduce(np.add, (price * own.values[0] for (_, price), own in each))

    def judged(self) -> tuple[Array, Array]:
        """Each scenario's utility, and its worst violation as a share of the row's size."""
        utility, _, levels = self.plain(self.actions)
        short = np.where(self.equal, np.abs(levels), -levels) / (self.sizes * self.scale)
        worth = np.nan_to_num(self.worth(utility) + 0 * self.scale, nan=-np.inf, neginf=-np.inf)
        return worth, np.nan_to_num(short, nan=np.inf).max(0, initial=0)

    def _value(self, actions: Array, rounding: float) -> _Value:
        barrier = self._barrier(rounding)
        utility, limits, levels = self.plain(actions, rounding)
        felt = barrier.at(levels)
        held = self._hold(barrier) * (actions[self.own] - self.centre) ** 2
        merit = self.worth(utility) + felt.merit.sum(0) - held.sum(0) / 2
        return _Value(np.where(merit < np.inf, merit, -np.inf), utility, limits, levels, felt)

    def _model(self, value: _Value, stiffness: Array, order: Array) -> tuple[Array, Array]:
        """The merit's slope and minus its Hessian, in these coordinates."""
        count = len(value.merit)
        slope, matrix = np.zeros((len(order), count)), np.zeros((len(order), len(order), count))
        prices = [np.broadcast_to(price, (1, count)) for _, price in self.utility]
        each = [(own, p, p, None) for own, p in zip(value.utility, prices, strict=True)]
        ends = np.cumsum([len(own.values) for own in value.limits])[:-1]
        rows = (np.split(a, ends) for a in (value.felt.price, self.dual, stiffness))
        for local, price, dual, stiff in [*each, *zip(value.limits, *rows, strict=True)]:
            slopes = finite(local.slopes())[..., order]
            slope += pulled(slopes, price)
            if stiff is not None:
                matrix += squares(slopes, stiff)
            if local.bend is not None:
                matrix += finite(local.bend(dual, True))[:, order[:, None], order].transpose(
                    1, 2, 0
                )
        return slope, matrix

    def _stepped(self, value: _Value, rounding: float, earlier: Array, share: float) -> _Step:
        """One step in every scenario."""
        own, barrier, count = self.own, self._barrier(rounding), len(self.own)
        self.dual = self.dual if self.dual.ndim > 1 else value.felt.price
        stiffness, hold = barrier.stiffness(value.felt, self.dual), self._hold(barrier)
        slope, matrix = self._model(value, stiffness, np.r_[own, earlier])
        slope[:count] -= hold * (self.actions[own] - self.centre)
        matrix[range(count), range(count)] += hold
        pivots = eliminated(matrix, slope, count, hold)
        promised = (slope[:count] ** 2 / pivots).sum(0)
        sides = np.concatenate([slope[:count, None], -matrix[:count, count:]], 1)
        solved = finite(substituted(matrix, pivots, sides))
        move = solved[:, 0]
        moves = np.vstack([_moved(local, own, move) for local in value.limits])
        prices = value.felt.price - stiffness * moves
        above = (prices * value.levels).sum(0) + self.worth(value.utility) - value.merit
        if len(earlier) and not self.affine:
            above += self._slack(value, prices)
        bend = matrix[count:, count:]
        outcome = Outcome(
            value.merit + promised / 2, slope[count:], bend, solved[:, 1:], prices, above
        )
        noise = NOISE * (np.abs(value.merit) + self.unit * self.scale)
        live = (promised > np.maximum(share * barrier.weight, noise)) & (value.merit > -np.inf)
        far = (np.abs(move) / self.lengths[own, None]).max(0) / (_OUTGROWN**2 * self.scale)
        length = np.minimum(barrier.reach(value.levels, moves), 1 / far)
        self.dual = barrier.stepped(self.dual, prices)
        before = self.actions.copy()
        self.actions[own] += length * move
        return _Step(outcome, np.flatnonzero(live), before, length * promised, noise)

    def _slack(self, value: _Value, prices: Array) -> float:
        """What the rounding of kinks hides, shared evenly among the scenarios."""
        count = len(value.merit)
        weights = [np.broadcast_to(price, (1, count)) for _, price in self.utility]
        weights += np.split(prices, np.cumsum([len(own.values) for own in value.limits])[:-1])
        each = zip([*value.utility, *value.limits], weights, strict=True)
        return sum(local.slack(own) for local, own in each) / count

    def _searched(
        self, before: Array, merit: Array, rate: Array, noise: Array, rounding: float
    ) -> _Value:
        """The value after the step, which is cut back wherever it does not gain."""
        value = self._value(self.actions, rounding)
        rows = np.flatnonzero(~(value.merit >= merit + _LEAST_RISE * rate - noise))
        if not len(rows):
            return value
        part, trial, rate = self.take(rows), value.merit[rows], rate[rows]
        for _ in range(_MOST_TRIALS):
            cut = np.clip(np.nan_to_num(rate / (2 * (rate + merit[rows] - trial))), *_CUTS)
            part.actions = before[:, rows] + cut * (part.actions - before[:, rows])
            self.actions[:, rows], rate = part.actions, cut * rate
            trial = part._value(part.actions, rounding).merit
            short = np.flatnonzero(~(trial >= merit[rows] + _LEAST_RISE * rate - noise[rows]))
            if not len(short):
                break
            part, rows, trial, rate = part.take(short), rows[short], trial[short], rate[short]
        else:
            self.actions[:, rows] = before[:, rows]
        return self._value(self.actions, rounding)

    def rescaled(self) -> bool:
        """Give scales of their own to the scenarios whose actions have outgrown the lengths."""
        sizes = (np.abs(self.actions[self.own]) / self.lengths[self.own, None]).max(0)
        if not (grown := sizes > _OUTGROWN * self.scale).any():
            return False
        self.scale = np.where(grown, sizes, self.scale)
        if self.pull is None:
            self.centre = np.where(grown, self.actions[self.own], self.centre)
        return True

    def centred(
        self, rounding: float, earlier: Array = EMPTY, share: float = _CENTRED, steady: bool = False
    ) -> Outcome:
        """Take every scenario to its top at this rounding. The outcome is in the coordinates
        `earlier`. Scenarios drop out as they arrive. A `steady` merit keeps its scales."""
        part, rows, whole = self, np.arange(len(self.scale)), None
        value, earlier = self._value(self.actions, rounding), np.asarray(earlier, np.intp)
        for _ in range(_MOST_STEPS):
            step = part._stepped(value, rounding, earlier, share)
            if whole is None:
                whole = step.outcome
            else:
                for kept, own in zip(whole, step.outcome, strict=True):
                    kept[..., rows] = own
                self._adopt(part, rows)
            if not len(live := step.live):
                break
            part, rows = part.take(live), rows[live]
            each = step.before[:, live], value.merit[live], step.rate[live], step.noise[live]
            value = part._searched(*each, rounding)
            if not steady and part.rescaled():
                value = part._value(part.actions, rounding)
        else:
            self._adopt(part, rows)
        assert whole is not None
        return whole

    def _adopt(self, part: "Scenariowise", rows: Array) -> None:
        self.actions[:, rows], self.dual[:, rows] = part.actions, part.dual
        self.scale[rows], self.centre[:, rows] = part.scale, part.centre

    def followed(self, rounding: float, last: float) -> None:
        """From one rounding down to just before another."""
        while rounding > last * _ARRIVED:
            self.centred(rounding)
            rounding /= _REDUCTION[not self.affine or rounding >= FIRST_ROUNDING]

    def solved(self, rounding: float = FIRST_ROUNDING) -> Array:
        """The best actions, as (scenarios, size)."""
        if not len(own := self.own):
            return self.actions.T
        self.followed(rounding, _FINEST)
        self.centred(_FINEST)
        inside, (worth, violation) = self.actions.copy(), self.judged()
        for end in (self.space.low[own, None], self.space.high[own, None]):
            near = np.abs(inside[own] - end) <= _SNAPPED * self.lengths[own, None]
            self.actions[own] = np.where(near, end, self.actions[own])
        snapped, short = self.judged()
        spoilt = (snapped < worth - _SNAPPED * self.unit) | (short > violation + _FINEST)
        self.actions[:, spoilt] = inside[:, spoilt]
        return self.actions.T


def evened(space: Space, lengths: Array) -> Array:
    """A coordinate that most scenarios leave at 0 may in some be as large as its neighbours."""
    found = np.array(lengths)
    for own in space.slices.values():
        found[own] = np.maximum(lengths[own], _EVEN * lengths[own].max())
    return found


def _moved(local: Local, own: Array, move: Array) -> Array:
    slopes = finite(local.slopes())[..., own]
    return slopes[:, 0] @ move if slopes.shape[1] == 1 else np.einsum("mnk,kn->mn", slopes, move)


def _typical(term: Term, actions: Array, lengths: Array) -> Array:
    return np.median(term.calibrate(actions, lengths), 1, keepdims=True)


def _set_rows(space: Space, own: Array) -> tuple[Floor, Floor]:
    """The action sets' own constraints on these coordinates, and their bounds."""

    def floor(matrix: Array, lower: Array, upper: Array) -> Floor:
        part = one_sided(matrix, lower, upper, lower)
        term = Affine(np.zeros((len(part.bound), 1)), part.matrix[:, None])
        return Floor(term, part.bound[:, None], part.equal[:, None])

    rows = space.matrix[:, own].any(1)
    return (
        floor(space.matrix[rows], space.lower[rows], space.upper[rows]),
        floor(np.eye(space.size)[own], space.low[own], space.high[own]),
    )


def _merged(terms: list[Term]) -> list[Term]:
    """With each run of affine terms whose slopes are the same in every scenario as one."""
    found: list[Term] = []
    for term in terms:
        last = found[-1] if found else None
        pair = [own for own in (last, term) if isinstance(own, Affine) and own.matrix.shape[1] == 1]
        if len(pair) < 2:
            found.append(term)
            continue
        width = max(own.offset.shape[1] for own in pair)
        offsets = [np.broadcast_to(own.offset, (len(own.offset), width)) for own in pair]
        found[-1] = Affine(np.vstack(offsets), np.vstack([own.matrix for own in pair]))
    return found
