"""The coefficients of `Linear` and `Spline`."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import Operator
from knightian.integration.plan import Block
from knightian.objective import passes
from knightian.objective.forms import Coefficients, Form, Free
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.solvers import newton, search
from knightian.solvers.found import Found
from knightian.solvers.local import ascend

# The steps among which an action's own scale is sought, and the scenarios that show it.
_LADDER, _SCENARIOS = 10.0 ** np.arange(-12, 13), 256
# A line is searched out to these shares of the coefficients' size, one after the other.
_WINDOWS = (1, 0.2, 0.03)
# More coefficients than this would only learn the sample's noise from a search of each line.
_MOST_SCANNED = 12
# At first ruin costs only this many times the utility's scale.
_RUIN = 10
# From a ruinous rule, these shares of the way back to a safe one are tried.
_BACKS = np.r_[2.0 ** np.arange(-20, 0), 1 - 2.0 ** np.arange(-2, -8, -1), 1]
# The scenarios that may be visited in the search of all the lines.
_EFFORT = 2e7
# A coefficient's length is at most one of these parts of its range, to leave room on both sides.
_PARTS_OF_WIDTH = 4
# A start is this share of the way off a bound: enough for a slope, and too little to lose much.
_INWARD = 1e-3
# Scores start along the slope of a V rounded by this share of its scale, found with this step. At
# this length the options are told apart, and their chances still have a slope.
_SOFTEST, _DIFFERENCE, _FIRST_SCORES = 0.3, 1e-5, 6
# They then climb a less rounded V. Scores can grow without end, so the climbs are short, and each
# one's end is a candidate.
_SOFT, _SCORE_ROUNDS, _SCORE_STEPS, _SCORE_PRECISION = 0.02, 3, 6, 1e-7
# The climb in which ruin is finite only finds a start, so it may be rough.
_START_PRECISION, _START_STEPS = 1e-6, 30
# The most points for a line. Each side of a window has one of so many shares of them, and with too
# few a scan is not worth making.
_MOST_ON_A_LINE, _SCAN_SHARES, _FEWEST_ON_A_SIDE = 2000, 4, 4


def featured(
    objective: Objective, form: Coefficients, start: Array, constant: Array, warm: bool
) -> Found:
    """Climb from the best constant action. The form is only a stand-in for a rule with choices or
    whole numbers, so the candidates are compared as the rules that they really are."""
    actions, sure = form.actions, form.constant(constant)
    lengths, widths = _lengths(objective, form, constant), form.relaxed.width / _PARTS_OF_WIDTH
    for name, where in form.relaxed.slices.items():
        if form.scores[where].all():
            sure[0, where.start + int(constant[actions.slices[name]][0])] = 1
        else:
            widths[where] = lengths[actions.slices[name]]
    candidates = [start, sure] if warm else [sure]
    # On a bound, half of every change would be clipped away.
    inward = actions.centre - constant
    inward /= np.max(np.abs(inward) / (_PARTS_OF_WIDTH * lengths), initial=1)
    x = start if warm else form.constant(constant + _INWARD * inward)
    scores, reach = (np.tile(own, x.size // len(own)) for own in (form.scores, widths))
    if scores.any():
        # With all the options equally likely, the slope is the regression of their utilities.
        slope = (
            objective.softened(_SOFTEST * objective.scale(x))
            .model(x * ~scores, Steps(_DIFFERENCE * reach[None], None))
            .slope
            * scores
        )
        x = x * ~scores + _FIRST_SCORES * slope / (np.linalg.norm(slope) or 1)
        candidates.append(x)
        for _ in range(_SCORE_ROUNDS):
            x = newton.climb(
                objective.softened(_SOFT * objective.scale(x)),
                x,
                _SCORE_PRECISION,
                np.where(scores, 1, reach),
                most=_SCORE_STEPS,
            )
            candidates.append(x)
    else:
        ruin = objective.value(sure) - _RUIN * objective.scale(sure)
        x = newton.climb(
            objective.reformed(form.at("drawn in", ruin)),
            x,
            _START_PRECISION,
            reach,
            most=_START_STEPS,
        )
        if objective.value(x) == -np.inf:
            backs = x + _BACKS[:, None, None] * (candidates[0] - x)
            x = backs[objective.values(backs).argmax()]
        candidates.append(ascend(objective, x).params)
    exact = objective.reformed(form.at("exact"))
    # Of equals, the last has been fitted the most.
    best = candidates[::-1][int(exact.values(np.array(candidates[::-1])).argmax())]
    if objective.proof.jumps or (actions.integer.any() and objective.exact):
        best = _scan(exact, best, reach, scores)
    return Found(best)


def _lengths(objective: Objective, form: Coefficients, constant: Array) -> Array:
    """For each coordinate, the step from the best constant that would gain most if it were taken
    only in the scenarios that it helps. A rule's actions differ by about that much."""
    space, plan = form.actions, objective.plan
    lengths, prior = space.width / _PARTS_OF_WIDTH, np.exp(plan.prior.logp)
    if objective.acted:
        return lengths
    for j in np.flatnonzero(~space.scaled):
        moves = np.r_[0, _LADDER, -_LADDER][:, None] * (np.arange(space.size) == j)
        points = np.unique(space.repair(constant + moves), axis=0)
        (gains,) = objective.workers.over(
            plan,
            _hindsight,
            Free(space, None),
            np.vstack([constant, points])[:, None],
            each=lambda rows: (prior[rows],),
            only=[plan.block_of(passes.resample(prior, 1)[0])],
        )
        step = abs(points[gains.argmax(), j] - constant[j])
        if gains.max() > 0 and step < _LADDER[-1] / 2:
            lengths[j] = min(step, (space.high[j] - space.low[j]) / _PARTS_OF_WIDTH)
    return lengths


