"""The revisions that a consumer has published, and what a user has asked of it, in its folder."""

import contextlib
import secrets
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdml.errors import DamageError, InputError, brief
from streamdml.metric import Metric
from streamdml.storage import Format, State
from streamdml.storage.disk import FilePath, numbered_files, sync_folder, write_file
from streamdml.validation.options import require_whole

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


class History:
    """List the revisions that were published from a state folder, pin one, or roll back to one.

    It needs no lock and no broker. A consumer that is running acts at its next checkpoint, and one
    that is not, at its next start. The last 16 revisions are kept, and ever fewer of older ones.
    """

    def __init__(self, state: FilePath) -> None:
        self._state, self._folder = Path(state), Path(state) / "history"
        if not any(any(self._state.glob(sign)) for sign in ("lock", "checkpoint-*", "history")):
            raise InputError(f"there is no state folder at {state}")

    def entries(self) -> list[Entry]:
        """Return the kept revisions, oldest first.

        Each has its `revision`, its `time`, the run's `scores` then, and `restores`: the revision
        whose metric it repeats after a pin or a rollback, or None.
        """
        entries = []
        for _, path in self._numbered():
            try:
                entries.append(_read(path)[0])
            except FileNotFoundError:
                pass  # The consumer has just thinned it.
            except DamageError as error:
                warnings.warn(f"{error}; it is left out", stacklevel=2)
        return entries

    def metric(self, revision: int) -> Metric:
        """Return a kept revision's metric."""
        return _read(self._kept(revision))[1].metric

    @property
    def pinned(self) -> int | None:
        """The revision that is pinned, or None."""
        request = self._request("pinned")
        return None if request is None else request.revision

    def pin(self, revision: int) -> None:
        """Publish that revision's metric, and no other until `unpin`. Learning carries on."""
        self._ask("pinned", revision)

    def unpin(self) -> None:
        """Publish the learner's own metric again."""
        with contextlib.suppress(FileNotFoundError):
            self._path_of("pinned").unlink()
            sync_folder(self._folder)

    def roll_back(self, revision: int) -> None:
        """Publish that revision's metric, and learn on from it. This ends a pin."""
        self._ask("rollback", revision)
        self.unpin()

    # For the consumer

    def _keep_revision(
        self, revision: int, metric: bytes, scores: dict[str, Any], restores: int | None
    ) -> None:
        path = self._path_of(f"revision-{revision:09}")
        if path.exists():
            return
        if not self._folder.exists():
            self._folder.mkdir()
            sync_folder(self._state)
        values = {"revision": revision, "scores": scores, "restores": restores, "token": ""}
        values["time"] = datetime.now(UTC).isoformat(timespec="seconds")
        write_file(path, _FORMAT.pack(State(values, {"metric": np.frombuffer(metric, np.uint8)})))
        for older, old_path in self._numbered():
            # Four for each doubling of age: under a hundred files after a year of 5 s checkpoints.
            age = revision - older
            if age >= _ALL_KEPT and older % 2 ** (age.bit_length() - 3):
                old_path.unlink(missing_ok=True)
        for temporary in self._folder.glob(".revision-*.tmp"):
            temporary.unlink(missing_ok=True)

    def _request(self, name: str) -> Request | None:
        try:
            return _read(self._path_of(name))[1]
        except FileNotFoundError:
            return None

    def _ask(self, name: str, revision: int) -> None:
        path = self._kept(revision)
        with _FORMAT.unpack(path.read_bytes(), str(path)) as (values, arrays):
            request = State(values | {"token": secrets.token_hex(8)}, arrays)
        write_file(self._path_of(name), _FORMAT.pack(request))

    def _kept(self, revision: int) -> Path:
        require_whole("revision", revision, 0)
        kept = dict(self._numbered())
        if not kept:
            raise InputError(f"no revision was published from {self._state}")
        if revision not in kept:
            raise InputError(
                f"revision {brief(revision)} is not kept; these are: {', '.join(map(str, kept))}"
            )
        return kept[revision]

    def _path_of(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"

    def _numbered(self) -> list[tuple[int, Path]]:
        return numbered_files(self._folder, "revision") if self._folder.is_dir() else []


def has_pin(history: History) -> bool:
    """Tell whether there is a pin, even one that is damaged."""
    return history._path_of("pinned").exists()


def _read(path: Path) -> tuple[Entry, Request]:
    with _FORMAT.unpack(path.read_bytes(), str(path)) as (values, arrays):
        revision, time = values["revision"], datetime.fromisoformat(values["time"])
        return (
            Entry(revision, time, values["scores"], values["restores"]),
            Request(revision, Metric.from_bytes(arrays["metric"].tobytes()), values["token"]),
        )
