"""The one walk over a problem's variables, a level at a time.

Each level's integrand is T of all the levels inside it, so its points follow the worst case.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knightian.backend import Array, Numbers, arithmetic
from knightian.doubts import Doubt, Nested, normalise
from knightian.errors import InputError, KnightianError
from knightian.integration import far_points, moments, tails
from knightian.integration.features import Features
from knightian.integration.joining import contexts, joined, marked
from knightian.integration.points import COUNT_REACH, MOST_LEAVES, REACH, Outcome, Points, Task
from knightian.integration.product import NotFiniteError, multiply, outcomes
from knightian.integration.quadrature import adaptive
from knightian.integration.recipe import Recipe
from knightian.integration.sampling import sampler
from knightian.integration.steps import Step
from knightian.model.functions import Columns
from knightian.model.marginals import pick

# Scenarios in a block, chosen so that its arrays stay in cache.
BLOCK = 2**17

Mapper = Callable[..., Iterable[Any]]
# A probe far out only has to show whether a tail breaks down.
_PROBING_TOLERANCE = 1e-3
# Two sampled probes differ by chance by less than this many standard errors of plain draws.
_NOISE_ERRORS = 4
# An inner layer's search is tried in this many usual rows, too many for it to get random starts.
_TRIED_ROWS = 12
# Code that runs a scenario at a time may well loop over a count, so that goes only this far.
_LOOPED_REACH = 1e5
# An outer level goes less far, so that the spread of a level within is not lost to rounding beside
# it: this far over one that is sampled, over any other, and as a count.
_OVER_SAMPLED, _OVER_EXACT, _OUTER_COUNT = 1e7, 1e12, 1e9
# On cells, an outer level is refined until there are about so many scenarios, but may always have
# this many points for each cell, so that it resolves them.
_CELL_SCENARIOS, _EACH_CELL = 5e4, 3
# Rows are padded to the longest, so those of several actions stop at this many leaves on average.
_ABREAST_LEAVES = 1500
# Slow work is cut into at least this many blocks, to keep the cores of a usual machine busy.
_SLOW_BLOCKS = 16


@dataclass(frozen=True)
class Walk:
    recipe: Recipe
    features: Features | None

    @classmethod
    def of(cls, recipe: Recipe) -> "Walk":
        return cls(recipe, recipe.features)

    def _needs(self, number: int) -> list[str]:
        """The names that are known after this step, and that the utility or a later step takes."""
        problem, later = self.recipe.problem, self.recipe.steps[number + 1 :]
        unknown = {name for step in later for v in step.variables for name in v.names}
        needs = [*problem.payoff.names, *self.recipe.signals, *(self.recipe.guide or ())[:1]]
        needs += [name for step in later for v in step.variables for name in v.parents]
        for stage in itertools.chain(*self.recipe.stages) if unknown else ():
            needs += getattr(stage.level.doubt.keep, "names", ())
        return [k for k in dict.fromkeys(needs) if k not in unknown and k not in problem.actions]

    def _utilities(self, columns: Columns, probing: bool) -> Outcome:
        recipe = self.recipe
        anchors = recipe.anchors[:1] if probing and not recipe.axes else recipe.anchors
        found = far_points.utilities(recipe, anchors, columns)
        if recipe.guide is None:
            return found
        return found._replace(u=recipe.guide(found.u, {k: a[None] for k, a in columns.items()}))

    def _risks(self, step: int, mapper: Mapper, theta: Columns, probing: bool) -> Outcome:
        """T from this step inward, for each row of the values that are known before it."""
        count = max((len(values) for values in theta.values()), default=1)
        width = math.prod(own.size for own in self.recipe.steps[step:])
        rows = np.array_split(np.arange(count), block_count(count, width, self.recipe.simulates))
        chunks = [{name: pick(values, own) for name, values in theta.items()} for own in rows]
        risk = partial(self._risk, step, probing)
        return _joined(list(mapper(risk, chunks, map(len, rows), range(len(rows)))))

    def _risk(self, step: int, probing: bool, theta: Columns, count: int, number: int) -> Outcome:
        rough = replace(self.recipe, anchors=self.recipe.anchors[:1], tolerance=_PROBING_TOLERANCE)
        walk = replace(self, recipe=rough) if probing else self
        with arithmetic():
            try:
                task = replace(
                    walk._task(step, theta, count, (2, number * (not probing))), lenient=probing
                )
                points = walk._valued(task, step)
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
        step, later = self.recipe.steps[number], self.recipe.steps[number + 1 :]
        task = Task(
            ("prior", "likelihood")[step.layer],
            step.variables,
            self.recipe.pilot_run.sizes(step.variables),
            context,
            count,
            self._needs(number),
            self._utilities,
            self._doubt(step).lead,
            (*self.recipe.seed, number, *seed),
            self.recipe.signals,
            self.recipe.axes,
            self.recipe.anchors[0] if self.recipe.anchors else None,
            self.recipe.strict,
            self.recipe.strict and self.recipe.checked,
            reach=(REACH, COUNT_REACH if self.recipe.batches else _LOOPED_REACH),
            antithetic=any(isinstance(doubt, Nested) for doubt in self.recipe.levels),
            map=mapper,
            features=self.features,
            most=count * _ABREAST_LEAVES if self.recipe.abreast else MOST_LEAVES,
            survey_seed=(self.recipe.seed[0], number, *seed),
        )
        if not (variables := [variable for own in later for variable in own.variables]):
            return task
        draws = [own.draws for own in later if own.method == "sample"]
        task = replace(
            task,
            outcome=partial(self._risks, number + 1, mapper),
            reach=(_OVER_SAMPLED if draws else _OVER_EXACT, min(task.reach[1], _OUTER_COUNT)),
            nested=True,
            blur=_NOISE_ERRORS / math.sqrt(min(draws, default=math.inf)),
            informed=any(variable.evidence for variable in variables),
        )
        if not self.recipe.axes:
            return task
        # On cells the rule is a staircase, whose ripples in v(θ) are not worth chasing.
        affordable = _CELL_SCENARIOS / math.prod(own.size for own in later)
        return replace(
            task,
            most=count
            * max(_EACH_CELL * max(len(a.centres) for a in self.recipe.axes), affordable),
        )

    def breaks_down(self, number: int) -> bool:
        """Whether this step's tails show a breakdown, with the earlier steps at usual values."""
        earlier = (
            name for own in self.recipe.steps[:number] for v in own.variables for name in v.names
        )
        context = {name: self.recipe.pilot_run.sample[name][:1] for name in earlier}
        return tails.probe(self._task(number, context, 1, ())).ruin is not None

    def _doubt(self, step: Step) -> Doubt:
        own = self.recipe.doubts[step.layer]
        return step.doubt if isinstance(own, Nested) else own

    def _rivals(self, number: int, task: Task) -> Iterator[Task]:
        """The task under each of the other anchors."""
        for anchor in self.recipe.anchors[1:]:
            walk = Walk.of(replace(self.recipe, anchors=(anchor,)))
            own = walk._task(number, task.context, task.count, (), task.map)
            yield replace(task, outcome=own.outcome, policy=anchor, features=own.features)

    def _placed(self, number: int, task: Task, wide: float = 0.0) -> Points:
        step = self.recipe.steps[number]
        if step.method == "sample":
            evidence = task.informed or any(variable.evidence for variable in task.variables)
            aim = task.strict and (evidence or not task.doubt.trusting)
            scout = task.strict and not self.recipe.simulates
            # The blocks of a sample of θ are alike, so the first is probed for them all.
            first = not number or self.recipe.methods[0] != "sample" or task.seed[-1] == 0
            check = task.checked and not self.recipe.simulates and first
            rivals = self._rivals(number, task)
            return sampler.sample(task, step.draws, step.replicates, aim, scout, check, rivals)
        if step.method == "sum":
            try:
                return multiply(task)
            except NotFiniteError:
                raise InputError(
                    "A variable is a table in some scenarios and has a density in others, so their "
                    "chances cannot be compared. Use one kind throughout."
                ) from None
        tolerance = step.share * self.recipe.tolerance
        task = replace(task, rivals=self.recipe.rival_features)
        return adaptive.integrate(task, tolerance, self.recipe.panels, max(wide, self.recipe.wide))

    def _integrate(self, task: Task, number: int, valued: bool) -> Points:
        """One step's points. If they are `valued`, T for each row comes too."""
        step, place = self.recipe.steps[number], partial(self._placed, number)
        doubt = self._doubt(step)
        if doubt.keep is not None and (valued or step.method != "sum"):
            task, points = moments.balanced(task, doubt, place)
        else:
            points = place(task)
        if step.method == "quadrature":
            return points
        informed = outcomes(task, points) if task.informed else None
        points = sampler.value(task, points) if valued else points
        if informed is not None:
            evidence = np.broadcast_to(informed[0].log_mass, informed[1].size)
            mass = normalise(points.logp + evidence.reshape(informed[1].shape))[1]
            points = replace(points, logp=informed[1], log_mass=points.log_mass + mass)
        return points

    def _valued(self, task: Task, number: int) -> Points:
        if (
            number != self._first(1)
            or self.recipe.methods[1] != "sum"
            or not isinstance(self.recipe.doubts[1], Nested)
        ):
            return self._integrate(task, number, True)
        # Tables are cheap to tilt level by level, even where one spans several.
        points = self._layer(task, number)
        columns = {name: values[:, None] for name, values in task.context.items()} | points.columns
        doubt = self.recipe.doubts[1].on(self.recipe.nesting(1, columns, points.logp))
        whole = self._task(len(self.recipe.steps) - 1, task.context, task.count, task.seed)
        return sampler.value(replace(whole, doubt=doubt, lenient=task.lenient), points)

    def _first(self, layer: int) -> int:
        return next(i for i, step in enumerate(self.recipe.steps) if step.layer == layer)

    def _layer(self, task: Task, first: int) -> Points:
        """A layer's points, from the task of its first step."""
        points, layer = self._integrate(task, first, False), self.recipe.steps[first].layer
        if not isinstance(self.recipe.levels[layer], Nested):
            return points
        points = marked(points, self.recipe.steps[first], outermost=not first)
        for number, step in enumerate(self.recipe.steps):
            if number <= first or step.layer != layer:
                continue
            known = {name: values[:, None] for name, values in task.context.items()}
            known |= points.columns
            parents = [name for variable in step.variables for name in task.parents(variable)]
            plain = step.method == "sum" and not self.recipe.problem.layers.evidence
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
        self, theta: Columns, count: int, seed: Sequence[int], importance: Numbers = 1.0
    ) -> Points:
        """The likelihood's points for `count` values of θ."""
        first = self._first(1)
        return self._layer(
            replace(self._task(first, theta, count, seed), importance=importance), first
        )

    def prior(self, mapper: Mapper) -> Points:
        """`mapper` shares out the work that placing them takes."""
        return self._layer(self._task(0, {}, 1, (), mapper), 0)

    def finds_lowest(self, allowed: float) -> bool:
        """Whether each search for a worst point of all among sampled coordinates can be
        believed."""
        known: Columns = {}
        for number, step in enumerate(self.recipe.steps):
            task = self._task(number, known, max(map(len, known.values()), default=1), ())
            searched = step.method == "sample" and task.doubt.operator().kernel.reaches_worst
            if searched and any(task.sizes) and not sampler.finds_lowest(task, allowed):
                return False
            usual = self.recipe.pilot_run.sample
            known = known | {k: usual[k][:_TRIED_ROWS] for v in step.variables for k in v.names}
        return True


def block_count(count: int, width: float, slow: bool) -> int:
    """How many blocks to cut the prior's points into. Slow work gets enough to share out."""
    blocks = int(np.ceil(count * width / BLOCK))
    blocks = min(count, max(blocks + blocks % 2 * (blocks > 1), _SLOW_BLOCKS if slow else 1))
    # Blocks of one size are compiled for once.
    return next((own for own in range(blocks, blocks * 3 // 2, 2) if count % own == 0), blocks)


def _joined(parts: Sequence[Outcome]) -> Outcome:
    u, log_mass, scale = (np.concatenate([part[i] for part in parts], -1) for i in range(3))
    ruins = [part.ruin for part in parts if part.ruin is not None]
    return Outcome(u, log_mass, scale, max(ruins, key=lambda r: r.least_xi or np.inf, default=None))
