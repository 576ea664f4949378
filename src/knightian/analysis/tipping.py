"""`tipping_point`: the least doubt that changes a discrete Bayes decision."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knightian.analysis.overtaking import most_between, rivals_of
from knightian.analysis.path import LAYERS, TRUSTING, Doubts, Path, crossing, family_of, in_layer
from knightian.backend import Array
from knightian.doubts import KL, Doubt
from knightian.engine.details import evaluate_job
from knightian.engine.job import Job
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.model.problem import Problem
from knightian.results import decisions, views
from knightian.results.solution import Solution
from knightian.rules.policies import Constant, Lookup, Policy

# Over a step this short, as a ratio of levels, a lead changes about as it does beside the step.
# That clears a near twin, whose lead is too small for any bound to settle.
_SHORT = 1.1
# The shortest step that is halved, on exact sums and on integrals, which cost more and are noisy.
_FINEST_EXACT, _FINEST = 1 + 1e-7, 1.05
# A step that ends in a change may hold an earlier one too, until it is this short.
_FINEST_TIPPED = 1.001
# A step that ends at ξ = 0 is split at this share of its start, down to the scale's rounding.
_TOWARD_ZERO, _ROUNDING = 1 / 8, 1e-14
# A level is found nearly to rounding on fixed points, and otherwise a little more finely than the
# default tolerance of a value.
_PRECISION_EXACT, _PRECISION, _PRECISION_SAMPLED = 1e-12, 1e-8, 1e-4
# A lead below this share of the scale may be the integrals' error.
_INTEGRAL_ERROR = 1e-7
# The scan of levels ends at these shares of the scale: sooner where each solve lays new points.
_LOWEST_EXACT, _LOWEST = 1e-6, 1e-2
# Its steps are shorter between these multiples of the scale, where doubt changes a value most.
_STEP_NEAR, _STEP_FAR, _NEAR_BELOW, _NEAR_ABOVE = 1.6, 3, 0.03, 30
# The top is sought by doubling, from one such part of the scale to where doubt is all but trust.
_FIRST_TOP_PARTS, _HIGHEST_TOP = 4, 1e7
# If a rival leads at the top, the level rises by this factor. One that still leads at so many
# scales leads under any doubt, and so does one that leads at the last number and ties under trust.
_CLIMB, _AS_TRUST, _NEARLY_TRUST = 8, 1e9, 1e3
# Each bisection toward a breakdown is a solve, so a stretch under 1/64 of the step may be missed.
_BEFORE_BREAKDOWN = 6
# This share of a safe level stands in for 0, which has no logarithm. Rivals take over from one
# another at most so often, lest rounding make them cycle.
_AS_ZERO, _MOST_RIVALS = 1e-9, 60


@dataclass(frozen=True, eq=False, repr=False)
class TippingPoint(views.Shown):
    """Where the Bayes decision stops being the best.

    Attributes:
        xi: the largest penalty at which another decision is as good. It is ∞ if any doubt will do.
        policy: the rule that takes over.
    """

    layer: str
    xi: float
    policy: Policy
    _search: "_Search"

    @property
    def doubt(self) -> Doubt:
        return self._search.family.at(xi=self.xi)

    @cached_property
    def radius(self) -> float | None:
        """The least radius that changes the decision, or `None` if none does. A ball gives each
        decision its own ξ, so this is not the divergence of the worst case at `xi`."""
        found = find_tipping_ball(self._search.path, self.layer, self._search.family)
        return None if found is None else found[0].radius

    @property
    def decision(self) -> dict[Any, Any]:
        """The decision that takes over. With signals, a mapping from their values to that."""
        policy = self.policy
        if not isinstance(policy, Lookup):
            return policy.space.present(decisions.coordinates(policy, {})[0])
        seen = [tuple(each.values()) for each in decisions.signals(policy.cells.columns())]
        keys = [tuple(x.item() if isinstance(x, np.number) else x for x in key) for key in seen]
        return {
            key if len(key) > 1 else key[0]: policy.space.present(action)
            for key, action in zip(keys, policy.table, strict=True)
        }

    @property
    def problem(self) -> Problem:
        return self._search.path.problem

    @property
    def bayes_policy(self) -> Policy:
        return self._search.bayes

    @cached_property
    def bayes(self) -> Solution:
        """The Bayes decision under the tipping doubt. Its worst case is the world that tips it."""
        path = self._search.path
        return evaluate_job(path.under(in_layer(self.layer, self.doubt)), path.bayes.policy)

    def __repr__(self) -> str:
        return f"TippingPoint(layer={self.layer!r}, xi={self.xi:.6g})"


def tipping_point(
    problem: Problem,
    layer: str = "ambiguity",
    divergence: Doubt | Callable[..., Doubt] = KL,
    *,
    tolerance: float | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    client: Any = None,
) -> TippingPoint | None:
    """The least doubt about one layer that changes a discrete Bayes decision, or `None` if the
    decision stands even at ξ = 0. The other layer is trusted.

    Args:
        layer: "ambiguity" or "misspecification".
        divergence: a class such as `kn.KL`, or any doubt of the kind wanted.

    The other arguments are those of `solve`.
    """
    family = family_of(divergence)
    job = Job.checked(problem, *in_layer(layer, family), tolerance, max_draws, seed, client)
    with job.workers.session():
        if not is_discrete(job):
            raise InputError(
                "A tipping point needs a discrete decision, and this one moves a little with any "
                "doubt. Use kn.frontier to see how, or problem.given(...) to fix the signals."
            )
        return find_tipping_point(Path(job), layer, family)


def is_discrete(job: Job) -> bool:
    problem, space = job.problem, job.problem.payoff.space
    if not space.size or not (space.integer | space.lottery).all() or problem.rule is not None:
        return False
    return all(job.recipe.pilot_run.kind(name) != "continuous" for name in problem.observed)


def find_tipping_point(path: Path, layer: str, family: Doubt) -> TippingPoint | None:
    with path.job.workers.session():
        search = _Search(path, layer, family, ball=False)
        found = search.run()
    return None if found is None else TippingPoint(layer, *found, search)


def find_tipping_ball(path: Path, layer: str, family: Doubt) -> tuple[Doubt, Policy] | None:
    """The least ball that changes the decision, and the rule that takes over."""
    with path.job.workers.session():
        search = _Search(path, layer, family, ball=True)
        found = search.run()
    return None if found is None else (search.doubt(found[0]), found[1])


class _Search:
    """Walks from trust toward max-min, and halves any step within which a rival could lead.
    `level` is ξ, or for a ball what a normal's ξ would be."""

    def __init__(self, path: Path, layer: str, family: Doubt, ball: bool) -> None:
        self.path, self.layer, self.family, self.ball = path, layer, family, ball
        self.bayes, self.scale = path.bayes.policy, path.scales[LAYERS.index(layer)]
        recipe = path.job.recipe
        if path.options is not None or (recipe.exact and not self.bayes.space.lottery.any()):
            self.precision = _PRECISION_EXACT
        else:
            self.precision = _PRECISION_SAMPLED if path.job.sampled else _PRECISION
        # A gain below this is rounding, or the integrals' error.
        self.slack = _ROUNDING * (self.scale + abs(path.bayes.value))
        self.slack += 0 if recipe.exact else _INTEGRAL_ERROR * self.scale
        self.rivals = rivals_of(path)
        # Doubt only lowers a value, so each rival's last one bounds all that follow.
        self.ceilings = self._values(math.inf, self.rivals)
        self._found: dict[float, Policy | None] = {}

    def doubt(self, level: float) -> Doubt:
        if not self.ball:
            return self.family.at(xi=level)
        return self.family.at(radius=(self.scale / level) ** 2 / 2 if level else math.inf)

    def _doubts(self, level: float) -> Doubts:
        return in_layer(self.layer, self.doubt(level))

    def _lead(self, rival: Policy, doubts: Doubts) -> float:
        return self.path.value(rival, doubts) - self.path.value(self.bayes, doubts)

    def _values(self, level: float, policies: list[Policy]) -> Array:
        """NaN stands for a value that cannot be had."""
        values = np.full(len(policies), np.nan)
        if math.isnan(level):
            return values
        doubts = TRUSTING if level == math.inf else self._doubts(level)
        for i, policy in enumerate(policies):
            with suppress(ConvergenceError):
                values[i] = self.path.value(policy, doubts)
        return values

    def _rival(self, level: float) -> Policy | None:
        """A decision that beats Bayes's at this level."""
        if level not in self._found:
            doubts = self._doubts(level)
            best = self.path.best(doubts).policy
            same = isinstance(best, Constant) and decisions.alike(best, self.bayes, {})
            self._found[level] = None if same or self._lead(best, doubts) <= self.slack else best
        return self._found[level]

    def _levels(self, top: float) -> Iterator[float]:
        """Where rivals are too many to follow, only short steps can find a passing change."""
        level = top
        while level > self.scale * (_LOWEST_EXACT if self.path.job.recipe.exact else _LOWEST):
            level /= _STEP_NEAR if _NEAR_BELOW < level / self.scale < _NEAR_ABOVE else _STEP_FAR
            yield level
        yield 0.0

    def _top(self) -> float:
        """A level above which nothing happens. No rival is worth more than its plain mean."""
        if not self.rivals:
            return _NEAR_ABOVE * self.scale
        runner_up, level = np.fmax.reduce(self.ceilings), self.scale / _FIRST_TOP_PARTS
        while (
            level < _HIGHEST_TOP * self.scale and self._values(level, [self.bayes])[0] < runner_up
        ):
            level *= 2
        return level

    def _may_hide(self, levels: list[float]) -> bool:
        """Whether a rival could lead between the middle two of these four levels."""
        floor = self._values(levels[2], [self.bayes])[0] + self.slack
        close = np.flatnonzero(self.ceilings > floor)
        self.ceilings[close] = self._values(levels[1], [self.rivals[i] for i in close])
        if not (rivals := [self.rivals[i] for i in close if self.ceilings[i] > floor]):
            return False
        values = np.array([self._values(level, [self.bayes, *rivals]) for level in levels])
        ours, theirs = values[:, :1], values[:, 1:]
        if self.ball:
            most = most_between(np.divide(self.scale, levels) ** 2, -ours, -theirs)
        else:
            most = most_between(levels, theirs, ours)
        leads = theirs - ours
        local = np.maximum(*leads[1:3]) + np.fmax.reduce(np.abs(np.diff(leads, axis=0)))
        # A twin's lead is 0 all along.
        twins = np.fmax.reduce(np.abs(leads)) <= self.slack
        most = np.fmin(most, local) if levels[1] < _SHORT * levels[2] else most
        return bool(((most > self.slack) & ~twins & (leads[1:3] <= self.slack).all(0)).any())

    def _middle(self, safe: float, level: float, tipped: bool) -> float | None:
        """Where to split a step, unless it is as short as steps get."""
        exact = self.path.job.recipe.exact
        if not level:
            return safe * _TOWARD_ZERO if exact and safe > _ROUNDING * self.scale else None
        long = safe > level * max(_FINEST_EXACT if exact else _FINEST, _FINEST_TIPPED * tipped)
        return math.sqrt(safe) * math.sqrt(level) if long else None

    def run(self) -> tuple[float, Policy] | None:
        safe = self._top()
        rival = self._rival(safe)
        if rival is not None:
            tipped = safe
            while (above := self._rival(safe := tipped * _CLIMB)) is not None:
                if safe > _AS_TRUST * self.scale:
                    return math.inf, above
                tipped, rival = safe, above
            return self._narrow(safe, tipped, rival)
        before, ahead = math.nan, [math.nan, *reversed(list(self._levels(safe)))]
        while len(ahead) > 1:
            level = ahead[-1]
            try:
                rival = self._rival(level)
            except BreakdownError:  # Every decision is worth −∞ here, so none has overtaken.
                return self._before_breakdown(safe, level)
            middle = self._middle(safe, level, rival is not None) if self.rivals else None
            if middle and (rival or self._may_hide([before, safe, level, ahead[-2]])):
                ahead.append(middle)
            elif rival is not None:
                return self._narrow(safe, level, rival)
            else:
                before, safe = safe, ahead.pop()
        return None

    def _before_breakdown(self, safe: float, broken: float) -> tuple[float, Policy] | None:
        """The Bayes decision may break down first, and leave a short stretch to a rival."""
        for _ in range(_BEFORE_BREAKDOWN if broken else 0):
            level = math.sqrt(safe * broken)
            try:
                if (rival := self._rival(level)) is not None:
                    return self._narrow(safe, level, rival)
                safe = level
            except (BreakdownError, ConvergenceError):
                broken = level
        return None

    def _narrow(self, safe: float, tipped: float, rival: Policy) -> tuple[float, Policy]:
        """Find where this rival draws level. If another is ahead there, go on with that one."""
        if self._lead(rival, TRUSTING) >= -self.slack and safe > _NEARLY_TRUST * self.scale:
            return math.inf, rival
        if not tipped:
            tipped = _AS_ZERO * safe
            if self._lead(rival, self._doubts(tipped)) <= 0:
                return 0.0, rival
        for _ in range(_MOST_RIVALS):
            level, tipped = crossing(
                lambda x, rival=rival: self._lead(rival, self._doubts(x)),  # type: ignore[misc]
                safe,
                tipped,
                self.precision,
            )
            if level == safe or (other := self._rival(level)) is None:
                break
            tipped, rival = level, other
        return tipped, rival
