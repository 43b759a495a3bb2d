"""A search over texts by plain cosine, beside the ranking service's order for one user."""

import re
import threading
from collections import Counter
from typing import Any

import numpy as np
from embedding import Embed
from service import Service

from streamdml.errors import InputError

SHOWN, CANDIDATES = 8, 200
_ITEMS_AT_ONCE, _EXAMPLES = 200, 4


class Comparison:
    """A text's id is its position in `texts`."""

    def __init__(self, texts: list[str], embed: Embed) -> None:
        self._texts, self._embed = texts, embed
        vectors = embed(texts)
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self._lock = threading.Lock()  # The embedding model takes one caller at a time.
        self._start()

    def reset(self) -> None:
        with self._lock:
            self.close()
            self._start()

    def close(self) -> None:
        self._service.close()

    def examples(self) -> list[str]:
        """Return some words that many texts have, as queries to try."""
        words = Counter(w for text in self._texts for w in set(re.findall(r"\w{5,}", text.lower())))
        return sorted(words, key=lambda word: (-words[word], word))[:_EXAMPLES]

    def search(self, query: str, user: str) -> dict[str, Any]:
        with self._lock:
            context, cosines = self._context(query, user)
            ids = np.argsort(-cosines, kind="stable")[:CANDIDATES].tolist()
            asked = {"candidates": ids, "scores": cosines[ids].tolist(), "explain": True}
            ranking = self._service.post("/rerank", context | asked)
            clicked = set(self._clicked.get((user, context["query_key"]), ()))
        results = [
            {"id": id, "text": self._texts[id], "was": n, "clicked": id in clicked}
            for n, id in enumerate(ids, 1)
        ]
        tastes = np.array(ranking["terms"]["taste"])
        suits = (tastes > tastes.mean() + tastes.std()).tolist()
        after = [results[n] | {"suits": suits[n]} for n in ranking["order"][:SHOWN]]
        return {"query": query, "before": results[:SHOWN], "after": after, "clicks": self._clicks}

    def click(self, query: str, user: str, shown: list[int], position: int) -> None:
        if not all(0 <= id < len(self._texts) for id in shown):
            raise InputError(f"shown must hold ids from 0 to {len(self._texts) - 1}")
        with self._lock:
            context, cosines = self._context(query, user)
            seen = {"results": shown, "scores": cosines[shown].tolist(), "clicked": [position]}
            self._service.post("/events", {"type": "impression"} | context | seen)
            self._clicked.setdefault((user, context["query_key"]), set()).add(shown[position])
            self._clicks += 1

    def _context(self, query: str, user: str) -> tuple[dict[str, Any], np.ndarray]:
        (vector,) = self._embed([query])
        context = {"query": vector.tolist(), "query_key": query.casefold(), "user": user}
        return context, self._vectors @ vector / np.linalg.norm(vector)

    def _start(self) -> None:
        self._service, self._clicks = Service(), 0
        self._clicked: dict[tuple[str, str], set[int]] = {}  # by user and query
        for first in range(0, len(self._texts), _ITEMS_AT_ONCE):
            rows = enumerate(self._vectors[first : first + _ITEMS_AT_ONCE].tolist(), first)
            self._service.post("/events", [{"type": "item", "id": id, "x": x} for id, x in rows])
