"""Runs a piece of a function along each of its own paths, and joins them where it ends."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from knightian.trace import calls
from knightian.trace.graph import Node
from knightian.trace.symbol import PATH, Symbol, node_of

# One statement with more paths than this is no quicker to join than the whole function.
_MOST_PATHS = 64
_REASON = "its paths through its `if`s are too many, and cannot be joined"


class _Unset:
    """Stands for a name with no value, or with values that cannot be joined. It may not be used."""

    def _refuse(self, *args: Any) -> NoReturn:
        PATH.get().refuse(_REASON)

    __bool__ = __eq__ = __array__ = __format__ = _refuse


_UNSET = _Unset()


def _joined(condition: Node, yes: Any, no: Any) -> Any:
    if yes is no or (type(yes) is type(no) in (str, int, float, set) and yes == no):
        return yes
    if type(yes) is type(no) in (list, tuple) and len(yes) == len(no):
        return type(yes)(_joined(condition, a, b) for a, b in zip(yes, no, strict=True))
    if type(yes) is type(no) is dict and list(yes) == list(no):
        return {key: _joined(condition, yes[key], no[key]) for key in yes}
    if all(isinstance(x, Symbol | int | float | np.generic | np.ndarray) for x in (yes, no)):
        yes, no = node_of(yes), node_of(no)
        if yes.shape == no.shape and "O" not in (yes.kind, no.kind):
            return Symbol(calls.where(condition, yes, no))
    # Code can ask whether a value `is None`, and `_UNSET` would not see that.
    return PATH.get().refuse(_REASON) if yes is None or no is None else _UNSET


class Element:
    """Iterates once for each path through an expression, whose result goes to `is_last`."""

    def __init__(self) -> None:
        path = self._path = PATH.get()
        self._planned, self._depth = path.planned, len(path.taken)
        # The results of the branches that were taken, while the other side is followed.
        self._waiting: list[Any] = []
        self.value: Any = None
        self._done = False
        path.planned = {}
        path.regions += 1

    def __iter__(self) -> Iterator["Element"]:
        for _ in range(_MOST_PATHS):
            yield self
            if self._done:
                return
        self._path.refuse(_REASON)

    def is_last(self, result: Any) -> bool:
        """Whether every path has now been followed, and so `value` is ready."""
        path = self._path
        answers = [path.taken.popitem() for _ in range(len(path.taken) - self._depth)][::-1]
        while answers:
            condition, taken = answers.pop()
            if taken:
                self._waiting.append(result)
                path.planned = dict([*answers, (condition, False)])
                return False
            result = _joined(condition, self._waiting.pop(), result)
        self.value, self._done, path.planned = result, True, self._planned
        path.regions -= 1
        return True


def merged_call(function: Callable[..., Any], *args: Any) -> Any:
    (result,) = [own.value for own in Element() if own.is_last(function(*args))]
    return result


def _changeable(values: Sequence[Any], found: dict[int, Any]) -> dict[int, Any]:
    """The containers and arrays within these values, which a statement may write into."""
    for value in values:
        if id(value) in found:
            continue
        if type(value) in (list, dict, set) or (isinstance(value, Symbol) and value.shape):
            found[id(value)] = value
        if type(value) in (list, tuple, dict):
            _changeable([*value.values()] if type(value) is dict else value, found)
    return found


def _contents(holder: Any) -> Any:
    return Symbol(holder.node) if isinstance(holder, Symbol) else holder.copy()


def _restore(holder: Any, contents: Any) -> None:
    if contents is _UNSET:
        PATH.get().refuse(_REASON)
    if isinstance(holder, Symbol):
        holder.node = contents.node
    elif type(holder) is list:
        holder[:] = contents
    else:
        holder.clear()
        holder.update(contents)


def statement(
    assigned: Sequence[str],
    used: Sequence[str],
    outer: Mapping[str, Any],
) -> Iterator[tuple[Any, ...]]:
    """Whether it is done, and the values for the `assigned` names: as they were, before each path
    through the caller's statement, and at last joined."""
    frame = sys._getframe(1)

    def values(names: Sequence[str]) -> list[Any]:
        own = frame.f_locals
        return [own.get(name, outer.get(name, _UNSET)) for name in names]

    before, holders = values(assigned), _changeable(values(used), {}).values()
    start, region = [*map(_contents, holders)], Element()
    for _ in region:
        yield False, *before
        after = [*map(_contents, holders)]
        if region.is_last((values(assigned), after)):
            before, start = region.value
        for holder, contents, now in zip(holders, start, after, strict=True):
            if contents is not now:
                _restore(holder, contents)
    yield True, *before
