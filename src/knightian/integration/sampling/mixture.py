"""A mixture of proposals in normal scores, whose parts keep to chosen sides of some planes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Numbers, Selection

# A steeper slope within a narrow piece would cost the normal's tail its digits.
STEEPEST = 3e4
# The aimed normal is worth at least this share of the whole, and this share of the points is
# spread equally over the components.
AIMED, _EQUAL = 0.02, 0.2
# A lone row's points are weighed so many at a time, which stay in the cache.
_TILE = 2**13
_ROUNDING = 1e-12
# A uniform number stays this far inside (0, 1), so that its quantile is finite.
_INSIDE = 1e-12
# A typical point is drawn at this score: central, but off a kink at the very centre.
_TYPICAL = 0.01


def _mirrored(low: Numbers, high: Numbers) -> tuple[Array, Array, Array]:
    """The log-chances below an interval's ends once it lies in the lower tail, where they are
    exact, and the sign that puts it there."""
    from scipy.special import log_ndtr

    sign = np.where(low > -high, -1.0, 1.0)
    return (
        log_ndtr(np.minimum(sign * low, sign * high)),
        log_ndtr(np.maximum(sign * low, sign * high)),
        sign,
    )


def log_chance(low: Numbers, high: Numbers) -> Array:
    """The log of a standard normal's chance of lying in an interval."""
    lower, upper, _ = _mirrored(low, high)
    return np.where(high > low, upper + np.log(-np.expm1(lower - upper)), -np.inf)


def _truncated(low: Array, high: Array, unit: Array) -> Array:
    from scipy.special import ndtri_exp

    lower, upper, sign = _mirrored(low, high)
    unit = np.where(sign > 0, unit, 1 - unit)
    return sign * ndtri_exp(np.logaddexp(lower + np.log1p(-unit), upper + np.log(unit)))


class Step(NamedTuple):
    """One orthonormal coordinate, which in each of some pieces is a truncated unit normal.

    The arrays have a row first. `edges` bound the pieces, and move by `lean` times the coordinates
    before this one, as in the simulator of Geweke, Hajivassiliou and Keane.
    """

    edges: Array
    centres: Array
    log_shares: Array
    lean: Array | None = None

    def draw(self, rows: Array, earlier: Array, unit: Array) -> Array:
        shares = np.exp(self.log_shares)
        ends = np.cumsum(shares, -1)
        piece = (ends[rows, :-1] < (unit * ends[rows, -1])[:, None]).sum(-1)
        unit = np.clip(1 - (ends[rows, piece] - unit) / shares[rows, piece], _INSIDE, 1 - _INSIDE)
        centre = self.centres[rows, piece]
        shift = 0.0 if self.lean is None else np.vecdot(earlier, self.lean[rows])
        low, high = (self.edges[rows, piece + i] + shift for i in (0, 1))
        return np.clip(centre + _truncated(low - centre, high - centre, unit), low, high)

    def log_ratio(self, earlier: Array, y: Array) -> Array:
        edges, centres = self.edges, self.centres
        if self.lean is not None:
            shift = np.vecdot(earlier, self.lean[:, None])
            low, high = edges[:, :1] + shift, edges[:, 1:] + shift
            own = centres * (y - centres / 2) - log_chance(low - centres, high - centres)
            return np.where((y >= low) & (y <= high), own, -np.inf)
        chances = log_chance(edges[:, :-1] - centres, edges[:, 1:] - centres)
        heights = self.log_shares - centres**2 / 2 - chances
        heights = np.where(self.log_shares > -np.inf, heights, -np.inf)
        found = np.full(y.shape, -np.inf)
        for i in range(centres.shape[1]):
            inside = (y >= edges[:, i, None]) & (y <= edges[:, i + 1, None])
            np.copyto(found, heights[:, i, None] + centres[:, i, None] * y, where=inside)
        return found


class Unless(NamedTuple):
    """A step for one of several causes of the same loss. Once one of its earlier `peers` has
    left its `calm` interval, there is no more to lose, and this coordinate is drawn as `idle`."""

    step: Step
    idle: Step
    peers: list[int]
    calm: Array

    def draw(self, rows: Array, earlier: Array, unit: Array) -> Array:
        spent = self._spent(earlier, self.calm[rows])
        found = np.empty(len(rows))
        for step, at in ((self.idle, spent), (self.step, ~spent)):
            found[at] = step.draw(rows[at], earlier[at], unit[at])
        return found

    def log_ratio(self, earlier: Array, y: Array) -> Array:
        spent = self._spent(earlier, self.calm[:, None])
        return np.where(spent, self.idle.log_ratio(earlier, y), self.step.log_ratio(earlier, y))

    def _spent(self, earlier: Array, calm: Array) -> Array:
        own = earlier[..., self.peers]
        return np.asarray(((own < calm[..., 0]) | (own > calm[..., 1])).any(-1))


