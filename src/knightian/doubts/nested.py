"""Doubts on chosen variables: T of each level inside T of the level before it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import moments
from knightian.doubts.catalogue import TRUST, Doubt
from knightian.doubts.nesting import Groups, Nesting
from knightian.doubts.operator import Curvature, Kernel, Operator, Rows, centred, total
from knightian.doubts.smooth import Penalty
from knightian.errors import InputError

Names = str | tuple[str, ...]


class Level(NamedTuple):
    """Some names, and how far their distribution is trusted given the levels outside."""

    names: tuple[str, ...]
    doubt: Doubt


class _Solved(NamedTuple):
    """One level's tilt, in its padded layout.

    Attributes:
        values: the members' values. `fitted` are those that the adversary sees.
        pull: the slope of each group's T in its members' values.
    """

    values: Array
    fitted: Array
    tilt: moments.Balanced
    pull: Array


@dataclass(frozen=True)
class Composition(Kernel):
    """The nested T, on points that a `Nesting` has sorted into groups.

    Where a level's values come from a regression, its weights are T's slope and so may dip below 0.
    If they are to be `shown`, they are the adversary's own.
    """

    doubts: tuple[Doubt, ...]
    shown: bool = False
    nesting: Nesting | None = None

    @property
    def reaches_worst(self) -> bool:
        return any(doubt.lead.operator().kernel.reaches_worst for doubt in self.doubts)

    def on(self, nesting: Nesting | None) -> "Composition":
        return replace(self, nesting=nesting)

    def _solved(
        self, u: Array, logp: Array, floor: Numbers
    ) -> tuple[tuple[int, ...], Array, list[tuple[Groups, Array, _Solved | None]]]:
        """The shape of u, T for each row, and from the outside in each level's groups, members'
        values and tilt. A trusted level has no tilt."""
        assert self.nesting is not None
        rows = max(u.shape[-2], len(logp), self.nesting.rows) if logp.ndim > 1 else 1
        shape = (*u.shape[:-2], rows, u.shape[-1]) if logp.ndim > 1 else u.shape
        values, found = np.broadcast_to(u, shape).reshape(-1, rows * shape[-1]), []
        width = float(floor)
        for groups, doubt in zip(
            self.nesting.groups(logp, rows)[::-1], self.doubts[::-1], strict=True
        ):
            solved = None if doubt.trusting else _tilted(groups, doubt, values, width, self.shown)
            found.append((groups, values, solved))
            values = (
                (groups.averaging @ values.T).T
                if solved is None
                else solved.tilt.rows.value[..., 0]
            )
        return shape, values, found[::-1]

    def rows(self, xp: Any, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Rows:
        shape, value, levels = self._solved(u, logp, floor)
        weights, xi = np.ones((1, value.shape[1])), np.full(value.shape, np.inf)
        row = np.arange(value.shape[1])
        for groups, _, solved in levels:
            if solved is not None:
                own = np.where(groups.log_mass > -np.inf, solved.tilt.rows.xi[..., 0], np.inf)
                np.minimum.at(xi.T, row, own.T)
            weights, row = weights[:, groups.group] * _pull(groups, solved), row[groups.group]
        value, xi = (own.reshape(*shape[:-1], 1) for own in (value, xi))
        weights = np.broadcast_to(weights, (len(levels[-1][1]), len(row))).reshape(shape)
        return Rows(value, weights, xi, value, np.zeros(value.shape))

    def curvature(
        self, xp: Any, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers
    ) -> Curvature:
        """Only of the right size. The true one couples the points of each group: see `gram`."""
        xi = np.maximum(rows.xi, floor)
        return centred(xp, np.abs(rows.weights) / np.where(xi > 0, xi, np.inf))

    def gram(self, u: Array, logp: Array, floor: Numbers, slopes: Any, weights: Array) -> Array:
        """Σ weights·Jᵀ·(−∂²T/∂u²)·J over the rows, where J holds each point's `slopes`."""
        levels = self._solved(np.where(logp > -np.inf, u, 0.0), logp, floor)[2]
        shares = [weights]
        for groups, _, solved in levels[:-1]:
            shares.append(shares[-1][groups.group] * _pull(groups, solved).ravel())
        found = np.zeros(2 * slopes.shape[1:])
        for (groups, _, solved), share in zip(levels[::-1], shares[::-1], strict=True):
            if solved is None:
                slopes = slopes if groups.alone else groups.averaging @ slopes
            else:
                found += _gram(groups, solved, np.maximum(share, 0), slopes)
                slopes = slopes if groups is levels[0][0] else groups.sums(solved.pull[0], slopes)
        return found

    def influence(self, rows: Rows, u: Array, logp: Array, level: Numbers, floor: Numbers) -> Array:
        """At the multipliers of u itself, so it cannot price a change in u."""
        shape, value, levels = self._solved(np.where(logp > -np.inf, u, 0.0), logp, floor)
        weights, found = np.ones(value.shape), np.zeros(value.shape)
        for groups, values, solved in levels:
            weights = weights[:, groups.group]
            if solved is None:
                own = groups.chances * (values - value[:, groups.group])
            else:
                own = groups.unpadded(_influence(groups, solved))
            found = found[:, groups.group] * groups.chances + weights * own
            weights, value = weights * _pull(groups, solved), values
        return found.reshape(shape)

    def penalty(self, u: Array, logp: Array, floor: Numbers) -> Array:
        """What the adversary truly pays for the worst case of u, for each row."""
        shape, _, levels = self._solved(np.where(logp > -np.inf, u, 0.0), logp, floor)
        paid = np.zeros(levels[-1][1].shape)
        for (groups, _, solved), doubt in zip(levels[::-1], self.doubts[::-1], strict=True):
            if solved is None:
                paid = (groups.averaging @ paid.T).T
                continue
            paid = np.vecdot(solved.pull, groups.padded(paid))
            if doubt.xi:
                paid += doubt.xi * doubt.distance(solved.tilt.rows.weights, groups.logp)
        return paid.reshape(shape[:-1])


