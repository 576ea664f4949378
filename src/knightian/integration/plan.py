"""A plan: the prior's points, from which any block of scenarios can be built again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knightian.backend import Array, Numbers, Selection, arithmetic
from knightian.doubts import Doubt, Nesting, normalise
from knightian.errors import BreakdownError, InputError
from knightian.integration.points import Points, Ruin
from knightian.integration.recipe import Recipe
from knightian.integration.tails import CERTAIN_RUIN
from knightian.integration.walk import BLOCK, Mapper, Walk, block_count
from knightian.memo import Memo, Slot
from knightian.model.functions import Columns
from knightian.rules.policies import Constant, PerRow, Policy

_FOLLOWED, _NESTING = Slot[bytes, "Block"](), Slot[None, Nesting | None]()

# A block keeps its points for about this many other actions, which bounds the memory of small ones.
_KEPT_ACTIONS = 30


@dataclass(eq=False)
class Block:
    """Some of the prior's points, each with its own points of the likelihood.

    `columns` holds both layers. `memo` is for what passes over the block want to keep.
    """

    recipe: Recipe
    number: int
    rows: slice
    points: Points
    columns: Columns
    memo: Memo = field(default_factory=Memo)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.points.logp.shape[1]

    @cached_property
    def nesting(self) -> Nesting | None:
        return self.recipe.nesting(1, self.columns, self.points.logp)

    @property
    def _theta(self) -> Columns:
        return {k: v[:, 0] for k, v in self.columns.items() if k not in self.points.columns}

    def abreast(self, policy: PerRow, actions: Array) -> "Block":
        """The block's rows over again for each of these actions."""
        count = self.shape[0]
        turns = np.arange(len(actions) * count)
        theta = {name: values[turns % count] for name, values in self._theta.items()}
        theta[policy.reads[0]] = actions[turns // count]
        recipe = replace(self.recipe, anchors=(policy,))
        return _block(recipe, self.number, slice(0, len(turns)), theta)

    def following(self, policy: Policy) -> "Block":
        """The block under another decision, for a likelihood that names an action."""
        theta, recipe = self._theta, replace(self.recipe, anchors=(policy,))
        if not isinstance(policy, Constant):
            return _block(recipe, self.number, self.rows, theta)
        # A search comes back to its last few actions, and a simulator may be slow.
        kept, key = _FOLLOWED.table(self.memo), policy.action.tobytes()
        if (
            isinstance(anchor := self.recipe.anchors[0], Constant)
            and anchor.action.tobytes() == key
        ):
            return self
        if key not in kept:
            if len(kept) > min(BLOCK / np.prod(self.shape), _KEPT_ACTIONS):
                kept.pop(next(iter(kept)))
            kept[key] = _block(recipe, self.number, self.rows, theta)
        return kept[key]


@dataclass(frozen=True, eq=False)
class Plan:
    """The prior's points, with no row axis, cut into `count` blocks."""

    recipe: Recipe
    prior: Points
    count: int
    memo: Memo = field(default_factory=Memo)

    @classmethod
    def laid(cls, recipe: Recipe, mapper: Mapper = map) -> "Plan":
        """Place the prior's points. `mapper` shares out the work that this takes."""
        layers, points = recipe.problem.layers, Walk.of(recipe).prior(mapper)
        raise_ruin(points.ruin, recipe.doubts, recipe.strict)
        if not (points.log_mass > -np.inf).all() or not (points.logp > -np.inf).any():
            rare = (
                " Or they are too rare for the points to meet, because a function is opaque: state "
                "the event with comparisons, which lead the points to it."
            )
            raise InputError(
                f"The values given, {layers.evidence}, cannot happen under the model, or belong to "
                "a variable with no density."
                + rare
                * bool((features := recipe.central_features) and features.opaque)
            )
        count = points.logp.shape[1]
        live = points.logp[0] > -np.inf
        keep: Selection = slice(None) if live.all() else live

        def flat(values: Array) -> Array:
            return np.broadcast_to(values[0], (count, *values.shape[2:]))[keep]

        prior = replace(
            points,
            columns={name: flat(values) for name, values in points.columns.items()},
            logp=points.logp[0] if live.all() else normalise(points.logp[0, keep])[0],
            importance=None if points.importance is None else points.importance[0, keep],
            draws=[(flat(index), chains) for index, chains in points.draws],
            replicate=None if points.replicate is None else points.replicate[keep],
        )
        return cls(recipe, prior, block_count(len(prior.logp), recipe.size(1), recipe.simulates))

    def __len__(self) -> int:
        return len(self.prior.logp)

    @property
    def nesting(self) -> Nesting | None:
        return _NESTING.made(self.memo, None, lambda: self.nested(1))

    def nested(self, fineness: int) -> Nesting | None:
        columns = {name: values[None] for name, values in self.prior.columns.items()}
        return self.recipe.nesting(0, columns, self.prior.logp[None], fineness)

    def rows(self, number: int) -> slice:
        return slice(number * len(self) // self.count, (number + 1) * len(self) // self.count)

    def block_of(self, row: int) -> int:
        return next(number for number in range(self.count) if self.rows(number).stop > row)

    def block(self, number: int) -> Block:
        rows = self.rows(number)
        theta = {name: values[rows] for name, values in self.prior.columns.items()}
        with arithmetic():
            importance = 1.0 if self.prior.importance is None else self.prior.importance[rows]
            block = _block(self.recipe, number, rows, theta, importance)
        if not self.recipe.problem.layers.acted:
            raise_ruin(block.points.ruin, self.recipe.doubts, self.recipe.strict)
        return block


def _block(
    recipe: Recipe, number: int, rows: slice, theta: Columns, importance: Numbers = 1.0
) -> Block:
    points = Walk.of(recipe).likelihood(
        theta, rows.stop - rows.start, (3, number), importance=importance
    )
    columns = {name: values[:, None] for name, values in theta.items()} | points.columns
    return Block(recipe, number, rows, points, columns)


def raise_ruin(ruin: Ruin | None, doubts: Sequence[Doubt], strict: bool = True) -> None:
    if ruin is None or not strict:
        return
    doubt = doubts[ruin.layer == "likelihood"]
    kind = "misspecification" if ruin.layer == "likelihood" else "ambiguity"
    if ruin.cause.startswith(CERTAIN_RUIN):
        raise BreakdownError(
            f"The value is −∞ whatever the doubts: in the {ruin.layer}, {ruin.cause}. To mend it, "
            "take a decision that is safe there; or use a distribution that rules that scenario "
            "out; or bound the utility below."
        )
    under = "even at full trust" if doubt.trusting else f"under {kind} {doubt}"
    remedies = ["use a bounded distribution, or bound the utility below"]
    if not doubt.trusting and doubt.moment > 2:
        remedies.insert(0, "use kn.ChiSquare, which needs only a finite variance")
    if ruin.least_xi is not None:
        remedies.insert(0, f"raise ξ above {ruin.least_xi:.4g}, the least that works")
    cure = "" if ruin.least_xi or doubt.trusting else " No ξ is large enough."
    raise BreakdownError(
        f"The value is −∞ {under}: in the {ruin.layer}, {ruin.cause}.{cure} "
        f"To mend it, {'; or '.join(remedies)}."
    )
