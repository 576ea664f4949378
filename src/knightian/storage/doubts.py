"""Doubts, to and from a saved file."""

from collections.abc import Callable
from typing import Any, NoReturn

from knightian import doubts
from knightian.doubts import TRUST, Doubt, Means, Nested
from knightian.errors import InputError
from knightian.storage.values import (
    read_number,
    write_number,
)

DIVERGENCES: dict[str, type[Doubt]] = {
    "kl": doubts.KL,
    "chi-square": doubts.ChiSquare,
    "burg": doubts.Burg,
    "hellinger": doubts.Hellinger,
    "cressie-read": doubts.CressieRead,
    "total-variation": doubts.TotalVariation,
    "cvar": doubts.CVaR,
}


class Divergence(Doubt):
    """What a file keeps of the user's own divergence: its ξ or radius, and not its φ."""

    @property
    def moment(self) -> NoReturn:
        self.operator()

    def operator(self, floor: float = 0.0) -> NoReturn:
        raise InputError("A saved file holds no code, so give φ again: kn.Divergence(phi, ...).")


def _lost_keep() -> NoReturn:
    raise InputError("A saved file holds no code, so give the doubt again with its keep=.")


def write_doubt(doubt: Doubt | None) -> dict[str, Any] | None:
    if doubt is None:
        return None
    if isinstance(doubt, Nested):
        return {"levels": [[list(names), write_doubt(own)] for names, own in doubt.levels]}
    if doubt.keep is not None:
        return {**(write_doubt(doubt.lead) or {}), "keep": list(getattr(doubt.keep, "names", []))}
    name = next((name for name, kind in DIVERGENCES.items() if type(doubt) is kind), "own")
    return {"divergence": name, **{k: write_number(v) for k, v in doubt.arguments().items()}}


def read_doubt(stored: Any) -> Doubt | None:
    if stored is None:
        return None
    if "levels" in stored:
        pairs = ((tuple(map(str, names)), read_doubt(own)) for names, own in stored["levels"])
        return Nested.of({names: own if own != TRUST else None for names, own in pairs}, "A doubt")
    if "keep" in stored:
        plain = read_doubt({key: v for key, v in stored.items() if key != "keep"})
        return plain and plain.keeping(
            Means(tuple(stored["keep"])) if stored["keep"] else _lost_keep
        )
    kind: Callable[..., Doubt] = {**DIVERGENCES, "own": Divergence}[stored["divergence"]]
    return kind(**{key: read_number(v) for key, v in stored.items() if key != "divergence"})
