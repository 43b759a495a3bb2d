"""A group's state, in a compacted topic.

Partition 0 has what every worker follows. Checkpoints, which only their next owner reads, go to the
other partitions, if there are any.
"""

import contextlib
import logging
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from kafka import OffsetAndMetadata, TopicPartition

from streamdml.base.features import Features
from streamdml.errors import FormatError, InputError, StreamError, brief
from streamdml.kafka.cluster import Cluster, Layout
from streamdml.kafka.delivery import Deliver
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.group import blobs
from streamdml.kafka.group.log import Log
from streamdml.kafka.group.naming import name_of
from streamdml.kafka.group.records import (
    FORMAT,
    Entry,
    GroupConfig,
    Place,
    PublishMarker,
    from_stored,
    packed,
)
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.positions import TopicPosition
from streamdml.stream.segments import ReadSegment

_log = logging.getLogger("streamdml")

Record = TypeVar("Record")
Segment = bytes | int  # of waiting rows: one to write, or the size of one to delete

_MARK = re.compile(r"streamdml (\S+) (\d+)")
_CONFIG, _MARKER = "charter", "receipt"  # Compaction goes by these keys, so they never change.
_PIECE_BYTES, _FRAMING_BYTES = 900_000, 1024
_MOST_PARTITIONS = 64
_NEEDED = {"cleanup.policy": "compact"}
# Only closed segments are compacted, and a new worker reads all that is left of partition 0.
_TUNING = {
    "segment.bytes": str(64 << 20),
    "segment.ms": str(600_000),
    "min.cleanable.dirty.ratio": "0.1",
}
REVISIONS = "revision-"  # how the names of the kept revisions begin


