"""The pictures of one solution: its rule, its options and its worst case."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from knightian.analysis.path import TRUSTING, Path
from knightian.backend import Array, Numbers
from knightian.model.actions import Choice
from knightian.model.functions import Columns
from knightian.model.words import Words
from knightian.report import choices, phrases
from knightian.report.pictures import BASELINE, DASHED, WORST, Axis, Bars, Dots, Lines, Series
from knightian.report.profiles import has_bars, profile
from knightian.report.text import label, percent, settled, told_apart
from knightian.results import decisions
from knightian.results.marginals import INTERVAL, Marginal
from knightian.results.solution import Solution
from knightian.rules.policies import Constant, Policy
from knightian.rules.signals import is_label
from knightian.rules.staged import Staged

MODEL, FEARED = "the model", "the worst case"
EVERY_OPTION = "Each option"
# The options that are valued for a picture, and the best of those that it shows.
_MOST_VALUED, _MOST_OPTIONS = 120, 24
_MOST_RANKED = 8
# A rule is drawn at all the values of its signal if they are this few, or else at so many.
_FEW_VALUES, _POINTS = 40, 121


def pair(
    names: Sequence[str], values: Array, texts: Array | Sequence[Iterable[str]] | None = None
) -> list[Series]:
    """The series that is under doubt, and then the one at full trust, if there is one."""
    return [
        Series(
            name, (WORST, BASELINE)[i], values[i], () if texts is None else list(texts[i])
        )._replace(dashes=DASHED * i)
        for i, name in enumerate(names)
    ]


def is_payoff(solution: Solution, marginal: Marginal) -> bool:
    """A table's column has the name of its option, and is that option's payoff."""
    action = solution.policy.space.actions.get("action")
    return isinstance(action, Choice) and marginal.name in map(str, action.options)


def variable(solution: Solution, marginal: Marginal) -> str:
    origin = solution.origin
    if not is_payoff(solution, marginal) or marginal.name in origin.words.descriptions:
        return label(marginal.title)
    usual = "loss" if origin.sign < 0 else "payoff" if origin.psa is None else "net benefit"
    # Beside values that are relative, this is not.
    actual = "actual " * (origin.relative_to is not None)
    return label(f"the {actual}{origin.words.utility_name or usual} of {marginal.name}")


def distribution(
    solution: Solution, marginal: Marginal, limits: tuple[float, float] | None = None
) -> Lines | Bars:
    """At full trust there is no worst case to draw."""
    shape, title = profile(marginal, limits), variable(solution, marginal)
    texts = None if shape.labels is None else [map(percent, own) for own in shape.heights[::-1]]
    series = pair([FEARED, MODEL], shape.heights[::-1], texts)[::-1]
    series = series[: 1 + bool(phrases.doubted(solution))]
    if shape.labels is None:
        return Lines(title, shape.x, series, Axis(""), Axis("density"), "density")
    if has_bars(marginal) and len(shape.labels) < len(marginal.values):
        title += f": the {len(shape.labels)} likeliest of {len(marginal.values):,}"
    return Bars(title, Axis("", shape.labels), series)


def ranking(solution: Solution) -> Dots:
    marginals, series = phrases.moved(solution)[:_MOST_RANKED], []
    for i, (name, colour) in enumerate({MODEL: BASELINE, FEARED: WORST}.items()):
        points = np.array(
            [
                (np.r_[m.centres[i], m.quantiles(INTERVAL)[i]] - m.centres[0]) / (m.deviation or 1)
                for m in marginals
            ]
        ).reshape(-1, 3)
        series.append(Series(name, colour, points[:, 0], spans=points[:, 1:]))
    rows = [variable(solution, m) + f" = {label(m.level)}" * m.labelled for m in marginals]
    shifts = Axis("shift", [f"{m.shift:.2f}" for m in marginals])
    across = "mean and 5% to 95%, in baseline standard deviations"
    return Dots("Where uncertainty bites", rows, series, across, shifts)


def options(solution: Solution, path: Path) -> Dots | None:
    """A choice has no size to draw, so each option's value is drawn."""
    space, words = solution.policy.space, solution.origin.words
    every = space.options(_MOST_VALUED)
    # Under constraints the option with the best value need not be allowed.
    if solution.observed or path.problem.limits or every is None or not space.unordered.any():
        return None
    policies = [Constant(space, option) for option in every]
    columns = {"if the model is right": TRUSTING}
    if phrases.doubted(solution):
        columns["allowing for doubt"] = solution.ambiguity, solution.misspecification
    values = np.array([[path.value(p, own) for p in policies] for own in columns.values()])
    shown = np.argsort(-values[-1], kind="stable")[:_MOST_OPTIONS]
    values = path.sign * values[:, shown] + 0.0
    texts = np.reshape(settled(values.ravel().tolist(), phrases.unsure(solution)), values.shape)
    if any(len(set(own)) < len(set(exact)) for own, exact in zip(texts, values, strict=True)):
        texts = np.array([told_apart(own.tolist()) for own in values])
    series = [
        Series(name, colour, np.where(np.isfinite(own), own, np.nan), text.tolist())
        for name, colour, own, text in zip(columns, (BASELINE, WORST), values, texts, strict=False)
    ]
    rows = [choices.decision_phrase(policies[i], words=words) for i in shown]
    ours = [k for k, i in enumerate(shown) if decisions.alike(policies[i], solution.policy, {})]
    title = EVERY_OPTION if len(shown) == len(every) else f"The best {len(shown)} of {len(every)}"
    across = phrases.value_title(path.problem)
    return Dots(title, rows, series, across, chosen=ours[0] if ours else None)


