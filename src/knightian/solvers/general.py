"""A utility of no known shape: search widely, and polish what looks best (multistart)."""

from functools import partial

import numpy as np

from knightian.backend import Array
from knightian.errors import ConvergenceError
from knightian.model.space import Space
from knightian.objective.forms import Free, Parametric
from knightian.objective.objective import Objective
from knightian.objective.surface import surface_of
from knightian.objective.thinning import Thinned, thinned
from knightian.solvers import annealing, search
from knightian.solvers.allocation import allocate, is_allocation
from knightian.solvers.continuation import Precision
from knightian.solvers.found import Found
from knightian.solvers.local import ascend
from knightian.solvers.newton import check_bounded, climb
from knightian.solvers.ridges import along_ridge, highest_nearby
from knightian.solvers.search import defined
from knightian.solvers.switches import along_switches
from knightian.solvers.traced import summit
from knightian.solvers.window import Window

# An answer this near a window's side, as a share of its width, may lie beyond it. The window then
# grows by these factors in turn, and after that the whole box is searched.
_NEAR_SIDE, _GROWTHS = 0.05, (1, 8, 512)
# The scenarios that a scatter may visit, in about a second. A likelihood that names an action
# makes each point dear, and gets a little more.
_EFFORT, _ACTED_EFFORT = 3e7, 4.5e7
_LEAST_SCATTER, _MOST_ON_A_LINE, _MOST_SCATTER = 16, 4096, 16384
# A distribution that the actions move smooths V, which then has few peaks along each coordinate.
_MOST_ACTED = 160
_WARM_SAVING, _GUIDED_SAVING = 24, 8
# Newton's steps after a pattern search, which are enough if the peak is smooth after all.
_LAST_STEPS = 2
# Cells of a generous box are offered actions over this many powers of ten below the window's size.
_DECADES = 3
# Cells are swept this often. If the last sweep gained this share of the scale, more were needed.
_MOST_SWEEPS, _STILL_GAINING = 3, 1e-4
# Among more curves than this, a scatter finds nothing that sharing out by tables does not.
_SCATTERABLE = 3
# A plan from those tables is within about this share of the widths from its peak.
_ONE_LEVEL = 0.01
# Bounds within this many times a typical action are not merely generous.
_FITTING = 30
# On a part of the scenarios a peak may trail by this share of the scale and still be the highest.
# Two whose values differ by less than this share are one.
_SAMPLING_LUCK, _SAME_PEAK, _MOST_RIVALS = 0.2, 1e-6, 6
# Those peaks are found only well enough to tell them apart.
_PEAK_ONLY = Precision(_SAME_PEAK / 4, 1e-6, True, True)
# A pole grows this many times from each of these shares away from it to the next nearer. So may a
# narrow peak, but that is level, and nowhere higher, at these shares from its top.
_POLE, _BESIDE = 3, (1e-7, 1e-5, 1e-3)
_AT_TOP, _LEVEL = np.geomspace(1e-12, 1e-7, 11), 1.1
# With jumps in up to so many coordinates, the pattern search takes the bundle method's place.
_MOST_POLLED = 3
# On points that only stand for a distribution, a finer step would place a jump among them alone.
_FINEST_INEXACT = 1e-6
# A pattern search that gains this share of the scale has left the peak that the slopes described.
_OTHER_PEAK = 1e-7
# The peaks that are polished, as this effort allows. Each set of options adds one, up to a limit.
_STARTS_EFFORT, _FEWEST_STARTS, _MOST_STARTS, _MOST_OPTION_STARTS = 3e5, 3, 12, 24
# Each option costs a polish of its own, so only so many get one.
_MOST_SUITED = 8
# As shares of the scale: the rounding that lets cells move one at a time, and the margin by which a
# polished rule wins a tie.
_SWEEP_FLOOR, _TIE = 0.05, 1e-12


def _climb(objective: Objective, x: Array) -> Found:
    space = objective.space
    try:
        if isinstance(objective, Thinned) and (surface := surface_of(objective)) is not None:
            found = summit(surface, x, precision=_PEAK_ONLY)
        else:
            found = ascend(
                objective, x, smooth_only=objective.proof.jumps and space.size <= _MOST_POLLED
            )
    except ConvergenceError:
        if not np.isfinite(space.high - space.low).all():
            raise
        # In a finite box this start has only run out of steps, and another may do better.
        return Found(x, stalled=True)
    # The climb is of a rounded V, whose top may be worth less than a start on a corner.
    worse = -np.inf < objective.value(found.params) < objective.value(x)
    return found._replace(params=x, value=None) if worse else found


