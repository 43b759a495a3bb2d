import runpy

import faiss
import faiss_query_only
import faiss_rerank
import numpy as np
import pytest
from faiss_reindex import PinnedIndex

from streamdml import Metric
from streamdml.search import FeedbackRanker, QueryTransform
from tests.examples.helpers import assert_in_order, percentages

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["faiss_rerank", "faiss_reindex", "faiss_query_only"])
def test_an_example_ends_with_a_gain(name, capsys):
    runpy.run_module(name, run_name="__main__")
    before, *afters = percentages(capsys.readouterr().out)
    assert min(afters) > before
    assert afters[-1] > 2 * before


def test_a_rebuilt_index_returns_the_metrics_order(learned):
    metric, vectors, queries = learned
    index = PinnedIndex(metric, vectors)
    for query in queries:
        assert_in_order(index.search(query, 1000), len(vectors), metric, query, vectors)


def test_reranking_returns_the_metrics_order(learned):
    metric, vectors, queries = learned
    vectors = vectors[:60]  # Fewer than are fetched, so all are candidates.
    index, ranker = faiss.IndexFlatL2(32), FeedbackRanker(init=metric)
    index.add(vectors)
    ranker.add_items(range(60), vectors)
    for query in queries:
        assert_in_order(faiss_rerank.search(index, ranker, query), 10, metric, query, vectors)


def test_a_transformed_query_finds_more_of_the_metrics_nearest(learned):
    metric, vectors, queries = learned
    vectors, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, queries))
    index = faiss.IndexFlatIP(32)
    index.add(vectors)

    def nearest_found(transform):
        return sum(
            np.isin(
                np.argsort(metric.distance(query, vectors))[:10],
                faiss_query_only.search(index, transform, query, 30),
            ).sum()
            for query in queries
        )

    plain = QueryTransform(Metric(np.eye(32)), vectors)
    assert nearest_found(QueryTransform(metric, vectors)) > nearest_found(plain)
