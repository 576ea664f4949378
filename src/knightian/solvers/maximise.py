"""Chooses the solver from what is known of the actions and the utility."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.space import Space
from knightian.objective.forms import Featured, Free, Given, Lottery, Parametric
from knightian.objective.objective import Objective
from knightian.objective.passes import Steps
from knightian.solvers import bundle, cutting, newton, search

_MOST_LOTTERY_CHANCES = 3000


class Found(NamedTuple):
    """Attributes:
    bound: works out a proved bound on every rule's value, if there is one.
    saddle: where V has a corner at the answer, a rounded objective and its best point, whose
        worst case is the least favourable one.
    """

    params: Array
    bound: Callable[[], float | None] = lambda: None
    saddle: tuple[Objective, Array] | None = None


def maximise(objective: Objective, start: Array, warm: bool = False) -> Found:
    """The best parameters. With `warm`, `start` is the same problem's answer on other points."""
    form, space = objective.form, objective.space
    if isinstance(form, Featured):
        found = _featured(objective, form, start, warm)
    elif (
        options := space.options(
            search.allowance(objective, 2e8 if form.count == 1 else 2e7, 64, 100_000)
        )
    ) is not None:
        found = (
            _enumerate(objective, options)
            if form.count == 1
            else _pure_rule(objective, options, start)
        )
    elif objective.proof.concave and not space.integer.any():
        found = _concave(objective, _defined(objective, start))
    elif objective.proof.concave and np.isfinite(space.high - space.low).all():
        found = _integer(objective, start)
    else:
        found = _anything(objective, start, warm)
    _check_undefined(objective, found.params)
    return found


def _precision(objective: Objective) -> float:
    """A value within this share of the scale. The last Newton step does far better than it."""
    return (
        (1e-11 if objective.scenarios < 1e5 else 1e-9)
        if objective.proof.kinks
        else 1e-13
        if objective.scenarios < 2e5
        else 1e-9
    )


def _enumerate(objective: Objective, options: Array) -> Found:
    values = objective.values(options[:, None])
    return Found(options[values.argmax()][None], lambda: float(values.max()))


def _defined(objective: Objective, start: Array) -> Array:
    """`start`, or if its value is −∞ the best of some other points."""
    if objective.value(start) > -np.inf:
        return start
    space = objective.space
    small = space.repair(np.zeros(space.size))
    toward = space.repair(small + 0.3 ** np.arange(1, 24)[:, None] * (space.centre - small))
    points = np.vstack([toward, small, search.scattered(objective, 64)])
    candidates = np.broadcast_to(points[:, None], (len(points), *start.shape))
    return candidates[objective.values(candidates).argmax()].copy()


def _local(objective: Objective, x: Array, smooth_only: bool = False) -> Found:
    """Newton's method, and then whatever the utility's kinks need."""
    saddle, precision = None, _precision(objective)
    unit, stages = objective.scale(x), list(newton.roundings(objective, x, precision))
    last, x = stages[-1]
    if last.floor:
        # Less rounding than this would leave the worst case's weights to rounding error.
        unit = objective.scale(x) or unit
        rounded, near = next((each for each in stages if each[0].floor < 3e-7 * unit), stages[-1])
        saddle = rounded, newton.climb(rounded, near, 1e-17, 1e-5 * objective.space.width, most=8)
    if (
        objective.proof.kinks
        and not smooth_only
        and (~objective.space.integer).sum() > 1
        and x.size <= 200
    ):
        x = bundle.follow_ridges(objective, x, 1e-9 if objective.scenarios < 2e4 else 2e-7)
    return Found(x, saddle=saddle)


def _concave(objective: Objective, start: Array) -> Found:
    if objective.value(start) == -np.inf:
        return Found(start)
    found = _local(objective, start)
    x = (
        search.tidy(objective, found.params)
        if objective.proof.kinks or found.saddle
        else found.params
    )
    return Found(x, lambda: _concave_bound(*found.saddle or (objective, x)), found.saddle)


