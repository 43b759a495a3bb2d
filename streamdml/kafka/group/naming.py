"""A worker has a learner for each partition, so its log must say which one speaks."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_speaker = ContextVar("partition", default="")


def name_of(part: Any) -> str:
    return f"{part.topic}/{part.partition}"


@contextlib.contextmanager
def named_in_log(part: Any) -> Iterator[None]:
    """Only this thread's lines are touched, and none that names the partition already."""
    logging.getLogger("streamdml").addFilter(_add_name)  # It is added only once.
    token = _speaker.set(name_of(part))
    try:
        yield
    finally:
        _speaker.reset(token)


def _add_name(record: logging.LogRecord) -> bool:
    if (name := _speaker.get()) and name not in record.getMessage():
        record.msg = f"{name}: {record.msg}"
    return True
