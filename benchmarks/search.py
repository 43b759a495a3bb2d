"""FeedbackRanker, on simulated clicks."""

import statistics
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import clicks, shop
from benchmarks.clicks import Log, Problem
from benchmarks.measures import Table, seconds
from streamdml import Metric, batch
from streamdml.search import FeedbackRanker, HybridRanker, QueryTransform

SETS = ["banking77", "letter", "isolet1"]


def search_quality(folder: Path) -> Table:
    """Learning from clicks.

    nDCG@10 of the test rows as queries, after 20,000 impressions with **simulated** clicks. A row
    is relevant if it has the query's class. Half of the training rows, or 5,000 at most, are the
    corpus, and the rest are the pool of queries. A set with no split of its own gives 30% as test
    rows, and is standardised. Each impression shows the ten nearest under the served metric,
    re-indexed every 500. Rank r is looked at with probability 1/√r, and then clicked with 0.9 if
    relevant and 0.1 if not. In the cascade, users read from the top, click likewise, and leave
    after a click with probability 0.7.

    Rocchio feedback gets what no other row does: the clicks on one impression of each test query
    itself. The batch solver gets 30,000 triplets from the ranker's own log. Where the guard serves
    nothing new, the score stays at the untrained one.
    """
    columns = [_scores(clicks.load(folder, name)) for name in SETS]
    yield ["", *SETS]
    for title in columns[0]:
        yield [title, *(f"{column[title]:.3f}" for column in columns)]


