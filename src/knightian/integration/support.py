"""Scenarios at the ends of the variables' supports, which no integral's points reach."""

from collections.abc import Collection, Iterable

import numpy as np

from knightian.backend import Array
from knightian.integration.pilot_run import PilotRun
from knightian.integration.points import assembled, evidence_at, table_step
from knightian.model.functions import Columns
from knightian.model.laws import Density, FiniteLaw
from knightian.model.marginals import Marginal
from knightian.model.problem import Problem
from knightian.model.variables import Variable
from knightian.rules.policies import Policy

# This many spreads stand for an infinite end: ten such factors still multiply without overflow.
FAR = 1e30
# A count must stay a 64-bit whole number.
_FAR_COUNT = 1e15
# Of a longer table, this many rows are met, and those that hold each column's extremes.
_MOST_ROWS = 2**14
# From this length on, NumPy reduces over rows at the speed of memory.
_LONG_ROW = 512


class Support:
    """A scenario is set by a number for each of the `slots`. For a table that is a share of the way
    down it. For a density's coordinate it is −1 or 1 for an end, and 0 for the middle. One in
    between is that share of the way to a continuous variable's finite end."""

    def __init__(self, problem: Problem, pilot_run: PilotRun) -> None:
        self.problem, self.pilot_run = problem, pilot_run
        needed = self.ancestors(
            [*problem.payoff.names, *problem.observed, *problem.layers.evidence]
        )
        self.variables = [variable for variable in pilot_run.entries if variable in needed]
        self.slots = [
            (variable, j)
            for variable in self.variables
            for j in range(max(pilot_run.entries[variable].size, 1))
        ]
        self.dense = np.array([pilot_run.entries[v].size > 0 for v, _ in self.slots], bool)

    def ancestors(self, names: Iterable[str], loose: Collection[Variable] = ()) -> set[Variable]:
        """The variables with these names and all that they follow from, but not through `loose`."""
        found, wanted = set(), set(names)
        for variable in reversed(self.pilot_run.entries):
            if not wanted.isdisjoint(variable.names):
                found.add(variable)
                wanted |= set() if variable in loose else set(variable.parents)
        return found

    def kinds(self, names: Iterable[str]) -> set[str]:
        return {self.pilot_run.entries[variable].kind for variable in self.ancestors(names)}

    def is_hidden(self, names: Iterable[str]) -> bool:
        """Whether these variables can take the same values whatever is observed."""
        if not self.problem.observed:
            return True
        loose = [variable for variable in self.variables if self.has_fixed_ends(variable)]
        return not self.ancestors(names, loose) & self.ancestors(self.problem.observed, loose)

    def has_fixed_ends(self, variable: Variable) -> bool:
        pilot = self.pilot_run.sample
        count = len(pilot[variable.names[0]])
        ends = []
        for _, law in variable.laws({k: pilot[k] for k in variable.parents}, count).groups(count):
            if not isinstance(law, Density):
                return False
            done: list[Array] = []
            for _ in range(law.size):
                marginal = law.marginal(done)
                done.append(_placed(marginal, np.zeros(len(law.arrays[0]))))
                low, high = (
                    marginal.loc[:, None] + marginal.scale[:, None] * z for z in marginal.support
                )
                ends.append(np.hstack(np.broadcast_arrays(low, high)))
        return len(np.unique(np.vstack(ends), axis=0)) == 1

    def settings(self, slot: int, most: int = _MOST_ROWS) -> Array:
        """The numbers that are worth trying in a slot."""
        variable = self.slots[slot][0]
        if self.dense[slot]:
            return np.array([-1.0, 1.0])
        width = self.pilot_run.entries[variable].width
        rows = np.arange(0, width, -(-width // most))
        if isinstance(variable.source, FiniteLaw) and len(rows) < width:
            numbers = (a[0] for a in variable.source.values if a.dtype.kind in "if")
            rows = np.concatenate([rows, *map(_extreme_rows, numbers)])
        return (rows + 0.5) / width

    def scenarios(
        self, settings: Array, policy: Policy, reach: float = FAR
    ) -> tuple[Columns, Array]:
        """The scenario for each row of settings, and whether it can happen. An infinite end is put
        `reach` spreads out."""
        count, space = len(settings), self.problem.payoff.space
        columns: Columns = {}
        possible = np.ones(count, bool)
        for variable in self.variables:
            own = settings[:, [each is variable for each, _ in self.slots]]
            known = dict(columns)
            if not space.actions.keys().isdisjoint(variable.parents):
                chosen = np.broadcast_to(policy.actions(columns, 1), (count, space.size))
                known |= {k: a.column(chosen[:, space.slices[k]]) for k, a in space.actions.items()}
            parts, places = [], []
            for where, law in variable.laws({k: known[k] for k in variable.parents}, count).groups(
                count
            ):
                assert isinstance(law, FiniteLaw | Density)
                values, live = (
                    _from_table(variable, law, own[where, 0])
                    if isinstance(law, FiniteLaw)
                    else _from_density(variable, law, own[where], reach)
                )
                possible[where] &= live
                parts.append(values)
                places.append(where)
            order = np.argsort(np.concatenate(places))
            columns |= {k: np.concatenate([p[k] for p in parts])[order] for k in variable.names}
        return columns, possible


def _extreme_rows(table: Array) -> Array:
    """The rows that hold each column's least and greatest number, and the few that are left over
    when rows are laid side by side. NumPy is far quicker to reduce long rows, and to find a value
    than its place."""
    table = table.reshape(len(table), -1)
    side = max(_LONG_ROW // table.shape[1], 1)
    whole = len(table) // side * side
    folded, found = table[:whole].reshape(-1, side, table.shape[1]), [np.arange(whole, len(table))]
    for end, place in ((np.min, np.argmin), (np.max, np.argmax)) if whole else ():
        across = place(end(folded, 0), 0)
        found.append(place(folded[:, across, np.arange(len(across))], 0) * side + across)
    return np.concatenate(found)


def _from_table(variable: Variable, law: FiniteLaw, shares: Array) -> tuple[Columns, Array]:
    logw, values = table_step(variable, law)
    rows = np.arange(len(shares))
    place = np.clip(shares * logw.shape[1], 0, logw.shape[1] - 1).astype(np.intp)
    place = np.where(logw[rows % len(logw), place] > -np.inf, place, logw.argmax(-1))
    found = {name: a[rows % len(a), place] for name, a in zip(variable.names, values, strict=True)}
    return found, logw[rows % len(logw), place] > -np.inf


def _from_density(
    variable: Variable, law: Density, sides: Array, reach: float
) -> tuple[Columns, Array]:
    done: list[Array] = []
    live = np.ones(len(sides), bool)
    for j in range(law.size):
        marginal = law.marginal(done)
        x = _placed(marginal, sides[:, j], reach)
        if (seen := evidence_at(variable, j)) is not None:
            x = np.full(len(sides), seen, x.dtype)
            live &= marginal.log_density(marginal.standard(x[:, None]))[:, 0] > -np.inf
        live &= np.isfinite(x) & ~np.isnan(marginal.support[0][:, 0])
        done.append(x)
    return assembled(variable, law, done), live


def _placed(marginal: Marginal, sides: Array, reach: float = FAR) -> Array:
    """A point inside the support will do for its middle, and costs no quantile."""
    far = _FAR_COUNT if marginal.discrete else FAR
    low, high = (np.clip(end, -far, far) for end in marginal.support)
    inside = np.where(high - low < far / 2, (low + high) / 2, np.clip(0, low + 1, high - 1))
    middle = np.floor(inside) if marginal.discrete else inside
    z = np.where(sides[:, None] < 0, low, np.where(sides[:, None] > 0, high, middle))
    short = 0 if marginal.discrete else (1 - np.abs(sides[:, None])) * (middle - z)
    z = np.where(np.abs(z) < far, z + short, np.sign(z) * min(reach, far))
    if marginal.discrete:  # At a chance of 0 or 1, or a rate of 0, only one end can happen.
        other = np.where(marginal.log_density(low) > -np.inf, low, high)
        certain = marginal.log_density(other) == 0
        z = np.where(certain, other, z)
    return marginal.value(np.nan_to_num(z))[:, 0]
