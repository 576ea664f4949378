"""NumPy or JAX: the little that array code needs in order to run on both."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
Path: TypeAlias = Literal["numpy", "compiled", "loop"]
State = TypeVar("State")

_forced: list[Path] = []
_blas_limits: list[Any] = []
_blas_lock = threading.Lock()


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


@contextmanager
def arithmetic() -> Iterator[None]:
    """Double precision, and silence about overflow in far tails, which callers check for.

    Both settings belong to the thread, so every task enters this again.
    """
    enable = getattr(sys.modules.get("jax"), "enable_x64", None)
    with np.errstate(all="ignore"), nullcontext() if enable is None else enable(True):
        yield


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """One thread for each matrix product, until the last caller has left.

    Blocks already keep the cores busy, and on thin products BLAS's own threads can cost 100 times
    the work whenever they have to wait for a core.
    """
    with _blas_lock:
        _blas_limits.append(
            None if _blas_limits else _thread_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            if (first := _blas_limits.pop()) is not None:
                first.restore_original_limits()


def loop(
    xp: Any, unfinished: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """A `while` loop that JAX can compile."""
    if xp is not np:
        from jax import lax

        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def when(xp: Any, condition: Array, compute: Callable[[], State], otherwise: State) -> State:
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
