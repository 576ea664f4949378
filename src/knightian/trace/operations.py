"""The table of elementwise operations, each with its value, derivatives and shape.

A new smooth function of one number is one `Curve` here. Its batching, slopes, range and convexity
all follow from that entry.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knightian.backend import Array
from knightian.trace.graph import (
    DTYPES,
    Node,
    Op,
    Shape,
    common_shape,
    constant,
    kind_of,
    lined_up,
    make,
)

Span: TypeAlias = tuple[float, float]
ALL, NOWHERE = (-math.inf, math.inf), (math.inf, -math.inf)
ABOVE, BELOW = (0.0, math.inf), (-math.inf, 0.0)
# Whole numbers are exact in double precision up to here.
_EXACT = 2.0**53


class Bend(NamedTuple):
    """A second derivative: `size`·(l·rᵀ + r·lᵀ)/2, where l and r weight the operands. The
    size is given as factors."""

    size: list[Array]
    left: tuple[int, ...]
    right: tuple[int, ...]


class Elementwise(Op):
    elementwise = True

    def infer(self, *args: Node) -> tuple[Shape, str]:
        return common_shape(*(arg.shape for arg in args)), self.kind(*(a.kind for a in args))

    def kind(self, *kinds: str) -> str:
        return "f"

    def apply(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return self.compute(xp, node, *operands(node, arrays))

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        raise NotImplementedError


class Smooth(Elementwise):
    """An operation with derivatives. They are given as factors, to be multiplied when needed."""

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        raise NotImplementedError

    def bends(self, result: Array, *arrays: Array) -> list[Bend]:
        return []


def operands(node: Node, arrays: Any) -> list[Array]:
    rank = len(node.shape)
    return [lined_up(a, len(arg.shape), rank) for a, arg in zip(arrays, node.args, strict=True)]


def special(xp: Any) -> Any:
    if xp is np:
        return import_module("scipy.special")
    return import_module("jax.scipy.special")


@dataclass(frozen=True)
class Curve(Smooth):
    """A smooth function of one number, with where it is defined, rises, falls and bends.

    `first` and `second` take x and the function's value.
    """

    name: str
    value: Callable[[Any, Array], Array] = field(compare=False)
    first: Callable[[Array, Array], Array | list[Array]] = field(compare=False)
    second: Callable[[Array, Array], Array] = field(compare=False)
    rises: Span = field(default=ALL, compare=False)
    falls: Span = field(default=NOWHERE, compare=False)
    convex: Span = field(default=NOWHERE, compare=False)
    concave: Span = field(default=NOWHERE, compare=False)
    domain: Span = field(default=ALL, compare=False)
    exponent: float | None = None

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return self.value(xp, arrays[0].astype(float, copy=False))

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        factors = self.first(arrays[0], result)
        return factors if isinstance(factors, list) else [factors]

    def bends(self, result: Array, *arrays: Array) -> list[Bend]:
        return [Bend([self.second(arrays[0], result)], (1,), (1,))]


def _expit(xp: Any, x: Array) -> Array:
    """SciPy's own is not vectorised, and takes four times as long."""
    return 1 / (1 + xp.exp(-x))


def _log_expit(xp: Any, x: Array) -> Array:
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x)))


