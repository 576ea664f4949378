"""Limits on functions of the actions and the variables."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knightian.doubts import Doubt
from knightian.errors import InputError
from knightian.model.functions import Function


@dataclass(frozen=True, eq=False)
class Constraint:
    function: Callable[..., Any]
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"A constraint needs a function, not {self.function!r}.")
        if self.low is None and self.high is None:
            raise InputError("A constraint needs low=, high= or both.")
        for side, bound in (("low", self.low), ("high", self.high)):
            if bound is not None and not _is_numbers(bound):
                raise InputError(
                    f"A constraint's {side}= must be a number or an array of them, not {bound!r}. "
                    "Move whatever varies into the function."
                )


def _is_numbers(bound: Any) -> bool:
    try:
        values = list(bound.values()) if isinstance(bound, Mapping) else bound
        return not isinstance(bound, str) and not np.isnan(np.asarray(values, float)).any()
    except (TypeError, ValueError):
        return False


@dataclass(frozen=True, eq=False)
class Always(Constraint):
    """`function` must lie between `low` and `high` in every scenario. It takes actions and
    variables by name, and may return an array."""


@dataclass(frozen=True, eq=False)
class Expected(Constraint):
    """The mean of `function` must lie between `low` and `high`, against an adversary of its own.

    A function that returns a truth value makes this a chance constraint, and `kn.CVaR` as a doubt
    makes it a limit on the tail. Each element of an array is a constraint of its own.

    Args:
        ambiguity, misspecification: that adversary's doubts. Those of `solve` do not apply here.
    """

    ambiguity: Any = None
    misspecification: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("ambiguity", "misspecification"):
            if not isinstance(doubt := getattr(self, name), Doubt | Mapping | None):
                raise InputError(
                    f"A constraint's {name} must be a doubt such as kn.CVaR(0.05), not {doubt!r}."
                )


@dataclass(frozen=True, eq=False)
class Limit:
    """A constraint, with its function bound to a problem's names."""

    name: str
    constraint: Constraint
    function: Function

    def fresh(self) -> "Limit":
        return replace(self, function=self.function.fresh())


def bound_limits(constraints: Any, known: Collection[str]) -> tuple[Limit, ...]:
    """`constraints` is one, a list of them, or a mapping that names them."""
    if isinstance(constraints, Mapping):
        given, names = list(constraints.values()), list(map(str, constraints))
    else:
        several = isinstance(constraints, list | tuple)
        given = list(constraints) if several else [constraints] * (constraints is not None)
        names = [getattr(getattr(own, "function", None), "__name__", "") for own in given]
        names = [
            name if name.isidentifier() and names.count(name) == 1 else f"constraint {number}"
            for number, name in enumerate(names, start=1)
        ]
    for own in given:
        if not isinstance(own, Always | Expected):
            raise InputError(
                "constraints must be a list of kn.Always(function, low=, high=) and "
                f"kn.Expected(function, low=, high=), but it holds a {type(own).__name__}."
            )
    return tuple(
        Limit(name, own, Function.bind(own.function, known, title(name)))
        for name, own in zip(names, given, strict=True)
    )


def title(name: str) -> str:
    """A constraint's name, to begin a sentence with."""
    return name.capitalize() if name.startswith("constraint ") else f"The constraint {name!r}"
