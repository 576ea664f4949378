"""A fitted rule and its actions, to and from a saved file."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from knightian.backend import Array, arithmetic
from knightian.engine.constrained import portable
from knightian.engine.constrained.recourse import Solved, Source
from knightian.errors import InputError
from knightian.labels import as_index
from knightian.model.actions import Action, Choice, Interval, Simplex
from knightian.model.functions import Columns, Function
from knightian.model.space import Space
from knightian.rules.coded import Coded
from knightian.rules.policies import Additive, Carried, Constant, Curve, Lookup, Policy
from knightian.rules.sheltered import Ends, Shelter, Sheltered, Shelters, number_name
from knightian.rules.signals import Axis, Basis, Cells, Levels, Signal, Trend
from knightian.rules.staged import Recourse, Stage, Staged
from knightian.solvers.constrained.terms import PICK
from knightian.storage.graphs import read_graph, write_graph
from knightian.storage.values import (
    expect,
    read_array,
    read_labels,
    read_number,
    require,
    write_array,
    write_labels,
)
from knightian.trace.graph import Node

Shapes = Mapping[str, tuple[int, ...]]
# A function is the saved one if it decides alike to this share of each action, or to the second of
# the largest: another machine may round otherwise.
_ALIKE, _ALIKE_AT_ZERO = 1e-6, 1e-9
# A saved action may miss its limits by this much, which is looser than any solver leaves it.
_FEASIBLE = 1e-4


class FunctionError(Exception):
    """The file is sound, but the caller's function is missing, unwanted or another one."""


def write_rule(policy: Policy, examples: Callable[[], Columns]) -> dict[str, Any]:
    """`examples` gives some values of the observed names."""
    space = policy.space
    return {
        **_write_form(policy, examples),
        "actions": {name: write_action(action) for name, action in space.actions.items()},
        # Under constraints a solver finds this point, and another release may find another.
        "centre": write_array(space.centre),
    }


def _write_form(policy: Policy, examples: Callable[[], Columns]) -> dict[str, Any]:
    match policy:
        case Constant():
            return {"kind": "constant", "action": write_array(policy.action)}
        case Lookup(cells=cells):
            return {
                "kind": "curve" if isinstance(policy, Curve) else "table",
                "levels": list(map(_write_levels, cells.levels)),
                "combinations": write_array(cells.seen),
                "axes": [_place(axis) | {"edges": write_array(axis.edges)} for axis in cells.axes],
                "table": write_array(policy.table),
            }
        case Additive(basis=basis) if not basis.interactions:
            return {
                "kind": "additive",
                "trends": [
                    _place(t) | {"mean": t.mean, "sd": t.sd, "knots": write_array(t.knots)}
                    for t in basis.trends
                ],
                "levels": list(map(_write_levels, basis.levels)),
                "means": write_array(basis.means),
                "whitening": write_array(basis.whitening),
                "coefficients": write_array(policy.coefficients),
            }
        case Coded():
            columns = examples()
            with arithmetic():
                decided = policy.actions(columns, 1)
            return {
                "kind": "function",
                "params": None if policy.params is None else write_array(policy.params),
                "examples": {name: write_array(values) for name, values in columns.items()},
                "decided": write_array(decided),
            }
        case Staged(recourse=last):
            return {
                "kind": "staged",
                "stages": [
                    {"sees": list(sees), "rule": write_rule(own, examples)}
                    for sees, own in policy.stages
                ],
                "recourse": last and _write_recourse(last, examples()),
            }
        case Sheltered():
            return {
                "kind": "sheltered",
                "source": write_rule(policy.source, examples),
                "shares": sorted(policy.shelters.shares),
                "shelters": [_write_shelter(*own) for own in policy.shelters.each.items()],
            }
        case Carried():
            return {"kind": "carried", "source": write_rule(policy.source, examples)}
    raise InputError(f"Cannot save a rule of the kind {type(policy).__name__}.")


def _write_shelter(options: tuple[int, ...], shelter: Shelter) -> dict[str, Any]:
    def written(edges: tuple[Node, ...]) -> list[Any]:
        return list(map(write_graph, edges))

    ends = [
        {"place": place, "floors": written(own.floors), "ceilings": written(own.ceilings)}
        for place, own in shelter.ends.items()
    ]
    return {"options": list(options), "needs": written(shelter.needs), "ends": ends}


