"""Where kept revisions, and a user's requests to pin or roll back, are stored."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from streamdml.base.storage.disk import FilePath, numbered_files, sync_folder, write_file
from streamdml.errors import InputError


class Store(Protocol):
    """Values by name, each written whole or not at all. Its `str` names it in messages."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...

    def delete(self, name: str) -> None: ...

    def revisions(self) -> Iterable[int]:
        """Return the numbers of the values that `revision_name` names, in order."""


def revision_name(revision: int) -> str:
    return f"revision-{revision:09}"


class FolderStore(Store):
    """The folder `history` in a state folder. It needs no lock."""

    def __init__(self, state: FilePath) -> None:
        self._state, self._folder = Path(state), Path(state) / "history"
        if not any(any(self._state.glob(sign)) for sign in ("lock", "checkpoint-*", "history")):
            raise InputError(f"there is no state folder at {state}")

    def __str__(self) -> str:
        return str(self._state)

    def read(self, name: str) -> bytes | None:
        try:
            return self._path(name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        if not self._folder.exists():
            self._folder.mkdir()
            sync_folder(self._state)
        write_file(self._path(name), data)
        for temporary in self._folder.glob(".revision-*.tmp") if "revision" in name else ():
            temporary.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._path(name).unlink()
            sync_folder(self._folder)

    def revisions(self) -> list[int]:
        found = numbered_files(self._folder, "revision") if self._folder.is_dir() else []
        return [number for number, _ in found]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"
