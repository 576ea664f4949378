"""All of a problem's actions as one vector."""

import copy
import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.doubts.roots import find_root
from knightian.errors import ConvergenceError, InputError
from knightian.model.actions import Action, Choice, Simplex
from knightian.model.decisions import vector_of
from knightian.model.scattering import over_bounds, over_simplex

# Nodes or iterations. Any feasible point will do as a centre, so the best need not be proved.
_CENTRE_WORK = 20_000
# A limit may be missed by this share of the sizes involved, for rounding. A decision that the user
# typed has fewer digits, and may miss by the second.
_SLACK, _TYPED_SLACK = 1e-9, 1e-7
# `snap` moves a coordinate by up to this share of its width: enough to clear what a search leaves
# beside a corner, and too little to reach another decision.
_SNAPPED = 0.01
# Shares that sum to 1 within a few roundings are left alone. Others are brought to within the
# second number, which a long sum can still reach.
_SUMS_TO_ONE, _SUM_TOLERANCE = 1e-15, 1e-14
# A move across a limit that is below this share of the terms in it is the projection's rounding.
_STILL = 1e-13


class Space:
    """The feasible set: `low ≤ x ≤ high`, `lower ≤ matrix·x ≤ upper`, and some x whole."""

    def __init__(self, actions: Mapping[str, Action]) -> None:
        for name, action in actions.items():
            if not isinstance(action, Action):
                raise InputError(f"Action {name!r} must be a kn.Choice, kn.Interval or kn.Simplex.")
        self.actions = dict(actions)
        parts = list(actions.values())
        ends = np.cumsum([0, *(len(part.low) for part in parts)])
        self.slices = {name: slice(*ends[i : i + 2]) for i, name in enumerate(actions)}
        self.size = int(ends[-1])
        self.low, self.high, self.lower, self.upper = (
            np.hstack([[], *(getattr(part, key) for part in parts)])
            for key in ("low", "high", "lower", "upper")
        )
        padded = (
            np.pad(part.matrix, ((0, 0), (where.start, self.size - where.stop)))
            for part, where in zip(parts, self.slices.values(), strict=True)
        )
        self.matrix = np.vstack([np.empty((0, self.size)), *padded])
        self.integer = np.array([whole for part in parts for whole in part.whole], dtype=bool)
        self.lottery = self._mask(lambda part: isinstance(part, Choice) and part.mixed)
        self.unordered = self._mask(lambda part: isinstance(part, Choice) and not part.mixed)
        # Shares and options, whose bounds are never merely generous.
        self.scaled = self._mask(lambda part: isinstance(part, Choice | Simplex))
        self._plain = all(len(part.matrix) <= _is_shares(part) for part in parts)
        self.centre = self._find_centre()

    def _mask(self, test: Any) -> Array:
        return np.array([test(p) for p in self.actions.values() for _ in p.low], dtype=bool)

    @cached_property
    def width(self) -> Array:
        """A natural length for each coordinate."""
        span = self.high - self.low
        return np.where(np.isfinite(span) & (span > 0), span, np.maximum(np.abs(self.centre), 1))

    @cached_property
    def across(self) -> Array:
        """The pseudo-inverse of the equalities."""
        return np.linalg.pinv(self.matrix[self.lower == self.upper])

    @property
    def budgets(self) -> list[tuple[Array, float, float]]:
        """The constraints that weigh no coordinate below 0, as weights and the sum's limits."""
        rows = list(zip(self.matrix, self.lower, self.upper, strict=True))
        rows += [(-row, -upper, -lower) for row, lower, upper in rows]
        return [own for own in rows if (own[0] >= 0).all() and own[0].any()]

    @cached_property
    def implied(self) -> tuple[Array, Array]:
        """The bounds, with each upper one lowered to what the budgets can pay for."""
        return self.low, self._paid_for()

    def _paid_for(self) -> Array:
        high = self.high.copy()
        for row, _, most in self.budgets:
            paid = row > 0
            spare = most - row[paid] @ self.low[paid]
            if np.isfinite(spare):
                high[paid] = np.minimum(high[paid], self.low[paid] + spare / row[paid])
        return np.where(self.integer, np.floor(high + _SLACK), high)

    def _find_centre(self) -> Array:
        """A feasible point, well inside if there is room."""
        low, high = self.low, self.high
        with np.errstate(invalid="ignore"):
            middle = np.where(
                np.isfinite(high - low), low / 2 + high / 2, np.clip(0, low + 1, high - 1)
            )
        if self._plain:
            return self.repair(middle)
        # Maximise the share of each inequality's range that is kept free on both sides.
        matrix = np.vstack([self.matrix, np.eye(self.size)])
        # Neither a generous bound nor one that is a hair from 0 may set the scale.
        origin, high = np.clip(0, low, high), np.maximum(self._paid_for(), low)
        low, high, level = low - origin, high - origin, self.matrix @ origin
        lower, upper = np.r_[self.lower - level, low], np.r_[self.upper - level, high]
        reach = np.abs(matrix) @ np.where(np.isfinite(high - low), high - low, 1.0)
        room = np.minimum(upper - lower, reach)[:, None]
        endless = np.full(len(matrix), np.inf)
        found = linear.minimise(
            np.r_[np.zeros(self.size), -1],
            np.block([[matrix, -room], [matrix, room]]),
            np.r_[lower, -endless],
            np.r_[endless, upper],
            np.r_[low, 0],
            np.r_[high, 0.5],
            np.r_[self.integer, False],
            most=_CENTRE_WORK,
        )
        if found.status == "infeasible":
            raise InputError("The constraints are infeasible: no action meets them and its bounds.")
        if found.x is None:
            raise ConvergenceError(
                f"No action that meets the constraints was found ({found.message}). Tighten the "
                "bounds, or let fewer of the actions be whole numbers."
            )
        return origin + found.x[:-1]

    def within(self, low: Array, high: Array) -> "Space":
        """The actions that also lie between these bounds."""
        low = np.maximum(self.low, np.where(self.integer, np.ceil(low), low))
        high = np.minimum(self.high, np.where(self.integer, np.floor(high), high))
        actions = {name: copy.copy(action) for name, action in self.actions.items()}
        for name, action in actions.items():
            action.low, action.high = low[self.slices[name]], high[self.slices[name]]
        return Space(actions)

    def feasible(self, x: Array, slack: float = _SLACK) -> Array:
        margin = slack * np.minimum(self.width, 1 + np.abs(x))
        inside = (x >= self.low - margin) & (x <= self.high + margin)
        whole = ~self.integer | (x == np.round(x))
        product, give = x @ self.matrix.T, slack * (np.abs(x) @ np.abs(self.matrix.T)) + 1e-300
        met = (product >= self.lower - give) & (product <= self.upper + give)
        return (inside & whole).all(-1) & met.all(-1)

    def repair(self, x: Array, whole: bool = True) -> Array:
        """A feasible point near x, which is x itself if that is feasible."""
        fixed = np.clip(x, self.low, self.high)
        for name, action in self.actions.items():
            where = self.slices[name]
            if _is_shares(action):
                rest = max(1 - action.low.sum(), 1e-300)
                above = (x[..., where] - action.low) / rest, (action.high - action.low) / rest
                fixed[..., where] = action.low + rest * _shares(*above)
            if len(action.matrix) > _is_shares(action):
                fixed[..., where] = pulled_in(fixed[..., where], action, self.centre[where])
        if not (whole and self.integer.any()):
            return fixed
        rounded = np.where(self.integer, np.round(fixed), fixed)
        if self._plain:
            return rounded
        inward = np.where(self.integer, self.centre + np.trunc(fixed - self.centre), fixed)
        inward = np.where(self.feasible(inward)[..., None], inward, self.centre)
        return np.where(self.feasible(rounded)[..., None], rounded, inward)

    def snap(self, x: Array) -> Array:
        """x, with each coordinate that is near 0 or a bound moved onto it."""
        near = _SNAPPED * self.width
        x = np.where(np.abs(x) < near, 0, x)
        # Far past a bound, so that the repair does not hand anything back.
        return self.repair(
            np.where(
                x < self.low + near, self.low - 1, np.where(x > self.high - near, self.high, x)
            )
        )

    def options(self, most: int) -> Array | None:
        """Every action, if there are no more than `most`."""
        if not self.integer.all() or np.prod(self.high - self.low + 1) > most:
            return None
        ranges = (np.arange(a, b + 1) for a, b in zip(self.low, self.high, strict=True))
        every = np.array(list(itertools.product(*ranges)))
        return every[self.feasible(every)]

    def scatter(self, unit: Array) -> Array:
        """Actions from points of the unit cube."""
        x = over_bounds(unit, self.low, self.high, self.width, self.integer)
        for name, action in self.actions.items():
            if _is_shares(action):
                x[..., self.slices[name]] = over_simplex(unit[..., self.slices[name]])
        return self.repair(x)

    def present(self, x: Array) -> dict[str, Any]:
        return {name: a.present(x[..., self.slices[name]]) for name, a in self.actions.items()}

    def vector(self, decision: Any) -> Array:
        """The inverse of `present`."""
        return vector_of(self.actions, decision)

    def admit(self, x: Array, strict: bool = True) -> Array:
        """x, which the user chose. Where it is not feasible it is refused, or else repaired."""
        bad = ~self.feasible(x, _TYPED_SLACK)
        if bad.any() and not strict:
            return np.where(bad[..., None], self.repair(x), x)
        if bad.any():
            first = x[np.unravel_index(bad.argmax(), bad.shape)]
            shown = {name: first[where].squeeze().tolist() for name, where in self.slices.items()}
            raise InputError(f"The decision {shown} is not feasible: it is outside the actions.")
        return x


