"""A traced function as data: a list of steps, each an operation on earlier ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from knightian.errors import InputError
from knightian.rules.roots import Root
from knightian.storage.values import expect, read_array, read_number, require, write_array
from knightian.trace import operations
from knightian.trace.arrays import DOT, JOIN, Along, Gather
from knightian.trace.graph import Input, Node, Op, constant, make, ordered
from knightian.trace.kinks import ABSOLUTE, MAXIMUM, MINIMUM, NORM
from knightian.trace.operations import CURVES, Call, Curve, power

_UFUNCS = "greater greater_equal less less_equal equal not_equal floor ceil rint sign"
_UFUNCS += " logical_and logical_or logical_not"
_NAMED: dict[str, Op] = {
    "add": operations.ADD,
    "subtract": operations.SUBTRACT,
    "multiply": operations.MULTIPLY,
    "divide": operations.DIVIDE,
    "power": operations.POWER,
    "where": operations.WHERE,
    "join": JOIN,
    "dot": DOT,
    "maximum": MAXIMUM,
    "minimum": MINIMUM,
    "absolute": ABSOLUTE,
    "norm": NORM,
    **CURVES,
    **{name: Along(name) for name in ("max", "min", "cumsum", "prod", "sort", "any", "all")},
    **{name: Call(getattr(np, name)) for name in _UFUNCS.split()},
}
_NAMES = {op: name for name, op in _NAMED.items()}


def write_graph(output: Node) -> list[dict[str, Any]]:
    places = {node: i for i, node in enumerate(ordered([output]))}
    return [_written(node) | {"of": [places[arg] for arg in node.args]} for node in places]


def _written(node: Node) -> dict[str, Any]:
    op = node.op
    if node.value is not None:
        return {"op": "constant", "value": write_array(node.value)}
    if isinstance(op, Input):
        return {"op": "input", "name": op.name}
    if isinstance(op, Gather):
        return {"op": "gather", "positions": write_array(op.positions)}
    if op in _NAMES:
        return {"op": _NAMES[op]}
    if isinstance(op, Curve) and op.exponent is not None:
        return {"op": "raised", "exponent": op.exponent}
    if isinstance(op, Call) and isinstance(root := op.function, Root):
        margin = write_graph(root.margin)
        return {"op": "root", "margin": margin, "safe": root.safe, "far": root.far}
    raise InputError(
        "Cannot save a rule that follows this limit or edge of ruin, which takes more than "
        "arithmetic and NumPy's usual functions. Observe the limit itself, such as cash in hand."
    )


def read_graph(stored: Any, inputs: Mapping[str, tuple[int, ...]]) -> Node:
    """`inputs` are the shapes of the names that it may take."""
    nodes: list[Node] = []
    for step in expect(stored, list):
        args = [nodes[expect(place, int)] for place in expect(step["of"], list)]
        nodes.append(_read(step, args, inputs))
    require(not nodes[-1].shape and nodes[-1].kind in "if", "a function does not give one number")
    return nodes[-1]


def _read(step: Any, args: list[Node], inputs: Mapping[str, tuple[int, ...]]) -> Node:
    match expect(step["op"], str):
        case "constant":
            return constant(read_array(step["value"]))
        case "input":
            return make(Input(step["name"], inputs[step["name"]], "f"))
        case "gather":
            places = read_array(step["positions"])
            inside = places.dtype.kind == "i" and ((places >= 0) & (places < args[0].size)).all()
            require(inside, "a function takes a number that is not there")
            return make(Gather(places), *args)
        case "raised":
            return make(power(read_number(step["exponent"])), *args)
        case "root":
            margin = read_graph(step["margin"], dict.fromkeys(Root.names(len(args)), ()))
            return make(Call(Root(margin, *map(read_number, (step["safe"], step["far"])))), *args)
        case name:
            return make(_NAMED[name], *args)
