"""`frontier` for a `Sequential`: its policy over a grid of the two doubts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knightian.analysis.grid import Frontier, ladder, listed
from knightian.analysis.path import LAYERS, TRUSTING, Doubts, Path, Point
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.results.decisions import signals
from knightian.sequential import showing, verbs
from knightian.sequential.paths import situation_columns
from knightian.sequential.problem import Sequential

_MOST_SITUATIONS = 12
# The doubts of the default grid in each layer, if there is one layer and if there are two.
_DEFAULT_DOUBTS = (8, 3)


class _Path(Path):
    """Each of its points has a solution in place of a rule."""

    def __init__(self, problem: Sequential, tolerance: float | None) -> None:
        self.own, self.tolerance, self.sign = problem.fresh(), tolerance, 1.0
        self._solutions: dict[tuple[Any, Doubts], Any] = {}

    def _solved(self, policy: Any, doubts: Doubts) -> Any:
        if (policy, doubts) not in self._solutions:
            self._solutions[policy, doubts] = verbs.solved(
                self.own, policy, *doubts, self.tolerance
            )
        return self._solutions[policy, doubts]

    def best(self, doubts: Doubts, hint: Any = None) -> Point:
        solution = self._solved(None, doubts)
        return Point(solution, solution.value, solution)

    def value(self, policy: Any, doubts: Doubts) -> float:
        if (policy.ambiguity, policy.misspecification) == doubts:
            return float(policy.value)
        try:
            return float(self._solved(policy, doubts).value)
        except BreakdownError:
            return -np.inf

    @cached_property
    def scales(self) -> tuple[float, float]:
        between, within = showing.spreads(self._solved(None, TRUSTING))
        return between or within or 1.0, within or between or 1.0


@dataclass(frozen=True, eq=False, repr=False)
class SequentialFrontier(Frontier):
    """A `Frontier` whose decisions are those of the first period, in a few states."""

    @cached_property
    def shown(self) -> Any:
        return showing.telling(next(iter(self.points.values())).policy, _MOST_SITUATIONS)[0]  # type: ignore[arg-type]

    def _actions(self, policy: Any) -> dict[str, Any]:
        found = policy.columns(policy.chosen(self.shown))
        where = signals(situation_columns(policy.states, policy.models, self.shown))
        row: dict[str, Any] = {}
        for i, own in enumerate(where):
            at = ", ".join(
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in own.items()
            )
            row |= {f"{title} at {at}" if at else title: x[i] for title, x in found.items()}
        return row

    def validate(self, folds: Any = 5, name: str | None = None) -> Any:
        raise InputError("A Sequential has no rows to hold out. Use kn.evaluate on other data.")

    def by_wtp(self, wtp: Any = None) -> Any:
        raise InputError("Only a problem from Problem.from_psa has a willingness to pay.")


def frontier(
    problem: Sequential,
    ambiguity: Any = None,
    misspecification: Any = None,
    *,
    tolerance: float | None = None,
    **others: Any,
) -> SequentialFrontier:
    verbs.check_settings(tolerance, others)
    path, default = _Path(problem, tolerance), ambiguity is None and misspecification is None
    if default:
        present = [bool(layer) for layer in problem.layers.both]
        first, second = (
            ladder(path, i, _DEFAULT_DOUBTS[all(present)] * present[i]) for i in (0, 1)
        )
    else:
        first, second = map(listed, LAYERS, (ambiguity, misspecification))
    found = SequentialFrontier(tuple(first), tuple(second), path, {}, {})
    for cell in found.cells:
        try:
            found.points[cell] = path.best(found.doubts(cell))
        except (BreakdownError, ConvergenceError) as error:
            if isinstance(error, ConvergenceError) and not default:
                error.add_note(f"This was at the doubts {found.doubts(cell)}.")
                raise
            found.failures[cell] = error
    if not found.points:
        raise next(iter(found.failures.values()))
    return found
