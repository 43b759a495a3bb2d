"""The replicas' copy of the items, in a compacted topic that outlasts their events."""

import json
import logging
from collections.abc import Hashable
from typing import Any

from streamdml.base.model.events import Item
from streamdml.kafka.cluster import COMPACTED, Cluster
from streamdml.kafka.delivery import Outgoing
from streamdml.kafka.items import ItemKeeper
from streamdml.kafka.reader import read_through
from streamdml.kafka.settings import checked_topic
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from streamdml.stream.engine import Engine
from streamdml.stream.polled import Polled
from streamdml.stream.positions import TopicPosition

_log = logging.getLogger("streamdml")

# Its value counts the events, other than items, that a state had before it followed the topic.
_EARLIER = b"$earlier"
_AT_ONCE = 1000  # records


class CatalogueTopic(ItemKeeper):
    """A replica's writer of the topic `EVENTS-items`, which it reads only to make up for a gap.

    It has each item as the ranker took it, whoever sent that, and keeps a deletion as an event.
    A learner has no items, and uses the topic only to tell what history a new replica lacks.
    """

    def __init__(
        self, cluster: Cluster, events: str, checkpoint: Checkpoint, skip_lost: bool
    ) -> None:
        self._cluster, self._events, self._checkpoint = cluster, events, checkpoint
        self._topic, has_items = (
            checked_topic(f"{events}-items"),
            Item in checkpoint.model.traits.takes,
        )
        self._items: Any = checkpoint.model.item_store if has_items else ()
        self._changed: set[Hashable] = (
            checkpoint.model.item_store.track_changes() if has_items else set()
        )
        self._skip_lost = skip_lost
        if skip_lost:
            checkpoint.gap = ""

    def prepare(self) -> None:
        """Share items with the topic, if this state has never met it or has missed some events."""
        cluster, positions = self._cluster, self._checkpoint.topics
        cluster.ensure_topic(self._events)
        cluster.ensure_topic(self._topic, 1, [COMPACTED])
        layouts = cluster.layouts([self._events, self._topic])
        starts = cluster.starts(self._events, layouts[self._events])
        own, known = positions.get(self._events), positions.get(self._topic)
        if own is None:
            self._begin(TopicPosition(layouts[self._events].id, starts))
        elif (
            known is None
            or known.id != layouts[self._topic].id
            or any(0 <= at < start for at, start in zip(own.offsets, starts, strict=False))
        ):
            self._share(self._read())
        else:
            return
        self.deliver(self._checkpoint)
        positions[self._topic] = TopicPosition(layouts[self._topic].id, [])

    def deliver(self, checkpoint: Checkpoint) -> None:
        """Write the items that have changed."""
        ids = list(self._changed)
        for first in range(0, len(ids), _AT_ONCE):
            self._cluster.deliver(self._topic, map(self._record, ids[first : first + _AT_ONCE]))
        self._changed.clear()

    def _begin(self, start: TopicPosition) -> None:
        """Start to follow the events, and note what of their history this state cannot have."""
        checkpoint, records, gaps = self._checkpoint, self._read(), []
        if own := checkpoint.counts.events:
            earlier = b"%d" % max(own - len(self._items), 0)
            self._cluster.deliver(self._topic, [Outgoing(earlier, _EARLIER)])
        elif _EARLIER in records and (count := int(records[_EARLIER].value)):
            gaps.append(f"the {count:,} events that the first replica had before the topic")
        if lost := sum(start.offsets):
            gaps.append(f"the first {lost:,} records of topic {self._events}, which are gone")
        # The whole of one partition gives each item as it was then, and so the same ranker.
        if own or lost or _EARLIER in records or len(start.offsets) > 1:
            self._share(records)
        checkpoint.topics[self._events] = start
        checkpoint.counts.lost += lost
        if gaps:
            has = "has the items, but has" if len(self._items) else "has"
            gap = f"this replica {has} not learned {' or '.join(gaps)}"
            cure = "start it from a copy of another's folder, or accept that with --skip-lost"
            checkpoint.gap = "" if self._skip_lost else f"{gap}: {cure}"
            _log.warning("%s", checkpoint.gap or gap)

    def _read(self) -> dict[bytes, Any]:
        polls = read_through(self._cluster, self._topic, {})
        return {each.key: each for records in polls for each in records}

    def _share(self, records: dict[bytes, Any]) -> None:
        """Take the topic's items, and have it get those that only this state has."""
        records.pop(_EARLIER, None)
        engine = Engine(self._checkpoint.model)
        engine.majority.is_closed = True
        engine.run(Polled(list(records.values())))
        self._changed.clear()
        self._changed.update(id for id in self._items if _key(id) not in records)

    def _record(self, id: Hashable) -> Outgoing:
        x: Any = self._items.get(id)
        if x is not None and (features := self._checkpoint.model.known_features).named:
            x = dict(zip(features.names, x[features.order].tolist(), strict=True))
        return Outgoing(encode_event({"type": "item", "id": id, "x": x}), _key(id))


def _key(id: Hashable) -> bytes:
    return json.dumps(id).encode()
