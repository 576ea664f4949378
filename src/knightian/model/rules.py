"""The forms that users can ask a rule to take."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.model.functions import Function


class Linear:
    """A rule that is linear in the signals, with labels one-hot, and is kept feasible."""

    knots = 0
    interactions = False

    def __repr__(self) -> str:
        return "Linear()"


class Spline(Linear):
    """A natural cubic spline in each numeric signal, with `knots` at its quantiles, summed."""

    def __init__(self, knots: int = 5) -> None:
        if not isinstance(knots, int) or knots < 3:
            raise InputError(f"A spline needs at least 3 knots, not {knots!r}.")
        self.knots = knots

    def __repr__(self) -> str:
        return f"Spline(knots={self.knots})"


class Rule:
    """The user's own form. `function` takes `params` and observed names and returns the actions,
    which are moved inside their bounds. The search for `params` begins at `start`."""

    def __init__(self, function: Callable[..., Any], start: Any) -> None:
        self.function = function
        try:
            self.start = np.asarray(start, float)
        except (TypeError, ValueError):
            raise InputError(f"A rule's start must be numbers, not {start!r}.") from None
        if not self.start.size or not np.isfinite(self.start).all():
            raise InputError("A rule's start must hold at least one number, and all be finite.")

    def bind(self, observed: Sequence[str]) -> Function:
        """The function, which may take only what is observed."""
        return Function.bind(
            self.function, ["params", *observed], "The rule, which sees only what is observed,"
        )

    def __repr__(self) -> str:
        return f"Rule({getattr(self.function, '__name__', 'function')})"
