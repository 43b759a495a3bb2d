"""A worker's assigned partitions: reading them, and learning from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamdml.features import Features
from streamdml.kafka.cluster import Cluster, Layout
from streamdml.kafka.group.catalogue import SharedCatalogue
from streamdml.kafka.group.naming import named_in_log
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.letters import DeadLetters
from streamdml.kafka.plan import Plan
from streamdml.kafka.reader import UNREAD, TopicReader, made_anew
from streamdml.kafka.trouble import Unavailable
from streamdml.model.protocol import Model, blank_like, offer_features
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.positions import TopicPosition
from streamdml.stream.shard import Shard


@dataclass
class AssignedPartition:
    """A partition's shard, with the state of entry `serial` and what came after, up to `offset`."""

    shard: Shard
    letters: DeadLetters
    serial: int = 0
    topic_id: str | None = None
    offset: int = UNREAD
    saved: tuple[str | None, int] = (None, UNREAD)

    @property
    def is_unsaved(self) -> bool:
        has_moved = (self.topic_id, self.offset) != self.saved
        return self.offset != UNREAD and (has_moved or self.shard.must_be_saved)


class AssignedPartitions:
    """The partitions that Kafka has assigned to this worker, and one reader for them all."""

    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        state: StateTopic,
        template: Model,
        new_letters: Callable[[], DeadLetters],
    ) -> None:
        self._plan, self._cluster, self._state = plan, cluster, state
        self._template, self._new_letters = template, new_letters
        self.partitions: dict[Any, AssignedPartition] = {}
        self.catalogue = SharedCatalogue(cluster, plan.item_topics)
        self._reader = self._new_reader({})

    @property
    def features(self) -> Features | None:
        """The features of any model here that has some."""
        models = [*self.catalogue.models, *(each.shard.model for each in self.partitions.values())]
        return next((model.features for model in models if model.features.width), None)

    def take_over(self, parts: list[Any]) -> None:
        """Restore each partition, unless nobody else has committed it since this worker did."""
        state, plan = self._state, self._plan
        state.settle(plan.group)
        layouts = plan.require(self._cluster, [*plan.topics, *plan.item_topics])
        self.catalogue.prepare(self._template, state.features)
        kept = {part: self.partitions.pop(part) for part in parts if part in self.partitions}
        self.drop()
        for part in parts:
            serial = state.entries[part].serial if part in state.entries else 0
            is_current = part in kept and kept[part].serial == serial
            self.partitions[part] = kept[part] if is_current else self._restored(part)
            self.partitions[part].shard.backlog.clear()
            offer_features(self.partitions[part].shard.model, state.features)
        for shard in self.learning().values():
            self.catalogue.lend_to(shard.model)
        self._reader = self._new_reader(layouts)

    def learn(self, *, with_labels: bool) -> bool:
        """Fetch and learn for a moment, and tell whether there was anything to learn from.

        Unless `with_labels`, a learner that has already had labels is paused.
        """
        paused = [part for part, each in self.partitions.items() if each.shard.backlog]
        records = self._reader.poll(None, self.catalogue.catch_up, paused)
        for record in records:
            self.partitions[record[:2]].shard.backlog.append(record)
        has_learned = False
        for part, offset in self._reader.offsets.items():
            each = self.partitions[part]
            if with_labels or not each.shard.checkpoint.counts.labeled:
                with named_in_log(part):
                    has_learned |= each.shard.learn()
            each.offset = each.shard.backlog[0].offset if each.shard.backlog else offset
            if part.topic == self._plan.items:
                self.catalogue.empty(each.shard.model)
        return has_learned

    def lag(self) -> int:
        fetched = sum(len(each.shard.backlog) for each in self.partitions.values())
        return self._reader.lag() + fetched

    def learning(self) -> dict[Any, Shard]:
        """Return the shards that learn. Those of the topic of items only count."""
        items = self._plan.items
        return {part: each.shard for part, each in self.partitions.items() if part.topic != items}

    def behind(self) -> set[Any] | None:
        """Return the group's partitions that are not committed to their end. None if unknown."""
        ends, entries = self._reader.ends(), self._state.entries
        if ends is None:
            return None
        return {p for p, end in ends.items() if end > (entries[p].offset if p in entries else 0)}

    def drop(self) -> None:
        """Discard all that was learned since the last commit."""
        self._reader.close()
        self.catalogue.close()
        while self.partitions:
            self.partitions.popitem()[1].shard.model.close()

    def _restored(self, part: Any) -> AssignedPartition:
        state, letters = self._state, self._new_letters()
        checkpoint = state.load(part) or Checkpoint(blank_like(self._template))
        shard, entry = Shard(checkpoint, letters.add), state.entries.get(part)
        if entry is None:
            return AssignedPartition(shard, letters)
        saved = entry.topic_id, entry.offset
        return AssignedPartition(shard, letters, entry.serial, *saved, saved)

    def _new_reader(self, layouts: dict[str, Layout]) -> TopicReader:
        positions = {t: TopicPosition(id, [UNREAD] * count) for t, (id, count) in layouts.items()}
        for part, each in self.partitions.items():
            position = positions[part.topic]
            if each.topic_id not in (None, position.id):
                if part.topic != self._plan.items:
                    self._plan.face_gap(made_anew(part.topic))
                each.offset = UNREAD
            each.topic_id, position.offsets[part.partition] = position.id, each.offset
        return TopicReader(
            self._cluster,
            list(layouts),
            positions,
            self._on_gap,
            headers=False,
            only=self.partitions,
        )

    def _on_gap(self, what: str, offsets: int, part: Any) -> None:
        if part is None:
            raise Unavailable(what)  # Taking over again deals with it.
        if part.topic != self._plan.items:
            self._plan.face_gap(what)
            self.partitions[part].shard.checkpoint.counts.lost += offsets
