"""The recommendation, in words for someone who knows no statistics."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from knightian.analysis.path import Path, Point
from knightian.doubts import Doubt, Nested
from knightian.model.words import Words, is_about
from knightian.report import choices, phrases, subjects, summary
from knightian.report.choices import Layout
from knightian.report.text import (
    Block,
    Paragraph,
    TextTable,
    aligned,
    is_visible,
    label,
    listed,
    percent,
    rough,
    settled,
)
from knightian.results import decisions
from knightian.results.marginals import Marginal
from knightian.results.solution import Solution
from knightian.rules.policies import Policy
from knightian.rules.staged import Staged

TRUSTED = "if the model is right"
# A decision of more parts than this is read from its table, and not from a sentence.
_FEW_PARTS = 6
# The variables in the sentence about a worst case, and in its table.
_TOLD, _TABULATED = 3, 12
# A cost below this share of the value is rounding.
_ROUNDING = 1e-11


def doubt_about(doubt: Doubt | None, layer: int, words: Words, estimated: bool = False) -> str:
    if isinstance(doubt, Nested):
        return listed(phrases.bent(doubt, words))
    if layer:
        return "the odds of each outcome"
    return "the model's estimates" if estimated else "the model's assumptions"


def about(solution: Solution, doubt: Doubt | None, layer: int) -> str:
    if solution.origin.pooled and not isinstance(doubt, Nested):
        return "how likely each scenario is"
    estimated = solution.with_model("report").layers.posterior
    return doubt_about(doubt, layer, solution.origin.words, estimated)


def _named(names: Iterable[str], words: Words) -> str:
    return listed([label(words.title(name)) for name in names])


def headline(solution: Solution, first: Layout | None) -> str:
    """Of a decision in stages, this is the `first`."""
    words = solution.origin.words
    if first is None:
        return f"The {phrases.measure(solution.with_model('report'))} is {_value(solution)}."
    policy = first.of(solution.policy)
    actions = _named(policy.space.actions, words)
    if first.columns:
        verb = "Choose" if actions == "action" else f"Set {actions}"
        return f"{verb} by {_named(first.columns, words)}, as in this table."
    items = choices.decision_items(policy, first.wobble(solution), words)
    verb = "Draw lots:" if policy.space.lottery.any() and len(items) > 1 else "Choose"
    if len(items) <= _FEW_PARTS:
        return f"{verb if solution.optimised else 'You gave'} {listed(items)}."
    if policy.space.lottery.all():
        return f"Draw lots among {len(items):,} options, with the chances in this table."
    if len(policy.space.actions) == 1 and choices.parts_of(policy.space)[0].share:
        some = "all" if len(items) == policy.space.size else f"{len(items):,} of the"
        return f"Spread {actions} over {some} {policy.space.size:,} options, as in this table."
    return f"Set {actions} as in this table."


def later(solution: Solution) -> Iterator[Block]:
    """What is left to be decided once all is known."""
    if isinstance(solution.policy, Staged) and (last := solution.policy.recourse):
        actions, seen = (_named(own, solution.origin.words) for own in (last.actions, last.sees))
        yield Paragraph(
            f"Leave {actions} until you know {seen}, and then do the best that the limits allow."
        )


def caution(cost: str, gain: float, worded: str) -> str:
    """What the robust decision gives up and gains against Bayes's."""
    saving = "averts ruin" if gain == math.inf else f"gains {worded}"
    return (
        f"Being careful gives up {cost} on average if the model is right, and {saving} once the "
        "doubt is allowed for."
    )


def compared(solution: Solution, path: Path, title: str) -> dict[str, Policy]:
    """The rule under this title, and Bayes's beside it if there is any doubt."""
    bayes = path.bayes_or_none if solution.optimised and phrases.doubted(solution) else None
    return {title: solution.policy} | ({} if bayes is None else {TRUSTED: bayes.policy})


def _cleared(solution: Solution, value: float) -> float:
    return 0 if abs(value) < _ROUNDING * abs(solution.value) else choices.cleared(solution, value)


