"""A layer's doubt, from its options."""

import math
import re
from argparse import Namespace

import knightian as kn
from knightian.cli.arguments import names
from knightian.doubts import TRUST, Doubt, Level, Nested
from knightian.errors import InputError

_SPELLINGS: dict[type[Doubt], str] = {
    kn.KL: "kl kullbackleibler entropy relativeentropy",
    kn.ChiSquare: "chisquare chisquared chisq chi2 χ2 χ² pearson",
    kn.Burg: "burg reversekl",
    kn.Hellinger: "hellinger",
    kn.TotalVariation: "totalvariation tv",
    kn.CressieRead: "cressieread",
    kn.CVaR: "cvar expectedshortfall",
}
_NUMBERED = {kn.CressieRead: "power, as in cressie-read:3", kn.CVaR: "tail, as in cvar:0.05"}


def doubt(options: Namespace, layer: int) -> Doubt | None:
    """The doubt of layer 1 or 2, or `None` if none of its options was given."""
    phi, xi, radius, on, keep = (
        getattr(options, f"{name}{layer}") for name in ("phi", "xi", "radius", "on", "keep")
    )
    if not on:
        if keep and xi is None and radius is None:
            raise InputError(f"--keep{layer} needs a doubt. Add --xi{layer} or --radius{layer}.")
        return _sized(phi, xi, radius, keep, layer)
    levels, shared = [], False
    for text in on:
        listed, equals, size = text.rpartition("=") if "=" in text else (text, "", "")
        own = tuple(names(listed))
        if any("=" in name for name in own[:-1]):
            raise InputError(
                f"Each level takes its own --on{layer}, as in --on{layer} a=5 --on{layer} b=20."
            )
        kept = [name for name in keep or () if name in own] or None
        if not equals and (found := _sized(phi, xi, radius, kept, layer)) is None:
            raise InputError(
                f"--on{layer} {text} needs an amount of doubt. Add --xi{layer} or --radius{layer}, "
                f"or write --on{layer} {text}=5."
            )
        if equals:
            found = _sized(phi, _penalty(size, f"--on{layer} {text}"), None, kept, layer)
        levels.append(Level(own, TRUST if found is None or found.trusting else found))
        shared |= not equals
    if not shared and (xi is not None or radius is not None):
        flag = f"--{'radius' if xi is None else 'xi'}{layer}"
        raise InputError(f"{flag} would have no effect, since each --on{layer} has its own amount.")
    if strays := [name for name in keep or () if not any(name in own.names for own in levels)]:
        raise InputError(f"--keep{layer} names {strays[0]!r}, which no --on{layer} doubts.")
    return Nested(levels)


def _penalty(text: str, flag: str) -> float:
    try:
        return math.inf if text.strip().casefold() in ("trust", "none") else float(text)
    except ValueError:
        raise InputError(f"{flag}: after the = comes a penalty, or the word trust.") from None


def _sized(
    phi: str | None, xi: float | None, radius: float | None, keep: list[str] | None, layer: int
) -> Doubt | None:
    if phi is None and xi is None and radius is None:
        return None
    kind, numbers = _divergence("kl" if phi is None else phi, f"--phi{layer}")
    amount = {key: value for key, value in (("xi", xi), ("radius", radius)) if value is not None}
    flags = [f"--{key}{layer}" for key in amount]
    if kind is kn.CVaR and amount:
        raise InputError(f"--phi{layer} {phi} is set by its tail alone. Leave out {flags[0]}.")
    if kind is not kn.CVaR and len(amount) != 1:
        raise InputError(
            f"Give --xi{layer} or --radius{layer}, not both."
            if amount
            else f"--phi{layer} {phi} needs an amount of doubt. Add --xi{layer} or --radius{layer}."
        )
    try:
        return kind(*numbers, **amount, keep=keep)
    except InputError as error:
        raise InputError(
            f"{', '.join([f'--phi{layer}'] * len(numbers) + flags)}: {error}"
        ) from None


def _divergence(text: str, flag: str) -> tuple[type[Doubt], list[str]]:
    name, colon, number = text.partition(":")
    folded = re.sub(r"[-–_ ^]", "", name.casefold())
    kind = next((kind for kind, known in _SPELLINGS.items() if folded in known.split()), None)
    if kind is None:
        raise InputError(
            f"{flag} is {text!r}, but it must be kl, chi2, burg, hellinger, tv, "
            "cressie-read:POWER or cvar:TAIL."
        )
    if kind in _NUMBERED and not number:
        raise InputError(f"{flag} {name} needs its {_NUMBERED[kind]}.")
    if kind not in _NUMBERED and colon:
        raise InputError(f"{flag} {name} takes no number. Leave out ':{number}'.")
    return kind, [number] if number else []
