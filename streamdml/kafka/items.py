"""Following a compacted topic of items."""

import logging
import time

from streamdml.base.model.protocol import copy_of
from streamdml.kafka.plan import Plan
from streamdml.kafka.reader import TopicReader, read_through
from streamdml.stream.engine import Engine
from streamdml.stream.loop import Sink
from streamdml.stream.polled import Polled
from streamdml.stream.positions import TopicPosition

_log = logging.getLogger("streamdml")

_USUAL_RETENTION_MS = 86_400_000


class ItemKeeper(Sink):
    """What keeps a consumer's items in step with a topic. This one has no topic."""

    def prepare(self) -> None:
        """Get ready to read events, on each new connection."""

    def catch_up(self) -> None:
        """Read the topic's news, before some events are learned."""

    def close(self) -> None:
        """Drop its connection."""


class ItemTopic(ItemKeeper):
    """A reader of the plan's topic of items into an engine's model.

    Compaction makes gaps in it, and loses nothing by that. But it also removes tombstones in time,
    so a reader that was away for longer cannot tell which items were deleted.
    """

    def __init__(self, plan: Plan, engine: Engine, positions: dict[str, TopicPosition]) -> None:
        self._plan, self._cluster, self._topic = plan, plan.cluster, str(plan.items)
        self.engine, self._positions = engine, positions
        self._reader = TopicReader(plan.cluster, [self._topic], positions)
        self._retention: float | None = None

    def prepare(self) -> None:
        """Wait for the topic. Without it, every event that names an item would be refused."""
        self._plan.require([self._topic])

    def catch_up(self) -> None:
        """Read it to its end, as any other record may name an item."""
        began = time.time()
        if self._has_missed_tombstones(self._topic):
            self._read_anew(self._topic)
        for records in self._reader.to_the_end(self._plan.prepare):
            self.engine.run(Polled(records, self._plan.decoder))
        self._positions[self._topic].read_at = began

    def close(self) -> None:
        self._retention = None
        self._reader.close()

    def _has_missed_tombstones(self, topic: str) -> bool:
        if (position := self._positions.get(topic)) is None or position.read_at is None:
            return False
        if self._retention is None:
            settings = self._cluster.topic_settings(topic)
            self._retention = int(settings.get("delete.retention.ms", _USUAL_RETENTION_MS)) / 1000
        # A reader that is polling cannot miss one, however short the retention is.
        if time.time() - position.read_at < self._retention + self._reader.is_open * 60:
            return False
        layout = self._cluster.layouts([topic]).get(topic)
        return layout is not None and self._cluster.ends(topic, layout) != position.offsets

    def _read_anew(self, topic: str) -> None:
        """Replace the items by those that the topic still has before its position. None counts."""
        _log.warning(
            "tombstones in topic %s may have expired unread: reading the items anew", topic
        )
        model, known = self.engine.model, dict(enumerate(self._positions[topic].offsets))
        fresh = copy_of(model)
        fresh.item_store.clear()
        for records in read_through(self._cluster, topic, {}, self._plan.prepare):
            old = [each for each in records if each.offset < known.get(each.partition, 0)]
            Engine(fresh).run(Polled(old, self._plan.decoder))
        model.item_store.replace_with(fresh.item_store)