def _polish(objective: Objective, x: Array, reach: float) -> Found:
    """A local maximum of a utility that may be anything."""
    space, proof = objective.space, objective.proof
    sloped = not objective.acted and not space.integer.all()
    # A sample turns a jump into a sawtooth, along which slopes would crawl from tooth to tooth.
    sawtooth = proof.jumps and x.size == 1 and objective.resolution > 0
    found = _climb(objective, x) if sloped and not sawtooth else Found(x)
    # Slopes say nothing of jumps, so their answer is checked against values.
    if proof.jumps or (space.integer & ~space.unordered).any():
        finest = search.FINEST if objective.exact else _FINEST_INEXACT
        polled, stalled = search.poll(objective, found.params, reach, finest)
        if sloped and sawtooth:
            polled = climb(objective, polled, search.WORTHWHILE, reach * space.width, _LAST_STEPS)
        if objective.value(polled) > objective.value(found.params) + _OTHER_PEAK * objective.scale(
            polled
        ):
            found = Found(polled)
        found = found._replace(params=polled, value=None, stalled=found.stalled or stalled)
    return found


def anything(objective: Objective, start: Array, warm: bool) -> Found:
    """A start that the user chose is climbed too, wherever the search itself has looked."""
    space = objective.space
    chosen = isinstance(objective.form, Free) and (start != space.centre).any()
    if isinstance(objective.form, Free) and (space.implied[1] < space.high).any():
        # What a budget can pay for is the true size of the box.
        objective = objective.narrowed(space.within(*space.implied))
        start = start if chosen else np.broadcast_to(objective.space.centre, start.shape).copy()
    found = _sought(objective, start, warm)
    if warm or not chosen or objective.value(start) == -np.inf:
        return found
    own = _polish(objective, start, _ONE_LEVEL)
    return own if search.improves(objective, own.params, found.params) else found


def _sought(objective: Objective, start: Array, warm: bool) -> Found:
    """Among many scenarios, the peaks are sought on a part of them and then climbed on all."""
    surface = None if objective.space.integer.any() else surface_of(objective)
    if surface is None or (small := thinned(objective)) is None:
        return _anywhere(objective, start, warm)
    try:
        # The pilot shows at once whether the bounds are of the answer's own size.
        low, high = objective.space.implied
        fitting = (high - low <= _FITTING * np.abs(surface.typical - np.clip(0, low, high))).all()
        rough = _anywhere(small, start, warm, scan=not fitting)
    except ConvergenceError:  # A part of the data may have no top where all of them do.
        return _anywhere(objective, start, warm)
    objective.undefined += small.undefined
    unit, peaks = small.scale(rough.params), [rough.params]
    for rival in rough.rivals:
        values = [small.value(x) for x in (rival, *peaks)]
        distinct = all(abs(values[0] - own) > _SAME_PEAK * unit for own in values[1:])
        peaks += [rival] * (distinct and values[1] - values[0] < _SAMPLING_LUCK * unit)
    tries = [summit(surface, x, head_start=1.0) for x in peaks[:_MOST_RIVALS]]
    best = max(
        tries, key=lambda own: objective.value(own.params) if own.value is None else own.value
    )
    return best._replace(stalled=best.stalled or rough.stalled)


