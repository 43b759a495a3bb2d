"""A file or standard input, unpacked if need be, as bytes or as numbered lines."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import itertools
import logging
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from streamdml.base import limits
from streamdml.errors import InputError, brief
from streamdml.tables.encoding import BYTE_ENCODINGS, encoding_of, whole_characters

_log = logging.getLogger("streamdml")

Line = tuple[int, str]

_START_BYTES, _SIGNATURE_BYTES = 4096, 10
_READ_BYTES, _SAMPLE_BYTES = 1 << 16, 8 << 20
_PEEKED_CHARACTERS = 1 << 20
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_CONTROLS = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1e]")
_UNDECODED = re.compile("[\udc80-\udcff]")


class InputFile:
    """An open file or pipe, decompressed if need be.

    Its content can be taken only once: by `lines`, `json_lines`, `stream` or `seekable`.
    """

    def __init__(self, file: Any, name: str, size: int | None, encoding: str | None = None) -> None:
        self.name, self.size = name, size
        self._file, self._given_encoding = file, encoding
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
        return io.BufferedReader(self._content, _READ_BYTES)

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
        """Yield the lines, numbered from 1 and with their endings."""
        if not self._given_encoding and self._encoding in BYTE_ENCODINGS[1:]:
            _log.warning(
                "%s is not UTF-8, and is read as %s; see --encoding", self.name, self._encoding
            )
        for line in itertools.chain(self._peeked, self._unread_lines):
            if not line[1].isascii() and _UNDECODED.search(line[1]):
                raise InputError(
                    f"{self.name}, line {line[0]}: not {codecs.lookup(self._encoding).name} text: "
                    "name the file's encoding with --encoding, such as cp1252"
                )
            yield line

    def json_lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that are not blank, in the UTF-8 that JSON has to be.

        A line that is not UTF-8 keeps its bytes, to be refused alone.
        """
        is_unchanged = not self._given_encoding and self._encoding in BYTE_ENCODINGS
        encoding = self._encoding if is_unchanged else "utf_8"
        for number, text in itertools.chain(self._peeked, self._unread_lines):
            # Files that were joined together each bring their own byte-order mark.
            line = text.encode(encoding, "surrogateescape").removeprefix(codecs.BOM_UTF8)
            if text.lstrip("\ufeff").strip() and line.strip():
                yield number, line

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
        encoding, stream = self._encoding, self.stream()
        if self.start.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        is_by_byte = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "cp1252")
        errors = "surrogateescape" if is_by_byte else "strict"
        return self._numbered(io.TextIOWrapper(stream, encoding, errors, newline=""))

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

    @functools.cached_property
    def _encoding(self) -> str:
        encoding = self._given_encoding or encoding_of(self._sample())
        try:
            start = self.start.decode(encoding, "replace") if encoding else ""
        except (LookupError, ValueError):
            raise InputError(f"--encoding {brief(encoding)} is not known: try cp1252") from None
        # Almost any bytes pass for UTF-16, but without the separators that a table has.
        has_no_ascii = bool(start) and not any(map(str.isascii, start))
        if not encoding or has_no_ascii or len(_CONTROLS.findall(start)) > max(1, len(start) // 20):
            raise InputError(
                f"{self.name} is binary or cut off, or is not utf-16, utf-8 or cp1252 text: give a "
                "text table, JSON lines, Parquet, xlsx, .npy or .npz, or see --encoding"
            )
        return encoding

    def _sample(self) -> bytes:
        # A pipe may pause, so its sample is what has come already.
        sample = self._content.preview(_SAMPLE_BYTES if self.size else 0)
        is_all = self.size and len(sample) < _SAMPLE_BYTES
        return sample if is_all else whole_characters(sample)


class _Previewed(io.RawIOBase):
    """A stream whose first bytes can be looked at. It waits for no more than a signature."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name, self.bytes_given = stream, name, 0
        self._unread = bytearray()
        self.start = self.preview(_SIGNATURE_BYTES)[:_START_BYTES]

    def preview(self, least: int) -> bytes:
        """Return the next bytes, which are at least so many unless the stream ends before."""
        while len(self._unread) < least and (more := self._next(_READ_BYTES)):
            self._unread += more
        return bytes(self._unread)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._next(len(buffer))
        del self._unread[: len(data)]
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
