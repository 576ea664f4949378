"""Bellman's step: the best action in each situation, given V in the next period."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array, Numbers
from knightian.errors import ConvergenceError, InputError
from knightian.model.space import Space
from knightian.sequential.line import FURTHEST
from knightian.sequential.period import BLOCK, Period
from knightian.sequential.search import Search
from knightian.sequential.sharing import shared
from knightian.sequential.table import (
    Later,
    OutcomeTable,
    Placing,
    refuse_too_large,
    tabled,
    tabled_where,
)

# From situations and a period, to an action for each.
Rule: TypeAlias = Callable[[Array, int], Array]

# Whole-number actions are listed up to this many, or this many beside a continuous one. The widest
# of the others are searched.
_MOST_LISTED, _MOST_BESIDE = 2**14, 2**8
_MOST_SEARCHED = 8
# Below this many outcomes it is quicker to tilt them all than to find which need it.
_FEW_OUTCOMES = 2**13
# A query's outcomes are held this many at a time.
_HELD = 2**22
# A given policy may be a solver's answer, which meets its constraints only to about this.
_FEASIBLE = 1e-7
# The most discrete actions, and the most pairs of a state and an action that are listed with their
# coordinates or only scored. Each keeps its array under a gigabyte.
_MOST_LISTED, _MOST_SCORED = 2**22, 2**26
# A value beyond this, at the furthest action tried, has grown with the action and has no limit.
_UNBOUNDED = FURTHEST**0.2


class Chosen(NamedTuple):
    values: Array
    actions: Array


class Followed(NamedTuple):
    """The outcomes of a policy. Each situation has one of the table's `rows`, in order if those are
    `None`, and some `extra` utility. If the adversary has no say, `linear` is the policy's
    transition matrix, and there is no need of a table."""

    table: OutcomeTable | None
    rows: Array | None = None
    extra: Numbers = 0.0
    linear: Any = None


def options_of(space: Space) -> tuple[Array, list[int]]:
    """Every setting of the coordinates that are listed, and which the others are."""
    counts = np.where(space.integer | (space.low == space.high), space.high - space.low + 1, np.inf)
    free = np.isinf(counts)
    while math.prod(counts[~free]) > (_MOST_BESIDE if free.any() else _MOST_LISTED):
        widths = np.where(free | space.unordered, 0, counts)
        if widths.max() <= 2**4:
            break
        free[widths.argmax()] = True
    refuse_too_large(math.prod(counts[~free]), "discrete actions", _MOST_LISTED)
    if free.sum() > _MOST_SEARCHED:
        raise InputError(
            f"A Sequential searches at most {_MOST_SEARCHED} continuous actions, and this has "
            f"{free.sum()}. Offer a few mixes of them as a kn.Choice."
        )
    shape = np.where(free, 1, counts).astype(int).tolist()
    steps = np.indices(shape).reshape(space.size, math.prod(shape)).T
    return np.where(free, space.centre, space.low + steps), np.flatnonzero(free).tolist()


class Backup:
    """Attributes:
    local: whether a step may climb from the last one's actions, and so miss a better peak.
    """

    local = False

    def __init__(self, model: Period, situations: Array, period: int, placing: Placing) -> None:
        self.model, self.situations, self.period, self.placing = model, situations, period, placing

    def best(self, later: Later | None, warm: bool = False, tolerance: float = 0.0) -> Chosen:
        raise NotImplementedError

    def followed(self) -> Followed:
        """The outcomes of the actions that were chosen last."""
        raise NotImplementedError

    def _refuse_stuck(self, stuck: Array) -> None:
        """A state with no allowed action is a mistake if it was listed, or is the start. Any other
        lies within loose bounds, and is ruined."""
        model, problem = self.model, self.model.problem
        if problem.states.continuous.any():
            first = self.period == 0 or not problem.changes_over_time
            stuck = stuck & (self.situations == model.start).all(-1) & first
        if stuck.any():
            where = model.describe(self.situations[stuck.argmax()], None, self.period)
            raise InputError(
                f"No action is allowed at {where}: each one breaks a constraint. Loosen the "
                "constraints there, or leave that state out."
            )


class Listed(Backup):
    """Every allowed action is valued.

    T is concave, so the worst case that a row had at an earlier V gives a plane above its value at
    any other. One sparse product then bounds every row, and T is run only where the bound could
    beat the best action. At full trust the first plane is exact.
    """

    def __init__(
        self, model: Period, situations: Array, period: int, placing: Placing, options: Array
    ) -> None:
        super().__init__(model, situations, period, placing)
        self.options, self._shape = options, (len(situations), len(options))
        refuse_too_large(math.prod(self._shape), "pairs of a state and an action", _MOST_SCORED)
        allowed = np.ones(self._shape, bool)
        if model.problem.limits or len(model.problem.space.matrix):
            step = max(BLOCK // len(options), 1)
            for first in range(0, len(situations), step):
                own = situations[first : first + step]
                pairs = own.repeat(len(options), 0), np.tile(options, (len(own), 1))
                allowed[first : first + step] = model.slack(*pairs, period)[1].reshape(len(own), -1)
        self._refuse_stuck(stuck := ~np.any(allowed, axis=-1))
        allowed[stuck, 0] = True  # It stands for the ruin of having no action.
        counts = allowed.sum(-1)
        self._owner, self._option = np.nonzero(allowed)
        self._starts = np.cumsum(counts) - counts
        pairs = situations.repeat(counts, 0), options.take(self._option, 0)
        self._shared = alike = None if stuck.any() else shared(model, *pairs, period)
        if alike is None:
            self.kept = tabled_where(model, *pairs, period, placing, ~stuck.repeat(counts))
        else:
            self.kept = tabled(model, pairs[0][alike.first], pairs[1][alike.first], period, placing)
        self._planes: tuple[Array, Any] | None = None

    def _each(self, values: Array) -> Array:
        """The value of each pair of a state and an action, from those of the rows that are kept."""
        if self._shared is None:
            return values
        each = values.take(self._shared.kind)
        return np.add(each, self._shared.extra, out=each)

    def _kinds(self, pairs: Array) -> tuple[Array, Array | None]:
        """The kept rows that these pairs have, and where each pair's is among them."""
        if self._shared is None:
            return pairs, None
        kinds, used = self._shared.kind[pairs], np.zeros(self.kept.shape[0], bool)
        used[kinds] = True
        return np.flatnonzero(used), (np.cumsum(used) - 1)[kinds]

    def _leaders(self, values: Array) -> Array:
        """The first of each situation's best pairs."""
        if len(values) == math.prod(self._shape):
            return self._starts + values.reshape(self._shape).argmax(-1)
        best = np.flatnonzero(values == np.maximum.reduceat(values, self._starts)[self._owner])
        return best[np.searchsorted(best, self._starts)]

    def best(self, later: Later | None, warm: bool = False, tolerance: float = 0.0) -> Chosen:
        kept = self.kept
        exact = later is not None and kept.place is not None and not kept.place.shares
        if later is not None and exact and math.prod(kept.shape) > _FEW_OUTCOMES:
            values = self._bounded(later)
        else:
            values = self._valued(np.arange(kept.shape[0]), later)
        values = self._each(values)
        self._pairs = self._leaders(values)
        return Chosen(values[self._pairs], self.options.take(self._option[self._pairs], 0))

    def followed(self) -> Followed:
        rows, places = self._kinds(self._pairs)
        if self._planes is not None and self.model.trusting:
            return Followed(None, places, linear=_rows_of(self._planes[1], rows))
        extra = 0.0 if self._shared is None else self._shared.extra[self._pairs]
        return Followed(self.kept.take(rows), places, extra)

    def _valued(self, rows: Array, later: Later | None, planes: Array | None = None) -> Array:
        values = np.empty(len(rows))
        for part in self.model.blocks(len(rows)):
            tilted = self.kept.take(rows[part]).tilted(self.model, later)
            values[part] = tilted.value
            if planes is not None:
                planes[rows[part]] = tilted.weights
        return values

    def _bounded(self, later: Later) -> Array:
        """Values that are exact for the best rows, and above the truth for the others."""
        kept, discount = self.kept, self.model.discount
        assert kept.place is not None
        if self._planes is None:
            chances = np.exp(kept.logp + kept.logb[..., None])
            heights = _means(kept.u, chances, (kept.logp + kept.logb[..., None]) > -np.inf)
            weights = np.broadcast_to(chances, kept.shape).copy()
            matrix = kept.matrix(len(later.values), [(kept.place.node, weights)])
            self._planes = heights + np.zeros(kept.shape[0]), matrix
        heights, matrix = self._planes
        ruined = later.values == -np.inf
        following = discount * np.where(ruined, 0, later.values)
        bounds = heights + matrix @ following
        if ruined.any() and discount:
            possible = (kept.logp + kept.logb[..., None]) > -np.inf
            bounds[
                np.broadcast_to((ruined[kept.place.node] & possible).any((1, 2)), len(bounds))
            ] = -np.inf
        if self.model.trusting:
            return bounds
        planes, known = matrix.data.reshape(kept.shape), bounds == -np.inf
        unknown, best = ~known, np.full(len(self._starts), -np.inf)
        # The leaders go first, since their exact values rule out most of the others.
        for last in (False, False, True):
            each = self._each(bounds)
            pairs = np.flatnonzero(each > best[self._owner]) if last else self._leaders(each)
            rows = self._kinds(pairs)[0]
            rows = rows[~known[rows]]
            bounds[rows], known[rows] = self._valued(rows, later, planes), True
            best = best if last else np.maximum(best, self._each(bounds)[pairs])
        rows = np.flatnonzero(known & unknown)
        heights[rows] = bounds[rows] - _rows_of(matrix, rows) @ following
        return bounds


