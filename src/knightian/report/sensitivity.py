"""The page's account of how firm a decision is, and of where the cost of doubt comes from."""

import math
from collections.abc import Iterator

import numpy as np

from knightian.analysis.path import Path, family_of, in_layer
from knightian.analysis.reversal import Reversal, find_reversal
from knightian.analysis.tipping import find_tipping_ball, find_tipping_point, is_discrete
from knightian.doubts import KL, Doubt
from knightian.engine.attribution import attribution
from knightian.errors import BreakdownError, KnightianError
from knightian.model.actions import Choice
from knightian.report import advice, choices, findings, limits, phrases
from knightian.report.choices import Layout
from knightian.report.document import Piece
from knightian.report.downloads import Download
from knightian.report.pictures import WORST, Axis, Bars, Series
from knightian.report.sliders import Slider, doubts_in, is_extreme, scaled
from knightian.report.text import Heading, Paragraph, TextTable, label, number, percent
from knightian.results import decisions
from knightian.results.solution import Solution
from knightian.rules.policies import Lookup, Policy

# A walk along a slider goes on to this multiple of its last stop.
_BEYOND = (4, 16)
# It narrows a change to this ratio of strengths: where a solve is quick, and where it is not.
_NARROW, _ROUGH = 1 + 1e-5, 1.1
# Below the first stop it steps down by this ratio, and past the last share any doubt will do.
_DOWN, _ANY = 8, 1e-6
# The search that misses nothing values a rival for each case of a rule, at each of many doubts.
_FEW_CASES = 12
# The error of a part of the cost is mentioned once it is this share of the whole.
_UNSURE = 0.01

_SIDES = {"low": "at least", "high": "at most", "equal": "exactly"}
# A tipping point that was only bracketed roughly is rounded to match. Otherwise it is kept whole.
_ROUGH_DIGITS, _ALL_DIGITS = 2, 17

Tip = tuple[Doubt | None, Policy]


def _walk(path: Path, slider: Slider, layout: Layout) -> Tip | None:
    """The first change along a slider, by bisection. It is for doubts that have no one ξ or radius,
    and for problems too slow or too constrained for the search that misses nothing."""
    first = slider.stops[slider.home if slider.strengths else 1]
    assert first is not None
    given = [own.xi for own in slider.stops if own and own.xi]
    strengths = list(slider.strengths or [0, *((first.xi or 0) / xi for xi in given)])

    bayes = layout.of(path.bayes.policy)

    def rival(strength: float) -> Policy | None:
        try:
            policy = path.best(in_layer(slider.name, scaled(first, strength))).policy
        except BreakdownError:
            return None
        return None if decisions.alike(layout.of(policy), bayes, layout.columns) else policy

    safe = 0.0
    for tipped in [*strengths[1:], *(strengths[-1] * more for more in _BEYOND)]:
        if (found := rival(tipped)) is not None:
            break
        safe = tipped
    else:
        return None
    while not safe:
        if (earlier := rival(tipped / _DOWN)) is None:
            safe = tipped / _DOWN
        elif (tipped := tipped / _DOWN) < _ANY:
            return None, earlier
        else:
            found = earlier
    while tipped > safe * (_ROUGH if path.costly else _NARROW):
        if (other := rival(middle := math.sqrt(safe * tipped))) is None:
            safe = middle
        else:
            tipped, found = middle, other
    return scaled(first, tipped, _ROUGH_DIGITS if path.costly else _ALL_DIGITS), found


def _strength(slider: Slider, doubt: Doubt) -> float | None:
    """How many times the doubt given this one is."""
    given = slider.stops[slider.home]
    if given is None or slider.strengths is None or is_extreme(doubt):
        return None
    old, new = next(
        pair
        for pair in zip(doubts_in(given), doubts_in(doubt), strict=True)
        if not is_extreme(pair[0])
    )
    if old.xi and new.xi:
        return old.xi / new.xi
    if old.radius and new.radius:
        return math.sqrt(new.radius / old.radius)
    return math.log(new.arguments()["tail"]) / math.log(old.arguments()["tail"])


def is_intricate(path: Path) -> bool:
    """Whether the decision is a rule that has many choices to make."""
    policy = None if path.bayes_or_none is None else path.bayes.policy
    return (
        isinstance(policy, Lookup)
        and bool(policy.space.integer.any())
        and policy.cells.count > _FEW_CASES
    )


