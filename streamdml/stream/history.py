"""The revisions that a consumer has published, and what a user has asked of it."""

import logging
import secrets
import warnings
from collections.abc import Hashable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from streamdml.base.metric import Metric, features_of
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


class Revisions:
    """A user's view of the kept revisions, in whatever store a subclass opens."""

    def _opened(self) -> AbstractContextManager[Store]:
        raise NotImplementedError

    def entries(self) -> list[Entry]:
        """Return the kept revisions, oldest first.

        Each has its `revision`, its `time`, the run's `scores` then, and `restores`: the revision
        whose metric it repeats after a pin or a rollback, or None.
        """
        entries = []
        with self._opened() as store:
            for revision in store.revisions():
                try:
                    found = _read(store, revision_name(revision))
                except DamageError as error:
                    warnings.warn(f"{error}; it is left out", stacklevel=2)
                else:
                    entries += [found[0]] if found else []  # The consumer may have just thinned it.
        return entries

    def metric(self, revision: int) -> Metric:
        """Return a kept revision's metric."""
        with self._opened() as store:
            return _parsed(_kept(store, revision), f"revision {revision}")[1].metric

    @property
    def pinned(self) -> int | None:
        """The revision that is pinned, or None."""
        with self._opened() as store:
            found = _read(store, PIN)
        return None if found is None else found[1].revision

    def pin(self, revision: int) -> None:
        """Publish that revision's metric, and no other until `unpin`. Learning carries on."""
        with self._opened() as store:
            _ask(store, PIN, revision)

    def unpin(self) -> None:
        """Publish the learner's own metric again."""
        with self._opened() as store:
            store.delete(PIN)

    def roll_back(self, revision: int) -> None:
        """Publish that revision's metric, and learn on from it. This ends a pin."""
        with self._opened() as store:
            _ask(store, ROLLBACK, revision)
            store.delete(PIN)


def has_pin(history: Revisions) -> bool:
    """Tell whether there is a pin, even one that is damaged."""
    with history._opened() as store:
        return store.read(PIN) is not None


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
    known = set(metric.feature_names or ())
    for name in [*map(revision_name, store.revisions()), PIN, ROLLBACK]:
        if (data := store.read(name)) is None:
            continue
        try:
            with _FORMAT.unpack(data, name) as (values, arrays):
                kept = Metric.from_bytes(arrays["metric"].tobytes())
        except DamageError:
            if name != PIN:  # A damaged pin stops the consumer until its user replaces it.
                store.delete(name)
            continue
        if not known.issuperset(kept.feature_names or ()):
            arrays["metric"] = np.frombuffer(_restricted(kept, known).to_bytes(), np.uint8)
            store.write(name, _FORMAT.pack(State(values, arrays)))


def _restricted(metric: Metric, known: set[Hashable]) -> Metric:
    names = features_of(metric).names
    places = [place for place, name in enumerate(names) if name in known]
    kept, scales = [names[place] for place in places], metric.feature_scales
    return Metric(
        metric.components[:, places],
        metric.center[places],
        kept,
        feature_scales=None if scales is None else scales[places],
        normalize=metric.normalize,
        sparse=metric.sparse,
        learner=metric.learner,
        events=metric.events,
    )


def read_requests(store: Store) -> tuple[Request | None, Request | None]:
    """Return the pin, and the last request to roll back."""
    try:
        pin = _read(store, PIN)
    except FormatError as error:  # To publish anything else would defy it.
        raise StreamError(f"{error}: pin again, or unpin") from None
    try:
        rollback = _read(store, ROLLBACK)
    except FormatError as error:  # Most likely it was done long ago.
        _log.warning("%s; if that rollback has not happened yet, ask for it again", error)
        store.delete(ROLLBACK)
        rollback = None
    return None if pin is None else pin[1], None if rollback is None else rollback[1]


def _ask(store: Store, name: str, revision: int) -> None:
    with _FORMAT.unpack(_kept(store, revision), f"revision {revision}") as (values, arrays):
        request = State(values | {"token": secrets.token_hex(8)}, arrays)
    store.write(name, _FORMAT.pack(request))


def _kept(store: Store, revision: int) -> bytes:
    require_whole("revision", revision, 0)
    if (data := store.read(revision_name(revision))) is not None:
        return data
    if not (kept := ", ".join(map(str, store.revisions()))):
        raise InputError(f"no revision was published from {store}")
    raise InputError(f"revision {brief(revision)} is not kept; these are: {kept}")


def _read(store: Store, name: str) -> tuple[Entry, Request] | None:
    data = store.read(name)
    return None if data is None else _parsed(data, f"{name} in the history of {store}")


def _parsed(data: bytes, source: str) -> tuple[Entry, Request]:
    with _FORMAT.unpack(data, source) as (values, arrays):
        revision, time = values["revision"], datetime.fromisoformat(values["time"])
        return (
            Entry(revision, time, values["scores"], values["restores"]),
            Request(revision, Metric.from_bytes(arrays["metric"].tobytes()), values["token"]),
        )