def _is_shares(action: Action) -> bool:
    return isinstance(action, Simplex) or (isinstance(action, Choice) and action.mixed)


def _shares(x: Array, caps: Array) -> Array:
    """The nearest shares that sum to 1: the Euclidean projection on a capped simplex. It moves all
    by one shift and clips them, so only that shift has to be found."""
    if ((x >= 0) & (x <= caps)).all() and (np.abs(x @ np.ones(len(caps)) - 1) < _SUMS_TO_ONE).all():
        return x
    x = x - np.maximum(x.max(-1, keepdims=True) - 1, 0)

    def probe(shift: Array, notes: Any) -> tuple[Array, Array, Any]:
        moved = x + shift
        excess = np.clip(moved, 0, caps).sum(-1, keepdims=True) - 1
        return excess, shift - excess / ((moved > 0) & (moved < caps)).sum(-1, keepdims=True), notes

    bracket = -x.max(-1, keepdims=True), 1 - x.min(-1, keepdims=True)
    with np.errstate(all="ignore"):
        return np.clip(
            x + find_root(np, probe, bracket, 0 * bracket[0], _SUM_TOLERANCE)[0], 0, caps
        )


def pulled_in(x: Array, action: Action | Space, centre: Array) -> Array:
    """x moved onto the equalities, and then toward the centre until it is feasible."""
    matrix = np.vstack([action.matrix, np.eye(len(centre))])
    lower, upper = np.r_[action.lower, action.low], np.r_[action.upper, action.high]
    equal = matrix[lower == upper]
    step = x - centre
    step = step - step @ np.linalg.pinv(equal) @ equal
    move, start = step @ matrix.T, matrix @ centre
    with np.errstate(all="ignore"):
        room = np.where(move > 0, upper - start, lower - start) / move
    still = (lower == upper) | (np.abs(move) <= _STILL * (np.abs(x) @ np.abs(matrix.T)))
    share = np.clip(np.where(still, 1, room).min(-1, keepdims=True), 0, 1)
    return np.clip(centre + share * step, action.low, action.high)
