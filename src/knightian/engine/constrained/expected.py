"""How a decision stands against an `Expected`: each row is an integral under its own doubts."""

from functools import cached_property, partial

import numpy as np

from knightian.doubts import Nested
from knightian.engine.constrained import derived, scenarios
from knightian.engine.constrained.checks import MET, Check, Reading, example_of, plainly
from knightian.engine.job import Job
from knightian.errors import BreakdownError
from knightian.integration.points import IMPOSSIBLE
from knightian.integration.support import Support
from knightian.memo import Slot
from knightian.model.constraints import Expected
from knightian.model.functions import Function
from knightian.objective.accuracy import Assessment
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective
from knightian.rules.policies import Policy
from knightian.solvers.constrained.measures import CHANCE_ROUNDING
from knightian.trace.graph import Node
from knightian.trace.margins import is_truth

# With whole numbers, a strict comparison must hold by this much.
_STRICT = 1e-6

# Each row's job and margin.
_JOBS, _MARGINS = Slot[int, Job](), Slot[int, Function | None]()


class OnAverage(Check):
    """`Expected`. Each row has a job of its own, whose utility is the signed element."""

    def job_with(self, function: Function) -> Job:
        constraint = self.limit.constraint
        assert isinstance(constraint, Expected)
        return scenarios.job_for(
            self.job, function, constraint.ambiguity, constraint.misspecification
        )

    def row_job(self, row: int) -> Job:
        function = partial(derived.element, self.function, int(self.element[row]), self.sign[row])
        return _JOBS.made(self.memo, row, lambda: self.job_with(function()))

    @cached_property
    def _graph(self) -> Node | None:
        return derived.graph_of(self.function, example_of(self.job, relaxed=True))

    @cached_property
    def is_chance(self) -> bool:
        if self._graph is not None:
            return is_truth(self._graph)
        return np.asarray(plainly(self.job, self.function)).dtype == bool

    @cached_property
    def nearly_certain(self) -> float:
        """The worst chance of an event that fails only with a chance too small to count."""
        job = self.row_job(0)
        (outer, inner), layers, chance = job.doubts, job.problem.layers, 0.0
        taken = any(name in self.variables for own in layers.likelihood for name in own.names)
        for doubt in [inner] * taken + [outer] * bool(layers.prior):
            if isinstance(doubt, Nested) or not doubt.operator().kernel.reaches_worst:
                chance = 1.0
            else:
                rows = doubt.operator().rows(np.array([1.0, chance]), np.array([0.0, IMPOSSIBLE]))
                chance = float(rows.value[0])
        return chance if taken or layers.prior else 1.0

    @property
    def draws(self) -> int:
        """How many draws the function's variables rest on, or 0 if on none."""
        job = self.row_job(0)
        sources = Support(job.problem, job.recipe.pilot_run).ancestors(self.variables)
        return min((job.recipe.pilot_run.entries[v].width for v in sources if v.drawn), default=0)

    def margin(self, row: int) -> Function | None:
        """For a chance that must be high, by how much its event holds, and for one that must be
        low, by how much it fails."""

        def made() -> Function | None:
            if self._graph is None:
                return None
            step = _STRICT * self.job.problem.payoff.space.integer.any()
            own = derived.margin(
                self.function, self._graph, [*self.actions], self.sign[row] > 0, step
            )
            return own and derived.element(own, int(self.element[row]), 1.0)

        return _MARGINS.made(self.memo, row, made)

    def level(self, row: int, signed: float) -> float:
        """The chance that the margin is at least 0, from the row's value."""
        return float(signed + (self.sign[row] < 0))

    def assessed(self, row: int, policy: Policy, job: Job | None = None) -> Assessment:
        job = job or self.row_job(row)
        try:
            return job.value(policy, job.recipe).assessment
        except BreakdownError:
            return Assessment(-np.inf, 0.0)

    def read(self, policy: Policy) -> Reading:
        found = []
        for row in range(len(self.bound)):
            job = self.row_job(row)
            if job.recipe.exact and not job.problem.layers.acted:
                own = Objective(job.plan(job.recipe), Given(policy), job.doubts, job.workers)
                value = own.value(NO_PARAMETERS)
                unsure = self.equal[row] or -np.inf < value < self.bound[row]
                found.append(Assessment(value, own.scale(NO_PARAMETERS) if unsure else 0.0))
            else:
                found.append(self.assessed(row, policy))
        levels, sizes, errors = np.array([(a.value, a.scale, a.numerical) for a in found]).T
        allowed = CHANCE_ROUNDING if self.is_chance else MET * (sizes + np.abs(self.bound))
        return Reading(levels, allowed + np.where(self.equal, errors, 0), errors, {})
