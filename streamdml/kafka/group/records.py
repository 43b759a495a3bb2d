"""What a state topic holds, besides checkpoints."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

from streamdml.base.features import Features
from streamdml.base.metric import fingerprint
from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import Model, name_of
from streamdml.base.model.summary import ModelSummary
from streamdml.base.storage import Format, State, typed
from streamdml.errors import InputError, brief
from streamdml.kafka.plan import Plan
from streamdml.stream.checkpoint import checked_settings
from streamdml.stream.options import unequal
from streamdml.stream.positions import TopicPosition

Record = TypeVar("Record", bound=NamedTuple)

FORMAT = Format(kind="group", version=1, title="record of a state topic")


class GroupConfig(NamedTuple):
    """What all of a group's workers must have in common. `settings` has a digest for `init`.

    The first worker also decides the `starts` of the partitions, and any folder that it
    `came_from`.
    """

    group: str
    topics: list[str]
    items: str | None
    learner: str
    settings: dict[str, Any]
    map: str | None = None
    starts: dict[str, Any] | None = None
    came_from: str | None = None
    predictions_from_several_topics: bool = False

    @classmethod
    def of(cls, plan: Plan, model: Model) -> Self:
        settings = checked_settings(model)
        if (init := settings.get("init")) is not None:
            settings["init"] = f"metric {fingerprint(init)}"
        return cls(
            plan.group,
            sorted(plan.topics),
            plan.items,
            name_of(model),
            settings,
            plan.decoder.setting,
            predictions_from_several_topics=plan.joins_topics,
        )

    def starting_at(self, positions: Mapping[str, TopicPosition]) -> Self:
        return self._replace(starts={n: dataclasses.asdict(at) for n, at in positions.items()})

    def start_of(self, topic: str) -> TopicPosition | None:
        return typed(self.starts or {}, dict[str, TopicPosition]).get(topic)

    def differences(self, given: "GroupConfig") -> list[str]:
        found = [
            f"{name} {brief(own)}, not {brief(other)}"
            for name, own, other in zip(self._fields, self, given, strict=True)
            if own != other and name not in ("settings", "starts", "came_from")
        ]
        return found or list(unequal(self.settings, given.settings))


def require_features(group: Features, own: Features, where: str) -> None:
    """Refuse a worker whose `init` has other features than the group."""
    group, own = group.without_categories(), own.without_categories()
    if own.width and (own.names, own.named) != (group.names, group.named):
        raise InputError(
            f"{where} was made with {_described(group)}, not {_described(own)}: a worker must "
            "have the group's features"
        )


def _described(features: Features) -> str:
    return f"features {brief(features.names)}" if features.named else f"{features.width} features"


class Place(NamedTuple):
    """The location of a checkpoint's pieces in the state topic."""

    partition: int
    offset: int
    pieces: int


class Entry(NamedTuple):
    """An input partition as of its last commit. `serial` counts its commits."""

    serial: int
    time: float
    topic_id: str | None
    offset: int
    counts: Counts
    report: dict[str, Any]  # as JSON, since only the model knows its report's class
    checkpoint: Place
    model_summary: ModelSummary
    epoch: int = -1  # of the partition's leader, at the offset
    rollback: str = ""  # the token of the last one that its model has followed

    def to_bytes(self) -> bytes:
        values = self._asdict()
        summary = values.pop("model_summary").to_state()
        values |= {"counts": dataclasses.asdict(self.counts), "share": summary.values}
        return FORMAT.pack(State(values, summary.arrays))

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> "Entry":
        with FORMAT.unpack(data, source) as (values, arrays):
            values["counts"] = typed(values["counts"], Counts)
            values["checkpoint"] = Place(*values["checkpoint"])
            values["model_summary"] = ModelSummary.from_state(State(values["share"], arrays))
            return from_stored(cls, values)


class PublishMarker(NamedTuple):
    """The group's last revision, with the sum of the serials that it covers."""

    covered: int = 0
    revision: int = 0
    topic: str | None = None
    name: str | None = None
    requests: str = ""  # the tokens of the pin and the rollback that it has followed
    rollback: str = ""
    rollback_events: int = 0  # the group's count when that was published
    kept: list[list[int]] | None = None  # each kept revision, with its number of pieces

    @property
    def target(self) -> tuple[str | None, str | None]:
        return self.topic, self.name


def packed(values: dict[str, Any]) -> bytes:
    return FORMAT.pack(State({"record": values}, {}))


def from_stored(kind: type[Record], values: dict[str, Any]) -> Record:
    """Make a record from its stored fields. Any that a later release has added are passed over."""
    make: Any = kind
    record: Record = make(**{name: values[name] for name in values.keys() & kind._fields})
    return record
