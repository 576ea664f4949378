"""Scenarios and unknown names, as error messages show them."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.model.scenarios import item


def describe(scenario: Mapping[str, Any]) -> str:
    """A scenario, for an error message."""

    def show(value: Any) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            return np.array2string(value, precision=6, threshold=8, separator=", ")
        return f"{value:.6g}" if isinstance(value, float) else repr(item(value))

    shown = (f"{k}={show(v)}" for k, v in scenario.items() if k not in ("rng", "_action"))
    return ", ".join(shown) or "every call"


def unknown_name(context: str, name: str, known: Collection[str]) -> InputError:
    """The error for a name that nothing defines."""
    shown = [k for k in known if not k.startswith("_")]
    near = difflib.get_close_matches(str(name), shown, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(
        f"{context} {name!r}, which is not a known name here.{hint} "
        f"The known names are: {', '.join(shown) or 'none'}."
    )
