"""V as a function of a form's parameters, on one plan's points."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.doubts import Composition, Curvature, Doubt, Nested, Rows
from knightian.errors import InputError
from knightian.integration.plan import Block, Plan
from knightian.integration.points import size_of
from knightian.memo import Slot
from knightian.model.actions import Choice
from knightian.model.space import Space
from knightian.objective import abreast, passes
from knightian.objective.designs import stacked
from knightian.objective.differences import chunks
from knightian.objective.forms import Followed, Form, Free, Parametric, Regime, Traced
from knightian.objective.passes import Partial, Steps
from knightian.objective.reading import AFFINE, UNKNOWN, Proof, Reading, read
from knightian.objective.workers import Workers

# A scenario run in a loop costs about this many that are run at once.
_LOOP_COST = 1000
# Candidates are valued this many chunks at a time, between which a time limit can stop them.
_BATCHES = 32
# Placing a scenario costs about this many, and a call that starts afresh this many in all.
_REBUILDING, _OVERHEAD = 50, 3e5
# Of more combinations of options than this, an even spread is read for kinks and jumps.
_MOST_READ = 24

# A sample vouches for a worst case whose effective size is up to this many times smaller.
_MOST_CROWDED = 12
# Any T but KL's penalty iterates, and is reckoned at this many passes.
_ITERATED = 5
# From this many points of the prior, each candidate's risks take too much memory to hold many.
_LARGE_PRIOR = 1e6
# Scenarios × size² for a curvature by differences. Few scenarios lie at a kink, so that takes more.
# There are at least so many scenarios in all, and in each block, for it to mean something.
_BEND_WORK, _KINKED_BEND_WORK, _LEAST_BENT, _LEAST_BENT_EACH = 1.5e5, 4e6, 128, 64

_SHAPES = Slot[None, list[tuple[int, int]]]()


class Survey(NamedTuple):
    """v(θ) and the prior's tilt under one decision."""

    risks: Array
    rows: Rows
    value: float
    crowding: Array


class Model(NamedTuple):
    """V near a point, to second order. See `passes.Partial`; `across` is `None` if it is 0."""

    slope: Array
    mass: Array
    bend: Array
    within: Array
    across: Array | None


