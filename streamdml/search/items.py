"""The items that can be named by id, and random ones for feedback to be contrasted with."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.vectors import Shelf, Vector
from streamdml.storage import key_from_json, key_to_json

_MOST_SHOWN = 1024


class Items:
    def __init__(self) -> None:
        self._slots: dict[Hashable, int] = {}
        self._ids: list[Hashable] = []
        self._vectors: list[Vector] = []
        self._shown: list[Vector] = []  # They stand in for a catalogue where there is none.

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, id: Hashable) -> bool:
        return id in self._slots

    def __getitem__(self, id: Hashable) -> Vector:
        if id not in self._slots:
            raise InputError(f"item {brief(id)} is unknown: it was never added, or was deleted")
        return self._vectors[self._slots[id]]

    def put(self, id: Hashable, vector: Vector) -> None:
        slot = self._slots.setdefault(id, len(self._ids))
        self._ids[slot : slot + 1], self._vectors[slot : slot + 1] = [id], [vector]

    def remove(self, id: Hashable) -> None:
        if (slot := self._slots.pop(id, None)) is not None:
            last = self._ids.pop(), self._vectors.pop()
            if slot < len(self._ids):
                self._ids[slot], self._vectors[slot] = last
                self._slots[last[0]] = slot

    def note_shown(self, results: Sequence[Vector]) -> None:
        self._shown = [*self._shown, *(result.copy() for result in results)][-_MOST_SHOWN:]

    def sample(self, random: np.random.Generator, count: int) -> list[Vector]:
        pool = self._vectors if len(self._vectors) >= min(len(self._shown), count) else self._shown
        if len(pool) <= count:
            return list(pool)
        return [pool[slot] for slot in random.integers(len(pool), size=count)]

    def to_json(self, shelf: Shelf) -> dict[str, Any]:
        ids = list(map(key_to_json, self._ids))
        return {"ids": ids, "vectors": shelf.put(self._vectors), "shown": shelf.put(self._shown)}

    def restore(self, saved: dict[str, Any], shelf: Shelf) -> None:
        for id, vector in zip(saved["ids"], shelf.get(saved["vectors"]), strict=True):
            self.put(key_from_json(id), vector)
        self._shown = shelf.get(saved["shown"])
