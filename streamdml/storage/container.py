"""The container behind every saved file: safetensors, one JSON entry and a checksum."""

import contextlib
import hashlib
import json
import math
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from streamdml import limits
from streamdml.errors import DamageError, FormatError, InputError, brief
from streamdml.storage.disk import FilePath, write_file
from streamdml.validation.nesting import require_shallow

T = TypeVar("T")

_ENTRY = "streamdml"
_BLANK_CHECKSUM = "0" * 64
_BYTES_AN_ARRAY = 200  # in the header, at most
_SENSELESS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class State(NamedTuple):
    """Whatever can be saved, as JSON values and plain arrays."""

    values: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Format(NamedTuple):
    """A kind of file, the newest version of it that we know, and its name in messages."""

    kind: str
    version: int
    title: str
    largest_header: int = limits.LARGEST_STATE_HEADER

    def pack(self, state: State) -> bytes:
        values = state.values | {
            "checksum": _BLANK_CHECKSUM,
            "format_version": self.version,
            "kind": self.kind,
        }
        # One entry, because safetensors writes several in a random order.
        entry = json.dumps(values, sort_keys=True, separators=(",", ":"), allow_nan=False)
        self._require_readable(entry, len(state.arrays))
        arrays = {name: np.ascontiguousarray(array) for name, array in state.arrays.items()}
        blank = safetensors.numpy.save(arrays, metadata={_ENTRY: entry})
        checksum = hashlib.sha256(blank).hexdigest()
        return blank.replace(_checksum_field(_BLANK_CHECKSUM), _checksum_field(checksum), 1)

    def _require_readable(self, entry: str, arrays: int) -> None:
        """What could not be read is not written. The header holds `entry` escaped once more."""
        size = len(entry) + entry.count('"') + entry.count("\\") + _BYTES_AN_ARRAY * (arrays + 1)
        limits.require_within(size, self.largest_header, f"bytes in the header of a {self.title}")
        require_shallow(entry.encode(), limits.DEEPEST_HEADER)

    def read(self, path: FilePath) -> bytes:
        """A large file of another kind is refused before it is read."""
        with Path(path).open("rb") as file:
            start = file.read(9)
            self._header_size(start, str(path))
            return start + file.read()

    @contextlib.contextmanager
    def unpack(self, data: bytes, source: str = "the data") -> Iterator[State]:
        """Verify `data` and yield its state. Whatever then fails to make sense is a FormatError."""
        data = bytes(data)
        values = self._verified_entry(data, source)
        try:
            arrays = safetensors.numpy.load(data)
            # Copies, because numba compiles anew for read-only or unaligned arrays.
            yield State(values, {name: array.copy() for name, array in arrays.items()})
        except FormatError:
            raise
        except (*_SENSELESS, safetensors.SafetensorError) as error:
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
            kind, version = values["kind"], values["format_version"]
        except InputError as error:
            raise DamageError(f"{source} is not a valid {self.title}: {error}") from None
        except _SENSELESS:
            raise self._foreign(source) from None
        checksum = str(values.get("checksum"))
        # The digits alone are looked for, so that another writer may space its JSON as it likes.
        blank = data.replace(checksum.encode(errors="replace"), _BLANK_CHECKSUM.encode(), 1)
        if hashlib.sha256(blank).hexdigest() != checksum:
            raise DamageError(f"{source} is cut off or was altered: its checksum does not match")
        if kind != self.kind:
            raise FormatError(f"{source} is not a {self.title}: its kind is {brief(kind)}")
        if version not in range(1, self.version + 1):
            raise FormatError(
                f"{source} has format version {brief(version)}, and this release reads up to "
                f"version {self.version}: upgrade streamdml to open a newer file"
            )
        return values


class Savable:
    """A learner that hands over and takes back its whole state, whose `learner` is its class."""

    _format: ClassVar[Format]

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        write_file(path, self._format.pack(self._state()))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        with cls._format.unpack(cls._format.read(path), str(path)) as state:
            if state.values["learner"] != cls.__name__:
                raise FormatError(
                    f"{path} holds a saved {brief(state.values['learner'])}, not {cls.__name__!r}"
                )
            return cls._from_state(state)

    def _state(self) -> State:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: State) -> Self:
        raise NotImplementedError


def _checksum_field(checksum: str) -> bytes:
    """The field as it stands in the file, where our JSON is a string inside safetensors' JSON."""
    return rf"\"checksum\":\"{checksum}\"".encode()


def key_to_json(key: Hashable) -> Any:
    """Write a feature name, label or id so that it comes back with its type."""
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return [key_to_json(part) for part in key]
    if key is None or isinstance(key, str | int) or (isinstance(key, float) and math.isfinite(key)):
        return key
    raise InputError(
        f"cannot save {brief(key)}: feature names, labels and ids must be str, int, bool, "
        "finite floats, or tuples of these"
    )


def key_from_json(value: Any) -> Hashable:
    key: Hashable = tuple(map(key_from_json, value)) if isinstance(value, list) else value
    return key


def typed(value: Any, kind: type[T]) -> T:
    """Take a saved value only if it is of this type, or it would fail long after it was read."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def matching(arrays: Mapping[str, NDArray[Any]], name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Take a saved array only if it is laid out as expected: compiled loops check no bounds."""
    array = arrays[name]
    if array.shape != like.shape or array.dtype != like.dtype:
        raise ValueError(f"{name} is {array.dtype}{array.shape}, not {like.dtype}{like.shape}")
    return array
