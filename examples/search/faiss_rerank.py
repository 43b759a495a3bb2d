"""Rerank a FAISS index's top candidates. The embeddings are synthetic, and the clicks simulated."""

import faiss
from simulation import SHOWN, WIDTH, Shop, Vectors

from streamdml.search import FeedbackRanker


def search(index: faiss.Index, ranker: FeedbackRanker, query: Vectors) -> list[int]:
    _, found = index.search(query[None], 100)
    candidates = found[0][found[0] >= 0].tolist()  # FAISS pads a short answer with -1.
    return [candidates[position] for position in ranker.rerank(query, candidates)[:SHOWN]]


def main() -> None:
    shop = Shop()
    index = faiss.IndexFlatL2(WIDTH)
    index.add(shop.vectors)
    ranker = FeedbackRanker(seed=0)
    ranker.add_items(range(len(shop.vectors)), shop.vectors)

    shop.report("before", lambda query: search(index, ranker, query))
    for query in shop.queries(3000):
        shown = search(index, ranker, query)
        ranker.learn_impression(query, shown, shop.clicks(query, shown))
    shop.report("after", lambda query: search(index, ranker, query))


if __name__ == "__main__":
    main()
