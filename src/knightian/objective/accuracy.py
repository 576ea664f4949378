"""A decision's value on a plan, with how far that may be from its true value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import Composition, Doubt, Operator, Rows, normalise
from knightian.integration import tails
from knightian.integration.plan import Block, Plan, raise_ruin
from knightian.integration.points import Points, Ruin, size_of
from knightian.integration.steps import REPLICATES, halves_name
from knightian.objective import hidden_digits, passes
from knightian.objective.forms import NO_PARAMETERS, Form, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import Tail, critical, examine, variance
from knightian.objective.workers import Workers
from knightian.rules.policies import Policy

_FINER = 2
# A tail is fitted to one row of draws if it has this many, and else to rows with so many in all.
_ENOUGH_DRAWS, _POOLED_POINTS = 100, 4000
# A sample's minimum nears the true one slowly, so what it differs by from a part of the sample is
# multiplied by these, for the prior and for the likelihood. They are margins, not theory.
_PRIOR_CAUTION, _LIKELIHOOD_CAUTION = 4, 10
# No quadrature is credited with less error than this share of the value, for its long sum's
# rounding.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Assessment:
    """Errors are at about 95%, and in units of utility.

    Attributes:
        scale: what tolerances are relative to.
        quadrature: the error of the quadrature.
        noise: the errors from sampling the prior and the likelihood, which more points reduce.
        bias: how much too few points of the likelihood may shift the value.
        data: the error from the user's fixed draws, which nothing here can reduce.
        unseen: what the features that no sample can reach may be worth.
        deep_bias: the same as `bias`, for the levels that are sampled within another of their
            layer.
        smoothing: the error of the regressions and bins that stand in for means given some columns.
        held: what floating point hides, at a 0/0 or within a variable's last digits.
        proposals: how many modes and rare events were sampled apart.
        tails: for fixed draws and simulators, how well they carry the worst case.
    """

    value: float
    scale: float
    quadrature: float = 0.0
    noise: tuple[float, float] = (0.0, 0.0)
    bias: float = 0.0
    data: float = 0.0
    tails: tuple[Tail, ...] = ()
    unseen: float = 0.0
    proposals: int = 0
    deep_bias: float = 0.0
    smoothing: float = 0.0
    held: float = 0.0

    @property
    def numerical(self) -> float:
        return self.quadrature + float(np.hypot(*self.noise)) + self.bias + self.deep_bias

    @property
    def error(self) -> float:
        sampled = float(np.hypot(np.hypot(*self.noise), self.data))
        fixed = self.unseen + self.smoothing + self.held
        return self.quadrature + sampled + self.bias + self.deep_bias + fixed


class _Rows(NamedTuple):
    """What each θ of a block contributes. `halves` is v(θ) from half of its points."""

    risks: Array
    scale: Array
    quadrature: Array
    variance: Array
    halves: Array
    proposals: Array


def _half(points_index: Array, logp: Array, parity: int) -> Array:
    own, mass = normalise(np.where(points_index == parity, logp, -np.inf))
    return np.where(mass[..., None] > -np.inf, own, logp)


def _measure(block: Block, form: Form, operator: Operator) -> _Rows:
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    operator = operator.on(block.nesting)
    points, risks, zero = block.points, rows.value[:, 0], np.zeros(block.shape[0])
    found = _Rows(
        risks,
        zero,
        points.error + zero,
        zero,
        np.array([risks, risks]),
        np.array([points.proposals]),
    )
    if block.shape[1] == 1:
        return found
    if not block.recipe.exact:
        found = found._replace(scale=size_of(u, points.logp, rows))
    index = (
        points.replicate if points.replicate is not None or not points.draws else points.draws[0][0]
    )
    index = points.columns.get(halves_name(1, False), None if index is None else index % 2)
    if index is not None:
        halves = [
            operator.rows(u, _half(index, points.logp, parity)).value[:, 0] for parity in (0, 1)
        ]
        found = found._replace(halves=np.array(halves))
    if points.replicate is not None:
        count = points.replicate.max() + 1
        influence = _influence(operator, rows, u, points.logp)
        sums = influence @ (points.replicate[:, None] == np.arange(count))
        spread = (sums**2).sum(-1) * count / (count - 1)
        found = found._replace(variance=spread + _lattice(points, influence))
    return found


def _lattice(points: Points, influence: Array) -> Numbers:
    """Even points can put the same number into a region in every replicate, and all be one short.
    So a mixture's variance is at least that of its most influential point."""
    return np.abs(influence).max(-1) ** 2 if points.proposals else 0.0


def _influence(operator: Operator, rows: Rows, u: Array, logp: Array) -> Array:
    influence = operator.influence(rows, u, logp)
    return influence - np.exp(logp) * influence.sum(-1, keepdims=True)


def _by_draw(block: Block, form: Form, operator: Operator, prior: Array) -> list[tuple[Array, int]]:
    """Each of the likelihood's draws' influence on V, summed over θ, which may share them."""
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    influence = prior[:, None] * _influence(operator.on(block.nesting), rows, u, block.points.logp)
    return [
        (np.bincount(np.broadcast_to(index, influence.shape).ravel(), influence.ravel()), chains)
        for index, chains in block.points.draws
    ]


