"""`solve`, `evaluate` and `frontier`, for either kind of problem."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar, cast, overload

from knightian import analysis, engine
from knightian.analysis import sequential as over_doubts
from knightian.model.problem import Problem
from knightian.sequential import verbs as over_time
from knightian.sequential.problem import Sequential

Once = TypeVar("Once", covariant=True)
Repeated = TypeVar("Repeated", covariant=True)


class Verb(Protocol[Once, Repeated]):
    @overload
    def __call__(self, problem: Problem, *arguments: Any, **settings: Any) -> Once: ...

    @overload
    def __call__(self, problem: Sequential, *arguments: Any, **settings: Any) -> Repeated: ...


def _either(once: Callable[..., Once], repeated: Callable[..., Repeated]) -> Verb[Once, Repeated]:
    """A verb with the signature and the help of the one for a `Problem`."""

    @wraps(once, assigned=("__name__", "__doc__"))
    def verb(problem: Any, *arguments: Any, **settings: Any) -> Any:
        own = repeated if isinstance(problem, Sequential) else once
        return own(problem, *arguments, **settings)

    # Pickle finds a function by this name, as when it is sent to another process.
    verb.__qualname__ = once.__name__
    return cast(Verb[Once, Repeated], verb)


solve = _either(engine.solve, over_time.solve)
evaluate = _either(engine.evaluate, over_time.evaluate)
frontier = _either(analysis.frontier, over_doubts.frontier)
