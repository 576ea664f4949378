"""Tables as CSV files that are held in the page itself."""

import base64
import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from knightian.report.markup import plain
from knightian.report.text import label

# A spreadsheet runs a cell that starts with one of these, in their plain or their wide form.
_FORMULA = tuple("=+-@＝＋－＠")


class Download(NamedTuple):
    """`name` is the file's, without its ending."""

    text: str
    name: str
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]


def _cell(value: Any) -> Any:
    """Numbers keep all their digits. Text that could be read as a formula gets an apostrophe."""
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value if math.isfinite(value) else "" if math.isnan(value) else _cell(label(value))
    text = label(value)
    return "'" * text.lstrip().startswith(_FORMULA) + text


def link(download: Download) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row) for row in [download.header, *download.rows])
    # Excel needs the byte order mark to read UTF-8.
    data = base64.b64encode(stream.getvalue().encode("utf-8-sig")).decode()
    return (
        f'<p class="download"><a download="{download.name}.csv" '
        f'href="data:text/csv;charset=utf-8;base64,{data}">{plain(download.text)} (CSV)</a></p>'
    )
