"""A file or standard input, unpacked if need be, as bytes or as numbered lines."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from streamdml import limits
from streamdml.errors import InputError, brief

Line = tuple[int, str]

_START_BYTES, _SIGNATURE_BYTES = 4096, 10
_PEEKED_CHARACTERS = 1 << 20
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Without a byte order mark, UTF-16 shows by the zeros between its first letters.
_ENCODINGS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"(?:[\t-~]\0){4}": "utf-16-le",
    rb"(?:\0[\t-~]){4}": "utf-16-be",
}
_CONTROLS = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1e]")


class InputFile:
    """An open file or pipe, decompressed if need be.

    Its content can be taken only once: by `lines`, `stream` or `seekable`.
    """

    def __init__(self, file: Any, name: str, size: int | None, encoding: str | None = None) -> None:
        self.name, self.size = name, size
        self._file, self._encoding = file, encoding
        self._stored = self._content = _Previewed(file, name)
        for signature, unpack in _UNPACKERS.items():
            if re.match(signature, self._stored.start):
                self._content = _Previewed(unpack(io.BufferedReader(self._stored)), name)
        self.start = self._content.start
        self._peeked: list[Line] = []
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def bytes_read(self) -> int:
        return self._file.tell() if self.size else 0

    @property
    def bytes_unpacked(self) -> int:
        return self._content.bytes_given

    def stream(self) -> IO[bytes]:
        return io.BufferedReader(self._content, 1 << 16)

    def seekable(self) -> IO[bytes]:
        """Return the content as a seekable file. A pipe goes through a temporary file.

        This is for formats that are read out of order.
        """
        file: IO[bytes] = self._file
        if self.size is None or self._content is not self._stored:
            file = self.scratch_file()
            shutil.copyfileobj(self._content, file)
        file.seek(0)
        return file

    def scratch_file(self) -> IO[bytes]:
        return self._cleanup.enter_context(tempfile.TemporaryFile())

    def lines(self) -> Iterator[Line]:
        """Return the lines, numbered from 1 and with their endings.

        Bytes that are not UTF-8 come through as surrogates.
        """
        return itertools.chain(self._peeked, self._unread_lines)

    def peek(self, count: int) -> list[Line]:
        """Return up to `count` lines that are not blank, and leave them to be read."""
        size = sum(len(text) for _, text in self._peeked)
        while len(self._peeked) < count and (size < _PEEKED_CHARACTERS or len(self._peeked) < 2):
            line = next(self._unread_lines, None)
            if line is None:
                break
            size += len(line[1])
            # A blank line matters only inside a quoted cell, and leading ones are never in one.
            if self._peeked or line[1].strip():
                self._peeked.append(line)
        return [line for line in self._peeked if line[1].strip()][:count]

    @functools.cached_property
    def _unread_lines(self) -> Iterator[Line]:
        encoding = self._text_encoding()
        errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
        return self._numbered(io.TextIOWrapper(self.stream(), encoding, errors, newline=""))

    def _numbered(self, text: io.TextIOWrapper) -> Iterator[Line]:
        longest = limits.LONGEST_LINE
        try:
            for line in enumerate(iter(functools.partial(text.readline, longest + 1), ""), 1):
                if len(line[1]) > longest:
                    raise InputError(
                        f"{self.name}, line {line[0]}: longer than the limit of {longest:,} "
                        "characters"
                    )
                yield line
        except UnicodeError:
            raise InputError(
                f"{self.name} is cut off, or is not {text.encoding} text: --encoding names another"
            ) from None

    def _text_encoding(self) -> str:
        marked = (name for mark, name in _ENCODINGS.items() if re.match(mark, self.start))
        encoding = self._encoding or next(marked, "utf-8")
        try:
            start = self.start.decode(encoding, "replace")
            encoding = codecs.lookup(encoding).name
        except (LookupError, ValueError):
            raise InputError(f"--encoding {brief(encoding)} is not known: try cp1252") from None
        if len(_CONTROLS.findall(start)) > max(1, len(start) // 20):
            raise InputError(
                f"{self.name} is binary, in no format that is known: give a text table, JSON "
                "lines, Parquet, xlsx, .npy or .npz"
            )
        return "utf-8-sig" if encoding == "utf-8" else encoding


class _Previewed(io.RawIOBase):
    """A stream whose first bytes can be looked at. It waits for no more than a signature."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name, self.start, self.bytes_given = stream, name, b"", 0
        while len(self.start) < _SIGNATURE_BYTES and (more := self._next(_START_BYTES)):
            self.start += more
        self._unread = self.start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._next(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        self.bytes_given += len(data)
        return len(data)

    def _next(self, size: int) -> bytes:
        try:
            data: bytes = self._stream.read1(size)
        except EOFError:
            raise InputError(f"{self._name} is cut off: its compressed data ends early") from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self._name} is damaged, or cannot be read: {error}") from None
        return data


@contextlib.contextmanager
def open_input(path: Path, encoding: str | None = None) -> Iterator[InputFile]:
    """Open a file, or standard input for `-`."""
    with contextlib.ExitStack() as stack:
        if str(path) == "-":
            file = InputFile(sys.stdin.buffer, "standard input", None, encoding)
        elif path.is_dir():
            raise InputError(f"{path} is a folder: name a file in it")
        else:
            size = path.stat().st_size if path.is_file() else None
            file = InputFile(stack.enter_context(path.open("rb")), str(path), size, encoding)
        stack.callback(file.close)
        yield file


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
