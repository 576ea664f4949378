"""Labels that only a call shows: those that a function makes, and those that it closes over."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from knightian.errors import InputError
from knightian.labels import Axes, as_labelled, numbers_rows
from knightian.model.finite import Finite
from knightian.model.functions import Columns, Function
from knightian.model.keeping import Keeper
from knightian.model.orders import Orders, arriving, crossed, declared, parameter_axes, spelled
from knightian.model.problem import Problem
from knightian.model.scenarios import Scenarios
from knightian.model.variables import Variable
from knightian.trace.paths import leaves, thawed

# A function is called in this many scenarios to see whether an order matters to it.
_CALLS = 3
# Sums taken in another order differ by less than this share.
_ROUNDING = 1e-9

_Rows: TypeAlias = Callable[[Function], Iterator[dict[str, Any]]]


def refuse_hidden_crossings(problem: Problem, pilot: Columns, *others: Function) -> None:
    """As `refuse_crossed`, with what the problem's functions, and any `others` of its names, do in
    the `pilot` scenarios."""
    actions, space = problem.actions, problem.payoff.space
    orders = declared(problem.layers.axes, actions)

    def rows(function: Function) -> Iterator[dict[str, Any]]:
        columns = {name: pilot[name] for name in function.names if name in pilot}
        if not actions.keys().isdisjoint(columns):
            # Equal shares would hide every order.
            x = space.scatter(np.random.default_rng(0).random((1, space.size)))
            own = {k: a.column(x[:, space.slices[k]]) for k, a in actions.items() if k in columns}
            columns |= own
        for row in Scenarios.of(columns, 1).rows(columns):
            yield row | ({"rng": np.random.default_rng(0)} if "rng" in function.names else {})

    def checked(function: Function) -> Orders:
        found = arriving(function, orders, actions)
        if found:
            _refuse_closed_over(function, found, rows)
        return found

    for variable in problem.layers.prior + problem.layers.likelihood:
        if isinstance(function := variable.source, Function):
            inherited = checked(function)
            vectors = any(pilot[name].ndim > 1 for name in variable.names)
            made = _made(variable, function, rows(function)) if vectors else {}
            orders |= {name: made.get(name) or inherited for name in variable.names}
    for own in (problem.payoff.utility, *(limit.function for limit in problem.limits), *others):
        checked(own)


def _made(
    variable: Variable, function: Function, rows: Iterator[dict[str, Any]]
) -> dict[str, Orders]:
    """The orders of the labels in what a function returns. Rival models may each have their own."""
    found: dict[str, Orders] = {}
    for row in rows:
        for name, axes in _axes(function.one(row, True), variable.names).items():
            found.setdefault(name, {}).update({labels: name for _, labels in axes if labels})
        if not found:
            break
    return found


def _axes(result: Any, names: tuple[str, ...]) -> Mapping[str, Axes]:
    if isinstance(result, Finite):
        return result.axes_of(names)
    if len(names) > 1:
        parts = [result.get(name) for name in names] if isinstance(result, Mapping) else result
        if not isinstance(parts, list | tuple):
            return {}
        each = (_axes(part, (name,)) for name, part in zip(names, parts, strict=False))
        return {name: axes for own in each for name, axes in own.items()}
    if isinstance(result, Mapping) or (data := as_labelled(result)) is None:
        return parameter_axes(names, result)
    return {names[0]: tuple((None, tuple(own)) for own in data.axes if not numbers_rows(own))}


def _refuse_closed_over(function: Function, orders: Orders, rows: _Rows) -> None:
    """A Series that is only read by label gives the same results in any order, and is harmless."""
    wanted = {frozenset(spelled(labels)): labels for labels in orders}
    keeper = Keeper()
    keeper.kept(function.call)
    for data in keeper.labelled:
        for axis, index in enumerate(data.axes):
            if not any(len(index) == len(own) for own in wanted) or numbers_rows(index):
                continue
            texts = spelled(tuple(index))
            order = wanted.get(frozenset(texts))
            if order is None or spelled(order) == texts:
                continue
            other = Keeper()
            other.substitute(data, data.take([texts.index(own) for own in spelled(order)], axis))
            if _differ(function, other.kept(function.call), rows):
                name = f"the {'Series' if data.ndim == 1 else 'frame'} that it uses"
                raise crossed(function, repr(orders[order]), order, name, tuple(index))


def _differ(function: Function, call: Any, rows: _Rows) -> bool:
    other = Function(call, function.names, function.role)
    # Each gets its own rows, since a call uses up its generator and may change its arrays.
    for _, ours, theirs in zip(range(_CALLS), rows(function), rows(function), strict=False):
        with suppress(InputError):  # A fault is reported where the scenarios meet it.
            if not _alike(function.one(ours), other.one(theirs)):
                return True
    return False


def _alike(first: Any, second: Any) -> bool:
    if isinstance(first, Finite):
        return _alike(first.arguments, second.arguments)
    if isinstance(first, pd.Series) and isinstance(second, pd.Series) and first.index.is_unique:
        second = second.reindex(first.index)  # Its labels go on with it, and are checked later.
    ours, theirs = leaves(thawed(first)), leaves(thawed(second))
    if ours and ours[0] is not first:
        return len(ours) == len(theirs) and all(map(_alike, ours, theirs))
    try:
        x, y = np.asarray(first, float), np.asarray(second, float)
    except (TypeError, ValueError):
        return True
    return x.shape == y.shape and np.allclose(x, y, _ROUNDING, 0, equal_nan=True)
