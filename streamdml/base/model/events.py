"""The events that a model learns from. docs/formats.md describes each."""

from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

if TYPE_CHECKING:
    Point = Any
    PointOrId = Any
    Scalar = Any
else:
    # The usual forms, which msgspec reads in one pass. The codec also reads others, so an event
    # may hold any value.
    _Number = float | int | bool | None
    Point = list[_Number] | dict[str, _Number | str | dict[str, list[str]]] | None
    PointOrId = Point | str | int
    Scalar = _Number | str | list[_Number | str]


class _Event(
    msgspec.Struct, tag_field="type", tag=str.lower, kw_only=True, forbid_unknown_fields=True
):
    """The fields of all events. The learner checks the values, and names a bad feature."""

    id: Scalar = None
    weight: Scalar = 1.0


class Labeled(_Event):
    """A point with its label."""

    x: Point
    y: Scalar


class Predict(_Event):
    """A point to answer. With an `id` it waits for its label.

    A `prediction` is one that has been given already, and is scored in place of the model's.
    An empty array says that there was none to give.
    """

    x: Point
    time: Scalar = None
    prediction: Scalar = None


class Label(_Event):
    """The label of the point that was predicted under this `id`."""

    y: Scalar
    time: Scalar = None


class Unlabeled(_Event):
    """A point with no label."""

    x: Point


class Pair(_Event):
    """Two points that are similar, dissimilar, or a given distance apart."""

    a: Point
    b: Point
    similar: Scalar = None
    distance: Scalar = None


class Triplet(_Event):
    """An anchor that is closer to `near` than to `far`."""

    anchor: Point
    near: Point
    far: Point


class Chunklet(_Event):
    """Points of one class. `differs_from` names groups of other classes."""

    points: list[Point]
    group: Scalar = None
    differs_from: list[Scalar] | None = None


class Forget(_Event):
    """A request to remove the labelled rows with this `id`, or all that is held of a `user`."""

    user: Scalar = None


class Item(_Event):
    """An item to add, replace or delete, by its `id`."""

    x: Point  # None deletes it.


class ResetVectors(_Event, tag="reset_vectors"):
    """A request to drop all items' vectors and what rests on them, before new ones come."""


class Impression(_Event):
    """A query, the results that were shown for it, and any positions that were clicked."""

    results: list[PointOrId]
    query: PointOrId = None
    clicked: list[Scalar] | None = None
    time: Scalar = None
    scores: Point = None
    user: Scalar = None
    query_key: Scalar = None
    teams: list[Scalar] | None = None
    position: Scalar = None  # of its one result, where a list comes as an event for each


class Click(_Event):
    """A click on one position, or one item, of an impression."""

    impression: Scalar
    position: Scalar = None
    time: Scalar = None
    item: Scalar = None


class Rating(_Event):
    """A user's like or dislike of an item as a result for a query."""

    query: PointOrId
    item: PointOrId
    liked: Scalar
    query_key: Scalar = None


class Tombstone(_Event):
    """A Kafka record with a key and no value. It has no JSON form."""

    key: bytes


JsonEvent = (
    Labeled
    | Predict
    | Label
    | Unlabeled
    | Pair
    | Triplet
    | Chunklet
    | Forget
    | Item
    | ResetVectors
    | Impression
    | Click
    | Rating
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
