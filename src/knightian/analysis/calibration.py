"""`calibrate`: the doubt whose worst case is just hard enough to tell from the model."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from knightian.analysis.path import Path, crossing, family_of
from knightian.doubts import KL, Doubt
from knightian.engine.job import Job
from knightian.engine.verbs import evaluate
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.model.problem import Problem
from knightian.results.detection import checked_count

_MOST_STEPS = 12
# A smaller error rate is rounding, and gives no distance.
_LEAST_ERROR = 1e-15
# ξ steps a little past where a normal would put the target, so as to bracket it. It moves by no
# more than this factor, since too much doubt breaks down. The last number keeps exp finite.
_OVERSHOOT, _LONGEST_STEP, _MOST_EXCESS = 1.2, 4, 5
# ξ is found about as finely as the default tolerances find a value.
_PRECISION, _PRECISION_SAMPLED = 1e-7, 1e-3
# An error this many times the target, beside a breakdown, means that the target cannot be reached.
_MISSED = 1.05


def calibrate(
    problem: Problem,
    detection_error: float = 0.1,
    observations: int | None = None,
    *,
    divergence: Doubt | Callable[..., Doubt] = KL,
    ambiguity: Doubt | None = None,
    decision: Any = None,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> Doubt:
    """The `misspecification` doubt whose worst case a likelihood-ratio test confuses with the
    model this often. Where the error jumps past the target, it is the doubt just short of the jump.

    Args:
        detection_error: the mean of the test's two error rates. Smaller means more doubt.
        observations: how many independent observations the test has, such as those that the
            model was fitted to. The test knows θ, and its error is averaged over θ.
        divergence: a class such as `kn.KL`, or any doubt of the kind wanted.
        ambiguity: a doubt about the prior to hold fixed meanwhile.
        decision: whose worst case to test, as for `evaluate`. By default, the best under each ξ.

    The other arguments are those of `solve`.
    """
    if not isinstance(detection_error, float | np.floating) or not 0 < detection_error < 0.5:
        raise InputError(
            f"detection_error must be between 0 and 0.5 (a coin toss), not {detection_error!r}."
        )
    count, family = checked_count(observations), family_of(divergence)
    job = Job.checked(problem, ambiguity, family, tolerance, max_draws, seed, client)
    if not (problem.layers.likelihood or problem.origin.pooled):
        raise InputError(
            "Calibration tests the likelihood against its worst case, and this problem has none. "
            "Give the variables that can be observed as the likelihood."
        )
    fixed = None
    if decision is not None:
        settings = {"tolerance": tolerance, "max_draws": max_draws, "seed": seed, "client": client}
        fixed = evaluate(problem, decision, **settings).policy
    path, target = Path(job, fixed), NormalDist().inv_cdf(detection_error)
    failures: list[Exception] = []

    @cache
    def error(xi: float) -> float:
        try:
            return path.solve((job.ambiguity, family.at(xi=xi))).worst_case.detection_error(count)
        except (BreakdownError, ConvergenceError) as failure:
            failures.append(failure)
            return 0.0

    def excess(xi: float) -> float:
        """The log of the worst case's distance over the target's: a line in log ξ for a normal."""
        if not _LEAST_ERROR < error(xi) < 0.5:
            return math.copysign(math.inf, 0.25 - error(xi))
        return math.log(NormalDist().inv_cdf(error(xi)) / target)

    with job.workers.session():
        # Twice a normal's ξ, so as to come from the side of trust.
        xi = path.scales[1] * math.sqrt(count) / -target
        for _ in range(_MOST_STEPS):
            step = min(_OVERSHOOT * math.exp(min(abs(excess(xi)), _MOST_EXCESS)), _LONGEST_STEP)
            other = xi * step if excess(xi) > 0 else xi / step
            if (excess(xi) > 0) != (excess(other) > 0):
                precision = _PRECISION_SAMPLED if job.sampled else _PRECISION
                inside, outside = crossing(excess, max(xi, other), min(xi, other), precision)
                if failures and not error(outside) and error(inside) > _MISSED * detection_error:
                    break
                return family.at(xi=inside)
            xi = other
    if failures:
        raise type(failures[-1])(f"No doubt could be calibrated. {failures[-1]}")
    raise ConvergenceError(
        f"No ξ gives a detection error of {detection_error:g}: at ξ = {xi:.3g} it is still "
        f"{error(xi):.3g}. The decision may retreat to one whose worst case is close to the "
        "baseline. Hold it fixed with decision=, or ask for a larger detection_error."
    )
