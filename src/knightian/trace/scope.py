"""A copy of the user's function in which `min`, `math.log`, `stats.norm` and the like take symbols.

Python lets no object intercept `float(x)`, `min(x, y)` or `table[x]`. So the function's code is run
with other values for the global names that it uses. Nothing that the user or another thread can
see is changed.
"""

import builtins
import dis
import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from knightian.trace import calls
from knightian.trace.arrays import Opaque
from knightian.trace.evaluation import Program
from knightian.trace.families import Family, Frozen, Generator
from knightian.trace.graph import Node, constant, make
from knightian.trace.operations import Call, special
from knightian.trace.symbol import (
    PATH,
    Symbol,
    Unfollowable,
    converted,
    is_symbolic,
    node_of,
    plain,
)

_LIBRARIES = {"numpy", "scipy", "pandas", "jax", "jaxlib", "numpyro", "knightian"}
# A list or a mapping up to this length may hold tables or functions. A longer one is data.
_LONGEST_CONTAINER = 64


class Retrace(BaseException):
    """A helper has turned out to be opaque, so the paths must be followed afresh."""


def is_domain_error(error: BaseException | None) -> bool:
    """Whether Python has raised where NumPy would give NaN or ∞."""
    text = str(error)
    return isinstance(error, ArithmeticError) or "math domain" in text or text[:11] == "expected a "


class _Table(np.ndarray[Any, Any]):
    """The user's array, which can also be indexed by a symbol."""

    def __getitem__(self, index: Any) -> Any:
        if is_symbolic(index):
            return Symbol(constant(self))[index]
        return super().__getitem__(index)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(_Table)


def _number_type(real: type) -> type:
    """Stands in for `float` or `int`, as a conversion, a dtype and in `isinstance`."""

    class Meta(type):
        def __call__(cls, *args: Any) -> Any:
            symbolic = len(args) == 1 and isinstance(args[0], Symbol)
            return plain(args[0].item().astype(real)) if symbolic else real(*args)

        def __instancecheck__(cls, value: Any) -> bool:
            if isinstance(value, Symbol):
                return not value.shape and value.dtype == real
            return isinstance(value, real)

    return Meta(real.__name__, (), {"dtype": np.dtype(real)})


def _extreme(real: Callable[..., Any], ufunc: np.ufunc, *args: Any, **keywords: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Symbol) and not keywords:
        return ufunc.reduce(args[0])
    items = list(args[0] if len(args) == 1 else args)
    numbers = all(isinstance(x, Symbol | int | float | np.number) for x in items)
    if "key" in keywords or not numbers or not is_symbolic(items):
        return real(items, **keywords)
    return reduce(ufunc, items)


def _array(real: Callable[..., Any], value: Any, dtype: Any = None, **keywords: Any) -> Any:
    if not is_symbolic(value):
        return real(value, dtype, **keywords).view(_Table)
    symbol = Symbol(node_of(value))
    return symbol if dtype is None else symbol.astype(dtype)


def _filled(real: Callable[..., Any], *args: Any, **keywords: Any) -> Symbol:
    """A new array is a symbol, so that others can be written into it."""
    return Symbol(constant(real(*plain(args), **keywords)))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _array(np.array, np.broadcast_to(Symbol(node_of(fill_value)), shape), dtype)


def _by_name(name: str, *args: Any, **keywords: Any) -> Symbol:
    args = converted(args, Symbol, lambda symbol: symbol.node)
    return Symbol(calls.FUNCTIONS[name](*args, **keywords))


