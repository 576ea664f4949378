"""The best parameters that a search has met, kept so that it can be stopped at any moment."""

import time
from collections.abc import Hashable

import numpy as np

from knightian.backend import Array
from knightian.rules.policies import Policy

# Values compare only within one objective, so the best of each of the latest few is kept.
_KEPT = 4


class OutOfTime(BaseException):
    """The time limit has passed. It is no `Exception`, so that nothing on the way takes it for a
    fault of its own."""


class Progress:
    """Without `seconds`, nothing is kept and the clock is never read."""

    def __init__(self, seconds: float | None = None) -> None:
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self._best: dict[Hashable, tuple[float, Array]] = {}
        # The rule of the last fit, and the best that has been valued on points of its own.
        self.fitted: Policy | None = None
        self._valued: tuple[float, Policy | None] = -np.inf, None

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def check(self) -> None:
        if (left := self.seconds_left) is not None and left <= 0:
            raise OutOfTime

    def offer(self, objective: Hashable, value: float, params: Array) -> None:
        if self._deadline is not None and value > self._best.get(objective, (-np.inf,))[0]:
            self._best.pop(objective, None)
            self._best[objective] = value, np.array(params)

    def valued(self, value: float, policy: Policy) -> None:
        if self._deadline is not None and value > self._valued[0]:
            self._valued = value, policy

    @property
    def policies(self) -> list[Policy]:
        return list(dict.fromkeys(filter(None, [self.fitted, self._valued[1]])))

    def restart(self) -> None:
        self._best = {}

    def candidates(self, shape: tuple[int, ...]) -> list[Array]:
        return [params for _, params in self._best.values() if params.shape == shape][-_KEPT:]
