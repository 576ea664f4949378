"""Solve on the points in hand, value the answer on points of its own, and go round again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.engine import signals
from knightian.engine.job import Job, Valued
from knightian.errors import BreakdownError, ConvergenceError
from knightian.integration.plan import Plan, Recipe
from knightian.model.policies import Coded, Constant, Curve, Policy
from knightian.model.rules import Linear, Rule
from knightian.objective.forms import Featured, Form, Free, Parametric
from knightian.objective.objective import Objective
from knightian.solvers.maximise import Found, maximise

_MOST_ROUNDS = 30
# Up to this many options are each valued on their own points.
_FEW_OPTIONS = 24


@dataclass(frozen=True)
class Fit:
    """The best rule on one plan's points."""

    objective: Objective
    found: Found
    policy: Policy
    # How much better it is than the starting rule, on those points.
    promised: float = np.inf
    tabulation: signals.Tabulation | None = None


@dataclass(frozen=True)
class Answer:
    """`valued` is `None` where the fit's points are exact, so that it needs no second look."""

    policy: Policy
    fit: Fit | None
    valued: Valued | None
    gap: Callable[[], float | None]


def _form(
    job: Job, plan: Plan, previous: Fit | None, hint: Policy | None
) -> tuple[Form, Array, bool]:
    """The form to fit, where to start, and whether that is an earlier answer."""
    problem, space = job.problem, job.problem.payoff.space
    rule = problem.rule
    if isinstance(rule, Rule):
        start = (
            hint
            if isinstance(hint, Coded) and hint.params is not None
            else Coded(space, rule.bind(problem.observed), rule.start)
        )
        return Parametric(start), np.reshape(start.params, (1, -1)), start is hint
    if isinstance(rule, Linear) and problem.observed:
        if previous is not None:
            return previous.objective.form, previous.found.params, True
        form = Featured(space, signals.basis(job, plan, rule.knots))
        return form, form.constant(space.centre), False
    cells = signals.cells(job, plan)
    start = (hint or Constant(space, space.centre)).actions(
        {} if cells is None else cells.columns(), 1
    )
    free = Free(space, cells)
    return free, space.repair(np.broadcast_to(start, (free.count, space.size))), hint is not None


def _fit(
    job: Job, plan: Plan, previous: Fit | None, hint: Policy | None, near: bool = False
) -> Fit:
    form, start, warm = _form(job, plan, previous, hint)
    objective = Objective(plan, form, job.doubts, job.workers)
    if near:
        objective.trust_near(start)
    found = maximise(objective, start, warm)
    policy, table = form.policy(found.params), None
    if isinstance(policy, Curve) and objective.value(found.params) > -np.inf:
        table = signals.Tabulation.of(objective, found.params, policy)
        policy = table.trimmed()
    promised = objective.value(found.params) - objective.value(start) if previous else np.inf
    return Fit(objective, found, policy, promised, table)


def _gap(fit: Fit) -> float | None:
    bound = fit.found.bound()
    return None if bound is None else max(bound - fit.objective.value(fit.found.params), 0.0)


def best_rule(job: Job, hint: Policy | None = None) -> Answer:
    """`hint` is the answer to a problem like this one."""
    problem, recipe = job.problem, job.recipe
    space, continuous = problem.payoff.space, signals.continuous(job)
    anchor = hint or Constant(space, space.centre)
    if recipe.exact:
        fit = _fit(job, job.plan(replace(recipe, anchors=(anchor,))), None, hint)
        if fit.objective.value(fit.found.params) == -np.inf:
            job.value(fit.policy, recipe)
        return Answer(fit.policy, fit, None, lambda: _gap(fit))
    options = space.options(_FEW_OPTIONS)
    if (
        options is not None
        and not problem.observed
        and problem.rule is None
        and not recipe.simulates
    ):
        best = _best_of(job, (Constant(space, option) for option in options))
        return Answer(best.policy, None, job.accepted(best), lambda: 0.0)
    return _Loop(job, continuous).run(anchor, hint)


def _best_of(
    job: Job, policies: Iterator[Policy], failure: BreakdownError | None = None, first: bool = False
) -> Valued:
    """A decision worth −∞ is only a bad decision, unless they all are."""
    valued = []
    for policy in policies:
        try:
            valued.append(job.value(policy, job.recipe, grow=not first))
        except BreakdownError as error:
            failure = failure or error
        if valued and first:
            break
    if not valued:
        raise BreakdownError(f"Every decision that was tried breaks down. {failure}") from None
    return max(valued, key=lambda each: each.value)


