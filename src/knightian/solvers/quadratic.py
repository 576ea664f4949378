"""The step that maximises a quadratic model within a box and the actions' constraints."""

from functools import partial

import daqp
import numpy as np

from knightian.backend import Array
from knightian.model.space import Space
from knightian.objective.objective import Model
from knightian.trace.jacobians import finite

# Up to this many variables under constraints, DAQP is the quicker.
_SMALL, _MOST_PIVOTS = 120, 25
# A row is met if it is off by less than this share of its terms.
_MET = 1e-10
# A flat coordinate is scaled as if by this share of the largest, so that its noise stays small.
_LEAST_SIZE = 1e-6
# A lighter cell would keep few digits in a program shared with the rest.
_RARE = 1e-9
# Shares of the diagonal and of gain over range squared that make the program strictly concave. A
# flat direction still runs to its bound.
_RIDGE, _PULL = 1e-11, 1e-7
# What is added to a unit diagonal until it factorises, and how many more of it keep it clear of
# singular.
_LIFTS, _LIFT_MARGIN = 10.0 ** np.arange(-12, 5), 3
# DAQP's code for an equality, and its infinity.
_EQUALITY, _INFINITE = 5, 1e30
# If DAQP fails, it tries again with proximal steps, which suit a program that is nearly singular.
_ATTEMPTS = ({"primal_tol": 1e-10}, {"primal_tol": 1e-8, "eps_prox": 1e-4})
# A mass or a curvature below this is none, and the second is the least diagonal that can be scaled.
_NOTHING, _LEAST_DIAGONAL = 1e-200, 1e-290


def concave_model(model: Model, reflect: bool = False) -> Model:
    """The model without any direction in which the utility itself curves upward. It is flat
    there, or with `reflect` curves down as much."""
    down = np.abs if reflect else partial(np.maximum, 0)
    model = model._replace(bend=finite(model.bend))
    if model.bend.shape[-1] == 1:
        return model._replace(bend=down(model.bend))
    largest = np.sqrt(np.abs(model.bend).max((1, 2)) + _NOTHING)[:, None]
    size = np.maximum(
        np.sqrt(np.abs(np.diagonal(model.bend, axis1=1, axis2=2))), _LEAST_SIZE * largest
    )
    # Only a concave utility's diagonal bounds the rest of its row.
    size = np.maximum(size, np.abs(model.bend).max(-1) / largest)
    scaling = size[..., None] * size[:, None]
    values, vectors = np.linalg.eigh(model.bend / scaling)
    return model._replace(bend=(vectors * down(values)[:, None]) @ vectors.mT * scaling)


def model_step(space: Space, x: Array, model: Model, box: Array, lottery: bool = False) -> Array:
    """The step to the top of the model, within the box and the actions."""
    low, high = np.maximum(space.low - x, -box), np.minimum(space.high - x, box)
    idle = model.mass[:, None] < _NOTHING
    if lottery and len(x) > 1:
        # Only the options in use and the best one can change, and in most cells they coincide.
        playing = (x > 0) | (model.slope == model.slope.max(-1, keepdims=True))
        idle = idle | ~playing | (playing.sum(-1, keepdims=True) == 1)
    low, high, blocks = np.where(idle, 0, low), np.where(idle, 0, high), model.bend + model.within
    # A rare signal deserves its best action too. Its cell hardly moves the others, so it is
    # stepped apart from them and is not left to their rounding.
    rare, step = model.mass < _RARE, np.zeros(x.shape)
    kept = np.flatnonzero(np.repeat(~rare, space.size))
    across = (
        model.across if model.across is None or not rare.any() else model.across[np.ix_(kept, kept)]
    )
    for own, coupling in ((~rare, across), (rare & ~idle.all(-1), None)):
        if own.any():
            step[own] = best_step(
                space, x[own], model.slope[own], blocks[own], coupling, low[own], high[own]
            )
    return step


def dense(blocks: Array, across: Array | None) -> Array:
    """One matrix from a block for each cell and what lies between the cells."""
    count, size, _ = blocks.shape
    if count == 1:
        return blocks[0] + (0 if across is None else across)
    matrix = np.zeros((count, size, count, size))
    matrix[np.arange(count), :, np.arange(count)] = blocks
    return matrix.reshape(count * size, -1) + (0 if across is None else across)


def constraint_rows(space: Space, x: Array) -> tuple[Array, Array, Array]:
    """The linear constraints on a step from x, for every cell."""
    product = x @ space.matrix.T
    lower, upper = (space.lower - product).ravel(), (space.upper - product).ravel()
    # Rounding may have left x a hair outside, which must not make staying put infeasible.
    equal = np.tile(space.lower == space.upper, len(x))
    lower, upper = (
        np.where(equal, 0, np.minimum(lower, 0)),
        np.where(equal, 0, np.maximum(upper, 0)),
    )
    return space.matrix if len(x) == 1 else np.kron(np.eye(len(x)), space.matrix), lower, upper


