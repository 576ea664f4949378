"""Whether a problem's simulators can be left to their draws, or hold an event too rare for that."""

import numpy as np

from knightian.errors import InputError
from knightian.integration.census import Census, take_census
from knightian.integration.plan import Recipe
from knightian.model.problem import Problem
from knightian.model.unfolding import is_draw, unfolded
from knightian.trace.gaps import Sharpness

# An event is rare if it is in none of this many scenarios from the bulk of each distribution, and
# a band if it is in fewer than this share of them.
_SCENARIOS, _NARROW = 256, 0.02


def with_rare_events_exposed(problem: Problem, census: Census) -> Problem:
    """The problem with its traced simulators' draws as variables, if it has a rare jump in them."""
    if (plain := unfolded(problem, census.pilot)) is None:
        return problem
    try:
        return plain if _has_rare_event(plain) else problem
    except InputError:  # A branch that is not taken may draw with parameters that are not valid.
        return problem


def _has_rare_event(problem: Problem) -> bool:
    census = take_census(problem, _SCENARIOS)
    features = Recipe(problem, census).central_features
    if features is None:
        return False
    draws = [variable for variable in census.entries if is_draw(variable.names[0])]
    if any((np.ptp(census.pilot[name], axis=0) == 0).any() for name in features.discrete(draws)):
        return True
    if (gaps := features.moved_by(draws)) is None:
        return False
    values = gaps(census.pilot, _SCENARIOS)[:, 0, gaps.sharpness > Sharpness.KINK]
    sides = np.where(values > 0, 1.0, -1.0)
    if (np.ptp(sides, axis=0) == 0).any():
        return True
    # Two gaps that nearly always agree have a narrow band between them, unless they are one.
    sizes = np.abs(values[0]) / np.abs(values[1])
    distinct = ~np.isclose(sizes, sizes[:, None], rtol=1e-12, atol=0)
    return bool((distinct & (np.abs(sides.T @ sides) > (1 - 2 * _NARROW) * _SCENARIOS)).any())
