"""Shadow prices, from solving again where a fit's multipliers do not settle them."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.arrangement import Arrangement
from knightian.engine.constrained.checks import Check
from knightian.engine.constrained.demands import Demand
from knightian.engine.constrained.expected import OnAverage
from knightian.engine.constrained.fitting import Fitted, Fitting
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.errors import InputError
from knightian.model.stages import places
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective

# A wedged bound is eased by this share of its size, far above the barrier's width. Each takes a
# fit, so only that many are.
_UNWEDGED, _MOST_REFITS = 1e-4, 64
# Without multipliers, a bound is eased and tightened by this share of the function's size.
_EASED = 1e-3
# The value has a corner at a bound if its slopes on the two sides differ by this share.
_CORNER = 0.1


def least_prices(fitting: Fitting, fit: Fitted) -> list[Array]:
    """A price is the gain from easing a bound, which is the least of its multipliers. Where there
    may be many, the fit is made again with that bound eased a little, which leaves only one."""
    fit = fit.sharper() if fit.sharper else fit
    prices, refits = [own.copy() for own in fit.prices], 0
    for number, demand in enumerate(fitting.demands):
        check = demand.check
        plain = not demand.blur and len(prices[number]) in (1, len(check.bound))
        for element in map(int, np.flatnonzero(prices[number]) if plain else ()):
            if refits == _MOST_REFITS or not (size := fit.wedged(number, element)):
                continue
            row, refits = demand.row + element, refits + 1
            step = _UNWEDGED * size * (-1 if check.equal[row] else 1)
            own = fitting.eased(number, row, step).best(fit.policy)
            own = own.sharper() if own.sharper else own
            prices[number][element] = (
                own.prices[number][element] if own.reached.feasible else np.nan
            )
    return prices


def prices_by_check(
    arrangement: Arrangement, demands: Sequence[Demand], prices: list[Array]
) -> list[Array]:
    found = []
    for check in arrangement.checks:
        own = np.concatenate([p for d, p in zip(demands, prices, strict=True) if d.check is check])
        space = check.job.problem.payoff.space
        # Whole numbers move in steps, and a lottery's outcomes are in or out.
        moving = ~space.integer[places(space, check.actions or space.actions)]
        moving |= not check.actions.isdisjoint(arrangement.divided)
        played = isinstance(check, Everywhere) and any(
            space.lottery[space.slices[k]].any() for k in check.actions
        )
        found.append(own if moving.any() and not played else np.full(len(check.bound), np.nan))
    return found


def by_differences(
    job: Job,
    checks: Sequence[Check],
    answer: Answer,
    again: Callable[[Sequence[Check]], Answer | None],
) -> list[Array]:
    """By solving again with each binding bound moved either way. The answers are valued on the
    same points, so that most of the integral's error cancels."""
    space = job.problem.payoff.space

    def value(own: Answer) -> float:
        if answer.valued is None or job.problem.layers.acted or not job.sampled:
            return own.value
        objective = Objective(answer.valued.plan, Given(own.policy), job.doubts, job.workers)
        return objective.value(NO_PARAMETERS)

    def slope(check: Check, row: int, step: float) -> float:
        with suppress(InputError):
            if own := again([c.eased(row, step) if c is check else c for c in checks]):
                return (value(own) - value(answer)) / step
        return np.nan

    found = []
    for check in checks:
        reading, prices = check.read(answer.policy), np.zeros(len(check.bound))
        stepped = space.integer[places(space, check.actions or space.actions)].all()
        stepped |= isinstance(check, OnAverage) and check.is_chance and job.recipe.exact
        steps = _EASED * check.sizes(answer.policy, reading) * np.where(check.equal, -1, 1)
        for row in (
            np.flatnonzero(check.shortfalls(reading) > -np.abs(steps)) if not stepped else ()
        ):
            eased, other = (slope(check, int(row), side * steps[row]) for side in (1, -1))
            smooth = abs(eased - other) <= _CORNER * abs(eased)
            prices[row] = (eased + other) / 2 if smooth else other if np.isnan(eased) else eased
        prices = np.where(check.equal, prices, np.maximum(prices, 0))
        found.append(prices + np.nan if stepped else prices)
    return found
