"""The mixture that covers a sampled layer's modes and rare events in every row.

Two rows that differ most are surveyed for all the blocks. Then each row of a block is asked whether
it has a loss that their proposals would miss, and is surveyed in turn if it has.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from knightian.backend import Array, Numbers
from knightian.doubts import Rows
from knightian.errors import ConvergenceError
from knightian.integration.points import Task
from knightian.integration.product import slots
from knightian.integration.sampling.candidates import across_planes
from knightian.integration.sampling.evidence import Regions, regions
from knightian.integration.sampling.landscape import Landscape, has_evidence
from knightian.integration.sampling.mixture import Component, Framed, Mixture, mixed
from knightian.integration.sampling.pieces import Beyond, Pieces, several_sides, with_rays
from knightian.integration.sampling.planes import Layout, Planes, lay_out
from knightian.integration.sampling.seeds import Seed, grown
from knightian.integration.sampling.survey import LOST, Survey
from knightian.integration.sampling.tail_search import lowest
from knightian.memo import Slot

Result = TypeVar("Result")

# How far out the scores go: to where chances underflow, or else to where all quantiles hold.
_EDGES = (36.0, 8.0)
# The points that show the tilt of a row that is surveyed, and of one that is only looked over.
PILOT, _GLANCE = 256, 16
# A block has up to this many surveys of its own. What they leave is added to the error.
_MOST_SURVEYS = 32
# A region that is worth less than this share of its row is below any tolerance for a sample.
_SLIGHT = np.log(1e-5)
# Within this score no quantile is rounded to the end of its support, so −∞ there is ruin.
_UNROUNDED = 7.0
# A region with less chance than this may have no point of a sample in it.
_RARE = np.log(1e-4)
_FIRST = np.zeros(1, np.intp)

_SURVEYED = Slot[Hashable, "_Surveyed"]()


class Pilot(Protocol):
    """What a few points show of a task: the normals that follow its worst case and its posterior,
    and its tilt and scale."""

    task: Task

    def of(self, task: Task) -> "Pilot": ...
    @property
    def aimed(self) -> Component | None: ...
    @property
    def posterior(self) -> Component | None: ...
    def tilted(self, proposal: Component | Mixture | None, size: int) -> tuple[Rows, Array]: ...


class Covered(NamedTuple):
    """A mixture with so many `proposals`, if any is needed, and whether the aimed normal is of use.
    For each row, what the mixture cannot reach, and whether ruin was met."""

    mixture: Mixture | None = None
    proposals: int = 0
    aims: bool = True
    unseen: Numbers = 0.0
    ruined: Array | bool = False


@dataclass(frozen=True)
class _Surveyed:
    """What the rows so far have shown. See `Found`, and `Pieces` for `rays` and `sets`."""

    edge: float
    discrete: tuple[str, ...]
    layout: Layout
    rays: Layout
    sets: Array | None = None
    seeds: dict[Hashable, tuple[Seed, float]] = field(default_factory=dict)
    unseen: float = 0.0
    aims: bool = False

    def landscape(self, pilot: Pilot) -> Landscape:
        return Landscape(pilot.task, self.edge, self.discrete, pilot.posterior)

    def adding(self, row: Pilot) -> "_Surveyed":
        layout, landscape = self.layout, self.landscape(row)
        aimed = row.aimed or Component(np.zeros((1, len(layout.probe))))
        rows, scale = row.tilted(aimed, PILOT)
        survey = Survey(landscape, layout, aimed.within(row.posterior), rows, float(scale[0]))
        found, seeds = survey.found(), dict(self.seeds)
        for seed, worth in zip(found.seeds, found.worth, strict=True):
            fixed = set(seed.free) | {pin.family for pin in seed.pins}
            sides = [
                x > 0
                for j, x in enumerate(layout.directions @ seed.point)
                if j not in fixed and not layout.sharp[j]
            ]
            key: Hashable = frozenset(seed.pins), seed.free, tuple(sides)
            key = key if seed.normal is None else len(seeds)
            if worth > seeds.get(key, (seed, 0.0))[1]:
                seeds[key] = seed, worth
        sets = (
            several_sides(found.points, layout, survey.planes) if self.sets is None else self.sets
        )
        unseen, aims = max(self.unseen, found.unseen), self.aims or found.aims
        return replace(self, sets=sets, seeds=seeds, unseen=unseen, aims=aims)

    def covered(self, pilot: Pilot, planes: Planes) -> Covered:
        if not self.seeds:
            return Covered(unseen=self.unseen)
        aimed, frame = pilot.aimed if self.aims else None, pilot.posterior
        mean = np.zeros((1, len(self.layout.probe))) if aimed is None else aimed.within(frame).mean
        own = [grown(seed, planes, mean) for seed, _ in self.seeds.values()]
        worth = [worth for _, worth in self.seeds.values()]
        if frame is None:
            mixture = mixed(own, worth, aimed)
        else:
            # The posterior stands in for the baseline, whose own mass T needs as much as the rest.
            framed = [Framed(each, frame) for each in own]
            mixture = mixed([*framed, frame], [*worth, 1.0], None if aimed is frame else aimed)
        return Covered(mixture, len(own), self.aims, self.unseen)


def cover(pilot: Pilot) -> Covered:
    task = pilot.task
    if (discrete := _discrete(task)) is None:
        return Covered()
    assert task.features is not None
    # The rows that are surveyed first are the same for every block, so one survey serves them all.
    survey = partial(_within_reach, lambda edge: _first_survey(edge, discrete, pilot))
    surveyed = _SURVEYED.made(task.features.memo, (*task.variables, task.doubt), survey)
    try:
        return _looked_over(surveyed, pilot)
    except ConvergenceError:
        return _looked_over(replace(surveyed, edge=_EDGES[1]), pilot)


def allowed(task: Task) -> Regions | None:
    """The regions in which the evidence can happen, if it rules out most of the layer."""
    if not has_evidence(task) or not any(task.sizes) or (discrete := _discrete(task)) is None:
        return None
    return _within_reach(lambda edge: regions(Landscape(task, edge, discrete)))


def _discrete(task: Task) -> tuple[str, ...] | None:
    """The variables whose ends count as jumps, or `None` if there are no gaps of any kind."""
    if task.features is None:
        return None
    discrete = task.features.discrete(task.variables)
    return discrete if discrete or task.gaps(task.variables) is not None else None


def _within_reach(search: Callable[[float], Result]) -> Result:
    try:
        return search(_EDGES[0])
    except ConvergenceError:
        return search(_EDGES[1])


def for_examples(task: Task) -> Task:
    """The task under the pilot's values of its context, which are the same for every block."""
    assert task.features is not None
    pilot = task.features.pilot  # It lacks the columns that only number a level's points.
    context = {name: pilot[name] for name in task.context if name in pilot}
    count = max(map(len, context.values()), default=1)
    return replace(task, context=context, count=count, seed=task.seed[:1], lenient=False, known={})


