"""What a run remembers of its latest records: their ids, and why some were rejected."""

import hashlib
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Event, Forget, Impression, Item

ID_HORIZON = 100_000
RECENT_RECORDS = 200
_DETAILS = re.compile(r"""'.*?'|".*?"|\d+|; the map gave .*""")
_PACKER = msgspec.msgpack.Encoder(
    enc_hook=lambda value: value.tobytes() if isinstance(value, np.ndarray) else str(value)
)


class RecentIds:
    """For each of the latest ids, a digest of the last event that was learned under it."""

    def __init__(self, digests: Iterable[tuple[int, int]] = ()) -> None:
        self._digests = OrderedDict(digests)

    def has(self, digests: tuple[int, int], by_id_alone: bool) -> bool:
        known = self._digests.get(digests[0])
        return known is not None and (by_id_alone or known == digests[1])

    def add(self, digests: tuple[int, int]) -> None:
        self._digests.pop(digests[0], None)
        self._digests[digests[0]] = digests[1]
        if len(self._digests) > ID_HORIZON:
            self._digests.popitem(last=False)

    def forget(self, id: object, *kinds: type) -> None:
        """Let events of these kinds come again under an id."""
        for kind in kinds:
            self._digests.pop(_id_digest(kind, id), None)

    def to_array(self) -> NDArray[np.int64]:
        return np.array(list(self._digests.items()), np.int64)


def digests_of(event: Event) -> tuple[int, int] | None:
    """Return digests of an event's id and of all of it, if an id names it.

    A ranker has its own rule for a repeated impression.
    """
    if event.id is None or isinstance(event, Item | Forget | Impression):
        return None
    try:
        content = _PACKER.encode(event)
    except (OverflowError, UnicodeError):  # a huge integer, or half of a surrogate pair
        content = ascii(event).encode()
    return _id_digest(type(event), event.id), _digest(content)


def _id_digest(kind: type, id: object) -> int:
    return _digest(f"{kind.__name__}{id!a}".encode())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def without_details(reason: str) -> str:
    """Return a reason without the values that it quotes."""
    return _DETAILS.sub("…", reason)


class RecentRejections:
    """The reasons for the latest rejections, each with its place among the counted records."""

    def __init__(self, counts: Counts) -> None:
        self._counts, self._began_at = counts, counts.events + counts.rejected
        self._rejections: deque[tuple[int, str]] = deque(maxlen=RECENT_RECORDS)

    def add(self, reason: str) -> None:
        self._rejections.append((self._counts.events + self._counts.rejected, reason))

    @property
    def has_read(self) -> bool:
        """Whether this process has read a record."""
        return self._counts.events + self._counts.rejected > self._began_at

    def latest(self) -> tuple[int, list[str]]:
        """Return a number of latest records, and the reasons for those of them that were rejected.

        Until this process has read a record, the state's counts stand for them.
        """
        counts = self._counts
        if (total := counts.events + counts.rejected) and not self.has_read:
            records = min(total, RECENT_RECORDS)
            return records, ["the dead letters say why"] * (records * counts.rejected // total)
        reasons = [reason for at, reason in self._rejections if at > total - RECENT_RECORDS]
        return min(total, RECENT_RECORDS), reasons


def failure(sources: Iterable[RecentRejections]) -> str | None:
    """Say so, with the commonest reason, if most of the recent records were rejected."""
    latest = [each.latest() for each in sources]
    records, reasons = sum(count for count, _ in latest), [r for _, some in latest for r in some]
    if 2 * len(reasons) <= records:
        return None
    kinds = list(map(without_details, reasons))
    example = reasons[kinds.index(Counter(kinds).most_common(1)[0][0])]
    return f"{len(reasons):,} of the last {records:,} records were rejected: {example}"
