"""`Frontier.plot`: the decision, the value and the price of robustness over the doubts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from knightian.analysis.grid import Frontier
from knightian.analysis.path import LAYERS
from knightian.backend import Array
from knightian.doubts import Doubt
from knightian.extras import require
from knightian.report import phrases
from knightian.report.canvas import (
    BASELINE,
    CATEGORIES,
    INK,
    WORST,
    canvas,
    category,
    chosen_kinds,
    legend_below,
    named,
    plain_numbers,
)
from knightian.report.maps import decision_map
from knightian.report.text import number
from knightian.results import decisions


def frontier_figure(frontier: Frontier, kind: str | None) -> Any:
    problem = frontier.path.problem
    panels = {"wtp": _wtp} if problem.origin.psa is not None else {}
    panels |= {"decision": _decision} if problem.payoff.space.size else {}
    panels |= {"value": _value, "tradeoff": _tradeoff}
    kinds = chosen_kinds(kind, list(panels))
    if kind is None and "wtp" in kinds:
        kinds.remove("decision")
    with canvas(4.4 * len(kinds) + 0.6, 4.1) as figure:
        for axes, own in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            panels[own](axes, frontier)
    return figure


def _main(frontier: Frontier) -> int:
    """The layer that goes along the bottom: that with more doubts, or else with more effect."""
    if frontier.shape[0] != frontier.shape[1]:
        return int(frontier.shape[1] > frontier.shape[0])
    values = np.ma.masked_invalid(frontier.to_frame()["value"].to_numpy().reshape(frontier.shape))
    return int(values.std(1).mean() > values.std(0).mean())


def _doubts(frontier: Frontier, layer: int) -> Sequence[Doubt | None]:
    return (frontier.ambiguity, frontier.misspecification)[layer]


def _axis(axis: Any, frontier: Frontier, layer: int) -> None:
    """The doubts are evenly spaced, since trust and ξ = 0 have no place on a log scale."""
    doubts = _doubts(frontier, layer)
    unit, texts = phrases.doubt_scale(doubts)
    room = 12 if axis.axis_name == "y" else 42 // (max(map(len, texts)) + 1.5)
    places = range(0, len(doubts), int(np.ceil(len(doubts) / max(room, 1))))
    axis.set_ticks(places, [texts[i] for i in places])
    axis.set_label_text(f"{LAYERS[layer]}, {unit}" if unit else LAYERS[layer])


def _lines(frontier: Frontier, values: Any) -> Array:
    """A figure for each cell, as one line along the main layer for each doubt of the other."""
    grid = np.asarray(values, float).reshape(frontier.shape)
    grid = np.where(np.isfinite(grid), grid, np.nan)
    return grid if _main(frontier) else grid.T


def _shades(count: int) -> Any:
    colours = require("matplotlib", "plot").colormaps["viridis"]
    return colours(np.linspace(0.85, 0.05, count)) if count > 1 else [WORST]


def _family(axes: Any, frontier: Frontier, x: Array | None, y: Array) -> None:
    other, lines = 1 - _main(frontier), []
    for i, colour in enumerate(_shades(len(y))):
        across = range(y.shape[1]) if x is None else x[i]
        lines += axes.plot(across, y[i], color=colour, marker="o", markersize=3)
    if len(y) > 1:
        unit, texts = phrases.doubt_scale(_doubts(frontier, other))
        every = slice(None, None, 1 + len(y) // 13)
        legend_below(axes, lines[every], texts[every], f"{LAYERS[other]}, {unit}")


def _cells(axes: Any, codes: Array, names: Mapping[int, str]) -> None:
    colours, patches = (require(f"matplotlib.{own}", "plot") for own in ("colors", "patches"))
    palette = [category(code) for code in range(max(names) + 1)]
    edges = [np.arange(size + 1) - 0.5 for size in codes.shape[::-1]]
    shades = colours.ListedColormap(palette)
    axes.pcolormesh(*edges, codes, cmap=shades, vmin=-0.5, vmax=len(palette) - 0.5)
    keys = [patches.Patch(color=palette[code]) for code in names]
    legend_below(axes, keys, list(map(named, names.values())))


def _decision(axes: Any, frontier: Frontier) -> None:
    found, main = decision_map(frontier), _main(frontier)
    grid = _lines(frontier, found.values)
    axes.set_title("The decision")
    _axis(axes.xaxis, frontier, main)
    if len(grid) > 1:
        if found.names is None:
            mesh = axes.imshow(grid, origin="lower", aspect="auto", cmap="cividis")
            axes.get_figure().colorbar(mesh, ax=axes, pad=0.02, label=named(found.title, 50))
        else:
            _cells(axes, grid, found.names)
        _axis(axes.yaxis, frontier, 1 - main)
    elif found.names is not None:
        places = {code: place for place, code in enumerate(found.names)}
        steps = [places.get(code, np.nan) for code in grid[0]]
        axes.plot(steps, color=WORST, marker="o", markersize=3, drawstyle="steps-mid")
        axes.set_yticks(range(len(places)), list(map(named, found.names.values())))
        axes.set_ylim(len(places) - 0.5, -0.5)
    else:
        _actions(axes, frontier)


def _actions(axes: Any, frontier: Frontier) -> None:
    """A line for each of the parts of the decision that move most."""
    columns, points = frontier.situations, frontier.points
    policies = [point.policy for point in points.values()]
    kept, titles = phrases.shown_parts(policies, columns), phrases.rule_rows(policies, columns)
    values = np.full((len(frontier), len(titles)), np.nan)
    for k, cell in enumerate(frontier.cells):
        if cell in points:
            values[k] = decisions.coordinates(points[cell].policy, columns)[:, kept].ravel()
    moved = np.nanmax(values, 0) - np.nanmin(values, 0)
    shown = np.sort(np.argsort(-moved, kind="stable")[: len(CATEGORIES)])
    colours = CATEGORIES if len(shown) > 1 else [WORST]
    lines = [axes.plot(values[:, j], color=c)[0] for j, c in zip(shown, colours, strict=False)]
    if len(shown) > 1:
        legend_below(axes, lines, [named(titles[j][0]) for j in shown])
    if len(kept) == 1:
        axes.set_ylabel(named(list(decisions.actions(policies[0], columns))[kept[0]]))


def _value(axes: Any, frontier: Frontier) -> None:
    frame, word = frontier.tradeoff(), phrases.value_word(frontier.path.problem.origin)
    values = _lines(frontier, frame["value"])
    _family(axes, frontier, None, values)
    if len(values) == 1:
        exposed = frame["value"] - frontier.path.sign * frame["protection"]
        lines = [axes.lines[0]]
        lines += axes.plot(_lines(frontier, exposed)[0], color=BASELINE, linestyle="--")
        legend_below(axes, lines, ["robust decision", "Bayes decision"])
    _axis(axes.xaxis, frontier, _main(frontier))
    plain_numbers(axes.yaxis)
    axes.grid(axis="y", color="#eee")
    axes.set(title=f"The robust {word}", ylabel=word)


def _tradeoff(axes: Any, frontier: Frontier) -> None:
    frame = frontier.tradeoff()
    premium, protection = (_lines(frontier, frame[name]) for name in ("premium", "protection"))
    if frontier.path.problem.payoff.space.integer.all() and len(premium) == 1:
        # A discrete decision's premium moves in steps, which read better against the doubt.
        lines = axes.plot(protection[0], color=WORST, marker="o", markersize=3)
        lines += axes.plot(premium[0], color=BASELINE, linestyle="--", drawstyle="steps-mid")
        legend_below(axes, lines, ["saved under the doubt", "lost if the model is right"])
        _axis(axes.xaxis, frontier, _main(frontier))
        axes.set_ylabel("against the Bayes decision")
    else:
        _family(axes, frontier, premium, protection)
        axes.set(xlabel="premium: lost if the model is right")
        axes.set(ylabel="protection: saved under the doubt")
        axes.locator_params("x", nbins=5)
        plain_numbers(axes.xaxis)
    plain_numbers(axes.yaxis)
    axes.grid(axis="y", color="#eee")
    axes.set_title("What robustness costs and saves")


def _wtp(axes: Any, frontier: Frontier) -> None:
    best, origin = frontier.by_wtp(), frontier.path.problem.origin
    codes = best.map(list(origin.psa.costs).index).to_numpy()
    _cells(axes, codes, {i: name for i, name in enumerate(origin.psa.costs) if i in codes})
    wtps, places = best.columns.to_numpy(), range(4, best.shape[1], 5)
    axes.set_xticks(places, [number(wtps[i]) for i in places])
    if origin.wtp:
        axes.axvline(np.interp(origin.wtp, wtps, range(len(wtps))), color=INK, ls=":", lw=1.2)
    _axis(axes.yaxis, frontier, _main(frontier))
    axes.set(title="The best strategy", xlabel="willingness to pay")
