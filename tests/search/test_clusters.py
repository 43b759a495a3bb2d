"""Near-duplicate queries share a fold. All clicks are simulated."""

import numpy as np
import pytest

from benchmarks import clicks, ranking
from streamdml.search import FeedbackRanker, HybridRanker
from streamdml.search.clusters import QueryClusters


def spellings(queries=60, count=8, width=200):
    random = np.random.default_rng(0)
    return random.normal(size=(queries, 1, width)) + 0.3 * random.normal(
        size=(queries, count, width)
    )


def assigned(clusters, rows):
    return np.concatenate(
        [clusters.assign(part, [None] * len(part)) for part in np.array_split(rows, 5)]
    )


def test_spellings_share_a_bucket_and_queries_do_not():
    order = np.random.default_rng(0).permutation(480)
    found = assigned(QueryClusters(200), spellings().reshape(480, -1)[order])
    buckets = found[order.argsort()].reshape(60, 8)
    assert (buckets == buckets[:, :1]).all() and len(set(found)) > 55


@pytest.mark.parametrize("width", [1, 2, 4, 16])
def test_in_few_dimensions_most_queries_stay_apart(width):
    rows = np.random.default_rng(0).normal(size=(500, width))
    assert len(set(assigned(QueryClusters(width), rows))) > 200


def test_a_key_settles_it():
    buckets = QueryClusters(200).assign(spellings()[[0, 1, 1], 0], [7, 7, 8])
    assert buckets[0] == buckets[1] != buckets[2]


def test_partitions_come_to_agree():
    rows, partitions, shared = spellings(), (QueryClusters(200), QueryClusters(200)), ({}, {})
    for number, (clusters, arrays) in enumerate(zip(partitions, shared, strict=True)):
        assigned(clusters, rows[:, number])
        clusters.share(arrays)
    for clusters, arrays in zip(partitions, shared[::-1], strict=True):
        clusters.adopt(arrays["leaders"], arrays["leader_buckets"])
    assert np.array_equal(*(assigned(clusters, rows[:, 1]) for clusters in partitions))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [FeedbackRanker, HybridRanker])
def test_what_only_fits_respelled_queries_leaves_other_queries_alone(kind):
    random, asked = np.random.default_rng(1), spellings(30, width=64)
    corpus, tests = random.normal(size=(300, 64)), random.normal(size=(50, 64))
    nearest = clicks.nearest(corpus, tests)
    relevant = np.zeros((50, 300), bool)
    np.put_along_axis(relevant, nearest, True, axis=1)
    problem = clicks.Problem(corpus, asked[:, 0], random.random((30, 300)) < 0.3, tests, relevant)
    assert (
        ranking.ask_in_spellings(FeedbackRanker(guard=False, seed=0), problem, asked, 0, 3000) < 0.9
    )
    assert ranking.ask_in_spellings(kind(seed=0), problem, asked, 0, 5000) == pytest.approx(1)
