"""Inputs that carry labels, matched by label and never by position."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knightian.errors import InputError

# For each axis of a variable's value, its name and its labels. Either may be unknown.
Axes: TypeAlias = tuple[tuple[str | None, tuple[Any, ...] | None], ...]

# A message lists this many labels, which shows the pattern and fits a line or two.
_MOST_SHOWN = 8


def as_labelled(value: Any) -> pd.Series | pd.DataFrame | None:
    """A mapping, a frame, a Series, a `DataArray` or a list of labelled rows as a pandas object.
    Otherwise `None`."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value
    if isinstance(value, Mapping):
        # Its keys are labels even if they are whole numbers, which a name on the index shows.
        return pd.Series(list(value.values()), as_index(value).rename("key"))
    if hasattr(value, "get_columns"):  # Polars' own `to_pandas` needs pyarrow.
        return pd.DataFrame({series.name: series.to_numpy() for series in value.get_columns()})
    if hasattr(value, "dims") and hasattr(value, "to_pandas") and value.ndim in (1, 2):
        return value.to_pandas()
    if isinstance(value, list | tuple) and value and all(map(_is_row, value)):
        return _stacked(list(map(as_labelled, value)))
    return None


def _is_row(value: Any) -> bool:
    return isinstance(value, pd.Series | Mapping)


def _stacked(rows: list[Any]) -> pd.DataFrame:
    """Rows under the labels of the first. Their names label them, if each has its own."""
    columns, names = rows[0].index, as_index(row.name for row in rows)
    cells = [row.to_numpy()[positions(row.index, columns, "a row")] for row in rows]
    return pd.DataFrame(cells, names if names.is_unique and not names.hasnans else None, columns)


def as_index(labels: Iterable[Any]) -> pd.Index:
    return labels if isinstance(labels, pd.Index) else pd.Index(list(labels), tupleize_cols=False)


def numbers_rows(index: pd.Index) -> bool:
    """Whether an index holds the row numbers that pandas gives, and not labels of the user's."""
    return index.dtype.kind in "iu" and index.name is None


def shown(labels: Iterable[Any]) -> str:
    """Labels as a list, for a message."""
    items = as_index(labels)
    rest = ", ..." * (len(items) > _MOST_SHOWN)
    return f"[{', '.join(map(repr, items[:_MOST_SHOWN].tolist()))}{rest}]"


def permutation(given: pd.Index, wanted: pd.Index) -> NDArray[np.intp] | None:
    """Where each wanted label is among those given, if they are the same labels, each once."""
    if given.equals(wanted):
        return np.arange(len(given))
    if len(given) != len(wanted) or not (given.is_unique and wanted.is_unique):
        return None
    found: NDArray[np.intp] = given.get_indexer(wanted)
    if (found < 0).any() and pd.api.types.is_string_dtype(wanted):
        # A table's columns are named in text, even where they were years.
        texts = given.map(str)
        found = texts.get_indexer(wanted) if texts.is_unique else found
    return None if (found < 0).any() else found


def positions(given: pd.Index, labels: Iterable[Any], what: str) -> NDArray[np.intp]:
    """Where each wanted label is among those of `what`. Row numbers go by position, but only
    where they cannot have been meant as labels."""
    wanted = as_index(labels)
    if (found := permutation(given, wanted)) is not None:
        return found
    fresh = pd.RangeIndex(len(given))
    if len(given) == len(wanted) and (
        (numbers_rows(given) and (given.equals(fresh) or wanted.dtype.kind not in "iu"))
        or (numbers_rows(wanted) and (wanted.equals(fresh) or given.dtype.kind not in "iu"))
    ):
        return np.arange(len(given))
    if len(missing := wanted[~wanted.isin(given)]):
        fault = f"lack {shown(missing)}"
    elif len(extra := given[~given.isin(wanted)]):
        fault = f"also hold {shown(extra)}"
    else:
        repeating = wanted if given.is_unique else given
        fault = f"cannot be matched, since {shown(repeating[repeating.duplicated()])} repeat"
    raise InputError(
        f"The labels of {what} {fault}. Give a value for each of {shown(wanted)}, once, and no "
        "other. To go by position, pass a plain array."
    )


