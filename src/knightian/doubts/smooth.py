"""The one dual solver, and the one radius wrapper, for every smooth divergence."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers, when
from knightian.doubts.families import Entropy, Family
from knightian.doubts.operator import (
    AT_FLOOR,
    Curvature,
    Kernel,
    Rows,
    centred,
    distinct,
    least,
    most,
    softmax,
    total,
)
from knightian.doubts.roots import find_root

# Below this range of u/ξ, three terms of a series are exact to rounding and the dual is not.
_GENTLE = 1e-4
# With this many points, the kink that each one makes as its ratio reaches 0 does not show.
_MANY = 500
# Utilities that differ by less than this are equal, since no ξ could be small beside them.
_NARROWEST = 1e-250
# u is measured from its mean once its range is this many times ξ, and its worst point this many
# mean deviations out. Short of that, measuring from the worst point costs few digits.
_WIDE, _OUTLYING = 1e3, 1e4
# A mobility is held to this many times the others', so that they keep half their digits beside it.
_MOST_MOBILE = 1e8
# The series takes φ‴ from a central difference between these ratios. It enters only the last term,
# so six digits are plenty.
_BESIDE_ONE, _BETWEEN = [0.999, 1.001], 0.002
# A start beyond the bracket is put this far across it: near that end, but off any pole there.
_INSIDE = 0.9
# Tolerances for the mass and for the log of the divergence. The value is stationary in the
# multiplier and in ξ, so its error is about their square.
_MASS_TOLERANCE, _RADIUS_TOLERANCE = 1e-8, 1e-9
# A mass that is still this far from 1 was stopped by the multiplier's rounding. The root then
# lies within this share of the multiplier.
_UNBALANCED, _NEXT = 1e-6, 1e-15
# Below this excess the influence is taken from its series, because the closed form cancels.
_SLIGHT = 1e-5
# The bracket for ξ runs from this share of the mean deviation over any radius above 1, which is 0
# to rounding, to this many times a bound from the range. u/ξ is kept this far short of overflow.
_LEAST_XI, _MOST_XI, _WIDEST = 1e-18, 1e3, 1e300
# A start assumes that at most this much mass moves to the worst point.
_MOST_ATOM = 0.9
# A mass within the first of these of 1 is all of it, and within the second if it is a product.
_ALL_MASS, _ALL_HELD = 1e-15, 1e-12


class _Spread(NamedTuple):
    """u measured from a centre that keeps its digits, with its moments under the baseline."""

    centre: Array
    u: Array
    low: Array
    high: Array
    p: Array
    logp: Array

    @property
    def worst(self) -> Array:
        return (self.u <= self.low) & (self.logp > -np.inf)

    @property
    def worst_mass(self) -> Array:
        return total(self.p * (self.u <= self.low))


class _Dual(NamedTuple):
    """The dual's solution at one ξ, in units of ξ and measured from the centre."""

    value: Array
    weights: Array
    offset: Array
    divergence: Array
    # The mean and spread of u/ξ, weighted by how readily each point's weight moves.
    drift: Array
    stiffness: Array


def _spread(xp: Any, family: Family, u: Array, logp: Array, xi: Numbers = 0.0) -> _Spread:
    lowest, highest = least(u), most(u)
    p = xp.exp(distinct(xp, logp))
    p = p if p.shape == logp.shape else np.broadcast_to(p, logp.shape)

    def bulk() -> Array:
        """A worst point far out in a tail would wipe out the digits of all the others."""
        mean = total(p * u)
        return xp.where(mean - lowest > _OUTLYING * total(p * xp.abs(u - mean)), mean, lowest)

    centre = (
        lowest if family.capped else when(xp, (highest - lowest > _WIDE * xi).any(), bulk, lowest)
    )
    return _Spread(centre, u - centre, lowest - centre, highest - centre, p, logp)


def _unit(xp: Any, family: Family) -> tuple[Array, Array]:
    return family.slope(xp, xp.asarray(1.0)), family.bend(xp, xp.asarray(1.0))


