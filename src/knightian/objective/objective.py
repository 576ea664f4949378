"""V as a function of a form's parameters, on one plan's points."""

import copy
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, forced
from knightian.doubts import Curvature, Doubt, Operator, Rows
from knightian.errors import InputError
from knightian.integration.plan import Block, Plan
from knightian.integration.points import size_of
from knightian.model.shapes import AFFINE, UNKNOWN, Shape
from knightian.objective import compiled, passes
from knightian.objective.differences import chunks
from knightian.objective.forms import Form, Free, Parametric
from knightian.objective.passes import Partial, Steps
from knightian.objective.workers import Workers

# Compiling pays from about this many scenarios times coordinates of the action.
_WORTH_COMPILING = 4e6
# On the compiled path, the likelihood's curvature is estimated from about this many numbers.
_CURVATURE_NUMBERS = 160_000
_LOOP_COST = 1000


class Survey(NamedTuple):
    """v(θ) and the prior's tilt under one decision. The compiled pass also gives v's slopes."""

    risks: Array
    rows: Rows
    value: float
    slopes: Array | None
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
        self.plan, self.form, self.doubts, self.workers = plan, form, doubts, workers
        self.space, self.floor = form.space, 0.0
        self.operators = doubts[0].operator(), doubts[1].operator()
        # Trial points at which the utility was undefined.
        self.undefined: list[Array] = []
        # How far an unbounded action may go before the points have to follow it.
        self.fence = np.inf
        self._crowding: Array | None = None
        self._surveys: list[tuple[bytes, Survey]] = []
        self._compiles: bool | None = None

    def _changed(self, **attributes: Any) -> "Objective":
        other = copy.copy(self)
        vars(other).update(attributes, _surveys=[], _compiles=None)
        return other

    def softened(self, floor: float) -> "Objective":
        return self._changed(floor=floor, operators=tuple(d.operator(floor) for d in self.doubts))

    def under(self, doubt: Doubt) -> "Objective":
        """The same points and form, with this doubt in both layers."""
        return Objective(self.plan, self.form, (doubt, doubt), self.workers)

    def reformed(self, form: Form) -> "Objective":
        other = self._changed(form=form, space=form.space, undefined=[])
        vars(other).pop("proof", None)
        return other

    def _over(self, function: Any, *shared: Any, **options: Any) -> list[Any]:
        return self.workers.over(self.plan, function, *shared, **options)

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        if "shapes" not in self.plan.memo:
            self.plan.memo["shapes"] = self._over(_shape)
        shapes: list[tuple[int, int]] = self.plan.memo["shapes"]
        return shapes

    @property
    def scenarios(self) -> int:
        return sum(count * width for count, width in self._shapes)

    @property
    def cost(self) -> float:
        """About what one more candidate costs, in scenarios of vectorised code."""
        problem = self.plan.recipe.problem
        rebuilding = 3e5 + 50 * self.scenarios if problem.layers.acted else 0
        solving = 1 if all((d.moment == np.inf and d.xi) or d.trusting for d in self.doubts) else 5
        loops = problem.payoff.utility.loops or (
            isinstance(self.form, Parametric) and self.form.start.function.loops
        )
        return rebuilding + self.scenarios * (_LOOP_COST if loops else solving)

    @cached_property
    def proof(self) -> Shape:
        """The utility's proved shape in the parameters. T keeps a concave one concave."""
        if self.plan.recipe.problem.layers.acted:
            return UNKNOWN
        if self.form.linear:
            return AFFINE
        if isinstance(self.form, Parametric):
            return UNKNOWN
        if not isinstance(self.form, Free):
            space = self.plan.recipe.problem.payoff.space
            return self.reformed(Free(space, None)).proof.then(kinks=True)
        known: dict[bytes, Shape] = self.plan.memo.setdefault("proofs", {})
        if (key := self.space.integer.tobytes()) not in known:
            shape = self._over(passes.proof, self.form, only=[0])[0]
            known[key] = (
                reduce(Shape.__and__, self._over(passes.proof, self.form))
                if shape.signed
                else shape
            )
        shape = known[key]
        return shape

    def trust_near(self, params: Array) -> None:
        """Treat as out of bounds whatever has a worst case that far fewer of the points reach."""
        self._crowding = 12 * self._tilt(self._risks(params[None], True))[1][:, 0]

    def strayed(self, params: Array) -> bool:
        """Whether these parameters are near the limit that `trust_near` set."""
        if self._crowding is None:
            return False
        return bool((self.survey(params).crowding > self._crowding / 2).any())

    def _risks(self, candidates: Array, watch: bool) -> Array:
        found = self._over(passes.risks, self.form, self.operators[1], candidates, watch)
        return found[0] if len(found) == 1 else np.concatenate(found, -1)

    def _tilt(self, found: Array) -> tuple[Rows, Array]:
        rows = self.operators[0].rows(found[0], self.plan.prior.logp)
        if len(found) == 1:
            return rows, None
        return rows, np.array(
            [np.vecdot(rows.weights, rows.weights), np.vecdot(rows.weights, found[1])]
        )

    def _judge(self, candidates: Array, rows: Rows, crowding: Array | None) -> Array:
        values = np.array(rows.value[..., 0], ndmin=1)
        if np.isnan(values).any():
            first = candidates[np.isnan(values).argmax()]
            if self.space.integer.all():
                raise self.fault(first)
            self.undefined.append(first)
            values[np.isnan(values)] = -np.inf
        if crowding is not None and self._crowding is not None:
            values[(crowding > self._crowding[:, None]).any(0)] = -np.inf
        return values

    def fault(self, params: Array) -> InputError:
        errors = [error for error in self._over(passes.fault, self.form, params) if error]
        return errors[0] if errors else InputError("The utility is NaN beside the best action.")

    def values(self, candidates: Array) -> Array:
        if self._compiled(candidates[0]) or len(candidates) == 1 or len(self.plan) >= 1e6:
            return np.array([self.survey(candidate).value for candidate in candidates])
        watch = self._crowding is not None
        return np.concatenate(
            [
                self._judge(candidates[own], *self._tilt(self._risks(candidates[own], watch)))
                for own in chunks(len(candidates), len(self.plan))
            ]
        )

    def value(self, params: Array) -> float:
        return self.survey(params).value

    def survey(self, params: Array) -> Survey:
        key = params.tobytes()
        if (known := next((s for kept, s in self._surveys if kept == key), None)) is not None:
            return known
        slopes = None
        if self._compiled(params):
            parts = self._over(
                compiled.risks_and_slopes, self.operators[1], params[0], parallel=True
            )
            found, slopes = (np.concatenate(own) for own in zip(*parts, strict=True))
            found = np.where(found == np.inf, np.nan, found)[None, None]
        else:
            found = self._risks(params[None], self._crowding is not None)
        rows, crowding = self._tilt(found)
        value = float(self._judge(params[None], rows, crowding)[0])
        survey = Survey(found[0, 0], rows.at(0), value, slopes, np.ravel(crowding))
        # Of large ones only the best is kept, which is where a search comes back to.
        large = len(self.plan) >= 1e6
        kept = (
            sorted(self._surveys, key=lambda each: -each[1].value)[:1]
            if large
            else self._surveys[:2]
        )
        self._surveys = [(key, survey), *kept]
        return survey

    def _compiled(self, params: Array) -> bool:
        if self._compiles is None:
            recipe = self.plan.recipe
            self._compiles = (
                forced() in {None, "compiled"}
                and isinstance(self.form, Free)
                and self.form.cells is None
                and not (self.space.integer | self.space.lottery).any()
                and self._crowding is None
                and not recipe.problem.layers.acted
                and len({width for _, width in self._shapes}) == 1
                # Points that move with the decision would be compiled for again each time.
                and (
                    forced() is not None
                    or (recipe.exact and self.scenarios * self.space.size > _WORTH_COMPILING)
                )
                and self._works(params)
            )
        return self._compiles

    @property
    def samples_curvature(self) -> bool:
        return bool(self._compiles) and self._shapes[0][1] > 1

    def _works(self, params: Array) -> bool:
        key = "compiles", self.operators[1].kernel
        if key not in self.plan.memo:
            self.plan.memo[key] = self._over(
                compiled.works, self.form, self.operators[1], params, only=[0]
            )[0]
        return bool(self.plan.memo[key])

    def scale(self, params: Array) -> float:
        """Roughly the spread of the utility plus the cost of the doubts."""
        survey, logp = self.survey(params), self.plan.prior.logp
        (inner,) = self._over(
            passes.inner_scale,
            self.form,
            self.operators[1],
            params,
            each=lambda rows: (np.exp(logp[rows] - logp.max()),),
            only=[self.plan.block_of(logp.argmax())],
        )
        scale = inner + float(size_of(survey.risks, logp, survey.rows))
        return scale if 0 < scale < np.inf else 0.0

    def model(self, params: Array, steps: Steps) -> Model:
        survey, size = self.survey(params), self.space.size
        weights, outer = survey.rows.weights, None
        if steps.wide is not None and len(self.plan) > 1 and not self.doubts[0].trusting:
            outer = self.operators[0].curvature(survey.rows, survey.risks, self.plan.prior.logp)
        affine = self.proof.concave and self.proof.convex
        samples = 0 if affine else max(int((4e6 if self.proof.kinks else 1.5e5) / size**2), 128)
        shared = self.form, self.operators[1], params, steps
        # `where` can leak NaN into JAX's slopes, and a square root's is infinite at 0.
        if survey.slopes is not None and np.isfinite(survey.slopes).all():
            total = self._from_slopes(survey.slopes, weights, outer, shared, samples)
        else:

            def each(rows: slice) -> tuple[Array, Curvature | None]:
                if outer is None:
                    return weights[rows], None
                return weights[rows], Curvature(
                    outer.diagonal[rows], tuple((c, e[rows]) for c, e in outer.corrections)
                )

            per_block = samples and max(samples // self.plan.count, 64)
            parts = self._over(passes.derivatives, *shared, per_block, each=each)
            total = Partial(*map(sum, zip(*parts, strict=True)))
        across = total.across
        if outer is not None and np.ndim(total.vectors) == 2 and params.size <= passes.MOST_COUPLED:
            factors = np.array([c[0] for c, _ in outer.corrections])
            across = across - (total.vectors.T * factors) @ total.vectors
        zero = np.zeros((len(params), size, size))
        return Model(
            total.slope,
            total.mass,
            total.bend + zero,
            total.within + zero,
            across if np.ndim(across) else None,
        )

    def _from_slopes(
        self,
        slopes: Array,
        weights: Array,
        outer: Curvature | None,
        shared: tuple[Form, Operator, Array, Steps],
        samples: int,
    ) -> Partial:
        """The prior's curvature exactly, and the rest from a sample of θ."""
        found = Partial((weights @ slopes)[None], np.ones(1))
        if shared[-1].wide is None:
            return found
        size = int(np.clip(_CURVATURE_NUMBERS // self.space.size, 2500, 20_000)) * (
            8 if self.floor else 1
        )
        count = max(size // self._shapes[0][1], 1)
        rows, repeats = np.unique(passes.resample(weights, count), return_counts=True)
        share = repeats / count
        if len(weights) <= count:
            rows, share = np.arange(len(weights)), weights
        starts = [self.plan.rows(i).start for i in range(self.plan.count)]
        parts = self._over(
            passes.part,
            each=lambda own: (rows[(rows >= own.start) & (rows < own.stop)] - own.start,),
            only=np.unique(np.searchsorted(starts, rows, "right") - 1).tolist(),
            parallel=False,
        )
        inner = passes.derivatives(compiled.joined(parts), *shared, samples, share, None)
        found = inner._replace(slope=found.slope, mass=found.mass)
        if outer is None:
            return found
        vectors = np.array([e @ slopes for _, e in outer.corrections])
        return found._replace(
            across=found.across + (slopes.T * outer.diagonal) @ slopes, vectors=vectors
        )

    def changes(self, params: Array, candidates: Array) -> Array:
        """What each candidate adds in each cell, against the worst case of `params`."""
        weights = self.survey(params).rows.weights
        found: Array = sum(
            self._over(
                passes.changes,
                self.form,
                self.operators[1],
                params,
                candidates,
                each=lambda rows: (weights[rows],),
            )
        )
        if np.isnan(found).any() and self.space.integer.all():
            raise self.fault(candidates[np.isnan(found).any(-1).argmax()])
        return np.where(np.isnan(found), -np.inf, found)

    def gains(self, params: Array, candidates: Array) -> Array:
        """What V gains if one cell alone takes a candidate's action: exactly, if cells are few."""
        count, value = len(params), self.value(params)
        if count == 1 or (count <= 16 and self.cost * count < 1e5):
            alone = np.where(np.eye(count, dtype=bool)[:, :, None], candidates[:, None], params)
            return (self.values(alone.reshape(-1, *params.shape)) - value).reshape(-1, count)
        outer, logp = self.survey(params).rows._replace(weights=None), self.plan.prior.logp
        found: Array = sum(
            self._over(
                passes.gains,
                self.form,
                self.operators,
                params,
                candidates,
                outer,
                each=lambda rows: (logp[rows],),
            )
        )
        return found

    def ceiling(self, params: Array) -> float:
        """The value of `params` against its own worst case, with the true penalties.

        Adding the best `changes` to it bounds every rule's value from above.
        """
        if not self.floor:
            return self.value(params)
        inner = np.concatenate(
            self._over(passes.charged, self.form, self.operators[1], params, self.doubts[1])
        )
        weights = self.survey(params).rows.weights
        return float(passes.charge(self.doubts[0], weights, inner, self.plan.prior.logp))


def _shape(block: Block) -> tuple[int, int]:
    return block.shape
