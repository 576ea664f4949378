"""A variable's baseline and worst-case distributions, as shapes to draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.report.text import label, number, round_step
from knightian.results.marginals import Marginal

_MOST_BARS = 12
_CELLS, _SPARE = 240, 60
# A value is an atom if it has this chance, and this many times that of one of its neighbours.
_ATOM, _TALLER = 0.05, 10
# A range with less chance than this would be shown as 0.0%.
_UNSEEN = 5e-4
# The ranges across a picture, at most.
_RANGES = 8
# Smoothing spreads draws past their ends, so the axis has this share to spare.
_ROOM = 0.07
# A normal's interquartile range, in standard deviations.
_NORMAL_QUARTILES = 1.35
# The bandwidth where there is no noise to hide, as a share of the spread, and the least that hides
# the steps between whole numbers.
_LIGHT_SMOOTHING, _COUNT_SMOOTHING = 0.2, 0.6
# Draws crowd up to an end if this share of them is within a bandwidth of it.
_CROWDED = 0.02
# The axis spans these quantiles, so that a long tail does not squash the rest.
_SHOWN = 0.002, 0.998


class Profile(NamedTuple):
    """Heights (baseline, worst case) at `x`: densities, or chances if there are `labels`."""

    x: Array
    heights: Array
    labels: Sequence[str] | None = None


def featured(marginals: Sequence[Marginal], count: int) -> list[Marginal]:
    """The variables that move most, with each layer represented."""
    varied = [m for m in marginals if len(m.values) > 1] or list(marginals)
    leaders = list({m.layer: m for m in reversed(varied)}.values())
    chosen = [*leaders, *(m for m in varied if m not in leaders)][:count]
    return sorted(chosen, key=lambda m: (m.layer == "likelihood", -m.shift))


def span(marginal: Marginal) -> tuple[float, float]:
    ends = marginal.quantiles(_SHOWN)
    low, high = float(ends.min()), float(ends.max())
    if low == high:
        return float(marginal.values[0]), float(marginal.values[-1])
    room = _ROOM * (high - low) * (marginal.kind == "draws")
    return low - room, high + room


def has_bars(marginal: Marginal) -> bool:
    return marginal.labelled or len(marginal.values) <= _MOST_BARS


def _atoms(marginal: Marginal) -> Array:
    chances = marginal.weights[0]
    beside = np.minimum(np.r_[np.inf, chances[:-1]], np.r_[chances[1:], np.inf])
    return (chances >= _ATOM) & (chances >= _TALLER * beside) & (marginal.kind != "continuous")


def _ranges(marginal: Marginal, atoms: Array, low: float, high: float) -> Profile:
    """No density can show an atom, so each has a bar, and so have the ranges between them."""
    values = marginal.values
    step = round_step((high - low) * 5 / _RANGES)
    bins = np.floor(np.clip(values, low, high) / step)
    starts = np.flatnonzero(np.r_[True, (np.diff(bins) > 0) | atoms[1:] | atoms[:-1]])
    chances, names = np.add.reduceat(marginal.weights, starts, axis=1), []
    for first, last in zip(values[starts], values[np.r_[starts[1:], 0] - 1], strict=True):
        if first == last:
            names.append(f"exactly {label(first)}")
        elif last > high + step:
            names.append(f"{number(first)} or more")
        elif first < low - step:
            names.append(f"{number(last)} or less")
        else:
            names.append(f"{number(first)} to {number(last)}")
    shown = np.flatnonzero(chances.max(0) >= _UNSEEN)
    return Profile(np.arange(len(shown)), chances[:, shown], [names[i] for i in shown])


def profile(marginal: Marginal, limits: tuple[float, float] | None = None) -> Profile:
    if has_bars(marginal):
        shown = np.sort(np.argsort(-marginal.weights.max(0), kind="stable")[:_MOST_BARS])
        names = [label(value) for value in marginal.values[shown]]
        return Profile(np.arange(len(shown)), marginal.weights[:, shown], names)
    low, high = limits or span(marginal)
    if (atoms := _atoms(marginal)).any():
        return _ranges(marginal, atoms, low, high)
    curves = [_density(marginal, world, low, high) for world in (0, 1)]
    return Profile(curves[0][0], np.array([heights for _, heights in curves]))


def _density(marginal: Marginal, world: int, low: float, high: float) -> tuple[Array, Array]:
    """Each world is smoothed on its own scale, so that a broad one does not blur the other."""
    values, weights = marginal.values, marginal.weights[world]
    # The cells reach past both limits, so that the curve's ends are smoothed like its middle.
    width = (high - low) / _CELLS
    edges = low + width * np.arange(-_SPARE, _CELLS + _SPARE + 1)
    x = edges[:-1] / 2 + edges[1:] / 2
    # Each point's weight is spread halfway to its neighbours, as a quadrature node's stands for.
    counts = bool((values == np.round(values)).all())
    cuts = np.r_[values[0] - counts / 2, values[:-1] / 2 + values[1:] / 2, values[-1] + counts / 2]
    masses = np.diff(np.interp(edges, cuts, np.r_[0, np.cumsum(weights)]))
    spread = np.ptp(marginal.quantiles([0.25, 0.75])[world]) / _NORMAL_QUARTILES
    # Silverman's rule, unless the points are no sample but the distribution itself.
    sample = marginal.kind == "draws" or not (counts or marginal.kind == "continuous")
    share = (weights**2).sum() ** 0.2 if sample else _LIGHT_SMOOTHING
    bandwidth, middle = (
        max(spread * share, width, _COUNT_SMOOTHING * counts),
        slice(_SPARE, -_SPARE),
    )
    kernel = np.exp(-(((x[:, None] - x[middle]) / bandwidth) ** 2) / 2)
    # Smoothing must not leak past the end of the support, nor sag there. A sample's last value is
    # such an end only if draws crowd up to it.
    inside = np.ones(len(x), bool)
    for end, within in ((cuts[0], edges[1:] > cuts[0]), (cuts[-1], edges[:-1] < cuts[-1])):
        if not sample or marginal.weights[0] @ (np.abs(values - end) < bandwidth) > _CROWDED:
            inside &= within
    heights = masses @ kernel / np.maximum(inside @ kernel, 1e-300) * inside[middle]
    return x[middle], heights / width
