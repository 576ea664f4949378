"""Coordinates in which any scalar distribution is easy to integrate, and the panels on them.

Only three central quantiles are used. Everything else comes from the log-density, which holds in
tails where quantile functions fail. The sinh substitution, as in double-exponential quadrature,
turns a tail that falls as a power into one that falls exponentially.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from knightian.backend import Array, Numbers
from knightian.integration import sharp_densities
from knightian.model.marginals import Marginal

NODES = 9
# Lobatto's nodes include a panel's ends, so a jump cannot hide between two panels.
LOBATTO = np.r_[-1.0, np.sort(legendre.Legendre.basis(NODES - 1).deriv().roots().real), 1.0]
# A count with no more than this many values in play is summed term by term; the second number
# is for one that has the problem to itself.
_SUMMED, _ALONE = 600, 2**16
# The first panels cover s up to this, which is sinh(2.75), or about 8, spreads from the centre.
_CORE = 2.75
# Beyond this, double precision does not tell one count from the next.
_LARGEST_COUNT = 4e15
# The end nodes lie this far inside their panel, so that each is on its own side of a jump there.
# That would spoil a very narrow peak, so the edges that splitting makes have no clearance.
CLEARANCE = 1e-12
# So few values cost no more to sum than to integrate and check.
_SMALL = 4 * NODES
# Rules that are kept. Each is small, and is asked for again in every round.
_KEPT_RULES = 4096
# Over more whole numbers than this, a sum's rule is the integral's to twelve digits.
_AS_CONTINUOUS = 1e12
# x stays away from an end by these shares of the end and of the shift, so that their distance keeps
# some digits. That gap is above underflow, and at most this share of the support.
_END_BLUR, _SHIFT_BLUR, _LEAST_GAP, _MOST_GAP = 1e-11, 1e-15, 1e-290, 1e-6
# Mass that all crowds against an end is followed to this share of its reach, while digits last.
_CROWDED = 1e-3
# The first panels of a bounded variable stop a tenth past this normal score, beyond which lies 2e-8
# of the mass.
_FAR_SCORE, _PAST_FAR = 5.5, 1.1
# A new panel is this wide in s, which about doubles the distance, or this share of s if that is
# more, so that a heavy tail is crossed in few rounds.
_STRIDE, _STRIDE_SHARE = 0.7, 0.35
# An extension goes just past its reach, so that rounding cannot leave it short. A long one has at
# most so many panels, which are split later if they matter.
_PAST_REACH, _MOST_ADDED = 1.01, 12
# In a very narrow panel the clearance is this share of the width, so that nodes stay in order.
_CLEARED_SHARE = 1e-3
# Less mass than this beyond an end may be only the rounding of 1 − F, so the density caps it.
_LEAST_LUMP = 1e-14
# A count may always go this many spreads out, however short the reach that was asked for.
_LEAST_SPREADS = 100
# A count's first window, in spreads below and above the centre, since counts lean upward. So many
# more values on each side serve one whose spread is tiny.
_WINDOW, _WINDOW_MARGIN = np.array([6.5, 7.5]), 3
# A problem starts with at most this many panels, and gets them when one variable has it to itself.
MOST_PANELS = 128
# Past the summed values, a count's extension adds between these multiples of the distance so far.
# Growth by a factor crosses a heavy tail in few rounds, and the cap keeps panels from being vast.
_LEAST_ONWARD, _MOST_ONWARD = 3, 7
# A probe is kept if the transform ends within this of it. Its step is then at least as long as
# the one before, so a steady loss does not seem to level off.
_CLIPPED = 0.28
# A panel's error is read from so many of its highest Legendre coefficients.
_HIGHEST = 6


class Panels(NamedTuple):
    """Intervals of the transform, each in one `row`. A count's interval leaves out its upper
    end."""

    row: Array
    low: Array
    high: Array


class Nodes(NamedTuple):
    """Each panel's values and log-weights. `lump` is the share of a weight that stands for the
    mass beyond the transform's end; `open` marks panels' ends beyond which the transform goes
    on. `grain` is the spacing of the floats there, on the transform, and the share of the weight
    that is only rounding."""

    x: Array
    logw: Array
    lump: Array
    open: Array
    grain: Numbers = 0.0


@lru_cache(_KEPT_RULES)
def rule(count: float) -> tuple[Array, Array, Array]:
    """Nodes in [−1, 1], weights that sum to 1, and the matrix that takes a panel's terms to its
    highest Legendre coefficients. `count` is how many whole numbers it spans, or ∞."""
    nodes, moments = LOBATTO, np.eye(NODES)[0]
    if count < _AS_CONTINUOUS:
        nodes = np.round((LOBATTO + 1) / 2 * (count - 1)) / (count - 1) * 2 - 1
        # Euler and Maclaurin's formula gives each polynomial's mean over the whole numbers.
        step, basis = 2 / (count - 1), np.eye(NODES)
        sums = 2 * moments / step + (legendre.legval(1, basis) + legendre.legval(-1, basis)) / 2
        for order, factor in zip((1, 3, 5, 7), (12, -720, 30240, -1209600), strict=True):
            ends = legendre.legval(np.array([-1, 1]), legendre.legder(basis, order))
            sums += step**order / factor * (ends[:, 1] - ends[:, 0])
        moments = sums / count
    inverse = np.linalg.inv(legendre.legvander(nodes, NODES - 1))
    weights = moments @ inverse
    return nodes, weights, inverse[-_HIGHEST:] / weights


def divide(panels: Panels, parts: Array) -> Panels:
    """Each panel cut into equal parts."""
    owner = np.repeat(np.arange(len(parts)), parts)
    place = np.arange(len(owner)) - (np.cumsum(parts) - parts)[owner]
    low, high, count = panels.low[owner], panels.high[owner], parts[owner]
    upper = np.where(place + 1 == count, high, low + (high - low) * ((place + 1) / count))
    return Panels(panels.row[owner], low + (high - low) * (place / count), upper)


class Transform:
    """A continuous variable at s is link⁻¹(centre + spread·sinh s). The link is the identity, a
    logarithm or a logit, as the support has no end, one or two. If `close`, it goes to the last
    float before an end."""

    def __init__(self, marginal: Marginal, count: int, reach: float, close: bool = False) -> None:
        self.marginal, self.close = marginal, close
        bulk = self._bulk()
        self.low, self.high, *quantiles = (
            np.broadcast_to(column, (count, 1))
            for column in (*marginal.support, *bulk.T[..., None])
        )
        self.valid = ~np.isnan(self.low + quantiles[1])[:, 0] | (self.low == -np.inf)[:, 0]
        self._fit(quantiles, reach)

    def _bulk(self) -> Array:
        return self.marginal.bulk()

    def _fit(self, quantiles: list[Array], reach: float) -> None:
        low, high = self.low, self.high
        self.bounded = np.hstack([low > -np.inf, high < np.inf])
        span = np.where(self.bounded.all(-1, keepdims=True), high - low, 1.0)
        shift = np.abs(self.marginal.loc / np.maximum(self.marginal.scale, 1e-300))[:, None]
        # How near an end x can come before rounding blurs the distance.
        near = []
        for end, far, side in (low, quantiles[2], 1), (high, quantiles[0], -1):
            if (_CROWDED * np.abs(end - far) < _END_BLUR * np.abs(end)).any():
                # A pole draws the bulk to an end too, but leaves a tail of ordinary length.
                far = self.marginal.quantile(np.array([[side * _FAR_SCORE]]))
            blur = np.fmin(_END_BLUR * np.abs(end), _CROWDED * np.abs(end - far))
            gap = np.maximum(blur, _SHIFT_BLUR * np.abs(end)) + _SHIFT_BLUR * shift
            gap = np.spacing(np.nan_to_num(np.abs(end)) + shift) if self.close else gap
            near.append(np.log(np.clip(gap, _LEAST_GAP, _MOST_GAP * span) / span))
        below, above = self.bounded.T[..., None]
        least = np.where(below, near[0], np.where(above, -np.log(reach), -reach))
        most = np.where(above, -near[1], np.where(below, np.log(reach), reach))
        y = [np.clip(self._linked(z), least, most) for z in quantiles]
        self.centre = y[1]
        self.spread = np.where(y[2] > y[0], (y[2] - y[0]) / 2, 1.0)
        self.limits = np.arcsinh((np.hstack([least, most]) - self.centre) / self.spread)

    def _linked(self, z: Array) -> Array:
        below, above = self.bounded.T[..., None]
        y = np.where(below, np.log(z - self.low), 0) - np.where(above, np.log(self.high - z), 0)
        return np.where(below | above, y, z)

    def locate(self, s: Array, rows: Array) -> tuple[Array, Array]:
        """z at s, and the log of its density in s."""
        z, stretch = self._unlinked(s, rows)
        return z, self.marginal.take(rows).log_density(z) + np.log(stretch)

    def at(self, s: Array, rows: Array) -> Array:
        """x at s."""
        return self.marginal.take(rows).value(self._unlinked(s, rows)[0])

    def scan(self, distances: Array, rows: Array) -> Array:
        """The places at these numbers of spreads from the centre, as far as the transform goes."""
        return np.clip(np.arcsinh(distances), self.limits[rows, :1], self.limits[rows, 1:])

    def _unlinked(self, s: Array, rows: Array) -> tuple[Array, Array]:
        low, high, spread = self.low[rows], self.high[rows], self.spread[rows]
        z = y = self.centre[rows] + spread * np.sinh(s)
        stretch = spread * np.cosh(s)
        if self.bounded.any():
            below, above = self.bounded[rows].T[..., None]
            small = np.exp(-np.abs(y))
            gap = (high - low) * small / (1 + small)
            both = np.where(y < 0, low + gap, high - gap)
            z = np.where(
                below, np.where(above, both, low + np.exp(y)), np.where(above, high - np.exp(-y), y)
            )
            # From z as rounded, so that a density with a pole at the end stays smooth.
            stretch = stretch * np.where(below, z - low, 1) * np.where(above, high - z, 1)
            stretch = stretch / np.where(below & above, high - low, 1)
        return z, stretch

    def position(self, x: Array) -> Array:
        """Where each row has these values on its transform. It is NaN outside the support."""
        return np.arcsinh((self._linked(self.marginal.standard(x)) - self.centre) / self.spread)

    def start(self, count: int, rough: bool) -> Panels:
        """The first panels of each row. `rough` asks for as few points as will do."""
        ends = np.clip(self.limits, -_CORE, _CORE)
        if self.bounded.any() and not rough:
            # A link can squeeze a tail into far less than the core.
            far = self._linked(self.marginal.quantile(np.array([[-_FAR_SCORE, _FAR_SCORE]])))
            far = np.arcsinh((far - self.centre) / self.spread) * _PAST_FAR
            ends = np.where((np.abs(far) > 1) & (np.abs(far) < np.abs(ends)), far, ends)
        return divide(Panels(np.arange(len(ends)), *ends.T), np.full(len(ends), count))

    def split(self, panels: Panels, parts: Array) -> Panels:
        return divide(panels, parts)

    def extend(self, rows: Array, ends: Array, side: int, reach: Array) -> Panels:
        """Panels that carry on from these ends, downward for side 0 and upward for side 1, to
        at least the distance `reach`."""
        stride = np.maximum(_STRIDE, _STRIDE_SHARE * np.abs(ends))
        step = np.maximum(stride, np.arcsinh(_PAST_REACH * reach) - np.abs(ends))
        further = np.clip(ends + (2 * side - 1) * step, *self.limits[rows].T)
        panels = Panels(rows, *((ends, further) if side else (further, ends)))
        return divide(panels, np.minimum(np.ceil(step / stride), _MOST_ADDED).astype(np.intp))

    def distance(self, rows: Array, ends: Array) -> Array:
        """Where these places on the transform are, in the units of `probe`."""
        return np.sinh(ends)

    def last_stretches(self, rows: Array) -> tuple[Array, Array]:
        """The rows that stop some floats short of an end, with x there and at the last float."""
        own = self.marginal.take(rows)
        ends = own.value(np.hstack([self.low, self.high])[rows])
        short = self.bounded[rows] & (ends != 0)
        x = np.stack([self.at(self.limits[rows], rows), np.nextafter(ends, ends[:, ::-1])], -1)
        return np.nonzero(short)[0], x[short]

    @cached_property
    def _noise(self) -> Array:
        """The share of each row's density that is only rounding."""
        noise = np.zeros(len(self.spread))
        sharp = self.bounded.any(-1) & (self.spread[:, 0] < sharp_densities.SHARP)
        if len(rows := np.flatnonzero(sharp)):
            logs = self.locate(sharp_densities.PLACES, rows)[1]
            noise[rows] = sharp_densities.rounding(logs, self.centre[rows, 0], self.spread[rows, 0])
        return noise

    def mass_below(self, rows: Array, ends: Array) -> Array:
        return self.marginal.take(rows).mass_below(self.locate(ends, rows)[0])

    def probe(self, distances: Array) -> tuple[Array, Array]:
        """x and its log-density at a signed number of spreads from the centre."""
        wanted = np.arcsinh(distances)
        s = np.clip(wanted, self.limits[:, :1], self.limits[:, 1:])
        z, log_density = self.locate(s, np.arange(len(s)))
        return self.marginal.value(z), np.where(np.abs(wanted - s) < _CLIPPED, log_density, -np.inf)

    def log_stretch(self, distances: Array) -> Array:
        """What `probe`'s log-density has over that in the number of spreads."""
        logs: Array = np.log(np.cosh(self.scan(distances, np.arange(len(self.limits)))))
        return logs

    def nodes(self, panels: Panels, cleared: Array | bool = True) -> Nodes:
        """Only the `cleared` ends may lie at a jump."""
        rows, low, high = panels.row, panels.low[:, None], panels.high[:, None]
        nodes, weights, _ = rule(np.inf)
        s = low + (high - low) * (nodes + 1) / 2
        clearance = np.minimum(CLEARANCE, _CLEARED_SHARE * (high - low))
        s[:, :: NODES - 1] += clearance * cleared * np.array([1, -1])
        own, (z, stretch) = self.marginal.take(rows), self._unlinked(s, rows)
        logw, x = own.log_density(z) + np.log(stretch), own.value(z)
        spacing = np.spacing(np.abs(z)) + np.spacing(np.abs(own.loc / own.scale))[:, None]
        grain = np.where(spacing < stretch, spacing / stretch, 1.0) + self._noise[rows, None]
        logw = np.where(logw < np.inf, logw, -np.inf) + np.log(weights * (high - low))
        at_limit = np.hstack([low <= self.limits[rows, :1], high >= self.limits[rows, 1:]])
        closed, lump = at_limit & self.bounded[rows], np.zeros(z.shape)
        for side, end in enumerate((0, -1)):
            if len(last := np.flatnonzero(closed[:, side])):
                beyond = np.log(self._lump(z[last, end, None], rows[last], side))[:, 0]
                logw[last, end] = np.logaddexp(logw[last, end], beyond)
                lump[last, end] = np.nan_to_num(np.exp(beyond - logw[last, end]))
        return Nodes(x, logw, lump, ~closed, np.where(own.scale[:, None] > 0, grain, 0.0))

    def _lump(self, z: Array, rows: Array, side: int) -> Array:
        """The mass between z and an end."""
        own = self.marginal.take(rows)
        beyond = np.fmax((own.mass_above if side else own.mass_below)(z), 0)
        level = np.exp(own.log_density(z)) * np.abs((self.high if side else self.low)[rows] - z)
        return np.where(beyond > _LEAST_LUMP, beyond, np.fmin(beyond, level))