def _mobility(xp: Any, family: Family, r: Array, p: Array, worst: Array) -> Array:
    """p/φ″(r). Near a cap the worst point's is all but infinite: it is held to what cancels."""
    h = p * family.bend(xp, r)
    if not family.capped:
        return h
    limit = _MOST_MOBILE * total(xp.where(worst, 0.0, h)) + 1e-300
    return xp.where(
        worst & (r > family.largest / 2), limit, xp.minimum(h, limit + _MOST_MOBILE * p)
    )


def _dual(
    xp: Any, family: Family, s: _Spread, xi: Array, start: Array | None, rates: bool = True
) -> _Dual:
    """The penalty problem. Without `rates`, what only a radius needs may be left at zero."""
    gentle = s.high - s.low < _GENTLE * xi
    if isinstance(family, Entropy):
        # The last use of a large row may as well overwrite it.
        spare = xp is np and not rates and start is None and not gentle.any()
        logits = np.multiply(s.u, -1 / xi, out=s.u) if spare else s.u * (-1 / xi)
        if (logp := distinct(xp, s.logp)) is s.logp:
            logits += logp
            weights, log_mass = softmax(xp, logits)
        else:  # With equal weights the worst point leads, and is known.
            weights, log_mass = softmax(xp, logits, s.low * (-1 / xi))
            log_mass += logp
        drift = total(weights * s.u) / xi if rates else 0 * log_mass
        stiffness = total(weights * (s.u * (1 / xi) - drift) ** 2) if rates else drift
        dual = _Dual(-log_mass, weights, -log_mass, -log_mass - drift, drift, stiffness)
    else:
        dual = _balance(xp, family, s, s.u * (1 / xi), xi, start)

    def series() -> _Dual:
        if xp is not np:
            near = _series(xp, family, s.u * (1 / xi), s.p)
            return _Dual._make(xp.where(gentle, a, b) for a, b in zip(near, dual, strict=True))
        rows = np.broadcast_to(gentle, (*dual.weights.shape[:-1], 1))[..., 0]
        u, p, own = (
            np.broadcast_to(a, rows.shape + np.shape(a)[-1:])[rows]
            for a in (s.u, s.p, np.atleast_1d(xi))
        )
        found = _Dual._make(np.array(np.broadcast_to(a, rows.shape + a.shape[-1:])) for a in dual)
        for whole, part in zip(found, _series(np, family, u * (1 / own), p), strict=True):
            whole[rows] = part
        return found

    return when(xp, gentle.any(), series, dual)


def _series(xp: Any, family: Family, w: Array, p: Array) -> _Dual:
    """The expansion in w = u/ξ, which keeps its digits where ξ is far above the spread."""
    (origin, bend), mean = _unit(xp, family), total(p * w)
    lean = bend * xp.diff(family.bend(xp, xp.asarray(_BESIDE_ONE))) / _BETWEEN
    squares = p * (w - mean) ** 2
    second, third = total(squares), lean * total(squares * (w - mean))
    return _Dual(
        mean - bend * second / 2 + third / 6,
        p * (1 - bend * (w - mean) + lean * ((w - mean) ** 2 - second) / 2),
        origin + mean - lean * second / (2 * bend),
        bend * second / 2 - third / 3,
        mean,
        bend * second,
    )


