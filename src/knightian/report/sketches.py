"""Tables and pictures on the page. All their text is HTML, so it wraps and is never clipped."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from knightian.backend import Array
from knightian.report.markup import plain
from knightian.report.pictures import Bars, Dots, Lines, Map, Series, category, ink_on, tags
from knightian.report.text import TextTable, aligned, number, round_step

# A longer table scrolls on a screen. On paper it is always whole.
_MOST_ROWS = 40
# The characters that fit across a phone and across a sheet. A wider table is shown row by row.
_PHONE, _SHEET = 42, 105
# A longer word may be broken, but only where it is longer than a whole line.
_WORD = 11
# A column of longer texts needs this many characters across, or it is a word to a line.
_PHRASE, _READABLE = 40, 20
_FIGURE = re.compile(r"[-+±\d.,%e–∞ ]*")
# The characters of labels that fit along a picture, and the columns of a map that need no turning.
_ROOM, _FEW_COLUMNS = 36, 7
# A longer label at an end of an axis is moved inward, so that it stays on the page.
_SHORT = 4
# More points than this are finer than a line shows.
_MOST_POINTS = 130


def _kind(text: str) -> str:
    """A figure must stay on one line, and only a long word may be broken."""
    if _FIGURE.fullmatch(text):
        return "figure"
    return "text" if all(len(word) <= _WORD for word in text.split()) else "unbroken"


def _heading(text: str, scope: str = "row", title: str = "") -> str:
    """Where a row stands alone, a figure at its head needs its column's `title` before it."""
    titled = f' data-title="{plain(title)}"' * bool(title and _kind(text) == "figure")
    return f'<th scope="{scope}" class="{_kind(text)}"{titled}>{plain(text)}</th>'


def _needs(text: str) -> int:
    """The characters across that a cell needs, if no word is to be broken."""
    if _kind(text) == "figure":
        return len(text)
    longest = max(map(len, text.split()), default=0)
    return max(longest, min(len(text), _WORD), _READABLE * (len(text) > _PHRASE))


