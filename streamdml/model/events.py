"""The events that a model learns from. docs/formats.md describes each."""

from typing import Any, NamedTuple

import msgspec


class _Event(msgspec.Struct, tag_field="type", tag=str.lower, kw_only=True):
    """The fields of all events. The learner checks the untyped values, and names a bad feature."""

    id: Any = None
    weight: Any = 1.0


class Labeled(_Event):
    """A point with its label."""

    x: Any
    y: Any


class Unlabeled(_Event):
    """A point with no label."""

    x: Any


class Pair(_Event):
    """Two points that are similar, dissimilar, or a given distance apart."""

    a: Any
    b: Any
    similar: Any = None
    distance: Any = None


class Triplet(_Event):
    """An anchor that is closer to `near` than to `far`."""

    anchor: Any
    near: Any
    far: Any


class Chunklet(_Event):
    """Points of one class. `differs_from` names groups of other classes."""

    points: list[Any]
    group: Any = None
    differs_from: list[Any] | None = None


class Forget(_Event):
    """A request to remove the labelled rows with this `id`, or all that is held of a `user`."""

    user: Any = None


class Item(_Event):
    """An item to add, replace or delete, by its `id`."""

    x: Any  # None deletes it.


class Impression(_Event):
    """A query, the results that were shown for it, and any positions that were clicked."""

    results: list[Any]
    query: Any = None
    clicked: list[Any] | None = None
    time: Any = None
    scores: Any = None
    user: Any = None
    query_key: Any = None


class Click(_Event):
    """A click on one position, or one item, of an impression."""

    impression: Any
    position: Any = None
    time: Any = None
    item: Any = None


class Rating(_Event):
    """A user's like or dislike of an item as a result for a query."""

    query: Any
    item: Any
    liked: Any
    query_key: Any = None


class Tombstone(_Event):
    """A Kafka record with a key and no value. It has no JSON form."""

    key: bytes


JsonEvent = (
    Labeled | Unlabeled | Pair | Triplet | Chunklet | Forget | Item | Impression | Click | Rating
)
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
