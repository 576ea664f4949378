"""`value_of_information`: what it is worth to see more before acting."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from knightian.analysis.path import Path
from knightian.backend import Array
from knightian.doubts import Doubt, Nested
from knightian.engine.details import evaluate_job, solve_job
from knightian.engine.job import Job
from knightian.engine.validation import cross_validated
from knightian.errors import BreakdownError, InputError
from knightian.model.finite import Joined
from knightian.model.laws import FiniteLaw
from knightian.model.messages import unknown_name
from knightian.model.payoff import Payoff
from knightian.model.problem import Problem
from knightian.model.rules import Rule, Spline
from knightian.model.variables import Variable
from knightian.objective.sampling_error import critical, variance
from knightian.results import views
from knightian.results.solution import Solution
from knightian.rules.policies import Constant, Policy

_MOST_INTERACTING = 10
_MOST_OPTIONS = 500
# An error is a 95% interval, which is this many standard deviations of a normal.
_DEVIATIONS = 1.96


@dataclass(frozen=True, eq=False, repr=False)
class Information(views.Shown):
    """Attributes:
    value: V when the names are seen, less V when they are not. It is never negative.
    error: how far `value` may be from the truth, at about 95%.
    informed, uninformed: the two solutions.
    cross_validated: whether a rule was fitted to draws, and so was scored on others.
    """

    names: tuple[str, ...]
    value: float
    error: float
    informed: Solution
    uninformed: Solution
    cross_validated: bool

    def __repr__(self) -> str:
        return f"Information(value={self.value:.6g}, error={self.error:.2g})"


def value_of_information(
    problem: Problem,
    names: str | Iterable[str] | None = None,
    ambiguity: Doubt | None = None,
    misspecification: Doubt | None = None,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> Information:
    """V when `names` are seen before acting, less V when they are not.

    Args:
        names: by default all of the prior's variables (EVPI). Some of them give EVPPI, and a
            variable of the likelihood, such as a trial's result, gives EVSI.

    The other arguments are those of `solve`.
    """
    job = Job.checked(problem, ambiguity, misspecification, tolerance, max_draws, seed, client)
    layers = problem.layers
    if names is None:
        seen, without = [n for v in layers.prior for n in v.names], problem.observed
    else:
        seen = [names] if isinstance(names, str) else list(names)
        without = tuple(name for name in problem.observed if name not in seen)
    for name in seen:
        if name not in layers.names:
            raise unknown_name("value_of_information got", name, layers.names)
        if name in layers.acted:
            raise InputError(f"{name!r} depends on an action, so it cannot be seen first.")
    if not seen:
        raise InputError(f"Name the variables to be seen, from among {layers.names}.")
    if isinstance(problem.rule, Rule):
        raise InputError(
            "A kn.Rule fixes what the rule sees, so it cannot use more or less information. Use "
            "problem.replace(rule=None) or problem.replace(rule=kn.Spline())."
        )
    with job.workers.session():
        before = _seeing(job, without)
        after = _seeing(job, tuple(dict.fromkeys([*without, *seen])))
        gain = problem.origin.sign * (after.fair - before.fair)
        # The best rule's true value is, but for noise, between its held-out and fitted values.
        optimism = sum(abs(side.solution.value - side.fair) for side in (before, after))
        optimism += _luck(job, before.solution)
        error = _paired_error(job, before.solution, after.solution) + optimism
    return Information(
        tuple(name for name in seen if not name.startswith("_")),
        max(gain, 0.0),
        error,
        after.solution,
        before.solution,
        before.validated or after.validated,
    )


class _Side(NamedTuple):
    solution: Solution
    fair: float
    validated: bool = False


@dataclass(frozen=True, eq=False)
class _Clairvoyant(Policy):
    """The best option in each scenario. T is monotone, so no rule does better under any doubt."""

    payoff: Payoff
    options: Array

    def actions(self, columns: Mapping[str, Array], depth: int, strict: bool = False) -> Array:
        own = {name: columns[name] for name in self.payoff.names}
        shape = np.broadcast_shapes((1,) * depth, *(a.shape[:depth] for a in own.values()))
        flat = {
            name: np.broadcast_to(a, shape + a.shape[depth:]).reshape(1, -1, *a.shape[depth:])
            for name, a in own.items()
        }
        best, chosen = np.full(math.prod(shape), -np.inf), np.zeros(math.prod(shape), np.intp)
        for number, option in enumerate(self.options):
            u = self.payoff(option[None, None, None], flat)[0, 0]
            best, chosen = np.fmax(best, u), np.where(u > best, number, chosen)
        return self.options[chosen.reshape(shape)]


def _seeing(job: Job, observed: tuple[str, ...]) -> _Side:
    """The best rule that sees these names, and its value free of overfitting."""
    layers, payoff = job.problem.layers, job.problem.payoff
    job = replace(job, problem=job.problem.with_layers(layers, observed))
    lottery = payoff.space.lottery.all() and len(payoff.space.actions) == 1
    options = np.eye(payoff.space.size) if lottery else payoff.space.options(_MOST_OPTIONS)
    plain = not job.problem.constrained
    if plain and observed and options is not None and set(payoff.names) <= set(observed):
        solution = evaluate_job(job, _Clairvoyant(payoff.space, payoff, options))
        return _Side(solution, solution.value)
    # A rule can overfit only draws that it does not see in full.
    unseen = [v for v in layers.prior + layers.likelihood if not set(v.names) <= set(observed)]
    risky = [v for v in unseen if v.drawn and observed]
    if risky:
        return _validated(job, max(risky, key=lambda v: not set(v.names).isdisjoint(observed)))
    if plain and observed and job.problem.rule is None and not set(unseen) & set(layers.prior):
        # Knowing θ, the best rule makes each v(θ) as large as it can be, whatever the prior.
        solution = _fitted(replace(job, ambiguity=None))
        solution = evaluate_job(job, solution.policy) if job.ambiguity else solution
    else:
        solution = _fitted(job)
    return _Side(solution, solution.value)


def _fitted(job: Job) -> Solution:
    """The best of all rules or, where the signals are too many or too rare for that, a spline."""
    try:
        return solve_job(job)
    except InputError:
        if job.problem.rule is not None or not job.problem.observed:
            raise
    # Information can lie in how signals combine, which a sum of splines alone would miss.
    rule = Spline()
    rule.interactions = len(job.problem.observed) <= _MOST_INTERACTING
    return solve_job(replace(job, problem=job.problem.with_rule(rule)))


def _validated(job: Job, variable: Variable) -> _Side:
    """Fit, and score on held-out draws of this variable."""
    solution = _fitted(job)
    if (
        fair := cross_validated(replace(job, problem=solution.with_model("fitting")), variable)
    ) is None:
        raise InputError(
            f"There are too few draws of {variable.title} to tell information from overfitting. "
            "Give more, give a distribution, or say that they are exact (kn.Finite, exact=True)."
        )
    return _Side(solution, fair, True)


def _luck(job: Job, chosen: Solution) -> float:
    """How much of the best option's value on draws may come from winning a close race."""
    path = Path(replace(job, problem=chosen.with_model("ranking options")))
    if path.options is None or len(path.options) < 2 or not 0 < chosen.error < math.inf:
        return 0.0
    rivals = [Constant(chosen.policy.space, option) for option in path.options]
    rivals.sort(key=lambda rival: path.value(rival, (job.ambiguity, job.misspecification)))
    try:
        second = evaluate_job(path.job, rivals[-2])
    except BreakdownError:
        return 0.0
    noise, normal = _paired_error(job, chosen, second) / _DEVIATIONS, NormalDist()
    if not 0 < noise < math.inf:
        return 0.0
    lead = abs(chosen.value - second.value) / noise
    return noise * (normal.pdf(lead) - lead * normal.cdf(-lead))


def _paired_error(job: Job, before: Solution, after: Solution) -> float:
    """The error of the difference. Two values from the same draws mostly err together."""
    apart, layers = math.hypot(before.error, after.error), job.problem.layers
    variables = layers.prior or layers.likelihood
    others = [v for v in layers.likelihood if v not in variables]
    noisy = job.sampled or any(job.recipe.pilot_run.entries[v].kind == "draws" for v in others)
    source = variables[0].source
    noisy |= any(isinstance(doubt, Nested) for doubt in job.doubts)
    if apart == math.inf or noisy or len(variables) > 1 or not variables[0].drawn:
        return apart
    assert isinstance(source, FiniteLaw | Joined)
    operator, influences = job.doubts[not layers.prior].operator(), []
    for solution in (before, after):
        tilt = solution.worst_case.prior if layers.prior else solution.worst_case.likelihood()
        u, logp = job.problem.origin.sign * tilt.values, np.log(tilt.baseline)
        influence = operator.influence(operator.rows(u, logp), u, logp)
        influences.append(influence - tilt.baseline * influence.sum())
    difference = influences[1] - influences[0]
    return critical(len(difference) - 1) * math.sqrt(variance(difference, source.chains))
