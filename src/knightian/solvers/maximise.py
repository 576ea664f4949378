"""Chooses the solver from what is known of the actions and the utility."""

import itertools

import numpy as np

from knightian.backend import Array
from knightian.doubts import TRUST
from knightian.objective.forms import Coefficients, Free
from knightian.objective.objective import Objective
from knightian.solvers import search, whole
from knightian.solvers.coefficients import featured
from knightian.solvers.discrete import lottery, pure_rule
from knightian.solvers.found import Found
from knightian.solvers.general import anything
from knightian.solvers.local import concave
from knightian.solvers.plateau import sound_part
from knightian.solvers.regimes import regimes

# The scenarios that may be visited to value every option, alone and in each cell of a rule, and the
# fewest and most options that are. A concave utility has a quicker way, and so is allowed less.
_EFFORT, _CELL_EFFORT, _CONCAVE_EFFORT, _FEWEST, _MOST = 2e8, 2e7, 2e6, 64, 100_000
# Up to this many combinations of options each get a search of their own for the numbers.
_MOST_BRANCHES = 64
# A stretch 10,000 times nearer to the edge keeps this share of the fall only if the slope there is
# infinite.
_STEEPENING = 1e-3
# The edge of a NaN is found to a float's last digit. The slope is read at these shares of the way
# back, whose equal ratios tell a root from a line.
_BISECTIONS, _FROM_EDGE = 60, (1e-4, 1e-8, 1e-12)


def maximise(objective: Objective, start: Array, warm: bool = False) -> Found:
    """The best parameters. With `warm`, `start` is the same problem's answer on other points."""
    form = objective.form
    if isinstance(form, Coefficients):
        constant = maximise(objective.reformed(Free(form.actions, None)), form.actions.centre[None])
        found = featured(objective, form, start, constant.params[0], warm)
    elif form.linear and objective.proof.concave:
        found = lottery(objective, start)
    elif (options := _options(objective)) is not None:
        found = (
            _enumerate(objective, options)
            if form.count == 1
            else pure_rule(objective, options, start)
        )
    elif objective.proof.concave:
        found = (whole.integer if _numbers_are_whole(objective) else concave)(objective, start)
    elif branches := _branches(objective):
        return _best_branch(objective, branches, start, warm)
    else:
        found = _not_concave(objective, start, warm)
        if (part := sound_part(objective, found.params)) is not None:
            again = _not_concave(objective.narrowed(part), part.repair(found.params), warm)
            found = again._replace(bound=found.bound)
    _check_undefined(objective, found.params)
    return found


def _not_concave(objective: Objective, start: Array, warm: bool) -> Found:
    tabulable = objective.form.count == 1 and whole.is_tabulable(objective)
    return (
        (tabulable and whole.tabulated(objective, start))
        or ((parts := regimes(objective, start)) and parts.best())
        or anything(objective, start, warm)
    )


def _numbers_are_whole(objective: Objective) -> bool:
    return bool((objective.space.integer & ~objective.space.unordered).any())


def _options(objective: Objective) -> Array | None:
    """Every action, if valuing them all is the quickest way."""
    space, alone = objective.space, objective.form.count == 1
    if not space.integer.all():
        return None
    count = np.prod(space.high - space.low + 1)
    if (
        alone
        and count > search.allowance(objective, _CONCAVE_EFFORT, _FEWEST, _MOST)
        and objective.proof.concave
    ):
        return None
    listed = count if space.unordered.all() and alone else 0
    return space.options(
        max(search.allowance(objective, _EFFORT if alone else _CELL_EFFORT, _FEWEST, _MOST), listed)
    )


def _enumerate(objective: Objective, options: Array) -> Found:
    values = objective.values(options[:, None])
    return Found(options[values.argmax()][None], lambda: float(values.max()))


def _branches(objective: Objective) -> list[Objective]:
    """The objective with the options fixed in each way, so that the numbers can be traced."""
    space, fixed = objective.space, objective.space.unordered
    counts = (space.high - space.low + 1)[fixed].astype(int)
    single = isinstance(objective.form, Free) and objective.form.cells is None
    if not single or space.lottery.any() or not 1 < np.prod(counts, dtype=float) <= _MOST_BRANCHES:
        return []
    found = []
    for choice in itertools.product(*map(range, counts)):
        low, high = space.low.copy(), space.high.copy()
        low[fixed] = high[fixed] = choice
        found.append(objective.reformed(Free(space.within(low, high), None)))
    return [] if objective.acted else found


def _best_branch(
    objective: Objective, branches: list[Objective], start: Array, warm: bool
) -> Found:
    tries = [maximise(own, own.space.repair(start), warm) for own in branches]

    def bound() -> float | None:
        bounds = [found.bound() for found in tries]
        return None if None in bounds else max(own for own in bounds if own is not None)

    best = max(tries, key=lambda found: objective.value(found.params))
    return best._replace(bound=bound, stalled=any(found.stalled for found in tries))


def _check_undefined(objective: Objective, best: Array) -> None:
    """Raise for a NaN that the search met, unless it lies beyond ruin, as log(wealth < 0) does,
    or beyond an infinite slope, as its square root does."""
    # The payoff itself knows the ruin in a graph, which a solver's own passes may have met as NaN.
    trusting = objective.under(TRUST)
    if not objective.undefined or not np.isnan(trusting.survey(objective.undefined[0]).risks).any():
        return
    bad, good = objective.undefined[0], best
    if objective.value(best) == -np.inf:
        raise objective.fault(bad)
    # A graph shows its roots, which the test below can miss if the best point is on the edge.
    if not objective.exact and (utility := objective.reading().utility) and utility.roots:
        return
    for _ in range(_BISECTIONS):
        middle = np.where(objective.space.integer, best, good / 2 + bad / 2)
        good, bad = (
            (good, middle) if np.isnan(trusting.survey(middle).risks).any() else (middle, bad)
        )
    lowest = objective.under(TRUST.at(xi=0))
    far, near, edge = (lowest.value(good + share * (best - good)) for share in _FROM_EDGE)
    if not (far > near and near - edge > _STEEPENING * (far - near)):
        raise objective.fault(objective.undefined[0])
