"""The families of rules that a solver searches, each as parameters of shape (cells, size)."""

import copy
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from knightian.backend import Array
from knightian.integration.plan import Block
from knightian.memo import Slot
from knightian.model.actions import Choice, Interval, Simplex
from knightian.model.payoff import Payoff
from knightian.model.space import Space
from knightian.objective.designs import ByCell, ByFeature, Design
from knightian.objective.reading import fixed_values
from knightian.rules.coded import Coded
from knightian.rules.policies import Additive, Constant, Curve, Lookup, Policy, chosen
from knightian.rules.signals import Basis, Cells
from knightian.trace.derivatives import Tape, Widths
from knightian.trace.utility import Utility

_DESIGN, _TAPE = Slot[uuid.UUID, Design](), Slot[uuid.UUID, tuple[Array, Tape]]()

# Those of a `Given` decision.
NO_PARAMETERS = np.empty((1, 0))

# The slope at a bound is measured over one part in this many of the overshoot, so that it is local.
_PARTS = 1000


class Form:
    """Attributes:
    space: the feasible set of one cell's parameters.
    limits: the bounds within which `utility` may be called.
    linear: whether the utility is linear in the parameters, as it is for a lottery.
    """

    space: Space
    cells: Cells | None = None
    linear = False

    def __init__(self) -> None:
        # Names this form in a block's memo, on whichever machine the block is.
        self.token = uuid.uuid4()

    @property
    def count(self) -> int:
        return 1 if self.cells is None else self.cells.count

    @property
    def limits(self) -> tuple[Array, Array]:
        return self.space.low, self.space.high

    def design(self, block: Block) -> Design:
        return _DESIGN.latest(block.memo, self.token, lambda: self._design(block))

    def _design(self, block: Block) -> Design:
        if self.cells is None:
            return Design()
        return ByCell(self.cells.locate(block.columns, 2), self.count)

    def inputs(self, block: Block, params: Array) -> Array:
        """What `utility` takes in each scenario."""
        if self.cells is not None and (params == params[..., :1, :]).all():
            return Design().spread(params[..., :1, :])
        return self.design(block).spread(params)

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        return payoff(inputs, columns)

    def policy(self, params: Array) -> Policy:
        raise NotImplementedError


class Given(Form):
    """One decision, with nothing to choose."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.given, self.space = policy, Space({})

    def inputs(self, block: Block, params: Array) -> Array:
        return self.given.actions(block.columns, 2)[None]

    def policy(self, params: Array) -> Policy:
        return self.given


class Free(Form):
    """An action for each cell of the signals, or just one if there are none."""

    def __init__(self, space: Space, cells: Cells | None) -> None:
        super().__init__()
        self.space, self.cells = space, cells
        self.linear = bool(space.lottery.all()) and len(space.actions) == 1

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        # The space may be a relaxation of the problem's own.
        return replace(payoff, space=self.space)(inputs, columns)

    def policy(self, params: Array) -> Policy:
        if self.cells is None:
            return Constant(self.space, params[0])
        return (Curve if self.cells.axes else Lookup)(self.space, self.cells, params)


class Followed(Free):
    """A free rule whose every candidate gets the likelihood's points laid for itself."""


class Regime(Free):
    """One action in a part of its space, within which the utility is read anew."""


class Traced(Free):
    """A free rule whose utility is a graph, with its kinks rounded to these widths."""

    def __init__(self, form: Form, graph: Utility, widths: Widths) -> None:
        super().__init__(form.space, form.cells)
        self.exact, self.graph, self.widths = form, graph, widths

    def design(self, block: Block) -> Design:
        return self.exact.design(block)

    def tape(self, block: Block, inputs: Array) -> Tape:
        taped = _TAPE.table(block.memo)
        if self.token not in taped or not np.array_equal(taped[self.token][0], inputs):
            leaves = fixed_values(block, self.graph.leaves, frozenset())
            taped.clear()
            taped[self.token] = inputs, Tape(self.graph, inputs, leaves, self.widths)
        return taped[self.token][1]


class Lottery(Form):
    """In each cell, a chance for each of a list of actions."""

    linear = True

    def __init__(self, options: Array, cells: Cells | None) -> None:
        super().__init__()
        self.options, self.cells = options, cells
        self.space = Space({"chances": Simplex(len(options))})

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        total = np.zeros(())
        for chance, option in zip(np.moveaxis(inputs, -1, 0), self.options, strict=True):
            if chance.any():
                total = total + np.where(
                    chance != 0, chance * payoff(option[None, None, None], columns), 0
                )
        return total


