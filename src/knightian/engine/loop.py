"""Solve on the points in hand, value the answer on points of its own, and go round again."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.engine import grids, safety, signals, thresholds
from knightian.engine.fit import Fit, fit_rule
from knightian.engine.job import Job, Valued
from knightian.engine.polish import follows_jumps, is_sawtooth, polish
from knightian.engine.refuges import FEW_OPTIONS, at_edge, is_ruined, own_starts, refuges
from knightian.errors import BreakdownError, ConvergenceError
from knightian.integration.plan import Plan
from knightian.integration.recipe import Recipe
from knightian.model.rules import Linear, Rule
from knightian.results.method import Ending
from knightian.rules.coded import Coded
from knightian.rules.policies import Additive, Constant, Policy
from knightian.rules.signals import Axis

_MOST_ROUNDS = 30
# After a breakdown, the points are carried out this many spreads, so that the solver sees it too.
WIDTHS = (4096.0, 1e7, 1e60)
# A scale is never less than about this share of the value, even if the utility is constant.
_ROUNDING_SCALE = 2e-8
# Each finer grid costs as much as all before it and adds a quarter as much, so a rule in a
# continuous signal is sought this many times less finely than it is valued.
_CELLS_SLACK = 15
# The first points only find a decision to lay better ones for.
_FIRST_TOLERANCE = 1e-4
# Shares of the way back from a ruinous decision to a safe one, the boldest first.
_BACKS = (0.5, 0.8, 0.97, 0.999)
# A sample is quadrupled at most so often for the fit's sake, which is 64 times the cost.
_ENLARGEMENTS = 3
# As shares of the error allowed: a gain that is not worth another fit, one that is not even worth
# valuing, and a loss at which the later fit still stands, since its points were better.
_NEGLIGIBLE, _NOTHING, _TIE = 0.1, 1e-4, 1e-3
# From this many scenarios on, a round is dear enough to skip where it can add little.
_DEAR = 1e5
# A rule on cells is settled once it promises only this many allowances. Finer grids are dear.
_CELLS_PROMISE = 10
# With jumps, gains and promises below these many allowances are taken for the teeth of fixed
# points. At the default tolerance they are 0.3% and 2% of the scale, near enough for the polish.
_SAWTOOTH_GAIN, _SAWTOOTH_PROMISE = 3e3, 2e4
# So many rounds without gain end the search, unless the fit still promises this share of the scale.
_MOST_IDLE, _MISLED = 3, 0.01


@dataclass(frozen=True)
class Answer:
    """`valued` is `None` where the fit's points are exact, so that it needs no second look.
    `hemmed` says that the decision lies on the edge of ruin, or may. `prices` works out the shadow
    prices of each constraint's rows."""

    policy: Policy
    fit: Fit | None
    valued: Valued | None
    gap: Callable[[], float | None]
    ending: Ending = "finished"
    hemmed: bool = False
    prices: Callable[[], list[Array]] | None = None

    @property
    def value(self) -> float:
        return self.valued.value if self.valued else self.fit.value if self.fit else np.nan


def best_rule(job: Job, hint: Policy | None = None) -> Answer:
    """`hint` is the answer to a problem like this one."""
    problem, recipe = job.problem, job.recipe
    space = problem.payoff.space
    anchor = hint or Constant(space, space.centre)
    if recipe.exact:
        fit = fit_rule(job, job.plan(replace(recipe, anchors=(anchor,))), None, hint).as_returned()
        if fit.value == -np.inf:
            for policy in chain([fit.policy], refuges(space)):
                safety.check(job, policy, tables=True)
            best_of(job, [fit.policy])
        return Answer(fit.policy, fit, None, fit.gap, fit.ending)
    options = space.options(FEW_OPTIONS)
    if options is not None and not problem.observed and not problem.rule and not recipe.simulates:
        best = best_of(job, (Constant(space, option) for option in options))
        return Answer(best.policy, None, job.accepted(best), lambda: 0.0)
    # No points can be laid for a decision that is ruined.
    safe = next(filter(job.hazards.spare, chain([anchor], refuges(space))), None)
    if safe is None or (isinstance(problem.rule, Rule) and is_ruined(job, safe)):
        safe = hint = next(filter(job.hazards.spare, own_starts(job)), None) or hint
    anchor = safe or anchor
    loop = _Loop(job)
    best, last = loop.begin(anchor, hint)
    if job.seeks_worst and (last is None or not follows_jumps(job, last)):
        return loop.exchange(best, last)
    best, last = (loop.sample if job.sampled else loop.refine)(best, last)
    if loop.continuous and isinstance(best.policy, Additive):
        # No table has held in the tails, and the line was only a first guess.
        return replace(best_rule(_linear(job), best.policy), fit=None, gap=lambda: None)
    gap = (lambda: None) if last is None or loop.continuous or is_sawtooth(job, last) else last.gap
    return Answer(best.policy, last, job.accepted(best), gap, last.ending if last else "finished")


