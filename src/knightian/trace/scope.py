"""A copy of the user's function in which `min`, `math.log`, `stats.norm` and the like take symbols.

Python lets no object intercept `float(x)`, `min(x, y)` or `table[x]`. So the function's code is run
with other values for the global names that it uses. Nothing that the user or another thread can
see is changed.
"""

import builtins
import dis
import sys
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from knightian.trace.arrays import Opaque
from knightian.trace.evaluation import Program
from knightian.trace.families import NEWER_FAMILIES, Family, Frozen, Generator, classic_form
from knightian.trace.faults import is_domain_error, raise_as_math_does
from knightian.trace.graph import Node, constant, make
from knightian.trace.operations import Call
from knightian.trace.regions import nested, with_regions
from knightian.trace.stand_ins import (
    ALWAYS,
    BUILTINS,
    NUMBER_TYPES,
    SYMBOLIC,
    Indexable,
    vectorized,
)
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


_JAX_MODULES = {"jax.numpy": "numpy", "jax.scipy.special": "scipy.special"}


@lru_cache(1024)
def _steps(code: CodeType) -> tuple[str, ...]:
    return tuple(step.opname for own in nested(code) for step in dis.get_instructions(own))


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


def _holds_attributes(value: Any) -> bool:
    own = not _is_library(type(value)) and not isinstance(value, Enum | type | _Object)
    return own or type(value) is SimpleNamespace


def _lineage(value: Any) -> Iterator[str]:
    return (kind.__name__ for kind in type(value).__mro__ if _package(kind) == "scipy")


class Scope:
    """Translates the values that one function can reach.

    Attributes:
        thorough: whether arrays can be written into, the user's objects are looked into, and paths
            are joined after each statement. That is slower, and most functions do without it.
        catches: whether any of its code has an `except`, which may turn a fault into anything.
        opaque: the helpers that could not be followed, each with the reason.
    """

    def __init__(self, thorough: bool) -> None:
        self.thorough, self.catches = thorough, False
        self._rebounds: dict[Any, tuple[Any, Any]] = {}
        self.opaque: dict[Any, str] = {}

    def rebound(self, function: Any) -> Any:
        """The user's own function with its names translated, and any other as it is."""
        # A callable object need have no hash. It is kept, so that its identity is not used again.
        if id(function) not in self._rebounds:
            self._rebounds[id(function)] = function, self._rebound(function)
        return self._rebounds[id(function)][1]

    def translated(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, _Helper | _Object | Family | Frozen):
            return value
        if isinstance(value, ModuleType):
            return _Module(self, value)
        if type(value) is np.ndarray:
            if not value.ndim or value.dtype.kind not in "biuf":
                return value
            return Symbol(constant(value)) if self.thorough else value.view(Indexable)
        if isinstance(value, type):
            if _package(value) == "scipy" and value.__name__ in NEWER_FAMILIES:
                return NEWER_FAMILIES[value.__name__]
            if not self.thorough or issubclass(value, BaseException):
                return value
            return NUMBER_TYPES.get(value, value) if _is_library(value) else _Class(self, value)
        if type(value) in (dict, list, tuple) and len(value) <= _LONGEST_CONTAINER:
            old = list(value.values() if isinstance(value, dict) else value)
            new = [
                x if type(x) in (dict, list) and depth else self.translated(x, depth + 1)
                for x in old
            ]
            if any(x is not y for x, y in zip(old, new, strict=True)):
                return (
                    dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
                )
        if self.thorough and (classic := classic_form(value)) is not None:
            return classic
        lineage = set(_lineage(value))
        if lineage & {"rv_generic", "multivariate_normal_gen", "multinomial_gen"}:
            return Family(value)
        if "rv_frozen" in lineage:
            return Frozen.of(value.dist, *value.args, **value.kwds)
        if callable(value):
            return _Helper(self, value)
        return self._owner(value)

    def _rebound(self, function: Any) -> Any:
        if isinstance(function, partial):
            args = map(self.translated, function.args)
            keywords = {key: self.translated(x) for key, x in function.keywords.items()}
            return partial(self.rebound(function.func), *args, **keywords)
        if isinstance(function, MethodType):
            return MethodType(self.rebound(function.__func__), self._owner(function.__self__))
        if isinstance(function, np.vectorize) and not (function.signature or function.excluded):
            return partial(vectorized, self.rebound(function.pyfunc))
        if _is_library(function):
            return function
        if not isinstance(function, FunctionType):
            call = type(function).__call__
            if isinstance(call, FunctionType):
                return MethodType(self.rebound(call), self._owner(function))
            return (
                self.rebound(function.__wrapped__) if hasattr(function, "__wrapped__") else function
            )
        self.catches |= _catches(function.__code__)
        own = function.__globals__
        names = own.keys() & {name for code in nested(function.__code__) for name in code.co_names}
        space = own | {name: self.translated(own[name]) for name in names}
        space["__builtins__"] = BUILTINS | {
            "__import__": lambda *args: _Module(self, builtins.__import__(*args))
        }
        defaults = tuple(map(self.translated, function.__defaults__ or ()))
        free = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        # `super()` needs the class itself.
        cells = tuple(cell if name == "__class__" else self._cell(cell) for name, cell in free)
        code = with_regions(function.__code__) if self.thorough else function.__code__
        copy = FunctionType(code, space, function.__name__, defaults, cells)
        copy.__kwdefaults__ = self.translated(function.__kwdefaults__)
        return copy

    def _owner(self, value: Any) -> Any:
        return _Object(self, value) if self.thorough and _holds_attributes(value) else value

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


