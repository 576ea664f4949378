"""The page's sliders: the doubts along each, and what a reader is told of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from knightian.doubts import CVaR, Doubt, Level, Nested
from knightian.model.words import Words
from knightian.report.markup import plain
from knightian.report.pictures import Axis
from knightian.report.text import label, listed, number

FINE = (1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1, 1.5, 2, 3, 4, 6, 8)
MEDIUM, COARSE, BARE = (1 / 4, 1 / 2, 1, 2, 4), (1 / 2, 1, 2), (1, 2)
_FRACTIONS = {1 / 8: "⅛", 1 / 6: "⅙", 1 / 4: "¼", 1 / 3: "⅓", 1 / 2: "½", 2 / 3: "⅔"}
_SMALLEST_TAIL = 1e-300


def doubts_in(doubt: Doubt) -> list[Doubt]:
    """A mapping's doubts, or the doubt itself."""
    levels = [own for _, own in doubt.levels] if isinstance(doubt, Nested) else [doubt]
    return [own for own in levels if not own.trusting]


def is_extreme(doubt: Doubt) -> bool:
    return all(own.xi == 0 or own.radius == math.inf for own in doubts_in(doubt))


def scaled(doubt: Doubt, strength: float, digits: int = 17) -> Doubt:
    """A weaker or stronger doubt of the same kind. A strength of 2 moves a normal twice as far."""

    def rounded(size: float) -> float:
        return float(f"{size:.{digits}g}")

    if strength == 1 or doubt.trusting:
        return doubt
    if isinstance(doubt, Nested):
        return Nested([Level(names, scaled(own, strength, digits)) for names, own in doubt.levels])
    if isinstance(doubt, CVaR):
        return CVaR(max(rounded(doubt.tail**strength), _SMALLEST_TAIL))
    if doubt.radius is not None:
        return doubt.at(radius=rounded(doubt.radius * strength**2))
    return doubt.at(xi=rounded((doubt.xi or 0) / strength))


def setting(doubt: Doubt, words: Words) -> str:
    """A doubt's size, in the unit in which it was given."""
    if isinstance(doubt, Nested):
        return "; ".join(
            f"{listed([label(words.title(name)) for name in names])}: {setting(own, words)}"
            for names, own in doubt.levels
            if not own.trusting
        )
    if isinstance(doubt, CVaR):
        return f"worst {number(100 * doubt.tail)}%"
    if is_extreme(doubt):
        return "only the very worst counts"
    return (
        f"penalty {number(doubt.xi or 0)}"
        if doubt.radius is None
        else f"radius {number(doubt.radius)}"
    )


@dataclass(frozen=True)
class Slider:
    """From full trust to strong doubt in one layer.

    Attributes:
        about: what is doubted.
        strengths: each stop's against the doubt given, if that sets a scale.
        home: the stop of the solution itself.
    """

    name: str
    about: str
    stops: Sequence[Doubt | None]
    strengths: Sequence[float] | None
    home: int
    words: Words

    @classmethod
    def around(
        cls,
        name: str,
        about: str,
        given: Doubt | None,
        strengths: Sequence[float],
        ladder: Sequence[Doubt | None],
        words: Words,
    ) -> "Slider":
        """`ladder` is trust and then KL penalties, for where the doubt given sets no scale."""
        if given is None:
            return cls(name, about, ladder, None, 0, words)
        if is_extreme(given):
            stops = [None, *(given.at(xi=own.xi) for own in ladder[:-1] if own), given]
            return cls(name, about, stops, None, len(stops) - 1, words)
        found = {scaled(given, strength, 3): strength for strength in strengths} | {given: 1}
        kept = {doubt: strength for doubt, strength in found.items() if not doubt.trusting}
        stops = [None, *kept]
        return cls(name, about, stops, [0, *kept.values()], stops.index(given), words)

    @property
    def moves(self) -> bool:
        return len(self.stops) > 1

    def describe(self, doubt: Doubt | None, strength: float | None) -> str:
        if doubt is None:
            return "full trust"
        own = setting(doubt, self.words)
        if strength is None:
            return own
        times = "" if strength == 1 else f"{_FRACTIONS.get(strength) or number(strength, 3)} × "
        return f"{times}the doubt given ({own})"

    def where(self, doubt: Doubt, strength: float | None, exact: bool) -> str:
        """The start of a sentence about a doubt that need not be at a stop."""
        text, about = self.describe(doubt, strength), "about " * (not exact)
        levels = [doubts_in(own)[0].xi or 0 for own in self.stops if own]
        if self.strengths is not None or (xi := doubts_in(doubt)[0].xi) is None:
            return f"At {about}{text}"
        passed = sum(own > xi for own in levels)
        if passed in (0, len(levels)):
            return f"{'Beyond' if passed else 'Before'} level {passed or 1} ({about}{text})"
        return f"Between levels {passed} and {passed + 1} ({about}{text})"

    def reading(self, stop: int) -> str:
        text = self.describe(self.stops[stop], (self.strengths and self.strengths[stop]) or None)
        level = f"level {stop} of {len(self.stops) - 1} ({text})"
        return level if stop and self.strengths is None else text

    @property
    def axis(self) -> Axis:
        if self.strengths is None:
            labels, unit = list(map(str, range(len(self.stops)))), "by level"
        else:
            labels = [f"{_FRACTIONS.get(own) or number(own)}×" for own in self.strengths]
            unit = "as a multiple of the doubt given"
        return Axis(f"doubt about {self.about}, {unit}", ["none", *labels[1:]])

    def html(self, mark: str) -> str:
        """`mark` is what the solution's own stop is called."""
        last, title = len(self.stops) - 1, f"Doubt about {self.about}"
        readings = map(self.reading, range(last + 1))
        options = "".join(
            f'<option value="{i}" data-reading="{plain(own)}"></option>'
            for i, own in enumerate(readings)
        )
        share, reading = self.home / (last or 1), plain(self.reading(self.home))
        return (
            f'<div class="slider"{" hidden" * (not self.moves)}>'
            f'<label for="{self.name}">{plain(title)}</label>'
            f'<output for="{self.name}" aria-hidden="true">{reading}</output>'
            f'<input type="range" id="{self.name}" min="0" max="{last}" value="{self.home}" '
            f'list="{self.name}-stops" autocomplete="off" '
            f'data-mark="{mark}">'
            f'<datalist id="{self.name}-stops">{options}</datalist>'
            f'<div class="scale" aria-hidden="true" style="--at:{share:.4f}">'
            f'<span class="mark">▲</span><span class="called">{mark}</span></div></div>'
        )
