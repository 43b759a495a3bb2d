"""The engine for search events."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from streamdml.errors import InputError
from streamdml.model.counts import Counts
from streamdml.search import FeedbackRanker
from streamdml.stream.engine import Polled, Source
from streamdml.stream.events import Click, Event, Impression, Item, Rating, encode_event, kind_of


class _Record(NamedTuple):
    """A click's Kafka record, made again when it is refused long after it was read."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes


class FeedbackEngine:
    """As `Engine`. A click that comes before its impression is counted once its fate is known."""

    def __init__(
        self, ranker: FeedbackRanker, on_reject: Callable[[Any, str], None], counts: Counts
    ) -> None:
        self._ranker, self._on_reject, self.counts = ranker, on_reject, counts
        self._reads_lines = True

    def run(self, source: Source) -> None:
        self._reads_lines = not isinstance(source, Polled)
        for position, record in source:
            try:
                if record is None and position.key is not None:
                    self._delete(position.key)
                else:
                    self.counts.events += self._learn(source.decode(record), position)
            except InputError as error:
                self._reject(position, str(error))
            self._reject_waiters()

    def finish(self, flush: bool) -> None:
        """No more events will come. Only `flush` can change the metric."""
        (self._ranker._flush if flush else self._ranker._join.refuse_clicks)()
        self._reject_waiters()

    def _learn(self, event: Event, position: Any) -> int:
        ranker = self._ranker
        origin = ["", 0, position] if self._reads_lines else [*position[:2], position.offset]
        lane = "" if self._reads_lines else f"{position.topic}/{position.partition}"
        match event:
            case Impression():
                said = event.query, event.results, event.clicked or (), event.id, event.time
                return ranker._impression(*said, event.weight, lane)
            case Click():
                return ranker._click(event.impression, event.position, event.time, lane, origin)
            case Rating():
                ranker.learn_rating(event.query, event.item, event.liked, w=event.weight)
            case Item(x=None):
                ranker.remove_items([event.id])
            case Item():
                ranker.add_items([event.id], [event.x])
            case _:
                raise InputError(
                    f"FeedbackRanker cannot learn from {kind_of(event)} events, only from items, "
                    "impressions, clicks and ratings"
                )
        return 1

    def _delete(self, key: bytes) -> None:
        """A tombstone's key is an item's id, as text."""
        id: str | int = key.decode(errors="replace")
        if id not in self._ranker._items:
            with contextlib.suppress(ValueError):
                id = int(id)
        self._ranker.remove_items([id])
        self.counts.events += 1

    def _reject_waiters(self) -> None:
        for click, reason in self._ranker._refusals():
            topic, partition, offset = click.origin or ("", 0, 0)
            fields = {"type": "click"} | click._asdict()
            del fields["origin"]
            record = _Record(topic, partition, offset, None, encode_event(fields))
            self._reject(offset if self._reads_lines else record, reason)

    def _reject(self, position: Any, reason: str) -> None:
        self.counts.rejected += 1
        self._on_reject(position, reason)
