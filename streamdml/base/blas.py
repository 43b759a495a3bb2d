"""The threads of the BLAS libraries that NumPy and SciPy bring."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_LARGE = 1024**2  # cells of a matrix, from which more threads pay


@functools.cache
def libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_thread(cells: int) -> Iterator[None]:
    """Keep BLAS to one thread for work on a matrix of so many cells, unless that is large.

    After a product its other threads spin for a while, so a small one every few hundred rows would
    keep every core busy. Only who lowers the count restores it, so threads need no lock.
    """
    counts = [(each, each.num_threads) for each in libraries().lib_controllers if cells < _LARGE]
    lowered = [(library, count) for library, count in counts if count > 1]
    try:
        for library, _ in lowered:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in lowered:
            library.set_num_threads(count)
