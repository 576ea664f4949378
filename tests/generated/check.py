"""Judge a solution by what its decision is really worth."""

from typing import NamedTuple

import numpy as np

from .actions import split

TOLERANCE = 1e-6
# A proof gets less room than an answer: only what rounding could explain.
GAP_TOLERANCE, FEASIBILITY = 1e-8, 1e-8


class Verdict(NamedTuple):
    """`faults` maps each kind of fault to its size, in spreads of the utility."""

    faults: dict
    short: float = np.nan

    def __str__(self):
        return ", ".join(f"{kind} by {size:.1e}" for kind, size in self.faults.items()) or "right"


def decision_of(case, solution):
    seen = [{"s": s} for s in range(case.signals)] if case.signals > 1 else [{}]
    rule = [solution.decide(**signal) for signal in seen]
    return np.array(
        [np.concatenate([a.flat(row[k]) for k, a in case.actions.items()]) for row in rule]
    )


def check(case, solution):
    decision = decision_of(case, solution)
    parts = list(split(case.actions, decision))
    inside = np.concatenate([action.repaired(x) for _, action, x in parts], -1)
    if not all(a.holds(row, FEASIBILITY * case.unit) for _, a, x in parts for row in x):
        return Verdict({"infeasible": np.abs(decision - inside).max() / case.unit})
    # Only the bounds are enforced, since a move onto the budget could cross a jump.
    worth = case.worth(np.concatenate([x.clip(a.low, a.high) for _, a, x in parts], -1))
    errors = {
        "misvalued": (abs(solution.value - worth), TOLERANCE),
        "short": (case.best - worth, TOLERANCE),
    }
    if solution.gap is not None:
        errors["false gap"] = (case.best - solution.value - solution.gap, GAP_TOLERANCE)
    rounding = 16 * np.spacing(abs(case.best))
    faults = {
        kind: error / case.spread
        for kind, (error, allowed) in errors.items()
        if not error <= allowed * case.spread + rounding
    }
    return Verdict(faults, (case.best - worth) / case.spread)
