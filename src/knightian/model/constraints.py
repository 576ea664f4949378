"""Limits on functions of the actions and the variables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from knightian.errors import InputError


@dataclass(frozen=True, eq=False)
class Always:
    """`function` must lie between `low` and `high` in every scenario. It takes actions and
    variables by name, and may return an array."""

    function: Callable[..., Any]
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"A constraint needs a function, not {self.function!r}.")
        if self.low is None and self.high is None:
            raise InputError("A constraint needs low=, high= or both.")
