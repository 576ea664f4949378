"""What the analyses say when they are printed."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from knightian.analysis.grid import Frontier
from knightian.analysis.information import Information
from knightian.analysis.path import LAYERS, Tradeoff
from knightian.analysis.reversal import Reversal
from knightian.analysis.tipping import TippingPoint
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.functions import Columns
from knightian.model.words import Words
from knightian.report import choices, phrases
from knightian.report.text import (
    Block,
    Heading,
    Paragraph,
    TextTable,
    aligned,
    label,
    listed,
    number,
)
from knightian.results import decisions
from knightian.rules.policies import Lookup, Policy

# The parts of a decision that fit across a frontier's table.
_ACROSS = 4
# An error below this share of the radius would not show in its digits.
_VISIBLE = 1e-4


def _change_blocks(tip: TippingPoint) -> Iterator[Block]:
    yield Heading(f"Tipping point in {tip.layer}")
    kind = type(tip.doubt.lead).__name__
    if tip.xi == math.inf:
        when = f"With any {kind} doubt at all"
    else:
        when = f"Once the {kind} doubt grows to ξ = {number(tip.xi, 6)}"
    columns = None
    if isinstance(tip.policy, Lookup) and tip.xi < math.inf:
        with suppress(BreakdownError, ConvergenceError):
            columns = decisions.cases(tip.bayes).columns
    yield from change_blocks(when, tip.bayes_policy, tip.policy, tip.problem.origin.words, columns)


def change_blocks(
    when: str, before: Policy, rule: Policy, words: Words, shown: Columns | None
) -> Iterator[Block]:
    """How one rule gives way to another. `when` opens the sentence. Of a rule's cases only
    those `shown` are listed, unless the change is in no such case."""
    if isinstance(rule, Lookup):
        for columns in filter(None, (shown, rule.cells.columns())):
            differs = decisions.coordinates(rule, columns) != decisions.coordinates(before, columns)
            if differs.any():
                break
        rows = np.flatnonzero(differs.any(-1))
        yield Paragraph(f"{when}, the rule changes in {len(rows):,} of its {len(differs):,} cases.")
        changed = {name: values[rows] for name, values in columns.items()}
        yield from choices.rule_blocks({"from": before, "to": rule}, changed, True, words=words)
        return
    old, new = (choices.decision_phrase(own, words=words) for own in (before, rule))
    if rule.space.lottery.any():
        yield Paragraph(f"{when}, a lottery starts to do better than {old}.")
    else:
        yield Paragraph(f"{when}, the decision changes from {old} to {new}.")


def tipping_blocks(tip: TippingPoint, most: int = 4) -> Iterator[Block]:
    yield from _change_blocks(tip)
    if tip.xi == math.inf:
        return
    try:
        world = tip.bayes
    except (BreakdownError, ConvergenceError):
        yield Paragraph("There the Bayes decision breaks down: its worst case has no bound.")
        return
    layer = phrases.doubted(world)[0][2]
    found = world.worst_case.distortions[layer]
    ball = "" if tip.radius is None else f"As a ball, a radius of {number(tip.radius)} changes it. "
    yield Paragraph(
        f"{ball}The world that tips it at this ξ is below, at a divergence of "
        f"{number(found.divergence, 3)}. {phrases.detectability(world, layer)}"
    )
    yield from phrases.bite_blocks(world, most)
    if not all(tail.reliable for tail in world.tails):
        yield Paragraph("few draws carry that worst case, so more could move this point.", True)


def reversal_blocks(found: Reversal, most: int = 4) -> Iterator[Block]:
    yield Heading("Nearest reversal")
    words = found.lead.origin.words
    old, new = (choices.decision_phrase(p, words=words) for p in (found.bayes_policy, found.policy))
    if not found.radius:
        yield Paragraph(
            f"On average {new} is as good as {old} already, so the least change in the model can "
            "make it the better bet."
        )
        return
    # The errors of exact sums and of quadrature are far below the digits shown.
    error = found.error if found.error > _VISIBLE * found.radius else 0
    radius = f"{number(found.radius)} {phrases.margin(error)}".strip()
    odds, kind = phrases.scope(found.doubt, words), type(found.doubt.lead).__name__
    yield Paragraph(
        f"If {f'{odds} are' if odds else 'the model is'} off by a {kind} divergence of {radius}, "
        f"{new} can be as good on average as {old}, and beyond that better. The closest such world "
        f"is below. {phrases.detectability(found.lead, 0, 'that world')}"
    )
    yield from phrases.bite_blocks(found.lead, most, "reversal", "the reversal")
    if not all(tail.reliable for tail in found.lead.tails):
        yield Paragraph("few draws carry that world, so more could move it.", True)


def frontier_blocks(frontier: Frontier) -> Iterator[Block]:
    frame, columns = frontier.tradeoff(), {}
    for name, doubts in zip(LAYERS, (frontier.ambiguity, frontier.misspecification), strict=True):
        if any(doubts):
            unit, texts = phrases.doubt_scale(list(frame[name]))
            columns[f"{name} {unit}".strip()] = texts
    actions = list(frame.columns[4 : -1 - len(Tradeoff._fields)])

    def table(names: list[str]) -> TextTable:
        shown = dict(columns)
        for name in names:
            values, numeric = frame[name].tolist(), frame[name].dtype.kind == "f"
            shown[label(name)] = aligned(values) if numeric else list(map(label, values))
        return TextTable(list(shown), list(zip(*shown.values(), strict=True)))

    # A long decision is folded into tables of its own.
    apart = actions if len(actions) > _ACROSS else []
    yield from (table(apart[i : i + _ACROSS]) for i in range(0, len(apart), _ACROSS))
    yield table([*actions[len(apart) :], "value", "premium", "protection"])
    yield Paragraph(
        "Against the Bayes decision, the premium is what this one loses if the model is right, and "
        "the protection is what it saves under the doubt."
    )
    for failure in {type(error): error for error in frontier.failures.values()}.values():
        yield Paragraph(f"Some doubts have no decision. {failure}")


def information_blocks(found: Information) -> Iterator[Block]:
    worth = f"{number(found.value)} {phrases.margin(found.error)}".strip()
    text = f"Seeing {listed(list(map(label, found.names)))} before acting is worth {worth}."
    if found.cross_validated:
        text += " That is cross-validated: the rule was scored on draws that it was not fitted to."
    if (problem := found.informed.problem) is not None and problem.rule is not None:
        text += f" The rule has the form {problem.rule!r}, and a freer one could gain more."
    yield Paragraph(text)
