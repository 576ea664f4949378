"""Values, doubts and worst cases in everyday words, for every kind of report."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from knightian.analysis import psa
from knightian.doubts import CVaR, Doubt, Nested
from knightian.model.problem import Problem
from knightian.model.tables import Origin
from knightian.model.words import Words
from knightian.report.text import (
    Block,
    Paragraph,
    TextTable,
    aligned,
    is_visible,
    label,
    listed,
    number,
    percent,
    rough,
    settled,
)
from knightian.results.marginals import INTERVAL, Marginal
from knightian.results.solution import Solution, bayes_of
from knightian.rules.policies import Policy

# A variable that moves by less than this many standard deviations has not visibly moved.
STILL = 0.05
# A mean's error is shown once it is this share of the variable's 5% to 95% range.
_VISIBLE = 0.005
# A smaller error is only rounding.
_ROUNDING = 1e-9
# A smaller divergence or shift is the weights' rounding. A divergence goes as a shift's square.
_NO_DIVERGENCE, _UNMOVED = 1e-20, 1e-9


def doubted(solution: Solution) -> list[tuple[str, Doubt, int]]:
    """Each doubt that has an effect: its name, itself, and the layer that it was computed in."""
    given = {"ambiguity": solution.ambiguity, "misspecification": solution.misspecification}
    return [
        (name, doubt, 0 if solution.origin.pooled else layer)
        for layer, (name, doubt) in enumerate(given.items())
        if doubt is not None and not doubt.trusting
    ]


def value_word(origin: Origin) -> str:
    usual = "loss" if origin.sign < 0 else "value" if origin.psa is None else "net benefit"
    return label(origin.words.utility_name or usual)


def capital(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the rest as it was typed."""
    return text[:1].upper() + text[1:]


def yardstick(problem: Problem) -> str:
    """What the payoffs are measured against, if anything."""
    if (baseline := problem.origin.relative_to) is None:
        return ""
    return label(baseline) if baseline in problem.layers.names else "the best action"


def measure(problem: Problem) -> str:
    """What a value is. A payoff on its own is only the `value_word`."""
    against = yardstick(problem)
    return value_word(problem.origin) + f" relative to {against}" * bool(against)


def value_title(problem: Problem) -> str:
    unit = problem.origin.words.unit
    return capital(measure(problem)) + (f", in {label(unit)}" if unit else "")


def amount(origin: Origin, value: float, digits: int = 4) -> str:
    """A figure in utility, with its unit. Money that has cents gets their two digits."""
    text = number(value, digits)
    places = len(text.partition(".")[2])
    if origin.words.is_money and "e" not in text and (places == 1 or (places and abs(value) >= 1)):
        text = f"{value:,.2f}"
    return label(origin.words.with_unit(text))


def amounts(
    origin: Origin, values: Sequence[float], digits: int = 4, error: float = 0
) -> list[str]:
    """Figures to compare, with their unit and the same decimal places."""
    texts = settled(values, error, digits)
    if origin.words.is_money and any(len(text.partition(".")[2]) == 1 for text in texts):
        texts = settled(values, error, digits + 1)
    return _with_units(origin, texts)


def _with_units(origin: Origin, texts: list[str]) -> list[str]:
    """Without the zeros that they all end in, but with both digits of any cents."""
    while all(re.fullmatch(r".*\.\d*0", text) and "e" not in text for text in texts):
        texts = [text[:-1].removesuffix(".") for text in texts]
    cents = [origin.words.is_money and bool(re.search(r"\.\d$", text)) for text in texts]
    pairs = zip(texts, cents, strict=True)
    return [label(origin.words.with_unit(text + "0" * short)) for text, short in pairs]


def unsure(solution: Solution) -> float:
    """The value's error if a reader would see it, and otherwise 0."""
    floor = _ROUNDING * (abs(solution.value) + 1)
    return (
        solution.error
        if solution.error > floor and is_visible(solution.error, solution.value)
        else 0
    )


def estimate(origin: Origin, value: float, error: float) -> str:
    """A figure to its settled digits, with how far it may be off."""
    (figure,) = amounts(origin, [value], error=error)
    return f"{figure} (give or take {amount(origin, float(f'{error:.2g}'))})"


