"""Picks the way to the best decision that meets the constraints."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np

from knightian.backend import Array
from knightian.engine import keeping, safety
from knightian.engine.constrained import relaxing, standings
from knightian.engine.constrained.arrangement import Arrangement
from knightian.engine.constrained.binding import checks_of
from knightian.engine.constrained.checks import Check, meets
from knightian.engine.constrained.direct import Direct, sized_recourse
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.constrained.fences import fenced_space
from knightian.engine.constrained.moving import within_moving_limits
from knightian.engine.constrained.prices import by_differences
from knightian.engine.constrained.recourse import Solved
from knightian.engine.constrained.relaxing import pilot_term
from knightian.engine.constrained.rounds import Rounds, is_smoothed
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.errors import BreakdownError, ConvergenceError, InputError, KnightianError
from knightian.memo import Slot
from knightian.model.stages import part_of, places
from knightian.results.standings import Standing
from knightian.rules.policies import Constant, Lookup, Policy
from knightian.rules.staged import Stage, Staged
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.terms import Term

# Up to this many options are each valued: where a program could be solved instead, where none can,
# and where none can and the points are exact. A program is solved for each of that many choices.
_FEW_OPTIONS, _MOST_OPTIONS, _MOST_BRANCHES = 32, (256, 8192), 256

# The solver of problems without constraints, from a job, a hint and a start.
Unconstrained = Callable[[Job, Policy | None, Policy | None], Answer]

_CHECKS = Slot[tuple[int, float | None, int | None], list[Check]]()
# A gap below this share of the value leaves nothing for a search of whole numbers to find.
_PROVED = 1e-6


def checks_for(job: Job) -> list[Check]:
    """They are made once for a problem, from copies of the user's functions as they are now."""
    known = _CHECKS.table(job.problem.cache)
    if (key := (job.seed, job.tolerance, job.max_draws)) not in known:
        keeping.keep(job)
        for limit in job.problem.limits:
            limit.function.keep(job.problem.keeper.kept)
        known[key] = checks_of(job)
    return known[key]


def allows(job: Job, policy: Policy) -> bool:
    """Whether a decision meets the problem's constraints, if it has any."""
    return not job.problem.limits or meets(checks_for(job), policy)


def standings_of(job: Job, answer: Answer, optimised: bool) -> list[Standing]:
    if not job.problem.limits:
        return []
    checks, prices = checks_for(job), None
    if optimised:
        prices = (
            answer.prices() if answer.prices else [np.full(len(c.bound), np.nan) for c in checks]
        )
    return list(standings.standings(checks, answer.policy, prices))


def constrained(
    job: Job, hint: Policy | None, start: Policy | None, plain: Unconstrained
) -> Answer:
    checks = checks_for(job)
    floor = start if start is not None and meets(checks, start) else None
    router = _Router(job, checks, plain, Deadline(job.time_limit))
    held = partial(within_moving_limits, router.arrangement, lambda own, x: plain(own, x, None))
    try:
        answer = held("continuous") or router.answer(start or hint, floor)
    except InputError:
        # A table, which has a gap, ends where a count need not.
        if (found := held("count")) is None:
            raise
        answer = found
    if (
        floor is not None
        and job.problem.rule is None
        and isinstance(floor, Constant | Lookup | Staged)
    ):
        with suppress(BreakdownError):
            own = job.value(floor, job.recipe)
            if own.value > answer.value + 2 * own.assessment.numerical:
                return replace(answer, policy=floor, fit=None, valued=job.accepted(own))
    return answer