class CountTransform(Transform):
    """A discrete variable, whose transform is the whole numbers themselves. Long smooth stretches
    of its sum are taken by quadrature, like an integral."""

    def _bulk(self) -> Array:
        low, high = self.marginal.support
        if not (high - low < _SMALL).all():
            return super()._bulk()
        # Every value will be summed, so the quantiles, which SciPy finds slowly, do not matter.
        return np.round(low + (high - low) * np.array([0.25, 0.5, 0.75]))

    def _fit(self, quantiles: list[Array], reach: float) -> None:
        self.valid = self.valid & np.isfinite(quantiles[0] + quantiles[2])[:, 0]
        self.centre = np.where(self.valid[:, None], quantiles[1], 0)
        self.spread = np.where(self.valid[:, None], (quantiles[2] - quantiles[0]) / 2 + 0.5, 1)
        self.bounded = np.hstack([self.low > -np.inf, self.high < np.inf])
        far = np.minimum(np.maximum(reach, np.ceil(_LEAST_SPREADS * self.spread)), _LARGEST_COUNT)
        ends = np.where(self.bounded, np.hstack([self.low, self.high]), self.centre + far * [-1, 1])
        self.limits = ends + np.array([0, 1])

    def at(self, s: Array, rows: Array) -> Array:
        return self.marginal.take(rows).value(np.floor(s))

    def scan(self, distances: Array, rows: Array) -> Array:
        wanted = self.centre[rows] + self.spread[rows] * distances
        return np.clip(wanted, self.limits[rows, :1], self.limits[rows, 1:] - 0.5)

    def start(self, count: int, rough: bool) -> Panels:
        window = self.centre + np.ceil(self.spread * _WINDOW + _WINDOW_MARGIN) * [-1, 1]
        small = np.diff(self.limits) <= _SMALL
        ends = np.where(small, self.limits, np.clip(window, self.limits[:, :1], self.limits[:, 1:]))
        wide = np.diff(ends)[:, 0] > (0 if rough else _ALONE if count >= MOST_PANELS else _SUMMED)
        return self.split(
            Panels(np.arange(len(ends)), *ends.T), np.where(wide, 1 if rough else count, _ALONE)
        )

    def split(self, panels: Panels, parts: Array) -> Panels:
        """Widths are powers of two, so that few rules are needed, or else 9: an exact sum."""
        for _ in range(2):
            span = panels.high - panels.low
            width = 2 ** np.ceil(np.log2(np.maximum(span / parts, 1)))
            width = np.where(np.minimum(width, span) <= _SMALL, NODES, width)
            pieces = np.ceil(span / width).astype(np.intp)
            cut = divide(
                Panels(np.arange(len(span)), panels.low, panels.low + pieces * width), pieces
            )
            high = np.minimum(np.round(cut.high), panels.high[cut.row])
            panels, parts = Panels(panels.row[cut.row], np.round(cut.low), high), np.ones(len(high))
        return panels

    def extend(self, rows: Array, ends: Array, side: int, reach: Array) -> Panels:
        gone = np.abs(ends - self.centre[rows, 0])
        step = np.where(gone < _SUMMED, np.maximum(gone / 2, NODES), _LEAST_ONWARD * gone)
        step = np.ceil(
            np.clip(reach * self.spread[rows, 0] - gone, step, _MOST_ONWARD * gone + NODES)
        )
        further = np.clip(ends + (2 * side - 1) * step, *self.limits[rows].T)
        panels = Panels(rows, *((ends, further) if side else (further, ends)))
        return self.split(panels, np.full(len(rows), 2))

    def distance(self, rows: Array, ends: Array) -> Array:
        return (ends - self.centre[rows]) / self.spread[rows]

    def mass_below(self, rows: Array, ends: Array) -> Array:
        return self.marginal.take(rows).mass_below(ends - 1)

    def probe(self, distances: Array) -> tuple[Array, Array]:
        wanted = self.centre + np.round(self.spread * distances)
        z = np.clip(wanted, self.limits[:, :1], self.limits[:, 1:] - 1)
        log_density = self.marginal.log_density(z) + np.log(self.spread * np.hypot(1, distances))
        # At a finite end the probes stop moving, which shows that the loss is bounded there.
        usable = (z == wanted) | (z == self.low) | (z == self.high)
        usable &= np.abs(self.centre) < _LARGEST_COUNT
        return self.marginal.value(z), np.where(usable, log_density, -np.inf)

    def log_stretch(self, distances: Array) -> Array:
        logs: Array = np.log(np.hypot(1, distances))
        return logs

    def nodes(self, panels: Panels, cleared: Array | bool = True) -> Nodes:
        rows, low, span = panels.row, panels.low[:, None], panels.high - panels.low
        place = np.arange(NODES)
        z = low + np.minimum(place, span[:, None] - 1)
        logw = np.where(place < span[:, None], 0.0, -np.inf)
        for width in np.unique(span[span > NODES]):
            nodes, weights, _ = rule(float(width))
            z[span == width] = low[span == width] + np.round((nodes + 1) / 2 * (width - 1))
            logw[span == width] = np.log(weights * width)
        own = self.marginal.take(rows)
        ended = np.hstack([low <= self.low[rows], panels.high[:, None] > self.high[rows]])
        return Nodes(own.value(z), logw + own.log_density(z), np.zeros(z.shape), ~ended)


def transform(
    marginal: Marginal, count: int, reach: tuple[float, float], close: bool = False
) -> Transform:
    if marginal.discrete:
        return CountTransform(marginal, count, reach[1])
    return Transform(marginal, count, reach[0], close)