class _Loop:
    def __init__(self, job: Job, continuous: list[signals.Signal]) -> None:
        self.job, self.continuous, self.recipe = job, continuous, job.recipe
        self.axes: tuple[signals.Axis, ...] = ()

    def _plan(self, recipe: Recipe, known: Plan | None = None) -> Plan:
        """The points to fit on. `known` is a plan for the same decision, without cells."""
        if not self.continuous:
            return (
                known if known is not None and len(recipe.anchors) == 1 else self.job.plan(recipe)
            )
        self.axes = signals.grid(
            self.job, known or self.job.plan(recipe), self.continuous, self.axes
        )
        # The rule is a staircase on these cells, so v(θ) ripples far above the tolerance.
        tolerance = max(recipe.tolerance, 1e-5 if len(self.axes) == 1 else 1e-3)
        plan = self.job.plan(replace(recipe, axes=self.axes, tolerance=tolerance, checked=False))
        return plan

    def run(self, anchor: Policy, hint: Policy | None) -> Answer:
        job = self.job
        rough = replace(
            self.recipe, anchors=(anchor,), doubts=(TRUST, TRUST), strict=False, tolerance=1e-4
        )
        # Sobol points vouch only for decisions whose worst case they reach, so those start small.
        aimed = (
            job.sampled
            and not job.recipe.simulates
            and not any(d.operator().kernel.reaches_worst for d in job.doubts)
        )
        try:
            fit = _fit(job, self._plan(rough), None, hint)
            policy = fit.policy
        except ConvergenceError:
            # A grid that stops short of the tails can make a bounded problem look unbounded.
            fit, policy = None, anchor
        best = self._steer(policy, None, grow=False)
        best_fit = fit if best.policy is policy else None
        others: list[Policy] = []
        idle, final = 0, not job.sampled
        for number in range(1, _MOST_ROUNDS):
            self.recipe = replace(best.plan.recipe, seed=(job.seed, number))
            recipe = replace(best.plan.recipe, anchors=(best.policy, *others[-2:]))
            fit = _fit(
                job,
                self._plan(recipe, best.plan),
                best_fit or fit,
                best.policy,
                aimed and not self.continuous,
            )
            allowed, strayed = job.allowed(best), bool(fit.objective.strays)
            if job.sampled:
                # Noise cannot rank two close rules, so the one fitted on more points stands.
                done, final = final and not strayed, final or not strayed
                best, best_fit = self._steer(fit.policy, best, grow=final), fit
                if done:
                    break
                continue
            valued = self._steer(fit.policy, best, grow=True)
            gain = valued.value - best.value
            if gain > -1e-3 * allowed:
                others = [*others, best.policy] if others or job.doubts_corner else []
                best, best_fit = valued, fit if valued.policy is fit.policy else best_fit
            else:
                others.append(valued.policy)
            idle = 0 if gain > allowed else idle + 1
            if fit.tabulation is not None:
                self.axes = fit.tabulation.refined()
                if (
                    (idle >= 1 + bool(job.problem.payoff.space.integer.any())
                    and fit.promised <= 100 * allowed)
                    or idle >= 3
                ):
                    break
            elif fit.promised <= 0.1 * allowed or idle >= 3:
                best_fit = best_fit or fit
                break
        else:
            raise ConvergenceError(
                f"The best decision was still moving after {_MOST_ROUNDS} rounds of refining the "
                "integrals, so the problem may be unbounded. Bound the actions, or raise tolerance."
            )
        if fit.objective.proof.kinks and not job.sampled:
            best = self._polish(best, fit)
        chosen = best_fit
        return Answer(
            best.policy,
            chosen,
            job.accepted(best),
            lambda: None if chosen is None or self.continuous else _gap(chosen),
        )

    def _steer(self, policy: Policy, safe: Valued | None, grow: bool) -> Valued:
        """The decision's value or, if that is −∞, that of one on the way to it from a safe one."""
        job, space = self.job, self.job.problem.payoff.space
        try:
            return job.value(policy, self.recipe, grow)
        except BreakdownError as error:
            failure = error
        if safe is None:
            unit = np.random.default_rng(0).random((8, space.size))
            corners = np.where(
                np.isfinite([space.low, space.high]), [space.low, space.high], space.centre
            )
            points = space.options(_FEW_OPTIONS)
            if points is None:
                points = np.vstack(
                    [
                        space.repair(np.vstack([np.zeros(space.size), space.centre, corners])),
                        space.scatter(unit),
                    ]
                )
                points = np.vstack(
                    [
                        points,
                        space.repair(np.diag(space.width) + space.low.clip(-1e300))[
                            : 30 * bool(len(space.matrix))
                        ],
                    ]
                )
            return _best_of(job, (Constant(space, point) for point in points), failure, first=True)
        for share in (0.5, 0.2, 0.03, 1e-3, 1e-6):
            if (between := policy.toward(safe.policy, 1 - share)) is None:
                break
            try:
                return job.value(between, self.recipe, grow)
            except BreakdownError:
                continue
        return self._without_ruinous(policy, safe, grow)

    def _without_ruinous(self, policy: Policy, safe: Valued, grow: bool) -> Valued:
        """Solve again without the coordinates or options that break down on their own."""
        return safe

    def _polish(self, best: Valued, fit: Fit) -> Valued:
        """Fixed points turn a jump into a sawtooth and a kink into a polygon. With few actions,
        finish on values that are each integrated afresh."""
        from scipy.optimize import minimize, minimize_scalar

        job, policy, space = self.job, best.policy, self.job.problem.payoff.space
        free = np.flatnonzero(~space.integer & (space.high > space.low))
        small = fit.objective.scenarios < (2e5 if fit.objective.proof.jumps else 5e3)
        if (
            not isinstance(policy, Constant)
            or not 0 < len(free) <= 3
            or not small
            or job.problem.layers.acted
        ):
            return best
        recipe = replace(self.recipe, tolerance=self.recipe.tolerance / 100, checked=False)
        length = np.where(
            np.isfinite(space.high - space.low),
            np.minimum(space.width, 3 * np.abs(policy.action) + 0.03 * space.width),
            np.abs(policy.action) + 1e-3,
        )

        def moved(shift: Array) -> Policy:
            action = policy.action.copy()
            action[free] += shift * length[free]
            return Constant(space, space.repair(action))

        def loss(shift: Array) -> float:
            try:
                return -job.value(moved(shift), recipe).value
            except BreakdownError:
                return np.inf

        if len(free) == 1:
            shift = minimize_scalar(loss, bounds=(-0.03, 0.03), options={"xatol": 2e-6}).x
        else:
            options = {"initial_tr_radius": 0.02, "final_tr_radius": 1e-5, "maxfev": 60 * len(free)}
            shift = minimize(loss, np.zeros(len(free)), method="COBYQA", options=options).x
        return job.value(moved(shift), self.recipe) if loss(shift) < loss(0 * shift) else best
