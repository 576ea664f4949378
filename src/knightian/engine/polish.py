"""The last step for a kinked or jumping utility under a continuous distribution."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from knightian.backend import Array
from knightian.engine.fit import Fit
from knightian.engine.grids import Tabulation
from knightian.engine.job import Job, Valued
from knightian.errors import BreakdownError
from knightian.model.space import Space
from knightian.objective.forms import Followed, Form, Free
from knightian.objective.gains import cell_gains
from knightian.objective.objective import Objective
from knightian.rules.coded import Coded
from knightian.rules.policies import Constant, Curve, Lookup, Policy
from knightian.solvers import annealing
from knightian.solvers.window import Window

# The last steps stay within this share of the action's size, and are taken again if they end there.
_REACH = 0.03
# They end at these shares, whose squares are well within the tolerances.
_FINEST, _FINEST_SAMPLED = 1e-5, 1e-3
# Each step lays new points, which pays for so many coordinates. With a jump it pays up to the first
# number of scenarios. Beyond the second, a kink's polygon is as good as the curve.
_MOST_FREE, _MOST_JUMPY, _MOST_KINKED = 3, 3e5, 5e3
# At a corner of V the cells take some hundreds of such steps together, on up to so many scenarios.
_MOST_ANNEALED = 3e4
# An action's length is this many times its size, plus this share of its range in case it is 0.
_SIZES, _NEAR_ZERO = 3, 0.03
# A rule's parameters are less well sized by their bounds than actions are, and get more room.
_PARAMETER_LENGTHS = 5
# The half-widths of the parabolas in turn. A vertex is trusted out to this many of them.
_PARABOLAS, _FURTHEST_VERTEX = (_REACH, _REACH / 2, _REACH / 20), 3
# Cells whose vertex lay outside the three actions get up to so many more, each this much wider.
_EXTRA_PARABOLAS, _LENGTHENING = 8, 1.5
# A top is sharp if the last parabola falls by this many allowed errors. At an ordinary top, whose
# width is its action's size, it falls by some tens.
_SHARP = 300
# Close actions differ by less than the tolerance, so they are valued this many times more finely.
# Each trial lays new points, so there are only so many for each coordinate.
_FINER, _TRIALS_EACH = 100, 60
# Up to so many whole numbers are stepped, first by one part in so many of the reach: about a tooth.
_MOST_WHOLE, _FIRST_PARTS = 6, 8
# Of a list of up to so many options, at least so many are valued on their own points. The next may
# be misjudged by this many times the most that those were.
_MOST_OPTIONS, _FEWEST_TRIED, _MISS_CAUTION = 100_000, 3, 3
# A step of this share of the reach was held back by it.
_AT_EDGE = 0.95


def polish(job: Job, best: Valued, fit: Fit) -> Valued:
    """Fixed points turn a jump into a sawtooth and a kink into a polygon, so the last steps are
    taken on points that suit each action tried."""
    if is_sawtooth(job, fit) and isinstance(best.policy, Constant):
        best = _whole_steps(job, best, fit.objective)
    objective, space, policy = fit.objective, fit.objective.space, best.policy
    if space.unordered.all() and isinstance(policy, Constant):
        return _among_options(job, best, fit)
    free = np.flatnonzero(~space.integer & (space.high > space.low))
    if isinstance(policy, Lookup) and is_sawtooth(job, fit):
        free = np.flatnonzero(~space.unordered & (space.high > space.low))
    if not objective.proof.kinks or job.problem.layers.acted or not 0 < len(free) <= _MOST_FREE:
        return best
    if isinstance(policy, Constant | Coded) and objective.scenarios < (
        _MOST_JUMPY if objective.proof.jumps else _MOST_KINKED
    ):
        given = policy.action if isinstance(policy, Constant) else policy.params
        assert given is not None  # A fit's function always has parameters.
        x = given.ravel()
        if len(x) != space.size:
            return best
        return _one_cell(job, best, objective.form, _window(objective, x), x, free)
    continuous = any(entry.kind == "continuous" for entry in job.recipe.pilot_run.entries.values())
    if isinstance(policy, Lookup) and objective.proof.jumps and continuous:
        return _each_cell(job, best, fit, free)
    return best


def is_sawtooth(job: Job, fit: Fit) -> bool:
    """Whether a numeric action moves a jump across the nodes of a quadrature. They give its value
    only where they were laid, so the fit proves nothing."""
    objective = fit.objective
    if "quadrature" not in job.recipe.methods or objective.acted or not objective.proof.jumps:
        return False
    if (utility := objective.reading().utility) is None:
        return not objective.space.unordered.all()
    entries = job.recipe.pilot_run.entries.items()
    dense = [name for variable, entry in entries if entry.size for name in variable.names]
    return any(not node.inputs.isdisjoint(dense) for node in utility.leaps)


def _whole_steps(job: Job, best: Valued, objective: Objective) -> Valued:
    """A compass search among the whole numbers, in steps that halve down to 1."""
    assert isinstance(best.policy, Constant)
    space, x = objective.space, best.policy.action.ravel()
    whole = space.integer & ~space.unordered & (space.high > space.low)
    if not 0 < whole.sum() <= _MOST_WHOLE or objective.scenarios >= _MOST_JUMPY:
        return best
    recipe = replace(job.recipe, tolerance=job.recipe.tolerance / _FINER, checked=False)

    @cache
    def value(*action: float) -> float:
        try:
            return job.value(Constant(space, np.array(action)), recipe, not job.sampled).value
        except BreakdownError:
            return -np.inf

    axes = np.eye(space.size)[whole]
    # A limit on their total is followed by trading one for another.
    trades = [one - other for one, other in permutations(axes, 2)] if len(space.matrix) else []
    ways, start = np.vstack([axes, -axes, *trades]), x
    length = _length(_window(objective, x), x)[whole].max()
    step = 2.0 ** np.floor(np.log2(max(_REACH * length / _FIRST_PARTS, 1)))
    while step >= 1:
        trials = (own for own in x + step * ways if space.feasible(own))
        better = next((own for own in trials if value(*own) > value(*x)), None)
        x, step = (x, step / 2) if better is None else (better, step)
    return best if x is start else _better(job, best, Constant(space, x))


def _among_options(job: Job, best: Valued, fit: Fit) -> Valued:
    """The best of a long list, which the fit has ranked on points laid for one of them. Those at
    the top are valued on their own, until the fit's errors so far could not hide a better one."""
    space, misses = fit.objective.space, [0.0]
    if (options := space.options(_MOST_OPTIONS)) is None:
        return best
    values = fit.objective.values(options[:, None])
    for place in np.argsort(-values, kind="stable")[:_TRIALS_EACH]:
        hope = values[place] + _MISS_CAUTION * max(misses)
        if len(misses) > _FEWEST_TRIED and not hope > best.value + job.allowed(best):
            break
        with suppress(BreakdownError):
            own = job.value(Constant(space, options[place]), job.recipe)
            misses.append(abs(own.value - values[place]))
            best = own if own.value > best.value else best
    return best


