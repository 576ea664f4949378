"""Files that are written whole or not at all, and CSV that a spreadsheet opens without running."""

import os
import re
import shutil
import uuid
from pathlib import Path

import pandas as pd

from knightian.errors import InputError
from knightian.readers.numbers import possible_marks

# A spreadsheet that is set to another separator ignores our quotes, so a cell can also start after
# any separator or line end within ours. A plain negative number is no formula.
_FORMULA = re.compile(r"""((?:\A|[,;\t|\n])[ "\xa0]*)(?=[-+=@])(?!-[0-9.]*(?:\Z|[,;\t|\n]))""")


def writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, if one can be put there."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path to write to, not a {type(path).__name__}.")
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
    return target


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    try:
        target = writable(path)
        draft = target.with_name(f".knightian-{uuid.uuid4().hex}")
        try:
            with draft.open("x", encoding="utf-8", newline="") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def csv_text(frame: pd.DataFrame, delimiter: str = ",", decimal: str = ".") -> str:
    """The columns, and not the index, as CSV."""
    safe = frame.set_axis(range(frame.shape[1]), axis=1)
    for j in safe.select_dtypes(exclude=["number", "bool"]):
        safe[j] = safe[j].astype(object).map(_as_text)
    header = [_as_text(str(name)) for name in frame.columns]
    return str(
        safe.to_csv(sep=delimiter, decimal=decimal, header=header, index=False, lineterminator="\n")
    )


def _as_text(cell: object) -> object:
    """Quotes do not stop a spreadsheet from running a formula; a leading apostrophe does."""
    if not isinstance(cell, str):
        return cell
    # Python quotes a bare carriage return only from 3.13, and unquoted it starts a new row.
    if "\r" in cell:
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return (
        _FORMULA.sub(r"\1'", cell) if _FORMULA.search(cell) and not possible_marks(cell) else cell
    )
