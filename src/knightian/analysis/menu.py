"""A few options on fixed points: the best under each of many doubts, valuing as few as possible."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST, Doubt
from knightian.engine.job import Job
from knightian.objective.forms import Free
from knightian.objective.objective import Objective

_MOST_OPTIONS, _MOST_RISKS = 200, 2e8
# A chord's ends are good to about this share, and reaching beyond them magnifies it.
_ROUNDING = 1e-13


def options_of(job: Job) -> Array | None:
    """Every decision, if they are few and all share the same points."""
    problem, space = job.problem, job.problem.payoff.space
    if problem.limits:
        return None
    if problem.observed or problem.rule is not None or problem.layers.acted or not space.size:
        return None
    options = space.options(_MOST_OPTIONS) if job.recipe.exact else None
    return (
        options
        if options is not None and len(options) * job.recipe.size(0) <= _MOST_RISKS
        else None
    )


class Menu:
    """v(θ) for each option under the job's doubt about the likelihood."""

    def __init__(self, job: Job, options: Array) -> None:
        plan, form = job.plan(job.recipe), Free(job.problem.payoff.space, None)
        objective = Objective(plan, form, (TRUST, job.doubts[1]), job.workers)
        self._logp, self._risks, means = plan.prior.logp, [], []
        for option in options:
            survey = objective.survey(option[None])
            self._risks.append(survey.risks)
            means.append(survey.value)
        self.means = np.array(means)
        self._known: dict[Doubt, dict[int, float]] = {}
        # For each divergence and option, the ξ (or minus the radius) tried and the values found.
        self._curves: dict[tuple[Doubt, bool], list[dict[float, float]]] = {}

    def _curve(self, doubt: Doubt) -> tuple[float, list[dict[float, float]]]:
        penalty = doubt.xi is not None
        level = doubt.xi if penalty else None if doubt.radius is None else -doubt.radius
        if level is None:
            return 0.0, [{} for _ in self.means]
        key = doubt.at(xi=1), penalty
        if key not in self._curves:
            self._curves[key] = [{} for _ in self.means]
        return level, self._curves[key]

    def value(self, option: int, doubt: Doubt) -> float:
        if doubt.trusting:
            return float(self.means[option])
        known = self._known.setdefault(doubt, {})
        if option not in known:
            known[option] = float(doubt.operator().rows(self._risks[option], self._logp).value[0])
            level, curves = self._curve(doubt)
            curves[option][level] = known[option]
        return known[option]

    def best(self, doubt: Doubt) -> tuple[int, float]:
        level, curves = self._curve(doubt)
        ceilings = np.fmin(self.means, [_ceiling(c, level, doubt.xi is not None) for c in curves])
        best, value = 0, -np.inf
        for option in np.argsort(-ceilings, kind="stable").tolist():
            if ceilings[option] < value:
                break
            own = self.value(option, doubt)
            # Of equals the one with the higher mean wins, since it is better if the doubt is idle.
            if (own, self.means[option], -option) > (value, self.means[best], -best):
                best, value = option, own
        return best, value


def _ceiling(curve: dict[float, float], level: float, concave: bool) -> float:
    """A bound on T from its values at other levels. It rises with ξ, and as a least of lines in
    ξ it lies below every chord, outside the chord's ends."""
    above = sorted(known for known in curve if known >= level)[:2]
    below = sorted(known for known in curve if known < level)[-2:]
    bounds = [curve[above[0]]] if above else [np.inf]
    for pair in (above, below) if concave else ():
        if len(pair) == 2 and np.isfinite(ends := [curve[x] for x in pair]).all():
            reach = (level - pair[0]) / (pair[1] - pair[0])
            rounding = _ROUNDING * (1 + abs(reach)) * (abs(ends[0]) + abs(ends[1]))
            bounds.append(ends[0] + reach * (ends[1] - ends[0]) + rounding)
    return min(bounds)
