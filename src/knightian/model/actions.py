"""The kinds of action that users can offer."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError


class Action:
    """A set of actions, as coordinates between `low` and `high` with `lower ≤ matrix·x ≤ upper`.

    The coordinates are those of an array of this `shape`, row by row. Some may be `whole`.
    """

    names: tuple[Any, ...] | None = None

    def _bound(
        self, low: Any, high: Any, constraints: Any, whole: Any = False, sums_to_one: bool = False
    ) -> None:
        try:
            low, high = np.asarray(low, float), np.asarray(high, float)
            self.shape = np.broadcast_shapes(
                low.shape, high.shape, np.shape(whole), *[(len(self.names),)] if self.names else []
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"The bounds must be numbers of one shape: {error}.") from None
        if 0 in self.shape:
            raise InputError(f"An action needs at least one number, not the shape {self.shape}.")
        if self.names and len(self.shape) > 1:
            raise InputError(f"Only a vector takes names, not an action of shape {self.shape}.")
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
        rows = [(np.ones((1, size)), [1.0], [1.0])] if sums_to_one else []
        for constraint in _listed(constraints):
            if not hasattr(constraint, "A"):
                raise InputError("A constraint must be a scipy.optimize.LinearConstraint.")
            matrix = constraint.A.toarray() if hasattr(constraint.A, "toarray") else constraint.A
            if matrix.shape[1] != size:
                raise InputError(
                    f"A constraint has {matrix.shape[1]} columns, but the action has {size}."
                )
            rows.append((matrix, constraint.lb, constraint.ub))
        self.matrix = np.vstack([np.empty((0, size)), *(row[0] for row in rows)])
        self.lower, self.upper = (np.hstack([[], *(row[i] for row in rows)]) for i in (1, 2))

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
        return values.item() if values.ndim == 0 else values

    def coordinates(self, value: Any) -> Array:
        """The inverse of `present`, for one action."""
        if self.names is not None and hasattr(value, "keys"):
            if set(value.keys()) != set(self.names):
                raise InputError(f"Give a value for each of {list(self.names)}, and no other.")
            value = [value[name] for name in self.names]
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            raise InputError(f"{value!r} is not a number.") from None
        if len(self.shape) > 1 and array.shape != self.shape:
            raise InputError(f"The action has the shape {self.shape}, not {array.shape}.")
        if array.size != len(self.low):
            raise InputError(f"The action has {len(self.low)} numbers, not {array.size}.")
        return array.ravel()


def _listed(constraints: Any) -> Sequence[Any]:
    if constraints is None:
        return []
    return constraints if isinstance(constraints, list | tuple) else [constraints]


def _distinct(items: Iterable[Any], what: str) -> tuple[Any, ...]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InputError(f"The {what} must be a list, not {items!r}.")
    items = tuple(item.item() if isinstance(item, np.generic) else item for item in items)
    if not items or len({repr(item) for item in items}) < len(items):
        raise InputError(f"There must be at least one of the {what}, and none may repeat.")
    return items


class Interval(Action):
    """A number between two bounds, which may be infinite. Arrays of any shape make a box.

    Args:
        integer: allow whole numbers only. An array says so for each component.
        names: labels for the components of a vector.
        constraints: a SciPy `LinearConstraint`, or a list of them. A matrix action is read row
            by row.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        integer: Any = False,
        names: Iterable[Any] | None = None,
        constraints: Any = None,
    ) -> None:
        self.names = None if names is None else _distinct(names, "names")
        self._bound(low, high, constraints, integer)


class Simplex(Action):
    """Shares that sum to 1, each between 0 and `high`: a long-only portfolio."""

    def __init__(self, size_or_names: Any, high: Any = 1, constraints: Any = None) -> None:
        if not isinstance(size_or_names, int | np.integer):
            self.names = _distinct(size_or_names, "names")
        size = len(self.names) if self.names else max(size_or_names, 0)
        self._bound(np.zeros(size), high, constraints, sums_to_one=True)
        self.high = np.minimum(self.high, 1)
        if self.high.sum() < 1 - 1e-12:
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
