"""x − β·P·x = r, for the transition matrix P of one policy and one worst case."""

from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array

# Up to this many states, a system is solved densely.
_DENSE = 300
# Sweeps are judged in runs of this many, and go on if they should be done within the second number.
_RUN, _MOST_SWEEPS = 3, 60
# BiCGSTAB has this many steps before the matrix is factorised.
_KRYLOV_STEPS = 100
# A matrix whose band has up to this many diagonals is factorised as a band.
_BAND = 128
# Above so many states, any other factorisation costs about as much as this many sweeps.
_SMALL, _SWEEPS_PER_FACTORISATION = 2**14, 5000
# No solve can beat rounding, and each must make some progress. A discount near 0 is taken as the
# last number, to have a logarithm.
_FINEST, _COARSEST, _LEAST_DISCOUNT = 1e-13, 0.3, 0.1
# The incomplete LU is nearly exact unless it outgrows the matrix so many times, so GMRES needs few
# restarts.
_DROPPED, _MOST_FILL, _RESTARTS = 1e-8, 20, 10


class Moves(NamedTuple):
    """P has the `rows` of the sparse `matrix`, which are in order if they are `None`."""

    matrix: Any
    rows: Array | None = None

    def __call__(self, x: Array) -> Array:
        product = self.matrix @ x
        return product if self.rows is None else product.take(self.rows)

    @property
    def whole(self) -> Any:
        return self.matrix if self.rows is None else self.matrix[self.rows]


class System:
    """Plain sweeps suit a chain that mixes fast, whose factors would fill in. Krylov's methods are
    next, and a factorisation suits the slowest. What has failed once is not tried again."""

    def __init__(self, discount: float, stochastic: bool) -> None:
        """P is `stochastic` if its rows are chances, so that sweeps are sure to converge."""
        self.discount, self._stochastic = discount, stochastic
        self._sweeps, self._krylov = stochastic, True

    def solve(self, moves: Moves, residual: Array, precision: float) -> Array:
        """x, until the residual is about this share of what it was."""
        size, unit = len(residual), np.abs(residual).max()
        if size <= _DENSE:
            return np.linalg.solve(np.eye(size) - self.discount * moves.whole.toarray(), residual)
        if not unit:
            return residual
        wanted, precision = residual / unit, float(np.clip(precision, _FINEST, _COARSEST))
        found = self._swept(moves, wanted, precision) if self._sweeps else None
        if found is None or not self._sweeps:
            found = self._solved(moves, wanted, precision, found)
        return unit * found

    def _swept(self, moves: Moves, term: Array, precision: float) -> Array:
        """Neumann's series, as far as it pays. Once a term is nearly level, the rest sum to a
        known amount, as in MacQueen's bounds."""
        total, span = term.copy(), np.ptp(term)
        for done in range(_RUN, _MOST_SWEEPS + 1, _RUN):
            for _ in range(_RUN):
                term = moves(term)
                term *= self.discount
                total += term
            low, high = term.min(), term.max()
            rest = (low + high) / 2 * self.discount / (1 - self.discount)
            if high - low <= 2 * precision:
                return total + rest
            rate, span = (high - low) / span, high - low
            if done > 2 * _RUN and span * rate ** ((_MOST_SWEEPS - done) / _RUN) > precision:
                break
        self._sweeps = False
        return total + rest

    def _solved(self, moves: Moves, wanted: Array, precision: float, start: Array | None) -> Array:
        from scipy import sparse
        from scipy.linalg import solve_banded
        from scipy.sparse import linalg

        size, shape = len(wanted), (len(wanted),) * 2
        operator = linalg.LinearOperator(shape, lambda x: x - self.discount * moves(x), dtype=float)
        if self._krylov:
            found, failed = linalg.bicgstab(
                operator, wanted, start, rtol=precision, maxiter=_KRYLOV_STEPS
            )
            if not failed:
                return found
        self._krylov, matrix = False, moves.whole
        diagonal = np.arange(size).repeat(np.diff(matrix.indptr)) - matrix.indices
        below, above = max(diagonal.max(), 0), max(-diagonal.min(), 0)
        if (count := below + above + 1) <= _BAND:
            places = (diagonal + above) * size + matrix.indices
            band = np.bincount(places, -self.discount * matrix.data, count * size)
            band = band.reshape(count, size)
            band[above] += 1
            return solve_banded((below, above), band, wanted, overwrite_ab=True, check_finite=False)
        sweeps = np.log(precision) / np.log(max(self.discount, _LEAST_DISCOUNT))
        if size > _SMALL and sweeps <= _SWEEPS_PER_FACTORISATION and self._stochastic:
            total, term = wanted.copy(), wanted
            while np.abs(term).max() > precision:
                term = self.discount * moves(term)
                total += term
            return total
        whole = (sparse.eye_array(size) - self.discount * matrix).tocsc()
        inverse = linalg.LinearOperator(
            shape, linalg.spilu(whole, _DROPPED, _MOST_FILL).solve, dtype=float
        )
        return linalg.gmres(operator, wanted, rtol=precision, maxiter=_RESTARTS, M=inverse)[0]