def keeping_operator(doubt: Doubt, floor: float = 0.0) -> Operator:
    """The form of T from which `moments.balanced` starts. It takes ξ = 0 as a limit."""
    if doubt.xi == 0 or doubt.radius == math.inf:
        return Operator(Penalty(doubt.family), 0.0, floor)
    return doubt.lead.operator(floor)


def _tilted(groups: Groups, doubt: Doubt, values: Array, floor: float, shown: bool) -> _Solved:
    fitted, values = groups.padded(groups.fitted(values)), groups.padded(values)
    if groups.kept is None:
        operator = doubt.lead.operator(floor)
        tilt = moments.Balanced(operator, fitted, operator.rows(fitted, groups.logp), np.empty(0))
    else:
        tilt = moments.balanced(keeping_operator(doubt, floor), fitted, groups.logp, groups.kept)
    pull = tilt.rows.weights
    if groups.regression is not None and not shown:
        pull = groups.p * groups.padded(groups.regression.projected(groups.unpadded(pull)))
    return _Solved(values, fitted, tilt, pull)


def _pull(groups: Groups, solved: _Solved | None) -> Array:
    return groups.chances if solved is None else groups.unpadded(solved.pull)


def _influence(groups: Groups, solved: _Solved) -> Array:
    operator, shifted, rows, _ = solved.tilt
    own = operator.influence(rows, shifted, groups.logp)
    # The kept means and the regression are the baseline's, and so move with it.
    own = own - groups.p * (shifted - solved.fitted) + solved.pull * (solved.values - solved.fitted)
    return own - groups.p * total(own)


def _gram(groups: Groups, solved: _Solved, weights: Array, slopes: Any) -> Array:
    operator, shifted, rows, _ = solved.tilt
    if groups.kept is None:
        curvature = operator.curvature(rows, shifted, groups.logp)
    else:
        curvature = moments.curvature(solved.tilt, groups.logp, groups.kept)
    size = slopes.shape[1]
    if groups.regression is not None:
        pairs = tuple((c[0], groups.unpadded(e[0])) for c, e in curvature.corrections)
        own = Curvature(groups.unpadded(curvature.diagonal[0]), pairs)
        return groups.regression.gram(own, weights, slopes)
    diagonal = groups.unpadded(weights[:, None] * curvature.diagonal[0])
    found = np.zeros((size, size)) + slopes.T @ (slopes * diagonal[:, None])
    for factor, vector in curvature.corrections:
        sums = groups.sums(vector[0], slopes)
        found -= (sums.T * (weights * factor[0, :, 0])) @ sums
    return found


