"""Rerank, then re-index, on PostgreSQL with pgvector.

The embeddings are synthetic, and the clicks simulated. It works in a new schema,
streamdml_example, which it drops at the end.
"""

import argparse
import sys

import psycopg
from pgvector_store import connect, own_schema, reindex, search
from simulation import SHOWN, Shop, Vectors

from streamdml.search import FeedbackRanker


def run(db: psycopg.Connection) -> None:
    shop = Shop()
    ranker = FeedbackRanker(seed=0)
    ranker.add_items(range(len(shop.vectors)), shop.vectors)
    reindex(db, ranker.metric, shop.vectors)

    def search_and_rerank(query: Vectors) -> list[int]:
        candidates = search(db, query, 100)
        return [candidates[position] for position in ranker.rerank(query, candidates)[:SHOWN]]

    shop.report("before", lambda query: search(db, query))
    for query in shop.queries(3000):
        shown = search_and_rerank(query)
        ranker.learn_impression(query, shown, shop.clicks(query, shown))
    shop.report("after, reranked", search_and_rerank)

    reindex(db, ranker.metric, shop.vectors)
    shop.report("after, re-indexed", lambda query: search(db, query))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("connection", help="such as postgresql://user@127.0.0.1/database")
    try:
        with connect(parser.parse_args(arguments).connection) as db, own_schema(db):
            run(db)
    except psycopg.Error as error:
        sys.exit(f"PostgreSQL: {error}")


if __name__ == "__main__":
    main()
