"""`Solution.plot`: the rule beside Bayes's, the ranking, and the worst case and its baseline."""

from typing import Any

from knightian.analysis.path import Path
from knightian.engine.details import job_of
from knightian.report import choices, phrases, subjects
from knightian.report.canvas import canvas, chosen_kinds
from knightian.report.drawing import draw, height, width
from knightian.report.pictures import Picture
from knightian.report.profiles import featured
from knightian.results.solution import Solution


def solution_figure(solution: Solution, kind: str | None) -> Any:
    solution.with_model("plot")
    kinds = chosen_kinds(kind, ["rule", "ranking", "worst case"][not solution.policy.space.size :])
    makers = {"rule": _rule, "ranking": subjects.ranking}
    upper = [makers[own](solution) for own in kinds if own in makers]
    shown = featured(phrases.moved(solution), 3) if "worst case" in kinds else []
    lower = [subjects.distribution(solution, own) for own in shown]
    rows = [(own, least) for own, least in ((upper, 3.5), (lower, 2.7)) if own]
    heights = [max(least, *map(height, own)) for own, least in rows]
    across = max(sum(least + width(p) for p in own) for own, least in ((upper, 4.6), (lower, 3.4)))
    with canvas(max(across, 5), sum(heights) or 1) as figure:
        bands = figure.subfigures(len(rows) or 1, height_ratios=heights or None, squeeze=False)
        for band, (pictures, _) in zip(bands[:, 0], rows, strict=False):
            for i, picture in enumerate(pictures, start=1):
                draw(band.add_subplot(1, len(pictures), i), picture, key=pictures is upper)
            if pictures is lower:
                key = band.axes[0].get_legend_handles_labels()
                band.legend(*key, loc="outside lower center", ncols=2)
    return figure


def _rule(solution: Solution) -> Picture:
    rules, words = phrases.rules_of(solution), solution.origin.words
    if solution.policy.space.unordered.any() and (
        found := subjects.options(solution, Path(job_of(solution)))
    ):
        return found
    if line := subjects.curve_situations(solution):
        return subjects.rule_curves(rules, *line, words)
    first, *_ = choices.layouts(solution) or [choices.Layout({}, True)]
    return subjects.rule_bars(first.rules(rules), first.columns, words)
