"""Options and whole numbers: pure rules, lotteries and integer actions."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.space import Space
from knightian.objective.forms import Free, Lottery
from knightian.objective.objective import Objective
from knightian.solvers import bundle, cutting, newton, search
from knightian.solvers.local import Found, ascend, concave, defined

_MOST_LOTTERY_CHANCES = 3000


def best_lottery(objective: Objective, options: Array, rule: Array) -> tuple[Objective, Found]:
    """The best lottery over these options in each cell, starting from a pure rule."""
    mixed = objective.reformed(Lottery(options, objective.form.cells))
    return mixed, ascend(mixed, (options[None] == rule[:, None]).all(-1) * 1.0)


def pure_rule(objective: Objective, options: Array, start: Array) -> Found:
    if objective.plan.recipe.problem.layers.acted or objective.value(start) == -np.inf:
        if len(start) * np.log(len(options)) <= np.log(search.allowance(objective, 2e8, 64, 4096)):
            rules = options[np.indices([len(options)] * len(start)).reshape(len(start), -1).T]
            values = objective.values(rules)
            return Found(rules[values.argmax()], lambda: float(values.max()))
        start = defined(objective, start)
        if objective.plan.recipe.problem.layers.acted or objective.value(start) == -np.inf:
            return Found(search.sweep(objective, start, options))
    rules = cutting.PureRules(objective, options, start)
    bayes = objective.under(TRUST).changes(start, rules.every)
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
        rules.respond(*saddle() if saddle else (mixed, found.params), pure)
        rules.offer(options[found.params.argmax(-1)])
    if not settled():
        rules.offer(search.sweep(objective, rules.best, options))
        rules.respond(objective, rules.best)
    if not settled():
        # Finer cells do more for a continuous signal than a long search among these would.
        rules.finish(unit, 3 if objective.form.cells and objective.form.cells.axes else 300)
    # The lottery's worst case is least favourable to the pure rule only if it does as well.
    if saddle is not None and saddle()[0].ceiling(saddle()[1]) - rules.value > 1e-4 * unit:
        saddle = None
    return Found(rules.best, lambda: max(rules.bound, rules.value), saddle)


def integer(objective: Objective, start: Array) -> Found:
    """A concave utility of many whole numbers: planes from its relaxation close in on the best."""
    space, rng = objective.space, np.random.default_rng(0)
    relaxed = objective.reformed(
        Free(Space({k: a.relaxed() for k, a in space.actions.items()}), objective.form.cells)
    )
    loose = concave(relaxed, defined(relaxed, start))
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
