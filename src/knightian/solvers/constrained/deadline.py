"""A time limit that a search heeds only once it has a feasible answer."""

from knightian.objective.progress import Progress


class Deadline:
    """`met` says that some search has stopped for it."""

    def __init__(self, seconds: float | None) -> None:
        self._progress, self.met = Progress(seconds), False

    @property
    def seconds_left(self) -> float | None:
        return self._progress.seconds_left

    @property
    def expired(self) -> bool:
        left = self.seconds_left
        return left is not None and left <= 0

    def stops(self, feasible: bool) -> bool:
        """Whether a search should stop now."""
        self.met |= (stopping := feasible and self.expired)
        return stopping
