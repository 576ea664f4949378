"""Whether a first row of numbers may be a header: years, rates, prices or doses."""

import math
from decimal import Decimal

import numpy as np

from knightian.readers.ids import YEARS
from knightian.readers.numbers import read_number
from knightian.readers.table import Floats

# A first row stands apart in a trait if at least this share of the cells below lack it.
_MOST = 0.75
# Names that are this many times larger or smaller than the values below are of another kind.
_OTHER_SCALE = 10
# Plans go by the year, by five years or by the decade, and few rates of interest pass 20%.
_YEAR_STEPS, _HIGH_RATE = ({1}, {5}, {10}), 0.2
# Any two numbers are a series, rising or falling.
_SERIES = 3


def stands_apart(first: list[str], below: list[list[str]], *, labelled: bool) -> bool:
    """Whether the cells of the `first` row are in a series, and unlike those `below` them.

    A table whose rows are `labelled` nearly always has a header, so less will do for it.
    """
    names = np.array(list(map(_value, first)))
    rows = np.array([list(map(_value, row)) for row in below]).reshape(len(below), len(first))
    values = rows[np.isfinite(rows)]
    if not len(values) or not np.isfinite(names).all() or len(set(names)) < len(names):
        return False
    steps = np.diff(names)
    if np.isin(names, YEARS).all() and (
        np.isin(values, YEARS, invert=True).mean() >= _MOST or set(np.abs(steps)) in _YEAR_STEPS
    ):
        return True
    if all("%" in cell for cell in first):
        return bool(np.mean(["%" not in cell for row in below for cell in row]) >= _MOST)
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if _are_positions(names, values) or (labelled and _are_quantities(names)):
        return True
    size, typical = np.abs(names), np.median(np.abs(values))
    finest = min(_last_place(name) for name in names if name)
    return bool(
        np.mean([_last_place(value) < finest for value in values]) >= _MOST
        or size.max() * _OTHER_SCALE < typical
        or (names.min() >= 0 and names.max() <= _HIGH_RATE and names.max() < values.min())
        or size.min() > np.abs(values).max() * _OTHER_SCALE
        or (len(names) >= _SERIES and _even(names) and _unlike(names, rows) >= _MOST)
    )


def _are_positions(names: Floats, values: Floats) -> bool:
    """pandas calls an array's columns 0, 1, 2, ..."""
    return np.array_equal(names, np.arange(len(names))) and not np.isin(values, names).all()


def _are_quantities(names: Floats) -> bool:
    """Orders, doses and prices on offer are whole numbers, and are listed from the least."""
    rising = len(names) >= _SERIES and 0 <= names[0] < names[1]
    return bool(rising and (names % 1 == 0).all())


def _unlike(names: Floats, rows: Floats) -> float:
    """The share of rows unlike an even series. Under rising orders, payoffs that are in
    proportion to the order are even too, but go by another step."""
    step = names[1] - names[0]
    alike = [_even(row) and (step < 0 or np.isclose(row[1] - row[0], step, atol=0)) for row in rows]
    return float(1 - np.mean(alike))


def _value(cell: str) -> float:
    point = read_number(cell, ".")
    return read_number(cell, ",") if math.isnan(point) else point


def _last_place(value: float) -> int:
    """The power of ten of the last digit that is not 0."""
    return int(Decimal(f"{value:.12g}").normalize().as_tuple().exponent)


def _even(row: Floats) -> bool:
    steps = np.diff(row)
    return bool(np.allclose(steps, steps[0], atol=0))
