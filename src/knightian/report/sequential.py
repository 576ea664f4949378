"""The summary of a sequential solution: its value and policy beside Bayes's, and its worst case."""

from collections.abc import Iterator

import numpy as np

from knightian.backend import Array
from knightian.report.phrases import margin
from knightian.report.text import Block, Heading, Paragraph, TextTable, aligned, label, number
from knightian.results.decisions import scalars
from knightian.results.solution import bayes_of
from knightian.sequential import showing
from knightian.sequential.paths import situation_columns
from knightian.sequential.showing import titled
from knightian.sequential.solution import SequentialSolution

# Up to this many discrete states are all listed.
MOST_STATES = 2000
_MOST_VARIABLES = 2
# In place of the action, where nothing avoids ruin.
RUIN = "–"
# An error below this share of the value is far past the digits printed.
_NO_ERROR = 1e-9


def value_title(solution: SequentialSolution) -> str:
    words = solution.words
    return (words.utility_name or "value") + (f" ({words.unit})" if words.unit else "")


def cells(values: Array) -> list[str]:
    return aligned(values.tolist()) if values.dtype.kind == "f" else list(map(label, values))


def table(columns: list[tuple[str, list[str]]]) -> TextTable:
    titles, texts = zip(*columns, strict=True)
    return TextTable(list(map(label, titles)), list(zip(*texts, strict=True)))


def where(solution: SequentialSolution, situations: Array) -> list[tuple[str, list[str]]]:
    found = situation_columns(solution.states, solution.models, situations)
    # The chances sum to 1, so the last tells all of two, and it is the one that is varied.
    titles = list(found)
    del titles[solution.states.size : -1 if solution.models.learns else None]
    return [(titled(solution, title), cells(found[title])) for title in titles] or [
        ("state", ["any"])
    ]


def summarise(solution: SequentialSolution) -> Iterator[Block]:
    model, bayes = solution.with_model("a summary"), bayes_of(solution)
    span = "with no last period"
    if solution.horizon is not None:
        span = f"over {solution.horizon:,} period{'s' * (solution.horizon > 1)}"
    name = solution.words.utility_name
    what = f"Total {label(name)}" if name else "Value"
    yield Heading(f"{what} {span}, at a discount of {number(model.discount, 6)}")
    own = "given policy" if not solution.optimised else "Bayes" if solution.trusting else "robust"
    rows = [(own, solution)]
    rows += [("Bayes" if solution.optimised else "at full trust", bayes)] if bayes else []
    # An error in the last digits is only rounding.
    errors = [s.error * (s.error > _NO_ERROR * abs(s.value)) for _, s in rows]
    values = map(solution.words.with_unit, aligned([s.value for _, s in rows], digits=6))
    yield TextTable(
        [], [(r[0], v, margin(e)) for r, v, e in zip(rows, values, errors, strict=True)]
    )
    doubts = {"prior": solution.ambiguity, "likelihood": solution.misspecification}
    held = [f"{doubt!r} about the {layer}" for layer, doubt in doubts.items() if doubt is not None]
    start = f"That is from {model.describe(solution.start, None, 0)}. " * bool(solution.states.size)
    adversary = f"The doubt is {' and '.join(held)}, and the adversary chooses afresh each period."
    if text := start + adversary * (not solution.trusting):
        yield Paragraph(text.strip())
    situations, complete = showing.telling(solution, MOST_STATES)
    yield from _policy(solution, bayes, situations)
    if not complete:
        yield Paragraph("These vary the start one part at a time. to_frame() has more states.")
    if not solution.trusting:
        yield from _worst_case(solution, situations)
    for caveat in solution.caveats:
        yield Paragraph(caveat)


def _policy(
    solution: SequentialSolution, bayes: SequentialSolution | None, situations: Array
) -> Iterator[Block]:
    yield Heading("Policy" if solution.horizon is None else "Policy in the first period")
    chosen = solution.chosen(situations)
    rival = bayes.chosen(situations) if bayes and solution.optimised else None
    theirs = scalars(solution.space, rival.actions) if rival else {}
    lost = np.concatenate([solution.lost(own) for own in (chosen, rival) if own is not None])
    columns = where(solution, situations)
    for title, own in scalars(solution.space, chosen.actions).items():
        every = np.concatenate([own, theirs[title]]) if rival else own
        texts = iter(cells(every[~lost]))
        both = [RUIN if ruined else next(texts) for ruined in lost]
        columns += [(titled(solution, title), both[: len(own)]), ("Bayes", both[len(own) :])][
            : 1 + bool(rival)
        ]
    columns.append((value_title(solution), aligned(chosen.values.tolist(), digits=5)))
    yield table(columns)
    if lost.any():
        yield Paragraph(f"Where the table has {RUIN}, nothing avoids ruin.")


def _worst_case(solution: SequentialSolution, situations: Array) -> Iterator[Block]:
    situations = situations[solution.chosen(situations).values > -np.inf]
    shifts = showing.shifts(solution, situations)[:_MOST_VARIABLES] if len(situations) else []
    yield Heading("Worst case")
    if not shifts:
        yield Paragraph("In these states the policy leaves the adversary nothing to move.")
        return
    columns = where(solution, situations)
    for shift in shifts:
        both = aligned(np.r_[shift.baseline, shift.worst].round(12).tolist(), digits=3)
        columns += [(shift.title, both[: len(situations)]), ("worst", both[len(situations) :])]
    yield table(columns)
