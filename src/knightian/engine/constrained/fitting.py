"""The best feasible rule on fixed points: builds the program, and reads its answer back."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from knightian.backend import Array, Numbers
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.arrangement import Arrangement, combinations, first_guess
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.demands import Averaged, Demand
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.constrained.guiding import guide_of
from knightian.engine.constrained.layout import Layout, staged
from knightian.engine.constrained.multipliers import prices_of
from knightian.engine.constrained.recourse import Solved, filled, source_of
from knightian.engine.constrained.scenarios import Reader
from knightian.integration.plan import Plan
from knightian.model.functions import Columns
from knightian.model.stages import places
from knightian.rules.policies import Policy
from knightian.rules.staged import Staged
from knightian.solvers.constrained import chances, finish, interior
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.interior import FINE, MET, Precision, Reached
from knightian.solvers.constrained.measures import Expectation, Quantile
from knightian.solvers.constrained.nested import AfterRecourse
from knightian.solvers.constrained.program import Part, Program
from knightian.solvers.constrained.search import ROUGH, search
from knightian.solvers.constrained.terms import Affine, Term

# The earlier actions need no more than this where the recourse is solved anew for them.
_NESTED = Precision(last=1e-8)
# Among this many scenarios their corners blur into a curve. The path is then followed on a part of
# them, and only its end on all.
_MANY, _FEW = 4096, 512
_NESTED_MANY = Precision(first=1e-4, last=1e-6, centred=1.0)
# Beyond this many numbers in a pass, the last digits are not worth their cost.
_LARGE, _COARSE = 1e5, Precision(last=1e-8)
# Whole numbers beside a recourse are solved with all of it in one program up to this size.
_MOST_EXTENSIVE = 20_000
# A scenario that is left with no feasible recourse becomes a cut: a copy of the recourse that must
# be feasible (Zeng and Zhao). This many are added at a time, up to that many times.
_CUTS_AT_ONCE, _MOST_CUTTINGS = 3, 8
# A cut gives this much less readily than other rows, as its path ends at a blunter rounding.
_CUT_GIVE = 1e-3
# A hasty fit is taken up again from its last rounding, to one this many times finer.
_SHARPER = 10


@dataclass(frozen=True, eq=False)
class Fitted:
    """`parts` are the demands as they were posed, which is `None` for one left to the recourse."""

    policy: Policy
    reached: Reached
    prices: list[Array]
    parts: list[Part | None]
    bound: Callable[[], float | None]
    # Whether the program is convex, so that no feasible point has been missed.
    convex: bool
    nearest: Callable[[Check], Policy]
    # For a demand and an element of it: its size if its price may be one of many, and otherwise 0.
    wedged: Callable[[int, int], float]
    # If the fit was a hasty one, works out one whose prices and bound are to be used instead.
    sharper: Callable[[], "Fitted"] | None = None


class Fitting:
    def __init__(
        self,
        arrangement: Arrangement,
        plan: Plan,
        utility: Averaged,
        demands: Sequence[Demand],
        deadline: Deadline,
    ) -> None:
        self.arrangement, self.plan, self.utility = arrangement, plan, utility
        # Whether a program that is not convex is searched from afar, and not only from the hint.
        self.afar = True
        self.demands, self.deadline, self.space = demands, deadline, arrangement.working
        # What the recourse sees in the scenarios that have been found to leave it no room.
        self.cuts: list[Columns] = []
        self._readers: dict[int, Reader] = {}

    def cut(self, columns: Columns) -> bool:
        """Add these scenarios to the cuts. It returns whether any is new."""
        assert self.arrangement.recourse is not None
        own = {name: columns[name] for name in self.arrangement.recourse.sees}
        every = scenarios.joined([*self.cuts, own])
        known = scenarios.count_of(every) - scenarios.count_of(own)
        self.cuts.append(own)
        return bool(scenarios.distinct(every.values())[0].max() >= known)

    def _reader(self, own: Averaged) -> Reader:
        return Reader(own.function, self.space, own.flat.columns, own.flat.chances)

    @cached_property
    def _utility_reader(self) -> Reader:
        return self._reader(self.utility)

    def _read(self, number: int, demand: Demand) -> tuple[Reader, Numbers, Array]:
        """A demand's reader, its bounds and which are equalities."""
        check, known = demand.check, self._readers.get(number)
        known = known if known is not None and known.columns is demand.columns else None
        bound: Numbers
        if isinstance(check, Everywhere):
            own = source_of(check, self.space)
            reader = known or Reader(own.function, self.space, demand.columns, picks=own.picks)
            bound, equal = own.bound[:, None], own.equal[:, None]
        else:
            assert demand.averaged is not None
            reader = known or self._reader(demand.averaged)
            bound, equal = 0.0 if demand.blur else check.bound[demand.row], check.equal[demand.row]
        self._readers[number] = reader
        return reader, bound + demand.shift, equal

    def _is_inner(self, demand: Demand) -> bool:
        """Whether it limits the recourse in each scenario."""
        return demand.averaged is None and self.arrangement.takes_recourse(demand.check)

    def _part(
        self, number: int, layout: Layout, choices: Mapping[str, int], inner: Columns | None
    ) -> Part:
        """`inner` are the scenarios in which the recourse is limited."""
        demand = self.demands[number]
        if inner is not None and self._is_inner(demand):
            demand = demand._replace(columns=inner)
        reader, bound, equal = self._read(number, demand)
        check, term = demand.check, reader.term(choices)
        index, mass, crowd = layout.index(demand.columns, check.actions)
        if demand.averaged is None:
            alike = isinstance(term, Affine) and term.matrix.shape[1] == 1 and not equal.any()
            if alike and (len(index) == 1 or not self._is_inner(demand)):
                # Where only the constants differ, a cell's tightest scenario speaks for all.
                first, kind = scenarios.distinct([index])
                term, bound = cast(Affine, term).least(bound, kind), 0.0
                index, mass, crowd = index[first], mass[first], np.ones(1)
            elif not check.variables:
                first = scenarios.distinct([index])[0]
                index, mass, crowd = index[first], mass[first], np.ones(1)
            return Part(term, index, None, bound, equal, mass, crowd)
        mean = demand.averaged.expectation()
        part = Part(term, index, mean, bound, equal)
        if demand.blur:
            assert isinstance(check, OnAverage)
            level = check.level(demand.row, check.bound[demand.row])
            part.measure = Quantile(mean, level, demand.blur, chances.is_ordered(part))
        return part

    def _program(
        self,
        layout: Layout,
        utility: Part,
        parts: Sequence[Part | None],
        choices: Mapping[str, int],
    ) -> Program:
        low, high = self.space.low.copy(), self.space.high.copy()
        chosen = places(self.space, choices)
        low[chosen] = high[chosen] = list(choices.values())
        if utility.term.nested and layout.known is None:
            low[layout.places[-1]] = high[layout.places[-1]] = 0
        coordinate = layout.everywhere(np.arange(self.space.size))
        return Program(
            utility,
            tuple(part for part in parts if part is not None),
            layout.sets(),
            low[coordinate],
            high[coordinate],
            self.arrangement.whole[coordinate],
            layout.spread([own[:, None] for own in layout.masses]),
            coordinate,
            self.deadline,
        )

    def best(self, hint: Policy | None) -> Fitted:
        arrangement = self.arrangement
        fits = [
            self._branch(own, hint) for own in combinations(arrangement.space, arrangement.choices)
        ]

        def bound() -> float | None:
            bounds = [own.bound() for own in fits if own.reached.feasible or not own.convex]
            return (
                None if None in bounds else max((b for b in bounds if b is not None), default=None)
            )

        best = max(fits, key=lambda own: own.reached.rank)
        return replace(best, bound=bound, convex=all(own.convex for own in fits))

    def eased(self, number: int, row: int, amount: float) -> "Fitting":
        """The same fit with one row of a demand's check eased, to be made near the last one."""
        check = self.demands[number].check
        checks = {own: own for own in self.arrangement.checks} | {check: check.eased(row, amount)}
        other = copy.copy(self)
        other.arrangement = Arrangement(self.arrangement.job, list(checks.values()))
        other.demands = [own._replace(check=checks[own.check]) for own in self.demands]
        other.deadline, other.afar = Deadline(None), False
        return other

    def _may_nest(self) -> bool:
        arrangement, space = self.arrangement, self.arrangement.space
        if arrangement.recourse is None or arrangement.priced:
            return False
        own, columns = places(space, arrangement.recourse.actions), self.utility.flat.columns
        small = scenarios.count_of(columns) * len(own) <= _MOST_EXTENSIVE
        return not arrangement.lotteries and not (
            small and (space.integer & ~space.unordered).any()
        )

    def _branch(self, choices: Mapping[str, int], hint: Policy | None) -> Fitted:
        if self._may_nest() and (found := self._nested(choices, hint)) is not None:
            return found
        arrangement, flat, known, inner = self.arrangement, self.utility.flat, None, None
        if arrangement.recourse is not None:
            own = (d.columns for d in self.demands if arrangement.takes_recourse(d.check))
            each = [flat.columns, *self.cuts, *(d for d in own if d is not flat.columns)]
            known = scenarios.joined([{k: d[k] for k in arrangement.recourse.sees} for d in each])
            inner = filled(known, arrangement.derived) if self.cuts else None
        layout = Layout(arrangement, self.plan, flat, known)
        index = layout.index(flat.columns, self.utility.function.names)[0]
        utility = Part(self._utility_reader.term(choices), index, self.utility.expectation())
        parts = [self._part(i, layout, choices, inner) for i in range(len(self.demands))]
        program = self._program(layout, utility, parts, choices)
        numbers = max(map(scenarios.count_of, [flat.columns, *(d.columns for d in self.demands)]))
        precision = _COARSE if numbers * self.space.size > _LARGE else FINE
        return self._solved(layout, program, list(parts), *self._start(layout, hint), precision)

    def _start(self, layout: Layout, hint: Policy | None) -> tuple[Array, Array]:
        start, lengths = map(layout.everywhere, first_guess(self.space))
        return (start if hint is None else layout.vector(hint, start)), lengths

    def _nested(self, choices: Mapping[str, int], hint: Policy | None) -> Fitted | None:
        """`None` if the recourse is not concave, or cuts do not leave it feasible everywhere."""
        columns, rule = self.utility.flat.columns, Solved.of(self.arrangement)
        terms = rule.terms(columns, choices)
        for _ in range(_MOST_CUTTINGS if all(term.concave for term in terms) else 0):
            found, violation = self._decomposed(rule, terms, choices, hint)
            if violation.max() <= MET:
                return found
            if not found.reached.feasible:
                break
            worst = np.argsort(-violation, kind="stable")[:_CUTS_AT_ONCE]
            self.cut(scenarios.rows_of(columns, worst[violation[worst] > MET]))
            hint = found.policy
        return None

    def _decomposed(
        self, rule: Solved, terms: list[Term], choices: Mapping[str, int], hint: Policy | None
    ) -> tuple[Fitted, Array]:
        """The fit with the cuts in hand, and by how much it leaves each scenario infeasible."""
        arrangement, flat = self.arrangement, self.utility.flat
        known = scenarios.joined(self.cuts) if self.cuts else None
        layout = Layout(arrangement, self.plan, flat, known, cuts=True)
        index = layout.index(flat.columns, [k for g in arrangement.groups for k in g.actions])[0]
        inner = layout.known and filled(layout.known, arrangement.derived)
        parts = [
            None if self._is_inner(own) and not inner else self._part(i, layout, choices, inner)
            for i, own in enumerate(self.demands)
        ]
        for demand, part in zip(self.demands, parts, strict=True):
            if part is not None and part.affine and self._is_inner(demand):
                part.give = _CUT_GIVE
        own = rule.own[(self.space.high > self.space.low)[rule.own]]
        earlier = np.setdiff1d(np.arange(self.space.size), rule.own)
        (start, lengths), count, precision = self._start(layout, hint), len(flat.chances), _NESTED
        actions, sizes = first_guess(self.space)
        actions = np.tile(actions, (count, 1))

        def posed(rows: Array, measure: Expectation) -> tuple[Program, AfterRecourse]:
            each = index[rows] if len(index) > 1 else index
            actions[rows[:, None], earlier] = start[each][:, earlier]
            some = terms if len(rows) == count else [term.take(rows) for term in terms]
            after = AfterRecourse(
                rule.program(some, own, actions[rows], sizes), earlier, measure.baseline
            )
            return self._program(layout, Part(after, each, measure), parts, choices), after

        hasty = count > _MANY and not self.utility.objective.nested
        if hasty:
            rows, measure = self.utility.expectation().thinned(_FEW)
            program, after = posed(rows, measure)
            rough = finish.solve(
                program, start, lengths, _NESTED_MANY._replace(first=FINE.first, last=ROUGH)
            )
            start, lengths, sizes, precision = (
                rough.z,
                rough.lengths,
                after.recourse.lengths,
                _NESTED_MANY,
            )
            actions[:, own] = after.recourse.actions[own].mean(1) / 2
        program, after = posed(np.arange(count), self.utility.expectation())
        found = self._solved(layout, program, parts, start, lengths, precision, after)
        violation = after.violations()
        if not hasty:
            return found, violation
        z, end = found.reached.z, Precision(precision.last, precision.last / _SHARPER)
        sharper = cache(
            partial(self._solved, layout, program, parts, z, found.reached.lengths, end, after)
        )
        return replace(found, bound=lambda: sharper().bound(), sharper=sharper), violation

    def _solved(
        self,
        layout: Layout,
        program: Program,
        parts: list[Part | None],
        start: Array,
        lengths: Array,
        precision: Precision,
        after: AfterRecourse | None = None,
    ) -> Fitted:
        posed = [i for i, part in enumerate(parts) if part is not None]
        inner = [i for i, own in enumerate(self.demands) if self._is_inner(own)]
        atoms = [place for place, i in enumerate(posed) if self.demands[i].atoms]
        reached, final, kept = search(program, atoms, start, lengths, precision, self.afar)
        rule = Solved.of(self.arrangement) if self.arrangement.recourse else None
        prices = [np.zeros(0)] * len(parts)
        for place, i in enumerate(posed if reached.rows else ()):
            prices[i] = prices_of(
                self.demands[i],
                program.limits[place],
                final.limits[place],
                reached.prices[place],
                reached.z,
                program,
            )
        if rule is not None and reached.rows:
            sizes = reached.lengths[program.utility.index[0]]
            if after is not None:
                weights, sizes = reached.rows[0].weights, after.recourse.lengths
                for i, own in zip(inner, after.prices(weights), strict=True):
                    prices[i] = own.sum(1) + (prices[i] if i in posed else 0)
            rule = replace(rule, lengths=None if self.arrangement.lotteries else sizes)
            if self.arrangement.priced:
                rule = replace(
                    rule,
                    guide=guide_of(
                        layout, self.utility, self.demands, chances.Kept(reached, final, kept)
                    ),
                )

        def policy(z: Array) -> Policy:
            return staged(self.arrangement.space, layout.stages(z), rule)

        def nearest(check: Check) -> Policy:
            soft = [self.demands[i].check is check for i in posed]
            limits = (
                replace(p, give=interior.GIVING) if own else p
                for p, own in zip(program.limits, soft, strict=True)
            )
            own = replace(program, limits=tuple(limits))
            return policy(search(own, atoms, reached.z, reached.lengths, FINE, False).reached.z)

        def wedged(number: int, element: int) -> float:
            if after is not None and number in inner:
                return float(after.wedged(reached.rows[0].weights)[inner.index(number)][element])
            part = final.limits[place := posed.index(number)]
            return reached.wedged(place, element) * part.sizes.reshape(part.shape)[element].mean()

        convex = program.concave
        bound = reached.bound if convex else lambda: None
        found = policy(reached.z)
        if after is not None and isinstance(found, Staged) and reached.feasible:
            self._finish(found, after)
        return Fitted(found, reached, prices, parts, bound, convex, nearest, wedged)

    def _finish(self, policy: Staged, after: AfterRecourse) -> None:
        """The recourse in these scenarios is all but solved, so the rule need not start afresh."""
        rule, columns = policy.recourse, self.utility.flat.columns
        met = after.violations().max() <= MET
        if met and isinstance(rule, Solved) and not policy.space.integer[rule.own].any():
            earlier = replace(policy, recourse=None).actions(columns, 1)
            earlier = np.broadcast_to(earlier, (scenarios.count_of(columns), policy.space.size))
            if (actions := after.finished(earlier)) is not None:
                rule.remember(columns, earlier, actions)
