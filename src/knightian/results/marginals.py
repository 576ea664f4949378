"""Each variable on its own, under the baseline and under the worst case."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.model.functions import Columns
from knightian.objective.passes import GOLDEN
from knightian.rules.signals import is_label

INTERVAL = (0.05, 0.95)
# A quantile is smoothed over these normal scores, which span several nodes, and may move this far.
_NEARBY, _LEEWAY = np.linspace(-0.35, 0.35, 141), 0.06
# The rounding in a running sum of weights: by which a share counts as reached, and a move as none.
_REACHED, _UNMOVED = 1e-12, 1e-13


class Sample(NamedTuple):
    """Scenarios along the first axis, with their weights under the baseline and the worst case."""

    columns: Columns
    baseline: Array
    worst: Array

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        columns = {k: np.concatenate([p.columns[k] for p in parts]) for k in parts[0].columns}
        return cls(columns, *(np.concatenate([part[i] for part in parts]) for i in (1, 2)))


def stratified(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Positions in proportion to the weights. Even steps would keep time with a grid's rows, and
    independent ones would add noise."""
    cumulative = np.cumsum(weights)
    marks = (
        (np.arange(count) + (rng.random() + GOLDEN * np.arange(count)) % 1) / count * cumulative[-1]
    )
    return np.minimum(np.searchsorted(cumulative, marks, "right"), np.flatnonzero(weights)[-1])


def thinned(columns: Columns, baseline: Array, worst: Array, most: int | None) -> Sample:
    """A block's scenarios, or its share of `most` that stand for both sets of weights at once.

    The weights have the shape (θ, x), and the columns broadcast against that.
    """
    shape, baseline, worst = baseline.shape, baseline.ravel(), worst.ravel()
    blend = (baseline + worst) / 2
    chosen, factor = np.flatnonzero(blend > 0), 1.0
    if most is not None and len(chosen):
        count = int(np.ceil(most * blend.sum()))
        picks = stratified(blend, count, np.random.default_rng(len(chosen)))
        chosen, repeats = np.unique(picks, return_counts=True)
        factor = repeats / count * blend.sum() / blend[chosen]
    row, place = np.unravel_index(chosen, shape)
    own = {name: a[row % len(a), place % a.shape[1]] for name, a in columns.items()}
    return Sample(own, baseline[chosen] * factor, worst[chosen] * factor)


def weighted_sum(values: Array, weights: Array) -> Array:
    """Σ weights·values over (θ, x), where the values may have length 1 along either axis."""
    shared = tuple(axis for axis in (0, 1) if values.shape[axis] == 1)
    weights = weights.sum(shared, keepdims=True).ravel()
    flat = values.reshape(len(weights), -1)
    total = weights @ flat
    if not np.isfinite(total).all():  # Padding has no weight, and may hold anything.
        total = weights[weights > 0] @ flat[weights > 0]
    return total.reshape(values.shape[2:])


def weighted_sums(columns: Columns, baseline: Array, worst: Array) -> dict[str, Array]:
    return {
        k: np.array([weighted_sum(a, w) for w in (baseline, worst)]) for k, a in columns.items()
    }


def added_up(blocks: Sequence[Columns], names: Iterable[str]) -> dict[str, Array]:
    """The `weighted_sums` of all the blocks together."""
    return {name: reduce(np.add, (own[name] for own in blocks)) for name in names}


