"""Run a stage's shards through Dask, in this process or on a cluster."""

import logging
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from .errors import UserError, blame
from .progress import log

Result = TypeVar("Result")


@dataclass(frozen=True)
class Runner:
    scheduler: str | None = None
    """The address of a `dask scheduler`; None for threads in this process."""
    threads: int = 1
    """How many shards this process works on at once."""

    def run(self, tasks: Sequence[Callable[[], Result]], on_result: Callable[[Result], None]) -> None:
        """Call `on_result` in this thread as each task finishes. The first failure is raised."""
        if self.scheduler:
            _run_on_cluster(self.scheduler, tasks, on_result)
        else:
            _run_locally(self.threads, tasks, on_result)


def _run_locally(threads: int, tasks: Sequence[Callable[[], Any]], on_result: Callable[[Any], None]) -> None:
    from dask import local, threaded
    from dask.callbacks import Callback

    graph: Any = {f"shard-{number:06d}": (task,) for number, task in enumerate(tasks)}
    with Callback(posttask=lambda _key, result, *_: on_result(result)):
        if threads == 1:  # stays in the main thread, where Ctrl-C acts at once
            local.get_sync(graph, list(graph))
        else:
            threaded.get(graph, list(graph), num_workers=threads)


def _run_on_cluster(address: str, tasks: Sequence[Callable[[], Any]], on_result: Callable[[Any], None]) -> None:
    from distributed import Client, KilledWorker, as_completed

    for name in ("distributed.client", "distributed.utils"):  # they log a lost scheduler with a traceback
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with blame(f"Cannot reach a Dask scheduler at {address}", "Start one with `dask scheduler`."):
        client: Any = Client(address, timeout="10s", set_as_default=False)
    with client:
        if not client.nthreads():
            log.info("Waiting for workers: start them with `dask worker %s`.", address)
        # The scheduler hands a dead worker's tasks to the others.
        futures = as_completed([client.submit(task, pure=False) for task in tasks], loop=client.loop)
        for future in futures:
            finished: Any = future
            try:
                on_result(finished.result())
            except KilledWorker as error:
                raise UserError(
                    "Several Dask workers died on one shard. See their logs; memory is the usual cause."
                ) from error
            except CancelledError as error:
                raise UserError(f"The Dask scheduler at {address} was lost. Finished shards are kept.") from error
            finished.release()  # else the loss of its worker would have it computed again


def worker_threads() -> int | None:
    """The threads that this Dask worker was given, if we are in one. Dask tells numerical libraries to use just 1."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker().state.nthreads
    return None


_model_lock = threading.Lock()


@lru_cache(maxsize=1)
def _load(loader: Callable[..., Any], *arguments: Hashable) -> Any:
    return loader(*arguments)


@contextmanager
def shared_model(loader: Callable[..., Result], *arguments: Hashable) -> Iterator[Result]:
    """A model that each process loads once. It uses the whole device, so one shard has it at a time."""
    with _model_lock:
        yield _load(loader, *arguments)
