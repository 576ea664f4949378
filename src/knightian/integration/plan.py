"""A plan: the prior's points, and the recipe from which any block of scenarios can be rebuilt."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.doubts import TRUST, Doubt, Nested, Nesting, normalise
from knightian.errors import BreakdownError, InputError, KnightianError
from knightian.integration import grouping, moments, quadrature, sampling
from knightian.integration.census import Census, Method
from knightian.integration.features import Features
from knightian.integration.joining import contexts, joined, marked
from knightian.integration.points import Outcome, Points, Ruin, Task
from knightian.integration.product import NotFiniteError, multiply, outcomes
from knightian.integration.steps import Step, pooled, steps_of
from knightian.integration.tails import CERTAIN_RUIN
from knightian.model.functions import Columns, Function
from knightian.model.levels import Stage, stages_of
from knightian.model.marginals import pick
from knightian.model.policies import Constant, Policy
from knightian.model.problem import Problem
from knightian.model.signals import Axis

# Scenarios in a block, chosen so that its arrays stay in cache.
_BLOCK = 2**17

Mapper = Callable[..., Iterable[Any]]


class Guide(NamedTuple):
    """A variable whose mean under the worst case is wanted. It enters the utility that points are
    laid for, so that KL's worst case becomes the true one times about 1 + |variable|/`size`."""

    name: str
    size: Array
    xi: float
    utility: bool = True

    def __call__(self, u: Array, columns: Columns) -> Array:
        relative = (columns[self.name] / self.size).reshape(columns[self.name].shape[1], -1)
        lead = -self.xi * np.log1p(np.hypot(1, np.hypot.reduce(relative, -1)))
        return lead + (u if self.utility else np.zeros(u.shape))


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
        levels: the doubts whose levels the points are laid in, even while `doubts` are trust.
        deeper: the points of a level that is sampled within another of its layer.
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
    levels: tuple[Doubt, Doubt] = (TRUST, TRUST)
    deeper: int = 16
    guide: Guide | None = None

    @cached_property
    def _cells(self) -> dict[str, int]:
        cells: dict[str, int] = {}
        for axis in self.axes:
            cells[axis.name] = cells.get(axis.name, 1) * len(axis.centres)
        return cells

    @cached_property
    def _layers(self) -> list[list[Stage]]:
        stages = (stages_of(self.problem, i, doubt) for i, doubt in enumerate(self.levels))
        return [pooled(own, self.census) for own in stages]

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(
            self._layers, self.census, self._cells, self.exacting, self.draws, self.deeper
        )

    @cached_property
    def methods(self) -> list[Method]:
        """For each layer, the least exact way in which any of its levels is integrated."""
        ways: list[Method] = ["sample", "quadrature", "sum"]
        return [
            min((own.method for own in self._steps if own.layer == layer), key=ways.index)
            for layer in (0, 1)
        ]

    @property
    def estimates(self) -> bool:
        """Whether a level may need the mean given some columns whose values never repeat."""
        opened = (v for own in self._steps if not own.closed for v in own.variables)
        return any(self.census.entries[variable].kind != "table" for variable in opened)

    @property
    def multiplicity(self) -> float:
        """About how many points each of the `draws` is combined with."""
        return math.prod(step.size for step in self._steps if step.method != "sample" or step.deep)

    @property
    def deep(self) -> int:
        """How many levels take `deeper` points."""
        return sum(step.deep for step in self._steps)

    def nesting(
        self, layer: int, columns: Columns, logp: Array, fineness: int = 1
    ) -> Nesting | None:
        """How a layer's points fall into its levels' groups, if it has any."""
        if not isinstance(self.levels[layer], Nested):
            return None
        return grouping.nesting(self._layers[layer], self.census, columns, logp, fineness)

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
        return math.prod(step.size for step in self._steps if step.layer == layer)

    @cached_property
    def panels(self) -> int:
        """Small problems start with many panels, so that a narrow feature is not stepped over."""
        free = sum(
            self.census.points(step.variables, self._cells)[1]
            for step in self._steps
            if step.method == "quadrature"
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
    def _surveys(self) -> list[Features | None]:
        """The features for each step. A layer's later levels note their own findings."""
        found = [self.features]
        for before, step in itertools.pairwise(self._steps):
            found.append(self.features)
            if self.features is not None and before.layer == step.layer:
                found[-1] = copy.copy(self.features)
        return found

    def _needs(self, number: int) -> list[str]:
        """The names that are known after this step, and that the utility or a later step takes."""
        problem, later = self.problem, self._steps[number + 1 :]
        unknown = {name for step in later for v in step.variables for name in v.names}
        needs = [*problem.payoff.names, *problem.observed, *(self.guide or ())[:1]]
        needs += [name for step in later for v in step.variables for name in v.parents]
        for stage in itertools.chain(*self._layers) if unknown else ():
            needs += getattr(stage.level.doubt.keep, "names", ())
        return [k for k in dict.fromkeys(needs) if k not in unknown and k not in problem.actions]

    def _utilities(self, columns: Columns, probing: bool) -> Outcome:
        columns = {name: values[None] for name, values in columns.items()}
        anchors = self.anchors[:1] if probing and not self.axes else self.anchors
        u = [self.problem.payoff(a.actions(columns, 2)[None], columns)[0, 0] for a in anchors]
        found = np.array(np.broadcast_arrays(*u))
        return Outcome(found if self.guide is None else self.guide(found, columns))

    def _risks(self, step: int, mapper: Mapper, theta: Columns, probing: bool) -> Outcome:
        """T from this step inward, for each row of the values that are known before it."""
        count = max((len(values) for values in theta.values()), default=1)
        width = math.prod(own.size for own in self._steps[step:])
        rows = np.array_split(np.arange(count), _blocks(count, width, self.simulates))
        chunks = [{name: pick(values, own) for name, values in theta.items()} for own in rows]
        risk = partial(self._risk, step, probing)
        return _joined(list(mapper(risk, chunks, map(len, rows), range(len(rows)))))

    def _risk(self, step: int, probing: bool, theta: Columns, count: int, number: int) -> Outcome:
        recipe = replace(self, anchors=self.anchors[:1], tolerance=1e-3) if probing else self
        vars(recipe).update(features=self.features, _surveys=self._surveys)
        with arithmetic():
            try:
                task = replace(recipe._task(step, theta, count, (2, number)), lenient=probing)
                points = recipe._valued(task, step)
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
                        self._risk(step, True, part, len(own), number)
                        for part, own in zip(parts, halves, strict=True)
                    ]
                )
        zero = np.zeros(count)
        return Outcome(
            points.values + zero, points.log_mass + zero, points.scale + zero, points.ruin
        )

    def _task(
        self,
        number: int,
        context: Mapping[str, Array],
        count: int,
        seed: Sequence[int],
        mapper: Mapper = map,
    ) -> Task:
        step, later = self._steps[number], self._steps[number + 1 :]
        task = Task(
            ("prior", "likelihood")[step.layer],
            step.variables,
            self.census.sizes(step.variables),
            context,
            count,
            self._needs(number),
            self._utilities,
            self._doubt(step).lead,
            (*self.seed, number, *seed),
            self.problem.observed,
            self.axes,
            self.anchors[0] if self.anchors else None,
            self.strict,
            self.strict and self.checked,
            # Code that runs a scenario at a time may well loop over a count.
            reach=(1e100, 1e15 if self.batches else 1e5),
            antithetic=any(isinstance(doubt, Nested) for doubt in self.levels),
            map=mapper,
            features=self._surveys[number],
        )
        if not (variables := [variable for own in later for variable in own.variables]):
            return task
        sampled = any(own.method == "sample" for own in later)
        task = replace(
            task,
            outcome=partial(self._risks, number + 1, mapper),
            reach=(1e7 if sampled else 1e12, min(task.reach[1], 1e9)),
            nested=True,
            informed=any(variable.evidence for variable in variables),
        )
        if not self.axes:
            return task
        # On cells the rule is a staircase, whose ripples in v(θ) are not worth chasing.
        affordable = 4e5 / math.prod(own.size for own in later) / 8
        return replace(
            task, most=count * max(3 * max(len(a.centres) for a in self.axes), affordable)
        )

    def _doubt(self, step: Step) -> Doubt:
        own = self.doubts[step.layer]
        return step.doubt if isinstance(own, Nested) else own

    def _placed(self, number: int, task: Task, wide: float = 0.0) -> Points:
        step = self._steps[number]
        if step.method == "sample":
            evidence = task.informed or any(variable.evidence for variable in task.variables)
            aim = task.strict and (evidence or not task.doubt.trusting)
            scout = task.strict and not self.simulates
            # The blocks of a sample of θ are alike, so the first is probed for them all.
            first = not number or self.methods[0] != "sample" or task.seed[-1] == 0
            check = task.checked and not self.simulates and first
            return sampling.sample(task, step.draws, step.replicates, aim, scout, check)
        if step.method == "sum":
            try:
                return multiply(task)
            except NotFiniteError:
                raise InputError(
                    "A variable is a table in some scenarios and has a density in others, so their "
                    "chances cannot be compared. Use one kind throughout."
                ) from None
        tolerance = step.share * self.tolerance
        return quadrature.integrate(task, tolerance, self.panels, max(wide, self.wide))

    def _integrate(self, task: Task, number: int, valued: bool) -> Points:
        """One step's points. If they are `valued`, T for each row comes too."""
        step, place = self._steps[number], partial(self._placed, number)
        doubt = self._doubt(step)
        if doubt.keep is not None and (valued or step.method != "sum"):
            task, points = moments.balanced(task, doubt, place)
        else:
            points = place(task)
        if step.method == "quadrature":
            return points
        informed = outcomes(task, points) if task.informed else None
        points = sampling.value(task, points) if valued else points
        if informed is not None:
            evidence = np.broadcast_to(informed[0].log_mass, informed[1].size)
            mass = normalise(points.logp + evidence.reshape(informed[1].shape))[1]
            points = replace(points, logp=informed[1], log_mass=points.log_mass + mass)
        return points

    def _valued(self, task: Task, number: int) -> Points:
        if (
            number != self._first(1)
            or self.methods[1] != "sum"
            or not isinstance(self.doubts[1], Nested)
        ):
            return self._integrate(task, number, True)
        # Tables are cheap to tilt level by level, even where one spans several.
        points = self._layer(task, number)
        columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
        doubt = self.doubts[1].on(self.nesting(1, columns, points.logp))
        whole = self._task(len(self._steps) - 1, task.context, task.count, task.seed)
        return sampling.value(replace(whole, doubt=doubt, lenient=task.lenient), points)

    def _first(self, layer: int) -> int:
        return next(i for i, step in enumerate(self._steps) if step.layer == layer)

    def _layer(self, task: Task, first: int) -> Points:
        """A layer's points, from the task of its first step."""
        points, layer = self._integrate(task, first, False), self._steps[first].layer
        if not isinstance(self.levels[layer], Nested):
            return points
        points = marked(points, self._steps[first], outermost=not first)
        for number, step in enumerate(self._steps):
            if number <= first or step.layer != layer:
                continue
            known = {name: values[:, None] for name, values in task.context.items()}
            known |= points.columns
            parents = [name for variable in step.variables for name in task.parents(variable)]
            plain = step.method == "sum" and not self.problem.layers.evidence
            names = [k for k in [*parents, *self._needs(number) * (not plain)] if k in known]
            rows = max((len(known[name]) for name in names), default=1) if plain else task.count
            width = points.logp.shape[1]
            context = contexts({name: known[name] for name in names}, rows, width)
            inner = self._task(number, context, rows * width, (3, *task.seed[-1:]), task.map)
            if points.importance is not None and not plain:
                importance = np.reshape(task.importance, (-1, 1)) * points.importance
                inner = replace(
                    inner, importance=np.broadcast_to(importance, (rows, width)).ravel()
                )
            own = self._integrate(replace(inner, lenient=task.lenient), number, False)
            points = marked(joined(points, own, rows), step, own)
        return points

    def likelihood(
        self, theta: Columns, count: int, seed: Sequence[int], importance: Array = 1.0
    ) -> Points:
        """The likelihood's points for `count` values of θ."""
        first = self._first(1)
        return self._layer(
            replace(self._task(first, theta, count, seed), importance=importance), first
        )

    def plan(self, mapper: Mapper = map) -> "Plan":
        """Place the prior's points. `mapper` shares out the work that this takes."""
        layers, points = self.problem.layers, self._layer(self._task(0, {}, 1, (), mapper), 0)
        raise_ruin(points.ruin, self.doubts, self.strict)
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

    @cached_property
    def nesting(self) -> Nesting | None:
        return self.recipe.nesting(1, self.columns, self.points.logp)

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

    @property
    def nesting(self) -> Nesting | None:
        if "nesting" not in self.memo:
            self.memo["nesting"] = self.nested(1)
        nesting: Nesting | None = self.memo["nesting"]
        return nesting

    def nested(self, fineness: int) -> Nesting | None:
        columns = {name: values[None] for name, values in self.prior.columns.items()}
        return self.recipe.nesting(0, columns, self.prior.logp[None], fineness)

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
