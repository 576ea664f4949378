"""A summary's pieces as HTML. Every string from the user passes through `plain`."""

import html
from collections.abc import Callable, Iterable, Sequence

from knightian.report.text import Block, Heading, Paragraph, harmless


def plain(text: str) -> str:
    """Text for the page, or for an attribute."""
    return html.escape(harmless(text))


def escaped(text: str) -> str:
    """Text for a notebook, which would read what lies between dollar signs as mathematics."""
    return plain(text).replace("$", "<span>$</span>")


def verbatim(text: str) -> str:
    return "<pre>" + "\n".join(map(escaped, text.split("\n"))) + "</pre>"


def _row(cells: Sequence[str], tag: str) -> str:
    first = f'<th style="text-align:left">{escaped(cells[0])}</th>'
    return f"<tr>{first}{''.join(f'<{tag}>{escaped(cell)}</{tag}>' for cell in cells[1:])}</tr>"


def as_html(
    blocks: Iterable[Block], heading: str = "h4", escape: Callable[[str], str] = escaped
) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"<{heading}>{escape(block.text)}</{heading}>")
        elif isinstance(block, Paragraph):
            opening = '<p class="warning"><strong>Warning:</strong> ' if block.warning else "<p>"
            parts.append(f"{opening}{escape(block.text)}</p>")
        else:
            head = f"<thead>{_row(block.header, 'th')}</thead>" if block.header else ""
            body = "".join(_row(row, "td") for row in block.rows)
            parts.append(f'<div class="wide"><table>{head}<tbody>{body}</tbody></table></div>')
    return "\n".join(parts)
