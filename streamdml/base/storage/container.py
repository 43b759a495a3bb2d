"""The container behind every saved file: safetensors, one JSON entry and a checksum."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from streamdml.base import limits
from streamdml.base.storage.disk import FilePath, replacing
from streamdml.base.storage.keys import Unsavable
from streamdml.base.storage.state import Rows, State
from streamdml.base.validation.nesting import require_shallow
from streamdml.errors import DamageError, FormatError, InputError, brief

_ENTRY = "streamdml"
_BLANK_CHECKSUM = "0" * 64
_BYTES_PER_ARRAY = 200  # in the header, at most
# In their order in a file, which keeps each aligned.
_DTYPES = {
    np.dtype(f"{kind.lower()}{size}").name: f"{kind}{8 * int(size)}"
    for kind, size in ("U8", "I8", "F8", "F4", "U4", "I4", "F2", "U2", "I2", "I1", "U1")
} | {"bool": "BOOL"}
_MALFORMED_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Format(NamedTuple):
    """A kind of file, the newest version of it that we know, and its name in messages.

    `migrations[n]` turns a state of version n into one of version n + 1. A version that only adds
    what a reader can do without needs none.
    """

    kind: str
    version: int
    title: str
    largest_header: int = limits.LARGEST_STATE_HEADER
    migrations: Mapping[int, Callable[[State], State]] = MappingProxyType({})

    def versioned(self, state: State) -> State:
        """Return `state`, marked as being of the newest version."""
        return State(state.values | {"format_version": self.version}, state.arrays)

    def migrated(self, state: State, source: str) -> State:
        """Return a state of any known version as one of the newest."""
        version = state.values["format_version"]
        if version not in range(1, self.version + 1):
            raise FormatError(
                f"{source} has format version {brief(version)}, and this release reads up to "
                f"version {self.version}: upgrade streamdml to open a newer file"
            )
        for older in range(int(version), self.version):
            if older in self.migrations:
                state = self.migrations[older](state)
        return self.versioned(state)

    def pickled(self, state: State, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return what an object gives to pickle: its state, and `attributes` that are not in it."""
        return self.versioned(state)._asdict() | {"attributes": attributes}

    def unpickled(self, pickled: Any) -> tuple[State, dict[str, Any]]:
        """Undo `pickled`, in this release or a later one."""
        if pickled.keys() != {*State._fields, "attributes"}:
            raise FormatError(
                f"this pickle holds no {self.title}: open it with the release that made it, and "
                "call save there"
            )
        # Copies, because joblib hands its workers read-only arrays, and copy.copy the live ones.
        arrays: dict[str, Any] = {
            name: array if isinstance(array, Rows) else np.array(array, order="C")
            for name, array in pickled["arrays"].items()
        }
        return self.migrated(State(pickled["values"], arrays), "the pickle"), pickled["attributes"]

    def pack(self, state: State) -> bytes:
        """Return the bytes of a file that holds `state`."""
        return b"".join(self._pieces(state))

    def write(self, path: FilePath, state: State) -> None:
        """Replace a file with one that holds `state`, which is not copied for that."""
        with replacing(path) as file:
            file.writelines(self._pieces(state))

    def _pieces(self, state: State) -> Iterator[Any]:
        values = self.versioned(state).values | {"checksum": _BLANK_CHECKSUM, "kind": self.kind}
        entry = json.dumps(
            values, sort_keys=True, separators=(",", ":"), allow_nan=False, default=_as_json
        )
        self._require_readable(entry, len(state.arrays))
        arrays = {
            name: array if isinstance(array, Rows) else np.ascontiguousarray(array)
            for name, array in sorted(state.arrays.items(), key=_place_in_file)
        }
        header = _header(entry, arrays)
        digest = hashlib.sha256(header)
        for block in _blocks(arrays):
            digest.update(block)
        checksum = _checksum_field(digest.hexdigest())
        yield header.replace(_checksum_field(_BLANK_CHECKSUM), checksum, 1)
        yield from _blocks(arrays)

    def _require_readable(self, entry: str, arrays: int) -> None:
        """Refuse to write what could not be read. The header holds `entry` escaped once more."""
        size = len(entry) + entry.count('"') + entry.count("\\") + _BYTES_PER_ARRAY * (arrays + 1)
        limits.require_within(size, self.largest_header, f"bytes in the header of a {self.title}")
        require_shallow(entry.encode(), limits.DEEPEST_HEADER)

    def read(self, path: FilePath) -> bytes:
        """Return a file's bytes. A large file of another kind is refused before it is read."""
        with Path(path).open("rb") as file:
            start = file.read(9)
            self._header_size(start, str(path))
            return start + file.read()

    @contextlib.contextmanager
    def unpack(self, data: bytes, source: str = "the data") -> Iterator[State]:
        """Verify `data` and yield its state. A bad value in it then raises `FormatError`."""
        data = bytes(data)
        values = self._verified_entry(data, source)
        try:
            # Copies, because numba compiles anew for read-only or unaligned arrays.
            arrays = {name: array.copy() for name, array in safetensors.numpy.load(data).items()}
            yield self.migrated(State(values, arrays), source)
        except FormatError:
            raise
        except (*_MALFORMED_ERRORS, safetensors.SafetensorError) as error:
            raise FormatError(f"{source} is not a valid {self.title}: {error}") from error

    def _header_size(self, data: bytes, source: str) -> int:
        size = int.from_bytes(data[:8], "little")
        if data[8:9] != b"{" or size >= 1 << 32:
            raise self._foreign(source)
        if size > self.largest_header:
            raise DamageError(
                f"{source} claims a header of {size:,} bytes, over the limit of "
                f"{self.largest_header:,} for a {self.title}"
            )
        return size

    def _foreign(self, source: str) -> DamageError:
        return DamageError(
            f"{source} is not a streamdml {self.title}, or it is cut off or was altered"
        )

    def _verified_entry(self, data: bytes, source: str) -> dict[str, Any]:
        header = data[8 : 8 + self._header_size(data, source)]
        try:
            require_shallow(header, limits.DEEPEST_HEADER)
            entry = json.loads(header)["__metadata__"][_ENTRY]
            require_shallow(entry.encode(), limits.DEEPEST_HEADER)
            values: dict[str, Any] = json.loads(entry)
            kind, _ = values["kind"], values["format_version"]
        except InputError as error:
            raise DamageError(f"{source} is not a valid {self.title}: {error}") from None
        except _MALFORMED_ERRORS:
            raise self._foreign(source) from None
        checksum = str(values.get("checksum"))
        # The digits alone are looked for, so that another writer may space its JSON as it likes.
        start = data[: 8 + len(header)]
        digest = hashlib.sha256(
            start.replace(checksum.encode(errors="replace"), _BLANK_CHECKSUM.encode(), 1)
        )
        digest.update(memoryview(data)[len(start) :])
        if digest.hexdigest() != checksum:
            raise DamageError(f"{source} is cut off or was altered: its checksum does not match")
        if kind != self.kind:
            raise FormatError(f"{source} is not a {self.title}: its kind is {brief(kind)}")
        return values


def _place_in_file(item: tuple[str, Any]) -> tuple[int, str]:
    name, array = item
    return list(_DTYPES).index(array.dtype.name), name


def _header(entry: str, arrays: Mapping[str, Any]) -> bytes:
    """Return a header as safetensors writes it. Its own writer needs each array in one piece."""
    fields: dict[str, Any] = {"__metadata__": {_ENTRY: entry}}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        kind = _DTYPES[array.dtype.name]
        fields[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _blocks(arrays: Mapping[str, Any]) -> Iterator[Any]:
    for array in arrays.values():
        for block in array.blocks() if isinstance(array, Rows) else [array]:
            yield block.astype(block.dtype.newbyteorder("<"), copy=False).reshape(-1).data


def _as_json(value: Any) -> Any:
    if isinstance(value, Unsavable):
        raise InputError(value.reason)
    return np.generic.item(value)


def _checksum_field(checksum: str) -> bytes:
    """Return the field as it stands in the file, where our JSON is a string in safetensors'."""
    return rf"\"checksum\":\"{checksum}\"".encode()