def _value(solution: Solution) -> str:
    value = _cleared(solution, solution.value)
    if error := phrases.unsure(solution):
        return phrases.estimate(solution.origin, value, error)
    return phrases.amount(solution.origin, value)


def reasons(solution: Solution, path: Path, layouts: Sequence[Layout]) -> Iterator[Block]:
    """What the decision is worth, and what its caution costs and saves against Bayes's."""
    policy, origin, word = solution.policy, solution.origin, phrases.measure(path.problem)
    if not phrases.doubted(solution):
        yield Paragraph(f"This takes the model on trust. The average {word} is {_value(solution)}.")
        return
    doubts = solution.ambiguity, solution.misspecification
    found = path.tradeoff(Point(policy, path.sign * solution.value), doubts)
    bayes = compared(solution, path, "").get(TRUSTED)
    if bayes is not None and all(
        own.complete and decisions.alike(own.of(policy), own.of(bayes), own.columns)
        for own in layouts
    ):
        yield Paragraph("It is also the best if the model is exactly right.")
    elif bayes is not None:
        other = ""
        if not solution.observed and policy.space.size == 1:
            other = choices.decision_phrase(bayes, words=origin.words)
        cost, gain = (
            phrases.guide(solution, _cleared(solution, own))
            for own in (found.premium, found.protection)
        )
        yield Paragraph(
            f"If the model were exactly right, {other} would be best. " * bool(other)
            + caution(cost, found.protection, gain)
        )
    trusted, doubted = _both_values(solution, path, found.baseline)
    yield Paragraph(
        f"The average {word} is {trusted} if the model is right. Allowing for the doubt, count it "
        f"as {doubted}."
    )


def _both_values(solution: Solution, path: Path, baseline: float) -> list[str]:
    """At full trust and under the doubt: to their settled digits, or else to enough of them to tell
    the two apart."""
    origin = solution.origin
    figures = [choices.cleared(solution, own) for own in (baseline, solution.value)]
    gap, size = abs(_cleared(solution, baseline - solution.value)), abs(solution.value)
    digits = int(np.clip(math.log10(size / gap) + 2, 4, 8)) if 0 < gap < size else 4
    texts = phrases.amounts(origin, figures, digits)
    if (error := phrases.unsure(solution)) or solution.error == math.inf:
        texts[1] = _value(solution) if error else phrases.guide(solution, figures[1])
        own = path.error(solution.policy) if math.isfinite(baseline) else 0
        if is_visible(own, figures[0]):
            texts[0] = phrases.estimate(origin, figures[0], own)
    return texts


def provisos(solution: Solution) -> Iterator[Block]:
    """The summary's cautions, without their terms of art and their remedies."""
    problem = solution.with_model("report")
    if error := phrases.unsure(solution):
        yield Paragraph(
            "The figures are estimates from a limited number of scenarios. The true figure is "
            "within the “give or take” about 19 times in 20."
        )
    if (held_out := solution.cross_validated) is not None:
        (figure,) = phrases.amounts(solution.origin, [held_out], error=error)
        yield Paragraph(
            "The rule was chosen to suit the data in hand, which flatters it. Tried on data that "
            f"it had not seen, its {phrases.measure(problem)} is {figure}, which is the fairer "
            "figure."
        )
    if solution.policy.space.unordered.any() and (gain := solution.lottery_gain):
        yield Paragraph(
            f"Drawing lots among the options would do better by {phrases.guide(solution, gain)}, "
            "because it hedges against the doubt. This report considers only firm choices."
        )
    if solution.optimised and solution.policy.space.size and solution.gap is None:
        yield Paragraph("This is the best decision that was found. A better one is not ruled out.")
    elif solution.optimised and (gap := summary.open_gap(solution)):
        most = phrases.amount(solution.origin, float(f"{gap:.2g}"))
        yield Paragraph(f"A decision that is up to {most} better is not ruled out.")
    if solution.caveats:
        yield Paragraph("The notes for the analyst have cautions about how this was computed.")
    if solution.origin.relative_to is not None:
        yield Paragraph(summary.baseline_note(solution))


