"""`Sequential`: a decision that is taken again and again, as the state moves."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from knightian.backend import Array, arithmetic
from knightian.errors import InputError
from knightian.model.actions import Action
from knightian.model.constraints import Always
from knightian.model.functions import Function
from knightian.model.keeping import Keeper
from knightian.model.layers import Layers, build_layers
from knightian.model.messages import unknown_name
from knightian.model.sources import reread, state_of, with_own_data
from knightian.model.space import Space
from knightian.model.variables import Variable
from knightian.model.words import Words
from knightian.sequential.states import States
from knightian.sequential.transition import Transition

PERIOD = "period"


class Sequential:
    """A decision problem over time. Every function takes, by name, the states, actions and
    variables that it needs, and is written for one scenario. With a `horizon` it may also take
    `period`, which counts from 0.

    Args:
        state: name to `Choice` or bounded `Interval`.
        prior: the rival models, as variables with finitely many values.
        likelihood: what happens in a period. It may name the state and the action.
        observed: the names that are seen after each action, and so teach about the prior.
        actions: name to `Choice`, `Interval` or `Simplex`.
        constraints: a list of `Always`, which limit the actions in each state.
        utility: what one period is worth. Larger is better.
        transition: the next state, as a mapping. A state that it leaves out stays as it is.
        discount: β, what the next period is worth against this one.
        horizon: the number of periods, or `None` if there is no last one.
        terminal: what the state after the last period is worth, as a function or one number.
            By default, nothing.
        start: the state in the first period.
        utility_name, unit: what results call the utility and its unit, such as "profit" and "€".
        descriptions: what they call states, actions and variables.
    """

    states: States
    space: Space
    layers: Layers
    observed: tuple[str, ...]
    limits: tuple[tuple[Function, Array, Array], ...]
    reward: Function
    move: Transition
    ending: Function | None
    discount: float
    horizon: int | None
    # The coordinates of `start`.
    first: Array
    # Whether `period` is the period's number, and not a name of the user's own.
    dated: bool
    keeper: Keeper
    words: Words
    _arguments: dict[str, Any]
    _state_of_data: list[Any]

    def __init__(
        self,
        *,
        state: Mapping[str, Action] | None = None,
        prior: Any = None,
        likelihood: Any = None,
        observed: Iterable[str] = (),
        actions: Mapping[str, Action] | None = None,
        constraints: Always | Iterable[Always] = (),
        utility: Callable[..., Any],
        transition: Callable[..., Any] | None = None,
        discount: float = 1.0,
        horizon: int | None = None,
        terminal: Callable[..., Any] | float | None = None,
        start: Any = None,
        utility_name: str | None = None,
        unit: str | None = None,
        descriptions: Mapping[str, str] | None = None,
    ) -> None:
        state, actions = _mapping(state, "state"), _mapping(actions, "actions")
        observed = (observed,) if isinstance(observed, str) else tuple(observed or ())
        constraints = list(constraints) if np.iterable(constraints) else [constraints]
        constraints = [own for own in constraints if own is not None]
        horizon = _horizon(horizon, discount, terminal)
        states, space = States(state), Space(actions)
        if space.lottery.any():
            raise InputError("A Sequential takes no lottery. Leave out mixed=True.")
        for name in state:
            if name in actions or name == "belief":
                raise InputError(f"The name {name!r} is already in use. Choose another.")
        taken = [*state, *actions, *_names_in(prior), *_names_in(likelihood)]
        dated = horizon is not None and PERIOD not in taken
        clock = [PERIOD] * dated
        if horizon is None and PERIOD not in taken:
            given = [getattr(own, "function", None) for own in constraints]
            given += likelihood.values() if isinstance(likelihood, Mapping) else [likelihood]
            for function in (utility, transition, *given):
                refuse_period(function)
        with arithmetic():
            layers = build_layers(prior, likelihood, [*state, *actions, *clock])
        _check_layers(layers, observed, [*state, *actions])
        known = [*state, *actions, *layers.names, *clock, *layers.faults]
        if (transition is None) == bool(state):
            raise InputError("Give both state= and transition=, or neither.")
        vars(self).update(
            states=states,
            space=space,
            layers=layers,
            observed=tuple(name for name in dict.fromkeys(observed) if name in layers.names),
            limits=tuple(_limit(own, i, known) for i, own in enumerate(constraints, 1)),
            reward=Function.bind(utility, known, "The utility"),
            move=Transition.bind(transition or _stay, known, "The transition"),
            ending=_ending(terminal, list(state)),
            discount=float(discount),
            horizon=horizon,
            first=_first(states, start),
            dated=dated,
            keeper=Keeper(),
            words=Words.checked(
                utility_name, unit, descriptions, [*state, *actions, *layers.names]
            ),
            _arguments={
                "state": state,
                "prior": dict(prior) if type(prior) is dict else prior,
                "likelihood": dict(likelihood) if type(likelihood) is dict else likelihood,
                "observed": observed,
                "actions": actions,
                "constraints": constraints,
                "utility": utility,
                "transition": transition,
                "discount": discount,
                "horizon": horizon,
                "terminal": terminal,
                "start": copy.copy(start),
                "utility_name": utility_name,
                "unit": unit,
                "descriptions": copy.copy(descriptions),
            },
        )
        vars(self)["_state_of_data"] = self._data_now()
        layers.check_use(name for function in self.functions for name in function.names)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A Sequential is immutable. Use .replace(...) for a changed copy.")

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_arguments", ()):
            return self._arguments[name]
        raise AttributeError(name)

    def __repr__(self) -> str:
        return (
            f"Sequential(state={self.states.names}, actions={list(self.space.actions)}, "
            f"discount={self.discount:g}, horizon={self.horizon})"
        )

    @property
    def functions(self) -> list[Function]:
        sources = [variable.source for variable in self.layers.prior + self.layers.likelihood]
        every = [self.reward, self.move, self.ending, *(own[0] for own in self.limits), *sources]
        return [own for own in every if isinstance(own, Function)]

    @property
    def changes_over_time(self) -> bool:
        return self.dated and any(PERIOD in function.names for function in self.functions)

    def replace(self, **arguments: Any) -> "Sequential":
        """A copy with these of the constructor's arguments changed."""
        for name in arguments:
            if name not in self._arguments:
                raise unknown_name("replace got", name, list(self._arguments))
        layers = {name: reread(self._arguments[name]) for name in ("prior", "likelihood")}
        return Sequential(**self._arguments | layers | arguments)

    def _data_now(self) -> list[Any]:
        return [state_of(self._arguments[name]) for name in ("prior", "likelihood")]

    def confirm(self) -> None:
        """Refuse later work on a fresh copy whose uncopied data have changed."""
        if self.keeper.disturbed:
            raise InputError(
                "A large array that the problem uses has changed since it was solved. Solve it "
                "again, or give the problem a copy of the array."
            )

    def fresh(self) -> "Sequential":
        """A copy for one call, with the functions and their data as they are now."""
        own = copy.copy(self) if self._data_now() == self._state_of_data else self.replace()
        keeper = Keeper()
        choices = [*own.states.space.actions.values(), *own.space.actions.values()]
        keeper.leave(x for choice in choices for x in getattr(choice, "options", ()))

        def renewed(layer: Sequence[Variable]) -> tuple[Variable, ...]:
            return tuple(with_own_data(variable.fresh(), keeper) for variable in layer)

        layers = copy.copy(own.layers)
        vars(layers).update(prior=renewed(layers.prior), likelihood=renewed(layers.likelihood))
        vars(own).update(
            layers=layers,
            limits=tuple((function.fresh(), *ends) for function, *ends in own.limits),
            reward=own.reward.fresh(),
            move=own.move.fresh(),
            ending=own.ending and own.ending.fresh(),
            keeper=keeper,
        )
        for function in own.functions:
            function.keep(keeper.kept)
        return own


