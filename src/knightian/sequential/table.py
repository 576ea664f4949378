"""The outcomes of many states and actions, kept so that they can be valued again as V changes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.errors import InputError
from knightian.model.marginals import pick
from knightian.sequential.grid import Place
from knightian.sequential.period import Outcomes, Period, Tilted

# The most outcomes that are kept, at about 30 bytes each.
MOST_KEPT = 2**27

# Where the next situations are.
Placing: TypeAlias = Callable[[Outcomes], Place]


class Later(Protocol):
    """V in the next period."""

    @property
    def values(self) -> Array: ...

    @property
    def landmarks(self) -> Mapping[int, Array]:
        """Where along each continuous axis it jumps, or ruin begins."""

    def at(self, place: Place) -> Array: ...


class OutcomeTable(NamedTuple):
    """As `Outcomes`. `place` is `None` in the last period."""

    u: Array
    logp: Array
    logb: Array
    place: Place | None
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, outcomes: Outcomes, placing: Placing) -> "OutcomeTable":
        place = placing(outcomes) if outcomes.after is not None else None
        return cls(outcomes.u, outcomes.logp, outcomes.logb, place, outcomes.shape)

    def take(self, rows: Array | slice) -> "OutcomeTable":
        if isinstance(rows, slice):
            count, own = rows.stop - rows.start, partial(pick, rows=rows)
        else:
            count, own = len(rows), partial(_taken, rows=rows)
        place = self.place and Place(own(self.place.node), list(map(own, self.place.shares)))
        return OutcomeTable(
            own(self.u), own(self.logp), own(self.logb), place, (count, *self.shape[1:])
        )

    def returns(self, model: Period, later: Later | None) -> Array:
        """u + β·V at each outcome."""
        if later is None or self.place is None or not model.discount:
            return self.u
        found = later.at(self.place)
        found *= model.discount
        return np.add(found, self.u, out=found if found.shape == self.shape else None)

    def tilted(self, model: Period, later: Later | None) -> Tilted:
        return model.tilt(self.returns(model, later), self.logp, self.logb, self.shape)

    def weighed(self, model: Period, later: Later | None) -> tuple[Array, Array]:
        """Each row's value, and the worst case's chance of each outcome, a block at a time."""
        values, weights = np.empty(self.shape[0]), np.empty(self.shape)
        for rows in model.blocks(len(values)):
            tilted = self.take(rows).tilted(model, later)
            values[rows], weights[rows] = tilted.value, tilted.weights
        return values, weights

    def matrix(self, columns: int, parts: Sequence[tuple[Array, Array]]) -> Any:
        """A sparse matrix with a row for each of these, from nodes and weights at each outcome."""
        from scipy import sparse

        nodes, weights = (
            own[0]
            if len(own) == 1 and own[0].shape == self.shape
            else np.stack([np.broadcast_to(x, self.shape) for x in own], -1)
            for own in zip(*parts, strict=True)
        )
        starts = np.arange(self.shape[0] + 1, dtype=np.int32) * (nodes.size // self.shape[0])
        return sparse.csr_array((weights.ravel(), nodes.ravel(), starts), (self.shape[0], columns))


def _taken(array: Array, rows: Array) -> Array:
    return array if len(array) == 1 else array.take(rows, 0)


def refuse_too_large(count: float, what: str, most: int = MOST_KEPT) -> None:
    if count > most:
        raise InputError(
            f"The problem is too large for memory: it has {count:,.0f} {what}, and the limit is "
            f"{most:,}. Use coarser units, tighter bounds or a continuous state."
        )


def tabled(
    model: Period, situations: Array, actions: Array, period: int, placing: Placing
) -> OutcomeTable:
    blocks = []
    for rows in model.blocks(len(situations)):
        blocks.append(
            OutcomeTable.of(model.outcomes(situations[rows], actions[rows], period), placing)
        )
        refuse_too_large(len(situations) * model.width, "outcomes over its states and actions")
    if len(blocks) == 1:
        return blocks[0]
    counts, width = [own.shape[0] for own in blocks], max(own.shape[2] for own in blocks)

    def joined(arrays: Sequence[Array], **padding: Any) -> Array:
        if arrays[0].ndim == 3:
            arrays = [
                _padded(a, b.shape[2], width, padding) for a, b in zip(arrays, blocks, strict=True)
            ]
        if len(arrays[0]) == 1 and all(np.array_equal(own, arrays[0]) for own in arrays):
            return arrays[0]
        rest = np.broadcast_shapes(*{own.shape[1:] for own in arrays})
        return np.concatenate(
            [np.broadcast_to(own, (n, *rest)) for own, n in zip(arrays, counts, strict=True)]
        )

    places = [own.place for own in blocks if own.place is not None]
    shares = [joined(own) for own in zip(*(place.shares for place in places), strict=True)]
    return OutcomeTable(
        joined([own.u for own in blocks]),
        joined([own.logp for own in blocks], mode="constant", constant_values=-np.inf),
        joined([own.logb for own in blocks]),
        Place(joined([place.node for place in places]), shares) if places else None,
        (len(situations), blocks[0].shape[1], width),
    )


def tabled_where(
    model: Period, situations: Array, actions: Array, period: int, placing: Placing, allowed: Array
) -> OutcomeTable:
    """The rows that are not `allowed` are ruined, and the user's functions never see them."""
    if allowed.all():
        return tabled(model, situations, actions, period, placing)
    if not allowed.any():
        after = None if model.is_last(period) else [own[:, None, None] for own in situations.T]
        sure, shape = np.zeros((1, 1, 1)), (len(situations), 1, 1)
        return OutcomeTable.of(Outcomes(sure - np.inf, sure, sure[0], after, {}, shape), placing)
    table = tabled(model, situations[allowed], actions[allowed], period, placing)
    table = table.take(np.maximum(np.cumsum(allowed) - 1, 0))
    return table._replace(u=np.where(allowed[:, None, None], table.u, -np.inf))


def _padded(array: Array, own: int, width: int, padding: dict[str, Any]) -> Array:
    if own == width or (array.shape[2] == 1 and not padding):
        return array
    return np.pad(array, ((0, 0), (0, 0), (0, width - own)), **(padding or {"mode": "edge"}))
