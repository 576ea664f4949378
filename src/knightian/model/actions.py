"""The kinds of action that users can offer."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.labels import arranged, as_labelled, numbers_rows
from knightian.model.finite import as_array

# Caps may fall short of 1 by this much, which is the rounding of their sum.
_ROUNDING = 1e-12


class Action:
    """A set of actions, as coordinates between `low` and `high` with `lower ≤ matrix·x ≤ upper`.

    The coordinates are those of an array of this `shape`, row by row. Some may be `whole`.
    """

    # The labels along each of the last axes, as far as it has any: a matrix's rows and columns.
    axes: tuple[tuple[Any, ...] | None, ...] = ()
    # As they were given, so that a change in place is seen.
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        action = super().__new__(cls)
        action.arguments = arguments, keywords
        return action

    @property
    def names(self) -> tuple[Any, ...] | None:
        """The labels of a vector's components."""
        return self.axes[-1] if self.axes and len(self.shape) == 1 else None

    def _bound(
        self, low: Any, high: Any, constraints: Any, whole: Any = False, sums_to_one: bool = False
    ) -> None:
        named, parts = bool(self.axes), {"low": low, "high": high, "integer": whole}
        self.axes = self.axes or _axes_of(parts.values())
        # Row numbers name nothing, but two bounds that have them still line up by them.
        order = self.axes or next(
            (d.axes for d in map(as_labelled, parts.values()) if d is not None), ()
        )
        low, high, whole = (_placed(part, order, what) for what, part in parts.items())
        try:
            low, high = np.asarray(low, float), np.asarray(high, float)
            sizes = tuple(len(labels or [None]) for labels in self.axes)
            self.shape = np.broadcast_shapes(low.shape, high.shape, np.shape(whole), sizes)
        except (TypeError, ValueError) as error:
            raise InputError(f"The bounds must be numbers of one shape: {error}.") from None
        if 0 in self.shape:
            raise InputError(f"An action needs at least one number, not the shape {self.shape}.")
        if named and len(self.shape) > 1:
            raise InputError(f"Only a vector takes names, not an action of shape {self.shape}.")
        self.axes = self.axes or _constrained_axes(constraints, self.shape)
        if self.axes:
            self.axes = (None,) * (len(self.shape) - len(self.axes)) + self.axes
        if any(own and len(own) != n for own, n in zip(self.axes, self.shape, strict=False)):
            raise InputError(f"The bounds have the shape {self.shape}, and too few labels for it.")
        if np.asarray(whole).dtype.kind not in "biu" or not np.isin(whole, (0, 1)).all():
            raise InputError(f"integer must be True or False for each component, not {whole!r}.")
        self.low, self.high, self.whole = (
            np.broadcast_to(part, self.shape).flatten()
            for part in (low, high, np.asarray(whole, bool))
        )
        self.low = np.where(self.whole, np.ceil(self.low), self.low)
        self.high = np.where(self.whole, np.floor(self.high), self.high)
        if not ((self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)).all():
            raise InputError(f"No action is feasible between {low} and {high}.")
        size = len(self.low)
        rows: list[tuple[Array, Array, Array]] = (
            [(np.ones((1, size)), np.ones(1), np.ones(1))] if sums_to_one else []
        )
        rows += map(self._rows, _listed(constraints))
        self.matrix = np.vstack([np.empty((0, size)), *(row[0] for row in rows)])
        self.lower, self.upper = (np.hstack([[], *(row[i] for row in rows)]) for i in (1, 2))

    def _rows(self, constraint: Any) -> tuple[Array, Array, Array]:
        """A constraint's matrix, in the order of the coordinates, and its two bounds."""
        if _is_triple(constraint):
            matrix, lower, upper = constraint
        elif hasattr(constraint, "A"):
            matrix, lower, upper = constraint.A, constraint.lb, constraint.ub
        else:
            raise InputError(
                "A constraint must be a scipy.optimize.LinearConstraint, or a tuple "
                "(coefficients, low, high)."
            )
        data, size = as_labelled(matrix), len(self.low)
        if data is not None and data.ndim == len(self.shape):
            matrix = arranged(data, self.axes, "a constraint").to_numpy().ravel()
        elif data is not None:
            matrix = arranged(data, [self.names], "a constraint's columns")
            if data.ndim == 2:
                ends = (
                    arranged(end, [data.index], "a constraint's bounds") for end in (lower, upper)
                )
                lower, upper = ends
        try:
            matrix = np.atleast_2d(
                np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float)
            )
            lower, upper = (
                np.broadcast_to(np.asarray(open_ if end is None else end, float), len(matrix))
                for end, open_ in ((lower, -np.inf), (upper, np.inf))
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"A constraint must be numbers, with a bound a row: {error}."
            ) from None
        if matrix.shape[1:] != (size,):
            raise InputError(
                f"A constraint has {matrix.shape[-1]} columns, but the action has {size}."
            )
        if not np.isfinite(matrix).all() or np.isnan([lower, upper]).any():
            raise InputError("A constraint has a missing number. Write 0 where it has no term.")
        return matrix, lower, upper

    @property
    def integer(self) -> bool:
        """Whether every coordinate is a whole number."""
        return bool(self.whole.all())

    def relaxed(self) -> "Action":
        """The same set without the demand for whole numbers."""
        other = copy.copy(self)
        other.whole = np.zeros_like(self.whole)
        return other

    def column(self, coordinates: Array) -> Array:
        """What the user's functions get."""
        values = coordinates.reshape(coordinates.shape[:-1] + self.shape)
        return np.round(values).astype(np.int64) if self.integer else values

    def present(self, coordinates: Array) -> Any:
        """What `decide` returns."""
        values = self.column(coordinates)
        if self.names is not None and values.ndim <= 2:
            names = list(self.names)
            return (
                pd.Series(values, names) if values.ndim == 1 else pd.DataFrame(values, None, names)
            )
        if self.axes and values.ndim == len(self.shape) == 2:
            return pd.DataFrame(values, *(labels and list(labels) for labels in self.axes))
        return values.item() if values.ndim == 0 else values

    def coordinates(self, value: Any) -> Array:
        """The inverse of `present`, for one action."""
        if self.axes:
            value = arranged(value, self.axes, "the decision")
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            raise InputError(f"{value!r} is not a number.") from None
        if len(self.shape) > 1 and array.shape != self.shape:
            raise InputError(f"The action has the shape {self.shape}, not {array.shape}.")
        if array.size != len(self.low):
            raise InputError(f"The action has {len(self.low)} numbers, not {array.size}.")
        return array.ravel()


