"""The items that can be named by id, and the sampling of random negatives."""

import bisect
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.vectors import Vector, VectorTable
from streamdml.storage import key_from_json, key_to_json

_MOST_SHOWN = 1024


class Catalogue:
    """Item vectors by id, with the ids in sorted order."""

    def __init__(self) -> None:
        self.vectors: dict[Hashable, Vector] = {}
        self._sorted: list[tuple[bool, Any]] = []  # the ids, with the newest out of place
        self._is_sorted = True

    def put(self, id: Hashable, vector: Vector) -> None:
        if id not in self.vectors:
            self._is_sorted = False
            self._sorted.append((isinstance(id, str), id))
        self.vectors[id] = vector

    def remove(self, id: Hashable) -> None:
        if id in self.vectors:
            ids = self.in_order()
            del self.vectors[id]
            del ids[bisect.bisect_left(ids, (isinstance(id, str), id))]

    def in_order(self) -> list[tuple[bool, Any]]:
        if len(self._sorted) != len(self.vectors):  # Ctrl-C has cut a change short.
            self._sorted = sorted((isinstance(id, str), id) for id in self.vectors)
        if not self._is_sorted:
            self._sorted.sort()
            self._is_sorted = True
        return self._sorted


class Items:
    """A ranker's items, and its source of random negatives.

    Samples do not depend on the order in which items came, which varies between partitions.
    """

    def __init__(self) -> None:
        self.catalogue, self._is_borrowed = Catalogue(), False
        self._shown: list[Vector] = []  # They stand in for a catalogue where there is none.

    def __len__(self) -> int:
        return len(self.catalogue.vectors)

    def __contains__(self, id: Hashable) -> bool:
        return id in self.catalogue.vectors

    def __getitem__(self, id: Hashable) -> Vector:
        if id not in self:
            raise InputError(f"item {brief(id)} is unknown: it was never added, or was deleted")
        return self.catalogue.vectors[id]

    def borrow(self, other: "Items") -> None:
        """Use a catalogue that is kept elsewhere, and so is neither changed nor saved here."""
        self.catalogue, self._is_borrowed = other.catalogue, True

    def clear(self) -> None:
        self.catalogue = Catalogue()

    def put(self, id: Hashable, vector: Vector) -> None:
        self._own().put(id, vector)

    def remove(self, id: Hashable) -> None:
        self._own().remove(id)

    def note_shown(self, results: Sequence[Vector]) -> None:
        self._shown = [*self._shown, *(result.copy() for result in results)][-_MOST_SHOWN:]

    def sample(self, random: np.random.Generator, count: int) -> list[Vector]:
        is_catalogue = len(self) >= min(len(self._shown), count)
        pool: list[Any] = self.catalogue.in_order() if is_catalogue else self._shown
        if len(pool) > count:
            pool = [pool[slot] for slot in random.integers(len(pool), size=count)]
        return [self.catalogue.vectors[id] for _, id in pool] if is_catalogue else list(pool)

    def to_json(self, table: VectorTable) -> dict[str, Any]:
        items = {} if self._is_borrowed else self.catalogue.vectors
        ids, vectors = list(map(key_to_json, items)), table.put(items.values())
        return {"ids": ids, "vectors": vectors, "shown": table.put(self._shown)}

    def restore(self, saved: dict[str, Any], table: VectorTable) -> None:
        for id, vector in zip(saved["ids"], table.get(saved["vectors"]), strict=True):
            self.put(key_from_json(id), vector)
        self._shown = table.get(saved["shown"])

    def _own(self) -> Catalogue:
        if self._is_borrowed:
            raise InputError("an item belongs in the topic of items, which every worker reads")
        return self.catalogue
