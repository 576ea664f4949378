"""The proposal that tilts each direction by itself, where that is the worst case.

Independent terms of a sum under KL make more modes than there can be seeds, and it has them all.
It then takes the baseline's place in judging the rare events that are left.
"""

from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.integration.sampling.landscape import Landscape
from knightian.integration.sampling.mixture import Component

# A proposal is the worst case if so many points' log-weights differ by less than this, but for a
# few at each end, which may have met a rare event.
_POINTS, _LEVEL, _STRAYS = 32, 0.1, 2


class Apart(NamedTuple):
    """`level` is the log of the tilt over the proposal's density, and `lift` the log of how much
    less often than the baseline it draws a point with no loss."""

    landscape: Landscape
    component: Component
    level: float
    lift: float

    @classmethod
    def of(
        cls, landscape: Landscape, component: Component, base: Array, rng: np.random.Generator
    ) -> "Apart | None":
        scores = rng.standard_normal((_POINTS, len(base)))
        drawn = component.draw(np.zeros(_POINTS, np.intp), scores)[None]
        logw = np.sort(landscape.log_tilt(drawn) - component.log_ratio(drawn))[0]
        if not np.ptp(logw[_STRAYS:-_STRAYS]) < _LEVEL:
            return None
        lift = max(-float(component.log_ratio(base[None, None])[0, 0]), 0)
        return cls(landscape, component, float(np.median(logw)), lift)

    def left_over(self, points: Array, value: float) -> Array:
        """The log of the points' influence on a `value`, less what the proposal accounts for."""
        xi, ratios = self.landscape.xi, self.component.log_ratio(points[None])[0]
        assert xi is not None
        excess = self.landscape.log_tilt(points[None])[0] - ratios - self.level
        own = np.log(-xi * np.expm1(-np.abs(excess))) + np.maximum(excess, 0)
        return own + ratios + self.level + value / xi
