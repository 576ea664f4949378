"""`Frontier.plot`: the decision, the value and the price of robustness over the doubts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knightian.analysis.grid import Frontier
from knightian.analysis.path import LAYERS
from knightian.backend import Array
from knightian.doubts import Doubt
from knightian.extras import require
from knightian.report import phrases
from knightian.report.canvas import canvas, chosen_kinds, legend_below, named, plain_numbers
from knightian.report.drawing import draw, labels_across
from knightian.report.maps import decision_picture, laid_out, price_picture
from knightian.report.pictures import BASELINE, WORST, Axis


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


def _scale(frontier: Frontier, layer: int) -> Axis:
    """The doubts are evenly spaced, since trust and ξ = 0 have no place on a log scale."""
    unit, texts = phrases.doubt_scale(_doubts(frontier, layer))
    return Axis(f"{LAYERS[layer]}, {unit}" if unit else LAYERS[layer], texts)


def _axis(axes: Any, frontier: Frontier) -> None:
    scale = _scale(frontier, _main(frontier))
    labels_across(axes, scale.labels)
    axes.set_xlabel(scale.title)


def _lines(frontier: Frontier, values: Any) -> Array:
    """A figure for each cell, as one line along the main layer for each doubt of the other."""
    grid = np.asarray(values, float).reshape(frontier.shape)
    grid = np.where(np.isfinite(grid), grid, np.nan)
    return laid_out(grid, _main(frontier))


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


def _decision(axes: Any, frontier: Frontier) -> None:
    scales = _scale(frontier, 0), _scale(frontier, 1)
    draw(axes, decision_picture(frontier, scales, _main(frontier)))


def _value(axes: Any, frontier: Frontier) -> None:
    frame, word = frontier.tradeoff(), phrases.measure(frontier.path.problem)
    values = _lines(frontier, frame["value"])
    _family(axes, frontier, None, values)
    if len(values) == 1:
        exposed = frame["value"] - frontier.path.sign * frame["protection"]
        lines = [axes.lines[0]]
        lines += axes.plot(_lines(frontier, exposed)[0], color=BASELINE, linestyle="--")
        legend_below(axes, lines, ["robust decision", "Bayes decision"])
    _axis(axes, frontier)
    plain_numbers(axes.yaxis)
    axes.grid(axis="y", color="#eee")
    axes.set(title=named(f"The robust {word}", 34), ylabel=named(word))


def _tradeoff(axes: Any, frontier: Frontier) -> None:
    frame = frontier.tradeoff()
    premium, protection = (_lines(frontier, frame[name]) for name in ("premium", "protection"))
    if frontier.path.problem.payoff.space.integer.all() and len(premium) == 1:
        # A discrete decision's premium moves in steps, which read better against the doubt.
        lines = axes.plot(protection[0], color=WORST, marker="o", markersize=3)
        lines += axes.plot(premium[0], color=BASELINE, linestyle="--", drawstyle="steps-mid")
        legend_below(axes, lines, ["saved under the doubt", "lost if the model is right"])
        _axis(axes, frontier)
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
    draw(axes, price_picture(frontier, _scale(frontier, _main(frontier))))
