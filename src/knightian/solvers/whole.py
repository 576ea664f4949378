"""Whole numbers, by outer approximation: planes above V go to a mixed-integer program, whose answer
gives the next plane."""

import numpy as np

from knightian import linear
from knightian.backend import Array
from knightian.model.actions import Choice
from knightian.model.space import Space
from knightian.objective.forms import Free
from knightian.objective.objective import Objective
from knightian.objective.surface import Rounding, surface_of
from knightian.objective.tables import rises
from knightian.solvers import certificate, cutting, search
from knightian.solvers.found import Found
from knightian.solvers.line_search import is_usable
from knightian.solvers.local import ascend, concave

# A separable utility is first tabulated this many units to each side of the relaxed answer.
_FIRST_REACH = 2
# One that is not concave is tabulated in full, if that takes no more entries or effort than this.
_MOST_LEVELS, _EFFORT = 20_000, 1e9
# Among this many options that are still in doubt, planes can close the gap. Among more they only
# find a better plan, for which a few are enough.
_CLOSABLE, _FEW_PLANES = 40, 6
# A bound this far from the answer is no use to HiGHS, and leaving it out keeps the planes true.
_FAR = 1e6
# Tables widen by this factor, until their reaches add up to one such part of `_MOST_LEVELS`.
_WIDENING, _WIDEST_PART = 4, 100


def integer(objective: Objective, start: Array) -> Found:
    """The best whole numbers for a concave utility, and the best continuous ones beside them."""
    space = objective.space
    loosened = Space(
        {k: a if isinstance(a, Choice) else a.relaxed() for k, a in space.actions.items()}
    )
    relaxed = objective.reformed(Free(loosened, objective.form.cells))
    loose = concave(
        relaxed, start if (start != space.centre).any() else loosened.centre + 0 * start
    )
    x = _neighbourly(objective, search.defined(objective, space.repair(loose.params)))
    if len(x) > 1 or objective.value(x) == -np.inf or not objective.reading().differentiable:
        return Found(x, loose.bound, stalled=loose.stalled)
    if is_tabulable(objective):
        found = _separable(objective, x, loose.params[0])
    else:
        found = _coupled(objective, relaxed, x, loose)

    def bound() -> float | None:
        own = found.bound()
        tight = own is not None and own - objective.value(
            found.params
        ) <= search.WORTHWHILE * objective.scale(x)
        return (
            own if tight else min((b for b in (own, loose.bound()) if b is not None), default=None)
        )

    return Found(found.params, bound, stalled=loose.stalled)


def _completed(objective: Objective, x: Array) -> Array:
    """x with the best continuous coordinates for its whole ones."""
    return (
        x
        if objective.space.integer.all() or objective.value(x) == -np.inf
        else ascend(objective, x).params
    )


def _neighbourly(objective: Objective, x: Array) -> Array:
    """A point from which no step of one unit gains."""
    space = objective.space
    steps = np.eye(space.size)[space.integer]
    x, moves = _completed(objective, x), np.vstack([steps, -steps])[:, None]
    while len(x) > 1 or not is_tabulable(objective):
        near = np.where(space.feasible(x + moves)[..., None], x + moves, x)
        moved = search.adopt(objective, x, near)[0]
        if not search.improves(objective, moved, x):
            return moved
        x = _completed(objective, moved)
    return x


def is_tabulable(objective: Objective) -> bool:
    utility = objective.reading().utility
    return utility is not None and utility.separable and bool(objective.space.integer.all())


def tabulated(objective: Objective, start: Array) -> Found | None:
    """The best whole numbers for a separable utility of any shape, if there are few enough."""
    low, high = objective.space.implied
    count = (high - low).max() + 1
    if (high - low + 1).sum() > _MOST_LEVELS or count * objective.cost * len(low) > _EFFORT:
        return None
    x = search.defined(objective, start)
    return None if objective.value(x) == -np.inf else _among(objective, x, low, high, [])[0]


def _separable(objective: Objective, x: Array, middle: Array) -> Found:
    """The tables widen until their ends are ruled out. By concavity, so is all that lies beyond."""
    (least, most), reach = objective.space.implied, _FIRST_REACH
    plans: list[Array] = []
    while True:
        low = np.maximum(np.minimum(np.floor(middle) - reach, x[0] - 1), least)
        high = np.minimum(np.maximum(np.ceil(middle) + reach, x[0] + 1), most)
        found, (first, last) = _among(objective, x, low, high, plans)
        if (
            not ((first == low) & (low > least)).any()
            and not ((last == high) & (high < most)).any()
        ):
            return found
        if reach * objective.space.size > _MOST_LEVELS / _WIDEST_PART:
            return Found(found.params)
        x, reach = found.params, _WIDENING * reach