def arranged(value: Any, axes: Sequence[Sequence[Any] | None], what: str) -> Any:
    """A value with its last axes in the order of these labels. One with no labels stays as is."""
    if (data := as_labelled(value)) is None:
        return value
    if data.ndim == len(axes) == 2 and _transposed(data, axes):
        data = data.T
    for axis, wanted in zip(reversed(range(data.ndim)), reversed(axes), strict=False):
        if wanted is not None:
            data = data.take(positions(data.axes[axis], wanted, what), axis=axis)
    return data


def _transposed(frame: pd.DataFrame, axes: Sequence[Sequence[Any] | None]) -> bool:
    rows = axes[0]
    return rows is not None and set(frame.index) != set(rows) == set(frame.columns)


def weights_for(values: Any, weights: Any) -> Any:
    """Labelled weights in the order of the values: by their index, or else by the values."""
    if not isinstance(given := as_labelled(weights), pd.Series):
        return weights
    own = None if isinstance(values, list | tuple) else as_labelled(values)
    index, points = None if own is None else own.index, _points(values if own is None else own)
    if points is not None and (index is None or permutation(given.index, index) is None):
        if numbers_rows(given.index):
            _refuse_either_way(given.index, points)
        elif isinstance(weights, Mapping) or points.isin(given.index).any():
            index = points
    elif points is not None and index is not None and numbers_rows(index):
        _refuse_rows_or_values(given, index, points)
    if index is None:
        return given.to_numpy()
    return given.to_numpy()[positions(given.index, index, "the weights")]


def _is_untouched(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.is_monotonic_increasing


def _refuse_rows_or_values(weights: pd.Series, rows: pd.Index, points: pd.Index) -> None:
    """The weights' labels match the values' row numbers, and may match the values as well."""
    by_row, by_value = (permutation(weights.index, own) for own in (rows, points))
    if by_value is None or by_row is None or _is_untouched(weights.index):
        return
    if not np.array_equal(weights.to_numpy()[by_row], weights.to_numpy()[by_value]):
        raise InputError(
            f"The labels of the weights, {shown(weights.index)}, could be the values' row numbers "
            "or the values themselves. Pass weights.loc[values.index].to_numpy() for the one, or "
            "values.to_list() with a dictionary of weights for the other."
        )


def _refuse_either_way(index: pd.Index, points: pd.Index) -> None:
    if not (_is_untouched(index) or index.equals(points) or permutation(index, points) is None):
        raise InputError(
            f"The index of the weights, {shown(index)}, could be row numbers or the values "
            "themselves. Pass weights.to_numpy() for the one, or weights.to_dict() for the other."
        )


def _points(values: Any) -> pd.Index | None:
    """The values as labels, if each is one."""
    if isinstance(values, pd.Series | pd.Index | np.ndarray):
        return pd.Index(values).rename("value") if values.ndim == 1 else None
    if isinstance(values, list | tuple | range) and all(map(pd.api.types.is_hashable, values)):
        return as_index(values).rename("value")
    return None


def by_label(values: Mapping[str, Any], labels: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Values for named variables: a vector's components in the order of its `labels`, and the
    rows of every Series or frame in the order of the first."""
    found, rows = dict(values), None
    for name, value in values.items():
        if name in labels:
            found[name] = value = arranged(value, [labels[name]], repr(name))
        if isinstance(value, pd.DataFrame if name in labels else pd.Series | pd.DataFrame):
            rows = value.index if rows is None else rows
            if len(value) == len(rows):
                found[name] = value.take(positions(value.index, rows, repr(name)))
    return found


def plain_label(label: str) -> str:
    """A label without its letter case, spacing, width and final stop."""
    plain = label if label.isascii() else unicodedata.normalize("NFKC", label)
    # The space in "1 12" is all that tells it from "11 2".
    key = "".join(re.sub(r"(?<=\d)\s+(?=\d)", "\0", plain).casefold().split())
    return key.rstrip(".,;:") or key


def lookalikes(labels: Iterable[Any]) -> str | None:
    """What is wrong, if two distinct labels differ only in case, spacing, width or a final stop.

    Nord and NORD are likely one label, but the genotypes Aa and aa are two, so none is merged.
    """
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        if (first := seen.setdefault(plain_label(label), label)) != label:
            return (
                f"the labels {first!r} and {label!r} look alike. Spell them one way, or if they "
                "are two labels, rename one."
            )
    return None
