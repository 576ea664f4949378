"""Pictures on Matplotlib's axes."""

from typing import Any

import numpy as np

from knightian.extras import require
from knightian.report.canvas import legend_below, literal, named, plain_numbers
from knightian.report.pictures import (
    INK,
    Bars,
    Dots,
    Lines,
    Map,
    Picture,
    Series,
    category,
    ink_on,
    tags,
)

# Inches for a line of a row's label. Past so many rows a figure stops growing, and has no labels.
_ROW, _MOST_ROWS = 0.24, 400
# The characters that fit along the bottom of a panel, and the inches that each takes.
_ROOM, _CHARACTER = 46, 0.075


def height(picture: Picture) -> float:
    """The inches that its rows need, so that none has to be left out."""
    if isinstance(picture, Lines | Map):
        return 0
    rows = picture.rows.labels if isinstance(picture, Bars) else picture.rows
    lines = max((named(row).count("\n") + 1 for row in rows), default=1)
    return 1.3 + _ROW * min(len(rows), _MOST_ROWS) * max(0.7 * lines, 1.2)


def width(picture: Picture) -> float:
    """The inches that its rows' labels take from the side of a panel."""
    if isinstance(picture, Lines | Map):
        return 0
    rows = picture.rows.labels if isinstance(picture, Bars) else picture.rows
    return _CHARACTER * max(
        (len(line) for row in rows for line in named(row).split("\n")), default=0
    )


def draw(axes: Any, picture: Picture, key: bool = True) -> None:
    axes.set_title(named(picture.title, 34))
    if isinstance(picture, Map):
        return _map(axes, picture)
    if isinstance(picture, Lines):
        _lines(axes, picture)
    elif isinstance(picture, Bars):
        _bars(axes, picture)
    else:
        _dots(axes, picture)
    handles, names = axes.get_legend_handles_labels()
    if key and len(picture.series) > 2:
        legend_below(axes, handles, names)
    elif key and len(picture.series) == 2:
        # Below the title, and clear of the data.
        axes.set_title(named(picture.title, 34), pad=22)
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
        axes.legend(handles, names, ncols=2, borderpad=0.2, **place)


def _look(series: Series) -> dict[str, Any]:
    # Matplotlib leaves a label that starts with an underscore out of the key.
    return {
        "color": series.colour,
        "label": "\u200b" * series.name.startswith("_") + named(series.name),
    }


def labels_across(axes: Any, labels: Any) -> None:
    texts = [named(own, 16) for own in labels]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    step = int(np.ceil(len(texts) * (longest + 1.5) / _ROOM))
    axes.set_xticks(range(len(texts))[::step], texts[::step])


def _lines(axes: Any, picture: Lines) -> None:
    x, style = picture.x, picture.style
    for i, own in enumerate(picture.series):
        joined = style != "points" or not picture.across.labels
        axes.plot(
            x,
            own.values,
            linestyle="none" if not joined else (0, own.dashes) if own.dashes else "-",
            marker="so"[i % 2] if style == "points" else None,
            markersize=5 + 2 * bool(own.dashes),
            zorder=3 - bool(own.dashes),
            drawstyle="steps-mid" if style == "steps" else "default",
            **_look(own),
        )
        if style == "density":
            axes.fill_between(x, own.values, color=own.colour, alpha=0.18, linewidth=0)
    axes.set(xlabel=named(picture.across.title, 50), ylabel=named(picture.up.title))
    if picture.across.labels:
        labels_across(axes, picture.across.labels)
    else:
        axes.locator_params("x", nbins=5)
        plain_numbers(axes.xaxis)
    if style == "density":
        axes.set(yticks=[], ylim=(0, None), xlim=x[[0, -1]])
        return
    axes.grid(axis="y", color="#eee")
    if picture.marked is not None:
        axes.axvline(picture.marked, color=INK, linestyle=":", linewidth=1)
    if picture.up.labels:
        axes.set_yticks(range(len(picture.up.labels)), list(map(named, picture.up.labels)))