def _rows_of(matrix: Any, rows: Array) -> Any:
    """Some rows of a sparse matrix whose rows are all as long, and so can be taken as blocks."""
    data, nodes = (
        own.reshape(matrix.shape[0], -1).take(rows, 0).ravel()
        for own in (matrix.data, matrix.indices)
    )
    return type(matrix)((data, nodes, matrix.indptr[: len(rows) + 1]), (len(rows), matrix.shape[1]))


def _means(u: Array, chances: Array, possible: Array) -> Array:
    """Each row's mean utility, which is −∞ if that is possible at all."""
    if not np.isfinite(u.sum()):
        ruined = ((u == -np.inf) & possible).any((1, 2))
        return np.where(ruined, -np.inf, _means(np.where(u > -np.inf, u, 0), chances, possible))
    if u.shape[1:] == (1, 1):
        return u[:, 0, 0]
    if len(chances) == 1 and u.shape[1:] == chances.shape[1:]:
        return u.reshape(len(u), -1) @ chances.ravel()
    return np.einsum("rkx,rkx->r", *np.broadcast_arrays(u, chances))


class Searched(Backup):
    """The listed coordinates take each of their settings, and the others are searched."""

    local = True

    def __init__(
        self,
        model: Period,
        situations: Array,
        period: int,
        placing: Placing,
        options: Array,
        free: list[int],
    ) -> None:
        super().__init__(model, situations, period, placing)
        refuse_too_large(
            len(situations) * len(options), "pairs of a state and an action", _MOST_LISTED
        )
        pairs = situations.repeat(len(options), 0), np.tile(options, (len(situations), 1))
        self._search = Search(model, *pairs, free, period)
        self._last: Array | None = None

    def best(self, later: Later | None, warm: bool = False, tolerance: float = 0.0) -> Chosen:
        model, count = self.model, len(self.situations)

        def worth(situations: Array, actions: Array) -> Array:
            values = np.empty(len(situations))
            for rows in model.blocks(len(situations)):
                outcomes = model.outcomes(situations[rows], actions[rows], self.period)
                values[rows] = OutcomeTable.of(outcomes, self.placing).tilted(model, later).value
            return values

        guess, landmarks = self._last if warm else None, later.landmarks if later else {}
        values, self._last = self._search.best(worth, guess, tolerance, landmarks)
        actions = self._last.reshape(count, -1, self._last.shape[-1])
        missing = np.isnan(actions).any(-1)
        self._stuck = np.all(missing, axis=-1)
        self._refuse_stuck(self._stuck)
        values = values.reshape(count, -1)
        option = np.where((values > -np.inf).any(-1), values.argmax(-1), missing.argmin(-1))
        self._actions = actions[np.arange(count), option]
        self._actions[self._stuck] = self._search.actions[0]  # Never taken, but a number.
        return Chosen(values[np.arange(count), option], self._actions)

    def followed(self) -> Followed:
        pairs = self.situations, self._actions
        return Followed(tabled_where(self.model, *pairs, self.period, self.placing, ~self._stuck))


