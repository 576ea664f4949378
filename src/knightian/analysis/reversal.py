"""`nearest_reversal`: the closest distribution under which another decision is the better bet.

A rival is better wherever the mean of the Bayes decision's lead over it is negative. So its radius
is that of the least ball in which the lead's worst mean is 0. At the least of those radii no third
decision is ahead of the two, or it would have a smaller one.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from knightian.analysis.path import crossing, family_of
from knightian.analysis.tipping import is_discrete
from knightian.backend import Array
from knightian.doubts import KL, TRUST, Doubt
from knightian.engine.details import evaluate_job, solve_job
from knightian.engine.job import Job
from knightian.engine.keeping import keep
from knightian.errors import BreakdownError, InputError
from knightian.model.actions import Choice
from knightian.model.functions import Function
from knightian.model.payoff import Payoff
from knightian.model.problem import Problem
from knightian.model.scenarios import item
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.results import views
from knightian.results.solution import Solution
from knightian.results.worst_case import WorstCase
from knightian.rules.policies import Constant

# Each decision takes a few passes over the scenarios, so ranges of whole numbers have a limit.
_MOST_OPTIONS = 10_000
# Where the points depend on the decision, this many of the closest rivals get points of their own.
_FINALISTS = 24
# Two utilities that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-13
# A lead over a ruined rival counts as this many times the largest other. An infinite one would
# leave nothing to tilt, and this moves the radius by no more than about its inverse square root.
_RUIN = 1e14
# The search for a radius that is large enough starts with this factor, and squares it each time.
_FIRST_STEP = 1.2
_LARGEST_RADIUS = 1e300
# A radius is found nearly to rounding on shared points, which cost little. On a rival's own points
# it is found a little more finely than the default tolerance of a value.
_PRECISION_SHARED, _PRECISION, _PRECISION_SAMPLED = 1e-12, 1e-8, 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Reversal(views.Shown):
    """The closest distribution under which the Bayes decision is no longer the best on average.

    Attributes:
        doubt: the ball that just reaches it.
        policy, bayes_policy: the decision that draws level there, and the one that it catches.
        lead: the Bayes decision under that ball, with its utility measured against the other's.
    """

    doubt: Doubt
    policy: Constant
    bayes_policy: Constant
    lead: Solution

    @property
    def radius(self) -> float:
        """Its divergence from the model. It is 0 if two decisions are tied already."""
        return self.doubt.radius or 0.0

    @property
    def error(self) -> float:
        """How far `radius` may be from the truth, at about 95%. It is 0 for exact sums."""
        if not (error := self.lead.error):
            return 0.0
        if not self.radius:
            return (error / spread) ** 2 / 2 if (spread := self.worst_case.spreads[0]) else math.inf
        # The lead falls by ξ for each unit of radius.
        xi = self.worst_case.prior.xi
        return (error + abs(self.lead.value)) / xi if xi > 0 else math.inf

    @property
    def decision(self) -> dict[str, Any]:
        return self.policy.space.present(self.policy.action)

    @property
    def bayes_decision(self) -> dict[str, Any]:
        return self.policy.space.present(self.bayes_policy.action)

    @property
    def worst_case(self) -> WorstCase:
        """The distribution itself. It is one layer, which holds all the variables."""
        return self.lead.worst_case

    def __repr__(self) -> str:
        return f"Reversal(radius={self.radius:.6g}, decision={self.decision})"


def nearest_reversal(
    problem: Problem,
    divergence: Doubt | Callable[..., Doubt] = KL,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> Reversal | None:
    """The distribution closest to the model under which another discrete decision has the best
    expected utility, or `None` if no other is better in any scenario. The distance is that of the
    joint distribution of all the variables.

    Args:
        divergence: a class such as `kn.KL`, or any doubt of the kind wanted.

    The other arguments are those of `solve`.
    """
    family = family_of(divergence)
    job = Job.checked(_pure(problem), None, None, tolerance, max_draws, seed, client)
    return find_reversal(job, family)


def find_reversal(job: Job, family: Doubt) -> Reversal | None:
    job = replace(job, problem=_pure(job.problem), ambiguity=None, misspecification=None)
    with job.workers.session():
        _check(job)
        keep(job)
        bayes = solve_job(job).policy.actions({}, 1)[0]
        joint = replace(job, problem=_pooled(job.problem))
        return _Race(joint, Constant(job.problem.payoff.space, bayes), family).nearest()


def _pooled(problem: Problem) -> Problem:
    """The same decision with all the variables in one layer, for a doubt to bend jointly."""
    if not (layers := problem.layers).likelihood:
        return problem
    layers = replace(layers, prior=layers.prior + layers.likelihood, likelihood=())
    return problem._with(layers=layers, origin=replace(problem.origin, pooled=True))


def _pure(problem: Problem) -> Problem:
    """Without its lotteries, since none has a better mean than the best of its options."""
    if not isinstance(problem, Problem) or not problem.payoff.space.lottery.any():
        return problem
    actions = problem.actions.items()
    return problem.replace(
        actions={k: Choice(a.options) if isinstance(a, Choice) else a for k, a in actions}
    )


def _check(job: Job) -> None:
    problem = job.problem
    if problem.limits:
        raise InputError(
            "A nearest reversal changes the distribution that the constraints rest on. Offer only "
            "the options that meet them, and leave the constraints out."
        )
    if problem.observed:
        raise InputError(
            "A nearest reversal is of one decision, and this problem has one for each value of "
            f"{problem.observed[0]!r}. Pick a value with problem.given({problem.observed[0]}=...)."
        )
    if not is_discrete(job):
        raise InputError(
            "A nearest reversal needs a discrete decision, since any change in the model moves a "
            "continuous one. Offer a few candidates as a kn.Choice, or use kn.frontier."
        )
    if problem.layers.acted:
        raise InputError(
            f"{min(problem.layers.acted)!r} depends on an action, so the decisions share no one "
            "distribution to bend. Give each option its own variable, and pick among them in the "
            "utility."
        )


class _Race:
    """The Bayes decision against each rival, in a problem of one layer."""

    def __init__(self, job: Job, bayes: Constant, family: Doubt) -> None:
        self.job, self.bayes, self.family = job, bayes, family
        plan = job.plan(replace(job.recipe, anchors=(bayes,)))
        self.objective = Objective(plan, Free(bayes.space, None), (TRUST, TRUST), job.workers)
        self.logp, self.ours = plan.prior.logp, self.objective.survey(bayes.action[None]).risks
        self.rounding = _ROUNDING * float(np.exp(self.logp) @ np.abs(self.ours))

    def nearest(self) -> Reversal | None:
        rivals = self._rivals()
        guesses = np.array([self._guess(rival) for rival in rivals])
        order = np.argsort(guesses, kind="stable")
        rivals, seen = rivals[order], np.isfinite(guesses[order])
        plain = self.family.lead is self.family
        found = self._least(
            rivals[seen],
            self._on_shared_points if plain else self._on_own_points,
            _PRECISION_SHARED if plain else _PRECISION,
        )
        if not self.job.recipe.exact:
            finalists = [] if found is None else [found[1]]
            finalists += [
                rival
                for rival, known in zip(rivals[:_FINALISTS], seen, strict=False)
                if (found is None or (rival != found[1]).any()) and (known or self._can_win(rival))
            ]
            found = self._least(
                finalists,
                self._on_own_points,
                _PRECISION_SAMPLED if self.job.sampled else _PRECISION,
            )
        if found is None:
            return None
        doubt, rival = self.family.at(radius=found[0]), found[1]
        lead = evaluate_job(replace(self._against(rival), ambiguity=doubt), self.bayes)
        return Reversal(doubt, Constant(self.bayes.space, rival), self.bayes, lead)

    def _rivals(self) -> Array:
        space, own = self.bayes.space, self.bayes.action
        if space.size == 1 and not space.unordered.any() and self.objective.proof.concave:
            # A mean of concave functions is concave, so a neighbour is the first to draw level.
            options = own + np.array([[-1.0], [1.0]])
            return options[space.feasible(options)]
        listed = (len(a.options) for a in space.actions.values() if isinstance(a, Choice))
        options = space.options(most := max([_MOST_OPTIONS, *listed]))
        if options is None:
            raise InputError(
                f"A nearest reversal compares every decision, and there are more than {most:,}. "
                "Tighten the bounds, or offer the candidates as a kn.Choice."
            )
        return options[(options != own).any(-1)]

    def _leads(self, rival: Array) -> tuple[Array, float]:
        """The lead at each shared point, and what stands for it where the rival is ruined."""
        leads = self.ours - self.objective.survey(rival[None]).risks
        leads[np.abs(leads) <= _ROUNDING * np.abs(self.ours)] = 0
        if np.isfinite(leads).all():
            return leads, math.inf
        cap = _RUIN * float(np.abs(leads[np.isfinite(leads)]).max(initial=0) or 1)
        return np.minimum(leads, cap), cap

    def _is_barred(self, cap: float) -> bool:
        """A divergence such as Burg's cannot rule a rival's ruin out at any price."""
        sure = self.family.distance(np.array([1.0, 0.0]), np.log([0.5, 0.5]))
        return cap < math.inf and not np.isfinite(sure)

    def _can_win(self, rival: Array) -> bool:
        """Whether it is better anywhere, though it is not at any of the shared points."""
        if self._is_barred(self._leads(rival)[1]):
            return False
        job = replace(self._against(rival, shortfall=True), ambiguity=KL(xi=0))
        try:
            return job.value(self.bayes, job.recipe, grow=False).value < 0
        except BreakdownError:
            return True

    def _guess(self, rival: Array) -> float:
        """The radius if the lead were normal, or ∞ if the rival is nowhere better."""
        (leads, cap), p = self._leads(rival), np.exp(self.logp)
        if leads.min() >= -self.rounding or self._is_barred(cap):
            return math.inf
        leads = leads / np.abs(leads).max()
        mean = p @ leads
        return float(np.fmin(mean**2 / (2 * p @ (leads - mean) ** 2), _LARGEST_RADIUS))

    def _on_shared_points(self, rival: Array) -> Callable[[Doubt], float]:
        leads = self._leads(rival)[0]
        return lambda doubt: float(doubt.operator().rows(leads, self.logp).value[0])

    def _on_own_points(self, rival: Array) -> Callable[[Doubt], float]:
        job = self._against(rival)

        def lead(doubt: Doubt) -> float:
            own = replace(job, ambiguity=doubt)
            try:
                return own.value(self.bayes, own.recipe).value
            except BreakdownError as error:
                raise BreakdownError(
                    f"No reversal is nearest by {type(doubt.lead).__name__}: a change as small as "
                    f"you like, far in a tail, makes {self.bayes.space.present(rival)} the better "
                    "bet. Use kn.ChiSquare, which needs only a finite variance, or bounded "
                    "distributions."
                ) from error

        return lead

    def _against(self, rival: Array, shortfall: bool = False) -> Job:
        """The job with each utility measured against the rival's, or only how far it is below."""
        problem, space = self.job.problem, self.bayes.space
        utility = problem.payoff.utility
        theirs = {
            name: item(action.column(rival[None, space.slices[name]])[0])
            for name, action in space.actions.items()
            if name in utility.names
        }
        form, size = (_shortfall, self.rounding) if shortfall else (_lead, self._leads(rival)[1])
        call = partial(form, utility.call, theirs, size)
        parts = [part for part in (problem.prize, problem.utility) if callable(part)]
        relative = Function(call, utility.names, utility.role, parts)
        return replace(self.job, problem=problem.with_payoff(Payoff(space, relative)))

    def _least(
        self,
        rivals: Iterable[Array],
        leading: Callable[[Array], Callable[[Doubt], float]],
        precision: float,
    ) -> tuple[float, Array] | None:
        """One look at the least radius so far shows whether a rival needs a search of its own."""
        found = None
        for rival in rivals:
            under = leading(rival)
            lead = cache(lambda radius, under=under: under(self.family.at(radius=radius)))
            least = math.inf if found is None else found[0]
            if found is not None and lead(least) >= 0:
                continue
            if lead(0.0) <= self.rounding:
                return 0.0, rival
            guess = self._guess(rival)
            radius = _root(lead, min(guess if 0 < guess < math.inf else 1.0, least), precision)
            if radius < least:
                found = radius, rival
        return found


