"""One level's points with the next level's inside each of them, as one layer's points."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from knightian.backend import Array, Numbers
from knightian.integration.points import Points
from knightian.integration.steps import Step, halves_name, place_name


def contexts(columns: Mapping[str, Array], rows: int, width: int) -> dict[str, Array]:
    """Columns of the shape (rows, points), with each point as a row."""
    return {
        name: (a if a.shape[:2] == (1, 1) else _full(a, (rows, width))).reshape(-1, *a.shape[2:])
        for name, a in columns.items()
    }


def _full(array: Array, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(array, shape + array.shape[len(shape) :])


def joined(outer: Points, inner: Points, rows: int) -> Points:
    """`inner` has a row for each of the `rows` × points of `outer`, or one for them all."""
    before, after = outer.logp.shape[1], inner.logp.shape[1]

    def flat(array: Array) -> Array:
        if array.shape[1:3] == (1, 1):
            return array[:, 0]
        return _full(array, (len(array), before, after)).reshape(len(array), -1, *array.shape[3:])

    def by_point(array: Numbers) -> Array:
        array = np.atleast_1d(array)
        return array.reshape(*((rows, before) if len(array) > 1 else (1, 1)), *array.shape[1:])

    def outside(array: Array) -> Array:
        return flat(array[:, :, None])

    def inside(array: Array) -> Array:
        return flat(by_point(array))

    weights = np.exp(outer.logp) if outer.importance is None else outer.importance
    live, replicate = outer.logp > -np.inf, None
    if outer.replicate is not None:
        replicate = outer.replicate.repeat(after)
    elif inner.replicate is not None:
        replicate = np.tile(inner.replicate, before)
    ruined = outer.values[:1] == -np.inf if outer.values.size else np.zeros((1, 1), bool)
    if inner.values.size:
        ruined = ruined | ((by_point(inner.values[0]) == -np.inf) & live).any(-1)
    importance = None
    if outer.importance is not None or inner.importance is not None:
        own = np.exp(inner.logp) if inner.importance is None else inner.importance
        importance = outside(weights) * inside(own)
    return Points(
        {name: outside(a) for name, a in outer.columns.items()}
        | {name: inside(a) for name, a in inner.columns.items()},
        outside(outer.logp) + inside(inner.logp),
        outer.log_mass,
        [(outside(index), chains) for index, chains in outer.draws]
        + [(inside(index), chains) for index, chains in inner.draws],
        replicate,
        outer.error
        + np.where(live, weights * by_point(inner.error), 0.0).sum(-1) / weights.sum(-1),
        np.where(ruined, -np.inf, 0.0),
        ruin=outer.ruin or inner.ruin,
        importance=importance,
        proposals=outer.proposals + inner.proposals,
    )


def marked(
    points: Points, step: Step, own: Points | None = None, outermost: bool = False
) -> Points:
    """The points so far, numbered for this step's level, and split into two halves of its sample.

    `own` are the step's own points, unless it is the layer's first. Nothing is tilted outside the
    `outermost` step of all, so its noise causes no bias and it is not halved unless it is
    estimated.
    """
    width, own = points.logp.shape[1], own or points
    columns = points.columns | {
        place_name(step.layer, step.level): np.arange(width, dtype=np.int32)[None]
    }
    index: Array | None
    if own.replicate is not None:
        index = np.tile(own.replicate, width // len(own.replicate))[None]
    else:
        index = points.draws[-len(own.draws)][0] if own.draws else None
    if index is not None and not (outermost and step.closed):
        before = columns.get(name := halves_name(step.layer, step.deep), index % 2)
        columns[name] = np.where(before == index % 2, before, -1).astype(np.int8)
    return replace(points, columns=columns)
