"""Running warm-ups on all cores. Locks in numba's cache folder share them out."""

import logging
import threading
from collections.abc import Iterator, Sequence

from streamdml.base.model.protocol import Model
from streamdml.compiled.jit import cache_folder
from streamdml.compiled.waiting import claimed_if_free, in_parallel
from streamdml.stream.warm_up.runs import WARM_UPS

_done: set[str] = set()


def warm_ups_of(model: Model) -> list[str]:
    """Return the warm-ups that reach the loops which a model may run. A ranker has none."""
    names = {kind.__name__ for kind in type(model).__mro__}
    return [name for name in WARM_UPS if name.partition(":")[2] in names]


def compiling(warm_ups: Sequence[str]) -> Iterator[str]:
    """Make the loops of these warm-ups ready in this process, and yield each as that is done."""
    waiting = [name for name in warm_ups if name not in _done]
    yield from (name for name in warm_ups if name not in waiting)
    with in_parallel(waiting[1:]):
        for name in list(waiting):
            if run_if_free(name):
                waiting.remove(name)
                yield name
        for name in waiting:  # Each of their loops is now cached, or has a lock to wait for.
            _run(name)
            yield name


def run_if_free(name: str) -> bool:
    """Run a warm-up, unless another process is running it. Tell whether it was run."""
    with claimed_if_free(cache_folder(), name.replace(":", ".")) as is_free:
        if is_free:
            _run(name)
    return is_free


def _run(name: str) -> None:
    log, thread = logging.getLogger("streamdml"), threading.get_ident()

    def is_news(record: logging.LogRecord) -> bool:  # A warm-up's switches are not the user's.
        return record.thread != thread or record.levelno > logging.INFO

    log.addFilter(is_news)
    try:
        WARM_UPS[name]()
    finally:
        log.removeFilter(is_news)
    _done.add(name)
