"""A layer's doubt, from its three options."""

import re
from argparse import Namespace

import knightian as kn
from knightian.doubts import Doubt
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
    phi, xi, radius = (getattr(options, f"{name}{layer}") for name in ("phi", "xi", "radius"))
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
        return kind(*numbers, **amount)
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
