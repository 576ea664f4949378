"""Numbers as people write them: either decimal mark, grouped digits, currency and percent."""

import math
import re
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "."})
_CURRENCY = "[$€£¥₹]"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?) ?{_CURRENCY}? ?(?P<late_sign>-?)"
    rf"(?P<digits>[0-9.,][-+0-9.,' eE]*?) ?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))"
)
_TYPOGRAPHY = str.maketrans("−–’\u00a0\u202f\u2009", "--'   ")
_PLAIN = {
    mark: re.compile(rf"[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]{{1,4}})?")
    for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[1-9][0-9]{{0,2}}([{other}' ])[0-9]{{3}}(\1[0-9]{{3}})*([{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}
# Numbers that cannot be read: with a unit or a currency's letters, infinite, or a formula's error.
_UNREAD = re.compile(
    r"(?!\d\d?\.\d\d?\.\d\d)"  # That is a date.
    r"[-+(~≈<>]? ?(([A-Z]{3}|[Kk]r\.?|Rs\.?|Fr\.?) |[A-Z]{0,2}[$€£¥₹₩₽₺₪] ?)?-?"
    r"[0-9][0-9.,' ]*(?!st$|nd$|rd$|th$)([^\d\s]{1,7}|,-)?"
    r"|[-+]?(?i:inf|infinity|∞)|#[A-Z/0]+[!?]|=.+"
)
_LONGEST = 400  # Keeps the patterns' backtracking away from paragraphs of text.
# A message shows this many characters of a cell, so that it stays near one line.
_SHOWN = 60


class NumberError(Exception):
    """The cell at `position` cannot be read. Only the caller knows its row and column."""

    def __init__(self, position: int, reason: str, *, is_text: bool = False) -> None:
        super().__init__(reason)
        self.position = position
        self.is_text = is_text


def is_missing(cell: str) -> bool:
    """Whether the cell is blank, or a usual word for a missing number."""
    return cell.strip().lower() in _MISSING


def read_number(cell: str, mark: str) -> float:
    """The cell's value if `mark` is the decimal mark, or NaN if it is no number that way."""
    if len(cell) > _LONGEST:
        return math.nan
    if _PLAIN[mark].fullmatch(cell):
        return float(cell.replace(mark, "."))
    match = _DRESSED.fullmatch(cell.translate(_TYPOGRAPHY).strip())
    if not match:
        return math.nan
    digits = match["digits"]
    if grouped := _GROUPED[mark].fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    signs = (match["open"] or "") + match["sign"] + match["late_sign"]
    if len(signs) > 1 or not _PLAIN[mark].fullmatch(digits):
        return math.nan
    value = float(digits.replace(mark, ".")) / (100 if match["percent"] else 1)
    return -value if signs in ("(", "-") else value


def possible_marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number: none, one or both."""
    return [mark for mark in ".," if not math.isnan(read_number(cell, mark))]


def has_amounts(cells: Collection[str]) -> bool:
    """Whether any cell is a number, or most were meant as one, as "12 USD" and "1.5k" were."""
    filled = [cell for cell in cells if len(cell) <= _LONGEST and not is_missing(cell)]
    return any(map(possible_marks, filled)) or 2 * sum(
        _UNREAD.fullmatch(cell.translate(_TYPOGRAPHY)) is not None for cell in filled
    ) > len(filled)


def proven_marks(cells: Iterable[str]) -> frozenset[str]:
    """The decimal marks that some cell cannot be read without."""
    return frozenset(marks[0] for marks in map(possible_marks, cells) if len(marks) == 1)


def read_numbers(
    cells: Collection[str], marks: frozenset[str], *, trust_point: bool
) -> NDArray[np.float64]:
    """Read one column, with one decimal mark throughout. Missing cells become NaN.

    The column's own cells decide the mark. Failing that `marks`, those proven elsewhere in its
    table, do; and failing that 1.234 has a decimal point if `trust_point`.
    """
    proof: tuple[str, str] | None = None
    doubtful: tuple[int, str] | None = None
    values = np.empty((len(cells), 2))
    for position, cell in enumerate(cells):
        values[position] = point, comma = read_number(cell, "."), read_number(cell, ",")
        if math.isnan(point) and math.isnan(comma):
            if not is_missing(cell):
                raise NumberError(position, f"{quoted(cell)} is not a number.", is_text=True)
        elif math.isnan(point) or math.isnan(comma):
            mark = "," if math.isnan(point) else "."
            proof = proof or (mark, cell)
            if mark != proof[0]:
                raise NumberError(
                    position,
                    f"{quoted(cell)} and {quoted(proof[1])} above it use different decimal "
                    "marks. Write the column one way.",
                )
        elif point != comma and (doubtful is None or ("," in cell and "," not in doubtful[1])):
            doubtful = position, cell
    _check_one_currency(cells)
    if proof:
        marks = frozenset(proof[0])
    if doubtful and len(marks) != 1:
        position, cell = doubtful
        if "," in cell or not trust_point:
            low, high = sorted(values[position], key=abs)
            raise NumberError(
                position,
                f"{quoted(cell)} is ambiguous: {low:g} with a decimal mark, or {high:g} with a "
                "thousands separator. Save the file without thousands separators, and with "
                "decimal points and commas between the columns.",
            )
    return values[:, int(marks == {","})].copy()


def _check_one_currency(cells: Collection[str]) -> None:
    symbols = list(dict.fromkeys(re.findall(_CURRENCY, "".join(cells))))
    if len(symbols) > 1:
        position = next(i for i, cell in enumerate(cells) if symbols[1] in cell)
        raise NumberError(
            position, f"the column mixes {symbols[0]} and {symbols[1]}. Use one currency."
        )


def is_plain(cell: str) -> bool:
    """Whether a label is just a number. Codes such as 007, +44 and 1E5 are not."""
    pattern = r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][-+][0-9]+)?"
    return re.fullmatch(pattern, cell) is not None


def is_code(cell: str) -> bool:
    """Whether the cell is digits that would lose their leading zero as a number."""
    return len(cell) > 1 and cell[0] == "0" and cell.isdecimal()


def quoted(text: str) -> str:
    """Text from a file, shortened and with control characters escaped, for a message."""
    return repr(text if len(text) <= _SHOWN else text[: _SHOWN - 3] + "...")
