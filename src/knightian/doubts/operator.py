"""What every form of T has in common: rows of (u, log p) in, the worst case out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, Numbers, Selection, namespace, when

# A ξ within this share of its floor is held there, and differs from it only by rounding.
AT_FLOOR = 1e-9


class Rows(NamedTuple):
    """T for each row. `weights` has the shape of u; the rest have a last axis of length 1."""

    value: Array
    weights: Array
    xi: Array
    # The multiplier λ is `centre` + ξ·`offset`. Kept apart, they hold λ − u to full precision.
    centre: Array
    offset: Array

    def at(self, index: Selection | int) -> "Rows":
        return Rows(*(field[index] for field in self))


class Curvature(NamedTuple):
    """−∂²T/∂u² as diag(`diagonal`) − Σ c·e·eᵀ, over the pairs (c, e) in `corrections`."""

    diagonal: Array
    corrections: tuple[tuple[Array, Array], ...] = ()


def total(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def least(x: Array) -> Array:
    return x.min(axis=-1, keepdims=True)


def most(x: Array) -> Array:
    return x.max(axis=-1, keepdims=True)


def distinct(xp: Any, logp: Array) -> Array:
    """Log-weights, as one for each row if they are stored as equal."""
    return logp[..., :1] if xp is np and logp.strides[-1] == 0 else logp


def softmax(xp: Any, logits: Array, peak: Array | None = None) -> tuple[Array, Array]:
    """Weights in proportion to exp(logits), and the log of their sum. It overwrites `logits`."""
    peak = most(logits) if peak is None else peak
    # A fresh array of a million numbers costs more than the arithmetic on it.
    if xp is not np or peak.any():
        logits -= peak
    weights = np.exp(logits, out=logits) if xp is np else xp.exp(logits)
    mass = total(weights)
    weights *= 1 / mass
    return weights, peak + xp.log(mass)


def centred(xp: Any, diagonal: Array) -> Curvature:
    """The curvature of a tilt whose weights must still sum to 1 after u has moved."""
    mass = total(diagonal)
    return Curvature(diagonal, ((mass, diagonal / xp.where(mass > 0, mass, 1)),))


@dataclass(frozen=True)
class Kernel:
    """One form of T, without its numbers, so that compiled code serves every ξ.

    `level` is ξ, the radius or the tail. A positive `floor` rounds T's corners at that scale of
    utility. Points of zero weight arrive with u set to the row's least.
    """

    @property
    def reaches_worst(self) -> bool:
        """Whether the adversary can put an atom on the worst point, however unlikely it is."""
        return False

    @property
    def is_exponential(self) -> bool:
        """Whether the weights are in proportion to p·exp(−u/ξ), with one ξ whatever u is."""
        return False

    def on(self, nesting: Any) -> "Kernel":
        """For points that fall into these groups, which only a T with several levels needs."""
        return self

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        raise NotImplementedError

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        return Curvature(xp.zeros_like(rows.weights))

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        raise NotImplementedError


class Operator(NamedTuple):
    """A kernel with its numbers."""

    kernel: Kernel
    level: Numbers
    floor: Numbers = 0.0

    @property
    def is_exponential(self) -> bool:
        return self.kernel.is_exponential

    def on(self, nesting: Any) -> "Operator":
        return self if nesting is None else self._replace(kernel=self.kernel.on(nesting))

    def rows(self, u: Array, logp: Array) -> Rows:
        """T along the last axis. The log-weights are normalised, and −∞ marks no point at all."""
        xp = namespace(u, logp)
        u, lowest = _masked(xp, u, logp)
        rows = self.kernel.rows(xp, u, logp, self.level, self.floor)
        return rows._replace(value=xp.where(xp.isfinite(lowest), rows.value, lowest))

    def curvature(self, rows: Rows, u: Array, logp: Array) -> Curvature:
        """The second derivative in u. The first is `rows.weights`."""
        xp = namespace(u, logp)
        u = _masked(xp, u, logp)[0]
        return self.kernel.curvature(xp, rows, u, logp, self.level, self.floor)

    def influence(self, rows: Rows, u: Array, logp: Array) -> Array:
        """p·∂T/∂p at the multipliers in `rows`: the integrand whose error is T's error.

        The points need not be those that `rows` came from, so it also prices a change in u.
        """
        return np.where(
            logp > -np.inf, self.kernel.influence(rows, u, logp, self.level, self.floor), 0.0
        )


def _masked(xp: Any, u: Array, logp: Array) -> tuple[Array, Array]:
    """u with harmless values at points of no weight and in ruined rows, and each row's least."""
    if u.ndim < logp.ndim or any(
        a < b for a, b in zip(u.shape[::-1], logp.shape[::-1], strict=False)
    ):
        u = xp.broadcast_to(u, np.broadcast_shapes(u.shape, logp.shape))

    def fill() -> Array:
        live = logp > -xp.inf
        return xp.where(live, u, least(xp.where(live, u, xp.inf)))

    filled = when(xp, distinct(xp, logp).min() == -xp.inf, fill, u)
    lowest = least(filled)

    def ruin() -> Array:
        return xp.where(xp.isfinite(lowest), filled, xp.where(filled == -xp.inf, -1.0, 0.0))

    return when(xp, ~xp.isfinite(lowest).all(), ruin, filled), lowest
