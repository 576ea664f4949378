"""`Solution.plot`: the rule beside Bayes's, the ranking, and the worst case and its baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from knightian.analysis.path import TRUSTING, Path, job_of
from knightian.backend import Array
from knightian.model.functions import Columns
from knightian.model.policies import Constant, Policy
from knightian.model.signals import is_label
from knightian.report import phrases
from knightian.report.canvas import (
    BASELINE,
    INK,
    WORST,
    canvas,
    chosen_kinds,
    literal,
    named,
    plain_numbers,
)
from knightian.report.profiles import featured, profile
from knightian.results import decisions
from knightian.results.marginals import INTERVAL, Marginal
from knightian.results.solution import Solution

_MOST_RANKED = 8


def solution_figure(solution: Solution, kind: str | None) -> Any:
    solution.with_model("plot")
    kinds = chosen_kinds(kind, ["rule", "ranking", "worst case"][not solution.policy.space.size :])
    upper = [own for own in kinds if own != "worst case"]
    shown = featured(solution.worst_case.marginals, 3) if "worst case" in kinds else []
    heights = [3.5] * bool(upper) + [2.7] * bool(shown)
    with canvas(max(5.2 * len(upper), 3.4 * len(shown), 5), sum(heights) or 1) as figure:
        bands = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        for i, own in enumerate(upper, start=1):
            draw = _rule if own == "rule" else _ranking
            draw(bands[0].add_subplot(1, len(upper), i), solution)
        for i, marginal in enumerate(shown, start=1):
            _distribution(bands[-1].add_subplot(1, len(shown), i), marginal, solution)
        if shown:
            key = bands[-1].axes[0].get_legend_handles_labels()
            bands[-1].legend(*key, loc="outside lower center", ncols=2)
    return figure


def _title(axes: Any, text: str) -> None:
    """The title, and below it the key, both clear of the data."""
    axes.set_title(text, pad=22)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, borderpad=0.2)


def _distribution(axes: Any, marginal: Marginal, solution: Solution) -> None:
    shape = profile(marginal)
    for i, (name, colour) in enumerate({"baseline": BASELINE, "worst case": WORST}.items()):
        if shape.labels is None:
            axes.fill_between(shape.x, shape.heights[i], color=colour, alpha=0.18, linewidth=0)
            axes.plot(shape.x, shape.heights[i], color=colour, label=name, ls=("--", "-")[i])
        else:
            axes.bar(shape.x + 0.4 * i - 0.2, shape.heights[i], 0.38, color=colour, label=name)
    if shape.labels is None:
        axes.set(yticks=[], ylim=(0, None), xlim=shape.x[[0, -1]], ylabel="density")
        axes.locator_params("x", nbins=5)
        plain_numbers(axes.xaxis)
    else:
        _categories(axes, shape.labels, 30)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    where = phrases.subject(solution, int(marginal.layer == "likelihood"))
    pooled = solution.origin.pooled
    axes.set_title(named(marginal.title) if pooled else f"{named(marginal.title, 18)}, in {where}")


def _categories(axes: Any, names: Sequence[Any], room: int) -> None:
    texts = [named(name, 16) for name in names]
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(texts) * (max(map(len, texts)) + 1) > room
    axes.set_xticks(range(len(texts)), texts, **slanted if crowded else {})


def _rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    room = max(0.6, (4 - len(names)) / 2)
    axes.set_ylim(len(names) - 1 + room, -room)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)


def _ranking(axes: Any, solution: Solution) -> None:
    marginals = solution.worst_case.marginals[:_MOST_RANKED]
    axes.axvline(0, color="#ccc", linewidth=0.8)
    for i, (name, colour) in enumerate({"baseline": BASELINE, "worst case": WORST}.items()):
        points = np.array(
            [
                (np.r_[m.centres[i], m.quantiles(INTERVAL)[i]] - m.centres[0]) / (m.deviation or 1)
                for m in marginals
            ]
        ).reshape(-1, 3)
        y = np.arange(len(marginals)) + (i - 0.5) * min(0.03 * len(marginals) + 0.12, 0.32)
        axes.hlines(y, points[:, 1], points[:, 2], colour, linewidth=1.8)
        axes.plot(points[:, 0], y, "os"[i], color=colour, markersize=5, label=name)
    _rows(axes, [named(f"{m.title} = {m.level}" if m.labelled else m.title) for m in marginals])
    beside = {"transform": axes.get_yaxis_transform(), "color": INK, "va": "center"}
    for row, marginal in enumerate(marginals):
        axes.text(1.03, row, f"{marginal.shift:.2f}", **beside)
    axes.text(1.03, 1.02, "shift", transform=axes.transAxes, color="#555", va="bottom")
    axes.locator_params("x", nbins=6)
    axes.set_xlabel("mean and 5% to 95%, in baseline standard deviations")
    _title(axes, "Where uncertainty bites")


def _rule(axes: Any, solution: Solution) -> None:
    rules, space = phrases.rules_of(solution), solution.policy.space
    styles = {
        name: (BASELINE, "o", "--") if name == "Bayes" else (WORST, "s", "-") for name in rules
    }
    options = space.options(phrases.MOST_ROWS * 10)
    if not solution.observed and options is not None and space.unordered.any():
        return _options(axes, solution, options)
    columns, complete = decisions.situations(solution, 40, 121)
    signals = list(decisions.signals(columns)[0])
    if len(signals) == 1:
        _curves(axes, rules, styles, columns, complete)
    else:
        _dots(axes, rules, styles, decisions.situations(solution, phrases.MOST_ROWS, 7)[0])
    _title(axes, "The rule" if signals else "The decision")


def _options(axes: Any, solution: Solution, options: Array) -> None:
    """A choice has no size to draw, so each option's value is drawn."""
    path, doubts = Path(job_of(solution)), (solution.ambiguity, solution.misspecification)
    policies = [Constant(solution.policy.space, option) for option in options]
    values = np.array([[path.value(p, own) for p in policies] for own in (TRUSTING, doubts)])
    shown = np.argsort(-values[1], kind="stable")[: phrases.MOST_ROWS]
    values, y = (
        path.sign * np.where(np.isfinite(values), values, np.nan)[:, shown],
        range(len(shown)),
    )
    axes.hlines(y, *values, "#ccc", linewidth=1.5)
    axes.plot(values[0], y, "o", color=BASELINE, label="at full trust", markersize=7)
    if phrases.doubted(solution):
        axes.plot(values[1], y, "s", color=WORST, label="under the doubt", markersize=7)
    _rows(axes, [named(phrases.decision_phrase(policies[i])) for i in shown])
    for i, text in zip(shown, axes.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if decisions.alike(policies[i], solution.policy, {}) else None)
    axes.set_xlabel(phrases.value_word(solution.origin))
    axes.locator_params("x", nbins=6)
    plain_numbers(axes.xaxis)
    _title(axes, literal(f"The decision: {phrases.decision_phrase(solution.policy)[:36]}"))


