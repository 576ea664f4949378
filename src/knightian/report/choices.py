"""A decision in full: every part of it in every case, as rows of a table or as a phrase."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from knightian.backend import Array, Numbers
from knightian.model.actions import Choice, Simplex
from knightian.model.functions import Columns
from knightian.model.space import Space
from knightian.model.stages import places
from knightian.model.words import Words
from knightian.report.text import (
    Block,
    Paragraph,
    TextTable,
    aligned,
    label,
    listed,
    number,
    told_apart,
)
from knightian.results import decisions
from knightian.results.marginals import parts
from knightian.results.solution import Solution
from knightian.rules.policies import Lookup, Policy
from knightian.rules.staged import Staged

# An action that is 0 but for rounding leaves a value below this, which is then 0 too.
_NO_VALUE = 1e-12
# A smaller share is what the solver leaves of none.
_NO_SHARE = 1e-6
# In a longer list of shares, those that no rule holds are named together below the table.
_FEW_SHARES = 6
_PLAIN = Words()


class Layout(NamedTuple):
    """The cases of one table of a decision. A decision in stages has a table for each, and `place`
    is that stage's. A `known` wobble saves solving on other seeds."""

    columns: Columns
    complete: bool
    rare: tuple[str, ...] = ()
    place: int | None = None
    known: Array | None = None

    def of(self, policy: Policy) -> Policy:
        """The part of a rule that this table shows."""
        if self.place is None or not isinstance(policy, Staged):
            return policy
        return policy.stages[self.place].policy

    def rules(self, rules: Mapping[str, Policy]) -> dict[str, Policy]:
        return {title: self.of(rule) for title, rule in rules.items()}

    def wobble(self, solution: Solution) -> Array:
        if self.known is not None:
            return self.known
        own = places(solution.policy.space, self.of(solution.policy).space.actions)
        return decisions.wobble(solution, self.columns)[own]

    def reused(self, solution: Solution) -> "Layout":
        """For the same problem under other doubts, whose digits are about as settled. Whether a
        choice is settled does not carry over."""
        return self._replace(known=self.wobble(solution) * ~self.of(solution.policy).space.integer)

    def blocks(
        self, solution: Solution, rules: Mapping[str, Policy], words: Words
    ) -> Iterator[Block]:
        wobble = self.wobble(solution)
        yield from rule_blocks(self.rules(rules), self.columns, self.complete, wobble, words)
        if self.rare:
            yield Paragraph(
                f"Other values of {listed([label(words.title(name)) for name in self.rare])} are "
                "left out. Together they have a chance below one in a million, even with the "
                "doubt given."
            )


def layouts(solution: Solution) -> list[Layout]:
    """Stages are in the order of how much they see."""
    policy = solution.policy
    if not isinstance(policy, Staged):
        return [Layout(*decisions.cases(solution))] if policy.space.size else []
    stages = sorted(enumerate(policy.stages), key=lambda each: len(each[1].sees))
    return [Layout(*decisions.cases(solution, stage=stage), place) for place, stage in stages]


def headed(words: Words, names: Iterable[str]) -> Words:
    """With these names as their own descriptions, so that each heads its table and its labels
    stand alone in the rows."""
    return replace(words, descriptions={name: name for name in names} | dict(words.descriptions))


def signal_columns(columns: Columns, words: Words) -> list[tuple[str, Array]]:
    """Each scalar of the signals, with what a reader would call it."""
    return [
        (words.title(name, ",".join(map(str, place))), values)
        for name, own in columns.items()
        for place, (_, values) in zip(np.ndindex(own.shape[1:]), parts(name, own), strict=True)
    ]


class Part(NamedTuple):
    """One scalar of an action. `place` is its label within that, if the action has several."""

    action: str
    place: str
    labelled: bool
    share: bool

    def title(self, words: Words, alone: bool = False) -> str:
        """If its action is the only one, a label needs nothing before it."""
        if alone and self.labelled:
            return label(words.descriptions.get(f"{self.action}[{self.place}]", self.place))
        return label(words.title(self.action, self.place))


