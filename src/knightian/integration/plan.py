"""A plan: the prior's points, and the recipe from which any block of scenarios can be rebuilt."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.doubts import TRUST, Doubt, normalise
from knightian.errors import BreakdownError, InputError, KnightianError
from knightian.integration import quadrature, sampling
from knightian.integration.census import Census, Method
from knightian.integration.features import Features
from knightian.integration.points import Outcome, Points, Ruin, Task
from knightian.integration.product import NotFiniteError, multiply, outcomes
from knightian.integration.tails import CERTAIN_RUIN
from knightian.model.functions import Columns, Function
from knightian.model.marginals import pick
from knightian.model.policies import Constant, Policy
from knightian.model.problem import Problem
from knightian.model.signals import Axis

# Scenarios in a block, chosen so that its arrays stay in cache.
_BLOCK = 2**17
REPLICATES = 16


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that fixes where the points go.

    Attributes:
        anchors: the decisions whose worst cases the points must resolve. The first is the one
            that is checked for breakdown.
        tolerance: for quadrature.
        draws: for a sampled layer, the points of the prior and of the likelihood.
        axes: continuous signals to put on cells.
        strict: whether to follow the worst case into the far tails.
        checked: whether to probe beyond them for a breakdown as well.
        wide: how many spreads out quadrature must go, whatever it finds there.
        exacting: whether the tolerance is beyond the easy reach of Sobol points.
    """

    problem: Problem
    census: Census
    doubts: tuple[Doubt, Doubt] = (TRUST, TRUST)
    anchors: tuple[Policy, ...] = ()
    tolerance: float = 1e-6
    draws: tuple[int, int] = (1024, 64)
    seed: tuple[int, ...] = (0,)
    axes: tuple[Axis, ...] = ()
    strict: bool = True
    checked: bool = True
    wide: float = 0.0
    exacting: bool = False

    @cached_property
    def _cells(self) -> dict[str, int]:
        cells: dict[str, int] = {}
        for axis in self.axes:
            cells[axis.name] = cells.get(axis.name, 1) * len(axis.centres)
        return cells

    @cached_property
    def methods(self) -> list[Method]:
        return self.census.methods(self.problem.layers.both, self._cells, self.exacting)

    @property
    def exact(self) -> bool:
        """Whether the points are the same for every decision and doubt."""
        return self.methods == ["sum", "sum"]

    @property
    def simulates(self) -> bool:
        return any(map(self.census.simulates, self.problem.layers.both))

    @property
    def batches(self) -> bool:
        """Whether all of the user's functions have so far run on many scenarios at once."""
        sources = [variable.source for variable in self.census.entries]
        functions = [f for f in [*sources, self.problem.payoff.utility] if isinstance(f, Function)]
        # A simulator that runs a draw at a time may be given too few at once for that to be noted.
        return not any(f.loops or ("rng" in f.names and not f.tried) for f in functions)

    def size(self, layer: int) -> float:
        """About how many points a layer has."""
        count = self.census.points(self.problem.layers.both[layer], self._cells)[0]
        if self.methods[layer] != "sample":
            return count
        return self.draws[layer] * float(
            np.prod(
                [
                    self._cells.get(name, 1)
                    for v in self.problem.layers.both[layer]
                    for name in v.names
                ]
            )
        )

    @cached_property
    def panels(self) -> int:
        """Small problems start with many panels, so that a narrow feature is not stepped over."""
        layers = zip(self.problem.layers.both, self.methods, strict=True)
        free = sum(
            self.census.points(own, self._cells)[1] for own, how in layers if how == "quadrature"
        )
        room = (2e4 / (self.size(0) * self.size(1))) ** (1 / max(free, 1))
        return int(np.clip(2 * round(5 * room), 6, 128))

    @cached_property
    def features(self) -> Features | None:
        """What the graphs show under the first anchor. A sum has no use for it."""
        if self.exact or not self.anchors:
            return None
        entries = self.census.entries.items()
        widths = {variable: 1 if entry.size else entry.width for variable, entry in entries}
        counts = [variable for variable, entry in entries if entry.kind == "count"]
        return Features(self.problem, self.census.pilot, widths, counts, self.anchors[0])

    @property
    def central_features(self) -> Features | None:
        space = self.problem.payoff.space
        return replace(self, anchors=(Constant(space, space.centre),)).features

    @cached_property
    def _needs(self) -> list[str]:
        return list(dict.fromkeys([*self.problem.payoff.names, *self.problem.observed]))

    def _utilities(self, columns: Columns, probing: bool) -> Outcome:
        columns = {name: values[None] for name, values in columns.items()}
        anchors = self.anchors[:1] if probing and not self.axes else self.anchors
        u = [self.problem.payoff(a.actions(columns, 2)[None], columns)[0, 0] for a in anchors]
        return Outcome(np.array(np.broadcast_arrays(*u)))

    def _risks(
        self, mapper: Callable[..., Iterable[Any]], theta: Columns, probing: bool
    ) -> Outcome:
        count = max((len(values) for values in theta.values()), default=1)
        rows = np.array_split(np.arange(count), _blocks(count, self.size(1), self.simulates))
        chunks = [{name: pick(values, own) for name, values in theta.items()} for own in rows]
        found = list(mapper(partial(self._risk, probing), chunks, map(len, rows), range(len(rows))))
        return _joined(found)

    def _risk(self, probing: bool, theta: Columns, count: int, number: int) -> Outcome:
        recipe = replace(self, anchors=self.anchors[:1], tolerance=1e-3) if probing else self
        vars(recipe)["features"] = self.features
        with arithmetic():
            try:
                points = recipe.likelihood(theta, count, (2, number), probing=probing, valued=True)
            except KnightianError:
                if not probing:
                    raise
                if count == 1:
                    return Outcome(np.full((1, 1), np.nan), np.zeros(1), np.zeros(1))
                halves = np.array_split(np.arange(count), 2)
                parts = [
                    {name: pick(values, own) for name, values in theta.items()} for own in halves
                ]
                return _joined(
                    [
                        self._risk(True, part, len(own), number)
                        for part, own in zip(parts, halves, strict=True)
                    ]
                )
        zero = np.zeros(count)
        return Outcome(
            points.values + zero, points.log_mass + zero, points.scale + zero, points.ruin
        )

    def _task(
        self, layer: int, context: Mapping[str, Array], count: int, seed: Sequence[int]
    ) -> Task:
        problem = self.problem
        variables = problem.layers.both[layer]
        return Task(
            ("prior", "likelihood")[layer],
            variables,
            self.census.sizes(variables),
            context,
            count,
            self._needs,
            self._utilities,
            self.doubts[layer],
            (*self.seed, layer, *seed),
            problem.observed,
            self.axes,
            self.anchors[0] if self.anchors else None,
            self.strict,
            self.strict and self.checked,
            # Code that runs a scenario at a time may well loop over a count.
            reach=(1e100, 1e15 if self.batches else 1e5),
            features=self.features,
        )

    def _integrate(self, task: Task, layer: int, tolerance: float) -> Points:
        if self.methods[layer] == "sample":
            evidence = task.informed or any(variable.evidence for variable in task.variables)
            aim = self.strict and (evidence or not task.doubt.trusting)
            replicates = 2 if layer and self.methods[0] == "sample" else REPLICATES
            scout = self.strict and not (self.simulates or evidence)
            check = task.checked and not self.simulates and (not layer or task.seed[-1] == 0)
            return sampling.sample(task, self.draws[layer], replicates, aim, scout, check)
        if self.methods[layer] == "sum":
            try:
                return multiply(task)
            except NotFiniteError:
                raise InputError(
                    "A variable is a table in some scenarios and has a density in others, so their "
                    "chances cannot be compared. Use one kind throughout."
                ) from None
        return quadrature.integrate(task, tolerance, self.panels, self.wide)

    def likelihood(
        self,
        theta: Columns,
        count: int,
        seed: Sequence[int],
        *,
        probing: bool = False,
        valued: bool = False,
        importance: Array = 1.0,
    ) -> Points:
        """The likelihood's points for `count` values of θ. With `valued`, v(θ) comes too."""
        task = replace(self._task(1, theta, count, seed), lenient=probing, importance=importance)
        share = 1 if self.methods[0] == "sum" else 0.4
        points = self._integrate(task, 1, share * self.tolerance)
        return (
            sampling.value(task, points) if valued and self.methods[1] != "quadrature" else points
        )

    def plan(self, mapper: Callable[..., Iterable[Any]] = map) -> "Plan":
        """Place the prior's points. `mapper` shares out the work that this takes."""
        layers = self.problem.layers
        task = replace(self._task(0, {}, 1, ()), map=mapper)
        if layers.likelihood:
            needs = {*self._needs, *(name for v in layers.likelihood for name in v.parents)}
            names = [name for v in layers.prior for name in v.names if name in needs]
            reach = (1e12 if self.methods[1] != "sample" else 1e7, min(task.reach[1], 1e9))
            informed = any(variable.evidence for variable in layers.likelihood)
            outcome = partial(self._risks, mapper)
            task = replace(
                task, needs=names, outcome=outcome, reach=reach, nested=True, informed=informed
            )
            if self.axes:
                # On cells the rule is a staircase, whose ripples in v(θ) are not worth chasing.
                task = replace(
                    task,
                    most=max(3 * max(len(a.centres) for a in self.axes), 4e5 / self.size(1) / 8),
                )
        points = self._integrate(task, 0, 0.6 * self.tolerance)
        raise_ruin(points.ruin, self.doubts, self.strict)
        if self.methods[0] != "quadrature" and task.informed:
            points.logp = outcomes(task, points)[1]
        if not (points.log_mass > -np.inf).all() or not (points.logp > -np.inf).any():
            raise InputError(
                f"The values given, {layers.evidence}, cannot happen under the model, or belong to "
                "a variable with no density."
            )
        count = points.logp.shape[1]
        live = points.logp[0] > -np.inf
        keep: Array = slice(None) if live.all() else live

        def flat(values: Array) -> Array:
            return np.broadcast_to(values[0], (count, *values.shape[2:]))[keep]

        prior = replace(
            points,
            columns={name: flat(values) for name, values in points.columns.items()},
            logp=points.logp[0] if live.all() else normalise(points.logp[0, keep])[0],
            importance=None if points.importance is None else points.importance[0, keep],
            draws=[(flat(index), chains) for index, chains in points.draws],
            replicate=None if points.replicate is None else points.replicate[keep],
        )
        return Plan(self, prior, _blocks(len(prior.logp), self.size(1), self.simulates))


