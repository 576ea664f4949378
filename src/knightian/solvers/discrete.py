"""Options and whole numbers: pure rules, lotteries and integer actions."""

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.space import Space
from knightian.objective.forms import Free, Lottery
from knightian.objective.objective import Objective
from knightian.solvers import bundle, cutting, newton, search, separable
from knightian.solvers.local import Found, ascend, concave, defined

_MOST_LOTTERY_CHANCES = 3000


def best_lottery(
    objective: Objective, options: Array, rule: Array
) -> tuple[Objective, Array, Array]:
    """The best lottery over these options in each cell, from a pure rule. An option joins the
    search only once it is a best response, so the many that never are cost little.

    Returns an objective over all the options, rounded if V has a corner there, the chances, and
    what each option would add in each cell against their worst case.
    """
    cells, chances = objective.form.cells, (options[None] == rule[:, None]).all(-1) * 1.0
    full = judge = objective.reformed(Lottery(options, cells))
    pure = np.broadcast_to(np.eye(len(options))[:, None], (len(options), *chances.shape))
    playing, solved = chances.any(0), False
    least = 1e-10 * objective.scale(rule)
    while True:
        table = judge.changes(chances, pure)
        wanted = np.isin(np.arange(len(options)), table.argmax(0)[table.max(0) > least])
        if solved and not (wanted & ~playing).any():
            return judge, chances, table
        playing, solved = playing | wanted, True
        found = ascend(objective.reformed(Lottery(options[playing], cells)), chances[:, playing])
        rounded, best = found.saddle() if found.saddle else (objective, found.params)
        judge = full.softened(rounded.floor)
        chances = np.zeros(chances.shape)
        chances[:, playing] = best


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

    rule = rules.respond(rule)
    if not settled() and np.isfinite(bayes).all():
        chosen = separable.best_options(objective, options, unit)
        if chosen is not None:
            rules.offer(options[chosen])
            rules.bound = rules.value
    for _ in range(3):
        if not settled():
            rule = rules.respond(rule)
    saddle, cornered = None, not all(d.trusting or (d.smooth and d.xi) for d in objective.doubts)
    # At a corner the lottery is worth solving for its least favourable prior alone.
    hard = (cornered and len(objective.plan) < 1e4) or (
        not settled() and (cornered or rules.undecided(unit) > 30)
    )
    if hard and np.isfinite(bayes).all() and 2 * len(start) <= _MOST_LOTTERY_CHANCES:
        mixed, chances, table = best_lottery(objective, options, rules.best)
        rules.add_plane(mixed.ceiling(chances), table.T)
        rules.offer(options[chances.argmax(-1)])
        saddle = (mixed, chances) if mixed.floor else None
    if hard and not settled():
        rules.offer(search.sweep(objective, rules.best, options))
        rules.respond(rules.best)
    if not settled():
        # Finer cells do more for a continuous signal than a long search among these would.
        rules.finish(unit, 3 if objective.form.cells and objective.form.cells.axes else 300)
    if saddle is None or saddle[0].ceiling(saddle[1]) - rules.value > 1e-4 * unit:
        return Found(rules.best, lambda: max(rules.bound, rules.value))
    # The lottery's worst case is least favourable to a pure rule that does as well.
    return Found(rules.best, lambda: max(rules.bound, rules.value), lambda: saddle)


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