def _inner_tail(block: Block, form: Form, operator: Operator, prior: Array) -> Tail:
    """From the θ that matter most, with enough of them to have a tail to fit."""
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    points, operator = block.points, operator.on(block.nesting)
    count = (
        1
        if points.draws and block.shape[1] >= _ENOUGH_DRAWS
        else -(-_POOLED_POINTS // block.shape[1])
    )
    chosen = np.argsort(-prior, kind="stable")[:count]
    arrays = [
        np.broadcast_to(a, u.shape)[chosen]
        for a in (rows.weights, np.exp(points.logp), _influence(operator, rows, u, points.logp))
    ]
    if points.draws:
        index = np.broadcast_to(points.draws[0][0], u.shape)[chosen]
        arrays = [
            np.array(
                [np.bincount(i, row, index.max() + 1) for i, row in zip(index, a, strict=True)]
            )
            for a in arrays
        ]
    lined_up = u[chosen] if arrays[0].shape == u[chosen].shape else None
    return examine("likelihood", arrays, operator.kernel.reaches_worst, lined_up)


def assess(plan: Plan, policy: Policy, doubts: tuple[Doubt, Doubt], workers: Workers) -> Assessment:
    return _Assessor(plan, policy, doubts, workers).assessment()


class _Assessor:
    def __init__(
        self, plan: Plan, policy: Policy, doubts: tuple[Doubt, Doubt], workers: Workers
    ) -> None:
        self.plan, self.workers, self.form = plan, workers, Given(policy)
        self.outer, self.inner = doubts[0].operator().on(plan.nesting), doubts[1].operator()
        self._shown = [doubt.shown().operator() for doubt in doubts]
        parts = workers.over(plan, _measure, self.form, self.inner)
        self.found = _Rows(*(np.concatenate(own, -1) for own in zip(*parts, strict=True)))
        self.rows = self.outer.rows(self.found.risks, plan.prior.logp)
        self.value, self.weights = float(self.rows.value[0]), self.rows.weights
        self.baseline = np.exp(plan.prior.logp)
        if np.isnan(self.value):
            raise Objective(plan, self.form, doubts, workers).fault(NO_PARAMETERS)
        if self.value == -np.inf:
            ruins = [ruin for ruin in workers.over(plan, _ruin) if ruin]
            layer = "likelihood" if plan.recipe.problem.layers.likelihood else "prior"
            raise_ruin(ruins[0] if ruins else Ruin(layer, tails.CERTAIN_RUIN), doubts)

    @cached_property
    def influence(self) -> Array:
        return _influence(self.outer, self.rows, self.found.risks, self.plan.prior.logp)

    def _over(
        self, function: Callable[..., Any], inner: Operator, only: list[int] | None = None
    ) -> list[Any]:
        return self.workers.over(
            self.plan,
            function,
            self.form,
            inner,
            each=lambda rows: (self.weights[rows],),
            only=only,
        )

    def _noise(self) -> list[float]:
        """The error from each layer's own sampling, by how much its replicates differ."""
        replicate, risks, outer = self.plan.prior.replicate, self.found.risks, 0.0
        factor = critical(REPLICATES - 1)
        inner = factor * np.sqrt(self.weights**2 @ self.found.variance)
        if replicate is not None:
            spread = variance(np.bincount(replicate, self.influence), -1)
            outer = factor * float(np.sqrt(spread + _lattice(self.plan.prior, self.influence)))
        if replicate is not None and self.outer.kernel.reaches_worst:
            # The worst point of a sample is never the worst of all, and no influence shows that.
            lowest = [risks[replicate == i].min() for i in range(REPLICATES)]
            outer += _PRIOR_CAUTION * self.weights[risks.argmin()] * (np.mean(lowest) - min(lowest))
        # The prior's replicates already differ by the likelihood's noise.
        return [float(np.sqrt(max(outer**2 - inner**2, 0))), float(inner)]

    def _bias(self) -> float:
        """Half the likelihood's points have twice the bias, or for a minimum a little more."""
        halved = float(self.outer.rows(self.found.halves, self.plan.prior.logp).value.mean())
        return abs(halved - self.value) * (
            _LIKELIHOOD_CAUTION if self.inner.kernel.reaches_worst else 1
        )

    def _prior_bias(self, deep: bool = False) -> float:
        """The same for a prior whose levels tilt the means of samples."""
        prior = self.plan.prior
        if (halves := prior.columns.get(halves_name(0, deep))) is None:
            return 0.0
        halved = [self.outer.rows(self.found.risks, _half(halves, prior.logp, i)) for i in (0, 1)]
        return abs(float(np.mean([own.value for own in halved])) - self.value)

    def _deep_bias(self) -> float:
        if not self.plan.recipe.deep:
            return 0.0
        risks = np.concatenate(self.workers.over(self.plan, _deep, self.form, self.inner), -1)
        halved = float(self.outer.rows(risks, self.plan.prior.logp).value.mean())
        return abs(halved - self.value) + self._prior_bias(True)

    def _smoothing(self) -> float:
        """How far the value moves with twice the knots or bins, where a level's means need any."""
        plan, risks = self.plan, self.found.risks
        if not plan.recipe.estimates:
            return 0.0
        if isinstance(self.inner.kernel, Composition):
            risks = np.concatenate(self.workers.over(plan, _finer, self.form, self.inner))
        finer = self.outer.on(plan.nested(_FINER)).rows(risks, plan.prior.logp)
        return abs(float(finer.value[0]) - self.value)

    def _prior_tail(self, index: Array | None = None) -> tuple[Tail, Array]:
        weights, plan = self.weights, self.plan
        if plan.recipe.estimates:
            weights = (
                self._shown[0].on(plan.nesting).rows(self.found.risks, plan.prior.logp).weights
            )
        arrays = [weights, self.baseline, self.influence]
        own = [(a if index is None else np.bincount(index, a))[None] for a in arrays]
        u = self.found.risks
        u = u if index is None else np.bincount(index, self.baseline * u) / own[1][0]
        return examine("prior", own, self.outer.kernel.reaches_worst, u[None]), own[2][0]

    def _likelihood_tail(self) -> Tail:
        heaviest = self.plan.block_of(int(self.weights.argmax()))
        tail: Tail = self._over(_inner_tail, self._shown[1], [heaviest])[0]
        return tail

    def _fixed_draws(self, inner: bool) -> tuple[float, list[Tail]]:
        sources = []
        for index, chains in self.plan.prior.draws:
            tail, influence = self._prior_tail(index)
            sources.append((tail, variance(influence, chains)))
        if inner:
            tail = self._likelihood_tail()
            for blocks in zip(*filter(None, self._over(_by_draw, self.inner)), strict=True):
                width = max(len(sums) for sums, _ in blocks)
                total = reduce(np.add, (np.pad(own, (0, width - len(own))) for own, _ in blocks))
                sources.append((tail, variance(total, blocks[0][1])))
        error = np.sqrt(sum(critical(tail.effective - 1) ** 2 * spread for tail, spread in sources))
        known = all(
            tail.reliable and (tail.draws > 1 or tail.layer != "prior") for tail, _ in sources
        )
        return float(error) if known else np.inf, list(dict.fromkeys(tail for tail, _ in sources))

    def assessment(self) -> Assessment:
        recipe, prior, found, weights = self.plan.recipe, self.plan.prior, self.found, self.weights
        layers, pilot_run = recipe.problem.layers, recipe.pilot_run
        scale = float(
            np.hypot(self.baseline @ found.scale, size_of(found.risks, prior.logp, self.rows))
        )
        errors = np.array(
            [np.sum(prior.error), np.abs(weights[weights != 0]) @ found.quadrature[weights != 0]]
        )
        sampled = np.equal(recipe.methods, "sample")
        quadrature, unseen = float(errors[~sampled].sum()), float(errors[sampled].sum())
        quadrature += _ROUNDING * (abs(self.value) + scale) * (not recipe.exact)
        drawn = any(pilot_run.entries[variable].kind == "draws" for variable in layers.likelihood)
        data, checks = self._fixed_draws(drawn)
        noise, bias = self._noise(), 0.0
        if recipe.methods[1] == "sample":
            bias = self._bias()
        elif drawn:
            data += self._bias()
        if recipe.methods[0] == "sample":
            noise[0] += self._prior_bias()
        else:
            data += self._prior_bias()
        if pilot_run.simulates(layers.prior):
            checks.append(self._prior_tail()[0])
            noise[0] = noise[0] if checks[-1].reliable else np.inf
        if pilot_run.simulates(layers.likelihood):
            checks.append(self._likelihood_tail())
            bias = bias if checks[-1].reliable else np.inf
        return Assessment(
            self.value,
            scale,
            quadrature,
            (noise[0], noise[1]),
            bias,
            data,
            tuple(checks),
            unseen,
            prior.proposals + int(found.proposals.max()),
            self._deep_bias(),
            self._smoothing(),
            sum(self._over(hidden_digits.worth, self.inner))
            if hidden_digits.possible(recipe)
            else 0.0,
        )


def _deep(block: Block, form: Form, operator: Operator) -> Array:
    """v(θ) from each half of the deeper samples."""
    (_, u, rows), points = passes.tilted(block, form, operator, NO_PARAMETERS), block.points
    if (halves := points.columns.get(halves_name(1, True))) is None:
        return rows.value.T
    operator = operator.on(block.nesting)
    return np.array([operator.rows(u, _half(halves, points.logp, i)).value[:, 0] for i in (0, 1)])


def _finer(block: Block, form: Form, operator: Operator) -> Array:
    u, logp = passes.tilted(block, form, operator, NO_PARAMETERS)[1], block.points.logp
    return (
        operator.on(block.recipe.nesting(1, block.columns, logp, _FINER)).rows(u, logp).value[:, 0]
    )


def _ruin(block: Block) -> Ruin | None:
    return block.points.ruin