def _tip(path: Path, slider: Slider, layout: Layout) -> tuple[Tip | None, bool]:
    """The tip, and whether the search covered every doubt of the slider's kind."""
    doubt = slider.stops[1]
    assert doubt is not None
    levels = doubts_in(doubt)
    scalar = all(own.xi for own in levels) or (len(levels) == 1 and doubt.radius)
    if path.costly or path.problem.constrained or not scalar or is_intricate(path):
        return _walk(path, slider, layout), False
    if doubt.radius:
        return find_tipping_ball(path, slider.name, family_of(doubt)), True
    found = find_tipping_point(path, slider.name, family_of(doubt))
    if found is None:
        return None, True
    return (None if found.xi == math.inf else found.doubt, found.policy), True


def tipping(path: Path, sliders: list[Slider], layout: Layout) -> Iterator[Piece]:
    """For each slider, where along it the decision at full trust gives way, or that it does not."""
    moving = [own for own in sliders if own.moves]
    bayes = path.bayes_or_none
    if bayes is not None and layout.place is not None:
        discrete = layout.complete and bool(layout.of(bayes.policy).space.integer.all())
    else:
        discrete = is_discrete(path.job)
    if bayes is None or not discrete:
        yield Paragraph(
            "There is no single tipping point: this decision can move by degrees as doubt grows."
        )
        return
    for slider in moving:
        alone = " alone" * (len(moving) > 1)
        yield Heading(f"Tipping point for doubt about {slider.about}{alone}")
        try:
            tip, thorough = _tip(path, slider, layout)
        except KnightianError as error:
            yield Paragraph(f"It could not be found. {error}")
            continue
        if tip is None:
            reach = (
                "however strong the doubt"
                if thorough
                else "at every level tried, to past the slider's end"
            )
            yield Paragraph(f"There is none: the decision stays the same {reach}.")
            continue
        doubt, policy = tip
        when = "With even a trace of doubt"
        if doubt is not None and not doubt.trusting:
            when = slider.where(doubt, _strength(slider, doubt), not path.costly)
        words = choices.headed(slider.words, [*policy.space.actions, *layout.columns])
        yield from findings.change_blocks(
            when, layout.of(bayes.policy), layout.of(policy), words, layout.columns
        )


class Nearest:
    """The smallest error in the model that makes another decision as good on average. It is sought
    among the changes that the doubt allows and, if none of those will do, among all."""

    def __init__(self, solution: Solution, path: Path) -> None:
        self.words, problem = solution.origin.words, path.problem
        self.applies = is_discrete(path.job) and not (
            solution.observed or problem.layers.acted or problem.limits
        )
        self.found: Reversal | None = None
        self.failure: KnightianError | None = None
        # What was changed to no avail, and what was changed to find it.
        self.tried = self.scope = ""
        if not self.applies:
            return
        doubts = [own for _, own, _ in phrases.doubted(solution)]
        usable = len(doubts) == 1 and all(own.smooth for own in doubts_in(doubts[0]))
        try:
            for family in dict.fromkeys([*map(family_of, doubts * usable), family_of(KL)]):
                self.tried, self.scope = self.scope, phrases.scope(family, self.words)
                if (found := find_reversal(path.job, family)) is not None:
                    self.found = found
                    break
        except KnightianError as error:
            self.failure = error

    def pieces(self) -> Iterator[Piece]:
        found = self.found
        if self.tried and (found or self.failure):
            yield Paragraph(f"No change in {self.tried} reverses the decision.")
        if self.failure is not None:
            yield Paragraph(f"The nearest reversal could not be found. {self.failure}")
        elif found is not None:
            yield from self._told(found)
        elif self.applies:
            yield Paragraph(
                "No other choice does better in any scenario, so no change in the odds reverses it."
            )

    def _told(self, found: Reversal) -> Iterator[Piece]:
        policies = found.bayes_policy, found.policy
        old, new = (choices.decision_phrase(own, words=self.words) for own in policies)
        if not found.radius:
            yield Paragraph(f"Not at all: on average {new} is already as good as {old}.")
            return
        story = advice.story(found.lead, found.policy)
        world = f"a world in which {story}" if story else "too slight to see in any one average"
        changed = self.scope or ("any of the odds" if self.tried else "the model")
        yield Paragraph(
            f"If the model is right, {old} does best on average. The smallest change to {changed} "
            f"that lets another choice catch up favours {new}. That change, the nearest reversal, "
            f"is {world}."
        )
        yield Paragraph(f"{advice.evidence(found.lead, 0)} The more it takes, the closer the call.")
        yield from advice.averages(found.lead, "the reversal", found.policy)
        if not all(tail.reliable for tail in found.lead.tails):
            yield Paragraph("few scenarios carry that world, so more of them could move it.", True)

    def notes(self) -> Iterator[Piece]:
        if self.found is not None and self.found.radius:
            kind = type(self.found.doubt.lead).__name__
            yield Paragraph(
                f"The nearest reversal is at a {kind} radius of {number(self.found.radius)}."
            )


