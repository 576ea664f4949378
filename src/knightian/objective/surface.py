"""V with its corners rounded, with the exact derivatives that a traced utility gives it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.doubts import Composition
from knightian.objective import compiled, passes
from knightian.objective.forms import Traced
from knightian.objective.objective import Model, Objective
from knightian.objective.pilot import Pilot
from knightian.objective.reading import Reading
from knightian.objective.sweep import (
    EVERY,
    Request,
    Summary,
)
from knightian.objective.tiling import Tiling, sweep_block, sweep_strips, tile
from knightian.trace.derivatives import Tape, Trail, Widths
from knightian.trace.jacobians import finite, weighted_products

# The curvature's error is about √(coordinates/samples), and each step gains its square. These many
# samples cost a fraction of a pass, and leave Newton's method its few steps.
_LEAST_SAMPLES, _SAMPLED_SHARE, _SAMPLES_PER_COORDINATE = 2000, 1 / 128, 12
# The most multiplications that the sampled curvature may take.
_MOST_WORK = 1e8
# Up to this many coordinates, all are coupled. Beyond, those at a bound get only a diagonal, but
# for this many that are nearest to leaving it.
_ALL_COUPLED, _NEWCOMERS = 64, 32
# A kink's dual is estimated from this many of the last points. Earlier ones change nothing.
_TRAIL = 3
# On exact points, a gain below this share of the spread is of no use to anyone.
_EXACT = 1e-8
# Rows are sampled by their last weights, mixed this many to one with the prior's. Such a defensive
# mixture leaves no row out if the worst case moves.
_FOLLOWED = 3
# A ξ within this share of the rounding is held up by it.
_HELD_UP = 1e-6
# A sample that would be dear takes one part in this many of the most work.
_WORK_PARTS = 8


class Rounding(NamedTuple):
    """How much utility the corners of the doubts, and the utility's kinks, are rounded by."""

    doubts: float = 0.0
    kinks: float = 0.0


@dataclass(frozen=True)
class Point:
    """V at some parameters, less the reading's offset. Where it is −∞ there is nothing else.

    Attributes:
        rounded: whether the rounding of the doubts has any effect here.
        ceiling: if asked for, the height of a plane with this slope that lies above the true V.
    """

    x: Array
    value: float
    slope: Array = field(default_factory=lambda: EMPTY)
    model: Callable[[], Model] = None  # type: ignore[assignment]
    rounded: bool = False
    ceiling: float = np.inf
    trail: Trail = ()


class Surface:
    """For a rule with a cell for each signal. `ActionSurface` is quicker where there is one."""

    def __init__(self, objective: Objective, reading: Reading) -> None:
        assert reading.utility is not None
        self.objective, self.space, self.utility = objective, objective.space, reading.utility
        self.concave, self.offset = reading.proof.concave, reading.offset
        recipe = objective.plan.recipe
        # The share of the utility's spread to which these points stand for the problem.
        self.resolution = _EXACT if recipe.exact else recipe.tolerance
        self.pilot = Pilot(objective, self.utility)
        # Each kink's width for one unit of rounding. They are known once there is a start.
        self.widths: Widths = dict.fromkeys(self.utility.kinks, np.zeros(()))
        self._rounded: tuple[Rounding, Objective] | None = None

    @cached_property
    def typical(self) -> Array:
        """An action of the right size."""
        return self.pilot.start()

    def calibrate(self, typical: Array, unit: float) -> Array:
        """Fit the kinks' widths to a `unit` of utility. Returns its rate along each coordinate."""
        sensitivity, self.widths = self.pilot.scales(typical, unit)
        return sensitivity

    def _widths(self, rounding: Rounding) -> Widths:
        return {
            node: (rounding.kinks * own).reshape(1, 1, *own.shape or (1,) * len(node.shape))
            for node, own in self.widths.items()
        }

    def _objective(self, rounding: Rounding) -> Objective:
        if self._rounded is None or self._rounded[0] != rounding:
            form = Traced(self.objective.form, self.utility, self._widths(rounding))
            self._rounded = rounding, self.objective.softened(rounding.doubts).reformed(form)
        return self._rounded[1]

    def value(self, x: Array) -> float:
        """The true V, less the offset."""
        return self.objective.value(x) - self.offset

    def at(
        self,
        x: Array,
        rounding: Rounding,
        ceiling: bool = False,
        near: Point | None = None,
        bends: bool = True,
    ) -> Point:
        objective = self._objective(rounding)
        if not (value := objective.value(x)) > -np.inf:
            return self._ruined(x, bool(objective.undefined))
        # The curvature comes with the slope for less than a pass of its own.
        model = objective.model(x, passes.Steps(x, x if bends else None))
        rounded = not all(
            d.trusting or (d.smooth and (d.xi or 0) >= rounding.doubts) for d in objective.doubts
        )
        return Point(
            x,
            value,
            model.slope,
            lambda: model,
            rounded,
            objective.ceiling(x) if ceiling else np.inf,
        )

    def _ruined(self, x: Array, undefined: bool) -> Point:
        if undefined and not self.objective.undefined:
            self.objective.value(x)  # It notes whether the user's own code is NaN here.
        return Point(x, -np.inf)


