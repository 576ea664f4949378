"""How far a staircase's options are from a tie at each of its thresholds.

The signal is integrated by Lobatto's rule on panels that end at the thresholds. So the worst case
is that of the rule itself, and there is a node on each side of every threshold.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knightian.backend import EMPTY, Array
from knightian.doubts import Operator, Rows
from knightian.integration.plan import Block
from knightian.objective import passes
from knightian.objective.forms import Form
from knightian.objective.objective import Objective
from knightian.rules.signals import Axis, Cells
from knightian.rules.staircase import Staircase

# Lobatto's five nodes on [0, 1], and where the cells that have their weights begin.
_NODES = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
_STARTS = np.cumsum([0, 9, 49, 64, 49]) / 180
# As shares of the grid's spacing: how near a threshold another panel may end, and how far from it
# the slope of the options' difference is read.
_CLEARANCE, _SPAN = 0.3, 0.2
# The difference is no line if its slopes on the two sides differ by this share of their mean.
_BENT = 1.0
# Where the worst case is indifferent, the baseline decides. It counts for this much.
_BASELINE_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class _Nodes(Axis):
    """Cells whose widths are a quadrature's weights, and which each hold one of its nodes."""

    nodes: Array

    @cached_property
    def centres(self) -> Array:
        return self.nodes


class Layout:
    """A staircase on nodes that suit it.

    Attributes:
        table: the action in each cell.
        flipped: the same, but with the action from across a threshold in the cells near it.
        spacing: the grid's own, at each threshold.
        probes: four cells for each threshold: well below, just below, just above, and well above.
    """

    def __init__(self, stairs: Staircase, grid: Cells) -> None:
        (axis,), steps = grid.axes, stairs.steps
        self.stairs = stairs
        at, edges = stairs.start[steps], axis.edges
        self.spacing = np.diff(edges)[np.searchsorted(edges[1:-1], at)]
        clear = (np.abs(edges[1:-1, None] - at) > _CLEARANCE * self.spacing).all(-1)
        ends = np.union1d(edges[np.r_[True, clear, True]], at)
        low, high = ends[:-1, None], ends[1:, None]
        inside = np.nextafter(low, high), np.nextafter(high, low)
        self.x = x = np.clip(low + (high - low) * _NODES, *inside).ravel()
        own = np.r_[(low + (high - low) * _STARTS).ravel(), ends[-1]]
        self.widths = np.diff(own)
        self.cells = replace(grid, axes=(_Nodes(axis.name, axis.component, own, x),))
        self.table = stairs.action[stairs.runs(x).ravel()]

        after = np.r_[stairs.start[1:], -np.inf][steps]
        reach = _SPAN * self.spacing
        # Thresholds of one group share out the cells between them.
        bottom = np.maximum(at - reach, (stairs.start[steps - 1] + at) / 2)
        top = np.minimum(at + reach, np.where(after > at, (after + at) / 2, np.inf))
        above = len(_NODES) * np.searchsorted(ends, at)
        first = np.minimum(np.searchsorted(x, bottom, "right"), above - 2)
        last = np.maximum(np.searchsorted(x, top) - 1, above + 1)
        self.probes = np.array([first, above - 1, above, last]) + len(x) * stairs.group[steps]
        self.flipped = self.table.copy()
        for run, (a, _, b, c) in zip(steps, self.probes.T, strict=True):
            self.flipped[a:b], self.flipped[b : c + 1] = stairs.action[run], stairs.action[run - 1]


def _effects(
    block: Block, form: Form, operator: Operator, params: Array, other: Array
) -> tuple[Array, Array]:
    """What each cell's action in `other` adds to each θ's value, to first order in the cell's
    weight: under the likelihood's worst case, and under its baseline."""
    here, u, rows = passes.tilted(block, form, operator, params)
    there, changed = next(passes.utilities(block, form, other[None]))

    def totals(at: Block, values: Array) -> Array:
        values, logp = np.broadcast_to(values, at.shape), at.points.logp
        plain = np.where(logp > -np.inf, np.exp(logp) * (values - rows.value), 0)
        tilted = operator.influence(rows, values, logp) if at.shape[1] > 1 else plain
        return np.array([form.design(at).rows(own, np.ones((1, 1, 1))) for own in (tilted, plain)])

    worst, baseline = totals(there, changed[0]) - totals(here, u)
    return worst, baseline