def refuse_unbounded(model: Period, situations: Array, chosen: Chosen, period: int) -> None:
    """An action with no bound has been searched only so far."""
    space = model.problem.space
    far = (np.abs(chosen.actions) == FURTHEST) & (space.low < chosen.actions)
    far = (far & (chosen.actions < space.high)).any(-1) & (np.abs(chosen.values) > _UNBOUNDED)
    if far.any():
        where = model.describe(situations[far.argmax()], chosen.actions[far.argmax()], period)
        raise ConvergenceError(
            f"The problem looks unbounded: the value is still rising at {where}. Bound the action."
        )


class Given(Backup):
    """The user's own policy. Where it breaks a constraint its value is −∞, which does no harm if
    those states are never reached."""

    def __init__(
        self, model: Period, situations: Array, period: int, placing: Placing, rule: Rule
    ) -> None:
        super().__init__(model, situations, period, placing)
        self._actions = actions = rule(situations, period)
        allowed = model.slack(situations, actions, period)[1]
        allowed &= model.problem.space.feasible(actions, _FEASIBLE)
        if not allowed.all():
            row = allowed.argmin()
            model.breach = model.breach or model.describe(situations[row], actions[row], period)
        if not allowed.any():
            raise breach(model)
        self.kept = tabled_where(model, situations, actions, period, placing, allowed)

    def best(self, later: Later | None, warm: bool = False, tolerance: float = 0.0) -> Chosen:
        return Chosen(self.kept.weighed(self.model, later)[0], self._actions)

    def followed(self) -> Followed:
        return Followed(self.kept)


