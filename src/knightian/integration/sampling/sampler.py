"""Scrambled Sobol points moved to the worst case, and seeded draws for simulators."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.doubts import TRUST, Doubt, Rows, normalise
from knightian.doubts.roots import find_root
from knightian.errors import ConvergenceError
from knightian.integration import tails
from knightian.integration.points import IMPOSSIBLE, Points, Task, size_of
from knightian.integration.product import multiply, outcomes, place_by_quantile, slots
from knightian.integration.sampling import tail_search, valleys
from knightian.integration.sampling.covering import (
    PILOT,
    Covered,
    allowed,
    cover,
    for_examples,
    to_lowest,
)
from knightian.integration.sampling.landscape import has_evidence, unit
from knightian.integration.sampling.mixture import Component, Mixture, Shift
from knightian.memo import Slot
from knightian.model.marginals import Marginal

# A net's digits: SciPy's default, which fits 32-bit integers and reaches six spreads out.
_BITS = 30
# A fit may take many moves to reach a far tilt. A probe of many rows needs only a rough one.
_MOST_MOVES, _PROBING_MOVES = 60, 3
# A pilot's fit costs its size times the square of the dimension. Beyond this many points it grows
# by only this many for each coordinate, and `_fit` ignores the spread that is then noise.
_LARGE_PILOT, _FEWEST_EACH = 4096, 16
# A mixing share that is fitted to fewer points than this has a bias, which is the same in every row
# and so never averages out. Small replicates are pooled for it.
_FEWEST_MIXED = 64
# A shifted normal whose ratio to the tilt has less variance than this is the tilt. Then a probe of
# the layer above needs only so many points.
_EXACT, _EXACT_PROBE = 1e-4, 16
# Nets that are kept, since every block of a layer uses the same one.
_KEPT_NETS = 8
# The mixing share takes a few Newton steps from a half. Its tilt stays well inside ±1, where a
# weight would have no bound.
_SHARE_STEPS, _MOST_TILT = 4, 0.7
# A hazard within this many of the proposal's spreads is reached by its points already.
_REACHED = 2
# A tilt that moves the mean by less than the first number, and the spread by less than the second,
# lies mostly where the baseline's points do.
_MILD_SHIFT, _MILD_SPREAD = 1.5, 0.3
# Up to this many rows cost little to fit one by one.
_FEW_ROWS = 16
# Of more, so many evenly spaced rows check on the first, with those at the extremes of so many
# variables and of so many entries in each. These bound the cost of the check.
_CHECKED_ROWS, _CHECKED_VARIABLES, _CHECKED_ENTRIES = 8, 4, 4
# Means within this many spreads can share a proposal, which adds at most exp(0.25²) − 1, or 6%, to
# the variance of the ratios.
_ALIKE = 0.25
# A pilot's points for each coordinate: fewest where every row pays for them, and few where each is
# a whole inner layer. It is sized for at least so many coordinates.
_EACH_OF_ROWS, _EACH_NESTED, _EACH_ALONE, _LEAST_DIMENSIONS = 10, 24, 100, 8
# Tempering keeps one point in this many counting. Fewer would take longer steps on noisier fits.
_ELITE = 10
# A worst case on less than this share of the points, just above that, cannot be tempered toward.
_BLIND = 0.12
# The least power of the ratios, which is as good as 0, and the tolerance in the log of the number
# of points that count. A step's length need only be about right.
_LEAST_POWER, _POWER_TOLERANCE = 1e-30, 0.2
# In the first moves, a mean that still travels this many spreads holds the spread as it is.
_EARLY_MOVES, _TRAVELLING = 6, 0.7
# A search has arrived when the lower of these quantiles of u is above the least by only this share
# of what the upper one is: a fifth of the points are then as good as the best.
_LOWER, _UPPER, _ARRIVED = 0.2, 0.8, 1e-6
# A tilt whose ratio to the baseline has less variance than this is not worth a proposal.
_NO_TILT = 0.02
# The fit goes on while the misfit is above these, for one row and for many, whose errors average
# out, and while each move brings it below this share of the last.
_FITTED_ALONE, _FITTED_ROWS, _PROGRESS = 1e-4, 0.2, 0.85
# Margins over noise, in standard errors: for a change along one axis, and for one common to all.
# Noise that is taken for a spread adds variance in every coordinate.
_AXIS_MARGIN, _COMMON_MARGIN = 1.5, 6
# A variance cannot fall by more than all of itself, so a fall by this share is real at any noise.
_SURE_FALL = 0.8
# One move scales a variance by a factor between these, so that one bad pilot can be undone.
_MOST_SHRUNK, _MOST_GROWN = 0.1, 25
# A search inflates its variance by this factor, or it would close in before it had arrived.
_INFLATION = 1.5
# Variances stay between these, so that their root can be inverted.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-14, 1e6

_LEAD = Slot[Hashable, Component | None]()


@lru_cache(_KEPT_NETS)
def _net(size: int, dimensions: int, seed: int) -> Array:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, bits=_BITS, rng=seed)
    return (engine.random_base2(max(size - 1, 0).bit_length())[:size] * 2**_BITS).astype(np.uint32)


class _Sobol:
    """Independent copies of one net, each under a random digital shift. Every other copy follows
    the proposal. The rest stay with the baseline, whose own mass T needs as much as the tilt's."""

    normal = True

    def __init__(
        self, task: Task, size: int, replicates: int, proposal: Component | Mixture | None
    ) -> None:
        self.task, self.size, self.copies, self.proposal = task, size, 2 * replicates, proposal
        self.scores: Array | None = None
        # The log-weights that would make the points a sample of the proposal.
        self.log_proposal = EMPTY

    def open(self, rows: int, before: int) -> tuple[Array, Array]:
        from scipy.special import ndtri

        dimensions = int(slots(self.task.sizes)[-1])
        each = 1 << (max(self.size // (before * self.copies), 1) - 1).bit_length()
        shape = (rows, before, each * self.copies)
        if all(variable.simulated for variable in self.task.variables):
            return np.zeros((1, 1, shape[2])), np.zeros((1, 1, 1, dimensions))
        rng = np.random.default_rng(self.task.seed)
        # A mixture's component is chosen by one more coordinate of the net.
        extra = int(isinstance(self.proposal, Mixture))
        # Probes are compared with each other, so they share their random numbers.
        size = 1 if self.task.lenient else rows, 1, self.copies, dimensions + extra
        shifts = rng.integers(2**_BITS, size=size, dtype=np.uint32).repeat(rows // size[0], 0)
        net = _net(before * each, dimensions + extra, self.task.seed[0])
        shift = self.proposal.mean if isinstance(self.proposal, Shift) else None
        if shift is not None or self.task.antithetic:
            # Each of the proposal's points is then opposite one of the baseline's.
            shifts[:, :, 1::2] = shifts[:, :, ::2] ^ (2**_BITS - 1)
        mirrored = shift is not None and dimensions > 1 and before == 1 and each > 1
        net = net[: each // 2] if mirrored else net
        units = (((net[:, None] ^ shifts) + 0.5) / 2**_BITS).reshape(rows, -1, dimensions + extra)
        scores = ndtri(units[..., extra:])
        if mirrored and shift is not None:
            scores = np.concatenate([scores, _images(scores, shift)], 1)
            units = np.tile(units[..., :extra], (1, 2, 1))
        self.scores = scores
        if self.proposal is None:
            return np.zeros((1, 1, shape[2])), scores.reshape(*shape, -1)
        if isinstance(self.proposal, Mixture):
            scores[:, 1::2] = self.proposal.draw(units[:, 1::2, 0], scores[:, 1::2])
        else:
            mean, root = self.proposal.mean[:, None], self.proposal.root
            scores[:, 1::2] = mean + (scores[:, 1::2] if root is None else scores[:, 1::2] @ root)
        log_ratio = self.proposal.log_ratio(scores)
        replicates = self.copies // 2
        pools = max(log_ratio.shape[1] // _FEWEST_MIXED, 2) if rows > 1 else replicates
        logw = _mixed(log_ratio.reshape(rows, -1, math.gcd(pools, replicates), 2))
        self.log_proposal = logw.reshape(rows, -1) + log_ratio
        return logw.reshape(shape), scores.reshape(*shape, -1)

    def place(self, marginal: Marginal, scores: Array) -> tuple[Array, Array]:
        return place_by_quantile(marginal, scores)

    def weigh(self, scores: Array) -> float:
        return 0.0


def _images(scores: Array, shift: Array) -> Array:
    """The points' mirror images in the line along a `Shift`. Such a pair has one utility, so every
    other direction's noise cancels, in a decision's slope as in a mean."""
    way = unit(shift)[:, None]
    return 2 * np.vecdot(scores, way)[..., None] * way - scores


def _mixed(log_ratio: Array) -> Array:
    """Log-weights for points from the baseline and the proposal, whose density is this much higher.

    Each replicate takes the mixing share that makes both densities integrate to exactly 1 (Owen
    and Zhou, 2000). The only noise left is from how the worst case differs from the proposal.
    """
    lead = np.tanh(log_ratio / 2)
    tilt = np.zeros((len(lead), 1, lead.shape[2], 1))
    for _ in range(_SHARE_STEPS):
        pull = lead / (1 + tilt * lead)
        step = pull.sum((1, 3), keepdims=True) / ((pull**2).sum((1, 3), keepdims=True) + 1e-300)
        tilt = np.clip(tilt + step, -_MOST_TILT, _MOST_TILT)
    return np.log(2) - np.logaddexp(0, log_ratio) - np.log1p(tilt * lead)


def draw(
    task: Task, size: int, replicates: int, proposal: Component | Mixture | None
) -> tuple[Points, _Sobol]:
    """About `size` points for each row, and their source."""
    source = _Sobol(task, size, replicates, proposal)
    points = multiply(task, source)
    if points.replicate is not None:
        points.replicate = points.replicate[0] % source.copies // 2
    return points, source


def value(task: Task, points: Points) -> Points:
    """The points, with T for each decision and row filled in."""
    found, logp = outcomes(task, points)
    rows = task.doubt.operator().rows(found.u, logp)
    values, scale = rows.value[..., 0], size_of(found.u, logp, rows)[0]
    if points.values.size:
        values = np.where(points.values == -np.inf, -np.inf, values)
    ruin = (
        points.ruin
        or found.ruin
        or (tails.certain_ruin(task) if (values[0] == -np.inf).any() else None)
    )
    return replace(points, values=values, scale=scale, ruin=ruin)


class _Pilot:
    """What a few points show of a task."""

    def __init__(self, task: Task, aim: bool) -> None:
        self.task, self.aim = task, aim
        # Python 3.11's `cached_property` holds one lock for all, which a nested layer would await.
        self._normal = cache(self._fitted)
        self.regions = cache(lambda: allowed(task))

    def _fitted(self, doubt: Doubt) -> Component | None:
        task, regions = replace(self.task, doubt=doubt), self.regions()
        return _aim_rows(task) if regions is None else _aim(task, regions.start)

    def of(self, task: Task) -> "_Pilot":
        return _Pilot(task, self.aim)

    @property
    def aimed(self) -> Component | None:
        return self._normal(self.task.doubt) if self.aim else None

    @property
    def posterior(self) -> Component | None:
        doubt = self.task.doubt
        return self._normal(doubt if doubt.trusting else TRUST) if has_evidence(self.task) else None

    def tilted(self, proposal: Component | Mixture | None, size: int) -> tuple[Rows, Array]:
        """Each row's tilt and scale, from about `size` points."""
        task = self.task
        found, logp = outcomes(task, draw(task, size, 1, proposal)[0])
        rows = task.doubt.operator().rows(found.u[0], logp)
        return rows, size_of(found.u[0], logp, rows)


def sample(task: Task, size: int, replicates: int, aim: bool, scout: bool, check: bool) -> Points:
    """The layer's points: moved to the worst case if `aim`, and to its other modes and any
    rare hazard if `scout`, and with the tails probed for a breakdown if `check`."""
    check, pilot = check and any(task.sizes), _Pilot(task, aim)
    rows = tails.steepest_rows(task) if check else np.empty(0, np.intp)
    probes = tails.probe(task.rows(rows), None, IMPOSSIBLE) if check else None
    beyond = 0.0 if probes is None else float(np.max(probes.beyond))
    sound = any(task.sizes) and (probes is None or probes.ruin is None)
    lowest = task.doubt.operator().kernel.reaches_worst
    covered = cover(pilot) if sound and scout and not lowest else Covered()
    proposal = pilot.aimed if sound and (covered.aims or not task.context) else None
    if check and proposal is not None:
        # A breakdown that lies between the rays draws the proposal toward it.
        lead = proposal.mean[0]
        if proposal.root is not None and np.abs(lead).max() < np.abs(proposal.root[0]).max():
            lead = np.linalg.eigh(proposal.root[0])[1][:, -1]
        probes = tails.probe(task.rows(rows), lead)
    sound = sound and (probes is None or probes.ruin is None)
    if covered.mixture is None and scout and sound and not task.lenient:
        if lowest:
            proposal, covered = to_lowest(pilot, proposal)
        elif not has_evidence(task):
            proposal = _scouted(pilot, proposal)
    if task.lenient and isinstance(proposal, Shift) and covered.mixture is None:
        size = min(size, _EXACT_PROBE)
    chosen, proposals = covered.mixture or proposal, covered.proposals
    if sound and aim and (regions := pilot.regions()) is not None:
        chosen, proposals = regions.beside(chosen), proposals + len(regions.mixture.shares)
    points = draw(task, size, replicates, chosen)[0]
    points.error, points.proposals = covered.unseen + beyond, proposals
    if probes is not None or np.any(covered.ruined):
        points.values = np.where(covered.ruined, -np.inf, np.zeros((1, task.count)))
        points.ruin = tails.certain_ruin(task) if np.any(covered.ruined) else None
    if probes is not None:
        points.ruin = probes.ruin or points.ruin
        points.values[:, rows[probes.ruined]] = -np.inf
    return points


def finds_lowest(task: Task, allowed: float) -> bool:
    """Whether the search for the worst point of all can be believed, to within `allowed`."""
    if valleys.is_rough(task):
        return False
    pilot = _Pilot(task, True)
    return valleys.is_lowest(task, to_lowest(pilot, pilot.aimed)[0].mean, allowed)


def _scouted(pilot: _Pilot, proposal: Component | None) -> Component | None:
    task = pilot.task
    dimensions = int(slots(task.sizes)[-1])
    identity = np.eye(dimensions)[None]
    mean, root = (proposal or Component(np.zeros((1, dimensions))))[:2]
    first, root = task.rows(np.zeros(1, np.intp)), identity if root is None else root
    rows, scale = pilot.of(first).tilted(Component(mean[:1], root[:1]), PILOT)
    try:
        place = tail_search.hazard(first, rows, float(scale[0]), dimensions)
    except ConvergenceError:  # Quantiles that fail so far out leave nothing to scout.
        return proposal
    if place is None or np.linalg.norm(np.linalg.solve(root[0], place - mean[0])) < _REACHED:
        return proposal
    if (
        np.linalg.norm(mean, axis=-1).max() < _MILD_SHIFT
        and np.abs(root - identity).max() < _MILD_SPREAD
    ):
        # The baseline's own points serve for so mild a tilt.
        return Component(place[None])
    half = (place - mean) / 2
    variances, axes = np.linalg.eigh(root @ root + half[..., None] * half[:, None])
    return Component(mean + half, (axes * np.sqrt(variances)[:, None]) @ axes.mT)


def _aim_rows(task: Task) -> Component | None:
    """The rows' worst cases are usually alike, so one goes first, and a few more check on it."""
    if task.count <= _FEW_ROWS:
        return _aim(task, None)
    lead = _leading(task)
    numeric = [
        v.reshape(len(v), -1)[:, :_CHECKED_ENTRIES]
        for v in task.context.values()
        if v.dtype.kind in "biuf"
    ]
    ends = [
        end
        for values in numeric[:_CHECKED_VARIABLES]
        for end in (*values.argmin(0), *values.argmax(0))
    ]
    few = np.unique(np.r_[np.linspace(0, task.count - 1, _CHECKED_ROWS), ends].astype(np.intp))
    others = _aim(task.rows(few), lead)
    if others is None:
        return None
    if lead is None or others.root is not lead.root:
        return _aim(task, lead)
    return (
        lead
        if np.linalg.norm(others.mean - lead.mean, axis=-1).max() < _ALIKE
        else _aim(task, lead)
    )


def _leading(task: Task) -> Component | None:
    """The proposal for one row, which is the same for every block if there are examples."""
    if (features := task.features) is None:
        return _aim(task.rows(np.zeros(1, np.intp)), None)
    first = np.zeros(1, np.intp)
    key = *task.variables, task.doubt
    return _LEAD.made(features.memo, key, lambda: _aim(for_examples(task).rows(first), None))


def _is_straight(task: Task) -> bool:
    """Whether no kink or jump may lie beyond the points that found the tilt to be a shift."""
    features = task.features
    return features is not None and not features.opaque and task.gaps(task.variables) is None


def _aim(task: Task, proposal: Component | None) -> Component | None:
    """Fit the proposal to the tilt, in steps short enough for the points in hand to guide them."""
    dimensions = int(slots(task.sizes)[-1])
    each = _EACH_OF_ROWS if task.count > 1 else _EACH_NESTED if task.nested else _EACH_ALONE
    wanted = min(
        each * max(dimensions, _LEAST_DIMENSIONS), max(_LARGE_PILOT, _FEWEST_EACH * dimensions)
    )
    size = 1 << int(np.ceil(np.log2(wanted)))
    searching, last = task.doubt.operator().kernel.reaches_worst, np.inf
    for move in range(_PROBING_MOVES if task.lenient and task.count > _FEW_ROWS else _MOST_MOVES):
        pilot = replace(task, seed=(*task.seed, 1, move))
        points, source = draw(pilot, size, 1, proposal)
        if source.scores is None:
            return None
        logq, u = _target(pilot, points, source.scores.shape[1])
        logg = normalise(np.zeros(logq.shape) if proposal is None else source.log_proposal)[0]
        # Where the worst case rests on too few points to follow, the lowest utilities lead.
        # Points that the evidence rules out lead nowhere, and a row with no others stays as it is.
        possible = (u < np.inf) & (points.log_mass[:, None] > -np.inf)
        blind = ((logq > -np.inf).sum(-1) < _BLIND * possible.sum(-1)) | searching
        ranks = np.where(possible, -np.argsort(np.argsort(u, -1), -1), -np.inf)
        log_ratio = np.where(blind[:, None], ranks, logq - logg)
        log_ratio = np.where(possible.any(-1, keepdims=True), log_ratio, 0.0)
        weights, far = _temper(logg, log_ratio, has_evidence(task))
        moved = _fit(source.scores, weights, np.exp(logg), proposal, searching)
        if (
            not searching
            and move < _EARLY_MOVES
            and np.linalg.norm(
                moved.mean - (0 if proposal is None else proposal.mean), axis=-1
            ).mean()
            > _TRAVELLING
        ):
            # Until the mean is nearly right, a few heavy points pass for a change in the spread.
            moved = moved._replace(root=None if proposal is None else proposal.root)
        # How far the proposal is from the tilt, as the variance of the ratio between them.
        misfit = float(((weights - np.exp(logg)) ** 2).sum(-1).mean() * size)
        if searching:
            lowest = u.min(-1)
            far = np.quantile(u, _LOWER, axis=-1) - lowest > _ARRIVED * (
                np.quantile(u, _UPPER, axis=-1) - lowest
            )
        elif not far.any():
            if proposal is None and misfit < _NO_TILT:
                return None
            if misfit < _EXACT and moved.root is None and _is_straight(task):
                return Shift(moved.mean)
            far[:] = (
                (_FITTED_ALONE if task.count == 1 else _FITTED_ROWS) < misfit < _PROGRESS * last
            )
            last = misfit
        proposal = moved
        if not far.any():
            break
    return proposal


def _target(task: Task, points: Points, count: int) -> tuple[Array, Array]:
    """The worst case's log-weight at each of `count` scores, and the least utility there."""
    found, logp = outcomes(task, points)
    u = np.where(np.isfinite(found.u[0]), found.u[0], 0.0)
    rows = task.doubt.operator().rows(u, logp)
    # Evidence can leave most points with weights that underflow, and their logarithms still guide.
    logq: Array = np.where(logp > IMPOSSIBLE, np.log(rows.weights), logp)
    if task.doubt.moment == np.inf:
        logq = logp + np.nan_to_num(-(u - rows.centre) / rows.xi)
    lowest = np.where(logp > -np.inf, u, np.inf).reshape(len(u), count, -1).min(-1)
    return normalise(logq.reshape(len(u), count, -1))[1], lowest


def _temper(logg: Array, log_ratio: Array, evidence: bool) -> tuple[Array, Array]:
    """Weights on the way from the proposal's to the target's, as far along as leaves a tenth of
    the target's possible points counting, and the rows in which that is short of the target."""
    log_ratio = np.where(logg > -np.inf, log_ratio, -np.inf)
    share = np.where(log_ratio > -np.inf, np.exp(logg), 0.0).sum(-1, keepdims=True)
    fewest = logg.shape[-1] / _ELITE * (share if evidence else 1)

    def weights(power: Array) -> Array:
        return np.exp(normalise(logg + power * log_ratio)[0])

    def probe(power: Array, notes: tuple[()]) -> tuple[Array, Array, tuple[()]]:
        crowding = np.log((weights(power) ** 2).sum(-1, keepdims=True) * fewest)
        return crowding, np.where(crowding < 0, 2.0, np.nan), notes

    ones = np.ones((len(logg), 1))
    power = find_root(np, probe, (_LEAST_POWER * ones, ones), ones, _POWER_TOLERANCE)[0]
    return weights(power), power[:, 0] < 1


def _fit(
    scores: Array, weights: Array, own: Array, old: Component | None, searching: bool
) -> Component:
    """The proposal, moved by how much the points' moments under `weights` differ from those under
    its `own` weights. Their noise largely cancels, and a spread that noise explains is ignored."""
    dimensions = scores.shape[-1]
    mean, root = (old or Component(np.zeros((1, dimensions))))[:2]
    white = (
        scores - mean[:, None] if root is None else (scores - mean[:, None]) @ np.linalg.inv(root)
    )
    difference = weights - own * (not searching)
    shift = np.einsum("rs,rsd->rd", difference, white)
    change = (white.mT * difference[:, None]) @ white - shift[..., None] * shift[:, None]
    changes, axes = np.linalg.eigh(change - np.eye(dimensions) * searching)
    noise = np.linalg.norm(difference, axis=-1, keepdims=True)
    # Marchenko and Pastur's limit for the eigenvalues of pure noise, with a margin.
    limit = (np.sqrt(dimensions) + _AXIS_MARGIN) * noise
    real = (
        searching | (changes > limit * (2 + limit)) | (changes < -np.minimum(2 * limit, _SURE_FALL))
    )
    common = np.where(real, 0, changes).mean(-1, keepdims=True)
    common *= np.abs(common) > _COMMON_MARGIN * noise / np.sqrt(dimensions)
    mean = mean + (shift if root is None else (shift[:, None] @ root)[:, 0])
    if not real.any() and not common.any():
        return Component(mean, root)
    variances = np.clip(1 + np.where(real, changes, common), _MOST_SHRUNK, _MOST_GROWN) * (
        _INFLATION if searching else 1
    )
    change = (axes * variances[:, None]) @ axes.mT
    variances, axes = np.linalg.eigh(change if root is None else root @ change @ root)
    return Component(
        mean,
        (axes * np.sqrt(np.clip(variances, _LEAST_VARIANCE, _MOST_VARIANCE))[:, None]) @ axes.mT,
    )
