"""What a utility's operations prove about its shape in the action.

The rules are those of disciplined convex programming. They never claim too much: an operation
that they do not know leaves the shape unknown.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knightian.backend import Array


class Shape(NamedTuple):
    concave: bool = True
    convex: bool = True
    kinks: bool = False
    jumps: bool = False
    # The proof used the sign of some data, so it holds only for the scenarios that it saw.
    signed: bool = False

    def __and__(self, other: "Shape") -> "Shape":
        """The shape of a sum."""
        return Shape(
            self.concave and other.concave,
            self.convex and other.convex,
            self.kinks or other.kinks,
            self.jumps or other.jumps,
            self.signed or other.signed,
        )

    def __neg__(self) -> "Shape":
        return self._replace(concave=self.convex, convex=self.concave)

    def then(self, concave: bool = False, convex: bool = False, kinks: bool = False) -> "Shape":
        return self._replace(concave=concave, convex=convex, kinks=self.kinks or kinks)


AFFINE = Shape()
UNKNOWN = Shape(concave=False, convex=False, kinks=True, jumps=True)


class Operand(NamedTuple):
    """An input of an operation. `shape` is `None` where it does not depend on the action."""

    shape: Shape | None
    values: Array
    varies: bool


_ADDING = {"add", "sum", "mean", "cumsum", "rearrange", "positive"}
_SMOOTH = {
    *("sin", "cos", "tanh", "sinh", "cosh", "arctan", "arcsinh", "expit", "ndtr", "erf", "prod"),
    *("cumprod", "std", "var", "diff", "hypot", "gammaln", "xlogy", "reciprocal", "log_expit"),
    *("multiply", "divide", "power", "float_power"),
}


def after(operation: str, operands: Sequence[Operand]) -> Shape | None:
    """The shape of an operation's result."""
    shapes = [operand.shape for operand in operands if operand.shape is not None]
    if not shapes:
        return None
    joint = shapes[0]
    for shape in shapes[1:]:
        joint &= shape
    affine = joint.concave and joint.convex
    first, last = operands[0], operands[-1]
    if operation in _ADDING or (operation == "where" and first.shape is None):
        return joint
    if operation == "negative":
        return -joint
    if operation == "subtract":
        return (first.shape or AFFINE) & -(last.shape or AFFINE)
    if len(shapes) == 1 and (operation == "multiply" or (operation == "divide" and not last.shape)):
        return joint if affine else _scaled(joint, last if first.shape else first)
    if operation in {"log", "log1p", "log2", "log10", "sqrt"}:
        return joint.then(concave=joint.concave)
    if operation in {"exp", "expm1", "exp2", "logaddexp"}:
        return joint.then(convex=joint.convex)
    if operation in {"square", "absolute", "fabs", "norm"}:
        return joint.then(convex=affine, kinks=operation != "square")
    if operation in {"minimum", "min", "amin", "fmin"}:
        return joint.then(concave=joint.concave, kinks=True)
    if operation in {"maximum", "max", "amax", "fmax"}:
        return joint.then(convex=joint.convex, kinks=True)
    if operation == "power" and last.shape is None and np.size(last.values) == 1:
        return _powered(joint, float(np.ravel(last.values)[0]))._replace(
            signed=joint.signed or last.varies
        )
    if operation in {"sort", "median", "interp"}:
        return joint.then(kinks=True)
    return joint.then() if operation in _SMOOTH else UNKNOWN


def _scaled(shape: Shape, factor: Operand) -> Shape:
    shape = shape._replace(signed=shape.signed or factor.varies)
    if np.all(factor.values >= 0):
        return shape
    return -shape if np.all(factor.values <= 0) else shape.then()


def _powered(base: Shape, exponent: float) -> Shape:
    """A fractional power is undefined below 0, which confines its base to where these hold."""
    if exponent == 1:
        return base
    if 0 < exponent < 1:
        return base.then(concave=base.concave)
    fractional = exponent != round(exponent)
    if exponent < 0:
        return base.then(convex=fractional and base.concave)
    return base.then(convex=base.concave and base.convex and (fractional or exponent % 2 == 0))
