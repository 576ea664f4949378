"""The points that stand for one coordinate of a shock. Every state and action shares a rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from knightian.backend import Array
from knightian.integration.crossings import crossings
from knightian.integration.transforms import NODES, Panels, Transform, transform
from knightian.model.marginals import Marginal

# On the transform, where 2.75 is eight standard deviations of a normal variable.
_EDGES = (-2.75, -1.8, -0.9, 0.0, 0.9, 1.8, 2.75)
# And this is as near to the end of a support as it goes.
_END = 40.0
# A further panel reaches about twice as far.
_STRIDE = 0.7
# Against halves, a kink's error too often looks the same by chance.
_CHECKED_PARTS = 3
# The orders of Gauss–Hermite that a coordinate tries before it takes panels.
ORDERS = (5, 9, 0)
# How far out the transform goes: a value, and a count.
_REACH = (1e100, 1e15)
# A count with up to this many values is summed whole, and a longer one until its chances fall
# below this log-weight.
WHOLE, _NEGLIGIBLE = 256, -34.0
MOST_VALUES = 2**20
# Panels are not split below this width, which is about the precision of a cut.
_NARROWEST = 1e-10
# A panel this many times better than the worst is not split. If all together show less than one
# such part of what is allowed, every one is.
_ERROR_RATIO, _UNEXPLAINED = 100, 4
# The values summed one by one widen by one such part at a time, up to so many spreads past `WHOLE`.
# A heavy tail would otherwise never end.
_MOST_SPREADS, _WIDENING_PARTS = 8, 4


class Cuts(NamedTuple):
    """Functions of some rows and a value in each, which cross zero at the kinks and jumps."""

    gaps: Callable[[Array, Array], Array]
    rows: int
    precision: float


class TooManyValuesError(Exception):
    """A count spreads over more values than can be summed."""


@dataclass(frozen=True)
class Rule:
    """Gauss–Hermite of this `order` in the normal score, or with order 0, Lobatto's panels between
    these `edges` on the transform. A count is summed as far out as the outer edges."""

    order: int = 0
    edges: tuple[float, ...] = _EDGES
    count: bool = False
    # Into how many parts each panel is divided, after it has been cut at any kinks.
    parts: int = 1

    def finer(self) -> "Rule":
        """The rule to check this one against: a panel further out, and each one divided."""
        edges = self.edges[0] - _STRIDE, *self.edges, self.edges[-1] + _STRIDE
        return Rule(0, edges, self.count, 1 if self.order else _CHECKED_PARTS)

    def improved(self, errors: Array, allowed: float) -> "Rule":
        """`errors` are those below the edges, in each panel, and above the edges."""
        if self.order:
            return replace(self, order=ORDERS[ORDERS.index(self.order) + 1])
        marked = errors > min(allowed / len(errors), errors.max() / 2)
        marked &= errors > errors.max() / _ERROR_RATIO
        marked |= errors.sum() < allowed / _UNEXPLAINED  # The error is not in any one place.
        edges = np.array(self.edges)
        split = marked[1:-1] & (np.diff(edges) > _NARROWEST) & (not self.count)
        middles = (edges[1:] / 2 + edges[:-1] / 2)[split]
        further = (edges[[0, -1]] + [-_STRIDE, _STRIDE])[marked[[0, -1]]]
        return replace(self, edges=tuple(np.sort(np.r_[edges, middles, further])))

    def to_ends(self, below: bool, above: bool) -> "Rule":
        """Panels, with one more that reaches to each of these ends of the support."""
        return Rule(0, (*[-_END] * int(below), *self.edges, *[_END] * int(above)))

    def shifted(self, share: float) -> "Rule":
        """Panels about as fine as these, with other points."""
        edges = np.array(self.edges)
        moved = edges[:-1] + share * np.diff(edges)
        return self if self.count else Rule(0, tuple(np.unique([edges[0], *moved, edges[-1]])))

    def points(self, marginal: Marginal, cuts: Cuts | None) -> tuple[Array, Array, Array]:
        """The values, their log-weights, and their places on the transform, a row for each law."""
        unit = replace(marginal, loc=np.zeros(1), scale=np.ones(1))
        if self.order and not self.count:
            scores, weights = hermite_e.hermegauss(self.order)
            return marginal.value(unit.quantile(scores[None])), np.log(weights)[None], scores[None]
        count = max(map(len, (unit.loc, *unit.shapes)))
        mapped = transform(unit, count, _REACH)
        if self.count:
            z, logw, places = self._summed(unit, mapped)
            return marginal.value(z), logw, places
        edges = np.clip(self.edges, mapped.limits[:, :1], mapped.limits[:, 1:])
        if cuts is not None:
            edges = _cut(marginal, mapped, edges, cuts)
        if self.parts > 1:
            inner = (
                edges[:, :-1, None] + np.diff(edges)[..., None] * np.arange(self.parts) / self.parts
            )
            edges = np.hstack([inner.reshape(len(edges), -1), edges[:, -1:]])
        rows = (np.arange(len(edges)) % count).repeat(edges.shape[1] - 1)
        low, high = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        nodes = mapped.nodes(Panels(rows, low, high))
        logw = np.where((high > low)[:, None], nodes.logw, -np.inf).reshape(len(edges), -1)
        places = (edges[:, 1:] / 2 + edges[:, :-1] / 2).repeat(NODES, 1)
        return marginal.value(nodes.x.reshape(logw.shape)), logw, places

    def _summed(self, unit: Marginal, mapped: Transform) -> tuple[Array, Array, Array]:
        support = np.hstack([mapped.low, mapped.high])
        ends, outward = support, np.array([-1, 1])
        inner = np.zeros_like(support)
        if not (np.diff(support) < WHOLE).all():
            inner = np.ceil(mapped.spread * np.sinh(_EDGES[-1]))
            while True:
                ends = np.clip(mapped.centre + outward * inner, support[:, :1], support[:, 1:])
                heavy = (unit.log_density(ends) > _NEGLIGIBLE) & (ends != support)
                if not (heavy & (inner < WHOLE + _MOST_SPREADS * mapped.spread)).any():
                    break
                inner = np.ceil(inner * (1 + heavy / _WIDENING_PARTS))
            further = np.sinh(np.abs([self.edges[0], self.edges[-1]])) / np.sinh(_EDGES[-1])
            ends = np.clip(
                mapped.centre + outward * np.ceil(inner * further), *support.T[..., None]
            )
        if not (width := np.diff(ends).max()) < MOST_VALUES:
            raise TooManyValuesError
        z = ends[:, :1] + np.arange(width + 1)
        logw = np.where(z <= ends[:, 1:], unit.log_density(z), -np.inf)
        reach = np.where(z < mapped.centre, inner[..., :1], inner[..., -1:])
        places = np.arcsinh(
            (z - mapped.centre) / np.where(reach, reach, np.inf) * np.sinh(_EDGES[-1])
        )
        return np.minimum(z, ends[:, 1:]), logw, places


def _cut(marginal: Marginal, mapped: Transform, edges: Array, cuts: Cuts) -> Array:
    """Each row's edges, with one more at each of its kinks and jumps."""

    def along(rows: Array, s: Array) -> Array:
        z = mapped.at(s[:, None], rows % len(edges))
        return cuts.gaps(rows, marginal.take(rows).value(z)[:, 0])

    every = np.broadcast_to(edges, (cuts.rows, edges.shape[1]))
    scanned = np.unique(np.linspace(0, edges.shape[1] - 1, len(_EDGES)).astype(int))
    found = crossings(along, every[:, scanned], cuts.precision)
    if not len(found.line):
        return edges
    order = np.argsort(found.line, kind="stable")
    rows, places = found.line[order], found.place[order]
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
    extra = every[:, -1:].repeat(rank.max() + 1, 1)
    extra[rows, rank] = places
    return np.sort(np.hstack([every, extra]))
