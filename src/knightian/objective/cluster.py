"""What can go wrong with a Dask cluster, told in one way."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from knightian.errors import InputError, KnightianError

# While a result is awaited, the workers are counted this often.
_POLL_SECONDS = 1.0
# A nanny restarts a worker within this. One that has been asked for may wait in a batch queue.
_RESTART_SECONDS, _QUEUE_SECONDS = 10.0, 3600.0


def is_running(client: Any) -> bool:
    return getattr(client, "status", None) == "running"


def check_client(client: Any) -> None:
    kind: Any = getattr(sys.modules.get("distributed"), "Client", ())
    if not isinstance(client, kind):
        raise InputError(f"client must be a dask.distributed.Client, not {client!r}.")
    if client.asynchronous or not is_running(client):
        raise InputError("client must be a running Dask client, and not an asynchronous one.")


def _lost(what: str) -> KnightianError:
    return KnightianError(
        f"The Dask cluster has lost {what}, so the work cannot go on. Start it again, wait for it "
        "with client.wait_for_workers(1), and repeat the call; or leave out client."
    )


@contextmanager
def connected(client: Any) -> Iterator[None]:
    """Turns each way in which Dask tells of a loss into one error."""
    from distributed import KilledWorker
    from distributed.comm.core import CommClosedError

    try:
        yield
    except KnightianError:
        raise
    except KilledWorker as error:
        raise _lost("every worker that took up one task, perhaps for want of memory") from error
    except Exception as error:
        if is_running(client) and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise _lost("its scheduler") from error


def result(client: Any, future: Any, has_worked: bool) -> Any:
    """Dask itself would wait for ever for a worker."""
    alone_since = None
    while True:
        try:
            return future.result(timeout=_POLL_SECONDS)
        except TimeoutError:
            if future.status == "error":  # The task itself raised it.
                raise
        if not is_running(client):
            raise _lost("its scheduler")
        if client.nthreads():
            alone_since, has_worked = None, True
            continue
        alone_since = alone_since or time.monotonic()
        queued = not has_worked and getattr(client.cluster, "plan", None)
        if time.monotonic() - alone_since > (_QUEUE_SECONDS if queued else _RESTART_SECONDS):
            raise _lost("its last worker")