def parts_of(space: Space) -> list[Part]:
    found = []
    for name, action in space.actions.items():
        if isinstance(action, Choice):
            mixed = [Part(name, str(option), True, True) for option in action.options]
            found += mixed if action.mixed else [Part(name, "", False, False)]
            continue
        axes = [own or range(n) for n, own in zip_longest(action.shape, action.axes)]
        kind = any(action.axes), isinstance(action, Simplex)
        found += [Part(name, ",".join(map(str, place)), *kind) for place in product(*axes)]
    return found


def _zeroed(space: Space, vectors: Array) -> Array:
    shares = np.array([part.share for part in parts_of(space)], bool)
    least = np.where(shares, _NO_SHARE, decisions.rounding(space))
    return np.where(np.abs(vectors) < least, 0.0, vectors)


def _share(share: float, places: int) -> str:
    """A holding is never rounded to none."""
    if share and abs(share) < 0.5 * 10.0 ** (-2 - places):
        return f"{number(100 * share, 1)}%"
    return f"{share:z.{places}%}"


def _shown(values: Array, share: bool, wobble: float) -> list[str]:
    """One scalar of the action, in a common format, to the digits that are settled."""
    flat = values.tolist()
    # The last digit shown is one that the wobble moves by no more than one.
    places = -math.ceil(math.log10(wobble)) if wobble > 0 else math.inf
    size = max(map(abs, flat))
    if share:
        return [_share(x, int(places >= 3)) for x in flat]
    if size and wobble > 10.0 ** (math.floor(math.log10(size)) - 3):
        return [f"{round(x, int(places)):z,.{max(int(places), 0)}f}" for x in flat]
    return aligned(flat)


class Entries(NamedTuple):
    """Rules side by side: every scalar of the action, in every situation.

    Attributes:
        values, texts: for each part, an array with a row for each rule and a column for each
            situation.
    """

    parts: list[Part]
    values: list[Array]
    texts: list[Array]

    @classmethod
    def of(cls, space: Space, vectors: Array, wobble: Numbers = 0.0) -> "Entries":
        """`vectors` has the shape (rules, situations, the action's size)."""
        found, shape = parts_of(space), vectors.shape[:2]
        flat = _zeroed(space, vectors).reshape(math.prod(shape), space.size)
        values = list(decisions.scalars(space, flat).values())
        texts = [
            list(map(label, own)) if named or own.dtype.kind != "f" else _shown(own, p.share, moved)
            for p, own, named, moved in zip(
                found, values, space.unordered, np.broadcast_to(wobble, space.size), strict=True
            )
        ]
        return cls(
            found,
            [own.reshape(shape) for own in values],
            [np.array(own, object).reshape(shape) for own in texts],
        )

    def titles(self, words: Words) -> list[str]:
        return [part.title(words, self.is_headed(words)) for part in self.parts]

    def is_headed(self, words: Words) -> bool:
        """Whether one description can stand above all the parts' labels."""
        first = self.parts[0]
        alone = all(part.action == first.action for part in self.parts)
        return alone and first.labelled and first.action in words.descriptions

    @property
    def held(self) -> list[int]:
        """The parts to give rows to: all but those of many shares that are 0 throughout."""
        few = len(self.parts) <= _FEW_SHARES
        return [j for j, p in enumerate(self.parts) if few or not p.share or self.values[j].any()]


def entries(rules: Sequence[Policy], columns: Columns, wobble: Numbers = 0.0) -> Entries:
    vectors = np.array([decisions.coordinates(rule, columns) for rule in rules])
    return Entries.of(rules[0].space, vectors, wobble)


