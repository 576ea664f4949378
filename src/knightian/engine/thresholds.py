"""Moves the thresholds of a rule in one continuous signal to where its options tie.

A fit on cells says which options follow which. Newton's method then finds the roots, with the
prior's corners rounded less and less, and an option that beats its neighbours somewhere is let in.
"""

from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.engine.fit import Fit
from knightian.engine.grids import Tabulation
from knightian.engine.job import Job
from knightian.engine.ties import Layout, Ties, is_of_prior
from knightian.integration.plan import Plan
from knightian.memo import Memo
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.rules.policies import Curve, Lookup
from knightian.rules.staircase import Staircase
from knightian.solvers.found import Found

# Each threshold adds a panel for every group. Past this many cells, steps are finer than the value
# can tell, and the fit's own cells stand.
_MOST_CELLS = 20_000
_MOST_THRESHOLDS = 400
# The scenarios that one search may visit in all: a few seconds' worth.
_WORK = 6e7
# About this many panels lie under those of the thresholds.
_PANELS = 32
# The roundings, as shares of the utility's scale. A root is off by about as much as the last.
_FLOORS = (2e-2, 2e-3, 2e-4, 2e-5, 2e-6)
# A step shorter than this share of the grid's spacing ends the search, or with more rounding
# still to be taken off, one that is this many times the floor's share.
_SETTLED, _SETTLED_EARLY = 1e-7, 0.1
_MOST_STEPS, _MOST_ADMISSIONS = 100, 8
# A new option must gain this share of the scale for each unit of its cell's weight.
_LEAST_GAIN = 1e-5
# In a cell with less weight, the edge of the prior's grid bends the best option.
_LEAST_MASS = 1e-9
# V on two sets of nodes may differ by this share of the scale for no other reason.
_NOISE = 1e-6
# Up to this many options are all offered to every cell. Of more, only the neighbours are.
_FEW_OPTIONS = 24
# A trust region grows more slowly than it is halved, so that a cycle still closes in.
_GROWTH = 1.5


def placed(job: Job, fit: Fit) -> Fit | None:
    """The fit with its thresholds at the ties, if it is a rule that has thresholds."""
    policy = fit.policy
    if not (
        isinstance(policy, Curve)
        and len(policy.cells.axes) == 1
        and policy.space.integer.all()
        and fit.value > -np.inf
        and not fit.objective.nested
    ):
        return None
    stairs, search = Staircase.of(policy.cells, policy.table), _Search(job, fit)
    return search.run(stairs) if search.affords(stairs) else None