def _first_survey(edge: float, discrete: tuple[str, ...], pilot: Pilot) -> _Surveyed:
    task, rows = pilot.task, [pilot]
    if task.context:
        task = for_examples(task)
        rows = [pilot.of(task.rows(_FIRST))]
    elif not task.nested and task.survey_seed not in ((), task.seed):
        task = replace(task, seed=task.survey_seed)
        rows = [pilot.of(task)]
    first = Landscape(rows[0].task, edge, discrete, rows[0].posterior)
    layout = lay_out(first, np.random.default_rng(task.seed))
    if task.context:
        gaps = Landscape(task, edge, discrete).gaps(layout.probe[None, None])[:, 0]
        gaps = np.nan_to_num(gaps, posinf=0, neginf=0)
        own = gaps[:, (np.ptp(gaps, axis=0) / (np.abs(gaps).max(0) + 1e-300)).argmax()]
        rows = [
            pilot.of(task.rows(row)) for row in np.unique([own.argmin(), own.argmax()])[:, None]
        ]
    surveyed = _Surveyed(edge, discrete, layout, with_rays(first, layout))
    for row in rows:
        surveyed = surveyed.adding(row)
    return surveyed


def _looked_over(surveyed: _Surveyed, pilot: Pilot) -> Covered:
    task, layout, landscape = pilot.task, surveyed.layout, surveyed.landscape(pilot)
    # Probes need only the losses that a row can have and others cannot.
    if task.lenient and task.context.keys().isdisjoint(task.needs):
        return surveyed.covered(pilot, Planes(landscape, layout)) if surveyed.seeds else Covered()
    planes = Planes(landscape, surveyed.rays)
    assert surveyed.sets is not None
    beyond = Pieces(planes, surveyed.rays, len(layout.directions), surveyed.sets).beyond()
    covered = surveyed.covered(pilot, planes)
    if not beyond.chances.size:
        return covered
    u, logp = landscape.outcomes(beyond.scores)
    sure = beyond.close | (np.abs(landscape.plain(beyond.scores)).max(-1) < _UNROUNDED)
    ruined = (((u == -np.inf) & (logp > -np.inf)).any(-1) & sure).any(-1)
    if not task.context or (ruined.any() and not task.lenient):
        return covered._replace(ruined=ruined)
    # More surveys would do no better with what the first could not reach.
    surveys = 0 if surveyed.unseen else 1 if task.lenient else _MOST_SURVEYS
    missed = _missed(pilot, landscape, covered, beyond, (u, logp))
    hopeless = np.zeros(missed.shape[1], bool)
    for _ in range(surveys):
        if not (left := missed[:, ~hopeless].sum(-1)).any():
            break
        row = left.argmax(keepdims=True)
        surveyed = surveyed.adding(pilot.of(task.rows(row)))
        covered = surveyed.covered(pilot, planes)
        missed = _missed(pilot, landscape, covered, beyond, (u, logp))
        hopeless |= missed[row[0]] > 0
    return covered._replace(unseen=np.maximum(covered.unseen, missed.sum(-1)), ruined=ruined)


