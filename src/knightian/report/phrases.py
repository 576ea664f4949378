"""Decisions, doubts and worst cases in everyday words, for every kind of report."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from knightian.backend import Array
from knightian.doubts import CVaR, Doubt, Nested
from knightian.errors import BreakdownError, ConvergenceError
from knightian.model.actions import Simplex
from knightian.model.functions import Columns
from knightian.model.policies import Policy
from knightian.model.signals import is_label
from knightian.model.tables import Origin
from knightian.report.text import (
    Block,
    Paragraph,
    Table,
    aligned,
    label,
    listed,
    number,
    percent,
    rough,
)
from knightian.results import decisions
from knightian.results.marginals import INTERVAL, Marginal
from knightian.results.solution import Solution

MOST_ROWS = 12
# A variable that moves by less than this many standard deviations has not visibly moved.
STILL = 0.005
# A mean's error is shown once it is this share of the variable's 5% to 95% range.
_VISIBLE = 0.005


def doubted(solution: Solution) -> list[tuple[str, Doubt, int]]:
    """Each doubt that has an effect: its name, itself, and the layer that it was computed in."""
    given = {"ambiguity": solution.ambiguity, "misspecification": solution.misspecification}
    return [
        (name, doubt, 0 if solution.origin.pooled else layer)
        for layer, (name, doubt) in enumerate(given.items())
        if doubt is not None and not doubt.trusting
    ]


def bayes_of(solution: Solution) -> Solution | None:
    """The solution at full trust, unless there is none: doubt can bound an unbounded problem."""
    try:
        return solution.bayes
    except (BreakdownError, ConvergenceError):
        return None


def value_word(origin: Origin) -> str:
    return "loss" if origin.sign < 0 else "value" if origin.psa is None else "net benefit"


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
    pairs = [f"{label(name)} = {label(value)}" for name, value in signals.items()]
    return ", ".join(pairs if len(pairs) <= 4 else [*pairs[:3], "…"])


def _shown(columns: Sequence[Array], shares: bool, wobble: float) -> list[list[str]]:
    """One action under several rules, in a common format, to the digits that are settled."""
    if is_label(columns[0]) or columns[0].dtype.kind != "f":
        return [[label(value) for value in column] for column in columns]
    flat = np.concatenate(columns).tolist()
    # The last digit shown is one that the wobble moves by no more than one.
    places = -math.ceil(math.log10(wobble)) if wobble > 0 else math.inf
    size = max(map(abs, flat))
    if shares:
        texts = [f"{x:z.{int(places >= 3)}%}" for x in flat]
    elif wobble > 0 and wobble > 10.0 ** (math.floor(math.log10(size or wobble)) - 3):
        texts = [f"{round(x, int(places)):z,.{max(int(places), 0)}f}" for x in flat]
    else:
        texts = aligned(flat)
    return [texts[i : i + len(columns[0])] for i in range(0, len(texts), len(columns[0]))]


def shares_of(policy: Policy) -> Array:
    """For each title in `decisions.actions`, whether it is a share or a chance."""
    space = policy.space
    simplex = [isinstance(a, Simplex) for a in space.actions.values() for _ in a.low]
    return space.lottery | np.array(simplex, bool)


def rules_of(solution: Solution) -> dict[str, Policy]:
    """The rule, and Bayes's where that is something to compare it with."""
    if not solution.optimised or not doubted(solution):
        return {"Bayes" if solution.optimised else "as given": solution.policy}
    bayes = bayes_of(solution)
    return {"robust": solution.policy} | ({} if bayes is None else {"Bayes": bayes.policy})


