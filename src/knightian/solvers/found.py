"""What every solver returns."""

from collections.abc import Callable
from typing import NamedTuple

from knightian.backend import Array
from knightian.objective.objective import Objective


class Found(NamedTuple):
    """Attributes:
    bound: works out a proved bound on every rule's value, if there is one.
    saddle: where V has a corner at the answer, works out a rounded objective and its best point,
        whose worst case is the least favourable one.
    stalled: whether the search ran out of steps, or could not move, before it had converged.
    value: V at the answer, if the solver has it and another pass would be dear.
    rivals: the other peaks that a search has climbed, best first.
    """

    params: Array
    bound: Callable[[], float | None] = lambda: None
    saddle: Callable[[], tuple[Objective, Array]] | None = None
    stalled: bool = False
    value: float | None = None
    rivals: tuple[Array, ...] = ()
