"""The mixture that covers a sampled layer's modes and rare events in every row."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from knightian.doubts import Rows
from knightian.errors import ConvergenceError
from knightian.integration.census import take_census
from knightian.integration.landscape import Landscape, Layout, Planes, lay_out
from knightian.integration.mixture import Component, Mixture, mixed
from knightian.integration.points import Task
from knightian.integration.seeds import Seed, grown
from knightian.integration.survey import Found, Survey

# For a task of one row: the normal that follows its worst case, and the tilt and scale on that.
Pilot: TypeAlias = Callable[[Task], tuple[Component, Rows, float]]

# How far out the scores go: to where chances underflow, or else to where all quantiles hold.
_EDGES = (36.0, 8.0)
# Of up to this many examples of θ, up to this many are surveyed.
_MOST_EXAMPLES, _MOST_ROWS = 512, 6
# They are compared on each side of each cut, and at so many random scores with so wide a spread.
# A row is unlike the others if its loss at one of those is this many times theirs.
_BESIDE, _PROBES, _WIDE, _UNLIKE = np.array([-1, -1e-8, 1e-8, 1]), 32, 3.0, 8


class Cover(NamedTuple):
    """What the survey found. See `Found`."""

    edge: float
    discrete: tuple[str, ...]
    layout: Layout
    found: Found

    def mixture(self, task: Task, aimed: Component | None) -> Mixture:
        planes = Planes(Landscape(task, self.edge, self.discrete), self.layout)
        mean = np.zeros((1, len(self.layout.probe))) if aimed is None else aimed.mean
        return mixed(
            [grown(seed, planes, mean) for seed in self.found.seeds], self.found.worth, aimed
        )


def cover(task: Task, pilot: Pilot) -> Cover | None:
    """The survey of a layer, or `None` if its graphs show nothing to look for."""
    features = task.features
    if features is None:
        return None
    discrete = features.discrete(task.variables)
    if task.gaps(task.variables) is None and not discrete:
        return None
    # The rows that are surveyed are the same for every block, so that one survey serves them all.
    if task.layer not in features.memo:
        features.memo[task.layer] = _surveyed(task, discrete, pilot)
    found: Cover = features.memo[task.layer]
    return found


def _surveyed(task: Task, discrete: tuple[str, ...], pilot: Pilot) -> Cover:
    try:
        return _within(_EDGES[0], task, discrete, pilot)
    except ConvergenceError:
        return _within(_EDGES[1], task, discrete, pilot)


def _within(edge: float, task: Task, discrete: tuple[str, ...], pilot: Pilot) -> Cover:
    if task.context:
        task = _for_examples(task)
    rng = np.random.default_rng(task.seed)
    layout = lay_out(Landscape(task.rows(np.zeros(1, np.intp)), edge, discrete), rng)
    rows = _telling(Landscape(task, edge, discrete), layout, rng) if task.count > 1 else [0]
    seeds: dict[object, tuple[Seed, float]] = {}
    unseen, aims = 0.0, False
    for row in rows:
        one = task.rows(np.array([row])) if task.context else task
        found = Survey(Landscape(one, edge, discrete), layout, *pilot(one)).found()
        unseen, aims = max(unseen, found.unseen), aims or found.aims
        for seed, worth in zip(found.seeds, found.worth, strict=True):
            fixed = set(seed.free) | {pin.family for pin in seed.pins}
            sides = [
                x > 0
                for j, x in enumerate(layout.directions @ seed.point)
                if j not in fixed and not layout.sharp[j]
            ]
            key = (frozenset(seed.pins), seed.free, *sides) if seed.normal is None else object()
            if worth > seeds.get(key, (seed, 0.0))[1]:
                seeds[key] = seed, worth
    kept = list(seeds.values())
    found = Found([seed for seed, _ in kept], [worth for _, worth in kept], unseen, aims)
    return Cover(edge, discrete, layout, found)


def _for_examples(task: Task) -> Task:
    """The likelihood under examples of θ, among which each of a few hundred models has its turn."""
    assert task.features is not None
    problem, columns = task.features.problem, task.features.pilot
    widest = max(task.features.widths[variable] for variable in problem.layers.prior)
    if widest > (count := max(map(len, columns.values()))):
        columns = take_census(problem, count := min(widest, _MOST_EXAMPLES)).pilot
    context = {name: columns[name] for v in problem.layers.prior for name in v.names}
    return replace(task, context=context, count=count, seed=task.seed[:1], lenient=False, known={})


def _telling(landscape: Landscape, layout: Layout, rng: np.random.Generator) -> list[int]:
    """The rows to survey: the two that differ most in a gap, and any that has a loss which those
    before it do not."""
    gaps = np.nan_to_num(landscape.gaps(layout.probe[None, None])[:, 0], posinf=0, neginf=0)
    own = gaps[:, (np.ptp(gaps, axis=0) / (np.abs(gaps).max(0) + 1e-300)).argmax()]
    rows: list[int] = np.unique([own.argmin(), own.argmax()]).tolist()
    planes, count = Planes(landscape, layout), landscape.task.count
    random = np.vstack(
        [0 * layout.probe, _WIDE * rng.standard_normal((_PROBES, len(layout.probe)))]
    )
    points = [np.broadcast_to(random, (count, *random.shape))]
    for family in range(len(layout.directions)):
        cuts = np.nan_to_num(planes.edges(family)[:, 1:-1], posinf=0)
        places = (cuts[..., None] + _BESIDE).reshape(count, -1, 1)
        points.append(places * planes.directions[:, family, None])
    u, logp = landscape.utilities(np.concatenate(points, 1))
    u = np.vecdot(u, np.exp(logp))
    losses = np.abs(u - u[:, :1])
    usual = np.median(losses[:, : len(random)], -1, keepdims=True)
    while len(rows) < _MOST_ROWS:
        excess = (losses - _UNLIKE * (losses[rows].max(0) + usual)).max(-1)
        if not excess.max() > 0:
            break
        rows.append(int(excess.argmax()))
    return rows
