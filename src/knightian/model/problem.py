"""`Problem`: a prior, a likelihood, the actions and a utility."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from knightian.backend import arithmetic
from knightian.errors import InputError
from knightian.memo import Memo
from knightian.model import tables
from knightian.model.actions import Action
from knightian.model.constraints import Limit, bound_limits
from knightian.model.functions import Function
from knightian.model.keeping import Keeper
from knightian.model.layers import Layers, build_layers
from knightian.model.messages import unknown_name
from knightian.model.orders import refuse_crossed
from knightian.model.payoff import Payoff
from knightian.model.rules import Linear, Rule
from knightian.model.sources import reread, state_of, with_own_data
from knightian.model.space import Space
from knightian.model.stages import Sight, listed_names, sight_of
from knightian.model.tables import Origin
from knightian.model.words import Words, is_about, misplaced
from knightian.readers import payoff_table, psa_tables


class Problem:
    """A decision problem. Every function takes, by name, the variables that it needs, and is
    written for one scenario.

    Args:
        prior, likelihood: each a mapping of name to variable, or a table of joint draws.
        observed: the names that the rule sees before it acts, or a mapping from each action to
            the names that it sees. An action that is not in the mapping sees nothing.
        actions: name to `Choice`, `Interval` or `Simplex`.
        prize: an optional function of actions and data, which `utility` then gets as `prize`.
        utility: a function of any of the names. Larger is better.
        utility_name, unit: what results call the utility and its unit, such as "profit" and "€".
        descriptions: what they call variables and actions, by name or as in "rate[SAT]".
        rule: `Linear()`, `Spline()` or `Rule(...)`. Left out, the best of all rules is sought.
        constraints: a list of `Always` and `Expected`, or a mapping that names them.
    """

    layers: Layers
    observed: tuple[str, ...]
    # What each action sees, if that was said action by action. `observed` then holds all of it.
    sight: Sight | None
    limits: tuple[Limit, ...]
    actions: Mapping[str, Action]
    payoff: Payoff
    rule: Linear | Rule | None
    origin: Origin
    # What one call has worked out. Every call has a `fresh` copy of the problem.
    cache: Memo
    # Holds that call's copies of the user's data.
    keeper: Keeper
    _arguments: dict[str, Any]
    _source: "_Source | None"

    def __init__(
        self,
        *,
        prior: Any = None,
        likelihood: Any = None,
        observed: Iterable[str] | Mapping[str, Iterable[str]] = (),
        actions: Mapping[str, Action] | None = None,
        prize: Callable[..., Any] | None = None,
        utility: Callable[..., Any] | Function,
        utility_name: str | None = None,
        unit: str | None = None,
        descriptions: Mapping[str, str] | None = None,
        rule: Linear | Rule | None = None,
        constraints: Any = (),
    ) -> None:
        if not isinstance(actions, Mapping | None):
            raise InputError("actions must be a mapping, such as {'order': kn.Interval(0, 100)}.")
        actions = dict(actions or {})
        sight = sight_of(observed, actions)
        observed = listed_names(observed if sight is None else sum(sight.values(), ()))
        with arithmetic():
            layers = build_layers(prior, likelihood, list(actions))
        layers.check_use((), observed)
        for name in observed:
            if name not in layers.names:
                raise unknown_name("observed lists", name, layers.names)
            if name in layers.acted:
                raise InputError(f"{name!r} depends on an action, so it cannot be observed first.")
        words = Words.checked(utility_name, unit, descriptions, [*actions, *layers.names])
        space = Space(actions)
        for error in misplaced(words.descriptions, actions, layers.names, layers.axes).values():
            raise error
        if layers.acted and space.lottery.any():
            raise InputError(
                "A lottery cannot be combined with a likelihood that names an action. Give each "
                "option its own variable, and pick among them in the utility."
            )
        if not isinstance(rule, Linear | Rule | None):
            raise InputError("rule must be kn.Linear(), kn.Spline(), kn.Rule(...) or left out.")
        if isinstance(rule, Rule):
            rule.bind(observed)
        known = [*actions, *layers.names, *layers.faults]
        function, limits = _utility(utility, prize, known), bound_limits(constraints, known)
        for own in (function, *(limit.function for limit in limits)):
            layers.check_use(own.names)
            refuse_crossed(own, layers.prior + layers.likelihood, layers.axes, actions)
        vars(self).update(
            layers=layers,
            observed=observed,
            sight=sight,
            limits=limits,
            actions=MappingProxyType(actions),
            payoff=Payoff(space, function),
            rule=rule,
            origin=Origin(words=words),
            cache=Memo(),
            keeper=Keeper(),
            _arguments={
                "prior": _frozen(prior),
                "likelihood": _frozen(likelihood),
                "observed": observed if sight is None else sight,
                "actions": actions,
                "prize": prize,
                "utility": utility,
                **vars(words),
                "rule": rule,
                "constraints": copy.copy(constraints),
            },
        )
        vars(self)["_source"] = _Source.of(
            partial(_rebuilt, self._arguments), self.prior, self.likelihood, actions
        )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A Problem is immutable. Use problem.replace(...) for a changed copy.")

    def __getattr__(self, name: str) -> Any:
        if name in {"prior", "likelihood", "prize", "utility", "constraints"}:
            return self._arguments[name]
        if name in {"utility_name", "unit", "descriptions"}:
            return copy.copy(self._arguments[name])
        raise AttributeError(name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": Memo(), "actions": dict(self.actions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, actions=MappingProxyType(state["actions"]))

    def __repr__(self) -> str:
        prior, likelihood = ([n for v in layer for n in v.names] for layer in self.layers.both)
        observed = {k: list(own) for k, own in (self.sight or {}).items() if own}
        limits = f", constraints={[limit.name for limit in self.limits]}" if self.limits else ""
        return (
            f"Problem(prior={prior}, likelihood={likelihood}, "
            f"observed={observed or list(self.observed)}, actions={list(self.actions)}{limits})"
        )

    @property
    def constrained(self) -> bool:
        """Whether it has constraints or stages, which tie its scenarios or its actions together."""
        return bool(self.limits or (self.sight and self.observed))

    def sees(self, action: str) -> tuple[str, ...]:
        return self.observed if self.sight is None else self.sight[action]

    def unconstrained(self) -> "Problem":
        """The problem without its constraints, in which every action sees all that any does."""
        return self.with_limits(())

    def with_limits(self, limits: Sequence[Limit]) -> "Problem":
        """The same, but with these constraints."""
        return self._with(limits=tuple(limits), sight=None)

    def _sight_with(self, observed: tuple[str, ...]) -> Sight | None:
        """Every action loses the names that are no longer observed, and gains the new ones."""
        return self.sight and {
            action: tuple(n for n in observed if n in own or n not in self.observed)
            for action, own in self.sight.items()
        }

    def _with(self, **attributes: Any) -> "Problem":
        other = copy.copy(self)
        vars(other).update({"_source": None} | attributes)
        return other

    def fresh(self) -> "Problem":
        """A copy for one call. Its functions will be read again, with whatever they refer to by
        now, and it has its own copy of all but large data."""
        own, keeper = self._current(), Keeper()
        keeper.leave(x for action in own.actions.values() for x in getattr(action, "options", ()))
        prior, likelihood = (
            tuple(with_own_data(v.fresh(), keeper) for v in layer) for layer in own.layers.both
        )
        origin = own.origin
        if origin.psa is not None:
            tables = {
                name: keeper.kept(getattr(origin.psa, name))
                for name in ("costs", "effects", "parameters")
            }
            origin = replace(origin, psa=replace(origin.psa, **tables))
        return own._with(
            layers=replace(own.layers, prior=prior, likelihood=likelihood),
            payoff=Payoff(own.payoff.space, own.payoff.utility.fresh(), own.payoff.held_off),
            limits=tuple(limit.fresh() for limit in own.limits),
            origin=origin,
            keeper=keeper,
        )

    def _current(self) -> "Problem":
        """The problem, made again if its data have been changed in place since they were read."""
        if self._source is None or not self._source.has_changed:
            return self
        return self._source.remake().given(**self.layers.evidence)

    def with_layers(self, layers: Layers, observed: tuple[str, ...] | None = None) -> "Problem":
        """The same decision over other variables of the same names."""
        observed = self.observed if observed is None else observed
        return self._with(layers=layers, observed=observed, sight=self._sight_with(observed))

    def with_payoff(self, payoff: Payoff) -> "Problem":
        return self._with(payoff=payoff)

    def with_rule(self, rule: Linear) -> "Problem":
        """The same problem, with a form for a rule in those observed names that are not hidden."""
        observed = tuple(n for n in self.observed if not n.startswith("_"))
        return self._with(rule=rule, observed=observed, sight=self._sight_with(observed))

    def replace(self, **arguments: Any) -> "Problem":
        """A copy with these of the constructor's arguments changed."""
        for name in arguments:
            if name not in self._arguments:
                raise unknown_name("replace got", name, list(self._arguments))
        own = self._current()
        merged: dict[str, Any] = {**own._arguments, "descriptions": None, **arguments}
        other = Problem(**merged)
        if "descriptions" not in arguments:
            other = other._described(own.origin.words.descriptions)
        origin = own.origin if {"utility", "prize"}.isdisjoint(arguments) else Origin()
        data = self._source.data if self._source else ()
        source = _Source.of(
            partial(self.replace, **arguments),
            *data,
            other.prior,
            other.likelihood,
            dict(other.actions),
        )
        origin = replace(origin, words=other.origin.words)
        return other._with(origin=origin, _source=source).given(**self.layers.evidence)

    def _described(self, descriptions: Mapping[str, str]) -> "Problem":
        """With those of another problem's descriptions that are of names in this one."""
        names = [*self.actions, *self.layers.names]
        gone = misplaced(descriptions, self.actions, self.layers.names, self.layers.axes)
        kept = {k: text for k, text in descriptions.items() if is_about(k, names) and k not in gone}
        origin = replace(self.origin, words=replace(self.origin.words, descriptions=kept))
        return self._with(origin=origin, _arguments=self._arguments | {"descriptions": kept})

    def given(self, /, **values: Any) -> "Problem":
        """The problem after seeing these values: the prior becomes the posterior."""
        if not values:
            return self
        observed = tuple(name for name in self.observed if name not in values)
        sight = self._sight_with(observed)
        return self._with(
            layers=self.layers.given(values),
            observed=observed,
            sight=sight,
            _arguments=self._arguments | {"observed": sight or observed},
            _source=self._source,
        )

    @classmethod
    def from_table(
        cls,
        table: Any,
        actions: Sequence[str] | None = None,
        model: str | None = None,
        signal: str | None = None,
        weight: str | None = None,
        prior: str | None = None,
        minimize: bool = False,
        mixed: bool = False,
        exact: bool = False,
        relative_to: str | None = None,
        parameters: Sequence[str] = (),
    ) -> "Problem":
        """A problem from a frame or a file with a row for each scenario and a column of payoffs
        for each action. Its action is called "action".

        Args:
            actions: the payoff columns. By default, those of numbers with no other role.
            model: the column that labels θ. Without it the rows are one layer.
            signal: the column that is seen before acting.
            weight, prior: the columns of each row's weight within its model, and of the model's.
            minimize: the payoffs are losses. Results keep the table's sign.
            mixed: allow lotteries.
            exact: the rows are the whole distribution, not draws from one. Otherwise 20 or more
                models without a `prior` count as draws too.
            relative_to: an action to measure payoffs against, or "best" for regret.
            parameters: further columns to keep as variables, so that a doubt can name them.
        """
        roles = {"model": model, "signal": signal, "weight": weight, "prior": prior}
        read = payoff_table(table, actions=actions, parameters=parameters, **roles)
        arguments, origin = tables.from_payoffs(read, minimize, mixed, exact, relative_to)
        options = actions, model, signal, weight, prior, minimize, mixed, exact, relative_to
        source = _Source.of(partial(cls.from_table, table, *options, parameters), table)
        return cls(**arguments)._with(origin=origin, _source=source)

    @classmethod
    def from_psa(
        cls,
        costs: Any,
        effects: Any = None,
        wtp: float | Iterable[float] | None = None,
        parameters: Any = None,
        relative_to: str | None = None,
    ) -> "Problem":
        """A problem from a probabilistic sensitivity analysis, with utility wtp·effect − cost.

        Args:
            costs, effects: frames or files with a column for each strategy, or in long form a
                row for each draw and strategy. If one table holds both, `effects` is `None`.
            wtp: the willingness to pay. Of several, the first is solved for, and the summary
                compares them all.
        """
        arguments, origin = tables.from_psa(
            psa_tables(costs, effects, parameters), wtp, relative_to
        )
        remake = partial(
            cls.from_psa, costs, effects, origin.wtps or origin.wtp, parameters, relative_to
        )
        source = _Source.of(remake, costs, effects, parameters)
        return cls(**arguments)._with(origin=origin, _source=source)

    def at_wtp(self, wtp: float) -> "Problem":
        """A problem from `from_psa`, at another willingness to pay."""
        if self.origin.psa is None:
            raise InputError("Only a problem from Problem.from_psa has a willingness to pay.")
        arguments, origin = tables.from_psa(
            self._current().origin.psa, wtp, self.origin.relative_to
        )
        arguments |= vars(self.origin.words)
        origin = replace(origin, words=self.origin.words)
        source = self._source and _Source.of(partial(self.at_wtp, wtp), *self._source.data)
        other = Problem(**arguments, constraints=self.constraints)
        return other._with(origin=origin, _source=source)


