"""What the summary says of constraints, and of actions that are taken in stages."""

from collections.abc import Iterator, Mapping

from knightian.model.words import Words
from knightian.report import choices, phrases
from knightian.report.text import Block, Heading, Paragraph, TextTable, label, listed, number
from knightian.results.solution import Solution
from knightian.results.standings import Standing
from knightian.rules.policies import Policy
from knightian.rules.staged import Staged

_SIGNS = {"low": "≥", "high": "≤", "equal": "="}
# A value within this share of its bound, or this near a bound of 0, is shown as the bound.
_AT_BOUND = 1e-6


def stage_blocks(solution: Solution, rules: Mapping[str, Policy], words: Words) -> Iterator[Block]:
    """A table for each stage, in the order of how much they see."""
    policy = solution.policy
    assert isinstance(policy, Staged)
    bare = {name: own for name, own in rules.items() if isinstance(own, Staged)}
    for layout in choices.layouts(solution):
        yield from layout.blocks(solution, bare, words)
    if (last := policy.recourse) is not None:
        actions, seen = (listed([repr(name) for name in own]) for own in (last.actions, last.sees))
        yield Paragraph(
            f"{actions} {'are' if len(last.actions) > 1 else 'is'} chosen once {seen} "
            f"{'are' if len(last.sees) > 1 else 'is'} known, scenario by scenario. "
            "decide() solves that for any scenario."
        )


def is_tight(own: Standing) -> bool:
    return abs(own.value - own.bound) <= _AT_BOUND * (abs(own.bound) or 1) and not own.violation


def easing(solution: Solution, own: Standing) -> str:
    """A shadow price. No chance can be eased by a whole unit."""
    price = phrases.amount(solution.origin, own.shadow_price / (100 if own.chance else 1), 3)
    return price + " a percentage point" * own.chance


def _row(own: Standing, priced: bool) -> list[str]:
    cells = [
        label(own.name),
        number(own.bound if is_tight(own) else own.value, 5),
        phrases.margin(own.error if own.error > _AT_BOUND * abs(own.value) else 0),
        f"{_SIGNS[own.side]} {number(own.bound, 5)}",
    ]
    return [
        *cells,
        number(own.shadow_price) if priced else number(own.violation) * bool(own.violation),
    ]


def constraint_blocks(solution: Solution) -> Iterator[Block]:
    if not (every := solution.standings):
        return
    priced = solution.optimised
    yield Heading("Constraints")
    header = ["", "value", "", "bound", "shadow price" if priced else "broken by"]
    yield TextTable(header, [_row(own, priced) for own in every])
    if binding := [own for own in every if abs(own.shadow_price) > 0]:
        word = phrases.value_word(solution.origin)
        yield Paragraph(
            f"A shadow price is what the {word} gains for each unit that a bound is eased."
            + "".join(
                f" For {label(own.name)}, that is {easing(solution, own)}."
                for own in binding
                if own.chance
            )
        )
    if broken := [repr(own.name) for own in every if own.violation]:
        yield Paragraph(f"the decision breaks {listed(broken)}.", warning=True)
    yield from map(Paragraph, [own.note for own in every if own.note])
