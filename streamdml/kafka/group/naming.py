"""Partition names in the log, which a worker needs as it has a learner for each partition."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_partition_name = ContextVar("partition", default="")


def name_of(part: Any) -> str:
    return f"{part.topic}/{part.partition}"


@contextlib.contextmanager
def named_in_log(part: Any) -> Iterator[None]:
    """Put the partition's name before this thread's log lines, unless they name it already."""
    logging.getLogger("streamdml").addFilter(_add_name)  # It is added only once.
    token = _partition_name.set(name_of(part))
    try:
        yield
    finally:
        _partition_name.reset(token)


def _add_name(record: logging.LogRecord) -> bool:
    if (name := _partition_name.get()) and name not in record.getMessage():
        record.msg = f"{name}: {record.msg}"
    return True
