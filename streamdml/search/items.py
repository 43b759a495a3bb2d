"""The items that can be named by id, and the sampling of random negatives."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from sortedcontainers import SortedList

from streamdml.base.storage import key_from_json
from streamdml.errors import InputError, brief
from streamdml.search.cache import Gathered, ItemCache
from streamdml.search.vectors import Vector, VectorTable

_MOST_SHOWN = 1024


class Catalogue:
    """Item vectors by id, with the ids in sorted order."""

    def __init__(self) -> None:
        self.vectors: dict[Hashable, Vector] = {}
        self._sorted: SortedList | None = None  # made when needed; None also during a change
        self._changed: set[Hashable] = set()  # since then
        self._cache: ItemCache | None = None

    def put(self, id: Hashable, vector: Vector) -> None:
        self._note_change(id)
        self.vectors[id] = vector

    def remove(self, id: Hashable) -> None:
        self._note_change(id)
        self.vectors.pop(id, None)

    def gathered(self, ids: Sequence[Hashable], cosine: bool) -> Gathered | None:
        """Return these items from the cache, or None if any is not known or they are too many."""
        if (cache := self._cache) is not None:
            with contextlib.suppress(KeyError):
                return cache.gathered(ids)
        if not all(id in self.vectors for id in ids):
            return None
        if cache is None or not cache.has_room(len(ids)):
            cache = self._cache = ItemCache(len(self.vectors[ids[0]]), cosine)
            if not cache.has_room(len(ids)):
                return None
        cache.add({id: self.vectors[id] for id in ids if id not in cache.slots})
        return cache.gathered(ids)

    def in_order(self) -> Sequence[tuple[bool, Any]]:
        ids, self._sorted = self._sorted, None
        if ids is None:
            ids = SortedList((isinstance(id, str), id) for id in self.vectors)
        for id in self._changed:
            ids.discard((isinstance(id, str), id))
            if id in self.vectors:
                ids.add((isinstance(id, str), id))
        self._sorted, self._changed = ids, set()
        return cast(Sequence[tuple[bool, Any]], ids)

    def _note_change(self, id: Hashable) -> None:
        if self._cache is not None:
            self._cache.slots.pop(id, None)
        if self._sorted is not None:
            self._changed.add(id)
        if len(self._changed) > len(self.vectors):
            self._sorted, self._changed = None, set()


class Items:
    """A ranker's items, and its source of random negatives.

    Samples do not depend on the order in which items came, which varies between partitions.
    """

    def __init__(self) -> None:
        self.catalogue, self._is_borrowed = Catalogue(), False
        self._shown: list[Vector] = []  # They stand in for a catalogue where there is none.
        self._tracked: set[Hashable] | None = None

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.catalogue.vectors)

    def __len__(self) -> int:
        return len(self.catalogue.vectors)

    def __contains__(self, id: Hashable) -> bool:
        return id in self.catalogue.vectors

    @staticmethod
    def unknown(id: Hashable) -> InputError:
        return InputError(f"item {brief(id)} is unknown: it was never added, or was deleted")

    def get(self, id: Hashable) -> Vector | None:
        return self.catalogue.vectors.get(id)

    def borrow(self, other: "Items") -> None:
        """Use a catalogue that is kept elsewhere, and so is neither changed nor saved here."""
        self.catalogue, self._is_borrowed = other.catalogue, True

    def clear(self) -> None:
        self.catalogue = Catalogue()

    def replace_with(self, other: "Items") -> None:
        vars(self._own()).update(vars(other.catalogue))

    def put(self, id: Hashable, vector: Vector) -> None:
        self._own().put(id, vector)
        self._note_change(id)

    def remove(self, id: Hashable) -> None:
        self._own().remove(id)
        self._note_change(id)

    def track_changes(self) -> set[Hashable]:
        self._tracked = set()
        return self._tracked

    def note_shown(self, results: Sequence[Vector]) -> None:
        self._shown = [*self._shown, *(result.copy() for result in results)][-_MOST_SHOWN:]

    def sample(self, random: np.random.Generator, count: int) -> list[Vector]:
        is_catalogue = len(self) >= min(len(self._shown), count)
        pool: Sequence[Any] = self.catalogue.in_order() if is_catalogue else self._shown
        if len(pool) > count:
            pool = [pool[slot] for slot in random.integers(len(pool), size=count).tolist()]
        return [self.catalogue.vectors[id] for _, id in pool] if is_catalogue else list(pool)

    def to_json(self, table: VectorTable) -> dict[str, Any]:
        items = {} if self._is_borrowed else self.catalogue.vectors
        ids, vectors = list(items), table.put(items.values())
        return {"ids": ids, "vectors": vectors, "shown": table.put(self._shown)}

    def restore(self, saved: dict[str, Any], table: VectorTable) -> None:
        for id, vector in zip(saved["ids"], table.get(saved["vectors"]), strict=True):
            self.put(key_from_json(id), vector)
        self._shown = table.get(saved["shown"])

    def _note_change(self, id: Hashable) -> None:
        if self._tracked is not None:
            self._tracked.add(id)

    def _own(self) -> Catalogue:
        if self._is_borrowed:
            raise InputError("an item belongs in the topic of items, which every worker reads")
        return self.catalogue
