"""An array that hides its scenario axes, so that code for one scenario runs on many.

It holds a NumPy or a JAX array. Whatever it cannot follow raises, and the caller then loops.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from knightian.backend import Array, namespace
from knightian.model.shapes import Operand, Shape, after

# NumPy's integers wrap round and its True + True is True. Python's do neither.
_GROWING = {"multiply", "power", "square"}
_COUNTING = {"add", "subtract", "negative"}
_REDUCTIONS = {
    *("sum", "prod", "mean", "max", "min", "amax", "amin", "any", "all", "std", "var", "median"),
    *("argmax", "argmin", "cumsum", "cumprod", "count_nonzero"),
}
_ELEMENTWISE = {"where", "isclose", "nan_to_num", "zeros_like", "ones_like", "copy"}


class UnbatchableError(TypeError):
    """The code needs one scenario at a time."""


# Where code last asked for one value and the scenarios differed: those that are like the first.
fork: ContextVar[Array] = ContextVar("fork", default=None)
# A proof must not lean on a branch that happens to go one way at the action in hand.
_proving = ContextVar("proving", default=False)


@contextmanager
def proving() -> Iterator[None]:
    token = _proving.set(True)
    try:
        yield
    finally:
        _proving.reset(token)


class Batch(NDArrayOperatorsMixin):
    """`array` has `depth` leading scenario axes. `proof` is its shape in the action, if traced."""

    __pandas_priority__ = 10_000

    def __init__(self, array: Array, depth: int, proof: Shape | None = None) -> None:
        self.array, self.depth, self.proof = array, depth, proof
        # Set if this is a vector times a matrix, so that a quadratic form can be recognised.
        self.factors: tuple[Batch, Array] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[self.depth :])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> "Batch":
        axes = (*range(self.depth), *range(self.array.ndim - 1, self.depth - 1, -1))
        return self._rearranged(self.array.transpose(axes))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UnbatchableError

    def _settled(self, kinds: str) -> Any:
        """The one value that all the scenarios have. If they differ, the caller must split them."""
        if self.size != 1 or _proving.get() or self.array.dtype.kind not in kinds:
            raise UnbatchableError
        values = self.array.reshape(self.array.shape[: self.depth])
        alike = values == values.flat[0]
        if not alike.all():
            # Noted as well as raised, because NumPy's indexing swallows the exception.
            fork.set(alike)
            raise UnbatchableError
        return values.flat[0]

    def __bool__(self) -> bool:
        return bool(self._rearranged(self.array.astype(bool))._settled("b"))

    def __index__(self) -> int:
        return int(self._settled("iu"))

    def __int__(self) -> int:
        return int(self._settled("biu"))

    def __float__(self) -> float:
        return float(self._settled("biu"))

    __str__ = __format__ = _refuse

    def __len__(self) -> int:
        if not self.shape:
            raise UnbatchableError
        return self.shape[0]

    def __iter__(self) -> Iterator["Batch"]:
        return iter([self[i] for i in range(len(self))])

    def __getattr__(self, name: str) -> Any:
        # On an array of objects, np.exp calls each one's `exp`.
        elementwise = isinstance(vars(np).get(name), np.ufunc)
        if elementwise or name in _REDUCTIONS or name in {"dot", "clip", "round", "copy"}:
            return lambda *args, **keywords: getattr(np, name)(self, *args, **keywords)
        raise AttributeError(name)

    def __round__(self, digits: int = 0) -> "Batch":
        return _result("round", namespace(self.array).round(self.array, digits), [self])

    def _rearranged(self, array: Array) -> "Batch":
        return Batch(array, self.depth, self.proof)

    def reshape(self, *shape: Any) -> "Batch":
        inner = np.empty(self.shape, bool).reshape(*shape).shape
        return self._rearranged(self.array.reshape(self.array.shape[: self.depth] + inner))

    def ravel(self) -> "Batch":
        return self.reshape(-1)

    def astype(self, kind: Any) -> "Batch":
        name = "rearrange" if np.dtype(kind).kind == "f" else "astype"
        return _result(name, self.array.astype(kind), [self])

    def __getitem__(self, index: Any) -> "Batch":
        if isinstance(index, Batch):
            return _pick(self, index)
        # Indexing the positions raises where NumPy would; JAX would clamp in silence.
        positions = np.arange(self.size).reshape(self.shape)[index]
        if np.ndim(positions) == 0:
            positions = int(positions)
        return self._rearranged(self.ravel().array[..., positions])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        # `x += y` arrives with out=x. On a scalar that only rebinds the name.
        target = keywords.pop("out", (None,))[0]
        rebinding = target is None or (isinstance(target, Batch) and not target.shape)
        if method != "__call__" or keywords or not rebinding or ufunc.nout != 1:
            raise UnbatchableError
        name, inputs = ufunc.__name__, tuple(map(lift, inputs))
        if name == "matmul":
            return _matmul(*inputs)
        arrays = _aligned(inputs)
        kinds = {np.dtype(a.dtype).kind for a in arrays}
        scalar = not any(np.shape(x) if not isinstance(x, Batch) else x.shape for x in inputs)
        if (name in _GROWING and kinds <= set("iub") and kinds != {"b"}) or (
            name in _COUNTING and kinds == {"b"} and scalar
        ):
            arrays = [a * 1.0 for a in arrays]
        xp = namespace(*arrays)
        if xp is np:
            squaring = name == "multiply" and inputs[0] is inputs[1]
            return _result("square" if squaring else name, ufunc(*arrays), inputs)
        from jax.scipy import special

        function = getattr(xp, name, None) or getattr(special, name)
        # JAX turns a whole exponent into products only if it is a Python number.
        if name == "power" and isinstance(inputs[1], int):
            arrays[1] = inputs[1]
        return _result(name, function(*arrays), inputs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, keywords: dict[str, Any]
    ) -> Any:
        name = function.__name__
        if name in _REDUCTIONS:
            return _along(name, *args, **keywords)
        if name in _ELEMENTWISE and not keywords and (name != "where" or len(args) == 3):
            arrays = _aligned(args)
            return _result(name, getattr(namespace(*arrays), name)(*arrays), args)
        if name not in _FUNCTIONS:
            raise UnbatchableError
        return _FUNCTIONS[name](*args, **keywords)


def lift(value: Any) -> Any:
    """A `Batch` if the value is one or is a nested list that holds one, and otherwise itself.

    `np.array([x, y])` is such a list: NumPy makes an array of objects from scalar batches.
    """
    if isinstance(value, np.ndarray) and value.dtype == object and value.size < 10_000:
        return lift(value.tolist()) if any(isinstance(x, Batch) for x in value.flat) else value
    if isinstance(value, list | tuple):
        items = [lift(item) for item in value]
        if any(isinstance(item, Batch) for item in items):
            return _join("stack", items)
    return value


def spread(value: Any, depth: int) -> Array:
    """The array behind a value, with `depth` scenario axes in front."""
    value = lift(value)
    return value.array if isinstance(value, Batch) else _plain(value)[(None,) * depth]


def _plain(value: Any) -> Array:
    return value if namespace(value) is not np else np.asarray(value)


def _depth(operands: Sequence[Any]) -> int:
    return next(x.depth for x in operands if isinstance(x, Batch))


def _aligned(operands: Sequence[Any]) -> list[Array]:
    """The operands' arrays, with their own axes lined up from the right as NumPy would."""
    operands = [lift(x) for x in operands]
    depth = _depth(operands)
    arrays = [spread(x, depth) for x in operands]
    most = max(a.ndim for a in arrays)
    return [a.reshape(a.shape[:depth] + (1,) * (most - a.ndim) + a.shape[depth:]) for a in arrays]


