"""Simulated shop traffic: repeated queries, a hidden appeal, and a ranking in production."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.clicks import SHOWN, Log, highest

RERANKED = 100
READS_ON, LEAVES = 0.85, 0.7
# Production's kind of ranking, and the deviation of the logarithm of the hidden appeal.
TRAFFIC = [("vector", 0.0), ("vector", 0.7), ("hybrid", 0.0), ("boosted", 0.7)]


class Shop(NamedTuple):
    """Each table has a row for each query, and a column for each of production's top 100."""

    items: NDArray
    queries: NDArray
    candidates: NDArray
    scores: NDArray
    chances: NDArray  # of a click, by a user who reads that far
    shares: NDArray  # of the traffic. The queries that are never asked come last, with 0.

    def log(self, searches: int, random: np.random.Generator) -> Log:
        asked = random.choice(len(self.shares), searches, p=self.shares)
        clicks = reading_down(self.chances[asked, :SHOWN], random)
        return Log(asked, self.candidates[asked, :SHOWN], clicks)

    def changes(self, scores: NDArray) -> tuple[float, float]:
        """The change in expected clicks under new scores: on the traffic, and on other queries."""
        order = np.argsort(-scores, axis=1, kind="stable")
        new, old = map(expected_clicks, (np.take_along_axis(self.chances, order, 1), self.chances))
        on_traffic, unasked = (new @ w / (old @ w) - 1 for w in (self.shares, self.shares == 0))
        return on_traffic, unasked


def shares_by_rank(count: int) -> NDArray:
    shares = 1 / np.arange(1, count + 1)
    return shares / shares.sum()


def reading_down(chances: NDArray, random: np.random.Generator) -> NDArray:
    """The clicks of users who read from the top, and may stop at any result."""
    clicks = random.random(chances.shape) < chances
    stops = random.random(chances.shape) > READS_ON * (1 - LEAVES * clicks)
    return clicks & (np.cumsum(stops, axis=1) == stops)


def expected_clicks(chances: NDArray) -> NDArray:
    chances = chances[:, :SHOWN]
    goes_on = READS_ON * (1 - LEAVES * chances)
    return (chances * np.cumprod(goes_on, axis=1) / goes_on).sum(axis=1)


def from_banking77(folder: Path, kind: str, deviation: float, seed: int) -> Shop:
    random = np.random.default_rng(seed)
    with np.load(folder / "banking77.npz") as file:
        X = np.vstack([file["X_train"], file["X_test"]]).astype(np.float32)
        y, trained = np.r_[file["y_train"], file["y_test"]], len(file["y_train"])
    items, asked = np.split(random.permutation(trained), [5000])
    queries = np.r_[asked, trained + random.permutation(len(y) - trained)[:1000]]
    scores = _standardized(X[queries] @ X[items].T)
    if kind != "vector":
        texts = pd.read_csv(folder / "banking77.csv.gz", keep_default_na=False).text.to_numpy()
        scores = (scores + _standardized(_bm25(texts[queries], texts[items]))) / 2
    z = random.normal(size=len(items))
    if kind == "boosted":
        scores += 0.5 * deviation * (z + random.normal(size=len(items)))
    best = highest(scores, RERANKED)
    appeal = np.exp(deviation * z - deviation**2 / 2)
    chances = np.where(y[queries, None] == y[items][best], 0.06, 0.006) * appeal[best]
    shares = np.r_[shares_by_rank(len(asked)), np.zeros(1000)]
    own = np.take_along_axis(scores, best, 1).astype(float)
    return Shop(X[items], X[queries], best, own, np.minimum(chances, 1), shares)


def _standardized(scores: NDArray) -> NDArray:
    return (scores - scores.mean(axis=1, keepdims=True)) / (
        scores.std(axis=1, keepdims=True) + 1e-9
    )


def _bm25(queries: NDArray, documents: NDArray, k: float = 1.2, b: float = 0.75) -> NDArray:
    words = CountVectorizer(dtype=np.float32).fit(documents)
    counts = words.transform(documents).toarray()
    lengths, holders = counts.sum(axis=1, keepdims=True), (counts > 0).sum(axis=0)
    rarity = np.log1p((len(counts) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    weights = rarity * counts * (k + 1) / (counts + k * (1 - b + b * lengths / lengths.mean()))
    return words.transform(queries).sign() @ weights.T


def counting(shop: Shop, log: Log, by_query: bool) -> NDArray:
    """Production's scores, plus the logarithm of clicks over the clicks that positions explain."""
    keys, wanted = log.shown, shop.candidates
    if by_query:
        keys = keys + len(shop.items) * log.queries[:, None]
        wanted = wanted + len(shop.items) * np.arange(len(wanted))[:, None]
    expected = np.broadcast_to(log.clicks.mean(axis=0), keys.shape)
    sums = (
        pd.DataFrame({"c": log.clicks.ravel(), "e": expected.ravel()}).groupby(keys.ravel()).sum()
    )
    ratios = np.log((sums.c + 3) / (sums.e + 3)).reindex(wanted.ravel(), fill_value=0)
    return shop.scores + ratios.to_numpy().reshape(wanted.shape)


def teach(ranker, shop: Shop, log: Log):
    ranker.add_items(range(len(shop.items)), shop.items)
    for query, shown, clicks in zip(*log, strict=True):
        own = shop.scores[query, :SHOWN]
        ranker.learn_impression(shop.queries[query], shown, np.flatnonzero(clicks), scores=own)
    return ranker


def scored(ranker, shop: Shop) -> NDArray:
    lists = zip(shop.queries, shop.candidates, shop.scores, strict=True)
    return np.array([ranker.score(query, found, scores=own) for query, found, own in lists])


def events(shop: Shop, log: Log) -> Iterator[dict]:
    for id, x in enumerate(shop.items):
        yield {"type": "item", "id": id, "x": x}
    for query, shown, clicks in zip(*log, strict=True):
        asked = {
            "query": shop.queries[query],
            "results": shown,
            "scores": shop.scores[query, :SHOWN],
        }
        yield {"type": "impression", "clicked": np.flatnonzero(clicks), **asked}
