"""What a state topic holds, besides checkpoints."""

import dataclasses
import hashlib
from typing import Any, NamedTuple, Self

from streamdml.errors import InputError, brief
from streamdml.features import Features
from streamdml.kafka.plan import Plan
from streamdml.merging.share import Share
from streamdml.model.counts import Counts
from streamdml.storage import Format, State
from streamdml.stream.catalog import Learner
from streamdml.stream.checkpoint import checked_settings, unequal

FORMAT = Format(kind="group", version=1, title="record of a state topic")


class GroupConfig(NamedTuple):
    """What all of a group's workers must have in common. `settings` has a digest for `init`."""

    group: str
    topics: list[str]
    items: str | None
    learner: str
    settings: dict[str, Any]

    @classmethod
    def of(cls, plan: Plan, learner: Learner) -> Self:
        settings = checked_settings(learner)
        if (init := settings["init"]) is not None:
            settings["init"] = f"metric {hashlib.sha256(init.to_bytes()).hexdigest()[:16]}"
        return cls(plan.group, sorted(plan.topics), plan.items, type(learner).__name__, settings)

    def differences(self, given: "GroupConfig") -> list[str]:
        found = [
            f"{name} {brief(own)}, not {brief(other)}"
            for name, own, other in zip(self._fields[:-1], self, given, strict=False)
            if own != other
        ]
        return found or list(unequal(self.settings, given.settings))


def require_features(group: Features, own: Features, where: str) -> None:
    """A worker has features of its own only from an `init`."""
    if own.width and (own.names, own.named) != (group.names, group.named):
        raise InputError(
            f"{where} was made with {_described(group)}, not {_described(own)}: a worker must "
            "have the group's features"
        )


def _described(features: Features) -> str:
    return f"features {brief(features.names)}" if features.named else f"{features.width} features"


class Place(NamedTuple):
    """Where a checkpoint's pieces are."""

    partition: int
    offset: int
    pieces: int


class Entry(NamedTuple):
    """An input partition as of its last commit, which `serial` counts."""

    serial: int
    time: float
    topic_id: str | None
    offset: int
    counts: Counts
    report: dict[str, Any]
    checkpoint: Place
    share: Share

    def to_bytes(self) -> bytes:
        share = self.share.to_state()
        values = self._asdict() | {"counts": dataclasses.asdict(self.counts), "share": share.values}
        return FORMAT.pack(State(values, share.arrays))

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        with FORMAT.unpack(data, source) as (values, arrays):
            fields = {name: values[name] for name in cls._fields}
            fields["counts"] = Counts(**values["counts"])
            fields["checkpoint"] = Place(*values["checkpoint"])
            fields["share"] = Share.from_state(State(values["share"], arrays))
            return cls(**fields)


class PublishMarker(NamedTuple):
    """The group's last revision, with the sum of the serials that it covers."""

    covered: int = 0
    revision: int = 0
    topic: str | None = None
    name: str | None = None


def packed(values: dict[str, Any]) -> bytes:
    return FORMAT.pack(State({"record": values}, {}))