class Nested(Doubt, Mapping[Names, Doubt | None]):
    """A mapping from names to doubts, outermost first, as one doubt about a layer.

    If all of them are penalties, its ξ is the least. Otherwise it has its first one's radius, if
    any.
    """

    def __init__(
        self, levels: Sequence[Level], nesting: Nesting | None = None, shown: bool = False
    ) -> None:
        self.levels, self._nesting, self._shown = tuple(levels), nesting, shown
        self._doubted = [level.doubt for level in levels if not level.doubt.trusting] or [TRUST]
        self.xi, self.radius = self._doubted[0].xi, self._doubted[0].radius
        if all(doubt.xi is not None for doubt in self._doubted):
            self.xi = min(doubt.xi or 0.0 for doubt in self._doubted)
        elif self.xi is not None:
            self.xi = self.radius = None

    @classmethod
    def of(cls, given: Mapping[Any, Any], title: str) -> "Nested":
        """The user's mapping, checked."""
        levels = []
        for key, doubt in given.items():
            names = key if isinstance(key, tuple) else (key,)
            if not names or not all(isinstance(name, str) for name in names):
                raise InputError(
                    f"A key of {title} must be a name or a tuple of them, not {key!r}."
                )
            if not isinstance(doubt, Doubt | None) or isinstance(doubt, Nested):
                raise InputError(
                    f"{title}[{key!r}] must be a doubt such as kn.KL(xi=1), or None, not {doubt!r}."
                )
            levels.append(Level(names, doubt or TRUST))
        return cls(levels)

    def _mapping(self) -> dict[Names, Doubt | None]:
        return {
            names[0] if len(names) == 1 else names: None if doubt is TRUST else doubt
            for names, doubt in self.levels
        }

    def __getitem__(self, names: Names) -> Doubt | None:
        return self._mapping()[names]

    def __iter__(self) -> Iterator[Names]:
        return iter(self._mapping())

    def __len__(self) -> int:
        return len(self.levels)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(self._mapping())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and list(self.items()) == list(other.items())

    def __hash__(self) -> int:
        return hash(self.levels)

    @property
    def lead(self) -> Doubt:
        return self._doubted[0].lead

    @property
    def trusting(self) -> bool:
        return self._doubted[0].trusting

    @property
    def smooth(self) -> bool:
        return all(doubt.smooth for doubt in self._doubted)

    @property
    def moment(self) -> float:
        return max(doubt.moment for doubt in self._doubted)

    def at(self, *, xi: float | None = None, radius: float | None = None) -> Self:
        """With its doubts kept in proportion where that means something, and else all alike."""
        own, new = (self.xi, xi) if radius is None else (self.radius, radius)
        strength = (own / new if radius is None else math.sqrt(new / own)) if own and new else 0

        def moved(doubt: Doubt) -> Doubt:
            if doubt.trusting or (doubt.xi is None and doubt.radius is None):
                return doubt
            if not 0 < strength < math.inf or (doubt.xi, doubt.radius) == (self.xi, self.radius):
                return doubt.at(xi=xi, radius=radius)
            # A strength of 2 moves a normal twice as far.
            if doubt.radius is not None:
                return doubt.at(radius=doubt.radius * strength**2)
            return doubt.at(xi=(doubt.xi or 0) / strength)

        return type(self)([Level(names, moved(doubt)) for names, doubt in self.levels])

    def arguments(self) -> dict[str, Any]:
        return self.lead.arguments() | ({} if self.xi is None else {"xi": self.xi})

    def on(self, nesting: Nesting | None) -> "Nested":
        return Nested(self.levels, nesting, self._shown)

    def shown(self) -> "Nested":
        return Nested(self.levels, self._nesting, True)

    def operator(self, floor: float = 0.0) -> Operator:
        doubts = tuple(level.doubt for level in self.levels)
        return Operator(Composition(doubts, self._shown, self._nesting), 0.0, floor)

    def distance(self, weights: Array, logp: Array) -> Array:
        """That of the whole layer, by the first doubt's divergence."""
        return self.lead.distance(weights, logp)
