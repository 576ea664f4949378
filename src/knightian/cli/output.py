"""A solution as text, as JSON and as files."""

import json
import math
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from knightian.analysis import Reversal, TippingPoint
from knightian.cli.margins import Margins, paragraphs
from knightian.errors import InputError, KnightianError
from knightian.results import decisions
from knightian.results.solution import Solution
from knightian.rules.policies import Lookup, Policy
from knightian.sequential.solution import SequentialSolution
from knightian.storage.doubts import write_doubt

_TYPICAL_CASES = 21


def write_files(
    solution: Solution | SequentialSolution, options: Namespace, title: str | None = None
) -> None:
    if options.save is not None:
        solution.save(options.save)
    if options.report is not None:
        try:
            solution.report(options.report, title)
        except OSError as error:
            raise InputError(f"Cannot write {options.report}: {error.strerror}.") from None


def as_text(solution: Solution, margins: Margins | None = None) -> str:
    return "\n\n".join([str(solution), *(paragraphs(margins) if margins else ())])


def as_json(
    solution: Solution, margins: Margins | None = None, others: Sequence[Solution] = ()
) -> str:
    """`others` are the solutions at each further willingness to pay."""
    try:
        bayes = _figures(solution.bayes)
    except KnightianError as error:  # Doubt can bound a problem that has no optimum without it.
        bayes = {"value": None, "decision": None, "failure": str(error)}
    found = _figures(solution) | {
        "bayes": bayes,
        "ambiguity": write_doubt(solution.ambiguity),
        "misspecification": write_doubt(solution.misspecification),
        "cross_validated": solution.cross_validated,
        "minimize": solution.origin.sign < 0,
        "relative_to": solution.origin.relative_to,
        "notes": [*solution.origin.notes, *solution.with_model("--json").layers.notes],
    }
    if others:
        found["by_wtp"] = [{"wtp": own.origin.wtp, **_figures(own)} for own in (solution, *others)]
    if margins is not None:
        found["tipping_point"] = {key: _point(solution, p) for key, p in margins.points.items()}
        found["nearest_reversal"] = _reversal(margins.reversal)
    return json.dumps(plain(found), allow_nan=False, indent=2)


def _figures(solution: Solution) -> dict[str, Any]:
    return {
        "value": solution.value,
        "error": solution.error,
        "gap": solution.gap,
        "decision": _decision(solution, solution.policy),
    }


def _point(solution: Solution, point: TippingPoint | KnightianError | None) -> Any:
    if isinstance(point, KnightianError):
        return {"xi": None, "radius": None, "decision": None, "failure": str(point)}
    if point is None:
        return None
    return {"xi": point.xi, "radius": point.radius, "decision": _decision(solution, point.policy)}


def _reversal(found: Reversal | KnightianError | None) -> Any:
    if isinstance(found, KnightianError):
        return {"radius": None, "error": None, "decision": None, "failure": str(found)}
    return found and {"radius": found.radius, "error": found.error, "decision": found.decision}


def _decision(solution: Solution, policy: Policy) -> Any:
    """The actions. For a rule that sees something, a list of its cases or of typical ones."""
    if type(policy) is Lookup:
        cells = policy.cells.columns()
        columns = {name: a.reshape(-1, *solution.observed[name]) for name, a in cells.items()}
    else:
        columns, complete, _ = decisions.cases(solution)
        if not complete:
            columns, _ = decisions.situations(solution, _TYPICAL_CASES, _TYPICAL_CASES)
    actions = list(map(policy.space.present, decisions.coordinates(policy, columns)))
    if not solution.observed:
        return actions[0]
    return [
        {"observed": {name: values[i] for name, values in columns.items()}, "decision": action}
        for i, action in enumerate(actions)
    ]


def plain(value: Any) -> Any:
    """What strict JSON can hold: null for a number that is not finite, and text for an object."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("index")
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return list(map(plain, value))
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
