"""`~` negates NumPy's truth values, but turns Python's into −1 and −2. So a function that uses it
gets arguments whose comparisons give NumPy's."""

import dis
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

import numpy as np

from knightian.trace.regions import nested


class _Label(str):
    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> Any:
        equal = str.__eq__(self, other)
        return equal if equal is NotImplemented else np.bool_(equal)

    def __ne__(self, other: object) -> Any:
        differs = str.__ne__(self, other)
        return differs if differs is NotImplemented else np.bool_(differs)


def stand_ins(function: Any) -> Mapping[type, type]:
    """The types to give a function in place of Python's. None, unless its own code uses `~`."""
    return _stand_ins(function.__code__) if hasattr(function, "__code__") else {}


@lru_cache(1024)
def _stand_ins(code: CodeType) -> Mapping[type, type]:
    steps = [step for own in nested(code) for step in dis.get_instructions(own)]
    if all(step.opname != "UNARY_INVERT" for step in steps):
        return {}
    types: dict[type, type] = {float: np.float64, int: np.int64, str: _Label}
    # Code that asks `is True` needs Python's own.
    asks = any(type(a.argval) is bool and b.opname == "IS_OP" for a, b in pairwise(steps))
    return types if asks else types | {bool: np.bool_}


def recast(arguments: Mapping[str, Any], types: Mapping[type, type]) -> dict[str, Any]:
    return {k: types[type(v)](v) if type(v) in types else v for k, v in arguments.items()}
