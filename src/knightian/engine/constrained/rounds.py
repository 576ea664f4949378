"""Fit on the points in hand, check the answer on points of its own, and go round again.

Each constraint on a mean has its own points, which follow its own worst case. What they still miss
is carried into the next fit as a shift of its bound, and a scenario that breaks a constraint joins
the fit.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from knightian.backend import Array
from knightian.doubts import Nested
from knightian.engine import grids, safety, signals
from knightian.engine.constrained import derived, scenarios
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.arrangement import Arrangement, first_guess, relaxed
from knightian.engine.constrained.checks import Check, Reading
from knightian.engine.constrained.curves import Correction
from knightian.engine.constrained.demands import Averaged, Demand
from knightian.engine.constrained.ends import ENDLESS
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.constrained.fitting import Fitted, Fitting
from knightian.engine.constrained.layout import seeing
from knightian.engine.constrained.prices import least_prices, prices_by_check
from knightian.engine.constrained.recourse import Solved, filled
from knightian.engine.constrained.scenarios import Flat
from knightian.engine.constrained.shifts import Shift
from knightian.engine.constrained.standings import endless, unmet
from knightian.engine.job import Job, Valued
from knightian.engine.loop import WIDTHS, Answer
from knightian.engine.refuges import refuges
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.integration.plan import Plan
from knightian.integration.support import Support
from knightian.model.constraints import title
from knightian.model.functions import Columns
from knightian.objective.forms import Given
from knightian.objective.objective import Objective
from knightian.results.method import Ending
from knightian.rules.policies import Constant, Policy
from knightian.rules.signals import Axis
from knightian.rules.staged import Stage, Staged
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.interior import MET

# The points follow the decision for this many rounds at most: with quadrature, and with samples,
# whose noise would otherwise never let it settle. Then only the shifts change.
_MOST_MOVES, _MOST_ROUNDS = (8, 3), 30
# Where each round adds a worst point to those before it, only the last few are left for shifts.
_MOST_EXCHANGES = _MOST_ROUNDS - 6
# The share of a margin's spread over which a chance is smoothed in each round. Quadrature resolves
# any, and the bias falls with its square. Samples and draws need enough of their number within it.
_BLURS = (0.3, 0.1, 0.03, 0.01)
_SAMPLED_BLUR, _DRAWN_BLUR = 0.1, 0.15
# A curve's bounds follow it for this many rounds.
_CORRECTED = 2
# A recourse must come this much nearer to its bounds than a check asks, as `decide` is stricter.
_CLOSER = 0.05
# A fit has seen its own worst point if that takes less than this share of the tolerance from it.
_SEEN = 1e-3


def is_smoothed(check: Check, arrangement: Arrangement) -> bool:
    """Whether it is a chance that jumps as a number moves. In a lottery's chances it is linear."""
    space = arrangement.working
    numeric = any(
        not (space.lottery | space.unordered)[space.slices[k]].any() for k in check.actions
    )
    return isinstance(check, OnAverage) and numeric and check.is_chance


