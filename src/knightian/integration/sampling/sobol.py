"""Scrambled Sobol points from the baseline and a proposal, and seeded draws for simulators.

This is defensive importance sampling: half of the points stay with the baseline, so no weight can
be large however poor the proposal is.
"""

import math
from functools import lru_cache

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.integration.points import Points, Task
from knightian.integration.product import multiply, place_by_quantile, slots
from knightian.integration.sampling.landscape import unit
from knightian.integration.sampling.mixture import Component, Mixture, Shift
from knightian.model.marginals import Marginal

# A net's digits: SciPy's default, which fits 32-bit integers and reaches six spreads out.
_BITS = 30
# A mixing share that is fitted to fewer points than this has a bias, which is the same in every row
# and so never averages out. Small replicates are pooled for it.
_FEWEST_MIXED = 64
# Nets that are kept, since every block of a layer uses the same one.
_KEPT_NETS = 8
# The mixing share takes a few Newton steps from a half. Its tilt stays well inside ±1, where a
# weight would have no bound.
_SHARE_STEPS, _MOST_TILT = 4, 0.7


@lru_cache(_KEPT_NETS)
def _net(size: int, dimensions: int, seed: int) -> Array:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, bits=_BITS, rng=seed)
    return (engine.random_base2(max(size - 1, 0).bit_length())[:size] * 2**_BITS).astype(np.uint32)


class SobolSource:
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
) -> tuple[Points, SobolSource]:
    """About `size` points for each row, and their source."""
    source = SobolSource(task, size, replicates, proposal)
    points = multiply(task, source)
    if points.replicate is not None:
        points.replicate = points.replicate[0] % source.copies // 2
    return points, source
