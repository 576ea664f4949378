"""Each kind of result's summary, figure and page. Importing this registers them.

Figures and pages are imported on first use, since most programs never need them.
"""

from collections.abc import Callable, Iterable
from typing import Any

from knightian.analysis.grid import Frontier
from knightian.analysis.information import Information
from knightian.analysis.reversal import Reversal
from knightian.analysis.sequential import SequentialFrontier
from knightian.analysis.tipping import TippingPoint
from knightian.report import findings, sequential, summary
from knightian.report.markup import as_html, verbatim
from knightian.report.text import Block, as_text
from knightian.results import views
from knightian.results.solution import Solution
from knightian.sequential.solution import SequentialSolution


def _summarised(
    kind: type,
    blocks: Callable[[Any], Iterable[Block]],
    saved_text: Callable[[Any], str | None] = lambda _: None,
) -> None:
    """A loaded solution has no model to summarise, and shows the text that was saved with it."""

    @views.text.register(kind)
    def text(result: Any) -> str:
        return saved_text(result) or as_text(blocks(result))

    @views.html.register(kind)
    def html(result: Any) -> str:
        saved = saved_text(result)
        return verbatim(saved) if saved else as_html(blocks(result))


_summarised(Solution, summary.summarise, lambda own: own.details.summary)
_summarised(SequentialSolution, sequential.summarise, lambda own: own.saved_text)
_summarised(Frontier, findings.frontier_blocks)
_summarised(Information, findings.information_blocks)
_summarised(Reversal, findings.reversal_blocks)
_summarised(TippingPoint, findings.tipping_blocks)


@views.figure.register
def _solution_figure(result: Solution, kind: str | None) -> Any:
    from knightian.report.plots import solution_figure

    return solution_figure(result, kind)


@views.figure.register
def _frontier_figure(result: Frontier, kind: str | None) -> Any:
    from knightian.report.frontier_plots import frontier_figure

    return frontier_figure(result, kind)


@views.figure.register
def _sequential_figure(result: SequentialSolution, kind: str | None) -> Any:
    from knightian.report.sequential_plots import sequential_figure

    return sequential_figure(result, kind)


@views.figure.register
def _sequential_frontier_figure(result: SequentialFrontier, kind: str | None) -> Any:
    from knightian.report.sequential_plots import frontier_figure

    return frontier_figure(result, kind)


@views.page.register
def _solution_page(result: Solution, path: views.FilePath, title: str | None) -> None:
    from knightian.report.page import write_report

    write_report(result, path, title)


@views.page.register
def _sequential_page(result: SequentialSolution, path: views.FilePath, title: str | None) -> None:
    from knightian.report.sequential_page import write_report

    write_report(result, path, title)
