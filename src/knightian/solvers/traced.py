"""The local maximum of a utility with derivatives, which is the global one if it is concave."""

from contextlib import suppress
from functools import cache

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.objective.objective import Objective
from knightian.objective.surface import Rounding, Surface, surface_of
from knightian.objective.thinning import thinned
from knightian.solvers import certificate, continuation, search
from knightian.solvers.continuation import ROUGH, Precision
from knightian.solvers.damped_newton import Stage
from knightian.solvers.found import Found
from knightian.trace.tangents import Continued

# From an edge with an infinite slope, the start moves these shares of the way to a typical action.
_INWARD = 1e-9, 1e-3
# The worst case at a corner is read off at this rounding. Less would leave its weights to rounding
# error, and the utility's kinks must be far sharper still if they are not to disturb it.
_SADDLE, _SHARPER = 1e-6, 8.0 ** np.arange(1, 5)
# The worst case's weights are far more sensitive than V, so its top is sought past V's own digits.
_SADDLE_PRECISION = 1e-18


def highest(surface: Surface, start: Array) -> Found:
    """The top of a concave V, from the start if that is of any use."""
    objective = surface.objective
    warm = bool((start != objective.space.centre).any())
    warm = warm and (len(start) > 1 or surface.pilot.prefers(start[0], surface.typical))
    # Corners take many short steps at first, for which a part of the scenarios will do.
    cornered = surface.widths or any(isinstance(n.op, Continued) for n in surface.utility.bent)
    if not warm and cornered and (small := thinned(objective)) is not None:
        with suppress(ConvergenceError):  # A part of the data may have no top where all of them do.
            rough = surface_of(small)
            assert rough is not None
            return summit(surface, summit(rough, start, False, ROUGH).params, head_start=1.0)
    return summit(surface, start, warm)


def summit(
    surface: Surface,
    start: Array,
    warm: bool = True,
    precision: Precision | None = None,
    head_start: float = continuation.HEAD_START,
) -> Found:
    """Unless the start is `warm`, a better one is sought first."""
    objective, typical = surface.objective, surface.typical
    x = start if warm else np.broadcast_to(typical, start.shape).copy()
    stage = continuation.first_stage(
        surface, x, typical, head_start if warm and surface.concave else 1.0
    )
    if stage.point.value == -np.inf or objective.beyond_reach(x):
        x = search.defined(objective, start)
        stage = continuation.first_stage(surface, x, x[len(x) // 2])
    if stage.point.value == -np.inf:
        return Found(x)
    for share in _INWARD:
        if not np.isfinite(stage.point.slope).all():
            inward = continuation.first_stage(surface, x + share * (typical - x), typical)
            stage = inward if inward.point.value > -np.inf else stage
    if not np.isfinite(stage.point.slope).all():
        return Found(x, stalled=True)
    precision = precision or continuation.precision_of(surface)
    stages = list(continuation.follow(surface, stage, precision))
    last = stages[-1]
    x, value = last.following, last.value
    if value is None:
        ahead = [continuation.predicted(surface, last, stages[-2], 0.0)] if len(stages) > 1 else []
        x, value = _best(surface, [*ahead, x], last)
    if not precision.large and len(stages) > 1:
        x = search.tidy(objective, x)
    return Found(
        x,
        cache(lambda: _bound(surface, stages, value) if surface.concave else None),
        cache(lambda: _saddle(surface, stages)) if last.point.rounded else None,
        stalled=last.stalled,
        value=value + surface.offset if precision.large else None,
    )


def _best(surface: Surface, candidates: list[Array], last: Stage) -> tuple[Array, float]:
    values = [surface.value(x) for x in candidates]
    # A last step into ruin, or one that V does not bear out, is not taken.
    if max(values) < last.point.value - last.noise:
        candidates, values = [*candidates, last.point.x], [*values, surface.value(last.point.x)]
    best = int(np.argmax(np.array(values) >= max(values) - last.noise))
    return candidates[best], values[best]


def _bound(surface: Surface, stages: list[Stage], value: float) -> float | None:
    # The first stage that is sharp enough has a slope with less noise than the last.
    stage = next((own for own in stages if own.rounding.kinks < _SADDLE * own.unit), stages[-1])
    found = certificate.bound(surface, stage, value)
    return None if found is None else found + surface.offset


def _saddle(surface: Surface, stages: list[Stage]) -> tuple[Objective, Array]:
    unit = stages[-1].unit
    stage = next((own for own in stages if own.rounding.doubts < _SADDLE * unit), stages[-1])
    floor = stage.rounding.doubts
    for sharper in (1, *_SHARPER) if surface.widths else (1,):
        stage = continuation.sharpened(
            surface, stage, Rounding(floor, floor / sharper), _SADDLE_PRECISION * unit
        )
    return surface.objective.softened(floor), stage.following