class _Router:
    def __init__(
        self, job: Job, checks: Sequence[Check], plain: Unconstrained, deadline: Deadline
    ) -> None:
        self.job, self.checks, self.plain, self.deadline = job, checks, plain, deadline
        self.arrangement = Arrangement(job, checks)

    def answer(self, hint: Policy | None, floor: Policy | None) -> Answer:
        if (found := self._fenced(self.checks, hint, floor)) is not None:
            return replace(found, prices=cache(partial(self._fenced_prices, found)))
        arrangement, space = self.arrangement, self.arrangement.space
        earlier = [name for group in arrangement.groups for name in group.actions]
        blind = not any(group.sees for group in arrangement.groups) and not arrangement.recourse
        few = blind and earlier and part_of(space, earlier).options(_FEW_OPTIONS) is not None
        if not few and (found := self._relaxed(hint)) is not None:
            return found
        if not few and self._has_program():
            answer = self._fitted(hint)
            return self._polished(answer) if self._was_relaxed(answer) else answer
        return self._searched(hint)

    def _relaxed(self, hint: Policy | None) -> Answer | None:
        """The answer without the bounds that are not convex, if it is proved and meets them too."""
        if self.job.problem.layers.acted or self.job.problem.rule is not None:
            return None
        each = zip(self._unsmoothed, self._pilot_terms[1:], strict=True)
        doubtful = (c for c, (t, _) in each if not t.affine and (c.equal.any() or not t.concave))
        parts = relaxing.convex_parts(self.arrangement, doubtful)
        if not parts or not self._pilot_terms[0][0].concave:
            return None
        checks = relaxing.remaining(self.checks, parts)
        router = _Router(self.job, checks, self.plain, self.deadline)
        if router.arrangement.recourse != self.arrangement.recourse:
            return None
        try:
            answer = router.answer(hint, None)
        except (BreakdownError, ConvergenceError):  # Those bounds may be what holds the actions.
            return None
        if not meets(list(parts), answer.policy):
            return None

        def prices() -> list[Array]:
            assert answer.prices is not None
            return relaxing.restored(self.checks, parts, answer.prices())

        return replace(answer, prices=prices)

    @cached_property
    def _unsmoothed(self) -> list[Check]:
        """The checks that a fit takes as they are written."""
        return [own for own in self.checks if not is_smoothed(own, self.arrangement)]

    def _fenced(
        self, checks: Sequence[Check], hint: Policy | None, floor: Policy | None = None
    ) -> Answer | None:
        job, payoff = self.job, self.job.problem.payoff
        if (space := fenced_space(self.arrangement, checks)) is None:
            return None
        problem = job.problem.unconstrained().with_payoff(replace(payoff, space=space))
        answer = self.plain(replace(job, problem=problem), hint, floor)
        if type(answer.policy) in (Constant, Lookup):
            # These are never clipped, so they belong to the actions that the user gave.
            return replace(answer, policy=replace(answer.policy, space=payoff.space))
        return answer

    def _fenced_prices(self, answer: Answer) -> list[Array]:
        job, space = self.job, self.arrangement.space
        smooth = job.recipe.exact and not space.integer.any() and answer.gap() is not None
        if smooth and self._has_program():
            with suppress(KnightianError):
                own = Rounds(self.arrangement, Deadline(None)).answer(answer.policy)
                return own.prices() if own.prices else []
        return by_differences(
            job, self.checks, answer, lambda checks: self._fenced(checks, answer.policy)
        )

    @cached_property
    def _pilot_terms(self) -> list[tuple[Term, bool]]:
        """The functions as the pilot scenarios show them, and whether each takes the recourse."""
        arrangement = self.arrangement
        found = [(pilot_term(arrangement), True)]
        for check in self._unsmoothed:
            term = pilot_term(arrangement, check, check.picks)
            found.append((term, arrangement.takes_recourse(check)))
        return found

    def _has_program(self) -> bool:
        """Whether derivatives on fixed points lead to the answer."""
        problem, arrangement = self.job.problem, self.arrangement
        ruled = problem.rule is not None and (
            any(g.sees for g in arrangement.groups) or not problem.observed
        )
        if problem.layers.acted or ruled or arrangement.branches > _MOST_BRANCHES:
            return False
        for check in self.checks:
            rows = range(len(check.bound))
            smoothed = isinstance(check, OnAverage) and is_smoothed(check, arrangement)
            if smoothed and any(cast(OnAverage, check).margin(row) is None for row in rows):
                return False
        if arrangement.recourse is None or arrangement.priced:
            return not any(term.jumps for term, _ in self._pilot_terms)
        if not set(arrangement.lotteries).isdisjoint(arrangement.recourse.actions):
            return False
        terms = self._pilot_terms
        seen = any(group.sees for group in arrangement.groups)
        return all(
            term.concave or not term.smooth or seen or not last for term, last in terms
        ) and not any(term.jumps for term, _ in terms)

    def _fitted(self, hint: Policy | None) -> Answer:
        def search(job: Job) -> Answer:
            return Rounds(Arrangement(job, self.checks), self.deadline).answer(hint)

        if len(self.arrangement.groups) > 1 or self.arrangement.recourse is not None:
            return search(self.job)
        answer, limits = safety.safely(self.job, search)
        if not len(limits):
            return answer
        policy = answer.policy
        policy = (
            replace(policy, space=self.arrangement.space)
            if type(policy) in (Constant, Lookup)
            else policy
        )
        return replace(answer, policy=policy, hemmed=safety.touches(policy, limits))

    def _was_relaxed(self, answer: Answer) -> bool:
        """Whether a recourse of whole numbers leaves a gap that the earlier actions may close."""
        arrangement, space = self.arrangement, self.arrangement.space
        if arrangement.recourse is None or arrangement.priced or not arrangement.groups:
            return False
        whole = space.integer[places(space, arrangement.recourse.actions)].any()
        gap = answer.gap()
        return bool(whole) and (gap is None or gap > _PROVED * abs(answer.value))

    def _polished(self, answer: Answer) -> Answer:
        own = Direct(self.arrangement, answer.policy, self.deadline).answer(
            self.checks, 0, near=True
        )
        if (gain := own.value - answer.value) <= 0:
            return answer
        gap = answer.gap()
        return replace(
            answer, policy=own.policy, valued=own.valued, gap=lambda: gap and max(gap - gain, 0.0)
        )

    def _searched(self, hint: Policy | None) -> Answer:
        job, arrangement = self.job, self.arrangement
        most = _MOST_OPTIONS[job.recipe.exact and arrangement.recourse is None]
        listed = arrangement.space.options(most) is not None and not job.problem.observed
        if len(arrangement.groups) == 1 and arrangement.recourse is None and not listed:
            # The search without constraints is the stronger, and may well meet them.
            with suppress(BreakdownError, ConvergenceError):
                free = self.plain(replace(job, problem=job.problem.unconstrained()), hint, None)
                if meets(self.checks, free.policy):
                    return replace(
                        free, prices=lambda: [0 * check.bound + 0.0 for check in self.checks]
                    )
                hint = hint if hint is not None and job.problem.rule is None else free.policy
        answer = Direct(arrangement, hint, self.deadline).answer(self.checks, most)

        def again(checks: Sequence[Check]) -> Answer:
            own = Direct(Arrangement(job, checks), answer.policy, Deadline(None))
            return own.answer(checks, 0, near=True)

        return replace(
            answer, prices=cache(partial(by_differences, job, self.checks, answer, again))
        )