class Rounds:
    def __init__(self, arrangement: Arrangement, deadline: Deadline) -> None:
        self.arrangement, self.deadline = arrangement, deadline
        self.job, self.checks = arrangement.job, arrangement.checks
        self.anchors: tuple[Policy, ...] = ()
        self.axes: tuple[Axis, ...] = ()
        self.moves = 0
        self.extra: dict[Check, list[Columns]] = {}
        self.cuts: list[Columns] = []
        self.corrections: dict[Check, Correction] = {}
        self.shifts: dict[tuple[Check, int], Shift] = {
            (check, row): Shift(check, row)
            for check in self.checks
            if isinstance(check, OnAverage)
            for row in range(len(check.bound))
        }

    def _plan(self, job: Job) -> Plan:
        if not self.moves or job.recipe.exact:
            recipe = scenarios.rough(job, self.anchors[0])
        else:
            kept = None if job.seeks_worst else 1 if job.sampled else 2
            recipe = replace(job.recipe, anchors=self.anchors[:kept], checked=False)
        if self.axes:
            recipe = replace(
                recipe,
                axes=self.axes,
                checked=False,
                tolerance=grids.tolerance(recipe, self.axes),
            )
        try:
            return job.plan(recipe)
        except BreakdownError:
            # The worst case runs off at this decision, and wide points show a solver as much.
            return job.plan(replace(recipe, strict=False, wide=WIDTHS[0]))

    def _flat(self, job: Job, plan: Plan) -> Flat:
        flat = scenarios.flattened(job, plan)
        if self.arrangement.recourse is None:
            return flat
        return flat._replace(columns=filled(flat.columns, self.arrangement.derived))

    def _averaged(self, job: Job, plan: Plan, flat: Flat | None = None) -> Averaged:
        objective = Objective(plan, Given(self.anchors[0]), job.doubts, job.workers)
        return Averaged(job.problem.payoff.utility, flat or self._flat(job, plan), objective)

    def _always(self, check: Everywhere, utility: Averaged) -> Demand:
        if self.arrangement.takes_recourse(check) or not check.variables:
            columns = utility.flat.columns
        elif self.axes:
            columns = scenarios.flattened(check.carrier, self._plan(check.carrier)).possible
        else:
            columns = check.points(self.anchors[0])
        if extra := self.extra.get(check):
            extra = [
                filled(own, self.arrangement.derived) if self.arrangement.recourse else own
                for own in extra
            ]
            columns = scenarios.joined([{k: own[k] for k in extra[0]} for own in (columns, *extra)])
        if not self._is_curved(check):
            return Demand(check, columns)
        own = self.corrections.setdefault(check, Correction(check, self.axes))
        return Demand(check, columns, shift=own.shift(columns))

    def _is_curved(self, check: Everywhere) -> bool:
        """Whether it takes both variables and a rule in continuous signals."""
        seen = {name for action in check.actions for name in self.job.problem.sees(action)}
        curved = check.variables and any(axis.name in seen for axis in self.axes)
        played = self.arrangement.working.lottery.any()
        return bool(curved) and not played and not self.arrangement.takes_recourse(check)

    def _expected(self, check: OnAverage, row: int, utility: Averaged) -> Demand:
        job = placing = check.row_job(row)
        blur, atoms = 0.0, False
        if is_smoothed(check, self.arrangement):
            margin = check.margin(row)
            assert margin is not None
            kinds = Support(job.problem, job.recipe.pilot_run).kinds(
                [*check.variables, *job.problem.observed]
            )
            atoms = not job.sampled and "continuous" not in kinds
            blur = max(_BLURS[min(self.moves, len(_BLURS) - 1)], _SAMPLED_BLUR * job.sampled)
            blur, job = _DRAWN_BLUR if atoms else blur, check.job_with(margin)
            if not atoms and (width := blur * self.shifts[check, row].spread):
                placing = check.job_with(derived.blurred(margin, width))
        if self.arrangement.takes_recourse(check) and not placing.recipe.exact:
            if any(isinstance(doubt, Nested) for doubt in job.doubts):
                raise InputError(
                    f"{title(check.limit.name)} takes a recourse and doubts chosen variables. "
                    "That needs draws or tables, not distributions."
                )
            # The recourse is fitted scenario by scenario, so these must be the utility's.
            own = self._averaged(job, utility.objective.plan, utility.flat)
        else:
            own = self._averaged(job, self._plan(placing))
        return Demand(check, own.flat.columns, row, own, blur, atoms)

    def _laid(self) -> Fitting:
        job, groups = self.job, self.arrangement.groups
        smooth = {
            (s.name, s.component): s for g in groups for s in signals.continuous(seeing(job, g))
        }
        if smooth and not self.axes:
            self.axes = grids.grid(job, self._plan(job), list(smooth.values()))
        plan = self._plan(job)
        utility, demands = self._averaged(job, plan), []
        for check in self.checks:
            if isinstance(check, Everywhere):
                demands.append(self._always(check, utility))
            elif isinstance(check, OnAverage):
                demands += [self._expected(check, row, utility) for row in range(len(check.bound))]
        fitting = Fitting(self.arrangement, plan, utility, demands, self.deadline)
        fitting.cuts = self.cuts
        return fitting

    def _fit(self, fitting: Fitting, hint: Policy | None) -> Fitted:
        def updated(own: Demand) -> Demand:
            if not isinstance(own.check, Everywhere):
                return own._replace(shift=self.shifts[own.check, own.row].total)
            changed = own.check in self.extra | self.corrections
            return self._always(own.check, fitting.utility) if changed else own

        fitting.demands = list(map(updated, fitting.demands))
        return fitting.best(hint)

    def _is_settled(
        self, demand: Demand, fit: Fitted, number: int, reading: Reading, frozen: bool
    ) -> bool:
        check, row, part = demand.check, demand.row, fit.parts[number]
        shift = self.shifts[check, row]
        assert part is not None
        # Until the points are frozen, only a chance's bound is shifted by what they miss.
        shift.note(reading, frozen or is_smoothed(check, self.arrangement))
        if demand.atoms or shift.check.row_job(row).recipe.exact or reading.levels[row] == -np.inf:
            return not check.broken(reading)[row]
        binding, sharp = bool(fit.prices[number].any()), self.moves >= len(_BLURS)
        return shift.carry(part, fit.reached.z, reading, binding, frozen, sharp)

    def _is_met(self, fitting: Fitting, fit: Fitted, frozen: bool) -> tuple[bool, bool]:
        """Whether the constraints hold, and whether they are also as tight as they should be."""
        met = settled = True
        for check in self.checks:
            if isinstance(check, Everywhere):
                met &= self._holds(check, fitting, fit)
                continue
            reading = check.read(fit.policy)
            met &= not check.broken(reading).any()
            for number, demand in enumerate(fitting.demands):
                if demand.check is check:
                    settled &= self._is_settled(demand, fit, number, reading, frozen)
        return met, met and settled

    @property
    def _stuck(self) -> bool:
        return any(own.stuck for own in self.shifts.values())

    def _refuse_endless(self, check: Everywhere, reading: Reading) -> None:
        if (check.shortfalls(reading) > ENDLESS * (1 + reading.allowed / MET)).any():
            recourse = self.arrangement.recourse
            own = [name for name in recourse.actions if name in check.actions] if recourse else []
            raise endless(check, reading, own)

    def _holds(self, check: Everywhere, fitting: Fitting, fit: Fitted) -> bool:
        """The scenarios in which it does not hold join the next fit."""
        inner = self.arrangement.takes_recourse(check)
        reading = check.read(fit.policy, fitting.utility.flat.columns if inner else None)
        self._refuse_endless(check, reading)
        broken = check.shortfalls(reading) > reading.allowed * (_CLOSER if inner else 1)
        worst = scenarios.rows_of(reading.where, broken)
        if (correction := self.corrections.get(check)) is not None:
            if self.moves < _CORRECTED:
                correction.follow(fit.policy)
            elif broken.any():
                own = next(d.columns for d in fitting.demands if d.check is check)
                correction.mend(fit.policy, scenarios.joined([worst, own]))
        if not broken.any():
            return True
        if inner:
            return not fitting.cut(worst) and not check.broken(reading).any()
        self.extra.setdefault(check, []).append(worst)
        return False

    def _cut_ends(self, fitting: Fitting) -> None:
        """A fit is slow to fail. So the ends that leave the first guess no recourse are cuts from
        the start, unless no actions at all would do there."""
        arrangement, space = self.arrangement, self.arrangement.space
        if arrangement.recourse is None or self.job.recipe.exact or space.unordered.any():
            return
        rule, points = replace(Solved.of(arrangement), space=relaxed(space)), fitting.utility.flat
        free = replace(Solved.of(arrangement), actions=tuple(space.actions), space=rule.space)
        free = replace(free, utility=derived.nothing(()))
        guess = Staged(rule.space, (Stage((), self.anchors[0]),), rule)
        for check in filter(arrangement.takes_recourse, self.checks):
            if not isinstance(check, Everywhere):
                continue
            own = check.at_ends(guess, points.columns)
            if own is None or not (broken := check.broken(own)).any():
                continue
            if (own.levels > -np.inf).all():
                fitting.cut(scenarios.rows_of(own.where, broken))
            elif (
                own := check.at_ends(Staged(free.space, (), free), points.columns)
            ) and free.is_exact:
                self._refuse_endless(check, own)

    def answer(self, hint: Policy | None) -> Answer:
        job, space = self.job, self.arrangement.space
        first = Constant(
            space,
            space.repair(self.arrangement.from_working(first_guess(self.arrangement.working)[0])),
        )
        self.anchors = (next(filter(job.hazards.spare, chain([first], refuges(space))), first),)
        fitting, frozen, before = self._laid(), False, -np.inf
        exact = job.recipe.exact
        self._cut_ends(fitting)
        best: tuple[Valued, Fitting, Fitted] | None = None
        for number in range(_MOST_ROUNDS):
            fitting.afar = number < 2
            fit = self._fit(fitting, hint)
            if fit.reached.value == -np.inf and fit.reached.violation == np.inf:
                job.value(fit.policy, job.recipe)  # It names the ruin, or the fault.
            # Points that are real scenarios prove that a convex `Always` cannot be met.
            hard = fit.convex and not self.axes and not any(d.averaged for d in fitting.demands)
            if not fit.reached.feasible and (exact or hard or number > len(_BLURS)):
                break
            if len(self.arrangement.groups) == 1 and self.arrangement.recourse is None:
                safety.check(job, fit.policy)
            # On exact points the fit meets the constraints, but for a comparison's rounding.
            sure = exact and not any(own.atoms for own in fitting.demands)
            met, settled = (True, True) if sure else self._is_met(fitting, fit, frozen)
            valued = self._valued(fit)
            value = -np.inf if valued is None else valued.value
            if valued is not None and met:
                if best is None or settled or value > best[0].value:
                    best = valued, fitting, fit
                still = abs(value - before) <= job.allowed(valued) + valued.assessment.numerical
                still &= self._unseen(fit, valued) <= _SEEN * job.allowed(valued)
                if (
                    exact
                    or self.deadline.expired
                    or (
                        settled and (frozen or (still and self.moves >= self._least_moves(fitting)))
                    )
                ):
                    break
            if exact or self._stuck:
                break
            hint, before = fit.policy, value
            if not frozen:
                self.anchors, self.moves = (
                    (fit.policy, *self.anchors[: self.moves]),
                    self.moves + 1,
                )
                fitting = self._laid()
                frozen = self.moves >= self._most_moves
        if best is None:
            raise self._failure(fit)
        return self._answer(*best)

    @property
    def _most_moves(self) -> int:
        means = (check.row_job(0) for check in self.checks if isinstance(check, OnAverage))
        exchanged = any(own.seeks_worst for own in chain([self.job], means))
        return _MOST_EXCHANGES if exchanged else _MOST_MOVES[self.job.sampled]

    def _unseen(self, fit: Fitted, valued: Valued) -> float:
        """What a worst point that was not among the fit's takes from its value."""
        if not self.job.seeks_worst or self.axes:
            return 0.0
        return max(fit.reached.value - valued.value - 2 * valued.assessment.numerical, 0.0)

    def _least_moves(self, fitting: Fitting) -> int:
        if self.corrections:
            return _CORRECTED
        smoothed = any(own.blur and not own.atoms for own in fitting.demands)
        return len(_BLURS) - 1 if smoothed and not self.job.sampled else 1

    def _valued(self, fit: Fitted) -> Valued | None:
        """The first fits are on points that may not show a breakdown."""
        try:
            return self.job.value(fit.policy, self.job.recipe, grow=self.moves > 0)
        except BreakdownError:
            if self.job.recipe.exact or self.moves >= len(_BLURS):
                raise
            return None

    def _failure(self, fit: Fitted) -> Exception:
        if self._stuck:
            return unmet(self.checks, fit.policy, False)
        if fit.reached.feasible and not self.job.recipe.exact:
            return ConvergenceError(
                f"The constraints were still not met after {_MOST_ROUNDS} rounds of refining their "
                "integrals. Raise tolerance, or give draws."
            )
        return unmet(self.checks, fit.policy, fit.convex and not fit.reached.stalled, fit.nearest)

    def _answer(self, valued: Valued, fitting: Fitting, fit: Fitted) -> Answer:
        jumps = [key for key, own in self.shifts.items() if own.bracket]

        def gap() -> float | None:
            bound = None if self.axes or jumps else fit.bound()
            value = valued.value if self.job.recipe.exact else fit.reached.value
            return None if bound is None else max(bound - value, 0.0) + self._unseen(fit, valued)

        ending: Ending = (
            "stopped" if self.deadline.met else "stalled" if fit.reached.stalled else "finished"
        )

        def prices() -> list[Array]:
            # At a jump, a little easing gains nothing.
            each = zip(fitting.demands, least_prices(fitting, fit), strict=True)
            own = [price * ((d.check, d.row) not in jumps) for d, price in each]
            return prices_by_check(self.arrangement, fitting.demands, own)

        return Answer(fit.policy, None, self.job.accepted(valued), gap, ending, prices=prices)