def _concave_bound(objective: Objective, x: Array) -> float | None:
    """The highest that the tangent plane at x rises over the feasible set."""
    space = objective.space
    if not np.isfinite(space.high - space.low).all() or (objective.proof.kinks and space.size > 1):
        return None
    if objective.proof.kinks:
        ends = np.array([space.low, space.high])[:, None] + 0 * x
        near = space.repair(x + 1e-8 * (ends - x))
        rises = objective.changes(x, near) / 1e-8
        return objective.ceiling(x) + float(np.maximum(rises.max(0), 0).sum())
    slope = objective.model(x, Steps(1e-6 * space.width + 0 * x, None)).slope
    rise = 0.0
    for own, point in zip(slope, x, strict=True):
        best = np.where(own > 0, space.high, space.low)
        if len(space.matrix) and own.any():
            from scipy.optimize import Bounds, LinearConstraint, milp

            limits = LinearConstraint(space.matrix, space.lower, space.upper)
            cost = -own / np.abs(own).max()
            best = milp(1e3 * cost, bounds=Bounds(space.low, space.high), constraints=limits).x
        rise += max(float(own @ (best - point)), 0.0)
    return objective.ceiling(x) + rise


def best_lottery(objective: Objective, options: Array, rule: Array) -> tuple[Objective, Found]:
    """The best lottery over these options in each cell, starting from a pure rule."""
    mixed = objective.reformed(Lottery(options, objective.form.cells))
    return mixed, _local(mixed, (options[None] == rule[:, None]).all(-1) * 1.0)


def _trusting(objective: Objective) -> Objective:
    return Objective(objective.plan, objective.form, (TRUST, TRUST), objective.workers)


def _pure_rule(objective: Objective, options: Array, start: Array) -> Found:
    if objective.plan.recipe.problem.layers.acted or objective.value(start) == -np.inf:
        if len(start) * np.log(len(options)) <= np.log(search.allowance(objective, 2e8, 64, 4096)):
            rules = options[np.indices([len(options)] * len(start)).reshape(len(start), -1).T]
            values = objective.values(rules)
            return Found(rules[values.argmax()], lambda: float(values.max()))
        start = _defined(objective, start)
        if objective.plan.recipe.problem.layers.acted or objective.value(start) == -np.inf:
            return Found(_sweep(objective, start, options))
    rules = cutting.PureRules(objective, options, start)
    bayes = _trusting(objective).changes(start, rules.every)
    rule = options[bayes.argmax(0)]
    rules.offer(rule)
    unit = objective.scale(rule) or 1.0

    def settled() -> bool:
        return bool(rules.bound - rules.value <= 1e-11 * unit)

    for _ in range(4):
        if not settled() or not rules.planes:
            rule = rules.respond(objective, rule)
    saddle, ruinous = None, not np.isfinite(bayes).all()
    if not settled() and not ruinous and len(options) * len(start) <= _MOST_LOTTERY_CHANCES:
        mixed, found = best_lottery(objective, options, rules.best)
        pure = np.broadcast_to(np.eye(len(options))[:, None], (len(options), *found.params.shape))
        saddle = found.saddle
        rules.respond(*saddle or (mixed, found.params), pure)
        rules.offer(options[found.params.argmax(-1)])
    if not settled():
        rules.offer(_sweep(objective, rules.best, options))
        rules.respond(objective, rules.best)
    if not settled():
        # Finer cells do more for a continuous signal than a long search among these would.
        rules.finish(unit, 3 if objective.form.cells and objective.form.cells.axes else 300)
    # The lottery's worst case is least favourable to the pure rule only if it does as well.
    if saddle is not None and saddle[0].ceiling(saddle[1]) - rules.value > 1e-4 * unit:
        saddle = None
    return Found(rules.best, lambda: max(rules.bound, rules.value), saddle)


