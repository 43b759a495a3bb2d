"""Learning from a file with checkpoints, and finding the place again."""

import hashlib
import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamdml.errors import InputError, brief
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.engine import Engine
from streamdml.stream.files import FileSource
from streamdml.stream.loop import Feed
from streamdml.stream.positions import FilePosition

_log = logging.getLogger("streamdml")


class ResumableFile(Feed):
    """The records of a file that a checkpoint does not cover yet.

    A file is known by its records, not its name. So it may be moved, or grow at its end, and a
    file that starts with another record is a new one, to be learned from its top.
    """

    def __init__(
        self, source: FileSource, path: Path | None, checkpoint: Checkpoint, engine: Engine
    ) -> None:
        self.decode, self.blocks = source.decode, source.blocks
        self._source, self._engine = source, engine
        self._name = "standard input" if path is None else str(path)
        self._digest = hashlib.sha256()
        self._records: Iterator[tuple[int, Any]] = iter(source)
        self._position = FilePosition(
            None if path is None else str(path.resolve()), source.columns, first=""
        )
        self._due, self._ended = 0.0, False
        if first := next(self._records, None):
            self._records = itertools.chain([first], self._records)
            self._position.first = hashlib.sha256(source.fingerprint(first[1])).hexdigest()
            self._seek(checkpoint.files)

    def read(self, until: float) -> bool:
        self._due = until
        self._engine.run(self)
        self._position.digest = self._digest.hexdigest()
        return not self._ended

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for line, record in self._records:
            self._digest.update(self._source.fingerprint(record))
            self._position.records += 1
            yield line, record
            if time.monotonic() >= self._due:
                return
        self._ended = True

    def _seek(self, files: list[FilePosition]) -> None:
        """Skip the records that a checkpoint covers, and check that they have not changed."""
        new = self._position
        known = next((file for file in files if file.first == new.first), None)
        known = known or next((file for file in files if new.path and file.path == new.path), None)
        if known is None:
            if files:
                _log.warning("%s is new to this state, which learns it from its top", self._name)
            files.append(new)
            return
        for _, record in itertools.islice(self._records, known.records):
            self._digest.update(self._source.fingerprint(record))
        if self._digest.hexdigest() != known.digest:
            raise InputError(
                f"{self._name} no longer starts with the {known.records:,} records that this state "
                "has read from it: a file may only grow at its end, and with --shuffle not at "
                "all. Put new records in a file with another name, or start a new state"
            )
        for role, was in (known.columns or {}).items():
            if new.columns and new.columns[role] != was:
                raise InputError(
                    f"this state read {self._name} with {role} {brief(was)}, not "
                    f"{brief(new.columns[role])}: give the same --label and --drop, and the same "
                    "--feature and --category"
                )
        _log.info("passing over the %s records already read", f"{known.records:,}")
        known.path, self._position = new.path, known
