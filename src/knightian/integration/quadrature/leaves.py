"""A tree's leaves as they stand, tilted."""

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import normalise
from knightian.integration.points import IMPOSSIBLE, Points, size_of
from knightian.integration.quadrature.tree import Tree

# Beside its weight, a point's share of the scale counts for this much in whether it is kept.
_FELT = 1e-3
# Beyond this many leaves, it pays to ask whether the tree is only following rounding.
_SUSPECT = 4000
# Rounding is measured under the prior, whose scenarios may be nothing like the posterior's. So with
# evidence it excuses at most this share of the value.
_HALF_DIGITS = 1e-8
# The relative rounding of a double. An error within so many times its noise is not worth a split.
ROUNDING, ABOVE_NOISE = 2e-16, 4


class Leaves:
    """The living leaves, padded to one row each, and their tilt under every decision."""

    def __init__(self, tree: Tree) -> None:
        self.tree, task = tree, tree.task
        leaves, nodes = tree.living(), tree.levels[-1].nodes
        self.operator = task.doubt.operator()
        self.leaves = self.node = self.row = self.place = leaves
        self.u, logw = np.zeros((1, task.count, 1)), np.full((task.count, 1), -np.inf)
        inner = np.zeros(logw.shape)
        if len(leaves):
            leaves = leaves[np.argsort(nodes["row"][tree.leaves["node"][leaves]], kind="stable")]
            self.leaves, self.node = leaves, tree.leaves["node"][leaves]
            self.row = nodes["row"][self.node]
            counts = np.bincount(self.row, minlength=task.count)
            self.place = np.arange(len(leaves)) - (np.cumsum(counts) - counts)[self.row]
            u, own = (
                tree.leaves["u"][leaves],
                nodes["logw"][self.node] + tree.leaves["log_mass"][leaves],
            )
            logw, inner = self._padded(own, -np.inf), self._padded(tree.leaves["scale"][leaves], 0)
            self.u = np.moveaxis(self._padded(u, 0), -1, 0)
        # Overflow far out is no evidence of anything: the probes judge those tails.
        faulty = ~np.isfinite(self.u).all(0)
        if faulty.any():
            genuine = (self.u[0] == -np.inf) & (tree.ruin is not None)
            possible = normalise(logw)[0] > IMPOSSIBLE
            self.ruined = ((self.u[0] == -np.inf) & possible | genuine & (logw > -np.inf)).any(-1)
            self.undefined = (~(self.u[0] < np.inf) & possible).any(-1)
            logw = np.where(faulty & ~possible, -np.inf, logw)
            self.u = np.where(faulty, 0.0, self.u)
        else:
            self.ruined = self.undefined = np.zeros(task.count, bool)
        # The caller's own pass over these points reports the NaN, with its scenario.
        tree.failed |= self.undefined
        self.logp, self.log_mass = normalise(logw)
        self.logp[self.log_mass == -np.inf, 0] = 0.0
        self.rows = self.operator.rows(self.u, self.logp)
        floor = self.operator.kernel.reaches_worst
        sizes = size_of(self.u, self.logp, self.rows, not floor and not task.doubt.trusting)
        sizes += (np.exp(self.logp) * np.where(np.isfinite(inner), inner, 0)).sum(-1)
        # The first decision may run no risk in a row where another does.
        self.scale, self.scales = sizes[0], np.fmax(sizes[0], sizes)

    @property
    def rounding(self) -> float:
        """That of the utility, or 0 while the tree is small."""
        features = self.tree.task.features
        if features is None or len(self.leaves) <= _SUSPECT:
            return 0.0
        most = _HALF_DIGITS * np.abs(self.rows.value).min()
        return min(features.rounding, most if features.problem.layers.evidence else np.inf)

    def _padded(self, values: Array, fill: float) -> Array:
        padded = np.full(
            (self.tree.task.count, self.place.max() + 1, *values.shape[1:]), fill, float
        )
        padded[self.row, self.place] = values
        return padded

    def points(self, negligible: Numbers) -> Points:
        """The leaves with more weight than `negligible` under the baseline or any worst case."""
        tree, count = self.tree, self.tree.task.count
        names = [name for variable in tree.task.variables for name in variable.names]
        values = self.rows.value[..., 0]
        if not len(self.leaves):
            columns = dict.fromkeys(names, np.zeros(self.logp.shape))
            return Points(columns, self.logp, self.log_mass, values=values, scale=self.scale)
        importance = (
            np.exp(self.logp) + self.rows.weights.max(0) + self.operator.kernel.reaches_worst
        )
        # A point of little weight may still carry a huge utility.
        size = np.abs(self.u - self.rows.value).max(0) / (self.scale[:, None] + 1e-300)
        felt = np.fmax(importance, np.exp(self.logp) * size * _FELT)
        kept = ((felt >= negligible) & (self.logp > -np.inf))[self.row, self.place]
        kept = np.flatnonzero(kept | (self.ruined | self.undefined)[self.row])
        kept = kept if len(kept) else np.zeros(1, np.intp)
        if count == 1 and tree.levels[0].panels.count:
            # In order of the first variable, so that a block's θ are alike and plots are easy.
            first = tree.gather(len(tree.levels), self.node[kept], names[:1])[names[0]]
            kept = kept[np.argsort(first.reshape(len(kept), -1)[:, 0], kind="stable")]
        counts = np.bincount(self.row[kept], minlength=count)[:, None]
        place = np.arange(counts.max())
        # Padding repeats a real scenario, so that the utility is defined there.
        index = np.cumsum(counts, 0) - counts + np.where(place < counts, place, 0)
        leaves = kept[np.minimum(index, len(kept) - 1)]
        at, nodes, draws = (self.row[leaves], self.place[leaves]), self.node[leaves], []
        logp = normalise(np.where(place < np.maximum(counts, 1), self.logp[at], -np.inf))[0]
        logp[counts[:, 0] == 0, 0] = 0.0
        flat = tree.gather(len(tree.levels), nodes.ravel(), names)
        for level in reversed(tree.levels):
            if level.chains:
                draws.append((level.nodes["place"][nodes], level.chains))
            nodes = level.nodes["parent"][nodes]
        columns = {name: a.reshape(*logp.shape, *a.shape[1:]) for name, a in flat.items()}
        return Points(
            columns,
            logp,
            self.log_mass,
            draws,
            values=values,
            scale=self.scale,
            importance=importance[at],
        )