class Component(NamedTuple):
    """For each row, the normal `mean` + `root`·e, with a symmetric root. Along the orthonormal
    `basis` it gives way to `steps`, and there the mean is 0 and the root does nothing."""

    mean: Array
    root: Array | None = None
    basis: Array = EMPTY
    steps: Sequence[Step | Unless] = ()

    def draw(self, rows: Array, scores: Array) -> Array:
        """A point for each of these rows, from standard normal scores."""
        from scipy.special import ndtr

        def times(x: Array, matrices: Array) -> Array:
            if len(matrices) == 1:
                return x @ matrices[0]
            # Rows come in order, and each one's points share its matrix.
            place = np.arange(len(rows)) - np.searchsorted(rows, rows)
            padded = np.zeros((len(matrices), place.max() + 1, x.shape[1]))
            padded[rows, place] = x
            return (padded @ matrices)[rows, place]

        count = len(self.steps)
        if count:
            # A net is most even along its own axes, so those are the ones that the steps take.
            y, unit = np.zeros((len(rows), count)), ndtr(scores[:, :count])
            for j, step in enumerate(self.steps):
                y[:, j] = step.draw(rows, y[:, :j], unit[:, j])
            scores = times(np.c_[y, scores[:, count:]], self.basis)
        scores = scores if self.root is None else times(scores, self.root)
        return scores + self.mean[rows % len(self.mean)]

    def log_ratio(self, scores: Array) -> Array:
        """The log of its density over the baseline's, at scores of shape (rows, points, d)."""
        mean, root = self.mean[:, None], self.root
        if root is None:
            found = (scores @ mean.mT)[..., 0] - np.vecdot(mean, mean) / 2
        else:
            own = (scores - mean) @ np.linalg.inv(root)
            found = (np.vecdot(scores, scores) - np.vecdot(own, own)) / 2
            found -= np.linalg.slogdet(root)[1][:, None]
        if self.steps and scores.size:
            y = self.basis[:, : len(self.steps)] @ scores.mT
            for j, step in enumerate(self.steps):
                found += step.log_ratio(y[:, :j].mT, y[:, j])
        return found

    def held(self, scores: Array) -> Selection:
        """Which points of a lone row lie in its first piece. Where that is rare, few need more."""
        first = self.steps[0] if self.steps else None
        if len(scores) > 1 or not isinstance(first, Step) or first.edges.shape != (1, 2):
            return slice(None)
        y, (low, high) = scores[0] @ self.basis[0, 0], first.edges[0]
        slack = _ROUNDING * (1 + np.abs(y))
        return np.flatnonzero((y >= low - slack) & (y <= high + slack))

    def standard(self, scores: Array) -> Array:
        """Scores of shape (rows, points, d) in the coordinates that make this normal standard."""
        own = scores - self.mean[:, None]
        return own if self.root is None else own @ np.linalg.inv(self.root)

    def within(self, frame: "Component | None") -> "Component":
        """This normal in the standard coordinates of another."""
        if frame is None:
            return self
        identity = np.eye(self.mean.shape[-1])[None]
        root = identity if self.root is None else self.root
        root = root if frame.root is None else root @ np.linalg.inv(frame.root)
        variances, axes = np.linalg.eigh(root.mT @ root)
        root = (axes * np.sqrt(variances)[:, None]) @ axes.mT
        return Component(frame.standard(self.mean[:, None])[:, 0], root)

    def centre(self, count: int) -> Array:
        """A typical point in each row."""
        return self.draw(np.arange(count), np.full((count, self.mean.shape[-1]), _TYPICAL))


class Shift(Component):
    """A normal that is the worst case itself, because the utility is straight in the scores. The
    integral then has one dimension, along the mean."""


class Framed(NamedTuple):
    """A component in the standard coordinates of another normal."""

    component: Component
    frame: Component

    def draw(self, rows: Array, scores: Array) -> Array:
        return self.frame.draw(rows, self.component.draw(rows, scores))

    def log_ratio(self, scores: Array) -> Array:
        own = self.component.log_ratio(self.frame.standard(scores))
        return own + self.frame.log_ratio(scores)


class Mixture(NamedTuple):
    components: Sequence[Component | Framed]
    shares: Array

    def draw(self, choices: Array, scores: Array) -> Array:
        """Points from scores of shape (rows, points, d), each with a number in (0, 1)."""
        part = np.searchsorted(np.cumsum(self.shares)[:-1], choices)
        found = np.empty(scores.shape)
        for number, component in enumerate(self.components):
            if len((at := np.nonzero(part == number))[0]):
                found[at] = component.draw(at[0], scores[at])
        return found

    def log_ratio(self, scores: Array) -> Array:
        found = np.full(scores.shape[:2], -np.inf)
        step = _TILE if len(scores) == 1 else scores.shape[1]
        for start in range(0, scores.shape[1], step):
            tile, own = scores[:, start : start + step], found[:, start : start + step]
            for component, share in zip(self.components, self.shares, strict=True):
                at = component.held(tile) if isinstance(component, Component) else slice(None)
                logs = component.log_ratio(tile[:, at]) + np.log(share)
                own[:, at] = np.logaddexp(own[:, at], logs)
        return found


def mixed(
    components: Sequence[Component | Framed], worth: Sequence[float], aimed: Component | None
) -> Mixture:
    """`worth` is each component's share of the integral, and `aimed` stands for the rest.

    Points go by the square roots of those, and some equally, which leaves enough for a worth that
    was misjudged.
    """
    if aimed is not None:
        components, worth = [aimed, *components], [max(1 - sum(worth), AIMED), *worth]
    roots = np.sqrt(worth)
    return Mixture(components, (1 - _EQUAL) * roots / roots.sum() + _EQUAL / len(roots))
