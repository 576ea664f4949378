"""A decision's value on a plan, with how far that may be from its true value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt, Operator, Rows, normalise
from knightian.integration import tails
from knightian.integration.plan import REPLICATES, Block, Plan, raise_ruin
from knightian.integration.points import Ruin, size_of
from knightian.model.policies import Policy
from knightian.objective import passes
from knightian.objective.forms import Form, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import Tail, critical, examine, variance
from knightian.objective.workers import Workers

NO_PARAMETERS = np.empty((1, 0))


@dataclass(frozen=True)
class Assessment:
    """Errors are at about 95%, and in units of utility.

    Attributes:
        scale: what tolerances are relative to.
        quadrature: the error of the quadrature.
        noise: the errors from sampling the prior and the likelihood, which more points reduce.
        bias: how much too few points of the likelihood may shift the value.
        data: the error from the user's fixed draws, which nothing here can reduce.
        tails: for fixed draws and simulators, how well they carry the worst case.
    """

    value: float
    scale: float
    quadrature: float = 0.0
    noise: tuple[float, float] = (0.0, 0.0)
    bias: float = 0.0
    data: float = 0.0
    tails: tuple[Tail, ...] = ()

    @property
    def numerical(self) -> float:
        return self.quadrature + float(np.hypot(*self.noise)) + self.bias

    @property
    def error(self) -> float:
        sampled = float(np.hypot(np.hypot(*self.noise), self.data))
        return self.quadrature + sampled + self.bias


class _Rows(NamedTuple):
    """What each θ of a block contributes. `halves` is v(θ) from half of its points."""

    risks: Array
    scale: Array
    quadrature: Array
    variance: Array
    halves: Array


def _half(points_index: Array, logp: Array, parity: int) -> Array:
    own, mass = normalise(np.where(points_index % 2 == parity, logp, -np.inf))
    return np.where(mass[..., None] > -np.inf, own, logp)


def _measure(block: Block, form: Form, operator: Operator) -> _Rows:
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    points, risks, zero = block.points, rows.value[:, 0], np.zeros(block.shape[0])
    found = _Rows(risks, zero, points.error + zero, zero, np.array([risks, risks]))
    if block.shape[1] == 1:
        return found
    if not block.recipe.exact:
        found = found._replace(scale=size_of(u, points.logp, rows))
    index = (
        points.replicate
        if points.replicate is not None
        else points.draws[0][0]
        if points.draws
        else None
    )
    if index is not None:
        halves = [
            operator.rows(u, _half(index, points.logp, parity)).value[:, 0] for parity in (0, 1)
        ]
        found = found._replace(halves=np.array(halves))
    if points.replicate is not None:
        count = points.replicate.max() + 1
        sums = _influence(operator, rows, u, points.logp) @ (
            points.replicate[:, None] == np.arange(count)
        )
        found = found._replace(variance=(sums**2).sum(-1) * count / (count - 1))
    return found


def _influence(operator: Operator, rows: Rows, u: Array, logp: Array) -> Array:
    influence = operator.influence(rows, u, logp)
    return influence - np.exp(logp) * influence.sum(-1, keepdims=True)


def _by_draw(block: Block, form: Form, operator: Operator, prior: Array) -> list[tuple[Array, int]]:
    """Each of the likelihood's draws' influence on V, summed over θ, which may share them."""
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    influence = prior[:, None] * _influence(operator, rows, u, block.points.logp)
    return [
        (np.bincount(np.broadcast_to(index, influence.shape).ravel(), influence.ravel()), chains)
        for index, chains in block.points.draws
    ]


def _inner_tail(block: Block, form: Form, operator: Operator, prior: Array) -> Tail:
    """From the θ that matter most, with enough of them to have a tail to fit."""
    _, u, rows = passes.tilted(block, form, operator, NO_PARAMETERS)
    points = block.points
    count = 1 if points.draws and block.shape[1] >= 100 else -(-4000 // block.shape[1])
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
    return examine("likelihood", arrays, operator.kernel.reaches_worst)


def assess(plan: Plan, policy: Policy, doubts: tuple[Doubt, Doubt], workers: Workers) -> Assessment:
    recipe, prior, form = plan.recipe, plan.prior, Given(policy)
    outer, inner = (doubt.operator() for doubt in doubts)
    parts = workers.over(plan, _measure, form, inner)
    found = _Rows(*(np.concatenate(own, -1) for own in zip(*parts, strict=True)))
    rows = outer.rows(found.risks, prior.logp)
    value, weights, baseline = float(rows.value[0]), rows.weights, np.exp(prior.logp)
    if np.isnan(value):
        raise Objective(plan, form, doubts, workers).fault(NO_PARAMETERS)
    if value == -np.inf:
        ruins = [ruin for ruin in workers.over(plan, _ruin) if ruin]
        layer = "likelihood" if recipe.problem.layers.likelihood else "prior"
        raise_ruin(ruins[0] if ruins else Ruin(layer, tails.CERTAIN_RUIN), doubts)
    scale = float(np.hypot(baseline @ found.scale, size_of(found.risks, prior.logp, rows)))
    quadrature = float(np.sum(prior.error) + weights[weights > 0] @ found.quadrature[weights > 0])
    if "quadrature" in recipe.methods:
        quadrature += 1e-13 * (abs(value) + scale)

    layers, census = recipe.problem.layers, recipe.census
    drawn = any(census.entries[variable].kind == "draws" for variable in layers.likelihood)
    noise, data, checks = [0.0, 0.0], [], []
    influence: Array = (
        _influence(outer, rows, found.risks, prior.logp)
        if prior.draws or prior.replicate is not None
        else None
    )
    if prior.replicate is not None:
        noise[0] = critical(REPLICATES - 1) * np.sqrt(
            variance(np.bincount(prior.replicate, influence), -1)
        )
        if outer.kernel.reaches_worst:
            # The worst point of a sample is never the worst of all, and no influence shows that.
            lowest = [found.risks[prior.replicate == i].min() for i in range(REPLICATES)]
            noise[0] += 4 * weights[found.risks.argmin()] * (np.mean(lowest) - min(lowest))
    noise[1] = critical(REPLICATES - 1) * np.sqrt(weights**2 @ found.variance)
    # Where the prior is sampled, its replicates already differ by the likelihood's noise.
    noise[0] = np.sqrt(max(noise[0] ** 2 - noise[1] ** 2, 0))
    bias = (
        abs(float(outer.rows(found.halves, prior.logp).value.mean()) - value)
        if drawn or recipe.methods[1] == "sample"
        else 0.0
    )
    bias *= 10 if inner.kernel.reaches_worst else 1

    for index, chains in prior.draws:
        own = [np.bincount(index, array)[None] for array in (weights, baseline, influence)]
        checks.append(examine("prior", own, outer.kernel.reaches_worst))
        data.append((variance(own[2][0], chains), checks[-1]))
    if census.simulates(layers.prior):
        checks.append(
            examine(
                "prior",
                [weights[None], baseline[None], influence[None]],
                outer.kernel.reaches_worst,
            )
        )
        noise[0] = noise[0] if checks[-1].reliable else np.inf
    if drawn or census.simulates(layers.likelihood):
        heaviest = next(i for i in range(plan.count) if plan.rows(i).stop > weights.argmax())
        checks += workers.over(
            plan, _inner_tail, form, inner, each=lambda r: (weights[r],), only=[heaviest]
        )
        if not drawn and not checks[-1].reliable:
            bias = np.inf
    if drawn:
        by_block = [
            own
            for own in workers.over(plan, _by_draw, form, inner, each=lambda r: (weights[r],))
            if own
        ]
        for sources in zip(*by_block, strict=True):
            width = max(len(sums) for sums, _ in sources)
            total = sum(np.pad(sums, (0, width - len(sums))) for sums, _ in sources)
            data.append((variance(total, sources[0][1]), checks[-1]))
    fixed = np.sqrt(sum(critical(tail.effective - 1) ** 2 * spread for spread, tail in data))
    if recipe.methods[1] != "sample":
        fixed, bias = fixed + bias, 0.0
    if not all(tail.reliable and (tail.draws > 1 or tail.layer != "prior") for _, tail in data):
        fixed = np.inf
    return Assessment(
        value,
        scale,
        quadrature,
        (float(noise[0]), float(noise[1])),
        bias,
        float(fixed),
        tuple(checks),
    )


def _ruin(block: Block) -> Ruin | None:
    return block.points.ruin