def _linear(job: Job) -> Job:
    return replace(job, problem=job.problem.with_rule(Linear()))


def best_of(job: Job, policies: Iterable[Policy], failure: Exception | None = None) -> Valued:
    """A decision worth −∞ is only a bad decision, unless they all are. After a `failure`, the
    first that is not will do."""
    valued, searching = [], failure is not None
    for policy in policies:
        try:
            valued.append(job.value(policy, job.recipe, grow=not searching))
        except BreakdownError as error:
            failure = failure or error
        if valued and searching:
            break
    if not valued:
        raise BreakdownError(f"Every decision that was tried breaks down. {failure}") from None
    return max(valued, key=lambda each: each.value)


class _Loop:
    def __init__(self, job: Job) -> None:
        self.job, self.continuous = job, signals.continuous(job)
        self.axes: tuple[Axis, ...] = ()
        self.breakdowns = 0
        self.slack = _CELLS_SLACK if self.continuous and not job.sampled else 1
        self.interim = replace(job.recipe, tolerance=job.recipe.tolerance * self.slack)
        # Sobol points vouch only for decisions whose worst case they reach.
        self.near = job.sampled and not (
            job.recipe.simulates or job.reaches_worst or self.continuous
        )

    def _plan(self, recipe: Recipe, known: Plan | None = None) -> Plan:
        """The points to fit on. `known` is the plan on which the first anchor was valued."""
        job = self.job
        if self.continuous:
            self.axes = grids.grid(job, known or job.plan(recipe), self.continuous, self.axes)
            tolerance = grids.tolerance(recipe, self.axes)
            recipe = replace(recipe, axes=self.axes, tolerance=tolerance, checked=False)
        elif self.breakdowns and not job.sampled:
            wide = WIDTHS[min(self.breakdowns, len(WIDTHS)) - 1]
            recipe = replace(recipe, doubts=job.doubts, strict=False, wide=wide)
        elif known is not None and len(recipe.anchors) == 1:
            return known
        return job.plan(recipe)

    def begin(self, anchor: Policy, hint: Policy | None) -> tuple[Valued, Fit | None]:
        """A first decision whose value is finite, from points that suit the baseline."""
        job = self.job
        rough = replace(
            job.recipe,
            anchors=(anchor,),
            doubts=(TRUST, TRUST),
            strict=False,
            tolerance=_FIRST_TOLERANCE,
        )
        fit, failure = None, None
        # Points that stop short of the tails can make a bounded problem look unbounded.
        with suppress(ConvergenceError):
            fit = fit_rule(job, self._plan(rough), None, hint, self.near and hint is None)
        try:
            return job.value(fit.policy if fit else anchor, self.interim, grow=False), fit
        except BreakdownError as error:
            self.breakdowns, failure = 1, error

        def candidates() -> Iterable[Policy]:
            if job.problem.observed and fit is not None:
                yield from self._straight(rough)
                yield from fit.shortened()
                yield fit_rule(
                    job, self._plan(replace(rough, anchors=(fit.policy,))), fit, fit.policy
                ).policy
            if isinstance(anchor, Coded) and isinstance(job.problem.rule, Rule):
                yield from filter(None, [fit and at_edge(job, fit.policy, anchor), anchor])
            yield from refuges(job.problem.payoff.space)

        return best_of(job, candidates(), failure), None

    def _straight(self, rough: Recipe) -> Iterable[Policy]:
        """A `Linear` rule on these points. Beyond its grid a table can only guess, and in a tail
        the guess decides whether the value is finite."""
        if self.continuous:
            job = _linear(self.job)
            with suppress(ConvergenceError):
                plan = job.plan(replace(rough, problem=job.problem))
                yield fit_rule(job, plan, None, None).policy

    def _steer(self, fit: Fit, safe: Valued, recipe: Recipe, grow: bool = True) -> Valued:
        """The decision's value or, if that is −∞, that of one on the way to it from a safe one."""
        policy = fit.policy
        try:
            return self.job.value(policy, recipe, grow)
        except BreakdownError:
            self.breakdowns += 1
        if not self.job.problem.payoff.space.unordered.all():
            # Often only none at all of something is safe, and the solver has come near that.
            backs = (policy.toward(safe.policy, back) for back in _BACKS)
            edge = at_edge(self.job, policy, safe.policy)
            for other in filter(None, chain([edge], fit.shortened(), [policy.snapped()], backs)):
                with suppress(BreakdownError):
                    return self.job.value(other, recipe, grow)
        return safe

    def sample(self, best: Valued, fit: Fit | None) -> tuple[Valued, Fit | None]:
        """With sampled points. Noise cannot rank two close rules, so the later one stands."""
        job, enlargements = self.job, _ENLARGEMENTS
        if fit is not None and follows_jumps(job, fit):
            fresh = replace(job.recipe, seed=(job.seed, 1))
            return self._steer(replace(fit, policy=polish(job, best, fit).policy), best, fresh), fit
        enough = best.assessment.numerical <= job.allowed(best) or job.spent(best.plan.recipe)
        arrivals = int(fit is not None and enough and not self.near)
        for number in range(1, _MOST_ROUNDS):
            recipe = best.plan.recipe
            fit = fit_rule(job, self._plan(recipe, best.plan), fit, best.policy, self.near)
            arrivals = 0 if fit.objective.strayed(fit.found.params) else arrivals + 1
            done = arrivals > 1
            if done and (tied := self._tied(fit, best)) is not None:
                return tied
            if done and fit.promised == 0 and not self.continuous:
                return best, fit
            # What a fit gains on a rule from other points measures how much of each is noise.
            # Cells and jumps let a fit chase the sample, so most of what they promise is not real.
            chasing = self.continuous or fit.objective.proof.jumps
            if (
                done
                and enlargements
                and fit.promised > (1 if chasing else _NEGLIGIBLE) * job.allowed(best)
            ):
                recipe, enlargements = job.quadrupled(recipe), enlargements - 1
                done = job.spent(best.plan.recipe)
            # A fit on cells has no use for all the points that valuing its rule takes.
            grow = done or (arrivals > 0 and not self.continuous)
            safe, best = (
                best,
                self._steer(fit, best, replace(recipe, seed=(job.seed, number)), grow),
            )
            if best is safe and (done or self.continuous):
                return job.value(best.policy, recipe), fit
            # A decision with no risk has no worst case to lay points at, so none could do better
            # than those on which it was found.
            if done or (arrivals and best.policy is fit.policy and _riskless(best)):
                return best, fit
        raise _unsettled()

    def exchange(self, best: Valued, fit: Fit | None) -> Answer:
        """With sampled points and an adversary who reaches the worst of all. A fit flees the worst
        points that it is shown, so each decision's joins the next fit until that no longer
        disappoints. It is Blankenship and Falk's exchange method."""
        job, others, idle, excess = self.job, list[Policy](), 0, np.inf
        for _ in range(_MOST_ROUNDS):
            recipe = replace(best.plan.recipe, anchors=(best.policy, *others))
            fit = fit_rule(job, self._plan(recipe, best.plan), fit, best.policy)
            valued = self._steer(fit, best, best.plan.recipe)
            noise = best.assessment.numerical + valued.assessment.numerical
            # Noise cannot rank two close rules, so the later one stands.
            best, worse = (valued, best) if valued.value >= best.value - noise else (best, valued)
            others.append(worse.policy)
            before, excess = excess, max(fit.value - best.value - noise, 0.0)
            idle = 0 if excess < before - _TIE * job.allowed(best) else idle + 1
            settled = excess <= _NOTHING * job.allowed(best) + _ROUNDING_SCALE * abs(best.value)
            if not fit.objective.strayed(fit.found.params) and (settled or idle >= _MOST_IDLE):
                break
        else:
            if fit is None or fit.objective.strayed(fit.found.params):
                raise _unsettled()
        best, last = self._tied(fit, best) or (best, fit)

        def gap() -> float | None:
            own = None if self.continuous else last.gap()
            return None if own is None else own + excess

        short = excess > job.allowed(best) and not self.continuous
        return Answer(
            best.policy, last, job.accepted(best), gap, "stalled" if short else last.ending
        )

    def refine(self, best: Valued, best_fit: Fit | None) -> tuple[Valued, Fit | None]:
        """With quadrature. A decision that disappoints on its own points joins the anchors, so
        that the next fit cannot be misled there again."""
        job, fit, idle = self.job, best_fit, 0
        if fit is not None and self._confirmed(fit, best):
            return best, fit
        others: list[Policy] = []
        wide = 0.0
        for _ in range(_MOST_ROUNDS):
            recipe = replace(job.recipe, anchors=(best.policy, *others[-2:]), wide=wide)
            fit = fit_rule(job, self._plan(recipe, best.plan), best_fit or fit, best.policy)
            allowed, breakdowns = job.allowed(best) * self.slack, self.breakdowns
            if (
                fit.promised <= _NOTHING * allowed
                and fit.tabulation is None
                and fit.objective.scenarios > _DEAR
            ):
                return best, fit
            if (tied := self._tied(fit, best)) is not None:
                return tied
            valued = self._steer(fit, best, self.interim)
            gain = valued.value - best.value
            if gain > -_TIE * allowed and valued.policy is fit.policy:
                others += [best.policy] * bool(others or job.reaches_worst)
                best, best_fit = valued, fit
            else:
                others += [fit.policy] * (valued.policy is fit.policy)
                best = max(best, valued, key=lambda each: each.value)
            if job.reaches_worst and fit.value - valued.value > _MISLED * best.assessment.scale:
                # The fit may have stepped just past the last point, which is no escape from a tail.
                wide = WIDTHS[0] * fit.objective.proof.jumps
            widened = breakdowns < min(self.breakdowns, len(WIDTHS))
            idle = 0 if gain > allowed or widened else idle + 1
            if fit.tabulation is not None:
                self.axes = fit.tabulation.refined()
                # A threshold improves only when a finer cell happens to fall across it.
                settled = (
                    idle > job.problem.payoff.space.integer.any()
                    and fit.promised <= _CELLS_PROMISE * allowed
                )
            else:
                settled = fit.promised <= _NEGLIGIBLE * allowed and gain > -allowed
                # The least over some points bounds the least over all, for any decision.
                bounding = job.reaches_worst and fit.objective.proof.concave
                settled |= bounding and abs(fit.value - best.value) <= _NEGLIGIBLE * allowed
            # A sawtooth always promises more, so jumps are left to the polish.
            stepped = job.problem.rule is not None and job.problem.payoff.space.integer.any()
            jumps = (fit.objective.proof.jumps or stepped) and not self.breakdowns
            sawtooth = jumps and gain < _SAWTOOTH_GAIN * job.allowed(best)
            if (
                idle >= _MOST_IDLE
                and fit.promised > _MISLED * best.assessment.scale
                and not self.breakdowns
            ):
                continue  # The points still mislead the solver, and need more anchors.
            if (
                settled
                or idle >= _MOST_IDLE
                or (sawtooth and fit.promised < _SAWTOOTH_PROMISE * job.allowed(best))
            ):
                best = polish(job, best, fit)
                interim = best.plan.recipe.tolerance > job.recipe.tolerance
                return job.value(best.policy, job.recipe) if interim else best, best_fit
        raise _unsettled()

    def _tied(self, fit: Fit, best: Valued) -> tuple[Valued, Fit] | None:
        """The fit with its thresholds at the ties, unless on its own points that is clearly worse
        than the best so far."""
        job = self.job
        with suppress(BreakdownError):
            if (tied := thresholds.placed(job, fit)) is not None:
                recipe = replace(best.plan.recipe, tolerance=job.recipe.tolerance)
                valued = job.value(tied.policy, recipe)
                noise = best.assessment.numerical + valued.assessment.numerical
                if valued.value >= best.value - noise - job.allowed(valued):
                    return valued, tied
        return None

    def _confirmed(self, fit: Fit, valued: Valued) -> bool:
        """Whether the first, rough points were so good that fitting again is not worth its cost."""
        if self.continuous or self.job.reaches_worst or fit.objective.scenarios < _DEAR:
            return False
        close = abs(fit.value - valued.value) <= _NEGLIGIBLE * self.job.allowed(valued)
        return close and fit.objective.proof.concave


def _riskless(valued: Valued) -> bool:
    return valued.assessment.scale <= _ROUNDING_SCALE * abs(valued.value)


def _unsettled() -> ConvergenceError:
    return ConvergenceError(
        f"The best decision was still moving after {_MOST_ROUNDS} rounds of refining the "
        "integrals, so the problem may be unbounded. Bound the actions, or raise tolerance."
    )