def guide(solution: Solution, value: float) -> str:
    """A difference in utility, which is only a guide where the value itself is unsure."""
    if (unsure(solution) or solution.error == math.inf) and value and math.isfinite(value):
        return f"about {amount(solution.origin, float(f'{value:.2g}'))}"
    return amount(solution.origin, value, 3)


def worth(origin: Origin) -> str:
    """What the robust value means. Only money and the like can be had for sure."""
    start = f"The robust {value_word(origin)} is"
    if origin.words.is_amount or origin.psa is not None:
        return f"{start} the sure amount that this decision is worth to someone with these doubts."
    scale = "the table's payoffs" if origin.pooled else "the utility"
    return f"{start} this decision's score under these doubts, on the scale of {scale}."


def prices(origin: Origin, fine: bool = False) -> list[float]:
    """Round figures for the willingness to pay, on both sides of those that the user gave."""
    given = [float(own) for own in origin.wtps or [origin.wtp or 0]]
    if origin.wtps and not fine:
        return sorted(set(given))
    largest = float(np.nanmax([0.0, *psa.strategies(origin)["icer"]]))
    middle = origin.wtp or largest or 1.0
    steps = (1, 1.5, 2, 2.5, 3, 4, 5, 7.5) if fine else (1, 2, 3, 5)
    # Far enough to pass the dearest strategy's ICER, unless that is out of all reach.
    low, high = middle / (4 if fine else 2), min(max(5 * middle, 1.5 * largest * fine), 20 * middle)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    rounds = [float(f"{step}e{power}") for power in powers for step in steps]
    return sorted({*given, *(own for own in rounds if low <= own <= high)})


def margin(error: float) -> str:
    return "" if error == 0 else "± unknown" if error == math.inf else f"± {rough(error)}"


def subject(solution: Solution, layer: int) -> str:
    if solution.origin.pooled:
        return "the rows' weights"
    posterior = solution.with_model("a summary").layers.posterior
    return "the likelihood" if layer else "the posterior" if posterior else "the prior"


def _kind(doubt: Doubt) -> tuple[object, ...]:
    """All that tells a doubt from others but its size."""
    if isinstance(doubt, Nested):
        return tuple((names, own.trusting, _kind(own)) for names, own in doubt.levels)
    return type(doubt), doubt.keep


def doubt_scale(doubts: Sequence[Doubt | None]) -> tuple[str, list[str]]:
    """What a list of doubts is measured in, if it is one thing, and a short text for each."""
    real = [doubt for doubt in doubts if doubt is not None and not doubt.trusting]
    units = {(_kind(doubt), list(doubt.arguments())[-1]) for doubt in real}
    unit = units.pop()[1] if len(units) == 1 else ""
    texts = {d: number(d.arguments()[unit], 3) if unit else repr(d) for d in real}
    return unit.replace("xi", "ξ"), [texts.get(d, "trust") if d else "trust" for d in doubts]


def situation(signals: Mapping[str, object]) -> str:
    return ", ".join(f"{label(name)} = {label(value)}" for name, value in signals.items())


def rules_of(solution: Solution) -> dict[str, Policy]:
    """The rule, and Bayes's where that is something to compare it with."""
    if not solution.optimised or not doubted(solution):
        return {"Bayes" if solution.optimised else "as given": solution.policy}
    bayes = bayes_of(solution)
    return {"robust": solution.policy} | ({} if bayes is None else {"Bayes": bayes.policy})


def detectability(solution: Solution, layer: int, world: str = "the worst case") -> str:
    observations = solution.worst_case.distortions[layer].observations
    what = "observation{}" if layer else "fresh draw{} of the parameters"
    one, many = map(("new row{}" if solution.origin.pooled else what).format, ("", "s"))
    if observations == math.inf:
        return f"No amount of data would tell {world} from the baseline nine times in ten."
    if observations < 1.5:
        return f"A single {one} would usually tell {world} from the baseline."
    return (
        f"It would take about {rough(round(observations))} {many} to tell {world} from the "
        "baseline nine times in ten."
    )


def bent(doubt: Nested, words: Words) -> list[str]:
    """The variables that a mapping doubts."""
    return [label(words.title(k)) for names, own in doubt.levels if not own.trusting for k in names]