def _missed(
    pilot: Pilot, landscape: Landscape, covered: Covered, beyond: Beyond, found: tuple[Array, Array]
) -> Array:
    """What the region of each point may be worth, if a draw there would far outweigh its row."""
    proposal = covered.mixture or pilot.aimed
    rows, scale = pilot.tilted(proposal, _GLANCE)
    sizes, scores = landscape.influence(rows, *found), landscape.plain(beyond.scores)
    parts = covered.mixture.components if covered.mixture else filter(None, [pilot.aimed])
    frame = 0.0 if landscape.frame is None else landscape.frame.log_ratio(scores)
    density = np.zeros(sizes.shape)
    for part in parts:
        np.fmax(density, part.log_ratio(scores) - frame, out=density)
    worth = sizes + beyond.chances
    # So few points may miss a part of the mixture, and with it most of the row's size.
    reached = np.where(density + beyond.chances > -LOST / 2, worth, -np.inf).max(-1)
    size = np.logaddexp(np.log(np.minimum(scale, landscape.xi or np.inf)), reached)[:, None]
    lost = (sizes - density > size + LOST) & (worth > size + _SLIGHT)
    return np.where(lost, np.nan_to_num(np.exp(worth)), 0.0)


def to_lowest(pilot: Pilot, aimed: Component | None) -> tuple[Component, Covered]:
    """For a doubt that can put an atom on the worst point: a proposal there, and the worth of the
    rare regions that are left to the baseline's points."""
    task = pilot.task
    start = np.zeros((1, int(slots(task.sizes)[-1]))) if aimed is None else aimed.mean
    if (discrete := _discrete(task)) is None:
        return lowest(task, start, None), Covered()
    pieces = _within_reach(lambda edge: _pieces(Landscape(task, edge, discrete)))
    beyond, landscape = pieces.beyond(), pieces.planes.landscape
    proposal = lowest(
        task, start, lambda around: np.concatenate([beyond.scores, pieces.beyond(around).scores], 1)
    )
    if not beyond.close.any():
        return proposal, Covered()
    rows, chances = pilot.tilted(proposal, PILOT)[0], beyond.chances[:, beyond.close]
    found = landscape.outcomes(beyond.scores[:, beyond.close])
    worth = np.nan_to_num(np.exp(landscape.influence(rows, *found) + chances))
    unseen = np.where(chances < _RARE, worth, 0.0).sum(-1)
    return proposal, Covered(unseen=unseen, ruined=(found[0] == -np.inf).any((1, 2)))


def _pieces(landscape: Landscape) -> Pieces:
    first, rng = landscape.rows(_FIRST), np.random.default_rng(landscape.task.seed)
    layout = lay_out(first, rng)
    rays, planes = with_rays(first, layout), Planes(first, layout)

    def alike(points: Array) -> Array:
        return np.zeros(len(points))

    sets = across_planes(planes, layout, layout.off_origin, alike, rng)
    return Pieces(Planes(landscape, rays), rays, len(layout.directions), sets)
