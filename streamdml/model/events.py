"""The events that a model learns from. docs/formats.md describes each."""

from typing import Any, NamedTuple

import msgspec


class _Event(msgspec.Struct, tag_field="type", tag=str.lower, kw_only=True):
    """What all events have. Values are untyped: the learner checks them, and names the feature."""

    id: Any = None
    weight: Any = 1.0


class Labeled(_Event):
    x: Any
    y: Any


class Unlabeled(_Event):
    x: Any


class Pair(_Event):
    a: Any
    b: Any
    similar: Any = None
    distance: Any = None


class Triplet(_Event):
    anchor: Any
    near: Any
    far: Any


class Chunklet(_Event):
    points: list[Any]
    group: Any = None
    differs_from: list[Any] | None = None


class Item(_Event):
    x: Any  # None deletes it.


class Impression(_Event):
    query: Any
    results: list[Any]
    clicked: list[Any] | None = None
    time: Any = None


class Click(_Event):
    impression: Any
    position: Any
    time: Any = None


class Rating(_Event):
    query: Any
    item: Any
    liked: Any


class Tombstone(_Event):
    """A Kafka record with a key and no value. It has no JSON form."""

    key: bytes


JsonEvent = Labeled | Unlabeled | Pair | Triplet | Chunklet | Item | Impression | Click | Rating
Event = JsonEvent | Tombstone


def kind_of(event: Event) -> str:
    """Return the event's `type`, as JSON spells it."""
    return str(event.__struct_config__.tag)


class Origin(NamedTuple):
    """Where a record was read. In a file the topic is empty, and the offset is a line number."""

    topic: str
    partition: int
    offset: int


def origin_of(position: Any) -> Origin:
    """Return the origin of a line number, or of a Kafka record."""
    if isinstance(position, int):
        return Origin("", 0, position)
    return Origin(position.topic, position.partition, position.offset)


class Rejection(NamedTuple):
    """An event that was held back when it was read, and has been refused since."""

    origin: Origin
    fields: dict[str, Any]
    reason: str
