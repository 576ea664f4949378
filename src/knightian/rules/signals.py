"""How a rule sees the observed names: as cells of a table, or as numeric features."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError

# A signal matches a listed value that differs from it by this share, which is rounding.
_SAME = 1e-12
# A message lists this many values, which fit on a line.
_SHOWN = 12
# A step between labels counts as this many between counts, so that counts give way first.
_LABEL_STEP = 1e6
# Only this many of a signal's values interact with others, since those terms grow as the square.
_INTERACTING = 10


def is_label(values: Array) -> bool:
    return values.dtype.kind not in "biuf"


def _as_time(value: Any) -> Any:
    return pd.to_datetime(str(value), format="ISO8601", errors="coerce")


@dataclass(frozen=True, eq=False)
class Signal:
    """One scalar component of an observed name."""

    name: str
    component: int

    def read(self, columns: Mapping[str, Array], depth: int) -> Array:
        values = columns[self.name]
        return values.reshape(*values.shape[:depth], -1)[..., self.component]

    def number(self, columns: Mapping[str, Array], depth: int) -> Array:
        values = self.read(columns, depth)
        if is_label(values):
            raise InputError(f"{self.name!r} must be a number, not {values.flat[0]!r}.")
        return values


@dataclass(frozen=True, eq=False)
class Levels(Signal):
    """A signal with distinct values. A count, which is `open`, may go beyond those listed."""

    values: Array
    open: bool = False

    def codes(self, columns: Mapping[str, Array], depth: int, strict: bool) -> Array:
        """Each value's position. One that is not listed takes the nearest, or is an error."""
        seen = self.read(columns, depth)
        if is_label(self.values) or is_label(seen):
            known = pd.Index(self.values, object)
            codes = known.get_indexer(seen.ravel())
            if (codes < 0).any() and known.inferred_type == "datetime":
                # A file's dates are read as midnights, and may be asked for as dates or as text.
                places = {time: i for i, time in enumerate(known)}
                codes[codes < 0] = [places.get(_as_time(x), -1) for x in seen.ravel()[codes < 0]]
            codes = codes.reshape(seen.shape)
            unseen, codes = codes < 0, np.maximum(codes, 0)
        else:
            listed = self.values.astype(float)
            codes = np.searchsorted(listed[:-1] / 2 + listed[1:] / 2, seen)
            unseen = ~np.isclose(listed[codes], seen, rtol=_SAME, atol=0)
            if self.open:
                unseen = seen != np.round(seen)
        if strict and unseen.any():
            shown = ", ".join(map(repr, self.values[:_SHOWN].tolist())) + ", …" * (
                len(self.values) > _SHOWN
            )
            raise InputError(
                f"The rule has never seen {self.name}={seen[unseen].tolist()[0]!r}. "
                f"It knows {shown}."
            )
        return codes


@dataclass(frozen=True, eq=False)
class Axis(Signal):
    """A continuous signal, cut at `edges`. The two outer cells also take all that lies beyond."""

    edges: Array

    @cached_property
    def centres(self) -> Array:
        return self.edges[:-1] / 2 + self.edges[1:] / 2


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations `seen` of the discrete signals, times a grid over the continuous ones."""

    levels: tuple[Levels, ...]
    seen: Array
    axes: tuple[Axis, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.seen), *(len(axis.centres) for axis in self.axes)

    @property
    def count(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.MultiIndex.from_arrays(list(self.seen.T))

    def group(self, columns: Mapping[str, Array], depth: int, strict: bool) -> Array:
        """Which combination of the discrete signals each scenario has."""
        codes = [level.codes(columns, depth, strict) for level in self.levels]
        if len(codes) < 2:
            return codes[0] if codes else np.zeros((1,) * depth, np.intp)
        shape = np.broadcast_shapes(*(own.shape for own in codes))
        flat = np.stack([np.broadcast_to(own, shape).ravel() for own in codes])
        found = self._index.get_indexer(pd.MultiIndex.from_arrays(list(flat)))
        if (unseen := found < 0).any():
            if strict and not any(level.open for level in self.levels):
                names = ", ".join(dict.fromkeys(level.name for level in self.levels))
                raise InputError(f"The rule has never seen this combination of {names}.")
            from scipy.spatial import KDTree

            # Counts give way before labels do.
            stretch = np.array([1 if level.open else _LABEL_STEP for level in self.levels])
            found[unseen] = KDTree(self.seen * stretch).query(flat.T[unseen] * stretch)[1]
        return found.reshape(shape)

    def positions(self, columns: Mapping[str, Array], depth: int) -> list[Array]:
        return [axis.number(columns, depth) for axis in self.axes]

    def locate(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        cell = self.group(columns, depth, strict)
        for axis, x in zip(self.axes, self.positions(columns, depth), strict=True):
            cell = cell * len(axis.centres) + np.searchsorted(axis.edges[1:-1], x)
        return cell

    def columns(self) -> dict[str, Array]:
        """The signals' values in each cell."""
        group, *places = np.unravel_index(np.arange(self.count), self.shape)
        parts = [(s, s.values[self.seen[group, i]]) for i, s in enumerate(self.levels)]
        return join([*parts, *((a, a.centres[p]) for a, p in zip(self.axes, places, strict=True))])


def join(parts: Sequence[tuple[Any, Array]]) -> dict[str, Array]:
    """Columns from their signals' values."""
    grouped: dict[str, list[Array]] = {}
    for signal, values in sorted(parts, key=lambda part: part[0].component):
        grouped.setdefault(signal.name, []).append(values)
    return {name: own[0] if len(own) == 1 else np.stack(own, -1) for name, own in grouped.items()}


@dataclass(frozen=True, eq=False)
class Trend(Signal):
    """A numeric signal, standardised. With `knots` it also gives a natural cubic spline's terms."""

    mean: float
    sd: float
    knots: Array

    def terms(self, columns: Mapping[str, Array], depth: int) -> list[Array]:
        x = (self.number(columns, depth) - self.mean) / self.sd
        if len(self.knots) < 3:
            return [x]
        last = self.knots[-1]
        inside, beyond = np.minimum(x, last), np.maximum(x - last, 0)

        def bend(knot: float) -> Array:
            # Beyond the last knot the cubic and square terms cancel, so they are never formed.
            return np.maximum(inside - knot, 0) ** 3 / (last - knot) + 3 * (last - knot) * beyond

        return [x, *(bend(knot) - bend(self.knots[-2]) for knot in self.knots[:-2])]


@dataclass(frozen=True, eq=False)
class Basis:
    """A constant, and terms in the signals that `whitening` makes uncorrelated about `means`."""

    trends: tuple[Trend, ...]
    levels: tuple[Levels, ...]
    means: Array
    whitening: Array
    # Whether the terms also hold the product of each pair of signals.
    interactions: bool = False

    def terms(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        groups = [trend.terms(columns, depth) for trend in self.trends]
        mains = [group[:1] for group in groups]
        for level in self.levels:
            codes = level.codes(columns, depth, strict)
            groups.append([codes == code for code in range(1, len(level.values))])
            mains.append(groups[-1][:_INTERACTING])
        terms = [term for group in groups for term in group]
        for first, second in itertools.combinations(mains if self.interactions else [], 2):
            terms += [a * b for a in first for b in second]
        stacked = np.array(np.broadcast_arrays(np.ones((1,) * depth), *terms), float)
        return np.moveaxis(stacked, 0, -1)

    def features(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        terms = self.terms(columns, depth, strict) - self.means
        return (terms.reshape(-1, terms.shape[-1]) @ self.whitening).reshape(*terms.shape[:-1], -1)