class _Object:
    """The user's object, with its attributes and methods translated. What is set stays here."""

    def __init__(self, scope: Scope, value: Any) -> None:
        self._traced_in, self._stands_for = scope, value

    def __getattr__(self, name: str) -> Any:
        scope, value = self._traced_in, self._stands_for
        if isinstance(own := getattr(type(value), name, None), property):
            return scope.rebound(own.fget)(self)
        if isinstance(found := getattr(value, name), MethodType) and found.__self__ is value:
            return scope.translated(MethodType(found.__func__, self))
        return vars(self).setdefault(name, scope.translated(found))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._stands_for)

    def __len__(self) -> int:
        return len(self._stands_for)

    def __getitem__(self, key: Any) -> Any:
        return self._traced_in.translated(self._stands_for[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._traced_in.translated, self._stands_for)

    def __eq__(self, other: object) -> bool:
        return bool(self._stands_for == other)

    def __hash__(self) -> int:
        return hash(self._stands_for)

    def __bool__(self) -> bool:
        return bool(self._stands_for)


class _Class(_Object):
    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._stands_for)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._traced_in.translated(self._stands_for(*args, **keywords))


class _Helper:
    """A function that traced code calls. If it cannot be followed it becomes one opaque node."""

    def __init__(self, scope: Scope, function: Any) -> None:
        self._scope, self._function = scope, function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        # A closure or a method is a new object in each run, so it is known by its code or its name.
        self._key = getattr(function, "__code__", (_package(function), self._name))

    def __getattr__(self, name: str) -> Any:
        return self._scope.translated(getattr(self._function, name))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        function, path, package = self._function, PATH.get(), _package(self._function)
        if package == "numpy" and isinstance(function, Hashable) and function in ALWAYS:
            return self._made(ALWAYS[function](*args, **keywords))
        args = tuple(list(x) if hasattr(x, "gi_frame") and package == "math" else x for x in args)
        if _is_library(function):
            args, keywords = plain((args, keywords))
        simulates = any(isinstance(x, Generator) for x in (*args, *keywords.values()))
        # Symbols may lie within the user's objects.
        within = (*args, *keywords.values(), getattr(function, "__self__", None))
        hidden = not _is_library(function) and any(isinstance(x, _Object) for x in within)
        if not (is_symbolic((args, keywords)) or simulates or hidden):
            return self._made(function(*args, **keywords))
        if package == "numpy":  # NumPy does not look for symbols within lists.
            args = tuple(Symbol(node_of(x)) if _is_row(x) else x for x in args)
        if self._key in self._scope.opaque:
            return self._opaque(args, keywords)
        if type(function).__module__.startswith("scipy.interpolate") and len(args) == 1:
            return Symbol(make(Call(function), node_of(args[0])))
        if package == "math" and self._scope.catches:
            raise_as_math_does(self._name, args[0])
        decisions = len(path.taken)
        try:
            followed = SYMBOLIC.get((package, self._name)) or self._scope.rebound(function)
            return followed(*args, **keywords)
        except Unfollowable as refusal:
            if simulates or hidden or (refusal.names and refusal.names <= path.discrete):
                raise
            reason = refusal.reason
        except Exception as error:
            # After a branch, the fault may be one that the user raises on purpose.
            if simulates or hidden or len(path.taken) > decisions:
                raise
            reason = path.refusal.reason if path.refusal else f"{type(error).__name__}: {error}"
        self._scope.opaque[self._key] = reason
        raise Retrace

    def _made(self, result: Any) -> Any:
        """A plain result, which may be a table or a function that symbols will meet."""
        if isinstance(result, Indexable):
            result = np.asarray(result)
        is_data = isinstance(result, Symbol | _Helper | list | tuple | dict)
        return result if is_data else self._scope.translated(result)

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