def refuse_period(function: Any) -> None:
    """For a function of a problem that has no horizon."""
    own = None
    with suppress(TypeError, ValueError):
        own = inspect.signature(function).parameters.get(PERIOD)
    if own is not None and own.default is own.empty:
        raise InputError(
            "A function takes 'period', which is counted only if there is a last one. Give "
            "horizon=, or keep the time in a state of your own."
        )


def _ending(terminal: Any, names: Sequence[str]) -> Function | None:
    if isinstance(terminal, Real) and np.isfinite(worth := float(terminal)):
        terminal = (lambda: worth) if worth else None
    if terminal is not None and not callable(terminal):
        raise InputError(
            "terminal must be a finite number or a function of the state. For a table of values, "
            f"write lambda {', '.join(names)}: table[{', '.join(names)}]."
        )
    return None if terminal is None else Function.bind(terminal, names, "The terminal value")


def _stay() -> dict[str, Any]:
    return {}


def _mapping(given: Any, title: str) -> dict[str, Action]:
    if not isinstance(given, Mapping | None) or not all(isinstance(k, str) for k in given or ()):
        raise InputError(f"{title} must be a mapping, such as {{'stock': kn.Interval(0, 100)}}.")
    return dict(given or {})


def _names_in(layer: Any) -> list[Any]:
    keys = layer.keys() if hasattr(layer, "keys") else ()
    return [name for key in keys for name in (key if isinstance(key, tuple) else [key])]


