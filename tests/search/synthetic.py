"""A synthetic search problem, and its log as events."""

import numpy as np

from benchmarks import clicks, shop
from streamdml.stream.codec import encode_event
from tests.helpers import blobs


def problem(noise=14, seed=0, rows=3000):
    X, y = blobs(rows, noise, seed)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return clicks.by_class(X[500:], y[500:], X[:500], y[:500], np.random.default_rng(seed))


def small_shop(items=300, queries=400):
    """Production ranks by distance, with noise. Users also follow a hidden appeal."""
    random, (X, y) = np.random.default_rng(0), blobs(items + queries, noise=6)
    scores = -np.square(X[items:, None] - X[:items]).sum(axis=2) / 10
    scores += 0.2 * random.normal(size=scores.shape)
    best, appeal = clicks.highest(scores, 50), np.exp(0.7 * random.normal(size=items))
    chances = np.minimum(np.where(y[items:, None] == y[best], 0.1, 0.01) * appeal[best], 1)
    shares = np.r_[shop.shares_by_rank(queries - 100), np.zeros(100)]
    own = np.take_along_axis(scores, best, axis=1)
    return shop.Shop(X[:items], X[items:], best, own, chances, shares)


def item_events(problem):
    return [{"type": "item", "id": f"sku-{n}", "x": x} for n, x in enumerate(problem.corpus)]


def log_events(problem, count):
    """An impression a second. Clicks come up to 20 s late, and a third of them up to 10 s early."""
    random = np.random.default_rng(0)
    asked = random.integers(len(problem.queries), size=count)
    shown = clicks.nearest(problem.corpus, problem.queries[asked])
    clicked, timed = clicks.position_biased(problem.relevant[asked[:, None], shown], random), []
    for n in range(count):
        said = {"query": problem.queries[asked[n]], "results": [f"sku-{r}" for r in shown[n]]}
        timed.append((n, {"type": "impression", "id": f"i{n}", "time": n} | said))
        for position in np.flatnonzero(clicked[n]).tolist():
            click = {"type": "click", "impression": f"i{n}", "position": position, "time": n + 1}
            timed.append((n + random.uniform(-10, 20), click))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def encoded(events):
    return list(map(encode_event, events))


def teach(ranker, events):
    """Through the public methods alone."""
    for event in events:
        fields = {name: value for name, value in event.items() if name != "type"}
        if event["type"] == "item":
            ranker.add_items([event["id"]], [event["x"]])
        else:
            getattr(ranker, f"learn_{event['type']}")(**fields)
    return ranker
