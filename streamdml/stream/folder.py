"""Checkpoints in a folder."""

import contextlib
import logging
from pathlib import Path
from typing import Self

import filelock

from streamdml.errors import DamageError, FormatError, InputError, StreamError
from streamdml.storage.disk import FilePath, numbered_files, sync_folder
from streamdml.stream.checkpoint import Checkpoint

_log = logging.getLogger("streamdml")

_KEPT = 2


class StateFolder:
    """A folder with the two newest checkpoints, and a lock that is freed if its process dies."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        self._lock = filelock.FileLock(self.path / "lock", timeout=0)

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
        for temporary in self.path.glob(".checkpoint-*.tmp"):
            with contextlib.suppress(OSError):
                temporary.unlink()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def load(self) -> Checkpoint | None:
        damaged: dict[Path, DamageError] = {}
        for _, path in reversed(self._numbered()):
            try:
                checkpoint = Checkpoint.from_bytes(path.read_bytes(), str(path))
            except DamageError as error:
                damaged[path] = error
                continue
            for bad, reason in damaged.items():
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

    def save(self, checkpoint: Checkpoint) -> None:
        before = self._numbered()
        number = before[-1][0] + 1 if before else 1
        checkpoint.save(self.path / f"checkpoint-{number:09}.safetensors")
        for _, old in before[: 1 - _KEPT]:
            old.unlink(missing_ok=True)

    def _numbered(self) -> list[tuple[int, Path]]:
        return numbered_files(self.path, "checkpoint")
