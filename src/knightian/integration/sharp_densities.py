"""The rounding in a sharp density, which no finer panel can remove.

The logarithm of a gamma or a beta density with a vast shape is a difference of vast terms. Its
rounding is what high differences leave between close points, as in Moré and Wild's ECnoise.
"""

import numpy as np

from knightian.backend import Array

# A density is sharp if its spread is less than this share of its distance from an end.
SHARP = 1e-3
# Differences of this order, at these places on the transform, are near 1e-12 for a smooth one.
_ORDER, PLACES = 8, np.linspace(-1, 1, 64)[None]
# The terms are about shape × log(shape), and the shape is 1/spread². Differences above this many
# roundings of the shape are the density's own jumps.
_MOST_ROUNDINGS = 100


def rounding(logs: Array, centre: Array, spread: Array) -> Array:
    """As a share of each row's density, from its logarithm at `PLACES`. The centre and the spread
    are those of the variable's logarithm or logit, which is rounded too."""
    seen = np.nan_to_num(np.abs(np.diff(logs, _ORDER)), posinf=0).max(-1) / 2**_ORDER
    most = _MOST_ROUNDINGS * np.spacing(spread**-2)
    return np.minimum(seen, most) + np.spacing(1 + np.abs(centre)) / spread
