"""One pass for V and its slope, in tiles that stay in the processor's cache.

Each tile is read from memory once: the utility, the tilt and the slope all follow while it is at
hand. It also hands back a sample of its scenarios, from which the curvature is found if it is
needed. Scenarios that weigh heavily in that curvature are always in the sample.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import EMPTY, Array, Numbers
from knightian.doubts import Composition, Doubt, Operator, Rows
from knightian.objective.passes import GOLDEN, charge, tilt
from knightian.trace.derivatives import Tape, Widths
from knightian.trace.jacobians import finite
from knightian.trace.utility import Utility

# The numbers in a tile's largest temporary, and in its data. Smaller tiles spend their time in
# Python, and larger ones leave the cache.
_TEMPORARY, _DATA = 2**17, 2**20
# So many samples that every scenario of any weight is one.
EVERY = 1e300

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Strip(NamedTuple):
    """Some whole rows of scenarios, cut into tiles along the row if it is long."""

    rows: slice
    logp: Array
    tiles: list[tuple[slice, list[Array]]]
    # Its copy on a GPU, once that is made.
    resident: list[Any]


class Request(NamedTuple):
    """Attributes:
    samples: about how many scenarios to keep in all. With none, only the value is wanted.
    doubt: if given, each row's value is also wanted with this doubt's true penalty.
    bends: whether the curvature may be wanted.
    """

    utility: Utility
    action: Array
    widths: Widths | None
    operator: Operator
    samples: float = 0
    doubt: Doubt | None = None
    bends: bool = True
    compiled: bool = False


class Sample(NamedTuple):
    """Scenarios with their weight and their tilt's curvature, over their chance of being kept."""

    row: Array
    weight: Array
    curvature: Array
    leaves: list[Array]


class Summary(NamedTuple):
    """What each row adds.

    Attributes:
        least_xi: the ξ of the tilt.
        diagonal: the curvature of the kinks in single coordinates, which needs no sample.
        centres, corrections: the mean slope under the tilt's curvature, and the rest of that
            curvature as factors and vectors.
        gram: for a tilt with levels, its whole curvature, summed over the rows by their importance.
    """

    risks: Array
    least_xi: Array
    slopes: Array = EMPTY
    diagonal: Array | None = None
    centres: Array = EMPTY
    corrections: tuple[tuple[Array, Array], ...] = ()
    samples: tuple[Sample, ...] = ()
    ceilings: Array = EMPTY
    gram: Numbers = 0.0


