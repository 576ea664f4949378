"""Seeks ruin at the ends of the variables' supports, and turns it into limits on the actions.

Ruin is only ever declared with a scenario that shows it. Each edge of the utility's graph has a
margin, such as the wealth inside a logarithm, and the search goes to where that is least.
"""

import copy
from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.errors import KnightianError
from knightian.integration.pilot_run import PilotRun
from knightian.integration.plan import raise_ruin
from knightian.integration.points import Ruin
from knightian.integration.support import FAR, Support
from knightian.integration.tails import CERTAIN_RUIN
from knightian.memo import Slot
from knightian.model.functions import Columns
from knightian.model.messages import describe
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.rules.policies import Constant, Policy
from knightian.trace.arrays import gather
from knightian.trace.edges import Edge, Edges
from knightian.trace.evaluation import Program
from knightian.trace.gaps import is_straight
from knightian.trace.graph import Input, Node, constant, ordered, substituted

# Every variable is moved at once, so a margin such as x·y needs a second move to settle.
_SWEEPS = 3
# A solver meets a limit to about this share, so a margin that is short by less is not negative.
_ROUNDING = 1e-9
# Beside a coefficient that stands for ∞, one that is this much smaller stands for nothing.
_NEGLIGIBLE = FAR**-0.5
# A limit is compared with the utility at this many actions before it is believed.
_TRIALS = 64
# The most scenarios of one sweep that are confirmed by a plain call, besides one for each action.
_CONFIRMED = 8

_HAZARDS = Slot[None, "Hazards"]()


class Witness(NamedTuple):
    """A scenario, with the actions taken in it, in which an element of a margin is negative.
    `scenario` holds the utility's arguments, and `seen` the observed names."""

    edges: Edges
    edge: Edge
    element: int
    scenario: Columns
    action: Array
    seen: Columns


class _Margins(NamedTuple):
    """An edge's margin in each scenario, which is ∞ where it has no part."""

    edges: Edges
    edge: Edge
    values: Array
    arguments: Scenarios
    actions: Array
    seen: Columns


