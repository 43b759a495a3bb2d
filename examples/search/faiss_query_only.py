"""Transform only the query, for an inner-product index that cannot be rebuilt.

The embeddings are synthetic, and the clicks simulated.
"""

import faiss
import numpy as np
from simulation import SHOWN, WIDTH, Shop, Vectors

from streamdml.search import FeedbackRanker, QueryTransform


def search(
    index: faiss.Index, transform: QueryTransform, query: Vectors, count: int = SHOWN
) -> list[int]:
    _, found = index.search(transform([query]).astype(np.float32), count)
    return found[0][found[0] >= 0].tolist()


def main() -> None:
    shop = Shop(unit_length=True)
    index = faiss.IndexFlatIP(WIDTH)
    index.add(shop.vectors)
    ranker = FeedbackRanker(distance="cosine", seed=0)
    ranker.add_items(range(len(shop.vectors)), shop.vectors)
    transform = QueryTransform(ranker.metric, shop.vectors)

    shop.report("before", lambda query: search(index, transform, query))
    for query in shop.queries(3000):
        shown = search(index, transform, query)
        # The ranker takes the query as it was embedded, never the transformed one.
        ranker.learn_impression(query, shown, shop.clicks(query, shown))
        if ranker.metric is not transform.metric:
            transform = QueryTransform(ranker.metric, shop.vectors)
    shop.report("after", lambda query: search(index, transform, query))

    def search_and_rerank(query: Vectors) -> list[int]:
        """The transform only comes near the metric's order. Reranking makes up for that."""
        candidates = search(index, transform, query, 100)
        return [candidates[position] for position in ranker.rerank(query, candidates)[:SHOWN]]

    shop.report("after, and reranked", search_and_rerank)


if __name__ == "__main__":
    main()