def _result(operation: str, array: Array, operands: Sequence[Any]) -> Batch:
    operands = [lift(x) for x in operands]
    described = [
        Operand(x.proof, x.array, True) if isinstance(x, Batch) else Operand(None, _plain(x), False)
        for x in operands
    ]
    return Batch(array, _depth(operands), after(operation, described))


def _axis(x: Batch, axis: int, extra: int = 0) -> int:
    return x.depth + range(x.ndim + extra)[axis]


def _along(name: str, x: Batch, axis: int | None = None, **keywords: Any) -> Batch:
    if set(keywords) - {"ddof", "keepdims"} or (axis is None and "keepdims" in keywords):
        raise UnbatchableError
    if axis is None:
        x, axis = x.ravel(), 0
    xp = namespace(x.array)
    function = getattr(xp.linalg if name == "norm" else xp, name)
    return _result(name, function(x.array, axis=_axis(x, axis), **keywords), [x])


def _join(name: str, items: Sequence[Any], axis: int = 0) -> Batch:
    items = [lift(item) for item in items]
    depth = _depth(items)
    arrays = [spread(item, depth) for item in items]
    xp, scenarios = namespace(*arrays), np.broadcast_shapes(*(a.shape[:depth] for a in arrays))
    arrays = [xp.broadcast_to(a, scenarios + a.shape[depth:]) for a in arrays]
    axis = _axis(Batch(arrays[0], depth), axis, name == "stack")
    return _result("rearrange", getattr(xp, name)(arrays, axis=axis), items)


def _pick(x: Any, index: Batch) -> Batch:
    """x[index], where the index differs between scenarios."""
    table, places = spread(x, index.depth), index.array
    if index.shape or places.dtype == bool or not isinstance(places, np.ndarray):
        raise UnbatchableError
    whole, length = places.astype(np.intp), table.shape[index.depth]
    if (whole != places).any() or whole.max() >= length or whole.min() < -length:
        raise UnbatchableError
    whole = whole.reshape(whole.shape + (1,) * (table.ndim - whole.ndim))
    taken = namespace(table).take_along_axis(table, whole, axis=index.depth)
    return _result("where", taken.squeeze(index.depth), [index, x])


