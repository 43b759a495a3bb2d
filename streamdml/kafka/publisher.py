"""Publishing a metric to a compacted topic."""

import logging
import time
from operator import itemgetter

from streamdml.base.metric import Metric
from streamdml.errors import StreamError
from streamdml.kafka.cluster import COMPACTED, LARGEST_RECORD, Cluster
from streamdml.kafka.delivery import Deliver
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.published import Revision, is_revision, revisions_in
from streamdml.kafka.reader import read_through
from streamdml.stream.positions import TopicPosition

_log = logging.getLogger("streamdml")

_FRAMING_BYTES = 1024
_CRASHED_SECONDS = 12  # A member that has crashed keeps its place in its group for less.
# A full metric outgrows Kafka's default of 1 MB at about 360 features. Managed services allow this.
_ROOM = {"max.message.bytes": str(8 << 20)}
# Only closed segments are compacted, and a new subscriber reads all that is left.
_TUNING = {
    "segment.bytes": str(128 << 20),
    "segment.ms": str(3_600_000),
    "min.cleanable.dirty.ratio": "0.1",
}


class Publisher:
    """The publisher of one model's metrics.

    A metric is staged, which numbers it, then checkpointed, and only then sent.
    """

    def __init__(self, cluster: Cluster, topic: str, name: str, group: str) -> None:
        self._cluster, self.topic, self.name, self._group = cluster, topic, name, group
        self._published = Revision(0, b"")
        self.staged: Revision | None = None
        self._offered = b""
        self._room = LARGEST_RECORD
        self._read: dict[str, TopicPosition] = {}
        self._warned = self._has_met_another = False

    @property
    def revision(self) -> int:
        return self._published.number

    @property
    def own(self) -> Revision | None:
        """The topic's newest revision, if it is the metric that was last staged."""
        return self._published if self._offered == self._published.data != b"" else None

    def last_origin(self) -> str | None:
        """Return the group and the state topic of the topic's newest revision, if it names them."""
        if self._cluster.layouts([self.topic]):
            self._published, self._read = Revision(0, b""), {}
            self._read_on()
        return self._published.origin

    def prepare(self) -> None:
        """Find the topic's highest revision, which may be above a new or outdated checkpoint's."""
        self._cluster.ensure_topic(
            self.topic, 1, [COMPACTED | _ROOM | _TUNING, COMPACTED | _ROOM, COMPACTED]
        )
        self._published, self.staged, self._read = Revision(0, b""), None, {}
        self._read_on()
        patient_until = time.monotonic() + _CRASHED_SECONDS
        while self._is_taken():
            if time.monotonic() > patient_until:
                raise self._taken()
            time.sleep(1)
        settings = self._cluster.topic_settings(self.topic, may_be_new=True)
        self._room = int(settings.get("max.message.bytes", LARGEST_RECORD))
        if settings.get("cleanup.policy", "compact") != "compact" and not self._warned:
            self._warned = True
            _log.warning(
                "topic %s should have cleanup.policy=compact, or retention can delete the "
                "newest metric",
                self.topic,
            )

    def check_topic(self) -> bool:
        """Check what others have done to the topic. Tell whether a metric must be staged again."""
        layout = self._cluster.layouts([self.topic]).get(self.topic)
        read = self._read[self.topic]
        if layout is None or layout.id != read.id:
            _log.warning("topic %s was deleted; publishing the metric again", self.topic)
            self.prepare()
            return True
        own = self._published
        if self._cluster.ends(self.topic, layout) != read.offsets:
            self._read_on()
        if self._published is own:
            return False
        if self._published.group != self._group:
            # Once may be a run that has ended. Twice, it is at work, even if we cannot see it.
            if self._has_met_another or self._is_taken():
                raise self._taken()
            self._has_met_another = True
            _log.warning("another consumer published revision %d of %r", self.revision, self.name)
        dropped, self.staged = self.staged, None
        return dropped is not None

    def stage(self, metric: Metric, last_revision: int) -> int:
        """Stage `metric`, and return the revision that it is, or will be, published as."""
        self._offered = metric.to_bytes() if metric.components.size or metric.words else b""
        data = self._offered or self._published.data
        if data == self._published.data:
            self.staged = None
        elif self.staged is None or data != self.staged.data:
            self.staged = Revision(
                max(last_revision, self._published.number) + 1, data, None, self._group
            )
        return max(last_revision, (self.staged or self._published).number)

    def send(self, transaction: Deliver | None = None, origin: str | None = None) -> None:
        """Send any staged metric. If the transaction then fails, `prepare` must be called again."""
        if self.staged is None:
            return
        self._make_room(len(self.staged.data) + _FRAMING_BYTES)
        through = transaction or self._cluster.deliver
        (place,) = through(self.topic, [self.staged.as_record(self.name, origin)])
        offsets = self._read[self.topic].offsets
        if offsets[place.partition : place.partition + 1] == [place.offset]:
            # No need to read it back, nor the marker that ends a transaction.
            offsets[place.partition] += 1 if transaction is None else 2
        self._published, self.staged = self.staged, None

    def _is_taken(self) -> bool:
        other = self._published.group
        return other is not None and other != self._group and self._cluster.has_members(other)

    def _taken(self) -> StreamError:
        other = f"group {self._published.group}" if self._published.group else "another consumer"
        return StreamError(
            f"{other} publishes {self.name!r} to topic {self.topic} too, and subscribers would get "
            "the two metrics in turn: stop one, or give each its own --name"
        )

    def _make_room(self, size: int) -> None:
        if size > LARGEST_RECORD:
            raise StreamError(
                f"a metric of {size >> 20} MiB is too large to publish (the limit is "
                f"{LARGEST_RECORD >> 20} MiB): set n_components lower"
            )
        if size > self._room:
            room = min(-(-size >> 20) << 20, LARGEST_RECORD)  # in whole MiB
            self._cluster.change_topic(self.topic, {"max.message.bytes": str(room)})
            # The brokers take a moment to apply it.
            raise Unavailable(
                f"topic {self.topic} was too small for a metric of {size:,} bytes, so its "
                "max.message.bytes was raised"
            )

    def _read_on(self) -> None:
        is_first = not self._read
        for polled in read_through(self._cluster, self.topic, self._read):
            records = [record for record in polled if record.value]
            if is_first and records and not any(map(is_revision, records)):
                raise StreamError(
                    f"topic {self.topic} holds records that are not metrics: publish to a topic of "
                    "its own"
                )
            is_first = is_first and not records
            newest = revisions_in(records, self.name)[:1]
            self._published = max([self._published, *newest], key=itemgetter(0, 1))
