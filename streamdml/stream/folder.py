"""A state folder: its checkpoints, a service's log, and the erasure of what was forgotten."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Self

import filelock

from streamdml.base.model.protocol import Model, name_of
from streamdml.base.storage.disk import FilePath, numbered_files, sync_folder, write_file
from streamdml.errors import DamageError, FormatError, InputError, StreamError
from streamdml.stream.checkpoint import Checkpoint, checked_settings
from streamdml.stream.dead_letters import DEFAULT_FILE, redact_files
from streamdml.stream.decoder import Decoder
from streamdml.stream.erasure import Erasures
from streamdml.stream.history import erase_features
from streamdml.stream.log import EventLog
from streamdml.stream.options import Asked, note_changes, unequal
from streamdml.stream.polled import Polled
from streamdml.stream.store import FolderStore

_log = logging.getLogger("streamdml")

_READ_TRIES = 3


class StateFolder:
    """A folder with the two newest checkpoints, and a lock that is freed if its process dies.

    Its state is the newest checkpoint, and after that whatever a service has put in the `log`.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        self._lock = filelock.FileLock(self.path / "lock", timeout=0)
        self.log = EventLog(self.path, 0)
        self._logged = 0  # the log's records that the newest checkpoint covers
        self._segments: Collection[str] = ()  # those that it names

    def __str__(self) -> str:
        return f"the state in {self.path}"

    def __enter__(self) -> Self:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"cannot keep state in {self.path}: it is not a folder")
        for folder in reversed([self.path, *self.path.parents]):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                sync_folder(folder.parent)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise StreamError(f"{self} is locked: another streamdml is using it") from None
        for temporary in self.path.glob(".*.????????.tmp"):
            with contextlib.suppress(OSError):
                temporary.unlink()
        return self

    def __exit__(self, *_: object) -> None:
        self.log.close()
        self._lock.release()

    def load(self) -> Checkpoint | None:
        checkpoint = self._newest()
        self._logged = 0 if checkpoint is None else checkpoint.logged
        self._segments = () if checkpoint is None else checkpoint.join.segments
        self.log = EventLog(self.path, self._logged)
        for records in self.log.replay():
            if checkpoint is None:
                raise FormatError(f"{self.path} has a log, but no checkpoint: restore one")
            engine = checkpoint.engine()  # Those who sent them had the reasons.
            engine.majority.is_closed = True
            engine.run(Polled(records, Decoder(checkpoint.maps.get("requests"))))
            checkpoint.logged = self.log.end
        if replayed := self.log.end - self._logged:
            _log.info("learned %s records again from the log", f"{replayed:,}")
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, and then erase from all files what was forgotten since the last.

        That checkpoint says what is to be erased, so a crash only puts it off to the next save.
        """
        self._write(checkpoint)
        if not (erasures := checkpoint.erasures).pending:
            return
        redact_files(self.path / DEFAULT_FILE, erasures)
        if (history := FolderStore(self.path)).revisions():
            erase_features(history, checkpoint.model.metric)
        older = [path for _, path in self._numbered()[:-1]]
        for path in [*self.path.glob("checkpoint-*.damaged"), *older]:
            path.unlink()
        self.log.start_file(checkpoint.logged)
        self._write(dataclasses.replace(checkpoint, erasures=Erasures(set(), erasures.requests)))
        erasures.pending.clear()

    def _newest(self) -> Checkpoint | None:
        damaged: dict[Path, DamageError] = {}
        for _, path in reversed(self._numbered()):
            try:
                checkpoint = Checkpoint.from_bytes(path.read_bytes(), str(path), self._segment)
            except DamageError as error:
                damaged[path] = error
                continue
            for bad, reason in damaged.items() if self._lock.is_locked else ():
                _log.warning("%s; resuming from the checkpoint before it", reason)
                # Or it would be kept in place of the good one.
                bad.replace(bad.with_suffix(".damaged"))
            return checkpoint
        if damaged:
            raise FormatError(
                f"every checkpoint in {self.path} is damaged: restore one from a backup, or "
                "remove the folder to learn from the start"
            )
        return None

    def _segment(self, name: str) -> bytes:
        try:
            return self._segment_path(name).read_bytes()
        except FileNotFoundError as error:
            raise DamageError(f"{error.filename}, which holds waiting rows, is missing") from None

    def _segment_path(self, name: str) -> Path:
        return self.path / f"waiting-{name}.safetensors"

    def _write(self, checkpoint: Checkpoint) -> None:
        before = self._numbered()
        number = before[-1][0] + 1 if before else 1
        checkpoint.join.seal(lambda name, data: write_file(self._segment_path(name), data))
        checkpoint.save(self.path / f"checkpoint-{number:09}.safetensors")
        for _, old in before[:-1]:
            old.unlink(missing_ok=True)
        needed = set(map(self._segment_path, [*self._segments, *checkpoint.join.segments]))
        self._segments = checkpoint.join.segments
        for unused in set(self.path.glob("waiting-*.safetensors")) - needed:
            unused.unlink()
        older, self._logged = self._logged, checkpoint.logged
        self.log.start_file(older)  # The older checkpoint stands in if this one is damaged.

    def _numbered(self) -> list[tuple[int, Path]]:
        return numbered_files(self.path, "checkpoint")


def model_in(path: FilePath) -> Model:
    """Return a folder's model. This takes no lock and writes nothing, so it may be in use."""
    for _ in range(_READ_TRIES - 1):
        with contextlib.suppress(FileNotFoundError, FormatError):  # Its files were being replaced.
            return _loaded(path)
    return _loaded(path)


def _loaded(path: FilePath) -> Model:
    if (checkpoint := StateFolder(path).load()) is None:
        raise FormatError(f"{path} is a folder with no checkpoint in it")
    return checkpoint.model


def resume(
    folder: StateFolder, asked: Model | Asked, loaded: Checkpoint | None = None
) -> Checkpoint:
    """Put a model in the state that `folder` holds, if any. That may be `loaded` already."""
    asked = Asked.of(asked)
    checked_settings(model := asked.model)
    checkpoint = loaded or folder.load()
    if checkpoint is None:
        return Checkpoint(model)
    stored, names = checkpoint.model.settings(), (name_of(checkpoint.model), name_of(model))
    settings = asked.settings(stored)
    differences = unequal(stored, settings) if names[0] == names[1] else [", not ".join(names)]
    if made_with := "; ".join(differences):
        raise InputError(
            f"{folder} was made with {made_with}: resume it as it was made, or start a new state"
        )
    note_changes(stored, settings)
    checkpoint.take_options(settings)
    model.replace_with(checkpoint.model)
    checkpoint.model = model
    _log.info("resuming %s: %s", folder, checkpoint.counts)
    if checkpoint.erasures.pending:  # A crash cut an erasure short.
        folder.save(checkpoint)
    return checkpoint