def tile_size(utility: Utility, leaves: Sequence[Array], axis: int) -> int:
    """The scenarios in a tile, from the nodes that vary along this axis."""
    varying = {node for node, a in zip(utility.leaves, leaves, strict=True) if a.shape[axis] > 1}
    data = sum(node.size for node in varying)
    for node in utility.steps:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    widest = max((node.size for node in utility.steps if node in varying), default=1)
    return max(min(_TEMPORARY // widest, _DATA // max(data, 1)), 1)


def even_parts(length: int, most: int) -> list[slice]:
    """An even number of them, so that two cores finish together."""
    count = -(-length // most)
    count = min(count + count % 2 * (count > 1), length)
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def cut(array: Array, rows: slice, points: slice) -> Array:
    return array[
        rows if len(array) > 1 else slice(None), points if array.shape[1] > 1 else slice(None)
    ]


def strips(
    utility: Utility, leaves: Sequence[Array], logp: Array, count: int, tiled: bool
) -> list[Strip]:
    if not tiled:
        return [Strip(slice(0, count), logp, [(slice(0, logp.shape[1]), list(leaves))], [])]
    width, size, whole = logp.shape[1], tile_size(utility, leaves, 1), slice(None)
    most = min(max(size // width, 1), tile_size(utility, leaves, 0))
    return [
        Strip(
            rows,
            cut(logp, rows, whole),
            [(own, [cut(a, rows, own) for a in leaves]) for own in even_parts(width, size)],
            [],
        )
        for rows in even_parts(count, most)
    ]


def sweep(strip: Strip, request: Request, importance: Array, mapper: Mapper = map) -> Summary:
    """`importance` is about what weight each of the strip's rows has in the layer above."""
    utility, action, widths, operator = request[:4]
    count = strip.rows.stop - strip.rows.start
    taped = partial(Tape, utility, action[None, None], widths=widths, kept=bool(request.samples))
    tapes = list(mapper(taped, [leaves for _, leaves in strip.tiles]))
    places = [points for points, _ in strip.tiles]
    parts = [tape.u for tape in tapes]
    for i, own in enumerate(places):
        if parts[i].shape != (shape := (count, own.stop - own.start)):
            parts[i] = np.broadcast_to(parts[i], shape)
    u = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
    rows = tilt(operator, u, strip.logp)
    risks, least_xi = rows.value[:, 0], rows.xi[:, 0]
    if not request.samples or not np.isfinite(risks).all():
        return Summary(risks, least_xi)

    def total(method: Callable[[Tape, Array], Array], weights: Array) -> Array:
        if len(tapes) == 1:
            return method(tapes[0], weights)
        each = mapper(lambda i: method(tapes[i], weights[:, places[i]]), range(len(tapes)))
        return reduce(np.add, each)

    if utility.aligned_kinks and request.samples < EVERY and request.bends:
        slopes, diagonal = total(Tape.slopes_and_diagonal, rows.weights)
    else:
        slopes, diagonal = total(Tape.slopes, rows.weights), None
    curvature, centres, corrections = None, slopes, ()
    samples: tuple[Sample, ...] = ()
    gram: Numbers = 0.0
    if request.bends:
        if isinstance(operator.kernel, Composition):
            each = _each_slope(tapes, places, count, utility.size)
            gram = operator.kernel.gram(u, strip.logp, operator.floor, each, importance)
            # The sample is then for the utility's own curvature alone.
            rows = rows._replace(xi=rows.xi + np.inf)
        elif not operator.is_exponential and u.shape[1] > 1:
            curvature, centres, corrections = _curvature(
                operator, rows, u, strip.logp, slopes, total
            )
        chance = _scores(tapes, rows, curvature) * (request.samples * importance)[:, None]
        samples = tuple(
            _sample(strip.rows.start, tile, chance, rows, curvature) for tile in strip.tiles
        )
    ceilings = EMPTY
    if request.doubt is not None:
        ceilings = charge(request.doubt, operator, u, rows.weights, strip.logp) + total(
            Tape.slack, rows.weights
        )
    return Summary(risks, least_xi, slopes, diagonal, centres, corrections, samples, ceilings, gram)


def _each_slope(tapes: Sequence[Tape], places: Sequence[slice], count: int, size: int) -> Array:
    """A row for each scenario."""
    parts = [
        np.broadcast_to(
            finite(tape.slopes(np.ones((1, 1)), True)), (count, own.stop - own.start, size)
        )
        for tape, own in zip(tapes, places, strict=True)
    ]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, 1)).reshape(-1, size)


def _curvature(
    operator: Operator, rows: Rows, u: Array, logp: Array, slopes: Array, total: Any
) -> tuple[Any, Array, Any]:
    """The tilt's curvature, about the centre at which its first correction vanishes."""
    diagonal, corrections = operator.curvature(rows, u, logp)
    vectors = [total(Tape.slopes, vector) for _, vector in corrections]
    centres = vectors[0] if vectors else slopes
    rest = zip(corrections[1:], vectors[1:], strict=True)
    return (
        diagonal,
        centres,
        tuple((c[:, 0], v - e.sum(-1)[:, None] * centres) for (c, e), v in rest),
    )


def _scores(tapes: Sequence[Tape], rows: Rows, curvature: Array | None) -> Array:
    """Each scenario's share of its row's weight, plus its shares of what bends sharply."""
    sharp = [] if curvature is None else [curvature]
    for own in zip(*(tape.sharpness() for tape in tapes), strict=True):
        sharp.append(rows.weights * (own[0] if len(own) == 1 else np.concatenate(own, 1)))
    scores = rows.weights
    for each in sharp:
        scores = scores + each * (1 / (each.sum(-1, keepdims=True) + 1e-300))
    return scores


@cache
def _thresholds(bits: int) -> Array:
    """Evenly spread numbers in (0, 1), which sample better than random ones and need no seed."""
    return np.arange(1, 2**bits + 1) * GOLDEN % 1


def _sample(
    first: int, tile: tuple[slice, list[Array]], chance: Array, rows: Rows, curvature: Array | None
) -> Sample:
    """Poisson sampling, with Horvitz and Thompson's weights. An exponential tilt's `curvature`
    follows from its weights."""
    points, leaves = tile
    chance = chance[:, points]
    thresholds = _thresholds(chance.size.bit_length())[: chance.size].reshape(chance.shape)
    row, place = np.divmod((chance > thresholds).ravel().nonzero()[0], chance.shape[1])
    factor = 1 / np.minimum(chance[row, place], 1)
    kept = [a[row if len(a) > 1 else 0 * row, place if a.shape[1] > 1 else 0] for a in leaves]
    weights = rows.weights[:, points][row, place] * factor
    own = (
        weights / rows.xi[row, 0]
        if curvature is None
        else curvature[:, points][row, place] * factor
    )
    return Sample(first + row, weights, own, kept)
