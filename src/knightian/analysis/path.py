"""One problem under many doubts, each solve starting from those before it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knightian.analysis.menu import Menu, options_of
from knightian.backend import Array
from knightian.doubts import TRUST, Doubt, Nested
from knightian.engine.details import evaluate_job, solve_job
from knightian.engine.job import Job, checked_doubt
from knightian.engine.keeping import keep
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.results.solution import Solution
from knightian.rules.policies import Constant, Policy

LAYERS = ("ambiguity", "misspecification")
Doubts: TypeAlias = tuple[Doubt | None, Doubt | None]
TRUSTING: Doubts = (None, None)

# A solution holds on to its points, so along a path only small ones are kept.
_KEPT_POINTS = 100_000
# An exact sum over more scenarios than this is no longer quick.
_COSTLY = 1e5
# A spread below this share of the value is rounding.
_NO_SPREAD = 1e-10
# After the first secant steps, every other one bisects, so the limit is never the reason to stop.
# Each keeps this share of the precision from the ends, so that the far end closes in too.
_MOST_STEPS, _SECANT_STEPS, _MARGIN = 200, 12, 0.4


class Point(NamedTuple):
    """The best rule under some doubts. Its value is a utility, whatever the table's sign."""

    policy: Policy
    value: float
    solution: Solution | None = None


class Tradeoff(NamedTuple):
    """A decision's value if the model is right, what that gives up against Bayes's decision, and
    what it saves against Bayes's decision under the doubts."""

    baseline: float
    premium: float
    protection: float


class Path:
    """With a `fixed` rule nothing is solved for, and the path follows that rule's value. One
    that `keeps` holds on to every solution, however large."""

    def __init__(self, job: Job, fixed: Policy | None = None, keeps: bool = False) -> None:
        with job.workers.session():
            keep(replace(job, ambiguity=None, misspecification=None), fixed)
        self.job, self.fixed, self.problem = job, fixed, job.problem
        self.sign = job.problem.origin.sign
        self._keeps = keeps
        self._known: dict[Doubts, Point] = {}
        self._errors: dict[Any, float] = {}
        self._last: Policy | None = None
        self._menu: tuple[Doubt, Menu] | None = None
        self._values: dict[tuple[Any, Doubts], float] = {}

    def under(self, doubts: Doubts) -> Job:
        return replace(self.job, ambiguity=doubts[0], misspecification=doubts[1])

    @cached_property
    def options(self) -> Array | None:
        with self.job.workers.session():
            return None if self.fixed is not None else options_of(self.under(TRUSTING))

    @property
    def costly(self) -> bool:
        """Whether a solve is slow enough that a grid of them should be coarse."""
        recipe = self.job.recipe
        return self.options is None and (
            not recipe.exact or recipe.size(0) * recipe.size(1) > _COSTLY
        )

    def has_menu(self, doubts: Doubts) -> bool:
        """Levels lay the points anew, so they cannot share a menu's."""
        with self.job.workers.session():
            return not any(isinstance(doubt, Nested) for doubt in self.under(doubts).doubts)

    def menu(self, doubts: Doubts) -> tuple[Menu, Doubt]:
        """For a problem with `options`, their menu and the doubt to put to it."""
        job = self.under(doubts)
        assert self.options is not None
        if self._menu is None or self._menu[0] != job.doubts[1]:
            self._menu = job.doubts[1], Menu(job, self.options)
            # A search comes back to these, by when the menu may be another doubt's.
            if job.doubts[0].trusting:
                for option, mean in zip(self.options, self._menu[1].means.tolist(), strict=True):
                    self._values[option.tobytes(), doubts] = mean
        return self._menu[1], job.doubts[0]

    def solve(self, doubts: Doubts, hint: Policy | None = None) -> Solution:
        if self.fixed is not None:
            return evaluate_job(self.under(doubts), self.fixed)
        solution = solve_job(self.under(doubts), hint or self._last)
        self._last = solution.policy
        return solution

    def remember(self, doubts: Doubts, solution: Solution) -> None:
        """A solution that is already in hand, and so need not be found again."""
        self._known[doubts] = Point(solution.policy, self.sign * solution.value, solution)

    def best(self, doubts: Doubts, hint: Policy | None = None) -> Point:
        if doubts in self._known:
            return self._known[doubts]
        if self.options is not None and self.has_menu(doubts):
            with self.job.workers.session():
                menu, doubt = self.menu(doubts)
                option, value = menu.best(doubt)
            if value > -np.inf:
                return Point(Constant(self.problem.payoff.space, self.options[option]), value)
        solution, recipe = self.solve(doubts, hint), self.job.recipe
        # Exact points are shared by every solution, and cost nothing more to keep.
        held = recipe.size(0) * (1 if recipe.exact else recipe.size(1))
        kept = self._keeps or (held <= _KEPT_POINTS and not self.job.sampled)
        return Point(solution.policy, self.sign * solution.value, solution if kept else None)

    def solution(self, doubts: Doubts, point: Point) -> Solution:
        return point.solution or self.solve(doubts, point.policy)

    def value(self, policy: Policy, doubts: Doubts) -> float:
        """A rule's value as a utility, which is −∞ if it breaks down."""
        key = _key(policy), doubts
        if key not in self._values:
            self._values[key] = self._value(policy, doubts)
        return self._values[key]

    def error(self, policy: Policy) -> float:
        """That of a rule's value at full trust."""
        if _key(policy) not in self._errors:
            self._errors[_key(policy)] = evaluate_job(self.under(TRUSTING), policy).error
        return self._errors[_key(policy)]

    def _value(self, policy: Policy, doubts: Doubts) -> float:
        if self.options is not None and isinstance(policy, Constant) and self.has_menu(doubts):
            with self.job.workers.session():
                menu, doubt = self.menu(doubts)
                return menu.value(int((self.options == policy.action).all(-1).argmax()), doubt)
        try:
            solution = evaluate_job(self.under(doubts), policy)
        except BreakdownError:
            return -np.inf
        if doubts == TRUSTING:
            self._errors[_key(policy)] = solution.error
        return self.sign * solution.value

    @cached_property
    def bayes(self) -> Point:
        return self.best(TRUSTING)

    @cached_property
    def bayes_or_none(self) -> Point | None:
        """Doubt can bound a problem that trust leaves unbounded."""
        try:
            return self.bayes
        except (BreakdownError, ConvergenceError):
            return None

    def tradeoff(self, point: Point, doubts: Doubts) -> Tradeoff:
        def value(policy: Policy, doubts: Doubts) -> float:
            try:
                return self.value(policy, doubts)
            except ConvergenceError:
                return np.nan

        baseline, bayes = value(point.policy, TRUSTING), self.bayes_or_none
        if bayes is None:
            return Tradeoff(self.sign * baseline, np.nan, np.nan)
        # Both rules are valued alike, so that the integrals' errors mostly cancel.
        premium = value(bayes.policy, TRUSTING) - baseline
        protection = point.value - value(bayes.policy, doubts)
        return Tradeoff(self.sign * baseline, *np.maximum([premium, protection], 0.0).tolist())

    @cached_property
    def scales(self) -> tuple[float, float]:
        """For each layer, the ξ at which KL moves the utility by about one standard deviation."""
        space = self.problem.payoff.space
        found = [] if self.bayes_or_none is None else [self.bayes.policy]
        # A riskless decision has no spread to go by, but its rivals may.
        corner = space.repair(np.where(np.isfinite(space.high), space.high, space.centre))
        scales = np.zeros(2)
        for policy in [*found, Constant(space, space.centre), Constant(space, corner)]:
            try:
                solution = evaluate_job(self.under(TRUSTING), policy)
            except (BreakdownError, ConvergenceError):
                continue
            spreads = np.array(solution.worst_case.spreads)
            spreads[~np.isfinite(spreads) | (spreads < _NO_SPREAD * abs(solution.value))] = 0
            if (scales := spreads).any():
                break
        if self.problem.origin.pooled:
            scales[1] = scales[0]
        between, within = np.where(scales > 0, scales, scales.max() or 1.0).tolist()
        return between, within


