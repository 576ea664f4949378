"""What `print(solution)` says."""

import math
from collections.abc import Iterator

from knightian.analysis import psa
from knightian.analysis.path import TRUSTING
from knightian.engine.details import job_of
from knightian.errors import BreakdownError, ConvergenceError
from knightian.report import choices, limits, phrases
from knightian.report.text import (
    Block,
    Heading,
    Paragraph,
    TextTable,
    aligned,
    label,
    number,
    rough,
    told_apart,
)
from knightian.results import decisions
from knightian.results.method import MANY_VALLEYS
from knightian.results.solution import Solution, bayes_of
from knightian.rules.staged import Staged

# A smaller bound on what a search left is rounding, even where the value is 0.
_NO_GAP = 1e-12
# A worst case that keeps more than this share of the draws in effect has not thinned them.
_UNEVEN = 0.9
# A gap below this share of the value and its spread would hardly show in the digits printed.
_WORTH_SAYING = 1e-4


def summarise(solution: Solution) -> list[Block]:
    blocks = [
        *source_blocks(solution),
        *psa_blocks(solution),
        *_decision_blocks(solution),
        *limits.constraint_blocks(solution),
        *value_blocks(solution),
        *thin_tails(solution),
        *cautions(solution),
    ]
    if phrases.doubted(solution):
        blocks += [Heading("How much doubt this is"), *phrases.doubt_paragraphs(solution)]
        blocks += [Heading("Where uncertainty bites"), *phrases.bite_blocks(solution)]
    return [*blocks, *_wtp_blocks(solution)]


def source_blocks(solution: Solution) -> Iterator[Block]:
    layers, origin = solution.with_model("a summary").layers, solution.origin
    notes = [*origin.notes, *layers.notes]
    if layers.evidence:
        notes.append(f"The model is conditioned on {phrases.situation(layers.evidence)}.")
    if layers.posterior:
        notes.append(
            'The "prior" here is a posterior: ambiguity doubts what was concluded from the data, '
            "not what was believed before them."
        )
    if origin.relative_to is not None:
        notes.append(baseline_note(solution))
    if notes:
        yield Heading("What was read" if origin.notes or layers.notes else "The model")
        yield Paragraph(" ".join(notes))


def baseline_note(solution: Solution) -> str:
    problem = solution.with_model("a summary")
    regret = " in each row (regret)" * (solution.origin.relative_to not in problem.layers.names)
    return (
        f"Payoffs are measured relative to {phrases.yardstick(problem)}{regret}. Under doubt, "
        "another baseline can give another decision."
    )


def psa_blocks(solution: Solution) -> Iterator[Block]:
    origin = solution.origin
    if origin.psa is None or origin.wtp is None:
        return
    frame = psa.strategies(origin)
    columns = [
        map(label, frame.index),
        told_apart(frame["cost"].tolist(), 6),
        told_apart(frame["effect"].tolist()),
        _increments(frame["incremental_cost"].tolist()),
        _increments(frame["incremental_effect"].tolist()),
        (
            label(status) or number(icer)
            for icer, status in zip(frame.icer, frame.status, strict=True)
        ),
        told_apart(frame["net_benefit"].tolist(), 6),
        (f"{chance:.1%}" for chance in frame["chance_best"]),
    ]
    price = phrases.amount(origin, origin.wtp, 6)
    yield Heading(f"Cost-effectiveness at full trust, paying {price} a unit of effect")
    header = [
        "",
        "cost",
        "effect",
        "inc. cost",
        "inc. effect",
        "ICER",
        "net benefit",
        "chance best",
    ]
    yield TextTable(header, list(zip(*columns, strict=True)))
    evpi = phrases.amount(origin, psa.perfect_information(origin), 6)
    yield Paragraph(
        "Increments are over the last strategy above that is not dominated. The expected value of "
        f"perfect information (EVPI) is {evpi}."
    )


def _increments(values: list[float]) -> list[str]:
    """With 0 among them, even the smallest increment shows."""
    return told_apart([*values, 0.0])[:-1]


def _decision_blocks(solution: Solution) -> Iterator[Block]:
    if not solution.policy.space.size:
        return
    yield Heading("Decision")
    rules = phrases.rules_of(solution)
    if isinstance(solution.policy, Staged):
        yield from limits.stage_blocks(solution, rules, solution.origin.words)
        return
    (layout,) = choices.layouts(solution)
    columns, complete = layout.columns, layout.complete
    yield from layout.blocks(solution, rules, solution.origin.words)
    if list(rules) == ["robust"]:
        yield Paragraph("At full trust no best decision was found, so there is none to compare.")
    elif len(rules) == 2 and complete and decisions.alike(rules["robust"], rules["Bayes"], columns):
        yield Paragraph("This much doubt does not change the decision.")