def _read_sheltered(stored: Any, space: Space, observed: Shapes) -> Sheltered:
    source = read_rule(stored["source"], observed, None)
    inputs = dict(observed) | dict.fromkeys(map(number_name, range(space.size)), ())

    def read(edges: Any) -> tuple[Node, ...]:
        return tuple(read_graph(own, inputs) for own in expect(edges, list))

    def whole(numbers: Any) -> tuple[int, ...]:
        return tuple(expect(own, int) for own in expect(numbers, list))

    each = {
        whole(own["options"]): Shelter(
            {
                expect(ends["place"], int): Ends(read(ends["floors"]), read(ends["ceilings"]))
                for ends in expect(own["ends"], list)
            },
            read(own["needs"]),
        )
        for own in expect(stored["shelters"], list)
    }
    shares, numbers = frozenset(whole(stored["shares"])), set(np.flatnonzero(~space.scaled))
    every = itertools.product(*(range(int(last) + 1) for last in space.high[space.unordered]))
    fits = source.space.slices == space.slices and each.keys() == set(every)
    fits &= all(shares <= own.ends.keys() <= numbers for own in each.values())
    require(fits, "the edges do not fit the actions")
    return Sheltered(space, source, Shelters(space, each, shares))


def _write_recourse(last: Recourse, examples: Columns) -> dict[str, Any]:
    """Without its `program` if that cannot be written as graphs."""
    stored = {"actions": list(last.actions), "sees": list(last.sees), "program": None}
    with arithmetic():
        graphs = portable.graphs_of(last, examples) if isinstance(last, Solved) else None
    if graphs is None or not isinstance(last, Solved):
        return stored
    try:
        utility, *limits = map(write_graph, graphs)
    except InputError:
        return stored
    rows = [
        {"graph": graph} | {k: write_array(getattr(own, k)) for k in ("picks", "bound", "equal")}
        for graph, own in zip(limits, last.limits, strict=True)
    ]
    lengths = write_array(np.ones(last.space.size) if last.lengths is None else last.lengths)
    return stored | {"program": {"utility": utility, "limits": rows, "lengths": lengths}}


def _place(signal: Signal) -> dict[str, Any]:
    return {"name": signal.name, "component": int(signal.component)}


def _write_levels(levels: Levels) -> dict[str, Any]:
    return _place(levels) | {"values": write_array(levels.values), "open": bool(levels.open)}


def write_action(action: Action) -> dict[str, Any]:
    if isinstance(action, Choice):
        return {"kind": "choice", "options": write_labels(action.options), "mixed": action.mixed}
    shares = isinstance(action, Simplex)
    bounds = {"low": action.low, "high": action.high, "integer": action.whole}
    rows = {"matrix": action.matrix, "lower": action.lower, "upper": action.upper}
    return {
        "kind": "shares" if shares else "interval",
        "labels": [own and write_labels(own) for own in action.axes],
        **{key: write_array(end.reshape(action.shape)) for key, end in bounds.items()},
        # The first row of shares says that they sum to 1, which their kind says already.
        **{key: write_array(part[int(shares) :]) for key, part in rows.items()},
    }


def read_action(stored: Any) -> Action:
    if stored["kind"] == "choice":
        return Choice(read_labels(stored["options"]), expect(stored["mixed"], bool))
    axes = [None if own is None else read_labels(own) for own in expect(stored["labels"], list)]
    low, high, whole, *constraint = (
        read_array(stored[key]) for key in ("low", "high", "integer", "matrix", "lower", "upper")
    )
    require(len(axes) in (0, low.ndim), "an action's labels do not fit its shape")
    names = axes[0] if len(axes) == 1 else None
    if stored["kind"] == "shares":
        return Simplex(names or len(low), high, tuple(constraint))
    require(stored["kind"] == "interval", "an action is of no known kind")
    if len(axes) == 2:
        rows, columns = (None if own is None else as_index(own).rename("label") for own in axes)
        low = pd.DataFrame(low, rows, columns)
    return Interval(low, high, whole, names, tuple(constraint))


def read_rule(stored: Any, observed: Shapes, function: Callable[..., Any] | None) -> Policy:
    space = Space({name: read_action(action) for name, action in stored["actions"].items()})
    space.centre = _finite(stored["centre"], space.size)
    kind = stored["kind"]
    if kind == "carried":
        return Carried(space, read_rule(stored["source"], observed, function))
    if kind == "staged":
        return _read_staged(stored, space, observed, function)
    if kind == "function":
        return _read_function(stored, space, observed, function)
    if function is not None:
        raise FunctionError("its rule needs no function. Load it without one.")
    if kind == "sheltered":
        return _read_sheltered(stored, space, observed)
    if kind == "constant":
        return Constant(space, _feasible(stored["action"], space))
    levels = tuple(
        Levels(*_read_place(s, observed), read_array(s["values"]), expect(s["open"], bool))
        for s in stored["levels"]
    )
    require(all(s.values.ndim == 1 and len(s.values) for s in levels), "a signal has no values")
    if kind == "additive":
        return _read_additive(stored, space, observed, levels)
    form = {"table": Lookup, "curve": Curve}[kind]
    axes = tuple(Axis(*_read_place(s, observed), _finite(s["edges"], None)) for s in stored["axes"])
    require(all((np.diff(axis.edges) >= 0).all() for axis in axes), "edges are out of order")
    seen = _finite(stored["combinations"], None, len(levels)).astype(np.intp)
    inside = (seen >= 0) & (seen < [len(level.values) for level in levels])
    require(len(seen) and inside.all(), "a combination of signals is not among their values")
    cells = Cells(levels, seen, axes)
    return form(space, cells, _feasible(stored["table"], space, cells.count))