_BUILTINS = vars(builtins) | {
    "float": _number_type(float),
    "int": _number_type(int),
    "min": partial(_extreme, min, np.minimum),
    "max": partial(_extreme, max, np.maximum),
}
# What to call in place of a function. These always apply.
_ALWAYS: dict[Any, Callable[..., Any]] = {
    **{real: partial(_array, real) for real in (np.array, np.asarray)},
    **{real: partial(_filled, real) for real in (np.zeros, np.ones)},
    np.empty: partial(_filled, np.zeros),
    np.full: _full,
}
_MATH_NAMES = {"atan": "arctan", "asinh": "arcsinh", "pow": "float_power"}
_PLAIN_MATH = [
    "exp",
    "expm1",
    "exp2",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "cbrt",
    "fabs",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "hypot",
    "copysign",
    "isnan",
    "isinf",
    "isfinite",
]
# These apply where an argument is a symbol. They are known by name, so that nothing is imported.
_SYMBOLIC: dict[tuple[str, str], Callable[..., Any]] = {
    **{("math", name): getattr(np, name) for name in _PLAIN_MATH},
    **{("math", name): getattr(np, own) for name, own in _MATH_NAMES.items()},
    ("math", "log"): lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    ("math", "floor"): lambda x: np.floor(x).astype(int),
    ("math", "ceil"): lambda x: np.ceil(x).astype(int),
    ("math", "erf"): lambda x: special(np).erf(x),
    ("math", "erfc"): lambda x: special(np).erfc(x),
    ("math", "lgamma"): lambda x: special(np).gammaln(x),
    ("math", "gamma"): lambda x: special(np).gamma(x),
    ("math", "fsum"): sum,
    ("math", "prod"): math.prod,
    ("scipy", "logsumexp"): partial(_by_name, "logsumexp"),
    ("scipy", "softmax"): partial(_by_name, "softmax"),
    ("jax", "sigmoid"): lambda x: special(np).expit(x),
    ("jax", "softplus"): lambda x: np.logaddexp(0, x),
    ("jax", "relu"): lambda x: np.maximum(x, 0),
}
_JAX_MODULES = {"jax.numpy": "numpy", "jax.scipy.special": "scipy.special"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions which it defines."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)


@lru_cache(1024)
def _steps(code: CodeType) -> tuple[str, ...]:
    return tuple(step.opname for own in _nested(code) for step in dis.get_instructions(own))


def inverts(function: Any) -> bool:
    """Whether a function's own code uses `~`."""
    return hasattr(function, "__code__") and "UNARY_INVERT" in _steps(function.__code__)


def _catches(code: CodeType) -> bool:
    """A `with`, such as `np.errstate`, has a handler too, but one that passes exceptions on."""
    return _steps(code).count("PUSH_EXC_INFO") > _steps(code).count("WITH_EXCEPT_START")


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]


def _is_library(function: Any) -> bool:
    package = _package(function)
    # Code that was run by `exec` belongs to no module, and is given that of the built-ins.
    typed_in = package == "builtins" and isinstance(function, FunctionType)
    return not typed_in and (package in _LIBRARIES or package in sys.stdlib_module_names)


def _lineage(value: Any) -> Iterator[str]:
    return (kind.__name__ for kind in type(value).__mro__ if _package(kind) == "scipy")


