"""`Solution.report`: one HTML file, with a view for each position of its sliders."""

import math
import os
from collections.abc import Iterator, Sequence
from importlib import resources

import numpy as np

from knightian.analysis import grid
from knightian.analysis.grid import Cell, Frontier
from knightian.analysis.path import LAYERS, Path, family_of, job_of
from knightian.analysis.tipping import find_tipping_point
from knightian.doubts import KL, CVaR, Doubt
from knightian.errors import BreakdownError
from knightian.readers.export import writable, write_text
from knightian.report import advice, findings, phrases, sketches, summary
from knightian.report.canvas import category
from knightian.report.maps import decision_map
from knightian.report.markup import as_html, escaped, plain
from knightian.report.profiles import featured, has_bars, profile, span
from knightian.report.text import Heading, aligned, label, number
from knightian.results import decisions
from knightian.results.marginals import Marginal
from knightian.results.solution import Solution

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


def write_report(solution: Solution, path: str | os.PathLike[str], title: str | None) -> None:
    solution.with_model("report")
    writable(path)
    job = job_of(solution)
    with job.workers.session():
        page = _Page(solution, Path(job, None if solution.optimised else solution.policy))
        write_text(path, page.html(title or "Decision report"))


def _around(doubt: Doubt, strengths: Sequence[float]) -> list[Doubt | None]:
    """Trust, then weaker and stronger doubts. A strength of 2 moves a normal twice as far."""
    found: list[Doubt | None] = [None]
    for strength in strengths:
        if strength == 1:
            found.append(doubt)
        elif isinstance(doubt, CVaR):
            found.append(CVaR(float(f"{doubt.tail**strength:.3g}") or doubt.tail))
        elif doubt.xi is not None:
            found.append(doubt.at(xi=float(f"{doubt.xi / strength:.2g}")))
        elif doubt.radius is not None:
            found.append(doubt.at(radius=float(f"{doubt.radius * strength**2:.2g}")))
    return list(dict.fromkeys(found))


def _stops(solution: Solution, path: Path) -> tuple[list[list[Doubt | None]], Cell]:
    """The doubts along each slider, and the positions of the solution's own."""
    given = {LAYERS.index(name): doubt for name, doubt, _ in phrases.doubted(solution)}
    layers = grid.doubtable(path)
    if solution.origin.pooled:
        layers = 1 not in given, 1 in given
    if not all(layers) and not path.costly:
        strengths = (2 ** np.arange(-3, 3.1, 0.5)).tolist()
    else:
        strengths = [0.5, 1, 2] if all(layers) and path.costly else [0.25, 0.5, 1, 2, 4]
    stops: list[list[Doubt | None]] = []
    for layer, usable in enumerate(layers):
        doubt = given.get(layer)
        if doubt is None:
            stops.append(grid.ladder(path, layer, len(strengths)) if usable else [None])
        elif doubt.xi == 0 or doubt.radius == math.inf:
            stops.append([*grid.ladder(path, layer, len(strengths) - 1), doubt])
        else:
            stops.append(_around(doubt, strengths))
    return stops, (stops[0].index(given.get(0)), stops[1].index(given.get(1)))