def follows_jumps(job: Job, fit: Fit) -> bool:
    """Whether a sampled problem's decision is better found by `polish` than by fitting again. A fit
    would only step across the nodes that a layer's quadrature has put at the last jump."""
    objective, space = fit.objective, fit.objective.space
    panels = "quadrature" in job.recipe.methods and objective.proof.jumps and not objective.acted
    few = 0 < space.size <= _MOST_FREE and not space.integer.any()
    return panels and few and isinstance(fit.policy, Constant) and objective.scenarios < _MOST_JUMPY


def _window(objective: Objective, x: Array) -> Space:
    return Window(objective, x).narrowed() or objective.space


def _length(space: Space, actions: Array) -> Array:
    size = _SIZES * np.abs(actions) + _NEAR_ZERO * space.width
    return np.where(
        np.isfinite(space.high - space.low), np.minimum(space.width, size), size / _SIZES
    )


def _each_cell(job: Job, best: Valued, fit: Fit, free: Array) -> Valued:
    """Successive parabolic interpolation through three actions in every cell at once, on points
    that resolve all three."""
    form, space = fit.objective.form, fit.objective.space
    assert form.cells is not None
    x = start = space.repair(best.policy.actions(form.cells.columns(), 1))
    longest = _length(_window(fit.objective, x), x)
    # Cells of a discrete signal may differ in size by any factor.
    own = np.where((x != 0) & (not form.cells.axes), _SIZES * np.abs(x), np.inf)
    length, stage = np.minimum(longest, own), np.zeros(x.shape, np.intp)
    for _ in range(len(_PARABOLAS) + _EXTRA_PARABOLAS * (not form.cells.axes)):
        for j in free[(stage[:, free] < len(_PARABOLAS)).any(0)]:
            step = np.take(_PARABOLAS, stage, mode="clip") * length * (np.arange(space.size) == j)
            step = np.where(space.integer, np.ceil(step), step)
            sides = space.repair(np.array([x - step, x + step]))
            objective = _resolving(job, form, [x, *sides])
            x, short, drop = _to_vertex(objective, x, sides, j)
            # A cell that was held back tries again, and further.
            again = short & (not form.cells.axes)
            length[again, j] = np.minimum(_LENGTHENING * length[again, j], longest[again, j])
            stage[~again, j] += 1
    # Strong doubt can make a top far sharper than its action's size, and no parabola then fits.
    sharp = annealing.suits(fit.objective) or drop.max() > _SHARP * job.allowed(best)
    if sharp and not form.cells.axes and fit.objective.scenarios < _MOST_ANNEALED:
        followed = _resolving(job, Followed(space, form.cells), [x])
        x = max(start, x, key=followed.value)
        x = max(x, annealing.annealed(followed, x, _REACH * followed.scale(x)), key=followed.value)
    policy = form.policy(x)
    if isinstance(policy, Curve):
        policy = Tabulation.of(objective, x, policy).trimmed()
    return _better(job, best, policy)