def breach(model: Period) -> InputError:
    return InputError(
        f"The policy is not feasible: it breaks a bound or a constraint, as at {model.breach}."
    )


class Backups:
    """Makes the kind of step that a problem needs. With a `rule` nothing is chosen."""

    def __init__(self, model: Period, rule: Rule | None = None) -> None:
        self.model, self.rule = model, rule
        space = model.problem.space
        self.options: Array
        self.free: list[int]
        self.options, self.free = (space.centre[None], []) if rule else options_of(space)

    def serves(self, backup: Backup | None, period: int) -> bool:
        """Whether the step that was made for another period is also this one's."""
        model = self.model
        if backup is None or self.rule is not None or model.problem.changes_over_time:
            return False
        return model.is_last(backup.period) == model.is_last(period)

    def parts(self, situations: Array) -> list[Array]:
        """Few enough at a time for their outcomes to be held."""
        step = max(_HELD // (len(self.options) * (self.model.width or _FEW_OUTCOMES)), 1)
        return [situations[i : i + step] for i in range(0, len(situations), step)]

    def __call__(self, situations: Array, period: int, placing: Placing) -> Backup:
        arguments = self.model, situations, period, placing
        if self.rule is not None:
            return Given(*arguments, self.rule)
        if self.free:
            return Searched(*arguments, self.options, self.free)
        return Listed(*arguments, self.options)
