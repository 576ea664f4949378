"""How a layer's points fall into the groups that each of its levels tilts."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts.regression import COLLINEAR, Regression
from knightian.doubts.tilt import normalise

# A feature that varies by less than this share of its size within a group is constant there.
_CONSTANT = 1e-12


class Tier(NamedTuple):
    """One level, over points of the shape (rows, points). Either axis may have length 1.

    Attributes:
        members: which of the level's members each point belongs to, within its row. Points of one
            member also share a member in every level outside it.
        kept: along a last axis, the functions whose means the adversary must keep.
        terms, places: if the members are draws whose values never repeat, the functions of the
            level's names on which their values are regressed, as in `Regression`.
        positions: those names' standardised values, if the fit is to be tested.
    """

    members: Array
    kept: Array | None = None
    terms: Array | None = None
    places: Array | None = None
    positions: Array | None = None


class Layout:
    """A level's members in their groups. They lie along a last axis, and `padded` lays them out as
    (groups, members). `points` holds a point of each, counted through all the rows."""

    def __init__(self, group: Array, points: Array) -> None:
        self.group, self.count, self.points = group, group.max() + 1, points

    @cached_property
    def places(self) -> tuple[Array, Array] | None:
        """The member at each padded place, and the reverse. `None` if a reshape will do."""
        counts, group = np.bincount(self.group), self.group
        if counts.min() == counts.max() and (group[1:] >= group[:-1]).all():
            return None
        order, starts = np.argsort(group, kind="stable"), np.cumsum(counts) - counts
        places = np.empty(len(group), np.intp)
        places[order] = np.arange(len(group)) - starts[group[order]] + counts.max() * group[order]
        members = order[starts].repeat(counts.max())
        members[places] = np.arange(len(group))
        return members, places

    def padded(self, values: Array, axis: int = -1) -> Array:
        axis %= values.ndim
        own = values if self.places is None else values.take(self.places[0], axis)
        return own.reshape(*values.shape[:axis], self.count, -1, *values.shape[axis + 1 :])

    def unpadded(self, values: Array) -> Array:
        flat = values.reshape(*values.shape[:-2], -1)
        return flat if self.places is None else flat.take(self.places[1], -1)


class Groups:
    """A level's layout, with the baseline's chances within each group."""

    def __init__(self, layout: Layout, log_mass: Array, tier: Tier, width: int) -> None:
        self._layout, self._tier, self._width = layout, tier, width
        self.group, self.count = layout.group, layout.count
        self.padded, self.unpadded = layout.padded, layout.unpadded
        if layout.places is None:
            logp, self.log_mass = normalise(layout.padded(log_mass))
            self._logp = logp.ravel()
        else:
            peak = np.full(self.count, -np.finfo(float).max)
            np.maximum.at(peak, self.group, log_mass)
            mass = np.bincount(self.group, np.exp(log_mass - peak[self.group]))
            self.log_mass = peak + np.log(mass)
            self._logp = log_mass - np.where(mass > 0, self.log_mass, 0.0)[self.group]
        self.chances = np.exp(self._logp)

    @cached_property
    def logp(self) -> Array:
        """Padded. A group that cannot happen is given one member, to be a distribution."""
        logp = self.padded(self._logp).copy()
        if self._layout.places is not None:
            logp[np.arange(logp.shape[1]) >= np.bincount(self.group)[:, None]] = -np.inf
        logp[self.log_mass == -np.inf, 0] = 0.0
        return logp

    @cached_property
    def p(self) -> Array:
        return np.exp(self.logp)

    def _summing(self, weights: Array) -> Any:
        from scipy import sparse

        size = len(self.group)
        return sparse.csc_array((weights, self.group, np.arange(size + 1)), (self.count, size))

    @cached_property
    def averaging(self) -> Any:
        """The matrix that takes the members' values to their groups' means."""
        return self._summing(self.chances)

    @cached_property
    def alone(self) -> bool:
        """Whether each member is a group, in the same place, as draws that never repeat are."""
        return np.array_equal(self.group, np.arange(self.count))

    def sums(self, weights: Array, slopes: Any) -> Array:
        """Σ weights·slopes in each group. The weights are padded, and the members' slopes are the
        rows of a matrix, which may be sparse."""
        sums = self._summing(self.unpadded(weights)) @ slopes
        return sums if isinstance(sums, np.ndarray) else sums.toarray()

    def _of_members(self, features: Array) -> Array:
        if features.shape[:2] == (1, len(self.group)) and self._width == len(self.group):
            return features[0]
        row, place = np.divmod(self._layout.points, self._width)
        return features[row % len(features), place % features.shape[1]]

    @cached_property
    def kept(self) -> Array | None:
        """Padded, and orthonormal within each group."""
        if self._tier.kept is None:
            return None
        centred, whitening = whitened(self.padded(self._of_members(self._tier.kept), 0), self.p)
        return centred @ whitening

    @cached_property
    def regression(self) -> Regression | None:
        if self._tier.terms is None or self._tier.places is None:
            return None
        terms, places = map(self._of_members, (self._tier.terms, self._tier.places))
        return Regression(self.group, self.chances, terms, places)

    def fitted(self, values: Array) -> Array:
        """The members' values as the adversary sees them, a row for each candidate. Where the fit
        is tested, that is with as much of the residuals as it has missed."""
        if self.regression is None:
            return values
        mean = (self.averaging @ values.T).T[:, self.group]
        fitted = mean + self.regression.projected(self.chances * (values - mean))
        if self._tier.positions is None:
            return fitted
        share = self.regression.missed(self._of_members(self._tier.positions), (values - fitted)[0])
        return fitted + np.sqrt(share) * (values - fitted)


def whitened(features: Array, p: Array) -> tuple[Array, Array]:
    """Features of the shape (groups, members, k) less their means, and the matrices that make them
    orthonormal under p. What is constant, or repeats other features, goes to 0."""
    weights = p[..., None]
    features = np.where(np.isfinite(features), features, 0.0)
    mean = weights.mT @ features
    centred = features - mean
    covariance = (weights * centred).mT @ centred
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    units = np.where(sd > _CONSTANT * np.abs(mean[..., 0, :]), 1 / sd, 0.0)[..., None]
    variances, axes = np.linalg.eigh(covariance * units * units.mT)
    real = variances > COLLINEAR * np.maximum(variances[..., -1:], 1)
    return centred, units * axes * np.where(real, variances**-0.5, 0.0)[..., None, :]


class Nesting:
    """A layer's tiers, outermost first. In the last, each point is a member."""

    def __init__(self, tiers: Sequence[Tier]) -> None:
        self.tiers = tuple(tiers)
        self.rows = max(len(a) for tier in tiers for a in tier if a is not None)
        self._last: tuple[Array, int, list[Groups]] | None = None
        self._layouts: dict[int, list[Layout]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Nesting, (self.tiers,)

    def row(self, i: int) -> "Nesting":
        return Nesting(
            [Tier._make(a if a is None else a[[i % len(a)]] for a in own) for own in self.tiers]
        )

    def groups(self, logp: Array, rows: int) -> list[Groups]:
        """Each tier's, with the rows end to end. The outermost groups are the rows."""
        last = self._last
        if last is None or last[0] is not logp or last[1] != rows:
            last = self._last = logp, rows, self._groups(logp, rows)
        return last[2]

    def _groups(self, logp: Array, rows: int) -> list[Groups]:
        width, found = logp.shape[-1], []
        if rows not in self._layouts:
            self._layouts[rows] = list(self._laid_out(rows, width))
        log_mass = np.broadcast_to(logp, (rows, width)).ravel()
        for tier, layout in zip(self.tiers[::-1], self._layouts[rows], strict=True):
            found.append(Groups(layout, log_mass, tier, width))
            log_mass = found[-1].log_mass
        return found[::-1]

    def _laid_out(self, rows: int, width: int) -> Iterator[Layout]:
        """From the inside out."""
        offsets, points = width * np.arange(rows)[:, None], np.arange(rows * width)
        outers: list[Array | int] = [*(tier.members for tier in self.tiers[-2::-1]), 0]
        for outer in outers:
            ids = np.broadcast_to(offsets + outer, (rows, width)).ravel()[points]
            layout = Layout((np.cumsum(np.bincount(ids) > 0) - 1)[ids], points)
            yield layout
            points = np.empty(layout.count, np.intp)
            points[layout.group[::-1]] = layout.points[::-1]
