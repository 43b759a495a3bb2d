"""A service's log of the records that it has acknowledged, which its checkpoints may not cover.

A file is named for the number of its first record. After its first line, each entry is a length,
a CRC-32, and that many bytes of MessagePack: the milliseconds since 1970 at which some records
came, and a list of them. Version 1 had only the list.
"""

import contextlib
import errno
import os
import re
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from streamdml.base.storage.disk import sync_folder
from streamdml.errors import FormatError

_FIRST_LINE = b"streamdml event log 2\n"
# By a file's first line: the type of its entries, and the migration of each.
_VERSIONS: dict[bytes, tuple[Any, Any]] = {
    _FIRST_LINE: (tuple[int, list[bytes]], tuple),
    b"streamdml event log 1\n": (list[bytes], lambda records: (-1, records)),
}
_HEADER = struct.Struct("<II")


class Logged(NamedTuple):
    """A record, with the fields of one of Kafka's. Its offset is its number in the log."""

    offset: int
    value: bytes
    timestamp: int
    topic: str = ""
    partition: int = 0
    key: None = None
    headers: tuple[()] = ()


class EventLog:
    """The log in a state folder, whose lock the caller holds. `end` counts its records."""

    def __init__(self, folder: Path, covered: int) -> None:
        self._folder, self.end = folder, covered
        self._file: BinaryIO | None = None
        self.size = 0  # of the entries since the last `start_file`

    def replay(self) -> Iterator[list[Logged]]:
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
            for timestamp, records in _entries(path):
                if stop is not None and first >= stop:
                    break
                first += len(records)
                if first > self.end:
                    yield self._numbered(records[self.end - first :], timestamp)

    def append(self, records: Sequence[bytes]) -> list[Logged]:
        """Write records to the disk, all or none."""
        timestamp = time.time_ns() // 1_000_000
        data = msgspec.msgpack.encode((timestamp, records))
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
        self.size += len(data)
        return self._numbered(records, timestamp)

    def start_file(self, keep_from: int) -> None:
        """Put later records in a new file, and delete those that hold none from `keep_from` on."""
        self.close()
        self.size, files = 0, self._files()
        stops = [first for first, _ in files[1:]] + [self.end]
        for (_, path), stop in zip(files, stops, strict=False):
            if stop <= keep_from:
                path.unlink()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def _numbered(self, records: Sequence[bytes], timestamp: int) -> list[Logged]:
        first, self.end = self.end, self.end + len(records)
        return [Logged(number, each, timestamp) for number, each in enumerate(records, first)]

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


def _entries(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Yield a file's entries. A crash may have cut off the last, which was never acknowledged."""
    data, at = path.read_bytes(), len(_FIRST_LINE)
    end = len(data.rstrip(b"\0"))  # After a power cut, what was never written may read as zeros.
    if not any(line.startswith(data[: min(at, end)]) for line in _VERSIONS):
        raise FormatError(f"{path} is damaged, or is the event log of a newer release")
    view = memoryview(data)
    while (start := at + _HEADER.size) < end:
        kind, migrated = _VERSIONS[data[: len(_FIRST_LINE)]]
        length, checksum = _HEADER.unpack_from(data, at)
        # No checksum covers the length, but the entry's own shows if one bit of it has flipped.
        tried = (view[start : start + (length ^ (1 << bit >> 1))] for bit in range(33))
        entry = next((each for each in tried if each and zlib.crc32(each) == checksum), None)
        if entry is None and start + length > end and _is_cut_off(view[start:end], kind):
            return
        if entry is None:
            raise FormatError(
                f"{path} is damaged from byte {at:,}: restore it, or cut it off there to carry on "
                "without its later events"
            )
        yield migrated(msgspec.msgpack.decode(entry, type=kind))
        at = start + len(entry)


def _is_cut_off(entry: memoryview, kind: Any) -> bool:
    try:
        msgspec.msgpack.decode(entry, type=kind)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False
