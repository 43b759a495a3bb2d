"""A search over texts by plain cosine, beside one that learns from clicks."""

import threading
from typing import Any

import numpy as np
from embedding import Embed

from streamdml.errors import InputError
from streamdml.search import FeedbackRanker

SHOWN, CANDIDATES = 8, 200


class Comparison:
    """A text's id is its position in `texts`."""

    def __init__(self, texts: list[str], embed: Embed) -> None:
        self._texts, self._embed = texts, embed
        vectors = embed(texts)
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self._lock = threading.Lock()  # The ranker and the model take one caller at a time.
        self.reset()

    def reset(self) -> None:
        # Unguarded, so that one click shows. A real service should keep the guard.
        # At the default rate, a few clicks on one result would upset every other query.
        ranker = FeedbackRanker(
            distance="cosine", guard=False, batch_size=1, learning_rate=0.05, seed=0
        )
        ranker.add_items(range(len(self._texts)), self._vectors)
        with self._lock:
            self._ranker = ranker

    def search(self, query: str) -> dict[str, Any]:
        with self._lock:
            (vector,) = self._embed([query])
            ids = np.argsort(-(self._vectors @ vector), kind="stable")[:CANDIDATES].tolist()
            order = self._ranker.rerank(vector, ids)
            clicks = self._ranker.counts["learned"]
        results = [{"id": id, "text": self._texts[id], "was": n} for n, id in enumerate(ids, 1)]
        after = [results[position] for position in order[:SHOWN]]
        return {"query": query, "before": results[:SHOWN], "after": after, "clicks": clicks}

    def click(self, query: str, shown: list[int], position: int) -> None:
        if not all(0 <= id < len(self._texts) for id in shown):
            raise InputError(f"shown must hold ids from 0 to {len(self._texts) - 1}")
        with self._lock:
            self._ranker.learn_impression(self._embed([query])[0], shown, [position])