def _breadth(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The class of a table that is too wide for a phone, or for a sheet too."""
    titles = [max(own.split() or [""], key=len) for own in header]
    needed = sum(
        2 + min(max(map(_needs, column)), _PHRASE) for column in zip(*rows, titles, strict=True)
    )
    return "widest" if needed > _SHEET else "wide" if needed > _PHONE else ""


def _framed(header: Sequence[str], rows: Sequence[str], kind: str) -> str:
    head = "".join(_heading(own, "col") for own in header)
    whole = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    if len(rows) <= _MOST_ROWS:
        return f'<div class="table {kind}">{whole}</div>'
    note = f"Scroll for all {len(rows):,} rows"
    return (
        f'<div class="table long {kind}" tabindex="0" role="region" aria-label="{note}">{whole}'
        f'</div><p class="scroll">{note}.</p>'
    )


def table(block: TextTable) -> str:
    header = block.header or [""] * len(block.rows[0])
    rows = [
        f"<tr>{_heading(first, title=header[0])}"
        + "".join(
            f'<td class="{_kind(cell)}" data-title="{plain(title)}">{plain(cell)}</td>'
            for title, cell in zip(header[1:], cells, strict=True)
        )
        + "</tr>"
        for first, *cells in block.rows
    ]
    return _framed(block.header, rows, _breadth(header, block.rows))


def _placer(values: Array, margin: float = 0.0) -> Callable[[ArrayLike], Array]:
    """From a value to its place in percent, on a scale that holds all of these."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if low == high:
        return lambda x: 50 + 0 * np.asarray(x)
    return lambda x: margin + (100 - 2 * margin) * (np.asarray(x) - low) / (high - low)


def _figure(title: str, body: str, kind: str) -> str:
    caption = f"<figcaption>{plain(title)}</figcaption>" if title else ""
    return f'<figure class="{kind}">{caption}{body}</figure>'


def bars(picture: Bars) -> str:
    """A table, with a bar under each figure."""
    header = [picture.rows.title, *(own.name for own in picture.series)]
    if not any(np.isfinite(own.values).any() for own in picture.series):
        texts = zip(picture.rows.labels, *(own.texts for own in picture.series), strict=True)
        return _figure(picture.title, table(TextTable(header, list(texts))), "rows")
    place, rows = _placer(np.concatenate([[0.0], *(own.values for own in picture.series)])), []
    for i, name in enumerate(picture.rows.labels):
        cells = []
        for own in picture.series:
            start, end = np.sort(place([0, own.values[i]]))
            look = f"margin-left:{start:.1f}%;width:{end - start:.1f}%;background:{own.colour}"
            bar = f'<i class="bar" style="{look}"></i>' if math.isfinite(end) else ""
            text = own.texts[i]
            cells.append(f'<td class="{_kind(text)}">{plain(text)}{bar}</td>')
        rows.append(f"<tr>{_heading(name)}{''.join(cells)}</tr>")
    return _figure(picture.title, _framed(header, rows, "bars"), "rows")


def dots(picture: Dots) -> str:
    """A table of the values, with their places on one scale beside them."""
    series = picture.series
    every = [own.values for own in series] + [
        s.spans.ravel() for s in series if s.spans is not None
    ]
    place, rows = _placer(np.concatenate(every), 4), []
    columns = [(own.name, own.texts) for own in series if own.texts]
    columns += [picture.notes] if picture.notes else []
    for i, name in enumerate(picture.rows):
        marks = []
        for k, own in enumerate(series):
            spanned = own.spans is not None
            ends = own.spans[i] if own.spans is not None else [series[0].values[i], own.values[i]]
            (start, end), at = np.sort(place(ends)), place(own.values[i])
            look = f"top:{30 + 40 * k if spanned else 50}%;color:{own.colour}"
            if math.isfinite(end):
                reach = f"left:{start:.1f}%;width:{end - start:.1f}%"
                marks.append(f'<i class="span" style="{reach};{look}"></i>')
            if math.isfinite(at):
                marks.append(f'<i class="dot dot{k}" style="left:{at:.1f}%;{look}"></i>')
        cells = "".join(f'<td class="figure">{plain(texts[i])}</td>' for _, texts in columns)
        rows.append(
            f"<tr{' class=chosen' * (i == picture.chosen)}>{_heading(name)}"
            f'{cells}<td class="track">{"".join(marks)}</td></tr>'
        )
    keys = "".join(
        f'<span><i class="dot dot{k}" style="color:{own.colour}"></i>{plain(own.name)}</span>'
        for k, own in enumerate(series)
    )
    body = _framed(["", *(title for title, _ in columns), ""], rows, "dots")
    note = (
        f'<p class="key">{keys}{f"<span>{plain(picture.across)}</span>" * bool(picture.across)}</p>'
    )
    return _figure(picture.title, body + note, "rows")


def _ticks(values: Array, labels: Sequence[str], room: float) -> list[tuple[float, str]]:
    """Round values or labels, as many as fit in `room` characters."""
    finite = values[np.isfinite(values)]
    if labels:
        found = [(float(i), own) for i, own in enumerate(labels)]
    elif not finite.size or np.ptp(finite) <= 1e-12 * np.abs(finite).max():
        found = [(own, number(own)) for own in finite[:1]]
    else:
        low, high = finite.min(), finite.max()
        step = round_step(high - low)
        step = max(step, 1) if (finite % 1 == 0).all() else step
        places = range(math.ceil(low / step), math.floor(high / step) + 1)
        found = [(step * i, number(step * i, 12)) for i in places]
    return found[:: max(math.ceil(sum(len(text) + 1 for _, text in found) / room), 1)]


def _stroke(own: Series) -> str:
    dashes = " ".join(str(2 * length) for length in own.dashes) or "none"
    return f'stroke="{own.colour}" stroke-dasharray="{dashes}"'


def key(series: Sequence[Series]) -> str:
    keys = "".join(
        f'<span><svg viewBox="0 0 30 8" aria-hidden="true"><path d="M0,4 H30" {_stroke(own)}/>'
        f"</svg>{plain(own.name)}</span>"
        for own in series
    )
    return f'<p class="key">{keys}</p>'


def _paths(picture: Lines, own: Series, xs: Array, ys: Array) -> str:
    route, previous = [], None
    for x, y in zip(xs, ys, strict=True):
        if math.isfinite(y):
            step = picture.style == "steps" and previous is not None
            corner = f"H{(x + (previous or 0)) / 2:.1f} V{y:.1f} " * step
            route.append(f"{corner}{'M' if previous is None else 'L'}{x:.1f},{y:.1f}")
        previous = x if math.isfinite(y) else None
    line = " ".join(route)
    found = f'<path d="{line}" {_stroke(own)}/>'
    if picture.style == "density":
        return f'<path class="area" d="{line} V100 H0 Z" fill="{own.colour}"/>{found}'
    if picture.style != "points":
        return found
    points = "".join(f"M{x:.1f},{y:.1f}h0" for x, y in zip(xs, ys, strict=True) if math.isfinite(y))
    kind = "points beneath" if own.dashes else "points"
    return (
        found * (not picture.across.labels)
        + f'<path class="{kind}" d="{points}" stroke="{own.colour}"/>'
    )


def lines(picture: Lines, keyed: bool = True) -> str:
    density, x = picture.style == "density", picture.x.astype(float)
    heights = np.concatenate([[0.0] * density, *(own.values for own in picture.series)])
    across, up = _placer(x, 0 if density else 3), _placer(heights, 0 if density else 6)
    kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
    levels = [] if density else _ticks(heights, picture.up.labels, math.inf)
    drawn = [f'<path class="rule" d="M0,{100 - up(y):.1f} H100"/>' for y, _ in levels]
    for own in sorted(picture.series, key=lambda own: not own.dashes):
        drawn.append(_paths(picture, own, across(x[kept]), 100 - up(own.values[kept])))
    mark = ""
    if picture.marked is not None:
        at = across(picture.marked)
        drawn.append(f'<path class="given" d="M{at:.1f},0 V100"/>')
        mark = f'<div class="below above"><span style="--at:{at:.1f}%">the doubt given</span></div>'
    # The unseen copy of each label gives its column a width.
    side = "".join(
        f'<span style="top:{100 - up(y):.1f}%">{plain(text)}</span><b>{plain(text)}</b>'
        for y, text in levels
    )
    below = "".join(
        f'<span style="--at:{across(at):.1f}%"{" class=short" * (len(text) <= _SHORT)}>'
        f"{plain(text)}</span>"
        for at, text in _ticks(x, picture.across.labels, _ROOM)
    )
    names = " and ".join(own.name for own in picture.series)
    body = (
        f'<p class="up">{plain(picture.up.title)}</p>'
        * (not density)
        + f'<div class="chart">{mark}<div class="side" aria-hidden="true">{side}</div>'
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" '
        f'aria-label="{plain(f"{picture.title or picture.up.title}: {names}")}">'
        f"{''.join(drawn)}</svg>"
        f'<div class="below" aria-hidden="true">{below}</div></div>'
        + f'<p class="across">{plain(picture.across.title)}</p>' * bool(picture.across.title)
        + key(picture.series) * (keyed and len(picture.series) > 1)
    )
    return _figure(picture.title, body, "density" if density else "lines")


def _swatch(code: int) -> str:
    return f"background:{category(code)};color:{ink_on(category(code))}"


def grid(picture: Map, mark: str, stops: Callable[[int, int], str] | None = None) -> str:
    """`mark` says what the marked cell is. `stops` gives the sliders' positions for a cell."""
    values, names = picture.values, picture.names
    short, place = tags(names or {}), _placer(values)
    texts = np.reshape(aligned(values.ravel().tolist(), digits=3), values.shape)
    sided, rows = len(values) > 1, []
    for i, side in enumerate(picture.down.labels):
        cells = [f'<th scope="row">{plain(side)}</th>' * sided]
        for j, value in enumerate(values[i]):
            text, name, look = str(texts[i, j]), "no answer", ""
            if names is not None and math.isfinite(value):
                text, name, look = short[int(value)], names[int(value)], _swatch(int(value))
            elif math.isfinite(value):
                name, look = text, f"background:rgb(86 120 154 / {0.1 + place(value) / 200:.2f})"
            marked = (i, j) == picture.marked
            name = plain(name + f", {mark}" * marked)
            cells.append(
                f'<td style="{look}" title="{name}" aria-label="{name}"{" class=marked" * marked}'
                + (f' data-cell="{stops(i, j)}"' if stops else "")
                + f">{plain(text)}</td>"
            )
        rows.append(f"<tr>{''.join(cells)}</tr>")
    head = "".join(
        f'<th scope="col"><span>{plain(own)}</span></th>' for own in picture.across.labels
    )
    keys = [
        f'<span><i class="swatch" style="{_swatch(code)}">{plain(short[code])}</i>'
        f"{plain(name) * (name != short[code])}</span>"
        for code, name in picture.used.items()
    ] or [f"<span>Each figure shows: {plain(picture.quantity)}.</span>"]
    keys += [f'<span><i class="swatch marked"></i>{mark}</span>'] * (picture.marked is not None)
    caption = f"Across: {picture.across.title}." + f" Down: {picture.down.title}." * sided
    dense = len(picture.across.labels) > _FEW_COLUMNS
    body = (
        f'<p class="key">{"".join(keys)}</p><table class="map{" dense" * dense}">'
        f"<caption>{plain(caption)}</caption><thead><tr>{'<td></td>' * sided}{head}</tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table>"
    )
    return _figure(picture.title, body, "grid")
