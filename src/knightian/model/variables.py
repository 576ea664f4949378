"""The named variables of a layer, and how each one's law follows from earlier names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.doubts import log_weights, normalise
from knightian.errors import InputError
from knightian.model.batch import Batch, UnbatchableError, lift, spread
from knightian.model.distributions import is_distribution, to_law
from knightian.model.functions import Columns, Function, describe
from knightian.model.laws import Law, Laws, Table


def as_array(values: Any) -> Array:
    """Numbers in double precision, and anything else as the objects that they are."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.fromiter(values, object)
    if array.dtype.kind == "f":
        return array.astype(float, copy=False)
    if array.dtype.kind in "iu":
        return array.astype(np.int64, copy=False)
    return array if array.dtype.kind in "bOM" else np.asarray(values, dtype=object)


def read_sample(data: Any) -> Any:
    """The reader's record of a table of draws, or `None` if the data is not a table."""
    if isinstance(data, np.ndarray | Batch | pd.Series | range):
        return None
    from knightian.readers import as_sample, read_draws

    paths = isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike)
    return read_draws(data) if paths else as_sample(data)


class Finite:
    """Exactly these points, along the first axis, with equal weights unless given."""

    def __init__(self, values: Any, weights: Any = None) -> None:
        self.sample = read_sample(values)
        self.arguments = (values, weights)
        # A frame's named index can be asked for by name, but is no part of a row's vector.
        self._index = values.index.names if isinstance(values, pd.DataFrame) else ()
        if self.sample is not None:
            self._values = None
            count = len(next(iter(self.sample.columns.values())))
        else:
            values = lift(list(values) if isinstance(values, range | set | frozenset) else values)
            self._values = values if isinstance(values, Batch) else as_array(values)[None]
            if np.ndim(values if isinstance(values, Batch) else self._values[0, ...]) == 0:
                raise InputError(f"{type(self).__name__} needs a sequence of points, not one.")
            count = len(values)
        weights = lift(weights)
        if not isinstance(weights, Batch):
            self._logw = log_weights(weights, count)[None]
            return
        if weights.shape != (count,) or not ((w := weights.array) >= 0).all() or not w.any(1).all():
            raise UnbatchableError
        self._logw = normalise(np.log(weights.array))[0]

    @property
    def chains(self) -> int:
        return 0

    @property
    def _data(self) -> Columns:
        return {k: a for k, a in self.sample.columns.items() if k not in self._index}

    def labels(self, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The columns' names, if one variable takes them all as its components."""
        whole = len(names) == 1 and names[0] not in self.sample.columns and len(self._data) > 1
        return {names[0]: tuple(self._data)} if whole else {}

    def law(self, names: Sequence[str]) -> Table:
        if self.sample is None:
            values = self._values.array if isinstance(self._values, Batch) else self._values
            return Table((self._logw, *split(values, names, 2)), self.chains)
        columns, data = self.sample.columns, self._data
        if all(name in columns for name in names):
            arrays = [columns[name] for name in names]
        elif len(data) == len(names) and not set(names) & set(columns):
            arrays = list(data.values())
        elif len(names) == 1:
            if odd := [k for k, a in data.items() if a.dtype.kind not in "biuf" or a.ndim > 1]:
                raise InputError(
                    f"{names[0]!r} would be a vector of the table's columns, but {odd[0]!r} is not "
                    "a number. Drop that column, or name each column in a tuple."
                )
            arrays = [np.stack(list(data.values()), axis=-1)]
        else:
            missing = [name for name in names if name not in columns]
            raise InputError(f"The table has no column {missing[0]!r}. It has {list(columns)}.")
        return Table((self._logw, *(as_array(a)[None] for a in arrays)), self.chains)


class Draws(Finite):
    """A sample from something unknown, so that results carry a sampling error."""

    def __init__(self, data: Any, weights: Any = None) -> None:
        super().__init__(data, weights)

    @property
    def chains(self) -> int:
        return 1 if self.sample is None else int(self.sample.chains)


def split(values: Array, names: Sequence[str], depth: int) -> list[Array]:
    """One array for each name, from values that have the names along the axis after `depth`."""
    if len(names) == 1:
        return [values]
    if values.ndim <= depth or values.shape[depth] != len(names):
        raise InputError(
            f"{tuple(names)} names {len(names)} variables, but each of its values has shape "
            f"{values.shape[depth:]}."
        )
    parts = list(np.moveaxis(values, depth, 0))
    return [as_array(p.tolist()) if p.dtype == object else p for p in parts]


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
    result = lift(result)
    return split(spread(result, 1) if isinstance(result, Batch) else as_array([result]), names, 1)


def law_of(value: Any, names: Sequence[str]) -> Law:
    if isinstance(value, Finite):
        return value.law(names)
    if is_distribution(value):
        return to_law(value)
    return Table((np.zeros((1, 1)), *(v[:, None] for v in plain_values(value, names))))


class Joined:
    """A table whose rows belong to values of earlier names."""

    def __init__(self, keys: Columns, values: Sequence[Array], weights: Array, chains: int) -> None:
        self.parents = tuple(keys)
        codes, self.index = _index(list(keys.values())).factorize()
        self.groups, self.order = codes, np.argsort(codes, kind="stable")
        self.counts = np.bincount(codes)
        self.starts = np.cumsum(self.counts) - self.counts
        self.values, self.weights, self.chains = values, weights, chains

    def law(self, columns: Mapping[str, Array]) -> Table:
        keys = [columns[name] for name in self.parents]
        groups = self.index.get_indexer(_index(keys))
        if (groups < 0).any():
            where = describe(
                {k: v[groups.argmin()] for k, v in zip(self.parents, keys, strict=True)}
            )
            raise InputError(f"The likelihood's table has no row with {where}.")
        counts = self.counts[groups, None]
        place = np.arange(counts.max())
        rows = self.order[self.starts[groups, None] + np.minimum(place, counts - 1)]
        logw = np.where(
            place < counts, 0.0 if self.weights is None else np.log(self.weights[rows]), -np.inf
        )
        return Table((normalise(logw)[0], *(v[rows] for v in self.values)), self.chains)


def _index(keys: Sequence[Array]) -> pd.Index:
    flat = [part for key in keys for part in key.reshape(len(key), -1).T]
    return pd.Index(flat[0]) if len(flat) == 1 else pd.MultiIndex.from_arrays(flat)


@dataclass(frozen=True, eq=False)
class Variable:
    """One entry of a layer. `evidence` holds the values that `Problem.given` has fixed."""

    names: tuple[str, ...]
    source: Law | Function | Joined
    evidence: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parents(self) -> tuple[str, ...]:
        if isinstance(self.source, Function):
            return tuple(name for name in self.source.names if name != "rng")
        return self.source.parents if isinstance(self.source, Joined) else ()

    @property
    def drawn(self) -> bool:
        """Whether it is a fixed table of draws."""
        return isinstance(self.source, Table | Joined) and bool(self.source.chains)

    @property
    def simulated(self) -> bool:
        return isinstance(self.source, Function) and "rng" in self.source.names

    @property
    def title(self) -> str:
        return ", ".join(repr(name) for name in self.names if not name.startswith("_"))

    def laws(
        self, columns: Mapping[str, Array], count: int, seed: np.random.SeedSequence | None = None
    ) -> Laws:
        """The law in each of `count` rows. A simulator's is the one draw that it made."""
        if isinstance(self.source, Law):
            return Laws((self.source,))
        if isinstance(self.source, Joined):
            return Laws((self.source.law(columns),))
        draws = (seed or np.random.SeedSequence(0), count) if self.simulated else None
        pieces = self.source.pieces(columns, 1, draws=draws)
        if pieces[0].where is None:
            return Laws((law_of(pieces[0].result, self.names),))
        results = [piece.result for piece in pieces]
        if len(pieces) == count and all(isinstance(r, float | int) for r in results):
            order = np.argsort(np.ravel([piece.where for piece in pieces]))
            return Laws((law_of(Batch(as_array(results)[order], 1), self.names),))
        return Laws.gather([(where, law_of(r, self.names)) for where, r in pieces], count)


def define(key: Any, value: Any, known: Sequence[str]) -> Variable:
    """A variable from an entry of the user's mapping."""
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"A variable's name must be a string or a tuple of them, not {key!r}.")
    if isinstance(value, Finite) or is_distribution(value) or np.isscalar(value):
        return Variable(names, law_of(value, names))
    if isinstance(value, Callable):  # type: ignore[arg-type]
        return Variable(names, Function.bind(value, [*known, "rng"], f"The function for {key!r}"))
    raise InputError(
        f"{key!r} is a {type(value).__name__}, which is not a variable. Use kn.Finite(values) for "
        "exact points, kn.Draws(values) for a sample, a distribution, or a function."
    )
