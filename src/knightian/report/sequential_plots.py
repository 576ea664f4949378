"""Figures of a sequential solution over its states, and of its frontier over the doubts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from knightian.analysis.path import LAYERS
from knightian.analysis.sequential import SequentialFrontier
from knightian.backend import Array
from knightian.model.signals import is_label
from knightian.report import phrases
from knightian.report.canvas import BASELINE, WORST, canvas, category, chosen_kinds, named
from knightian.report.sequential import bayes_of
from knightian.results.decisions import scalars
from knightian.sequential import showing
from knightian.sequential.paths import situation_columns
from knightian.sequential.solution import SequentialSolution

_POINTS, _MOST_ACTIONS, _MOST_LINES = 61, 3, 6


def _line(solution: SequentialSolution) -> tuple[Array, str, Array]:
    """The situations along the longest axis that moves the action, with its title and values."""
    axes = range(solution.states.size + solution.models.learns)
    lines = [showing.along(solution, j, _POINTS) for j in axes]
    if not lines:
        return solution.start[None], "state", np.array(["any"], object)
    varies = [np.ptp(solution.chosen(own).actions, axis=0).any() for own in lines]
    j = max(axes, key=lambda j: (varies[j], len(lines[j])))
    columns = list(situation_columns(solution.states, solution.models, lines[j]).items())
    return lines[j], *columns[j if j < solution.states.size else -1]


def _draw(axes: Any, x: Array, series: Sequence[tuple[str, Array]], colours: Sequence[str]) -> None:
    """Lines over x. Labels on either axis are spaced evenly, in the order that they come."""
    heights = np.concatenate([own for _, own in series])
    if is_label(heights) or heights.dtype.kind == "b":
        heights, labels = pd.factorize(np.array(list(map(named, heights)), object))
        axes.set_yticks(range(len(labels)), labels)
    if is_label(x) or x.dtype.kind == "b":
        step = 1 + len(x) // 8
        axes.set_xticks(range(len(x))[::step], [named(own, 12) for own in x[::step]])
        x = np.arange(len(x))
    marker = "o" if len(x) < _POINTS // 2 else ""
    for i, own in enumerate(np.split(heights.astype(float), len(series))):
        style = {"color": colours[i], "ls": "--" if colours[i] == BASELINE else "-", "ms": 4}
        axes.plot(
            x, np.where(np.isfinite(own), own, np.nan), marker=marker, label=series[i][0], **style
        )
    if len(series) > 1:
        axes.legend()


def sequential_figure(solution: SequentialSolution, kind: str | None) -> Any:
    solution.with_model("plot")
    kinds = chosen_kinds("policy" if kind == "rule" else kind, ["policy", "value", "worst case"])
    situations, title, x = _line(solution)
    bayes = bayes_of(solution)
    name = "robust" if solution.optimised and bayes else "policy"
    choices = [(name, solution.chosen(situations))]
    choices += [("Bayes", bayes.chosen(situations))] if bayes else []
    panels: list[tuple[str, str, Array, list[tuple[str, Array]]]] = []
    if "policy" in kinds:
        actions = [(name, scalars(solution.space, own.actions)) for name, own in choices]
        for part in list(actions[0][1])[:_MOST_ACTIONS]:
            panels.append(("Policy", part, x, [(name, own[part]) for name, own in actions]))
    if "value" in kinds:
        panels.append(("Value", "value", x, [(name, own.values) for name, own in choices]))
    if "worst case" in kinds and (alive := choices[0][1].values > -np.inf).any():
        for shift in showing.shifts(solution, situations[alive])[:1]:
            pair = [("worst case", shift.worst), ("baseline", shift.baseline)]
            panels.append(("Worst case", shift.title, x[alive], pair))
    with canvas(4.2 * max(len(panels), 1), 3.4) as figure:
        for i, (heading, quantity, places, series) in enumerate(panels, start=1):
            axes = figure.add_subplot(1, len(panels), i)
            _draw(axes, places, series, [WORST, BASELINE])
            axes.set(title=heading, xlabel=named(title), ylabel=named(quantity, 40))
        if not panels:
            figure.text(0.5, 0.5, f"This solution has no {kind} to show.", ha="center")
    return figure


def frontier_figure(frontier: SequentialFrontier, kind: str | None) -> Any:
    kinds = chosen_kinds(kind, ["decision", "value", "tradeoff"])
    frame = frontier.tradeoff() if "tradeoff" in kinds else frontier.to_frame()
    layer = int(frontier.shape[1] >= frontier.shape[0])
    unit, texts = phrases.doubt_scale((frontier.ambiguity, frontier.misspecification)[layer])
    others = phrases.doubt_scale((frontier.ambiguity, frontier.misspecification)[1 - layer])[1]
    x = np.array(texts, object)

    def rows(column: str) -> Array:
        """A row for each doubt in the other layer."""
        table = frame[column].to_numpy().reshape(frontier.shape)
        return table if layer else table.T

    actions = list(frame.columns[4 : frame.columns.get_loc("value")])
    shown = actions[:: 1 + len(actions) // _MOST_LINES]
    rivals = [f"{LAYERS[1 - layer]} {own}" for own in others]
    series = {
        "decision": [(named(own, 40), rows(own)[0]) for own in shown],
        "value": list(zip(rivals, rows("value"), strict=True)),
        "tradeoff": [(own, rows(own)[0]) for own in ("premium", "protection") if own in frame],
    }
    kinds = [own for own in kinds if series[own]]
    with canvas(4.6 * max(len(kinds), 1), 3.6) as figure:
        for i, own in enumerate(kinds, start=1):
            axes = figure.add_subplot(1, len(kinds), i)
            _draw(axes, x, series[own], list(map(category, range(len(series[own])))))
            axes.set(title=own.capitalize(), xlabel=f"{LAYERS[layer]} {unit}".strip())
    return figure
