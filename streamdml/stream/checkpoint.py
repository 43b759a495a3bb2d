"""A checkpoint: the model, the counts and the read positions, which are only ever saved as one."""

import dataclasses
import logging
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from streamdml.errors import InputError, brief
from streamdml.model.counts import Counts
from streamdml.storage import Format, State, typed
from streamdml.stream.catalog import LEARNERS, Learner
from streamdml.stream.positions import FilePosition, TopicPosition
from streamdml.validation import options

_log = logging.getLogger("streamdml")

_FORMAT = Format(kind="checkpoint", version=1, title="checkpoint")


class Rollback(NamedTuple):
    """The last request that was dealt with, and the count of events at which it took effect."""

    token: str = ""
    events: int | None = None


@dataclass
class Checkpoint:
    """A run as it stands. Its parts change in place, and agree whenever the engine is at rest."""

    learner: Learner
    counts: Counts = field(default_factory=Counts)
    topics: dict[str, TopicPosition] = field(default_factory=dict)
    files: list[FilePosition] = field(default_factory=list)
    revision: int = 0
    owner: str = field(default_factory=lambda: secrets.token_hex(8))
    rollback: Rollback = field(default_factory=Rollback)

    def summary(self) -> dict[str, Any]:
        learner = self.learner
        return {"learner": type(learner).__name__} | self.counts.summary() | learner._report()

    def to_bytes(self) -> bytes:
        model = self.learner._state()
        values = {
            "model": model.values,
            "counts": dataclasses.asdict(self.counts),
            "topics": {name: dataclasses.asdict(topic) for name, topic in self.topics.items()},
            "files": [dataclasses.asdict(file) for file in self.files],
            "revision": self.revision,
            "owner": self.owner,
            "rollback": list(self.rollback),
        }
        return _FORMAT.pack(State(values, model.arrays))

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        learners = {learner.__name__: learner for learner in LEARNERS.values()}
        with _FORMAT.unpack(data, source) as (values, arrays):
            return cls(
                learners[values["model"]["learner"]]._from_state(State(values["model"], arrays)),
                typed(values["counts"], Counts),
                typed(values["topics"], dict[str, TopicPosition]),
                typed(values["files"], list[FilePosition]),
                typed(values["revision"], int),
                typed(values["owner"], str),
                typed(values.get("rollback", ()), Rollback),
            )


class StateStore(Protocol):
    """Where checkpoints are kept, for one process at a time. Its `str` names it in messages."""

    def load(self) -> Checkpoint | None:
        """Return the newest whole checkpoint. None means that there never was one."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Once this returns, a crash cannot lose it. Until then, the one before stands."""


def checked_seconds(seconds: float, name: str) -> float:
    options.require_between(name, seconds, 0, 1e9)
    return float(seconds)


def checked_settings(learner: Learner) -> dict[str, Any]:
    """Refuse a learner or an option that cannot be saved."""
    if type(learner) not in LEARNERS.values():
        known = ", ".join(kind.__name__ for kind in LEARNERS.values())
        raise InputError(f"a checkpoint holds one of {known}, not {type(learner).__name__}")
    return learner._settings()


def take_on(learner: Learner, other: Learner, options: Iterable[str]) -> None:
    """Give `learner` the state of `other`. It keeps the objects that it was given as options."""
    vars(learner).update(vars(other) | {name: getattr(learner, name) for name in options})


def resume(store: StateStore, learner: Learner) -> Checkpoint:
    """Put `learner` in the state that `store` holds, if it holds one."""
    given = checked_settings(learner)
    checkpoint = store.load()
    if checkpoint is None:
        return Checkpoint(learner)
    if differences := _differences(checkpoint.learner, learner):
        raise InputError(
            f"{store} was made with {'; '.join(differences)}: "
            "resume it as it was made, or start a new state"
        )
    take_on(learner, checkpoint.learner, given)
    checkpoint.learner = learner
    _log.info("resuming %s: %s", store, checkpoint.counts)
    return checkpoint


def _differences(saved: Learner, given: Learner) -> list[str]:
    if type(saved) is not type(given):
        return [f"{type(saved).__name__}, not {type(given).__name__}"]
    return list(unequal(saved._settings(), given._settings()))


def unequal(made: dict[str, Any], asked: dict[str, Any]) -> Iterator[str]:
    for name, was in made.items():
        now = asked.get(name)
        if isinstance(was, dict) and isinstance(now, dict) and was["name"] == now["name"]:
            yield from (f"{name}__{each}" for each in unequal(was["options"], now["options"]))
        elif was != now:
            said = [brief(each["name"] if isinstance(each, dict) else each) for each in (was, now)]
            yield f"{name}={said[0]}, not {said[1]}" if said[0] != said[1] else f"another {name}"
