"""How a decision stands against an `Always`: in its tightest scenario, wherever that is."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from knightian.backend import Array
from knightian.doubts import KL
from knightian.engine.constrained import derived, scenarios
from knightian.engine.constrained.checks import MET, Check, Reading
from knightian.engine.constrained.ends import Ends
from knightian.engine.job import Job
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.integration.support import FAR
from knightian.memo import Slot
from knightian.model.functions import Columns, Function
from knightian.model.messages import describe
from knightian.rules.policies import Carried, Policy
from knightian.rules.sheltered import Sheltered
from knightian.rules.staged import Staged
from knightian.solvers.constrained.scenariowise import evened

# The size is measured by nudging each action by this share.
_NUDGE = 1e-6
# It is the mean over this many scenarios, which is enough to choose a step by.
_USUAL = 8
# No action counts as smaller than this share of the largest.
_BESIDE = 1e-3
# A recourse misses a bound without end if it misses by this many times more, that many times
# further out.
_GROWING, _FURTHER = 1.5, 1e3

# A check's job, function and points.
_JOBS, _FUNCTIONS, _POINTS = Slot[None, Job](), Slot[None, Function](), Slot[None, Columns]()


class Everywhere(Check):
    """`Always`."""

    @property
    def carrier(self) -> Job:
        """A job whose plans hold the function's variables."""
        own = partial(scenarios.job_for, self.job, derived.nothing(self.variables), None, None)
        return _JOBS.made(self.memo, None, own)

    def _each(self, actions: Array, columns: Columns) -> Array:
        """The rows in each scenario, under the worst of any lottery's outcomes."""
        function = _FUNCTIONS.made(self.memo, None, partial(derived.every, self.function))
        payoff = replace(self.job.problem.payoff, utility=function)
        worst: Array | None = None
        wide = {name: values[None] for name, values in columns.items()}
        for chance, arguments in payoff.plays(actions[None, None], wide):
            own = function.numbers(arguments, 3)[0, 0].T[self.element] * self.sign[:, None]
            own = np.where(np.isnan(own), -np.inf, own)
            if chance is not None:
                own = np.where(
                    chance[0, 0] > MET, own, np.where(self.equal, self.bound, np.inf)[:, None]
                )
            worst = (
                own
                if worst is None
                else np.where(self._slack(own) < self._slack(worst), own, worst)
            )
        assert worst is not None
        return np.broadcast_to(
            worst, (len(self.bound), max(scenarios.count_of(columns), len(actions)))
        )

    def _slack(self, levels: Array) -> Array:
        slack = levels - self.bound[:, None]
        return np.where(self.equal[:, None], -np.abs(slack), slack)

    def points(self, policy: Policy) -> Columns:
        """The scenarios of an ordinary integral."""
        job = self.carrier
        if None not in (known := _POINTS.table(self.memo)) or job.problem.layers.acted:
            plan = job.plan(scenarios.rough(job, policy))
            known[None] = scenarios.flattened(job, plan).possible
        return known[None]

    def levels(self, policy: Policy, columns: Columns) -> Array:
        """Each row in each of these scenarios."""
        return self._each(policy.actions(columns, 1), columns)

    def _searched(self, policy: Policy) -> list[Columns]:
        """Scenarios beyond those points in which a decision with no recourse does worst."""
        job, ends, found = self.carrier, Ends(self.carrier, policy), []
        if ends.exist:
            found.append(ends.at(ends.tightest(lambda own: self._slack(self.levels(policy, own)))))
        if not job.sampled:
            # With no trust at all, quadrature closes in on a worst point inside the support.
            function = derived.tightest(self.function, self.picks, self.bound)
            doubts = (KL(xi=0) if layer else None for layer in job.problem.layers.both)
            own = scenarios.job_for(job, function, *doubts)
            with suppress(BreakdownError, ConvergenceError, InputError):
                plan = own.plan(replace(own.recipe, anchors=(policy,), checked=False))
                found.append(scenarios.flattened(own, plan).possible)
        return [own for own in found if own]

    def at_ends(self, policy: Policy, points: Columns) -> Reading | None:
        """How a decision that follows the constraint stands at the ends, which lie beyond these
        points. A level is −∞ if it falls without end."""
        found = self._outermost(policy, points)
        if found is None or not isinstance(policy, Staged) or policy.recourse is None:
            return found
        if not (short := self.shortfalls(found) > 0).any():
            return found
        # At an end, such as a price or an income of 0, there may be room and yet no best use of it.
        bare = self._outermost(replace(policy, recourse=policy.recourse.indifferent()), points)
        assert bare is not None
        spent = np.where(self.equal, bare.levels, np.minimum(bare.levels, self.bound))
        return found.but(short, bare._replace(levels=spent))

    def _outermost(self, policy: Policy, points: Columns) -> Reading | None:
        if not (ends := Ends(self.carrier, policy)).exist:
            return None
        reach = ends.reach(points)
        held = policy.actions(scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(1)), 1)

        def pressure(columns: Columns) -> Array:
            """A recourse hides a variable's push on a row until it can give way no more."""
            own = self._each(held, columns)
            own = np.vstack([own, own.sum(0), -own[self.equal], -own[self.equal].sum(0)])
            return np.vstack([own, self._slack(self.levels(policy, columns))])

        rows = ends.corners()
        rows = ends.just_inside(rows if len(rows) > 1 else ends.tightest(pressure, reach or FAR))
        if not (columns := ends.at(rows, reach or FAR)):
            return None
        near = self._among(policy, columns)
        if reach is None or not (broken := self.broken(near)).any():
            return near
        far = self._among(policy, ends.at(rows, _FURTHER * reach) or columns)
        endless = broken & (self.shortfalls(far) > _GROWING * self.shortfalls(near))
        return near._replace(levels=np.where(endless, -np.inf, near.levels))

    def _is_followed(self, policy: Policy) -> bool:
        """Whether the decision makes room for it in each scenario, as far as its bounds allow."""
        if isinstance(policy.source if isinstance(policy, Carried) else policy, Sheltered):
            return bool(self.variables) and set(self.variables) <= set(self.job.problem.observed)
        recourse = getattr(policy, "recourse", None)
        return recourse is not None and not self.actions.isdisjoint(recourse.actions)

    def read(self, policy: Policy, fitted: Columns | None = None) -> Reading:
        """`fitted` are the scenarios of a fit, which a recourse must outlast."""
        if not self.variables and not any(map(self.job.problem.sees, self.actions)):
            return self._among(
                policy, scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(1))
            )
        points = self.points(policy)
        if self.carrier.recipe.exact:
            return self._among(policy, points)
        if not self._is_followed(policy):
            earlier = replace(policy, recourse=None) if isinstance(policy, Staged) else policy
            beyond = self._searched(earlier) if self.variables else []
            return self._among(earlier, scenarios.joined([points, *beyond]))
        known = (
            points
            if fitted is None
            else scenarios.joined([{k: points[k] for k in points if k in fitted}, fitted])
        )
        ends = self.at_ends(policy, known)
        if ends is not None and (ends.levels == -np.inf).any():
            return ends
        inside = self._among(policy, points)
        if ends is None:
            return inside
        return inside.but(self.shortfalls(ends) > self.shortfalls(inside), ends)

    def _among(self, policy: Policy, columns: Columns) -> Reading:
        actions = policy.actions(columns, 1)
        each = self._each(actions, columns)
        worst = self._slack(each).argmin(1)
        levels, where = each[np.arange(len(each)), worst], scenarios.rows_of(columns, worst)
        sizes = np.abs(self.bound)
        for row in np.flatnonzero(self._slack(levels[:, None])[:, 0] < -MET * sizes):
            action = actions[worst[row] % len(actions)]
            # A solver leaves a coordinate at 0 only to within the size of those beside it.
            lengths = evened(policy.space, np.maximum(np.abs(action), np.abs(actions).mean(0)))
            lengths = np.maximum(lengths, _BESIDE * lengths.max())
            sizes[row] += self._sizes(action, lengths, scenarios.rows_of(where, np.array([row])))[
                row
            ]
        return Reading(levels, MET * sizes, np.zeros(len(levels)), where)

    def _sizes(self, action: Array, lengths: Array, scenario: Columns) -> Array:
        """How much each row changes in one scenario when the actions move by these lengths."""
        steps = np.diag(lengths * ~self.job.problem.payoff.space.integer)
        levels = self._each(action + _NUDGE * np.vstack([0 * action, steps]), scenario)
        moved = np.abs(levels[:, 1:] - levels[:, :1])
        return np.where(np.isfinite(moved), moved, 0).sum(1) / _NUDGE

    def sizes(self, policy: Policy, reading: Reading) -> Array:
        """In ordinary scenarios, since the tightest may be at an end of a support."""
        usual = scenarios.rows_of(self.job.recipe.pilot_run.sample, slice(_USUAL))
        actions = policy.actions(usual, 1)
        actions = np.broadcast_to(actions, (scenarios.count_of(usual), policy.space.size))
        each = (
            self._sizes(a, np.abs(a), scenarios.rows_of(usual, slice(i, i + 1)))
            for i, a in enumerate(actions)
        )
        sizes = np.mean(list(each), 0)
        return np.where(sizes > 0, sizes, super().sizes(policy, reading))

    def scenario(self, reading: Reading, row: int) -> str:
        return describe({name: reading.where[name][row] for name in self.variables})
