"""Reads a decision as the user wrote it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.actions import Action
from knightian.model.messages import unknown_name


def vector_of(actions: Mapping[str, Action], decision: Any) -> Array:
    """The coordinates of a value for each action. A lone action need not be named."""
    names = list(actions)
    if isinstance(decision, pd.Series) and len(names) > 1:
        decision = decision.to_dict()
    lone = actions[names[0]] if len(names) == 1 else None
    labels = getattr(lone, "options", None) or getattr(lone, "names", None) or ()
    named = isinstance(decision, Mapping) and (
        not decision or any(key in names or key not in labels for key in decision)
    )
    if not named and lone is None:
        raise InputError(f"A decision is a mapping with a value for each of {names}.")
    given = decision if named else {names[0]: decision}
    for name in given:
        if name not in names:
            raise unknown_name("The decision sets", name, names)
    if missing := [name for name in names if name not in given]:
        raise InputError(f"The decision gives no value for {missing[0]!r}.")
    return np.hstack([[], *(actions[name].coordinates(given[name]) for name in names)])