def _blocks(count: int, width: float, slow: bool) -> int:
    """How many blocks to cut the prior's points into. Slow work gets enough to share out."""
    blocks = int(np.ceil(count * width / _BLOCK))
    blocks = min(count, max(blocks + blocks % 2 * (blocks > 1), 16 if slow else 1))
    # Blocks of one size are compiled for once.
    return next((own for own in range(blocks, blocks * 3 // 2, 2) if count % own == 0), blocks)


@dataclass(eq=False)
class Block:
    """Some of the prior's points, each with its own points of the likelihood.

    `columns` holds both layers. `memo` is for what passes over the block want to keep.
    """

    recipe: Recipe
    number: int
    rows: slice
    points: Points
    columns: Columns
    memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.points.logp.shape[1]

    def following(self, policy: Policy) -> "Block":
        """The block under another decision, for a likelihood that names an action."""
        theta = {k: v[:, 0] for k, v in self.columns.items() if k not in self.points.columns}
        recipe = replace(self.recipe, anchors=(policy,))
        if not isinstance(policy, Constant):
            return _block(recipe, self.number, self.rows, theta)
        # A search comes back to its last few actions, and a simulator may be slow.
        kept, key = self.memo.setdefault("followed", {}), policy.action.tobytes()
        if (
            isinstance(anchor := self.recipe.anchors[0], Constant)
            and anchor.action.tobytes() == key
        ):
            return self
        if key not in kept:
            if len(kept) > min(_BLOCK / np.prod(self.shape), 30):
                kept.pop(next(iter(kept)))
            kept[key] = _block(recipe, self.number, self.rows, theta)
        block: Block = kept[key]
        return block


@dataclass(frozen=True, eq=False)
class Plan:
    """The prior's points, with no row axis, cut into `count` blocks."""

    recipe: Recipe
    prior: Points
    count: int
    memo: dict[Any, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": {}}

    def __len__(self) -> int:
        return len(self.prior.logp)

    def rows(self, number: int) -> slice:
        return slice(number * len(self) // self.count, (number + 1) * len(self) // self.count)

    def block_of(self, row: Array) -> int:
        return next(number for number in range(self.count) if self.rows(number).stop > row)

    def block(self, number: int) -> Block:
        rows = self.rows(number)
        theta = {name: values[rows] for name, values in self.prior.columns.items()}
        with arithmetic():
            importance = 1.0 if self.prior.importance is None else self.prior.importance[rows]
            block = _block(self.recipe, number, rows, theta, importance)
        if not self.recipe.problem.layers.acted:
            raise_ruin(block.points.ruin, self.recipe.doubts, self.recipe.strict)
        return block


def _block(
    recipe: Recipe, number: int, rows: slice, theta: Columns, importance: Array = 1.0
) -> Block:
    points = recipe.likelihood(theta, rows.stop - rows.start, (3, number), importance=importance)
    columns = {name: values[:, None] for name, values in theta.items()} | points.columns
    return Block(recipe, number, rows, points, columns)


def _joined(parts: Sequence[Outcome]) -> Outcome:
    u, log_mass, scale = (np.concatenate([part[i] for part in parts], -1) for i in range(3))
    ruins = [part.ruin for part in parts if part.ruin is not None]
    return Outcome(u, log_mass, scale, max(ruins, key=lambda r: r.least_xi or np.inf, default=None))


def raise_ruin(ruin: Ruin | None, doubts: Sequence[Doubt], strict: bool = True) -> None:
    if ruin is None or not strict:
        return
    doubt = doubts[ruin.layer == "likelihood"]
    kind = "misspecification" if ruin.layer == "likelihood" else "ambiguity"
    if ruin.cause.startswith(CERTAIN_RUIN):
        raise BreakdownError(
            f"The value is −∞ whatever the doubts: in the {ruin.layer}, {ruin.cause}. To mend it, "
            "take a decision that is safe there; or use a distribution that rules that scenario "
            "out; or bound the utility below."
        )
    under = "even at full trust" if doubt.trusting else f"under {kind} {doubt}"
    remedies = ["use a bounded distribution, or bound the utility below"]
    if not doubt.trusting and doubt.moment > 2:
        remedies.insert(0, "use kn.ChiSquare, which needs only a finite variance")
    if ruin.least_xi is not None:
        remedies.insert(0, f"raise ξ above {ruin.least_xi:.4g}, the least that works")
    cure = "" if ruin.least_xi or doubt.trusting else " No ξ is large enough."
    raise BreakdownError(
        f"The value is −∞ {under}: in the {ruin.layer}, {ruin.cause}.{cure} "
        f"To mend it, {'; or '.join(remedies)}."
    )