def _lead(
    utility: Callable[..., Any], theirs: Mapping[str, Any], cap: float, /, **values: Any
) -> Any:
    lead = utility(**values) - utility(**{**values, **theirs})
    return lead if cap == math.inf else np.where(lead < cap, lead, cap)


def _shortfall(
    utility: Callable[..., Any], theirs: Mapping[str, Any], rounding: float, /, **values: Any
) -> Any:
    """Exactly 0 unless the rival is ahead, so that no search for the worst chases rounding."""
    ours = utility(**values)
    lead = ours - utility(**{**values, **theirs}) + _ROUNDING * abs(ours) + rounding
    return np.where(lead < 0, lead, 0.0)


def _root(lead: Callable[[float], float], guess: float, precision: float) -> float:
    """The least radius at which a falling lead is negative, or ∞ if there is none."""
    inside, outside, step = guess, guess, _FIRST_STEP
    while lead(outside) >= 0:
        if outside >= _LARGEST_RADIUS:
            return math.inf
        inside, outside, step = outside, min(outside * step, _LARGEST_RADIUS), step * step
    while lead(inside) < 0:
        if inside <= 1 / _LARGEST_RADIUS:
            return 0.0
        inside, outside, step = max(inside / step, 1 / _LARGEST_RADIUS), inside, step * step
    return crossing(lambda radius: -lead(radius), inside, outside, precision)[1]