def refuse_peeking(job: Job, policy: Policy) -> None:
    """Raise if a given rule changes an action with a name that the action does not see."""
    problem, space = job.problem, job.problem.payoff.space
    if problem.sight is None or isinstance(policy, Constant):
        return
    policy = replace(policy, recourse=None) if isinstance(policy, Staged) else policy
    with job.workers.session():
        pilot = job.recipe.pilot_run.sample
        chosen = policy.actions(pilot, 1)
        for name in problem.observed:
            moved = policy.actions(pilot | {name: np.roll(pilot[name], 1, 0)}, 1) != chosen
            for action, sees in problem.sight.items():
                if name not in sees and moved[:, space.slices[action]].any():
                    raise InputError(
                        f"The decision changes {action!r} with {name!r}, which that action does "
                        "not see."
                    )


def completed(job: Job, decision: Any, plain: Unconstrained) -> Policy | None:
    """The rule that takes some given first actions, and then the best recourse. It is `None` if the
    decision is not of that kind."""
    with job.workers.session():
        return _completed(job, getattr(decision, "policy", decision), plain)


def _completed(job: Job, decision: Any, plain: Unconstrained) -> Policy | None:
    arrangement = Arrangement(job, checks_for(job))
    divided = (own for own in arrangement.groups if own.actions[0] in arrangement.divided)
    if (last := arrangement.recourse or next(divided, None)) is None:
        return None
    space = arrangement.space
    earlier = part_of(space, [name for name in space.actions if name not in last.actions])
    if isinstance(decision, Staged):
        if isinstance(decision.recourse, Solved | None) or arrangement.recourse is None:
            return None
        stages = list(decision.within(space).stages)  # type: ignore[attr-defined]
    elif (
        isinstance(decision, Policy)
        or callable(decision)
        or (isinstance(decision, Mapping) and not set(last.actions).isdisjoint(decision))
    ):
        return None
    else:
        given = earlier.vector(decision) if earlier.size else np.zeros(0)
        stages = [Stage((), Constant(earlier, earlier.admit(given)))] * bool(earlier.size)
    if (arrangement.priced or not arrangement.recourse) and not any(stage.sees for stage in stages):
        low, high, own = space.low.copy(), space.high.copy(), places(space, earlier.actions)
        low[own] = high[own] = Staged(space, tuple(stages)).actions({}, 1)[0, own]
        problem = job.problem.with_payoff(
            replace(job.problem.payoff, space=space.within(low, high))
        )
        tied = [check for check in checks_for(job) if not check.actions.isdisjoint(last.actions)]
        # If no recourse meets them, the one that is best for the utility shows by how much.
        with suppress(InputError):
            found = (
                _Router(replace(job, problem=problem), tied, plain, Deadline(None))
                .answer(None, None)
                .policy
            )
            if arrangement.recourse is None:
                return replace(found, space=space)
            return Staged(space, tuple(stages), getattr(found, "recourse", None))
    if arrangement.recourse is None:
        return None
    return Staged(space, tuple(stages), sized_recourse(arrangement, stages))
