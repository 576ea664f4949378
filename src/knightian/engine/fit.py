"""The best rule on one plan's points."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from knightian.backend import Array
from knightian.engine import grids, keeping, safety, signals
from knightian.engine.job import Job
from knightian.integration.plan import Plan
from knightian.memo import Slot
from knightian.model.rules import Linear, Rule
from knightian.objective.forms import NO_PARAMETERS, Coefficients, Form, Free, Given, Parametric
from knightian.objective.objective import Objective
from knightian.objective.progress import OutOfTime, Progress
from knightian.results.method import Ending
from knightian.rules.coded import Coded
from knightian.rules.policies import Carried, Constant, Curve, Lookup, Policy
from knightian.solvers.found import Found
from knightian.solvers.maximise import maximise
from knightian.solvers.newton import EscapeError

# One fit may move an unbounded action to this many times its size, and then the points follow.
_FENCE = 1e3

_FORM = Slot[None, Free]()


@dataclass(frozen=True)
class Fit:
    objective: Objective
    found: Found
    policy: Policy
    # How much better it is than the starting rule, on those points.
    promised: float = np.inf
    tabulation: grids.Tabulation | None = None

    def gap(self) -> float | None:
        bound = self.found.bound()
        return None if bound is None else max(bound - self.value, 0.0)

    @property
    def ending(self) -> Ending:
        return "stalled" if self.found.stalled else "finished"

    @property
    def value(self) -> float:
        known = self.found.value
        return self.objective.value(self.found.params) if known is None else known

    def shortened(self) -> Iterable[Policy]:
        return () if self.tabulation is None else self.tabulation.shortened()

    def as_returned(self) -> "Fit":
        """With the value of the rule itself, as `evaluate` finds it, and not that of the form which
        stood in for it. A solver that saves this pass over large data has valued that very rule."""
        if self.found.value is not None and type(self.objective.form) is Free:
            return self
        own = self.objective
        value = Objective(own.plan, Given(self.policy), own.doubts, own.workers).value(
            NO_PARAMETERS
        )
        return replace(self, found=self.found._replace(value=value))


def _form(job: Job, plan: Plan, previous: Fit | None, hint: Policy | None) -> tuple[Form, Array]:
    """The form to fit, and where to start."""
    problem, space = job.problem, job.problem.payoff.space
    rule = problem.rule
    if isinstance(rule, Rule):
        own = hint.source if isinstance(hint, Carried) else hint
        known = own.params if isinstance(own, Coded) else None
        params = rule.start if known is None or known.shape != rule.start.shape else known
        coded = Coded(space, keeping.bound_rule(problem, rule), params)
        return Parametric(coded), np.reshape(params, (1, -1))
    if isinstance(rule, Linear) and problem.observed:
        if previous is not None:
            return previous.objective.form, previous.found.params
        form = Coefficients(space, signals.basis(job, plan, rule))
        return form, form.constant(space.centre)
    cells = signals.cells(job, plan)
    start = (hint or Constant(space, space.centre)).actions(
        {} if cells is None else cells.columns(), 1
    )
    # One form for every solve on these points, so that what its blocks have worked out is kept.
    free = _FORM.made(plan.memo, None, lambda: Free(space, cells))
    return free, space.repair(np.broadcast_to(start, (free.count, space.size)))


def fit_rule(
    job: Job, plan: Plan, previous: Fit | None, hint: Policy | None, near: bool = False
) -> Fit:
    """`previous` is a fit on other points. With `near`, stay where the sample can vouch for V."""
    form, start = _form(job, plan, previous, hint)
    objective = Objective(plan, form, job.doubts, job.workers)
    if near:
        objective = objective.trusted_near(start)
    if not plan.recipe.exact and isinstance(form, Free) and form.cells is None:
        # Points that stop short of the tails can make a bounded problem look unbounded.
        objective = objective.fenced(_FENCE * max(np.abs(start).max(), form.space.width.max()))
    progress = job.workers.progress
    progress.restart()
    try:
        found = maximise(objective, start, warm=previous is not None)
    except EscapeError as escape:
        found = Found(escape.args[0], stalled=True)
    except OutOfTime:
        met = [form.space.repair(own) for own in progress.candidates(start.shape)]
        with job.workers.watching(Progress()):
            progress.fitted = form.policy(max([*met, start], key=objective.value))
        raise
    if previous and objective.value(found.params) < objective.value(start):
        # A solver that rounds corners ends near a sharp top, and the start may be nearer.
        found = found._replace(params=start, value=None)
    progress.fitted = form.policy(found.params)
    policy, table = form.policy(found.params), None
    safety.check(job, policy)
    if type(policy) is Lookup and (moved := safety.drawn_back(job, policy)) is not None:
        found, policy = Found(moved.table, found.bound, stalled=found.stalled), moved
    if isinstance(policy, Curve) and objective.value(found.params) > -np.inf:
        table = grids.Tabulation.of(objective, found.params, policy)
        policy = table.trimmed()
    promised = objective.value(found.params) - objective.value(start) if previous else np.inf
    return Fit(objective, found, policy, promised, table)