class StateTopic:
    """A worker's reader and writer of the state topic, with the latest values that it has read."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name, self._cluster = name, cluster
        self.entries: dict[Any, Entry] = {}
        self.marker = PublishMarker()
        self.config: GroupConfig | None = None
        self.features: Features | None = None
        self._layout: Layout | None = None
        self._tail, self._position = Log(cluster, name), 0
        self._blobs, self._piece_bytes = blobs.Blobs(), _PIECE_BYTES
        self._parsed: dict[str, bytes] = {}

    def __str__(self) -> str:
        return f"the state in topic {self.name}"

    @property
    def covered(self) -> int:
        return sum(entry.serial for entry in self.entries.values())

    def origin(self, group: str) -> str:
        """Return what a published record says of where it came from."""
        return f"{self.name} {self._current_layout().id} {group}"

    def prepare(self, group: str, inputs: int) -> None:
        if self._layout is None:
            self._require_own(group)
            partitions = min(1 + inputs, _MOST_PARTITIONS)
            self._cluster.ensure_topic(self.name, partitions, [_NEEDED | _TUNING, _NEEDED])
            if self._cluster.has_lone_replicas(self.name):
                _log.warning(
                    "topic %s has one replica, so the loss of one broker would lose the state: "
                    "give it three",
                    self.name,
                )
        self.require_compacted()

    def require_compacted(self) -> None:
        """Check the topic, and find how large its records may be."""
        self._current_layout()
        settings = self._cluster.topic_settings(self.name, may_be_new=True)
        if (policy := settings.get("cleanup.policy")) != "compact":
            found = f"cleanup.policy={policy}" if policy else "settings that may not be seen"
            raise StreamError(
                f"topic {self.name} has {found}, but a state topic must have "
                "cleanup.policy=compact, or retention would delete the state"
            )
        room = int(settings["max.message.bytes"]) - _FRAMING_BYTES
        self._piece_bytes = max(min(room, _PIECE_BYTES), 1)

    def _require_own(self, group: str) -> None:
        """Refuse a group that keeps its state in another topic.

        With a mistyped name, a worker would learn all anew and publish over the live model.
        """
        for mark in self._cluster.committed(group).values():
            if (found := _MARK.fullmatch(mark.metadata or "")) and found[1] != self.name:
                raise InputError(
                    f"group {group} keeps its state in topic {found[1]}, not {self.name}: name "
                    "that one, or start another group"
                )

    def catch_up(self, *, settled: bool = False) -> None:
        """Read what the others have committed. If `settled`, that includes all they have begun."""
        layout = self._current_layout()
        end = self._cluster.ends(self.name, layout)[0] if settled else None
        for record in self._tail.read(0, self._position, end):
            self._position = record.offset + 1
            if not (record.key or b"").startswith((b"checkpoint/", REVISIONS.encode())):
                self._blobs.add(record)
        self._position = self._tail.position
        with self._checking(self._blobs, 0):
            for name, data in self._blobs.whole.items():
                if data is not self._parsed.get(name):
                    self._parse(name, data)
                    self._parsed[name] = data

    def close(self) -> None:
        self._tail.close()

    # What the first worker decides for the whole group

    def agree_on(self, config: GroupConfig, starts: Callable[[], dict[str, TopicPosition]]) -> None:
        if self.config is None:
            is_empty = not any(self._cluster.ends(self.name, self._current_layout()))
            self.settle(config.group)
            if self.config is None and not is_empty:
                raise self._damaged("it has records, but none that says what it was made with")
        if self.config is None:
            self._claim(_CONFIG, config.starting_at(starts())._asdict())
        if self.config is not None and (differences := self.config.differences(config)):
            raise InputError(
                f"{self} was made with {'; '.join(differences)}: join the group as it was made, "
                "or start another group with another state topic"
            )

    def claim_features(self, features: Features) -> None:
        """Propose the group's features. A claim stays for good, so it has no row's categories."""
        self.catch_up()
        if self.features is None:
            self._claim("features", features.without_categories().to_json())

    def write_claims(self, through: Deliver, config: GroupConfig, features: Features) -> None:
        self._propose(through, _CONFIG, config._asdict())
        if features.width:
            self._propose(through, "features", features.without_categories().to_json())

    def _propose(self, through: Deliver, kind: str, values: dict[str, Any]) -> None:
        self.put(through, f"{kind}/{secrets.token_hex(8)}", packed(values))

    def _claim(self, kind: str, values: dict[str, Any]) -> None:
        """Propose a value for the whole group, and read which proposal has won.

        The first in the log wins. Each has its own key, so compaction keeps that order.
        """
        self._propose(self._cluster.deliver, kind, values)
        self.catch_up(settled=True)

    # Partitions

    def mark(self, entry: Entry) -> Any:
        """Return the offset to commit. It names the entry, so that the loss of that is noticed."""
        return OffsetAndMetadata(entry.offset, f"streamdml {self.name} {entry.serial}")

    def settle(self, group: str) -> None:
        """Read all that was begun so far, which must include all that `group` has committed."""
        marks = self._cluster.committed(group)
        self.catch_up(settled=True)
        for part, mark in marks.items():
            found = _MARK.fullmatch(mark.metadata or "")
            known = self.entries[part].serial if part in self.entries else 0
            is_gone = found and known < int(found[2])
            if is_gone and f"entry/{name_of(part)}" not in self._blobs.unfinished:
                raise self._damaged(f"what group {group} committed for {name_of(part)} is gone")
        # This holds also once the group's offsets have expired.
        if self.marker.covered > self.covered and not self._blobs.unfinished:
            raise self._damaged("some of what the group has committed is gone")

    def load(self, part: Any) -> Checkpoint | None:
        """Return a partition's checkpoint, or None if it never had one. Call `settle` first."""
        if f"entry/{name_of(part)}" in self._blobs.unfinished:
            raise self._damaged(f"part of entry/{name_of(part)} is missing")
        if part not in self.entries:
            return None
        name, place = f"checkpoint/{name_of(part)}", self.entries[part].checkpoint
        found = blobs.Blobs()
        end = self._cluster.ends(self.name, self._current_layout())[place.partition]
        with contextlib.closing(Log(self._cluster, self.name)) as log:
            for record in log.read(place.partition, place.offset, end):
                found.add(record)
                for other in found.whole.keys() - {name}:
                    del found.whole[other]
        with self._checking(found, place.partition):
            if name in found.unfinished or name not in found.whole:
                raise self._damaged(f"part of {name} is missing")
            checkpoint = Checkpoint.from_bytes(found.whole[name], name, self._segments_of(part))
        if checkpoint.revision != self.entries[part].serial:
            self.catch_up(settled=True)
            if checkpoint.revision <= self.entries[part].serial:
                raise Unavailable(f"another worker has taken over {name_of(part)}")
            raise self._damaged(f"{name} does not belong to its entry")
        return checkpoint

    def _segments_of(self, part: Any) -> ReadSegment:
        """Return a reader of a partition's waiting rows, which may lie anywhere before it."""
        prefix, found = f"checkpoint/{name_of(part)}/", blobs.Blobs()
        partition = self._place_of(part).partition

        def read(name: str) -> bytes:
            if not found.whole:
                end = self._cluster.ends(self.name, self._current_layout())[partition]
                with contextlib.closing(Log(self._cluster, self.name)) as log:
                    for record in log.read(partition, 0, end):
                        if (record.key or b"").startswith(prefix.encode()):
                            found.add(record)
            if prefix + name not in found.whole:
                raise FormatError(f"part of {prefix}{name} is missing")
            return found.whole[prefix + name]

        return read

    def _place_of(self, part: Any) -> Place:
        if part in self.entries:
            return self.entries[part].checkpoint
        others = self._current_layout().partitions - 1
        return Place(others and 1 + part.partition % others, 0, 0)

    def write_segments(self, through: Deliver, part: Any, segments: Mapping[str, Segment]) -> None:
        size, partition = self._piece_bytes, self._place_of(part).partition
        for name, each in segments.items():
            data, before = (b"", -(-each // size)) if isinstance(each, int) else (each, 0)
            key = f"checkpoint/{name_of(part)}/{name}"
            through(self.name, blobs.as_records(key, data, size, partition, before))

    def write_checkpoint(self, through: Deliver, part: Any, data: bytes) -> Place:
        partition, _, before = self._place_of(part)
        name = f"checkpoint/{name_of(part)}"
        records = blobs.as_records(name, data, self._piece_bytes, partition, before)
        first = through(self.name, records)[0]
        return Place(partition, first.offset, sum(record.value is not None for record in records))

    def write_entry(self, through: Deliver, part: Any, entry: Entry) -> None:
        self.put(through, f"entry/{name_of(part)}", entry.to_bytes())

    def write_marker(self, through: Deliver, marker: PublishMarker) -> None:
        self.put(through, _MARKER, packed(marker._asdict()))

    # Kept revisions, and requests

    def value(self, name: str) -> bytes | None:
        """Return a value of partition 0, as of the last `catch_up`."""
        return self._blobs.whole.get(name)

    def kept_revisions(self) -> dict[str, bytes]:
        """Read all of them. They lie among checkpoints, so this is for a user's commands alone."""
        found, ends = blobs.Blobs(), self._cluster.ends(self.name, self._current_layout())
        with contextlib.closing(Log(self._cluster, self.name)) as log:
            for partition in range(min(len(ends), 2)):
                for record in log.read(partition, 0, None):
                    if (record.key or b"").startswith(REVISIONS.encode()):
                        found.add(record)
        return found.whole

    def put(self, through: Deliver, name: str, data: bytes, before: int | None = None) -> int:
        """Write a value, or with no bytes delete it. Return its number of pieces."""
        before = self._blobs.pieces.get(name, 0) if before is None else before
        partition = int(name.startswith(REVISIONS) and self._current_layout().partitions > 1)
        records = blobs.as_records(name, data, self._piece_bytes, partition, before)
        through(self.name, records)
        return sum(record.value is not None for record in records)

    def _parse(self, name: str, data: bytes) -> None:
        """Take in one value. A kind that only a later release knows is passed over."""
        kind, _, rest = name.partition("/")
        if kind == "entry":
            entry, (topic, _, number) = Entry.from_bytes(data, name), rest.partition("/")
            if not number.isdecimal():
                raise FormatError(f"{brief(name)} names no partition")
            part = TopicPartition(topic, int(number))
            if part not in self.entries or entry.serial > self.entries[part].serial:
                self.entries[part] = entry
        elif kind == _CONFIG:
            self.config = self.config or _unpacked(data, name, partial(from_stored, GroupConfig))
        elif kind == "features":
            self.features = self.features or _unpacked(data, name, Features.from_json)
        elif kind == _MARKER:
            marker = _unpacked(data, name, partial(from_stored, PublishMarker))
            if marker[:2] >= self.marker[:2]:  # Else this worker has written a later one.
                self.marker = marker

    def _current_layout(self) -> Layout:
        layout = self._cluster.layouts([self.name]).get(self.name)
        if layout is None and self._layout is None:
            raise Unavailable(f"topic {self.name} is not there yet")
        if layout is None or layout.id != (self._layout or layout).id:
            raise StreamError(f"topic {self.name} was deleted, and the group's state with it")
        self._layout = layout
        return layout

    @contextlib.contextmanager
    def _checking(self, found: blobs.Blobs, partition: int) -> Iterator[None]:
        for key, offset in found.foreign.items():
            raise StreamError(
                f"topic {self.name} has a record that is no part of a state, at partition "
                f"{partition}, offset {offset}: give the state a topic of its own, or clear the "
                f"record with a tombstone for its key, {brief(key)}"
            )
        try:
            yield
        except FormatError as error:
            raise self._damaged(str(error)) from error

    def _damaged(self, how: str) -> StreamError:
        return StreamError(
            f"{self} is damaged: {how}. Restore the topic, or start another group with another "
            "state topic and --init from the last published metric"
        )


def _unpacked(data: bytes, name: str, make: Callable[[Any], Record]) -> Record:
    with FORMAT.unpack(data, brief(name)) as state:
        return make(state.values["record"])