class _Page:
    def __init__(self, solution: Solution, path: Path) -> None:
        self.solution, self.path = solution, path
        self.stops, self.home = _stops(solution, path)
        self.frontier: Frontier = grid.trace(path, self.stops[0], self.stops[1], lenient=True)
        self.situations = decisions.situations(solution, phrases.MOST_ROWS, 5)

    def html(self, title: str) -> str:
        solution, assets = self.solution, resources.files("knightian.report") / "assets"
        words = [*advice.reasons(solution, self.path, *self.situations), *advice.fears(solution)]
        details = [
            *summary.value_blocks(solution),
            *summary.cautions(solution),
            *summary.source_blocks(solution),
        ]
        if phrases.doubted(solution):
            details[:0] = [Heading("How much doubt this is"), *phrases.doubt_paragraphs(solution)]
        sections = [
            f'<section class="advice"><h2>Recommendation</h2>'
            f'<p class="headline">{escaped(advice.headline(solution))}</p>'
            f"{as_html([*words, *summary.thin_tails(solution)])}</section>",
            *self._economics(),
            self._explorer(),
            *self._map(),
            f"<section><h2>Details</h2>{as_html(details, 'h3')}</section>",
        ]
        return (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            f'<link rel="icon" href="data:,">\n<title>{plain(title)}</title>\n'
            f"<style>\n{(assets / 'report.css').read_text('utf-8')}</style>\n"
            f"<main>\n<h1>{escaped(title)}</h1>\n" + "\n".join(sections) + "\n</main>\n"
            f"<script>\n{(assets / 'report.js').read_text('utf-8')}</script>\n</html>\n"
        )

    def _economics(self) -> Iterator[str]:
        origin = self.solution.origin
        if origin.psa is None:
            return
        best, layer = self.frontier.by_wtp(), int(len(self.stops[1]) > 1)
        names = list(origin.psa.costs)
        cells = [
            [
                f'<td style="background:{category(names.index(name))}" '
                f'title="{plain(label(name))} at {number(wtp)}"></td>'
                for wtp, name in row.items()
            ]
            for _, row in best.iterrows()
        ]
        unit, stops = phrases.doubt_scale(self.stops[layer])
        across = "willingness to pay", [number(wtp) for wtp in best.columns]
        yield (
            f"<section>{as_html(summary.psa_blocks(self.solution), 'h2')}"
            "<h3>The best strategy by willingness to pay and doubt</h3>"
            f"{sketches.legend({i: label(x) for i, x in enumerate(names) if x in best.to_numpy()})}"
            f"{sketches.grid(cells, across, (f'more and more doubt ({unit})', stops))}</section>"
        )

    def _layer_title(self, layer: int) -> str:
        return f"doubt about {phrases.subject(self.solution, layer)}"

    def _slider(self, layer: int) -> str:
        unit, stops = phrases.doubt_scale(self.stops[layer])
        readings = ["full trust", *(f"{unit} = {stop}" if unit else stop for stop in stops[1:])]
        readings[self.home[layer]] += " (yours)"
        return (
            f"<label{' hidden' * (len(stops) == 1)}><span>"
            f"<b>{escaped(self._layer_title(layer).capitalize())}</b> "
            f"<output>{escaped(readings[self.home[layer]])}</output></span>"
            f'<input type="range" id="{LAYERS[layer]}" min="0" max="{len(stops) - 1}" '
            f'value="{self.home[layer]}" autocomplete="off" '
            f'data-readings="{plain("|".join(readings))}">'
            "<small><span>trust</span><span>strong doubt</span></small></label>"
        )

    def _explorer(self) -> str:
        frontier = self.frontier
        # A decision that leaves nothing to exploit does not show which variables matter.
        strongest_first = (frontier[cell] for cell in sorted(frontier.points, reverse=True))
        strongest = next(filter(phrases.exposed, strongest_first), self.solution)
        lead = self.solution if phrases.exposed(self.solution) else strongest
        shown = featured(lead.worst_case.marginals, 4)
        # The axes stay put while a slider moves, so they allow for the strongest doubt.
        furthest = {m.name: m for m in strongest.worst_case.marginals}
        limits = {m.name: _limits(m, furthest[m.name]) for m in shown}
        views = "\n".join(
            f'<div class="view" id="view-{i}-{j}"{" hidden" * ((i, j) != self.home)}>'
            f"{self._view((i, j), limits)}</div>"
            for j in range(frontier.shape[1])
            for i in range(frontier.shape[0])
        )
        return (
            '<section id="explore"><h2>What if you doubt the model more, or less?</h2>'
            f'<div class="sliders">{self._slider(0)}{self._slider(1)}</div>{views}</section>'
        )

    def _view(self, cell: Cell, limits: dict[str, tuple[float, float] | None]) -> str:
        if cell != self.home and (failure := self.frontier.failures.get(cell)):
            broken = isinstance(failure, BreakdownError)
            text = "the worst case has no bound" if broken else "no answer could be computed"
            return f'<p class="headline">With this much doubt {text}.</p>' + (
                f"<p>{escaped(str(failure))}</p>"
            )
        solution = self.solution if cell == self.home else self.frontier[cell]
        marginals = {m.name: m for m in solution.worst_case.marginals}
        pictures = "".join(
            sketches.distribution(label(marginals[name].title), profile(marginals[name], own))
            for name, own in limits.items()
        )
        words = list(advice.reasons(solution, self.path, *self.situations))
        bites = []
        if phrases.doubted(solution):
            words += [*advice.fears(solution)][1:]
            words += [*summary.thin_tails(solution)]
            bites = [Heading("Where uncertainty bites"), *phrases.bite_blocks(solution, 6)]
        return (
            f'<div class="words"><p class="headline">{escaped(advice.headline(solution))}</p>'
            f'{as_html(words)}</div><div class="pictures">{sketches.KEY}{pictures}</div>'
            f'<div class="bites">{as_html(bites, "h3")}</div>'
        )

    def _map(self) -> Iterator[str]:
        if not (self.solution.optimised and self.solution.policy.space.size):
            return
        found, main = decision_map(self.frontier), int(len(self.stops[0]) == 1)
        low, high = np.nanmin(found.values), np.nanmax(found.values)
        texts = np.reshape(aligned(found.values.ravel().tolist(), digits=3), found.values.shape)

        def paint(cell: Cell) -> str:
            value, text, colour = found.values[cell], str(texts[cell]), "transparent"
            name = text
            if found.names is not None and not np.isnan(value):
                text, name, colour = "", found.names[int(value)], category(int(value))
            elif not np.isnan(value):
                colour = f"rgb(86 120 154 / {0.1 + 0.6 * (value - low) / (high - low or 1):.2f})"
            return (
                f'<td style="background:{colour}" data-cell="{cell[0]}-{cell[1]}" '
                f'title="{plain(name)}">{text * (len(self.stops[main]) <= 7)}</td>'
            )

        axes = []
        for layer in (main, 1 - main):
            unit, stops = phrases.doubt_scale(self.stops[layer])
            axes.append((f"{self._layer_title(layer)} ({unit})" * (len(stops) > 1), stops))
        cells = [
            [paint((row, column) if main else (column, row)) for column in range(len(axes[0][1]))]
            for row in range(len(axes[1][1]))
        ]
        key = f"<p>The shade shows the {escaped(found.title)}. Darker is more.</p>"
        yield (
            "<section><h2>The decision at every level of doubt</h2>"
            f"{key if found.names is None else sketches.legend(found.names)}"
            f"{sketches.grid(cells, *axes)}{''.join(self._tipping())}</section>"
        )

    def _tipping(self) -> Iterator[str]:
        if self.path.options is None:
            return
        for layer, stops in zip(LAYERS, self.stops, strict=True):
            if len(stops) > 1:
                own = stops[-1]
                family = family_of(KL if own is None or isinstance(own, CVaR) else own)
                if (tip := find_tipping_point(self.path, layer, family)) is not None:
                    yield as_html(findings.change_blocks(tip), "h3")


def _limits(*marginals: Marginal) -> tuple[float, float] | None:
    if any(map(has_bars, marginals)):
        return None
    ends = [end for marginal in marginals for end in span(marginal)]
    return min(ends), max(ends)