def _hindsight(block: Block, form: Form, candidates: Array, prior: Array) -> Array:
    """What each candidate after the first gains on it, over the scenarios in which it gains."""
    count = max(_SCENARIOS // block.shape[1], 1)
    few = passes.part(block, passes.resample(prior, min(count, block.shape[0])))
    u = np.concatenate(
        [
            np.broadcast_to(u, (len(u), *few.shape))
            for _, u in passes.utilities(few, form, candidates)
        ]
    )
    rises = np.nan_to_num(np.maximum(u[1:] - u[0], 0), posinf=0)
    return (rises * np.exp(few.points.logp)).sum((1, 2))


def _scan(objective: Objective, x: Array, reach: Array, scores: Array) -> Array:
    """The rule's own value is a staircase, so each coefficient is tried along a whole line."""
    count = search.allowance(objective, _EFFORT / x.size, 0, _MOST_ON_A_LINE) // _SCAN_SHARES
    if x.size > _MOST_SCANNED or count < _FEWEST_ON_A_SIDE:
        return x
    fixed = not objective.acted
    for share in _WINDOWS:
        for j, length in enumerate(share * reach * np.abs(x).max() / reach.max()):
            moves = (
                _switches(objective, x, j, length)
                if scores[j] and fixed and objective.value(x) > -np.inf
                else np.linspace(-length, length, 2 * count)
            )
            if len(moves):
                lined = x + moves[:, None] * (np.arange(x.size) == j)
                x = search.adopt(objective, x, lined[:, None])[0]
    return x


def _switches(objective: Objective, x: Array, j: int, length: float) -> Array:
    """The most promising changes in a score's coefficient. Each scenario changes its option once
    along the line, so one sort gives the value of every change against the present worst case."""
    weights = objective.survey(x).rows.weights
    parts = objective.workers.over(
        objective.plan,
        _changes_of_option,
        objective.form,
        objective.operators[1],
        x,
        j,
        length,
        each=lambda rows: (weights[rows],),
    )
    places, gains = np.concatenate(parts, -1)
    found = []
    for side in (-1, 1):
        own = np.copysign(1, places) == side
        distinct, group = np.unique(np.abs(places[own]), return_inverse=True)
        totals = np.cumsum(np.bincount(group, gains[own]))
        middles = (distinct + np.r_[distinct[1:], length]) / 2
        # The worst case will move too, so a long step may disappoint where a short one does not.
        for share in _WINDOWS:
            within = np.where(distinct <= share * length, totals, 0)
            found += [side * middles[within.argmax()]] if within.max(initial=0) > 0 else []
    return np.unique(found)


def _changes_of_option(
    block: Block,
    form: Coefficients,
    operator: Operator,
    x: Array,
    j: int,
    length: float,
    prior: Array,
) -> Array:
    """Where along the line each scenario takes or leaves the option, and what that gains."""
    _, u, rows = passes.tilted(block, form, operator, x)
    design, column = form.design(block), j % form.relaxed.size
    inputs = design.spread(x)
    rate = design.spread(1.0 * (np.arange(x.size) == j)[None])[..., column]
    where = next(own for own in form.relaxed.slices.values() if column < own.stop)
    rivals = [inputs[..., k] for k in range(where.start, where.stop) if k != column]
    lead = inputs[..., column] - (np.max(rivals, 0) if rivals else -np.inf)
    other = inputs.copy()
    other[..., column] = np.where(lead > 0, -np.inf, np.inf)
    rise = form.utility(block.recipe.problem.payoff, other[None], block.columns)[0] - u
    gains = np.nan_to_num(prior[:, None] * rows.weights * rise, neginf=-np.inf)
    places = np.broadcast_to(-lead / rate, gains.shape)
    near = np.abs(places) < length
    return np.array([places[near], gains[near]])