def _balance(
    xp: Any, family: Family, s: _Spread, w: Array, xi: Array, start: Array | None
) -> _Dual:
    """Find the multiplier at which the ratios average 1."""
    origin = _unit(xp, family)[0]
    low, high = origin + s.low / xi, origin + s.high / xi
    if family.capped:
        # The worst points cannot hold more than all of the mass.
        most_ratio = xp.minimum(1 / s.worst_mass, family.largest)
        high = xp.minimum(high, family.slope(xp, most_ratio))
    if start is None:
        start = origin + total(s.p * w)
    start = xp.where(start < high, start, low + _INSIDE * (high - low))

    def ratios(offset: Array) -> Array:
        return xp.minimum(family.ratio(xp, offset - w), family.largest)

    def probe(offset: Array, notes: Any) -> tuple[Array, Array, Any]:
        r = ratios(offset)
        mass, rate = total(s.p * r), total(s.p * family.bend(xp, r))
        if family.capped:
            # Near the cap the mass has a pole in the multiplier, but not in the largest ratio.
            top = family.ratio(xp, offset)
            top = top - (mass - 1) * family.bend(xp, top) / rate
            return mass - 1, family.slope(xp, xp.maximum(top, 1.0)), notes
        # φ′ of the mass is nearly linear in the multiplier; the mass itself is not.
        step = (family.slope(xp, mass) - origin) * family.bend(xp, mass) / rate
        return mass - 1, offset - step, notes

    offset = find_root(xp, probe, (low, high), start, _MASS_TOLERANCE, smooth=w.shape[-1] >= _MANY)[
        0
    ]
    r = ratios(offset)

    def between() -> Array:
        """The mass leaps past 1 between neighbouring floats, so the ratios are interpolated."""
        below, above = (ratios(offset + side * xp.abs(offset)) for side in (-_NEXT, _NEXT))
        short, leap = 1 - total(s.p * below), total(s.p * (above - below))
        crossed = (short > 0) & (short < leap)
        return xp.where(crossed, below + short / xp.where(crossed, leap, 1) * (above - below), r)

    left = 1 - total(s.p * r)
    if not family.capped:
        r, left = when(
            xp,
            (xp.abs(left) > _UNBALANCED).any(),
            lambda: (mixed := between(), 1 - total(s.p * mixed)),
            (r, left),
        )
    h = _mobility(xp, family, r, s.p, s.worst)
    # What is left over goes where weight moves most readily: at a cap, to the worst point.
    mobile = total(h)
    share = h * (1 / xp.where(mobile > 0, mobile, 1))
    drift = total(share * w)
    divergence = total(s.p * xp.where(s.p > 0, family.phi(xp, r), 0.0))
    value = total(s.p * r * w) + divergence + left * (offset - origin)
    return _Dual(
        value,
        xp.maximum(s.p * r + left * share, 0.0),
        offset,
        divergence + left * (offset - origin - drift),
        drift,
        total(h * (w - drift) ** 2),
    )


@dataclass(frozen=True)
class Penalty(Kernel):
    """The adversary pays ξ for each unit of divergence."""

    family: Family

    @property
    def reaches_worst(self) -> bool:
        return self.family.capped

    @property
    def is_exponential(self) -> bool:
        return isinstance(self.family, Entropy) and type(self) is Penalty

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        xi = xp.maximum(level, floor)
        return self._rows(xp, _spread(xp, self.family, u, logp, xi), xi, None)

    def rows_from(self, xp: Any, u: Array, logp: Array, xi: Numbers, centre: Array) -> Rows:
        """T at one ξ, for a caller that knows roughly where the multiplier lies."""
        u = u - centre
        s = _Spread(centre, u, least(u), most(u), xp.exp(logp), logp)
        return self._rows(xp, s, xi, xp.zeros_like(centre))

    def _rows(self, xp: Any, s: _Spread, level: Numbers, start: Array | None) -> Rows:
        xi = level + xp.zeros_like(s.centre)
        dual = _dual(xp, self.family, s, xi, start, rates=False)
        return Rows(s.centre + xi * dual.value, dual.weights, xi, s.centre, dual.offset)

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        xi = xp.where(rows.xi > 0, rows.xi, xp.inf)
        if isinstance(self.family, Entropy):
            return centred(xp, rows.weights / xi)
        r = self._ratios(xp, rows, u)
        worst = (u <= least(u)) & (logp > -xp.inf)
        h = _mobility(xp, self.family, r, xp.exp(logp), worst)
        return centred(xp, xp.where(rows.xi > 0, h / xi, 0.0))

    def _ratios(self, xp: Any, rows: Rows, u: Array) -> Array:
        s = rows.offset - (u - rows.centre) * (1 / rows.xi)
        return xp.minimum(self.family.ratio(xp, s), self.family.largest)

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        p = np.exp(logp)
        origin, bend = _unit(np, self.family)
        excess = (u - rows.centre) / rows.xi - (rows.offset - origin)
        if isinstance(self.family, Entropy):
            far = p - np.exp(logp - excess)
        else:
            r = self._ratios(np, rows, u)
            far = np.where(p > 0, p * r * excess + p * self.family.phi(np, r), 0.0)
        near = p * (excess - bend * excess**2 / 2)
        return np.where(rows.xi > 0, rows.xi * np.where(np.abs(excess) < _SLIGHT, near, far), 0.0)


