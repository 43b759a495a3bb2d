"""A queue of records that may be long, and so is saved in segments that are written only once."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import Format, State

_FORMAT = Format(kind="segment", version=1, title="segment of waiting rows")
_SEGMENT_BYTES = 1 << 20

ReadSegment = Callable[[str], bytes]


@dataclass
class _Segment:
    name: str  # a digest of its bytes
    size: int
    keys: NDArray[np.int64]
    is_live: NDArray[np.bool_]


class SegmentedQueue:
    """Records by key, oldest first.

    A checkpoint holds the newest records, and says which of each segment's are still in the queue.
    A segment is written again only once half of it has left, or to erase a record from it.
    """

    def __init__(self) -> None:
        self.records: OrderedDict[int, bytes] = OrderedDict()
        self.size = 0  # in bytes
        self._newest: dict[int, None] = {}  # the keys that are in no segment
        self._segments: list[_Segment] = []
        self._left: list[int] = []  # the keys that the segments do not know to have left
        self._erased: list[int] = []

    def __len__(self) -> int:
        return len(self.records)

    def add(self, key: int, record: bytes) -> None:
        self.pop(key)
        self.records[key], self._newest[key] = record, None
        self.size += len(record)

    def pop(self, key: int) -> bytes | None:
        if (record := self.records.pop(key, None)) is not None:
            self.size -= len(record)
            if key in self._newest:
                del self._newest[key]
            else:
                self._left.append(key)
        return record

    def erase(self, key: int) -> None:
        """Remove a record, also from any segment that holds it though it has left."""
        self.pop(key)
        if self._segments:
            self._erased.append(key)

    @property
    def names(self) -> dict[str, int]:
        """The size of each segment."""
        return {each.name: each.size for each in self._segments}

    def seal(self, write: Callable[[str, bytes], None]) -> None:
        """Bring the segments up to date. If `write` fails, they are as they were."""
        self._note_left()
        segments: list[_Segment] = []
        for each in self._segments:
            is_erased = bool(self._erased) and np.isin(each.keys, self._erased).any()
            if not is_erased and 2 * np.count_nonzero(each.is_live) > len(each.keys):
                segments.append(each)
                continue
            keys = each.keys[each.is_live].tolist()
            if keys and segments and segments[-1].size < _SEGMENT_BYTES // 2:
                small = segments.pop()
                keys = small.keys[small.is_live].tolist() + keys
            segments += [self._written(keys, write)] if keys else []
        keys, size = [], 0
        for key in self._newest:
            keys.append(key)
            if (size := size + len(self.records[key])) >= _SEGMENT_BYTES:
                segments.append(self._written(keys, write))
                keys, size = [], 0
        self._segments, self._newest, self._erased = segments, dict.fromkeys(keys), []

    def unseal(self) -> None:
        self._segments, self._newest = [], dict.fromkeys(self.records)

    def _written(self, keys: list[int], write: Callable[[str, bytes], None]) -> _Segment:
        data = _FORMAT.pack(State({}, arrays := self._arrays(keys)))
        write(name := hashlib.sha256(data).hexdigest()[:32], data)
        return _Segment(name, len(data), arrays["keys"], np.ones(len(keys), np.bool_))

    def _note_left(self) -> None:
        if self._left:
            left = np.sort(self._left)
            for each in self._segments:
                each.is_live &= left.take(left.searchsorted(each.keys), mode="clip") != each.keys
            self._left = []

    def _arrays(self, keys: list[int]) -> dict[str, NDArray[Any]]:
        records = [self.records[key] for key in keys]
        return {
            "keys": np.array(keys, np.int64),
            "ends": np.cumsum(list(map(len, records)), dtype=np.int64),
            "records": np.frombuffer(b"".join(records), np.uint8),
        }

    def state(self) -> State:
        self._note_left()
        live = np.concatenate([np.zeros(0, np.bool_), *(each.is_live for each in self._segments)])
        arrays = self._arrays(list(self._newest)) | {"live": np.packbits(live)}
        return State({"segments": [each.name for each in self._segments]}, arrays)

    def restore(self, state: State, read: ReadSegment) -> None:
        live = np.unpackbits(state.arrays["live"]).astype(np.bool_)
        for name in state.values["segments"]:
            with _FORMAT.unpack(data := read(name), f"segment {name}") as (_, arrays):
                is_live, live = np.split(live, [len(arrays["keys"])])
                self._segments.append(_Segment(name, len(data), arrays["keys"], is_live))
                pairs = zip(_records_in(arrays), is_live.tolist(), strict=True)
                self.records.update(pair for pair, is_kept in pairs if is_kept)
        self.size = sum(map(len, self.records.values()))
        for key, record in _records_in(state.arrays):
            self.add(key, record)


def _records_in(arrays: Mapping[str, NDArray[Any]]) -> Iterator[tuple[int, bytes]]:
    data, ends = arrays["records"].tobytes(), arrays["ends"].tolist()
    records = (data[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return zip(arrays["keys"].tolist(), records, strict=True)
