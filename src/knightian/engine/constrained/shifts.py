"""What a fit's points miss of a constraint on a mean, as a shift of its bound in the next fit."""

from dataclasses import dataclass, field

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained.checks import Reading
from knightian.engine.constrained.expected import OnAverage
from knightian.solvers.constrained.measures import Quantile
from knightian.solvers.constrained.program import Part

# The rounds give up on a mean that stays this many errors short, and has not halved that in these
# many rounds.
_CLEARLY, _PATIENCE = 100.0, 4
# A row that is missed by up to so many errors is tightened by the miss and one such part of an
# error, so that noise does not break it again.
_NEAR_MISS, _CUSHION_PARTS = 3, 4
# A chance may be slack by this share of its tolerance, which leaves the rest for its integral.
_CHANCE_SLACK = 0.1
# A jump in a chance is placed to this share of its margin's spread.
_BRACKETED = 1e-6


@dataclass
class _Bracket:
    """The highest shift that has broken the constraint, and the lowest that has met it. Until both
    are known, each trial goes twice the `stride` of the last."""

    stride: float
    low: float = -np.inf
    high: float = np.inf

    def after(self, tried: float, met: bool) -> float:
        """The shift to try next."""
        self.low, self.high = (self.low, tried) if met else (tried, self.high)
        if self.high - self.low < np.inf:
            return self.low / 2 + self.high / 2
        self.stride *= 2
        return tried + (-self.stride if met else self.stride)


@dataclass
class Shift:
    """That of one row of a check.

    Attributes:
        cushion: a margin of safety.
        spread: that of a chance's margin.
        misses: by how much each round has clearly missed the bound.
        bracket: for a chance that jumps past its bound, and so is found by bisection.
    """

    check: OnAverage
    row: int
    missed: float = 0.0
    cushion: float = 0.0
    spread: float = 0.0
    misses: list[float] = field(default_factory=list)
    bracket: _Bracket | None = None

    @property
    def total(self) -> float:
        return self.missed + self.cushion

    def note(self, reading: Reading, shifted: bool) -> None:
        """A miss counts only if the bound was `shifted` for it."""
        short = self.check.shortfalls(reading)[self.row]
        clear = _CLEARLY * (reading.errors + reading.allowed)[self.row] < short < np.inf
        self.misses.append(float(short) if clear and shifted else 0.0)

    @property
    def stuck(self) -> bool:
        """Whether an adversary keeps the mean from its bound, wherever the points are moved."""
        if len(self.misses) <= _PATIENCE or (self.bracket and self.bracket.high < np.inf):
            return False
        return min(recent := self.misses[-_PATIENCE:]) > max(recent) / 2

    def carry(
        self, part: Part, z: Array, reading: Reading, binding: bool, frozen: bool, sharp: bool
    ) -> bool:
        """Carry what the points missed at z into the next fit. It returns whether the row is
        settled. `frozen` points no longer move, and a `sharp` chance is smoothed no less later."""
        check, row, measure = self.check, self.row, part.measure
        assert measure is not None
        true, slack = reading.levels[row], reading.levels[row] - check.bound[row]
        values, rate, tried = part.values(z)[0], 1.0, self.total
        met = not check.broken(reading)[row]
        allowed = _CHANCE_SLACK * check.is_chance * check.row_job(row).recipe.tolerance
        if isinstance(measure, Quantile):
            self.spread = measure.spread(values)
            if 0 < (level := check.level(row, true)) < 1 and measure.bandwidth:
                self.missed, rate = measure.reached(values, level, 0.0)
            off = abs(slack) > _CLEARLY * (reading.errors[row] + allowed) and (binding or not met)
            if self.bracket is not None or (frozen and off):
                own = self.bracket = self.bracket or _Bracket(measure.bandwidth)
                self.missed, self.cushion = own.after(tried, met), 0.0
                return met and own.high - own.low <= _BRACKETED * self.spread
            frozen |= sharp
        elif frozen:
            self.missed = measure.at(values, 0.0).value - true
        noise = reading.errors[row] + reading.allowed[row]
        if not met:
            if frozen and -slack <= _NEAR_MISS * noise and not check.equal[row]:
                self.cushion += (noise / _CUSHION_PARTS - slack) / rate
            return False
        return not binding or bool(slack - self.cushion * rate <= 2 * noise + allowed)
