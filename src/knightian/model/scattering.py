"""Points of the unit cube, spread over the range of each action."""

import numpy as np

from knightian.backend import Array

# A whole coordinate is scattered just under half a step past each bound, so that after rounding the
# ends come up as often as the others.
_HALF_STEP = 0.499
# With no bounds, points go out to sinh(14), or 6e5, widths. With one, they lie within this many
# decades of a width from it. More reach leaves fewer points at ordinary sizes.
_FARTHEST, _DECADES = 14, 5
# Points stay this far inside the unit cube, so that every gap is finite and above 0.
_INSIDE = 1e-12


def over_bounds(unit: Array, low: Array, high: Array, width: Array, integer: Array) -> Array:
    """Points spread evenly between two bounds, and over many decades where one is missing."""
    pad = integer * _HALF_STEP
    far = width * np.sinh(_FARTHEST * np.abs(2 * unit - 1) ** 2) * np.sign(unit - 0.5)
    side = width * 10 ** (_DECADES * np.sign(unit - 0.5) * np.abs(2 * unit - 1) ** 2)
    open_ = np.where(low > -np.inf, low + side, np.where(high < np.inf, high - side, far))
    return np.where(np.isfinite(high - low), low - pad + unit * (high - low + 2 * pad), open_)


def over_simplex(unit: Array) -> Array:
    """Shares spread evenly: exponential gaps over their sum have a flat Dirichlet distribution."""
    gaps = -np.log(np.clip(unit, _INSIDE, 1 - _INSIDE))
    return gaps / gaps.sum(-1, keepdims=True)
