"""Dead letters: records that could not be used, each with its position and the reason."""

import base64
import json
import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Deliver, Outgoing, deliver
from streamdml.storage.disk import sync_folder

_log = logging.getLogger("streamdml")

# With every byte escaped, a letter still fits a broker's default limit of 1 MB.
_KEPT = {"key": 4 << 10, "value": 128 << 10}
_MOST_WAITING_BYTES = 8 << 20
_LOGGED_AT_A_TIME = 5
LARGEST_FILE = 64 << 20


class DeadLetters:
    """A queue of dead letters, which the next checkpoint delivers before it is written."""

    def __init__(self, cluster: Cluster, destination: str | Path) -> None:
        """Start empty. `destination` is a topic's name or a file's path."""
        self._cluster = cluster
        self._destination = destination
        self._waiting: list[Outgoing] = []
        self._size = 0

    def __str__(self) -> str:
        return f"{'topic ' * isinstance(self._destination, str)}{self._destination}"

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_full(self) -> bool:
        return self._size > _MOST_WAITING_BYTES

    def add(self, record: Any, reason: str) -> None:
        position = f"{record.topic}/{record.partition}/{record.offset}"
        if len(self._waiting) < _LOGGED_AT_A_TIME:
            _log.warning("rejected %s: %s", position, reason)
        letter = _letter(record, reason)
        self._waiting.append(Outgoing(letter, position.encode()))
        self._size += len(letter)

    def prepare(self) -> None:
        if isinstance(self._destination, str):
            self._cluster.ensure_topic(self._destination)

    def deliver(self, through: Deliver | None = None) -> None:
        if not self._waiting:
            return
        if isinstance(self._destination, str):
            (through or partial(deliver, self._cluster))(self._destination, self._waiting)
        else:
            _append(self._destination, b"".join(b"%s\n" % each.value for each in self._waiting))
        if len(self._waiting) > _LOGGED_AT_A_TIME:
            _log.warning("%s more were rejected", f"{len(self._waiting) - _LOGGED_AT_A_TIME:,}")
        self._waiting, self._size = [], 0


def _letter(record: Any, reason: str) -> bytes:
    letter = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    letter |= {"reason": reason[:1000], "size": len(record.value or b"")}
    for name, kept in _KEPT.items():
        data = getattr(record, name)
        try:
            letter[name] = None if data is None else data[:kept].decode()
        except UnicodeDecodeError:
            letter[f"{name}_base64"] = base64.b64encode(data[:kept]).decode()
    return json.dumps(letter).encode()


def _append(path: Path, lines: bytes) -> None:
    """Append to a file. It is opened each time, so it can be moved while the consumer runs."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
            path.write_bytes(lines)
            return
        if path.exists() and path.stat().st_size + len(lines) > LARGEST_FILE:
            full = path.resolve()
            _log.warning("%s is full, and becomes %s.1 in place of any before", full, full.name)
            full.replace(f"{full}.1")
        with path.open("a+b") as file:
            _drop_torn_letter(file)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(path.resolve().parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def _drop_torn_letter(file: Any) -> None:
    """Remove an incomplete letter from the end of the file.

    A crash or a full disk can cut a letter off. No checkpoint covers it, so it comes again.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read() in (b"", b"\n"):
        return
    file.seek(max(size - (1 << 20), 0))
    torn = file.read().rpartition(b"\n")[2]
    if b'{"topic": '.startswith(torn[:10]):
        file.truncate(size - len(torn))
    else:  # Someone else's text.
        file.write(b"\n")
