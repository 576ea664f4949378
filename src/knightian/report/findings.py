"""What the analyses say when they are printed."""

import math
from collections.abc import Iterator

import numpy as np

from knightian.analysis.tipping import TippingPoint
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.policies import Lookup
from knightian.report import phrases
from knightian.report.text import Block, Heading, Paragraph, number
from knightian.results import decisions


def tipping_blocks(tip: TippingPoint, most: int = 4) -> Iterator[Block]:
    yield Heading(f"Tipping point in {tip.layer}")
    kind, rule, before = type(tip.doubt).__name__, tip.policy, tip.bayes_policy
    if tip.xi == math.inf:
        when = f"With any {kind} doubt at all"
    else:
        when = f"At ξ = {number(tip.xi, 6)}" + " and below" * (tip.xi > 0) + f" ({kind})"
    if isinstance(rule, Lookup):
        columns = rule.cells.columns()
        differs = decisions.coordinates(rule, columns) != decisions.coordinates(before, columns)
        rows = np.flatnonzero(differs.any(-1))
        yield Paragraph(f"{when}, the rule changes at {len(rows):,} of {len(differs):,} signals.")
        shown = {name: values[rows[: phrases.MOST_ROWS]] for name, values in columns.items()}
        yield from phrases.rule_blocks({"from": before, "to": rule}, shown, True)
    elif rule.space.lottery.any():
        old = phrases.decision_phrase(before)
        yield Paragraph(f"{when}, a lottery starts to do better than {old}.")
    else:
        old, new = phrases.decision_phrase(before), phrases.decision_phrase(rule)
        yield Paragraph(f"{when}, the decision changes from {old} to {new}.")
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
