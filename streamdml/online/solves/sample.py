"""The latest evidence, for a batch solver."""

from collections.abc import Collection, Hashable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import realigned
from streamdml.base.storage import key_digest
from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats

KINDS: tuple[str, ...] = ("labels", "similar pairs", "dissimilar pairs", "distances", "triplets")
KINDS += ("chunklets", "targets")
_DISSIMILAR = KINDS.index("dissimilar pairs")


class PointField(IntEnum):
    """What is kept beside each point."""

    KIND = 0  # its place in KINDS
    PLACE = 1  # of the point in its event
    DETAIL = 2  # a label's code, a target, a distance, or a chunklet's number
    DIFFERS_FROM = 3  # the number of a chunklet that it differs from, or 0
    ID = 4  # the digest of a labelled row's id, or 0


class Points(NamedTuple):
    """Sampled points, each with a row of `notes` that `PointField` indexes."""

    rows: Floats  # NaN where a value is missing
    notes: Floats

    def without(self, digests: Collection[int]) -> "Points":
        stays = ~np.isin(self.notes[:, PointField.ID], list(digests))
        return Points(self.rows[stays], self.notes[stays])


class Sample(Saved):
    """A ring buffer of up to `size` points, from events of the kinds that the solver `takes`."""

    saved = {
        "rows": Array("sampled", "width"),
        "notes": Array("sampled", len(PointField)),
        "added": int,
    }

    def __init__(self, size: int, takes: Collection[str], width: int) -> None:
        self._size, self._is_taken = size, np.array([kind in takes for kind in KINDS])
        self.rows, self.notes = np.empty((0, width)), np.empty((0, len(PointField)))
        self.added = 0

    def restored(self) -> None:
        if not 0 <= min(self.added, self._size) <= len(self.rows) <= self._size:
            raise ValueError("the sample's parts do not match")

    def add(
        self,
        kind: str,
        rows: Floats,
        detail: float = 0,
        differs_from: Collection[int] = (),
        id: int = 0,
    ) -> None:
        code, others = KINDS.index(kind), list(differs_from) or [0]
        if not self._is_taken[code]:
            return
        notes, places = np.zeros((len(rows), len(PointField))), range(len(rows))
        notes[:, : PointField.ID + 1] = [
            (code, place, detail, others[place % len(others)], id) for place in places
        ]
        self._append(rows, notes)

    def add_pairs(self, pairs: Floats, labels: Floats, are_distances: bool) -> None:
        notes = np.zeros((len(pairs), 2, len(PointField)))
        kinds = KINDS.index("distances") if are_distances else _DISSIMILAR - labels[:, None]
        notes[..., PointField.KIND], notes[..., PointField.DETAIL] = kinds, labels[:, None]
        notes[:, 1, PointField.PLACE] = 1
        taken = self._is_taken[notes[..., PointField.KIND].astype(int)]
        self._append(pairs[taken], notes[taken])

    def add_chunklet(
        self, rows: Floats, group: Hashable, others: list[Hashable], events: int
    ) -> None:
        number = -1 - events if group is None else key_digest(group)
        self.add("chunklets", rows, number, [key_digest(other) for other in others])

    def oldest_first(self) -> Points:
        slots = np.arange(max(self.added - self._size, 0), self.added) % self._size
        return Points(self.rows[slots], self.notes[slots])

    def clear(self) -> None:
        self.added = 0

    def _append(self, rows: Floats, notes: Floats) -> None:
        while len(rows):
            slot = self.added % self._size
            if slot == len(self.rows):
                more = [(0, min(slot + 64, self._size - slot)), (0, 0)]
                self.rows, self.notes = np.pad(self.rows, more), np.pad(self.notes, more)
            count = min(len(rows), len(self.rows) - slot)
            self.rows[slot : slot + count], rows = rows[:count], rows[count:]
            self.notes[slot : slot + count], notes = notes[:count], notes[count:]
            self.added += count

    def set_features(self, sources: NDArray[np.int64]) -> None:
        self.rows = realigned(self.rows, sources, np.nan)

    def forget(self, digests: Collection[int]) -> None:
        if len(Points(self.rows, self.notes).without(digests).rows) < len(self.rows):
            self.rows, self.notes = self.oldest_first().without(digests)
            self.added = len(self.rows)

    def recode(self, codes: NDArray[np.int64]) -> None:
        """Give the labelled rows their classes' new codes. -1 leaves a row with no label."""
        kinds, details = self.notes[:, PointField.KIND], self.notes[:, PointField.DETAIL]
        is_labeled = (kinds == KINDS.index("labels")) & (details >= 0)
        details[is_labeled] = codes[details[is_labeled].astype(np.int64)]
