"""One number from a function's values in all the scenarios: T of them, or their quantile."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import Composition, Curvature, Nested, Operator, Rows
from knightian.doubts.operator import centred
from knightian.objective import passes
from knightian.objective.objective import Objective
from knightian.trace.margins import SURE

# A logistic curve is 0 or 1 to the last digit this many bandwidths from its middle.
_SATURATED = 40.0
# A chance is rounded at its corners, as CVaR has them, by this much.
_CORNERS = 1e-7
# A margin with no spread has a bandwidth of this share of its size.
_SHARPEST = 1e-10
# The quantile is found to this share of the bandwidth.
_PRECISION, _MOST_STEPS = 1e-13, 200
# A sum of chances may be off by this much.
CHANCE_ROUNDING = 1e-12
# Where the steps are flat Newton's move is wild, so it is capped. The cap grows to reach any root.
_STRIDE_GROWTH = 4

# How some rows of the scenarios fall into the groups of a doubt's levels, and where those are.
Grouped = tuple[Any, tuple[slice, slice]]


class Bend(NamedTuple):
    """Minus a Hessian in the scenarios' values, as a sum.

    Attributes:
        vectors: factors and matrices, which may be sparse, for Σ factor·v·vᵀ over their rows v.
        grams: some scenarios, and a function from their slopes to their part of the whole Hessian.
    """

    diagonal: Array | None
    vectors: list[tuple[Array, Any]]
    grams: list[tuple[Any, Callable[[Any], Array]]]


def _straight() -> Bend:
    return Bend(None, [], [])


def _gram(operator: Operator, u: Array, logp: Array, weights: Array) -> Callable[[Any], Array]:
    kernel = operator.kernel
    assert isinstance(kernel, Composition)
    return lambda slopes: kernel.gram(u, logp, operator.floor, slopes, weights)


class Measured(NamedTuple):
    """`weights` are the slopes. `ceiling` gives the height of a plane with them that lies above the
    measure without its rounding."""

    value: float
    weights: Array
    bend: Callable[[], Bend]
    ceiling: Callable[[], float]


class _Trail:
    """A doubt with corners has the curvature of the primal-dual method, as a kink has. A scenario
    whose weight is not what the last step foresaw has crossed a corner, and still feels it."""

    def __init__(self, cornered: bool) -> None:
        self.cornered = cornered
        self.last: tuple[Array, Array, Array, Array, Numbers] | None = None

    def curvature(self, operator: Operator, rows: Rows, u: Array, logp: Array) -> Curvature:
        own = operator.curvature(rows, u, logp)
        if not self.cornered:
            return own
        u, foreseen = np.where(logp > -np.inf, u, rows.centre), rows.weights
        if self.last is not None:
            before, weights, diagonal, foreseen, floor = self.last
            if floor == operator.floor:
                moved = u - before
                moved -= np.vecdot(diagonal, moved)[..., None] / (
                    diagonal.sum(-1, keepdims=True) + 1e-300
                )
                most = np.maximum(weights, rows.weights).max(-1, keepdims=True)
                foreseen = np.clip(weights - diagonal * moved, 0, most)
        distance = np.abs(u - rows.centre) + operator.floor
        extra = centred(
            np, np.maximum(np.abs(foreseen - rows.weights) / distance - own.diagonal, 0)
        )
        diagonal = own.diagonal + extra.diagonal
        self.last = u, rows.weights, diagonal, foreseen, operator.floor
        if len(own.corrections) == 1:
            return centred(np, diagonal)
        return Curvature(diagonal, own.corrections + extra.corrections)


class Expectation:
    """The nested T of an objective. `logp` has a row for each of the prior's points, and the
    scenarios are its entries in order."""

    concave = True

    def __init__(
        self, objective: Objective, prior: Array, logp: Array, blocks: Sequence[Grouped] = ()
    ) -> None:
        nested = isinstance(objective.doubts[1], Nested)
        self.blocks = blocks if nested else [(None, (slice(None), slice(None)))]
        self.objective, self.prior, self.logp = objective, prior, logp
        self.baseline = np.exp(prior[:, None] + logp).ravel()
        self.linear = all(doubt.trusting for doubt in objective.doubts)
        self._trails = [
            _Trail(not isinstance(doubt, Nested) and not (doubt.smooth and doubt.xi))
            for doubt in objective.doubts
        ]

    def thinned(self, count: int) -> tuple[Array, "Expectation"]:
        """About this many of the scenarios, and the same T on those."""
        rows, width = self.logp.shape
        few = min(rows, count if width == 1 else int(count**0.5))
        outer, times = np.unique(passes.resample(np.exp(self.prior), few), return_counts=True)
        each = count // len(outer) if width > 1 else 1
        inner = np.array([passes.resample(np.exp(self.logp[row]), each) for row in outer])
        own = Expectation(self.objective, np.log(times / few), np.full(inner.shape, -np.log(each)))
        return (outer[:, None] * width + inner).ravel(), own

    def spread(self, values: Array) -> float:
        """The mean deviation, among the values that an action can change."""
        weights = np.where(np.abs(values) < SURE / 2, self.baseline, 0)
        values, weights = np.where(weights > 0, values, 0), weights / (weights.sum() or 1)
        return float(weights @ np.abs(values - weights @ values))

    def _joined(self, tilts: Sequence[Rows]) -> Rows:
        weights = np.zeros(self.logp.shape)
        for (_, own), tilt in zip(self.blocks, tilts, strict=True):
            weights[own] = tilt.weights
        return tilts[0]._replace(value=np.vstack([own.value for own in tilts]), weights=weights)

    def at(self, values: Array, floor: float) -> Measured:
        u, logp, prior = np.broadcast_to(values, self.baseline.shape), self.logp, self.prior
        if self.linear:
            mean = float(self.baseline @ np.where(self.baseline > 0, u, 0))
            return Measured(mean, self.baseline, _straight, lambda: mean)
        u, doubts = u.reshape(logp.shape), self.objective.doubts
        outer, inner = self.objective.softened(floor).operators
        each = [(inner.on(nesting), own) for nesting, own in self.blocks]
        tilts = [passes.tilt(operator, u[own], logp[own]) for operator, own in each]
        rows = tilts[0] if len(tilts) == 1 else self._joined(tilts)
        risks = rows.value[:, 0]
        top = passes.tilt(outer, risks, prior)

        def bend() -> Bend:
            found = Bend(None, [], [])
            if isinstance(inner.kernel, Composition):
                places = np.arange(u.size).reshape(u.shape)
                for operator, own in each:
                    gram = _gram(operator, u[own], logp[own], top.weights[own[0]])
                    found.grams.append((places[own].ravel(), gram))
            elif logp.shape[1] > 1 and not doubts[1].trusting:
                diagonal, parts = self._trails[1].curvature(inner, rows, u, logp)
                found = found._replace(diagonal=(top.weights[:, None] * diagonal).ravel())
                found.vectors.extend((-top.weights * c[:, 0], _by_row(e)) for c, e in parts)
            if isinstance(outer.kernel, Composition):
                across, by_row = _gram(outer, risks, prior, np.ones(1)), _by_row(rows.weights)
                found.grams.append((slice(None), lambda slopes: across(by_row @ slopes)))
            elif len(prior) > 1 and not doubts[0].trusting:
                diagonal, parts = self._trails[0].curvature(outer, top, risks, prior)
                if logp.shape[1] == 1:
                    found = found._replace(diagonal=diagonal)
                else:
                    found.vectors.append((diagonal, _by_row(rows.weights)))
                found.vectors.extend(
                    (-c, (e[:, None] * rows.weights).reshape(1, -1)) for c, e in parts
                )
            return found

        def ceiling() -> float:
            charged = [
                passes.charge(doubts[1], operator, u[own], tilt.weights, logp[own])
                for (operator, own), tilt in zip(each, tilts, strict=True)
            ]
            return float(
                passes.charge(doubts[0], outer, risks, top.weights, prior, np.hstack(charged))
            )

        weights = (top.weights[:, None] * rows.weights).ravel()
        return Measured(float(top.value[0]), weights, bend, ceiling)


def _by_row(entries: Array) -> Any:
    """A matrix with each row's entries at that row's own scenarios."""
    if len(entries) == 1:
        return entries
    from scipy import sparse

    starts = np.arange(len(entries) + 1) * entries.shape[1]
    return sparse.csr_array((entries.ravel(), np.arange(entries.size), starts))


class Quantile:
    """The margin that is reached with a chance of `level`, in the worst case. A chance constraint
    holds where that is at least 0, and unlike the chance it has a slope however far away that is.

    The step in the chance is a logistic curve, whose bandwidth is a `share` of the margin's spread
    (Peña-Ordieres, Luedtke and Wächter).
    """

    def __init__(self, chance: Expectation, level: float, share: float, ordered: bool) -> None:
        """It is linear in an action that moves all the margins alike, which are then `ordered`."""
        self.concave = self.linear = ordered
        self.chance, self.level, self.share = chance, level, share
        self.baseline, self.spread = chance.baseline, chance.spread
        self.bandwidth, self._last = 0.0, 0.0

    def calibrate(self, values: Array, size: float) -> None:
        self.bandwidth = self.share * self.spread(values) + _SHARPEST * size

    def _steps(self, values: Array, quantile: float, width: float) -> tuple[Array, Measured]:
        steps = 1 / (1 + np.exp(np.clip((quantile - values) / width, -_SATURATED, _SATURATED)))
        return steps, self.chance.at(steps, _CORNERS)

    def _root(self, values: Array, level: float, width: float) -> float:
        """Newton's method within a bracket, from the last root."""
        movable = values[np.abs(values) < SURE / 2]
        if not len(movable):
            return float(values.min())
        low, high = movable.min() - _SATURATED * width, movable.max() + _SATURATED * width
        quantile, stride = float(np.clip(self._last, low, high)), width
        for _ in range(_MOST_STEPS):
            steps, own = self._steps(values, quantile, width)
            low, high = (quantile, high) if own.value >= level else (low, quantile)
            move = (own.value - level) * width / (own.weights @ (steps * (1 - steps)) + 1e-300)
            if min(abs(move), high - low) <= _PRECISION * (width + abs(quantile)):
                break
            move, stride = np.clip(move, -stride, stride), _STRIDE_GROWTH * stride
            quantile = quantile + move if low < quantile + move < high else low / 2 + high / 2
        self._last = quantile
        return quantile

    def reached(self, values: Array, level: float, floor: float) -> tuple[float, float]:
        """The quantile at any level, and how fast the chance falls as the margin rises there."""
        values, width = np.broadcast_to(values, self.baseline.shape), self.bandwidth + floor
        quantile = self._root(values, level, width)
        steps, own = self._steps(values, quantile, width)
        return quantile, float(own.weights @ (steps * (1 - steps))) / width

    def at(self, values: Array, floor: float) -> Measured:
        values, width = np.broadcast_to(values, self.baseline.shape), self.bandwidth + floor
        if not (values > -np.inf).all():
            return Measured(-np.inf, self.baseline, _straight, lambda: -np.inf)
        quantile = self._root(values, self.level, width)
        steps, own = self._steps(values, quantile, width)
        weights = own.weights * steps * (1 - steps) + 1e-300 * self.baseline
        weights = weights / weights.sum()

        def bend() -> Bend:
            turn = weights * (2 * steps - 1)
            factors = np.array([turn.sum(), -0.5, 0.5]) / width
            if self.linear:
                return _straight()
            vectors = np.array([weights, turn + weights, turn - weights])
            return Bend(turn / width, [(factors, vectors)], [])

        return Measured(quantile, weights, bend, lambda: quantile)


Measure = Expectation | Quantile