def _rows(axes: Any, names: Any) -> None:
    axes.set_yticks(
        *(range(len(names)), list(map(named, names))) if len(names) <= _MOST_ROWS else [[]]
    )
    room = max(0.6, (4 - len(names)) / 2)
    axes.set_ylim(len(names) - 1 + room, -room)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)


def _bars(axes: Any, picture: Bars) -> None:
    y, count = np.arange(len(picture.rows.labels)), len(picture.series)
    for i, own in enumerate(picture.series):
        place = y + 0.42 * (i - (count - 1) / 2)
        bars = axes.barh(place, np.nan_to_num(own.values), 0.4, **_look(own))
        if len(y) <= _MOST_ROWS:
            texts = list(map(literal, own.texts))
            axes.bar_label(bars, texts, padding=3, fontsize=8, color=own.colour)
    if not any(np.nan_to_num(own.values).any() for own in picture.series):
        axes.set_xlim(0, 1)
    _rows(axes, picture.rows.labels)
    axes.spines["bottom"].set_visible(False)
    axes.set(xticks=[], xlabel=named(picture.rows.title, 50))
    axes.margins(x=0.25)


def _dots(axes: Any, picture: Dots) -> None:
    y = np.arange(len(picture.rows))
    for i, own in enumerate(picture.series):
        place = y.astype(float)
        if own.spans is not None:
            place = y + (i - 0.5) * min(0.03 * len(y) + 0.12, 0.32)
            axes.hlines(place, *own.spans.T, own.colour, linewidth=1.8)
        elif i:
            axes.hlines(y, picture.series[0].values, own.values, "#ccc", linewidth=1.5, zorder=1)
        axes.plot(own.values, place, "os"[i], markersize=6, **_look(own))
    _rows(axes, picture.rows)
    if picture.chosen is not None:
        axes.get_yticklabels()[picture.chosen].set_fontweight("bold")
    if picture.notes is not None:
        beside = {"transform": axes.get_yaxis_transform(), "color": INK, "va": "center"}
        for row, note in enumerate(picture.notes.labels):
            axes.text(1.03, row, note, **beside)
        axes.text(1.03, 1.02, picture.notes.title, transform=axes.transAxes, color="#555")
    axes.locator_params("x", nbins=5)
    plain_numbers(axes.xaxis)
    axes.set_xlabel(named(picture.across, 40))


def _map(axes: Any, picture: Map) -> None:
    colours, patches = (require(f"matplotlib.{own}", "plot") for own in ("colors", "patches"))
    values, names = picture.values, picture.names
    edges = [np.arange(size + 1) - 0.5 for size in values.shape[::-1]]
    if names is None:
        mesh = axes.pcolormesh(*edges, values, cmap="cividis")
        axes.get_figure().colorbar(mesh, ax=axes, pad=0.02, label=named(picture.quantity, 40))
    else:
        palette, short = [category(code) for code in range(max(names) + 1)], tags(names)
        shades = colours.ListedColormap(palette)
        axes.pcolormesh(*edges, values, cmap=shades, vmin=-0.5, vmax=len(palette) - 0.5)
        for row, line in enumerate(values):
            # One tag in the middle of each run of a value.
            for run in np.split(np.arange(len(line)), np.flatnonzero(np.diff(line)) + 1):
                if (code := line[run[0]]) in short:
                    look = {"ha": "center", "va": "center", "color": ink_on(palette[int(code)])}
                    axes.text(run.mean(), row, literal(short[code]), fontsize=8, **look)
        keys = [patches.Patch(color=palette[code]) for code in picture.used]
        texts = [
            name if short[k] == name else f"{short[k]}: {name}" for k, name in picture.used.items()
        ]
        legend_below(axes, keys, list(map(named, texts)))
    if picture.marked is not None:
        corner = np.array(picture.marked[::-1]) - 0.5
        axes.add_patch(patches.Rectangle(corner, 1, 1, fill=False, color=INK, linewidth=2))
    labels_across(axes, picture.across.labels)
    rows = range(0, len(values) * (len(values) > 1), 1 + len(values) // 17)
    axes.set_yticks(rows, [named(picture.down.labels[i]) for i in rows])
    axes.set_xlabel(named(picture.across.title, 50))
    axes.set_ylabel(named(picture.down.title) * (len(values) > 1))
