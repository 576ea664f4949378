"""What traced code gets in place of the built-ins and library functions that refuse symbols."""

import builtins
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from knightian.trace import merging, regions
from knightian.trace.graph import constant
from knightian.trace.library import FUNCTIONS
from knightian.trace.masks import Masked
from knightian.trace.operations import special
from knightian.trace.symbol import Symbol, converted, is_symbolic, node_of, plain


class Indexable(np.ndarray[Any, Any]):
    """The user's array, which can also be indexed by a symbol."""

    def __getitem__(self, index: Any) -> Any:
        if is_symbolic(index):
            return Symbol(constant(self))[index]
        return super().__getitem__(index)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(Indexable)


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

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return Meta(real.__name__, (), {"dtype": np.dtype(real)})


def _extreme(real: Callable[..., Any], ufunc: np.ufunc, *args: Any, **keywords: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Symbol) and not keywords:
        return ufunc.reduce(args[0])
    items = list(args[0] if len(args) == 1 else args)
    if "key" in keywords or not _are_numbers(items):
        return real(items, **keywords)
    return reduce(ufunc, items)


def _are_numbers(items: list[Any]) -> bool:
    """Whether they are all numbers, some of them symbols."""
    numbers = all(isinstance(x, Symbol | int | float | np.number) for x in items)
    return numbers and is_symbolic(items)


def _sorted(values: Any, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(values)
    if key is not None or not _are_numbers(items):
        return sorted(items, key=key, reverse=reverse)
    return list(np.sort(Symbol(node_of(items))))[:: -1 if reverse else 1]


def _sum(values: Any, /, start: Any = 0) -> Any:
    whole = isinstance(values, Masked) or (isinstance(values, Symbol) and values.ndim == 1)
    return start + values.sum() if whole else sum(values, start)


def _truths(real: Callable[..., bool], ufunc: np.ufunc, values: Any) -> Any:
    """`any` or `all`, as one condition. A plain item that settles it still ends it early."""

    def conditions() -> Iterator[Any]:
        for value in values:
            yield value.astype(bool) if isinstance(value, Symbol) else bool(value)
            if not isinstance(value, Symbol) and bool(value) != real([]):
                return

    items = list(conditions())
    return reduce(ufunc, items) if is_symbolic(items) else real(items)


def vectorized(function: Callable[..., Any], *args: Any) -> Symbol:
    arrays = np.broadcast_arrays(*(np.asarray(Symbol(node_of(x))) for x in args))
    rows = zip(*(array.flat for array in arrays), strict=True)
    results = [merging.merged_call(function, *row) for row in rows]
    return Symbol(node_of(results)).reshape(arrays[0].shape)


def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    """The last condition that holds decides, and the result has the type of x."""
    x, conditions = Symbol(node_of(x)), Symbol(node_of(condlist))
    conditions = conditions if conditions.ndim > x.ndim else conditions[None]
    values = [f(x) if callable(f) else f for f in funclist]
    result = values.pop() if len(values) > len(conditions) else 0
    for condition, value in zip(conditions, values, strict=True):
        result = np.where(condition, value, result)
    return Symbol(node_of(result)).astype(x.dtype)


def _array(real: Callable[..., Any], value: Any, dtype: Any = None, **keywords: Any) -> Any:
    if not is_symbolic(value):
        return real(value, dtype, **keywords).view(Indexable)
    symbol = Symbol(node_of(value))
    return symbol if dtype is None else symbol.astype(dtype)


def _from_iterator(items: Any, dtype: Any, count: int = -1) -> Any:
    return _array(np.array, list(islice(items, None if count < 0 else count)), dtype)


def _filled(real: Callable[..., Any], *args: Any, **keywords: Any) -> Symbol:
    """A new array is a symbol, so that others can be written into it."""
    return Symbol(constant(real(*plain(args), **keywords)))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _array(np.array, np.broadcast_to(Symbol(node_of(fill_value)), shape), dtype)


def _by_name(name: str, *args: Any, **keywords: Any) -> Symbol:
    args = converted(args, Symbol, lambda symbol: symbol.node)
    return Symbol(FUNCTIONS[name](*args, **keywords))


BUILTINS = vars(builtins) | {
    "float": _number_type(float),
    "int": _number_type(int),
    "min": partial(_extreme, min, np.minimum),
    "max": partial(_extreme, max, np.maximum),
    "sorted": _sorted,
    "sum": _sum,
    "any": partial(_truths, any, np.logical_or),
    "all": partial(_truths, all, np.logical_and),
    "len": lambda value: value.size if isinstance(value, Masked) else len(value),
    regions.STATEMENT: merging.statement,
    regions.ELEMENT: merging.Element,
}
# NumPy's own types are conversions too.
NUMBER_TYPES: dict[type, type] = {real: _number_type(real) for real in (np.float64, np.int64)}
# What to call in place of a function. These always apply.
ALWAYS: dict[Any, Callable[..., Any]] = {
    **{real: partial(_array, real) for real in (np.array, np.asarray, np.asanyarray)},
    **{real: partial(_filled, real) for real in (np.zeros, np.ones)},
    np.empty: partial(_filled, np.zeros),
    np.full: _full,
    np.fromiter: _from_iterator,
}
_MATH_NAMES = {"atan": "arctan", "asinh": "arcsinh", "pow": "float_power"}
# fmt: off
_PLAIN_MATH = [
    "exp", "expm1", "exp2", "log1p", "log2", "log10", "sqrt", "cbrt", "fabs", "sin", "cos", "tan",
    "sinh", "cosh", "tanh", "copysign", "isnan", "isinf", "isfinite", "fmod",
]
# fmt: on
# These apply where an argument is a symbol. They are known by name, so that nothing is imported.
SYMBOLIC: dict[tuple[str, str], Callable[..., Any]] = {
    **{("math", name): getattr(np, name) for name in _PLAIN_MATH},
    **{("math", name): getattr(np, own) for name, own in _MATH_NAMES.items()},
    ("math", "log"): lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    ("math", "floor"): lambda x: np.floor(x).astype(int),
    ("math", "ceil"): lambda x: np.ceil(x).astype(int),
    ("math", "erf"): lambda x: special(np).erf(x),
    ("math", "erfc"): lambda x: special(np).erfc(x),
    ("math", "lgamma"): lambda x: special(np).gammaln(x),
    ("math", "gamma"): lambda x: special(np).gamma(x),
    ("math", "trunc"): lambda x: x.astype(int),
    ("math", "isclose"): lambda x, y, rel_tol=1e-9, abs_tol=0.0: (
        abs(x - y) <= np.maximum(rel_tol * np.maximum(abs(x), abs(y)), abs_tol)
    ),
    ("math", "hypot"): lambda *sides: np.sqrt(sum(x * x for x in sides)),
    ("math", "fsum"): _sum,
    ("statistics", "mean"): lambda x: _sum(x) / len(x),
    ("statistics", "fmean"): lambda x: _sum(x) / len(x),
    ("numpy", "piecewise"): _piecewise,
    ("numpy", "isscalar"): lambda x: isinstance(x, Symbol) and not x.shape,
    ("math", "prod"): math.prod,
    ("scipy", "logsumexp"): partial(_by_name, "logsumexp"),
    ("scipy", "softmax"): partial(_by_name, "softmax"),
    ("jax", "sigmoid"): lambda x: special(np).expit(x),
    ("jax", "softplus"): lambda x: np.logaddexp(0, x),
    ("jax", "relu"): lambda x: np.maximum(x, 0),
}
