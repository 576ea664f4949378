"""What a problem's utility, variables and actions are called by those who read its results."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from knightian.errors import InputError
from knightian.model.functions import unknown_name

_UTILS = ("util", "utils", "utile", "utiles", "utility")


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
        """Whether the unit ends in a currency's symbol."""
        return self.unit is not None and unicodedata.category(self.unit[-1]) == "Sc"

    def title(self, name: str, place: str = "") -> str:
        """What to call a variable or an action, or its component with the label `place`."""
        own = f"{name}[{place}]" if place else name
        if own in self.descriptions or self.descriptions.get(name, name) == name:
            return self.descriptions.get(own, own)
        return f"{self.descriptions[name]} ({place})"

    def with_unit(self, figure: str) -> str:
        """A currency's symbol goes before the figure, and any other unit after it."""
        if self.unit is None:
            return figure
        if self.is_money:
            return "-" * figure.startswith("-") + self.unit + figure.removeprefix("-")
        return figure + " " * (not self.unit.startswith("%")) + self.unit


def is_about(key: Any, names: Collection[str]) -> bool:
    """Whether a description's key is one of these names, or a component of one."""
    return key in names or (
        isinstance(key, str)
        and key.endswith("]")
        and any(key.startswith(f"{name}[") for name in names)
    )