def standings(solution: Solution) -> Iterator[Piece]:
    """Where the decision stands against each constraint, and what easing it would be worth."""
    if not (every := solution.standings):
        return
    priced, rows = any(abs(own.shadow_price) > 0 for own in every), []
    for own in every:
        tight, factor, sign = limits.is_tight(own), 100 if own.chance else 1, "%" * own.chance
        bound, value = (number(factor * x, 5) + sign for x in (own.bound, own.value))
        state = "broken" if own.violation else "at its limit" if tight else "has room"
        price = limits.easing(solution, own) if abs(own.shadow_price) > 0 else "–"
        reached = bound if tight else value
        rows.append(
            [label(own.name), f"{_SIDES[own.side]} {bound}", reached, state, *[price] * priced]
        )
    yield TextTable(["limit", "must be", "is", "standing", *["worth of easing"] * priced], rows)
    if priced:
        yield Paragraph(
            f"The worth of easing is how much the {phrases.value_word(solution.origin)} would "
            f"improve for each unit{' or percentage point' * any(own.chance for own in every)} by "
            "which a limit is relaxed, or an exact one raised. It holds for small changes."
        )
    yield from map(Paragraph, dict.fromkeys(own.note for own in every if own.note))
    frame = solution.constraints.reset_index()
    yield Download("Download the limits", "limits", list(frame), frame.to_numpy())


def _groups(solution: Solution, path: Path) -> dict[str, list[str]] | None:
    """A table's payoffs are one source of doubt, unless there are parameters to explain them."""
    action, psa = solution.policy.space.actions.get("action"), solution.origin.psa
    names = path.problem.layers.names
    if not isinstance(action, Choice) or (psa is not None and psa.parameters):
        return None
    payoffs = [name for name in names if name in map(str, action.options)]
    others = {name: [name] for name in names if name not in payoffs and not name.startswith("_")}
    return {"the payoffs": payoffs} | others if len(payoffs) == len(action.options) else None


def costs(solution: Solution, path: Path) -> Iterator[Piece]:
    """The cost of the doubts, shared among the variables."""
    if not phrases.doubted(solution) or not phrases.exposed(solution):
        return
    origin = solution.origin
    try:
        value = path.sign * solution.value
        frame = attribution(path.job, solution.policy, value, _groups(solution, path))
    except KnightianError as error:
        yield Paragraph(f"The cost could not be shared among the variables. {error}")
        return
    frame = frame[frame["share"] != 0].sort_values("share", ascending=False, kind="stable")
    titles, total = [label(origin.words.title(name)) for name in frame.index], frame["share"].sum()
    if not total > 0:
        return
    whole = f"The doubt costs this decision {phrases.guide(solution, total)}"
    if len(frame) == 1:
        yield Paragraph(f"{whole}, all of it from doubt about {titles[0]}.")
        return
    yield Paragraph(
        f"{whole}. The largest part, {percent(frame['share'].iloc[0] / total)}, comes from doubt "
        f"about {titles[0]}."
    )
    shares = frame["share"].to_numpy()
    figures = zip(phrases.amounts(origin, shares.tolist(), 3), shares / total, strict=True)
    texts = [f"{figure} ({part:z.0%})" for figure, part in figures]
    yield Bars(
        "", Axis("doubt about", titles), [Series("its part of the cost", WORST, shares, texts)]
    )
    if np.any(frame["error"] > _UNSURE * total):
        worst = phrases.amount(origin, frame["error"].max(), 2)
        yield Paragraph(f"These parts are estimates, good to within about {worst}.")
    header = ["variable", "part of the cost", "its error", "cost if doubted alone"]
    rows = zip(titles, *(frame[name] for name in ("share", "error", "alone")), strict=True)
    yield Download("Download these costs", "cost-of-doubt", header, rows)
