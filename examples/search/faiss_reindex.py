"""Rebuild a FAISS index under a new metric. The embeddings are synthetic, the clicks simulated."""

import faiss
import numpy as np
from simulation import SHOWN, Shop, Vectors

from streamdml import Metric
from streamdml.search import FeedbackRanker


class PinnedIndex:
    """An index and the very Metric that it was built with.

    The ranker moves on between rebuilds. A query mapped by its newer metric would be in another
    space than the stored vectors, and nothing would raise an error.
    """

    def __init__(self, metric: Metric, vectors: Vectors) -> None:
        self.metric = metric
        # L2 under cosine too: `transform` scales a vector to length 1 before it maps it.
        self._index = faiss.IndexFlatL2(len(metric.components))
        self._index.add(metric.transform(vectors).astype(np.float32))

    def search(self, query: Vectors, count: int = SHOWN) -> list[int]:
        _, found = self._index.search(self.metric.transform([query]).astype(np.float32), count)
        return found[0][found[0] >= 0].tolist()


def main() -> None:
    shop = Shop()
    ranker = FeedbackRanker(seed=0)
    ranker.add_items(range(len(shop.vectors)), shop.vectors)
    index = PinnedIndex(ranker.metric, shop.vectors)

    shop.report("before", index.search)
    for _night in range(3):
        for query in shop.queries(1000):
            shown = index.search(query)
            ranker.learn_impression(query, shown, shop.clicks(query, shown))
        if ranker.metric is not index.metric:
            index = PinnedIndex(ranker.metric, shop.vectors)  # One assignment swaps both.
            print(f"rebuilt with {index.metric}")
    shop.report("after", index.search)


if __name__ == "__main__":
    main()