class _Source(NamedTuple):
    """How to make a problem again, the user's data that it came from, and their state then."""

    remake: Callable[[], Problem]
    data: tuple[Any, ...]
    state: list[Hashable]

    @classmethod
    def of(cls, remake: Callable[[], Problem], *data: Any) -> "_Source":
        return cls(remake, data, list(map(state_of, data)))

    @property
    def has_changed(self) -> bool:
        return list(map(state_of, self.data)) != self.state


def _rebuilt(arguments: Mapping[str, Any]) -> Problem:
    layers = {name: reread(arguments[name]) for name in ("prior", "likelihood", "actions")}
    return Problem(**{**arguments, **layers})


def _frozen(layer: Any) -> Any:
    return dict(layer) if type(layer) is dict else layer


def _utility(utility: Any, prize: Any, known: list[str]) -> Function:
    """The utility, with the prize folded in."""
    if isinstance(utility, Function):
        return utility
    if prize is None:
        return Function.bind(utility, known, "The utility")
    inner = Function.bind(prize, known, "The prize")
    outer = Function.bind(utility, [*known, "prize"], "The utility")
    composed = partial(_composed, prize, inner.names, utility, outer.names)
    names = dict.fromkeys(name for name in inner.names + outer.names if name != "prize")
    return Function(composed, list(names), "The utility or the prize", parts=(prize, utility))


def _composed(
    prize: Any, first: Sequence[str], utility: Any, second: Sequence[str], /, **values: Any
) -> Any:
    values["prize"] = prize(**{name: values[name] for name in first})
    return utility(**{name: values[name] for name in second})
