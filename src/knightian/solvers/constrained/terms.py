"""A function of the actions on fixed scenarios, with its derivatives in each of them.

Values have the shape (elements, scenarios), and actions (scenarios, size). Wherever all the
scenarios are alike, their axis has length 1.
"""

import copy
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from knightian.backend import Array, Numbers
from knightian.model.functions import Columns
from knightian.model.stages import places
from knightian.objective.differences import Stencil
from knightian.objective.objective import Objective
from knightian.objective.passes import GOLDEN
from knightian.objective.pilot import Pilot
from knightian.objective.reading import Reading
from knightian.trace.derivatives import Tape, Widths
from knightian.trace.graph import Node
from knightian.trace.jacobians import finite
from knightian.trace.kinks import Rounded, stepped

# The variable whose rows pick the elements of a function that returns an array.
PICK = "_pick"
# A function's size is also looked at this share of the lengths away, in case it is level here, and
# what is found there counts by the second share.
_ASIDE, _ASIDE_WEIGHT = 0.1, 1e-2
# Differences take no shorter steps than this share of the lengths, which balances their errors.
_LEAST_STEP = 1e-5
# An action's length is at least this share of its reach. One that was shorter would be lost in the
# rounding of the others, and never find out how far it should go.
_FELT = 1e-3
_ONE = np.ones((1, 1))


class Local(NamedTuple):
    """Attributes:
    slopes: of the shape (elements, scenarios, size).
    bend: minus the Hessian of a weighted sum of the values: for each scenario if they are kept
        apart, and otherwise in all. It is `None` for an affine function.
    slack: how far above that sum a plane with its slope must lie, to be above the true one.
    """

    values: Array
    slopes: Callable[[], Array]
    bend: Callable[[Array, bool], Array] | None = None
    slack: Callable[[Array], float] = lambda weights: 0.0


def some(array: Array, rows: Array) -> Array:
    """These scenarios of an array that has them along its second axis."""
    return array if array.shape[1] == 1 else array[:, rows]


def felt(reach: Array, widths: Array) -> Array:
    """The least lengths for actions with this reach, between bounds so far apart."""
    return np.where(reach < np.inf, _FELT * np.minimum(reach, widths), 0.0)


