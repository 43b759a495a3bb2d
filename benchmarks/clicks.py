"""Search problems, and simulated users who click."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml import Metric
from streamdml.search import FeedbackRanker

SHOWN = 10
_LOOKS = np.arange(1, SHOWN + 1) ** -0.5
_DISCOUNTS = 1 / np.log2(np.arange(2, SHOWN + 2))
_LARGEST_CORPUS = 5000


class Problem(NamedTuple):
    """Each table of relevance has a row for each query, and a column for each of the corpus."""

    corpus: NDArray
    queries: NDArray
    relevant: NDArray
    tests: NDArray
    tests_relevant: NDArray

    def ndcg(self, metric: Metric | None = None) -> float:
        return self.ndcg_of(nearest(self.corpus, self.tests, metric))

    def ndcg_of(self, found: NDArray) -> float:
        gains = np.take_along_axis(self.tests_relevant, found[:, :SHOWN], axis=1) @ _DISCOUNTS
        best = np.cumsum(_DISCOUNTS)[np.minimum(self.tests_relevant.sum(axis=1), SHOWN) - 1]
        return float(np.mean(gains / best))


def load(folder: Path, name: str, seed: int = 0) -> Problem:
    random = np.random.default_rng(seed)
    with np.load(folder / f"{name}.npz") as file:
        if name == "cranfield":
            corpus, queries, (query, document, grade) = (
                file["docs"],
                file["queries"],
                file["qrels"].T,
            )
            relevant = np.zeros((len(queries), len(corpus)), bool)
            relevant[query, document] = grade > 0
            pool, tests = np.split(random.permutation(len(queries)), [len(queries) * 7 // 10])
            corpus, queries = corpus.astype(np.float32), queries.astype(np.float32)
            return Problem(corpus, queries[pool], relevant[pool], queries[tests], relevant[tests])
        if "X_train" in file:
            X, y, X_test, y_test = (file[key] for key in ("X_train", "y_train", "X_test", "y_test"))
            return by_class(X, y, X_test, y_test, random)
        order = random.permutation(len(file["y"]))
        X, y, cut = file["X"][order], file["y"][order], len(order) * 7 // 10
    X = (X - X[:cut].mean(axis=0)) / X[:cut].std(axis=0)
    return by_class(X[:cut], y[:cut], X[cut:], y[cut:], random)


def by_class(
    X: NDArray, y: NDArray, X_test: NDArray, y_test: NDArray, random: np.random.Generator
) -> Problem:
    X, X_test = X.astype(np.float32), X_test.astype(np.float32)
    corpus, pool = np.split(random.permutation(len(y)), [min(len(y) // 2, _LARGEST_CORPUS)])
    labels = y[corpus]
    return Problem(X[corpus], X[pool], y[pool, None] == labels, X_test, y_test[:, None] == labels)


def nearest(
    corpus: NDArray, queries: NDArray, metric: Metric | None = None, count: int = SHOWN
) -> NDArray:
    if metric is not None:
        corpus, queries = (metric.transform(part).astype(np.float32) for part in (corpus, queries))
    return highest(queries @ corpus.T - np.square(corpus).sum(axis=1) / 2, count)


def highest(scores: NDArray, count: int) -> NDArray:
    best = np.argpartition(-scores, count)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)


def position_biased(relevant: NDArray, random: np.random.Generator) -> NDArray:
    return random.random(relevant.shape) < _LOOKS * np.where(relevant, 0.9, 0.1)


def cascade(relevant: NDArray, random: np.random.Generator) -> NDArray:
    """Users read from the top, and after each click leave with probability 0.7."""
    clicks = random.random(relevant.shape) < np.where(relevant, 0.9, 0.1)
    leaves = clicks & (random.random(relevant.shape) < 0.7)
    return clicks & (np.cumsum(leaves, axis=1) == leaves)


def meaningless(relevant: NDArray, random: np.random.Generator) -> NDArray:
    return random.random(relevant.shape) < 0.3


def position_alone(relevant: NDArray, random: np.random.Generator) -> NDArray:
    return random.random(relevant.shape) < _LOOKS / 2


class Log(NamedTuple):
    """A row an impression: its query, and what was shown and clicked."""

    queries: NDArray
    shown: NDArray
    clicks: NDArray


def simulate(
    problem: Problem,
    ranker: FeedbackRanker,
    users: Callable[[NDArray, np.random.Generator], NDArray] = position_biased,
    impressions: int = 20_000,
    seed: int = 0,
) -> Log:
    """Show each query's ten nearest under the served metric, and re-index every 500."""
    random, rounds = np.random.default_rng(seed), []
    ranker.add_items(range(len(problem.corpus)), problem.corpus)
    for _ in range(impressions // 500):
        asked = random.integers(len(problem.queries), size=500)
        metric = ranker.metric if ranker.metric.events else None
        shown = nearest(problem.corpus, problem.queries[asked], metric)
        clicks = users(problem.relevant[asked[:, None], shown], random)
        for query, results, clicked in zip(asked, shown.tolist(), clicks, strict=True):
            ranker.learn_impression(problem.queries[query], results, np.flatnonzero(clicked))
        rounds.append((asked, shown, clicks))
    return Log(*map(np.concatenate, zip(*rounds, strict=True)))
