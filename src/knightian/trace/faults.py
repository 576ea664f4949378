"""Where plain arithmetic raises, which matters to a function that has an `except`."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from knightian.trace.arrays import Opaque
from knightian.trace.graph import Node, ordered
from knightian.trace.operations import DIVIDE, POWER, Call, Curve
from knightian.trace.symbol import Symbol, node_of

_LARGEST_EXPONENT = math.log(sys.float_info.max)
_OVERFLOWING = "exp", "expm1", "sinh", "cosh"
_LOGARITHMS = {"log": 0.0, "log2": 0.0, "log10": 0.0, "log1p": -1.0}


def is_domain_error(error: BaseException | None) -> bool:
    """Whether Python has raised where NumPy would give NaN or ∞."""
    text = str(error)
    return isinstance(error, ArithmeticError) or "math domain" in text or text[:11] == "expected a "


def raise_as_math_does(name: str, x: Any) -> None:
    """Branches on whether one of `math`'s functions raises, so that the handler is traced too."""
    if name in _LOGARITHMS or name == "sqrt":
        defined = x >= 0.0 if name == "sqrt" else x > _LOGARITHMS[name]
        if not defined:
            raise ValueError("math domain error")


def safeguards(outputs: Iterable[Node]) -> list[Node]:
    """Conditions under which nothing behind these outputs raises."""
    nodes = (node for node in ordered(outputs) if node.args)
    found = dict.fromkeys(node_of(own) for node in nodes for own in _safe(node))
    return [node for node in found if node.value is None]


def _least(x: Symbol) -> Any:
    return np.min(x) if x.shape else x


def _safe(node: Node) -> Iterator[Any]:
    op, x, y = node.op, Symbol(node.args[0]), Symbol(node.args[-1])
    exponent = getattr(op, "exponent", None) or 0.0
    if op == DIVIDE or exponent < 0:
        yield _least(abs(y)) > 0.0
    if op == POWER:
        yield _least(x) > 0.0
    if isinstance(op, Curve) and op.domain[0] > -np.inf:
        yield _least(x) >= 0.0 if exponent else _least(x) > op.domain[0]
    if isinstance(op, Curve) and op.name in _OVERFLOWING:
        yield _least(-x if "exp" in op.name else -abs(x)) > -_LARGEST_EXPONENT
    if isinstance(op, Opaque | Call) and node.kind == "f":
        yield np.all(np.isfinite(Symbol(node)))