def _gains(
    block: Block,
    form: Form,
    operators: tuple[Operator, Operator],
    params: Array,
    other: Array,
    outer: Rows,
    probes: Array | None,
    logp: Array,
    weights: Array,
) -> tuple[Array, Array]:
    """What each cell's action in `other` adds to V, and to each θ's value in the cells `probes`.
    With no `probes` the signal is of the prior, so a whole θ changes hands at a threshold."""
    worst, baseline = _effects(block, form, operators[1], params, other)
    gains = _BASELINE_SHARE * np.exp(logp) @ baseline
    if probes is not None:
        return gains + weights @ worst, worst[:, probes]
    risks = passes.tilted(block, form, operators[1], params)[2].value
    moved = passes.risks(block, form, operators[1], other[None], False)[0, 0, :, None]
    before, after = (operators[0].influence(outer, v, logp[:, None]) for v in (risks, moved))
    shape = block.shape
    cells = form.design(block).mass((after - before) * np.exp(block.points.logp) + np.zeros(shape))
    return gains + cells, np.zeros((shape[0], 0))


class Ties:
    """The objective on a layout's nodes, with the prior's corners rounded at `floor`."""

    def __init__(self, objective: Objective, layout: Layout, floor: float) -> None:
        self.objective, self.layout = objective, layout
        self.coupled = not is_of_prior(objective)
        self.operators = objective.doubts[0].operator(floor), objective.operators[1]
        self.risks = objective.survey(layout.table).risks
        self.rows = self.operators[0].rows(self.risks, objective.plan.prior.logp)

    def gains(self, other: Array) -> tuple[Array, Array]:
        """`_gains`, for the cells on either side of each threshold."""
        objective, weights = self.objective, self.rows.weights
        parts = objective.workers.over(
            objective.plan,
            _gains,
            objective.form,
            self.operators,
            self.layout.table,
            other,
            self.rows._replace(weights=EMPTY),
            self.layout.probes[1:3].ravel() if self.coupled else None,
            each=lambda rows: (objective.plan.prior.logp[rows], weights[rows]),
        )
        return np.sum([own for own, _ in parts], 0), np.concatenate([own for _, own in parts])

    def model(self) -> tuple[Array, Array, Array]:
        """V's slope in each threshold, how fast that falls with the worst case held fixed, and
        the curvature that the prior's worst case adds by moving."""
        layout, logp = self.layout, self.objective.plan.prior.logp
        gains, effects = self.gains(layout.flipped)
        node = layout.probes % len(layout.x)
        # Raising a threshold gives the lower action to the cells above it.
        per_length = np.array([-1, -1, 1, 1])[:, None] / layout.widths[node]
        leads, x = gains[layout.probes] * per_length, layout.x[node]
        slope, fall = leads[1:3].mean(0), (leads[0] - leads[3]) / (x[3] - x[0])
        # Across a jump or a corner the outer probes give no slope, and only the sign is left.
        below, above = (leads[0] - slope) / (x[1] - x[0]), (slope - leads[3]) / (x[3] - x[2])
        fall = np.where(np.abs(below - above) > _BENT * np.abs(fall), 0, fall)
        # Beside ruin there is no tie to find.
        usable = np.isfinite(slope + fall)
        across = np.zeros((len(slope),) * 2)
        if self.coupled:
            rates = (effects.reshape(len(effects), 2, -1) * per_length[1:3]).mean(1)
            rates = np.where(np.isfinite(rates) & usable, rates, 0)
            curvature = self.operators[0].curvature(self.rows, self.risks, logp)
            across = (rates.T * curvature.diagonal) @ rates
            for factor, vector in curvature.corrections:
                across -= factor * np.outer(vector @ rates, vector @ rates)
        return np.where(usable, slope, 0), np.where(usable, fall, 0), across


def is_of_prior(objective: Objective) -> bool:
    """Whether the continuous signal is a variable of the prior."""
    (axis,), prior = objective.plan.recipe.axes, objective.plan.recipe.problem.layers.prior
    return any(axis.name in variable.names for variable in prior)
