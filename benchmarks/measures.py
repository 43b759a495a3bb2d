"""What the benchmarks have in common."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar
from unittest import mock

# Each benchmark yields the rows of a table, its header first.
Table = Iterator[list[str]]
Result = TypeVar("Result")


def exact_baselines() -> AbstractContextManager[object]:
    """Have a run's baselines predict every row, and not only a sample."""
    return mock.patch("streamdml.online.core.sampled_rows", lambda events: 1)


def rows_of(measure: Callable[[Path], Table], folder: Path) -> list[list[str]]:
    return list(measure(folder))


def in_new_process(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def resident_megabytes(process: int | str = "self", *, peak: bool = False) -> float:
    """getrusage would not do for the peak: a new process inherits its parent's."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) / 1024


def processor_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