@dataclass(frozen=True, eq=False)
class Marginal:
    """One number or label of the model. Pairs are (baseline, worst case).

    Attributes:
        title: what a reader would call it.
        values: its distinct values, in order.
        weights: their chances.
        kind: as in the pilot run. A "continuous" variable's values stand for those between them.
        exact_means: from every scenario, where `values` came from only some. They are
            infinite or NaN where a heavy tail leaves none.
        errors: those of the means, at about 95%. A label's chance has none.
    """

    name: str
    title: str
    layer: str
    values: Array
    weights: Array
    kind: str
    exact_means: Array | None
    errors: Array | tuple[float, float] = (np.nan, np.nan)

    @property
    def labelled(self) -> bool:
        return is_label(self.values)

    @cached_property
    def _gainer(self) -> int:
        return int((self.weights[1] - self.weights[0]).argmax())

    @property
    def level(self) -> Any:
        """For a label, the value that gains the most weight. Its chance stands in for the mean."""
        return self.values[self._gainer] if self.labelled else None

    @property
    def has_means(self) -> bool:
        return bool(np.isfinite(self.means).all())

    @property
    def means(self) -> Array:
        if self.labelled:
            return self.weights[:, self._gainer]
        return self.weights @ self.values if self.exact_means is None else self.exact_means

    @property
    def centres(self) -> Array:
        """The means, or the medians where there are none."""
        centres = self.means if self.has_means else self.quantiles([0.5])[:, 0]
        return np.where(np.isfinite(centres), centres, np.nan)

    def quantiles(self, shares: Any) -> Array:
        if self.labelled:
            return np.full((2, len(shares)), np.nan)
        totals = np.cumsum(self.weights, -1)
        if self.kind == "continuous":
            return np.array([_smoothed(shares, t, self.values) for t in totals - self.weights / 2])
        places = [np.searchsorted(t, np.asarray(shares) - _REACHED) for t in totals]
        return self.values[np.minimum(places, len(self.values) - 1)]

    @cached_property
    def shift(self) -> float:
        """The earth mover's distance, in baseline standard deviations. For a plain move that is
        the change in the mean, but it also sees a change in spread."""
        if not self.has_means:
            # Without means there is no such distance, so the quantiles' typical move stands in.
            moves = np.diff(self.quantiles(np.linspace(*INTERVAL)), axis=0)
            return float(np.abs(moves).mean() / self.deviation) if self.deviation > 0 else 0.0
        distance = abs(self.means[1] - self.means[0])
        if not self.labelled:
            moved = np.abs(np.cumsum(self.weights[1] - self.weights[0])[:-1])
            # Past the last of the mass the sum holds only rounding, and nodes are far apart.
            distance = max(
                distance, moved[moved > _UNMOVED] @ np.diff(self.values)[moved > _UNMOVED]
            )
        return float(distance / self.deviation) if self.deviation > 0 else 0.0

    @cached_property
    def deviation(self) -> float:
        """The standard deviation under the baseline. Without a mean, it is half the range that
        would span two of a normal's."""
        mean = self.means[0]
        if not self.has_means:
            return float(np.ptp(self.quantiles([0.16, 0.84])[0]) / 2)
        if len(self.values) == 1:
            return 0.0
        if self.labelled:
            return float(np.sqrt(mean * (1 - mean)))
        return float(np.linalg.norm(np.sqrt(self.weights[0]) * (self.values - mean)))


def _smoothed(shares: Any, totals: Array, values: Array) -> Array:
    """Where many θ have nearly the same nodes, the pooled distribution rises in steps. A parabola
    through the quantiles nearby, in normal scores, takes those out."""
    from scipy.special import ndtr, ndtri

    scores = ndtri(np.asarray(shares, float))
    nearby = np.interp(ndtr(scores + _NEARBY[:, None]), totals, values)
    limits = np.interp(ndtr(scores + np.array([[-_LEEWAY], [_LEEWAY]])), totals, values)
    taper = np.cos(np.pi / 2 * _NEARBY / _NEARBY[-1])
    return np.clip(np.polynomial.polynomial.polyfit(_NEARBY, nearby, 2, w=taper)[0], *limits)


def parts(
    name: str, values: Array, labels: Sequence[Sequence[Any] | None] = (), first: int = 0
) -> Iterator[tuple[str, Array]]:
    """A column's scalar components, each with its title. Scenarios are along the first axis. The
    others have these `labels`, or are numbered from `first`."""
    shape = values.shape[1:]
    if not shape:
        yield name, values
        return
    axes = [own or range(first, first + n) for n, own in zip_longest(shape, labels)]
    for place, column in zip(product(*axes), values.reshape(len(values), -1).T, strict=True):
        yield f"{name}[{','.join(map(str, place))}]", column


def tally(values: Array, sample: Sample) -> tuple[Array, Array]:
    """The distinct values, and their chances under the baseline and the worst case."""
    if is_label(values):
        try:
            codes, distinct = pd.factorize(values, use_na_sentinel=False)
        except TypeError:  # Objects that cannot be hashed are told apart by how they print.
            codes, distinct = pd.factorize(np.array(list(map(str, values)), object))
    else:
        distinct, codes = np.unique(values.astype(float), return_inverse=True)
    weights = np.array([np.bincount(codes, w, len(distinct)) for w in sample[1:]])
    return distinct, weights / weights.sum(-1, keepdims=True)


def ranking(marginals: Sequence[Marginal]) -> pd.DataFrame:
    """The rows of `WorstCase.to_frame`."""
    columns = ["layer", "level"]
    columns += [f"{w}_{x}" for w in ("baseline", "worst") for x in ("mean", "low", "high")]
    rows = [
        (
            m.layer,
            m.level,
            *np.column_stack([m.means, m.quantiles(INTERVAL)]).ravel(),
            m.shift,
            *m.errors,
        )
        for m in marginals
    ]
    names = pd.Index([m.name for m in marginals], name="variable")
    return pd.DataFrame(rows, names, [*columns, "shift", "baseline_error", "worst_error"])