def _unbounded(size: int) -> Space:
    return Space({"params": Interval(np.full(size, -np.inf), np.inf)})


class Coefficients(Form):
    """`Linear` or `Spline`. While it is fitted, whole numbers are relaxed, and a choice is a
    lottery that favours the higher scores."""

    def __init__(self, space: Space, basis: Basis) -> None:
        super().__init__()
        self.actions, self.basis, self.stage = space, basis, "relaxed"
        self.ruin = -np.inf
        self.relaxed = Space(
            {
                name: Choice(action.options, True)
                if isinstance(action, Choice)
                else action.relaxed()
                for name, action in space.actions.items()
            }
        )
        self.scores = np.array(
            [
                isinstance(a, Choice) and not a.mixed
                for k, a in space.actions.items()
                for _ in self.relaxed.actions[k].low
            ]
        )
        self.space = _unbounded(basis.whitening.shape[1] * self.relaxed.size)

    @property
    def limits(self) -> tuple[Array, Array]:
        return np.full(self.relaxed.size, -np.inf), np.full(self.relaxed.size, np.inf)

    def _design(self, block: Block) -> Design:
        return ByFeature(self.basis.features(block.columns, 2))

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        if self.stage == "exact":
            return payoff(chosen(self.actions, inputs), columns)
        if self.scores.any():
            inputs = inputs.copy()
            for where in self.relaxed.slices.values():
                if self.scores[where].all():
                    # NumPy is slow to reduce a short last axis.
                    scores = np.moveaxis(inputs[..., where], -1, 0).copy()
                    odds = np.exp(scores - scores.max(0))
                    inputs[..., where] = np.moveaxis(odds / odds.sum(0), 0, -1)
        # Chances from scores are feasible as they are, and projecting them is most of a pass.
        inside = inputs if self.scores.all() else self.relaxed.repair(inputs)
        payoff = replace(payoff, space=self.relaxed)
        u = payoff(inside, columns)
        if self.ruin > -np.inf:
            u = np.where(u == -np.inf, self.ruin, u)
        if self.stage != "drawn in" or np.allclose(inside, inputs):
            return u
        inward = payoff(self.relaxed.repair(inside + (inside - inputs) / _PARTS), columns)
        return u - _PARTS * np.fmax(inward - u, 0)

    def at(
        self, stage: Literal["drawn in", "relaxed", "exact"], ruin: float = -np.inf
    ) -> "Coefficients":
        """Past a bound the utility is flat, which can strand a signal's action there. So at first
        it is "drawn in": it goes on falling wherever it was falling toward the bound. A finite
        `ruin` keeps the edge of a scenario with next to no weight from barring the way."""
        other = copy.copy(self)
        other.stage, other.ruin, other.token = stage, ruin, uuid.uuid4()
        return other

    def constant(self, action: Array) -> Array:
        """The parameters that always take this action, with its choices left open."""
        coefficients = np.zeros((self.basis.whitening.shape[1], self.relaxed.size))
        for name, where in self.relaxed.slices.items():
            if not self.scores[where].any():
                coefficients[0, where] = action[self.actions.slices[name]]
        return coefficients.reshape(1, -1)

    def policy(self, params: Array) -> Policy:
        return Additive(self.actions, self.basis, params.reshape(-1, self.relaxed.size))


class Parametric(Form):
    """The user's `Rule`. Its parameters play the part of one action."""

    def __init__(self, start: Coded) -> None:
        super().__init__()
        assert start.params is not None
        self.start, self.shape = start, start.params.shape
        self.space = _unbounded(start.params.size)

    def utility(self, payoff: Payoff, inputs: Array, columns: Mapping[str, Array]) -> Array:
        rule = self.start
        arguments = {name: columns[name][None] for name in rule.function.names if name != "params"}
        arguments["params"] = inputs.reshape(inputs.shape[:3] + self.shape)
        actions = rule.raw(arguments, 3)
        if np.isfinite(actions).all():
            return payoff(rule.space.repair(actions), columns)
        # Parameters far from the start can overflow the user's formula. They are merely bad ones.
        actions = rule.space.repair(actions)
        defined = np.asarray(np.isfinite(actions).all(-1))
        u = payoff(np.where(defined[..., None], actions, rule.space.centre), columns)
        return np.where(defined, u, -np.inf)

    def policy(self, params: Array) -> Policy:
        return replace(self.start, params=params.reshape(self.shape))