def _matmul(a: Any, b: Any) -> Batch:
    a, b = lift(a), lift(b)
    depth = _depth([a, b])
    left, right = spread(a, depth), spread(b, depth)
    ranks = left.ndim - depth, right.ndim - depth
    if not set(ranks) <= {1, 2} or left.shape[-1] != right.shape[depth]:
        raise UnbatchableError
    xp = namespace(left, right)
    # As operands of einsum, axes of length 1 would hide the matrix product from BLAS.
    axes = "abcd"[:depth]
    kept = ["".join(n for n, s in zip(axes, x.shape, strict=False) if s > 1) for x in (left, right)]
    squeezed = [
        x.reshape([s for s in x.shape[:depth] if s > 1] + list(x.shape[depth:])).astype(
            float, copy=False
        )
        for x in (left, right)
    ]
    rows, columns = "i" * (ranks[0] - 1), "k" * (ranks[1] - 1)
    out = "".join(n for n in axes if n in kept[0] + kept[1])
    formula = f"{kept[0]}{rows}j,{kept[1]}j{columns}->{out}{rows}{columns}"
    shared = set(kept[0]) & set(kept[1])
    array = xp.einsum(formula, *squeezed, optimize=xp is not np or not shared)
    scenarios = np.broadcast_shapes(left.shape[:depth], right.shape[:depth])
    array = array.reshape(scenarios + array.shape[len(out) :])
    product = _result(_product(a, b), array, [a, b])
    for vector, other, matrix in ((a, b, right), (b, a, left)):
        if isinstance(vector, Batch) and vector.proof and matrix.ndim - depth == 2:
            product.factors = None if getattr(other, "proof", None) else (vector, matrix)
    return product


def _product(a: Any, b: Any) -> str:
    """What to call a·b in a proof: "square" if it is x·x, or xᵀAx with A positive semidefinite."""
    for x, other in ((a, b), (b, a)):
        source, matrix = getattr(other, "factors", None) or (None, other)
        if source is x and matrix.shape[-1] == matrix.shape[-2] and matrix.size < 1e6:
            roots = np.linalg.eigvalsh(matrix + matrix.mT)
            if (roots >= -1e-12 * np.abs(roots).max()).all():
                return "square"
    return "square" if a is b and a.ndim < 2 else "multiply"


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    steps = [(np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)]
    return reduce(lambda y, step: y if step[1] is None else step[0](y, step[1]), steps, x)


def _look_up(name: str, x: Batch, call: Callable[[Any, Array], Array]) -> Batch:
    return _result(name, call(namespace(x.array), x.array), [x])


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "dot": _matmul,
    "inner": lambda a, b: _matmul(a, lift(b).T if isinstance(lift(b), Batch) else np.transpose(b)),
    "outer": lambda a, b: np.reshape(a, (-1, 1)) * np.ravel(b),
    "clip": _clip,
    "take": _pick,
    "round": lambda x, decimals=0: round(x, decimals),
    "sort": lambda x, axis=-1: _along("sort", x, axis),
    "diff": lambda x: _along("diff", x, -1),
    "norm": lambda x: _along("norm", x),
    "stack": lambda items, axis=0: _join("stack", items, axis),
    "concatenate": lambda items, axis=0: _join("concatenate", items, axis),
    "reshape": lambda x, shape: x.reshape(shape),
    "ravel": lambda x: x.ravel(),
    "transpose": lambda x: x.T,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.size,
    "interp": lambda x, knots, heights: _look_up(
        "interp", x, lambda xp, a: xp.interp(a, np.asarray(knots), np.asarray(heights))
    ),
    "digitize": lambda x, bins, right=False: _look_up(
        "digitize", x, lambda xp, a: xp.digitize(a, np.asarray(bins), right)
    ),
    "searchsorted": lambda edges, x, side="left": _look_up(
        "searchsorted", x, lambda xp, a: xp.searchsorted(np.asarray(edges), a, side=side)
    ),
}


class Generator:
    """A NumPy `Generator` that makes one draw for each scenario."""

    _METHODS = frozenset(
        {
            *("beta", "binomial", "chisquare", "exponential", "gamma", "geometric", "gumbel"),
            *("laplace", "logistic", "lognormal", "negative_binomial", "normal", "pareto"),
            *("poisson", "rayleigh", "standard_t", "triangular", "uniform", "wald", "weibull"),
            *("random", "standard_normal", "standard_exponential", "standard_gamma", "integers"),
        }
    )

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self._rng, self._count = rng, count

    def __getattr__(self, name: str) -> Callable[..., Batch]:
        if name not in self._METHODS:
            raise UnbatchableError
        method = getattr(self._rng, name)

        def draw(*args: Any, **keywords: Any) -> Batch:
            given = inspect.signature(method).bind(*args, **keywords).arguments
            size = given.pop("size", None)
            inner = () if size is None else tuple(np.atleast_1d(size))
            template = Batch(np.broadcast_to(0, (self._count, *inner)), 1)
            arrays = _aligned([template, *given.values()])
            shape = np.broadcast_shapes(*(a.shape for a in arrays))
            return Batch(method(**dict(zip(given, arrays[1:], strict=True)), size=shape), 1)

        return draw
