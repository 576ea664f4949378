"""`x[x > 0]`, whose length differs between scenarios, as the whole array and its mask."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# What stands for an element that is left out, so that it does not count.
_NEUTRAL = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "any": False, "all": True}


class Masked(NDArrayOperatorsMixin):
    """Whatever it cannot do raises `TypeError`, and the code is then run plainly."""

    def __init__(self, values: Any, mask: Any) -> None:
        self.values, self.mask = values, mask

    @property
    def size(self) -> Any:
        return self.mask.sum()

    def mean(self) -> Any:
        return self.sum() / self.size

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name not in _NEUTRAL:
            raise AttributeError(name)
        return lambda: getattr(np, name)(np.where(self.mask, self.values, _NEUTRAL[name]))

    def __bool__(self) -> bool:
        raise TypeError("it selects a number of elements that varies")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return bool(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords.keys() - {"out"}:
            return NotImplemented
        whole = [unmasked(x, self.mask) for x in inputs]
        if ufunc is np.matmul:
            return Masked(whole[0] * whole[1], self.mask).sum()
        return Masked(ufunc(*whole), self.mask)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function is np.dot:
            return np.matmul(*args)
        return getattr(self, function.__name__)(*args[1:], **keywords)


def unmasked(value: Any, mask: Any) -> Any:
    """The whole array behind a value that goes with this mask."""
    if isinstance(value, Masked) and value.mask.node is mask.node:
        return value.values
    if isinstance(value, Masked) or np.ndim(value):
        raise TypeError("it combines selections whose lengths vary")
    return value
