"""Scrambled Sobol points moved to the worst case, and seeded draws for simulators."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.doubts.roots import find_root
from knightian.integration import tails
from knightian.integration.points import Outcome, Points, Task, size_of
from knightian.integration.product import multiply, slots
from knightian.model.laws import Density
from knightian.model.marginals import Marginal

_BITS = 30
_MOST_MOVES = 60


class Proposal(NamedTuple):
    """For each row, a normal distribution of scores: mean + root·e, with a symmetric root."""

    mean: Array
    root: Array | None = None


@lru_cache(8)
def _net(size: int, dimensions: int, seed: int) -> Array:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, bits=_BITS, rng=seed)
    return (engine.random_base2(max(size - 1, 0).bit_length())[:size] * 2**_BITS).astype(np.uint32)


class _Sobol:
    """Independent copies of one net, each under a random digital shift. Every other copy follows
    the proposal. The rest stay with the baseline, whose own mass T needs as much as the tilt's."""

    def __init__(self, task: Task, size: int, replicates: int, proposal: Proposal | None) -> None:
        self.task, self.size, self.copies, self.proposal = task, size, 2 * replicates, proposal
        self.scores: Array = None

    def open(self, rows: int, before: int) -> tuple[Array, Array]:
        from scipy.special import ndtri

        dimensions = int(slots(self.task.sizes)[-1])
        each = 1 << (max(self.size // (before * self.copies), 1) - 1).bit_length()
        shape = (rows, before, each * self.copies)
        if all(variable.simulated for variable in self.task.variables):
            return np.zeros((1, 1, shape[2])), np.zeros((1, 1, 1, dimensions))
        rng = np.random.default_rng(self.task.seed)
        shifts = rng.integers(2**_BITS, size=(rows, 1, self.copies, dimensions), dtype=np.uint32)
        scores = ndtri(
            ((_net(before * each, dimensions, self.task.seed[0])[:, None] ^ shifts) + 0.5)
            / 2**_BITS
        )
        scores = self.scores = scores.reshape(rows, -1, dimensions)
        if self.proposal is None:
            return np.zeros((1, 1, shape[2])), scores.reshape(*shape, -1)
        mean, root = self.proposal.mean[:, None], self.proposal.root
        scores[:, 1::2] = mean + (scores[:, 1::2] if root is None else scores[:, 1::2] @ root)
        own = scores - mean if root is None else (scores - mean) @ np.linalg.inv(root)
        log_ratio = (np.vecdot(scores, scores) - np.vecdot(own, own)) / 2
        if root is not None:
            log_ratio -= np.linalg.slogdet(root)[1][:, None]
        return (np.log(2) - np.logaddexp(0, log_ratio)).reshape(shape), scores.reshape(*shape, -1)

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        z = marginal.quantile(scores) + 0 * marginal.support[0].clip(-1, 1)
        return (marginal.value(z) if np.isfinite(z).all() else z), np.zeros(1)

    def whole(self, law: Density, scores: Array) -> Array | None:
        return law.from_scores(scores)


def draw(task: Task, size: int, replicates: int, proposal: Proposal | None) -> tuple[Points, Array]:
    """About `size` points for each row, and their scores."""
    source = _Sobol(task, size, replicates, proposal)
    points = multiply(task, source)
    if points.replicate is not None:
        points.replicate = points.replicate[0] % source.copies // 2
        each = points.logp.shape[1] // max(
            len(source.scores[0]) if source.scores is not None else 1, 1
        )
        if source.scores is not None and each > 1:
            source.scores = np.repeat(source.scores, each, axis=1)
    return points, source.scores


def outcomes(task: Task, points: Points) -> tuple[Outcome, Array]:
    """The integrand at a layer's points, and their log-weights given any later evidence."""
    shape = (task.count, points.logp.shape[1])
    columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
    flat = {
        name: np.broadcast_to(columns[name], shape + columns[name].shape[2:]).reshape(
            -1, *columns[name].shape[2:]
        )
        for name in task.needs
    }
    found = task.outcome(flat, task.lenient)
    u = np.broadcast_to(found.u, (len(found.u), shape[0] * shape[1])).reshape(-1, *shape)
    log_mass = np.broadcast_to(found.log_mass, shape[0] * shape[1]).reshape(shape)
    return found._replace(u=u), normalise(points.logp + log_mass)[0]


def value(task: Task, points: Points) -> Points:
    """The points, with T for each decision and row filled in."""
    found, logp = outcomes(task, points)
    rows = task.doubt.operator().rows(found.u, logp)
    values, scale = rows.value[..., 0], size_of(found.u, logp, rows)[0]
    if points.values is not None:
        values = np.where(points.values == -np.inf, -np.inf, values)
    ruin = (
        points.ruin
        or found.ruin
        or (tails.certain_ruin(task) if (values[0] == -np.inf).any() else None)
    )
    return replace(points, values=values, scale=scale, ruin=ruin)


def sample(task: Task, size: int, replicates: int, aim: bool, check: bool) -> Points:
    """The layer's points: moved toward the worst case if `aim`, with the tails probed if `check`."""
    proposal = None
    if aim and any(task.sizes):
        if task.count > 8:
            # The rows' worst cases are usually alike, so one of them goes first to show the way.
            proposal = _aim(_rows(task, np.zeros(1, np.intp)), None)
        proposal = _aim(task, proposal)
    points = draw(task, size, replicates, proposal)[0]
    if check and any(task.sizes):
        rows = np.unique(np.linspace(0, task.count - 1, 4).astype(np.intp))
        lead = (
            None if proposal is None else proposal.mean[0] / (np.abs(proposal.mean[0]).max() or 1)
        )
        probes = tails.probe(_rows(task, rows), lead)
        points.ruin, points.values = probes.ruin, np.zeros((1, task.count))
        points.values[:, rows[probes.ruined]] = -np.inf
    return points


def _rows(task: Task, rows: Array) -> Task:
    context = {name: values[rows % len(values)] for name, values in task.context.items()}
    return replace(task, context=context, count=len(rows))


def _aim(task: Task, proposal: Proposal | None) -> Proposal | None:
    """Fit the proposal to the tilt, in steps short enough for the points in hand to guide them."""
    dimensions = int(slots(task.sizes)[-1])
    size = 1 << int(np.ceil(np.log2((64 if task.count == 1 else 12) * max(dimensions, 8))))
    if proposal is not None:
        proposal = Proposal(np.broadcast_to(proposal.mean, (task.count, dimensions)), proposal.root)
    operator, least = task.doubt.operator(), np.inf
    for move in range(_MOST_MOVES):
        pilot = replace(task, seed=(*task.seed, 1, move))
        points, scores = draw(pilot, size, 1, proposal)
        if scores is None:
            return None
        found, logp = outcomes(pilot, points)
        u = np.where(np.isfinite(found.u[0]), found.u[0], 0.0)
        rows = operator.rows(u, logp)
        logq = np.log(rows.weights)
        if task.doubt.moment == np.inf:
            logq = logp + np.nan_to_num(-(u - rows.centre) / rows.xi)
        ranked = np.where(logp > -np.inf, -np.argsort(np.argsort(u, -1), -1), -np.inf)
        scarce = (logq > -np.inf).mean(-1, keepdims=True) < 0.12
        searching = operator.kernel.reaches_worst
        weights, tempered = _temper(np.where(scarce | searching, ranked, logq))
        moved = _fit(scores, weights, proposal, narrowing=searching)
        if searching:
            lowest, spread = u.min(-1), u.std(-1)
            tempered, least = least - lowest > 1e-5 * spread, np.minimum(least, lowest)
            tempered |= move < 8
        elif scarce.any():
            tempered = scarce
        elif (
            proposal is None
            and moved.root is None
            and np.vecdot(moved.mean, moved.mean).max() < 0.3
        ):
            return None
        proposal = moved
        if not tempered.any():
            break
    return proposal


def _temper(logq: Array) -> tuple[Array, Array]:
    """The weights, flattened just enough for a tenth of the points to count, and where that was
    needed."""
    logq = logq - logq.max(-1, keepdims=True)

    def weights(power: Array) -> Array:
        return np.exp(normalise(power * logq)[0])

    def probe(power: Array, notes: tuple[()]) -> tuple[Array, Array, tuple[()]]:
        crowding = np.log((weights(power) ** 2).sum(-1, keepdims=True) * logq.shape[-1] / 10)
        return crowding, np.where(crowding < 0, 2.0, np.nan), notes

    ones = np.ones((len(logq), 1))
    power = find_root(np, probe, (1e-30 * ones, ones), ones, 0.2)[0]
    return weights(power), power[:, 0] < 1


def _fit(scores: Array, weights: Array, old: Proposal | None, narrowing: bool) -> Proposal:
    """The weighted points' mean and spread, keeping the old spread wherever noise could explain
    the difference."""
    mean = np.einsum("rs,rsd->rd", weights, scores)
    dimensions, root = scores.shape[-1], None if old is None else old.root
    deviations = (scores - mean[:, None]) * np.sqrt(weights)[..., None]
    if root is not None:
        deviations = deviations @ np.linalg.inv(root)
    variances, axes = np.linalg.eigh(deviations.mT @ deviations)
    # Marchenko and Pastur's limits for the eigenvalues of pure noise, with a margin.
    noise = (np.sqrt(dimensions) + 2) * np.sqrt((weights**2).sum(-1, keepdims=True))
    real = (
        narrowing | (variances > (1 + noise) ** 2) | (variances < np.maximum(1 - noise, 0) ** 2 / 2)
    )
    if not real.any():
        return Proposal(mean, root)
    change = (axes * np.where(real, np.clip(1.3 * variances, 0.05, 25), 1)[:, None]) @ axes.mT
    variances, axes = np.linalg.eigh(change if root is None else root @ change @ root)
    return Proposal(mean, (axes * np.sqrt(np.clip(variances, 1e-14, 1e6))[:, None]) @ axes.mT)