def _anywhere(objective: Objective, start: Array, warm: bool, scan: bool = True) -> Found:
    """Search the window in which V has its peaks, and then whatever of the box lies outside it."""
    objective.value(start)  # What a candidate costs is known once the utility has run.
    space = objective.space
    window = Window(objective, start if warm else None, scan)
    seen = np.broadcast_to(window.best, start.shape).copy()
    found: Found | None = None
    for growth in _GROWTHS:
        if (narrow := window.narrowed(growth)) is None:
            break
        inner = objective.narrowed(narrow)
        inside = start if found is None else found.params
        inside = np.where(
            narrow.feasible(inside)[:, None] & (inside != space.centre).any(), inside, seen
        )
        wider = _search(inner, inside, warm, np.vstack([seen, _smaller(inner, window, warm)]))
        idle = found is not None and not search.improves(objective, wider.params, found.params)
        found = found if found is not None and idle else wider
        check_bounded(objective, found.params)
        if idle or not _near_a_side(found.params, narrow, space):
            outside = _outside(objective, found.params, warm)
            return found if outside is None else _search(objective, outside, warm, found.params)
    if found is not None:
        return _search(objective, found.params, warm, found.params)
    return _search(objective, start, warm, np.vstack([seen, _smaller(objective, window, warm)]))


def _smaller(objective: Objective, window: Window, warm: bool) -> Array:
    """Actions far smaller than the window, for the cells of a rule that need them."""
    space = objective.space
    if objective.form.count == 1 or not window.scanned.any():
        return np.empty((0, space.size))
    points = search.scattered(objective, _scatter_size(objective, warm))
    shares = 10 ** np.random.default_rng(0).uniform(-_DECADES, 0, (len(points), 1))
    shrunk = window.origin + shares * (points - window.origin)
    return space.repair(np.vstack([window.wanted, np.where(window.scanned, shrunk, points)]))


def _near_a_side(x: Array, narrow: Space, space: Space) -> bool:
    near = _NEAR_SIDE * narrow.width
    below = (narrow.low > space.low) & (x < narrow.low + near)
    return bool((below | ((narrow.high < space.high) & (x > narrow.high - near))).any())


def _outside(objective: Objective, x: Array, warm: bool) -> Array | None:
    """A better answer from an even scatter over the box, which finds a peak too narrow for a scan
    by ratios, if there is one."""
    points = search.scattered(objective, _scatter_size(objective, warm))
    if objective.value(x) == -np.inf:
        return defined(objective, x)
    better = search.adopt(objective, x, np.broadcast_to(points[:, None], (len(points), *x.shape)))[
        0
    ]
    return better if search.improves(objective, better, x) else None


