"""A sequential solution, to and from a saved file. docs/sequential.md defines its keys."""

from typing import Any

import numpy as np

from knightian.backend import Array
from knightian.doubts import Doubt
from knightian.model.space import Space
from knightian.results.solution import bayes_of
from knightian.sequential.backup import Chosen
from knightian.sequential.beliefs import Models
from knightian.sequential.grid import Grid
from knightian.sequential.iteration import Solved
from knightian.sequential.policies import Gridded, Reached
from knightian.sequential.solution import SequentialSolution, needs_model
from knightian.sequential.states import States
from knightian.sequential.tree import Tree
from knightian.storage.doubts import read_doubt, write_doubt
from knightian.storage.rules import read_action, write_action
from knightian.storage.values import (
    expect,
    read_array,
    read_number,
    require,
    write_array,
    write_described,
    write_number,
)

# A saved action may miss its limits by this much, which allows for a search's rounding.
_FEASIBLE = 1e-6


def write_sequential(solution: SequentialSolution) -> dict[str, Any]:
    # The options are first, so that one that cannot be saved is refused before any long work.
    spaces = {
        key: {name: write_action(own) for name, own in space.actions.items()}
        for key, space in (("state", solution.states.space), ("actions", solution.space))
    }
    bayes = bayes_of(solution) if solution.model or "bayes" in vars(solution) else None
    with solution.working():
        policy = solution.policy.standalone()
    if isinstance(policy, Reached):
        where: dict[str, Any] = {"reached": list(map(write_array, policy.tree.situations))}
    else:
        grid = policy.solved.grid
        where = {"nodes": list(map(write_array, grid.nodes.values()))}
        where |= {"seams": write_array(np.array(grid.seams))} if grid.seams else {}
        where |= {} if grid.pole is None else {"pole": write_number(grid.pole)}
    return {
        "value": write_number(solution.value),
        "error": write_number(solution.error),
        "ambiguity": write_doubt(solution.ambiguity),
        "misspecification": write_doubt(solution.misspecification),
        "optimised": solution.optimised,
        "horizon": solution.horizon,
        **spaces,
        "models": {name: write_described(own) for name, own in solution.models.columns.items()},
        "prior": write_array(solution.models.prior),
        "learns": bool(solution.models.learns),
        "start": write_array(solution.start),
        **where,
        "periods": [
            {"values": write_array(own.values), "actions": write_array(own.actions)}
            for own in policy.periods
        ],
        "method": solution.method,
        "caveats": list(solution.caveats),
        "summary": str(solution),
        "bayes": bayes and write_sequential(bayes),
    }


def _floats(stored: Any, shape: tuple[int | None, ...], what: str, finite: bool = True) -> Array:
    array = read_array(stored)
    fits = array.ndim == len(shape) and all(
        n in (None, m) for n, m in zip(shape, array.shape, strict=True)
    )
    require(array.dtype.kind == "f" and fits, f"{what} have the wrong shape")
    require((np.isfinite(array) if finite else array < np.inf).all(), f"{what} are not numbers")
    return array


def _grid(stored: Any, states: States, models: Models) -> Grid:
    axes = [*np.flatnonzero(states.continuous).tolist()]
    axes += range(states.size, states.size + models.size - 1)
    nodes = [_floats(own, (None,), "the nodes") for own in expect(stored["nodes"], list)]
    require(len(nodes) == len(axes), "its grid has the wrong number of axes")
    require(all(len(x) > 3 and (np.diff(x) > 0).all() for x in nodes), "its nodes do not rise")
    seams = _floats(stored["seams"], (None,), "the seams").tolist() if "seams" in stored else []
    pole = read_number(stored["pole"]) if "pole" in stored else None
    require(
        len(nodes) == 1 or (not seams and pole is None), "it has seams or a pole but no one axis"
    )
    require(pole is None or -np.inf < pole <= 0, "its pole is not one")
    return Grid(
        states, models.size, dict(zip(axes, nodes, strict=True)), seams=tuple(seams), pole=pole
    )


def read_sequential(stored: Any) -> SequentialSolution:
    state, actions = (
        {name: read_action(own) for name, own in stored[key].items()}
        for key in ("state", "actions")
    )
    states, space = States(state), Space(actions)
    columns = {name: read_array(own) for name, own in stored["models"].items()}
    prior = _floats(stored["prior"], (None,), "the prior's chances")
    require(all(len(own) == len(prior) for own in columns.values()), "its models lack chances")
    models = Models(columns, prior, expect(stored["learns"], bool))
    horizon = None if stored["horizon"] is None else expect(stored["horizon"], int)
    width, each = states.size + models.size, expect(stored["periods"], list)
    require(len(each) == (horizon or 1), "its periods are not those of its horizon")
    if "reached" in stored:
        levels = [_floats(own, (None, width), "the states") for own in stored["reached"]]
        counts = list(map(len, levels))
    else:
        grid = _grid(stored, states, models)
        counts = [grid.size] * len(each)
    periods = [
        Chosen(
            _floats(own["values"], (count,), "the values", finite=False),
            _floats(own["actions"], (count, space.size), "the actions"),
        )
        for own, count in zip(each, counts, strict=True)
    ]
    if stored["optimised"]:
        require(
            all(space.feasible(own.actions, _FEASIBLE).all() for own in periods),
            "an action is not one",
        )
    bayes = stored["bayes"] and read_sequential(stored["bayes"])

    def under(ambiguity: Doubt | None, misspecification: Doubt | None) -> SequentialSolution:
        needs_model("solving under other doubts")

    solution = SequentialSolution(
        read_number(stored["value"]),
        read_number(stored["error"]),
        read_doubt(stored["ambiguity"]),
        read_doubt(stored["misspecification"]),
        expect(stored["optimised"], bool),
        expect(stored["method"], str),
        tuple(expect(own, str) for own in stored["caveats"]),
        Reached(Tree(levels, periods), states.size)
        if "reached" in stored
        else Gridded(Solved(grid, periods), space),
        states,
        space,
        models,
        horizon,
        _floats(stored["start"], (width,), "the start's coordinates"),
        None,
        under,
        expect(stored["summary"], str),
    )
    if bayes:
        vars(solution)["bayes"] = bayes
    return solution
