"""Named values of any size, as records of a compacted topic."""

import re
import secrets
from typing import Any

from streamdml.kafka.delivery import Outgoing

_KEY = re.compile(rb"(.+)#(\d{1,9})", re.DOTALL)


def as_records(name: str, data: bytes, size: int, partition: int, before: int) -> list[Outgoing]:
    """Cut `data` into pieces. Tombstones clear the rest of the last value's `before` pieces."""
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    headers = [("write", secrets.token_hex(8).encode()), ("pieces", b"%d" % len(pieces))]
    return [
        Outgoing(piece, f"{name}#{number}".encode(), headers, partition)
        for number, piece in enumerate([*pieces, *[None] * (before - len(pieces))])
    ]


class Blobs:
    """The values that have been reassembled from their pieces.

    Compaction can leave part of a value that a later one replaces.
    """

    def __init__(self) -> None:
        self.whole: dict[str, bytes] = {}  # in the order of their last writing
        self.pieces: dict[str, int] = {}
        self.unfinished: dict[str, tuple[bytes | None, list[bytes]]] = {}
        self.foreign: dict[bytes | None, int] = {}  # the offsets of records that are not pieces

    def add(self, record: Any) -> None:
        key, headers = _KEY.fullmatch(record.key or b""), dict(record.headers)
        self.foreign.pop(record.key, None)
        count = headers.get("pieces") or b""
        if record.value is not None and not (key and count.isdigit() and len(count) < 10):
            self.foreign[record.key] = record.offset
        elif key:
            name = key[1].decode(errors="replace")
            self._add_piece(name, int(key[2]), record.value, headers.get("write"), count)

    def _add_piece(
        self, name: str, number: int, piece: bytes | None, write: bytes | None, count: bytes
    ) -> None:
        if piece is None:
            if number == 0:
                for table in (self.whole, self.pieces, self.unfinished):
                    table.pop(name, None)
            elif number < self.pieces.get(name, 0):
                self.unfinished[name] = None, []
            return
        began, pieces = (write, []) if number == 0 else self.unfinished.get(name, (None, []))
        if began != write or number != len(pieces):
            self.unfinished[name] = None, []
            return
        pieces.append(piece)
        self.unfinished[name] = write, pieces
        if len(pieces) == int(count):
            del self.unfinished[name]
            self.whole.pop(name, None)
            self.whole[name], self.pieces[name] = b"".join(pieces), len(pieces)
