"""How an answer was reached, in plain words."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from knightian.integration.recipe import Recipe
from knightian.model.functions import Function
from knightian.model.unfolding import is_draw

# How the search ended. A decision that was given had none.
Ending: TypeAlias = Literal["finished", "stalled", "stopped", "given"]

_INTEGRATED = {
    "sum": "summed exactly",
    "quadrature": "integrated by adaptive quadrature",
    "sample": "integrated on Sobol points moved to the worst case and any rare events",
}
# A longer list of names is cut here.
_MOST_NAMED = 6
# The most chance between two neighbouring nodes, times the number of first panels.
_WIDEST_GAP = 0.4
MANY_VALLEYS = (
    "The worst point of all was found by a search, and the utility has too many valleys, or too "
    "narrow ones, to rule out a worse. So the true value may be lower by any amount."
)
# The rule of three, for half of the points: the rest follow the worst case.
_RULE_OF_THREE = 6


class Method(NamedTuple):
    """`caveats` are the lines of `text` that the summary repeats."""

    text: str
    caveats: tuple[str, ...]


def method(
    recipe: Recipe, rule: Function | None, ending: Ending, gap: float | None, concave: bool
) -> Method:
    sources = [variable.source for variable in recipe.pilot_run.entries]
    functions = [
        f for f in (recipe.problem.payoff.utility, *sources, rule) if isinstance(f, Function)
    ]
    runs = {_run(function): function.loops for function in functions}
    optimum = _optimum(recipe, ending, gap, concave)
    doubtful = ending in ("stalled", "stopped") or (ending == "finished" and gap is None)
    unseen = list(_unseen(recipe))
    caveats = *(line for line, slow in runs.items() if slow), *unseen, *[optimum] * doubtful
    return Method("\n".join([*runs, *_integrals(recipe), *unseen, optimum]), caveats)


def _run(function: Function) -> str:
    name = function.role.partition(", which sees")[0]
    if function.slow is not None:
        return f"{name} ran in a loop, one scenario at a time, because {function.slow.rstrip('.')}."
    if not function.traced:
        return f"{name} was called as it is, on the few scenarios that it has."
    each = f", once for each value of {_named(sorted(function.given))}" if function.given else ""
    return f"{name} was traced and ran on many scenarios at once{each}."


def _integrals(recipe: Recipe) -> Iterator[str]:
    ways: dict[str, list[str]] = {}
    for layer, how in zip(recipe.problem.layers.both, recipe.methods, strict=True):
        for variable in layer:
            entry = recipe.pilot_run.entries[variable]
            way = _INTEGRATED[how]
            if entry.kind == "simulated":
                way = "drawn from seeded random numbers"
            elif any(map(is_draw, variable.parents)) and not is_draw(variable.names[0]):
                way += (
                    " over the calls of rng, since draws seldom show a rare event, ruin or a tail"
                )
            elif entry.kind == "table" and entry.width == 1:
                way = "computed from the other names"
            elif not entry.size and how == "sample":
                way = "summed or sampled beside the sampled variables"
            elif not entry.size:
                way = f"summed over {'the draws' if entry.kind == 'draws' else 'all the points'}"
            elif entry.kind == "count" and how == "quadrature":
                way = "summed over the counts that matter"
            ways.setdefault(way, []).extend(n for n in variable.names if not n.startswith("_"))
    for way, names in ways.items():
        if names:
            yield f"{_named(names)} {'was' if len(names) == 1 else 'were'} {way}."


def _unseen(recipe: Recipe) -> Iterator[str]:
    """How rare an event must be for the points to miss it, wherever no graph leads them to it."""
    if (features := recipe.central_features) is None:
        return
    names = dict.fromkeys(role.partition(", which sees")[0] for role in features.opaque)
    reasons = [f"{name} has opaque parts" for name in names]
    reasons += [
        f"The distribution of {variable.title} can only be drawn from"
        for variable, entry in recipe.pilot_run.entries.items()
        if entry.kind == "simulated" and not variable.simulated
    ]
    if reasons and (chance := _least_seen(recipe)):
        others = " and others are opaque too," * (len(reasons) > 1)
        yield (
            f"{reasons[0]},{others} so the points may have missed an event with a chance below "
            f"about {chance:.1g}. The error does not count such an event."
        )


def _least_seen(recipe: Recipe) -> float:
    """About the least chance of an event that the first points are sure to meet."""
    chances = [0.0]
    for own, how, draws in zip(
        recipe.problem.layers.both, recipe.methods, recipe.draws, strict=True
    ):
        entries = [recipe.pilot_run.entries[variable] for variable in own]
        if how == "sample":
            chances.append(_RULE_OF_THREE / draws)
        elif any(entry.kind == "continuous" and entry.free for entry in entries):
            chances.append(_WIDEST_GAP / recipe.panels)
    return min(max(chances), 1.0)


def _named(names: Sequence[str]) -> str:
    shown = [repr(name) for name in names[:_MOST_NAMED]]
    shown += [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _optimum(recipe: Recipe, ending: Ending, gap: float | None, concave: bool) -> str:
    most = f"{float(f'{gap or 0:.2g}'):,.12g}"
    bound = "" if gap is None else f"no allowed decision does better by more than {most}"
    if ending == "given":
        return "The decision was given, so there was no search."
    if ending == "stopped":
        return (
            "The search stopped at the time limit. This is the best decision so far, and is not "
            "proved to be the best."
        )
    if ending == "stalled":
        rest = f"but {bound}" if bound else "so a better decision may exist"
        return f"The search stalled before it had converged, {rest}."
    if gap is not None:
        return f"The optimum is proved: {bound if gap else 'no allowed decision does better'}."
    problem = recipe.problem
    reason = "the utility is not known to be concave in the actions"
    if problem.rule is not None:
        reason = "the value need not be concave in the rule's parameters"
    elif problem.constrained:
        reason = "with its constraints and stages the problem is not known to be convex"
    elif any(recipe.pilot_run.kind(name) == "continuous" for name in problem.observed):
        reason = "a rule in a continuous signal is found on a grid"
    elif concave:
        reason = "no bound was found on what other decisions could gain"
    return f"The optimum is not proved, because {reason}. It is the best that the search found."
