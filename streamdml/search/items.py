"""The items that can be named by id, and the sampling of random negatives."""

import contextlib
import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from sortedcontainers import SortedList

from streamdml.base.storage import State, key_from_json, other_spelling
from streamdml.errors import InputError, brief
from streamdml.search.cache import Gathered, ItemCache
from streamdml.search.vectors import Vector, VectorTable

_MOST_SHOWN = 1024


class Items:
    """A ranker's item vectors by id, and its source of random negatives.

    Samples do not depend on the order in which items came, which varies between partitions.
    """

    def __init__(self) -> None:
        self._lender: Items | None = None
        self._shown: list[Vector] = []  # They stand in for a catalogue where there is none.
        self._tracked: set[Hashable] | None = None
        self.clear()

    def clear(self) -> None:
        self._vectors: dict[Hashable, Vector] = {}
        self._sorted: SortedList | None = None  # made when needed; None also during a change
        self._changed: set[Hashable] = set()  # since then
        self._cache: ItemCache | None = None

    @property
    def _holder(self) -> "Items":
        return self if self._lender is None else self._lender

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._holder._vectors)

    def __len__(self) -> int:
        return len(self._holder._vectors)

    def __contains__(self, id: Hashable) -> bool:
        return id in self._holder._vectors

    def get(self, id: Hashable) -> Vector | None:
        vectors = self._holder._vectors
        return vectors[id] if id in vectors else vectors.get(other_spelling(id))

    def named_by(self, key: bytes) -> list[str | int]:
        """Return the item that a record's key names, if any: as text, or as JSON with one value."""
        id: Any = (text := key.decode(errors="replace"))
        if text not in self:
            try:
                id = json.loads(text)
            except (ValueError, RecursionError):
                return []
        while isinstance(id, dict):  # Debezium's key, perhaps in Connect's envelope
            fields = [id[name] for name in ("payload", "id") if name in id] or list(id.values())
            if len(fields) != 1:
                raise InputError(f"the tombstone's key {brief(text)} names no single item")
            (id,) = fields
        known = [each for each in (id, str(id)) if type(each) in (str, int) and each in self]
        return known[:1]

    def gathered(self, ids: Sequence[Hashable], cosine: bool) -> Gathered | None:
        """Return these items from the cache, or None if any is not known or they are too many."""
        holder = self._holder
        if (cache := holder._cache) is not None:
            with contextlib.suppress(KeyError):
                return cache.gathered(ids)
        vectors = holder._vectors
        if not all(id in vectors for id in ids):
            return None
        if cache is None or not cache.has_room(len(ids)):
            cache = holder._cache = ItemCache(len(vectors[ids[0]]), cosine)
            if not cache.has_room(len(ids)):
                return None
        cache.add({id: vectors[id] for id in ids if id not in cache.slots})
        return cache.gathered(ids)

    def borrow(self, other: "Items") -> None:
        """Use a catalogue that is kept elsewhere, and so is neither changed nor saved here."""
        self._lender = other._holder
        self.clear()

    def replace_with(self, other: "Items") -> None:
        self._vectors, self._sorted, self._cache = other._vectors, None, None

    def put(self, id: Hashable, vector: Vector | None) -> None:
        """Add or replace an item, or with None delete it."""
        if self._lender is not None:
            raise InputError("an item belongs in the topic of items, which every worker reads")
        if self._cache is not None:
            self._cache.slots.pop(id, None)
        if self._tracked is not None:
            self._tracked.add(id)
        if self._sorted is not None:
            self._changed.add(id)
        if len(self._changed) > len(self._vectors):
            self._sorted, self._changed = None, set()
        if vector is None:
            self._vectors.pop(id, None)
        else:
            self._vectors[id] = vector

    def delete_all(self) -> None:
        for id in list(self):
            self.put(id, None)
        self._shown, self._cache = [], None

    def track_changes(self) -> set[Hashable]:
        self._tracked = set()
        return self._tracked

    def keep_shown(self, results: Sequence[Vector]) -> None:
        self._shown = [*self._shown, *(result.copy() for result in results)][-_MOST_SHOWN:]

    def sample(self, random: np.random.Generator, count: int) -> list[Vector]:
        is_catalogue = len(self) >= min(len(self._shown), count)
        pool: Sequence[Any] = self._holder._sorted_ids() if is_catalogue else self._shown
        if len(pool) > count:
            pool = [pool[slot] for slot in random.integers(len(pool), size=count).tolist()]
        return [self._holder._vectors[id] for _, id in pool] if is_catalogue else list(pool)

    def _sorted_ids(self) -> Sequence[tuple[bool, Any]]:
        ids, self._sorted = self._sorted, None
        if ids is None:
            ids = SortedList((isinstance(id, str), id) for id in self._vectors)
        for id in self._changed:
            ids.discard((isinstance(id, str), id))
            if id in self._vectors:
                ids.add((isinstance(id, str), id))
        self._sorted, self._changed = ids, set()
        return cast(Sequence[tuple[bool, Any]], ids)

    def add_to(self, state: State, table: VectorTable) -> None:
        vectors, shown = table.put(self._vectors.values()), table.put(self._shown)
        state.values["items"] = {"ids": list(self._vectors), "vectors": vectors, "shown": shown}

    def restore(self, state: State, table: VectorTable) -> None:
        saved = state.values["items"]
        for id, vector in zip(saved["ids"], table.get(saved["vectors"]), strict=True):
            self.put(key_from_json(id), vector)
        self._shown = table.get(saved["shown"])
