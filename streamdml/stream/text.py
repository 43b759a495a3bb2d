"""A text file as numbered lines, whatever wrote it."""

import codecs
import contextlib
import io
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from streamdml.errors import InputError

Line = tuple[int, str]

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"BZh9", b"\x93NUMPY")


class TextFile:
    """Lines from 1, with their endings. Bytes that are not UTF-8 come through as surrogates."""

    def __init__(self, stream: io.BufferedReader, name: str, size: int | None) -> None:
        self.name = name
        self.size = size
        self._stream = stream
        start = stream.peek(1024)[:1024]
        encoding = _MARKS.get(start[:2], "utf-8-sig")
        controls = sum(byte < 9 for byte in start)
        if start.startswith(_ARCHIVES) or (controls > 8 and encoding != "utf-16"):
            raise InputError(f"{name} is binary or compressed: give a CSV table or JSON lines")
        errors = "replace" if encoding == "utf-16" else "surrogateescape"
        self._lines = enumerate(io.TextIOWrapper(stream, encoding, errors, newline=""), 1)
        self._returned: deque[Line] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Line:
        return self._returned.popleft() if self._returned else next(self._lines)

    def put_back(self, lines: Sequence[Line]) -> None:
        self._returned.extendleft(reversed(lines))

    def peek(self, count: int) -> list[Line]:
        """Return the next `count` lines that are not blank, and leave them to be read."""
        read: list[Line] = []
        filled: list[Line] = []
        for line in self:
            read.append(line)
            if line[1].strip():
                filled.append(line)
                if len(filled) == count:
                    break
        self.put_back(read)
        return filled

    @property
    def bytes_read(self) -> int:
        return self._stream.tell() if self.size else 0


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextFile]:
    """Open a file, or standard input for `-`."""
    if str(path) == "-":
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            yield TextFile(stream, "standard input", None)
    else:
        with path.open("rb") as stream:
            yield TextFile(stream, str(path), path.stat().st_size if path.is_file() else None)


def original_bytes(line: str) -> bytes:
    return line.encode(errors="surrogateescape")


def repaired(line: str) -> str:
    """Read a line that was not UTF-8 as Windows-1252, which is what spreadsheets write."""
    if not line.isascii():
        try:
            line.encode()
        except UnicodeEncodeError:
            return original_bytes(line).decode("cp1252", errors="replace")
    return line