def _axes_of(parts: Iterable[Any]) -> tuple[tuple[Any, ...] | None, ...]:
    """The labels along each axis, from the first of the bounds that has them."""
    axes: dict[int, tuple[Any, ...]] = {}
    labelled = [data for data in map(as_labelled, parts) if data is not None]
    for data in sorted(labelled, key=lambda data: -data.ndim):
        for axis, index in enumerate(data.axes, -data.ndim):
            down = data.ndim == 1 and set(index) == set(axes.get(-2, ()))
            if not (numbers_rows(index) or axis in axes or down):
                axes[axis] = _distinct(index, "labels of the bounds")
    return tuple(axes.get(axis) for axis in range(min(axes, default=0), 0))


def _constrained_axes(
    constraints: Any, shape: tuple[int, ...]
) -> tuple[tuple[Any, ...] | None, ...]:
    """The labels of the constraints' coefficients, for an action that has none of its own."""
    given = (as_labelled(each[0]) for each in _listed(constraints) if _is_triple(each))
    # A frame has a row for each constraint on a vector, but is one constraint on a matrix.
    parts = [d.iloc[0] if d.ndim > len(shape) else d for d in given if d is not None and len(d)]
    return _axes_of(part for part in parts if np.shape(part) == shape)


def _placed(part: Any, axes: Sequence[Any], what: str) -> Any:
    """A bound in the order of the labels. One with the labels of a matrix's rows runs down it."""
    if (data := as_labelled(part)) is None:
        return part
    if data.ndim > len(axes) == 1 and 1 in data.shape:  # A vector, as read from a file.
        data = data.iloc[:, 0] if data.shape[1] == 1 else data.iloc[0]
    if data.ndim == 1 and len(axes) == 2:
        rows, columns = (own is not None and set(own) == set(data.index) for own in axes)
        if rows and not columns:
            return arranged(data, axes[:1], what).to_numpy()[:, None]
    return arranged(data, axes, what).to_numpy()


