"""Everything that fixes where a problem's points go."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Nested, Nesting
from knightian.integration import grouping
from knightian.integration.features import Features
from knightian.integration.pilot_run import Method, PilotRun
from knightian.integration.steps import Step, pooled, steps_of
from knightian.integration.transforms import MOST_PANELS
from knightian.memo import Slot
from knightian.model.functions import Columns, Function
from knightian.model.levels import Stage, stages_of
from knightian.model.problem import Problem
from knightian.rules.policies import Constant, PerRow, Policy
from knightian.rules.signals import Axis

_FEATURES = Slot[Hashable, Features]()

# A problem of this many scenarios, which cost little to value, starts with twice so many panels on
# each coordinate. Others get as many as keep that cost, in pairs, so that an edge is at the centre.
_CHEAP, _USUAL_PAIRS = 2e4, 5
# With fewer panels than this, the first nodes are too sparse to show where more are needed.
_FEWEST_PANELS = 6
# Candidates that are integrated side by side share that cost, and start with at most so many.
_ABREAST_PANELS = 24
# The effort for a caller that sets none, as `Recipe` describes it. Counts are powers of two, at
# which Sobol points are balanced, and fall with depth, since each level's multiply those outside
# it.
_TOLERANCE, _DRAWS, _DEEPER = 1e-6, (1024, 64), 16


class Guide(NamedTuple):
    """A variable whose mean under the worst case is wanted. It enters the utility that points are
    laid for, so that KL's worst case becomes the true one times about 1 + |variable|/`size`."""

    name: str
    size: Array
    xi: float
    utility: bool = True

    def __call__(self, u: Array, columns: Columns) -> Array:
        relative = (columns[self.name] / self.size).reshape(columns[self.name].shape[1], -1)
        # Where the variable overflows, the utility is still no ruin.
        length = np.minimum(np.hypot.reduce(relative, -1), np.finfo(float).max)
        lead = -self.xi * np.log1p(np.hypot(1, length))
        return lead + (u if self.utility else np.zeros(u.shape))


