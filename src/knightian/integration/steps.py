"""The steps of the walk over a problem's variables: one for each level that brings in any."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from knightian.doubts import TRUST, Doubt
from knightian.integration.pilot_run import Method, PilotRun
from knightian.model.levels import Stage
from knightian.model.variables import Variable

# The independent sets of points in the outermost sampled step, and in any other. Each set has at
# least two points.
REPLICATES, _INNER_REPLICATES = 16, 2
# Splines in up to this many numbers can follow any smooth function of them.
_MOST_REGRESSED = 2
# The shares of quadrature's tolerance for the prior, and for a likelihood inside its integral.
_SHARES = 0.6, 0.4


class Step(NamedTuple):
    """Attributes:
    level: its place among its layer's levels.
    doubt: the one whose worst case its points must resolve.
    size: about how many points it has for each of those outside it.
    draws, replicates: for a sampled step.
    share: its share of the tolerance, for quadrature.
    deep: whether it is sampled within another sampled step of its layer.
    """

    layer: int
    level: int
    variables: tuple[Variable, ...]
    closed: bool
    doubt: Doubt
    method: Method = "sum"
    size: float = 1.0
    draws: int = 0
    replicates: int = 0
    share: float = 1.0
    deep: bool = False


def place_name(layer: int, level: int) -> str:
    """The hidden column that numbers a layer's points as far as this level."""
    return f"_level{layer}.{level}"


def halves_name(layer: int, deep: bool) -> str:
    """The hidden column that is 0 or 1 in half of each of a layer's samples, and else −1."""
    return f"_half{layer}{'deep' * deep}"


def pooled(stages: list[Stage], pilot_run: PilotRun) -> list[Stage]:
    """A simulator's draws are not placed, so drawing the trusted rest many times for each of them
    buys nothing. If it has few numbers, the rest is drawn once beside it, and regressed on them."""
    if len(stages) < 2 or not stages[-1].level.doubt.trusting:
        return stages
    *outer, doubted, rest = stages
    size = sum(pilot_run.sample[name][:1].size for name in doubted.level.names)
    summed = all(pilot_run.entries[variable].kind == "table" for variable in rest.variables)
    if summed or size > _MOST_REGRESSED or not pilot_run.simulates(doubted.variables):
        return stages
    together = doubted._replace(variables=doubted.variables + rest.variables, closed=False)
    return [*outer, together, rest._replace(variables=())]


def steps_of(
    layers: Sequence[Sequence[Stage]],
    pilot_run: PilotRun,
    cells: dict[str, int],
    exacting: bool,
    draws: Sequence[int],
    deeper: int,
) -> list[Step]:
    """`draws` are those of each layer's first sampled step, and `deeper` those of any other."""
    steps = [
        Step(layer, i, stage.variables, stage.closed, _guiding(stages[i:]))
        for layer, stages in enumerate(layers)
        for i, stage in enumerate(stages)
        if stage.variables or not i
    ]
    counts = [pilot_run.points(step.variables, cells)[0] for step in steps]
    totals = [
        math.prod(n for n, own in zip(counts, steps, strict=True) if own.layer == step.layer)
        for step in steps
    ]
    methods = pilot_run.methods([step.variables for step in steps], totals, cells, exacting)
    summed = all(how == "sum" for own, how in zip(steps, methods, strict=True) if not own.layer)
    found = []
    for i, (step, method) in enumerate(zip(steps, methods, strict=True)):
        alike = [
            j for j, own in enumerate(steps) if own.layer == step.layer and methods[j] == method
        ]
        share = (1 if summed else _SHARES[step.layer]) / len(alike)
        step = step._replace(method=method, size=counts[i], share=share)
        if method == "sample":
            replicates = _INNER_REPLICATES if "sample" in methods[:i] else REPLICATES
            own = max(deeper if i > alike[0] else draws[step.layer], 2 * replicates)
            placed = math.prod(cells.get(name, 1) for v in step.variables for name in v.names)
            step = step._replace(
                size=float(own * placed), draws=own, replicates=replicates, deep=i > alike[0]
            )
        found.append(step)
    return found


def _guiding(stages: Sequence[Stage]) -> Doubt:
    """The first stage's doubt. If a table spans several, the first doubt of any of them bends all
    of it, which takes the points at least as far as they need to go."""
    if stages[0].closed:
        return stages[0].level.doubt
    for i, stage in enumerate(stages):
        if i and stage.variables:
            break
        if not stage.level.doubt.trusting:
            return stage.level.doubt.lead
    return TRUST
