"""Many searches for a least point side by side, each with one batch of values to a step."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from knightian.backend import Array

# From scores of shape (rows, points, d) to the value at each, which is +∞ where it has none.
Values: TypeAlias = Callable[[Array], Array]

# A search starts within this score, since at the very end of a support nothing has a slope.
_INSIDE = 2.5
_DIFFERENCE = 1e-7
# The lengths of a step that are all tried at once.
_LENGTHS = 2.0 ** np.r_[-20, -14, -10:0:1, 0:4]
# A kink takes some tens of steps for each coordinate.
_STEPS_EACH, _MOST_STEPS = 30, 600
# A search has ended when a step gains less than this share of all that it has gained.
_SETTLED = 1e-9
_SCANNED = 64


def _scores(angles: Array, edge: float) -> Array:
    """A coordinate's chance is sin²(angle). So an end of its support is a smooth turning point, and
    a function that is convex in uniform variables gains no false minimum."""
    from scipy.special import ndtri

    below, above = np.sin(angles) ** 2, np.cos(angles) ** 2
    scores: Array = np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -edge, edge)
    return scores


def scanned(values: Values, starts: Array) -> Array:
    """Each start with every coordinate at the least of a scan along it, which finds the right
    valley if the coordinates do not interact."""
    count, _, size = starts.shape
    grid = _scores(np.linspace(0, np.pi / 2, _SCANNED), _INSIDE)
    lines = np.where(np.eye(size, dtype=bool)[:, None], grid[:, None], starts[:, :, None, None])
    along = values(lines.reshape(count, -1, size)).reshape(*starts.shape, -1)
    found: Array = grid[along.argmin(-1)]
    return found


def descended(values: Values, starts: Array, edge: float, enough: float = 0.0) -> Array:
    """Where the method of Broyden, Fletcher, Goldfarb and Shanno leads from scores of shape (rows,
    starts, d). It follows a narrow valley, even along a kink (Lewis and Overton, 2013). A step
    must gain `enough` for the search to go on."""
    from scipy.special import ndtr

    count, _, size = starts.shape
    identity = np.eye(size)

    def at(angles: Array) -> Array:
        return values(_scores(angles, edge).reshape(count, -1, size)).reshape(angles.shape[:-1])

    def slope(angles: Array) -> Array:
        up, down = np.split(
            at(angles[:, :, None] + _DIFFERENCE * np.vstack([identity, -identity])), 2, -1
        )
        return np.nan_to_num((up - down) / (2 * _DIFFERENCE), posinf=0, neginf=0)

    angles = np.arcsin(np.sqrt(ndtr(np.clip(starts, -_INSIDE, _INSIDE))))
    first = least = at(angles)
    gradient = slope(angles)
    inverse = identity / (np.linalg.norm(gradient, axis=-1) + 1e-300)[..., None, None]
    for _ in range(min(_STEPS_EACH * size, _MOST_STEPS)):
        moves = -_LENGTHS[:, None] * (gradient[:, :, None] @ inverse)
        tried = at(angles[:, :, None] + moves)
        # The longest step that gains half as much as the best goes past a kink, and so learns it.
        gains = np.nan_to_num(least[..., None] - tried, posinf=0)
        good = (gains >= gains.max(-1, keepdims=True) / 2) & (gains > 0)
        if not (gains.max(-1) > np.maximum(_SETTLED * (first - least), enough)).any():
            break
        chosen = (good * np.arange(len(_LENGTHS))).argmax(-1)[..., None]
        moved = good.any(-1)
        step = np.take_along_axis(moves, chosen[..., None], 2)[:, :, 0] * moved[..., None]
        angles = angles + step
        least = np.where(moved, np.take_along_axis(tried, chosen, 2)[..., 0], least)
        change = slope(angles) - gradient
        gradient, bend = gradient + change, np.vecdot(step, change)[..., None]
        scaled = np.where(bend > 0, step / bend, 0.0)[..., None]
        left = identity - scaled * change[:, :, None]
        inverse = left @ inverse @ left.mT + scaled * step[:, :, None]
    return _scores(angles, edge)
