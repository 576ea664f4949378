"""The doubts that users name: a divergence, with a penalty or a radius."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.doubts.corners import Mean, Shift, Tail, Trim, Worst
from knightian.doubts.families import Entropy, Family, Power
from knightian.doubts.operator import Kernel, Operator, Rows
from knightian.doubts.smooth import Ball, Penalty
from knightian.doubts.tabulated import tabulate
from knightian.doubts.tilt import Tilt, log_weights, normalise
from knightian.errors import BreakdownError, InputError
from knightian.labels import arranged, weights_for

Keep = Callable[..., Any] | str | Sequence[str] | None
# Within this share of its baseline a weight's term cancels, and the quadratic is taken if that is
# no more than this rounding above it.
_NEAR_BASELINE, _ROUNDING = 1e-6, 1e-15
# So near a power of 0 or 1, the limit is more accurate than the formula.
_NEAR_LIMIT = 1e-8


@dataclass(frozen=True)
class Means:
    """The function that keeps the means of these variables."""

    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise InputError(
                "keep must be a function of the variables, such as lambda demand: demand, or their "
                f"names, not {list(self.names)}."
            )

    def __call__(self, /, **values: Any) -> Any:
        if labels := [name for name in self.names if isinstance(values[name], str)]:
            raise InputError(
                f"{labels[0]!r} is a label, and has no mean to keep. To keep a chance, write "
                f"keep=lambda {labels[0]}: {labels[0]} == {values[labels[0]]!r}."
            )
        return np.concatenate([np.ravel(1.0 * values[name]) for name in self.names])


class Doubt:
    """How far a layer is trusted. Give exactly one of `xi` and `radius`.

    Args:
        xi: what the adversary pays, in units of utility, for each unit of divergence. Larger is
            more trust: ∞ is the plain expectation and 0 the worst point of the support.
        radius: how much divergence the adversary may use, free of charge.
        keep: a function of the doubted variables, whose mean the adversary must leave as it is. It
            may return a vector. A name, or a list of names, keeps those variables' own means.
    """

    family: Family
    keep: Any = None

    def __init__(
        self, *, xi: float | None = None, radius: float | None = None, keep: Keep = None
    ) -> None:
        if (xi is None) == (radius is None):
            raise InputError(f"{type(self).__name__} takes exactly one of xi= and radius=.")
        if keep is not None and not callable(keep):
            keep = Means((keep,) if isinstance(keep, str) else tuple(np.ravel(keep).tolist()))
        self.xi = None if xi is None else _amount("xi", xi)
        self.radius = None if radius is None else _amount("radius", radius)
        self.keep = keep

    def at(self, *, xi: float | None = None, radius: float | None = None) -> Self:
        """The same divergence with another penalty or radius."""
        other = copy.copy(self)
        Doubt.__init__(other, xi=xi, radius=radius)
        other.keep = self.keep
        return other

    def keeping(self, keep: Any) -> Self:
        other = copy.copy(self)
        other.keep = keep
        return other

    @property
    def lead(self) -> "Doubt":
        """The nearest doubt that needs to know nothing of the variables."""
        return self if self.keep is None else self.keeping(None)

    def shown(self) -> "Doubt":
        """With the adversary's own weights, where a regression makes them differ from T's slope."""
        return self

    def on(self, nesting: Any) -> "Doubt":
        """For points that fall into these groups, which only a doubt with levels needs."""
        return self

    @property
    def trusting(self) -> bool:
        """Whether this is no doubt at all."""
        return self.xi == math.inf or self.radius == 0

    @property
    def smooth(self) -> bool:
        """Whether φ is strictly convex, so that a positive ξ leaves T without corners."""
        return hasattr(self, "family")

    @property
    def moment(self) -> float:
        """The moment of the loss that T needs to be finite. ∞ means an exponential one."""
        return 1.0 if self.trusting else self.family.moment

    def operator(self, floor: float = 0.0) -> Operator:
        """T, with its corners rounded at the scale `floor` if that is positive."""
        if self.trusting:
            return Operator(Mean(), 0.0)
        if self.keep is not None:
            raise InputError(f"{self} needs a kn.Problem's variables, which this call has not got.")
        if self.xi == 0 or self.radius == math.inf:
            return Operator(Worst(floor > 0), 0.0, floor)
        return Operator(self._kernel(floor > 0), self.xi or self.radius or 0.0, floor)

    def _kernel(self, rounded: bool) -> Kernel:
        return Penalty(self.family) if self.radius is None else Ball(self.family)

    def distance(self, weights: Array, logp: Array) -> Array:
        """The divergence of `weights` from the baseline, along the last axis."""
        family, p = self.family, np.exp(logp)
        if isinstance(family, Entropy):
            far = weights * (np.log(np.where(weights > 0, weights, 1)) - logp) - weights + p
        else:
            # Beyond the largest ratio each further unit of mass costs the same.
            r = np.where(weights > 0, np.minimum(weights / p, family.largest), 0.0)
            far = np.where(r > 1, weights / r, p) * family.phi(np, r)
        near = (weights - p) ** 2 / (2 * p * family.bend(np, np.asarray(1.0)))
        close = np.abs(weights - p) < _NEAR_BASELINE * p
        terms = np.where(close, np.minimum(near, far + _ROUNDING * p), far)
        return np.where((p > 0) | (weights > 0), terms, 0.0).sum(axis=-1)

    def tilt(self, values: Any, weights: Any = None, axis: int = -1) -> Tilt:
        """T on its own: the worst case of these values, with equal weights unless given.

        An array is tilted along `axis`. Its weights are one for each place on that axis, or an
        array that broadcasts against it. A row that can give −∞ then has that value.
        """
        u = _numbers("values", values)
        if not (isinstance(axis, int | np.integer) and -u.ndim <= axis < u.ndim):
            raise InputError(f"The values have shape {u.shape}, which has no axis {axis!r}.")
        axis = axis % u.ndim - u.ndim  # From the end, since the weights may add axes in front.
        if u.ndim == 1 and _is_flat(weights):
            logp = log_weights(weights_for(values, weights), len(u))
        else:
            u, logp = _rows_along(axis, values, u, weights)
        bad = (logp > -np.inf) & ~(u < np.inf)
        if bad.any():
            where = np.argwhere(np.moveaxis(bad, -1, axis))[0].tolist()
            shown = where[0] if u.ndim == 1 else tuple(where)
            raise InputError(
                f"The value at position {shown} is {np.moveaxis(u, -1, axis)[tuple(where)]}."
            )
        if u.ndim == 1 and (u[logp > -np.inf] == -np.inf).any():
            raise BreakdownError("A value of −∞ has positive weight. Remove it, or bound it.")
        with arithmetic():
            rows = self.operator().rows(u, logp)
            if u.ndim == 1:
                return self.describe(rows, u, logp)
            xi = rows.xi[..., 0] + (math.nan if isinstance(self, CVaR) else 0.0)
            spent = 0 * rows.weights[..., 0] if self.trusting else self.distance(rows.weights, logp)
            u, baseline, worst = (
                np.moveaxis(np.broadcast_to(own, u.shape), -1, axis)
                for own in (u, np.exp(logp), rows.weights)
            )
            return Tilt(rows.value[..., 0], u, baseline, worst, xi, np.maximum(spent, 0.0))

    def describe(
        self, rows: Rows, u: Array, logp: Array, points: Mapping[str, Array] | None = None
    ) -> Tilt:
        """One row's solution as a `Tilt`."""
        weights = np.array(rows.weights)
        xi = math.nan if isinstance(self.lead, CVaR) else float(rows.xi[0])
        divergence = 0.0 if self.trusting else max(float(self.distance(weights, logp)), 0.0)
        return Tilt(float(rows.value[0]), u, np.exp(logp), weights, xi, divergence, points or {})

    def arguments(self) -> dict[str, Any]:
        """The keywords that build this doubt again."""
        return {"xi": self.xi} if self.radius is None else {"radius": self.radius}

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value:g}" for name, value in self.arguments().items())
        if (keep := getattr(self.keep, "call", self.keep)) is not None:
            given += f", keep={list(keep.names) if isinstance(keep, Means) else '…'}"
        return f"{type(self).__name__}({given})"

    def _key(self) -> tuple[Any, ...]:
        return type(self), getattr(self, "family", None), self.keep, *self.arguments().values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Doubt) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class KL(Doubt):
    """Relative entropy, φ(r) = r log r − r + 1. It needs thin tails."""

    family = Entropy()


