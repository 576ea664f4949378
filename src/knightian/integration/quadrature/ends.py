"""What an integrand adds where floating point cannot follow it.

At the end of a support the last node stands for all the mass beyond it, which is right only if the
integrand has levelled off. The odds p/(1 − p) have not, and under a beta that thins slowly the rest
can be much of their mean. It is estimated as the tail of a geometric series, as in Aitken's method.
"""

import numpy as np

from knightian.backend import Array
from knightian.integration.transforms import LOBATTO, NODES, rule

# A series that does not converge is taken to fall at this share of the rate at which the mass does.
_SLOWEST = 0.01
# A log-density that changes by less than this between two nodes has met one float twice.
_LEVEL = 1e-12
# The estimate rests on two nodes, so the error is this many times it.
_CAUTION = 2
# Log-weights between this and underflow, at −745, stand for those beyond. So many times their terms
# covers a series that falls by a fifth over that stretch.
_FAINT, _ONWARD = -650, 4
# Less than this share of the scale is within the rounding that every quadrature is charged.
_SLIGHT = 1e-14


def past_the_end(terms: Array, mass: Array, ends: Array) -> Array:
    """The error at each panel's first end. `terms` and `mass` are the rule's terms for the
    integrand and for 1, and `ends` are places on the transform."""
    width = np.diff(ends)
    s = ends[:, :1] + width * (LOBATTO[:2] + 1) / 2
    density = mass[:, :2] / (rule(np.inf)[1][:2] * np.abs(width) * np.cosh(s))
    thinning = np.diff(np.log(density))[:, 0]
    beyond = density[:, 0] * np.abs(np.diff(np.sinh(s))[:, 0]) / thinning
    last, before = (terms[:, :2] / mass[:, :2]).T
    # The integrand's rate of growth, as a share of the rate at which the mass falls.
    growth = np.abs(np.log(np.abs(last / before))) / thinning
    lost = _CAUTION * beyond * np.abs(last) * growth / np.maximum(1 - growth, _SLOWEST)
    return np.where((thinning > _LEVEL) & np.isfinite(lost), lost, 0.0)


def between_floats(terms: Array, grain: Array, ends: Array, parents: Array) -> tuple[Array, Array]:
    """A jump's place is known only to a float. These panels have an edge at which that matters, by
    these amounts. Where the integrand is smooth, its two sides cancel."""
    edges = slice(None, None, NODES - 1)
    blur = grain[:, edges] + np.spacing(1 + np.abs(ends)) * (grain[:, edges] > 0)
    moved = terms[:, edges] * blur / (rule(np.inf)[1][0] * np.diff(ends))
    panel, side = np.nonzero(np.abs(moved) > _SLIGHT)
    if not len(panel):
        return panel, np.empty(0)
    _, first, edge = np.unique(parents[panel] + 1j * ends[panel, side], True, True)
    return panel[first], np.abs(np.bincount(edge, moved[panel, side] * (2 * side - 1)))


def past_underflow(influence: Array, logp: Array) -> Array:
    """The error in each row from weights that are 0 in floating point, which only a power of a
    vast loss can feel."""
    lost: Array = _ONWARD * np.abs(influence).sum(-1, where=logp < _FAINT)
    return lost
