"""Refines a tree of panels wherever the worst case finds it too coarse.

This is globally adaptive Gauss–Lobatto quadrature, which serves kinks, jumps, far tails and narrow
posteriors alike: each round tilts the points as they stand, estimates every panel's error in T, and
splits or extends the panels that matter.
"""

from dataclasses import replace

import numpy as np

from knightian.backend import Array, Numbers
from knightian.errors import ConvergenceError
from knightian.integration import tails
from knightian.integration.points import IMPOSSIBLE, MOST_LEAVES, Points, Task
from knightian.integration.quadrature.breaks import BrokenTree
from knightian.integration.quadrature.leaves import Leaves
from knightian.integration.quadrature.panel_errors import PanelErrors
from knightian.integration.quadrature.tree import Tree
from knightian.integration.rays import DISTANCES
from knightian.integration.transforms import NODES
from knightian.model.variables import Variable

# Rounds of refinement: enough to narrow a panel down to rounding, and few where a rough value or
# only a sign of breakdown is wanted.
_MOST_ROUNDS, _ROUGH_ROUNDS, _PROBING_ROUNDS = 70, 10, 6
# So many times as many rounds may go to finding a posterior's peaks in its inner coordinate. With a
# greater error than the second number, it is not known where its mass lies.
_PEAK_ROUNDS, _UNKNOWN_MASS = 2, 1e-3
# A point with less weight than this, under the baseline and every worst case, is left out of a
# large tree. In a small one it stays, in case a solver moves the worst case there.
_NEGLIGIBLE = 1e-17
# A probe needs only a rough value, so it starts with few panels and stops at so many leaves a row.
_PROBING_PANELS, _PROBING_LEAVES = 4, 3000
# A total mass that is this many tolerances from 1 is more than the rule's own error. One whose log
# is still this far from 0 when all has been searched is not that of a density.
_LOST_MASS, _NO_DENSITY = 3, 0.1
# A density's constant may be off by this many times the rounding that is seen in the rest of it.
_GRAINS = 300
# Probes cost a pass, so a ridge is looked for only once in so many rounds, and only when the worst
# case is this many spreads out, where the baseline has next to no mass.
_RIDGE_ROUNDS, _RIDGE_DISTANCE = 4, 15
# A tree is large from this many leaves. However slight its row, no point above this is left out.
_LARGE, _NEVER_NEGLIGIBLE = 2e4, 1e-7
# Up to this distance each probe is twice as far as the last, so a smooth loss of up to second order
# rises so many times as much in each step. One that rises that many times as much is sudden.
_DOUBLING, _SMOOTH, _SUDDEN = 1024, 4, 6
# A probe matters from this share of the tolerance, since it stands for a whole stretch of tail.
_MATTERS = 0.1


def integrate(task: Task, tolerance: float, panels: int, wide: float) -> Points:
    """The layer's points, with T for each row to within `tolerance` of that row's scale."""
    task = _outcomes_first(task)
    tree = BrokenTree(task, _PROBING_PANELS if task.lenient else panels)
    if tree.short:
        tree = BrokenTree(task, tree.first_panels, close=True)
    points = _integrate(tree, tolerance, wide)
    normalised = not any(variable.evidence for variable in task.variables) and not task.informed
    final = task.strict and not task.lenient and points.ruin is None
    # Mass that the nodes stepped over, such as a narrow part of a mixture, has to be found.
    if not normalised or not final or not np.abs(points.log_mass).max() > _LOST_MASS * tolerance:
        return points
    # A tail that goes on past the largest count is in the error already.
    lost = np.abs(points.log_mass)
    if lost.max() > _GRAINS * tree.grain() and (lost * points.scale >= points.error).any():
        points = _integrate(BrokenTree(task, panels, True, tree.close), tolerance, wide)
    if points.ruin is None and (off := np.abs(points.log_mass)).max() > _NO_DENSITY:
        raise ConvergenceError(
            f"The density of {' and '.join(variable.title for variable in task.variables)} adds up "
            f"to {np.exp(points.log_mass[off.argmax()]):.3g}, not 1. SciPy cannot compute some "
            "families at vast parameters: use the normal that such a one tends to."
        )
    return points


def _outcomes_first(task: Task) -> Task:
    """A break that moves with a later table or count needs a panel for each of its points, and has
    all of them under each. With the table first, each point has its own few panels."""
    features = task.features
    if features is None or task.axes:
        return task

    def is_discrete(variable: Variable) -> bool:
        return variable in features.counts or features.widths[variable] > 1

    order: list[Variable] = []
    for variable in task.variables:
        place = len(order)
        if is_discrete(variable) and (gaps := task.gaps([variable])) is not None:
            needed = features.ancestry(task.parents(variable))
            free = [i + 1 for i, v in enumerate(order) if is_discrete(v) or needed & set(v.names)]
            first = max(free, default=0)
            shared = task.gaps(order[first:])
            both = [] if shared is None else [s for n, s in gaps.nodes.items() if n in shared.nodes]
            place = first if len(both) > 1 or any(both) else place
        order.insert(place, variable)
    sizes = dict(zip(task.variables, task.sizes, strict=True))
    return replace(task, variables=order, sizes=[sizes[variable] for variable in order])