class Scope:
    """Translates the values that one function can reach.

    Attributes:
        catches: whether any of its code has an `except`, which may turn a NaN into anything.
        opaque: the helpers that could not be followed, each with the reason.
    """

    def __init__(self) -> None:
        self.catches = False
        self.opaque: dict[Any, str] = {}
        self.rebound = cache(self._rebound)

    def translated(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _Module(self, value)
        if type(value) is np.ndarray:
            return value.view(_Table) if value.ndim and value.dtype.kind in "biuf" else value
        if type(value) in (dict, list, tuple) and len(value) <= _LONGEST_CONTAINER:
            old = list(value.values() if isinstance(value, dict) else value)
            new = [x if type(x) in (dict, list) else self.translated(x) for x in old]
            if any(x is not y for x, y in zip(old, new, strict=True)):
                return (
                    dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
                )
        lineage = set(_lineage(value))
        if lineage & {"rv_generic", "multivariate_normal_gen"}:
            return Family(value)
        if "rv_frozen" in lineage:
            return Frozen.of(value.dist, *value.args, **value.kwds)
        if callable(value) and not isinstance(value, type):
            return _Helper(self, value)
        return value

    def _rebound(self, function: Any) -> Any:
        """The user's own function with its names translated, and any other as it is."""
        if isinstance(function, partial):
            args = map(self.translated, function.args)
            keywords = {key: self.translated(x) for key, x in function.keywords.items()}
            return partial(self.rebound(function.func), *args, **keywords)
        if isinstance(function, MethodType):
            return MethodType(self.rebound(function.__func__), function.__self__)
        if _is_library(function):
            return function
        if not isinstance(function, FunctionType):
            call = type(function).__call__
            if isinstance(call, FunctionType):
                return MethodType(self.rebound(call), function)
            return (
                self.rebound(function.__wrapped__) if hasattr(function, "__wrapped__") else function
            )
        self.catches |= _catches(function.__code__)
        own = function.__globals__
        names = own.keys() & {name for code in _nested(function.__code__) for name in code.co_names}
        space = own | {name: self.translated(own[name]) for name in names}
        space["__builtins__"] = _BUILTINS | {
            "__import__": lambda *args: _Module(self, builtins.__import__(*args))
        }
        defaults = tuple(map(self.translated, function.__defaults__ or ()))
        cells = tuple(map(self._cell, function.__closure__ or ()))
        copy = FunctionType(function.__code__, space, function.__name__, defaults, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _cell(self, cell: CellType) -> CellType:
        try:
            value = cell.cell_contents
        except ValueError:  # The name has no value yet.
            return cell
        return cell if (new := self.translated(value)) is value else CellType(new)


class _Module:
    def __init__(self, scope: Scope, module: ModuleType) -> None:
        self._scope, self._module = scope, module

    def __getattr__(self, name: str) -> Any:
        module = self._module
        if twin := _JAX_MODULES.get(module.__name__):
            module = sys.modules[twin] if hasattr(sys.modules.get(twin), name) else module
        value = vars(self)[name] = self._scope.translated(getattr(module, name))
        return value


class _Helper:
    """A function that traced code calls. If it cannot be followed it becomes one opaque node."""

    def __init__(self, scope: Scope, function: Any) -> None:
        self._scope, self._function = scope, function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        # Calls of the user's own objects may not be hashable, but their identity will do.
        self._key = function if isinstance(function, MethodType) else id(function)

    def __getattr__(self, name: str) -> Any:
        return self._scope.translated(getattr(self._function, name))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        function, path, package = self._function, PATH.get(), _package(self._function)
        if package == "numpy" and function in _ALWAYS:
            return _ALWAYS[function](*args, **keywords)
        args = tuple(list(x) if hasattr(x, "gi_frame") and package == "math" else x for x in args)
        if _is_library(function):
            args, keywords = plain((args, keywords))
        simulates = any(isinstance(x, Generator) for x in (*args, *keywords.values()))
        if not is_symbolic((args, keywords)) and not simulates:
            return function(*args, **keywords)
        if package == "numpy":  # NumPy does not look for symbols within lists.
            args = tuple(Symbol(node_of(x)) if _is_row(x) else x for x in args)
        if self._key in self._scope.opaque:
            return self._opaque(args, keywords)
        if type(function).__module__.startswith("scipy.interpolate") and len(args) == 1:
            return Symbol(make(Call(function), node_of(args[0])))
        decisions = len(path.taken)
        try:
            followed = _SYMBOLIC.get((package, self._name)) or self._scope.rebound(function)
            return followed(*args, **keywords)
        except Unfollowable as refusal:
            if simulates or (refusal.names and refusal.names <= path.discrete):
                raise
            reason = refusal.reason
        except Exception as error:
            # After a branch, the fault may be one that the user raises on purpose.
            if simulates or len(path.taken) > decisions:
                raise
            reason = path.refusal.reason if path.refusal else f"{type(error).__name__}: {error}"
        self._scope.opaque[self._key] = reason
        raise Retrace

    def _opaque(self, args: Any, keywords: dict[str, Any]) -> Symbol:
        path, slots = PATH.get(), list[Node]()

        def slot(symbol: Symbol) -> Node:
            slots.append(symbol.node)
            return symbol.node

        template = converted(plain((args, keywords)), Symbol, slot)
        call = partial(_call_plainly, self._function, template)
        try:
            values = Program(slots)(path.example, 1)
            result = np.asarray(call(*(a.tolist()[0] if a.ndim == 1 else a[0] for a in values)))
        except Exception:
            result = np.empty(0, object)
        if result.dtype.kind not in "biuf":
            path.refuse(f"its call of {self._name} cannot be followed")
        return Symbol(make(Opaque(self._name, call, result.shape), *slots))


def _is_row(value: Any) -> bool:
    """Whether it is a list of single numbers, some of them symbols."""
    single = isinstance(value, list) and all(np.ndim(x) == 0 for x in value)
    return single and is_symbolic(value)


def _call_plainly(function: Callable[..., Any], template: Any, *values: Any) -> Any:
    given = iter(values)
    args, keywords = converted(template, Node, lambda _: next(given))
    try:
        return function(*args, **keywords)
    except (ArithmeticError, ValueError) as error:
        if is_domain_error(error):
            return np.nan
        raise
