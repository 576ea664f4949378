"""A layer's doubt as levels that cover all of its variables, in an order that they allow."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from knightian.doubts import TRUST, Doubt, Level, Means, Nested
from knightian.errors import InputError
from knightian.model.functions import Function
from knightian.model.messages import unknown_name
from knightian.model.problem import Problem
from knightian.model.variables import Variable

TITLES = ("ambiguity", "misspecification")
_LAYERS = ("prior", "likelihood")


class Stage(NamedTuple):
    """A level, with the variables that it is the first to name.

    `closed` says that the levels so far name all that matters of their variables. Otherwise a
    joint table, or another variable with several names, still has some to come.
    """

    layer: int
    level: Level
    variables: tuple[Variable, ...]
    closed: bool = True


def is_hidden(name: str) -> bool:
    return name.startswith("_")


def stages_of(problem: Problem, layer: int, doubt: Doubt | None) -> list[Stage]:
    """Those of a doubt that has been `resolved`."""
    variables = problem.layers.both[layer]
    if not isinstance(doubt, Nested):
        return [Stage(layer, Level(names_of(variables), doubt or TRUST), variables)]
    used = used_names(problem, doubt.levels)
    found, named, opened = [], set[str](), list[Variable]()
    for level in doubt.levels:
        named.update(level.names)
        own = tuple(v for v in variables if v not in opened and named.intersection(v.names))
        opened += own
        found.append(Stage(layer, level, own, used.intersection(names_of(opened)) <= named))
    return found


def names_of(variables: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(name for variable in variables for name in variable.names)


def used_names(problem: Problem, levels: Sequence[Level]) -> set[str]:
    """The names on which the value can depend."""
    used = {*problem.payoff.names, *problem.observed}
    used.update(name for layer in problem.layers.both for v in layer for name in v.parents)
    for _, doubt in levels:
        if isinstance(doubt.keep, Function):
            used.update(doubt.keep.names)
    return used


def resolved(
    problem: Problem, layer: int, doubt: Doubt, title: str, fixed: Collection[str]
) -> Doubt:
    """The doubt with a trusted level for the parents of each named variable, and one for the rest.
    It stays a plain doubt where that says the same. `fixed` names have no chance of their own."""
    variables = problem.layers.both[layer]
    if not isinstance(doubt, Nested):
        given = [Level(names_of(variables), doubt)]
    else:
        given = list(doubt.levels)
        _check_names(problem, layer, given, title, fixed)
    order = _Order(problem, layer, title, _named(given))
    for level in given:
        order.add(level)
    levels = order.finished()
    if all(level.doubt.trusting for level in levels):
        return TRUST
    plain = len(levels) == 1 and levels[0].doubt.keep is None
    return levels[0].doubt if plain else Nested(levels)


def _named(levels: Iterable[Level]) -> list[str]:
    return [name for level in levels for name in level.names]


def _check_names(
    problem: Problem, layer: int, levels: Sequence[Level], title: str, fixed: Collection[str]
) -> None:
    layers, names = problem.layers, _named(levels)
    own, other = (names_of(layers.both[i]) for i in (layer, 1 - layer))
    layers.check_use(names)
    for name in names:
        if name in other:
            raise InputError(
                f"{title} names {name!r}, which is in the {_LAYERS[1 - layer]}. Give its doubt as "
                f"{TITLES[1 - layer]} (--on{2 - layer} on the command line)."
            )
        if name in problem.actions:
            raise InputError(f"{title} names {name!r}, which is an action and not a variable.")
        if name not in own:
            raise unknown_name(f"{title} names", name, own)
        if names.count(name) > 1:
            raise InputError(f"{title} names {name!r} twice. A variable is in one level.")
    for level in levels:
        if not level.doubt.trusting and all(name in fixed for name in level.names):
            name = level.names[0]
            parents = [p for p in layers.variable(name).parents if p not in problem.actions]
            cause = (
                "has been given"
                if name in layers.evidence
                else f"is computed from {_listed(parents)}"
                if parents
                else "has only one value"
            )
            raise InputError(
                f"The doubt on {name!r} would have no effect, because it {cause}. Name a variable "
                "with a distribution of its own."
            )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name) for name in names if not is_hidden(name))


class _Order:
    def __init__(self, problem: Problem, layer: int, title: str, named: Collection[str]) -> None:
        self.problem, self.layer, self.title, self.named = problem, layer, title, named
        self.variables = problem.layers.both[layer]
        self.names, self.levels = names_of(self.variables), list[Level]()
        self.ancestors = ancestors(problem, layer)

    def add(self, level: Level) -> None:
        placed = set(_named(self.levels))
        own = self._with_hidden(level.names) - placed
        parents = {parent for name in own for parent in self.ancestors[name]} - own - placed
        for parent in sorted(parents):
            child = next(name for name in level.names if parent in self.ancestors[name])
            if parent in self.named:
                raise InputError(
                    f"In {self.title}, {child!r} comes before {parent!r}, on which it depends. "
                    f"List {parent!r} first."
                )
            if between := sorted(self.ancestors[parent] & own):
                raise InputError(
                    f"In {self.title}, {child!r} depends on {between[0]!r} through {parent!r}, "
                    f"which is not in their level. Add {parent!r} to it, or give each its own."
                )
        self._append(parents, TRUST)
        self._append(own, self._keeping(level, own))

    def _with_hidden(self, names: Collection[str]) -> set[str]:
        """A simulator's own draws, and a table's own keys, are part of the variable."""
        found = set(names)
        for variable in reversed(self.variables):
            shown = [name for name in variable.names if not is_hidden(name)]
            if found.intersection(variable.names):
                found.update(p for p in variable.parents if is_hidden(p) and p in self.names)
            if shown and found.issuperset(shown):
                found.update(variable.names)
        return found

    def _keeping(self, level: Level, own: set[str]) -> Doubt:
        """The doubt, with its function bound to the names that it may take."""
        doubt = level.doubt
        if doubt.keep is None or doubt.trusting:
            return TRUST if doubt.trusting else doubt
        problem = self.problem
        function = bound_keep(problem, doubt.keep)
        problem.layers.check_use(function.names)
        outside = [*names_of(problem.layers.prior * self.layer), *_named(self.levels)]
        if strays := [name for name in function.names if name not in [*own, *outside]]:
            raise InputError(
                f"keep takes {strays[0]!r}, which this doubt does not bend, so its mean cannot be "
                f"kept. It may take {_listed(level.names)}."
            )
        return doubt.keeping(function)

    def _append(self, names: Collection[str], doubt: Doubt) -> None:
        own = tuple(name for name in self.names if name in names)
        if own and doubt.trusting and self.levels and self.levels[-1].doubt.trusting:
            own = self.levels.pop().names + own
        self.levels += [Level(own, doubt)] * bool(own)

    def finished(self) -> list[Level]:
        rest = set(self.names).difference(_named(self.levels))
        last = self.levels[-1] if self.levels else None
        idle = rest.isdisjoint(used_names(self.problem, self.levels))
        opened = all(set(v.names) - rest for v in self.variables)
        if last is not None and idle and opened and not self.problem.layers.evidence:
            # Columns that nothing reads may as well be bent along with the others.
            self.levels[-1] = Level((*last.names, *sorted(rest)), last.doubt)
        else:
            self._append(rest, TRUST)
        return self.levels


def bound_keep(problem: Problem, keep: Any) -> Function:
    known = [*problem.layers.names, *problem.layers.faults, *problem.actions]
    if not isinstance(keep, Means):
        return Function.bind(keep, known, "keep")
    for name in keep.names:
        if name not in known:
            raise unknown_name("keep names", name, known)
    return Function(keep, keep.names, "keep")


def ancestors(problem: Problem, layer: int) -> Mapping[str, set[str]]:
    """For each of a layer's names, those of the layer that it depends on."""
    found: dict[str, set[str]] = {}
    for variable in problem.layers.both[layer]:
        parents = set(variable.parents)
        if not parents.isdisjoint(problem.actions):
            parents.update(problem.observed)
        own = {name for parent in parents & found.keys() for name in (parent, *found[parent])}
        found |= dict.fromkeys(variable.names, own)
    return found