def _horizon(horizon: Any, discount: Any, terminal: Any) -> int | None:
    if not (isinstance(discount, Real) and 0 <= float(discount) <= 1):
        raise InputError(f"discount must be a number from 0 to 1, not {discount!r}.")
    if horizon is None or (isinstance(horizon, float) and horizon == np.inf):
        if discount == 1:
            raise InputError(
                "With a discount of 1 and no horizon, the utilities need not have a sum. Give a "
                "discount below 1, or horizon= as the number of periods."
            )
        if terminal is not None and not (isinstance(terminal, Real) and terminal == 0):
            raise InputError("A terminal value needs a last period. Give horizon=.")
        return None
    whole = isinstance(horizon, Integral) or (isinstance(horizon, float) and horizon.is_integer())
    if not whole or isinstance(horizon, bool) or horizon < 1:
        raise InputError(f"horizon must be a whole number of periods or None, not {horizon!r}.")
    return int(horizon)


def _check_layers(layers: Layers, observed: Sequence[str], always_seen: Sequence[str]) -> None:
    layers.check_use((), observed)
    for name in observed:
        if name not in [*layers.names, *always_seen]:
            raise unknown_name("observed lists", name, layers.names)
    for variable in layers.prior + layers.likelihood:
        if variable.simulated:
            raise InputError(
                f"{variable.title} comes from a simulator, which a Sequential cannot sum over. "
                "Return a distribution, or give a sample as kn.Finite(values)."
            )


def _limit(constraint: Any, number: int, known: Sequence[str]) -> tuple[Function, Array, Array]:
    if not isinstance(constraint, Always):
        raise InputError(
            "Each constraint of a Sequential must be a kn.Always(function, low=, high=), not a "
            f"{type(constraint).__name__}."
        )
    try:
        low, high = (
            np.asarray(open_ if end is None else end, float)
            for end, open_ in ((constraint.low, -np.inf), (constraint.high, np.inf))
        )
    except (TypeError, ValueError):
        raise InputError(
            f"The bounds of constraint {number} must be numbers. A limit that moves with the "
            "state goes inside the function, as in kn.Always(lambda c, w: w - c, low=0)."
        ) from None
    return Function.bind(constraint.function, known, f"Constraint {number}"), low, high


def _first(states: States, start: Any) -> Array:
    first = states.read({} if start is None else states.named(start), "start")
    if first.ndim > 1:
        raise InputError("start must be one state. Use solution.value_at for several.")
    return first