def _read_staged(
    stored: Any, space: Space, observed: Shapes, function: Callable[..., Any] | None
) -> Staged:
    stages, last, taken = [], stored["recourse"], []
    for stage in expect(stored["stages"], list):
        sees, rule = {name: observed[name] for name in stage["sees"]}, stage["rule"]
        own = read_rule(rule, sees, function if rule["kind"] == "function" else None)
        stages.append(Stage(tuple(sees), own))
        taken += [(name, len(action.low)) for name, action in own.space.actions.items()]
    taken += [(name, len(space.actions[name].low)) for name in (last or {"actions": []})["actions"]]
    every = [(name, len(action.low)) for name, action in space.actions.items()]
    require(sorted(taken) == sorted(every), "the stages do not take each action once")
    if last is None:
        return Staged(space, tuple(stages))
    return Staged(space, tuple(stages), _read_recourse(last, space, observed))


def _read_recourse(stored: Any, space: Space, observed: Shapes) -> Recourse:
    sees, program = {name: observed[name] for name in stored["sees"]}, stored["program"]
    if program is None:
        return Recourse(tuple(stored["actions"]), tuple(sees))
    inputs = sees | {name: action.shape for name, action in space.actions.items()}
    limits = []
    for own in expect(program["limits"], list):
        picks = _finite(own["picks"], None, None)
        graph = read_graph(own["graph"], inputs | {PICK: picks.shape[1:]})
        bound, equal = (_finite(own[name], len(picks)) for name in ("bound", "equal"))
        limits.append(Source(portable.replayed(graph), picks, bound, equal.astype(bool)))
    utility = portable.replayed(read_graph(program["utility"], inputs))
    lengths = _finite(program["lengths"], space.size)
    require((lengths > 0).all(), "the recourse has no scale")
    return Solved(tuple(stored["actions"]), tuple(sees), space, utility, tuple(limits), (), lengths)


def _read_additive(
    stored: Any, space: Space, observed: Shapes, levels: tuple[Levels, ...]
) -> Additive:
    trends = tuple(
        Trend(
            *_read_place(s, observed),
            read_number(s["mean"]),
            read_number(s["sd"]),
            _finite(s["knots"], None),
        )
        for s in stored["trends"]
    )
    require(all(np.isfinite(t.mean) and 0 < t.sd < np.inf for t in trends), "a trend has no scale")
    terms = 1 + sum(max(len(t.knots) - 1, 1) for t in trends)
    terms += sum(len(level.values) - 1 for level in levels)
    scores = sum(len(getattr(action, "options", action.low)) for action in space.actions.values())
    whitening = _finite(stored["whitening"], terms, None)
    basis = Basis(trends, levels, _finite(stored["means"], terms), whitening)
    return Additive(space, basis, _finite(stored["coefficients"], whitening.shape[1], scores))


def _read_function(
    stored: Any, space: Space, observed: Shapes, function: Callable[..., Any] | None
) -> Coded:
    params = None if stored["params"] is None else read_array(stored["params"])
    examples = {name: read_array(stored["examples"][name]) for name in observed}
    decided = _finite(stored["decided"], None, space.size)
    if function is None:
        raise FunctionError(
            "its rule is a function of yours, and a saved file holds no code. Give it again, with "
            "kn.load(path, rule=function) or knightian decide --rule FILE.py."
        )
    known = [*observed] if params is None else ["params", *observed]
    try:
        policy = Coded(space, Function.bind(function, known, "The rule"), params)
        with arithmetic():
            again = policy.actions(examples, 1)
    except InputError as error:
        raise FunctionError(str(error)) from error
    if not np.allclose(again, decided, rtol=_ALIKE, atol=_ALIKE_AT_ZERO * np.abs(decided).max()):
        raise FunctionError(
            "this function decides otherwise than the one that was saved. Give the same "
            "function, or solve again with the new one."
        )
    return policy


def _read_place(stored: Any, observed: Shapes) -> tuple[str, int]:
    name, component = stored["name"], expect(stored["component"], int)
    require(0 <= component < np.prod(observed[name]), f"{name!r} has no such component")
    return name, component


def _feasible(stored: Any, space: Space, *rows: int) -> Array:
    vectors = _finite(stored, *rows, space.size)
    # The slack is wide, so that no solver's rounding can pass for damage.
    require(space.feasible(vectors, _FEASIBLE).all(), "the rule has an action that is not feasible")
    return vectors


def _finite(stored: Any, *shape: int | None) -> Array:
    """An array of finite numbers with this shape, in which `None` is any length."""
    array = read_array(stored)
    fits = array.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    )
    require(fits and np.isfinite(array).all(), "the rule's numbers do not fit together")
    return array
