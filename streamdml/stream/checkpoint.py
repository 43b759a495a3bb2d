"""A checkpoint: the model, the counts and the read positions, which are only ever saved as one."""

import dataclasses
import logging
import secrets
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import Model, copy_of, name_of
from streamdml.base.model.report import RunSummary
from streamdml.base.model.saving import whole_state
from streamdml.base.storage import Format, State, Unsavable
from streamdml.base.storage.disk import FilePath
from streamdml.base.storage.saved import Codec, Saved, restore, state_of
from streamdml.base.validation import options
from streamdml.errors import DamageError, InputError
from streamdml.stream.catalog import require_listed, restore_model
from streamdml.stream.engine import Engine
from streamdml.stream.erasure import Erasures
from streamdml.stream.label_join import LabelJoin, within
from streamdml.stream.positions import FilePosition, TopicPosition
from streamdml.stream.recent import RecentIds
from streamdml.stream.records import OnReject, ignore
from streamdml.stream.segments import ReadSegment

_log = logging.getLogger("streamdml")

_IDS, _JOIN = "checkpoint.ids", "checkpoint.join"


def _from_version_1(state: State) -> State:
    """Version 1 gained some fields as it went, and kept ids without their events' digests."""
    values: dict[str, Any] = {"rollback": [], "maps": {}, "logged": 0} | state.values
    values |= {"model": {"format_version": 1} | values["model"], "erasures": [[], []], "gap": ""}
    values["maps"] = {kind: None for kind in ("topics", "files") if values[kind]} | values["maps"]
    arrays = dict(state.arrays)
    if _IDS in arrays:
        arrays[_IDS] = np.pad(arrays[_IDS].reshape(-1, 1), [(0, 0), (0, 1)])
    return State(values, arrays)


def _no_segment(name: str) -> bytes:
    raise DamageError(f"segment {name} of its waiting rows is missing")


# Version 3 may have rows that wait for their labels.
_FORMAT = Format(kind="checkpoint", version=3, title="checkpoint", migrations={1: _from_version_1})


class Rollback(NamedTuple):
    """The last rollback request that was handled, and the count of events when it took effect."""

    token: str = ""
    events: int | None = None


@dataclass
class Checkpoint(Saved):
    """The state of a run. Its parts change in place, and agree whenever the engine is at rest."""

    model: Model
    counts: Counts = field(default_factory=Counts)
    topics: dict[str, TopicPosition] = field(default_factory=dict)
    files: list[FilePosition] = field(default_factory=list)
    revision: int = 0
    owner: str = field(default_factory=lambda: secrets.token_hex(8))
    rollback: Rollback = field(default_factory=Rollback)
    maps: dict[str, str | None] = field(default_factory=dict)  # by the kind of source
    ids: RecentIds = field(default_factory=RecentIds)
    logged: int = 0  # the records of a service's log that it covers
    erasures: Erasures = field(default_factory=Erasures)
    gap: str = ""  # what a replica could not read of its topic's history
    join: LabelJoin = field(default_factory=LabelJoin)

    # The model, the ids and the join are saved beside these.
    saved: ClassVar = {
        "counts": Counts,
        "topics": dict[str, TopicPosition],
        "files": list[FilePosition],
        "revision": int,
        "owner": str,
        "rollback": Rollback,
        "maps": dict[str, str | None],
        "logged": int,
        "erasures": Codec(Erasures.to_json, Erasures.from_json),
        "gap": str,
    }

    def engine(self, on_reject: OnReject = ignore, dedupe: bool = False) -> Engine:
        return Engine(
            self.model, on_reject, self.counts, self.ids, self.erasures, dedupe, self.join
        )

    def progress(self) -> object:
        """Return a value that changes whenever a record is read."""
        topics = {name: (topic.id, *topic.offsets) for name, topic in self.topics.items()}
        files = [file.records for file in self.files]
        return dataclasses.replace(self.counts), topics, files, self.logged

    def summary(self) -> RunSummary:
        totals = self.counts.totals(is_mapped=any(self.maps.values()))
        return RunSummary(name_of(self.model), totals, self.model.report())

    def require_map(self, kind: str, setting: str | None, where: object) -> None:
        """Refuse to read one kind of source, such as "topics", by another mapping than before."""
        earlier = self.maps.get(kind, setting)
        if earlier != setting and self.counts != Counts():
            flag = "no --map" if earlier is None else f"--map {earlier!r}"
            raise InputError(
                f"{where} was made with {flag}: resume it as it was made, or start a new state"
            )
        self.maps[kind] = setting

    def limit_waiting(self, max_waiting: int | None, label_window: float | None) -> None:
        """Change the limits that are given. A state keeps them."""
        if max_waiting is not None:
            options.require_whole("max_waiting", max_waiting, 1)
            self.join.limits = self.join.limits._replace(max_waiting=max_waiting)
        if label_window is not None:
            seconds = checked_seconds(label_window, "label_window")
            self.join.limits = self.join.limits._replace(label_window=seconds)

    def take_options(self, settings: dict[str, Any]) -> None:
        """Carry on with these settings, which differ from the model's only where they may."""
        if settings != self.model.settings():
            self.model = copy_of(self.model, **settings)

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(self._state())

    def save(self, path: FilePath) -> None:
        _FORMAT.write(path, self._state())

    def _state(self) -> State:
        model = self.model.traits.format.versioned(whole_state(self.model))
        values = state_of(self).values | {"model": model.values}
        ids = self.ids.to_array()
        values["join"], join = self.join.state()
        arrays = model.arrays | {f"{_JOIN}.{name}": array for name, array in join.items()}
        return State(values, arrays | ({_IDS: ids} if len(ids) else {}))

    @classmethod
    def from_bytes(cls, data: bytes, source: str, read: ReadSegment = _no_segment) -> Self:
        with _FORMAT.unpack(data, source) as (values, arrays):
            ids = RecentIds(arrays.pop(_IDS).tolist() if _IDS in arrays else ())
            checkpoint = cls(restore_model(State(values["model"], arrays), source), ids=ids)
            restore(checkpoint, State(values, {}))
            if "join" in values:
                checkpoint.join.restore(State(values["join"], within(arrays, _JOIN)), read)
            return checkpoint


def checked_seconds(seconds: float, name: str) -> float:
    options.require_between(name, seconds, 0, 1e9)
    return float(seconds)


def checked_settings(model: Model) -> dict[str, Any]:
    """Return a model's settings, unless it or one of them cannot be saved."""
    require_listed(model)
    settings = model.settings()
    for value in settings.values():
        if isinstance(value, Unsavable):
            raise InputError(value.reason)
    return settings
