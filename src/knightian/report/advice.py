"""The recommendation, in words for someone who will not read the rest."""

import math
from collections.abc import Iterator

from knightian.analysis.path import Path, Point
from knightian.model.functions import Columns
from knightian.report import phrases
from knightian.report.text import Block, Paragraph, label, listed, number
from knightian.results import decisions
from knightian.results.solution import Solution


def headline(solution: Solution) -> str:
    policy = solution.policy
    if not policy.space.size:
        word = phrases.value_word(solution.origin)
        return f"The {word} is {number(solution.value)}."
    if solution.observed:
        actions, seen = (
            listed(list(map(label, x))) for x in (policy.space.actions, solution.observed)
        )
        verb = "Choose" if actions == "action" else f"Set {actions}"
        return f"{verb} by {seen}, as in this table."
    verb = "Draw lots:" if policy.space.lottery.any() else "Choose"
    phrase = phrases.decision_phrase(policy, decisions.wobble(solution, {}))
    return f"{verb if solution.optimised else 'You gave'} {phrase}."


def reasons(solution: Solution, path: Path, columns: Columns, complete: bool) -> Iterator[Block]:
    """The decision beside Bayes's, and what the difference costs and saves."""
    policy, word = solution.policy, phrases.value_word(solution.origin)
    if (baseline := solution.origin.relative_to) is not None:
        regret = baseline not in path.problem.layers.names
        word += f" relative to {'the best action' if regret else label(baseline)}"
    doubts, value = (solution.ambiguity, solution.misspecification), number(solution.value)
    rules = {"recommended" if solution.optimised else "as given": policy}
    bayes = path.bayes_or_none if solution.optimised and phrases.doubted(solution) else None
    if bayes is not None:
        rules["if the model is right"] = bayes.policy
    if columns or (policy.space.size > 1 and bayes is not None):
        yield from phrases.rule_blocks(
            rules, columns, complete, decisions.wobble(solution, columns)
        )
    if not phrases.doubted(solution):
        yield Paragraph(f"This takes the model on trust. The expected {word} is {value}.")
        return
    found = path.tradeoff(Point(policy, path.sign * solution.value), doubts)
    if bayes is not None and decisions.alike(policy, bayes.policy, columns) and complete:
        yield Paragraph(
            "It is also best if the model is exactly right: this doubt changes nothing."
        )
    elif bayes is not None:
        other = "" if columns or policy.space.size > 1 else phrases.decision_phrase(bayes.policy)
        saving = f"saves {number(found.protection, 3)}"
        yield Paragraph(
            f"If the model were exactly right, {other} would be best. " * bool(other)
            + f"The caution costs {number(found.premium, 3)} on average if the model is right, and "
            + f"{'averts ruin' if found.protection == math.inf else saving} under the doubt."
        )
    yield Paragraph(
        f"The expected {word} is {number(found.baseline)} if the model is right. Allowing for the "
        f"doubt, count it as {value}."
    )


def fears(solution: Solution) -> Iterator[Block]:
    """The worst case in a sentence, and how far-fetched it is."""
    moved = [m for m in solution.worst_case.marginals[:3] if m.shift > phrases.STILL]
    stories = []
    for marginal in moved:
        title, before, after, _ = (c.partition(" (")[0] for c in phrases.marginal_cells(marginal))
        if marginal.labelled:
            stories.append(f"the {title} is {after}, not {before}")
        elif not marginal.has_means:
            stories.append(f"{label(marginal.title)} has another distribution")
        elif abs(marginal.means[1] - marginal.means[0]) < marginal.shift * marginal.deviation / 2:
            stories.append(f"{label(marginal.title)} has another spread")
        else:
            stories.append(f"{label(marginal.title)} averages {after}, not {before}")
    if stories:
        yield Paragraph(f"It guards against a world in which {'; '.join(stories)}.")
        layer = phrases.doubted(solution)[-1][2]
        yield Paragraph(phrases.detectability(solution, layer))
