"""Dead letters as JSON, and the files that they are kept in."""

import base64
import glob
import json
import logging
import math
import os
import re
from pathlib import Path
from typing import Any

from streamdml.base.storage.disk import sync_folder, write_file
from streamdml.stream.erasure import Erasures
from streamdml.stream.recent import without_details

_log = logging.getLogger("streamdml")

DEFAULT_FILE = "dead-letters.jsonl"
LARGEST_FILE = 64 << 20
# With every byte escaped, a dead letter still fits a broker's default limit of 1 MB.
_KEPT = {"key": 4 << 10, "value": 128 << 10}
_BINARY = re.compile(r"[\0-\x08\x0e-\x1f]")
_START = b'{"topic": '


def new_dead_letter(record: Any, reason: str) -> bytes:
    letter = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    letter |= {"reason": reason[:1000], "size": len(record.value or b"")}
    for name, kept in _KEPT.items():
        data = getattr(record, name)
        try:
            letter[name] = None if data is None else data[:kept].decode()
        except UnicodeDecodeError:
            letter[f"{name}_base64"] = base64.b64encode(data[:kept]).decode()
    return json.dumps(letter).encode()


def redacted(line: bytes, erasures: Erasures, timestamp: float = math.inf) -> bytes:
    """Return a dead letter. If it may be of someone forgotten, keep only where and why."""
    try:
        letter = json.loads(line)
        text = f"{letter.get('key') or ''} {letter.get('value') or ''}"
        is_cut = letter["size"] > _KEPT["value"]
    except (AttributeError, LookupError, TypeError, ValueError):  # It is torn, or not a letter.
        return b"" if line.startswith(_START) else line
    is_opaque = is_cut or bool(_BINARY.search(text)) or not letter.keys() >= _KEPT.keys()
    if letter.get("erased") or not erasures.may_cover(None if is_opaque else text, timestamp):
        return line
    kept = {name: letter[name] for name in ("topic", "partition", "offset", "size")}
    kept |= {"reason": without_details(letter["reason"]), "key": None, "value": None}
    return json.dumps(kept | {"erased": True}).encode()


def redact_files(path: Path, erasures: Erasures) -> None:
    """Redact the dead letters of a file, and of the full ones before it."""
    for file in filter(Path.is_file, [path, *_full_files(path).values()]):
        lines = file.read_bytes().split(b"\n")
        if (kept := [redacted(line, erasures) for line in lines]) != lines:
            write_file(file, b"\n".join(kept))


def append(path: Path, lines: bytes) -> None:
    """Append to a file. It is opened each time, so it can be moved while the consumer runs."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
            path.write_bytes(lines)
            return
        if path.exists() and path.stat().st_size + len(lines) > LARGEST_FILE:
            full, number = path.resolve(), max(_full_files(path), default=0) + 1
            _log.warning("%s is full, and becomes %s.%d", full, full.name, number)
            full.replace(f"{full}.{number}")
        with path.open("a+b") as file:
            _drop_torn_letter(file)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(path.resolve().parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def _full_files(path: Path) -> dict[int, Path]:
    found = path.resolve().parent.glob(f"{glob.escape(path.resolve().name)}.*")
    return {int(each.suffix[1:]): each for each in found if each.suffix[1:].isdecimal()}


def _drop_torn_letter(file: Any) -> None:
    """Remove an incomplete dead letter from the end of the file.

    A crash or a full disk can cut a dead letter off. No checkpoint covers it, so it comes again.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read() in (b"", b"\n"):
        return
    file.seek(max(size - (1 << 20), 0))
    torn = file.read().rpartition(b"\n")[2]
    if _START.startswith(torn[:10]):
        file.truncate(size - len(torn))
    else:  # Someone else's text.
        file.write(b"\n")
