"""Limits that move with a signal, such as "spend at most today's income".

A table on cells meets them only at its own points. A sheltered rule meets them at every signal, so
they need no further thought, and only the other constraints are left to the search.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from knightian.backend import Array
from knightian.engine.constrained import derived
from knightian.engine.constrained.always import Everywhere
from knightian.engine.constrained.arrangement import Arrangement
from knightian.engine.constrained.checks import Check, meets
from knightian.engine.constrained.prices import by_differences
from knightian.engine.job import Job
from knightian.engine.loop import Answer
from knightian.engine.moving_edges import shelters_of
from knightian.engine.shelter import Search, sheltered
from knightian.errors import KnightianError
from knightian.model.functions import Columns
from knightian.model.rules import Rule
from knightian.trace.arrays import Opaque, gather
from knightian.trace.calls import converted
from knightian.trace.graph import Node, constant, ordered
from knightian.trace.operations import scaled, subtract


def within_moving_limits(arrangement: Arrangement, search: Search, kind: str) -> Answer | None:
    """The best sheltered rule, if a signal is of this kind and that meets the constraints."""
    job, checks, problem = arrangement.job, arrangement.checks, arrangement.job.problem
    kinds = set(map(job.recipe.pilot_run.kind, problem.observed))
    together = len(arrangement.groups) == 1 and arrangement.recourse is None
    ruled = isinstance(problem.rule, Rule) or problem.layers.acted
    if kind not in kinds or not together or ruled or arrangement.space.lottery.any():
        return None
    held = [_is_held(job, check) for check in checks]
    again: Callable[[Sequence[Check]], Answer | None] = partial(_solved, job, held, search)
    own = [check for check, is_held in zip(checks, held, strict=True) if is_held]
    if (answer := again(own)) is None or not meets(checks, answer.policy):
        return None

    def prices() -> list[Array]:
        assert answer is not None
        found = (
            iter(answer.prices() if answer.prices else []),
            iter(by_differences(job, own, answer, again)),
        )
        return [next(found[is_held]) for is_held in held]

    return replace(answer, hemmed=answer.hemmed and not own, prices=cache(prices))


def _solved(
    job: Job, held: Sequence[bool], search: Search, checks: Sequence[Check]
) -> Answer | None:
    """A failure is left for the other routes to report, in terms of the user's own actions."""
    rest = [own for own, is_held in zip(job.problem.limits, held, strict=True) if not is_held]
    with suppress(KnightianError):
        if (shelters := shelters_of(job, limits=partial(_margins, checks))) is not None:
            return sheltered(job, shelters, search, rest)
    return None


def _is_held(job: Job, check: Check) -> bool:
    """Whether it is a traced limit on the actions and the signals alone."""
    seen = set(check.variables) <= set(job.problem.observed)
    if not isinstance(check, Everywhere) or not seen or not check.actions:
        return False
    space = job.problem.payoff.space
    usual = {k: a.column(space.centre[None, space.slices[k]]) for k, a in space.actions.items()}
    return _graph(check, job.recipe.pilot_run.sample | usual) is not None


def _graph(check: Check, columns: Columns) -> Node | None:
    """The function's graph in the first of these scenarios, if that serves for every signal."""
    function = derived.every(check.function)
    given, output = next(function.traces({k: columns[k][:1] for k in function.names}, 1))
    space = check.job.problem.payoff.space
    chosen = all(k in space.actions and space.unordered[space.slices[k]].all() for k in given)
    if not isinstance(output, Node) or not chosen:
        return None
    return None if any(isinstance(node.op, Opaque) for node in ordered([output])) else output


def _margins(checks: Sequence[Check], columns: Columns) -> Iterator[Node]:
    for check in checks:
        if (output := _graph(check, columns)) is None:
            continue
        for element, sign, bound, equal in zip(
            check.element, check.sign, check.bound, check.equal, strict=True
        ):
            own = converted(gather(output, np.array(element)), float)
            margin = subtract(scaled(own, sign), constant(bound))
            yield from (margin, scaled(margin, -1))[: 1 + equal]
