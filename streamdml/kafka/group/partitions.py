"""A worker's assigned partitions: reading them, and learning from them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from streamdml.base.features import Features
from streamdml.base.metric import features_of
from streamdml.base.model.protocol import Model, blank_like, offer_features
from streamdml.errors import InputError
from streamdml.kafka.answers import Answers
from streamdml.kafka.cluster import Layout
from streamdml.kafka.dead_letters import DeadLetters
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.group.naming import named_in_log
from streamdml.kafka.group.records import GroupConfig
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.items import ItemTopic
from streamdml.kafka.plan import Plan
from streamdml.kafka.reader import UNREAD, TopicReader, made_anew
from streamdml.stream.checkpoint import Checkpoint, Rollback
from streamdml.stream.engine import Engine
from streamdml.stream.history import Request
from streamdml.stream.positions import NO_EPOCH, TopicPosition
from streamdml.stream.revisions import roll_back
from streamdml.stream.shard import Shard


@dataclass
class AssignedPartition:
    """A partition's shard, with the state of entry `serial` and what came after, up to `offset`."""

    shard: Shard
    dead_letters: DeadLetters
    answers: Answers
    serial: int = 0
    topic_id: str | None = None
    offset: int = UNREAD
    saved: tuple[str | None, int] = (None, UNREAD)
    epoch: int = NO_EPOCH

    def starting(self, config: GroupConfig | None, part: Any) -> Self:
        """Go to where the group starts this partition, if that is not its beginning."""
        start = config and config.start_of(part.topic)
        if start and part.partition < len(start.offsets):
            self.topic_id, self.offset = start.id, start.offsets[part.partition]
            self.epoch = start.epoch(part.partition)
        return self

    @property
    def is_unsaved(self) -> bool:
        has_moved = (self.topic_id, self.offset) != self.saved
        return self.offset != UNREAD and (has_moved or self.shard.must_be_saved)


