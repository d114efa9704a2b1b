"""Running kernels, which release the GIL, on every core."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from bayesdyad import limits
from bayesdyad._interrupts import follow, interruptible, stop_if_interrupted

_worker = threading.local()


@cache
def _count_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the container's CPU quota allow."""
    from joblib import cpu_count  # Slow to import.

    return cpu_count()


def count_available_cores() -> int:
    cores = _count_cpus()
    return max(min(cores, limits.THREADS or cores), 1)


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Return a context in which BLAS starts no threads, as ours already fill the cores."""
    import scipy.linalg  # noqa: F401  (Its BLAS, which numba calls too, must be loaded to be found.)

    return _libraries().limit(limits=1, user_api="blas")


def map_in_parallel[T, R](function: Callable[[T], R], tasks: Iterable[T], max_threads: int | None = None) -> list[R]:
    """Return the results in order. A call from within a task runs in that task's thread."""
    tasks = list(tasks)
    threads = min(count_available_cores(), len(tasks), max_threads or len(tasks))

    def run(task: T) -> R:
        stop_if_interrupted()
        return function(task)

    def enlist(interrupted: threading.Event) -> None:
        _worker.busy = True
        follow(interrupted)

    if threads < 2 or getattr(_worker, "busy", False):
        return [run(task) for task in tasks]
    with (
        interruptible() as interrupted,
        one_blas_thread(),
        ThreadPoolExecutor(threads, initializer=enlist, initargs=(interrupted,)) as pool,
    ):
        context = contextvars.copy_context()  # It holds NumPy's error state.
        return list(pool.map(lambda task: context.copy().run(run, task), tasks))
