"""The frame of a page: its sections, and the sliders that pick one of its views."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import NamedTuple, TypeAlias

from knightian.errors import BreakdownError, KnightianError
from knightian.report import sketches
from knightian.report.downloads import Download, link
from knightian.report.markup import as_html, plain
from knightian.report.pictures import Bars, Dots, Lines, Map, Picture
from knightian.report.sliders import Slider
from knightian.report.text import Block, Paragraph, TextTable

RECOMMENDED = "recommended"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


class Html(NamedTuple):
    """Markup of our own, in which the user's text is already escaped."""

    text: str


Piece: TypeAlias = Block | Picture | Download | Html


def _rendered(piece: Piece) -> str:
    match piece:
        case Html():
            return piece.text
        case Download():
            return link(piece)
        case TextTable():
            return sketches.table(piece)
        case Bars():
            return sketches.bars(piece)
        case Dots():
            return sketches.dots(piece)
        case Lines():
            return sketches.lines(piece)
        case Map():
            return sketches.grid(piece, "as given")
    return as_html([piece], "h3", plain)


def rendered(pieces: Iterable[Piece]) -> str:
    return "\n".join(map(_rendered, pieces))


def headline(text: str) -> Html:
    return Html(f'<p class="headline">{plain(text)}</p>')


def gallery(pictures: Sequence[Lines | Bars]) -> Html:
    """Pictures side by side, whose curves share a key."""
    curves = [own for own in pictures if isinstance(own, Lines)]
    drawn = (
        sketches.lines(p, False) if isinstance(p, Lines) else sketches.bars(p) for p in pictures
    )
    key = sketches.key(curves[0].series) if curves and len(curves[0].series) > 1 else ""
    return Html(f'<div class="gallery">{key}<div class="pictures">{"".join(drawn)}</div></div>')


def section(name: str, title: str, pieces: Iterable[Piece]) -> str:
    """Nothing, if it has nothing to say."""
    body = rendered(pieces)
    return body and f'<section id="{name}"><h2>{plain(title)}</h2>\n{body}</section>'


def appendix(pieces: Iterable[Piece]) -> str:
    return (
        f'<details id="notes"><summary>Notes for the analyst</summary>{rendered(pieces)}</details>'
    )


def unanswered(failure: KnightianError) -> list[Piece]:
    broken = isinstance(failure, BreakdownError)
    text = "the worst case has no bound" if broken else "no answer could be computed"
    return [headline(f"With this much doubt {text}."), Paragraph(str(failure))]


def explorer(
    sliders: Sequence[Slider], views: Mapping[tuple[int, int], Iterable[Piece]], mark: str
) -> str:
    """`mark` is what the view of the solution itself is called."""
    home, parts = tuple(own.home for own in sliders), []
    for (i, j), pieces in views.items():
        status = mark.capitalize() if (i, j) == home else "What if: for comparison only"
        parts.append(
            f'<div class="view{" home" * ((i, j) == home)}" id="view-{i}-{j}"'
            f'{" hidden" * ((i, j) != home)}><p class="status">{status}</p>{rendered(pieces)}</div>'
        )
    reset = f"Reset to {mark}" if mark == RECOMMENDED else "Reset"
    controls = (
        f'<div class="sliders">{"".join(own.html(mark) for own in sliders)}'
        f'<button type="button" id="reset">{reset}</button></div>'
        '<p id="spoken" role="status"></p>'
    ) * any(own.moves for own in sliders)
    hint = "Left is full trust in the model, and right is strong doubt."
    pieces = [*[Paragraph(hint)] * bool(controls), Html(controls + "\n".join(parts))]
    return section("explore", "What if you doubt the model more, or less?", pieces)


def page(title: str, sections: Iterable[str]) -> str:
    assets = resources.files("knightian.report") / "assets"
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<link rel="icon" href="data:,">\n<title>{plain(title)}</title>\n'
        f"<style>\n{(assets / 'report.css').read_text('utf-8')}</style>\n"
        f"<main>\n<h1>{plain(title)}</h1>\n" + "\n".join(filter(None, sections)) + "\n</main>\n"
        f"<script>\n{(assets / 'report.js').read_text('utf-8')}</script>\n</html>\n"
    )
