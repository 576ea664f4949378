"""The pieces that a summary is made of, and how they look on a terminal."""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

_WIDTH = 88
# In a table that is too wide, a text longer than this gets a line of its own.
_LONGEST_CELL = 40


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    warning: bool = False


class TextTable(NamedTuple):
    """The first column is aligned left, and the rest right. `header` may be empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block: TypeAlias = Heading | Paragraph | TextTable


def harmless(text: str) -> str:
    """Text with the characters spelt out that would move a cursor or reverse the line."""
    return "".join(
        c.encode("unicode_escape").decode()
        if unicodedata.category(c) in {"Cc", "Cf", "Cs", "Zl", "Zp"} and c not in "\u200c\u200d"
        else c
        for c in text
    )


def label(value: Any) -> str:
    """A name, an option or a signal's value, in full."""
    if isinstance(value, float | np.floating):
        typed = math.isclose(float(f"{value:.9g}"), value, rel_tol=1e-14)
        return number(float(value), 9 if typed else 4)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(pd.Index([value])[0]).removesuffix(" 00:00:00")
    return harmless(
        " ".join(str(value).split("\n")) if isinstance(value, np.ndarray) else str(value)
    )


def number(value: float, digits: int = 4) -> str:
    """Rounded to significant digits, but never in the whole part."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{min(digits, 4)}g}"
    text = f"{value + 0.0:,.{_places(abs(value), digits)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _places(size: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(size)), 0) if size else 0


def aligned(values: Sequence[float], size: float | None = None, digits: int = 4) -> list[str]:
    """Numbers with the same decimal places: enough for `digits` of `size`, or of the largest."""
    finite = [abs(value) for value in values if math.isfinite(value)]
    largest = max(finite, default=0.0)
    size = max(size, 1e-9 * largest) if size and math.isfinite(size) else largest
    if size and not (size >= 1e-6 and largest < 1e12):
        return [number(value, digits) for value in values]
    places = 0 if all(x == round(x) for x in finite) else _places(size, digits)
    return [f"{v:z,.{places}f}" if math.isfinite(v) else number(v) for v in values]


def settled(values: Sequence[float], error: float, digits: int = 4) -> list[str]:
    """As `aligned`, but ending at the error's second digit if that comes sooner."""
    if not is_visible(error, max(map(abs, values)), digits):
        return aligned(values, digits=digits)
    places = 1 - math.floor(math.log10(error))
    return aligned([round(value, places) for value in values], error, 2)


def is_visible(error: float, value: float, digits: int = 4) -> bool:
    """Whether a known error can change the last of the digits shown."""
    size = abs(value) if math.isfinite(value) else 0
    return math.inf > error > 0.5 * 10.0 ** -_places(size, digits) * bool(size)


def round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, of which at most five fill the span."""
    decade = 10.0 ** math.floor(math.log10(span / 5))
    return next(decade * m for m in (1, 2, 5, 10) if span / (decade * m) <= 5 or m == 10)


def told_apart(values: Sequence[float], digits: int = 4) -> list[str]:
    """As `aligned`, with more digits where two values are close: two of the gap between them."""
    distinct = np.unique([value for value in values if math.isfinite(value)])
    largest, gaps = np.abs(distinct).max(initial=0), np.diff(distinct)
    # Smaller gaps are rounding in the sums.
    if len(gaps := gaps[gaps > 1e-11 * largest]):
        digits = max(
            digits, math.floor(math.log10(largest)) - math.floor(math.log10(gaps.min())) + 2
        )
    return aligned(values, digits=digits)


def rough(value: float) -> str:
    """Two significant digits, for a figure that is only a guide."""
    return number(float(f"{value:.2g}"))


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 < share < 0.99 or share in {0, 1} else f"{share:.1%}"


def listed(items: Sequence[str]) -> str:
    comma = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [comma.join(items[:-1]), *items[-1:]]))


def as_text(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    indent, tight = "", True
    for block in blocks:
        lines += [] if tight else [""]
        tight = isinstance(block, Heading)
        if isinstance(block, Heading):
            lines.append(harmless(block.text))
            indent = "  "
        elif isinstance(block, Paragraph):
            lines += _wrapped("Warning: " * block.warning + harmless(block.text), indent, indent)
        else:
            lines += [indent + line for line in _laid_out(block)]
    return "\n".join(lines)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _laid_out(table: TextTable) -> list[str]:
    rows = [list(map(harmless, row)) for row in [table.header, *table.rows] if row]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if sum(widths) + 3 * len(widths) > _WIDTH and max(widths) > _LONGEST_CELL:
        return _stacked(table)
    lines = []
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("   ".join([row[0] + gaps[0], *rest]).rstrip())
    return lines


def _stacked(table: TextTable) -> list[str]:
    """Each row as a record, in which long names have whole lines to wrap on."""
    titles = [harmless(title) for title in table.header[1:]] or [""] * (len(table.rows[0]) - 1)
    room = min(max(map(_width, titles), default=0), _LONGEST_CELL)
    lines = [harmless(title) for title in table.header[:1] if title]
    for first, *cells in table.rows:
        pairs = [(f"  {title:<{room}}   ", cell) for title, cell in zip(titles, cells, strict=True)]
        for start, text in [("", first), *pairs]:
            lines += _wrapped(harmless(text), start, " " * min(len(start), room + 5), _WIDTH - 2)
    return lines


def _wrapped(text: str, start: str, indent: str, width: int = _WIDTH) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=start,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
