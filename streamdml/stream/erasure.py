"""Requests to forget, as they bear on files, and on records that are read after them."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from streamdml.base.model.events import Event, Forget, Impression, Label, Labeled, Predict
from streamdml.base.storage import typed

_MOST_REQUESTS = 500_000
_IN_TRANSIT_MS = 3_600_000  # A producer that retries writes a record some time after its stamp.
_QUOTED, _WORD = re.compile(r'"(?:[^"\\]|\\.)*"'), re.compile(r"[\w@.+-]+")


@dataclass
class Erasures:
    """Digests of the users and ids that were forgotten.

    Files may still hold the `pending` ones. Those of `requests` came from Kafka, each with its
    timestamp and partition, as another partition may have earlier records that are still unread.
    """

    pending: set[int] = field(default_factory=set)
    requests: dict[int, tuple[int, str]] = field(default_factory=dict)

    def to_json(self) -> list[Any]:
        return [sorted(self.pending), list(self.requests.items())]

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        pending, requests = typed(saved, tuple[set[int], list[tuple[int, tuple[int, str]]]])
        return cls(pending, dict(requests))

    def add(self, event: Forget, position: Any) -> None:
        for name in (event.id, event.user):
            if name is not None:
                self.pending.update(map(_digest, _parts(name)))
                if stamp := _stamp(position):
                    earlier = self.requests.pop(_digest(name), stamp)
                    self.requests[_digest(name)] = max(earlier, stamp)
        while len(self.requests) > _MOST_REQUESTS:
            del self.requests[next(iter(self.requests))]

    def covers(self, event: Event, position: Any) -> bool:
        """Tell whether a request that was read before this event was made after it."""
        if not (self.requests and isinstance(event, Impression | Labeled | Predict | Label)):
            return False
        request = self.requests.get(
            _digest(event.user if isinstance(event, Impression) else event.id)
        )
        stamp = _stamp(position)
        # Within one partition, the order of the records says which came first.
        return bool(request and stamp and stamp[0] <= request[0] and stamp[1] != request[1])

    def may_cover(self, text: str | None, timestamp: float) -> bool:
        """Tell whether a record may be of someone forgotten. It has no `text` if it is not that."""
        if not (self.pending or self.requests):
            return False
        if text is None:
            return bool(self.pending) or timestamp <= next(reversed(self.requests.values()))[0]
        return any(
            digest in self.pending or timestamp <= self.requests.get(digest, (-1,))[0]
            for digest in map(_digest, set(_names_in(text)))
        )

    def settle(self, read_up_to: float) -> None:
        """Drop requests, given the time before which every partition's records have been read."""
        limit = 1000 * read_up_to - _IN_TRANSIT_MS
        self.requests = {name: stamp for name, stamp in self.requests.items() if stamp[0] > limit}


def _stamp(position: Any) -> tuple[int, str] | None:
    topic, timestamp = getattr(position, "topic", ""), getattr(position, "timestamp", -1)
    return (timestamp, f"{topic}/{position.partition}") if topic else None


def _parts(name: Any) -> Iterable[Any]:
    return (each for part in name for each in _parts(part)) if type(name) is tuple else [name]


def _names_in(text: str) -> Iterator[Any]:
    """Yield what could be a name in a record, which need not be valid JSON."""
    yield from (words := _WORD.findall(text))
    for token in {*_QUOTED.findall(text), *words}:
        with contextlib.suppress(ValueError):
            yield json.loads(token)


def _digest(name: Any) -> int:
    name = int(name) if isinstance(name, float) and name.is_integer() else name
    return int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=8).digest())