def shown_parts(rules: Sequence[Policy], columns: Columns) -> Array:
    """Which scalars of the action there is room for. Of a long vector, the largest are kept,
    and of many shares only those that some rule holds."""
    vectors = np.abs([decisions.coordinates(rule, columns) for rule in rules])
    sizes = np.where(rules[0].space.unordered, np.inf, vectors.max((0, 1)))
    room = max(MOST_ROWS * (2 if columns else 1) // vectors.shape[1], 2)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:room])
    visible = ~shares_of(rules[0])[kept] | (sizes[kept] >= 5e-4)
    return kept[visible] if len(sizes) > min(room, MOST_ROWS // 2) and visible.any() else kept


def rule_rows(
    rules: Sequence[Policy], columns: Columns, wobble: Array = 0.0
) -> list[tuple[str, list[str]]]:
    """For each situation and shown scalar of the action, a title and its value under each rule."""
    found, kept = [decisions.actions(rule, columns) for rule in rules], shown_parts(rules, columns)
    seen, titles, shares = decisions.signals(columns), list(found[0]), shares_of(rules[0])
    wobble = np.broadcast_to(wobble, shares.shape)
    texts = {
        j: _shown([own[titles[j]] for own in found], shares[j], wobble[j]) for j in kept.tolist()
    }
    rows = []
    for i, signals in enumerate(seen):
        for j, own in texts.items():
            names = [situation(signals)] if signals else []
            names += [label(titles[j])] if len(titles) > 1 or not signals else []
            rows.append((": ".join(names), [column[i] for column in own]))
    return rows


def rule_blocks(
    rules: Mapping[str, Policy], columns: Columns, complete: bool, wobble: Array = 0.0
) -> Iterator[Block]:
    first = next(iter(rules.values()))
    rows = rule_rows(list(rules.values()), columns, wobble)
    titles = list(decisions.actions(first, columns))
    corner = label(titles[0]) if columns and len(titles) == 1 else ""
    yield Table([corner, *rules], [[title, *cells] for title, cells in rows])
    if hidden := len(titles) - len(rows) // len(decisions.signals(columns)):
        yield Paragraph(f"{hidden:,} smaller entries of the action are not shown.")
    if np.any(wobble * first.space.integer):
        yield Paragraph("Another seed gives another choice, so these points do not settle it.")
    elif rows != rule_rows(list(rules.values()), columns):
        yield Paragraph("Further digits change with the seed. A smaller tolerance settles more.")
    if not complete:
        yield Paragraph("These are typical signals. The rule has an answer for the others too.")


def decision_phrase(policy: Policy, wobble: Array = 0.0) -> str:
    """A decision that sees no signal, as part of a sentence."""
    rows = rule_rows([policy], {}, wobble)
    if len(rows) == 1 and rows[0][0] == "action":
        return rows[0][1][0]
    if len(policy.space.actions) == 1 and shares_of(policy).all():
        shares = sorted(rows, key=lambda row: -float(row[1][0].rstrip("%")))
        names = [(title.partition("[")[2][:-1] or title, cells[0]) for title, cells in shares]
        if not any(name.isdigit() for name, _ in names):
            return listed([f"{share} {name}" for name, share in names if float(share[:-1])])
    return listed(
        [f"{title} = {cells[0]}" for title, cells in rows if cells[0] not in ("0.0%", "0%")]
    )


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


def doubt_paragraphs(solution: Solution) -> Iterator[Paragraph]:
    for name, doubt, layer in doubted(solution):
        found = solution.worst_case.distortions[layer]
        told = f" {detectability(solution, layer)}"
        if isinstance(doubt, CVaR):
            size = f"only the worst {percent(doubt.tail)} counts"
        elif doubt.lead is doubt and (doubt.xi == 0 or doubt.radius == math.inf):
            size = "only the very worst that can happen counts"
        elif found.divergence < 1e-20:
            size, told = "for this decision the worst case is the baseline", ""
        else:
            size = f"the worst case is at a divergence of {number(found.divergence, 3)}"
            size += " on average" * (layer and len(solution.worst_case.prior.values) > 1)
            if doubt.radius is not None and not isinstance(doubt, Nested):
                size += f", as it would be with the penalty ξ = {number(found.xi, 3)}"
        about = subject(solution, layer)
        if isinstance(doubt, Nested):
            bent = [label(k) for names, own in doubt.levels if not own.trusting for k in names]
            about = f"{' and '.join(filter(None, [', '.join(bent[:-1]), bent[-1]]))} alone"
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
    return any(marginal.shift > 1e-9 for marginal in solution.worst_case.marginals)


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
    rows = [marginal_cells(marginal) for marginal in marginals[:most]]
    yield Table(["", "baseline", title, "shift"], rows)
    rest = f" {len(marginals) - most:,} more move less." * (len(marginals) > most)
    yield Paragraph(
        f"Means, with 5% to 95% in brackets. The shift is how far {world} "
        f"moves the variable, in standard deviations.{rest}"
    )
    if heavy := [label(own.title) for own in marginals[:most] if not own.has_means]:
        yield Paragraph(f"A tail of {listed(heavy)} is too heavy to have a mean.")