def best_step(
    space: Space,
    x: Array,
    slope: Array,
    blocks: Array,
    across: Array | None,
    low: Array,
    high: Array,
) -> Array:
    """The s between `low` and `high` that maximises slope·s − ½·sᵀHs, with x + s feasible."""
    if across is None and len(x) > 1:
        if space.size == 1 and not len(space.matrix):
            step = np.nan_to_num(slope / np.maximum(blocks[:, 0], 0), posinf=1e300, neginf=-1e300)
            return np.clip(step, low, high)
        cells = (slice(k, k + 1) for k in range(len(x)))
        return np.vstack(
            [best_step(space, x[k], slope[k], blocks[k], None, low[k], high[k]) for k in cells]
        )
    equalities = space.matrix[space.lower == space.upper]
    if len(equalities):
        # A slope across the equalities cannot be followed, and would only drown the rest.
        slope = slope - slope @ space.across @ equalities
    free = np.flatnonzero(high > low)
    step = np.zeros(x.size)
    if not len(free):
        return step.reshape(x.shape)
    hessian, g = dense(blocks, across)[np.ix_(free, free)], slope.ravel()[free]
    gain = (np.abs(slope) * (high - low)).max(-1).repeat(space.size)[free]
    low, high = low.ravel()[free], high.ravel()[free]
    pull = gain / (high - low) / (high - low)
    diagonal = np.maximum(np.diag(hessian), 0)
    hessian[np.diag_indices(len(g))] = diagonal * (1 + _RIDGE) + _PULL * pull + _LEAST_DIAGONAL
    unit = np.diag(hessian) ** -0.5
    hessian = _positive(hessian * unit * unit[:, None])
    # Scaled so that a typical step is about 1, because the solver's tolerances are absolute.
    size = np.minimum(np.abs(g) * unit, (high - low) / unit).max() or 1.0
    g, unit = g * unit / size, unit * size
    low, high = low / unit, high / unit
    matrix, lower, upper = constraint_rows(space, x)
    program = hessian, g, low, high, matrix[:, free] * unit, lower, upper
    found = _pivoted(*program) if not len(matrix) or len(g) > _SMALL else None
    found = solve(*program) if found is None else found
    step[free] = 0.0 if found is None else np.clip(found, low, high) * unit
    return step.reshape(x.shape)


def _positive(hessian: Array) -> Array:
    """The matrix, lifted just enough to undo the rounding that makes it indefinite."""
    for lift in _LIFTS:
        try:
            np.linalg.cholesky(lifted := hessian + lift * np.eye(len(hessian)))
        except np.linalg.LinAlgError:
            continue
        return lifted + _LIFT_MARGIN * lift * np.eye(len(hessian))
    return np.eye(len(hessian))


def _pivoted(
    hessian: Array, slope: Array, low: Array, high: Array, matrix: Array, lower: Array, upper: Array
) -> Array | None:
    """The primal-dual active-set method: guess which bounds and rows bind, solve, and guess again.
    It changes many at once, where DAQP changes one, and seldom fails to settle."""
    side = np.where((low >= 0) & (slope < 0), -1, np.where((high <= 0) & (slope > 0), 1, 0))
    equal = lower == upper
    held = equal * 1
    for _ in range(_MOST_PIVOTS):
        step, free = np.where(side < 0, low, np.where(side > 0, high, 0.0)), side == 0
        rows, prices = matrix[held != 0], np.zeros(len(matrix))
        sides = np.column_stack([(slope - hessian @ step)[free], rows[:, free].T])
        solved = np.linalg.solve(hessian[np.ix_(free, free)], sides)
        missed = (
            rows[:, free] @ solved[:, 0] + rows @ step - np.where(held > 0, upper, lower)[held != 0]
        )
        try:
            prices[held != 0] = np.linalg.solve(rows[:, free] @ solved[:, 1:], missed)
        except np.linalg.LinAlgError:
            return None
        step[free] = solved[:, 0] - solved[:, 1:] @ prices[held != 0]
        released = ~free & ((slope - hessian @ step - prices @ matrix) * side < 0)
        # Under a budget, what overshoots the top does so only by what others take below the bottom.
        over = (step > high) & (not len(rows) or not (step < low).any())
        following = np.where(released, 0, np.where(step < low, -1, np.where(over, 1, side)))
        product = matrix @ step
        broken = np.where(product > upper, 1, np.where(product < lower, -1, 0))
        holding = np.where(held == 0, broken, np.where(equal | (prices * held >= 0), held, 0))
        if (following == side).all() and (holding == held).all():
            slack = _MET * (np.abs(matrix) @ np.abs(step))
            return step if ((product <= upper + slack) & (product >= lower - slack)).all() else None
        side, held = following, holding
    return None


def solve(
    hessian: Array, slope: Array, low: Array, high: Array, matrix: Array, lower: Array, upper: Array
) -> Array | None:
    """max slope·s − ½·sᵀHs, with low ≤ s ≤ high and lower ≤ matrix·s ≤ upper."""
    norms = np.linalg.norm(matrix, axis=-1)
    kept = norms > 0
    matrix, lower, upper = (
        (matrix[kept].T / norms[kept]).T,
        lower[kept] / norms[kept],
        upper[kept] / norms[kept],
    )
    sense = np.r_[np.zeros(len(low)), np.where(lower == upper, _EQUALITY, 0)].astype(np.intc)
    bounds = (np.clip(np.r_[a, b], -_INFINITE, _INFINITE) for a, b in ((high, upper), (low, lower)))
    arguments = (np.ascontiguousarray(hessian), -slope, np.ascontiguousarray(matrix), *bounds)
    for options in _ATTEMPTS:
        step, _, status, _ = daqp.solve(*arguments, sense.copy(), **options)
        if status > 0 and np.isfinite(step).all():
            return step
    return None