def _sweep(objective: Objective, x: Array, points: Array) -> Array:
    """Offer the same actions to every cell, until none is taken."""
    candidates = (
        np.broadcast_to(points[:, None], (len(points), *x.shape)) if points.ndim == 2 else points
    )
    for _ in range(12):
        before = objective.value(x)
        x = search.adopt(objective, x, candidates)[0]
        if not objective.value(x) > before + 1e-12 * abs(before):
            break
    return x


def _integer(objective: Objective, start: Array) -> Found:
    """A concave utility of many whole numbers: planes from its relaxation close in on the best."""
    space, rng = objective.space, np.random.default_rng(0)
    relaxed = objective.reformed(
        Free(Space({k: a.relaxed() for k, a in space.actions.items()}), objective.form.cells)
    )
    loose = _concave(relaxed, _defined(relaxed, start))
    x = loose.params
    near = newton.climb(objective, space.repair(x), 1e-11)
    first = search.poll(objective, near, min(0.05, 2 / space.width[space.integer].max()))
    if len(x) > 1:
        return Found(newton.climb(objective, first, 1e-11), loose.bound)

    def cut(point: Array) -> cutting.Cut:
        near, height, slope = bundle.plane(relaxed, point[None], space.width[None], rng)
        return objective.value(point[None]), height + np.vdot(slope, point - near), slope[0]

    planes = [
        (height - slope @ p, slope)
        for p in (x[0], first[0])
        for _, height, slope in [cut(p)]
        if np.isfinite(height)
    ]
    best, bound = cutting.outer_approximation(
        cut,
        planes,
        (first[0], objective.value(first)),
        cutting.feasible_set(space),
        objective.scale(first) or 1.0,
    )
    return Found(newton.climb(objective, best[None], 1e-11), lambda: bound)


def _polish(objective: Objective, x: Array, reach: float) -> Found:
    """A local maximum of a utility that may be anything."""
    space, proof = objective.space, objective.proof
    found = Found(x)
    if not objective.plan.recipe.problem.layers.acted and not space.integer.all():
        found = _local(objective, x, smooth_only=proof.jumps and space.size <= 3)
    # Slopes say nothing of jumps, so their answer is checked against values.
    if proof.jumps or (space.integer & ~space.unordered).any():
        finest = 1e-11 if objective.plan.recipe.exact else 1e-6
        polled = search.poll(objective, found.params, reach, finest)
        if objective.value(polled) > objective.value(found.params) + 1e-7 * objective.scale(polled):
            found = Found(polled)
        found = found._replace(params=polled)
    return found