def _integrate(tree: BrokenTree, tolerance: float, wide: float) -> Points:
    task = tree.task
    state = Leaves(tree)
    reach = np.full((len(tree.levels), task.count, 2), wide)
    ruined, ruin = np.zeros(task.count, bool), None
    unreachable = np.zeros(task.count)
    probed = task.checked and not _covered(tree)
    if probed and len(state.leaves):
        probes = tails.probe(task)
        ruined, ruin = probes.ruined, probes.ruin
        reach = np.maximum(_reach(state, probes, tolerance), wide)
    rounds = _PROBING_ROUNDS if task.lenient else _MOST_ROUNDS if task.strict else _ROUGH_ROUNDS
    remaining, spare = rounds, _PEAK_ROUNDS * rounds * (not task.lenient)
    evidence = task.informed or any(variable.evidence for variable in task.variables)
    while True:
        ruined |= state.ruined
        if ruined.any() and not task.lenient:
            error = size = np.zeros(task.count)
            break
        review = PanelErrors(tree, state, tolerance, reach)
        error, unreachable = np.maximum(review.error, review.unsettled), review.unreachable
        seeking = bool(review.unsettled.any()) and spare > 0
        remaining, spare = remaining - (not seeking), spare - seeking
        size = state.scale
        if evidence and (lost := error > _UNKNOWN_MASS).any():
            # A posterior that has not been found may lie where the utility is anything.
            size = np.where(lost, np.maximum(size, np.ptp(state.u[0], axis=-1)), size)
        if review.ruin is not None and task.strict and not task.lenient:
            ruined, ruin = ruined | review.runaway, ruin or review.ruin
        busy = ~ruined & ~tree.failed & (remaining > 0) & (len(state.leaves) < task.most)
        if (
            probed
            and not task.lenient
            and len(review.findings) > 1
            and remaining % _RIDGE_ROUNDS == 0
            and not seeking
        ):
            # A ridge between the rays shows itself by drawing the worst case out along it.
            heaviest = state.rows.weights[0, state.row, state.place] * (
                error[state.row] > tolerance
            )
            direction = tree.direction(state.node[heaviest.argmax()])
            if heaviest.any() and np.abs(direction).max() > _RIDGE_DISTANCE:
                probes = tails.probe(task, direction)
                ruined, ruin = ruined | probes.ruined, ruin or probes.ruin
        busy &= ~(error * size < state.rounding)
        # Rows are padded to the longest, so one of many must not take the memory of them all.
        longest = _PROBING_LEAVES if task.lenient else max(MOST_LEAVES / task.count, _LARGE)
        busy &= np.bincount(state.row, minlength=task.count) < longest
        if not review.refine(busy):
            break
        state = Leaves(tree)
    negligible = np.minimum(
        _NEGLIGIBLE / np.reshape(task.importance + 1e-300, (-1, 1)), _NEVER_NEGLIGIBLE
    )
    # Under a doubt that is a power, a weight that underflows could matter only by an overflow.
    powered = task.doubt.moment < np.inf and not state.operator.kernel.reaches_worst
    least = np.exp(IMPOSSIBLE) if powered and tails.is_ruinless(task) else 0.0
    points = state.points(least if wide or len(state.leaves) < _LARGE else negligible)
    points.error = error * size + unreachable * state.scale + _unsearched(tree, state)
    points.values = np.where(tree.failed, np.nan, np.where(ruined, -np.inf, points.values))
    if ruined.any():
        points.ruin = ruin or tree.ruin or tails.certain_ruin(task)
    return points


def _unsearched(tree: BrokenTree, state: Leaves) -> Numbers:
    """What the stretches whose breaks were not all found may be worth, at the extremes of u."""
    if not tree.unsearched.any():
        return 0.0
    felt = np.exp(state.logp) + state.rows.weights[0] > _NEGLIGIBLE
    ends = [np.where(felt, side * state.u[0], -np.inf).max(-1) * side for side in (-1, 1)]
    logp = np.log(tree.unsearched)[:, None] + np.zeros(2)
    return np.abs(state.operator.influence(state.rows.at(0), np.stack(ends, -1), logp)).sum(-1)


def _covered(tree: Tree) -> bool:
    """Whether the leaves are every scenario there is, as for small counts, so that there are no
    tails to probe."""
    panels = [level.panels for level in tree.levels if level.panels.count]
    return (bool(panels) or any(level.listed for level in tree.levels)) and all(
        own["discrete"].all() and not own["open"].any() and np.diff(own["ends"]).max() <= NODES
        for own in panels
    )


def _reach(state: Leaves, probes: tails.Probes, tolerance: float) -> Array:
    """How far each coordinate must go in each row, down and up, to meet every probe that could
    matter."""
    count, rise = len(probes.u), -np.diff(probes.u)
    # A sudden loss may begin anywhere after the probe before, where the density is higher.
    sudden = (rise > _SUDDEN * np.abs(np.roll(rise, 1, -1))) & (DISTANCES[1:] <= _DOUBLING)
    # On a scale of logarithms a straight line rises as fast, but so does the rarity.
    need = rise / -np.diff(probes.logp)
    sudden &= ~(np.abs(need) <= _SUDDEN / _SMOOTH * np.abs(np.roll(need, 1, -1)))
    logp = np.where(sudden, probes.logp[..., :-1], probes.logp[..., 1:])
    logp = (logp - state.log_mass[:, None, None]).reshape(count, -1)
    u = probes.u[..., 1:].reshape(count, -1)
    least = _MATTERS * tolerance * state.scale[:, None]
    if state.operator.kernel.reaches_worst:
        lowest = np.where(state.logp > -np.inf, state.u[0], np.inf).min(-1, keepdims=True)
        matters = (u < lowest - least) & (rise.reshape(count, -1) > least)
    else:
        own = state.rows.at(0)
        matters = np.abs(state.operator.influence(own, u, logp)) > least
    matters = (matters & np.isfinite(u)).reshape(rise.shape)
    furthest = (matters * DISTANCES[1:]).max(-1, initial=0)
    axial = probes.directions * (np.abs(probes.directions).sum(-1, keepdims=True) == 1)
    along = axial.T[:, None] * furthest
    return np.stack([-along.min(-1, initial=0), along.max(-1, initial=0)], -1)
