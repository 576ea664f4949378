"""Whether a problem's simulators can be left to their draws, or hold what those would miss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt
from knightian.errors import InputError
from knightian.integration.pilot_run import PilotRun, take_pilot_run
from knightian.integration.recipe import Recipe
from knightian.integration.support import Support
from knightian.integration.walk import Walk
from knightian.model.functions import Columns
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.model.unfolding import is_draw, unfolded
from knightian.rules.policies import Constant
from knightian.trace.evaluation import Program
from knightian.trace.gaps import Sharpness

# An event is rare if it is in none of this many scenarios from the bulk of each distribution, and
# a band if it is in fewer than this share of them.
_SCENARIOS, _NARROW = 256, 0.02
# The scenarios' chances of an upper end pass 0 and 1, so that some have all at one end.
_UPPER_CHANCES = np.linspace(-0.2, 1.2, _SCENARIOS)
# Gaps whose ratios agree to this share are one gap, but for rounding.
_SAME = 1e-12
# Tails are probed for so many actions, spread over their ranges, and in up to so many draws, since
# the rays grow with the square of that number.
_ACTIONS, _MOST_PROBED = 4, 400


def with_rare_events_exposed(
    problem: Problem, pilot_run: PilotRun, doubts: tuple[Doubt, Doubt]
) -> Problem:
    """The problem with its traced simulators' draws as variables, if they hold a rare jump, can
    ruin a decision, or have too heavy a tail."""
    if (plain := unfolded(problem, pilot_run.sample)) is None:
        return problem
    try:
        taken = take_pilot_run(plain, _SCENARIOS)
        sharp = _has_rare_event(plain, taken) or _can_ruin(plain, taken)
        return plain if sharp or _can_break_down(Recipe(plain, taken, doubts)) else problem
    except InputError:  # A branch that is not taken may draw with parameters that are not valid.
        return problem


def _can_break_down(recipe: Recipe) -> bool:
    """Whether the draws' tails make the value −∞ for one of a few actions."""
    space = recipe.problem.payoff.space
    shares = np.linspace(0, 1, 2 * _ACTIONS + 1)[1::2, None] + np.zeros(space.size)
    actions = np.unique(space.scatter(shares), axis=0)
    return any(
        Walk(replace(recipe, anchors=(Constant(space, action),)), None).breaks_down(number)
        for number, step in enumerate(recipe.steps)
        if any(is_draw(variable.names[0]) for variable in step.variables)
        and sum(recipe.pilot_run.sizes(step.variables)) <= _MOST_PROBED
        for action in actions
    )


def _can_ruin(problem: Problem, pilot_run: PilotRun) -> bool:
    """Whether some action leaves a logarithm's or a root's domain at the ends of the draws."""
    support, payoff, rng = Support(problem, pilot_run), problem.payoff, np.random.default_rng(0)
    space, shape = payoff.space, (_SCENARIOS, len(support.slots))
    # Each scenario has its own share of coordinates at their upper ends.
    ends = np.where(rng.random(shape) < _UPPER_CHANCES[:, None], 1.0, -1.0)
    settings = np.where(support.dense, ends, rng.random(shape))
    actions = space.scatter(rng.random((_SCENARIOS, space.size)))

    def margins(columns: Columns) -> Iterator[Array]:
        wide = {k: np.broadcast_to(a, (_SCENARIOS, *a.shape[1:]))[None] for k, a in columns.items()}
        _, arguments = next(payoff.plays(actions[None, None], wide))
        own = Scenarios({k: arguments[k][0, 0] for k in payoff.utility.names}, (_SCENARIOS,))
        for group, edges in payoff.edges(own.part(np.arange(_SCENARIOS))):
            for edge in edges.every:
                behind = support.ancestors(edge.margin.inputs)
                if any(is_draw(variable.names[0]) for variable in behind):
                    program = Program([edge.margin])
                    yield program(group.take(program.names), 1)[0]

    if "simulated" in support.kinds(payoff.names) or next(margins(pilot_run.sample), None) is None:
        return False
    # The user's code is shown the first scenario, which is an ordinary one.
    settings[0] = np.where(support.dense, 0.0, 0.5)
    extremes = support.scenarios(settings, Constant(space, space.centre))[0]
    return any((own < 0).any() for own in margins(extremes))


def _has_rare_event(problem: Problem, pilot_run: PilotRun) -> bool:
    features = Recipe(problem, pilot_run).central_features
    if features is None:
        return False
    draws = [variable for variable in pilot_run.entries if is_draw(variable.names[0])]
    if any(
        (np.ptp(pilot_run.sample[name], axis=0) == 0).any() for name in features.discrete(draws)
    ):
        return True
    if (gaps := features.moved_by(draws)) is None:
        return False
    values = gaps(pilot_run.sample, _SCENARIOS)[:, 0, gaps.sharpness > Sharpness.KINK]
    sides = np.where(values > 0, 1.0, -1.0)
    if (np.ptp(sides, axis=0) == 0).any():
        return True
    # Two gaps that nearly always agree have a narrow band between them, unless they are one.
    sizes = np.abs(values[0]) / np.abs(values[1])
    distinct = ~np.isclose(sizes, sizes[:, None], rtol=_SAME, atol=0)
    return bool((distinct & (np.abs(sides.T @ sides) > (1 - 2 * _NARROW) * _SCENARIOS)).any())