class ChiSquare(Doubt):
    """φ(r) = (r − 1)²/2. It needs only a finite variance, so it suits heavy tails."""

    family = Power(2)


class Burg(Doubt):
    """Reverse relative entropy, φ(r) = r − 1 − log r. It needs a utility bounded below."""

    family = Power(0)


class Hellinger(Doubt):
    """φ(r) = 2(√r − 1)². It needs a utility bounded below."""

    family = Power(0.5)


class CressieRead(Doubt):
    """φ(r) = (r^k − k(r − 1) − 1)/(k(k − 1)) for k = `power`."""

    def __init__(
        self,
        power: float,
        *,
        xi: float | None = None,
        radius: float | None = None,
        keep: Keep = None,
    ) -> None:
        super().__init__(xi=xi, radius=radius, keep=keep)
        self.power = _number("power", power)
        if not math.isfinite(self.power):
            raise InputError(f"power must be finite, not {power}.")
        k = 0.0 if abs(self.power) < _NEAR_LIMIT else self.power
        self.family = Entropy() if abs(k - 1) < _NEAR_LIMIT else Power(k)

    def arguments(self) -> dict[str, Any]:
        return {"power": self.power, **super().arguments()}


class Divergence(Doubt):
    """The user's own φ, a convex function of one ratio r > 0 with φ(1) = 0, used as given."""

    def __init__(
        self,
        phi: Callable[[float], float],
        *,
        xi: float | None = None,
        radius: float | None = None,
        keep: Keep = None,
    ) -> None:
        super().__init__(xi=xi, radius=radius, keep=keep)
        self.family = tabulate(phi)