class Hazards:
    """The ruin that a problem's decisions may meet beyond the points of its integrals."""

    def __init__(self, problem: Problem, pilot_run: PilotRun) -> None:
        self.problem, self.support = problem, Support(problem, pilot_run)
        self.payoff, self.space = problem.payoff, problem.payoff.space
        # Tables are summed in full, and nothing shows where a simulator's support ends.
        kinds = {pilot_run.entries[variable].kind for variable in self.support.variables}
        self._known = "simulated" not in kinds and bool(self.support.slots)
        self._open = self._known and bool(self.support.dense.any())

    @classmethod
    def of(cls, problem: Problem, pilot_run: PilotRun) -> "Hazards":
        return _HAZARDS.made(problem.cache, None, lambda: cls(problem, pilot_run))

    def with_tables(self) -> "Hazards":
        """The same, also among tables alone, for a search that has found nothing safe."""
        other = copy.copy(self)
        other._open = self._known
        return other

    def refuse(self, policy: Policy) -> None:
        """Raise `BreakdownError` if the decision can be ruined."""
        if (witness := next(self.witnesses(policy), None)) is not None:
            inner = {name for v in self.problem.layers.likelihood for name in v.names}
            layer = "likelihood" if inner & witness.edge.margin.inputs else "prior"
            where = describe({name: a[0] for name, a in witness.scenario.items()})
            raise_ruin(Ruin(layer, f"{CERTAIN_RUIN}, at or near {where}"), (TRUST, TRUST))

    def spare(self, policy: Policy) -> bool:
        """Whether no ruin is found for the decision."""
        return next(self.witnesses(policy), None) is None

    def witnesses(self, policy: Policy) -> Iterator[Witness]:
        if not self._open:
            return
        support = self.support
        middle = np.where(support.dense, 0.0, 0.5)
        if not self._may_have_edges(middle, policy):
            return
        options = [support.settings(slot) for slot in range(len(middle))]
        slots = np.repeat(np.arange(len(middle)), [len(own) for own in options])
        settings, seen = np.concatenate(options), set()
        starts = [np.where(support.dense, side, middle) for side in (0, -1, 1)]
        for _ in range(_SWEEPS):
            waiting, starts = starts, []
            for start in (own for own in waiting if own.tobytes() not in seen):
                seen.add(start.tobytes())
                # The user's code meets the first row, which is an ordinary one.
                rows = np.vstack([middle, np.tile(start, (len(slots) + 1, 1))])
                rows[np.arange(len(slots)) + 2, slots] = settings
                for margins in self._margins(rows, policy):
                    yield from self._confirmed(margins)
                    least = margins.values.min(-1)
                    better = np.argsort(-least[2:], kind="stable")
                    better = better[least[2:][better] < least[1]]
                    starts.append(start.copy())
                    starts[-1][slots[better]] = settings[better]

    def _may_have_edges(self, middle: Array, policy: Policy) -> bool:
        """Whether one ordinary scenario has an edge, or others may have graphs of their own."""
        if next(self._margins(middle[None], policy), None) is not None:
            return True
        pilot = self.support.pilot_run.sample
        labelled = any(pilot[name].dtype.kind in "bO" for name in self.payoff.names)
        return labelled or bool(self.payoff.utility.given) or not isinstance(policy, Constant)

    def _margins(self, rows: Array, policy: Policy) -> Iterator[_Margins]:
        try:
            columns, possible = self.support.scenarios(rows, policy)
            actions = np.broadcast_to(policy.actions(columns, 1), (len(rows), self.space.size))
        except KnightianError:  # The user's code may refuse the very end of a support.
            return
        seen = {name: columns[name] for name in self.problem.observed}
        wide = {name: values[None] for name, values in columns.items()}
        for chance, arguments in self.payoff.plays(actions[None, None], wide):
            live = possible if chance is None else possible & (chance[0, 0] > 0)
            own = {name: arguments[name][0, 0] for name in self.payoff.utility.names}
            scenarios = Scenarios(own, (len(rows),))
            for group, edges in self.payoff.edges(scenarios.part(np.arange(len(rows)))):
                for edge in (own for own in edges.every if not own.pole):
                    values = np.full((len(rows), edge.margin.size), np.inf)
                    values[group.where] = _computed(Program([edge.margin]), group)
                    values[~live] = np.inf
                    values[np.isnan(values)] = np.inf
                    yield _Margins(edges, edge, values, scenarios, actions, seen)

    def _moves(self, edge: Edge) -> bool:
        return not edge.margin.inputs.isdisjoint([*self.space.actions, *self.problem.layers.acted])

    def _confirmed(self, margins: _Margins) -> Iterator[Witness]:
        edges, edge, values, scenarios, actions, seen = margins
        least = values.min(-1)
        ordinary = least[0] if least[0] < np.inf else 0.0
        rows = np.flatnonzero(least < -_ROUNDING * abs(ordinary))
        if not len(rows):
            return
        rows = rows[self._is_ruined(edges, edge, scenarios.part(rows))]
        for row in rows[np.argsort(least[rows], kind="stable")][: _CONFIRMED + 2 * self.space.size]:
            scenario = scenarios.part(np.array([row])).take(scenarios.columns)
            signals = {name: a[row : row + 1] for name, a in seen.items()}
            element = int(values[row].argmin())
            witness = Witness(edges, edge, element, scenario, actions[row], signals)
            # The code may catch what the graph does not.
            harmless = self.payoff.utility.plainly(scenario)[0] > -np.inf
            if not harmless and least[row] < -self._noise(witness):
                yield witness

    def _is_ruined(self, edges: Edges, edge: Edge, scenarios: Scenarios) -> Array:
        """Whether the edge, and no overflow, takes away the utility. Where it only leaves the
        utility undefined, as a root does, it counts if a decision can avoid that."""
        found = _computed(edges.at_edge, scenarios) == -np.inf
        if self._moves(edge):
            found |= np.isnan(_computed(Program([edges.output]), scenarios))
        return (found & np.isfinite(_computed(edges.spared, scenarios)))[:, 0]

    def _at(self, witness: Witness, actions: Array) -> Scenarios:
        """The witness's scenario under other actions. A lottery's option stays as it is."""
        own = {
            name: action.relaxed().column(actions[:, self.space.slices[name]])
            for name, action in self.space.actions.items()
            if not self.space.lottery[self.space.slices[name]].any()
        }
        return Scenarios(witness.scenario | own, (len(actions),))

    def _margin(self, witness: Witness, actions: Array) -> Array:
        found = _computed(Program([witness.edge.margin]), self._at(witness, actions))
        return found[:, witness.element]

    def _noise(self, witness: Witness) -> float:
        """How much rounding in the actions moves the margin."""
        x = witness.action
        nudged = x + _ROUNDING * np.vstack([0 * x, np.diag(x * ~self.space.integer)])
        margins = self._margin(witness, nudged)
        return float(np.nansum(np.abs(margins[1:] - margins[0])))

    def limit(self, witness: Witness) -> Array | None:
        """A row r such that every decision with r·(x, 1) < 0 is ruined, whatever it has seen."""
        hidden = not self.problem.layers.acted and self.support.is_hidden(
            witness.edge.margin.inputs
        )
        return self.local_limit(witness) if hidden else None

    def has_curved_edge(self, policy: Policy) -> bool:
        """Whether an ordinary scenario has a margin that is not affine in the actions."""
        if not self._open or self.problem.layers.acted:
            return False
        margins = self._margins(np.where(self.support.dense, 0.0, 0.5)[None], policy)
        return not is_straight([own.edge.margin for own in margins], self.space.actions)

    def curved_margin(self, witness: Witness) -> Node | None:
        """The witness's margin as a function of the actions, if no decision may make it negative
        and it is no linear `limit`."""
        margin = witness.edge.margin
        if not self.support.is_hidden(margin.inputs) or self.limit(witness) is not None:
            return None
        return _margin_in(witness, self.space.actions.keys())

    def seen_margin(self, witness: Witness) -> Node | None:
        """The witness's margin as a function of the actions and the signals, if the rest of its
        scenario can happen whatever they are."""
        free = {*self.space.actions, *self.problem.observed}
        rest = witness.edge.margin.inputs - free
        return _margin_in(witness, free) if self.support.is_hidden(rest) else None

    def local_limit(self, witness: Witness) -> Array | None:
        """The same for the action in the witness's own scenario. There is none unless the margin is
        affine in the actions, or the only action is a lottery."""
        space = self.space
        if self.problem.layers.acted:
            return None
        if space.lottery.any():
            if len(space.actions) > 1:
                return None
            ((name, lottery),) = space.actions.items()
            return np.r_[-lottery.coordinates({witness.scenario[name].tolist()[0]: 1}), 0]
        origin = np.where(space.unordered, witness.action, 0.0)
        values = self._margin(
            witness, np.vstack([origin + np.diag(1.0 * ~space.unordered), origin])
        )
        row = np.r_[values[:-1] - values[-1], values[-1]]
        trials = space.scatter(np.random.default_rng(0).random((_TRIALS, space.size)))
        found, terms = self._margin(witness, trials), np.c_[trials, np.ones(_TRIALS)] * row
        rounding = _ROUNDING * np.abs(terms).sum(-1)
        if not (np.abs(found - terms.sum(-1)) <= rounding).all() or not row[:-1].any():
            return None
        if not self._all_ruined(witness, np.vstack([witness.action, trials[found < -rounding]])):
            return None
        row /= np.abs(row[:-1]).max()
        return np.where(np.abs(row) < _NEGLIGIBLE, 0.0, row)

    def _all_ruined(self, witness: Witness, actions: Array) -> bool:
        """Another option, or another branch, may not have the witness's edge."""
        beyond = self._at(witness, actions).part(np.arange(len(actions)))
        groups = (
            self.payoff.edges(beyond) if self.space.unordered.any() else [(beyond, witness.edges)]
        )
        return len(beyond) == sum(
            self._is_ruined(own, witness.edge, part).sum() for part, own in groups
        )


def _margin_in(witness: Witness, free: Set[str]) -> Node | None:
    """The witness's margin with all other names fixed as they are in its scenario."""
    margin = witness.edge.margin
    inputs = (node for node in ordered([margin]) if isinstance(node.op, Input))
    given = {
        node: constant(witness.scenario[name][0]) for node in inputs for name in node.inputs - free
    }
    own = gather(substituted(margin, given), np.array(witness.element))
    return own if own.inputs else None


def _computed(program: Program, scenarios: Scenarios) -> Array:
    """The program's one output, as a row of numbers for each scenario."""
    try:
        (found,) = program(scenarios.take(program.names), 1)
    except Exception:  # A call that cannot be followed may refuse the very end of a support.
        return np.full((len(scenarios), program.outputs[0].size), np.nan)
    return scenarios.flat(found).reshape(len(scenarios), -1).astype(float)
