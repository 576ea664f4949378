"""`Solution`: a decision rule, its value, and its worst case."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic
from knightian.doubts import Doubt
from knightian.errors import BreakdownError, ConvergenceError, InputError
from knightian.labels import by_label
from knightian.model.finite import as_array
from knightian.model.messages import unknown_name
from knightian.model.problem import Problem
from knightian.model.tables import Origin
from knightian.objective.sampling_error import Tail
from knightian.results import views
from knightian.results.method import Method
from knightian.results.standings import Standing, as_frame
from knightian.results.worst_case import WorstCase
from knightian.rules.policies import Policy
from knightian.rules.staged import Staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Own = TypeVar("Own", covariant=True)


class Split(NamedTuple):
    """The value at full trust, the cost of doubting the prior, and the further cost of doubting
    the likelihood too. Costs come off a value, and add to a loss."""

    bayes: float
    ambiguity: float
    misspecification: float


class _HasBayes(Protocol[Own]):
    @property
    def bayes(self) -> Own: ...


class Details(Protocol):
    """What a `Solution` tells beyond its rule and value. The engine works each out when it is first
    asked for, and a file has them stored."""

    @property
    def error(self) -> float: ...

    @property
    def gap(self) -> float | None: ...

    @property
    def method(self) -> Method: ...

    @property
    def tails(self) -> tuple[Tail, ...]: ...

    @property
    def standings(self) -> tuple[Standing, ...]: ...

    @property
    def worst_case(self) -> WorstCase: ...

    @property
    def cross_validated(self) -> float | None: ...

    @property
    def lottery_gain(self) -> float | None: ...

    @property
    def ambiguity_only(self) -> "Solution": ...

    @property
    def bayes(self) -> "Solution | None":
        """`None` if nothing is doubted."""

    @property
    def rivals(self) -> Sequence[Policy]:
        """The rules that other random points give."""

    @property
    def labels(self) -> Mapping[str, Sequence[Any]]:
        """The labels of the components of the observed names."""

    @property
    def summary(self) -> str | None:
        """The text of a loaded solution, which has no model to make it from."""

    def attribution(self, groups: Any) -> pd.DataFrame: ...

    def risk(self, theta: Mapping[str, Any]) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Solution(views.Shown):
    """What `solve` and `evaluate` return. Whatever takes further work is done when it is asked for.

    Attributes:
        value: V of the rule, with the penalties included.
        ambiguity, misspecification: the doubts, or `None` for full trust.
        observed: each name that the rule sees, with the shape of one of its values.
        optimised: whether the rule was solved for, and not given.
    """

    value: float
    ambiguity: Doubt | None
    misspecification: Doubt | None
    policy: Policy
    observed: Mapping[str, tuple[int, ...]]
    origin: Origin
    optimised: bool
    problem: Problem | None
    details: Details

    @property
    def error(self) -> float:
        """How far `value` may be from the rule's true value, at about 95%. It is 0 for exact
        sums, and ∞ where the draws or a search cannot show how bad the worst case is."""
        return float(self.details.error)

    @property
    def gap(self) -> float | None:
        """A proved bound on how much better any allowed rule does on the same points."""
        return self.details.gap

    @property
    def method(self) -> str:
        """How the answer was reached, a line for each fact: how each function ran, how each
        variable was integrated, and whether the optimum is proved."""
        return self.details.method.text

    @property
    def caveats(self) -> tuple[str, ...]:
        """The lines of `method` about a function that ran in a loop or an optimum not proved."""
        return self.details.method.caveats

    @property
    def tails(self) -> tuple[Tail, ...]:
        """For each set of draws, the worst case's effective sample size and Pareto k."""
        return self.details.tails

    @property
    def standings(self) -> tuple[Standing, ...]:
        """The rows of `constraints`, with which side each bound is on and any remark."""
        return self.details.standings

    @property
    def constraints(self) -> pd.DataFrame:
        """A row for each constraint, or each element of one: its `value`, the nearer `bound`, the
        `shadow_price` that easing it by one unit would gain, the `violation` if it is broken, and
        the `error` of its value."""
        return as_frame(self.standings)

    @property
    def bayes(self) -> "Solution":
        """The solution at full trust."""
        return self.details.bayes or self

    @property
    def ambiguity_only(self) -> "Solution":
        """The solution that doubts the prior alone, which splits the cost between the doubts."""
        if self.ambiguity is None or self.misspecification is None:
            return self.bayes if self.ambiguity is None else self
        return self.details.ambiguity_only

    @property
    def split(self) -> Split:
        """The value as Bayes's, and what each doubt takes from it."""
        bayes, between, sign = self.bayes.value, self.ambiguity_only.value, self.origin.sign
        return Split(bayes, sign * (bayes - between) + 0.0, sign * (between - self.value) + 0.0)

    @property
    def cross_validated(self) -> float | None:
        """For a rule fitted to draws, the value on draws that it was not fitted to."""
        return self.details.cross_validated

    @property
    def lottery_gain(self) -> float | None:
        """For a pure rule over a few options, how much the best lottery would add."""
        return self.details.lottery_gain

    @property
    def worst_case(self) -> WorstCase:
        return self.details.worst_case

    def attribution(self, groups: Any = None) -> pd.DataFrame:
        """What the doubt on each variable costs at this decision, with a row for each.

        `alone` is the cost of doubting only that one. `share` is its Shapley share, and the shares
        sum to the whole cost. `error` is the share's, at about 95%, for the draws in hand.

        Args:
            groups: a mapping from a title to the names that share a row.
        """
        return self.details.attribution(groups)

    def risk(self, /, **theta: Any) -> Any:
        """v(θ): the rule's value if these are the prior's variables. Arrays in, arrays out."""
        return self.details.risk(theta)

    def decide(self, /, **observed: Any) -> dict[str, Any]:
        """The action for these signals. Arrays in, arrays out. Of actions in stages, it returns
        those that see no more than it is given."""
        policy, shapes = self.policy, self.observed
        if isinstance(policy, Staged) and (known := policy.seeing(observed)).space.size:
            policy, shapes = known, {name: own for name, own in shapes.items() if name in observed}
            for name in observed.keys() - shapes.keys():
                raise unknown_name("decide got", name, list(self.observed))
        columns, depth = lined_up(by_label(observed, self.details.labels), shapes, "decide")
        with arithmetic():
            actions = policy.actions(columns, depth or 1, strict=True)
        shape = np.broadcast_shapes(
            (1,), *(values.shape[: depth or 1] for values in columns.values())
        )
        actions = np.broadcast_to(actions, shape + actions.shape[-1:]).copy()
        return policy.space.present(actions if depth else actions[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `load` reads back as a rule that still decides."""
        views.save(self, path)

    def plot(self, kind: str | None = None) -> "Figure":
        """A Matplotlib figure: the "rule" beside Bayes's, the "worst case" against the baseline,
        the "ranking" of the variables by how far they move, or by default all three."""
        return views.figure(self, kind)

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write one HTML file that needs no network: the recommendation in plain words, with
        sliders for the doubts. That solves the problem again for each position of the sliders."""
        views.page(self, path, title)

    def with_model(self, verb: str) -> Problem:
        """The problem, for work that a loaded solution cannot do."""
        if self.problem is None:
            raise InputError(
                f"A loaded solution holds its rule but not its model, which {verb} needs. Use "
                "kn.evaluate(problem, solution, ambiguity=..., misspecification=...) first."
            )
        return self.problem

    def __repr__(self) -> str:
        return (
            f"Solution(value={self.value:.6g}, ambiguity={self.ambiguity}, "
            f"misspecification={self.misspecification})"
        )


def bayes_of(solution: _HasBayes[Own]) -> Own | None:
    """The solution at full trust, if that is another one and there is one: doubt can bound an
    unbounded problem."""
    try:
        return None if (bayes := solution.bayes) is solution else bayes
    except (BreakdownError, ConvergenceError):
        return None


def lined_up(
    given: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], verb: str
) -> tuple[dict[str, Array], int]:
    """The user's values as columns with the same leading axes, and how many of those they gave."""
    for name in given:
        if name not in shapes:
            raise unknown_name(f"{verb} got", name, list(shapes))
    if missing := [name for name in shapes if name not in given]:
        raise InputError(f"{verb} needs a value for {', '.join(map(repr, missing))}.")
    arrays, leading = {name: as_array(value) for name, value in given.items()}, {}
    for name, array in arrays.items():
        cut = array.ndim - len(shapes[name])
        if cut < 0 or array.shape[cut:] != shapes[name]:
            raise InputError(f"Each value of {name!r} has shape {shapes[name]}, not {array.shape}.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(
                f"{name!r} must be finite, but it holds {array[~np.isfinite(array)].flat[0]}."
            )
        leading[name] = array.shape[:cut]
    try:
        shape = np.broadcast_shapes(*leading.values())
    except ValueError:
        raise InputError(f"The arrays do not have one length: {leading}.") from None
    return {
        name: np.broadcast_to(a, (shape or (1,)) + shapes[name]) for name, a in arrays.items()
    }, len(shape)
