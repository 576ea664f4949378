"""The report's pictures, as SVG and HTML that need no library to draw."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from knightian.backend import Array
from knightian.report.canvas import category
from knightian.report.markup import escaped, plain
from knightian.report.profiles import Profile
from knightian.report.text import number, percent

_WIDTH, _HEIGHT, _MARGIN = 320, 120, 14
KEY = (
    '<p class="key"><span><i class="baseline"></i>the model</span>'
    '<span><i class="worst"></i>the worst case</span></p>'
)


def _ticks(low: float, high: float) -> list[float]:
    decade = 10 ** math.floor(math.log10((high - low) / 4.5))
    step = next(decade * m for m in (1, 2, 5, 10) if (high - low) / (decade * m) <= 4.5)
    return [step * i for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _curves(title: str, shape: Profile) -> str:
    low, high = shape.x[0], shape.x[-1]

    def across(x: Array) -> Array:
        return _MARGIN + (x - low) / (high - low) * (_WIDTH - 2 * _MARGIN)

    parts, xs = [], across(np.r_[shape.x[:-1:3], high])
    for name, heights in zip(("baseline", "worst"), shape.heights, strict=True):
        ys = _HEIGHT - np.r_[heights[:-1:3], heights[-1]] / (shape.heights.max() or 1) * (
            _HEIGHT - 6
        )
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<path class="{name}" d="M{_MARGIN},{_HEIGHT} {line} V{_HEIGHT}"/>')
    parts.append(f'<path class="axis" d="M{_MARGIN},{_HEIGHT} H{_WIDTH - _MARGIN}"/>')
    ticks = _ticks(low, high)
    crowded = sum(len(number(tick, 6)) + 2 for tick in ticks) > 24
    for tick in ticks[:: 1 + crowded]:
        x = across(tick)
        parts.append(f'<path class="axis" d="M{x:.1f},{_HEIGHT} v4"/>')
        parts.append(f'<text x="{x:.1f}" y="{_HEIGHT + 21}">{number(tick, 6)}</text>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + 27}" role="img" '
        f'aria-label="{plain(title)} under the model and the worst case">{"".join(parts)}</svg>'
    )


def _bars(labels: Sequence[str], chances: Array) -> str:
    rows = []
    for name, pair in zip(labels, chances.T, strict=True):
        bars = "".join(
            f'<div><i class="{kind}" style="width:{75 * chance / chances.max():.1f}%"></i>'
            f"{percent(chance)}</div>"
            for kind, chance in zip(("baseline", "worst"), pair, strict=True)
        )
        rows.append(f"<span>{escaped(name)}</span><div>{bars}</div>")
    return f'<div class="bars">{"".join(rows)}</div>'


def distribution(title: str, shape: Profile) -> str:
    body = _curves(title, shape) if shape.labels is None else _bars(shape.labels, shape.heights)
    return f"<figure><figcaption>{escaped(title)}</figcaption>{body}</figure>"


def legend(names: Mapping[int, str]) -> str:
    keys = (
        f'<span><i style="background:{category(code)}"></i>{escaped(name)}</span>'
        for code, name in names.items()
    )
    return f'<p class="key">{"".join(keys)}</p>'


def grid(
    cells: Sequence[Sequence[str]],
    across: tuple[str, Sequence[str]],
    down: tuple[str, Sequence[str]],
) -> str:
    """A table of ready-made cells, with a title and labels for the columns and for the rows."""
    every = 1 if len(across[1]) <= 7 else math.ceil(len(across[1]) / 5)
    head = "".join(
        f'<th colspan="{min(every, len(across[1]) - i)}">{escaped(across[1][i])}</th>'
        for i in range(0, len(across[1]), every)
    )
    sides = [f"<th>{escaped(name)}</th>" * bool(down[0]) for name in down[1]]
    body = "".join(f"<tr>{side}{''.join(row)}</tr>" for side, row in zip(sides, cells, strict=True))
    caption = f"Across: {across[0]}." + f" Down: {down[0]}." * bool(down[0])
    return (
        f'<table class="map{" sparse" * (every > 1)}"><caption>{escaped(caption)}</caption>'
        f"<tr>{'<th class=corner></th>' * bool(down[0])}{head}</tr>{body}</table>"
    )