class Term:
    """`smooth` says that the derivatives are exact, and `jumps` that the function is known to be
    discontinuous. One that is `nested` solves a program of its own."""

    concave = affine = jumps = nested = False
    smooth = True
    # Each element's mean rate of change in each action, as it was last calibrated.
    rates: Array

    def at(self, actions: Array, rounding: float) -> Local:
        """With corners rounded by this share of the function's size."""
        raise NotImplementedError

    def take(self, rows: Array) -> "Term":
        raise NotImplementedError

    def on(self, columns: Columns) -> "Term":
        """The same function in other scenarios."""
        raise NotImplementedError

    def calibrate(self, actions: Array, lengths: Array) -> Array:
        """How much the values change when each action moves by its length. Corners are from now on
        rounded in proportion to that."""
        raise NotImplementedError

    def reach(self, lengths: Array, actions: Array, bound: Numbers | None = None) -> Array:
        """How far each action could move alone before it had changed each element by that one's
        size, and by its distance from a `bound`. It goes by the last calibration."""
        room = self.rates @ lengths
        if bound is not None:
            room = room + np.abs(self.at(actions, 0.0).values - bound).mean(1)
        if bound is not None and isinstance(self, Affine):
            # A row that only compares actions with each other holds at any scale.
            room[(self.offset == bound).all(1)] = np.inf
        return np.where(self.rates > 0, room[:, None] / self.rates, np.inf)

    def _changed(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other


class _Curved(Term):
    """`picks` has a row of weights for each element, and `columns` the scenarios."""

    def __init__(self, objective: Objective, reading: Reading, picks: Array) -> None:
        self.objective, self.reading, self.picks = objective, reading, picks
        self.payoff = objective.plan.recipe.problem.payoff
        self.concave, self.lengths = reading.proof.concave, np.ones(self.payoff.space.size)

    def _wide(self, columns: Columns) -> Columns:
        own = {name: columns[name][None] for name in self.payoff.names if name != PICK}
        return own | {PICK: self.picks[:, None]}

    def calibrate(self, actions: Array, lengths: Array) -> Array:
        space, self.lengths = self.payoff.space, lengths
        turns = 1 + np.arange(len(lengths)) * GOLDEN % 1
        toward = np.where(space.high - actions > actions - space.low, space.high, space.low)
        step = np.clip((toward - actions) / 2, -_ASIDE * turns * lengths, _ASIDE * turns * lengths)
        here, aside = (np.abs(finite(self.at(x, 0.0).slopes())) for x in (actions, actions + step))
        self.rates = np.maximum(here.mean(1), _ASIDE_WEIGHT * aside.mean(1))
        return np.maximum(here @ lengths, _ASIDE_WEIGHT * (aside @ lengths))


class _Traced(_Curved):
    leaves: list[Array]

    def __init__(self, objective: Objective, reading: Reading, picks: Array) -> None:
        super().__init__(objective, reading, picks)
        assert reading.utility is not None
        self.utility = reading.utility
        self.widths: Widths = dict.fromkeys(self.utility.kinks, np.zeros(()))
        self.corners: dict[Node, Rounded] = {}

    @cached_property
    def _pilot(self) -> Pilot:
        return Pilot(self.objective, self.utility)

    def on(self, columns: Columns) -> Term:
        return self._changed(leaves=self.utility.fixed(self._wide(columns), 2))

    def take(self, rows: Array) -> Term:
        return self._changed(leaves=[some(own, rows) for own in self.leaves], corners={})

    def calibrate(self, actions: Array, lengths: Array) -> Array:
        sizes = super().calibrate(actions, lengths)
        if self.widths:
            size = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
            widths = self._pilot.scales(actions.mean(0), size)[1]
            self.widths = {node: size / len(self.picks) * own for node, own in widths.items()}
        return sizes

    def at(self, actions: Array, rounding: float) -> Local:
        widths = {
            node: (rounding * own).reshape(1, 1, *own.shape or (1,) * len(node.shape))
            for node, own in self.widths.items()
        }
        tape = Tape(self.utility, actions[None], self.leaves, widths)
        values = tape.u + np.full((len(self.picks), 1), self.reading.offset)

        def bend(weights: Array, apart: bool) -> Array:
            # It is asked for once at each point that a search accepts, so those form a trail.
            if self.corners:
                each = tape.corners.items()
                tape.corners = {node: stepped(self.corners[node], own) for node, own in each}
            self.corners = tape.corners
            found = -tape.hessian(weights, apart)
            return found.sum(0) if apart else found

        @cache
        def slopes() -> Array:
            found = tape.slopes(_ONE, True)
            return np.broadcast_to(found, (len(values), *found.shape[1:]))

        def slack(weights: Array) -> float:
            return float(tape.slack(weights).sum()) if widths else 0.0

        return Local(values, slopes, bend, slack)


class _Differenced(_Curved):
    """A step as long as the rounding also blurs whatever corners the function has."""

    smooth = False
    columns: Columns

    def on(self, columns: Columns) -> Term:
        return self._changed(columns=self._wide(columns))

    def take(self, rows: Array) -> Term:
        return self._changed(columns={name: some(a, rows) for name, a in self.columns.items()})

    def at(self, actions: Array, rounding: float) -> Local:
        space = self.payoff.space

        def utility(inputs: Array) -> Array:
            return self.payoff(inputs, self.columns) + np.zeros((len(self.picks), 1))

        values = utility(actions[None, None])[0]
        taken = np.zeros(space.size, bool)
        for name in space.actions.keys() & set(self.payoff.utility.names):
            taken[space.slices[name]] = True
        steps = max(rounding, _LEAST_STEP) * self.lengths * (taken & ~space.unordered)

        @cache
        def stencil() -> Stencil:
            own = np.where(space.high > space.low, steps, 0)[None, None]
            return Stencil(utility, actions[None], own, (space.low, space.high), values.size)

        def bend(weights: Array, apart: bool) -> Array:
            found = (weights[..., None, None] * stencil().bend()).sum(0)
            return found if apart else found.sum(0)

        if not (steps * (space.high > space.low)).any():
            return Local(values, lambda: np.zeros((len(values), 1, space.size)))
        return Local(values, cache(lambda: stencil().slope()), bend)


class Affine(Term):
    concave = affine = True

    def __init__(self, offset: Array, matrix: Array) -> None:
        self.offset, self.matrix = offset, matrix

    def take(self, rows: Array) -> Term:
        return Affine(some(self.offset, rows), some(self.matrix, rows))

    def least(self, bound: Numbers, kinds: Array) -> "Affine":
        """Less the bound, in the tightest scenario of each kind. All must have the same slopes."""
        offset, kinds = np.broadcast_arrays(self.offset - bound, kinds)
        found = np.full((len(offset), kinds.max() + 1), np.inf)
        np.minimum.at(found, (np.arange(len(offset))[:, None], kinds), offset)
        return Affine(found, self.matrix)

    @cached_property
    def _sizes(self) -> Array:
        return np.abs(self.matrix)

    @cached_property
    def rates(self) -> Array:  # type: ignore[override]
        return self._sizes.mean(1)

    def calibrate(self, actions: Array, lengths: Array) -> Array:
        return self._sizes @ lengths

    def at(self, actions: Array, rounding: float) -> Local:
        matrix = self.matrix
        if matrix.shape[1] == 1:
            moved = matrix[:, 0] @ actions.T
        else:
            moved = matrix @ actions[0] if len(actions) == 1 else np.vecdot(matrix, actions)
        return Local(self.offset + moved, lambda: matrix)


class _Straight(Term):
    """A function that is known to be affine, whose coefficients are worked out only once."""

    concave = affine = True

    def __init__(self, source: _Curved, choices: Mapping[str, int]) -> None:
        self.source, space = source, source.payoff.space
        self.origin = space.centre[None] * (not isinstance(source, _Traced))
        self.origin[0, places(space, choices)] = list(choices.values())

    def on(self, columns: Columns) -> Term:
        own = self.source.on(columns).at(self.origin, _ASIDE)
        matrix = np.ascontiguousarray(own.slopes())
        return Affine(own.values - matrix @ self.origin[0], matrix)


def term_of(objective: Objective, choices: Mapping[str, int], picks: Array = _ONE) -> Term:
    """The objective's utility, with each `Choice` that is no lottery at one of its options. It has
    no scenarios until it is put `on` some."""
    payoff = objective.plan.recipe.problem.payoff
    space, names = payoff.space, set(payoff.utility.names)
    lotteries = [name for name, own in space.slices.items() if space.lottery[own].any()]
    moving = names & space.actions.keys() - choices.keys()
    if names.isdisjoint(lotteries):
        reading = objective.reading(dict.fromkeys(lotteries, 0) | dict(choices))
    else:
        reading = objective.reading()
    source = (_Traced if reading.differentiable else _Differenced)(objective, reading, picks)
    source.jumps = reading.utility is not None and reading.proof.jumps
    linear = len(moving) <= 1 and moving <= set(lotteries)
    affine = reading.proof.concave and reading.proof.convex and not reading.proof.kinks
    return _Straight(source, choices) if linear or affine else source
