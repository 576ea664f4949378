"""How decisions do on rows that they were not fitted to."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knightian.backend import Array
from knightian.doubts import CVaR
from knightian.engine.job import Job
from knightian.engine.validation import dealt, groups_of, on_rows
from knightian.errors import InputError, KnightianError
from knightian.model.finite import Joined
from knightian.model.laws import FiniteLaw
from knightian.model.messages import unknown_name
from knightian.model.variables import Variable
from knightian.objective.forms import NO_PARAMETERS, Given
from knightian.objective.objective import Objective
from knightian.objective.sampling_error import variance
from knightian.results.blocks import Scenarios
from knightian.results.worst_case import WorstCase
from knightian.rules.policies import Constant, Policy

_TAIL = CVaR(0.05)
_ROW = "_row"


class Score(NamedTuple):
    """In the table's own sign."""

    mean: float = math.nan
    standard_error: float = math.nan
    tail: float = math.nan


class Holdout:
    """A job's table of draws, split into rows to fit on and rows to score."""

    def __init__(self, job: Job, folds: Any, name: str | None) -> None:
        self.job, self.variable = job, _held_out(job, name)
        assert isinstance(self.variable.source, FiniteLaw | Joined)
        self.groups, self.chains = groups_of(self.variable), self.variable.source.chains
        # The user's folds count the rows as they were given.
        places = None if isinstance(folds, int | np.integer) else self.variable.places
        order = np.arange(len(self.groups)) if places is None else np.argsort(places)
        self.splits = [self._checked(split, order) for split in self._splits(folds)]
        if not self.splits:
            raise InputError("folds gave no splits. A generator can be used only once.")
        rows = np.arange(len(self.groups))
        self.numbered = on_rows(job, self.variable, rows >= 0, **{_ROW: rows})

    def _splits(self, folds: Any) -> Iterator[Any]:
        count = len(self.groups)
        if isinstance(folds, int | np.integer):
            if not 2 <= folds <= count:
                raise InputError(f"folds must be from 2 to the {count:,} rows, not {folds}.")
            fold = dealt(self.groups, int(folds), self.job.seed)
            if self.chains > 1 and not self.groups.any():
                # A draw is like its neighbours in a chain, so they leave together.
                fold = np.sort(fold)
            yield from ((fold != n, fold == n) for n in range(folds))
        elif isinstance(folds, str | bytes) or not (hasattr(folds, "split") or np.iterable(folds)):
            raise InputError(
                "folds must be a whole number, a splitter such as scikit-learn's TimeSeriesSplit, "
                f"or a list of pairs of row positions, not {folds!r}."
            )
        elif hasattr(folds, "split"):
            try:
                yield from folds.split(np.arange(count)[:, None])
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"folds could not split the {count:,} rows: {error} If it needs labels or "
                    "groups, give list(splitter.split(X, y, groups))."
                ) from error
        else:
            yield from folds

    def _checked(self, split: Any, order: Array) -> tuple[Array, Array]:
        rows = np.arange(len(self.groups))
        try:
            fitted, scored = (rows[np.asarray(part).ravel()] for part in split)
        except (IndexError, TypeError, ValueError):
            fitted = scored = rows[:0]
        if not len(fitted) or not len(scored):
            raise InputError(
                "Each fold must be a pair: some rows to fit on and some to score, as positions "
                f"from 0 to {len(rows) - 1:,}."
            )
        if len(shared := np.intersect1d(fitted, scored)):
            raise InputError(f"A fold both fits on and scores the row at position {shared[0]}.")
        fitted, scored = order[fitted], order[scored]
        source = self.variable.source
        weights = np.exp(source.logw[0]) if isinstance(source, FiniteLaw) else source.weights  # type: ignore[union-attr]
        live = fitted if weights is None else fitted[weights[fitted] > 0]
        if len(left := np.setdiff1d(self.groups, self.groups[live])):
            model = f" for the model {source.index[left[0]]}" if isinstance(source, Joined) else ""
            raise InputError(
                f"A fold leaves no row with any weight to fit on{model}. Give more rows, or other "
                "folds."
            )
        return fitted, scored

    def scores(self, fit: Callable[[Job], list[Policy | None]]) -> list[Score]:
        """`fit` gives the same list of decisions on any rows, with `None` where it has none."""
        found = []
        for number, (fitted, scored) in enumerate(self.splits, start=1):
            counts = np.bincount(fitted, minlength=len(self.groups))
            try:
                policies = fit(on_rows(self.job, self.variable, counts))
            except KnightianError as error:
                error.add_note(f"This was in fold {number}, on {len(fitted):,} rows.")
                raise
            known: dict[Any, Array] = {None: np.full((2, len(scored)), np.nan)}
            keys = [p.action.tobytes() if isinstance(p, Constant) else p for p in policies]
            for key, policy in zip(keys, policies, strict=True):
                if policy is not None and key not in known:
                    known[key] = self._by_row(policy)[:, scored]
            found.append([known[key] for key in keys])
        rows = np.concatenate([scored for _, scored in self.splits])
        return [self._score(rows, *np.hstack(own)) for own in zip(*found, strict=True)]

    def _by_row(self, policy: Policy) -> Array:
        """Each row's chance, and its mean utility over the other variables at full trust."""
        job = self.numbered
        plan = job.plan(replace(job.recipe, anchors=(policy,), strict=False))
        world = WorstCase(Objective(plan, Given(policy), job.doubts, job.workers), NO_PARAMETERS)
        chances, totals = np.sum(world.map(partial(_sums, len(self.groups))), 0)
        return np.array([chances, totals / chances])

    def _score(self, rows: Array, chances: Array, u: Array) -> Score:
        if np.isnan(chances).any() or not chances.any():
            return Score()
        rows, chances, u = (a[chances > 0] for a in (rows, chances, u))
        sign = self.job.problem.origin.sign
        if (u == -np.inf).any():
            return Score(-sign * math.inf, math.inf, -sign * math.inf)
        # A row that several folds score still counts once.
        weights = chances / np.bincount(rows)[rows]
        weights /= weights.sum()
        mean = float(weights @ u)
        error = self._standard_error(rows, weights, u - mean)
        return Score(sign * mean + 0.0, error, sign * _TAIL.tilt(u, weights).value + 0.0)

    def _standard_error(self, rows: Array, weights: Array, deviations: Array) -> float:
        layers, groups = self.job.problem.layers, self.groups[rows]
        if any(layers.variable(name).drawn for name in self.variable.parents):
            # The models are a sample too, and the rows of one stand or fall together.
            units, chains = groups, -1
        else:
            means = np.bincount(groups, weights * deviations) / np.bincount(groups, weights)
            deviations = deviations - means[groups]
            whole = len(np.unique(rows)) == len(self.groups)
            units, chains = rows, self.chains if whole else min(self.chains, 1)
        influence = np.bincount(np.unique(units, return_inverse=True)[1], weights * deviations)
        return math.sqrt(variance(influence, chains)) if len(influence) > 1 else math.inf