def _scores(problem: Problem) -> dict[str, float]:
    log = clicks.simulate(problem, ranker := FeedbackRanker(seed=0))
    clicks.simulate(problem, from_cascade := FeedbackRanker(seed=0), clicks.cascade)
    rank = min(64, problem.corpus.shape[1] * 3 // 4)
    clicks.simulate(problem, reduced := FeedbackRanker(n_components=rank, seed=0))
    corpus, tests, metric = problem.corpus, problem.tests, ranker.metric
    products = clicks.highest(QueryTransform(metric, corpus)(tests) @ corpus.T, 100)
    return {
        "Untrained": problem.ndcg(),
        "`FeedbackRanker`, re-indexed": problem.ndcg(metric),
        "The same, reranking the untrained top 100": _reranked(
            problem, metric, clicks.nearest(corpus, tests, count=100)
        ),
        "Untrained, by inner product": problem.ndcg_of(clicks.highest(tests @ corpus.T, 10)),
        "`FeedbackRanker`, by `QueryTransform` alone": problem.ndcg_of(products),
        "The same, reranking the top 100 of that": _reranked(problem, metric, products),
        "From cascade clicks": problem.ndcg(from_cascade.metric),
        "With `n_components` 64 (12 on letter)": problem.ndcg(reduced.metric),
        "Rocchio feedback": _rocchio(problem),
        "Batch `RelativeMetric`": problem.ndcg(_from_triplets(problem, log)),
    }


def _reranked(problem: Problem, metric: Metric, found: np.ndarray) -> float:
    corpus, tests = metric.transform(problem.corpus), metric.transform(problem.tests)
    squares = [np.square(corpus[row] - test).sum(1) for row, test in zip(found, tests, strict=True)]
    return problem.ndcg_of(np.take_along_axis(found, np.argsort(squares), axis=1))


def _rocchio(problem: Problem) -> float:
    """Show each test query once, and move it to the mean of (1, query) and (0.75, clicked)."""
    shown = clicks.nearest(problem.corpus, problem.tests)
    relevant = np.take_along_axis(problem.tests_relevant, shown, axis=1)
    clicked = clicks.position_biased(relevant, np.random.default_rng(0))
    weights = 0.75 * clicked / np.maximum(clicked.sum(axis=1, keepdims=True), 1)
    moved = problem.tests + np.einsum("ij,ijk->ik", weights, problem.corpus[shown])
    moved /= 1 + weights.sum(axis=1, keepdims=True)
    return problem.ndcg_of(clicks.nearest(problem.corpus, moved))


def _from_triplets(problem: Problem, log: Log, count: int = 30_000) -> Metric:
    """A click against a result of its list that was not clicked, or, in turn, a random item."""
    random, (lists, positions) = np.random.default_rng(0), np.nonzero(log.clicks)
    rivals = random.integers(clicks.SHOWN, size=len(lists))
    kept = random.permutation(np.flatnonzero(~log.clicks[lists, rivals]))[:count]
    lists, near, far = lists[kept], positions[kept], log.shown[lists[kept], rivals[kept]]
    far[::2] = random.integers(len(problem.corpus), size=len(far[::2]))
    points = problem.queries[log.queries[lists]], problem.corpus[log.shown[lists, near]]
    solver = batch.RelativeMetric(random_state=0, standardize=False)
    return solver.fit_triplets(*points, problem.corpus[far]).metric_


def search_harm(folder: Path) -> Table:
    """Clicks that teach nothing.

    [As above](#search_quality), with simulated clicks. Meaningless ones fall on any result with
    probability 0.3, and those by position alone with 0.5/√r. Cranfield has 157 queries to learn
    from, and 68 held out.
    """
    runs = [(name, users) for users in (clicks.meaningless, clicks.position_alone) for name in SETS]
    yield ["", "", "untrained", "served", "the candidate that was held back"]
    for name, users in [*runs, ("cranfield", clicks.position_biased)]:
        problem, ranker = clicks.load(folder, name), FeedbackRanker(seed=0)
        clicks.simulate(problem, ranker, users)
        metrics = None, ranker.metric, Metric(ranker._metric.cross_fit.candidate)
        yield [name, users.__name__.replace("_", " "), *(f"{problem.ndcg(m):.3f}" for m in metrics)]


def search_speed(folder: Path, rounds: int = 5, count: int = 400) -> Table:
    """Cost of a query.

    At 384 features, with a learned metric served, against one exact FAISS search of 20,000 vectors
    for the top 100. Every impression has clicks. The table has the medians of five rounds of 400
    queries.
    """
    import faiss

    problem = clicks.load(folder, "banking77")
    corpus, queries = np.resize(problem.corpus, (20_000, 384)), problem.queries[:count]
    index = faiss.IndexFlatL2(384)
    index.add(corpus)
    found = clicks.nearest(problem.corpus, queries, count=100)
    yield ["µs a query", "learning", "reranking 100", "both", "FAISS", "share"]
    for distance in ("euclidean", "cosine"):
        ranker = FeedbackRanker(distance=distance, seed=0)
        clicks.simulate(problem, ranker, impressions=10_000)
        assert ranker.counts["switches"]  # Or reranking would need no product.
        laps = [_lap(ranker, index, corpus, queries, found) for _ in range(rounds)]
        learning, reranking, searching = (statistics.median(t) for t in zip(*laps, strict=True))
        times = learning, reranking, learning + reranking, searching
        yield [distance, *(f"{1e6 * t / count:.0f}" for t in times), f"{times[2] / searching:.0%}"]


def _lap(
    ranker: FeedbackRanker,
    index: object,
    corpus: np.ndarray,
    queries: np.ndarray,
    found: np.ndarray,
) -> tuple[float, ...]:
    """Every impression has a click, and results are passed as vectors."""
    asked = list(zip(queries, found, strict=True))
    return (
        seconds(lambda: [ranker.learn_impression(q, corpus[f[:10]], [0, 3]) for q, f in asked]),
        seconds(lambda: [ranker.rerank(q, corpus[f]) for q, f in asked]),
        seconds(lambda: [index.search(q[None], 100) for q in queries]),
    )


def rerank_speed(folder: Path, rounds: int = 7, count: int = 400) -> Table:
    """Reranking known items.

    100 candidates by id, at 384 features, on one thread. NumPy maps the query, and measures from it
    to vectors that were mapped beforehand, in single precision. Each ranker has learned from the
    boosted [shop traffic](#shop_traffic), with no guard, so all of its parts are in use. The table
    has the best of seven rounds of 400 queries.
    """
    site = shop.from_banking77(folder, "boosted", 0.7, 0)
    log = site.log(5000, np.random.default_rng(0))
    options = {"distance": "cosine", "guard": False, "seed": 0}
    hybrid, plain = shop.teach(HybridRanker(**options), site, log), FeedbackRanker(**options)
    plain.add_items(range(len(site.items)), site.items)
    for query, shown, clicked in zip(*log, strict=True):
        plain.learn_impression(site.queries[query], shown, np.flatnonzero(clicked))
    L, mapped = (
        each.astype(np.float32)
        for each in (plain.metric.components, plain.metric.transform(site.items))
    )
    asked = list(zip(site.queries[:count], site.candidates, site.scores, strict=False))
    ways = {
        "NumPy": lambda q, ids, _: np.square(mapped[ids] - L @ q).sum(axis=1).argsort(),
        "`FeedbackRanker`": lambda q, ids, _: plain.rerank(q, ids),
        "`HybridRanker`": lambda q, ids, own: hybrid.rerank(q, ids, scores=own),
    }
    with threadpool_limits(1):
        laps = [
            [seconds(lambda way=way: [way(*each) for each in asked]) for way in ways.values()]
            for _ in range(rounds)
        ]
    best = np.min(laps, axis=0)
    yield ["", "µs a query", "times NumPy's"]
    for name, time in zip(ways, best, strict=True):
        yield [name, f"{1e6 * time / count:.0f}", f"{time / best[0]:.1f}"]


def large_catalogue(folder: Path) -> Table:
    """A large catalogue.

    **Synthetic** items with 384 single-precision numbers each, in a ranker that has taken a step.
    Memory is what Python has allocated, and the peak is that during `save`.
    """
    yield ["items", "µs to add and remove one", "GB held", "GB at the peak of saving"]
    random = np.random.default_rng(0)
    for count in (10_000, 1_000_000):
        tracemalloc.start()
        ranker = FeedbackRanker(batch_size=1, seed=0)
        for start in range(0, count, 10_000):
            vectors = random.standard_normal((10_000, 384), np.float32)
            ranker.add_items([f"sku-{start + n}" for n in range(10_000)], vectors)
        vector, vectors = vectors[:1].copy(), None
        ranker.learn_impression(vector, ["sku-1", "sku-2"], [1])
        tracemalloc.reset_peak()
        held = tracemalloc.get_traced_memory()[0]
        with tempfile.TemporaryDirectory() as scratch:
            ranker.save(Path(scratch) / "ranker")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        laps = random.integers(count, size=(5, 2000))
        took = min(seconds(partial(_add_and_remove, ranker, vector, each)) for each in laps)
        yield [f"{count:,}", f"{1e6 * took / 2000:.0f}", f"{held / 1e9:.2f}", f"{peak / 1e9:.2f}"]


def _add_and_remove(ranker: FeedbackRanker, vector: np.ndarray, numbers: np.ndarray) -> None:
    for number in numbers:
        ranker.add_items([f"sku-{number}-new"], vector)
        ranker.remove_items([f"sku-{number}-new"])
