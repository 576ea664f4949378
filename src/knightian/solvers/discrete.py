"""Options and whole numbers: pure rules, lotteries and integer actions."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.model.payoff import Payoff
from knightian.objective.forms import Lottery
from knightian.objective.objective import Objective
from knightian.rules.signals import Cells
from knightian.solvers import cutting, newton, search, separable
from knightian.solvers.found import Found
from knightian.solvers.local import ascend, concave
from knightian.solvers.search import defined

_MOST_LOTTERY_CHANCES = 3000
# Finer cells do more for two continuous signals than a long search among these would. One signal
# needs none, because its thresholds are moved off the cells' edges afterwards.
_MOST_PLANES, _PLANES_ON_A_GRID = 300, 3
# A gap of this share of the utility's scale means that the search ran out of work.
_OPEN_GAP = 1e-6
# A lottery that only shows which options follow which: its rounding, as a share of the scale.
_ROUGH_FLOOR, _ROUGH_STEPS = 0.02, 12
# With more cells, the exact lottery would cost more than the search that it is to guide.
_MOST_EXACT_CELLS = 200
# A loss of this many scales deters as ruin does, unless it is very rare.
_RUIN = 1e6
# The roundings under which cells are swept, as shares of the scale.
_SWEEP_FLOORS = (2e-2, 5e-3, 1e-3)
# As shares of the scale, and a little above rounding: the gain for which an option joins a lottery,
# and the gap at which a pure rule is proved best.
_JOINS, _CLOSED = 1e-10, 1e-11
# Where no plane bounds V, every rule is valued if this many scenarios pay for it.
_LISTING_EFFORT, _FEWEST_LISTED, _MOST_LISTED = 2e8, 64, 4096
# Best responses are cheap but can cycle, so only a few more are tried.
_RESPONSES = 3
# The lottery is solved where the prior has so few points that it is cheap, or where what is left
# open is too much for planes alone.
_FEW_POINTS, _MANY_UNDECIDED = 1e4, 30
# A pure rule within this share of the scale of the best lottery shares its worst case.
_AS_GOOD = 1e-4


class _Centred(Lottery):
    """A lottery whose utilities are measured from a `level`. The chances sum to 1 only to within
    rounding, which a large constant in the utility would turn into noise in V and its slopes.

    `ruin` stands in for −∞, which has no slope to keep a search away from it.
    """

    def __init__(
        self, options: Array, cells: Cells | None, level: float, ruin: float = -np.inf
    ) -> None:
        super().__init__(options, cells)
        self.level, self.ruin = level if np.isfinite(level) else 0.0, ruin

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        def lowered(actions: Array, columns: Mapping[str, Array]) -> Array:
            u = payoff(actions, columns) - self.level
            return np.where(u == -np.inf, self.ruin, u)

        return super().utility(cast(Payoff, lowered), inputs, columns)


def lottery(objective: Objective, start: Array) -> Found:
    """The best chances of a lone `Choice(mixed=True)`."""
    if objective.value(start) == -np.inf:
        # Only chances of exactly 0 escape an option that can be ruinous.
        sure = np.eye(objective.space.size)[:, None] + 0 * start
        start = defined(objective, sure[objective.values(sure).argmax()])
    level, ruin = objective.value(start), -_RUIN * (objective.scale(start) or 1.0)
    if level == -np.inf:
        return Found(start)
    options = np.eye(objective.space.size)
    form = _Centred(options, objective.form.cells, level, ruin)
    form.space = objective.space  # It allows no chance of an option that is ruined far out.
    centred = objective.reformed(form)
    found = concave(centred, start)
    x, corner = found.params, found.saddle
    if objective.value(x) == -np.inf:
        return Found(start, stalled=True)

    def bound() -> float | None:
        own = found.bound()
        return None if own is None else objective.value(x) + (own - centred.value(x))

    def saddle() -> tuple[Objective, Array]:
        assert corner is not None
        rounded, near = corner()
        return objective.softened(rounded.floor), near

    return found._replace(bound=bound, saddle=saddle if corner else None)


def best_lottery(
    objective: Objective, options: Array, rule: Array, rough: bool = False
) -> tuple[Objective, Array, Array]:
    """The best lottery over these options in each cell, from a pure rule. This is column
    generation: an option joins only once it is a best response, so the many that never are cost
    little. If it may be `rough`, V's corners stay well rounded and only a few steps are taken.

    Returns an objective over all the options, rounded if V has a corner there, the chances, and
    what each option would add in each cell against their worst case.
    """
    cells, chances = objective.form.cells, (options[None] == rule[:, None]).all(-1) * 1.0
    full = judge = objective.reformed(Lottery(options, cells))
    pure = np.broadcast_to(np.eye(len(options))[:, None], (len(options), *chances.shape))
    playing, solved = chances.any(0), False
    unit, level = objective.scale(rule), objective.value(rule)
    while True:
        table = judge.changes(chances, pure)
        wanted = np.isin(np.arange(len(options)), table.argmax(0)[table.max(0) > _JOINS * unit])
        if solved and not (wanted & ~playing).any():
            return judge, chances, table
        playing, solved = playing | wanted, True
        centred = objective.reformed(_Centred(options[playing], cells, level))
        if rough:
            rounded = centred.softened(_ROUGH_FLOOR * (unit or 1.0))
            best = newton.climb(rounded, chances[:, playing], _OPEN_GAP, most=_ROUGH_STEPS)
        else:
            found = ascend(centred, chances[:, playing])
            rounded, best = found.saddle() if found.saddle else (objective, found.params)
        judge = full.softened(rounded.floor)
        chances = np.zeros(chances.shape)
        chances[:, playing] = best


def pure_rule(objective: Objective, options: Array, start: Array) -> Found:
    if objective.acted or objective.value(start) == -np.inf:
        if len(start) * np.log(len(options)) <= np.log(
            search.allowance(objective, _LISTING_EFFORT, _FEWEST_LISTED, _MOST_LISTED)
        ):
            every = options[np.indices([len(options)] * len(start)).reshape(len(start), -1).T]
            values = objective.values(every)
            return Found(every[values.argmax()], lambda: float(values.max()))
        start = defined(objective, start)
        if objective.acted or objective.value(start) == -np.inf:
            rule = search.sweep(objective, start, options)
            more = search.sweep(objective, rule, options)
            return Found(more, stalled=search.improves(objective, more, rule))
    rules = cutting.PureRules(objective, options, start)
    bayes = objective.under(TRUST).changes(start, rules.every)
    rule = options[bayes.argmax(0)]
    rules.offer(rule)
    unit = objective.scale(rule) or 1.0

    def settled() -> bool:
        return bool(rules.bound - rules.value <= _CLOSED * unit + search.rounding(rules.value))

    rule = rules.respond(rule)
    if not settled() and np.isfinite(bayes).all():
        chosen = separable.best_options(objective, options, unit)
        if chosen is not None:
            rules.offer(options[chosen])
            rules.bound = rules.value
    for _ in range(_RESPONSES):
        if not settled():
            rule = rules.respond(rule)
    axes = len(objective.form.cells.axes) if objective.form.cells else 0
    saddle, cornered = None, not all(d.trusting or (d.smooth and d.xi) for d in objective.doubts)
    # At a corner the lottery is worth solving for its least favourable prior alone.
    hard = (cornered and len(objective.plan) < _FEW_POINTS) or (
        not settled() and (cornered or rules.undecided(unit) > _MANY_UNDECIDED)
    )
    if hard and np.isfinite(bayes).all() and 2 * len(start) <= _MOST_LOTTERY_CHANCES:
        rough = axes == 1 or (not axes and len(start) > _MOST_EXACT_CELLS)
        mixed, chances, table = best_lottery(objective, options, rules.best, rough)
        rules.add_plane(mixed.ceiling(chances), table.T)
        rules.offer(options[chances.argmax(-1)])
        saddle = (mixed, chances) if mixed.floor else None
    if hard and not settled():
        # One cell at a time cannot move along a corner of V, but it can once that is rounded.
        rule = rules.best
        for share in _SWEEP_FLOORS if cornered else ():
            rule = search.sweep(objective.softened(share * unit), rule, options)
            rules.offer(rule)
        rules.offer(search.sweep(objective, rules.best, options))
        rules.respond(rules.best)
    if not settled() and axes != 1:
        rules.finish(unit, _PLANES_ON_A_GRID if axes else _MOST_PLANES)
    # Among cells of a continuous signal a gap is expected, and closes as they are cut finer.
    stalled = not axes and rules.bound - rules.value > _OPEN_GAP * unit + search.rounding(
        rules.value
    )
    found = Found(rules.best, lambda: max(rules.bound, rules.value), stalled=bool(stalled))
    if saddle is None or saddle[0].ceiling(saddle[1]) - rules.value > _AS_GOOD * unit:
        return found
    # The lottery's worst case is least favourable to a pure rule that does as well.
    return found._replace(saddle=lambda: saddle)