def _among(
    objective: Objective, x: Array, low: Array, high: Array, plans: list[Array]
) -> tuple[Found, tuple[Array, Array]]:
    """The best plan between these bounds, and each coordinate's least and greatest level that could
    not be ruled out at once. `plans` are those tried so far, whose planes still hold."""
    space, unit = objective.space, objective.scale(x) or 1.0
    levels = np.minimum(low + np.arange((high - low).max() + 1)[:, None], high)
    alive = np.diff(levels, axis=0, prepend=-np.inf) > 0
    table, value = rises(objective, x, levels), objective.value(x)
    table = np.where(alive, table, -np.inf)
    alive &= _could_gain(space, levels, table, search.WORTHWHILE * unit) | (levels == x)
    level, column = np.nonzero(alive)
    amounts = levels[level, column]

    def plan(point: Array) -> Array:
        return np.bincount(column, amounts * (point > 0.5), space.size)[None]

    def cut(point: Array) -> cutting.Cut:
        y = plan(point)
        if (own := objective.value(y)) == -np.inf:
            return own, own, 0 * point
        plans.append(y)
        return own, own, rises(objective, y, levels)[alive]

    one_each, ones = 1.0 * (np.arange(space.size)[:, None] == column), np.ones(space.size)
    feasible = (
        np.zeros(len(column)),
        np.ones(len(column)),
        np.ones(len(column), bool),
        np.vstack([one_each, space.matrix[:, column] * amounts]),
        np.r_[ones, space.lower],
        np.r_[ones, space.upper],
    )
    earlier = [(objective.value(y), rises(objective, y, levels)[alive]) for y in plans]
    held = 1.0 * (amounts == x[0, column])
    # At a corner of the doubts, one plane is far from V even beside its own plan.
    cornered = not all(d.trusting or (d.smooth and d.xi != 0) for d in objective.doubts)
    closable = cornered or len(column) - space.size <= _CLOSABLE
    closable = closable and not objective.resolution
    best, bound = cutting.outer_approximation(
        cut,
        [(value, table[alive]), *(own for own in earlier if np.isfinite(own[1]).all())],
        (held, value),
        feasible,
        unit,
        objective.workers.progress,
        *() if closable else (_FEW_PLANES,),
    )
    ends = np.where(alive, levels, np.inf).min(0), np.where(alive, levels, -np.inf).max(0)
    return Found(plan(best), lambda: bound if bound < np.inf else None), ends


def _could_gain(space: Space, levels: Array, table: Array, least: float) -> Array:
    """The levels that may be part of a plan that gains, by the relaxation's reduced costs."""
    prices, allowed = np.zeros(len(space.matrix)), table > -np.inf
    level, column = np.nonzero(allowed)
    if len(space.matrix):
        from scipy import sparse

        one_each = sparse.csr_array((np.ones(len(column)), (column, np.arange(len(column)))))
        rows = sparse.vstack([space.matrix[:, column] * levels[level, column], one_each])
        ones = np.ones(space.size)
        found = linear.minimise(
            -table[allowed], rows, np.r_[space.lower, ones], np.r_[space.upper, ones], 0
        )
        prices = prices if found.duals is None else -found.duals[: len(prices)]
    limits = np.where(prices > 0, space.upper, space.lower)
    prices = np.where(np.isfinite(limits), prices, 0)
    net = table - levels * (prices @ space.matrix)
    top = net.max(0).sum() + prices @ np.where(prices != 0, limits, 0)
    return top + net - net.max(0) > least


def _coupled(objective: Objective, relaxed: Objective, x: Array, loose: Found) -> Found:
    """Duran and Grossmann's method, in steps from x so that large numbers keep their digits."""
    space, origin = objective.space, x[0]
    best = [x]

    def planes_at(y: Array) -> list[tuple[float, Array]]:
        return [
            (height + slope @ (origin - at), slope) for at, height, slope in _planes(objective, y)
        ]

    def cut(step: Array) -> cutting.Cut:
        y = _completed(objective, np.clip(origin + step, space.low, space.high)[None])
        best[0] = max(best[0], y, key=objective.value)
        for height, slope in planes_at(y):
            return objective.value(y), height + slope @ step, slope
        return objective.value(y), -np.inf, 0 * step

    steps = np.eye(space.size)[space.integer]
    around = [x, *(y for y in x + np.vstack([steps, -steps])[:, None] if space.feasible(y).all())]
    planes = [plane for y in around for plane in planes_at(y)]
    planes += [(h + s @ (origin - at), s) for at, h, s in _planes(relaxed, loose.params)]
    if not planes:
        return Found(x)
    # Those planes are level along the continuous coordinates, which these hold in.
    surface, strides = surface_of(objective), np.diag(np.maximum(np.abs(origin), 1))[~space.integer]
    assert surface is not None
    for y in np.clip(origin + np.vstack([strides, -strides]), space.low, space.high):
        if is_usable(point := surface.at(y[None], Rounding(), True, bends=False)):
            slope = point.slope[0]
            planes.append((point.ceiling + surface.offset + slope @ (origin - y), slope))
    low, high, product = space.low - origin, space.high - origin, space.matrix @ origin
    far = _FAR * np.maximum(np.abs(origin), 1)
    feasible = (
        np.where(low < -far, -np.inf, low),
        np.where(high > far, np.inf, high),
        space.integer,
        space.matrix,
        space.lower - product,
        space.upper - product,
    )
    start = np.zeros(space.size), objective.value(x)
    bound = cutting.outer_approximation(
        cut, planes, start, feasible, objective.scale(x) or 1.0, objective.workers.progress
    )[1]
    return Found(best[0], lambda: bound if bound < np.inf else None)


def _planes(objective: Objective, x: Array) -> list[tuple[Array, float, Array]]:
    """A plane above V near x, as a point, a height and a slope, unless there is ruin there.

    Where continuous coordinates sit on a kink, only the rounded top shows which plane holds them.
    """
    surface = surface_of(objective)
    assert surface is not None
    point = certificate.plane(surface, x)
    usable = point.value > -np.inf and np.isfinite(point.slope).all()
    return [(point.x[0], point.ceiling + surface.offset, point.slope[0])] if usable else []
