"""The utility's slope and curvature in the action, by differences that stay within bounds.

They need nothing of the user's code but its values. A wide step also sees the curvature that is
hidden in kinks, which no exact Hessian does.
"""

from collections.abc import Callable, Iterator

import numpy as np

from knightian.backend import Array

# Utilities held at once.
CHUNK = 2**18
# One step and two steps each need this much room, in steps, to stay half a step off a bound.
_ROOM_FOR_ONE, _ROOM_FOR_TWO = 1.5, 2.5


def chunks(count: int, each: int) -> Iterator[slice]:
    size = max(CHUNK // max(each, 1), 1)
    return (slice(start, start + size) for start in range(0, count, size))


class Stencil:
    """Points around `inputs`, of shape (θ, x, size). A coordinate whose step is 0 is held fixed."""

    def __init__(
        self,
        utility: Callable[[Array], Array],
        inputs: Array,
        steps: Array,
        limits: tuple[Array, Array],
        scenarios: int,
    ) -> None:
        self.utility, self.inputs, self.scenarios = utility, inputs, scenarios
        self.size = inputs.shape[-1]
        self.free = np.flatnonzero(steps.any((0, 1)))
        below, above = inputs - limits[0], limits[1] - inputs
        steps = np.minimum(steps, np.maximum(below, above) / _ROOM_FOR_TWO)
        # The bound itself is avoided, because a logarithm may be infinite there.
        first = np.where(above > _ROOM_FOR_ONE * steps, steps, -steps)
        second = np.where(
            (above > _ROOM_FOR_ONE * steps) & (below > _ROOM_FOR_ONE * steps), -first, 2 * first
        )
        self.offsets = [(inputs + offset) - inputs for offset in (first, second)]
        self.centre = utility(inputs[None])[0]
        axes = np.eye(self.size)[self.free]
        self.rises = [self._rises(axes, offset) for offset in self.offsets]

    def _rises(self, directions: Array, offset: Array) -> Array:
        each = max(self.scenarios, offset.size)
        parts = [
            np.broadcast_to(
                self.utility(self.inputs + directions[own, None, None] * offset) - self.centre,
                (len(directions[own]), *np.broadcast_shapes(self.centre.shape, offset.shape[:2])),
            )
            for own in chunks(len(directions), each)
        ]
        return np.moveaxis(parts[0] if len(parts) == 1 else np.concatenate(parts), 0, -1)

    def _secants(self) -> tuple[Array, Array, Array, Array]:
        a, b = (offset[..., self.free] for offset in self.offsets)
        return a, b, self.rises[0] / a, self.rises[1] / b

    def slope(self) -> Array:
        a, b, first, second = self._secants()
        own = (first * b - second * a) / (b - a)
        if not np.isfinite(own).all():
            # Ruin on one side leaves the other.
            own = np.where(np.isfinite(own), own, np.where(np.isfinite(first), first, second))
            own = np.where(np.isfinite(own), own, 0.0)
        if len(self.free) == self.size:
            return own
        slope = np.zeros((*own.shape[:2], self.size))
        slope[..., self.free] = own
        return slope

    def bend(self, weights: Array | None = None) -> Array:
        """Minus the Hessian in each scenario, or with `weights` their weighted sum."""
        a, b, first, second = self._secants()
        i, j = np.triu_indices(len(self.free), 1)
        entries = 2 * (first - second) / (b - a)
        if len(i):
            axes = np.eye(self.size)[self.free]
            joint = self._rises(axes[i] + axes[j], self.offsets[0])
            cross = (self.rises[0][..., i] + self.rises[0][..., j] - joint) / (
                a[..., i] * a[..., j]
            )
            entries = np.concatenate([entries, cross], -1)
        entries = np.where(np.isfinite(entries), entries, 0.0)
        if weights is not None:
            entries = (weights[..., None] * entries).sum((0, 1))
        rows, columns = np.r_[self.free, self.free[i]], np.r_[self.free, self.free[j]]
        bend = np.zeros((*entries.shape[:-1], self.size, self.size))
        bend[..., rows, columns] = bend[..., columns, rows] = entries
        return bend