class Objective:
    """Parameters have the shape (cells, size), and candidates one more axis in front.

    A positive `floor` rounds V's corners at that scale of utility.
    """

    def __init__(
        self, plan: Plan, form: Form, doubts: tuple[Doubt, Doubt], workers: Workers
    ) -> None:
        if isinstance(doubts[0], Nested):
            doubts = doubts[0].on(plan.nesting), doubts[1]
        self.plan, self.form, self.doubts, self.workers = plan, form, doubts, workers
        self.space, self.floor = form.space, 0.0
        self.operators = doubts[0].operator(), doubts[1].operator()
        # Trial points at which the utility was undefined.
        self.undefined: list[Array] = []
        # How far an unbounded action may go before the points have to follow it.
        self.fence = np.inf
        self._crowding: Array | None = None
        self._surveys: list[tuple[bytes, Survey]] = []

    def _changed(self, **attributes: Any) -> "Objective":
        other = copy.copy(self)
        vars(other).update(attributes, _surveys=[])
        return other

    def softened(self, floor: float) -> "Objective":
        return self._changed(floor=floor, operators=tuple(d.operator(floor) for d in self.doubts))

    @property
    def nested(self) -> bool:
        """Whether either layer has levels."""
        return any(isinstance(doubt, Nested) for doubt in self.doubts)

    def shown(self) -> "Objective":
        """With the adversary's own weights, where a regression makes them differ from V's slope."""
        if not self.nested:
            return self
        doubts = tuple(own.shown() for own in self.doubts)
        return self._changed(doubts=doubts, operators=tuple(d.operator(self.floor) for d in doubts))

    def under(self, doubt: Doubt) -> "Objective":
        """The same points and form, with this doubt in both layers."""
        return Objective(self.plan, self.form, (doubt, doubt), self.workers)

    @property
    def acted(self) -> bool:
        """Whether the actions move the points, so that each candidate needs its own."""
        return bool(self.plan.recipe.problem.layers.acted) or isinstance(self.form, Followed)

    @property
    def sharing(self) -> int:
        """How many candidates that move the points share the cost of laying them."""
        return abreast.count(self.plan, self.form)

    @property
    def exact(self) -> bool:
        """Whether the points are the problem itself, and do not just stand for it."""
        return self.plan.recipe.exact

    @property
    def resolution(self) -> float:
        """The share of the utility's scale below which V's features are the sample's alone."""
        return self.plan.recipe.tolerance if "sample" in self.plan.recipe.methods else 0.0

    def narrowed(self, space: Space) -> "Objective":
        """The same search in a part of the actions."""
        return self.reformed(Free(space, self.form.cells))._changed(undefined=self.undefined)

    def fenced(self, fence: float) -> "Objective":
        return self._changed(fence=fence)

    def reformed(self, form: Form) -> "Objective":
        other = self._changed(form=form, space=form.space, undefined=[])
        vars(other).pop("proof", None)
        return other

    def _over(self, function: Any, *shared: Any, **options: Any) -> list[Any]:
        return self.workers.over(self.plan, function, *shared, **options)

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        return _SHAPES.made(self.plan.memo, None, lambda: self._over(_shape))

    @property
    def scenarios(self) -> int:
        return sum(count * width for count, width in self._shapes)

    @property
    def cost(self) -> float:
        """About what one more candidate costs, in scenarios of vectorised code."""
        problem = self.plan.recipe.problem
        rebuilding = _OVERHEAD / self.sharing + _REBUILDING * self.scenarios if self.acted else 0
        # Code that needs an action's plain value is traced for each candidate, if a loop is dearer.
        utility = problem.payoff.utility
        if not utility.loops and not utility.given.isdisjoint(problem.actions):
            rebuilding += min(_OVERHEAD, _LOOP_COST * self.scenarios)
        solving = (
            1
            if all((d.moment == np.inf and d.xi) or d.trusting for d in self.doubts)
            else _ITERATED
        )
        loops = utility.loops or (
            isinstance(self.form, Parametric) and self.form.start.function.loops
        )
        return rebuilding + self.scenarios * (_LOOP_COST if loops else solving)

    @cached_property
    def proof(self) -> Proof:
        """The utility's proved shape in the parameters. T keeps a concave one concave."""
        space = self.plan.recipe.problem.payoff.space
        if self.acted or isinstance(self.form, Parametric):
            return UNKNOWN
        if self.form.linear:
            return AFFINE
        if not isinstance(self.form, Free):
            return self.reformed(Free(space, None)).proof.bent(kinks=True)
        if (reading := self.reading()).utility is not None:
            return reading.proof
        counts = {k: len(a.options) for k, a in space.actions.items() if isinstance(a, Choice)}
        if len(counts) == len(space.actions):
            return AFFINE.bent()
        total = math.prod(counts.values())
        places = np.unique(np.linspace(0, total - 1, _MOST_READ).astype(np.int64))
        every = np.transpose(np.unravel_index(places, (1, *counts.values())))[:, 1:].tolist()
        proof = reduce(
            Proof.__and__,
            (self.reading(dict(zip(counts, own, strict=True))).proof for own in every),
        )
        # An option changes, and a lottery multiplies, whatever else is chosen.
        return proof.bent() if counts else proof

    def reading(self, choices: Mapping[str, int] | None = None) -> Reading:
        """The utility's graph in the numeric actions, with each `Choice` at one of its options.
        By default that is the only one that the space leaves it."""
        problem = self.plan.recipe.problem
        if problem.layers.acted or type(self.form) not in (Free, Regime, Traced):
            return Reading(UNKNOWN)
        space, offered = problem.payoff.space, self.space.actions.items()
        if choices is None:
            options = {name: action for name, action in offered if isinstance(action, Choice)}
            if any(action.mixed or action.low < action.high for action in options.values()):
                return Reading(UNKNOWN)
            choices = {name: int(action.low[0]) for name, action in options.items()}
        narrow = isinstance(self.form, Regime)
        return read(self.plan, self.workers, self.space if narrow else space, choices, narrow)

    def offer(self, value: float, params: Array) -> None:
        """Note a value that the search has met, in case it has to stop."""
        kind = type(self.form), self.floor, *map(id, self.doubts), bool(self.space.integer.any())
        self.workers.progress.offer(kind, value, params)

    def trusted_near(self, params: Array) -> "Objective":
        """With whatever has a worst case that far fewer of the points reach out of bounds."""
        crowding = self._tilt(self.risks(params[None], True))[1][:, 0]
        return self._changed(_crowding=_MOST_CROWDED * crowding)

    def strayed(self, params: Array) -> bool:
        """Whether these parameters are near the limit that `trusted_near` set."""
        if self._crowding is None:
            return False
        return bool((self.survey(params).crowding > self._crowding / 2).any())

    def beyond_reach(self, params: Array) -> bool:
        """Whether they are past that limit."""
        return self._crowding is not None and self.value(params) == -np.inf

    def risks(self, candidates: Array, watch: bool = False) -> Array:
        """As `passes.risks`, for the whole prior."""
        risks = abreast.risks if self.sharing > 1 else passes.risks
        found = self._over(risks, self.form, self.operators[1], candidates, watch)
        return found[0] if len(found) == 1 else np.concatenate(found, -1)

    def _tilt(self, found: Array) -> tuple[Rows, Array]:
        rows = self.operators[0].rows(found[0], self.plan.prior.logp)
        if len(found) == 1:
            return rows, EMPTY
        return rows, np.array(
            [np.vecdot(rows.weights, rows.weights), np.vecdot(rows.weights, found[1])]
        )

    def _judge(self, candidates: Array, rows: Rows, crowding: Array) -> Array:
        values = np.array(rows.value[..., 0], ndmin=1)
        if np.isnan(values).any():
            first = candidates[np.isnan(values).argmax()]
            if self.space.integer.all():
                raise self.fault(first)
            self.undefined.append(first)
            values[np.isnan(values)] = -np.inf
        if crowding.size and self._crowding is not None:
            values[(crowding > self._crowding[:, None]).any(0)] = -np.inf
        self.offer(values.max(), candidates[values.argmax()])
        return values

    def fault(self, params: Array) -> InputError:
        errors = [error for error in self._over(passes.fault, self.form, params) if error]
        return errors[0] if errors else InputError("The utility is NaN beside the best action.")

    def values(self, candidates: Array) -> Array:
        if len(candidates) == 1 or len(self.plan) >= _LARGE_PRIOR:
            return np.array([self.survey(candidate).value for candidate in candidates])
        watch = self._crowding is not None
        return np.concatenate(
            [
                self._judge(candidates[own], *self._tilt(self.risks(candidates[own], watch)))
                for own in chunks(len(candidates), max(len(self.plan), int(self.cost / _BATCHES)))
            ]
        )

    def value(self, params: Array) -> float:
        return self.survey(params).value

    def survey(self, params: Array) -> Survey:
        key = params.tobytes()
        if (known := next((s for kept, s in self._surveys if kept == key), None)) is not None:
            return known
        found = self.risks(params[None], self._crowding is not None)
        rows, crowding = self._tilt(found)
        value = float(self._judge(params[None], rows, crowding)[0])
        survey = Survey(found[0, 0], rows.at(0), value, np.ravel(crowding))
        # Of large ones only the best is kept, which is where a search comes back to.
        large = len(self.plan) >= _LARGE_PRIOR
        kept = (
            sorted(self._surveys, key=lambda each: -each[1].value)[:1]
            if large
            else self._surveys[:2]
        )
        self._surveys = [(key, survey), *kept]
        return survey

    def scale(self, params: Array) -> float:
        """Roughly the spread of the utility plus the cost of the doubts."""
        survey, logp = self.survey(params), self.plan.prior.logp
        (inner,) = self._over(
            passes.inner_scale,
            self.form,
            self.operators[1],
            params,
            each=lambda rows: (np.exp(logp[rows] - logp.max()),),
            only=[self.plan.block_of(int(logp.argmax()))],
        )
        scale = inner + float(size_of(survey.risks, logp, survey.rows))
        return scale if 0 < scale < np.inf else 0.0

    def model(self, params: Array, steps: Steps) -> Model:
        survey, size = self.survey(params), self.space.size
        weights, outer = survey.rows.weights, None
        kernel, logp = self.operators[0].kernel, self.plan.prior.logp
        bends = steps.wide is not None and len(self.plan) > 1 and not self.doubts[0].trusting
        apart = bends and isinstance(kernel, Composition) and params.size <= passes.MOST_COUPLED
        if bends and not apart:
            outer = self.operators[0].curvature(survey.rows, survey.risks, self.plan.prior.logp)
        affine = self.proof.concave and self.proof.convex
        samples = (
            0
            if affine
            else max(
                int((_KINKED_BEND_WORK if self.proof.kinks else _BEND_WORK) / size**2), _LEAST_BENT
            )
        )
        shared = self.form, self.operators[1], params, steps

        def each(rows: slice) -> tuple[Array, Curvature | None]:
            if outer is None:
                return weights[rows], None
            return weights[rows], Curvature(
                outer.diagonal[rows], tuple((c, e[rows]) for c, e in outer.corrections)
            )

        per_block = samples and max(samples // self.plan.count, _LEAST_BENT_EACH)
        parts = self._over(passes.derivatives, *shared, per_block, apart, each=each)
        total = Partial._make([*map(sum, zip(*(own[:-1] for own in parts), strict=True)), None])
        across = total.across
        if apart and isinstance(kernel, Composition):
            slopes = stacked([own.slopes for own in parts])
            across = across + kernel.gram(survey.risks, logp, self.floor, slopes, np.ones(1))
        vectors, coupled = np.asarray(total.vectors), params.size <= passes.MOST_COUPLED
        if outer is not None and vectors.ndim == 2 and coupled:
            factors = np.array([c[0] for c, _ in outer.corrections])
            across = across - (vectors.T * factors) @ vectors
        zero = np.zeros((len(params), size, size))
        return Model(
            total.slope,
            total.mass,
            total.bend + zero,
            total.within + zero,
            across if isinstance(across, np.ndarray) and across.ndim else None,
        )

    def changes(self, params: Array, candidates: Array) -> Array:
        """What each candidate adds in each cell, against the worst case of `params`."""
        weights = self.survey(params).rows.weights
        found = self.workers.total(
            self.plan,
            passes.changes,
            self.form,
            self.operators[1],
            params,
            candidates,
            each=lambda rows: (weights[rows],),
        )
        if np.isnan(found).any() and self.space.integer.all():
            raise self.fault(candidates[np.isnan(found).any(-1).argmax()])
        return np.where(np.isnan(found), -np.inf, found)

    def ceiling(self, params: Array) -> float:
        """The value of `params` against its own worst case, with the true penalties.

        Adding the best `changes` to it bounds every rule's value from above.
        """
        if not self.floor and not isinstance(self.form, Traced):
            return self.value(params)
        inner = np.concatenate(
            self._over(passes.charged, self.form, self.operators[1], params, self.doubts[1])
        )
        survey, logp = self.survey(params), self.plan.prior.logp
        tilted = self.operators[0], survey.risks, survey.rows.weights
        return float(passes.charge(self.doubts[0], *tilted, logp, inner))


def _shape(block: Block) -> tuple[int, int]:
    return block.shape
