"""Panels that end at a rule's thresholds, so that quadrature need not hunt for those jumps."""

import numpy as np

from knightian.backend import Array
from knightian.integration.charts import Chart, Panels
from knightian.integration.points import signal_of
from knightian.integration.tree import Tree
from knightian.model.laws import Density
from knightian.model.policies import Lookup

# A panel's end is a node, so it stops this far short of a threshold, on the chart, to lie on its
# own side. The mass left out is as small.
_GAP = 1e-12


class BrokenTree(Tree):
    """A tree whose panels are cut wherever the first decision changes its option."""

    def _thresholds(self, depth: int) -> Array:
        task, level = self.task, self.levels[depth]
        if not isinstance(task.policy, Lookup):
            return np.empty(0)
        return task.policy.thresholds(*signal_of(level.variable, level.coordinate))

    def _add_panels(
        self,
        depth: int,
        parents: Array,
        law: Density,
        earlier: list[Array],
        mapped: Chart,
        panels: Panels,
        outermost: Array,
    ) -> Array:
        if len(thresholds := self._thresholds(depth)) and not mapped.marginal.discrete:
            pieces, owner = _cut(panels, mapped.position(thresholds[None]))
            kept = np.stack(pieces[1:], -1) == np.stack(panels[1:], -1)[owner]
            panels, outermost = pieces, outermost[owner] & kept
        return super()._add_panels(depth, parents, law, earlier, mapped, panels, outermost)


def _cut(panels: Panels, places: Array) -> tuple[Panels, Array]:
    """The panels cut at each row's increasing `places`, and the panel that each piece is from."""
    low, high, places = panels.low[:, None], panels.high[:, None], places[panels.row]
    inside = (places > low - _GAP) & (places < high + _GAP)
    always = np.ones(low.shape, bool)
    starts = np.hstack([low, places + _GAP])[np.hstack([always, inside])]
    ends = np.hstack([places - _GAP, high])[np.hstack([inside, always])]
    owner = np.repeat(np.arange(len(low)), inside.sum(-1) + 1)
    real = ends > starts
    return Panels(panels.row[owner[real]], starts[real], ends[real]), owner[real]
