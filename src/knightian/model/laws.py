"""Distributions in the few forms that integration needs, with parameters for many rows.

Every array has a row on its first axis, which has length 1 if all the rows are alike.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from knightian.backend import Array, aligned
from knightian.model.marginals import NORMAL, Marginal, pick

_ZERO, _ONE = np.zeros(1), np.ones(1)
# Parts up to this size are compared, to keep one copy. Comparing larger ones costs what it saves.
_COMPARED = 1e5


@dataclass(frozen=True)
class Law:
    arrays: tuple[Array, ...]

    def take(self, rows: Array) -> Self:
        return replace(self, arrays=tuple(pick(array, rows) for array in self.arrays))

    @property
    def kind(self) -> Hashable:
        """Laws of one kind differ only in their arrays, so they can be stacked."""
        return type(self).__name__, *(array.shape[1:] for array in self.arrays)

    @classmethod
    def stack(cls, laws: Sequence[Self], sizes: Sequence[int]) -> Self:
        columns = zip(*(law.arrays for law in laws), strict=True)
        return replace(laws[0], arrays=tuple(_concatenate(column, sizes) for column in columns))


def _concatenate(parts: Sequence[Array], sizes: Sequence[int]) -> Array:
    first = parts[0]
    if (
        first.size <= _COMPARED
        and len(first) == 1
        and all(p is first or np.array_equal(p, first) for p in parts[1:])
    ):
        return first
    parts = [np.broadcast_to(p, (n, *p.shape[1:])) for p, n in zip(parts, sizes, strict=True)]
    dtype = np.result_type(*{p.dtype for p in parts})
    out = aligned((sum(sizes), *first.shape[1:]), dtype) if dtype.kind == "f" else None
    return np.concatenate(parts, out=out)


@dataclass(frozen=True)
class FiniteLaw(Law):
    """Finitely many points: their log-weights, and then one array of values for each name.

    `chains` is 0 if the points are exact, and otherwise how many chains they were drawn in, or
    −1 if their order says nothing.
    """

    chains: int = 0

    @property
    def logw(self) -> Array:
        return self.arrays[0]

    @property
    def values(self) -> tuple[Array, ...]:
        return self.arrays[1:]

    @property
    def kind(self) -> Hashable:
        return FiniteLaw, self.chains, *((v.shape[2:], v.dtype.kind in "biuf") for v in self.values)

    @classmethod
    def stack(cls, laws: Sequence[Self], sizes: Sequence[int]) -> Self:
        width = max(law.logw.shape[1] for law in laws)
        return super().stack([law._padded(width) for law in laws], sizes)

    def _padded(self, width: int) -> Self:
        own = self.logw.shape[1]
        if own == width:
            return self
        place = np.minimum(np.arange(width), own - 1)
        logw = np.where(np.arange(width) < own, self.logw[:, place], -np.inf)
        return replace(self, arrays=(logw, *(v[:, place] for v in self.values)))


@dataclass(frozen=True)
class Density(Law):
    """A law built one scalar coordinate at a time."""

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return int(np.prod(self.arrays[0].shape[1:]))

    def marginal(self, earlier: Sequence[Array]) -> Marginal:
        """The next coordinate, given the values of those before it in each row."""
        raise NotImplementedError

    def assemble(self, coordinates: Array) -> Array:
        """The variable, from its coordinates along the last axis."""
        return coordinates

    def from_scores(self, scores: Array) -> Array | None:
        """The variable at normal scores of shape (rows, coordinates), if it is itself normal."""
        return None


@dataclass(frozen=True)
class Independent(Density):
    """Independent components of one family. The arrays are loc, scale and the shapes."""

    family: Any = None
    discrete: bool = False

    @property
    def kind(self) -> Hashable:
        return super().kind, id(self.family)

    def marginal(self, earlier: Sequence[Array]) -> Marginal:
        loc, scale, *shapes = (a.reshape(len(a), -1)[:, len(earlier)] for a in self.arrays)
        return Marginal(self.family, tuple(shapes), loc, scale, self.discrete)

    def assemble(self, coordinates: Array) -> Array:
        return coordinates.reshape(coordinates.shape[:-1] + self.arrays[0].shape[1:])

    def from_scores(self, scores: Array) -> Array | None:
        if self.family is not NORMAL:
            return None
        loc, scale = (a.reshape(len(a), -1) for a in self.arrays)
        valid = np.isfinite(loc) & (scale >= 0) & (scale < np.inf)
        return self.assemble(loc + np.where(valid, scale, np.nan) * scores)


@dataclass(frozen=True)
class Elliptical(Density):
    """A multivariate normal, or with `freedom` a t. The arrays are the centre, a lower-triangular
    root of the scatter, and its inverse."""

    freedom: float = np.inf

    @property
    def kind(self) -> Hashable:
        return super().kind, self.freedom

    def marginal(self, earlier: Sequence[Array]) -> Marginal:
        centre, root, inverse = self.arrays
        j = len(earlier)
        loc, scale, distance = centre[:, j], root[:, j, j], _ZERO
        if j:
            z = (inverse[:, :j, :j] @ (np.stack(earlier, -1) - centre[:, :j])[..., None])[..., 0]
            loc, distance = loc + (root[:, j, :j] * z).sum(-1), (z * z).sum(-1)
        if self.freedom == np.inf:
            return Marginal(NORMAL, (), loc, scale)
        from scipy import stats

        freedom = self.freedom + j
        widening = np.sqrt((self.freedom + distance) / freedom)
        return Marginal(stats.t, (freedom * _ONE,), loc, scale * widening)

    def from_scores(self, scores: Array) -> Array | None:
        centre, root, _ = self.arrays
        if self.freedom < np.inf:
            return None
        if len(root) == 1:
            return centre + scores @ root[0].T
        return centre + np.einsum("rij,rj->ri", root, scores)


@dataclass(frozen=True)
class Dirichlet(Density):
    """Shares that sum to 1, broken off a stick one at a time."""

    @property
    def size(self) -> int:
        return super().size - 1

    def marginal(self, earlier: Sequence[Array]) -> Marginal:
        from scipy import stats

        alpha, j = self.arrays[0], len(earlier)
        shapes = alpha[:, j], alpha[:, j + 1 :].sum(-1)
        return Marginal(stats.beta, shapes, _ZERO, _stick(earlier))

    def assemble(self, coordinates: Array) -> Array:
        rest = _stick(np.moveaxis(coordinates[..., None], -2, 0))
        return np.concatenate([coordinates, rest], axis=-1)


def _stick(shares: Sequence[Array] | Array) -> Array:
    """What the shares leave of 1. Taken off one at a time, a tiny rest keeps its digits."""
    return np.maximum(reduce(np.subtract, shares, _ONE), 1e-300)


@dataclass(frozen=True)
class Counts(Density):
    """A total that is dealt among categories, each a count given those before it.

    The arrays are the categories' weights in the order of dealing, each category's turn, and the
    total. `family` is the name in SciPy of one count's: "binom" for a multinomial, "hypergeom"
    without replacement, and "betabinom" for a Dirichlet-multinomial.
    """

    family: str = "binom"

    @property
    def kind(self) -> Hashable:
        return super().kind, self.family

    def rarest_first(self) -> Self:
        """The same law, in which a rare category's count follows little but its own score."""
        weights, turns, total = self.arrays
        order = np.argsort(weights[0], kind="stable")
        return replace(self, arrays=(weights[:, order], np.argsort(order)[turns], total))

    def marginal(self, earlier: Sequence[Array]) -> Marginal:
        from scipy import stats

        (weights, _, total), j = self.arrays, len(earlier)
        # Evidence that cannot happen may deal out more than there is.
        left = np.maximum(np.round(total - sum(earlier)), 0)
        if j == self.size - 1:
            return Marginal(stats.binom, (_ZERO, _ZERO), left, _ONE, True)
        own, rest = weights[:, j], weights[:, j + 1 :].sum(-1)
        shapes: tuple[Array, ...] = left, own, rest
        if self.family == "binom":
            shapes = left, own / np.maximum(own + rest, 1e-300)
        elif self.family == "hypergeom":
            shapes = np.maximum(own + rest, 1), own, np.minimum(left, own + rest)
        return Marginal(getattr(stats, self.family), shapes, _ZERO, _ONE, True)

    def assemble(self, coordinates: Array) -> Array:
        return coordinates[..., self.arrays[1][0]]


