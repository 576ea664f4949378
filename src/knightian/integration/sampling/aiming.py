"""Fits a normal proposal to the worst case, by the cross-entropy method with tempering.

Each move matches the moments of a pilot, weighted as far toward the worst case as its points can
show. The next pilot then lies nearer, and can show more.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.doubts import normalise
from knightian.doubts.roots import find_root
from knightian.integration.points import IMPOSSIBLE, Points, Task
from knightian.integration.product import outcomes, slots
from knightian.integration.sampling.covering import (
    for_examples,
)
from knightian.integration.sampling.landscape import has_evidence
from knightian.integration.sampling.mixture import Component, Shift
from knightian.integration.sampling.sobol import draw
from knightian.memo import Slot

# A fit may take many moves to reach a far tilt. A probe of many rows needs only a rough one.
_MOST_MOVES, _PROBING_MOVES = 60, 3
# A pilot's fit costs its size times the square of the dimension. Beyond this many points it grows
# by only this many for each coordinate, and `_fit` ignores the spread that is then noise.
_LARGE_PILOT, _FEWEST_EACH = 4096, 16
# A shifted normal whose ratio to the tilt has less variance than this is the tilt.
_EXACT = 1e-4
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


def aim_rows(task: Task) -> Component | None:
    """The rows' worst cases are usually alike, so one goes first, and a few more check on it."""
    if task.count <= _FEW_ROWS:
        return aim_from(task, None)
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
    others = aim_from(task.rows(few), lead)
    if others is None:
        return None
    if lead is None or others.root is not lead.root:
        return aim_from(task, lead)
    return (
        lead
        if np.linalg.norm(others.mean - lead.mean, axis=-1).max() < _ALIKE
        else aim_from(task, lead)
    )


def _leading(task: Task) -> Component | None:
    """The proposal for one row, which is the same for every block if there are examples."""
    if (features := task.features) is None:
        return aim_from(task.rows(np.zeros(1, np.intp)), None)
    first = np.zeros(1, np.intp)
    key = *task.variables, task.doubt
    return _LEAD.made(features.memo, key, lambda: aim_from(for_examples(task).rows(first), None))


def _is_straight(task: Task) -> bool:
    """Whether no kink or jump may lie beyond the points that found the tilt to be a shift."""
    features = task.features
    return features is not None and not features.opaque and task.gaps(task.variables) is None


def aim_from(task: Task, proposal: Component | None) -> Component | None:
    """Fit the proposal to the tilt, in steps short enough for the points in hand to guide them."""
    dimensions = int(slots(task.sizes)[-1])
    each = _EACH_OF_ROWS if task.count > 1 else _EACH_NESTED if task.nested else _EACH_ALONE
    wanted = min(
        each * max(dimensions, _LEAST_DIMENSIONS), max(_LARGE_PILOT, _FEWEST_EACH * dimensions)
    )
    size = 1 << int(np.ceil(np.log2(wanted)))
    searching, last = task.doubt.operator().kernel.reaches_worst, np.inf
    for move in range(_PROBING_MOVES if task.lenient and task.count > _FEW_ROWS else _MOST_MOVES):
        # A search needs only the order of its points, which probes of the layers within give.
        lenient = task.lenient or (searching and task.nested)
        pilot = replace(task, seed=(*task.seed, 1, move), lenient=lenient)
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