class AssignedPartitions:
    """The partitions that Kafka has assigned to this worker, and one reader for them all."""

    def __init__(self, plan: Plan, state: StateTopic, template: Model) -> None:
        self._plan, self._state, self._template = plan, state, template
        self.partitions: dict[Any, AssignedPartition] = {}
        # The one copy of the items. Its counts are not reported: the partitions' owners count.
        self.items: ItemTopic | None = None
        self._item_features: Features | None = None
        self._reader = self._new_reader({})

    def usual_features(self) -> tuple[Features, int] | None:
        """Return the features that most events here have had, and how many events that is.

        Names that a metric leaves out may be one row's own, and are left out here too.
        """
        votes, found = Counter[int](), dict[int, Model]()
        for each in filter(None, [self.items, *(p.shard for p in self.partitions.values())]):
            engine = each.engine
            if (features := engine.model.known_features).width:
                form = 0 if features.named else features.width
                votes[form] += engine.counts.events
                found.setdefault(form, engine.model)
        return next(((_published(found[form]), n) for form, n in votes.most_common(1)), None)

    def roll_back(self, request: Request) -> bool:
        """Have each partition follow a rollback, once. Tell whether any has just done so."""
        shards = self.learning().items()
        due = [(p, s) for p, s in shards if s.checkpoint.rollback.token != request.token]
        for part, shard in due:
            if shard.checkpoint.counts.events:
                with named_in_log(part):
                    roll_back(shard.checkpoint, request)
            shard.checkpoint.rollback, shard.must_be_saved = Rollback(request.token), True
        return bool(due)

    def take_over(self, parts: list[Any]) -> None:
        """Restore each partition, unless nobody else has committed it since this worker did."""
        state, plan = self._state, self._plan
        state.settle(plan.group)
        layouts = plan.require(plan.all_topics)
        kept = {part: self.partitions.pop(part) for part in parts if part in self.partitions}
        if plan.joins_topics:
            self._require_alike(layouts, parts)
            self.partitions, kept = kept, {}  # One may be current while its partner is not.
        self.drop()
        is_settled = state.features is not None and state.features.width > 0
        for part in parts:
            serial = state.entries[part].serial if part in state.entries else 0
            is_current = part in kept and kept[part].serial == serial
            self.partitions[part] = kept[part] if is_current else self._restored(part)
            self.partitions[part].shard.backlog.clear()
            offer_features(self.partitions[part].shard.model, state.features)
            self.partitions[part].shard.engine.majority.is_closed = is_settled
        if plan.items is not None:
            self._lend_items(state.features)
        self._reader = self._new_reader(layouts)

    def _require_alike(self, layouts: dict[str, Layout], parts: list[Any]) -> None:
        if len(counts := {layout.partitions for layout in layouts.values()}) > 1:
            raise InputError(
                "in a group, a row and its label meet by their partitions' number, so the topics "
                f"need equally many partitions, not {' and '.join(map(str, sorted(counts)))}"
            )
        if any(self._home(part) not in parts for part in parts):
            raise Unavailable("the topics' partitions have changed since they were assigned")

    def _home(self, part: Any) -> Any:
        """Return the partition whose shard learns from this one."""
        return part._replace(topic=min(self._plan.topics)) if self._plan.joins_topics else part

    def _lend_items(self, features: Features | None) -> None:
        """Give all shards the items. Those are read again once the group has its features."""
        if self.items is None or features is not self._item_features:
            engine = Engine(blank_like(self._template, features))
            engine.majority.is_closed, self._item_features = features is not None, features
            self.items = ItemTopic(self._plan, engine, {})
        for shard in self.learning().values():
            shard.model.item_store.borrow(self.items.engine.model.item_store)

    def learn(self, *, with_labels: bool) -> bool:
        """Fetch and learn for a moment, and tell whether there was anything to learn from.

        Unless `with_labels`, a learner that has already had labels is paused.
        """
        shards = {part: self.partitions[self._home(part)].shard for part in self.partitions}
        paused = [part for part, shard in shards.items() if shard.backlog]
        records = self._reader.poll(None, self._prepare_for, paused)
        for record in records:
            shards[record[:2]].backlog.append(record)
        has_learned = False
        for part in self._reader.offsets:
            shard = shards[part]
            if (with_labels or not shard.checkpoint.counts.labeled) and self._home(part) == part:
                with named_in_log(part):
                    has_learned |= shard.learn()
        for part, offset in self._reader.offsets.items():
            each, shard = self.partitions[part], shards[part]
            each.offset, each.epoch = offset, self._reader.epoch(part)
            if record := next((r for r in shard.backlog if r[:2] == part), None):
                each.offset, each.epoch = record.offset, record.leader_epoch
            shard.must_be_saved |= each.is_unsaved
            if part.topic == self._plan.items:
                each.shard.model.item_store.clear()  # The topic has them, so its state need not.
        return has_learned

    @property
    def has_polled(self) -> bool:
        return self._reader.has_polled

    def _prepare_for(self, records: list[Any]) -> None:
        self._plan.prepare(records)
        if self.items is not None:
            self.items.catch_up()

    def lag(self) -> int:
        fetched = sum(len(each.shard.backlog) for each in self.partitions.values())
        return self._reader.lag() + fetched

    def learning(self) -> dict[Any, Shard]:
        """Return the shards that learn. Those of the topic of items only count."""
        parts = (p for p in self.partitions if p.topic != self._plan.items and self._home(p) == p)
        return {part: self.partitions[part].shard for part in parts}

    def behind(self) -> set[Any] | None:
        """Return the group's partitions that are not committed to their end. None if unknown."""
        ends, entries = self._reader.ends(), self._state.entries
        if ends is None:
            return None
        late = (p for p, end in ends.items() if end > (entries[p].offset if p in entries else 0))
        return set(map(self._home, late))

    def drop(self) -> None:
        """Discard all that was learned since the last commit."""
        self._reader.close()
        if self.items is not None:
            self.items.close()
        while self.partitions:
            self.partitions.popitem()[1].shard.model.close()

    def _restored(self, part: Any) -> AssignedPartition:
        state, dead_letters = self._state, self._plan.new_dead_letters()
        checkpoint = state.load(part) or Checkpoint(blank_like(self._template))
        checkpoint.take_options(self._template.settings())
        shard = Shard(checkpoint, dead_letters.add, self._plan.decoder, self._plan.dedupe)
        checkpoint.limit_waiting(*self._plan.waiting)
        shard.engine.on_answer = (answers := self._plan.new_answers()).add
        if (entry := state.entries.get(part)) is None:
            return AssignedPartition(shard, dead_letters, answers).starting(state.config, part)
        saved = entry.topic_id, entry.offset
        return AssignedPartition(
            shard, dead_letters, answers, entry.serial, *saved, saved, entry.epoch
        )

    def _new_reader(self, layouts: dict[str, Layout]) -> TopicReader:
        positions = {t: TopicPosition(id, [UNREAD] * count) for t, (id, count) in layouts.items()}
        for part, each in self.partitions.items():
            position = positions[part.topic]
            if each.topic_id not in (None, position.id):
                if part.topic != self._plan.items:
                    self._plan.face_gap(made_anew(part.topic))
                each.offset, each.epoch = UNREAD, NO_EPOCH
            each.topic_id = position.id
            position.move(part.partition, each.offset, each.epoch)
        cluster, own = self._plan.cluster, self.partitions
        reader = TopicReader(
            cluster, list(layouts), positions, self._on_gap, headers=False, only=own
        )
        reader.is_prompt = self._plan.predictions is not None
        reader.is_in_time_order = self._plan.joins_topics
        return reader

    def _on_gap(self, what: str, offsets: int, part: Any) -> None:
        if part is None:
            raise Unavailable(what)  # Taking over again deals with it.
        if part.topic != self._plan.items:
            self._plan.face_gap(what)
            self.partitions[part].shard.checkpoint.counts.lost += offsets


def _published(model: Model) -> Features:
    features = model.known_features
    if not features.named or not (metric := model.metric).events:
        return features
    return features.without(features.positions.keys() - features_of(metric).positions.keys())
