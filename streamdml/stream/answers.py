"""A file of answers, one on each line."""

import os
from pathlib import Path
from typing import Any, Self

from streamdml.base.model.outputs import Scored
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.label_join import encoded_answer
from streamdml.stream.loop import Sink


class AnswerFile(Sink):
    """JSON lines that are on the disk before any checkpoint that covers them.

    A run that `resumes` adds to the file, and so repeats the answers since its last checkpoint.
    """

    def __init__(self, path: Path, *, resumes: bool) -> None:
        self._path, self._resumes = path, resumes and path.is_file()

    def __enter__(self) -> Self:
        if self._resumes:
            with self._path.open("rb") as file:  # A crash may have cut the last line off.
                whole = sum(len(line) for line in file if line.endswith(b"\n"))
            os.truncate(self._path, whole)
        self._file = self._path.open("ab" if self._resumes else "wb")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, position: Any, id: Any, answer: bytes) -> None:
        self._file.write(answer + b"\n")

    def add_score(self, line: int, scored: Scored) -> None:
        """Write what was predicted for a table's row before it was learned."""
        fields = {"prediction": scored.prediction, "y": scored.target}
        self.add(line, line, encoded_answer(line, fields))

    def deliver(self, checkpoint: Checkpoint) -> None:
        self._file.flush()
        if self._path.is_file():
            os.fsync(self._file.fileno())
