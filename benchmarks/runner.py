"""Running benchmarks, each in a process of its own."""

import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.benchmark import Benchmark
from benchmarks.measures import in_new_process, rows_of
from benchmarks.page import Page


def run(benchmarks: list[Benchmark], folder: Path, page: Page) -> list[str]:
    """Run the timed ones alone, then the rest two at a time. Return the names that failed."""
    failed, writing, began = [], threading.Lock(), time.monotonic()

    def attempt(benchmark: Benchmark) -> None:
        start, outcome = time.monotonic(), "took"
        try:
            table = in_new_process(rows_of, benchmark.measure, folder)
            with writing:
                page.record(benchmark, table)
        except Exception:
            traceback.print_exc()
            failed.append(benchmark.name)
            outcome = "FAILED after"
        took, so_far = time.monotonic() - start, (time.monotonic() - began) / 60
        print(f"{so_far:5.1f} min  {benchmark.name} {outcome} {took:.0f} s", flush=True)

    untimed = [each for each in benchmarks if not each.is_timed]
    _work_off(attempt, [each for each in benchmarks if each.is_timed], at_once=1)
    _work_off(attempt, sorted(untimed, key=lambda each: -each.seconds), at_once=2)
    return failed


def _work_off(attempt: Callable[[Benchmark], None], queue: list[Benchmark], at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(attempt, queue))  # At Ctrl-C, this cancels those that have not started.
