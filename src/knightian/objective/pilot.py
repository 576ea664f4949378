"""A few scenarios on which the utility shows its own scales, so that no step rests on a bound."""

from collections.abc import Sequence

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block
from knightian.objective import passes
from knightian.objective.objective import Objective
from knightian.objective.reading import fixed_values
from knightian.trace.contraction import product
from knightian.trace.derivatives import Tape, Widths
from knightian.trace.utility import Utility

# Enough scenarios to tell a scale to within a tenth.
_SCENARIOS = 128
# They come from this many blocks at most, each of which may have to be built.
_BLOCKS = 2
# The decades along which a start is sought, on each side of the middle of the actions.
_DECADES = 16.0
# Rounding a kink may move the utility by this many times what it was meant to.
_LEEWAY = 30
# As shares of the largest utility, a spread and a rise below these are rounding. A fall must be so
# many times the second for its chord to have three digits.
_FLAT, _NOISE, _FELT = 1e-13, 1e-12, 1e3
# A middle within this share of the smallest action is the same point, and gives no line.
_SAME = 1e-9
# A start with this share of the best rise will do. Only its size matters.
_NEARLY_BEST = 0.99
# The line has bent where its chord has changed by this share, which is far above that rounding.
_BENT = 0.05


class Pilot:
    def __init__(self, objective: Objective, utility: Utility, count: int = _SCENARIOS) -> None:
        plan, prior = objective.plan, np.exp(objective.plan.prior.logp)
        self.utility, self.space, self.doubts = utility, objective.space, objective.doubts
        blocks = np.unique([plan.block_of(row) for row in passes.resample(prior, _BLOCKS)]).tolist()
        parts = objective.workers.over(
            plan,
            _drawn,
            utility,
            count // len(blocks),
            each=lambda rows: (prior[rows],),
            only=blocks,
            parallel=False,
        )
        self.weights = np.concatenate([weights for weights, _ in parts])[None]
        self.weights /= self.weights.sum()
        self.leaves = [
            np.concatenate(own)[None] for own in zip(*(a for _, a in parts), strict=True)
        ]

    def _utilities(self, actions: Array, widths: Widths | None = None) -> Array:
        u = Tape(self.utility, actions[:, None], self.leaves, widths).u
        return np.broadcast_to(u, (len(actions), self.weights.size))

    def spread(self, action: Array) -> float:
        """The utility's mean deviation, and 0 where that is only rounding."""
        u = self._utilities(action[None])[0]
        u = np.where(np.isfinite(u), u, np.median(u))
        spread = float(self.weights[0] @ np.abs(u - self.weights[0] @ u))
        return spread if _FLAT * np.abs(u).max() < spread < np.inf else 0.0

    def start(self) -> Array:
        """A point of the right size, on the line from the smallest action through the middle one.

        It is the best there, or else where the value along that line bends.
        """
        space = self.space
        small = space.repair(np.zeros(space.size), whole=False)
        direction = space.centre - small
        if not (np.abs(direction) > _SAME * np.abs(small)).any():
            return space.centre
        open_ended = np.isinf(np.where(direction > 0, space.high, space.low)) & (direction != 0)
        shares = 10 ** np.arange(-_DECADES, 1 + _DECADES * open_ended.any())
        sizes = np.where(open_ended, shares[:, None], np.minimum(shares[:, None], 1))
        points = np.vstack([small, small + sizes * direction])
        values = self._values(u := self._utilities(points))
        values = np.where(np.isfinite(values) & space.feasible(points), values, -np.inf)
        rises, noise = values[1:] - values[0], _NOISE * np.abs(u[0]).max()
        if values[0] == -np.inf or rises.max() > noise:
            best = int(values[1:].argmax())
            # Where the value only creeps up, the first point that is all but as good will do.
            best = (
                int(np.argmax(rises >= _NEARLY_BEST * rises.max())) if values[0] > -np.inf else best
            )
            unending = best == len(shares) - 1 and open_ended.any()
            return space.centre if unending or values[1 + best] == -np.inf else points[1 + best]
        felt = np.flatnonzero((rises < -_FELT * noise) & (rises > -np.inf))
        if not len(felt):
            return space.centre
        chords = rises[felt] / shares[felt]
        bent = np.flatnonzero(chords < (1 + _BENT) * chords[0])
        if not len(bent):  # The worst scenario may see a straight line where the others do not.
            chords = (u[1:] - u[0])[felt] @ self.weights[0] / shares[felt]
            bent = np.flatnonzero(chords < chords[0] - _BENT * abs(chords[0]))
        return points[1 + felt[bent[0] if len(bent) else np.abs(np.log(shares[felt])).argmin()]]

    def prefers(self, action: Array, other: Array) -> bool:
        """Whether the first action does at least as well here, or within a spread of it."""
        own, rival = self._values(self._utilities(np.array([action, other])))
        return bool(own >= rival - self.spread(other))

    def _values(self, u: Array) -> Array:
        """Under the harsher doubt, with the scenarios as one layer."""
        logp = np.log(self.weights)
        return np.min([passes.tilt(d.lead.operator(), u, logp).value[:, 0] for d in self.doubts], 0)

    def scales(self, action: Array, unit: float) -> tuple[Array, Widths]:
        """How fast the utility can change along each coordinate, and the width of each kink that
        one unit of utility buys."""
        exact = dict.fromkeys(self.utility.kinks, np.zeros(()))
        tape = Tape(self.utility, action[None, None], self.leaves, exact)
        adjoints, widths = tape.adjoints(np.ones((1, 1)), apart=True, open_kinks=True), {}
        for node, corner in tape.corners.items():
            # A kink that the utility does not feel here goes by how far away it is.
            pull, far = self._mean(product(adjoints[node])), self._mean(corner.gap).mean()
            own = np.where(pull > 0, 1 / pull / np.sqrt(node.size), (far or 1.0) / unit)
            widths[node] = np.broadcast_to(own, node.shape)
        plain = self._utilities(action[None])
        for _ in range(int(_DECADES) if widths else 0):
            trial = {node: (unit / _LEEWAY * own)[None, None] for node, own in widths.items()}
            moved = np.abs(self._utilities(action[None], trial) - plain)
            if np.where(np.isfinite(plain), moved, 0).mean() <= unit:
                break
            widths = {node: own / 10 for node, own in widths.items()}
        slopes = tape.slopes(np.ones((1, 1)), apart=True)
        return np.broadcast_to(self._mean(slopes), self.space.size), widths

    def _mean(self, values: Array) -> Array:
        sizes = np.nan_to_num(np.abs(values[0]), posinf=0)
        return np.tensordot(self.weights[0], sizes, 1) if len(sizes) > 1 else sizes[0]


def _drawn(
    block: Block, utility: Utility, count: int, prior: Array
) -> tuple[Array, Sequence[Array]]:
    """Weights and data for scenarios that are spread evenly through the baseline."""
    rows, logp = passes.resample(prior, count), block.points.logp
    shares = (np.arange(count) * passes.GOLDEN + 0.5) % 1
    if len(logp) == 1:
        places = np.searchsorted(np.cumsum(np.exp(logp[0])), shares)
    else:
        places = (np.cumsum(np.exp(logp[rows]), -1) < shares[:, None]).sum(-1)
    flat = rows * block.shape[1] + np.minimum(places, block.shape[1] - 1)
    chosen, counts = np.unique(flat, return_counts=True)
    rows, places = np.divmod(chosen, block.shape[1])
    leaves = fixed_values(block, utility.leaves, utility.elementwise)
    return 1.0 * counts, [a[rows % len(a), places % a.shape[1]] for a in leaves]