def rule_bars(
    rules: Mapping[str, Policy], columns: Columns, words: Words, wobble: Numbers = 0.0
) -> Bars:
    """A bar for every part of the decision in every case. A choice has its name, and no length."""
    found = choices.entries(list(rules.values()), columns, wobble)
    named = next(iter(rules.values())).space.unordered
    sizes = [
        np.full(own.shape, np.nan) if choice else own.astype(float)
        for own, choice in zip(found.values, named, strict=True)
    ]
    series = pair(list(rules), choices.by_row(found, sizes), choices.by_row(found, found.texts))
    rows = Axis(*choices.row_titles(found, columns, words))
    return Bars("The rule" if columns else "The decision", rows, series)


def over(title: str, across: str, x: Array, up: str, series: Sequence[Series], style: str) -> Lines:
    """Lines whose x or heights may be labels, which are then spaced evenly in their order."""
    heights, levels, names = np.concatenate([own.values for own in series]), [], []
    if is_label(heights) or heights.dtype.kind == "b":
        heights, levels = pd.factorize(np.array(list(map(label, heights)), object))
    if is_label(x) or x.dtype.kind == "b":
        x, names = np.arange(len(x)), list(map(label, x))
    heights = np.where(np.isfinite(heights), heights, np.nan)
    pairs = zip(series, np.split(heights, len(series)), strict=True)
    series = [own._replace(values=values) for own, values in pairs]
    return Lines(title, x, series, Axis(label(across), names), Axis(label(up), list(levels)), style)


def curve_situations(solution: Solution) -> tuple[Columns, bool] | None:
    """Where to draw a rule as a curve, if it sees one number."""
    if list(solution.observed.values()) != [()] or isinstance(solution.policy, Staged):
        return None
    columns, complete = decisions.situations(solution, _FEW_VALUES, _POINTS)
    if complete and (every := decisions.cases(solution)).rare:
        columns = every.columns
    return None if any(map(is_label, columns.values())) else (columns, complete)


def rule_curves(
    rules: Mapping[str, Policy], columns: Columns, complete: bool, words: Words
) -> Lines:
    """One signal across, and up the part of the action that it or the doubt moves most."""
    ((name, x),) = columns.items()
    policies = list(rules.values())
    vectors = np.concatenate([decisions.coordinates(rule, columns) for rule in policies])
    space, found = policies[0].space, choices.entries(policies, columns)
    part = int((np.ptp(vectors, axis=0) / space.width).argmax())
    style = "points" if complete else "steps" if space.integer[part] else "curve"
    heights = (found.texts if space.unordered[part] else found.values)[part]
    series, up = pair(list(rules), heights), found.parts[part].title(words)
    return over("The rule", words.title(name), x.ravel(), up, series, style)
