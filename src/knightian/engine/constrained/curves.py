"""Keeps a curve in continuous signals within an `Always` that changes with them.

A fit gives each cell one action, and the rule is a curve through those. So each scenario's bound is
shifted by what the last curve did there beside its cell's action, which is a defect correction.
What the curve then still misses is added around the cells where it does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knightian.backend import Array, Selection
from knightian.engine.constrained.always import Everywhere
from knightian.model.functions import Columns
from knightian.rules.policies import Curve, Lookup, Policy
from knightian.rules.signals import Axis
from knightian.rules.staged import Stage, Staged

# A cubic spline at one point rests on this many cells.
_SPAN = 5
# A miss is made up this many times over, since the next worst point is seldom far behind.
_CAUTION = 1.5


def _stepped(policy: Policy) -> Policy:
    """The rule as it was fitted, with one action to a cell."""
    if isinstance(policy, Staged):
        stages = tuple(Stage(sees, _stepped(own)) for sees, own in policy.stages)
        return replace(policy, stages=stages, recourse=None)
    return Lookup(policy.space, policy.cells, policy.table) if type(policy) is Curve else policy


class Correction:
    def __init__(self, check: Everywhere, axes: Sequence[Axis]) -> None:
        self.check, self.axes = check, axes
        self.policy: Policy | None = None
        self.cushions = np.zeros((len(check.bound), *(len(axis.centres) for axis in axes)))

    def _cells(self, columns: Columns) -> tuple[Array, ...]:
        return tuple(
            np.searchsorted(axis.edges[1:-1], axis.number(columns, 1)) for axis in self.axes
        )

    def follow(self, policy: Policy) -> None:
        self.policy = replace(policy, recourse=None) if isinstance(policy, Staged) else policy

    def shift(self, columns: Columns) -> Array:
        """For each row in each of these scenarios."""
        index: tuple[Selection, ...] = slice(None), *self._cells(columns)
        found = self.cushions[index]
        if self.policy is None:
            return found
        steps, curve = (
            self.check.levels(own, columns) for own in (_stepped(self.policy), self.policy)
        )
        return found + np.nan_to_num(steps - curve, posinf=0, neginf=0)

    def mend(self, policy: Policy, columns: Columns) -> None:
        """Allow for what this rule misses in these scenarios."""
        from scipy.ndimage import maximum_filter

        short = self.check.bound[:, None] - self.check.levels(policy, columns)
        missed = np.zeros(self.cushions.shape)
        rows = np.arange(len(short))[:, None]
        np.maximum.at(missed, (rows, *self._cells(columns)), np.nan_to_num(short, posinf=0))
        self.cushions += _CAUTION * maximum_filter(missed, (1, *[_SPAN] * len(self.axes)))
