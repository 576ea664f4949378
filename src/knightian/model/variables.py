"""The named variables of a layer, and how each one's law follows from earlier names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import log_weights, normalise
from knightian.errors import InputError
from knightian.model.distributions import is_distribution, to_law
from knightian.model.finite import Finite, Joined, as_array, split
from knightian.model.functions import Function
from knightian.model.laws import Counts, FiniteLaw, Law, Laws
from knightian.model.scenarios import spread
from knightian.trace import Batch, is_symbolic


def plain_values(result: Any, names: Sequence[str]) -> list[Array]:
    """What a function returned outright, as an array for each name with a row on its first axis."""
    if len(names) > 1 and isinstance(result, Mapping | pd.Series):
        if missing := [name for name in names if name not in result]:
            raise InputError(f"The function for {tuple(names)} returned no {missing[0]!r}.")
        result = [result[name] for name in names]
    if len(names) > 1 and isinstance(result, tuple | list) and len(result) == len(names):
        return [plain_values(item, names[:1])[0] for item in result]
    if result is None:
        raise InputError(f"The function for {names[0]!r} returned None. Is a `return` missing?")
    return split(spread(result, 1) if is_symbolic(result) else as_array([result]), names, 1)


def _varying_table(finite: Finite, names: Sequence[str]) -> FiniteLaw:
    """The law of a `Finite` that a traced function made, with points or weights for each row."""
    points, weights = finite.arguments
    if is_symbolic(points) and isinstance(points, Mapping):
        if missing := [name for name in names if name not in points]:
            raise InputError(f"The table for {tuple(names)} has no column {missing[0]!r}.")
        columns = [spread(points[name], 1) for name in names]
        table = FiniteLaw((log_weights(None, columns[0].shape[1])[None], *columns))
    elif is_symbolic(points):
        values = spread(points, 1)
        if values.ndim == 1:
            raise InputError(f"{type(finite).__name__} needs a sequence of points, not one.")
        table = FiniteLaw((log_weights(None, values.shape[1])[None], *split(values, names, 2)))
    else:
        table = Finite(points).law(names)
    logw = table.logw
    if weights is not None:
        rows = spread(weights, 1)
        valid = (np.isfinite(rows) & (rows >= 0)).all(-1) & rows.any(-1)
        log_weights(rows[np.argmin(valid)], logw.shape[1])  # It names whatever is wrong with them.
        logw = normalise(np.log(rows))[0]
    return FiniteLaw((logw, *table.values), finite.chains)


def law_of(value: Any, names: Sequence[str]) -> Law:
    if isinstance(value, Finite) and is_symbolic(value.arguments):
        return _varying_table(value, names)
    if isinstance(value, Finite):
        return value.law(names)
    if is_distribution(value):
        return to_law(value)
    return FiniteLaw((np.zeros((1, 1)), *(v[:, None] for v in plain_values(value, names))))


@dataclass(frozen=True, eq=False)
class Variable:
    """One entry of a layer.

    Attributes:
        evidence: the values that `Problem.given` has fixed.
        places: where each row of a table was given, if they have been put in another order.
    """

    names: tuple[str, ...]
    source: Law | Function | Joined
    evidence: Mapping[str, Any] = field(default_factory=dict)
    places: Array | None = field(default=None, kw_only=True)

    @property
    def parents(self) -> tuple[str, ...]:
        if isinstance(self.source, Function):
            return tuple(name for name in self.source.names if name != "rng")
        return self.source.parents if isinstance(self.source, Joined) else ()

    @property
    def drawn(self) -> bool:
        """Whether it is a fixed table of draws."""
        return isinstance(self.source, FiniteLaw | Joined) and bool(self.source.chains)

    @property
    def simulated(self) -> bool:
        return isinstance(self.source, Function) and "rng" in self.source.names

    @property
    def title(self) -> str:
        """Its names as the user knows them. A hidden "_draw 1 of x" is known as x."""
        known = (name.partition(" of ")[2] if name.startswith("_") else name for name in self.names)
        return ", ".join(repr(name) for name in known if name)

    def fresh(self) -> "Variable":
        """A copy whose function will be read again."""
        return (
            replace(self, source=self.source.fresh()) if isinstance(self.source, Function) else self
        )

    def laws(
        self, columns: Mapping[str, Array], count: int, seed: np.random.SeedSequence | None = None
    ) -> Laws:
        """The law in each of `count` rows. A simulator's is the one draw that it made."""
        if isinstance(self.source, Counts) and not self.evidence:
            return Laws((self.source.rarest_first(),))
        if isinstance(self.source, Law):
            return Laws((self.source,))
        if isinstance(self.source, Joined):
            return Laws((self.source.law(columns),))
        draws = (seed or np.random.SeedSequence(0), count) if self.simulated else None
        pieces = self.source.pieces(columns, 1, draws)
        if pieces[0].where is None or (len(pieces) == 1 and np.ndim(pieces[0].where) == 0):
            return Laws((law_of(pieces[0].result, self.names),))
        results = [piece.result for piece in pieces]
        if len(pieces) == count and all(isinstance(r, float | int) for r in results):
            order = np.argsort(np.ravel([piece.where for piece in pieces]))
            return Laws((law_of(Batch(as_array(results)[order]), self.names),))
        laws = [(where, law_of(r, self.names)) for where, r in pieces if where is not None]
        return Laws.gather(laws, count)


def define(key: Any, value: Any, known: Sequence[str]) -> Variable:
    """A variable from an entry of the user's mapping."""
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"A variable's name must be a string or a tuple of them, not {key!r}.")
    if isinstance(value, Finite) or is_distribution(value) or np.isscalar(value):
        places = value.places if isinstance(value, Finite) else None
        return Variable(names, law_of(value, names), places=places)
    if isinstance(value, Callable):  # type: ignore[arg-type]
        return Variable(names, Function.bind(value, [*known, "rng"], f"The function for {key!r}"))
    raise InputError(
        f"{key!r} is a {type(value).__name__}, which is not a variable. Use kn.Finite(values) for "
        "exact points, kn.Draws(values) for a sample, a distribution, or a function."
    )