def _resolving(job: Job, form: Form, tables: list[Array]) -> Objective:
    assert form.cells is not None
    anchors = tuple(Lookup(form.space, form.cells, own) for own in tables)
    recipe = replace(job.recipe, anchors=anchors, axes=form.cells.axes, checked=False)
    return Objective(job.plan(recipe), form, job.doubts, job.workers)


def _to_vertex(objective: Objective, x: Array, sides: Array, j: int) -> tuple[Array, Array, Array]:
    """The actions after one parabola along a coordinate, the cells whose top lies further, and how
    far each cell's V falls at its worse side."""
    (down, up), (below, above) = cell_gains(objective, x, sides), (sides - x)[..., j]
    bend = (down / below - up / above) / (above - below)
    vertex = (up / above + bend * above) / (2 * bend)
    trusted = np.clip(vertex, _FURTHEST_VERTEX * below, _FURTHEST_VERTEX * above)
    better = np.where(np.maximum(down, up) > 0, np.where(up > down, above, below), 0)
    curved = (bend > 0) & np.isfinite(vertex)
    moved = x.copy()
    moved[:, j] += np.where(curved, trusted, better)
    outside = (vertex < below) | (vertex > above)
    short = np.where(curved, outside, better != 0)
    return objective.space.repair(moved), short, -np.minimum(down, up)


def _better(job: Job, best: Valued, policy: Policy) -> Valued:
    try:
        found = job.value(policy, job.recipe, grow=not job.sampled)
    except BreakdownError:
        return best
    return found if found.value > best.value - found.assessment.quadrature else best


def _one_cell(job: Job, best: Valued, form: Form, window: Space, x: Array, free: Array) -> Valued:
    from scipy.optimize import minimize, minimize_scalar

    recipe = replace(job.recipe, tolerance=job.recipe.tolerance / _FINER, checked=False)
    length = _length(window, x) * (1 if isinstance(form, Free) else _PARAMETER_LENGTHS)

    def moved(shift: Array) -> Array:
        params = x.copy()
        params[free] += shift * length[free]
        return form.space.repair(params)

    def loss(shift: Array) -> float:
        try:
            return -job.value(form.policy(moved(shift)[None]), recipe, not job.sampled).value
        except BreakdownError:
            return np.inf

    finest = _FINEST_SAMPLED if job.sampled else _FINEST
    if len(free) == 1:
        shift = minimize_scalar(loss, bounds=(-_REACH, _REACH), options={"xatol": finest}).x
    else:
        options = {
            "initial_tr_radius": _REACH,
            "final_tr_radius": finest,
            "maxfev": _TRIALS_EACH * len(free),
        }
        shift = minimize(loss, np.zeros(len(free)), method="COBYQA", options=options).x
    if loss(shift) >= loss(0 * shift):
        return best
    found = _better(job, best, form.policy(moved(shift)[None]))
    if np.abs(shift).max() > _AT_EDGE * _REACH and found.value > best.value + job.allowed(best):
        return _one_cell(job, found, form, window, moved(shift), free)
    return found
