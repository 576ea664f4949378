"""How a decision stands against its constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class Standing(NamedTuple):
    """One element of a constraint.

    Attributes:
        value: its mean in the worst case, or its value in the tightest scenario.
        bound: the nearer of its bounds, and `side` says which: "low", "high" or "equal".
        shadow_price: what V gains for each unit by which that bound is eased, or for an equality
            raised. It is NaN where there is no such rate.
        violation: by how much the bound is broken.
        error: how far `value` may be from its true value, at about 95%.
        note: what else a reader should know, as a sentence.
        chance: whether `value` and `bound` are chances.
    """

    name: str
    value: float
    bound: float
    shadow_price: float
    violation: float
    error: float
    side: str
    note: str = ""
    chance: bool = False


FIGURES = ("value", "bound", "shadow_price", "violation", "error")


def as_frame(standings: Sequence[Standing]) -> pd.DataFrame:
    index = pd.Index([own.name for own in standings], object, name="constraint")
    figures = [[getattr(own, name) for name in FIGURES] for own in standings]
    return pd.DataFrame(figures, index, FIGURES, float)
