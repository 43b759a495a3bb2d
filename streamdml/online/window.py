"""The labels and ids of a learner's window. Its numbers live in the compiled arrays."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import id_digest, key_from_json, keys_to_json, typed
from streamdml.base.storage.keys import RowNumber, ids_from_json, ids_to_json
from streamdml.compiled.layout import Arrays, Floats, Vote, stored_rows
from streamdml.online.memory import Held

ALWAYS_KEPT = 64  # With no more classes than this, none is dropped.
_CREDIT_PER_ROW = 4  # the windows for which a row keeps its class known after it has left
_SHORTEST_PERIOD = 100


class Neighbors(NamedTuple):
    """Rows of the window, nearest first."""

    ids: list[Hashable]
    labels: list[Hashable]
    distances: list[float]

    @classmethod
    def _of_table(cls, found: Sequence[Self]) -> Self:
        """Return the neighbours of several points, with a list for each point in each field."""
        fields: list[Any] = [[each[field] for each in found] for field in range(3)]
        return cls(*fields)


class Window:
    """The id of each row in a window, and the integer code of each label."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.ids: list[Hashable] = []
        self.labels: list[Hashable] = []
        self.codes: dict[Hashable, int] = {}
        self.number_offset = 0  # a row's number less its place in the ring, which forgetting resets
        self.review_at = 0  # the number of the row before which the classes are next reviewed
        self._credits: list[int] = []  # by code: the reviews that a class may still miss
        self._first_ids: dict[Hashable, int] = {}  # by label: the digest of its first row's id
        self._has_numeric_ids = False  # whether it has ever been given one

    def add(self, number: int, label: Hashable, id: Hashable | None) -> float:
        """Record row `number`, and return its label's code. A row with no id gets its number."""
        if id is None:
            id = RowNumber(number + self.number_offset)
        elif not self._has_numeric_ids and type(id) is not RowNumber:
            self._has_numeric_ids = isinstance(id, int | float)
        try:
            self.ids[number % self.size] = id
        except IndexError:
            self.ids.append(id)
        code = self.codes.get(label)
        return self.code(label, id) if code is None else code

    def digest(self, number: int, id: Hashable | None) -> int:
        """Return the digest of the id that row `number` has, or will have."""
        return id_digest(RowNumber(number + self.number_offset) if id is None else id)

    def digests_meant(self, ids: Collection[Hashable]) -> set[int]:
        """Return the digests for a request. Unless numbers were given as ids, they number rows."""
        numbers = [] if self._has_numeric_ids else [i for i in ids if isinstance(i, int | float)]
        rows = [RowNumber(n) for n in numbers if 0 <= n < 2**48 and n % 1 == 0]
        return set(map(id_digest, [*ids, *rows]))

    def witnessed_classes(self, forgotten: Collection[int]) -> NDArray[np.bool_]:
        """Mark the classes whose first rows have not been forgotten, now or earlier."""
        self._first_ids = {y: id for y, id in self._first_ids.items() if id not in forgotten}
        return np.array([label in self._first_ids for label in self.labels], np.bool_)

    def held(self, arrays: Arrays) -> Held:
        count = stored_rows(arrays)
        votes = arrays.votes[:, :count]
        return Held(self.ids[:count], arrays.raw[:count], votes[Vote.LABEL], votes[Vote.WEIGHT])

    def add_peer_rows(self, slots: list[int], labels: list[Hashable]) -> list[float]:
        """Record peer rows, and return their labels' codes. Only these rows have no id."""
        self.ids += [None] * (max(slots) + 1 - len(self.ids))
        for slot in slots:
            self.ids[slot] = None
        return list(map(self.code, labels))

    def code(self, label: Hashable, id: Hashable | None = None) -> float:
        if label not in self.codes:
            self.codes[label] = len(self.labels)
            self.labels.append(label)
            if id is not None:
                self._first_ids[label] = id_digest(id)
        return self.codes[label]

    def next_code(self, label: Hashable) -> float:
        """Return the code that a label has, or would get."""
        return self.codes.get(label, len(self.labels))

    def decoded(self, codes: Floats) -> list[Any]:
        return [self.labels[code] for code in codes.astype(np.int64).tolist()]

    def are_codes(self, codes: Floats) -> bool:
        return bool(np.isin(codes, range(len(self.labels))).all())

    def new_classes(self, labels: Iterable[Hashable]) -> set[Hashable]:
        return set(labels).difference(self.codes)

    def class_counts(self, codes: Floats) -> NDArray[np.int64]:
        return np.bincount(codes.astype(np.int64), minlength=len(self.labels))

    def review(self, number: int, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark the classes to keep, given each one's `rows` in the window before row `number`."""
        self.review_at = number + self.number_offset + max(self.size, _SHORTEST_PERIOD)
        if len(rows) <= ALWAYS_KEPT:
            return np.ones(len(rows), np.bool_)
        credits = np.pad(np.array(self._credits, np.int64), (0, len(rows) - len(self._credits)))
        credits += np.where(rows > 0, _CREDIT_PER_ROW * rows, -1)
        self._credits = credits.tolist()
        return credits >= 0

    def keep_labels(self, is_kept: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Drop the other labels. Return each old code's new one, or -1."""
        self.labels = list(compress(self.labels, is_kept))
        self._credits = list(compress(self._credits, is_kept))
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self._first_ids = {y: id for y, id in self._first_ids.items() if y in self.codes}
        return np.where(is_kept, np.cumsum(is_kept) - 1, -1)

    def to_json(self) -> dict[str, Any]:
        return {
            "ids": ids_to_json(self.ids),
            "has_numeric_ids": self._has_numeric_ids,
            "first_ids": [self._first_ids.get(label, 0) for label in self.labels],
            "labels": keys_to_json(self.labels),
            "credits": list(self._credits),
            "number_offset": self.number_offset,
            "review_at": self.review_at,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], size: int) -> Self:
        window = cls(size)
        window.ids = ids_from_json(saved["ids"])
        window._has_numeric_ids = typed(saved["has_numeric_ids"], bool)
        window.labels = [key_from_json(label) for label in saved["labels"]]
        window.codes = {label: code for code, label in enumerate(window.labels)}
        first_ids = zip(window.labels, typed(saved["first_ids"], list[int]), strict=False)
        window._first_ids = {label: id for label, id in first_ids if id}
        window._credits = typed(saved.get("credits", []), list[int])[: len(window.labels)]
        window.number_offset = typed(saved.get("number_offset", 0), int)
        window.review_at = typed(saved.get("review_at", 0), int)
        return window


class NumberWindow(Window):
    """A window whose targets are numbers. Each is its own code, and there are no classes."""

    def code(self, label: Any, id: Hashable | None = None) -> float:
        return float(label)

    next_code = code

    def decoded(self, codes: Floats) -> list[Any]:
        return list(codes.tolist())

    def are_codes(self, codes: Floats) -> bool:
        return bool(np.isfinite(codes).all())

    def new_classes(self, labels: Iterable[Hashable]) -> set[Hashable]:
        return set()

    def class_counts(self, codes: Floats) -> NDArray[np.int64]:
        return np.zeros(0, np.int64)
