"""The items that can be named by id, and random ones for feedback to be contrasted with."""

import bisect
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.vectors import Shelf, Vector
from streamdml.storage import key_from_json, key_to_json

_MOST_SHOWN = 1024


class Items:
    """Samples do not depend on the order in which items came, which varies between partitions."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Vector] = {}
        self._sorted: list[tuple[bool, Any]] = []  # the ids, with the newest out of place
        self._is_sorted = True
        self._shown: list[Vector] = []  # They stand in for a catalogue where there is none.

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, id: Hashable) -> bool:
        return id in self._items

    def __getitem__(self, id: Hashable) -> Vector:
        if id not in self._items:
            raise InputError(f"item {brief(id)} is unknown: it was never added, or was deleted")
        return self._items[id]

    def put(self, id: Hashable, vector: Vector) -> None:
        if id not in self._items:
            self._sorted.append((isinstance(id, str), id))
            self._is_sorted = False
        self._items[id] = vector

    def remove(self, id: Hashable) -> None:
        if self._items.pop(id, None) is not None:
            ids = self._in_order()
            del ids[bisect.bisect_left(ids, (isinstance(id, str), id))]

    def note_shown(self, results: Sequence[Vector]) -> None:
        self._shown = [*self._shown, *(result.copy() for result in results)][-_MOST_SHOWN:]

    def sample(self, random: np.random.Generator, count: int) -> list[Vector]:
        is_catalogue = len(self) >= min(len(self._shown), count)
        pool: list[Any] = self._in_order() if is_catalogue else self._shown
        if len(pool) > count:
            pool = [pool[slot] for slot in random.integers(len(pool), size=count)]
        return [self._items[id] for _, id in pool] if is_catalogue else list(pool)

    def to_json(self, shelf: Shelf) -> dict[str, Any]:
        ids, vectors = list(map(key_to_json, self._items)), shelf.put(self._items.values())
        return {"ids": ids, "vectors": vectors, "shown": shelf.put(self._shown)}

    def restore(self, saved: dict[str, Any], shelf: Shelf) -> None:
        for id, vector in zip(saved["ids"], shelf.get(saved["vectors"]), strict=True):
            self.put(key_from_json(id), vector)
        self._shown = shelf.get(saved["shown"])

    def _in_order(self) -> list[tuple[bool, Any]]:
        if not self._is_sorted:
            self._sorted.sort()
            self._is_sorted = True
        return self._sorted
