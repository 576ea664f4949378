"""`knightian solve` and `knightian decide` for a `Sequential`."""

import json
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from knightian import verbs
from knightian.backend import Array
from knightian.cli.output import plain, write_files
from knightian.doubts import Doubt
from knightian.errors import InputError
from knightian.model.actions import Choice
from knightian.model.functions import Columns
from knightian.readers.observations import observations
from knightian.readers.table import Table, matches
from knightian.results.solution import bayes_of
from knightian.sequential.problem import Sequential
from knightian.sequential.solution import SequentialSolution
from knightian.storage.doubts import write_doubt

# JSON lists the policy in up to this many states and periods. `--save` keeps them all.
_MOST_ROWS = 10_000


def solve(
    problem: Sequential, doubts: tuple[Doubt | None, Doubt | None], options: Namespace
) -> str:
    """Write the files that were asked for, and give the text to print."""
    for name in ("scheduler", "max_draws"):
        if getattr(options, name) is not None:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to a Sequential. Leave it out."
            )
    solution = verbs.solve(problem, *doubts, tolerance=options.tolerance)
    text = _as_json(solution) if options.json else str(solution)
    write_files(solution, options)
    return text


def _as_json(solution: SequentialSolution) -> str:
    def figures(own: SequentialSolution) -> dict[str, Any]:
        decision = own.space.present(own.chosen(own.start[None]).actions[0])
        return {"value": own.value, "error": own.error, "decision": decision}

    bayes, frame = solution if solution.trusting else bayes_of(solution), solution.to_frame()
    found = figures(solution) | {
        "bayes": bayes and figures(bayes),
        "ambiguity": write_doubt(solution.ambiguity),
        "misspecification": write_doubt(solution.misspecification),
        "horizon": solution.horizon,
        "policy": frame.to_dict("records") if len(frame) <= _MOST_ROWS else None,
        "notes": solution.caveats,
    }
    return json.dumps(plain(found), allow_nan=False, indent=2)


def decider(
    solution: SequentialSolution, table: Table
) -> tuple[Columns, Callable[[Mapping[str, Array]], Array]]:
    """The table's states, with any periods and beliefs, and what gives their action vectors."""
    states, models = solution.states.space.actions, solution.models
    shapes = {name: own.shape for name, own in states.items()}
    labels: dict[str, Any] = {name: own.names for name, own in states.items() if own.names}
    if solution.horizon is not None and matches("period", table.names):
        shapes.setdefault("period", ())
    if models.learns and any(name.lower().startswith("belief") for name in table.names):
        shapes["belief"], labels["belief"] = (models.count,), models.labels
    known = {
        (name, i): np.empty(0) for name, own in shapes.items() for i in range(int(np.prod(own)))
    }
    for name, own in states.items():
        if isinstance(own, Choice):
            known[name, 0] = own.column(np.arange(len(own.options))[:, None])
    columns = observations(table, shapes, known, labels)

    def actions(own: Mapping[str, Array]) -> Array:
        chosen = solution.answer(own, "The row")
        if (lost := solution.lost(chosen)).any():
            error = solution.no_action({name: x[lost.argmax()] for name, x in own.items()})
            raise InputError(str(error))
        return chosen.actions

    return columns, actions
