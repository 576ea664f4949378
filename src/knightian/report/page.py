"""`Solution.report`: one HTML file, with a view for each position of its sliders."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

from knightian.analysis import grid, psa
from knightian.analysis.grid import Cell, Frontier
from knightian.analysis.path import Path
from knightian.engine.details import job_of
from knightian.readers.export import writable, write_text
from knightian.report import (
    advice,
    choices,
    document,
    effort,
    maps,
    phrases,
    sensitivity,
    sketches,
    subjects,
    summary,
)
from knightian.report.choices import Layout
from knightian.report.document import Html, Piece, section
from knightian.report.downloads import Download
from knightian.report.pictures import Bars, Dots, Lines, Map
from knightian.report.profiles import has_bars, span
from knightian.report.text import Heading, Paragraph, TextTable, label, listed
from knightian.results.marginals import Marginal
from knightian.results.solution import Solution
from knightian.rules.policies import Policy

_PICTURES = 4


def write_report(solution: Solution, path: str | os.PathLike[str], title: str | None) -> None:
    solution.with_model("report")
    writable(path)
    job = job_of(solution)
    with job.workers.session():
        page = _Page(solution, effort.path_for(solution, job))
        write_text(path, document.page(title or "Decision report", page.sections()))


class _Page:
    def __init__(self, solution: Solution, path: Path) -> None:
        self.solution, self.path = solution, path
        names = [*solution.policy.space.actions, *solution.observed]
        self.words = choices.headed(solution.origin.words, names)
        self.sliders = first, second = effort.sliders(solution, path)
        self.home = first.home, second.home
        self.frontier: Frontier = grid.trace(path, first.stops, second.stops, lenient=True)
        self.layouts = choices.layouts(solution)
        self.first = self.layouts[0] if self.layouts else None
        self.line = subjects.curve_situations(solution) if solution.policy.space.size else None
        self.mark = document.RECOMMENDED if solution.optimised else "as given"
        self.main = int(not first.moves)

    def sections(self) -> Iterator[str]:
        solution, path = self.solution, self.path
        yield section(
            "advice", "Recommendation" if solution.optimised else "Assessment", self._advice()
        )
        yield section("limits", "The limits on the decision", sensitivity.standings(solution))
        if solution.optimised and (options := subjects.options(solution, path)):
            yield section("options", "How the options compare", self._options(options))
        yield section("economics", "Costs and effects", self._economics())
        views = {cell: self._view(cell) for cell in self.frontier.cells}
        yield document.explorer(self.sliders, views, self.mark)
        remarks: list[Piece] = []
        if solution.optimised and self.first is not None:
            yield section(
                "levels", "How much doubt changes the decision?", self._levels(self.first)
            )
            nearest = sensitivity.Nearest(solution, path)
            yield section("reversal", "How wrong would the model have to be?", nearest.pieces())
            remarks += nearest.notes()
        yield section("costs", "Which doubts cost the most?", sensitivity.costs(solution, path))
        notes = [*solution.origin.notes, *path.problem.layers.notes]
        sources = [*advice.provisos(solution), *map(Paragraph, notes)]
        yield section("sources", "What this rests on", sources)
        yield document.appendix(self._notes(remarks))

    @property
    def _tables(self) -> list[Layout]:
        """None, if the headline holds the whole decision and a sentence can compare it."""
        return self.layouts if self.solution.policy.space.size > 1 or self.solution.observed else []

    def _advice(self) -> Iterator[Piece]:
        solution = self.solution
        yield document.headline(advice.headline(solution, self.first))
        rules = advice.compared(solution, self.path, self.mark)
        for layout in self._tables:
            yield from layout.blocks(solution, rules, self.words)
        yield from advice.later(solution)
        if broken := [label(own.name) for own in solution.standings if own.violation]:
            yield Paragraph(f"this decision breaks {listed(broken)}.", warning=True)
        yield from advice.reasons(solution, self.path, self.layouts)
        yield from advice.fears(solution)
        if evidence := self.path.problem.layers.evidence:
            known = {self.words.title(name): value for name, value in evidence.items()}
            yield Paragraph(f"This takes as known that {phrases.situation(known)}.")
        yield from summary.thin_tails(solution, lay=True)
        yield from self._downloads("Download the decision", "decision", rules)

    def _downloads(self, text: str, name: str, rules: dict[str, Policy]) -> Iterator[Download]:
        """For each stage, a row for each case and part of it, with a column for each rule."""
        for stage, layout in enumerate(self.layouts, start=1):
            found = choices.entries(list(layout.rules(rules).values()), layout.columns)
            signals = choices.signal_columns(layout.columns, self.words)
            parts = list(zip(found.titles(self.words), found.values, strict=True))
            rows = [
                [*(own[case] for _, own in signals), title, *values[:, case]]
                for case in range(found.values[0].shape[1])
                for title, values in parts
            ]
            header, several = (
                [*(name for name, _ in signals), "decision", *rules],
                len(self.layouts) > 1,
            )
            yield Download(
                text + f", stage {stage}" * several, name + f"-{stage}" * several, header, rows
            )

    def _options(self, options: Dots) -> Iterator[Piece]:
        better = "Lower" if self.path.sign < 0 else "Higher"
        yield Paragraph(f"{options.across}. {better} is better. The recommended option is in bold.")
        title = options.title * (options.title != subjects.EVERY_OPTION)
        yield options._replace(title=title, across="")

    def _economics(self) -> Iterator[Piece]:
        origin = self.solution.origin
        if origin.psa is None:
            return
        yield from summary.psa_blocks(self.solution)
        yield Paragraph(
            "The ICER is the extra cost of each extra unit of effect. A strategy is dominated if "
            "another, or a mix of two, gives more for less. The EVPI is the most that it could be "
            "worth to remove all uncertainty before choosing."
        )
        frame = psa.strategies(origin).reset_index()
        yield Download("Download this table", "strategies", list(frame), frame.to_numpy())
        if not self.solution.optimised:
            return
        slider = self.sliders[self.main]
        picture = maps.price_picture(self.frontier, slider.axis, slider.home)
        names, prices = picture.names or {}, picture.down.labels
        spans = []
        for code, run in groupby(range(len(prices)), picture.values[:, slider.home].__getitem__):
            low, *higher = (prices[i] for i in run)
            spans.append([f"{low} to {higher[-1]}" if higher else low, names[int(code)]])
        yield Heading("The best strategy at other prices")
        best_at = "best with the doubt given" if slider.home else "best if the model is right"
        yield TextTable(["price of a unit of effect, of those tried", best_at], spans)
        yield Html(sketches.grid(picture._replace(title=""), "the price and doubt given"))
        header = [picture.down.title, *map(slider.reading, range(len(slider.stops)))]
        best = zip(phrases.prices(origin, fine=True), picture.values.astype(int), strict=True)
        rows = ([price, *(names[code] for code in codes)] for price, codes in best)
        yield Download("Download this map", "best-strategy", header, rows)

    @cached_property
    def _strongest(self) -> Solution:
        """A decision that leaves nothing to exploit does not show which variables matter."""
        frontier = self.frontier
        strongest_first = (frontier[cell] for cell in sorted(frontier.points, reverse=True))
        return next(filter(phrases.exposed, strongest_first), self.solution)

    def _pictures(self, solution: Solution) -> list[Lines | Bars]:
        """The payoffs of this view's own decision, and then the variables that matter at the doubt
        given. Their ends stay put while a slider moves."""
        here, home, furthest = (
            {m.name: m for m in own.worst_case.marginals}
            for own in (solution, self.solution, self._strongest)
        )
        shown = advice.noticeable(self.solution) or advice.noticeable(self._strongest)
        names = [m.name for m in shown]
        if not solution.observed:
            taken, baseline = advice.played(solution.policy), solution.origin.relative_to
            payoffs = [k for k, m in here.items() if subjects.is_payoff(solution, m)]
            others = [k for k in names if k not in payoffs or baseline in (k, "best")]
            names = list(dict.fromkeys([*(k for k in payoffs if k in taken), *others]))
        return [
            subjects.distribution(solution, here[k], _ends(home[k], furthest[k]))
            for k in [k for k in names if len(home[k].values) > 1][:_PICTURES]
        ]

    def _view(self, cell: Cell) -> Iterator[Piece]:
        if cell != self.home and (failure := self.frontier.failures.get(cell)):
            yield from document.unanswered(failure)
            return
        solution = self.solution if cell == self.home else self.frontier[cell]
        layouts = [own if cell == self.home else own.reused(self.solution) for own in self.layouts]
        yield document.headline(advice.headline(solution, next(iter(layouts), None)))
        title = self.mark if cell == self.home else "with this doubt"
        rules = advice.compared(solution, self.path, title if any(cell) else advice.TRUSTED)
        for layout in layouts if self._tables else []:
            own, wobble = layout.rules(rules), layout.wobble(solution)
            yield subjects.rule_bars(own, layout.columns, self.words, wobble)._replace(title="")
            _, *remarks = layout.blocks(solution, rules, self.words)
            yield from remarks
        if self.line:
            yield subjects.rule_curves(rules, *self.line, self.words)._replace(title="")
        yield from advice.reasons(solution, self.path, self.layouts)
        yield from summary.thin_tails(solution, lay=True)
        if (pictures := self._pictures(solution)) or any(cell):
            yield Heading("The worst case" if any(cell) else "What the model expects")
        yield from advice.fears(solution)
        yield document.gallery(pictures)
        yield from advice.averages(solution)

    def _levels(self, layout: Layout) -> Iterator[Piece]:
        first, second = self.sliders
        if not (first.moves or second.moves):
            return
        picture = maps.decision_picture(
            self.frontier, (first.axis, second.axis), self.main, self.home
        )
        if isinstance(picture, Map):
            order = "{0}-{1}" if self.main else "{1}-{0}"
            yield Html(sketches.grid(picture._replace(title=""), self.mark, order.format))
        else:
            yield picture
        rules = {
            "; ".join(
                f"{own.about}: {own.reading(stop)}"
                for own, stop in zip(self.sliders, cell, strict=True)
                if own.moves
            ): (self.solution if cell == self.home else self.frontier.points[cell]).policy
            for cell in sorted(self.frontier.points)
        }
        yield from self._downloads(
            "Download the decision at every level of doubt", "every-level", rules
        )
        yield from sensitivity.tipping(self.path, self.sliders, layout)

    def _notes(self, remarks: list[Piece]) -> Iterator[Piece]:
        solution = self.solution
        yield from summary.value_blocks(solution)
        yield from (*summary.thin_tails(solution), *summary.cautions(solution), *remarks)
        if phrases.doubted(solution):
            yield Heading("How much doubt this is")
            yield Paragraph(
                "A slider's penalty is xi. Twice the doubt is half the penalty, four times the "
                "radius, or the square of a tail's share."
            )
            yield from phrases.doubt_paragraphs(solution)
            if advice.noticeable(solution):
                yield subjects.ranking(solution)
        yield from summary.source_blocks(solution)


def _ends(*marginals: Marginal) -> tuple[float, float] | None:
    if any(map(has_bars, marginals)):
        return None
    ends = [end for marginal in marginals for end in span(marginal)]
    return min(ends), max(ends)
