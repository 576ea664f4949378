"""Figures of a sequential solution over its states, and of its frontier over the doubts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knightian.analysis.path import LAYERS
from knightian.analysis.sequential import SequentialFrontier
from knightian.backend import Array
from knightian.report import phrases, subjects
from knightian.report.canvas import canvas, chosen_kinds
from knightian.report.drawing import draw
from knightian.report.pictures import DASHES, Lines, Series, category
from knightian.report.sequential import RUIN, value_title
from knightian.report.text import label
from knightian.results.solution import bayes_of
from knightian.sequential import showing
from knightian.sequential.paths import situation_columns
from knightian.sequential.showing import titled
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


def panels(
    solution: SequentialSolution,
    bayes: SequentialSolution | None,
    kinds: Sequence[str],
    names: Sequence[str],
) -> list[Lines]:
    """The pictures of these kinds, for a figure or a page. `names` are the two policies'."""
    situations, title, x = _line(solution)
    chosen = [own.chosen(situations) for own in (solution, bayes) if own is not None]
    style = "points" if len(x) < _POINTS // 2 else "curve"

    def panel(heading: str, up: str, x: Array, names: Sequence[str], values: Any) -> Lines:
        series = subjects.pair(names[: len(values)], values)
        return subjects.over(heading, titled(solution, title), x, up, series, style)

    found = []
    if "policy" in kinds:
        actions = [solution.columns(own) for own in chosen]
        for part in list(actions[0])[:_MOST_ACTIONS]:
            values = [own[part] for own in actions]
            if any(own.dtype.kind == "O" for own in values):
                values = [
                    np.array([RUIN if a is None else a for a in own], object) for own in values
                ]
            found.append(panel("Policy", titled(solution, part), x, names, values))
    if "value" in kinds:
        found.append(
            panel("Value", value_title(solution), x, names, [own.values for own in chosen])
        )
    if "worst case" in kinds and (alive := chosen[0].values > -np.inf).any():
        for shift in showing.shifts(solution, situations[alive])[:1]:
            worlds, means = (subjects.FEARED, subjects.MODEL), [shift.worst, shift.baseline]
            found.append(panel("Worst case", shift.title, x[alive], worlds, means))
    return found


def sequential_figure(solution: SequentialSolution, kind: str | None) -> Any:
    solution.with_model("plot")
    kinds = chosen_kinds("policy" if kind == "rule" else kind, ["policy", "value", "worst case"])
    bayes = bayes_of(solution)
    name = "robust" if solution.optimised and bayes else "policy"
    pictures = panels(solution, bayes, kinds, (name, "Bayes"))
    with canvas(4.2 * max(len(pictures), 1), 3.4) as figure:
        for i, picture in enumerate(pictures, start=1):
            draw(figure.add_subplot(1, len(pictures), i), picture)
        if not pictures:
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
        "decision": [(label(own), rows(own)[0]) for own in shown],
        "value": list(zip(rivals, rows("value"), strict=True)),
        "tradeoff": [(own, rows(own)[0]) for own in ("premium", "protection") if own in frame],
    }
    kinds = [own for own in kinds if series[own]]
    with canvas(4.6 * max(len(kinds), 1), 3.6) as figure:
        for i, own in enumerate(kinds, start=1):
            lines = [
                Series(name, category(k), values, dashes=DASHES[k % len(DASHES)])
                for k, (name, values) in enumerate(series[own])
            ]
            across = f"{LAYERS[layer]} {unit}".strip()
            picture = subjects.over(own.capitalize(), across, x, "", lines, "curve")
            draw(figure.add_subplot(1, len(kinds), i), picture)
    return figure
