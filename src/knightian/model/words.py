"""What a problem's utility, variables and actions are called by those who read its results."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product, zip_longest
from typing import Any

from knightian.errors import InputError
from knightian.model.actions import Action, Choice
from knightian.model.messages import unknown_name

_UTILS = ("util", "utils", "utile", "utiles", "utility")
# What may stand before a currency's symbol, as in US$, and after it, as in £k or € a day.
_COUNTRY = re.compile(r"(?![KM]$)[A-Z]{0,3}")
_SCALE = re.compile(r"([kmb]|mn|mm|bn| (thousand|million|billion)s?)\b", re.IGNORECASE)
_RATE = re.compile(r"$|/| [a-z]")
_POSITIONS = re.compile(r"(0|[1-9]\d*)(,(0|[1-9]\d*))*")


@dataclass(frozen=True)
class Words:
    """`descriptions` are by name, or by a component's title such as "rate[SAT]"."""

    utility_name: str | None = None
    unit: str | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def checked(
        cls, utility_name: Any, unit: Any, descriptions: Any, names: Collection[str]
    ) -> "Words":
        if not isinstance(descriptions, Mapping | None):
            raise InputError(
                "descriptions must map names to text, such as {'demand': 'steaks sold'}."
            )
        described = dict(descriptions or {})
        texts = {"utility_name": utility_name, "unit": unit}
        texts = {key: text for key, text in texts.items() if text is not None}
        texts |= {f"descriptions[{key!r}]": text for key, text in described.items()}
        for key, text in texts.items():
            if not isinstance(text, str) or not text.strip():
                raise InputError(f"{key} must be some text, not {text!r}.")
        for key in described:
            if not is_about(key, names):
                raise unknown_name("descriptions has", str(key), list(names))
        return cls(utility_name, unit, described)

    @property
    def is_amount(self) -> bool:
        """Whether the utility is in a unit that a reader could be paid in."""
        return self.unit is not None and self.unit.strip().casefold() not in _UTILS

    @property
    def is_money(self) -> bool:
        """Whether the unit is a currency's symbol with no multiple, so that it has cents."""
        before, after = self._sides
        return bool(before) and not _SCALE.match(after)

    @property
    def _sides(self) -> tuple[str, str]:
        """The parts of the unit that go before and after a figure."""
        unit = self.unit or ""
        for i, character in enumerate(unit):
            symbol, rest = unicodedata.category(character) == "Sc", unit[i + 1 :]
            if (
                symbol
                and _COUNTRY.fullmatch(unit[:i])
                and (_SCALE.match(rest) or _RATE.match(rest))
            ):
                return unit[: i + 1], rest
        return "", " " * (bool(unit) and not unit.startswith("%")) + unit

    def title(self, name: str, place: str = "") -> str:
        """What to call a variable or an action, or its component with the label `place`."""
        own = f"{name}[{place}]" if place else name
        if own in self.descriptions or self.descriptions.get(name, name) == name:
            return self.descriptions.get(own, own)
        return f"{self.descriptions[name]} ({place})"

    def with_unit(self, figure: str) -> str:
        """A currency's symbol goes before the figure, and any other unit after it."""
        before, after = self._sides
        return "-" * figure.startswith("-") + before + figure.removeprefix("-") + after


def is_about(key: Any, names: Collection[str]) -> bool:
    """Whether a description's key is one of these names, or a component of one."""
    return key in names or (
        isinstance(key, str)
        and key.endswith("]")
        and any(key.startswith(f"{name}[") for name in names)
    )


def misplaced(
    keys: Collection[str],
    actions: Mapping[str, Action],
    variables: Collection[str],
    axes: Mapping[str, Any],
) -> dict[str, InputError]:
    """The keys such as "rate[SAT]" whose label no component has. `axes` are the variables' own."""
    found = {}
    for key in keys:
        owners = [name for name in (*actions, *variables) if key.startswith(f"{name}[")]
        if key in actions or key in variables or not owners:
            continue
        name = max(owners, key=len)
        places = _places(actions.get(name), [labels for _, labels in axes.get(name, ())])
        place = key[len(name) + 1 : -1]
        if places and not any(own is None for own in places):
            known = [f"{name}[{','.join(map(str, own))}]" for own in product(*places)]
            if key not in known:
                found[key] = unknown_name("descriptions has", key, known)
        elif name in actions or not (any(places) or _POSITIONS.fullmatch(place)):
            found[key] = InputError(
                f"descriptions has {key!r}, but {name!r} has no component with that label."
            )
    return found


def _places(action: Action | None, labels: list[Any]) -> list[Any]:
    """The labels along each axis. A variable's axis without any has a length that is not known."""
    if action is None:
        return labels
    if isinstance(action, Choice):
        return [action.options] * action.mixed
    return [own or range(n) for n, own in zip_longest(action.shape, action.axes)]
