"""One call's problem, doubts and settings, and the value of a decision to their tolerance."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from knightian.backend import Path, arithmetic, forced
from knightian.doubts import TRUST, Doubt, Level, Nested
from knightian.engine import draws
from knightian.engine.poles import with_poles_mended
from knightian.engine.ruin import Hazards
from knightian.errors import ConvergenceError, InputError
from knightian.integration.pilot_run import PilotRun, take_pilot_run
from knightian.integration.plan import Block, Plan
from knightian.integration.recipe import Recipe
from knightian.integration.simulators import with_rare_events_exposed
from knightian.integration.steps import REPLICATES
from knightian.memo import Slot
from knightian.model.functions import Function
from knightian.model.hidden_orders import refuse_hidden_crossings
from knightian.model.levels import TITLES, resolved
from knightian.model.problem import Problem
from knightian.model.unfolding import is_draw
from knightian.objective.accuracy import Assessment, assess
from knightian.objective.workers import Workers
from knightian.rules.policies import Policy

_TOLERANCES = {"quadrature": 1e-6, "sobol": 1e-3, "simulator": 1e-2}
# Without `max_draws`, sampling gives up beyond this many scenarios.
_MOST_DRAWS = {"sobol": 2**27, "simulator": 2**24}
# A layer's levels lie in one array, which takes about 200 bytes a scenario, so this is the most.
_MOST_IN_LEVELS = 5e7
# A mixture's points are dear, and so are samples within samples. Where the user set no tolerance,
# this many are enough once the error is within a simulator's.
_MIXED_DRAWS = 2**20
# A tolerance this fine is dear to reach by sampling, so quadrature is given more room.
_EXACTING = 1e-4
# Quadrature's share of the tolerance. Beside samples it takes little, since its digits are cheaper.
_ALONE, _BESIDE_SAMPLES = 0.7, 0.1
# Where the worst point counts and the error is unknown, the draws stop growing past this many.
_ENOUGH_FOR_SUPPORT = 1e4
# An error below this share of the value is rounding, whatever the tolerance.
_ROUNDING = 1e-12

_CENSUS, _PLAN = Slot[Path | None, PilotRun](), Slot[Hashable, Plan]()


@dataclass(frozen=True, eq=False)
class Valued:
    """A decision, and the plan on which it was valued."""

    policy: Policy
    plan: Plan
    assessment: Assessment

    @property
    def value(self) -> float:
        return self.assessment.value


@dataclass(frozen=True, eq=False)
class Job:
    problem: Problem
    ambiguity: Doubt | None
    misspecification: Doubt | None
    tolerance: float | None
    max_draws: int | None
    seed: int
    workers: Workers
    time_limit: float | None = None

    @classmethod
    def checked(
        cls,
        problem: Any,
        ambiguity: Any,
        misspecification: Any,
        tolerance: Any,
        max_draws: Any,
        seed: Any,
        client: Any,
        time_limit: Any = None,
    ) -> "Job":
        if not isinstance(problem, Problem):
            raise InputError(f"The problem must be a kn.Problem, not a {type(problem).__name__}.")
        ambiguity, misspecification = map(checked_doubt, TITLES, (ambiguity, misspecification))
        if tolerance is not None and not (isinstance(tolerance, int | float) and 0 < tolerance < 1):
            raise InputError(f"tolerance must be between 0 and 1, not {tolerance!r}.")
        if max_draws is not None and not (
            isinstance(max_draws, int | float | np.integer) and 2 * REPLICATES <= max_draws < np.inf
        ):
            raise InputError(f"max_draws must be at least {2 * REPLICATES}, not {max_draws!r}.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
            raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
        problem = problem.fresh()
        with arithmetic():
            if any(variable.simulated for layer in problem.layers.both for variable in layer):
                doubts = (ambiguity or TRUST).lead, (misspecification or TRUST).lead
                problem = with_rare_events_exposed(problem, _pilot_run(problem), doubts)
            problem = with_poles_mended(problem, _pilot_run)
        return cls(
            problem,
            ambiguity,
            misspecification,
            tolerance,
            None if max_draws is None else int(max_draws),
            int(seed),
            Workers(client),
            None if time_limit is None else float(time_limit),
        )

    @cached_property
    def doubts(self) -> tuple[Doubt, Doubt]:
        """The doubts of the two layers as they are computed."""
        first, second = self.ambiguity or TRUST, self.misspecification or TRUST
        layers = self.problem.layers
        if self.problem.origin.pooled:
            if not first.trusting and not second.trusting:
                raise InputError(
                    "The rows are one layer, which takes either doubt but not both. Give one, or "
                    "name the column that says which model each row belongs to."
                )
            title = TITLES[first.trusting and not second.trusting]
            return self._resolved(0, second if first.trusting else first, title), TRUST
        first, second = map(self._resolved, (0, 1), (first, second), TITLES)
        if not first.trusting and not layers.prior:
            raise InputError(
                "The ambiguity doubt would have no effect, because the problem has no prior. "
                "Give the doubt as misspecification."
            )
        if not second.trusting and not layers.likelihood:
            raise InputError(
                "The misspecification doubt would have no effect, because the problem has no "
                "likelihood. Give the likelihood, or give the doubt as ambiguity."
            )
        return first, second

    def _resolved(self, layer: int, doubt: Doubt, title: str) -> Doubt:
        if not isinstance(doubt, Nested) and doubt.trusting:
            return doubt.lead
        if not isinstance(doubt, Nested) and (
            doubt.keep is None or not self.problem.layers.both[layer]
        ):
            return doubt
        found = resolved(self.problem, layer, doubt, title, self.fixed)
        levels = found.levels if isinstance(found, Nested) else ()
        if kept := [own.keep for _, own in levels if isinstance(own.keep, Function)]:
            refuse_hidden_crossings(self.problem, _pilot_run(self.problem).sample, *kept)
        return found

    def with_noise(self, plain: Problem) -> "Job | None":
        """The job for the problem in terms of fixed noise, unless a kept mean needs the variables
        that the noise stands for."""
        doubt, acted = self.doubts[1], self.problem.layers.acted
        if not isinstance(doubt, Nested):
            return replace(self, problem=plain)
        if any(acted.intersection(getattr(own.keep, "names", ())) for _, own in doubt.levels):
            return None
        levels = []
        for names, own in doubt.levels:
            renamed = (f"_noise of {name}" if name in acted else name for name in names)
            if kept := tuple(name for name in renamed if name in plain.layers.names):
                levels.append(Level(kept, own.keeping(own.keep and own.keep.call)))
        return replace(self, problem=plain, misspecification=Nested(levels))

    @property
    def fixed(self) -> set[str]:
        """The names that have no chance of their own, given their parents."""
        found = set(self.problem.layers.evidence)
        for variable, entry in _pilot_run(self.problem).entries.items():
            if (
                entry.kind == "table"
                and entry.width == 1
                and not any(map(is_draw, variable.parents))
            ):
                found.update(variable.names)
        return found

    @cached_property
    def recipe(self) -> Recipe:
        recipe = Recipe(
            self.problem,
            _pilot_run(self.problem),
            self.doubts,
            seed=(self.seed,),
            exacting=(self.tolerance or 1) <= _EXACTING,
            levels=self.doubts,
        )
        share = _BESIDE_SAMPLES if "sample" in recipe.methods else _ALONE
        quadrature = share * self._tolerance(recipe)
        recipe = self._within_budget(
            replace(recipe, tolerance=quadrature, draws=draws.first(recipe))
        )
        for layer, doubt in enumerate(self.doubts):
            if isinstance(doubt, Nested) and recipe.size(layer) > _MOST_IN_LEVELS:
                raise InputError(
                    f"The levels of {TITLES[layer]} take {recipe.size(layer):.1e} scenarios "
                    f"together, and the most is {_MOST_IN_LEVELS:.1e}. Put several names in one "
                    "level, as a tuple."
                )
        return recipe

    @property
    def hazards(self) -> Hazards:
        return Hazards.of(self.problem, self.recipe.pilot_run)

    def _kind(self, recipe: Recipe) -> str:
        return (
            "simulator"
            if recipe.simulates
            else "sobol"
            if "sample" in recipe.methods
            else "quadrature"
        )

    def _tolerance(self, recipe: Recipe) -> float:
        return self.tolerance or _TOLERANCES[self._kind(recipe)]

    def allowed(self, valued: Valued) -> float:
        """The tolerance in units of utility, which need not be below the utility's rounding."""
        allowed, recipe = self._tolerance(self.recipe) * valued.assessment.scale, valued.plan.recipe
        if valued.assessment.numerical <= allowed or recipe.features is None:
            return allowed
        return max(allowed, recipe.features.rounding)

    @property
    def reaches_worst(self) -> bool:
        """Whether either adversary can put an atom on a single worst point."""
        return any(doubt.operator().kernel.reaches_worst for doubt in self.doubts)

    @property
    def seeks_worst(self) -> bool:
        """Whether that point is sought, so that a sample shows it for its anchors only."""
        return self.sampled and self.reaches_worst and not self.recipe.simulates

    @property
    def sampled(self) -> bool:
        return "sample" in self.recipe.methods

    def plan(self, recipe: Recipe) -> Plan:
        """The recipe's plan. One that is the same for every decision is kept for the call."""
        lay = partial(Plan.laid, recipe, partial(self.workers.map, lambda: recipe.batches))
        if recipe.exact and not recipe.axes and not self.problem.layers.acted:
            plan = _PLAN.latest(self.problem.cache, (forced(), *map(_outline, recipe.levels)), lay)
        else:
            plan = lay()
        self._check_effect(plan)
        return plan

    def _check_effect(self, plan: Plan) -> None:
        if self.doubts[1].trusting or plan.recipe.methods[1] != "sum" or plan.recipe.size(1) > 1:
            return
        if not self.problem.layers.evidence and not any(self.workers.over(plan, _has_spread)):
            raise InputError(
                "The misspecification doubt would have no effect, because there is only one "
                "outcome for each θ. Give the likelihood as a distribution, or pool the rows "
                "under one doubt."
            )

    def value(self, policy: Policy, recipe: Recipe, grow: bool = True) -> Valued:
        """The decision's value on points of its own, with as many as the tolerance needs."""
        self.hazards.refuse(policy)
        recipe = replace(recipe, anchors=(policy,), axes=(), strict=True)
        while True:
            plan = self.plan(recipe)
            valued = Valued(policy, plan, assess(plan, policy, self.doubts, self.workers))
            self.workers.progress.valued(valued.value, policy)
            allowed = self.allowed(valued)
            if valued.assessment.numerical <= allowed or not grow or not self.sampled:
                return valued
            if self._settles(valued):
                return valued
            # No number of draws shows where a simulator's support ends.
            if (
                valued.assessment.numerical == np.inf
                and self.reaches_worst
                and recipe.size(0) * recipe.size(1) > _ENOUGH_FOR_SUPPORT
            ):
                return valued
            larger = self._within_budget(draws.grown(recipe, valued.assessment, allowed))
            if larger.size(0) * larger.size(1) <= recipe.size(0) * recipe.size(1):
                return valued
            recipe = larger

    def _settles(self, valued: Valued) -> bool:
        found, recipe = valued.assessment, valued.plan.recipe
        enough = (found.proposals or recipe.deep) and recipe.size(0) * recipe.size(
            1
        ) >= _MIXED_DRAWS
        close = found.numerical <= _TOLERANCES["simulator"] * found.scale
        return bool(enough and close and not self.tolerance and not self.max_draws)

    def spent(self, recipe: Recipe) -> bool:
        """Whether the budget of draws allows no more."""
        return self.quadrupled(recipe).draws == recipe.draws

    def quadrupled(self, recipe: Recipe) -> Recipe:
        """The recipe with more points in its outermost sampled layer, as the budget allows."""
        return self._within_budget(draws.quadrupled(recipe))

    def _within_budget(self, recipe: Recipe) -> Recipe:
        if "sample" not in recipe.methods:
            return recipe
        return draws.within(recipe, self.max_draws or _MOST_DRAWS[self._kind(recipe)])

    def accepted(self, valued: Valued) -> Valued:
        """Raise unless the error is one that the user asked for, or agreed to."""
        found = valued.assessment
        # Where the user set no tolerance, quadrature may fall back to that of Sobol points.
        allowed = max(
            self.allowed(valued), 0 if self.tolerance else _TOLERANCES["sobol"] * found.scale
        )
        if found.numerical <= allowed + _ROUNDING * abs(found.value) or (
            (self.max_draws and self.sampled) or self._settles(valued)
        ):
            return valued
        if self.sampled:
            cause = (
                "the worst case lies where few draws fall"
                if found.numerical == np.inf
                else f"the error is still {found.numerical:.3g}"
            )
            count = valued.plan.recipe.size(0) * valued.plan.recipe.size(1)
            raise ConvergenceError(
                f"The tolerance is out of reach: after {count:,.0f} scenarios {cause}. "
                "Use a larger ξ or kn.ChiSquare, give distributions in place "
                "of simulators, or set max_draws= to accept the error."
            )
        raise ConvergenceError(
            f"The tolerance is out of reach: the integral's error is {found.numerical:.3g}. The "
            "expected utility may be infinite, or may rest on values further out in a tail, or "
            "nearer to the end of a support, than floating point can go. Use a larger ξ or "
            "tolerance, or a distribution that thins faster."
        )


def checked_doubt(title: str, doubt: Any) -> Doubt | None:
    if isinstance(doubt, Doubt | None):
        return doubt
    if not isinstance(doubt, Mapping):
        raise InputError(
            f"{title} must be a doubt such as kn.KL(xi=1), or a mapping from names to doubts, not "
            f"{doubt!r}."
        )
    return Nested.of(doubt, title)


def _outline(doubt: Doubt) -> Hashable:
    """All of a doubt that its points' groups depend on."""
    levels = doubt.levels if isinstance(doubt, Nested) else ()
    return tuple((names, own.trusting, own.keep and own.keep.call) for names, own in levels)


def _pilot_run(problem: Problem) -> PilotRun:
    def take() -> PilotRun:
        taken = take_pilot_run(problem)
        refuse_hidden_crossings(problem, taken.sample)
        return taken

    return _CENSUS.made(problem.cache, forced(), take)


def _has_spread(block: Block) -> bool:
    return bool(((block.points.logp > -np.inf).sum(-1) > 1).any())