def _curves(
    axes: Any,
    rules: Mapping[str, Policy],
    styles: Mapping[str, tuple[str, str, str]],
    columns: Columns,
    complete: bool,
) -> None:
    """One signal across, and up the part of the action that it or the doubt moves most."""
    ((name, x),) = ((name, values.ravel()) for name, values in columns.items())
    vectors = np.concatenate([decisions.coordinates(rule, columns) for rule in rules.values()])
    space = next(iter(rules.values())).space
    part = int((np.ptp(vectors, axis=0) / space.width).argmax())
    levels: dict[str, int] = {}
    for title, rule in reversed(list(rules.items())):
        action, y = list(decisions.actions(rule, columns).items())[part]
        if is_label(y) or y.dtype.kind == "b":
            y = np.array([levels.setdefault(named(value), len(levels)) for value in y])
        colour, marker, line = styles[title]
        axes.plot(
            range(len(x)) if is_label(x) else x,
            y,
            color=colour,
            label=title,
            marker=marker if complete else None,
            markersize=7 if title == "Bayes" else 5,
            linestyle="none" if is_label(x) else line,
            drawstyle="steps-mid" if space.integer[part] and not complete else "default",
        )
    if is_label(x):
        _categories(axes, list(x), 55)
    if levels:
        axes.set_yticks(range(len(levels)), list(levels))
    axes.grid(axis="y", color="#eee")
    axes.set(xlabel=named(name), ylabel=named(action))


def _dots(
    axes: Any,
    rules: Mapping[str, Policy],
    styles: Mapping[str, tuple[str, str, str]],
    columns: Columns,
) -> None:
    policies = list(rules.values())
    kept = phrases.shown_parts(policies, columns)
    values = np.array([decisions.coordinates(rule, columns)[:, kept].ravel() for rule in policies])
    rows, y = phrases.rule_rows(policies, columns), np.arange(values.shape[1])
    for i, title in reversed(list(enumerate(rules))):
        place = y + 0.36 * ((len(rules) - 1) / 2 - i)
        bars = axes.barh(place, values[i], 0.34, color=styles[title][0], label=title)
        axes.bar_label(bars, [named(cells[i]) for _, cells in rows], padding=3, fontsize=8)
    _rows(axes, [named(title, 40) for title, _ in rows])
    axes.spines["bottom"].set_visible(False)
    axes.set_xticks([])
    axes.margins(x=0.25)