@dataclass(frozen=True, eq=False)
class Recipe:
    """The doubts, decisions, effort and seed from which the same points can be laid again.

    Attributes:
        anchors: the decisions whose worst cases the points must resolve. The first is the one
            that is checked for breakdown.
        tolerance: for quadrature.
        draws: for a sampled layer, the points of the prior and of the likelihood.
        axes: continuous signals to put on cells.
        strict: whether to follow the worst case into the far tails.
        checked: whether to probe beyond them for a breakdown as well.
        wide: how many spreads out quadrature must go, whatever it finds there.
        exacting: whether the tolerance is beyond the easy reach of Sobol points.
        levels: the doubts whose levels the points are laid in, even while `doubts` are trust.
        deeper: the points of a level that is sampled within another of its layer.
    """

    problem: Problem
    pilot_run: PilotRun
    doubts: tuple[Doubt, Doubt] = (TRUST, TRUST)
    anchors: tuple[Policy, ...] = ()
    tolerance: float = _TOLERANCE
    draws: tuple[int, int] = _DRAWS
    seed: tuple[int, ...] = (0,)
    axes: tuple[Axis, ...] = ()
    strict: bool = True
    checked: bool = True
    wide: float = 0.0
    exacting: bool = False
    levels: tuple[Doubt, Doubt] = (TRUST, TRUST)
    deeper: int = _DEEPER
    guide: Guide | None = None

    @cached_property
    def _cells(self) -> dict[str, int]:
        cells: dict[str, int] = {}
        for axis in self.axes:
            cells[axis.name] = cells.get(axis.name, 1) * len(axis.centres)
        return cells

    @cached_property
    def stages(self) -> list[list[Stage]]:
        stages = (stages_of(self.problem, i, doubt) for i, doubt in enumerate(self.levels))
        return [pooled(own, self.pilot_run) for own in stages]

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(
            self.stages, self.pilot_run, self._cells, self.exacting, self.draws, self.deeper
        )

    @cached_property
    def methods(self) -> list[Method]:
        """For each layer, the least exact way in which any of its levels is integrated."""
        ways: list[Method] = ["sample", "quadrature", "sum"]
        return [
            min((own.method for own in self.steps if own.layer == layer), key=ways.index)
            for layer in (0, 1)
        ]

    @property
    def estimates(self) -> bool:
        """Whether a level may need the mean given some columns whose values never repeat."""
        opened = (v for own in self.steps if not own.closed for v in own.variables)
        return any(self.pilot_run.entries[variable].kind != "table" for variable in opened)

    @property
    def multiplicity(self) -> float:
        """About how many points each of the `draws` is combined with."""
        return math.prod(step.size for step in self.steps if step.method != "sample" or step.deep)

    @property
    def signals(self) -> list[str]:
        """The columns that the anchors' actions depend on."""
        return [*self.problem.observed, *(name for own in self.anchors[:1] for name in own.reads)]

    @property
    def abreast(self) -> bool:
        """Whether each row has an action of its own."""
        return any(isinstance(own, PerRow) for own in self.anchors)

    @property
    def deep(self) -> int:
        """How many levels take `deeper` points."""
        return sum(step.deep for step in self.steps)

    def nesting(
        self, layer: int, columns: Columns, logp: Array, fineness: int = 1
    ) -> Nesting | None:
        """How a layer's points fall into its levels' groups, if it has any."""
        if not isinstance(self.levels[layer], Nested):
            return None
        stages = self.stages[layer]
        return grouping.nesting(self.problem, stages, self.pilot_run, columns, logp, fineness)

    @property
    def exact(self) -> bool:
        """Whether the points are the same for every decision and doubt."""
        return self.methods == ["sum", "sum"]

    @property
    def simulates(self) -> bool:
        return any(map(self.pilot_run.simulates, self.problem.layers.both))

    @property
    def batches(self) -> bool:
        """Whether all of the user's functions have so far run on many scenarios at once."""
        sources = [variable.source for variable in self.pilot_run.entries]
        functions = [f for f in [*sources, self.problem.payoff.utility] if isinstance(f, Function)]
        # A simulator that runs a draw at a time may be given too few at once for that to be noted.
        return not any(f.loops or ("rng" in f.names and not f.tried) for f in functions)

    def size(self, layer: int) -> float:
        """About how many points a layer has."""
        return math.prod(step.size for step in self.steps if step.layer == layer)

    @cached_property
    def panels(self) -> int:
        """Small problems start with many panels, so that a narrow feature is not stepped over."""
        free = sum(
            self.pilot_run.points(step.variables, self._cells)[1]
            for step in self.steps
            if step.method == "quadrature"
        )
        most = _ABREAST_PANELS if self.abreast else MOST_PANELS
        room = (_CHEAP / (self.size(0) * self.size(1))) ** (1 / max(free, 1))
        return int(np.clip(2 * round(_USUAL_PAIRS * room), _FEWEST_PANELS, most))

    @cached_property
    def features(self) -> Features | None:
        """What the graphs show under the first anchor. A sum has no use for it."""
        if self.exact or not self.anchors:
            return None
        read = partial(self._features_under, self.anchors[0])
        if all(self.problem.layers.both) or self.guide or self.axes or len(self.steps) > 2:
            return read()
        # A lone layer's survey does not depend on its draws, so it serves as they grow.
        return _FEATURES.latest(self.problem.cache, (self.anchors[0], *self.doubts), read)

    @cached_property
    def rival_features(self) -> list[Features]:
        """The same under the other anchors."""
        return [] if self.exact else [self._features_under(own) for own in self.anchors[1:]]

    def _features_under(self, policy: Policy) -> Features:
        entries, pilot = self.pilot_run.entries.items(), self.pilot_run.sample
        widths = {variable: 1 if entry.size else entry.width for variable, entry in entries}
        counts = [variable for variable, entry in entries if entry.kind == "count"]
        if isinstance(policy, PerRow):
            pilot = pilot | {policy.reads[0]: policy.example[None]}
        return Features(self.problem, pilot, widths, counts, policy)

    @property
    def central_features(self) -> Features | None:
        space = self.problem.payoff.space
        return replace(self, anchors=(Constant(space, space.centre),)).features