def _scatter_size(objective: Objective, warm: bool) -> int:
    space, count = objective.space, objective.form.count
    effort = _ACTED_EFFORT if objective.acted else _EFFORT
    most = _MOST_ON_A_LINE if space.size == 1 else _MOST_SCATTER
    most = min(most, _MOST_ACTED * space.size**2) if objective.acted else most
    if resolution := objective.resolution:
        # A smooth peak is flat to within the sample's resolution over the square root of it.
        most = int(min(most, resolution ** (-min(space.size, 2) / 2)))
    least = _LEAST_SCATTER * (1 if count == 1 else 2)
    size = search.allowance(objective, effort / count**0.5, least, max(most, least))
    # An earlier answer, or a rule's own start, says much about where to look.
    guided = isinstance(objective.form, Parametric) and space.size > 1
    return max(size // (_WARM_SAVING if warm else _GUIDED_SAVING if guided else 1), _LEAST_SCATTER)


def _search(objective: Objective, start: Array, warm: bool, seen: Array) -> Found:
    """Scatter over the objective's whole space, and polish. `seen` are points to add."""
    space, count, size = objective.space, len(start), _scatter_size(objective, warm)
    points = search.scattered(
        objective, size, start[0] if isinstance(objective.form, Parametric) else None
    )
    reach = min(2 * len(points) ** (-1 / space.size), search.FURTHEST_NEIGHBOUR)
    points = np.unique(np.vstack([points, seen]), axis=0)
    if count > 1:
        found = _cell_by_cell(objective, defined(objective, start), points, reach, warm)
    elif is_allocation(objective) and space.size > _SCATTERABLE:
        first = max((start, *seen[:, None], space.centre[None]), key=objective.value)
        found = _best(objective, [_polish(objective, defined(objective, first), _ONE_LEVEL)])
    else:
        most = (
            search.allowance(objective, _STARTS_EFFORT / space.size, _FEWEST_STARTS, _MOST_STARTS)
            + int(np.prod(space.width[space.unordered] + 1).clip(1, _MOST_OPTION_STARTS))
            - 1
        )
        starts = search.peaks(objective, points, 1 if warm and not space.unordered.any() else most)
        if objective.value(start) > -np.inf and (start != space.centre).any() | isinstance(
            objective.form, Parametric
        ):
            starts = np.vstack([start, starts])
        tries = [_polish(objective, point[None], reach) for point in starts]
        found = _best(objective, tries)
        if (higher := highest_nearby(objective, found.params, reach)) is not None:
            found = _polish(objective, higher, reach)._replace(rivals=found.rivals)
        # Slopes that have missed a higher point so near cannot be trusted to finish.
        misled = higher is not None
        sharp = misled or (objective.proof.kinks and not objective.reading().differentiable)
        if sharp and (ridge := along_ridge(objective, found.params)) is not None:
            saddle = (
                None if search.improves(objective, ridge.params, found.params) else found.saddle
            )
            found = Found(ridge.params, saddle=saddle, stalled=ridge.stalled)
    if objective.proof.jumps and objective.exact:
        moved = along_switches(objective, found.params)
        if search.improves(objective, moved, found.params):
            better = _polish(objective, moved, reach)
            found = better._replace(stalled=better.stalled or found.stalled, rivals=found.rivals)
    _check_pole(objective, found.params)
    return found._replace(params=search.tidy(objective, found.params), value=None)


def _check_pole(objective: Objective, best: Array) -> None:
    """A search that climbs a pole stops somewhere near it, with a value that means nothing."""
    if objective.proof.jumps or not (value := objective.value(best)) > 0:
        return

    def beside(shares: Array) -> Array:
        return objective.values(objective.space.repair(best * (1 - shares)[:, None, None]))

    sizes = np.r_[value, np.abs(beside(np.array(_BESIDE)))]
    if not (sizes[:-1] > _POLE * sizes[1:]).all():
        return
    near = beside(np.r_[_AT_TOP, -_AT_TOP])
    if near.max() > _LEVEL * value or near[0] < value / _LEVEL:
        raise ConvergenceError(
            "The value is unbounded, because the utility has a pole among the actions, as "
            "1/x² has at 0. Narrow the bounds, or return -np.inf where the formula does not hold."
        )


def _best(objective: Objective, tries: list[Found]) -> Found:
    """The best of some peaks, and of any that the tables find, with the rest as rivals."""

    def ranked(own: list[Found]) -> list[Found]:
        return sorted(own, key=lambda found: -objective.value(found.params))

    first, *rest = ranked(tries)
    if is_allocation(objective):
        first, *rest = ranked(
            rest + allocate(objective, first, partial(_polish, objective, reach=_ONE_LEVEL))
        )
    return first._replace(rivals=tuple(found.params for found in rest))


def _cell_by_cell(objective: Objective, x: Array, points: Array, reach: float, warm: bool) -> Found:
    """Search globally in each cell, polish them together, and repeat while that helps."""
    space = objective.space
    candidates = np.broadcast_to(points[:, None], (len(points), *x.shape))
    choices = np.unique(points[:, space.unordered], axis=0)
    if 1 < len(choices) <= _MOST_SUITED and not space.integer.all():
        # An option can be judged only with the continuous actions that suit it.
        suited = []
        for choice in choices:
            own = candidates[(points[:, space.unordered] == choice).all(-1)]
            suited.append(
                _polish(
                    objective,
                    search.sweep(objective, own[objective.values(own).argmax()].copy(), own),
                    reach,
                ).params
            )
        candidates = np.concatenate([candidates, suited])
    if annealing.suits(objective):
        x = max(x, annealing.from_trust(objective, x, candidates, warm), key=objective.value)
    unit = objective.scale(x) or 1.0
    # Cells cannot move one at a time along a corner of V, but they can once it is rounded.
    rounded = objective.softened(_SWEEP_FLOOR * unit)
    found = max(
        Found(x),
        _polish(objective, search.sweep(rounded, x, candidates), reach),
        key=lambda f: objective.value(f.params) + _TIE * unit * (f.params is not x),
    )
    for _ in range(_MOST_SWEEPS):
        moved = search.sweep(objective, found.params, candidates)
        if not search.improves(objective, moved, found.params):
            return found
        before, found = found, _polish(objective, moved, reach)
    gain = objective.value(found.params) - objective.value(before.params)
    return found._replace(stalled=found.stalled or gain > _STILL_GAINING * unit)
