"""What a run remembers of its latest records: their ids, and why some were rejected."""

import hashlib
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamdml.model.counts import Counts
from streamdml.model.events import Event, Forget, Impression, Item, Labeled

ID_HORIZON = 100_000
RECENT_RECORDS = 200
_DETAILS = re.compile(r"'.*?'|\d+|; the map gave .*")


class RecentIds:
    """Digests of the ids of the latest events that were learned."""

    def __init__(self, digests: Iterable[int] = ()) -> None:
        self._digests = OrderedDict.fromkeys(digests)

    def __contains__(self, event: Event) -> bool:
        return _is_named(event) and _digest(type(event), event.id) in self._digests

    def add(self, event: Event) -> None:
        if type(event) is Forget:  # A row may then come again, as with a corrected label.
            self._digests.pop(_digest(Labeled, event.id), None)
        elif _is_named(event):
            self._digests[_digest(type(event), event.id)] = None
            if len(self._digests) > ID_HORIZON:
                self._digests.popitem(last=False)

    def to_array(self) -> NDArray[np.int64]:
        return np.fromiter(self._digests, np.int64, len(self._digests))


def _is_named(event: Event) -> bool:
    """Tell whether an id names this event. A ranker has its own rule for a repeated impression."""
    return event.id is not None and not isinstance(event, Item | Forget | Impression)


def _digest(kind: type, id: object) -> int:
    text = f"{kind.__name__}{id!a}".encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)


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
    kinds = [_DETAILS.sub("", reason) for reason in reasons]
    example = reasons[kinds.index(Counter(kinds).most_common(1)[0][0])]
    return f"{len(reasons):,} of the last {records:,} records were rejected: {example}"
