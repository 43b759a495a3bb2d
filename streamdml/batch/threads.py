"""Work on blocks of rows in several threads. BLAS alone would parallelise only the products."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from streamdml.base import blas
from streamdml.base.validation.values import Floats

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_ROWS = 1000  # for each thread
# Each thread has its own gradient, and with more threads, summing those costs what is gained.
_MOST_THREADS = 8

_workers: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("workers", default=None)


@contextlib.contextmanager
def in_place_of_blas(rows: int) -> Iterator[None]:
    """Take over as many threads as BLAS may use, so that the same settings limit both."""
    allowed = max((each.num_threads for each in blas.libraries().lib_controllers), default=1)
    count = min(allowed, rows // _LEAST_ROWS, _MOST_THREADS)
    if count < 2:
        yield
        return
    with blas.libraries().limit(limits=1), ThreadPoolExecutor(count, "streamdml-solver") as pool:
        token = _workers.set((pool, count))
        try:
            yield
        finally:
            _workers.reset(token)


def each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, computed in the thread pool if there is one.

    `work` must spend its time outside the GIL. Calls of `each` from within it run sequentially.
    """
    workers = _workers.get()
    return list(map(work, items) if workers is None else workers[0].map(work, items))


def in_parts(work: Callable[[slice], Result], rows: int, *, is_brief: bool = False) -> list[Result]:
    """Split the rows into one slice for each thread, and return `work`'s result for each slice.

    Work that `is_brief` runs in this thread, as it ends before another would have woken.
    """
    workers = _workers.get()
    if workers is None or is_brief:
        return [work(slice(0, rows))]
    bounds = [rows * part // workers[1] for part in range(workers[1] + 1)]
    return each(work, map(slice, bounds, bounds[1:]))


def summed(
    loss: Callable[..., tuple[float, Floats]], Z: Floats, *terms: Any
) -> tuple[float, Floats]:
    """Add up a compiled loss whose last two arguments are a range of rows."""
    (value, gradient), *others = in_parts(
        lambda rows: loss(Z, *terms, rows.start, rows.stop), len(Z)
    )
    for more, slopes in others:
        value += more
        gradient += slopes
    return value, gradient