class _Search:
    def __init__(self, job: Job, fit: Fit) -> None:
        objective, cells = fit.objective, fit.objective.form.cells
        assert cells is not None
        self.job, self.fit, self.space = job, fit, objective.space
        (axis,) = cells.axes
        count = len(axis.centres)
        chosen = np.linspace(0, count, min(_PANELS, count) + 1).round().astype(np.intp)
        self.grid = replace(cells, axes=(replace(axis, edges=axis.edges[chosen]),))
        self.ends = float(axis.edges[0]), float(axis.edges[-1])
        self.unit = objective.scale(fit.found.params) or 1.0
        self.of_prior, self.work = is_of_prior(objective), _WORK
        self.plan: Plan | None = None

    def affords(self, stairs: Staircase) -> bool:
        return (
            len(stairs.steps) <= _MOST_THRESHOLDS
            and Layout(stairs, self.grid).cells.count <= _MOST_CELLS
        )

    def _ties(self, stairs: Staircase, floor: float) -> Ties:
        """The prior keeps its points while it can, so that the roots move smoothly."""
        job, layout = self.job, Layout(stairs, self.grid)
        anchors = (Lookup(self.space, layout.cells, own) for own in (layout.table, layout.flipped))
        recipe = replace(
            self.fit.objective.plan.recipe,
            anchors=tuple(anchors),
            axes=layout.cells.axes,
            doubts=job.doubts,
        )
        if self.plan is None or self.of_prior or recipe.methods != self.plan.recipe.methods:
            self.plan = job.plan(recipe)
        else:
            self.plan = replace(self.plan, recipe=recipe, memo=Memo())
        objective = Objective(self.plan, Free(self.space, layout.cells), job.doubts, job.workers)
        ties = Ties(objective, layout, floor)
        self.work -= objective.scenarios
        return ties

    def _floors(self) -> list[float]:
        """A small ξ is as sharp as a corner, so it is approached in the same way."""
        doubt = self.job.doubts[0]
        if self.of_prior or doubt.trusting:
            return [0.0]
        if not (doubt.smooth and doubt.xi):
            return [share * self.unit for share in _FLOORS]
        return [*(share * self.unit for share in _FLOORS if share * self.unit > doubt.xi), 0.0]

    def _solve(self, stairs: Staircase, floor: float, settled: float) -> tuple[Ties, bool]:
        """Newton's method for the roots, and whether it reached them.

        A rare threshold does not show in V, so each has a trust region that goes by its own slope:
        it shrinks when that changes sign without dying down, as a bracket would.
        """
        ties = self._ties(stairs, floor)
        radius, last = ties.layout.spacing / 2, np.zeros(len(stairs.steps))
        for _ in range(_MOST_STEPS):
            if not len(last):
                return ties, True
            step = _step(*ties.model(), radius)
            overshot = (step * last < 0) & (np.abs(step) > np.abs(last) / 2)
            radius = np.where(overshot, np.abs(last) / 2, radius)
            step = np.clip(step, -radius, radius)
            if (np.abs(step) <= settled * ties.layout.spacing).all():
                return ties, True
            if self.work <= 0:
                break
            moved = stairs.moved(step, *self.ends)
            following = self._ties(moved, floor)
            if following.rows.value[0] == -np.inf:
                radius = np.abs(step) / 2
                continue
            ties = following
            if moved.same_runs(stairs):
                onward = (step * last > 0) & (np.abs(step) > radius / 2)
                radius = np.where(onward, np.minimum(_GROWTH * radius, ties.layout.spacing), radius)
                last = step
            else:
                radius, last = ties.layout.spacing / 2, np.zeros(len(moved.steps))
            stairs = moved
        return ties, False

    def _admit(self, ties: Ties) -> Staircase:
        """The rule in which each node takes any option that does clearly better there."""
        space, layout, objective = self.space, ties.layout, ties.objective
        table, options = layout.table, space.options(_FEW_OPTIONS)
        if options is None:
            moves = np.vstack([np.eye(space.size), -np.eye(space.size)])[:, None]
            offers = space.repair(np.vstack([table + moves, [(table + layout.flipped) / 2]]))
        else:
            offers = np.broadcast_to(options[:, None], (len(options), *table.shape))
        gains = np.nan_to_num([ties.gains(offer)[0] for offer in offers], nan=-np.inf)
        mass = Tabulation.of(objective, table, Curve(space, layout.cells, table)).mass.ravel()
        better = (gains.max(0) > _LEAST_GAIN * self.unit * mass) & (mass > _LEAST_MASS)
        best = offers[gains.argmax(0), np.arange(len(table))]
        return Staircase.of(layout.cells, np.where(better[:, None], best, table))

    def run(self, stairs: Staircase) -> Fit | None:
        floors = self._floors()
        for floor in floors:
            last = floor == floors[-1]
            settled = _SETTLED if last else _SETTLED_EARLY * floor / self.unit
            ties, arrived = self._solve(stairs, floor, settled)
            for _ in range(_MOST_ADMISSIONS if last or floor == floors[0] else 0):
                stairs, wider = ties.layout.stairs, self._admit(ties)
                if wider.same_runs(stairs) or self.work <= 0 or not self.affords(wider):
                    break
                other, reached = self._solve(wider, floor, settled)
                if other.layout.stairs.same_runs(stairs) or not (
                    other.rows.value[0] >= ties.rows.value[0] - _NOISE * self.unit
                ):
                    break
                ties, arrived = other, reached
            stairs = ties.layout.stairs
            # Less rounding draws the worst case to fewer θ, which need points of their own.
            self.plan = None
        objective, table = ties.objective, ties.layout.table
        if objective.value(table) == -np.inf:
            return None
        saddle = (lambda: (objective.softened(floors[-1]), table)) if floors[-1] else None
        assert isinstance(self.fit.policy, Curve)
        return replace(
            self.fit,
            objective=objective,
            found=Found(table, saddle=saddle, stalled=not arrived),
            policy=stairs.curve(self.space, self.fit.policy.cells),
        )


def _step(slope: Array, fall: Array, across: Array, radius: Array) -> Array:
    """Newton's step, damped as Levenberg's is so that it keeps to about the radius."""
    own = np.maximum(np.abs(fall), np.abs(slope) / radius)
    # Thresholds differ in weight by many powers of ten, so each is put in its own units.
    size = np.sqrt(own + np.abs(np.diagonal(across)))
    size = np.where(size > 0, size, 1)
    matrix = (np.diag(own) + across) / size / size[:, None]
    return np.linalg.lstsq(matrix, slope / size)[0] / size
