"""NumPy or JAX: the little that array code needs in order to run on both."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

# NumPy's scalars pass under this name too, and so do JAX's arrays in code that runs on both.
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# An array, or one number that broadcasts against arrays.
Numbers: TypeAlias = Array | float
# One truth value, as a comparison or `any` gives it.
Truth: TypeAlias = Array | np.bool_ | bool
# Which rows to take: their indices, a mask, or a run of them.
Selection: TypeAlias = Array | slice
Path: TypeAlias = Literal["numpy", "compiled", "loop"]
# Stands for an array that was not worked out, or need not be sent.
EMPTY: Array = np.empty(0)
State = TypeVar("State")

_forced: list[Path] = []
# The comment in the pattern tells this filter from one of the user's.
_SCIPY = r"scipy\.(?#knightian)"


@contextmanager
def force(path: Path) -> Iterator[None]:
    """Take one execution path whatever the problem's size, in order to compare the paths."""
    _forced.append(path)
    try:
        yield
    finally:
        _forced.pop()


def forced() -> Path | None:
    """The path that `force` has asked for, if any."""
    return _forced[-1] if _forced else None


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    jax = sys.modules.get("jax")
    kind = getattr(jax, "Array", None)
    if jax is not None and kind is not None and any(isinstance(a, kind) for a in arrays):
        return jax.numpy
    return np


class _Thread(threading.local):
    # The outermost scope of `arithmetic`, while that is one which began without JAX.
    waiting: ExitStack | None = None


_thread = _Thread()


@contextmanager
def arithmetic() -> Iterator[None]:
    """Double precision, and silence about overflow in far tails, which callers check for.

    Both settings belong to the thread, so every task enters this again.
    """
    _caught_up_with_jax()
    enable = getattr(sys.modules.get("jax"), "enable_x64", None)
    if enable is not None or _thread.waiting is not None:
        with np.errstate(all="ignore"), nullcontext() if enable is None else enable(True):
            yield
        return
    with np.errstate(all="ignore"), ExitStack() as _thread.waiting:
        try:
            yield
        finally:
            _thread.waiting = None


def _caught_up_with_jax() -> bool:
    """Turn on double precision if JAX has been imported within `arithmetic`, and say if it has."""
    if _thread.waiting is None or not hasattr(sys.modules.get("jax"), "enable_x64"):
        return False
    scope, _thread.waiting = _thread.waiting, None
    scope.enter_context(sys.modules["jax"].enable_x64(True))
    return True


def precisely(function: Callable[..., State], *arguments: Any) -> State:
    """Call the user's code, and again if it was the first to import JAX."""
    result = function(*arguments)
    return function(*arguments) if _caught_up_with_jax() else result


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    """threadpoolctl lets the first thread that sets OpenBLAS's count own it for as long as that
    thread lives. So one that ends at once goes first, and this one only if that had no effect."""

    def change() -> None:
        for library, count in counts:
            if library.num_threads != count:
                library.set_num_threads(count)

    if any(library.num_threads != count for library, count in counts):
        brief = threading.Thread(target=change)
        brief.start()
        brief.join()
        change()


class _Process:
    """The settings that belong to the whole process, held from the first call's start to the last
    one's end. Only what was changed here is put back, so that another thread's changes stand."""

    def __init__(self) -> None:
        self.lock, self.callers = threading.Lock(), 0
        self.libraries: list[Any] = []
        # How many modules there were when the libraries were listed. An import may load another.
        self.modules = 0
        self.threads: dict[str, tuple[Any, int]] = {}

    def limit_blas(self) -> None:
        if self.modules != len(sys.modules):
            from threadpoolctl import ThreadpoolController

            self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            self.modules = len(sys.modules)
        new = [library for library in self.libraries if library.filepath not in self.threads]
        self.threads |= {library.filepath: (library, library.num_threads) for library in new}
        _set_threads([(library, 1) for library in new])

    def restore(self) -> None:
        _set_threads(list(self.threads.values()))
        self.threads.clear()
        for entry in list(warnings.filters):
            if getattr(entry[3], "pattern", None) == _SCIPY:
                cast(list[Any], warnings.filters).remove(entry)


_process = _Process()


@contextmanager
def shared_settings() -> Iterator[None]:
    """One thread for each matrix product, and no warnings from SciPy, until the last caller leaves.

    Blocks already keep the cores busy, and on thin products BLAS's own threads can cost 100 times
    the work whenever they have to wait for a core. SciPy warns of lost precision in far tails,
    where its results are checked anyway.
    """
    with _process.lock:
        _process.limit_blas()
        warnings.filterwarnings("ignore", module=_SCIPY)
        _process.callers += 1
    try:
        yield
    finally:
        with _process.lock:
            _process.callers -= 1
            if not _process.callers:
                _process.restore()


def limit_new_blas() -> None:
    """Within `shared_settings`, extend them to a BLAS that has been loaded since they began."""
    if _process.modules != len(sys.modules):
        with _process.lock:
            if _process.callers:
                _process.limit_blas()


def loop(
    xp: Any,
    unfinished: Callable[[State], Truth],
    step: Callable[[State], State],
    state: State,
) -> State:
    """A `while` loop that JAX can compile."""
    if xp is not np:
        from jax import lax

        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def when(xp: Any, condition: Truth, compute: Callable[[], State], otherwise: State) -> State:
    """An `if` that JAX can compile, to skip work that is seldom needed."""
    if xp is not np:
        from jax import lax

        chosen: State = lax.cond(condition, compute, lambda: otherwise)
        return chosen
    return compute() if condition else otherwise


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array on a 64-byte boundary, which JAX on a CPU uses without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