def scope(doubt: Doubt, words: Words) -> str:
    """What a doubt may change, if that is less than all the odds."""
    levels = [own for _, own in doubt.levels] if isinstance(doubt, Nested) else [doubt]
    odds = f"the odds of {listed(bent(doubt, words))} alone" if isinstance(doubt, Nested) else ""
    if any(own.keep is not None for own in levels):
        return f"{odds or 'the odds'}, with some averages kept as they are,"
    return odds


def doubt_paragraphs(solution: Solution) -> Iterator[Paragraph]:
    for name, doubt, layer in doubted(solution):
        found = solution.worst_case.distortions[layer]
        told = f" {detectability(solution, layer)}"
        if isinstance(doubt, CVaR):
            size = f"only the worst {percent(doubt.tail)} counts"
        elif doubt.lead is doubt and (doubt.xi == 0 or doubt.radius == math.inf):
            size = "only the very worst that can happen counts"
        elif found.divergence < _NO_DIVERGENCE:
            size, told = "for this decision the worst case is the baseline", ""
        else:
            size = f"the worst case is at a divergence of {number(found.divergence, 3)}"
            size += " on average" * (layer and len(solution.worst_case.prior.values) > 1)
            if doubt.radius is not None and not isinstance(doubt, Nested):
                size += f", as it would be with the penalty ξ = {number(found.xi, 3)}"
        about = subject(solution, layer)
        if isinstance(doubt, Nested):
            about = f"{listed(bent(doubt, solution.origin.words))} alone"
        if doubt.keep is not None or (
            isinstance(doubt, Nested) and any(own.keep for _, own in doubt.levels)
        ):
            about += ", with some means kept as they are"
        yield Paragraph(f"{name.capitalize()}, {doubt!r}, is doubt about {about}: {size}.{told}")


def marginal_cells(marginal: Marginal) -> list[str]:
    """A variable's title, its figures under the baseline and the worst case, and its shift."""
    shift = f"{marginal.shift:.2f}" if math.isfinite(marginal.shift) else "–"
    if marginal.labelled:
        title = f"chance that {label(marginal.title)} = {label(marginal.level)}"
        return [title, *map(percent, marginal.means), shift]
    ends = marginal.quantiles(INTERVAL)
    size = float(np.ptp(ends)) or None
    means, limits = (
        aligned(marginal.means.tolist(), size, 3),
        aligned(ends.ravel().tolist(), size, 3),
    )
    for i, (mean, error) in enumerate(zip(marginal.means, marginal.errors, strict=True)):
        if not math.isfinite(mean):
            means[i] = "no mean"
        elif error > _VISIBLE * (size or 0):
            means[i] += f" {margin(error)}"
    cells = [f"{means[i]} ({limits[2 * i]} to {limits[2 * i + 1]})" for i in (0, 1)]
    return [label(marginal.title), *cells, shift]


def exposed(solution: Solution) -> bool:
    """Whether the worst case differs from the baseline by more than rounding."""
    return any(marginal.shift > _UNMOVED for marginal in solution.worst_case.marginals)


def moved(solution: Solution) -> list[Marginal]:
    """The variables worth a mention: those that move visibly or, under a weak doubt, about as far
    as any does."""
    marginals = solution.worst_case.marginals
    return [m for m in marginals if m.shift >= min(STILL, marginals[0].shift / 2)]


def bite_blocks(
    solution: Solution,
    most: int = 8,
    title: str = "worst case",
    world: str = "the worst case for this decision",
) -> Iterator[Block]:
    marginals = solution.worst_case.marginals
    if not exposed(solution):
        yield Paragraph("The worst case is the baseline: this decision leaves nothing to exploit.")
        return
    heavy = [label(own.title) for own in marginals[:most] if not own.has_means]
    most = min(most, len(moved(solution)))
    rows = [marginal_cells(marginal) for marginal in marginals[:most]]
    yield TextTable(["", "baseline", title, "shift"], rows)
    rest = " The other variables move less." * (len(marginals) > most)
    yield Paragraph(
        f"Means, with 5% to 95% in brackets. The shift is how far {world} "
        f"moves the variable, in standard deviations.{rest}"
    )
    if heavy:
        yield Paragraph(f"A tail of {listed(heavy)} is too heavy to have a mean.")
