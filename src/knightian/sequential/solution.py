"""`SequentialSolution`: a policy over time, with its value in every state."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic, shared_settings
from knightian.doubts import Doubt
from knightian.errors import BreakdownError, InputError
from knightian.model.messages import describe
from knightian.model.space import Space
from knightian.model.words import Words
from knightian.results import views
from knightian.results.decisions import scalars
from knightian.results.solution import Split
from knightian.sequential import paths as worlds
from knightian.sequential.backup import Chosen
from knightian.sequential.beliefs import Models
from knightian.sequential.period import Period
from knightian.sequential.policies import Policy
from knightian.sequential.problem import Sequential
from knightian.sequential.states import States
from knightian.sequential.table import refuse_too_large

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The most rows of a simulation.
_MOST_STEPS = 2**25


@dataclass(frozen=True, eq=False, repr=False)
class SequentialSolution(views.Shown):
    """What `solve` and `evaluate` return for a `Sequential`.

    Attributes:
        value: V at the start, with the penalties included.
        error: how far that may be from the truth, from the iteration, the grid and the integrals.
        method: how the answer was reached, a line for each fact.
        caveats: those lines that a reader of the value should know.
        start: the first situation, as coordinates.
        under: the same problem or policy under other doubts.
        saved_text: the text of a loaded solution, which has no `model` to make it from.
    """

    value: float
    error: float
    ambiguity: Doubt | None
    misspecification: Doubt | None
    optimised: bool
    method: str
    caveats: tuple[str, ...]
    policy: Policy
    states: States
    space: Space
    models: Models
    horizon: int | None
    start: Array
    model: Period | None
    under: Callable[[Doubt | None, Doubt | None], "SequentialSolution"]
    saved_text: str | None = None

    @property
    def problem(self) -> Sequential | None:
        return None if self.model is None else self.model.problem

    @property
    def words(self) -> Words:
        return Words() if self.model is None else self.model.problem.words

    @property
    def trusting(self) -> bool:
        return all(d is None or d.trusting for d in (self.ambiguity, self.misspecification))

    @cached_property
    def bayes(self) -> "SequentialSolution":
        """The solution at full trust."""
        return self if self.trusting else self.under(None, None)

    @cached_property
    def split(self) -> Split:
        """The value as Bayes's, and what each doubt takes from it."""
        between = bayes = self.bayes.value
        if self.ambiguity is not None:
            alone = self if self.misspecification is None else self.under(self.ambiguity, None)
            between = alone.value
        return Split(bayes, bayes - between, between - self.value)

    def with_model(self, verb: str) -> Period:
        if self.model is None:
            needs_model(verb)
        return self.model

    @contextmanager
    def working(self) -> Iterator[None]:
        if self.model is not None:
            self.model.problem.confirm()
        with arithmetic(), shared_settings():
            yield

    def chosen(self, situations: Array, period: int = 0) -> Chosen:
        if not len(situations):
            return Chosen(np.empty(0), np.empty((0, self.space.size)))
        with self.working():
            return self.policy.chosen(situations, 0 if self.horizon is None else period)

    def _read(self, given: Mapping[str, Any], verb: str) -> tuple[Array, Array, tuple[int, ...]]:
        """The situations and periods as rows, and the shape that they were given in."""
        state = dict(given)
        period = np.asarray(0 if "period" in self.states.names else state.pop("period", 0))
        last = np.inf if self.horizon is None else self.horizon - 1
        if period.dtype.kind not in "iuf" or not np.all(
            (period >= 0) & (period <= last) & (period % 1 == 0)
        ):
            ends = "0 or more" if self.horizon is None else f"from 0 to {last}"
            raise InputError(f"period must be a whole number {ends}, not {given['period']!r}.")
        belief = self.models.read(state.pop("belief", None), verb)
        own = self.states.read(state, verb)
        try:
            shape = np.broadcast_shapes(own.shape[:-1], belief.shape[:-1], period.shape)
        except ValueError:
            raise InputError("The states, beliefs and periods do not have one length.") from None
        count = int(np.prod(shape))
        parts = (
            np.broadcast_to(x, shape + x.shape[-1:]).reshape(count, x.shape[-1])
            for x in (own, belief)
        )
        return np.hstack(list(parts)), np.broadcast_to(period, shape).ravel().astype(int), shape

    def answer(self, given: Mapping[str, Any], verb: str) -> Chosen:
        """The value and the action vector, in states that are given as to `decide`."""
        situations, periods, shape = self._read(given, verb)
        values, actions = np.empty(len(periods)), np.empty((len(periods), self.space.size))
        for period in np.unique(periods).tolist():
            rows = periods == period
            values[rows], actions[rows] = self.chosen(situations[rows], period)
        return Chosen(values.reshape(shape), actions.reshape(*shape, self.space.size))

    def decide(self, /, **state: Any) -> dict[str, Any]:
        """The action in this state. `period=` is by default the first, and `belief=`, a chance
        for each model, the prior. Arrays in, arrays out. Where nothing avoids ruin there is no
        action: one such state raises `BreakdownError`, and in arrays it has NaN or `None`."""
        chosen = self.answer(state, "decide")
        lost = self.lost(chosen)
        if lost.any() and not lost.ndim:
            raise self.no_action(state)
        return {k: _blanked(own, lost) for k, own in self.space.present(chosen.actions).items()}

    def lost(self, chosen: Chosen) -> Array:
        """Where no action is better than another, since each risks ruin."""
        return (chosen.values == -np.inf) & self.optimised

    def no_action(self, state: Mapping[str, Any]) -> BreakdownError:
        return BreakdownError(
            f"The value at {describe(state)} is −∞: every action there risks ruin, now or later, "
            "so none is best."
        )

    def columns(self, chosen: Chosen) -> dict[str, Array]:
        """Each scalar of these actions by its title, and blank where nothing avoids ruin."""
        found = scalars(self.space, chosen.actions)
        return {title: _blanked(own, self.lost(chosen)) for title, own in found.items()}

    def value_at(self, /, **state: Any) -> Any:
        """V in this state, which is given as to `decide`. It is −∞ where ruin cannot be avoided."""
        values = self.answer(state, "value_at").values
        return values if values.ndim else float(values)

    def worst_case_at(self, /, **state: Any) -> pd.DataFrame:
        """One period's outcomes in this state, with their chances under the `baseline` and the
        `worst` case. A continuous variable has the points that it is integrated on."""
        model = self.with_model("worst_case_at")
        situations, periods, shape = self._read(state, "worst_case_at")
        if shape:
            raise InputError("worst_case_at takes one state at a time.")
        period = 0 if self.horizon is None else int(periods[0])
        with self.working():
            chosen = self.chosen(situations, period)
            if self.lost(chosen).any():
                raise self.no_action(state)
            found = worlds.world(model, self.policy, situations, chosen.actions, period)
        where = np.nonzero(found.baseline + found.worst > 0)
        columns = worlds.variables(model, found.outcomes, where)
        chances = {"baseline": found.baseline[where], "worst": found.worst[where]}
        return pd.DataFrame(worlds.with_columns(columns, **chances))

    def to_frame(self) -> pd.DataFrame:
        """A row for each state at which V is kept, in each period, with its action and value."""
        frames = []
        for period, chosen in enumerate(self.policy.periods):
            situations = self.policy.situations(period)
            row = worlds.situation_columns(self.states, self.models, situations)
            row = worlds.with_columns(row | self.columns(chosen), value=chosen.values)
            frames.append(pd.DataFrame(row))
            if self.horizon is not None:
                frames[-1].insert(0, "period" + "_" * ("period" in row), period)
        return pd.concat(frames, ignore_index=True)

    def simulate(
        self,
        periods: int | None = None,
        world: str = "baseline",
        *,
        paths: int = 100,
        start: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Follow the policy. There is a row for each path and period, with the state, the action,
        what happened, the `utility`, and that `discounted` to the first period.

        Args:
            periods: by default, and at most, the horizon.
            world: "baseline" for the model as given, or "worst" for the adversary's.
            start: the first state, and perhaps belief, if not the problem's.
        """
        model, periods = self.with_model("simulate"), self.horizon if periods is None else periods
        if world not in ("baseline", "worst"):
            raise InputError(f"world must be 'baseline' or 'worst', not {world!r}.")
        for name, count, least in (("periods", periods, 1), ("paths", paths, 1), ("seed", seed, 0)):
            if not isinstance(count, int | np.integer) or count < least:
                raise InputError(f"{name} must be a whole number, {least} or more, not {count!r}.")
        assert periods is not None
        periods = min(periods, self.horizon or periods)
        refuse_too_large(periods * paths, "periods in all its paths", _MOST_STEPS)
        first = self.start
        if start is not None:
            situations, later, shape = self._read(self.states.named(start), "start")
            if shape or later.any():
                raise InputError("start must be one state, in the first period.")
            first = situations[0]
        rng = np.random.default_rng(seed)
        with self.working():
            return worlds.simulate(model, self.policy, first, periods, paths, world == "worst", rng)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, which `load` reads back as a policy that still decides."""
        views.save(self, path)

    def plot(self, kind: str | None = None) -> "Figure":
        """A Matplotlib figure over the states: the "policy" and the "value" beside Bayes's, the
        "worst case" against the baseline, or by default all three."""
        return views.figure(self, kind)

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write one HTML file that needs no network: the policy beside Bayes's and the worst case
        in each state, with sliders for the doubts. That solves again for each of their stops."""
        views.page(self, path, title)

    def __repr__(self) -> str:
        return (
            f"SequentialSolution(value={self.value:.6g}, ambiguity={self.ambiguity}, "
            f"misspecification={self.misspecification})"
        )


def _blanked(actions: Any, lost: Array) -> Any:
    if not lost.any():
        return actions
    own = np.asarray(actions)
    numeric = own.dtype.kind in "iuf"
    own = own.astype(float if numeric else object)
    own[lost] = np.nan if numeric else None
    return pd.DataFrame(own, None, actions.columns) if isinstance(actions, pd.DataFrame) else own


def needs_model(verb: str) -> NoReturn:
    raise InputError(
        f"A loaded solution holds its policy but not its model, which {verb} needs. Use "
        "kn.evaluate(problem, solution, ambiguity=..., misspecification=...) first."
    )