def value_blocks(solution: Solution) -> Iterator[Block]:
    word, doubts, error = (
        phrases.value_word(solution.origin),
        phrases.doubted(solution),
        solution.error,
    )
    rows = []
    if doubts and (bayes := bayes_of(solution)) is not None:
        rows.append((f"{word} at full trust", bayes.value))
        try:
            costs = {name: getattr(solution.split, name) for name, _, _ in doubts}
        except (BreakdownError, ConvergenceError):
            costs = {"the doubts": solution.origin.sign * (bayes.value - solution.value)}
        rows += [(f"cost of {name}", cost) for name, cost in costs.items()]
    rows.append((f"robust {word}" if doubts else f"expected {word}", solution.value))
    rows = [(title, choices.cleared(solution, value)) for title, value in rows]
    error = choices.cleared(solution, error)
    largest = max(abs(value) for _, value in rows)
    # Six digits, or as far as the error's second.
    size = max(largest, 1e4 * error if error < math.inf else 0)
    texts = aligned([value for _, value in rows], size, 6)
    margin = phrases.margin(error)
    yield Heading(phrases.value_title(solution.with_model("a summary")))
    notes = [""] * (len(rows) - 1) + [margin]
    yield TextTable([], [[row[0], *own] for row, *own in zip(rows, texts, notes, strict=True)])
    if doubts:
        yield Paragraph(
            phrases.worth(solution.origin)
            + " The ± is its error, at about 95%." * (0 < error < math.inf)
        )


def thin_tails(solution: Solution, lay: bool = False) -> Iterator[Paragraph]:
    """A `lay` reader is told the risk, and not the remedies."""
    word, doubts = phrases.value_word(solution.origin), phrases.doubted(solution)
    unreliable = [tail for tail in solution.tails if not tail.reliable]
    for tail in unreliable:
        draws = (
            "rows"
            if solution.origin.pooled
            else "scenarios"
            if lay
            else f"draws of the {tail.layer}"
        )
        if doubts and tail.effective < _UNEVEN * tail.draws:
            text = (
                f"the worst case rests on about {rough(max(round(tail.effective), 1))} of the "
                f"{tail.draws:,} {draws}. The {word} is exact for these, but more could make it "
                "much worse."
            ) + " Use more draws, less doubt or the chi-square divergence." * (not lay)
        else:
            text = f"a few extreme {draws} sway the {word}, so no error can be put on it."
        yield Paragraph(text, warning=True)
    if solution.error == math.inf and not unreliable and MANY_VALLEYS not in solution.caveats:
        yield Paragraph(f"too few draws carry the worst case to put an error on the {word}.", True)


def cautions(solution: Solution) -> Iterator[Paragraph]:
    """How the figures would fare on new data, and what could improve on them."""
    word = phrases.measure(solution.with_model("a summary"))
    if (held_out := solution.cross_validated) is not None:
        yield Paragraph(
            f"The rule was fitted to draws. On draws that it had not seen, its {word} is "
            f"{number(held_out, 5)} (cross-validated), which is the fairer figure."
        )
    if solution.policy.space.unordered.any() and (gain := solution.lottery_gain):
        yield Paragraph(
            f"A lottery over the options would do better by {number(gain, 3)}, because it hedges "
            "against the doubt. Allow one with mixed=True (--mixed on the command line)."
        )
    yield from map(Paragraph, solution.caveats)
    if solution.policy.space.integer.any() and (gap := open_gap(solution)):
        yield Paragraph(f"The search did not rule out a rule that is up to {rough(gap)} better.")


def open_gap(solution: Solution) -> float:
    """How much better another rule might do, if that is enough to mention."""
    gap = solution.gap or 0.0
    if gap < _NO_GAP:
        return 0.0
    return (
        gap
        if gap > _WORTH_SAYING * (abs(solution.value) + sum(solution.worst_case.spreads))
        else 0.0
    )


def _wtp_blocks(solution: Solution) -> Iterator[Block]:
    if solution.origin.psa is None or not solution.optimised:
        return
    wtps, rows = phrases.prices(solution.origin), {"Bayes": TRUSTING}
    if phrases.doubted(solution):
        rows = {"robust": (solution.ambiguity, solution.misspecification)} | rows
    best = psa.best_strategies(job_of(solution), wtps, list(rows.values()))
    yield Heading("Best strategy by willingness to pay")
    cells = [[number(wtp, 6), *map(label, own)] for wtp, *own in zip(wtps, *best, strict=True)]
    yield TextTable(["", *rows], cells)