def row_titles(found: Entries, columns: Columns, words: Words) -> tuple[str, list[str]]:
    """A title for all the rows, and one for each situation and held part, in that order."""
    titles, signals, held = found.titles(words), signal_columns(columns, words), found.held
    if not signals:
        action = label(words.title(found.parts[0].action))
        return action * found.is_headed(words), [titles[j] for j in held]
    names = [name for name, _ in signals]
    if len(titles) == len(names) == 1 and names[0] in words.descriptions.values():
        by = label(names[0]) if titles[0] == "action" else f"{titles[0]}, by {label(names[0])}"
        return by, list(map(label, signals[0][1]))
    cases = [
        ", ".join(f"{label(name)} = {label(x)}" for name, x in zip(names, row, strict=True))
        for row in zip(*(values for _, values in signals), strict=True)
    ]
    if len(titles) == 1:
        return titles[0], cases
    return "", [f"{case}: {titles[j]}" for case in cases for j in held]


def by_row(found: Entries, field: Sequence[Array]) -> Array:
    """`values` or `texts` with a row for each rule, in the order of `row_titles`."""
    return np.stack([field[j] for j in found.held], -1).reshape(len(field[0]), -1)


def rule_blocks(
    rules: Mapping[str, Policy],
    columns: Columns,
    complete: bool,
    wobble: Numbers = 0.0,
    words: Words = _PLAIN,
) -> Iterator[Block]:
    """The table of the rules, and then whatever must be said of it."""
    policies = list(rules.values())
    found = entries(policies, columns, wobble)
    (corner, titles), cells = row_titles(found, columns, words), by_row(found, found.texts).T
    yield TextTable(
        [corner, *rules], [[title, *own] for title, own in zip(titles, cells, strict=True)]
    )
    held = set(found.held)
    if empty := [title for j, title in enumerate(found.titles(words)) if j not in held]:
        yield Paragraph(f"Nothing goes to {listed(empty)}.")
    if np.any(wobble * policies[0].space.integer):
        yield Paragraph("Another seed gives another choice, so these points do not settle it.")
    elif np.any(wobble) and (cells != by_row(found, entries(policies, columns).texts).T).any():
        yield Paragraph("Further digits change with the seed. A smaller tolerance settles more.")
    if not complete:
        yield Paragraph("These are typical signals. The rule has an answer for the others too.")
        steps = {title: thresholds(rule, columns) for title, rule in rules.items()}
        if told := [f"{listed(told_apart(own))} ({title})" for title, own in steps.items() if own]:
            signal = label(words.title(next(iter(columns))))
            yield Paragraph(f"The choice changes where {signal} passes {', or '.join(told)}.")


def thresholds(policy: Policy, columns: Columns) -> list[float]:
    """Where a choice that follows one continuous signal changes, which typical values miss."""
    if isinstance(policy, Lookup) and len(columns) == 1 and policy.space.unordered.any():
        return list(policy.thresholds(next(iter(columns)), 0))
    return []


def decision_items(policy: Policy, wobble: Numbers = 0.0, words: Words = _PLAIN) -> list[str]:
    """A decision that sees no signal, as a phrase for each part that is not an empty share."""
    found = entries([policy], {}, wobble)
    texts, first = [own.item() for own in found.texts], found.parts[0]
    if len(texts) == 1 and words.title(first.action) == "action":
        return texts
    held = [j for j, part in enumerate(found.parts) if not part.share or found.values[j].any()]
    if len(policy.space.actions) == 1 and first.share and first.labelled:
        if len(held) == 1 and policy.space.lottery.all():
            return [found.parts[held[0]].title(words, True)]
        held.sort(key=lambda j: -found.values[j].item())
        return [f"{texts[j]} {found.parts[j].title(words, True)}" for j in held]
    return [f"{found.parts[j].title(words)} = {texts[j]}" for j in held]


def decision_phrase(policy: Policy, wobble: Numbers = 0.0, words: Words = _PLAIN) -> str:
    return listed(decision_items(policy, wobble, words))


def cleared(solution: Solution, value: float) -> float:
    """A figure in utility, or 0 if it is only the rounding that an action of 0 leaves."""
    if abs(value) > _NO_VALUE or solution.observed:
        return value
    space = solution.policy.space
    idle = _zeroed(space, decisions.coordinates(solution.policy, {})) == 0
    return 0.0 if (idle & ~space.integer).any() else value
