"""The revisions that a consumer has published, and what a user has asked of it."""

import logging
import secrets
import warnings
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from streamdml.base.metric import Metric, features_of, with_words, words_of
from streamdml.base.storage import Format, State
from streamdml.base.validation.options import require_whole
from streamdml.errors import DamageError, FormatError, InputError, StreamError, brief
from streamdml.stream.store import Store, revision_name

_log = logging.getLogger("streamdml")

PIN, ROLLBACK = "pinned", "rollback"  # the names of the requests
_FORMAT = Format(kind="revision", version=1, title="kept revision")
_ALL_KEPT = 16


class Entry(NamedTuple):
    """A kept revision. `restores` is the one whose metric it repeats, after a pin or a rollback.

    `scores` is the run's summary when it was published.
    """

    revision: int
    time: datetime
    scores: dict[str, Any]
    restores: int | None


class Request(NamedTuple):
    """A pin or a rollback. It has its own copy of the metric, which outlasts any thinning."""

    revision: int
    metric: Metric
    token: str


class Requests(NamedTuple):
    """The pin, and the last request to roll back."""

    pin: Request | None = None
    rollback: Request | None = None

    @property
    def pinned(self) -> int:
        return 0 if self.pin is None else self.pin.revision

    @property
    def rollback_token(self) -> str:
        return "" if self.rollback is None else self.rollback.token

    @property
    def tokens(self) -> str:
        return ("" if self.pin is None else f"{self.pin.token}/") + self.rollback_token


def keep_revision(
    store: Store, revision: int, metric: bytes, scores: dict[str, Any], restores: int | None
) -> None:
    """Add a revision, unless it is there, and thin the older ones."""
    if revision in (kept := list(store.revisions())):
        return
    values = {"revision": revision, "scores": scores, "restores": restores, "token": ""}
    values["time"] = datetime.now(UTC).isoformat(timespec="seconds")
    state = State(values, {"metric": np.frombuffer(metric, np.uint8)})
    store.write(revision_name(revision), _FORMAT.pack(state))
    for older in kept:
        # Four for each doubling of age: under a hundred after a year of 5 s checkpoints.
        age = revision - older
        if age >= _ALL_KEPT and older % 2 ** (age.bit_length() - 3):
            store.delete(revision_name(older))


def erase_features(store: Store, metric: Metric) -> None:
    """Take from each kept metric the features that `metric` lacks, as a forgotten row's own."""
    known = _names(metric)
    for name in [*map(revision_name, store.revisions()), PIN, ROLLBACK]:
        if (data := store.read(name)) is None:
            continue
        try:
            with _FORMAT.unpack(data, name) as (values, arrays):
                kept = _metric_in(State(values, arrays))
        except DamageError:
            if name != PIN:  # A damaged pin stops the consumer until its user replaces it.
                store.delete(name)
            continue
        if not known.issuperset(_names(kept)):
            arrays["metric"] = np.frombuffer(_restricted(kept, known).to_bytes(), np.uint8)
            store.write(name, _FORMAT.pack(State(values, arrays)))


def _names(metric: Metric) -> set[Hashable]:
    return {*(metric.feature_names or ()), *(() if metric.words is None else _names(metric.words))}


def _restricted(metric: Metric, known: set[Hashable]) -> Metric:
    names = features_of(metric).names
    places = [place for place, name in enumerate(names) if name in known]
    kept, scales = [names[place] for place in places], metric.feature_scales
    restricted = Metric(
        metric.components[:, places],
        metric.center[places],
        kept,
        feature_scales=None if scales is None else scales[places],
        normalize=metric.normalize,
        sparse=metric.sparse,
        learner=metric.learner,
        events=metric.events,
    )
    if (words := words_of(metric)) is None:
        return restricted
    return with_words(restricted, words.columns, _restricted(words.metric, known), words.scale)


def read_requests(store: Store) -> Requests:
    try:
        pin = read_request(store, PIN)
    except FormatError as error:  # To publish anything else would defy it.
        raise StreamError(f"{error}: pin again, or unpin") from None
    try:
        return Requests(pin, read_request(store, ROLLBACK))
    except FormatError as error:  # Most likely it was done long ago.
        _log.warning("%s; if that rollback has not happened yet, ask for it again", error)
        store.delete(ROLLBACK)
        return Requests(pin)


def read_request(store: Store, name: str) -> Request | None:
    if (data := store.read(name)) is None:
        return None
    with _FORMAT.unpack(data, f"{name} in the history of {store}") as state:
        return Request(state.values["revision"], _metric_in(state), state.values["token"])


def write_request(store: Store, name: str, revision: int) -> None:
    with _kept(store, revision) as (values, arrays):
        request = State(values | {"token": secrets.token_hex(8)}, arrays)
    store.write(name, _FORMAT.pack(request))


def read_entries(store: Store) -> Iterator[Entry]:
    for name in map(revision_name, store.revisions()):
        if (data := store.read(name)) is None:  # The consumer has just thinned it.
            continue
        try:
            with _FORMAT.unpack(data, f"{name} in the history of {store}") as (values, _):
                time = datetime.fromisoformat(values["time"])
                yield Entry(values["revision"], time, values["scores"], values["restores"])
        except DamageError as error:
            warnings.warn(f"{error}; it is left out", stacklevel=3)


def read_metric(store: Store, revision: int) -> Metric:
    with _kept(store, revision) as state:
        return _metric_in(state)


def _kept(store: Store, revision: int) -> AbstractContextManager[State]:
    require_whole("revision", revision, 0)
    if (data := store.read(revision_name(revision))) is not None:
        return _FORMAT.unpack(data, f"revision {revision}")
    if not (kept := ", ".join(map(str, store.revisions()))):
        raise InputError(f"no revision was published from {store}")
    raise InputError(f"revision {brief(revision)} is not kept; these are: {kept}")


def _metric_in(state: State) -> Metric:
    return Metric.from_bytes(state.arrays["metric"].tobytes())
