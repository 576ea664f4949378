"""Fitted rules: from observed columns to action vectors.

The columns share `depth` leading axes, which broadcast against each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.space import Space
from knightian.rules.signals import Basis, Cells

# The slope is that of one part in this many of the cells. It is carried on for so many times their
# range, which no signal will pass.
_OUTER_PARTS, _REACH = 10, 1e12


@dataclass(frozen=True, eq=False)
class Policy:
    space: Space
    # The columns that it reads besides the signals.
    reads: ClassVar[tuple[str, ...]] = ()

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        """With `strict`, a label that the rule was not fitted on is an error, and so is an action
        of the user's that is not feasible. Without it, the nearest stands in for either."""
        raise NotImplementedError

    def toward(self, other: "Policy", share: float) -> "Policy | None":
        """This rule, moved a share of the way to another, if its form allows that."""
        return None

    def snapped(self) -> "Policy | None":
        """This rule, with actions that are nearly 0 or at a bound made exactly so."""
        return None

    def within(self, space: Space) -> "Policy":
        """The rule as a decision in a problem with these actions."""
        return self if space is self.space else Carried(space, self)


@dataclass(frozen=True, eq=False)
class Carried(Policy):
    """A rule from another problem, whose actions are matched to this one's by name."""

    source: Policy

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        theirs, chosen = self.source.space, self.source.actions(columns, depth, strict)
        if set(theirs.actions) != set(self.space.actions):
            raise InputError(
                f"The solution decides {list(theirs.actions)}, not {list(self.space.actions)}."
            )
        parts = []
        for name, action in self.space.actions.items():
            old, own = theirs.actions[name], chosen[..., theirs.slices[name]]
            if isinstance(old, Choice) or isinstance(action, Choice) or old.axes != action.axes:
                distinct, inverse = np.unique(
                    own.reshape(-1, own.shape[-1]), axis=0, return_inverse=True
                )
                own = np.array([action.coordinates(old.present(x)) for x in distinct])[
                    inverse.reshape(own.shape[:-1])
                ]
            elif own.shape[-1] != len(action.low):
                raise InputError(
                    f"{name!r} has {len(action.low)} numbers here, not {own.shape[-1]}."
                )
            parts.append(own)
        return self.space.admit(np.concatenate([chosen[..., :0], *parts], -1), strict)


@dataclass(frozen=True, eq=False)
class Constant(Policy):
    action: Array

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        return self.action[(None,) * depth]

    def toward(self, other: Policy, share: float) -> Policy | None:
        return replace(
            self, action=_between(self.space, self.action, other.actions({}, 1)[0], share)
        )

    def snapped(self) -> Policy | None:
        return replace(self, action=self.space.snap(self.action))


@dataclass(frozen=True, eq=False)
class PerRow(Policy):
    """An action that comes with each row, so that many can be integrated side by side. The graphs
    are read at the `example`."""

    example: Array
    reads = ("_action",)

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        return columns[self.reads[0]]


def _between(space: Space, start: Array, end: Array, share: float) -> Array:
    return space.repair(np.where(space.unordered, end, start + share * (end - start)))


@dataclass(frozen=True, eq=False)
class Lookup(Policy):
    """An action for each cell of the signals."""

    cells: Cells
    table: Array

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        return self.table[self.cells.locate(columns, depth, strict)]

    def thresholds(self, name: str, component: int) -> Array:
        """The values of a continuous signal at which a choice or a whole number changes. With two
        signals the boundaries are curves, which have no such values."""
        axes = self.cells.axes
        if [(axis.name, axis.component) for axis in axes] != [(name, component)]:
            return np.empty(0)
        stepped = self.table.reshape(*self.cells.shape, -1)[..., self.space.integer]
        return axes[0].edges[1:-1][np.diff(stepped, axis=1).any((0, 2))]

    def toward(self, other: Policy, share: float) -> Policy | None:
        return replace(
            self,
            table=_between(self.space, self.table, other.actions(self.cells.columns(), 1), share),
        )

    def snapped(self) -> Policy | None:
        return replace(self, table=self.space.snap(self.table))


@dataclass(frozen=True, eq=False)
class Curve(Lookup):
    """A table over continuous signals, joined by a smooth curve and continued in straight lines.

    The curve is Schoenberg's spline: it reproduces a line exactly and never overshoots, so it is
    feasible wherever the table is. Whole-number actions stay constant on each cell.
    """

    @cached_property
    def _splines(self) -> tuple[list[Array], Array]:
        table = self.table.reshape(
            -1, *(len(axis.centres) for axis in self.cells.axes), self.space.size
        )
        knots = []
        for number, axis in enumerate(self.cells.axes, start=1):
            x = axis.centres
            # Two far points carry on the slope of the outer tenth, which is steadier than the last.
            back = max(len(x) // _OUTER_PARTS, 1)
            rows = np.moveaxis(table, number, 0)
            reach = _REACH * (x[-1] - x[0])
            ends = [
                rows[i] + (rows[i] - rows[j]) * reach / abs(x[i] - x[j])
                for i, j in ((0, back), (-1, -1 - back))
            ]
            x = np.r_[x[0] - reach, x, x[-1] + reach]
            rows = np.concatenate([ends[0][None], rows, ends[1][None]])
            own = np.r_[[x[0]] * 3, x, [x[-1]] * 3]
            sites = (own[1:-3] + own[2:-2] + own[3:-1]) / 3
            i = np.clip(np.searchsorted(x, sites) - 1, 0, len(x) - 2)
            along = ((sites - x[i]) / (x[i + 1] - x[i])).reshape(-1, *(1,) * (rows.ndim - 1))
            table = np.moveaxis(rows[i] * (1 - along) + rows[i + 1] * along, 0, number)
            knots.append(own)
        return knots, table

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        from scipy.interpolate import BSpline, NdBSpline

        stepped = super().actions(columns, depth, strict)
        smooth = ~(self.space.integer | self.space.lottery)
        if not smooth.any():
            return stepped
        knots, tables = self._splines
        group, *positions = np.broadcast_arrays(
            self.cells.group(columns, depth, False), *self.cells.positions(columns, depth)
        )
        points = np.stack(
            [np.clip(x, t[0], t[-1]) for x, t in zip(positions, knots, strict=True)], -1
        )
        curved = np.empty(stepped.shape)
        for number, table in enumerate(tables):
            where = group == number if len(tables) > 1 else ...
            if len(knots) == 1:
                curved[where] = BSpline(knots[0], table, 3)(points[where][..., 0])
            else:
                curved[where] = NdBSpline(tuple(knots), table, 3)(points[where])
        return self.space.repair(np.where(smooth, curved, stepped))


@dataclass(frozen=True, eq=False)
class Additive(Policy):
    """Features of the signals times coefficients. Each option of a choice has its own score."""

    basis: Basis
    coefficients: Array

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        return chosen(self.space, self.basis.features(columns, depth, strict) @ self.coefficients)


def chosen(space: Space, scores: Array) -> Array:
    """The feasible action for these scores. A choice takes its option with the highest."""
    parts, start = [], 0
    for action in space.actions.values():
        size = len(action.options) if isinstance(action, Choice) else len(action.low)
        own, start = scores[..., start : start + size], start + size
        pure = isinstance(action, Choice) and not action.mixed
        parts.append(own.argmax(-1, keepdims=True) if pure else own)
    return space.repair(np.concatenate(parts, axis=-1, dtype=float))
