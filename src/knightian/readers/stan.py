"""CmdStan's CSV output: a run's settings in comments, around a table of draws."""

import csv
import io
import math
import re

import pandas as pd

from knightian.errors import InputError
from knightian.readers.limits import check_size
from knightian.readers.table import Table, cell_text, check_distinct, counted

# A spreadsheet that saves the file again may quote a comment, or start a row with #DIV/0!.
_COMMENT = re.compile(rb'"?#(?!N/A|[A-Z/0]+[!?])')
# Stan's version is in its first comments, so only this many bytes are searched.
_HEAD_BYTES = 1000


def is_stan(data: bytes) -> bool:
    """Whether the bytes start as CmdStan's output does."""
    return re.search(rb"# ?stan_version_major", data[:_HEAD_BYTES]) is not None


def read_stan(name: str, data: bytes) -> Table:
    """The draws after warm-up."""
    check_size(name, rows=data.count(b"\n"))
    settings: dict[str, str] = {}
    lines: dict[int, bytes] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if setting := re.match(rb"#\s*(\w+) ?= ?(\w+)", line):
            settings.setdefault(setting[1].decode(), setting[2].decode())
        elif line.strip(b" ,;\t") and not _COMMENT.match(line):
            lines[number] = line
    method = settings.get("method", "sample")
    if method in ("optimize", "diagnose"):
        raise InputError(f"{name} comes from Stan's {method} method, and has no draws. Sample.")
    warm_up = _saved(settings, "num_warmup") if _has_warm_up(settings) else 0
    # ADVI's first row is the mean of its approximation, not a draw from it.
    skip = 1 if method == "variational" else warm_up
    rows = list(lines)[1 + skip :]
    if not rows:
        raise InputError(f"{name} has no draws after its warm-up. Let the sampler finish.")
    top, header = next(iter(lines.items()))
    mark = next((mark for mark in ";\t" if mark.encode() in header), ",")
    names = list(map(cell_text, next(csv.reader([header.decode()], delimiter=mark))))
    if not all(names):
        raise InputError(
            f"{name}, row {top} should be the header, but has a column with no name. Give the "
            "file as Stan wrote it."
        )
    check_distinct(name, names)
    for row in rows:
        if (cells := lines[row].count(mark.encode()) + 1) != len(names):
            raise InputError(
                f"{name}, row {row} has {cells} cells, but the header has {len(names)}. "
                "If the sampler was stopped while writing it, delete the row."
            )
    text = io.BytesIO(b"\n".join(lines[row] for row in rows))
    frame = pd.read_csv(text, sep=mark, names=names, low_memory=False)
    notes = [f"Dropped {counted(warm_up, 'warm-up row')} of {name}."] if warm_up else []
    if method == "variational":
        notes.append(f"Dropped the first row of {name}: it is the approximation's mean.")
    if method == "sample" and len(rows) < (planned := _saved(settings, "num_samples")):
        notes.append(f"{name} has only {len(rows):,} of the {planned:,} draws that were planned.")
    return Table(name, frame.set_axis(rows), tuple(notes))


def _has_warm_up(settings: dict[str, str]) -> bool:
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    return saved and settings.get("algorithm") != "fixed_param"


def _saved(settings: dict[str, str], phase: str) -> int:
    """The rows that a phase writes: its first iteration, and every `thin`-th after that."""
    # RStan writes the same format, but calls the warm-up's length `warmup`.
    iterations = settings.get(phase, settings.get(phase.removeprefix("num_"), "0"))
    return math.ceil(int(iterations) / int(settings.get("thin", "1")))