@dataclass(frozen=True)
class Sampler(Law):
    """A distribution that can only be drawn from: `draw(rng, count)`."""

    draw: Any = None

    @property
    def kind(self) -> Hashable:
        return id(self.draw)


@dataclass(frozen=True)
class Laws:
    """A law for each row, where rival models may give laws of different kinds.

    Row i has row `place[i]` of `parts[part[i]]`. Without those, the one part's rows are the rows.
    """

    parts: tuple[Law, ...]
    part: Array | None = None
    place: Array | None = None

    @classmethod
    def gather(cls, pieces: Sequence[tuple[Array, Law]], count: int) -> "Laws":
        """From the rows that each law belongs to."""
        kinds: dict[Hashable, list[tuple[Array, Law]]] = {}
        for where, law in pieces:
            kinds.setdefault(law.kind, []).append((np.atleast_1d(where), law))
        parts, part, place = [], np.empty(count, np.intp), np.empty(count, np.intp)
        for number, group in enumerate(kinds.values()):
            laws = [law for _, law in group]
            sizes = [max((len(a) for a in law.arrays), default=1) for law in laws]
            for (where, _), start, size in zip(group, np.cumsum([0, *sizes]), sizes, strict=False):
                part[where], place[where] = number, start + np.arange(size)
            parts.append(laws[0] if len(laws) == 1 else type(laws[0]).stack(laws, sizes))
        if len(parts) == 1 and np.array_equal(place, np.arange(count)):
            return cls(tuple(parts))
        return cls(tuple(parts), part, place)

    def take(self, rows: Array) -> "Laws":
        if self.part is None or self.place is None:
            return Laws(self.parts, np.zeros(len(rows), np.intp), rows)
        return Laws(self.parts, self.part[rows], self.place[rows])

    def groups(self, count: int) -> Iterator[tuple[Array, Law]]:
        """Each kind of law, with the rows that have it."""
        if self.part is None or self.place is None:
            yield np.arange(count), self.parts[0]
            return
        for number, law in enumerate(self.parts):
            where = np.flatnonzero(self.part == number)
            if len(where):
                yield where, law.take(self.place[where])
