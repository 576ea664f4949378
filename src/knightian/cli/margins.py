"""With no doubt given: how wrong the model must be before the Bayes decision gives way."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import knightian as kn
from knightian.analysis import Reversal, TippingPoint
from knightian.errors import InputError, KnightianError
from knightian.model.actions import Choice
from knightian.report.text import Block, Heading, Paragraph, as_text, label

_LAYERS = {"ambiguity": 1, "misspecification": 2}
# Above this correlation, two payoffs of one spread vary more than their difference does.
_TOGETHER = 0.5
# Enough scenarios to tell a correlation to two places.
_SCENARIOS = 100_000


class Margins(NamedTuple):
    """Each finding, `None` if there is none, or the error in looking for it.

    Attributes:
        together: two of a table's actions whose payoffs move together, and their correlation.
    """

    points: dict[str, TippingPoint | KnightianError | None]
    reversal: Reversal | KnightianError | None
    together: tuple[str, str, float] | None


def margins_of(
    problem: kn.Problem, solution: kn.Solution, settings: dict[str, Any], table: bool
) -> Margins:
    def attempt(search: Any, *arguments: Any) -> Any:
        try:
            return search(problem, *arguments, **settings)
        except KnightianError as error:
            return error

    layers = [layer for layer, own in zip(_LAYERS, problem.layers.both, strict=True) if own]
    points = {layer: attempt(kn.tipping_point, layer) for layer in layers}
    reversal = attempt(kn.nearest_reversal)
    absolute = table and problem.origin.relative_to is None
    return Margins(points, reversal, _together(solution, reversal) if absolute else None)


def _together(solution: kn.Solution, reversal: object) -> tuple[str, str, float] | None:
    """Of the pair that reverses first or, without one, the two with the best means."""
    action, world = solution.policy.space.actions["action"], solution.worst_case
    assert isinstance(action, Choice)
    if isinstance(reversal, Reversal):
        pair = [reversal.bayes_decision["action"], reversal.decision["action"]]
    else:
        pair = sorted(action.options, key=lambda own: -solution.origin.sign * world.mean(own))[:2]
    if len(pair) < 2:
        return None
    sample = world.sample(pair, _SCENARIOS)
    payoffs = np.array([sample.columns[name] for name in pair], float)
    if not np.isfinite(payoffs).all() or not np.ptp(payoffs, axis=1).all():
        return None
    spread = np.cov(payoffs / np.abs(payoffs).max(), aweights=sample.baseline, bias=True)
    correlation = float(spread[0, 1] / np.sqrt(spread.diagonal()).prod())
    return (pair[0], pair[1], correlation) if correlation > _TOGETHER else None


def paragraphs(margins: Margins) -> Iterator[str]:
    points, reversal, together = margins
    for layer, point in points.items():
        yield str(point) if isinstance(point, TippingPoint) else as_text(_untipped(layer, point))
    # Where the decision is not discrete, that has been said.
    if not all(isinstance(found, InputError) for found in [*points.values(), reversal]):
        yield str(reversal) if isinstance(reversal, Reversal) else as_text(_unreversed(reversal))
    closing = []
    if isinstance(reversal, Reversal):
        closing.append(
            "These answer two questions. The tipping point is how much caution changes the choice, "
            "when each option is judged in its own worst world. The nearest reversal is how little "
            "the model must be wrong for another option to be better on average, when all are "
            "judged in the same world."
        )
    if together is not None:
        first, second, correlation = together
        closing.append(
            f"The payoffs of {label(first)} and {label(second)} move together (correlation "
            f"{correlation:.2f}), so a doubt goes mostly to the risk that they share. To doubt "
            f"their difference, name a comparator, as in --relative-to {shlex.quote(second)}, or "
            "use --relative-to best for regret."
        )
    if points:
        flags = ", or ".join(f"--xi{_LAYERS[key]} or --radius{_LAYERS[key]}" for key in points)
        closing.append(f"No doubt was given. For a robust decision, add {flags}.")
    yield from (as_text([Paragraph(text)]) for text in closing)


def _untipped(layer: str, error: KnightianError | None) -> Iterator[Block]:
    yield Heading(f"No tipping point in {layer}")
    yield Paragraph(
        str(error or "")
        or "When each option is judged in its own worst world, this decision stays the best at "
        "every ξ. That does not say whether another could be better on average."
    )


def _unreversed(error: KnightianError | None) -> Iterator[Block]:
    if error is None:
        yield Heading("No reversal")
        yield Paragraph(
            "No other decision is better in any scenario, so no change in the weights makes one "
            "better on average."
        )
    else:
        yield Heading("The nearest reversal was not found")
        yield Paragraph(str(error))
