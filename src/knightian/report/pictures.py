"""What a picture shows, apart from how it is drawn. `sketches` draws these on the page, and
`drawing` with Matplotlib."""

import colorsys
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from knightian.backend import Array
from knightian.objective.passes import GOLDEN

BASELINE, WORST, INK = "#56789a", "#c8501e", "#22272e"
# Okabe and Ito's colours, which stay distinct to colour-blind readers, and then six that
# are far from those and from each other.
_CATEGORIES = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#888888",
    "#5e1f7a",
    "#6b4413",
    "#b5e8a3",
    "#a3123f",
    "#f6dfd5",
    "#17332b",
)
# Lengths of dash and gap, in line widths, so that colour is not all that tells lines apart.
SOLID, DASHED = (), (3, 2)
DASHES = (SOLID, DASHED, (1, 1.5), (6, 2), (5, 1.5, 1, 1.5), (2, 4))


class Series(NamedTuple):
    """`texts` are the values as a reader sees them, and `spans` a low and a high end for each."""

    name: str
    colour: str
    values: Array
    texts: Sequence[str] = ()
    spans: Array | None = None
    dashes: tuple[float, ...] = SOLID


class Axis(NamedTuple):
    """With `labels`, the values along it are positions among them."""

    title: str
    labels: Sequence[str] = ()


class Lines(NamedTuple):
    """`style` is "curve", "density", "steps" or "points", which are joined if `x` is a number.
    `marked` is the x of the user's own setting."""

    title: str
    x: Array
    series: Sequence[Series]
    across: Axis
    up: Axis
    style: str = "curve"
    marked: float | None = None


class Bars(NamedTuple):
    title: str
    rows: Axis
    series: Sequence[Series]


class Dots(NamedTuple):
    """Values on one scale, with a row for each label. `chosen` is the row that stands out."""

    title: str
    rows: Sequence[str]
    series: Sequence[Series]
    across: str
    notes: Axis | None = None
    chosen: int | None = None


class Map(NamedTuple):
    """A value for each row and column, with NaN where there is none.

    Attributes:
        names: what each possible value stands for. Without them, they are amounts of `quantity`.
        marked: the row and column of the user's own settings.
    """

    title: str
    values: Array
    across: Axis
    down: Axis
    names: Mapping[int, str] | None = None
    quantity: str = ""
    marked: tuple[int, int] | None = None

    @property
    def used(self) -> dict[int, str]:
        return {code: name for code, name in (self.names or {}).items() if code in self.values}


Picture: TypeAlias = Lines | Bars | Dots | Map


def category(code: int) -> str:
    """A colour that no other code has. Past those listed, hues go round by the golden angle."""
    if code < len(_CATEGORIES):
        return _CATEGORIES[code]
    rgb = colorsys.hls_to_rgb(code * GOLDEN % 1, (0.3, 0.78, 0.55)[code % 3], 0.55)
    return "#" + "".join(f"{round(255 * part):02x}" for part in rgb)


def ink_on(colour: str) -> str:
    """Black or white, whichever has more contrast with it."""
    red, green, blue = ((int(colour[i : i + 2], 16) / 255) ** 2.2 for i in (1, 3, 5))
    return "#000000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179 else "#ffffff"


def tags(names: Mapping[int, str]) -> dict[int, str]:
    """A short tag for each name and no other, so that a map does not rest on colour alone. It is a
    number only if the name is that number."""
    found = {code: name for code, name in names.items() if 0 < len(name) <= 2 + name.isdigit()}
    taken = set(found.values())
    for code, name in names.items():
        if code not in found:
            found[code] = next(tag for tag in _shortenings(name) if tag not in taken)
            taken.add(found[code])
    return found


def _shortenings(name: str) -> Iterator[str]:
    """Its initial with a number or a later word's initial, then any letter; at last a count."""
    first, *rest = re.findall(r"\d+|[^\W\d_]+", name) or ["?"]
    if first.isdigit():  # Some of a number's digits would pass for another number.
        first, rest = "#", list(map(str, range(1, 100)))
    numbers = [word for word in rest if word.isdigit() and len(word) <= 2]
    yield from (first[0].upper() + own for own in numbers)
    yield from ((first[0] + word[0]).upper() for word in rest if not word.isdigit())
    yield from (first[0].upper() + letter for letter in "".join([first[1:], *rest]))
    yield from (f"#{count}" for count in itertools.count(1))
