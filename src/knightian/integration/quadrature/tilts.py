"""Where the nodes may misplace the worst case's mass: between them, or by rounding."""

import numpy as np

from knightian.backend import Array
from knightian.integration.quadrature.leaves import ABOVE_NOISE, ROUNDING, Leaves
from knightian.integration.transforms import rule

# A tilt may hide mass between two nodes only if its log varies by this much, and a panel is split
# if a bound on that mass is as far above its nodes'. A smooth tilt seldom does either.
_HIDING = 10
# A jump or a kink leaves a tilt within this many times its two highest Legendre coefficients of the
# polynomial through its nodes.
_ROUGHNESS = 100
# Second differences of a log-weight above this mean a peak several times narrower than the gaps
# between nodes: a normal's are (gap/spread)².
_SPIKE = 40
# Two panels meet at one point, whose log-weights in them differ by up to this, as their widths do.
_BESIDE_PEAK = 8


def blur(state: Leaves) -> Array:
    """How far rounding in u moves the log of a weight in each row, where KL's tilt is exp(−u/ξ)."""
    rows = state.rows
    if state.tree.task.doubt.moment < np.inf:
        return np.zeros(rows.xi.shape)
    size = (rows.weights * np.abs(state.u)).sum(-1, keepdims=True)
    return np.where(rows.xi > 0, ABOVE_NOISE * (state.rounding + ROUNDING * size) / rows.xi, 0)


def evened(state: Leaves, p: Array) -> Array:
    """The worst case's weights, shared evenly among the points that only rounding has ranked, as
    it does those of d/d."""
    rows = state.rows
    noise = ABOVE_NOISE * (state.rounding + ROUNDING * np.abs(rows.value))
    if not (sharp := rows.xi <= noise).any():
        return rows.weights
    tied = sharp & (np.abs(state.u - rows.centre) <= noise)
    ratio = (rows.weights * tied).sum(-1, keepdims=True) / (p * tied).sum(-1, keepdims=True)
    return np.where(tied & np.isfinite(ratio), p * ratio, rows.weights)


def logarithms(state: Leaves) -> Array | None:
    """The log of each leaf's weight, and of the ratio by which KL tilts it, if either can be a
    spike. Evidence tilts the weights themselves."""
    tree = state.tree
    entropic = not state.operator.kernel.reaches_worst and tree.task.doubt.moment == np.inf
    if not entropic and not (tree.task.informed and len(tree.levels) > 1):
        return None
    logs = np.full((2, tree.levels[-1].nodes.count), -np.inf)
    tilt = state.rows.offset[0] - (state.u[0] - state.rows.centre[0]) / state.rows.xi[0]
    tilt = tilt if entropic else np.zeros(tilt.shape)
    if len(tree.levels) == 1 and np.ptp(tilt[state.row, state.place]) < _HIDING:
        return None
    logs[:, state.node] = state.logp[state.row, state.place], tilt[state.row, state.place]
    return logs


def hiding(logp: Array, tilt: Array, harmless: Array, least: float) -> Array:
    """The panels that may have far more of the worst case between two nodes than at any one. The
    logs of an excess that is `harmless`, and of the `least` mass that matters, are given."""
    logq = logp + tilt
    limit = np.maximum(logq.max(-1) + _HIDING, least) + harmless
    # A loss that starts between two nodes meets a density as high as the nearer one's.
    bound = np.maximum(logp[:, 1:], logp[:, :-1]) + np.maximum(tilt[:, 1:], tilt[:, :-1])
    found = bound.max(-1) > limit
    # Where both are smooth, a steep tilt and a steep density cancel between the nodes too.
    _, weights, highest = rule(np.inf)
    rough = np.abs(tilt[found] @ (highest[-2:] * weights).T).sum(-1)
    smooth = logq[found].max(-1) + np.ptp(logq[found], axis=-1) + _ROUGHNESS * rough
    found[found] = ~(smooth <= limit[found])
    return found


def unresolved(logq: Array, parents: Array, inward: Array) -> tuple[Array, Array]:
    """Panels whose parent's own peak is a spike between nodes, or lies past their ends.

    Such a parent looks light, so no error is charged to it, but it may carry the worst case.
    """
    at_peak = _at_peak(logq, parents)
    steep = np.nan_to_num(np.abs(np.diff(logq, 2)), posinf=0) > _SPIKE
    return np.asarray(at_peak.any(-1) & steep.all(-1)), np.stack(
        [at_peak[:, 0], at_peak[np.arange(len(logq)), inward]], -1
    )


def cliffs(logp: Array, parents: Array) -> Array:
    """Panels in which evidence makes the weight plunge from its parent's heaviest node. The true
    peak may then be far higher, and the parent only looks light."""
    at_peak = _at_peak(logp, parents, _BESIDE_PEAK)
    drops = np.nan_to_num(np.abs(np.diff(logp)), posinf=0) > _HIDING
    return np.asarray((drops & (at_peak[:, 1:] | at_peak[:, :-1])).any(-1))


def _at_peak(logs: Array, parents: Array, slack: float = 0.0) -> Array:
    peak = np.full(parents.max() + 1, -np.inf)
    np.maximum.at(peak, parents, logs.max(-1))
    found: Array = (logs >= peak[parents, None] - slack) & (logs > -np.inf)
    return found
