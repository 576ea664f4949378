"""Newton's equations, built up from their parts. A large system is sparse but for a few vectors."""

from typing import Any

import numpy as np

from knightian.backend import Array

# Up to this many unknowns, a dense factorisation is the quicker.
MOST_DENSE = 400
# Shares of each unknown's own curvature that are added in turn, until the step leads uphill.
_LIFTS = 0.0, *10.0 ** np.arange(-14, 9, 1.0)
# A row whose share of a sum of squares is below this changes no digit of it.
_NEGLIGIBLE = 1e-17


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class System:
    """Minus the merit's Hessian. The unknowns that many scenarios share come last, so that
    eliminating them in order fills in nothing."""

    def __init__(self, diagonal: Array) -> None:
        self.size, self.diagonal = len(diagonal), diagonal
        self.parts: list[Any] = []
        self.border: list[tuple[Array, Any]] = []

    def add(self, matrix: Any) -> None:
        self.parts.append(dense(matrix) if self.size <= MOST_DENSE else matrix)

    def add_squares(self, factors: Array, rows: Any) -> None:
        """Σ factor·row·rowᵀ, for rows that are sparse if the system is."""
        if isinstance(rows, np.ndarray):
            felt = np.abs(factors) > _NEGLIGIBLE * np.abs(factors).max(initial=0)
            if len(felt) > MOST_DENSE and felt.mean() < 0.5:
                factors, rows = factors[felt], rows[felt]
        self.add(rows.T @ (rows * factors[:, None]))

    def add_vectors(self, factors: Array, rows: Any) -> None:
        """The same for rows that may be full."""
        if self.size <= MOST_DENSE:
            self.add_squares(factors, rows)
        elif (kept := np.flatnonzero(np.abs(factors) > np.finfo(float).tiny ** 0.5)).size:
            self.border.append((factors[kept], rows[kept]))

    def solve(self, slope: Array, free: Array, least: Array) -> Array:
        """The step in the `free` unknowns. `least` is a curvature of the right size for each."""
        step = np.zeros(self.size)
        if free.any():
            solver = self._dense if self.size <= MOST_DENSE else self._sparse
            step[free] = solver(slope[free], np.flatnonzero(free), least[free])
        return step

    def _dense(self, slope: Array, free: Array, least: Array) -> Array:
        from scipy.linalg.lapack import dposv

        matrix = sum(self.parts, np.diag(self.diagonal))
        matrix = matrix if len(free) == self.size else matrix[np.ix_(free, free)]
        units = np.maximum(np.abs(np.diag(matrix)), least) ** -0.5
        matrix = matrix * units * units[:, None]
        for lift in _LIFTS:
            _, step, failed = dposv(matrix + lift * np.eye(len(free)), slope * units)
            if not failed and np.isfinite(step).all():
                return step * units
        return np.zeros(len(free))

    def _sparse(self, slope: Array, free: Array, least: Array) -> Array:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        matrix = sum(map(sparse.csr_array, self.parts), sparse.diags_array(self.diagonal).tocsr())
        matrix = matrix if len(free) == self.size else matrix[free][:, free]
        own = np.maximum(np.abs(matrix.diagonal()), least)
        if self.border:
            # Each vector has an unknown of its own. Those that add curvature go first.
            factors = np.concatenate([factors for factors, _ in self.border])
            order = np.argsort(factors < 0, kind="stable")
            rows = sparse.vstack([sparse.csr_array(r) for _, r in self.border], "csr")
            rows, corner = rows[order][:, free], sparse.diags_array(-1 / factors[order])
            matrix = sparse.block_array([[matrix, rows.T], [rows, corner]])
        extra = np.zeros(matrix.shape[0] - len(free))
        for lift in _LIFTS[::2]:
            lifted = sparse.csc_array(matrix + sparse.diags_array(np.r_[lift * own, extra]))
            try:
                factored = splu(lifted, "NATURAL", 0.0, options={"SymmetricMode": True})
            except RuntimeError:  # It is singular.
                continue
            step = factored.solve(np.r_[slope, extra])[: len(free)]
            if np.isfinite(step).all() and step @ slope >= 0:
                return step
        return np.zeros(len(free))
