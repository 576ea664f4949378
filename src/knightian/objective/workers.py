"""Runs a pass over a plan's blocks: here, on this machine's threads, or on a Dask cluster."""

import os
import sys
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial, reduce
from typing import Any, TypeVar

import numpy as np

from knightian.backend import Array, arithmetic, limit_new_blas, shared_settings
from knightian.integration.plan import Block, Plan
from knightian.memo import Slot
from knightian.objective import cluster
from knightian.objective.progress import Progress

Result = TypeVar("Result")

# Blocks are kept if they all fit in this many bytes. Otherwise each pass rebuilds them.
_KEPT_BYTES = 4 * 2**30
_QUIET_SECONDS = 2.0
# Beyond this many, threads wait on the interpreter's lock and on memory.
_MOST_THREADS = 16

_BLOCKS = Slot[int, Block]()
# For each Dask client, the futures of a plan and of its blocks.
_REMOTE = Slot[None, "weakref.WeakKeyDictionary[Any, dict[int | str, Any]]"]()


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(_cores())


def shared_out(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Like the built-in `map`, on this thread and the machine's others, for work that is brief."""
    if len(items) < 2:
        return list(map(function, items))
    results, waiting = dict[int, Result](), iter(range(len(items)))

    def work() -> None:
        for i in waiting:
            results[i] = function(items[i])

    pool = _threads(os.getpid())
    helpers = [pool.submit(_run, work) for _ in range(min(_cores(), len(items)) - 1)]
    work()
    for helper in helpers:
        # One that has not begun may be queued behind this very task.
        if not helper.cancel():
            helper.result()
    return [results[i] for i in range(len(items))]


def _run(function: Callable[..., Result], *arguments: Any) -> Result:
    with arithmetic():
        return function(*arguments)


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _same(value: Result) -> Result:
    return value


def hold(plan: Plan, block: Block) -> None:
    """Keep a block, so that no pass builds it again."""
    _BLOCKS.table(plan.memo)[block.number] = block


class Workers:
    def __init__(self, client: Any = None) -> None:
        if client is not None:
            cluster.check_client(client)
        self.client, self._has_worked = client, False
        # Raises if what a result rests on has changed since.
        self.guard: Callable[[], None] | None = None
        self._started, self._depth, self._done = 0.0, 0, 0
        self._bar: Any = None
        self.progress = Progress()

    @contextmanager
    def session(self) -> Iterator[None]:
        """The scope of one call: its arithmetic, and its progress bar if it runs long."""
        if not self._depth:
            self._started, self._done = time.monotonic(), 0
            # Results are worked out on demand, which may be after the cluster has closed.
            self.client = self.client if cluster.is_running(self.client) else None
        self._depth += 1
        try:
            with arithmetic(), shared_settings():
                if self._depth == 1 and self.guard is not None:
                    self.guard()
                yield
        finally:
            self._depth -= 1
            if not self._depth and self._bar is not None:
                self._bar.close()
                self._bar = None

    @contextmanager
    def watching(self, progress: Progress) -> Iterator[None]:
        """Within this, work raises `OutOfTime` once the time is up."""
        before, self.progress = self.progress, progress
        try:
            yield
        finally:
            self.progress = before

    def _tick(self) -> None:
        self.progress.check()
        limit_new_blas()
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif self._depth and time.monotonic() - self._started > _QUIET_SECONDS and _watched():
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="knightian", unit=" blocks", initial=self._done, leave=False)

    def _collect(self, results: Iterable[Result]) -> list[Result]:
        collected = []
        for result in results:
            collected.append(result)
            self._tick()
        return collected

    def _gather(self, futures: Sequence[Any], result: Callable[[Any], Any]) -> list[Any]:
        try:
            return self._collect(map(result, futures))
        except BaseException:
            with suppress(Exception):  # A cluster that is gone has nothing to cancel.
                for future in futures:
                    future.cancel()
            raise

    def _remote(self, future: Any) -> Any:
        found = cluster.result(self.client, future, self._has_worked)
        self._has_worked = True
        return found

    def map(
        self,
        threaded: Callable[[], bool],
        function: Callable[..., Result],
        *arguments: Iterable[Any],
    ) -> list[Result]:
        """Like the built-in, for the work of placing a plan's points."""
        calls = list(zip(*arguments, strict=True))
        if self.client is None or len(calls) == 1:
            return self._here([partial(function, *call) for call in calls], threaded)
        with cluster.connected(self.client):
            shared = self._send(function)
            futures = [self.client.submit(_run, shared, *call, pure=False) for call in calls]
            return self._gather(futures, self._remote)

    def _here(
        self, tasks: Sequence[Callable[[], Result]], threaded: Callable[[], bool] | bool
    ) -> list[Result]:
        """Only code that has been seen to run in batches is shared between threads. Anything else
        holds the interpreter's lock, and may have state of its own."""
        first = self._collect(map(_run, tasks[:1])) if callable(threaded) else []
        rest = tasks[len(first) :]
        if len(rest) < 2 or not (threaded() if callable(threaded) else threaded):
            return first + self._collect(map(_run, rest))
        pool = _threads(os.getpid())
        return first + self._gather([pool.submit(_run, task) for task in rest], Future.result)

    def _send(self, value: Any) -> Any:
        """A task and not scattered data, so that it outlives the worker that holds it."""
        return self.client.submit(_same, value, key=f"knightian-{uuid.uuid4().hex}")

    def total(
        self,
        plan: Plan,
        function: Callable[..., Array],
        *shared: Any,
        each: Callable[[slice], tuple[Any, ...]],
    ) -> Array:
        """The sum of what `over` gives."""
        return reduce(np.add, self.over(plan, function, *shared, each=each))

    def over(
        self,
        plan: Plan,
        function: Callable[..., Result],
        *shared: Any,
        each: Callable[[slice], tuple[Any, ...]] = lambda rows: (),
        only: Sequence[int] | None = None,
        parallel: bool | None = None,
    ) -> list[Result]:
        """`function(block, *shared, *each(block.rows))` for every block, or `only` these."""
        numbers = range(plan.count) if only is None else only
        if self.client is not None:
            with cluster.connected(self.client):
                futures = [
                    self.client.submit(
                        _run, function, block, *shared, *each(plan.rows(i)), pure=False
                    )
                    for i, block in zip(numbers, self._remote_blocks(plan, numbers), strict=True)
                ]
                return self._gather(futures, self._remote)

        def task(number: int) -> Result:
            return function(self._block(plan, number), *shared, *each(plan.rows(number)))

        if parallel is None and plan.recipe.problem.payoff.utility.tried:
            parallel = plan.recipe.batches
        tasks = [partial(task, number) for number in numbers]
        return self._here(tasks, (lambda: plan.recipe.batches) if parallel is None else parallel)

    def _block(self, plan: Plan, number: int) -> Block:
        block = _BLOCKS.table(plan.memo).get(number)
        if block is None:
            block = plan.block(number)
            if _fits(block, plan, _KEPT_BYTES):
                hold(plan, block)
        return block

    def _remote_blocks(self, plan: Plan, numbers: Sequence[int]) -> list[Any]:
        """Blocks are built on the workers from their seeds, and stay there while they fit."""
        client = self.client
        kept = _REMOTE.made(plan.memo, None, weakref.WeakKeyDictionary).setdefault(client, {})
        if not kept:
            kept["plan"] = self._send(plan)
        blocks = [
            kept.get(i) or client.submit(Plan.block, kept["plan"], i, pure=False) for i in numbers
        ]
        if "fits" not in kept and blocks:
            budget = _KEPT_BYTES // 4 * max(len(client.nthreads()), 1)
            kept["fits"] = client.submit(_fits, blocks[0], kept["plan"], budget, pure=False)
        if "fits" in kept and (self._remote(kept["fits"]) or plan.recipe.simulates):
            kept.update(zip(numbers, blocks, strict=True))
        return blocks


def _fits(block: Block, plan: Plan, budget: int) -> bool:
    arrays = [block.points.logp, *block.points.columns.values()]
    return sum(array.nbytes for array in arrays) * plan.count <= budget