def _anything(objective: Objective, start: Array, warm: bool) -> Found:
    space, count = objective.space, len(start)
    effort = 3e6 if objective.plan.recipe.problem.layers.acted else 0
    objective.value(start)  # What a candidate costs is known once the utility has run.
    size = search.allowance(
        objective,
        (3e7 + 5 * effort) / count**0.5,
        16 if count == 1 else 32,
        4096 if space.size == 1 else 16384,
    )
    size = max(size // 24, 16) if warm else size
    points = search.scattered(
        objective, size, start[0] if isinstance(objective.form, Parametric) else None
    )
    reach = min(2 * len(points) ** (-1 / space.size), 0.25)
    if count > 1:
        found = _cell_by_cell(objective, _defined(objective, start), points, reach)
    else:
        most = (
            search.allowance(objective, 3e5 / space.size, 3, 12)
            + int(np.prod(space.width[space.unordered] + 1).clip(1, 24))
            - 1
        )
        starts = search.peaks(objective, points, 1 if warm and not space.unordered.any() else most)
        if objective.value(start) > -np.inf and (start != space.centre).any() | isinstance(
            objective.form, Parametric
        ):
            starts = np.vstack([start, starts])
        tries = [_polish(objective, point[None], reach) for point in starts]
        found = max(tries, key=lambda each: objective.value(each.params))
    return found._replace(params=search.tidy(objective, found.params))


def _cell_by_cell(objective: Objective, x: Array, points: Array, reach: float) -> Found:
    """Search globally in each cell, polish them together, and repeat while that helps."""
    space = objective.space
    candidates = np.broadcast_to(points[:, None], (len(points), *x.shape))
    choices = np.unique(points[:, space.unordered], axis=0)
    if 1 < len(choices) <= 8 and not space.integer.all():
        # An option can be judged only with the continuous actions that suit it.
        suited = []
        for choice in choices:
            own = candidates[(points[:, space.unordered] == choice).all(-1)]
            suited.append(
                _polish(
                    objective,
                    _sweep(objective, own[objective.values(own).argmax()].copy(), own),
                    reach,
                ).params
            )
        candidates = np.concatenate([candidates, suited])
    unit = objective.scale(x) or 1.0
    # Cells cannot move one at a time along a corner of V, but they can once it is rounded.
    rounded = objective.softened(0.05 * unit)
    found = max(
        Found(x),
        _polish(objective, _sweep(rounded, x, candidates), reach),
        key=lambda f: objective.value(f.params) + 1e-12 * unit * (f.params is not x),
    )
    for _ in range(3):
        moved = _sweep(objective, found.params, candidates)
        if objective.value(moved) <= objective.value(found.params) + 1e-9 * unit:
            break
        found = _polish(objective, moved, reach)
    return found


def _featured(objective: Objective, form: Featured, start: Array, warm: bool) -> Found:
    """Climb from the best constant action. The form is only a stand-in for a rule with choices or
    whole numbers, so the candidates are compared as the rules that they really are."""
    candidates = [start] if warm else []
    constant = maximise(
        objective.reformed(Free(form.actions, None)), form.actions.centre[None]
    ).params[0]
    # On a bound, half of every change would be clipped away.
    x = start if warm else form.constant(constant + 1e-3 * (form.actions.centre - constant))
    scores = np.tile(form.scores, x.size // len(form.scores))
    reach = np.tile(form.relaxed.width / 4, x.size // len(form.scores))
    if scores.any():
        sure = form.constant(constant)
        for name, where in form.relaxed.slices.items():
            if form.scores[where].all():
                sure[0, where.start + int(constant[form.actions.slices[name]][0])] = 1
        # With all the options equally likely, the slope is the regression of their utilities.
        slope = (
            objective.softened(0.3 * objective.scale(x))
            .model(x * ~scores, Steps(1e-5 * reach[None], None))
            .slope
            * scores
        )
        x = x * ~scores + 6 * slope / (np.linalg.norm(slope) or 1)
        candidates += [sure, x]
        for _ in range(3):
            x = newton.climb(
                objective.softened(0.02 * objective.scale(x)),
                x,
                1e-7,
                np.where(scores, 1, reach),
                most=6,
            )
            candidates.append(x)
    else:
        x = _local(objective, newton.climb(objective, x, 1e-4, reach, most=30)).params
        candidates.append(x)
    if objective.proof.jumps:
        candidates.append(search.poll(objective, x, 0.02, 1e-6))
    values = [
        objective.reformed(Given(form.policy(each))).value(np.empty((1, 0))) for each in candidates
    ]
    return Found(candidates[int(np.argmax(values))])


def _check_undefined(objective: Objective, best: Array) -> None:
    """Raise for a NaN that the search met, unless it lies beyond ruin, as log(wealth < 0) does."""
    if not objective.undefined:
        return
    bad, good = objective.undefined[0], best
    if objective.value(best) == -np.inf:
        raise objective.fault(bad)
    trusting = _trusting(objective)
    for _ in range(60):
        middle = np.where(objective.space.integer, best, good / 2 + bad / 2)
        good, bad = (
            (good, middle) if np.isnan(trusting.survey(middle).risks).any() else (middle, bad)
        )
    lowest = Objective(
        objective.plan, objective.form, (TRUST.at(xi=0), TRUST.at(xi=0)), objective.workers
    )
    far, near, edge = (lowest.value(good + share * (best - good)) for share in (1e-4, 1e-8, 1e-12))
    if not (far > near and near - edge > 0.5 * (far - near)):
        raise objective.fault(objective.undefined[0])