@dataclass(frozen=True)
class Ball(Penalty):
    """The adversary has a budget of divergence: the penalty at the ξ that just spends it."""

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        family = self.family
        s = _spread(xp, family, u, logp)
        origin, bend = _unit(xp, family)
        mean = total(s.p * s.u)
        flat = s.high - s.low < _NARROWEST
        span = xp.where(flat, 1.0, s.high - s.low)
        apart = xp.abs(s.u - mean)
        sd = span * xp.sqrt(total(s.p * (apart / span) ** 2))
        # The radius is slack if the ball holds the baseline conditioned on the worst points.
        mass = s.worst_mass
        slack = (corner_divergence(xp, family, xp.log(mass)) <= level) | flat
        # A heavy tail can make the standard deviation vast beside ξ, but not the mean deviation.
        least_xi = _LEAST_XI * xp.where(flat, 1.0, total(s.p * apart)) / xp.maximum(level, 1)
        low = xp.maximum(floor, xp.maximum(least_xi, xp.maximum(span, 1) / _WIDEST))
        high = xp.where(slack, low, xp.maximum(low, _MOST_XI * span * xp.sqrt(1 + bend / level)))

        def predict(xi: Array, notes: Any) -> Array:
            last, offset, drift = notes
            return offset + drift * (last / xi - 1)

        def probe(xi: Array, notes: Any) -> tuple[Array, Array, Any]:
            dual = _dual(xp, family, s, xi, predict(xi, notes))
            residual = xp.log(level / xp.maximum(dual.divergence, 0.0))
            proposal = xi * xp.exp(-residual * dual.divergence / dual.stiffness)
            return residual, proposal, (xi, dual.offset, dual.drift)

        start = sd * xp.sqrt(bend / (2 * level))
        if family.capped:
            # Far below the ξ that spends the radius on an atom at the worst point, the divergence
            # is flat, and Newton's steps overshoot.
            kept = 1 - xp.minimum(level / -origin, _MOST_ATOM)
            start = xp.maximum(start, (s.low - mean) / family.slope(xp, kept + 0 * mean))
        start = xp.clip(start, low, high)
        notes = (start, origin + mean / start, mean / start)
        xi, notes = find_root(
            xp, probe, (low, high), start, _RADIUS_TOLERANCE, notes, u.shape[-1] >= _MANY
        )
        dual = _dual(xp, family, s, xi, predict(xi, notes), rates=False)
        corner = slack & (floor == 0)
        return Rows(
            s.centre + xp.where(corner, s.low, xi * (dual.value - level)),
            when(
                xp,
                corner.any(),
                lambda: xp.where(corner, s.p * s.worst / mass, dual.weights),
                dual.weights,
            ),
            xp.where(corner, 0.0, xi),
            s.centre,
            dual.offset,
        )

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        h, (balance,) = super().curvature(xp, rows, u, logp, level, floor)
        u = u - rows.centre
        deviation = u - total(balance[1] * u)
        stiffness = total(h * deviation**2)
        binding = (rows.xi > floor * (1 + AT_FLOOR)) & (stiffness > 0)
        return Curvature(h, (balance, (xp.where(binding, 1 / stiffness, 0.0), h * deviation)))


def corner_divergence(xp: Any, family: Family, log_mass: Array) -> Array:
    """The divergence of the baseline conditioned on a set of this mass."""
    if isinstance(family, Entropy):
        return -log_mass
    mass = xp.exp(log_mass)
    r = xp.minimum(1 / mass, family.largest)
    outside = xp.where(mass < 1 - _ALL_MASS, (1 - mass) * family.phi(xp, xp.asarray(0.0)), 0.0)
    allowed = family.capped | (r * mass > 1 - _ALL_HELD)
    return xp.where(allowed, family.phi(xp, r) / r + outside, xp.inf)