def _is_triple(constraint: Any) -> bool:
    """Whether it is (coefficients, low, high), and not three constraints."""
    if not isinstance(constraint, tuple) or len(constraint) != 3:
        return False
    first = constraint[0]
    return as_labelled(first) is not None or not (hasattr(first, "lb") or isinstance(first, tuple))


def _listed(constraints: Any) -> Sequence[Any]:
    if constraints is None:
        return []
    several = isinstance(constraints, list | tuple) and not _is_triple(constraints)
    return constraints if several else [constraints]


def _distinct(items: Iterable[Any], what: str) -> tuple[Any, ...]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InputError(f"The {what} must be a list, not {items!r}.")
    items = tuple(as_array(item).item() if isinstance(item, np.generic) else item for item in items)
    if not items or len({repr(item) for item in items}) < len(items):
        raise InputError(f"There must be at least one of the {what}, and none may repeat.")
    return items


class Interval(Action):
    """A number between two bounds, which may be infinite. Arrays of any shape make a box.

    Args:
        integer: allow whole numbers only. An array says so for each component.
        names: labels for the components of a vector. By default, those of the bounds, or else
            of the constraints. A Series, a frame or a mapping among those is matched by label.
        constraints: a SciPy `LinearConstraint`, a tuple (coefficients, low, high), or a list of
            them. Only the tuple keeps labels. A matrix action is read row by row.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        integer: Any = False,
        names: Iterable[Any] | None = None,
        constraints: Any = None,
    ) -> None:
        if names is not None:
            self.axes = (_distinct(names, "names"),)
        self._bound(low, high, constraints, integer)


class Simplex(Action):
    """Shares that sum to 1, each between 0 and `high`: a long-only portfolio."""

    def __init__(self, size_or_names: Any, high: Any = 1, constraints: Any = None) -> None:
        if not isinstance(size_or_names, int | np.integer):
            self.axes = (_distinct(size_or_names, "names"),)
        size = len(self.axes[0] or ()) if self.axes else max(size_or_names, 0)
        self._bound(np.zeros(size), high, constraints, sums_to_one=True)
        self.high = np.minimum(self.high, 1)
        if self.high.sum() < 1 - _ROUNDING:
            raise InputError(
                f"No shares are feasible: the caps sum to {self.high.sum():g}, which is below 1."
            )


class Choice(Action):
    """One of several options. With `mixed` it is a lottery over them."""

    def __init__(self, options: Iterable[Any], mixed: bool = False) -> None:
        self.options = _distinct(options, "options")
        self.mixed = bool(mixed)
        kinds = {type(option) for option in self.options}
        plain = kinds <= {int, float} or kinds == {bool}
        self._array = np.array(self.options) if plain else np.fromiter(self.options, object)
        if mixed:
            self._bound(np.zeros(len(self.options)), 1, None, sums_to_one=True)
        else:
            self._bound(0, len(self.options) - 1, None, whole=True)

    def column(self, coordinates: Array) -> Array:
        """The option at a position. A lottery is played out one option at a time."""
        values = self._array[np.round(coordinates).astype(np.intp)]
        return values[..., 0]

    def present(self, coordinates: Array) -> Any:
        if self.mixed:
            chances = np.moveaxis(coordinates, -1, 0)
            return dict(
                zip(self.options, chances.tolist() if chances.ndim == 1 else chances, strict=True)
            )
        if coordinates.ndim == 1:
            return self.options[round(coordinates[0])]
        return self.column(coordinates)

    def coordinates(self, value: Any) -> Array:
        if not self.mixed:
            return np.array([float(self._position(value))])
        chances = np.zeros(len(self.options))
        for option, chance in value.items() if hasattr(value, "items") else [(value, 1)]:
            chances[self._position(option)] = chance
        return chances

    def _position(self, value: Any) -> int:
        for position, option in enumerate(self.options):
            if np.array_equal(option, value):
                return position
        raise InputError(f"{value!r} is not among the options {list(self.options)}.")
