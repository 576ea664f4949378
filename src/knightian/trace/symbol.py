"""What the user's function gets in place of a number or an array. It records what is done to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from knightian.backend import Array
from knightian.trace import calls, library
from knightian.trace.arrays import Pick, gather, positions, written
from knightian.trace.graph import DTYPES, Node, constant, make
from knightian.trace.masks import Masked, unmasked

# More decisions than this on one path are a loop that runs until a random event.
_MOST_DECISIONS = 64
# A whole number that indexes a list is tried at this many values.
_MOST_POSITIONS = 16
# A longer list is data, and is not searched for symbols.
_LONGEST_LIST = 10_000
AS_TEXT = "it turns a variable into text"


class Unfollowable(BaseException):
    """The code needs the plain value of something that depends on these inputs.

    It is no `Exception`, so that the user's own `except` does not take it for a fault of theirs.
    """

    def __init__(self, reason: str, names: frozenset[str] = frozenset()) -> None:
        self.reason, self.names = reason, names


class TooManyPaths(Unfollowable):
    pass


@dataclass
class Path:
    """One run through the function. Beyond the `planned` answers, every `if` is taken.

    Attributes:
        example: one scenario, for calls whose result has a shape that only they know.
        discrete: the inputs that are whole numbers.
        refusal: kept as well as raised, because NumPy's indexing swallows exceptions.
        regions: how many statements, whose paths are joined where they end, are under way.
        shown: the inputs that were put into text, which only an error message may do.
    """

    planned: Mapping[Node, bool]
    example: Mapping[str, Array]
    discrete: frozenset[str]
    taken: dict[Node, bool] = field(default_factory=dict)
    draws: int = 0
    regions: int = 0
    shown: frozenset[str] = frozenset()
    refusal: Unfollowable | None = None

    def refuse(self, reason: str, names: frozenset[str] = frozenset()) -> NoReturn:
        self.refusal = Unfollowable(reason, names)
        raise self.refusal

    def decide(self, condition: Node) -> bool:
        if condition.op == calls.NOT and condition.args[0].kind == "b":
            return not self.decide(condition.args[0])
        if condition not in self.taken:
            if len(self.taken) >= _MOST_DECISIONS:
                self.refusal = TooManyPaths("it takes too many branches", condition.inputs)
                raise self.refusal
            self.taken[condition] = self.planned.get(condition, True)
        return self.taken[condition]


PATH: ContextVar[Path] = ContextVar("path")


class Symbol(NDArrayOperatorsMixin):
    """It has `labels` if it came from arithmetic with a pandas Series."""

    __pandas_priority__ = 10_000

    def __init__(self, node: Node, labels: Any = None) -> None:
        self.node, self.labels = node, labels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def dtype(self) -> Any:
        return np.dtype(DTYPES[self.node.kind])

    @property
    def T(self) -> Any:
        return self._rearranged(np.transpose)

    def _plain(self, reason: str) -> Any:
        if self.node.value is None:
            PATH.get().refuse(reason, self.node.inputs)
        return self.node.value[()]

    def __bool__(self) -> bool:
        if self.node.value is not None:
            return bool(self.node.value)
        if self.size != 1:
            raise ValueError("The truth value of an array with more than one element is ambiguous")
        return PATH.get().decide(calls.truth(gather(self.node, 0)))

    def __index__(self) -> int:
        node = self.node
        if node.kind == "b":
            return int(bool(self))
        if node.kind != "i" or node.shape:
            raise TypeError("only a whole number can be an index")
        if node.value is None and not node.inputs <= PATH.get().discrete:
            for position in range(_MOST_POSITIONS):
                if self == position:
                    return position
            raise IndexError("the position is beyond those that were tried")
        return int(self._plain("it uses a variable as a position or a count"))

    def __int__(self) -> int:
        return int(self._plain("it turns a variable into a plain number"))

    def __float__(self) -> float:
        return float(self._plain("it passes a variable to code that takes only plain numbers"))

    def __hash__(self) -> int:
        return hash(
            bool(self) if self.node.kind == "b" else self._plain("it uses a number as a key")
        )

    def __format__(self, form: str) -> str:
        path = PATH.get()
        if self.node.inputs <= path.discrete:
            return format(self._plain(AS_TEXT), form)
        path.shown |= self.node.inputs
        return "…"

    def __str__(self) -> str:
        return format(self)

    def __round__(self, digits: int | None = None) -> Any:
        rounded = Symbol(calls.rounded(self.node, digits or 0))
        return rounded.astype(int) if digits is None else rounded

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a number has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator["Symbol"]:
        return iter([self[i] for i in range(len(self))])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """An array of objects, on which much of NumPy and pandas still works."""
        if self.node.value is not None or dtype not in (None, object):
            return np.array(self._plain("it passes a variable to compiled code"), dtype)
        elements = np.empty(self.size, object)
        for i in range(self.size):
            elements[i] = Symbol(gather(self.node, i))
        return elements.reshape(self.shape)

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "loc", "iloc", "to_numpy") and self.labels is not None:
            own = Symbol(self.node, self.labels if name == "loc" else None)
            return (lambda: own) if name == "to_numpy" else own
        # On an array of objects, np.exp calls each one's `exp`.
        function = vars(np).get(name)
        if name in library.METHODS or isinstance(function, np.ufunc):
            return lambda *args, **keywords: function(self, *args, **keywords)  # type: ignore[misc]
        raise AttributeError(name)

    def _rearranged(self, function: Callable[[Array], Array]) -> "Symbol":
        return Symbol(gather(self.node, function(positions(self.node))))

    def reshape(self, *shape: Any) -> "Symbol":
        return self._rearranged(lambda places: places.reshape(*shape))

    def sort(self) -> None:
        self.node = library.FUNCTIONS["sort"](self.node)

    def partition(self, kth: Any) -> None:
        self.sort()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def flatten(self) -> "Symbol":
        return self.reshape(-1)

    def item(self) -> "Symbol":
        return self.reshape(())

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self

    def astype(self, kind: Any, copy: bool = True) -> "Symbol":
        return Symbol(calls.converted(self.node, kind))

    def _is_mask(self, index: Any) -> bool:
        varies = isinstance(index, Symbol) and index.node.value is None
        return varies and index.node.kind == "b" and index.shape == self.shape

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) and self.labels is not None:
            index = self.labels.get_loc(index)
        if self._is_mask(index):
            return Masked(Symbol(self.node), Symbol(index.node))
        parts = plain(index if isinstance(index, tuple) else (index,))
        if not is_symbolic(parts):
            return self._rearranged(lambda places: places[parts])
        axes = [i for i, part in enumerate(parts) if is_symbolic(part)]
        indices = [node_of(parts[i]) for i in axes]
        if any(index.kind == "b" and index.shape for index in indices):
            PATH.get().refuse("it selects a number of elements that varies")
        table = self.node
        if len(axes) < len(parts):
            kept = tuple(slice(None) if i in axes else part for i, part in enumerate(parts))
            axes = [sum(isinstance(part, slice) for part in kept[:i]) for i in axes]
            front = range(len(axes))
            table = gather(table, np.moveaxis(positions(table)[kept], axes, front))
        return Symbol(make(Pick(), table, *(calls.converted(index, int) for index in indices)))

    def __setitem__(self, index: Any, value: Any) -> None:
        masked = self._is_mask(index)
        new = node_of(unmasked(value, index) if masked else value)
        new, index = calls.converted(new, self.dtype), plain(index)
        if masked:
            self.node = calls.where(index.node, new, self.node)
        elif (
            isinstance(index, Symbol) and not index.shape and index.dtype == int and self.ndim == 1
        ):
            self.node = calls.where(
                node_of(np.arange(self.size) == index % self.size), new, self.node
            )
        elif is_symbolic(index):
            PATH.get().refuse("it writes to a position that varies", node_of(index).inputs)
        else:
            self.node = written(self.node, index, new)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(x, Masked) for x in inputs):
            return NotImplemented
        (target,) = keywords.pop("out", (None,))
        if any(isinstance(x, str | None) for x in inputs) and "equal" in ufunc.__name__:
            return ufunc is np.not_equal
        if method == "__call__" and ufunc.nout == 1 and keywords.keys() <= {"where"}:
            result = calls.elementwise(ufunc, *map(node_of, inputs))
            if keywords:
                result = calls.where(node_of(keywords["where"]), result, node_of(target))
        else:
            result = _followed(f"{ufunc.__name__}.{method}", ufunc, inputs, keywords)
        # `x += y` arrives with out=x. On a number that only rebinds the name.
        if isinstance(target, Symbol) and target.shape:
            target.node = result
            return target
        return Symbol(result, _labels(inputs) if len(result.shape) == 1 else None)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, keywords: dict[str, Any]
    ) -> Any:
        if not is_symbolic(own := plain((args, keywords))):
            # It stays a symbol, so that others can be written into it.
            result = function(*own[0], **own[1])
            return Symbol(constant(result)) if isinstance(result, np.ndarray) else result
        if function.__name__ in library.BY_ELEMENT:
            result = function(*converted(args, Symbol, np.asarray), **keywords)
            return converted(result, np.ndarray, lambda array: Symbol(node_of(array)))
        result = _followed(function.__name__, function, args, keywords)
        return Symbol(result) if isinstance(result, Node) else result


def _labels(operands: Sequence[Any]) -> Any:
    found = [x.index if hasattr(type(x), "iloc") else getattr(x, "labels", None) for x in operands]
    return next((labels for labels in found if labels is not None), None)


def _followed(name: str, function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """A NumPy function by its entry in `calls`, which takes nodes in place of symbols."""
    args, keywords = converted((args, keywords), Symbol, lambda symbol: symbol.node)
    try:
        if name in library.REARRANGING:
            return calls.rearranged(function, *args, **keywords)
        return library.FUNCTIONS[name](*args, **keywords)
    except (KeyError, TypeError, NotImplementedError):
        PATH.get().refuse(f"it calls np.{name} in a way that cannot be followed")


def converted(value: Any, kind: Any, convert: Callable[[Any], Any]) -> Any:
    """The value, with whatever is of this kind converted, within any lists, tuples and mappings."""
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, np.ndarray) and is_symbolic(value):
        value = value.tolist()
        return converted(value, kind, convert)
    if type(value) in (list, tuple) and len(value) < _LONGEST_LIST:
        return type(value)([converted(item, kind, convert) for item in value])
    if type(value) is dict:
        return {key: converted(item, kind, convert) for key, item in value.items()}
    return value


def plain(value: Any) -> Any:
    """The value, with each symbol that is only a constant as the array that it is."""
    return converted(value, Symbol, lambda s: s if s.node.value is None else s.node.value[()])


@dataclass(frozen=True)
class Batch:
    """A result in many scenarios: `array` has their axes in front."""

    array: Array


def is_symbolic(value: Any) -> bool:
    """Whether a value, or anything within it, stands for many scenarios."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.size < _LONGEST_LIST and is_symbolic([*value.flat])
    if isinstance(value, list | tuple):
        return len(value) < _LONGEST_LIST and any(map(is_symbolic, value))
    if isinstance(value, dict):
        return any(map(is_symbolic, value.values()))
    return isinstance(value, Symbol | Node | Batch | Masked)


def node_of(value: Any) -> Node:
    """A symbol, a number or an array, or nested lists of them, as one node."""
    if isinstance(value, Symbol):
        return value.node
    if isinstance(value, list | tuple) or (array := np.asarray(value)).dtype == object:
        given = value if isinstance(value, list | tuple) else array
        return calls.as_node(converted(given, Symbol, lambda symbol: symbol.node))
    return constant(array)
