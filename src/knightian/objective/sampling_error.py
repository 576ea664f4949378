"""The error that comes from having only some draws, and the signs that it cannot be known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array

# A worst case with this share of its weight at one highest ratio is level, and then this many
# draws are enough for Student's interval.
_LEVEL_SHARE, _FEWEST_LEVEL = 0.9, 20
# From fewer extremes than this, Hill's estimate cannot tell a Cauchy tail from Student's t(3).
_FEWEST_HILL = 40
# Of a Cauchy tail's steps, one in 150 is longer than this.
_LONGEST_STEP = 5
# The tail that is fitted is the lesser of one draw in 5 and 3√n, as in Pareto smoothed importance
# sampling. Fewer than so many values give no fit.
_TAIL_PARTS, _TAIL_ROOTS, _FEWEST_FITTED = 5, 3, 10
# Hill's estimate is biased by the bulk, so it takes at most a tenth of the draws, and 4√n of many.
_HILL_PARTS, _HILL_ROOTS = 10, 4
# It is taken for 1 within this many of its standard errors, which are 1/√size.
_HILL_ERRORS = 2.5
# Values within this share of each other are tied. A tail in which each value comes up more than so
# many times is a few atoms, and has no shape.
_TIED, _REPEATS = 1e-9, 3
# The fit's grid has this many points and √size more, and its prior's scale is so many times the
# first quartile. More points would only refine a mean that is already smooth.
_GRID, _PRIOR = 30, 3
# A step between extremes is a gap if the fitted law gives one so long with less than this chance.
_CHANCE_STEP = 1e-4
# Pareto shapes above which there is no variance, an average settles too slowly to use, and there is
# all but no mean. The last is judged only from so many draws, since the fit is noisy.
_NO_VARIANCE, _UNSETTLED, _NO_MEAN, _FEWEST_NO_MEAN = 0.5, 0.7, 0.9, 500
# A baseline of at least so many draws is uneven if they count for less than this share of their
# number, or for little more than one draw.
_FEWEST_UNEVEN, _UNEVEN, _LONE = 50, 0.5, 1.5
# A worst case that keeps less than these shares of the effective draws is tilted at all, strongly
# and severely. A slighter tilt has too little in its tail for the shape to matter.
_TILTED, _STRONG, _SEVERE = 0.9, 0.5, 0.25
# The effective draws that a normal interval needs under a strong tilt, a severe one, and a strong
# one without a variance: the more skewed the terms, the more.
_FEWEST_STRONG, _FEWEST_SEVERE, _FEWEST_HEAVY = 20, 100, 200
# The adversary loads the worst point if its ratio is above this, and fewer than so many points in a
# row come within half of it.
_LOADED, _FEWEST_LOADED = 10, 5
# Draws count as correlated beyond this many standard errors, which independent ones seldom pass.
_CORRELATED = 3


class Tail(NamedTuple):
    """How well some draws carry the worst case.

    Attributes:
        effective: the effective sample size under the worst case.
        pareto_k: the shape of the upper tail of the worst case's ratios. Above 0.7 they are
            too heavy for an average to settle.
        reliable: whether an error can be put on the value.
    """

    layer: str
    draws: int
    effective: float
    pareto_k: float
    reliable: bool


def pareto_k(values: Array, size: int | None = None) -> float:
    """The shape of a generalised Pareto fit to the `size` largest values, by Zhang and Stephens's
    (2009) posterior mean. It is 0 where there is no tail to fit."""
    size = size or int(min(len(values) / _TAIL_PARTS, _TAIL_ROOTS * np.sqrt(len(values))))
    if size < _FEWEST_FITTED:
        return 0.0
    top = np.sort(np.partition(values, -size - 1)[-size - 1 :])
    excess = top[1:] - top[0]
    quartile = excess[size // 4]
    if not quartile > _TIED * top[-1] or len(np.unique(excess)) < size / _REPEATS:
        return 0.0
    grid = _GRID + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (_PRIOR * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(-1)
    fit = size * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.nan_to_num(np.exp(fit - np.nanmax(fit))))
    logs = np.log1p(-rate * excess)
    # If the law fits, these are standard exponentials (Rényi). One vast step sets apart a rare
    # loss, whose own spread is then the tail.
    steps = np.diff(logs) / logs.mean() * np.arange(size - 1, 0, -1)
    beyond = size - 2 - int(steps.argmax())
    if steps.max() > np.log(size / _CHANCE_STEP) and beyond >= _FEWEST_FITTED:
        return pareto_k(values, beyond)
    return float(logs.mean())


def has_no_mean(losses: Array) -> bool:
    """Whether the upper tail may fall as slowly as 1/x, by Hill's (1975) estimate about the median.

    A Pareto fit to so few draws is off by 0.3, and this by 0.1. It reads a lognormal's tail as
    heavier than it is, though, so the fit must find a heavy tail too.
    """
    size = int(min(len(losses) / _HILL_PARTS, _HILL_ROOTS * np.sqrt(len(losses))))
    if size < _FEWEST_HILL:
        return False
    top = np.sort(losses)[-size - 1 :] - np.median(losses)
    if not top[0] > 0 or len(np.unique(top)) < size / _REPEATS:
        return False
    # In a power tail these are alike. One vast step is a rare loss of a fixed size, and no tail.
    steps = np.diff(np.log(top)) * np.arange(size, 0, -1)
    hill = np.minimum(steps, _LONGEST_STEP).mean()
    return bool(hill > 1 - _HILL_ERRORS / np.sqrt(size) and pareto_k(losses, size) > _NO_VARIANCE)


def examine(layer: str, draws: Sequence[Array], atom: bool, u: Array | None = None) -> Tail:
    """Judge rows of draws by their worst-case weights, baseline weights and influence. `u` holds
    their utilities, whose bulk a doubt such as CVaR hides from the influence."""
    weights, baseline, influence = draws
    live = baseline > 0
    effective, full = (float(np.mean(1 / (w**2).sum(-1))) for w in (weights, baseline))
    ratios = weights[live] / baseline[live]
    k = pareto_k(ratios)
    uneven = weights.shape[-1] >= _FEWEST_UNEVEN and (
        full < _UNEVEN * live.sum(-1).mean() or full < _LONE
    )
    if uneven:
        # The baseline is itself uneven: importance weights, or a posterior from `given`.
        k, full = max(k, pareto_k(weights[live])), weights.shape[-1]
    share = effective / full
    doubtful = (
        share < _STRONG and effective < (_FEWEST_HEAVY if k > _NO_VARIANCE else _FEWEST_STRONG)
    ) or (share < _SEVERE and effective < _FEWEST_SEVERE)
    sway = -influence[live] / baseline[live]
    level = ratios >= ratios.max() * (1 - _TIED)
    if doubtful and not uneven and not atom and effective >= _FEWEST_LEVEL:
        # Under CVaR no unseen draw can outweigh those seen, and the value is their plain mean.
        capped = weights[live][level].sum() > _LEVEL_SHARE * weights.sum()
        doubtful = not capped or pareto_k(sway, int(level.sum()) - 1) > _UNSETTLED
    doubtful |= share < _TILTED and k > _UNSETTLED
    # An adversary who can load the worst point would use a worse one, which no sample shows.
    doubtful |= (
        atom
        and ratios.max() > _LOADED
        and (ratios > ratios.max() / 2).sum() < _FEWEST_LOADED * len(weights)
    )
    doubtful |= live.sum() > _FEWEST_NO_MEAN and pareto_k(np.abs(sway)) > _NO_MEAN
    if not uneven and not atom and len(weights) == 1:
        doubtful |= has_no_mean(sway if u is None else -u[live])
    return Tail(layer, int(live.sum(-1).max()), effective, k, not doubtful)


def variance(influence: Array, chains: int) -> float:
    """The variance of a sum of centred terms that were drawn in this many chains, one after the
    other. A negative number of chains means that their order says nothing."""
    count = len(influence)
    if count < 2:
        return 0.0
    plain = float(influence @ influence) * count / (count - 1)
    steps = np.diff(influence)
    in_order = (steps >= 0).all() or (steps <= 0).all()
    if (
        chains < 0
        or count % chains
        or in_order
        or not influence[1:] @ influence[:-1] > _CORRELATED * plain / np.sqrt(count)
    ):
        return plain
    # Chains are not centred on their own means, so those that disagree count as correlated.
    series = influence.reshape(chains, -1)
    spectrum = np.abs(np.fft.rfft(series, 2 * series.shape[1])) ** 2
    covariances = np.fft.irfft(spectrum.sum(0))[: series.shape[1] // 2 * 2]
    # Geyer's (1992) estimate sums pairs of lags while they stay positive and falling.
    pairs = np.maximum(np.minimum.accumulate(covariances.reshape(-1, 2).sum(-1)), 0)
    return max(float(2 * pairs.sum() - covariances[0]), plain)


def critical(freedom: float) -> float:
    """Student's 97.5% point, by Cornish and Fisher's expansion. SciPy is slow to import."""
    z, freedom = 1.959964, max(freedom, 1)
    return 12.71 if freedom < 2 else z + 2.3723 / freedom + 2.8225 / freedom**2 + 4.0 / freedom**3