class TotalVariation(Doubt):
    """φ(r) = |r − 1|/2: the share of the mass that moves. It needs a utility bounded below."""

    def __init__(
        self, *, xi: float | None = None, radius: float | None = None, keep: Keep = None
    ) -> None:
        _refuse_keep(self, keep)
        super().__init__(xi=xi, radius=radius)

    @property
    def moment(self) -> float:
        return 1.0

    def _kernel(self, rounded: bool) -> Kernel:
        if self.radius is None:
            return Shift(rounded)
        return Trim(rounded, self.radius) if self.radius < 1 else Worst(rounded)

    def distance(self, weights: Array, logp: Array) -> Array:
        return np.abs(weights - np.exp(logp)).sum(axis=-1) / 2


class CVaR(Doubt):
    """The mean of the worst share `tail` of the outcomes: r may be anything up to 1/`tail`."""

    def __init__(self, tail: float, *, keep: Keep = None) -> None:
        _refuse_keep(self, keep)
        self.xi = self.radius = None
        self.tail = _number("tail", tail)
        if not 0 < self.tail <= 1:
            raise InputError(f"tail must be above 0 and at most 1, not {tail}.")

    def at(self, *, xi: float | None = None, radius: float | None = None) -> Self:
        raise InputError("CVaR has no ξ or radius to vary. Use a divergence such as KL.")

    @property
    def trusting(self) -> bool:
        return self.tail == 1

    @property
    def moment(self) -> float:
        return 1.0

    def _kernel(self, rounded: bool) -> Kernel:
        return Tail(self.tail, rounded)

    def distance(self, weights: Array, logp: Array) -> Array:
        return np.zeros(weights.shape[:-1])

    def arguments(self) -> dict[str, Any]:
        return {"tail": self.tail}


def _numbers(name: str, values: Any) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be numbers: {error}.") from None


def _is_flat(weights: Any) -> bool:
    return weights is None or isinstance(weights, Mapping) or _numbers("weights", weights).ndim < 2


def _rows_along(axis: int, values: Any, u: Array, weights: Any) -> tuple[Array, Array]:
    """The values and the log-weights, with the axis last. A frame's weights go by label."""
    axes = getattr(values, "axes", [None] * u.ndim)
    if _is_flat(weights):
        own = None if weights is None else arranged(weights, [axes[axis]], "the weights")
        return np.moveaxis(u, axis, -1), log_weights(own, u.shape[axis])
    given = _numbers("weights", arranged(weights, axes, "the weights"))
    try:
        shape = np.broadcast_shapes(u.shape, given.shape)
    except ValueError:
        raise InputError(
            f"The values have shape {u.shape} but the weights have shape {given.shape}."
        ) from None
    u, given = (np.moveaxis(np.broadcast_to(own, shape), axis, -1) for own in (u, given))
    valid = (np.isfinite(given) & (given >= 0)).all(-1) & given.any(-1)
    # This names whatever is wrong with the first row that is not valid.
    log_weights(given[np.unravel_index(valid.argmin(), valid.shape)], u.shape[-1])
    with arithmetic():
        return u, normalise(np.log(given))[0]


def _refuse_keep(doubt: Doubt, keep: Keep) -> None:
    if keep is not None:
        raise InputError(
            f"keep= needs a smooth divergence, such as KL or ChiSquare, which "
            f"{type(doubt).__name__} is not."
        )


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}.") from None


def _amount(name: str, value: Any) -> float:
    number = _number(name, value)
    if not number >= 0:
        raise InputError(f"{name} cannot be negative or NaN, but it is {value}. Give 0 or more.")
    return number


TRUST = KL(xi=math.inf)
