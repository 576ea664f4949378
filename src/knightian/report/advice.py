"""The recommendation, in words for someone who knows no statistics."""

import math
from collections.abc import Iterator

import numpy as np

from knightian.analysis.path import Path, Point
from knightian.doubts import Doubt, Nested
from knightian.model.functions import Columns
from knightian.model.policies import Policy
from knightian.model.words import Words, is_about
from knightian.report import choices, phrases, subjects
from knightian.report.text import Block, Paragraph, Table, aligned, label, listed, percent, rough
from knightian.results import decisions
from knightian.results.marginals import Marginal
from knightian.results.solution import Solution

TRUSTED = "if the model is right"
# A decision of more parts than this is read from its table, and not from a sentence.
_FEW_PARTS = 4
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


def headline(solution: Solution, given: str = "Choose") -> str:
    policy, words = solution.policy, solution.origin.words
    if not policy.space.size:
        return f"The {phrases.value_word(solution.origin)} is {_amount(solution, solution.value)}."
    actions = listed([label(words.title(name)) for name in policy.space.actions])
    if solution.observed:
        seen = listed([label(words.title(name)) for name in solution.observed])
        verb = "Choose" if actions == "action" else f"Set {actions}"
        return f"{verb} by {seen}, as in this table."
    items = choices.decision_items(policy, decisions.wobble(solution, {}), words)
    verb = "Draw lots:" if policy.space.lottery.any() else given
    if len(items) <= _FEW_PARTS:
        return f"{verb if solution.optimised else 'You gave'} {listed(items)}."
    if policy.space.lottery.all():
        return f"Draw lots among {len(items):,} options, with the chances in this table."
    if len(policy.space.actions) == 1 and choices.parts_of(policy.space)[0].share:
        some = "all" if len(items) == policy.space.size else f"{len(items):,} of the"
        return f"Spread {actions} over {some} {policy.space.size:,} options, as in this table."
    return f"Set {actions} as in this table."


def compared(solution: Solution, path: Path, title: str) -> dict[str, Policy]:
    """The rule under this title, and Bayes's beside it if there is any doubt."""
    bayes = path.bayes_or_none if solution.optimised and phrases.doubted(solution) else None
    return {title: solution.policy} | ({} if bayes is None else {TRUSTED: bayes.policy})


def _amount(solution: Solution, value: float, digits: int = 4) -> str:
    small = abs(value) < _ROUNDING * abs(solution.value)
    return phrases.amount(solution.origin, 0 if small else choices.cleared(solution, value), digits)


def reasons(solution: Solution, path: Path, columns: Columns, complete: bool) -> Iterator[Block]:
    """What the decision is worth, and what its caution costs and saves against Bayes's."""
    policy, origin = solution.policy, solution.origin
    word = phrases.value_word(origin)
    if (baseline := origin.relative_to) is not None:
        regret = baseline not in path.problem.layers.names
        word += f" relative to {'the best action' if regret else label(baseline)}"
    if not phrases.doubted(solution):
        value = _amount(solution, solution.value)
        yield Paragraph(f"This takes the model on trust. The average {word} is {value}.")
        return
    doubts = solution.ambiguity, solution.misspecification
    found = path.tradeoff(Point(policy, path.sign * solution.value), doubts)
    bayes = compared(solution, path, "").get(TRUSTED)
    if bayes is not None and decisions.alike(policy, bayes, columns) and complete:
        yield Paragraph("It is also the best if the model is exactly right.")
    elif bayes is not None:
        other = ""
        if not columns and policy.space.size == 1:
            other = choices.decision_phrase(bayes, words=origin.words)
        saving = f"gains {_amount(solution, found.protection, 3)}"
        yield Paragraph(
            f"If the model were exactly right, {other} would be best. " * bool(other)
            + f"Being careful gives up {_amount(solution, found.premium, 3)} on average if the "
            + f"model is right, and {'averts ruin' if found.protection == math.inf else saving} "
            + "once the doubt is allowed for."
        )
    # Enough digits to tell the two apart.
    gap, size = abs(found.baseline - solution.value), abs(solution.value)
    digits = int(np.clip(math.log10(size / gap) + 2, 4, 8)) if 0 < gap < size else 4
    figures = [choices.cleared(solution, own) for own in (found.baseline, solution.value)]
    trusted, doubted = phrases.amounts(origin, figures, digits)
    yield Paragraph(
        f"The average {word} is {trusted} if the model is right. Allowing for the doubt, count it "
        f"as {doubted}."
    )


def noticeable(world: Solution, rival: Policy | None = None) -> list[Marginal]:
    """The variables that move visibly, with those that the utility takes first. Of a table's
    payoffs, only those of the decision and of its rival matter."""
    found = [own for own in world.worst_case.marginals if own.shift >= phrases.STILL]
    if not world.observed:
        played = set()
        for policy in filter(None, (world.policy, rival)):
            parts, values, _ = choices.entries([policy], {})
            pairs = zip(parts, (own.item() for own in values), strict=True)
            played |= {p.place if p.share else str(own) for p, own in pairs if own or not p.share}
        found = [own for own in found if own.name in played or not subjects.is_payoff(world, own)]
    direct = world.with_model("report").payoff.names
    return sorted(found, key=lambda own: not is_about(own.name, direct))


def _means(marginal: Marginal) -> list[str]:
    if marginal.labelled:
        return list(map(percent, marginal.means))
    return aligned(marginal.means.tolist(), 3 * marginal.deviation or None, 3)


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
        yield Paragraph(f"It guards against a world in which {text}. {told}")
    elif phrases.exposed(solution):
        yield Paragraph("The worst case that this doubt allows is hardly different from the model.")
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
        yield Table([f"{some}on average", subjects.MODEL, title], rows)
