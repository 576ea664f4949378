"""The best feasible rule on fixed points: builds the program, and reads its answer back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import scenarios
from knightian.engine.constrained.arrangement import Arrangement, combinations, first_guess
from knightian.engine.constrained.checks import Check, Everywhere, OnAverage
from knightian.engine.constrained.layout import Layout, staged
from knightian.engine.constrained.recourse import Guide, Solved, source_of
from knightian.engine.constrained.scenarios import Flat, Reader
from knightian.integration.plan import Plan
from knightian.model.functions import Columns, Function
from knightian.model.policies import Policy
from knightian.model.stages import Staged, places
from knightian.objective.objective import Objective
from knightian.solvers.constrained import chances, integers, interior, starts
from knightian.solvers.constrained.deadline import Deadline
from knightian.solvers.constrained.interior import FINE, MET, Precision, Reached
from knightian.solvers.constrained.measures import Expectation, Quantile
from knightian.solvers.constrained.nested import AfterRecourse
from knightian.solvers.constrained.program import Part, Program
from knightian.solvers.constrained.scenariowise import evened
from knightian.solvers.constrained.terms import Affine

# The earlier actions need no more than this where the recourse is solved anew for them.
_NESTED = Precision(last=1e-8)
# Among this many scenarios their corners blur into a curve. The path is then followed on a part of
# them, and only its end on all.
_MANY, _FEW = 4096, 512
_NESTED_MANY = Precision(first=1e-4, last=1e-6, centred=1.0)
# The last rounding of a solve that only gives another its start.
_ROUGH = 1e-4
# Beyond this many numbers in a pass, the last digits are not worth their cost.
_LARGE, _COARSE = 1e5, Precision(last=1e-8)
# Whole numbers beside a recourse are solved with all of it in one program up to this size.
_MOST_EXTENSIVE = 20_000
# A price below this, in the sizes of its row and of the utility, is only the barrier's.
_SLACK = 1e-7


class Averaged(NamedTuple):
    """A function whose mean or quantile counts, with its scenarios. `objective` has its doubts."""

    function: Function
    flat: Flat
    objective: Objective

    def expectation(self) -> Expectation:
        return Expectation(self.objective, *self.flat[1:])


class Demand(NamedTuple):
    """A check, or one row of an `Expected` one, on the scenarios that it is to be fitted on.

    Attributes:
        blur: for a chance, the share of its margin's spread over which the step is smoothed.
        atoms: whether that chance is a sum over finitely many scenarios.
        shift: what the fit's value must exceed the bound by, for the true value to meet it.
    """

    check: Check
    columns: Columns
    row: int = 0
    averaged: Averaged | None = None
    blur: float = 0.0
    atoms: bool = False
    shift: float = 0.0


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

    def _reader(self, own: Averaged) -> Reader:
        return Reader(own.function, self.space, own.flat.columns, own.flat.chances)

    @cached_property
    def _utility_reader(self) -> Reader:
        return self._reader(self.utility)

    def _read(self, number: int) -> tuple[Reader, Array, Array]:
        """A demand's reader, its bounds and which are equalities."""
        known = vars(self).setdefault("_readers", {})
        if number not in known:
            demand = self.demands[number]
            check = demand.check
            if isinstance(check, Everywhere):
                own = source_of(check, self.space)
                reader = Reader(own.function, self.space, demand.columns, picks=own.picks)
                known[number] = reader, own.bound[:, None], own.equal[:, None]
            else:
                assert demand.averaged is not None
                bound = 0.0 if demand.blur else check.bound[demand.row]
                known[number] = self._reader(demand.averaged), bound, check.equal[demand.row]
        found: tuple[Reader, Array, Array] = known[number]
        return found

    def _part(self, number: int, layout: Layout, choices: Mapping[str, int]) -> Part:
        demand, (reader, bound, equal) = self.demands[number], self._read(number)
        check, term = demand.check, reader.term(choices)
        index, mass, crowd = layout.index(demand.columns, check.actions)
        if demand.averaged is None:
            if (
                isinstance(term, Affine)
                and term.matrix.shape[1] == len(index) == 1
                and not equal.any()
            ):
                # Where only the constants differ, the tightest scenario speaks for all.
                term, crowd = Affine(term.offset.min(1, keepdims=True), term.matrix), np.ones(1)
            elif not check.variables:
                first = scenarios.distinct([index])[0]
                index, mass, crowd = index[first], mass[first], np.ones(1)
            return Part(term, index, None, bound, equal, mass, crowd)
        mean = demand.averaged.expectation()
        part = Part(term, index, mean, bound + demand.shift, equal)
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
        if utility.term.nested:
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

    def _may_nest(self) -> bool:
        arrangement, space = self.arrangement, self.arrangement.space
        if arrangement.recourse is None or arrangement.priced:
            return False
        own, columns = places(space, arrangement.recourse.actions), self.utility.flat.columns
        small = scenarios.count_of(columns) * len(own) <= _MOST_EXTENSIVE
        inner = (own for own in self.demands if arrangement.takes_recourse(own.check))
        same = all(own.columns is columns for own in inner)
        return (
            same
            and not arrangement.lotteries
            and not (small and (space.integer & ~space.unordered).any())
        )

    def _branch(self, choices: Mapping[str, int], hint: Policy | None) -> Fitted:
        if self._may_nest() and (found := self._nested(choices, hint)) is not None:
            return found
        arrangement, flat, known = self.arrangement, self.utility.flat, None
        if arrangement.recourse is not None:
            each = [
                flat.columns,
                *(d.columns for d in self.demands if arrangement.takes_recourse(d.check)),
            ]
            known = scenarios.joined(
                [{k: own[k] for k in arrangement.recourse.sees} for own in each]
            )
        layout = Layout(arrangement, self.plan, flat, known)
        index = layout.index(flat.columns, self.utility.function.names)[0]
        utility = Part(self._utility_reader.term(choices), index, self.utility.expectation())
        parts = [self._part(i, layout, choices) for i in range(len(self.demands))]
        program = self._program(layout, utility, parts, choices)
        numbers = max(map(scenarios.count_of, [flat.columns, *(d.columns for d in self.demands)]))
        precision = _COARSE if numbers * self.space.size > _LARGE else FINE
        return self._solved(layout, program, list(parts), *self._start(layout, hint), precision)

    def _start(self, layout: Layout, hint: Policy | None) -> tuple[Array, Array]:
        start, lengths = map(layout.everywhere, first_guess(self.space))
        return (start if hint is None else layout.vector(hint, start)), lengths

    def _nested(self, choices: Mapping[str, int], hint: Policy | None) -> Fitted | None:
        """`None` if the recourse is not concave, or a scenario is left with no feasible one."""
        arrangement, flat, rule = self.arrangement, self.utility.flat, Solved.of(self.arrangement)
        layout, terms = Layout(arrangement, self.plan, flat), rule.terms(flat.columns, choices)
        if not all(term.concave for term in terms):
            return None
        index = layout.index(flat.columns, [k for g in arrangement.groups for k in g.actions])[0]
        inner = [arrangement.takes_recourse(demand.check) for demand in self.demands]
        parts = [None if own else self._part(i, layout, choices) for i, own in enumerate(inner)]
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
            rough = interior.solve(
                program, start, lengths, _NESTED_MANY._replace(first=FINE.first, last=_ROUGH)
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
        if after.recourse.judged()[1].max() > MET:
            return None
        if not hasty:
            return found
        z, end = found.reached.z, Precision(precision.last, precision.last / 10)
        sharper = cache(
            partial(self._solved, layout, program, parts, z, found.reached.lengths, end, after)
        )
        return replace(found, bound=lambda: sharper().bound(), sharper=sharper)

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
        atoms = [place for place, i in enumerate(posed) if self.demands[i].atoms]
        reached, final, kept = _search(program, atoms, start, lengths, precision, self.afar)
        rule = Solved.of(self.arrangement) if self.arrangement.recourse else None
        prices = [np.zeros(0)] * len(parts)
        for place, i in enumerate(posed if reached.rows else ()):
            prices[i] = _prices(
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
                for i, own in zip(
                    (i for i in range(len(parts)) if i not in posed),
                    after.prices(weights),
                    strict=True,
                ):
                    prices[i] = own.sum(1)
            rule = replace(
                rule, lengths=None if self.arrangement.lotteries else evened(self.space, sizes)
            )
            if self.arrangement.priced:
                rule = replace(rule, guide=self._guide(layout, final, reached, kept))

        def policy(z: Array) -> Policy:
            return staged(self.arrangement.space, layout.stages(z), rule)

        def nearest(check: Check) -> Policy:
            soft = [self.demands[i].check is check for i in posed]
            limits = (
                replace(p, give=interior.GIVING) if own else p
                for p, own in zip(program.limits, soft, strict=True)
            )
            own = replace(program, limits=tuple(limits))
            return policy(_search(own, atoms, reached.z, reached.lengths, FINE, False).reached.z)

        convex = program.concave
        bound = reached.bound if convex else lambda: None
        found = policy(reached.z)
        if after is not None and isinstance(found, Staged) and reached.feasible:
            self._finish(found, after)
        return Fitted(found, reached, prices, parts, bound, convex, nearest)

    def _finish(self, policy: Staged, after: AfterRecourse) -> None:
        """The recourse in these scenarios is all but solved, so the rule need not start afresh."""
        rule, columns = policy.recourse, self.utility.flat.columns
        if isinstance(rule, Solved) and not policy.space.integer[rule.own].any():
            earlier = replace(policy, recourse=None).actions(columns, 1)
            earlier = np.broadcast_to(earlier, (scenarios.count_of(columns), policy.space.size))
            if (actions := after.finished(earlier)) is not None:
                rule.remember(columns, earlier, actions)

    def _guide(
        self, layout: Layout, program: Program, reached: Reached, kept: dict[int, Array]
    ) -> Guide:
        """Each scenario's weights in the Lagrangian, as shares of their sum."""
        assert layout.known is not None
        count, masses = len(layout.slots[-1]), layout.masses[-1]

        def by_cell(columns: Columns, weights: Array, rows: Array = slice(None)) -> Array:
            cells = layout.recourse_cells(layout.index(columns, layout.groups[-1].actions)[0])
            return np.bincount(
                np.broadcast_to(cells, scenarios.count_of(columns))[rows], weights, count
            )

        weights = [by_cell(self.utility.flat.columns, reached.rows[0].weights) + _SLACK * masses]
        functions, total = [], weights[0]
        for i, demand in enumerate(self.demands):
            if demand.averaged is not None and self.arrangement.takes_recourse(demand.check):
                price, own = reached.prices[i], reached.rows[1 + i].weights
                if i in kept:
                    weights.append(by_cell(demand.columns, price[: len(kept[i])], kept[i]))
                else:
                    weights.append(by_cell(demand.columns, price[0] * own))
                functions.append(demand.averaged.function)
                total = (
                    total
                    + np.abs(weights[-1])
                    * program.limits[i].sizes.mean()
                    / program.utility.sizes[0]
                )
        return Guide(
            layout.known, layout.table(reached.z, -1), functions, np.array(weights) / total
        )


def _search(
    program: Program,
    atoms: list[int],
    start: Array,
    lengths: Array,
    precision: Precision,
    afar: bool,
) -> chances.Kept:
    solver = partial(integers.solve, precision=precision)
    if not afar and not atoms:
        return chances.Kept(solver(program, start, lengths), program, {})
    if not atoms:
        return chances.Kept(starts.best(program, start, lengths, solver), program, {})
    if not all(chances.is_ordered(program.limits[place]) for place in atoms):
        rough = partial(interior.solve, precision=precision._replace(last=_ROUGH, centred=1.0))
        smooth = starts.best(program, start, lengths, rough)
        start, lengths = smooth.z, smooth.lengths
    return chances.settled(program, atoms, start, lengths, solver)


def _prices(posed: Part, final: Part, prices: Array, z: Array, program: Program) -> Array:
    """For each bound, over all the scenarios, and for a chance by the chance itself."""
    sizes = final.sizes.reshape(final.shape).mean(1)
    prices = prices.reshape(final.shape).sum(1)
    prices = np.where(np.abs(prices) * sizes > _SLACK * program.utility.sizes[0], prices, 0.0)
    if isinstance(quantile := posed.measure, Quantile) and prices.any():
        quantile.calibrate(values := posed.values(z)[0], posed.sizes[0])
        prices = prices / quantile.reached(values, quantile.level, _SLACK * posed.sizes[0])[1]
    return prices
