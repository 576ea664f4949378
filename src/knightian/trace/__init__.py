"""Reads a function for one scenario, so that it can run on many."""

from typing import Any

import numpy as np


def is_symbolic(value: Any) -> bool:
    """Whether a value, or a list within it, stands for many scenarios."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.size < 10_000 and is_symbolic(value.tolist())
    if isinstance(value, list | tuple):
        return len(value) < 10_000 and any(map(is_symbolic, value))
    return type(value).__name__ == "Batch"