def played(policy: Policy | None) -> set[str]:
    """The options that a decision takes, or has a share in, if it sees no signal."""
    if policy is None:
        return set()
    parts, values, _ = choices.entries([policy], {})
    pairs = zip(parts, (own.item() for own in values), strict=True)
    return {p.place if p.share else str(own) for p, own in pairs if own or not p.share}


def noticeable(world: Solution, rival: Policy | None = None) -> list[Marginal]:
    """The variables that move visibly, with those that the utility takes first. Of a table's
    payoffs, only those of the decision, its rival and its baseline matter."""
    found = [own for own in world.worst_case.marginals if own.shift >= phrases.STILL]
    baseline = world.origin.relative_to
    taken = set() if world.observed else played(world.policy) | played(rival)
    if not world.observed and baseline != "best":
        kept = {baseline, *taken}
        found = [own for own in found if own.name in kept or not subjects.is_payoff(world, own)]
    direct = world.with_model("report").payoff.names
    return sorted(found, key=lambda own: (not is_about(own.name, direct), own.name not in taken))


def _means(marginal: Marginal) -> list[str]:
    if marginal.labelled:
        return list(map(percent, marginal.means))
    means, error = marginal.means.tolist(), float(np.min(marginal.errors))
    texts = aligned(means, 3 * marginal.deviation or None, 3)
    # Only the whole part has digits to spare, since the places follow the variable's spread.
    rounded = settled(means, error, 1) if 100 <= error < math.inf else texts
    return rounded if rounded[0] != rounded[1] else texts


def _title(world: Solution, marginal: Marginal) -> str:
    title = subjects.variable(world, marginal)
    return f"the chance that {title} is {label(marginal.level)}" if marginal.labelled else title


def story(world: Solution, rival: Policy | None = None) -> str:
    """How a worst case differs from the model, to follow "a world in which"."""
    stories = []
    for marginal in noticeable(world, rival)[:_TOLD]:
        title, (before, after) = _title(world, marginal), _means(marginal)
        if marginal.labelled:
            stories += [f"{title} is {after}, not {before}"] * (before != after)
        elif not marginal.has_means:
            stories.append(f"{title} follows other odds")
        elif abs(marginal.means[1] - marginal.means[0]) < marginal.shift * marginal.deviation / 2:
            stories.append(f"{title} is spread differently")
        else:
            stories.append(f"{title} averages {after}, not {before}")
    return "; ".join(stories)


def evidence(world: Solution, layer: int) -> str:
    """How hard a worst case would be to rule out."""
    count = world.worst_case.distortions[layer].observations
    hidden = not layer and world.with_model("report").layers.likelihood
    what = "direct observation" if hidden else "observation"
    if count == math.inf:
        return "No amount of data would reliably tell that world from the model."
    if count < 1.5:
        return f"That is far from the model: one {what} would usually tell them apart."
    return (
        f"It would take about {rough(round(count))} {what}s to tell that world from the model "
        "nine times in ten."
    )


def fears(solution: Solution) -> Iterator[Block]:
    """The worst case in a sentence, and how far-fetched it is."""
    if not (doubts := phrases.doubted(solution)):
        return
    if text := story(solution):
        told = evidence(solution, doubts[-1][2])
        verb = "It guards against" if solution.optimised else "Its worst case is"
        yield Paragraph(f"{verb} a world in which {text}. {told}")
    elif phrases.exposed(solution):
        yield Paragraph("In the worst case that this doubt allows, no one variable moves by much.")
    else:
        yield Paragraph("This decision leaves nothing for the doubt to make worse.")


def averages(
    world: Solution, title: str = subjects.FEARED, rival: Policy | None = None
) -> Iterator[Block]:
    """The variables that a worst case moves, if they are more than a sentence has told."""
    marginals = [own for own in noticeable(world, rival) if own.has_means]
    if len(marginals) > _TOLD:
        rows = [[_title(world, own), *_means(own)] for own in marginals[:_TABULATED]]
        some = f"the {len(rows)} that move most, " * (len(rows) < len(marginals))
        yield TextTable([f"{some}on average", subjects.MODEL, title], rows)