@dataclass(frozen=True)
class _Swept(Point):
    """`importance` is each row's weight, to guide the next pass's sample."""

    importance: Array = field(default_factory=lambda: EMPTY)


class ActionSurface(Surface):
    @cached_property
    def _compiled(self) -> bool:
        objective = self.objective
        return not objective.nested and compiled.is_wanted(objective.scenarios * self.space.size)

    @cached_property
    def _tiling(self) -> Tiling:
        return tile(self.objective, self.utility, self._compiled)

    def _sweep(self, request: Request, importance: Array) -> list[tuple[int, Summary]]:
        """Each strip's summary, with the row that its own rows are counted from."""
        plan, workers = self.objective.plan, self.objective.workers
        request = request._replace(compiled=self._compiled)
        if self._tiling.strips is not None:
            return [
                (0, own) for own in sweep_strips(self._tiling.strips, request, importance, True)
            ]
        found = workers.over(
            plan, sweep_block, request, plan.count == 1, each=lambda rows: (importance[rows],)
        )
        return [(plan.rows(i).start, own) for i, block in enumerate(found) for own in block]

    def value(self, x: Array) -> float:
        logp, (outer, inner), _ = self._tiling
        parts = self._sweep(Request(self.utility, x[0], None, inner.operator()), np.exp(logp))
        risks = np.concatenate([own.risks for _, own in parts])
        value = passes.tilt(outer.operator(), risks, logp).value[0]
        return float(value) if value < np.inf else self._ruined(x, True).value

    def at(
        self,
        x: Array,
        rounding: Rounding,
        ceiling: bool = False,
        near: Point | None = None,
        bends: bool = True,
    ) -> Point:
        self.objective.workers.progress.check()
        logp, doubts, _ = self._tiling
        outer, inner = (doubt.operator(rounding.doubts) for doubt in doubts)
        importance = np.exp(logp)
        if isinstance(near, _Swept):
            importance = (_FOLLOWED * near.importance + importance) / (_FOLLOWED + 1)
        widths = self._widths(rounding)
        request = Request(
            self.utility,
            x[0],
            widths,
            inner,
            self._samples(x[0]),
            doubts[1] if ceiling else None,
            bends,
        )
        parts, trail = self._sweep(request, importance), () if near is None else near.trail

        def joined(name: str) -> Array:
            arrays = [getattr(own, name) for _, own in parts]
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

        risks = joined("risks")
        rows = passes.tilt(outer, risks, logp)
        if not np.isfinite(value := float(rows.value[0])):
            return self._ruined(x, value != -np.inf)
        self.objective.workers.progress.offer(rounding, value, x)
        slopes, weights = joined("slopes"), rows.weights
        slope = (
            weights @ slopes
            if np.isfinite(slopes).all()
            else np.nansum(weights[:, None] * slopes, 0)
        )[None]

        @cache
        def model() -> Model:
            among = self._coupled(x[0], slope[0])
            known = finite(slopes)
            bend, within = self._inner(
                request, trail, parts, weights, finite(joined("centres")), among
            )
            if parts[0][1].diagonal is not None:
                bend[np.diag_indices(len(bend))] -= weights @ joined("diagonal")
            within += sum(own.gram for _, own in parts)
            if isinstance(outer.kernel, Composition):
                within += outer.kernel.gram(risks, logp, outer.floor, known, np.ones(1))
            elif len(logp) > 1 and not doubts[0].trusting:
                diagonal, corrections = outer.curvature(rows, risks, logp)
                centred = known - corrections[0][1] @ known if corrections else known
                within += weighted_products(diagonal, centred, centred, among)
                for factor, vector in corrections[1:]:
                    own = (vector @ centred)[None]
                    within -= weighted_products(factor, own, own, among)
            return Model(slope, np.ones(1), bend[None], within[None], None)

        least = float(rows.xi[0]), float(joined("least_xi").min())
        rounded = any(
            not doubt.trusting and not (doubt.smooth and xi > rounding.doubts * (1 + _HELD_UP))
            for doubt, xi in zip(doubts, least, strict=True)
        )
        height = np.inf
        if ceiling:
            height = float(
                passes.charge(doubts[0], outer, risks, weights, logp, joined("ceilings"))
            )
        return _Swept(
            x,
            value,
            slope,
            model,
            rounded,
            height,
            (*trail, (x[None], widths))[-_TRAIL:] if widths else (),
            np.abs(weights),
        )

    def _samples(self, x: Array) -> float:
        scenarios, size = self.objective.scenarios, len(x)
        inside = int(((x > self.space.low) & (x < self.space.high)).sum())
        coupled = size if size <= _ALL_COUPLED else min(inside + _NEWCOMERS, size)
        wanted = max(_LEAST_SAMPLES, _SAMPLED_SHARE * scenarios, _SAMPLES_PER_COORDINATE * coupled)
        if (
            scenarios * size * size < _MOST_WORK / _SAMPLES_PER_COORDINATE
            and scenarios < 2 * wanted
        ):
            return EVERY
        return min(wanted, max(_MOST_WORK / (size * coupled) / _WORK_PARTS, 2 * coupled))

    def _coupled(self, x: Array, slope: Array) -> Array | None:
        space = self.space
        inside = (x > space.low) & (x < space.high)
        if len(x) <= _ALL_COUPLED or len(x) - inside.sum() <= _NEWCOMERS:
            return None
        if len(space.matrix) and inside.any():
            prices = np.linalg.lstsq(space.matrix[:, inside].T, slope[inside])[0]
            slope = slope - prices @ space.matrix
        pull = np.where(inside, np.inf, np.where(x > space.low, -slope, slope))
        return np.sort(np.argsort(-pull)[: inside.sum() + _NEWCOMERS])

    def _inner(
        self,
        request: Request,
        trail: Trail,
        parts: Sequence[tuple[int, Summary]],
        prior: Array,
        centres: Array,
        among: Array | None,
    ) -> tuple[Array, Array]:
        """The utility's own curvature and that of the rows' tilts."""
        samples = [(first, own) for first, summary in parts for own in summary.samples]
        row = np.concatenate([first + own.row for first, own in samples])
        weights, curvature = (
            prior[row] * np.concatenate([own[i] for _, own in samples]) for i in (1, 2)
        )
        leaves = [
            np.concatenate(a)[None] for a in zip(*(s.leaves for _, s in samples), strict=True)
        ]
        size = self.utility.size
        if not len(row):
            return np.zeros((size, size)), np.zeros((size, size))
        tape = Tape(self.utility, request.action[None, None], leaves, request.widths)
        whole = parts[0][1].diagonal is None
        if whole or len(self.utility.aligned_kinks) < len(self.utility.kinks):
            tape.follow(trail)
        bend, within = (
            -tape.hessian(weights[None], among=among, whole=whole),
            np.zeros((size, size)),
        )
        if curvature.any():
            slopes = tape.slopes(np.ones((1, 1)), apart=True)[0] - centres[row]
            slopes = finite(slopes)
            within = weighted_products(curvature, slopes, slopes, among)
        for own in zip(*(summary.corrections for _, summary in parts), strict=True):
            factors, vectors = (finite(np.concatenate(a)) for a in zip(*own, strict=True))
            within -= weighted_products(prior * factors, vectors, vectors, among)
        return bend, within


def surface_of(objective: Objective) -> Surface | None:
    """The objective's surface, if its utility has a graph with derivatives."""
    if not (reading := objective.reading()).differentiable:
        return None
    return (ActionSurface if objective.form.cells is None else Surface)(objective, reading)