def _normal(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _hazard(x: Array, y: Array) -> Array:
    return np.exp(-0.5 * x * x - y) / math.sqrt(2 * math.pi)


def _huber(xp: Any, x: Array) -> Array:
    inner = xp.clip(x, -1, 1)
    return inner * (x - inner / 2)


def _curve(name: str, first: Any, second: Any, value: Any = None, **spans: Any) -> Curve:
    return Curve(name, value or (lambda xp, x: getattr(xp, name)(x)), first, second, **spans)


def _special(name: str) -> Callable[[Any, Array], Array]:
    return lambda xp, x: getattr(special(xp), name)(x)


_S_SHAPED = {"convex": BELOW, "concave": ABOVE}
_BOWL = {"rises": ABOVE, "falls": BELOW, "convex": ALL}
_UNIT_STRETCH = {"domain": (0.0, 1.0), "concave": (0.0, 0.5), "convex": (0.5, 1.0)}
_GAMMA_LEAST = 1.4616321449683623

# fmt: off
CURVES = {curve.name: curve for curve in (
    _curve("exp", lambda x, y: y, lambda x, y: y, convex=ALL),
    _curve("expm1", lambda x, y: y + 1, lambda x, y: y + 1, convex=ALL),
    _curve("log", lambda x, y: 1 / x, lambda x, y: -1 / (x * x), concave=ALL, domain=ABOVE),
    _curve("log1p", lambda x, y: 1 / (1 + x), lambda x, y: -1 / (1 + x) ** 2,
           concave=ALL, domain=(-1.0, math.inf)),
    _curve("tanh", lambda x, y: 1 - y * y, lambda x, y: 2 * y * (y * y - 1), **_S_SHAPED),
    _curve("arctan", lambda x, y: 1 / (1 + x * x), lambda x, y: -2 * x / (1 + x * x) ** 2,
           **_S_SHAPED),
    _curve("arcsinh", lambda x, y: (1 + x * x) ** -0.5, lambda x, y: -x * (1 + x * x) ** -1.5,
           **_S_SHAPED),
    _curve("sinh", lambda x, y: np.cosh(x), lambda x, y: y, convex=ABOVE, concave=BELOW),
    _curve("cosh", lambda x, y: np.sinh(x), lambda x, y: y, **_BOWL),
    _curve("sin", lambda x, y: np.cos(x), lambda x, y: -y, rises=(-math.pi / 2, math.pi / 2),
           falls=(math.pi / 2, 1.5 * math.pi), concave=(0.0, math.pi), convex=(-math.pi, 0.0)),
    _curve("cos", lambda x, y: -np.sin(x), lambda x, y: -y, rises=(-math.pi, 0.0),
           falls=(0.0, math.pi), concave=(-math.pi / 2, math.pi / 2)),
    _curve("expit", lambda x, y: y * (1 - y), lambda x, y: y * (1 - y) * (1 - 2 * y), _expit,
           **_S_SHAPED),
    _curve("log_expit", lambda x, y: -np.expm1(y), lambda x, y: np.expm1(y) * np.exp(y),
           _log_expit, concave=ALL),
    _curve("logit", lambda x, y: 1 / (x * (1 - x)), lambda x, y: (2 * x - 1) / (x * (1 - x)) ** 2,
           _special("logit"), **_UNIT_STRETCH),
    _curve("ndtr", lambda x, y: _normal(x), lambda x, y: -x * _normal(x), _special("ndtr"),
           **_S_SHAPED),
    _curve("log_ndtr", _hazard, lambda x, y: -_hazard(x, y) * (x + _hazard(x, y)),
           _special("log_ndtr"), concave=ALL),
    _curve("ndtri", lambda x, y: 1 / _normal(y), lambda x, y: y / _normal(y) ** 2,
           _special("ndtri"), **_UNIT_STRETCH),
    _curve("erf", lambda x, y: 2 * np.exp(-x * x) / math.sqrt(math.pi),
           lambda x, y: -4 * x * np.exp(-x * x) / math.sqrt(math.pi), _special("erf"),
           **_S_SHAPED),
    _curve("gammaln", lambda x, y: special(np).digamma(x), lambda x, y: special(np).polygamma(1, x),
           _special("gammaln"), rises=(_GAMMA_LEAST, math.inf), falls=(0.0, _GAMMA_LEAST),
           convex=ABOVE),
    _curve("xlogx", lambda x, y: np.log(x) + 1, lambda x, y: 1 / x,
           lambda xp, x: x * xp.log(x + (x == 0)), rises=(1 / math.e, math.inf),
           falls=(0.0, 1 / math.e), convex=ALL, domain=ABOVE),
    _curve("huber", lambda x, y: np.clip(x, -1, 1), lambda x, y: 1.0 * (np.abs(x) < 1), _huber,
           **_BOWL),
)}
# fmt: on


def _raised(x: Array, exponent: float) -> Array:
    """Small whole exponents are products, at a fifth of the cost of `pow`."""
    if exponent in (-2, -3, -4):
        return _raised(1 / x, -exponent)
    if exponent in (3, 4):
        square = x * x
        return square * (x if exponent == 3 else square)
    return x if exponent == 1 else 1 / x if exponent == -1 else x**exponent


@cache
def power(exponent: float) -> Curve:
    """x to a constant power. A fractional one is undefined below 0."""
    p, whole = exponent, exponent == round(exponent)
    spans: dict[str, Span] = {"rises": NOWHERE, "domain": ALL if whole else ABOVE}
    spans["rises" if p > 0 else "falls"] = ABOVE
    spans["concave" if 0 < p < 1 else "convex"] = ABOVE
    if whole and p % 2:
        spans["concave"] = BELOW
        spans |= {"rises": ALL} if p > 0 else {}
    elif whole and p > 0:
        spans |= _BOWL

    def first(x: Array, y: Array) -> list[Array]:
        lower = y * y if p == -1 else y / x if p < 0 else _raised(x, p - 1)
        return [np.full((1,) * x.ndim, p), lower]

    def second(x: Array, y: Array) -> Array:
        return np.full((1,) * x.ndim, 2.0) if p == 2 else p * (p - 1) * _raised(x, p - 2)

    return Curve("power", lambda xp, x: _raised(x, p), first, second, exponent=p, **spans)


def exactly(function: Callable[..., Array], *arrays: Array) -> Array:
    """Arithmetic on whole numbers, which goes over to floats where NumPy's would wrap round."""
    result = function(*(a.astype(float) for a in arrays))
    fits = (np.abs(result) < _EXACT).all() and (result == np.round(result)).all()
    return result.astype(np.int64) if fits else result


@dataclass(frozen=True)
class Arithmetic(Smooth):
    """Python's operators. Before it is differentiated, a quotient is made a product."""

    name: str

    def kind(self, *kinds: str) -> str:
        return "f" if "f" in kinds or self.name == "truediv" else "i"

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        function = getattr(operator, self.name)
        return function(*arrays) if node.kind == "f" or xp is not np else exactly(function, *arrays)

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        x, y = arrays
        match self.name, i:
            case "sub", 1:
                return [np.full((1,) * result.ndim, -1.0)]
            case "mul", _:
                return [arrays[1 - i]]
            case "pow", 0:
                return [y, x ** (y - 1.0)]
            case "pow", 1:
                return [result, np.log(x + (x == 0))]
        return []

    def bends(self, result: Array, *arrays: Array) -> list[Bend]:
        x, y = arrays
        first, second = (1, 0), (0, 1)
        match self.name:
            case "mul":
                return [Bend([np.full((1,) * result.ndim, 2.0)], first, second)]
            case "pow":
                log, lower = np.log(x + (x == 0)), x ** (y - 2.0)
                return [
                    Bend([y * (y - 1) * lower], first, first),
                    Bend([2 * x * lower * (1 + y * log)], first, second),
                    Bend([result * log * log], second, second),
                ]
        return []


ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER = map(Arithmetic, ("add", "sub", "mul", "truediv", "pow"))


@dataclass(frozen=True)
class _LogSum(Smooth):
    """log(eˣ + eʸ)."""

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.logaddexp(*arrays)

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        return [np.exp(arrays[i] - result)]

    def bends(self, result: Array, *arrays: Array) -> list[Bend]:
        return [Bend([np.exp(arrays[0] + arrays[1] - 2 * result)], (1, -1), (1, -1))]


class _Where(Smooth):
    def kind(self, *kinds: str) -> str:
        return max(kinds[1:], key=list(DTYPES).index)

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        return xp.where(*arrays)

    def slope(self, i: int, result: Array, *arrays: Array) -> list[Array]:
        return [1.0 * (arrays[0] if i == 1 else ~arrays[0])]

    def __reduce__(self) -> str:
        return "WHERE"


LOG_SUM, WHERE = _LogSum(), _Where()


@dataclass(frozen=True)
class Call(Elementwise):
    """Any other function that works on each element of whole arrays. It has no derivatives here."""

    function: Callable[..., Array]

    def kind(self, *kinds: str) -> str:
        with np.errstate(all="ignore"):
            return kind_of(np.asarray(self.function(*(np.ones(1, DTYPES[k]) for k in kinds))))

    def compute(self, xp: Any, node: Node, *arrays: Array) -> Array:
        function = self.function if xp is np else getattr(xp, self.function.__name__)
        return function(*arrays)


COMPARISONS = frozenset(map(Call, (np.greater, np.greater_equal, np.less, np.less_equal)))
ZERO, ONE = constant(0.0), constant(1.0)


def is_number(node: Node, number: float) -> bool:
    return node.value is not None and node.kind != "O" and bool((node.value == number).all())


def add(x: Node, y: Node) -> Node:
    return y if x is ZERO else x if y is ZERO else make(ADD, x, y)


def subtract(x: Node, y: Node) -> Node:
    return x if y is ZERO else make(SUBTRACT, x, y)


def multiply(x: Node, y: Node) -> Node:
    return y if x is ONE else x if y is ONE else make(MULTIPLY, x, y)


def divide(x: Node, y: Node) -> Node:
    return x if y is ONE else make(DIVIDE, x, y)


def scaled(x: Node, factor: float) -> Node:
    return multiply(constant(float(factor)), x)


def curve(name: str, x: Node) -> Node:
    return make(CURVES[name], x)


def raised(x: Node, exponent: float) -> Node:
    return x if exponent == 1 else make(power(float(exponent)), x)
