"""An edge that has no formula, as a node that finds it by bisection."""

from dataclasses import dataclass

import numpy as np

from knightian.backend import Array
from knightian.trace.arrays import gather, join, reshaped
from knightian.trace.evaluation import Program
from knightian.trace.graph import Input, Node, make, ordered, substituted
from knightian.trace.operations import ZERO, Call

# In the inverse hyperbolic sine, these halvings take a root from within 1e12 to full precision.
_BISECTIONS = 60


@dataclass(frozen=True)
class Root:
    """The last value on the way from `safe` to `far` at which a margin is not negative."""

    margin: Node
    safe: float
    far: float

    @staticmethod
    def names(count: int) -> list[str]:
        """The margin's inputs: the number that is sought, and then so many that are given."""
        return [f"x{j}" for j in range(count + 1)]

    def __call__(self, *values: Array) -> Array:
        arrays, program = np.broadcast_arrays(*values), Program([self.margin])
        sought, *names = self.names(len(values))
        flat = np.stack([own.ravel() for own in arrays], -1, dtype=float)
        # A signal is repeated along any variable that is not observed.
        fresh = np.r_[True, (flat[1:] != flat[:-1]).any(-1)][: len(flat)]
        columns = dict(zip(names, flat[fresh].T, strict=True))
        good, bad = (np.full(fresh.sum(), np.arcsinh(end)) for end in (self.safe, self.far))
        for _ in range(_BISECTIONS):
            middle = good / 2 + bad / 2
            met = program(columns | {sought: np.sinh(middle)}, 1)[0] >= 0
            good, bad = np.where(met, middle, good), np.where(met, bad, middle)
        # The far end is kept exactly where it is safe, as a whole number needs.
        reached = program(columns | {sought: np.full(1, self.far)}, 1)[0] >= 0
        found: Array = np.where(reached, self.far, np.sinh(good))[np.cumsum(fresh) - 1]
        return found.reshape(arrays[0].shape)


def root(margin: Node, sought: Node, safe: float, far: float) -> Node:
    """Where the margin is zero in the input `sought`, as a graph of its other inputs."""
    others = [own for own in ordered([margin]) if isinstance(own.op, Input) and own is not sought]
    given = [gather(own, j) for own in others for j in range(own.size)] or [ZERO]
    inputs = (make(Input(name, (), "f")) for name in Root.names(len(given)))
    new = {sought: next(inputs)}
    for own in others:
        new[own] = reshaped(join([next(inputs) for _ in range(own.size)]), own.shape)
    return make(Call(Root(substituted(margin, new), safe, far)), *given)
