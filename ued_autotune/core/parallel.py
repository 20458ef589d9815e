"""Running numbered jobs on this machine's cores, or on a dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from ued_autotune.core.errors import InputError, UedError

type Progress = Callable[[str, int, int], None]  # what, how many are done, of how many
_CLUSTER_JOBS_AHEAD = 256


def no_progress(what: str, done: int, total: int) -> None:
    """The progress callback that shows nothing."""


def run_jobs[Job, Result](
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Results in the jobs' order. Few jobs are in flight, so memory does not grow with them."""
    workers = _checked(workers)
    if workers == 1 and not scheduler:
        yield from run_in_threads(work, jobs, 1)
        return
    with _cluster(scheduler) if scheduler else _pool(workers) as executor:
        ahead = _CLUSTER_JOBS_AHEAD if scheduler else 4 * workers
        yield from Executor.map(executor, work, jobs, buffersize=ahead)  # dask's own has no buffer


def run_in_threads[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None = None
) -> Iterator[Result]:
    """The same with no processes to start, for work that spends its time in kernels."""
    workers = _checked(workers)
    with threadpool_limits(1):
        if workers == 1:
            yield from map(work, jobs)
            return
        with ThreadPoolExecutor(workers) as executor:
            yield from executor.map(work, jobs, buffersize=2 * workers)


def _checked(workers: int | None) -> int:
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError("workers must be from 1 to 1024")
    return workers or os.process_cpu_count() or 1


@contextmanager
def _pool(workers: int) -> Iterator[Executor]:
    # Spawned, because a forked child would inherit a broken Channel Access context.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BrokenExecutor:
        raise UedError(
            "a worker process died: it was killed, or the script that started it"
            ' lacks an `if __name__ == "__main__":` guard'
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _cluster(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs dask: install ued-autotune's `cluster` extra") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)
