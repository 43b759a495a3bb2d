"""Reading some topics from known positions, with no gap unnoticed."""

import contextlib
import logging
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import Any

from kafka import TopicPartition, errors

from streamdml.kafka.cluster import Cluster, Layout
from streamdml.kafka.errors import Unavailable, absent, attempting
from streamdml.kafka.internals import epoch_at_position, seek, skip_headers
from streamdml.kafka.time_order import TimeOrder
from streamdml.stream.positions import NO_EPOCH, TopicPosition
from streamdml.stream.records import ignore

_log = logging.getLogger("streamdml")

# Short ones first: a poll that just misses a fetch sleeps for its whole timeout, up to 100 ms.
_POLLS_MS = (1, 4, 20, 475)
_PAUSED_MS = 20
_ASK_MS = 10_000
_FEW = 1000  # unread records, which are not yet a backlog
UNREAD = -1  # As a position: wherever the partition starts.


class TopicReader:
    """A reader of all of some topics' partitions, or `only` some, outside any group's assignment.

    `positions` move as records are returned. `on_gap` is told what is gone, how many offsets that
    is, and from which partition, if known. If it returns, reading goes on after the gap. After an
    `Unavailable`, call `close` and then carry on.
    """

    is_prompt = False  # Someone waits for the answer to each record.
    is_in_time_order = False  # A backlog's partitions are read side by side.

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        positions: dict[str, TopicPosition],
        on_gap: Callable[[str, int, Any], None] = ignore,
        *,
        headers: bool = True,
        only: Collection[Any] | None = None,
    ) -> None:
        self._needs_headers, self._only = headers, only
        self._cluster = cluster
        self._topics = topics
        self._positions = positions
        self._on_gap = on_gap
        self._action = f"read {', '.join(topics)}"
        self._consumer: Any = None
        self._layouts: dict[str, Layout] = {}
        self._first_ends: dict[Any, int] = {}  # for the partitions that no fetch has come from
        self._order = TimeOrder()
        self.has_polled = False  # since it last connected

    @property
    def missing(self) -> list[str]:
        return [topic for topic in self._topics if topic not in self._layouts]

    @property
    def is_open(self) -> bool:
        return self._consumer is not None

    @property
    def offsets(self) -> dict[Any, int]:
        return {part: self._offset(part) for part in self._partitions(self._layouts)}

    def poll(
        self,
        most: int | None = None,
        first: Callable[[list[Any]], None] | None = None,
        paused: Collection[Any] = (),
    ) -> list[Any]:
        """Return the next records, or none after half a second. The first call only connects.

        With `most` at 0 it pauses the partitions for one short poll, which keeps the connections.
        `first` is called with the records. If it raises, no position moves. While some partitions
        are `paused` their records are waiting, so the others get less time.
        """
        with attempting(self._action):
            if self._consumer is None:
                self._open()
                return []
            if most == 0:
                self._idle()
                return []
            order, stopped = self._order, {*paused, *self._order.full()}
            self._consumer.resume(*self._consumer.paused().difference(stopped))
            self._consumer.pause(*stopped)
            waits = _POLLS_MS[:-1] if paused else _POLLS_MS
            polled = self._fetch(most, waits[:1] if order.held and not order.is_blocked else waits)
            # Records are fetched by the topic's name, so they count only if it is still the same.
            if polled is None or self._cluster.layouts(self._topics) != self._layouts:
                self.close()
                return []
            if not polled:
                self._pass_markers()
            order.add(polled)
            fetched = order.ready(self._behind() if self.is_in_time_order else set(), paused, most)
        if first is not None:
            first(fetched)
        for part, last in order.remove(fetched).items():
            self._move(part, last.offset + 1, last.leader_epoch)
        self.has_polled = True
        return fetched

    def epoch(self, part: Any) -> int:
        return self._positions[part.topic].epoch(part.partition)

    def to_the_end(self, first: Callable[[list[Any]], None] | None = None) -> Iterator[list[Any]]:
        """Yield all that the topics hold by now."""
        ends = None
        while not self.has_reached(ends := ends or self.ends()):
            if records := self.poll(None, first):
                yield records
            if self.missing:
                raise Unavailable(absent(self.missing))

    def ends(self) -> dict[Any, int] | None:
        """Return where all partitions end, or None before the first poll of a new layout."""
        if self._consumer is None:
            return None
        with attempting(self._action):
            return dict(self._consumer.end_offsets(every_partition(self._layouts), _ASK_MS))

    def has_reached(self, ends: dict[Any, int] | None) -> bool:
        offsets = self.offsets
        return ends is not None and all(offsets.get(part, end) >= end for part, end in ends.items())

    def lag(self) -> int:
        """Return how many offsets are unread, as of the last fetch."""
        if self._consumer is None:
            return 0
        return sum(
            max((self._consumer.highwater(part) or self._first_ends.get(part, 0)) - offset, 0)
            for part, offset in self.offsets.items()
        )

    def close(self) -> None:
        consumer, self._consumer, self.has_polled = self._consumer, None, False
        self._order = TimeOrder()
        if consumer is not None:
            consumer.close(timeout_ms=0)

    def _open(self) -> None:
        layouts = self._cluster.layouts(self._topics)
        consumer = self._consumer = self._cluster.new_consumer(
            auto_offset_reset="none",
            max_poll_records=2_000,
            # A trickle then comes four times a second, and not record by record.
            fetch_min_bytes=1 if self.is_prompt else 64 << 10,
            fetch_max_wait_ms=250,
        )
        if not self._needs_headers:
            skip_headers(consumer)
        partitions = self._partitions(layouts)
        consumer.assign(partitions)
        starts = consumer.beginning_offsets(partitions, _ASK_MS)
        ends = self._first_ends = consumer.end_offsets(partitions, _ASK_MS)
        for topic, layout in layouts.items():
            self._reconcile(topic, layout)
            for part in self._partitions({topic: layout}):
                self._keep_within(part, starts[part], ends[part])
                seek(consumer, part, self._offset(part), self.epoch(part))
        self._layouts = layouts

    def _reconcile(self, topic: str, layout: Layout) -> None:
        known = self._positions.get(topic)
        if known and known.id and layout.id and known.id != layout.id:
            self._on_gap(made_anew(topic), 0, None)
            known = None
        if known is None:
            self._positions[topic] = TopicPosition(layout.id, [UNREAD] * layout.partitions)
            return
        known.id = layout.id or known.id
        if (added := layout.partitions - len(known.offsets)) > 0:
            _log.info("topic %s now has %d partitions", topic, layout.partitions)
            known.offsets += [0] * added

    def _keep_within(self, part: Any, start: int, end: int) -> None:
        offset = self._offset(part)
        if offset == UNREAD:
            self._move(part, start)
        elif offset < start:
            self._on_gap(
                f"{start - offset:,} unread records of {_named(part)} were deleted, as by "
                f"retention (offsets {offset} to {start - 1})",
                start - offset,
                part,
            )
            self._move(part, start)
        elif offset > end:
            self._go_back(part, end)

    def _go_back(self, part: Any, end: int) -> None:
        self._on_gap(
            f"{_named(part)} was read up to offset {self._offset(part)}, but has been cut back "
            f"to {end if end < self._offset(part) else 'an unknown one'}: the brokers lost "
            "records, or the topic was made anew",
            0,
            part,
        )
        self._move(part, end)

    def _idle(self) -> None:
        partitions = self._partitions(self._layouts)
        self._consumer.pause(*partitions)
        try:
            self._consumer.poll(_PAUSED_MS)
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            self.close()  # Opening again finds out why.
        else:
            self._consumer.resume(*partitions)

    def _fetch(self, most: int | None, waits: Sequence[int]) -> dict[Any, list[Any]] | None:
        """Fetch records, or return None if a position is invalid. Opening again finds out why."""
        consumer = self._consumer
        most = most and min(most, consumer.config["max_poll_records"])
        try:
            return next(filter(None, (consumer.poll(ms, most) for ms in waits)), {})
        except errors.OffsetOutOfRangeError:
            return None
        except errors.LogTruncationError as error:
            if self._cluster.layouts(self._topics) == self._layouts:
                for part, end in error.divergent_offsets.items():
                    self._go_back(part, self._offset(part) if end is None else end.offset)
            return None

    def _behind(self) -> set[Any]:
        """Return the partitions with a backlog. A few records may be an open transaction's."""
        consumer = self._consumer
        return {
            part
            for part in self._partitions(self._layouts)
            if (consumer.position(part, timeout_ms=0) or 0)
            < max(self._first_ends[part], (consumer.highwater(part) or 0) - _FEW)
        }

    def _pass_markers(self) -> None:
        """Move past transaction markers, whose offsets hold no record and are not lag."""
        for part in set(self._partitions(self._layouts)).difference(self._order.held):
            if (position := self._consumer.position(part, timeout_ms=0) or 0) > self._offset(part):
                self._move(part, position, epoch_at_position(self._consumer, part))

    def _partitions(self, layouts: dict[str, Layout]) -> list[Any]:
        only = self._only
        return [part for part in every_partition(layouts) if only is None or part in only]

    def _offset(self, part: Any) -> int:
        offset: int = self._positions[part.topic].offsets[part.partition]
        return offset

    def _move(self, part: Any, offset: int, epoch: int = NO_EPOCH) -> None:
        self._positions[part.topic].move(part.partition, offset, epoch)


def read_through(
    cluster: Cluster,
    topic: str,
    positions: dict[str, TopicPosition],
    first: Callable[[list[Any]], None] | None = None,
) -> Generator[list[Any], None, None]:
    """Yield what a topic holds after these positions by now, on a connection of its own."""
    with contextlib.closing(TopicReader(cluster, [topic], positions)) as reader:
        yield from reader.to_the_end(first)


def made_anew(topic: str) -> str:
    return (
        f"topic {topic} was deleted and made anew: what was unread in the old one is gone, and "
        "the new one may repeat what was read"
    )


def every_partition(layouts: dict[str, Layout]) -> list[Any]:
    return [
        TopicPartition(topic, number)
        for topic, layout in layouts.items()
        for number in range(layout.partitions)
    ]


def _named(part: Any) -> str:
    return f"topic {part.topic}, partition {part.partition}"