def _sums(count: int, block: Scenarios) -> Array:
    live = block.baseline > 0
    rows, chances = np.broadcast_to(block.columns[_ROW], live.shape)[live], block.baseline[live]
    return np.array([np.bincount(rows, w, count) for w in (chances, chances * block.utility[live])])


def _held_out(job: Job, name: str | None) -> Variable:
    """The data are the likelihood's rows, unless each belongs to a draw of its own."""
    layers = job.problem.layers
    if name is not None:
        if name not in layers.names:
            raise unknown_name("validate got", name, layers.names)
        if not layers.variable(name).drawn:
            raise InputError(f"{name!r} is not a table of draws, so it has no rows to hold out.")
        return layers.variable(name)
    data = [v for v in layers.likelihood if v.drawn]
    prior = [v for v in layers.prior if v.drawn]
    tables = [v for v in data if np.bincount(groups_of(v)).min() > 1] or prior or data
    if not tables:
        raise InputError(
            "validate holds out draws, and this problem has none. Give the data as a frame or as "
            "kn.Draws, not as kn.Finite or with exact=True."
        )
    if len(tables) > 1:
        raise InputError(
            f"{tables[0].title} and {tables[1].title} are separate tables of draws. Say which to "
            f"hold out, as in name={tables[0].names[0]!r}, or give them as columns of one frame."
        )
    return tables[0]
