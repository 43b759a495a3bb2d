"""Dead letters: records that could not be used, each with its position and the reason."""

import logging
from pathlib import Path
from typing import Any

from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import Deliver, Outgoing
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.dead_letters import append, new_dead_letter, redact_files, redacted
from streamdml.stream.loop import Sink

_log = logging.getLogger("streamdml")

_MOST_WAITING_BYTES = 8 << 20
_LOGGED_AT_A_TIME = 5


class DeadLetters(Sink):
    """A queue of dead letters, which the next checkpoint delivers before it is written."""

    def __init__(self, cluster: Cluster, destination: str | Path) -> None:
        """Start empty. `destination` is a topic's name or a file's path."""
        self._cluster = cluster
        self._destination = destination
        self._waiting: list[tuple[bytes, bytes, float]] = []  # with its key and timestamp
        self._size = 0

    def __str__(self) -> str:
        return f"{'topic ' * isinstance(self._destination, str)}{self._destination}"

    def __len__(self) -> int:
        return len(self._waiting)

    def is_full(self) -> bool:
        return self._size > _MOST_WAITING_BYTES

    def add(self, record: Any, reason: str) -> None:
        position = f"{record.topic}/{record.partition}/{record.offset}"
        if len(self._waiting) < _LOGGED_AT_A_TIME:
            _log.warning("rejected %s: %s", position, reason)
        letter = new_dead_letter(record, reason)
        self._waiting.append((letter, position.encode(), record.timestamp))
        self._size += len(letter)

    def prepare(self) -> None:
        if isinstance(self._destination, str):
            self._cluster.ensure_topic(self._destination)

    def deliver(self, checkpoint: Checkpoint, through: Deliver | None = None) -> None:
        """Send the dead letters that wait. Then no file of them has one of someone forgotten."""
        to, erasures = self._destination, checkpoint.erasures
        letters = [Outgoing(redacted(each, erasures, at), key) for each, key, at in self._waiting]
        if isinstance(to, Path) and erasures.pending:
            redact_files(to, erasures)
        if letters and isinstance(to, Path):
            append(to, b"".join(b"%s\n" % each.value for each in letters))
        elif letters:
            (through or self._cluster.deliver)(str(to), letters)
        if len(self._waiting) > _LOGGED_AT_A_TIME:
            _log.warning("%s more were rejected", f"{len(self._waiting) - _LOGGED_AT_A_TIME:,}")
        self._waiting, self._size = [], 0