def _key(policy: Policy) -> Any:
    return policy.action.tobytes() if isinstance(policy, Constant) else policy


def in_layer(layer: str, doubt: Doubt | None, other: Doubt | None = None) -> Doubts:
    if layer not in LAYERS:
        raise InputError(f"layer must be 'ambiguity' or 'misspecification', not {layer!r}.")
    return (doubt, other) if layer == LAYERS[0] else (other, doubt)


def family_of(divergence: Doubt | Callable[..., Doubt]) -> Doubt:
    """A doubt to copy at each ξ, from a class such as `kn.KL` or from any doubt of the kind,
    which may be a mapping from names to doubts."""
    if isinstance(divergence, Mapping):
        doubts = {k: family_of(own) if callable(own) else own for k, own in divergence.items()}
        divergence = checked_doubt("divergence", doubts) or TRUST
    if isinstance(divergence, Doubt):
        return divergence.at(xi=1)
    try:
        doubt = divergence(xi=1)
    except TypeError:
        doubt = None
    if not isinstance(doubt, Doubt):
        raise InputError(
            "divergence must have a ξ to vary: a class such as kn.KL, or an example such as "
            f"kn.CressieRead(power=3, xi=1), not {getattr(divergence, '__name__', divergence)!r}."
        )
    return doubt


def crossing(
    excess: Callable[[float], float], inside: float, outside: float, precision: float
) -> tuple[float, float]:
    """Narrow two positive levels, where `excess` is at most 0 and above 0, to a relative
    `precision`. This is the Illinois method in the logarithm; SciPy is slow to import."""
    ends, values, last = np.log([inside, outside]), [excess(inside), excess(outside)], -1
    levels = [inside, outside]
    for step in range(_MOST_STEPS):
        width = abs(ends[1] - ends[0])
        if width <= precision:
            break
        share = 0.5
        if (
            np.isfinite(values).all()
            and values[0] < values[1]
            and (step < _SECANT_STEPS or step % 2)
        ):
            share = values[0] / (values[0] - values[1])
        margin = _MARGIN * precision / width
        place = ends[0] + np.clip(share, margin, 1 - margin) * (ends[1] - ends[0])
        level = float(np.exp(place))
        value = excess(level)
        side = int(value > 0)
        if side == last:
            values[1 - side] /= 2
        ends[side], values[side], levels[side], last = place, value, level, side
    return levels[0], levels[1]
