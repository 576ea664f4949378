"""The mixed-integer program of an outer approximation: planes above a program's functions."""

from typing import Any, NamedTuple

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.solvers.constrained.interior import Reached
from knightian.solvers.constrained.program import Program, Rows

# The work of all the programs: nodes times entries, as in `cutting`.
_WORK, _NODE_ENTRIES, _ROOT_NODES = 1e8, 500, 150
# Of a curved constraint's rows, this many of the tightest give planes in each round.
_MOST_PLANES = 200


class Switched(NamedTuple):
    """Rows `matrix·z + switches·b ≥ least`, in some more unknowns b that are 0 or 1."""

    matrix: Any
    switches: Any
    least: Array


class Master:
    """The planes so far."""

    def __init__(self, program: Program, relaxed: Reached, work: float = _WORK) -> None:
        self.program, self.origin, self.work = program, relaxed, work
        self.blocks: list[tuple[Any, Array, Array, float]] = []
        z, sets = relaxed.z, program.sets
        self._add(sets.matrix, sets.bound, sets.equal)
        for part in (own for own in program.limits if own.affine):
            rows = part.at(z, 0.0)
            self._add(rows.jacobian(), rows.jacobian() @ z - rows.values, part.flat(part.equal))
        self.planes(relaxed, True)

    def _add(self, matrix: Any, least: Array, equal: Array | bool, utility: float = 0.0) -> None:
        from scipy import sparse

        least = np.asarray(least, float)
        self.blocks.append(
            (sparse.csr_array(matrix), least, np.where(equal, least, np.inf), utility)
        )

    def planes(self, at: Reached, first: bool = False) -> None:
        parts = self.program.utility, *self.program.limits
        for part, rows in zip(parts, at.rows, strict=False):
            utility = part is self.program.utility
            if not part.affine or (utility and first):
                tight = np.argsort(rows.values)[: max(_MOST_PLANES, len(at.z))]
                matrix = rows.jacobian()[tight]
                self._add(matrix, matrix @ at.centre - _heights(rows)[tight], False, -1.0 * utility)

    def best(self, reach: Array, timed: bool, more: Switched | None = None) -> linear.Outcome:
        """Its unknowns are the actions, the utility, and then any switches."""
        from scipy import sparse

        program, z = self.program, self.origin.z
        none = sparse.csr_array((0, len(z))), sparse.csr_array((0, 0)), np.zeros(0)
        rows, switches, least = more or none
        matrices, lower, upper, utility = zip(*self.blocks, strict=True)
        last = sparse.csr_array(np.repeat(utility, [len(own) for own in lower])[:, None])
        matrix = sparse.block_array([[sparse.vstack(matrices), last, None], [rows, None, switches]])
        node, off = matrix.nnz + _NODE_ENTRIES, np.zeros(switches.shape[1])
        found = linear.minimise(
            np.r_[np.zeros(len(z)), -1, off],
            matrix,
            np.concatenate([*lower, least]),
            np.concatenate([*upper, least + np.inf]),
            np.r_[np.maximum(program.low, z - reach), -np.inf, off],
            np.r_[np.minimum(program.high, z + reach), np.inf, off + 1],
            np.r_[program.whole, False, off == 0],
            most=int(max(self.work, 0) / node) + _ROOT_NODES,
            seconds=program.progress.seconds_left if timed else None,
        )
        self.work -= (found.work + _ROOT_NODES) * node
        return found


def _heights(rows: Rows) -> Array:
    """A single row's plane is lifted over its rounding. That of many is too small to matter."""
    return np.array([rows.ceiling(np.ones(1))]) if len(rows.values) == 1 else rows.values
