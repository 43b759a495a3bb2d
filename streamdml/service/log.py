"""A service's log of the records that it has acknowledged, which its checkpoints may not cover.

A file is named for the number of its first record. After its first line, each entry is a length,
a CRC-32, and that many bytes of MessagePack: a list of records.
"""

import contextlib
import errno
import itertools
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from streamdml.errors import FormatError
from streamdml.storage.disk import sync_folder

_FIRST_LINE = b"streamdml event log 1\n"
_HEADER = struct.Struct("<II")


class EventLog:
    """The log in a state folder, whose lock the caller holds. `end` counts its records."""

    def __init__(self, folder: Path, covered: int) -> None:
        self._folder, self.end = folder, covered
        self._file: BinaryIO | None = None
        self.size = 0  # of the entries since the last `start_file`

    def replay(self) -> Iterator[list[bytes]]:
        """Yield the records after those that are covered. Call it once, before `append`."""
        files = self._files()
        for first, path in files:
            if first > self.end:
                raise FormatError(
                    f"records {self.end:,} to {first - 1:,} of the log in {self._folder} are gone: "
                    "restore them, or delete the events-*.log files to carry on without"
                )
            # A write that failed may have left an entry, whose numbers the next file has taken.
            stop = next((later for later, _ in files if later > first), None)
            if stop is not None and stop <= self.end:
                continue
            for records in _entries(path):
                if stop is not None and first >= stop:
                    break
                first += len(records)
                if first > self.end:
                    new, self.end = records[len(records) - (first - self.end) :], first
                    yield new

    def append(self, records: Sequence[bytes]) -> None:
        """Write records to the disk, all or none."""
        data = msgspec.msgpack.encode(records)
        file = self._file = self._file or self._new_file()
        before, rest = file.tell(), memoryview(_HEADER.pack(len(data), zlib.crc32(data)) + data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(before)
            self.close()  # After a failed sync, nothing more of this file can be trusted.
            raise
        self.end, self.size = self.end + len(records), self.size + len(data)

    def start_file(self, keep_from: int) -> None:
        """Put later records in a new file, and delete those that hold none from `keep_from` on."""
        self.close()
        self.size, files = 0, self._files()
        for (_, path), (stop, _) in itertools.pairwise(files):
            if stop <= keep_from:
                path.unlink()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def _new_file(self) -> BinaryIO:
        file = (self._folder / f"events-{self.end:012}.log").open("wb", buffering=0)
        try:
            if file.write(_FIRST_LINE) < len(_FIRST_LINE):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync_folder(self._folder)
        except OSError:
            file.close()
            raise
        return file

    def _files(self) -> list[tuple[int, Path]]:
        named = ((re.fullmatch(r"events-(\d+)\.log", p.name), p) for p in self._folder.iterdir())
        return sorted((int(name[1]), path) for name, path in named if name)


def _entries(path: Path) -> Iterator[list[bytes]]:
    """Yield a file's entries. A crash may have cut off the last, which was never acknowledged."""
    with path.open("rb") as file:
        line, size = file.read(len(_FIRST_LINE)), os.fstat(file.fileno()).st_size
        if not _FIRST_LINE.startswith(line.rstrip(b"\0")):
            raise FormatError(f"{path} is damaged, or is the event log of a newer release")
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            data = file.read(min(length, size))
            if not length or len(data) < length or zlib.crc32(data) != checksum:
                if file.read().strip(b"\0") and length:
                    raise FormatError(f"{path} is damaged: restore it, or delete it and its events")
                return
            yield msgspec.msgpack.decode(data, type=list[bytes])
